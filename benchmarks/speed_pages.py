"""Large reports of synthetic records in Chromium: python -m benchmarks.speed_pages"""

import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import Page, sync_playwright

from permway import open_survey
from tests.page import factories
from tests.page.conftest import OFFLINE_ARGUMENTS

WAIT_FOR_PAINT = "new Promise(resolve => requestAnimationFrame(() => setTimeout(resolve)))"
MAP_KEYS = ["+", "ArrowLeft", "ArrowRight", "-"] * 10


def benchmark_report(name: str, directory: Path, page: Page) -> None:
    survey = open_survey(directory)
    start_s = time.perf_counter()
    survey.write_outputs()
    written_s = time.perf_counter()
    page.goto((directory / "report.html").as_uri())
    page.evaluate(WAIT_FOR_PAINT)
    opened_s = time.perf_counter()
    for key in MAP_KEYS:
        page.press("#map", key)
        page.evaluate(WAIT_FOR_PAINT)
    key_ms = 1000 * (time.perf_counter() - opened_s) / len(MAP_KEYS)
    print(f"| {name} | {written_s - start_s:.1f} s | {opened_s - written_s:.2f} s | {key_ms:.0f} ms |", flush=True)


def main() -> None:
    print("| Report | Writing every file | Opening (target 1 s) | Each pan or zoom |\n|---|---|---|---|")
    with TemporaryDirectory() as root, sync_playwright() as playwright:
        directories = {
            "10 km, 16,667 bays": factories.create_ballast_survey(Path(root, "ballast"), factories.create_bays(16_667)),
            "5,000 assets": factories.create_asset_survey(Path(root, "assets"), 5_000),
        }
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE_ARGUMENTS)
        for name, directory in directories.items():
            benchmark_report(name, directory, browser.new_page(viewport={"width": 1400, "height": 900}))


if __name__ == "__main__":
    main()
