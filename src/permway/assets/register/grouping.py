"""Data association: which detections show the same object. Geometry decides, and a class only tips the balance.

Groups that are each other's best partner merge, round by round. Two detections in one photo never do.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from permway.arrays import BoolArray, FloatArray, IndexArray, average_by_label
from permway.assets.register.detections import FOOT, Detections
from permway.assets.register.groups import Groups

NEIGHBOR_COUNT = 10  # About the sightings of one object.
# Fractions of the flying height at which partners are also sought, for objects that hang above the ground.
SWEEP_FRACTIONS = (0.15, 0.3, 0.45, 0.6)
SWEEP_NEIGHBOR_COUNT = 3
REASSIGNMENT_NEIGHBOR_COUNT = 4
REASSIGNMENT_ROUNDS = 2
CLASS_MISMATCH_COST = 3.0  # The log odds against confusing two given classes, for a detector that misnames 15 %.
SAME_OBJECT_CHI_SQUARED = 9.0  # 99 % in two dimensions.
MIN_PASS_OFFSET_M = 0.15
DECORRELATION_PHOTOS = 40  # Photos this far apart in the flight have independent pose errors.

type GainFunction = Callable[
    [Groups, IndexArray, IndexArray], FloatArray
]  # Groups, labels, pairs (m, 2) -> log odds (m,).


def group_detections(detections: Detections, singles: Groups) -> IndexArray:
    """Each detection's group, numbered from 0. `singles` has a group for each detection alone."""

    def compute_gain(groups: Groups, labels: IndexArray, pairs: IndexArray) -> FloatArray:
        first, second = pairs.T
        evidence, class_id = groups.compute_log_evidence(), vote_classes(detections, labels)[0]
        gain = groups[first].add_groups(groups[second]).compute_log_evidence() - evidence[first] - evidence[second]
        return gain - CLASS_MISMATCH_COST * (class_id[first] != class_id[second])

    labels = _merge_groups(detections, singles, np.arange(len(detections)), compute_gain)
    for _ in range(REASSIGNMENT_ROUNDS):
        labels = _merge_groups(detections, singles, _reassign_detections(detections, singles, labels), compute_gain)
    return labels


def merge_passes(
    detections: Detections, singles: Groups, labels: IndexArray, common_sigma_m: FloatArray, is_oriented: BoolArray
) -> IndexArray:
    """Join groups that differ only by the error (n,) that neighbouring photos share.

    An oblique camera's passes in opposite directions have no tie points in common, so each has its own such error.
    So does any run of photos that are not oriented, which `is_oriented` (n,) tells for each detection.
    """

    def compute_gain(groups: Groups, labels: IndexArray, pairs: IndexArray) -> FloatArray:
        first, second = pairs.T
        (states, covariance), class_id = groups.estimate_states(), vote_classes(detections, labels)[0]
        camera_index, sigma_m, oriented_fraction = average_by_label(
            np.c_[detections.camera_index, common_sigma_m, is_oriented], labels
        ).T
        independence = (np.abs(camera_index[first] - camera_index[second]) / DECORRELATION_PHOTOS).clip(max=1)
        independence[oriented_fraction[first] * oriented_fraction[second] == 0] = 1
        offset_variance = MIN_PASS_OFFSET_M**2 + independence * (sigma_m[first] ** 2 + sigma_m[second] ** 2) / 2
        total = (covariance[first] + covariance[second])[:, :2, :2] + offset_variance[:, None, None] * np.eye(2)
        offsets_m = (states[first] - states[second])[:, :2, None]
        chi_squared = (offsets_m * np.linalg.solve(total, offsets_m)).sum(axis=(1, 2))
        return (SAME_OBJECT_CHI_SQUARED - chi_squared) * (class_id[first] == class_id[second])

    return _merge_groups(detections, singles, labels, compute_gain)


def vote_classes(detections: Detections, labels: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Each group's class (n,) by the sum of its scores, and the runner-up (n,), which is -1 where there is none."""
    votes = csr_array((detections.confidence + 1e-6, (labels, detections.class_id))).tocoo()
    order = np.lexsort([-votes.data, votes.row])
    group, class_id = np.r_[votes.row[order], -1], np.r_[votes.col[order], -1]
    best = np.unique(group[:-1], return_index=True)[1]
    return class_id[best], np.where(group[best + 1] == group[best], class_id[best + 1], -1)


def _merge_groups(
    detections: Detections, singles: Groups, labels: IndexArray, compute_gain: GainFunction
) -> IndexArray:
    is_active = np.ones(labels.max() + 1, bool)  # A group with no partner now will have none until another changes.
    while is_active.any():
        groups, count = singles.sum_by_label(labels), len(is_active)
        pairs = np.sort(_find_candidates(groups, np.flatnonzero(is_active), groups, NEIGHBOR_COUNT + 1))
        pairs = np.column_stack(np.divmod(np.unique(pairs @ (count, 1)), count))
        visibility = csr_array((np.ones(len(labels)), (labels, detections.camera_index)))
        pairs = pairs[(visibility[pairs[:, 0]] * visibility[pairs[:, 1]]).sum(axis=1) == 0]
        pairs = pairs[_rank_positive(compute_gain(groups, labels, pairs))]
        mutual = pairs[_is_mutual_best(pairs)]
        merged = np.arange(count)
        merged[mutual[:, 1]] = mutual[:, 0]
        kept, merged = np.unique(merged, return_inverse=True)
        labels, is_active = merged[labels], np.isin(np.arange(len(kept)), merged[pairs])
    return labels


def _reassign_detections(detections: Detections, singles: Groups, labels: IndexArray) -> IndexArray:
    """Move each detection to the group that it fits best, so that an early wrong merge doesn't last."""
    groups, count = singles.sum_by_label(labels), len(labels)
    targets = np.flatnonzero(groups.counts > 1)
    if not len(targets):
        return labels
    rows, near = _find_candidates(singles, np.arange(count), groups[targets], REASSIGNMENT_NEIGHBOR_COUNT).T
    members = np.flatnonzero(groups.counts[labels] > 1)
    rows, group = np.divmod(np.unique(np.r_[rows, members] * count + np.r_[targets[near], labels[members]]), count)
    others, is_member = groups[group], group == labels[rows]
    for name, values in vars(others[is_member].add_groups(singles[rows[is_member]], -1)).items():
        getattr(others, name)[is_member] = values
    gain = others.add_groups(singles[rows]).compute_log_evidence() - others.compute_log_evidence()
    gain += np.log(others.counts) - singles.compute_log_evidence()[rows]
    gain -= CLASS_MISMATCH_COST * (vote_classes(detections, labels)[0][group] != detections.class_id[rows])
    # A group has one slot for each photo, for which the detections of that photo compete.
    slots = count + np.unique(np.c_[group, detections.camera_index[rows]], axis=0, return_inverse=True)[1]
    links, waiting = np.c_[rows, slots], _rank_positive(gain)
    reassigned = len(groups) + np.arange(count)
    while len(waiting):
        winners = waiting[_is_mutual_best(links[waiting])]
        reassigned[rows[winners]] = group[winners]
        waiting = waiting[~np.isin(links[waiting], links[winners]).any(axis=1)]
    return np.unique(reassigned, return_inverse=True)[1]


def _find_candidates(groups: Groups, rows: IndexArray, targets: Groups, neighbor_count: int) -> IndexArray:
    """Pairs (m, 2) of one of `rows` and a target that is near it on the map, at some level."""
    (positions_m, slopes_m), (target_positions_m, target_slopes_m) = map(_get_map_lines, (groups[rows], targets))
    pairs = []
    for fraction in (0, *SWEEP_FRACTIONS):
        count = min(SWEEP_NEIGHBOR_COUNT if fraction else neighbor_count, len(targets))
        tree = KDTree(target_positions_m + fraction * target_slopes_m)
        _, neighbors = tree.query(positions_m + fraction * slopes_m, range(1, count + 1))
        pairs.append(np.c_[rows.repeat(count), neighbors.ravel()])
    return np.vstack(pairs)


def _get_map_lines(groups: Groups) -> tuple[FloatArray, FloatArray]:
    """Map positions (n, 2), and how far (n, 2) a single ray's would move if it were raised to the camera's height."""
    states, covariance = groups.estimate_states()
    per_metre = covariance[:, :2, FOOT] / covariance[:, FOOT, FOOT, None]
    return states[:, :2], per_metre * (groups.flying_height_sum_m * (groups.counts == 1))[:, None]


def _rank_positive(gain: FloatArray) -> IndexArray:
    """The indices of the positive gains, the largest first."""
    return np.argsort(-gain, kind="stable")[: np.count_nonzero(gain > 0)]


def _is_mutual_best(links: IndexArray) -> BoolArray:
    """Which of `links` (m, 2), given best first, are the best at both their ends."""
    _, first_use, nodes = np.unique(links, return_index=True, return_inverse=True)
    return np.asarray((first_use[nodes] // 2 == np.arange(len(links))[:, None]).all(axis=1))
