"""Small photos with the tags that real cameras write."""

import csv
import io

import cv2
import numpy as np
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from permway.geo.camera import build_rotation
from permway.geo.crs import LocalGrid

GRID = LocalGrid(52.2, 20.6)
WIDTH, HEIGHT, FOCAL_PX = 480, 360, 400.0
GROUND_M_PER_PX = 0.1
# 10 mm on a sensor 12 mm wide, which is FOCAL_PX.
LENS_TAGS = {
    Base.FocalLength: 10,
    Base.FocalPlaneXResolution: 400,
    Base.FocalPlaneResolutionUnit: 3,
    Base.ExifImageWidth: WIDTH,
}


def write_photo(
    path, position=None, *, altitude=140.0, xmp=None, exif=None, has_hemisphere=True, orientation=1, pixels=None
):
    tags = Image.Exif()
    tags[Base.Orientation] = orientation
    tags[IFD.Exif] = LENS_TAGS if exif is None else exif
    if position:
        gps = {
            GPS.GPSLatitude: (abs(position[0]), 0, 0),
            GPS.GPSLongitude: (abs(position[1]), 0, 0),
            GPS.GPSAltitude: altitude,
        }
        if has_hemisphere:
            gps |= {GPS.GPSLatitudeRef: "NS"[bool(position[0] < 0)], GPS.GPSLongitudeRef: "EW"[bool(position[1] < 0)]}
        tags[IFD.GPSInfo] = gps
    packet = " ".join(f'{name}="{value}"' for name, value in (xmp or {}).items())
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.new("L", (WIDTH, HEIGHT), 90) if pixels is None else Image.fromarray(pixels)
    image.save(path, exif=tags, xmp=f"<x:xmpmeta><rdf:Description {packet}/></x:xmpmeta>".encode())
    return path


def build_dji_tags(yaw, pitch=-90, roll=0, **other_tags):
    tags = {"GimbalYawDegree": yaw, "GimbalPitchDegree": pitch, "GimbalRollDegree": roll, **other_tags}
    return {f"drone-dji:{name}": value for name, value in tags.items()}


def to_latitude_longitude(east_m, north_m):
    return tuple(map(float, GRID.to_degrees(east_m, north_m)))


def generate_ground_texture():
    noise = np.random.default_rng(0).uniform(0, 255, (300, 300)).astype(np.uint8)
    return cv2.resize(noise, (2400, 2400), interpolation=cv2.INTER_CUBIC)


def render_view(ground, east_m, north_m, yaw, pitch, height_m=40.0):
    """Render level ground, centred on the grid's origin and north up, from a camera above it."""
    half_side_m = len(ground) * GROUND_M_PER_PX / 2
    to_world = [
        [GROUND_M_PER_PX, 0, -half_side_m - east_m],
        [0, -GROUND_M_PER_PX, half_side_m - north_m],
        [0, 0, -height_m],
    ]
    camera_matrix = np.array([[FOCAL_PX, 0, WIDTH / 2], [0, FOCAL_PX, HEIGHT / 2], [0, 0, 1]])
    return cv2.warpPerspective(ground, camera_matrix @ build_rotation(yaw, pitch, 0).T @ to_world, (WIDTH, HEIGHT))


def parse_poses(result):
    """Parse the output of `permway photos`, by photo, with numbers as numbers and empty cells as None."""
    assert result.exit_code == 0, result.stderr
    return {
        row.pop("photo"): {name: float(cell) if cell else None for name, cell in row.items() if name != "roll_about"}
        for row in csv.DictReader(io.StringIO(result.stdout))
    }


def get_values(pose, names="latitude longitude altitude_m yaw pitch roll"):
    return [pose[name] for name in names.split()]
