"""From a bay's stored shoulder profiles to their widths, verdicts and missing ballast.

Profiles are (columns,), running outwards from the sleepers' ends. Drops are in millimetres below the top of those ends.
The thresholds that are not in the rule file were tuned on simulated data.
"""

from dataclasses import dataclass, replace

import numpy as np

from permway.ballast.depth.shoulders import FALL_MM, Cover, ShoulderProfile, load_profiles
from permway.ballast.depth.strip import CELL_M
from permway.ballast.rules import Rules
from permway.survey.ballast_records import SHOULDER_SECTION_STEP_MM, Bay, BaySurface, Verdict, combine_verdicts

_CELL_MM = round(1000 * CELL_M)
_HEIGHT_COLUMNS = 6  # next to the sleepers' ends: about one stone
_MAX_HOLE_COLUMNS = 10  # a narrower strip of water, weeds or shadow is interpolated
# A fall is final, whatever rises beyond it, once it passes the sleepers' undersides or lasts this far.
_FINAL_DROP_MM, _FINAL_COLUMNS = 200, 50
# A fall that runs out of view needs one of these, or it may be a dip, or noise at the image's edge.
_EVIDENT_DROP_MM, _EVIDENT_COLUMNS = 90, 30
_OBSTACLE_BLUR_COLUMNS = 5  # a sensor blurs the side of a trough this far into the hollow before it
_MIN_CONTINUOUS_EXCESS_MM = 300  # beyond the limit, for ballast that is not seen to fall away to count as continuous
_TREND_COLUMNS = 10  # whose slope continues beyond the view
_UNKNOWN_CAUSES = {Cover.WEEDS: "weeds", Cover.AMBIGUOUS: "level ground that may be paving"}
_OBSTACLE_NAMES = {Cover.PAVING: "a trough or walkway", Cover.STRUCTURE: "a platform or wall"}


@dataclass(frozen=True)
class _Shoulder:
    verdict: Verdict = "unknown"
    remark: str = ""
    width_mm: float | None = None
    height_mm: float | None = None
    design_mm: float | None = None
    litres: float | None = None
    section_mm: tuple[float, ...] = ()


def judge_shoulders(bay: Bay, surface: BaySurface, rules: Rules) -> Bay:
    """Return `bay` with its shoulders."""
    if not surface.shoulder_profiles:
        remark = "not measured here" if surface.unknown_reason else "not in view"
        return replace(bay, left_shoulder_remark=remark, right_shoulder_remark=remark)
    outer_side = None
    if surface.radius_m and abs(surface.radius_m) <= rules.curve_radius_m:
        outer_side = "left" if surface.radius_m > 0 else "right"
    sides = zip(("left", "right"), surface.sleeper_ends_m, load_profiles(surface.shoulder_profiles), strict=True)
    left, right = (
        _Shoulder(remark="the sleepers' ends were not made out")
        if end_m is None
        else _judge_shoulder(profile, bay.length_m, rules, is_outer=side == outer_side)
        for side, end_m, profile in sides
    )
    litres = [shoulder.litres for shoulder in (left, right) if shoulder.litres is not None]
    return replace(
        bay,
        shoulder_verdict=combine_verdicts(left.verdict, right.verdict),
        shoulder_litres=round(sum(litres), 1) if litres else None,
        left_shoulder_verdict=left.verdict,
        right_shoulder_verdict=right.verdict,
        left_shoulder_rule_verdict=left.verdict,
        right_shoulder_rule_verdict=right.verdict,
        left_shoulder_mm=left.width_mm,
        right_shoulder_mm=right.width_mm,
        left_shoulder_height_mm=left.height_mm,
        right_shoulder_height_mm=right.height_mm,
        left_shoulder_design_mm=left.design_mm,
        right_shoulder_design_mm=right.design_mm,
        left_shoulder_litres=left.litres,
        right_shoulder_litres=right.litres,
        left_shoulder_remark=left.remark,
        right_shoulder_remark=right.remark,
        left_shoulder_section_mm=left.section_mm,
        right_shoulder_section_mm=right.section_mm,
    )


def _judge_shoulder(profile: ShoulderProfile, length_m: float, rules: Rules, *, is_outer: bool) -> _Shoulder:
    drop_mm, boundary = _extract_ballast(profile)
    observed_mm = len(drop_mm) * _CELL_MM
    obstacle = _OBSTACLE_NAMES.get(boundary)
    cause = _UNKNOWN_CAUSES.get(boundary, "not seen")
    if len(drop_mm) < _HEIGHT_COLUMNS:
        return _Shoulder(remark=f"{obstacle or cause} at the sleepers' ends")

    min_width_mm = max(rules.shoulder_min_mm, rules.curve_min_mm if is_outer else 0)
    design_width_mm = max(rules.shoulder_width_mm, rules.curve_width_mm if is_outer else 0, min_width_mm)
    shoulder = _Shoulder(
        height_mm=round(-float(drop_mm[:_HEIGHT_COLUMNS].mean())), section_mm=_sample_section_mm(drop_mm)
    )
    width_mm = _measure_width_mm(drop_mm, is_bounded=bool(obstacle))
    if width_mm is not None:
        remarks = ["the sleepers' ends are bare"] * (width_mm == 0)
    elif boundary == Cover.PAVING:
        width_mm, remarks = observed_mm, [f"ends at {obstacle}"]
    elif obstacle:  # it hides or retains the ballast at its foot, so there is no width to measure or to fill
        verdict: Verdict = "sufficient" if observed_mm >= min_width_mm else "unknown"
        return replace(shoulder, verdict=verdict, remark=f"level up to {obstacle}, {observed_mm} mm out")
    elif boundary == Cover.UNOBSERVED and observed_mm >= min_width_mm + _MIN_CONTINUOUS_EXCESS_MM:
        remarks = [f"does not fall away within {observed_mm} mm, as between two tracks"]
    else:
        return replace(shoulder, remark=f"{cause} beyond {observed_mm} mm")

    is_narrow = width_mm is not None and width_mm < min_width_mm
    remarks = [f"under {min_width_mm:g} mm wide"] * is_narrow + remarks + ["outside of the curve"] * is_outer
    area_mm2 = _measure_missing_area_mm2(drop_mm, design_width_mm, rules, is_bounded=bool(obstacle))
    return replace(
        shoulder,
        verdict="insufficient" if is_narrow else "sufficient",
        remark="; ".join(remarks),
        width_mm=width_mm,
        design_mm=design_width_mm,
        litres=round(area_mm2 * length_m / 1000, 1),
    )


def _extract_ballast(profile: ShoulderProfile) -> tuple[np.ndarray, Cover]:
    """Return the drops out to the first obstacle or wide hole, with narrow holes filled, and what lies there."""
    cover = np.r_[profile.cover, [Cover.UNOBSERVED] * (_MAX_HOLE_COLUMNS + 1)]
    for start, stop in _find_runs(cover != Cover.BALLAST):
        hole = cover[start:stop]
        nearest_cover = Cover(int(hole[: 2 * _MAX_HOLE_COLUMNS].max()))  # an obstacle's side may be unobserved
        if len(hole) > _MAX_HOLE_COLUMNS or nearest_cover in _OBSTACLE_NAMES:
            break
    columns = np.flatnonzero(cover[:start] == Cover.BALLAST)
    return np.interp(np.arange(start), columns, profile.drop_mm[columns]) if start else np.empty(0), nearest_cover


def _measure_width_mm(drop_mm: np.ndarray, *, is_bounded: bool) -> float | None:
    """Return where the ballast falls past FALL_MM for good, or None if it is not seen to."""
    for start, stop in _find_runs(drop_mm > FALL_MM):
        max_drop_mm, column_count = drop_mm[start:stop].max(), stop - start
        is_evident = is_bounded or max_drop_mm >= _EVIDENT_DROP_MM or column_count >= _EVIDENT_COLUMNS
        is_last = stop >= len(drop_mm) - _OBSTACLE_BLUR_COLUMNS * is_bounded
        if max_drop_mm >= _FINAL_DROP_MM or column_count >= _FINAL_COLUMNS or (is_last and is_evident):
            if not start:
                return 0
            return round(
                _CELL_MM * float(np.interp(FALL_MM, drop_mm[start - 1 : start + 1], [start - 0.5, start + 0.5]))
            )
    return None


def _measure_missing_area_mm2(drop_mm: np.ndarray, width_mm: float, rules: Rules, *, is_bounded: bool) -> float:
    """Return the cross-section between the ballast and the design profile, out to an obstacle or the profile's foot."""
    foot_mm = width_mm + (rules.shoulder_heap_mm + rules.shoulder_depth_mm) * rules.shoulder_slope
    offsets_mm = np.arange(_CELL_MM / 2, foot_mm, _CELL_MM)
    if not is_bounded:
        trend_mm = drop_mm[-_TREND_COLUMNS:]
        fall_per_column_mm = max(trend_mm[-1] - trend_mm[0], 0) / (len(trend_mm) - 1)
        drop_mm = np.r_[drop_mm, drop_mm[-1] + fall_per_column_mm * np.arange(1, len(offsets_mm))]
    offsets_mm = offsets_mm[: len(drop_mm)]
    heap_mm = np.minimum(offsets_mm, rules.shoulder_heap_mm)  # it rises from the sleepers' ends at 45°
    design_drop_mm = np.maximum(offsets_mm - width_mm, 0) / rules.shoulder_slope - heap_mm
    missing_mm = np.minimum(drop_mm[: len(offsets_mm)], rules.shoulder_depth_mm) - design_drop_mm
    return float(np.maximum(missing_mm, 0).sum()) * _CELL_MM


def _sample_section_mm(drop_mm: np.ndarray) -> tuple[float, ...]:
    return tuple(drop_mm[:: SHOULDER_SECTION_STEP_MM // _CELL_MM].round().astype(int).tolist())


def _find_runs(mask: np.ndarray) -> list[list[int]]:
    """Return the start and stop index of each run of true values."""
    return list(np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist())
