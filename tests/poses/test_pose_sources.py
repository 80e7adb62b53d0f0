"""Tags and coordinates files as each maker's program writes them."""

import contextlib
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from photo_factory import LENS_TAGS, build_dji_tags, to_latitude_longitude, write_photo
from PIL import Image
from PIL.ExifTags import IFD, Base
from pytest import approx

from permway import InputError
from permway.assets.poses.reading import read_flight
from permway.assets.settings import PoseSettings
from permway.geo.crs import to_grid

SKYDIO_ELEMENTS = """
<s:CameraOrientationNED rdf:parseType="Resource"><s:Roll>1</s:Roll><s:Pitch>-35</s:Pitch><s:Yaw>70</s:Yaw>
</s:CameraOrientationNED><s:VehicleOrientationNED s:Roll="3" s:Pitch="4" s:Yaw="5"/>
<s:CalibratedFocalLength s:X="1000" s:Y="1000"/><s:CalibratedOpticalCenter s:X="960" s:Y="720"/>"""
POS_HEADER = "% program : RTKPOST\n%  GPST latitude({0}) longitude({0}) height(m) Q ns sdn(m) sde(m) sdu(m)\n"
EAST_FT, NORTH_FT = map(float, to_grid("EPSG:2229", 34.0, -118.2))
EAST, NORTH = map(float, to_grid("EPSG:2180", 52.2, 20.6))


def read_photos(directory, table=None, name="coords.txt", **options):
    if table is not None:
        (directory / name).write_text(table, encoding="utf-8")
    return read_flight(directory, PoseSettings(coords=None if table is None else [directory / name], **options))


def get_angles(photo):
    return photo.pose.attitude.yaw, photo.pose.attitude.pitch, photo.pose.attitude.roll


def get_position(photo):
    return photo.pose.position.latitude, photo.pose.position.longitude, photo.pose.altitude_m


@pytest.mark.parametrize(
    "xmp",
    [
        {"drone:GimbalYawDegree": 70, "drone:GimbalPitchDegree": -35, "drone:GimbalRollDegree": 1},
        {"drone-parrot:CameraYawDegree": 70, "drone-parrot:CameraPitchDegree": -35, "drone-parrot:CameraRollDegree": 1},
        {"exif:CameraYaw": "700/10", "exif:CameraPitch": "-350/10", "exif:CameraRoll": "1/1"},
        {"Camera:Yaw": 70, "Camera:Pitch": -35, "Camera:Roll": 1},
    ],
)
def test_angles_are_read_under_any_prefix(tmp_path, xmp):
    write_photo(tmp_path / "a.jpg", (1, 2), xmp=xmp)
    assert get_angles(read_photos(tmp_path).photos[0]) == (70, -35, 1)


def test_skydio_structures(tmp_path):
    Image.new("L", (480, 360)).save(tmp_path / "a.jpg", xmp=SKYDIO_ELEMENTS.encode())
    [photo] = read_photos(tmp_path).photos
    assert (*get_angles(photo), photo.intrinsics.focal_px) == (70, -35, 1, 250)


def test_angles_in_a_dji_maker_note(tmp_path):
    note = struct.pack("<H", 3) + b"".join(struct.pack("<HHIf", 9 + i, 11, 1, v) for i, v in enumerate((-35, 70, 1)))
    exif = Image.Exif()
    exif[Base.Make], exif[IFD.Exif] = "DJI", {Base.MakerNote: note}
    Image.new("L", (48, 36)).save(tmp_path / "a.jpg", exif=exif)
    assert get_angles(read_photos(tmp_path).photos[0]) == (70, -35, 1)


@pytest.mark.parametrize(
    "xmp",
    [
        {"exif:GPSLatitude": "33,30.0S", "exif:GPSLongitude": "70,15,0E", "exif:GPSAltitude": "25/2"},
        {"drone:GpsLatitude": -33.5, "drone:GpsLongitude": 70.25, "drone:AbsoluteAltitude": 12.5},
    ],
)
def test_a_position_in_xmp_alone(tmp_path, xmp):
    write_photo(tmp_path / "a.jpg", xmp=xmp)
    assert get_position(read_photos(tmp_path).photos[0]) == (-33.5, 70.25, 12.5)


@pytest.mark.parametrize(
    ("shape", "focal_mm", "focal_px"),
    [((360, 480), 4.5, 332.8), ((270, 480), 4.5, 332.8), ((320, 480), 8.8, 320), ((270, 480), 8.8, 320)],
)
def test_the_35_mm_equivalent_refers_to_the_whole_sensors_diagonal(tmp_path, shape, focal_mm, focal_px):
    exif = {Base.FocalLengthIn35mmFilm: 24, Base.FocalLength: focal_mm}
    write_photo(tmp_path / "a.jpg", (1, 2), exif=exif, pixels=np.zeros(shape, np.uint8))
    assert read_photos(tmp_path).photos[0].intrinsics.focal_px == approx(focal_px, abs=0.1)


@pytest.mark.parametrize(
    "options",
    [
        {"exif": LENS_TAGS | {Base.ExifImageHeight: 400}},
        {"xmp": {"crs:HasCrop": "True"}},
        {"orientation": 2},
    ],
)
def test_an_edited_photo_gets_no_lens(tmp_path, options):
    write_photo(tmp_path / "a.jpg", (1, 2), **options)
    flight = read_photos(tmp_path)
    assert (flight.photos[0].intrinsics, [notice.code for notice in flight.notices]) == (None, ["photo_edited"])


def test_other_bands_and_reduced_copies_are_skipped(tmp_path):
    for name, options in {
        "kept.jpg": {},
        "small/kept.jpg": {"pixels": np.zeros((300, 400), np.uint8)},
        "IRX_0001.jpg": {},
        "IMG_1_NIR.jpg": {},
        "band.jpg": {"xmp": {"Camera:BandName": "Red edge"}},
        "source.jpg": {"xmp": {"any:CameraSource": "INFRARED"}},
        "sensor.jpg": {"pixels": np.zeros((256, 320), np.uint8)},
    }.items():
        write_photo(tmp_path / name, (1, 2), **options)
    assert [photo.name for photo in read_photos(tmp_path).photos] == ["kept.jpg"]


@pytest.mark.parametrize(("step_m", "yaw"), [((4, 10), 22), ((0, 10), 0)])
def test_a_zero_yaw_is_kept_only_on_a_northbound_course(tmp_path, step_m, yaw):
    for index in range(3):
        position = to_latitude_longitude(index * step_m[0], index * step_m[1])
        write_photo(tmp_path / f"{index}.jpg", position, xmp=build_dji_tags(0, FlightYawDegree=22))
    assert {photo.pose.attitude.yaw for photo in read_photos(tmp_path).photos} == {yaw}


@pytest.mark.parametrize(
    ("table", "crs"),
    [
        ("#name latitude/Y longitude/X height/Z yaw pitch roll SAlt\na.JPG 52.2 20.6 120 15 1 2 0\n", None),
        ("# Cameras (1)\n# PhotoID, X, Y, Z, Omega, Phi, Kappa\n" + f"a\t{EAST}\t{NORTH}\t120\t0\t0\t0\n", "EPSG:2180"),
        (
            '# CoordinateSystem: PROJCS["CS92",GEOGCS["ETRF2000-PL"],AUTHORITY["EPSG","2180"]]\n'
            f"#Label\tX/Easting\tY/Northing\tZ/Altitude\tX_est\tY_est\tZ_est\na.jpg\t1\t2\t3\t{EAST}\t{NORTH}\t120\n",
            None,
        ),
        ("#Label,X_est,Y_est,Z_est,Omega_est,Phi_est,Kappa_est\na.jpg,20.6,52.2,120,0,0,0\n", None),
        (f"photo,easting_km,northing_km,height_cm\na,{EAST / 1000},{NORTH / 1000},12000\n", "EPSG:2180"),
        ("SourceFile,GPSLatitude,GPSLongitude,GPSAltitude\n./a.jpg,52.2,20.6,120 m Above Sea Level\n", None),
    ],
)
def test_each_programs_table(tmp_path, table, crs):
    write_photo(tmp_path / "a.jpg")
    assert get_position(read_photos(tmp_path, table, crs=crs).photos[0]) == approx((52.2, 20.6, 120), abs=1e-7)


def test_heights_beside_a_grid_in_feet(tmp_path):
    write_photo(tmp_path / "a.jpg")
    row = f"a {EAST_FT} {NORTH_FT} 328.0833\n"
    for table in ("EPSG:2229\n" + row, "EPSG:2229+6360\n" + row, "photo easting northing height_usft\n" + row):
        assert get_position(read_photos(tmp_path, table, crs="EPSG:2229").photos[0]) == approx((34, -118.2, 100))
    for table in ("EPSG:2229+5703\n" + row, "photo easting northing height_m\n" + row):
        assert read_photos(tmp_path, table, crs="EPSG:2229").photos[0].pose.altitude_m == approx(328.0833)


@pytest.mark.parametrize(("crs", "position"), [("EPSG:32634", "20.6 52.2"), ("EPSG:4326", f"{EAST} {NORTH}")])
def test_positions_must_suit_the_stated_system(tmp_path, crs, position):
    write_photo(tmp_path / "a.jpg")
    with pytest.raises(InputError, match="but its positions are"):
        read_photos(tmp_path, f"{crs}\na.jpg {position} 120\n")


@pytest.fixture(scope="module")
def timed_photos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("timed")
    for name, second in (("b", 0), ("c", 2), ("a", 9)):
        write_photo(directory / f"{name}.jpg", exif=LENS_TAGS | {Base.DateTimeOriginal: f"2024:05:01 12:00:0{second}"})
    return directory


@pytest.mark.parametrize(
    ("unit", "row"),
    [("deg", "2024/05/01 10:00:0{0}.5 -0.5 20.{0} 9{0}"), ("d'\"", "2312 10{0}.5 -0 30 00.0 20 {1} 00.0 9{0}")],
)
def test_events_are_paired_with_photos_by_time(timed_photos, unit, row):
    rows = "".join(row.format(second, 6 * second) + " 1 12 0.01 0.02 0.05\n" for second in (0, 2, 9))
    photos = read_photos(timed_photos, POS_HEADER.format(unit) + rows, "events.pos").photos
    assert {photo.name: (*get_position(photo), photo.pose.accuracy_m) for photo in photos} == {
        "b.jpg": approx((-0.5, 20.0, 90, 0.02)),
        "c.jpg": approx((-0.5, 20.2, 92, 0.02)),
        "a.jpg": approx((-0.5, 20.9, 99, 0.02)),
    }


@pytest.mark.parametrize(("seconds", "cause"), [((0, 2), "2 events"), ((0, 2, 4), "an event or a photo is missing")])
def test_events_that_do_not_fit_the_photos_are_rejected(timed_photos, seconds, cause):
    rows = "".join(f"2312 10{second} 52.2 20.6 90 1 12 0.01 0.02 0.05\n" for second in seconds)
    with pytest.raises(InputError, match=cause):
        read_photos(timed_photos, POS_HEADER.format("deg") + rows, "events.pos")


@given(st.lists(st.lists(st.sampled_from(["2312", "5", "-0.5", "nan", "1e400", "2024/05/01", "x"]), max_size=14)))
def test_any_event_file_is_read_or_rejected(timed_photos, lines):
    text = POS_HEADER.format("deg") + "\n".join(map(" ".join, lines))
    with contextlib.suppress(InputError):
        assert len(read_photos(timed_photos, text, "events.pos").photos) == 3


def test_a_table_that_contradicts_the_tags_is_reported(tmp_path):
    rows = "photo,lat,lon,yaw,pitch\n"
    for index in range(20):
        write_photo(tmp_path / f"{index}.jpg", to_latitude_longitude(10 * index, 0), xmp=build_dji_tags(90, -40))
        rows += "{}.jpg,{},{},90,3\n".format(index, *to_latitude_longitude(10 * (index + (index > 12)), 0))
    codes = {notice.code for notice in read_photos(tmp_path, rows).notices}
    assert codes == {"coordinates_row_offset", "coordinates_angles_differ"}
