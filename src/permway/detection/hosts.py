"""Which object's box a defect's box lies on."""

from typing import Any

from numpy.typing import NDArray

from permway.detection.boxes import compute_areas, compute_intersections

MIN_OVERLAP = 0.3  # of the smaller box; chosen by inspection, since a mark on a thin mast is often wider than the mast


def find_possible_hosts(defects_xyxy: NDArray[Any], objects_xyxy: NDArray[Any]) -> list[list[int]]:
    """For each defect's box (n, 4), return the indices of the objects' boxes (m, 4) that it lies on, best first.

    The best holds most of the defect and, of those that hold about as much, is the smallest.
    """
    defect_areas, object_areas = compute_areas(defects_xyxy)[:, None].clip(1e-9), compute_areas(objects_xyxy)
    intersections = compute_intersections(defects_xyxy, objects_xyxy)
    is_host = intersections > MIN_OVERLAP * defect_areas.clip(max=object_areas[None])
    fractions = (intersections / defect_areas).round(1)
    return [
        sorted(row.nonzero()[0].tolist(), key=lambda index: (-row_fractions[index], object_areas[index]))
        for row, row_fractions in zip(is_host, fractions, strict=True)
    ]
