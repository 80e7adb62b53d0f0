"""Which bays got worse between two ballast surveys, and which were filled."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from permway.ballast.alignment import SpacingPattern, align_bays
from permway.ballast.depth_images import draw_depth
from permway.ballast.judging import open_ballast_store
from permway.ballast.rules import Rules
from permway.ballast.shoulder_changes import compare_shoulders
from permway.ballast.site_loss import add_yearly_loss, compute_interval_years, iter_site_losses
from permway.ballast.work_sites import read_stored_rules
from permway.report import write_outputs
from permway.results import Survey
from permway.survey.asset_records import ReferenceFrame
from permway.survey.ballast_records import Bay, BayChange, BaySurface, Track, WorkSite
from permway.survey.chronology import order_by_capture_date
from permway.survey.defects import Defect, copy_open_defects
from permway.survey.records import Fact, Notice, StoredImage
from permway.survey.runner import open_run
from permway.survey.sides import face_rising_chainage
from permway.survey.store import Store

MAX_DROP_THRESHOLD_FACTOR = 2  # times change_mm, since the deepest point is noisier than the mean


def compare_ballast(old: Survey | str | Path, new: Survey | str | Path, out: str | Path = "surveys") -> Survey:
    """Write a new, dated directory in `out`, with a change for each bay of the new survey.

    If both surveys have capture dates, the earlier is taken as the old one, whichever order they are given in.
    """
    with open_ballast_store(old, parameter="old") as first, open_ballast_store(new, parameter="new") as second:
        chronology = order_by_capture_date(first, second)
        old_store, new_store = chronology.old, chronology.new
        with open_run(Path(out), "ballast-changes", inputs=[old_store.path, new_store.path]) as run:
            old_bays = _read_bays(old_store)
            changes = compare_bays(old_bays, _read_bays(new_store), read_stored_rules(new_store))
            metadata = new_store.metadata
            interval_years = compute_interval_years(old_store.metadata.captured, metadata.captured)
            changes = [add_yearly_loss(change, interval_years) for change in changes]
            with run.create_store(metadata.title, captured=metadata.captured, track=metadata.track) as store:
                store.write([*new_store.read(Track), *new_store.read(ReferenceFrame)])
                store.write([Fact("old_survey", "Old survey", _describe_survey(old_store))])
                store.write([Fact("new_survey", "New survey", _describe_survey(new_store))])
                store.write(chronology.diagnostics)
                store.write(_describe_matches(changes, len(old_bays)))
                store.replace(BayChange, changes)
                store.write(iter_site_losses(new_store.stream(WorkSite), changes, interval_years))
                store.write(_draw_images(old_store, new_store, changes))
                store.write(_copy_defects(old_store, new_store, changes))
            write_outputs(run.directory)
    return Survey(run.directory)


def compare_bays(old_bays: list[Bay], new_bays: list[Bay], rules: Rules) -> list[BayChange]:
    old_index_by_new = align_bays(SpacingPattern.from_bays(old_bays), SpacingPattern.from_bays(new_bays))
    reversed_indices = _find_reversed(old_index_by_new)
    changes = []
    for index, new in enumerate(new_bays):
        old = old_bays[old_index_by_new[index]] if index in old_index_by_new else None
        change = compare_matched_bays(old, new, rules, is_reversed=index in reversed_indices)
        if new.needs_stone or {change.change, change.shoulder_change} & {"worse", "filled"}:
            old_name, new_name = old.image_name if old else "", new.image_name
            change = replace(
                change, old_image_name=old_name and f"old-{old_name}", new_image_name=new_name and f"new-{new_name}"
            )
        changes.append(change)
    return changes


def compare_matched_bays(old: Bay | None, new: Bay, rules: Rules, *, is_reversed: bool) -> BayChange:
    """Compare the crib and the shoulders of two stored bays. `is_reversed` says that the surveys ran opposite ways."""
    old = old and face_rising_chainage(replace(old, is_mirrored=is_reversed))
    return compare_shoulders(compare_bay(old, new, rules.change_mm), old, new, rules.shoulder_change_mm)


def _find_reversed(old_by_new: Mapping[int, float]) -> set[int]:
    """Return the indices of the new bays over which the old survey ran the other way, as the nearest other match shows.

    The values of `old_by_new` are the old bays' indices or positions. Their ids, which can be inherited, have no order.
    """
    matches = sorted(old_by_new.items())
    steps = [(abs(after[1] - before[1]), after[1] < before[1]) for before, after in pairwise(matches)]
    return {
        new for rank, (new, _) in enumerate(matches) if min(steps[max(rank - 1, 0) : rank + 1], default=(0, False))[1]
    }


def _read_bays(store: Store) -> list[Bay]:
    """Omit the cross-sections, which take most of the memory."""
    sections: dict[str, Any] = {field.name: () for field in fields(Bay) if field.name.endswith("section_mm")}
    return [replace(bay, **sections) for bay in store.stream(Bay)]


def compare_bay(old: Bay | None, new: Bay, threshold_mm: float) -> BayChange:
    result = BayChange(
        change="not_compared",
        position_m=new.position_m,
        old_drop_mm=old.drop_mm if old else None,
        new_drop_mm=new.drop_mm,
        old_bay=old.id if old else None,
        new_bay=new.id,
        old_position_m=old.position_m if old else None,
        chainage=new.chainage,
        latitude=new.latitude,
        longitude=new.longitude,
        length_m=new.length_m,
        verdict=new.verdict,
        is_mirrored=new.is_mirrored,
    )
    if old is None:
        return replace(result, reason="its sleeper spacings were not found in the old survey")
    if old.drop_mm is None or old.verdict == "unknown":
        return replace(result, reason="unknown in the old survey")
    if new.drop_mm is None or new.verdict == "unknown":
        return replace(result, reason="unknown in the new survey")

    change_mm = round(new.drop_mm - old.drop_mm, 1)
    change_litres = round((new.fill_litres or 0) - (old.fill_litres or 0), 1)
    result = replace(result, change="unchanged", change_mm=change_mm, change_litres=change_litres)
    # One hollow can change the verdict and barely change the mean.
    max_drop_change_mm = (new.max_drop_mm or 0) - (old.max_drop_mm or 0)
    expected_sign = 1 if new.verdict == "insufficient" else -1
    if abs(change_mm) >= threshold_mm:
        is_worse = change_mm > 0
    elif new.verdict != old.verdict and expected_sign * max_drop_change_mm >= MAX_DROP_THRESHOLD_FACTOR * threshold_mm:
        is_worse = max_drop_change_mm > 0
    else:
        return result
    return replace(result, change="worse" if is_worse else "filled")


def _get_old_positions_m(changes: list[BayChange]) -> dict[int, float]:
    """Return each matched bay's position in the old survey, by its index in `changes`."""
    return {index: change.old_position_m for index, change in enumerate(changes) if change.old_position_m is not None}


def _draw_images(old: Store, new: Store, changes: list[BayChange]) -> Iterator[StoredImage]:
    """Both surveys' images are turned to run with rising chainage."""
    reversed_indices = _find_reversed(_get_old_positions_m(changes))
    for index, change in enumerate(changes):
        for store, name, bay_id, is_rotated in (
            (old, change.old_image_name, change.old_bay, change.is_mirrored != (index in reversed_indices)),
            (new, change.new_image_name, change.new_bay, change.is_mirrored),
        ):
            if name and (jpeg := store.read_image(name.partition("-")[2])):
                surface = next(iter(store.read(BaySurface, id=bay_id)), None)
                yield StoredImage(name, draw_depth(jpeg, surface, is_rotated=is_rotated))


def _copy_defects(old: Store, new: Store, changes: list[BayChange]) -> Iterator[Defect | StoredImage]:
    old_ids = {defect.subject_id for defect in old.stream(Defect, status="open")}
    new_images = {
        change.old_bay: new.read_image(new.read(Bay, id=change.new_bay)[0].image_name)
        for change in changes
        if change.old_bay is not None and change.old_bay in old_ids
    }
    return copy_open_defects(old, new_images)


def _describe_survey(store: Store) -> str:
    return f"{store.metadata.title} ({store.path.resolve().parent.name})"


def _describe_matches(changes: list[BayChange], old_bay_count: int) -> Iterator[Fact | Notice]:
    old_positions_m = list(_get_old_positions_m(changes).values())
    if not old_positions_m:
        yield Notice(
            "no_matching_bays",
            "",
            "The two surveys' sleeper spacings match nowhere, so no bay was compared. "
            "They are of different track, or have too few bays in common.",
        )
        return
    direction = "the same way" if old_positions_m[0] <= old_positions_m[-1] else "opposite ways"
    summary = f"{len(old_positions_m)} bays, run {direction}"
    yield Fact("matched_by_sleeper_spacing", "Matched by sleeper spacing", summary, headline=True)
    if unmatched_count := old_bay_count - len(old_positions_m):
        message = f"{unmatched_count} of the old survey's {old_bay_count} bays were not found in the new one."
        yield Notice("old_bays_unmatched", "", message)
