"""Which photos show each object, and so what it means that some hold no box there."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.special import bdtr

from permway.arrays import MAD_TO_SIGMA, ArrayTable, BoolArray, FloatArray, IndexArray
from permway.assets.register.detections import (
    HEIGHT,
    MIN_DEPTH_M,
    RADIUS,
    get_box_sizes,
    get_centers_m,
    get_frames_px,
    project_cylinders,
    undistort_boxes,
)
from permway.assets.register.triangulation import MIN_CLASS_MEMBERS, Scene, Solution
from permway.detection.boxes import compute_areas

# These were tuned on simulated flights.
MIN_VISIBLE_FRACTION = 0.6  # Of a box inside the photo, for the photo to show the object clearly.
MIN_SIZE_FRACTION = 0.6  # Of the smallest box detected in the class.
RANGE_QUANTILE, RANGE_MARGIN = 0.97, 1.25  # The detector's range, from the ranges of its detections.
DEFAULT_DETECTION_RATE, DEFAULT_RATE_WEIGHT = 0.8, 10
MISS_SIGNIFICANCE = 1e-4  # For an object with several sightings; one with a single sighting is allowed no miss.
MIN_ODD_SIZE_RATIO = 1.5
MIN_OBJECTS_FOR_SCORES = 20
LOW_SCORE_FRACTION = 0.9  # Of the lowest score of any triangulated object.
FALSE_ABSENCE_PROBABILITY = 0.005
FOOTPRINT_FRACTION = 0.92  # Of a photo's width and height.
DEFAULT_RANGE_HEIGHTS = 3.0  # The detector's range in flying heights, where it found nothing.


@dataclass(frozen=True, eq=False)
class Projections(ArrayTable):
    """Objects in the photos that have them in view or have their box."""

    object_index: IndexArray  # (m,)
    camera_index: IndexArray  # (m,)
    boxes: FloatArray  # (m, 4): as detected, or else as projected
    is_detected: BoolArray  # (m,)
    is_clear: BoolArray  # (m,): a detector would be expected to find it


@dataclass(frozen=True, eq=False)
class ViewCounts:
    hits: IndexArray  # (objects,): the photos that show it clearly and have its box
    misses: IndexArray  # (objects,): those that show it clearly and don't
    detection_rate: FloatArray  # (classes,)


@dataclass(frozen=True, eq=False)
class Footprints:
    camera_index: IndexArray  # (m,)
    corners_m: FloatArray  # (m, 4, 3)
    corners_px: FloatArray  # (m, 4, 2)


def estimate_range_m(solution: Solution) -> float:
    """How far away the detector finds objects."""
    centers_m = solution.scene.cameras.centers_m[solution.scene.detections.camera_index]
    range_m = np.linalg.norm(get_centers_m(solution.objects.states)[solution.labels] - centers_m, axis=1)
    return RANGE_MARGIN * float(np.quantile(range_m, RANGE_QUANTILE))


def project_objects(solution: Solution) -> Projections:
    scene, objects = solution.scene, solution.objects
    cameras, detections, centers_m = scene.cameras, scene.detections, get_centers_m(objects.states)
    nearby = KDTree(centers_m).sparse_distance_matrix(
        KDTree(cameras.centers_m), estimate_range_m(solution), output_type="ndarray"
    )
    detected_keys = solution.labels * len(cameras) + detections.camera_index
    keys = np.union1d(nearby["i"] * len(cameras) + nearby["j"], detected_keys)
    object_index, camera_index = np.divmod(keys, len(cameras))
    boxes = project_cylinders(objects.states[object_index], cameras, camera_index)
    depth_m = cameras.to_camera(camera_index, centers_m[object_index])[:, 2]
    # A photo that isn't oriented may miss an object that its pose puts near the edge.
    margins = np.outer(scene.angle_sigma_rad * ~scene.is_oriented, (1, 1, -1, -1))
    frames = (_get_frames(scene) + margins)[camera_index]
    visible = boxes.clip(np.tile(frames[:, :2], 2), np.tile(frames[:, 2:], 2))
    smallest = np.full(detections.class_id.max() + 1, np.inf)
    np.minimum.at(smallest, detections.class_id, np.where(detections.is_whole, detections.sizes.sum(axis=1), np.inf))
    min_size = MIN_SIZE_FRACTION * np.nan_to_num(smallest, posinf=0)[objects.class_id[object_index]]
    visible_fraction = compute_areas(visible) / compute_areas(boxes).clip(1e-12) * (depth_m > MIN_DEPTH_M)
    is_clear = (visible_fraction >= MIN_VISIBLE_FRACTION) & (get_box_sizes(boxes).sum(axis=1) >= min_size)
    is_clear &= scene.is_inspected[camera_index]
    boxes[np.searchsorted(keys, detected_keys)] = detections.boxes
    is_detected = np.isin(keys, detected_keys)
    return Projections(object_index, camera_index, boxes, is_detected, is_clear)[is_detected | (visible_fraction > 0)]


def count_views(solution: Solution, projections: Projections, is_original: BoolArray, class_count: int) -> ViewCounts:
    """`is_original` (objects,) is false for second boxes, which say nothing about the detection rate."""
    objects, clear = solution.objects, projections[projections.is_clear]
    hits = np.bincount(clear.object_index[clear.is_detected], minlength=len(objects))
    views = np.bincount(clear.object_index, minlength=len(objects))
    class_hits, class_views = (
        np.bincount(objects.class_id, counts * objects.is_triangulated * is_original, class_count)
        for counts in (hits, views)
    )
    rate = (class_hits + DEFAULT_RATE_WEIGHT * DEFAULT_DETECTION_RATE) / (class_views + DEFAULT_RATE_WEIGHT)
    return ViewCounts(hits, views - hits, rate)


def find_objections(solution: Solution, counts: ViewCounts) -> list[str]:
    """What speaks against each object; empty where nothing does."""
    objects, sighting_counts = solution.objects, np.bincount(solution.labels)
    objections = [""] * len(objects)
    scores = np.zeros(len(objects))
    np.maximum.at(scores, solution.labels, solution.scene.detections.confidence)
    if objects.is_triangulated.sum() >= MIN_OBJECTS_FOR_SCORES:
        has_low_score = scores < LOW_SCORE_FRACTION * scores[objects.is_triangulated].min()
        for index in np.flatnonzero(has_low_score & (sighting_counts == 1)).tolist():
            objections[index] = "Seen once, with a score well below that of any triangulated object."
    for index, ratio in _find_odd_sizes(solution).items():
        objections[index] = f"Seen once, at {ratio:.1f} times the size of others of its class."
    # Any object can be hidden from one side, so no class is expected to be detected more often than the default.
    rate = counts.detection_rate.clip(max=DEFAULT_DETECTION_RATE)[objects.class_id]
    probability = bdtr(sighting_counts, sighting_counts + counts.misses, rate)
    for index in np.flatnonzero(probability < np.where(sighting_counts > 1, MISS_SIGNIFICANCE, 1)).tolist():
        objections[index] = f"Not seen in {counts.misses[index]} of the other photos that show the position clearly."
    return objections


def _find_odd_sizes(solution: Solution) -> dict[int, float]:
    """The objects seen once whose box is far from the size of their class's triangulated ones, with the ratio."""
    objects, detections, odd_sizes = solution.objects, solution.scene.detections, dict[int, float]()
    is_single = (np.bincount(solution.labels) == 1)[solution.labels] & detections.is_whole
    for class_id in np.unique(detections.class_id[is_single]):
        sizes_m = objects.states[objects.is_triangulated & (objects.class_id == class_id)][:, [HEIGHT, RADIUS]]
        if len(sizes_m) < MIN_CLASS_MEMBERS - 1:
            continue
        log_sizes = np.log(sizes_m.sum(axis=1))
        limit = max(np.log(MIN_ODD_SIZE_RATIO), 3 * MAD_TO_SIGMA * np.median(np.abs(log_sizes - np.median(log_sizes))))
        rows = np.flatnonzero(is_single & (detections.class_id == class_id))
        states = objects.states[solution.labels[rows]]
        states[:, [HEIGHT, RADIUS]] = np.median(sizes_m, axis=0)
        expected = project_cylinders(states, solution.scene.cameras, detections.camera_index[rows])
        ratios = detections.sizes[rows].sum(axis=1) / get_box_sizes(expected).sum(axis=1)
        is_odd = np.abs(np.log(ratios)) > limit
        odd_sizes |= dict(zip(solution.labels[rows[is_odd]].tolist(), ratios[is_odd].tolist(), strict=True))
    return odd_sizes


def count_required_views(detection_rate: FloatArray, median_view_count: float = np.inf) -> IndexArray:
    """For each class, how many photos must show a position empty; never more than an object usually has."""
    required = np.ceil(np.log(FALSE_ABSENCE_PROBABILITY) / np.log1p(-detection_rate))
    return required.clip(1, max(1, median_view_count)).astype(np.intp)


def compute_footprints(scene: Scene, solution: Solution | None) -> Footprints:
    """For each photo that shows ground, the four corners within which it shows a typical object's centre."""
    cameras, terrain = scene.cameras, scene.terrain
    if solution:
        centers_m = get_centers_m(solution.objects.states)[solution.labels]
        clearance_m = float(np.median(centers_m[:, 2] - terrain.get_elevation(centers_m)[0]))
        range_m = estimate_range_m(solution)
    else:
        flying_height_m = np.median(cameras.centers_m[:, 2] - terrain.get_elevation(cameras.centers_m)[0])
        clearance_m, range_m = 0.0, DEFAULT_RANGE_HEIGHTS * float(flying_height_m)
    camera_index = np.arange(len(cameras)).repeat(4)
    corners = FOOTPRINT_FRACTION * _get_frames(scene)[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 2)
    rays = cameras.to_world(camera_index, np.c_[corners, np.ones(len(corners))])
    depth_m = terrain.intersect_rays(cameras.centers_m[camera_index], rays, clearance_m)
    max_depth_m = range_m / np.linalg.norm(rays, axis=1)
    corners_m = cameras.centers_m[camera_index] + rays * np.minimum(depth_m, max_depth_m)[:, None]
    corners_m[:, 2] = terrain.get_elevation(corners_m)[0] + clearance_m
    corners_px = np.nan_to_num(cameras.project_points(camera_index, cameras.to_camera(camera_index, corners_m)))
    shows_ground = np.flatnonzero((depth_m < max_depth_m).reshape(-1, 4).any(axis=1) & scene.is_inspected)
    return Footprints(
        shows_ground, corners_m.reshape(-1, 4, 3)[shows_ground], corners_px.reshape(-1, 4, 2)[shows_ground]
    )


def _get_frames(scene: Scene) -> FloatArray:
    """Each whole photo (cameras, 4) on its image plane at depth 1."""
    return undistort_boxes(scene.cameras, np.arange(len(scene.cameras)), get_frames_px(scene.cameras))
