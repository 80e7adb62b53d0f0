"""How a bay's shoulders changed between two surveys."""

from dataclasses import replace
from functools import partial

from permway.survey.ballast_records import Bay, BayChange, Change, Shoulder

_PRECEDENCE: tuple[Change, ...] = ("worse", "filled", "not_compared", "unchanged")


def compare_shoulders(change: BayChange, old: Bay | None, new: Bay, threshold_mm: float) -> BayChange:
    """Return `change` with its shoulders. `old` faces the same way as `new`."""
    change = replace(
        change,
        shoulder_verdict=new.shoulder_verdict,
        new_left_shoulder_mm=new.left_shoulder_mm,
        new_right_shoulder_mm=new.right_shoulder_mm,
    )
    if old is None:
        return change
    left, right = map(partial(_compare_side, threshold_mm=threshold_mm), old.shoulders, new.shoulders, strict=True)
    return replace(
        change,
        shoulder_change=min(left, right, key=_PRECEDENCE.index),
        old_left_shoulder_mm=old.left_shoulder_mm,
        old_right_shoulder_mm=old.right_shoulder_mm,
    )


def _compare_side(old: Shoulder, new: Shoulder, threshold_mm: float) -> Change:
    if "unknown" in (old.verdict, new.verdict):
        return "not_compared"
    if old.width_mm is not None and new.width_mm is not None:
        if abs(new.width_mm - old.width_mm) < threshold_mm:
            return "unchanged"
        return "worse" if new.width_mm < old.width_mm else "filled"
    if old.verdict == new.verdict:  # one of them does not fall away, and so has no width
        return "unchanged"
    return "worse" if new.verdict == "insufficient" else "filled"
