"""Whole surveys of simulated flights, from their images: accuracy, ground control, and the stored poses."""

import numpy as np
import pytest
from photo_factory import parse_poses
from survey_helpers import run_survey

from permway import InputError
from permway.demo.flight import FlightPlan, simulate_flight
from permway.demo.flight_files import write_flight
from permway.demo.flight_score import score_assets
from permway.geo.crs import to_grid
from permway.survey.asset_records import GroundPoints
from permway.survey.store import Store

pytestmark = pytest.mark.usefixtures("memoized_orientation")

FLIGHT = simulate_flight(FlightPlan(length_m=300, width_px=480, poses="gnss", gnss_jump_m=2), seed=3)
CONTROL_POINTS_M = FLIGHT.line.to_world(np.repeat([40, 160, 280], 2), [-6, 9] * 3)
GEOID_HEIGHT_M = 33


def write_control_points(directory, separator=" ", errors_m=0, name_template="{}"):
    lines = ["EPSG:2180"]
    for number, (point_m, stated_m) in enumerate(zip(CONTROL_POINTS_M, CONTROL_POINTS_M + errors_m, strict=True), 1):
        coordinates = *to_grid("EPSG:2180", *FLIGHT.grid.to_degrees(*stated_m[:2])), stated_m[2] - GEOID_HEIGHT_M
        for photo, centre, rotation in zip(FLIGHT.photos, FLIGHT.centres_m, FLIGHT.rotations, strict=True):
            x, y = FLIGHT.intrinsics.project((point_m - centre) @ rotation)
            if 0 < x < photo.width_px and 0 < y < photo.height_px:
                cells = [*(f"{value:.3f}" for value in (*coordinates, x, y)), name_template.format(photo.name)]
                lines.append(separator.join([*cells, f"P{number}"]))
    (path := directory / "gcp_list.txt").write_text("\n".join(lines))
    return path


@pytest.mark.parametrize(
    ("changes", "max_added_error_m"),
    [
        (
            {"focal_error": 0.04, "hover_count": 8, "wrong_class_probability": 0.15, "second_box_probability": 0.15},
            0.3,
        ),
        ({"height_m": 50, "pitch_deg": -90, "yaw_offset_deg": 0, "left_offset_m": 0}, 0.2),
        ({"poses": "positions"}, 0.3),
        ({"poses": "gnss", "sway_deg": 8, "pitch_deg": -65, "height_m": 45}, 0.5),
    ],
    ids=["RTK with faults", "along the sleepers", "no angles", "no gimbal"],
)
def test_each_asset_is_listed_once_at_its_position(tmp_path, changes, max_added_error_m):
    flight = simulate_flight(FlightPlan(length_m=300, width_px=640, **changes), seed=1)
    write_flight(flight, tmp_path)
    survey = run_survey(tmp_path)
    assert all(photo.is_oriented for photo in survey.photos)
    score = score_assets((flight.ground_truth, survey.assets))
    assert min(score.recall, score.precision) >= 0.94
    recorded_m = flight.grid.to_metres([p.latitude for p in flight.photos], [p.longitude for p in flight.photos])
    receiver_error_m = np.median(np.linalg.norm(np.column_stack(recorded_m) - flight.centres_m[:, :2], axis=1))
    assert score.median_error_m < receiver_error_m + max_added_error_m
    assert score.within_uncertainty >= 0.9
    assert score.median_uncertainty_m < (1 if flight.plan.poses == "rtk" else 6)


def test_ground_control_corrects_plain_gnss_and_reports_an_outlier(flight_directory):
    for path in [*(flight_directory / "photos").iterdir(), *(flight_directory / "labels").glob("DJI*")]:
        path.rename(path.with_name(f"line 9 {path.name}"))
    errors_m = np.outer(np.arange(6) == 2, (2, 0, 0))
    survey = run_survey(flight_directory, gcp=write_control_points(flight_directory, " ", errors_m, "line 9 {}"))
    score = score_assets((FLIGHT.ground_truth, survey.assets))
    assert score.recall == score.precision == 1
    assert score.median_error_m < 0.3 and score.within_uncertainty >= 0.9 and score.median_uncertainty_m < 1
    assert [n.subject for n in survey.notices if n.code == "control_point_outlier"] == ["Control point P3"]
    assert sum(fact.code == "control_point" for fact in survey.facts) == 6
    assert survey.photos[0].altitude_m == pytest.approx(FLIGHT.centres_m[0, 2] - GEOID_HEIGHT_M, abs=0.3)


@pytest.mark.parametrize(
    ("mutate", "cause", "line"),
    [
        (lambda text: text.partition("\n")[2], "coordinate system", None),
        (lambda text: text.replace("DJI_", "IMG_"), "no row names", None),
        (lambda text: text.replace("EPSG:2180", "EPSG:32634"), "is far from", 2),
        (lambda text: "EPSG:2180\n\n1\t2\tDJI_0001.JPG", "expected x, y, z", 3),
        (lambda text: "EPSG:4326\n19\t52\t100\t4000\t3000\tDJI_0001.JPG", "480 × 360 px", 2),
    ],
)
def test_an_invalid_control_file_is_rejected(flight_directory, mutate, cause, line):
    path = write_control_points(flight_directory, "\t")
    path.write_text(mutate(path.read_text()))
    with pytest.raises(InputError, match=cause) as error:
        run_survey(flight_directory, gcp=path)
    assert (error.value.path, error.value.line, error.value.parameter) == (path, line, "gcp")


def test_the_stored_poses_and_ground_reproduce_the_survey(permway, flight_directory):
    survey = run_survey(flight_directory)
    with Store.open(survey.folder) as store:
        (ground,) = store.read(GroundPoints, photo_id=15)
    offsets_m = np.frombuffer(ground.coordinates_m, "<f4").reshape(-1, 3) @ FLIGHT.rotations[14].T
    assert np.median(offsets_m[:, 2]) == pytest.approx(-FLIGHT.plan.height_m, abs=1)

    table = survey.folder / "poses.csv"
    result = permway("photos", flight_directory / "photos", "--coords", table, "--fixed-poses")
    assert result.stdout == table.read_text("utf-8-sig")
    assert parse_poses(result)["DJI_0015.JPG"]["latitude"] == pytest.approx(survey.photos[14].latitude, abs=1e-8)
    repeated = run_survey(flight_directory, coords=table, fixed_poses=True)
    expected, actual = (
        [(a.latitude, a.longitude) for a in result.assets if a.status == "found"] for result in (survey, repeated)
    )
    assert np.array(actual) == pytest.approx(np.array(expected), abs=3e-6)  # 0.3 m
