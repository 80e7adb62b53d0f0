"""Runs each page's commands and Python examples in order, on simulated inputs with the names that the manual uses."""

import csv
import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import pytest
import typer
from openpyxl import Workbook

from permway import open_review, survey_assets, survey_ballast, train_detector
from permway.cli.main import app
from permway.demo.cloud import CloudSpec, simulate_cloud
from permway.demo.flight import FlightPlan, simulate_flight
from permway.demo.flight_files import write_flight
from permway.demo.run import MODEL
from permway.demo.track import RecordingSpec, TrackSpec, simulate_track
from permway.geo.crs import to_grid

pytestmark = pytest.mark.usefixtures("memoized_orientation")

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
QUICK_TRAINING_OPTIONS = ["--epochs", "1", "--size", "128"]
QUICK_TRAINING_KEYWORDS = {"epochs": 1, "size": 128, "backbone": "test_resnet", "from_scratch": True}


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def read_commands(page):
    lines = (line.strip() for block in read_code_blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("permway ")]


def expand_date(word):
    """Replace a path that contains the placeholder DATE with the latest matching path."""
    return str(max(Path().glob(word.replace("DATE", "*")))) if "DATE" in word else word


def is_only_parsed(page, words):
    """These commands are interactive, need a cluster or a ROS bag, or take minutes. Other tests cover them."""
    is_server = words[0] in ("app", "review") and "--export-dataset" not in words
    return is_server or "--scheduler" in words or words[0] == "demo" or page.name in ("figures.md", "bags.md")


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("manual")
    recording = simulate_track(directory / "recording", TrackSpec(seed=5, bay_count=9), RecordingSpec(width_px=424))
    survey_ballast(recording, directory).folder.rename(directory / "last-spring")
    simulate_cloud(directory / "scan", TrackSpec(seed=5, bay_count=3), CloudSpec(clutter=False))
    flight = simulate_flight(FlightPlan(length_m=200, width_px=512), 3)
    write_flight(flight, directory / "labelled")
    for name in ("photos", "labels"):
        shutil.copytree(directory / "labelled" / name, directory / name)
    shutil.copy(directory / "labelled/centreline.geojson", directory / "line.geojson")
    shutil.copy(MODEL, directory / "lineside.onnx")
    survey = survey_assets(directory / "photos", directory, labels=directory / "labels")
    shutil.copytree(survey.folder, directory / "last-year")
    with open_review(shutil.copytree(survey.folder, directory / "reviewed-survey")) as review:
        for asset in survey.assets:
            review.record_decision(asset.id, "confirmed")

    def compute_grid_position(record):
        return map(float, to_grid("EPSG:2180", record.latitude, record.longitude))

    with (directory / "positions.csv").open("w", newline="") as file:
        rows = [(photo.name, *compute_grid_position(photo)) for photo in flight.photos]
        csv.writer(file).writerows([("photo", "easting", "northing"), *rows])
    register = Workbook()
    register.active.append(("class", "easting", "northing"))
    for asset in flight.ground_truth:
        register.active.append((asset.class_name, *compute_grid_position(asset)))
    register.save(directory / "register.xlsx")
    return directory


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if read_commands(page) or read_code_blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_the_examples_run_as_written(page, input_directory, tmp_path, monkeypatch, permway):
    monkeypatch.chdir(shutil.copytree(input_directory, tmp_path / "work"))
    for words in read_commands(page):
        if is_only_parsed(page, words):
            typer.main.get_command(app).commands[words[0]].make_context(words[0], words[1:])
            continue
        words = [expand_date(word) for word in words]
        is_redirected = ">" in words
        arguments = words[: words.index(">")] if is_redirected else words
        extra_options = QUICK_TRAINING_OPTIONS if words[0] == "train" else []
        result = permway(*arguments, *extra_options)
        assert result.exit_code == 0, (words, result.stderr)
        if is_redirected:
            Path(words[-1]).write_text(result.stdout, "utf-8")
    monkeypatch.setattr("permway.train_detector", partial(train_detector, **QUICK_TRAINING_KEYWORDS))
    namespace = {}
    for program in read_code_blocks(page, "python"):
        exec(program, namespace)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_and_anchors_exist(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
