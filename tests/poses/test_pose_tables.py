import random

import numpy as np
import pytest
from photo_factory import build_dji_tags, get_values, parse_poses, to_latitude_longitude, write_photo
from pytest import approx

from permway.assets.poses.matching import parse_photo_number
from permway.geo.crs import to_grid

POSE = [52.2, 20.6, 120.5, 15, -40, 0]
EAST, NORTH = map(float, to_grid("EPSG:2180", 52.2, 20.6))
MRK = "54\t21315.67\t[2235]\t -180,N\t 574,E\t 233,V\t{}\t{}\t120.5,Ellh\t0.011, 0.012, 0.03\t{},Q\r\n"


@pytest.fixture
def run_with_table(permway, tmp_path):
    """Run `permway photos` with this text as the coordinates file."""

    def write_and_run(text, *options, photos=("5down0054.JPG",), name="coords.txt"):
        for photo in photos:
            write_photo(tmp_path / "photos" / photo)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return permway("photos", tmp_path / "photos", "--coords", tmp_path / name, *options)

    return write_and_run


def get_single_pose(result):
    (pose,) = parse_poses(result).values()
    return get_values(pose)


@pytest.mark.parametrize(
    "text",
    [
        "ID\tLatitude\tLongitude\tAltitude\tYaw\tPitch\tRoll\n54\t52.2\t20.6\t120.5\t15\t-40\t0\n",
        "\ufeffNalot 3\n\nNazwa;Długość;Szerokość;Wysokość [m];Azymut;Pochylenie\n5DOWN0054;20,6;52,2;120,5;15;-40\n",
        "#Label,X/Longitude,Y/Latitude,Z/Altitude,Yaw,Pitch,Roll\nD:\\lot\\5down0054.jpg,20.6,52.2,120.5,15,50,0\n",
        "'file' 'lat' 'lon' 'alt' 'yaw' 'pitch' 'camera'\n'5down0054' 52.2 20.6 120.5 15 50 'a long name'\n",
        'ID,lat,lon,alt (ft),yaw,pitch\n0054,"52 deg 12\' 0.00"" N",20°36\'E,395.3412,+15,-40\n',
        "ID,Exposure,lat,lon,alt,yaw,pitch\n1,5down0054.JPG,52.2,20.6,120.5,15,-40\n",
        "EPSG:4326\n5down0054.JPG 20.6 52.2 120.5 15 50 0\n",
        f"EPSG:2180\n5down0054.JPG {EAST} {NORTH} 120.5 15 50 0 0.02 0.05\n",
        "WGS84 UTM 34N\n5down0054.JPG {} {} 120.5 15 50 0\n".format(*to_grid("EPSG:32634", 52.2, 20.6)),
    ],
)
def test_every_table_format_gives_the_same_pose(run_with_table, text):
    assert get_single_pose(run_with_table(text)) == approx(POSE, abs=1e-7)


@pytest.mark.parametrize(
    ("fields", "flag", "accuracy_m"), [("52.2,Lat 20.6,Lon", 50, 0.012), ("20.6,Lon 52.2,Lat", 16, None)]
)
def test_mrk(run_with_table, fields, flag, accuracy_m):
    pose = parse_poses(run_with_table(MRK.format(*fields.split(), flag), name="flight.MRK"))["5down0054.JPG"]
    assert get_values(pose, "latitude longitude altitude_m accuracy_m") == [52.2, 20.6, 120.5, accuracy_m]


def test_the_pitch_convention_is_stated_and_can_be_overridden(run_with_table):
    text = "ID,lat,lon,yaw,pitch\n54,52.2,20.6,15,-15\n"
    result = run_with_table(text)
    assert get_single_pose(result)[4] == -105
    assert "pitch 0 is straight down" in result.stderr
    assert get_single_pose(run_with_table(text, "--pitch-down", "-90"))[4] == -15
    assert "-90 or 0" in run_with_table(text, "--pitch-down", "45").error_message


def test_hemispheres_in_columns_of_their_own(run_with_table):
    text = "FileName,GPSLatitude,GPSLatitudeRef,GPSLongitude,GPSLongitudeRef\n5down0054.JPG,52.2,South,20.6,West\n"
    assert get_single_pose(run_with_table(text))[:2] == [-52.2, -20.6]


def test_three_zero_angles_mean_unknown(run_with_table):
    assert get_single_pose(run_with_table("EPSG:4326\n5down0054.JPG 20.6 52.2 120.5 0 0 0\n"))[3:] == [None] * 3


def test_three_zero_angles_are_valid_in_a_nadir_flight(run_with_table):
    assert get_single_pose(
        run_with_table("EPSG:4326\n5down0054.JPG 20.6 52.2 120.5 0 0 0\nb.JPG 20.6 52.2 120.5 180 0 0\n")
    )[3:] == [
        0,
        -90,
        0,
    ]


def test_kappa_counts_anticlockwise_from_grid_north(run_with_table):
    text = f"ID,easting,northing,h,omega,phi,kappa\n54,{EAST},{NORTH},120.5,0,0,-30\n"
    convergence = (20.6 - 19) * np.sin(np.radians(52.2))
    assert get_single_pose(run_with_table(text, "--crs", "EPSG:2180")) == approx(
        [52.2, 20.6, 120.5, 30 + convergence, -90, 0], abs=2e-3
    )


def test_a_grid_must_be_named(run_with_table):
    assert "--crs" in run_with_table(f"ID,E,N\n54,{EAST},{NORTH}\n").error_message
    assert "outside" in run_with_table("ID,E,N\n54,7472000,5785000\n", "--crs", "EPSG:2180").error_message


def test_polish_x_and_y(run_with_table, tmp_path):
    text, grid = f"ID;X;Y\n54;{NORTH};{EAST}\n", ("--crs", "EPSG:2180")
    assert "--axes" in run_with_table(text, *grid).error_message
    assert get_single_pose(run_with_table(text, *grid, "--axes", "x-north"))[:2] == approx(POSE[:2])
    east, north = to_grid("EPSG:2178", 52.2, 20.6)
    for x, y in ((north, east), (east, north)):
        assert get_single_pose(run_with_table(f"ID;X;Y\n54;{x};{y}\n", "--crs", "EPSG:2178"))[:2] == approx(POSE[:2])
    write_photo(tmp_path / "photos" / "5down0054.JPG", to_latitude_longitude(3, 3))
    assert get_single_pose(run_with_table(text, *grid, photos=()))[:2] == approx(POSE[:2])


def test_no_header(run_with_table):
    assert "--axes" in run_with_table("54 52.2 20.6 120.5\n").error_message
    assert get_single_pose(run_with_table("54 52.2 20.6 120.5\n", "--axes", "x-north"))[:3] == POSE[:3]
    assert "header" in run_with_table("54 52.2 20.6 120.5 1 2 3\n").error_message


def test_swapped_axes_are_corrected_given_evidence(run_with_table, tmp_path):
    assert get_single_pose(run_with_table("ID,lat,lon\n54,139.5,37.5\n"))[:2] == [37.5, 139.5]
    write_photo(tmp_path / "photos" / "5down0054.JPG", to_latitude_longitude(3, 3))
    result = run_with_table("ID,lat,lon\n54,20.6,52.2\n", photos=())
    assert get_single_pose(result)[:2] == POSE[:2]
    assert "swapped" in result.stderr


def test_swapped_axes_are_detected_on_a_curve(run_with_table):
    courses = np.linspace(20, 50, 20)
    positions = [to_latitude_longitude(-400 * np.cos(angle), 400 * np.sin(angle)) for angle in np.radians(courses)]
    rows = "".join(
        f"{50 + n},{a},{b},{yaw},-40\n" for n, ((a, b), yaw) in enumerate(zip(positions, courses, strict=True))
    )
    assert get_single_pose(run_with_table("ID,lat,lon,yaw,pitch\n" + rows))[:2] == approx(positions[4])
    assert "--axes swapped" in run_with_table("ID,lon,lat,yaw,pitch\n" + rows).error_message
    assert get_single_pose(run_with_table("ID,lon,lat,yaw,pitch\n" + rows, "--axes", "swapped"))[:2] == approx(
        positions[4]
    )


def test_two_photos_with_one_number_get_neither_position(run_with_table):
    result = run_with_table(
        "ID,lat,lon\n54,52.2,20.6\n55,52.3,20.6\n", photos=("5down0054.JPG", "6down0054.JPG", "5down0055.JPG")
    )
    assert [pose["latitude"] for pose in parse_poses(result).values()] == [None, 52.3, None]
    assert "share the name or number" in result.stderr


def test_same_names_in_two_directories(run_with_table):
    result = run_with_table(
        "path,lat,lon\nC:\\x\\b\\1.jpg,52.3,20.6\na/1.jpg,52.2,20.6\n", photos=("a/1.jpg", "b/1.jpg", "c/1.jpg")
    )
    assert [pose["latitude"] for pose in parse_poses(result).values()] == [52.2, 52.3, None]


def test_a_photo_with_no_row_keeps_its_tags_in_the_tables_datum(run_with_table, tmp_path):
    for n in (1, 2):
        write_photo(
            tmp_path / "photos" / f"DJI_000{n}.JPG", (52.2, 20.6), altitude=100 + n, xmp=build_dji_tags(15, -40)
        )
    result = run_with_table("ID,lat,lon,alt\n1,52.20001,20.6,135\n", photos=())
    assert [get_values(pose) for pose in parse_poses(result).values()] == [
        [52.20001, 20.6, 135, 15, -40, 0],
        [52.2, 20.6, 136, 15, -40, 0],
    ]
    assert "DJI_0002.JPG: coords.txt has no row" in result.stderr


def test_the_output_round_trips_as_a_coordinates_file(run_with_table, permway, tmp_path):
    write_photo(tmp_path / "tagged" / "1.jpg", (52.2, 20.6), xmp=build_dji_tags(15, -10, 3, RelativeAltitude=30))
    write_photo(
        tmp_path / "tagged" / "2.jpg", (52.3, 20.6), xmp={"Camera:Yaw": 9, "Camera:Pitch": 80, "Camera:Roll": 7}
    )
    output = permway("photos", tmp_path / "tagged").stdout
    assert run_with_table(output, photos=("1.jpg", "2.jpg")).stdout == output


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "header"),
        ("ID,lat,lon\n", "no positions"),
        ("ID,lat,lon\n7,1,2\n", "no row is for"),
        ("ID,lat,lon\n54,x,2\n", "line 2"),
    ],
)
def test_invalid_tables_are_rejected(run_with_table, text, cause):
    assert cause in run_with_table(text).error_message


@pytest.mark.parametrize(
    ("name", "number"),
    [
        ("5down0054.JPG", 54),
        ("a1/100_0005_0018.tif", 18),
        ("DJI_20251002120847_0345_D_mast7.JPG", 345),
        ("IMG_9 (2).jpg", 9),
    ],
)
def test_photo_numbers(name, number):
    assert parse_photo_number(name) == number


@pytest.mark.parametrize(
    ("name", "valid_text"),
    [
        ("a.csv", "ID,lat,lon,alt,yaw,pitch,roll\n54,52.2,20.6,120,15,-40,0\n55,52.3,20.6,120,15,-40,0\n"),
        ("geo.txt", f"EPSG:2180\n5down0054.JPG {EAST:.0f} {NORTH:.0f} 120.5 15 50 0 0.02\n"),
        ("a.txt", f"EPSG:2180\nID E N h omega phi kappa\n54 {EAST:.0f} {NORTH:.0f} 120.5 1 2 3\n"),
        ("a.MRK", MRK.format("52.2,Lat", "20.6,Lon", 50)),
    ],
)
def test_corrupt_tables_are_read_or_rejected(run_with_table, name, valid_text):
    rng = random.Random(0)
    for _ in range(60):
        text = list(valid_text)
        for _ in range(2):
            text[rng.randrange(len(text))] = rng.choice(["", "9e99", "0", "\n", *"-.,; \t'\"°N"])
        assert run_with_table("".join(text), name=name).exit_code in (0, 2)


def test_another_flights_table_is_reported(run_with_table, tmp_path):
    write_photo(tmp_path / "photos" / "DJI_0054.JPG", to_latitude_longitude(0, 900))
    assert "900 m from the photos' own" in run_with_table("ID,lat,lon\n54,52.2,20.6\n", photos=()).stderr


def test_pitch_wraps_at_360_and_an_invalid_height_is_discarded(run_with_table):
    assert get_single_pose(run_with_table("ID,lat,lon,alt,yaw,pitch\n54,52.2,20.6,-99999,15,320\n")) == [
        52.2,
        20.6,
        None,
        15,
        -40,
        0,
    ]


@pytest.mark.parametrize("has_tags", [True, False])
def test_each_battery_has_its_own_mrk(permway, tmp_path, has_tags):
    options, expected = [], {}
    for battery, latitude in (("first", 50.001), ("second", 50.002)):
        rows = []
        for number in (1, 2):
            expected[f"{battery}/DJI_000{number}.JPG"] = position = latitude + number / 5000, 19.0
            write_photo(tmp_path / battery / f"DJI_000{number}.JPG", (position[0] + 1e-5, 19.0) if has_tags else None)
            rows.append(f"{number}\t1.0\t[2000]\t{position[0]:.8f},Lat\t19.0,Lon\t140.0,Ellh\t0.01, 0.01, 0.02\t50,Q")
        table = (tmp_path if has_tags else tmp_path / battery) / f"{battery}.MRK"
        table.write_text("\n".join(rows))
        options += ["--coords", table]
    poses = parse_poses(permway("photos", tmp_path, *options))
    assert {name: (pose["latitude"], pose["longitude"]) for name, pose in poses.items()} == {
        name: approx(position, abs=1e-8) for name, position in expected.items()
    }
