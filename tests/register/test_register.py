"""The register from known poses, with no images: exact ones with ground points, or tags single_view_asset."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from permway.assets.register import build, build_register
from permway.demo.flight import FlightPlan, simulate_flight
from permway.demo.flight_scene import SceneAsset
from permway.demo.flight_score import match_assets, score_assets
from permway.geo.camera import compute_yaw_pitch_roll
from permway.geo.chainage import parse_chainage
from permway.geo.crs import compute_grid_north_deg, to_grid
from permway.survey.asset_records import Footprint, GroundPoints, ReferenceFrame, Sighting, TargetClass
from permway.survey.records import Notice
from permway.survey.route_records import Route
from permway.survey.routes import build_route

PLANS = {
    "default": FlightPlan(length_m=500),
    "out and back": FlightPlan(length_m=300, out_and_back=True, latitude=-33.9, longitude=151.2),
    "telephoto": FlightPlan(length_m=2000, height_m=45, focal_mm=80, step_m=22, yaw_offset_deg=8),
    "steep": FlightPlan(length_m=500, gradient=0.06),
    "nadir": FlightPlan(length_m=500, height_m=50, pitch_deg=-90, yaw_offset_deg=0, left_offset_m=0, step_m=12),
    "shallow": FlightPlan(length_m=400, height_m=20, pitch_deg=-22),
    "hover": FlightPlan(length_m=400, hover_count=40),
    "noisy boxes": FlightPlan(length_m=500, box_error=0.06),
    "faulty detector": FlightPlan(length_m=1000, wrong_class_probability=0.15, second_box_probability=0.15),
}


def build_exact_photos(flight, offset_m=0):
    """The photos with their true poses, shifted by `offset_m` (photos, 3)."""
    east_m, north_m, altitudes_m = (flight.centres_m + offset_m).T
    latitudes, longitudes = flight.grid.to_degrees(east_m, north_m)
    grid_north_deg = compute_grid_north_deg(flight.grid.crs, latitudes, longitudes)
    return [
        replace(
            photo,
            latitude=latitudes[index],
            longitude=longitudes[index],
            altitude_m=altitudes_m[index],
            yaw_deg=yaw + grid_north_deg[index],
            pitch_deg=pitch,
            roll_deg=roll,
            is_oriented=True,
            angle_accuracy_deg=0.05,
        )
        for index, photo in enumerate(flight.photos)
        for yaw, pitch, roll in [compute_yaw_pitch_roll(flight.rotations[index])]
    ]


def sample_ground(flight):
    rng = np.random.default_rng(0)
    for photo, along_m, centre_m, rotation in zip(
        flight.photos, flight.along_m, flight.centres_m, flight.rotations, strict=True
    ):
        points_m = flight.line.to_world(
            along_m + rng.uniform(-20, 60, 40), rng.uniform(-25, 25, 40), rng.normal(0, 0.1, 40)
        )
        yield GroundPoints(photo.id, ((points_m - centre_m) @ rotation).astype("<f4").tobytes())


def register_flight(flight, photos=None, sightings=None, **options):
    photos, sightings = photos or build_exact_photos(flight), flight.sightings if sightings is None else sightings
    return build_register(photos, sightings, ["mast"], sample_ground(flight), **options)


@cache
def get_default_flight():
    return simulate_flight(PLANS["default"], seed=3)


@cache
def get_default_register():
    return register_flight(get_default_flight())


def get_found_assets(register):
    return [asset for asset in register.assets if asset.status == "found"]


def get_notice_codes(register):
    return {record.code for record in register.records if isinstance(record, Notice)}


def replace_fields(photos, **fields):
    return [replace(photo, **fields) for photo in photos]


def select_photos(flight, selection):
    photos = flight.photos[selection]
    return photos, [sighting for sighting in flight.sightings if sighting.photo_id in {photo.id for photo in photos}]


def assert_matches_ground_truth(flight, register, min_fraction=0.97, max_error_m=0.15):
    score = score_assets((flight.ground_truth, register.assets))
    assert min(score.recall, score.precision) >= min_fraction
    assert score.median_error_m <= max_error_m
    assert score.within_uncertainty >= 0.9
    return score


@pytest.mark.parametrize("plan", PLANS)
def test_each_asset_is_listed_once_at_its_position(plan):
    flight = simulate_flight(PLANS[plan], seed=1)
    score = assert_matches_ground_truth(flight, register_flight(flight), 0.96, 0.25)
    assert score.median_uncertainty_m < 1.3


def test_heights_parents_and_sighting_counts_match_ground_truth():
    flight, register = get_default_flight(), get_default_register()
    matches = match_assets(flight.ground_truth, get_found_assets(register))
    assert np.median([abs(asset.height_m - expected.height_m) for expected, asset, _ in matches]) < 0.3
    assert np.mean([asset.sighting_count == expected.sighting_count for expected, asset, _ in matches]) > 0.9
    parts = [asset for asset in get_found_assets(register) if asset.parent_id]
    assert parts == [asset for asset in get_found_assets(register) if asset.class_name == "weights"]
    assert {register.assets[part.parent_id - 1].class_name for part in parts} == {"mast"}


@pytest.mark.parametrize("offset_m", [11, -10], ids=["beside the track", "under the drone"])
def test_a_fence_is_not_triangulated_at_false_heights(offset_m):
    posts = [SceneAsset("crossing_light", along_m, offset_m) for along_m in np.arange(60, 240, 3.0)]
    flight = simulate_flight(PLANS["default"], 3, [*get_default_flight().assets, *posts])
    assert_matches_ground_truth(flight, register_flight(flight))


def test_sightings_vote_on_the_class_and_name_the_runner_up():
    register = get_default_register()
    mast = next(
        asset for asset in get_found_assets(register) if asset.class_name == "mast" and asset.sighting_count > 5
    )
    misclassified_ids = register.best_sightings[mast.id][:2]
    sightings = [
        replace(s, class_name="signal") if s.id in misclassified_ids else s for s in get_default_flight().sightings
    ]
    voted_register = register_flight(get_default_flight(), sightings=sightings)
    assert len(get_found_assets(voted_register)) == len(get_found_assets(register))
    asset = voted_register.assets[mast.id - 1]
    assert (asset.class_name, asset.runner_up_class, asset.sighting_count) == ("mast", "signal", mast.sighting_count)
    assert not mast.runner_up_class


def crop_to_upper_half(sighting):
    return replace(sighting, bottom_px=(sighting.top_px + sighting.bottom_px) / 2)


def double_width(sighting):
    margin_px = (sighting.right_px - sighting.left_px) / 2
    return replace(sighting, left_px=sighting.left_px - margin_px, right_px=sighting.right_px + margin_px)


@pytest.mark.parametrize("make_second_box", [crop_to_upper_half, double_width])
def test_a_second_box_on_every_object_adds_no_asset(make_second_box):
    flight = get_default_flight()
    second_boxes = [replace(make_second_box(each), id=1000 + each.id) for each in flight.sightings[::2]]
    register = register_flight(flight, sightings=[*flight.sightings, *second_boxes])
    assert_matches_ground_truth(flight, register, 0.95)
    assert max(asset.sighting_count for asset in register.assets) <= max(
        expected.sighting_count for expected in flight.ground_truth
    )


def test_elevated_objects_are_triangulated_at_their_altitude():
    flight = get_default_flight()
    elevated_points_m = flight.line.to_world(np.arange(60, 440, 13.0), 2, 9)
    sightings = []
    for photo, centre_m, rotation in zip(flight.photos, flight.centres_m, flight.rotations, strict=True):
        camera_points = (elevated_points_m - centre_m) @ rotation
        for (x, y), depth_m in zip(flight.intrinsics.project(camera_points), camera_points[:, 2], strict=True):
            if 20 < x < photo.width_px - 20 and 20 < y < photo.height_px - 20:
                radius_px = 0.3 * photo.focal_px / depth_m
                box_px = x - radius_px, y - radius_px, x + radius_px, y + radius_px
                sightings.append(Sighting(len(sightings), photo.id, "insulator", 0.9, *box_px))
    found = get_found_assets(register_flight(flight, sightings=sightings))
    assert sorted(asset.altitude_m for asset in found) == pytest.approx(sorted(elevated_points_m[:, 2]), abs=0.6)


def test_two_passes_with_different_gnss_errors_give_each_asset_once():
    flight = simulate_flight(replace(PLANS["out and back"], poses="gnss"), seed=2)
    is_return = np.arange(len(flight.photos)) >= len(flight.photos) / 2
    register = register_flight(flight, build_exact_photos(flight, np.outer(is_return, (1.2, -1.5, 1))))
    assert_matches_ground_truth(flight, register, 0.95, 2)


def test_a_single_sighting_is_doubtful_only_if_other_inspected_photos_cover_it():
    flight, register = get_default_flight(), get_default_register()
    mast = [asset for asset in get_found_assets(register) if asset.class_name == "mast"][6]
    kept_id, *other_ids = register.best_sightings[mast.id]
    kept_photo_id = register.sightings[kept_id - 1].photo_id

    def find_asset(photos):
        inspected_ids = {photo.id for photo in photos if photo.is_inspected}
        sightings = [s for s in flight.sightings if s.id not in other_ids and s.photo_id in inspected_ids]
        result = register_flight(flight, photos, sightings)
        return result.assets[next(s.asset_id for s in result.sightings if s.id == kept_id) - 1]

    photos = build_exact_photos(flight)
    assert find_asset(photos).status == "doubtful"
    single_view_asset = find_asset(
        [replace(photo, is_inspected=not 0 < abs(photo.id - kept_photo_id) < 9) for photo in photos]
    )
    assert (single_view_asset.status, single_view_asset.method, single_view_asset.sighting_count) == (
        "found",
        "ray to ground",
        1,
    )
    assert match_assets(flight.ground_truth, [single_view_asset])[0][2] < single_view_asset.uncertainty_m < 3


def test_chainage_offset_and_grid_coordinates_match_ground_truth():
    flight = get_default_flight()
    route = Route("line", *map(tuple, flight.grid.to_degrees(*flight.line.to_world(np.arange(0, 520, 10)).T[:2])))
    register = register_flight(
        flight, frame=ReferenceFrame("EPSG:2180"), route=build_route(None, start="12+000", previous=route).route
    )
    for expected, asset, _ in match_assets(flight.ground_truth, get_found_assets(register)):
        assert (asset.distance_m, asset.offset_m) == pytest.approx((expected.along_m, expected.offset_m), abs=0.8)
        assert asset.side == ("right" if expected.offset_m > 0 else "left")
        assert parse_chainage(asset.chainage).metres == pytest.approx(12_000 + expected.along_m, abs=0.8)
        expected_grid_m = np.array(to_grid("EPSG:2180", expected.latitude, expected.longitude))
        assert (asset.easting_m, asset.northing_m) == pytest.approx(expected_grid_m, abs=0.8)
    without_start = register_flight(flight, route=route).assets[0]
    assert without_start.distance_m and not without_start.chainage


def test_a_missing_mast_leaves_a_gap_that_is_reported():
    assert not [asset for asset in get_default_register().assets if asset.gap_m]
    remaining_assets = [a for a in get_default_flight().assets if not (a.offset_m == 5.2 and 290 < a.along_m < 345)]
    flight = simulate_flight(PLANS["default"], 3, remaining_assets)
    register = register_flight(flight)
    ((expected, asset, _),) = match_assets(flight.ground_truth, [asset for asset in register.assets if asset.gap_m])
    assert (expected.class_name, expected.offset_m) == ("mast", 5.2)
    assert expected.along_m < 290 and expected.along_m + asset.gap_m > 345
    assert "long_gap" in get_notice_codes(register)


def test_a_flight_with_no_sightings_still_covers_its_ground():
    register = register_flight(get_default_flight(), sightings=[])
    assert register.assets == []
    assert sum(isinstance(record, Footprint) for record in register.records) == len(get_default_flight().photos)
    assert [record.name for record in register.records if isinstance(record, TargetClass)] == ["mast"]


def test_a_photo_of_the_sky_covers_no_ground():
    flight = get_default_flight()
    photos = [replace(photo, pitch_deg=60) if photo.id == 6 else photo for photo in build_exact_photos(flight)]
    register = build_register(photos, flight.sightings, ground=(g for g in sample_ground(flight) if g.photo_id != 6))
    assert {photo.id for photo in photos} - {r.photo_id for r in register.records if isinstance(r, Footprint)} == {6}


def test_splitting_a_flight_into_sections_omits_and_duplicates_no_asset(monkeypatch):
    flight = simulate_flight(FlightPlan(length_m=1800, step_m=15, out_and_back=True), seed=4)
    sections, register_section = [], build.register_section
    monkeypatch.setattr(build, "SECTION_SIZE", 100)
    monkeypatch.setattr(build, "register_section", lambda *args: sections.append(args) or register_section(*args))
    register = register_flight(flight)
    assert len(sections) > 1
    assert_matches_ground_truth(flight, register, 1)
    assert all(sighting.asset_id for sighting in register.sightings)
    assert all(asset.parent_id for asset in get_found_assets(register) if asset.class_name == "weights")
    assert sorted(r.photo_id for r in register.records if isinstance(r, Footprint)) == [p.id for p in flight.photos]


@pytest.mark.parametrize(
    "missing_fields", [(), ("altitude_m",), ("above_takeoff_m",), ("altitude_m", "above_takeoff_m")]
)
@pytest.mark.parametrize("poses", ["rtk", "gnss"])
def test_without_tie_points_the_recorded_poses_are_used(poses, missing_fields):
    flight = simulate_flight(replace(PLANS["default"], poses=poses), seed=1)
    register = build_register(replace_fields(flight.photos, **dict.fromkeys(missing_fields)), flight.sightings)
    assert_matches_ground_truth(flight, register, 0.9, 3.5)


@pytest.mark.parametrize("step", [8, 9, 11])
@pytest.mark.parametrize("gradient", [0.005, 0.04])
def test_photos_that_do_not_overlap_are_projected_onto_the_ground(step, gradient):
    flight = simulate_flight(FlightPlan(length_m=900, gradient=gradient), seed=2)
    register = build_register(*select_photos(flight, slice(None, None, step)))
    assert {asset.method for asset in register.assets} == {"ray to ground"}
    score = score_assets((flight.ground_truth, register.assets))
    assert score.precision > 0.8 and score.within_uncertainty > 0.9 and score.median_error_m < 4
    assert "no_triangulation" in get_notice_codes(register)


@pytest.mark.parametrize("missing_fields", [("focal_px",), ("yaw_deg", "pitch_deg", "roll_deg")])
def test_with_no_rays_assets_are_placed_at_the_camera(missing_fields):
    photos, sightings = select_photos(get_default_flight(), slice(None, None, 9))
    register = build_register(replace_fields(photos, **dict.fromkeys(missing_fields)), sightings)
    assert {(asset.method, asset.uncertainty_m) for asset in register.assets} == {("camera position", 150)}
    camera_positions = {(round(photo.latitude, 8), round(photo.longitude, 8)) for photo in photos}
    assert {(asset.latitude, asset.longitude) for asset in register.assets} <= camera_positions


def test_detections_in_a_photo_with_no_position_belong_to_no_asset():
    flight = get_default_flight()
    photos = [replace(p, latitude=None, longitude=None) if p.id == 20 else p for p in flight.photos]
    assert {s.photo_id for s in build_register(photos, flight.sightings).sightings if s.asset_id is None} == {20}


@pytest.mark.parametrize("photo_count", [1, 2, 3])
def test_triangulation_needs_two_photos(photo_count):
    register = build_register(*select_photos(get_default_flight(), slice(20, 20 + photo_count)))
    assert score_assets((get_default_flight().ground_truth, register.assets)).precision > 0.8
    assert any(asset.method == "triangulated" for asset in register.assets) == (photo_count > 1)


def test_a_drone_that_only_hovers_lists_each_object_once():
    (photo,), detected = select_photos(get_default_flight(), slice(20, 21))
    sightings = [replace(s, id=1000 * n + s.id, photo_id=n) for n in range(4) for s in detected]
    register = build_register([replace(photo, id=n) for n in range(4)], sightings)
    assert [(asset.sighting_count, asset.method) for asset in register.assets] == [(4, "ray to ground")] * len(detected)


@pytest.mark.parametrize("seed", range(8))
def test_random_boxes_still_give_every_row_a_position(seed):
    rng = np.random.default_rng(seed)
    photos = get_default_flight().photos[: rng.integers(2, 25)]
    photos = replace_fields(photos, pitch_deg=[-90, -40, 5, 60][seed % 4], yaw_deg=None if seed > 6 else 0.0)
    corners = np.sort(rng.uniform(0, 1, (rng.integers(1, 200), 2, 2)) ** 3 * (1024, 768), axis=1).reshape(-1, 4)
    sightings = [Sighting(n, int(rng.integers(len(photos))) + 1, "ab"[n % 2], 0.5, *c) for n, c in enumerate(corners)]
    register = build_register(photos, sightings)
    assert all(sighting.asset_id for sighting in register.sightings)
    assert np.isfinite([(a.latitude, a.longitude, a.uncertainty_m) for a in register.assets]).all()
