"""Renders the photos of a simulated flight. Colours and sizes were chosen by inspection."""

from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from permway.arrays import FloatArray
from permway.demo.flight import MAX_RANGE_M, Flight
from permway.demo.flight_scene import CUBOIDS_BY_CLASS, Colour
from permway.files.images import ImageArray
from permway.geo.camera import CameraIntrinsics

TEXTURE_SIDE_PX, TEXTURE_SIDE_M = 1024, 160.0
GROUND_STRIDE_PX, GROUND_ITERATION_COUNT = 16, 4  # of the intersection of rays with the ground
MIN_RAY_DESCENT = 0.02  # A ray that descends less than this is drawn as distant ground.
SUBPIXEL_BITS = 4
NEAR_PLANE_M = 2.0
FACES = np.array([(0, 1, 3, 2), (4, 5, 7, 6), (0, 1, 5, 4), (2, 3, 7, 6), (1, 3, 7, 5)])  # four sides, then the top
FACE_BRIGHTNESS = (0.9, 0.8, 0.7, 0.75, 1.0)
MAX_SHADOW_SLOPE = 0.6  # metres east or north per metre of height
TRACK_OFFSETS_M, RAIL_OFFSETS_M = (-2, 2), (-0.75, 0.75)
BALLAST, SLEEPER, RAIL, SHADOW = (108, 116, 126), (150, 158, 164), (48, 55, 70), (55, 68, 66)
GRASS, EARTH, LITTER, BUSH = (62, 118, 88), (92, 128, 142), (170, 170, 170), (45, 85, 55)
CLUTTER_COUNT, MIN_BUSH_RADIUS_PX, MAX_BUSH_RADIUS_PX = 500, 3, 8  # smaller clutter is litter


def draw_photo(flight: Flight, index: int) -> ImageArray:
    """Return photo `index` as (height, width, 3) BGR."""
    line, intrinsics = flight.line, flight.intrinsics
    camera_along_m, centre_m, rotation = flight.along_m[index], flight.centres_m[index], flight.rotations[index]
    image = _draw_ground(flight, index)

    def fill_polygons(polygons_m: FloatArray, colour: Colour) -> None:
        """`polygons_m` is (polygons, 4, 3), in world coordinates."""
        camera_polygons_m = (polygons_m - centre_m) @ rotation
        is_in_front = camera_polygons_m[..., 2].min(axis=1) > NEAR_PLANE_M
        polygons_px = intrinsics.project(camera_polygons_m[is_in_front])
        overlaps_image = (polygons_px.max(axis=1) > 0) & (polygons_px.min(axis=1) < image.shape[1::-1])
        fixed_point_polygons = (polygons_px[overlaps_image.all(axis=1)] - 0.5) * 2**SUBPIXEL_BITS
        for polygon in fixed_point_polygons.astype(np.int32):
            cv2.fillConvexPoly(image, polygon, colour, cv2.LINE_AA, SUBPIXEL_BITS)

    def fill_rectangles(colour: Colour, *, spacing_m: float, length_m: float, width_m: float, offset_m: float) -> None:
        starts_m = np.arange(-MAX_RANGE_M, MAX_RANGE_M, spacing_m) + camera_along_m // spacing_m * spacing_m
        offsets_m = offset_m + np.array([-0.5, 0.5, 0.5, -0.5]) * width_m
        fill_polygons(line.to_world(starts_m[:, None] + (0, 0, length_m, length_m), offsets_m), colour)

    fill_rectangles(BALLAST, spacing_m=4, length_m=4.2, width_m=8.6, offset_m=0)
    for track_offset_m in TRACK_OFFSETS_M:
        fill_rectangles(SLEEPER, spacing_m=0.7, length_m=0.2, width_m=2.5, offset_m=track_offset_m)
        for rail_offset_m in RAIL_OFFSETS_M:
            fill_rectangles(RAIL, spacing_m=4, length_m=4, width_m=0.08, offset_m=track_offset_m + rail_offset_m)

    assets = [asset for asset in flight.assets if abs(asset.along_m - camera_along_m) < MAX_RANGE_M]
    asset_corners_m = [line.compute_corners_m(asset) for asset in assets]
    light_direction = np.append(np.random.default_rng(flight.seed).uniform(-MAX_SHADOW_SLOPE, MAX_SHADOW_SLOPE, 2), -1)
    for corners_m in asset_corners_m:
        heights_m = corners_m[..., 2:] - corners_m[..., 2].min()
        shadow_corners_m = corners_m + heights_m * light_direction
        fill_polygons(shadow_corners_m[:, FACES].reshape(-1, 4, 3), SHADOW)

    distances_m = [np.hypot(*(corners_m[0].mean(axis=0) - centre_m)[:2]) for corners_m in asset_corners_m]
    for asset_index in np.argsort(np.negative(distances_m), stable=True):  # back to front
        cuboids = CUBOIDS_BY_CLASS[assets[asset_index].class_name]
        for cuboid, corners_m in zip(cuboids, asset_corners_m[asset_index], strict=True):
            face_centres_m = corners_m[FACES].mean(axis=1)
            normals = face_centres_m - corners_m.mean(axis=0)
            is_front_face = (normals * (centre_m - face_centres_m)).sum(axis=1) > 0
            for face_index in np.flatnonzero(is_front_face):
                blue, green, red = (round(value * FACE_BRIGHTNESS[face_index]) for value in cuboid.colour)
                fill_polygons(corners_m[None, FACES[face_index]], (blue, green, red))
    return image


def _draw_ground(flight: Flight, index: int) -> ImageArray:
    """The ground is level across the line and follows its gradient, so that all photos show one surface."""
    rays = _compute_pixel_rays(flight.intrinsics, flight.rotations[index])
    scale = 1 / GROUND_STRIDE_PX
    coarse_rays = np.dstack([cv2.resize(component, None, fx=scale, fy=scale) for component in rays])
    # The camera's height above each ground point is smooth, unlike the depth, so it can be interpolated.
    heights_px = _intersect_ground(flight, index, coarse_rays) * (TEXTURE_SIDE_PX / TEXTURE_SIDE_M)
    depths_px = cv2.resize(heights_px.astype(np.float32), (flight.intrinsics.width, flight.intrinsics.height))
    depths_px /= np.maximum(-rays[2], MIN_RAY_DESCENT)
    origin_px = flight.centres_m[index, :2] % TEXTURE_SIDE_M * (TEXTURE_SIDE_PX / TEXTURE_SIDE_M)
    texture_px = rays[:2]
    texture_px *= depths_px
    texture_px += origin_px.astype(np.float32)[:, None, None]
    texture = _generate_texture(flight.seed)
    return cv2.remap(texture, texture_px[0], texture_px[1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)


def _compute_pixel_rays(intrinsics: CameraIntrinsics, rotation: FloatArray) -> NDArray[np.float32]:
    """Return the rays (3, height, width) in world axes. Without distortion, each is a column term plus a row term."""
    x = (np.arange(intrinsics.width) + 0.5 - intrinsics.width / 2) / intrinsics.focal_px
    y = (np.arange(intrinsics.height) + 0.5 - intrinsics.height / 2) / intrinsics.focal_px
    right, down, forward = rotation.T[..., None, None]
    return (right * x).astype(np.float32) + (down * y[:, None] + forward).astype(np.float32)


def _intersect_ground(flight: Flight, index: int, rays: NDArray[np.float32]) -> FloatArray:
    """Return the camera's height (...), in metres, above the point where each of `rays` (..., 3) meets the ground."""
    line, centre_m = flight.line, flight.centres_m[index]
    descents = np.maximum(-rays[..., 2], MIN_RAY_DESCENT)
    along_m = np.full(descents.shape, flight.along_m[index])
    for _ in range(GROUND_ITERATION_COUNT):
        camera_offsets_m = centre_m - line.to_world(along_m)
        depths_m = camera_offsets_m[..., 2] / descents
        east_m, north_m, _ = np.moveaxis(camera_offsets_m + depths_m[..., None] * rays, -1, 0)
        bearings_rad = line.interpolate_bearing_rad(along_m)
        along_m = along_m + east_m * np.sin(bearings_rad) + north_m * np.cos(bearings_rad)
    return camera_offsets_m[..., 2]


@lru_cache(maxsize=2)
def _generate_texture(seed: int) -> ImageArray:
    """Grass and bare earth, with bushes and litter as hard negatives for a detector."""
    rng = np.random.default_rng(seed)

    def generate_noise(cell_count: int) -> NDArray[np.float32]:
        cells = rng.standard_normal((cell_count, cell_count), np.float32)
        return cv2.resize(cells, (TEXTURE_SIDE_PX, TEXTURE_SIDE_PX))[..., None]

    grass, earth = rng.normal([GRASS, EARTH], scale=7).astype(np.float32)
    earth_fraction = (0.25 + 0.35 * generate_noise(cell_count=9)).clip(0, 1)
    brightness = 1 + 0.06 * generate_noise(cell_count=70) + 0.06 * generate_noise(cell_count=500)
    texture = ((grass + earth_fraction * (earth - grass)) * brightness).clip(0, 255).astype(np.uint8)
    clutter = rng.integers((0, 0, 1), (TEXTURE_SIDE_PX, TEXTURE_SIDE_PX, MAX_BUSH_RADIUS_PX + 1), (CLUTTER_COUNT, 3))
    for x, y, radius_px in clutter.tolist():
        colour = rng.normal(LITTER if radius_px < MIN_BUSH_RADIUS_PX else BUSH, scale=12).tolist()
        cv2.circle(texture, (x, y), radius_px, colour, cv2.FILLED, cv2.LINE_AA)
    return texture
