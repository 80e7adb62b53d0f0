"""Fits a cylinder to an object's drawn boxes, and projects it into the photos nearby."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from permway.arrays import FloatArray, IndexArray, get_column
from permway.assets.cameras import Cameras, get_map_positions_m
from permway.assets.photo_cache import PhotoCache
from permway.assets.propagation.matching import match_along_ray
from permway.assets.register.candidates import build_scene
from permway.assets.register.detections import (
    MIN_DEPTH_M,
    distort_boxes,
    get_centers_m,
    get_frames_px,
    project_cylinders,
)
from permway.assets.register.refitting import BoxPx
from permway.assets.register.triangulation import triangulate_groups
from permway.detection.boxes import compute_areas
from permway.errors import InputError
from permway.files.images import ImageArray
from permway.geo.crs import LocalGrid
from permway.survey.asset_records import GroundPoints, Photo, Sighting

NEARBY_PHOTO_COUNT = 120  # Bounds the work for one object.
# These were chosen on simulated flights.
MAX_RANGE_M, MAX_RANGE_FACTOR = 160.0, 2.0  # Boxes reach this far, or this many times the drawn box's range.
MIN_VISIBLE_FRACTION = 0.35  # Of a box's area.
MIN_LONG_SIDE_PX = 4.0
LIFT_SIGMA_M = 5.0  # Of a foot above the ground, so that two boxes can place a part that hangs on a mast.


class BoxPropagator:
    """Holds a flight's poses and ground."""

    def __init__(self, photos: Iterable[Photo], ground: Iterable[GroundPoints], photo_cache: PhotoCache) -> None:
        self._photos = [photo for photo in photos if photo.is_posed]
        self._index_by_id = {photo.id: index for index, photo in enumerate(self._photos)}
        self._ground = {points.photo_id: points for points in ground}
        self._camera_tree = KDTree(get_map_positions_m(self._photos) if self._photos else np.empty((0, 2)))
        self._photo_cache = photo_cache

    def propagate_boxes(self, drawn: Sequence[Sighting]) -> dict[int, BoxPx]:
        """Given boxes of one object, return its box in each other photo that shows it, by photo id.

        The result is empty if no box is in a photo with a pose, or if nothing says where the ground is.
        """
        sightings = [replace(each, class_name="") for each in drawn if each.photo_id in self._index_by_id]
        if not sightings:
            return {}
        photos = self._find_nearby_photos(sightings)
        grid = LocalGrid.from_positions(get_column(photos, "latitude"), get_column(photos, "longitude"))
        if not (scene := build_scene(photos, sightings, self._ground, [""], grid)):
            return {}
        labels = np.zeros(len(sightings), np.intp)
        uncertain_terrain = replace(scene.terrain, sigma_m=np.hypot(scene.terrain.sigma_m, LIFT_SIGMA_M))
        objects = triangulate_groups(replace(scene, terrain=uncertain_terrain), labels).objects
        state = objects.states[0]
        if not objects.is_triangulated[0]:
            state = match_along_ray(scene, state, lambda camera_index: self._read_image(photos[camera_index]))
        boxes = _project_object(state, scene.cameras, scene.detections.camera_index)
        return {photos[camera_index].id: box_px for camera_index, box_px in boxes.items()}

    def _find_nearby_photos(self, sightings: Sequence[Sighting]) -> list[Photo]:
        indices = [self._index_by_id[sighting.photo_id] for sighting in sightings]
        ranks = range(1, min(NEARBY_PHOTO_COUNT, len(self._photos)) + 1)
        _, nearest = self._camera_tree.query(self._camera_tree.data[indices].mean(axis=0), ranks)
        return [self._photos[index] for index in np.union1d(nearest, indices)]

    def _read_image(self, photo: Photo) -> ImageArray | None:
        try:
            return self._photo_cache.read_preview(photo)
        except InputError:  # The other photos, or the ground alone, then give the depth.
            return None


def _project_object(state: FloatArray, cameras: Cameras, drawn_index: IndexArray) -> dict[int, BoxPx]:
    """The clipped box of the cylinder `state` (6,), by the index of each camera that shows it and has no drawn box."""
    camera_index, states = np.arange(len(cameras)), np.tile(state, (len(cameras), 1))
    centers_m = cameras.to_camera(camera_index, get_centers_m(states))
    range_m = np.linalg.norm(centers_m, axis=1)
    boxes_px = distort_boxes(cameras, camera_index, project_cylinders(states, cameras, camera_index))
    clipped_px = boxes_px.clip(0, np.tile(get_frames_px(cameras)[:, 2:], 2))
    is_shown = compute_areas(clipped_px) > MIN_VISIBLE_FRACTION * compute_areas(boxes_px)
    is_shown &= centers_m[:, 2] > MIN_DEPTH_M
    is_shown &= range_m < max(MAX_RANGE_M, MAX_RANGE_FACTOR * range_m[drawn_index].max())
    is_shown &= (clipped_px[:, 2:] - clipped_px[:, :2]).max(axis=1) >= MIN_LONG_SIDE_PX
    is_shown[drawn_index] = False
    return {index: tuple(clipped_px[index].round(1).tolist()) for index in np.flatnonzero(is_shown).tolist()}
