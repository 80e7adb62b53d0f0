import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from model_factory import write_constant_model
from photo_factory import write_photo
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from survey_helpers import assert_matches_ground_truth, run_survey

from permway import InputError, open_survey, survey_assets
from permway.assets import sightings
from permway.assets.crops import encode_crop
from permway.demo.flight import FlightPlan, simulate_flight
from permway.survey.asset_records import Photo, Sighting
from permway.survey.store import Store

pytestmark = pytest.mark.usefixtures("memoized_orientation")

FLIGHT = simulate_flight(FlightPlan(length_m=200, width_px=400), seed=3)


def list_photos(flight_directory):
    return sorted((flight_directory / "photos").iterdir())


def rewrite_tags(path, mutate):
    with Image.open(io.BytesIO(path.read_bytes())) as image:
        tags = image.getexif()
        (mutate(image, tags) or image).save(path, exif=tags, xmp=image.info["xmp"])


def test_a_survey_from_the_command_line(permway, flight_directory):
    line_options = ("--centreline", flight_directory / "centreline.geojson", "--start", "12+000", "--crs", "EPSG:2180")
    result = permway(
        "assets",
        flight_directory / "photos",
        "--labels",
        flight_directory / "labels",
        "-o",
        flight_directory / "out",
        *line_options,
    )
    rows = result.read_rows("assets.csv")
    assert rows and all(row["chainage"].startswith("12+") and row["easting_m"] for row in rows)
    with Store.open(result.path) as store:
        assert store.metadata.title == "Line 9"
        cropped_sightings = [sighting for sighting in store.read(Sighting) if sighting.image_name]
        assert len({sighting.asset_id for sighting in cropped_sightings}) == len(rows)
        assert all(store.read_image(sighting.image_name).startswith(b"\xff\xd8") for sighting in cropped_sightings)


@pytest.mark.parametrize(
    ("first_time", "other_time", "expected"),
    [
        ("2024:05:06 10:00:00", "2024:05:06 09:30:00", "2024-05-06T09:30:00"),
        ("2014:01:01 00:00:00", "2024:05:06 09:30:00", "2024-05-06T09:30:00"),
        ("2024:05:06 10:00:00", "1980:01:01 00:00:00", "2024-05-06T10:00:00"),
        ("2999:01:01 00:00:00", "", ""),
    ],
    ids=["earliest", "reset clock", "unset clock", "none plausible"],
)
def test_capture_date_and_track_are_stored(permway, tmp_path, first_time, other_time, expected):
    (labels := tmp_path / "labels").mkdir()
    for index, time in enumerate([first_time, other_time, other_time]):
        write_photo(tmp_path / f"photos/{index}.jpg", (52.2, 20.6 + index / 1e4), exif={Base.DateTimeOriginal: time})
        (labels / f"{index}.txt").write_text("")
    result = permway("assets", tmp_path / "photos", "--labels", labels, "-o", tmp_path, "--track", "Up main")
    metadata = open_survey(result.path).metadata
    assert (metadata.captured, metadata.track, metadata.title) == (expected, "Up main", "Up main")


@pytest.mark.parametrize("box", [(400, 200, 440, 280), (0, 0, 40, 80), (1560, 1120, 1600, 1200)])
def test_a_crop_matches_its_window(box):
    half_size_image = np.zeros((600, 800, 3), np.uint8)
    half_size_image[box[1] // 2 : box[3] // 2, box[0] // 2 : box[2] // 2] = 255
    jpeg, (left, top, right, _) = encode_crop(half_size_image, 1600, box)
    image = Image.open(io.BytesIO(jpeg)).convert("L")
    bright_box_px = np.array(image.point(lambda value: value > 128).getbbox())
    assert bright_box_px * (right - left) / image.width + (left, top) * 2 == pytest.approx(box, abs=2)


def test_invalid_photos_are_reported_and_the_survey_completes(flight_directory):
    truncated, empty, unpositioned, outlier, unlabelled = list_photos(flight_directory)[1:18:4]
    truncated.write_bytes(truncated.read_bytes()[:3000])
    empty.write_bytes(b"")
    rewrite_tags(unpositioned, lambda _, tags: tags.get_ifd(IFD.GPSInfo).clear())
    rewrite_tags(outlier, lambda _, tags: tags.get_ifd(IFD.GPSInfo).update({GPS.GPSLatitudeRef: "S"}))
    (flight_directory / "labels" / unlabelled.name).with_suffix(".txt").unlink()
    result = run_survey(flight_directory)
    assert_matches_ground_truth(result, FLIGHT)
    assert {path.name for path in (truncated, empty, unpositioned, outlier, unlabelled)} <= {
        notice.subject for notice in result.notices
    }
    with Store.open(result.folder) as store:
        names = {photo.id: photo.name for photo in store.read(Photo)}
        assert [photo.name for photo in store.read(Photo) if not photo.is_inspected] == [unlabelled.name]
        assert {names[sighting.photo_id] for sighting in store.read(Sighting, asset_id=None)} == {
            unpositioned.name,
            outlier.name,
        }


def test_a_model_skips_and_reports_a_truncated_photo(flight_directory):
    model = write_constant_model(flight_directory / "model.onnx", [[100, 120, 130, 200, 0.9, 0], [0] * 6])
    truncated = list_photos(flight_directory)[5]
    truncated.write_bytes(truncated.read_bytes()[:3000])
    result = survey_assets(flight_directory / "photos", flight_directory / "out", model=model)
    assert any(notice.subject == truncated.name and "cut short" in notice.message for notice in result.notices)
    with Store.open(result.folder) as store:
        inspected_ids = [photo.id for photo in store.read(Photo) if photo.is_inspected]
        assert len(inspected_ids) == len(FLIGHT.photos) - 1
        assert [sighting.photo_id for sighting in store.read(Sighting)] == inspected_ids


def test_photos_with_an_exif_rotation(flight_directory):
    def rotate_image(image, tags):
        tags[Base.Orientation] = 6
        return image.transpose(Image.Transpose.ROTATE_90)

    for path in list_photos(flight_directory)[::2]:
        rewrite_tags(path, rotate_image)
    assert_matches_ground_truth(run_survey(flight_directory), FLIGHT)


def test_two_cards_with_the_same_names(flight_directory):
    for number, photo in enumerate(list_photos(flight_directory)):
        for path in (photo, (flight_directory / "labels" / photo.name).with_suffix(".txt")):
            (card := path.parent / "ba"[number // 10]).mkdir(exist_ok=True)
            path.rename(card / f"DJI_{number % 10:04}{path.suffix}")
    assert_matches_ground_truth(run_survey(flight_directory), FLIGHT)


def test_the_centreline_resolves_swapped_tags(flight_directory):
    def swap_coordinates(_, tags):
        gps = tags.get_ifd(IFD.GPSInfo)
        gps[GPS.GPSLatitude], gps[GPS.GPSLongitude] = gps[GPS.GPSLongitude], gps[GPS.GPSLatitude]

    for path in list_photos(flight_directory):
        rewrite_tags(path, swap_coordinates)
    result = run_survey(flight_directory, centreline=flight_directory / "centreline.geojson")
    assert_matches_ground_truth(result, FLIGHT)
    assert any("swapped" in notice.message for notice in result.notices)


def test_an_interrupted_survey_resumes_to_the_same_bytes(flight_directory, monkeypatch):
    monkeypatch.setattr(sightings, "MAX_CHUNK_PHOTOS", 4)
    uninterrupted, decoded, read_photo = run_survey(flight_directory), [], sightings.read_photo

    def read_or_interrupt(path, side_px):
        decoded.append(path)
        if len(decoded) == 10:
            raise KeyboardInterrupt
        return read_photo(path, side_px)

    monkeypatch.setattr(sightings, "read_photo", read_or_interrupt)
    with ThreadPoolExecutor(1) as executor, pytest.raises(KeyboardInterrupt):
        run_survey(flight_directory, executor=executor)
    resumed = run_survey(flight_directory)
    assert decoded.count(decoded[0]) == 1
    assert (resumed.folder / "assets.csv").read_bytes() == (uninterrupted.folder / "assets.csv").read_bytes()


def test_invalid_options_raise_input_errors(flight_directory):
    for parameter, value, cause in [
        ("model", "a.onnx", "either --model"),
        ("start", "1+000", "--centreline"),
        ("position_accuracy_m", -1, "above zero"),
        ("confidence", 2, "at most 1"),
        ("hemisphere", "N", "NE or NW"),
        ("coords", flight_directory / "missing.csv", "no such file"),
        ("coords", [flight_directory / "missing.csv"], "no such file"),
        ("gcp", flight_directory / "missing.txt", "no such file"),
        ("centreline", flight_directory / "missing/line.shp", "no such file"),
    ]:
        with pytest.raises(InputError, match=cause) as error:
            run_survey(flight_directory, **{parameter: value})
        assert error.value.parameter == parameter
    with pytest.raises(TypeError, match="'cords'"):
        run_survey(flight_directory, cords="coords.txt")
    with pytest.raises(InputError, match="ONNX"):
        survey_assets(flight_directory / "photos", flight_directory / "out", model=flight_directory / "truth.csv")
    for path in list_photos(flight_directory):
        rewrite_tags(path, lambda _, tags: tags.get_ifd(IFD.GPSInfo).clear())
    with pytest.raises(InputError, match=r"no photo has a position.*--coords"):
        run_survey(flight_directory)
    assert not (flight_directory / "out").exists()
