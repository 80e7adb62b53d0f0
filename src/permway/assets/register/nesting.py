"""Objects whose boxes lie inside another's: a second box on the same object, or a part that hangs on it."""

from dataclasses import dataclass, replace

import numpy as np
import shapely

from permway.arrays import ArrayTable, FloatArray, IndexArray
from permway.assets.register.detections import HEIGHT, RADIUS
from permway.assets.register.triangulation import Solution
from permway.assets.register.visibility import Projections
from permway.detection.boxes import compute_areas

PHOTO_SPACING = 1000.0  # Lays the photos' image planes side by side, so that one spatial index serves them all.
# These were tuned on simulated flights.
SECOND_BOX_OVERLAP = 0.65  # The mean fraction of a group's boxes that lies inside the boxes of other objects.
SECOND_BOX_DISTANCE_M = 0.5  # Beyond the object's radius.
MAX_CHANCE_SIGHTINGS = 2  # So few rays can meet by chance, and their position is no evidence.
PART_OVERLAP = 0.3
PART_DISTANCE_M = 1.2  # Beyond the parent's radius: a bracket or a pulley.
UNTRIANGULATED_PART_DISTANCE_M = 5.0
PART_SIZE_RATIO = 0.7  # A part is smaller than this, against its parent.


@dataclass(frozen=True, eq=False)
class Overlaps(ArrayTable):
    """Detections whose box overlaps that of another object, the outer one."""

    detection_index: IndexArray  # (m,)
    inner: IndexArray  # (m,): the detection's own object
    outer: IndexArray  # (m,)
    fraction: FloatArray  # (m,): of the detection's box inside the outer object's
    area_ratio: FloatArray  # (m,): the first box over the second
    distance_m: FloatArray  # (m,): from the inner object's axis to the outer one's surface


def find_overlaps(solution: Solution, projections: Projections) -> Overlaps:
    detections, states = solution.scene.detections, solution.objects.states

    def to_geometry(boxes: FloatArray, camera_index: IndexArray) -> np.ndarray:
        offsets = PHOTO_SPACING * np.outer(camera_index, (1, 0, 1, 0))
        return shapely.box(*(boxes.clip(-PHOTO_SPACING / 2, PHOTO_SPACING / 2) + offsets).T)

    tree = shapely.STRtree(to_geometry(projections.boxes, projections.camera_index))
    rows, others = tree.query(to_geometry(detections.boxes, detections.camera_index))
    inner_boxes, outer_boxes = detections.boxes[rows], projections.boxes[others]
    shared_boxes = inner_boxes.clip(np.tile(outer_boxes[:, :2], 2), np.tile(outer_boxes[:, 2:], 2))
    shared, inner_area, outer_area = (compute_areas(b).clip(1e-12) for b in (shared_boxes, inner_boxes, outer_boxes))
    inner, outer = solution.labels[rows], projections.object_index[others]
    distance_m = np.linalg.norm((states[inner] - states[outer])[:, :2], axis=1) - states[outer, RADIUS]
    return Overlaps(rows, inner, outer, shared / inner_area, inner_area / outer_area, distance_m)[inner != outer]


def assign_second_boxes(solution: Solution, overlaps: Overlaps) -> IndexArray:
    """Each detection's object (detections,), once the groups that consist of second boxes have been dissolved."""
    objects, labels, counts = solution.objects, solution.labels, np.bincount(solution.labels)
    inner, outer = overlaps.inner, overlaps.outer
    rank = np.argsort(np.lexsort([objects.states[:, HEIGHT] + objects.states[:, RADIUS], counts]))
    is_outnumbered = 2 * counts[inner] < counts[outer]
    is_same_class = objects.class_id[inner] == objects.class_id[outer]
    is_near = overlaps.distance_m < SECOND_BOX_DISTANCE_M
    is_smaller = overlaps.area_ratio < PART_SIZE_RATIO
    is_unconfirmed = is_near | is_smaller | is_outnumbered | (counts[inner] <= MAX_CHANCE_SIGHTINGS)
    is_misnamed_copy = ~is_smaller & is_outnumbered
    # At one position, a loose box around the object is a second box too.
    is_loose_copy = is_near & is_same_class & (overlaps.area_ratio > 1)
    overlaps = replace(overlaps, fraction=overlaps.fraction * np.where(is_loose_copy, overlaps.area_ratio, 1))
    eligible = overlaps[(rank[inner] < rank[outer]) & (is_same_class | is_misnamed_copy) & is_unconfirmed]
    best = eligible[_select_best(eligible.detection_index, eligible.fraction)]
    is_dissolved = np.bincount(best.inner, best.fraction, len(objects)) > SECOND_BOX_OVERLAP * counts
    # A box that overlaps nothing, or whose outer object is dissolved too, follows the rest of its group.
    successors, group_best = np.arange(len(objects)), best[_select_best(best.inner, best.fraction)]
    successors[group_best.inner] = np.where(is_dissolved[group_best.inner], group_best.outer, group_best.inner)
    owners = labels.copy()
    owners[best.detection_index] = np.where(is_dissolved[best.inner], best.outer, best.inner)
    while is_dissolved[owners].any():
        owners = successors[owners]
    return owners


def find_carriers(solution: Solution, overlaps: Overlaps) -> list[list[int]]:
    """For each object, those that it could be a part of, whatever their class and status; nearest first."""
    objects, inner, outer = solution.objects, overlaps.inner, overlaps.outer
    pair_index = np.unique(inner * len(objects) + outer, return_inverse=True)[1]
    mean_fraction = np.bincount(pair_index, overlaps.fraction)[pair_index] / np.bincount(solution.labels)[inner]
    # Two rays that agree tell a part from something that only stands in front; one ray can't.
    max_distance_m = np.where(objects.is_triangulated[inner], PART_DISTANCE_M, UNTRIANGULATED_PART_DISTANCE_M)
    is_inside = (mean_fraction > PART_OVERLAP) & (overlaps.distance_m < max_distance_m)
    is_shorter = objects.states[inner, HEIGHT] < PART_SIZE_RATIO * objects.states[outer, HEIGHT]
    is_smaller = is_shorter & (overlaps.area_ratio < PART_SIZE_RATIO)
    parts = overlaps[is_inside & is_smaller]
    parts = parts[np.argsort(parts.distance_m, kind="stable")]
    carriers: list[list[int]] = [[] for _ in range(len(objects))]
    for part, carrier in dict.fromkeys(zip(parts.inner.tolist(), parts.outer.tolist(), strict=True)):
        carriers[part].append(carrier)
    return carriers


def _select_best(keys: IndexArray, scores: FloatArray) -> IndexArray:
    """The row with the highest score for each distinct key."""
    order = np.argsort(-scores, kind="stable")
    return order[np.unique(keys[order], return_index=True)[1]]
