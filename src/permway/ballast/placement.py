"""Places one survey's bays on those of others, along an axis of rising chainage.

A typed chainage can be metres out, which is several bays. So it only says where to search: the bays themselves are
matched by their sleeper spacings, as `changes` does, or else by the relief of their stones.
"""

from bisect import bisect
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from operator import attrgetter

import cv2
import numpy as np
from numpy.typing import NDArray

from permway.ballast.alignment import SpacingPattern, align_bays
from permway.ballast.depth import load_drop_grid
from permway.geo.chainage_scale import ChainageScale
from permway.survey.ballast_records import Bay, BaySurface
from permway.survey.sources import SourceSurvey
from permway.survey.store import Store

MAX_CHAINAGE_ERROR_M = 30.0  # between two surveys of one place: 1.5 % of a 2 km run with a single tie
CORRECTION_SLOPE = 0.01  # beyond the matched bays, a correction of 1 m fades out over 100 m
# Tuned on simulated data, where a bay's relief correlates with its own by over 0.85, and with another's by under 0.15.
MIN_RELIEF_CORRELATION = 0.5
RELIEF_SIZE = (62, 20)  # cells across and along a crib: about 20 mm each
RELIEF_BLUR_CELLS = 5  # what is coarser than this is the hollow's shape, which neighbouring bays share
RELIEF_CLIP_FACTOR = 4  # times the median relief, so that no single edge dominates
MIN_RELIEF_MM = 0.1  # a flatter surface has no stones to match
MIN_PROBE_COUNT, MAX_PROBE_STRIDE = 48, 20  # bays; drift between two probes stays far below half a bay
MAX_RELIEF_CANDIDATES = 2000  # bounds the search where there is no chainage

type Relief = NDArray[np.float32]  # (rows along, columns across), facing rising chainage


@dataclass(slots=True)
class PlacedBay:
    """What matching needs of one survey's bay. It is far smaller than a `Bay`."""

    source: SourceSurvey
    id: int
    own_position_m: float
    position_m: float  # along the common axis
    length_m: float
    drop_mm: float | None
    is_judged: bool
    captured: str  # as in Bay
    is_reversed: bool  # the source's positions fall along the common axis
    linked_id: int = 0  # the id that it has in every survey


@dataclass(frozen=True)
class Placement:
    bays: list[PlacedBay]  # by rising position on the common axis
    old_index_by_new: dict[int, int]
    is_verified: bool  # false where only chainage says which bays are the same


def read_placed_bays(source: SourceSurvey, store: Store) -> tuple[list[PlacedBay], bool]:
    """Return the bays by rising chainage, and True; or, if it is unknown or jumps back, by own position, and False."""
    names = ("id", "position_m", "chainage_m", "length_m", "drop_mm", "verdict", "captured")
    rows = store.read_fields(Bay, *names)
    chainages_m = np.array([row[2] for row in rows], float)
    is_rising, is_reversed = (bool((sign * np.diff(chainages_m) > 0).all()) for sign in (1, -1))
    has_chainage = bool(np.isfinite(chainages_m).all()) and (is_rising or is_reversed)
    is_reversed = has_chainage and not is_rising
    bays = []
    for bay_id, own_m, chainage_m, length_m, drop_mm, verdict, captured in rows:
        position_m, is_judged = chainage_m if has_chainage else own_m, verdict != "unknown"
        bays.append(PlacedBay(source, bay_id, own_m, position_m, length_m, drop_mm, is_judged, captured, is_reversed))
    return bays[::-1] if is_reversed else bays, has_chainage


def place_bays(old: Sequence[PlacedBay], new: list[PlacedBay], has_chainage: bool) -> Placement | None:
    """Move `new` onto the axis of `old`, and pair the bays. Both are by rising position.

    With `has_chainage`, the two axes agree roughly already. Without it, return None if no bays match.
    """
    if not (old and new):
        return Placement(new, {}, is_verified=True) if has_chainage else None
    if has_chainage:
        anchors = _find_anchors(old, new, MAX_CHAINAGE_ERROR_M)
    elif not (anchors := _find_anchors(old, new, np.inf)):
        new = [replace(bay, position_m=-bay.position_m, is_reversed=not bay.is_reversed) for bay in reversed(new)]
        if not (anchors := _find_anchors(old, new, np.inf)):
            return None
    if anchors:
        positions_m = np.array([bay.position_m for bay in new])
        anchors_m = positions_m[list(anchors)]
        corrections_m = np.interp(positions_m, anchors_m, [old[i].position_m for i in anchors.values()] - anchors_m)
        if has_chainage:
            fading_m = CORRECTION_SLOPE * np.abs(positions_m - positions_m.clip(anchors_m[0], anchors_m[-1]))
            corrections_m -= corrections_m.clip(-fading_m, fading_m)
        for bay, position_m in zip(new, (positions_m + corrections_m).tolist(), strict=True):
            bay.position_m = position_m
    pairs = _pair_nearest_bays(old, new)
    return Placement(new, pairs, is_verified=bool(anchors) or not pairs)


def build_axis_scale(bays: Sequence[PlacedBay]) -> ChainageScale:
    """Return the mapping from one survey's own positions to the common axis."""
    direction = -1 if bays[0].is_reversed else 1
    own_m, common_m = np.array([(bay.own_position_m, bay.position_m) for bay in bays[::direction]]).T.copy()
    return ChainageScale(own_m, common_m, direction)


def find_range(bays: Sequence[PlacedBay], start_m: float, end_m: float) -> range:
    """Return the indices of the bays whose middles lie from `start_m` to `end_m`."""
    return range(*(bisect(bays, bound_m, key=attrgetter("position_m")) for bound_m in (start_m, end_m)))


def _find_anchors(old: Sequence[PlacedBay], new: Sequence[PlacedBay], max_error_m: float) -> dict[int, int]:
    """Return the old index by the new, both ascending, of bays that are certainly the same."""
    old_range = find_range(old, new[0].position_m - max_error_m, new[-1].position_m + max_error_m)
    old_part = old[old_range.start : old_range.stop]
    if not old_part:
        return {}
    new_range = find_range(new, old_part[0].position_m - max_error_m, old_part[-1].position_m + max_error_m)
    new_part = new[new_range.start : new_range.stop]
    aligned = align_bays(SpacingPattern.from_bays(old_part), SpacingPattern.from_bays(new_part))
    pairs = _select_ascending(aligned) or _select_ascending(
        _match_reliefs(old_part, new_part, max_error_m), min_count=1
    )
    return {new_range[new_index]: old_range[old_index] for new_index, old_index in pairs.items()}


def _select_ascending(old_index_by_new: dict[int, int], min_count: int = 2) -> dict[int, int]:
    """Return the pairs in ascending order, or none if most run the opposite way."""
    selected: dict[int, int] = {}
    for new_index, old_index in sorted(old_index_by_new.items()):
        if old_index > next(reversed(selected.values()), -1):
            selected[new_index] = old_index
    return selected if len(selected) >= max(min_count, len(old_index_by_new) / 2) else {}


def _match_reliefs(old: Sequence[PlacedBay], new: Sequence[PlacedBay], max_error_m: float) -> dict[int, int]:
    """This finds an overlap of a single bay, which spacings cannot, but only while the stones lie undisturbed."""
    pairs = {}
    with ExitStack() as stack:
        open_store = cache(lambda source: stack.enter_context(source.open_store()))
        get_old_relief = cache(lambda index: _read_relief(old[index], open_store))
        for new_index in range(0, len(new), int(np.clip(len(new) // MIN_PROBE_COUNT, 1, MAX_PROBE_STRIDE))):
            position_m = new[new_index].position_m
            candidates = find_range(old, position_m - max_error_m, position_m + max_error_m)
            if len(candidates) > MAX_RELIEF_CANDIDATES or (relief := _read_relief(new[new_index], open_store)) is None:
                continue
            matches = [index for index in candidates if _is_same_relief(get_old_relief(index), relief)]
            if len(matches) == 1:
                pairs[new_index] = matches[0]
    return pairs


def _read_relief(bay: PlacedBay, open_store: Callable[[SourceSurvey], Store]) -> Relief | None:
    if bay.drop_mm is None:
        return None
    grid_mm = load_drop_grid(open_store(bay.source).read(BaySurface, id=bay.id)[0])
    grid_mm = np.nan_to_num(grid_mm[::-1, ::-1] if bay.is_reversed else grid_mm, nan=bay.drop_mm)
    relief_mm = cv2.resize(grid_mm, RELIEF_SIZE, interpolation=cv2.INTER_AREA)
    relief_mm -= cv2.blur(relief_mm, (RELIEF_BLUR_CELLS, RELIEF_BLUR_CELLS))
    # A tie bar or a sleeper's edge runs across every bay alike.
    relief_mm -= relief_mm.mean(axis=1, keepdims=True) + relief_mm.mean(axis=0, keepdims=True)
    median_mm = np.median(np.abs(relief_mm))
    limit_mm = RELIEF_CLIP_FACTOR * median_mm
    return np.asarray(relief_mm.clip(-limit_mm, limit_mm), np.float32) if median_mm > MIN_RELIEF_MM else None


def _is_same_relief(old: Relief | None, new: Relief) -> bool:
    """Shifts of one cell are tried, since two surveys find a sleeper's edge a little differently."""
    if old is None:
        return False
    template = new[1:-1, 1:-1]
    windows = np.lib.stride_tricks.sliding_window_view(old, template.shape)
    products = np.einsum("ijkl,kl->ij", windows, template)
    return bool(products.max() > MIN_RELIEF_CORRELATION * np.linalg.norm(template) * np.linalg.norm(old[1:-1, 1:-1]))


def _pair_nearest_bays(old: Sequence[PlacedBay], new: Sequence[PlacedBay]) -> dict[int, int]:
    """Pair each new bay with the old one whose middle is nearest, if that lies within the new bay."""
    old_range = find_range(old, new[0].position_m - new[0].length_m, new[-1].position_m + new[-1].length_m)
    if not old_range:
        return {}
    old_m = np.array([old[index].position_m for index in old_range])
    nearest = np.searchsorted((old_m[1:] + old_m[:-1]) / 2, [bay.position_m for bay in new])
    new_index_by_old: dict[int, int] = {}
    for new_index, index in enumerate(nearest.tolist()):
        if abs(old_m[index] - new[new_index].position_m) <= new[new_index].length_m / 2:
            new_index_by_old.setdefault(old_range[index], new_index)
    return {new_index: old_index for old_index, new_index in new_index_by_old.items()}
