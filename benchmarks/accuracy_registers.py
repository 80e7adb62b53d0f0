"""The changes that `permway changes` finds and invents, between a simulated 3 km flight and owners' registers.

python -m benchmarks.accuracy_registers            # the seeds to work with
python -m benchmarks.accuracy_registers --final    # seeds that nothing is tuned on

With --photos, the flights are drawn, oriented and surveyed in full, which takes minutes for each. Otherwise the assets
are placed from the recorded poses and the simulated detector's boxes.
"""

import csv
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from permway import AssetChange, InputError, judge_survey, survey_assets
from permway.assets.inventory import Inventory
from permway.assets.owner_register.comparison import compare_register
from permway.assets.owner_register.reading import read_register
from permway.assets.register import build_register
from permway.demo.flight import Flight, FlightPlan, simulate_flight
from permway.demo.flight_files import write_flight
from permway.demo.flight_scene import CLASSES, SceneAsset, generate_assets
from permway.survey.records import SurveyMetadata
from permway.survey.route_records import Route
from permway.survey.store import Store

WORKING_SEEDS, FINAL_SEEDS = range(4), range(9001, 9009)
PLAN = FlightPlan(length_m=3000, width_px=800)
START_M = 58_500  # Chainage falls from here, the way the line is drawn and flown.
CHANGE_COUNT = 5  # of removed assets, and of added ones
END_MARGIN_M = 100  # The flight's first and last assets are in few photos.
MAX_ERROR_M = 20  # of a reported change from the true one
TYPE_NAMES = dict(zip(CLASSES, ("OLE structure", "Colour light", "Wig-wag", "LC machine", "Tensioner"), strict=True))


@dataclass(frozen=True)
class RegisterStyle:
    shift_m: float = 12.0
    noise_m: float = 1.0
    resolution_m: float = 1.0
    stretch: float = 0.0
    has_offsets: bool = True
    is_untidy: bool = False


STYLES = {
    "12 m out": RegisterStyle(),
    "35 m out, no offsets": RegisterStyle(shift_m=35, has_offsets=False),
    "1 % long": RegisterStyle(stretch=0.01),
    "3 m of noise": RegisterStyle(noise_m=3),
    "whole chains": RegisterStyle(resolution_m=20.1168),
    "untidy, with other types": RegisterStyle(is_untidy=True),
}


def simulate_changes(seed: int) -> tuple[Flight, list[SceneAsset], list[SceneAsset], list[SceneAsset]]:
    """Return the flight, the register's assets, and those of them removed and those added since."""
    rng = np.random.default_rng([seed, 1])
    assets = generate_assets(PLAN.length_m, PLAN.size_sigma, rng)
    eligible = [
        index for index, each in enumerate(assets) if END_MARGIN_M < each.along_m < PLAN.length_m - END_MARGIN_M
    ]
    changed = [assets[index] for index in rng.choice(eligible, 2 * CHANGE_COUNT, replace=False)]
    removed, added = changed[:CHANGE_COUNT], changed[CHANGE_COUNT:]
    flight = simulate_flight(PLAN, seed, [asset for asset in assets if asset not in removed])
    return flight, [asset for asset in assets if asset not in added], removed, added


def survey_flight(flight: Flight, directory: Path, has_photos: bool) -> Path:
    along_m = np.arange(0, PLAN.length_m + 1, 10)
    latitudes, longitudes = flight.grid.to_degrees(*flight.line.to_world(along_m).T[:2])
    if has_photos:
        write_flight(flight, directory)
        posts = [
            (latitudes[index], longitudes[index], START_M - along_m[index]) for index in range(0, len(along_m), 50)
        ]
        write_rows(directory / "posts.csv", [("latitude", "longitude", "chainage (m)"), *posts])
        survey = survey_assets(directory / "photos", directory, labels=directory / "labels")
        options = {"centreline": directory / "centreline.geojson", "posts": directory / "posts.csv"}
        return judge_survey(survey, directory, **options).folder
    route = Route("", tuple(latitudes), tuple(longitudes), "start", "58+500", (0.0,), (START_M,), -1)
    register = build_register(flight.photos, flight.sightings, CLASSES, route=route)
    with Store.create(directory, SurveyMetadata("assets", "", "", "")) as store:
        store.write([*register.assets, *register.records, route])
    return directory


def write_rows(path: Path, rows: list) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def write_register(path: Path, assets: list[SceneAsset], style: RegisterStyle, rng: np.random.Generator) -> None:
    if style.is_untidy:
        bonds = [replace(each, class_name="Earth bond") for each in assets[::3] if each.class_name == "mast"]
        assets = [
            *assets,
            *bonds,
            *(SceneAsset("Culvert", along_m, 6) for along_m in rng.uniform(0, PLAN.length_m, 12)),
        ]
    rows = []
    for index, asset in enumerate(sorted(assets, key=lambda asset: asset.along_m)):
        chainage_m = START_M - asset.along_m * (1 + style.stretch) - style.shift_m + rng.normal(0, style.noise_m)
        kilometres = f"{round(chainage_m / style.resolution_m) * style.resolution_m / 1000:.3f}"
        offset = f"{abs(asset.offset_m) - 2 + rng.normal(0, 0.2):.1f}" if style.has_offsets else ""
        rows.append(
            [
                f"G/{index}",
                TYPE_NAMES.get(asset.class_name, asset.class_name),
                kilometres,
                "LR"[int(asset.offset_m < 0)],
                offset,
            ]
        )
    if style.is_untidy:
        first, second, *repeated = rng.choice(len(rows), 5, replace=False)
        rows[first][1], rows[second][2] = "", "TBC"
        rows += [rows[index] for index in repeated]
    write_rows(path, [["Structure No", "Type", "km", "Side", "Offset (m)"], *rows])


def score_changes(flight: Flight, changes: list[AssetChange], expected: list[tuple[str, SceneAsset]]) -> Counter[str]:
    """A change is found if one of its kind, class and side is reported within MAX_ERROR_M."""
    reported = [change for change in changes if change.change in ("missing", "new")]
    counts = Counter(changes=len(expected))
    for kind, asset in expected:
        true_m = flight.line.to_world(asset.along_m, asset.offset_m)[:2]
        for change in reported:
            error_m = np.linalg.norm(np.ravel(flight.grid.to_metres(change.latitude, change.longitude)) - true_m)
            side = "right" if asset.offset_m < 0 else "left"
            if (change.change, change.class_name, change.side) == (
                kind,
                asset.class_name,
                side,
            ) and error_m < MAX_ERROR_M:
                reported.remove(change)
                counts["found"] += 1
                break
    counts["invented"] = len(reported)
    counts["on target"] = counts["found"] == len(expected) and len(reported) <= 1
    return counts


def main() -> None:
    has_photos = "--photos" in sys.argv
    seeds = (FINAL_SEEDS if "--final" in sys.argv else WORKING_SEEDS)[: 1 if has_photos else None]
    totals, refused_count = defaultdict[str, Counter[str]](Counter), 0
    for seed in seeds:
        flight, listed, removed, added = simulate_changes(seed)
        expected = [*(("missing", asset) for asset in removed), *(("new", asset) for asset in added)]
        rng = np.random.default_rng([seed, 2])
        with TemporaryDirectory() as name:
            with Store.open(survey_flight(flight, Path(name), has_photos)) as store:
                survey = Inventory(store, flight.grid)
            path = Path(name) / "register.csv"
            for title, style in STYLES.items():
                write_register(path, listed, style, rng)
                comparison = compare_register(read_register(path, None, flight.grid), survey, None, None, "", None)
                totals[title].update(score_changes(flight, comparison.changes, expected))
            write_register(path, generate_assets(PLAN.length_m, 0, rng), RegisterStyle(), rng)
            try:
                comparison = compare_register(read_register(path, None, flight.grid), survey, None, None, "", None)
                refused_count += all(change.change == "not_covered" for change in comparison.changes)
            except InputError:
                refused_count += 1
    print(
        "| Register | Changes found | Invented | Flights with all found, and at most one invented |\n|---|---|---|---|"
    )
    for title, counts in totals.items():
        print(
            f"| {title} | {counts['found']} of {counts['changes']} | {counts['invented']} | "
            f"{counts['on target']} of {len(seeds)} |"
        )
    print(f"\nAnother line's register was refused, or not covered at all, for {refused_count} of {len(seeds)} flights.")


if __name__ == "__main__":
    main()
