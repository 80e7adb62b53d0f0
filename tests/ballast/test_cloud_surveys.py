import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import laspy
import numpy as np
import pyogrio
import pytest
import shapely

from permway import describe_input, judge_survey, survey_ballast
from permway.ballast.cloud.locator import CloudLocator
from permway.ballast.scoring import score_bays
from permway.ballast.settings import LocationSettings
from permway.demo.cloud import CloudSpec, simulate_cloud
from permway.demo.track import RecordingSpec, ShoulderSpec, TrackSpec, simulate_track
from permway.errors import CancelledError, InputError
from permway.survey.ballast_records import Bay, TrackLocation, TrackStation

TRACK = TrackSpec(5, 12, "timber", shoulders=ShoulderSpec())
SHORT_TRACK = TrackSpec(6, 6)
CURVE = CloudSpec(density=700, image="colour", curvature=1 / 150, cross_slope=-0.1, gradient=0.03, tile_count=2)


def assert_matches_ground_truth(directory, bays):
    score = score_bays((directory / "truth.csv", bays))
    assert (score.f1, score.measured_fraction, score.false_bay_count, score.false_sufficient_count) == (1, 1, 0, 0)
    assert score.drop_error_mm < 4
    return score


def get_notice(survey, code):
    [notice] = [notice for notice in survey.notices if notice.code == code]
    return notice


@pytest.fixture(scope="module")
def two_tracks(tmp_path_factory):
    spec = replace(CURVE, second_track_m=-4.6, heading_deg=200, centreline_offset_m=-1)
    return simulate_cloud(tmp_path_factory.mktemp("two-tracks"), TRACK, spec)


@pytest.fixture(scope="module")
def survey(two_tracks):
    centreline = two_tracks / "centreline.geojson"
    return survey_ballast(two_tracks / "cloud", two_tracks / "out", centreline=centreline, start="12+000")


def test_the_centreline_chooses_the_track_and_gives_chainage(two_tracks, survey):
    score = assert_matches_ground_truth(two_tracks, survey.bays)
    assert score.drift < 0.003
    assert score.shoulder_measured_fraction == 1
    assert score.shoulder_error_mm < 30
    assert [bay.chainage_m - 12_000 for bay in survey.bays] == pytest.approx(
        [bay.position_m for bay in survey.bays], abs=0.03
    )
    assert "4.6 m from this one" in get_notice(survey, "other_track").message


def test_bays_have_the_clouds_coordinates_and_the_curves_radius(survey):
    turn_centre = 610_000 + 483_900j + 150 * np.exp(1j * np.radians(200 - 90))
    radii_m = [abs(bay.easting_m + 1j * bay.northing_m - turn_centre) for bay in survey.bays]
    assert radii_m == pytest.approx([150] * len(radii_m), abs=0.02)
    assert [bay.radius_m for bay in survey.bays] == pytest.approx([150] * len(radii_m), rel=0.15)
    assert (survey.bays[0].latitude, survey.bays[0].longitude) == pytest.approx((52.21, 20.61), abs=1e-3)


def test_the_geopackage_is_in_the_clouds_grid(survey, tmp_path):
    for each in survey, judge_survey(survey, tmp_path, start="1+000", replace_location=True):
        metadata, _, points, _ = pyogrio.raw.read(each.folder / "survey.gpkg", layer="bays")
        expected = pytest.approx((each.bays[0].easting_m, each.bays[0].northing_m), abs=0.02)
        assert (metadata["crs"], shapely.from_wkb(points[0]).coords[0]) == ("EPSG:2180", expected)


def test_judging_again_keeps_the_coordinates_and_takes_a_new_chainage(survey, tmp_path):
    assert judge_survey(survey, tmp_path).bays == survey.bays
    old, new = survey.bays[3], judge_survey(survey, tmp_path, start="5+000", falling=True).bays[3]
    assert new.chainage_m == pytest.approx(5000 - old.position_m, abs=0.03)
    assert (new.easting_m, new.left_shoulder_mm) == (old.easting_m, old.right_shoulder_mm)


def test_without_a_centreline_start_is_the_chainage_where_the_track_starts():
    stations = [TrackStation(300 + along_m, along_m, 0) for along_m in (0, 10)]  # surveyed along a longer centreline
    bay = Bay(1, 304, "unknown", *[None] * 7, 0, "", False, 0.6, None, None)
    [located] = CloudLocator(LocationSettings(start="5+000"), has_map=False).locate_bays([bay], stations)
    assert located.chainage_m == 5004


def test_judging_refuses_a_centreline_that_would_give_wrong_chainages(two_tracks, survey, tmp_path):
    path = tmp_path / "other-line.geojson"
    path.write_text(json.dumps({"type": "LineString", "coordinates": [[20.6, 52.3], [20.7, 52.3]]}))
    with pytest.raises(InputError, match=r"no nearer than 1?\d,\d{3} m to the surveyed track"):
        judge_survey(survey, tmp_path, centreline=path)
    location = LocationSettings(centreline=two_tracks / "centreline.geojson")
    with pytest.raises(InputError, match="12\\+000 is the chainage where the track starts"):
        CloudLocator(location, has_map=True, previous=TrackLocation("12+000"))


def test_files_chunks_threads_and_an_interruption_change_no_byte(two_tracks, survey, tmp_path, monkeypatch):
    tiles = [laspy.read(path) for path in (two_tracks / "cloud").iterdir()]
    records = np.concatenate([tile.points.array for tile in tiles])
    tiles[0].points = laspy.PackedPointRecord(np.random.default_rng(0).permutation(records), tiles[0].point_format)
    tiles[0].write(tmp_path / "shuffled.las")
    monkeypatch.setattr("permway.ballast.cloud.buckets.CHUNK_POINT_COUNT", 20_000)
    options = {"centreline": two_tracks / "centreline.geojson", "start": "12+000"}

    def interrupt_run(progress):
        if progress.stage == "Rails":
            raise CancelledError

    with pytest.raises(CancelledError):
        survey_ballast(tmp_path / "shuffled.las", tmp_path / "out", progress=interrupt_run, **options)
    monkeypatch.delattr("permway.ballast.cloud.buckets.read_points")  # the resumed run reads no point again
    with ThreadPoolExecutor(1) as executor:
        resumed = survey_ballast(tmp_path / "shuffled.las", tmp_path / "out", executor=executor, **options)
    assert (resumed.folder / "bays.csv").read_bytes() == (survey.folder / "bays.csv").read_bytes()


def test_a_local_cloud_is_followed_under_a_wagon_and_across_a_hole(permway, tmp_path):
    spec = replace(CURVE, sensor="photogrammetry", crs="", origin=(-20, 5), wagon_m=(6, 13), hole_m=(18, 19.5))
    directory = simulate_cloud(tmp_path, TrackSpec(7, 34, "twin-block", gauge_m=1.067), spec)
    rows = permway("ballast", directory / "cloud", "-o", tmp_path).read_rows("bays.csv")
    verdicts = {float(row["position_m"]): row["verdict"] for row in rows}
    assert np.diff(list(verdicts)) == pytest.approx(0.6, abs=0.1)
    assert max(verdicts) > 22
    hidden = [position_m for position_m in verdicts if 6 < position_m < 13 or 18 < position_m < 19.5]
    assert {verdicts[position_m] for position_m in hidden} == {"unknown"}
    assert list(verdicts.values()).count("unknown") <= len(hidden) + 4
    assert {row["latitude"] for row in rows} == {""}
    assert (float(rows[0]["easting_m"]), float(rows[0]["northing_m"])) == pytest.approx((-20, 5), abs=1)


def test_a_cloud_in_feet_with_no_image_is_measured_in_metres(tmp_path):
    spec = CloudSpec(image="none", crs="EPSG:2263", origin=(990_000, 200_000), clutter=False)
    directory = simulate_cloud(tmp_path, SHORT_TRACK, spec)
    survey = survey_ballast(directory / "cloud", tmp_path, centreline=directory / "centreline.geojson")
    assert_matches_ground_truth(directory, survey.bays)
    assert (survey.bays[0].latitude, survey.bays[0].easting_m) == (
        pytest.approx(40.7156, abs=1e-3),
        pytest.approx(990_000, abs=5),
    )


def test_a_thin_cloud_gives_unknown_bays_and_its_density(tmp_path):
    survey = survey_ballast(simulate_cloud(tmp_path, SHORT_TRACK, CloudSpec(density=80)) / "cloud", tmp_path)
    assert {bay.verdict for bay in survey.bays} == {"unknown"}
    words = get_notice(survey, "cloud_too_thin").message.replace(".", "").split()
    assert [int(word) for word in words if word.isdigit()] == [pytest.approx(80, abs=15), 500]


def test_a_clouds_survey_is_compared_with_a_recordings(permway, tmp_path):
    track = TrackSpec(9, 28, low_probability=0)
    recording_spec = RecordingSpec(step_m=0.45, backwards=True, width_px=424)
    old = survey_ballast(simulate_track(tmp_path / "recording", track, recording_spec), tmp_path)
    directory = simulate_cloud(tmp_path, replace(track, bay_conditions={9: "low"}), CloudSpec(density=2000))
    new = permway("ballast", directory / "cloud", "-o", tmp_path).path
    rows = permway("changes", old.folder, new, "-o", tmp_path).read_rows("changes.csv")
    assert [float(row["position_m"]) for row in rows if row["change"] == "worse"] == [pytest.approx(7.5, abs=0.1)]
    assert sum(row["change"] == "unchanged" for row in rows) >= 24


def test_a_cloud_is_recognized_and_checked(permway, two_tracks, tmp_path):
    description = describe_input(shutil.copytree(two_tracks / "cloud", tmp_path / "cloud"))
    assert (description.kind, description.error) == ("ballast", None)
    assert "in 2 files" in description.summary[0]
    result = permway("check", two_tracks / "cloud", "-o", tmp_path)
    assert "Tracks: 2" in result.stdout
    assert result.path.is_file()
    assert "not a known" in permway("check", two_tracks / "cloud", "-o", tmp_path, "--crs", "EPSG:1").error_message


def test_the_check_follows_the_centreline_as_a_survey_does(permway, two_tracks, tmp_path):
    result = permway("check", two_tracks / "cloud", "--centreline", two_tracks / "centreline.geojson", "-o", tmp_path)
    assert "Tracks: 2\nTrack on the centreline: " in result.stdout
    assert "to choose one" not in result.stdout


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--end", "1+000"], "a cloud has none"),
        (["--falling"], "needs a --start"),
        (["--crs", "EPSG:1"], "not a known"),
    ],
)
def test_an_option_that_a_cloud_cannot_take_is_rejected(permway, two_tracks, tmp_path, options, expected_message):
    assert expected_message in permway("ballast", two_tracks / "cloud", "-o", tmp_path, *options).error_message


def test_a_centreline_that_misses_the_track_is_rejected_with_its_distance(permway, tmp_path):
    directory = simulate_cloud(tmp_path, SHORT_TRACK, CloudSpec(centreline_offset_m=3))
    for command in "ballast", "check":
        result = permway(command, directory / "cloud", "--centreline", directory / "centreline.geojson", "-o", tmp_path)
        assert "the nearest is 3.0 m" in result.error_message


def test_the_real_scan_gives_its_reference_drops(shared, tmp_path):
    bays = survey_ballast(shared / "real/track-scan/scan.laz", tmp_path).bays
    errors_mm = []
    for x, y, _, drop_mm, _ in np.loadtxt(shared / "real/track-scan/reference.csv", delimiter=",", skiprows=1):
        nearby = [bay for bay in bays if np.hypot(bay.easting_m - x, bay.northing_m - y) < 0.2]
        errors_mm += [abs(bay.drop_mm - drop_mm) for bay in nearby if bay.drop_mm is not None]
    assert len(errors_mm) >= 14
    assert np.mean(errors_mm) <= 8
