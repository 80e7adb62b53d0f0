"""Inspectors' decisions: an append-only log, and its effect on bays and assets.

The stored bays and assets always hold the reviewed state, so exports and comparisons do not read the log.
Each also keeps the survey's original verdict or class, from which the log is replayed after an undo or under new
rules. An edit of boxes, positions or defects is undone from its `Revision` records instead.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, cast, get_args

from permway.survey.asset_records import Asset
from permway.survey.ballast_records import Bay, Verdict, combine_verdicts
from permway.survey.schema import map_to_table

# These settle a subject's verdict, or its class and status. "accepted" is a confirmation in bulk.
VerdictAction = Literal["confirmed", "rejected", "reclassified", "accepted", "added", "merged", "split"]
DefectAction = Literal["defect_recorded", "defect_accepted", "defect_dismissed", "defect_closed"]
EditAction = Literal["moved", "reattached", "box_drawn", "box_removed", DefectAction]
StretchAction = Literal["completed", "reopened"]
Action = Literal[VerdictAction, EditAction, StretchAction, "shoulders_reclassified", "noted", "undone", "redone"]
VERDICT_ACTIONS = get_args(VerdictAction)
FLIGHT_SUBJECT_ID = 0  # the subject of a StretchAction; bays and assets are numbered from 1


@map_to_table("decision", created="made")
@dataclass(frozen=True, slots=True)
class Decision:
    subject_id: int  # the bay or asset
    action: Action
    value: str  # the resulting verdict or class, the note, the photo's name or the defect's kind
    created: str  # ISO 8601, local time with its offset
    author: str = ""  # empty in format 1
    client: str = ""  # the browser tab that sent it
    step: int | None = None  # shared by decisions that are undone together, and by their undo; None in format 1
    source_survey: str = ""  # the survey that it was made on, if not this one
    is_carried: bool = False  # it was made on an earlier observation of its subject


@map_to_table("revision")
@dataclass(frozen=True, slots=True)
class Revision:
    """One record that a step added, changed or removed. Each state is JSON, or None where the record is absent."""

    step: int
    table_name: str
    record_id: int
    before: str | None
    after: str | None


class DecisionLog:
    """The stored decisions, indexed by step and by subject."""

    def __init__(self, decisions: Iterable[Decision]) -> None:
        self.entries: list[Decision] = []
        self.active_steps: dict[int, list[Decision]] = {}  # oldest first
        self.undone_steps: dict[int, list[Decision]] = {}
        self._steps_by_subject = defaultdict[int, list[int]](list)
        self._previous_steps: dict[tuple[int, int], list[int]] = {}  # by an undone step and each of its subjects
        self._redo_stacks = defaultdict[str, list[int]](list)  # by client
        self.extend(decisions)

    @property
    def version(self) -> int:
        return len(self.entries)

    def extend(self, decisions: Iterable[Decision]) -> None:
        for decision in decisions:
            self.entries.append(decision)
            if decision.action == "undone":
                self._deactivate_step(decision.step or next(reversed(self.active_steps), 0), decision.client)
            elif decision.action == "redone":
                self._activate_step(decision.step or 0, self.undone_steps.pop(decision.step or 0, []))
            else:
                self._activate_step(decision.step or self.version, [decision])
                self._redo_stacks[decision.client].clear()

    def list_active(self) -> list[Decision]:
        return [decision for decisions in self.active_steps.values() for decision in decisions]

    def group_by_subject(self, subject_ids: Iterable[int]) -> dict[int, list[Decision]]:
        """Return each subject's active decisions, oldest first."""
        grouped: dict[int, list[Decision]] = {subject_id: [] for subject_id in subject_ids}
        for decision in self.list_active():
            if decision.subject_id in grouped:
                grouped[decision.subject_id].append(decision)
        return grouped

    def find_redo_step(self, client: str) -> int | None:
        return next((step for step in reversed(self._redo_stacks[client]) if step in self.undone_steps), None)

    def is_reversible(self, step: int) -> bool:
        """Return whether `step` can be undone, or redone, without overwriting another step on its subjects."""
        if step in self.active_steps:
            return all(self._steps_by_subject[each.subject_id][-1] == step for each in self.active_steps[step])
        subject_ids = (decision.subject_id for decision in self.undone_steps[step])
        return all(self._steps_by_subject[each] == self._previous_steps[step, each] for each in subject_ids)

    def _activate_step(self, step: int, decisions: list[Decision]) -> None:
        for decision in decisions:
            self.active_steps.setdefault(step, []).append(decision)
            if step not in self._steps_by_subject[decision.subject_id]:
                self._steps_by_subject[decision.subject_id].append(step)

    def _deactivate_step(self, step: int, client: str) -> None:
        if decisions := self.active_steps.pop(step, None):
            self.undone_steps[step] = decisions
            self._redo_stacks[client].append(step)
            for subject_id in {decision.subject_id for decision in decisions}:
                self._steps_by_subject[subject_id].remove(step)
                self._previous_steps[step, subject_id] = self._steps_by_subject[subject_id].copy()


def apply_bay_decisions(bay: Bay, decisions: Sequence[Decision]) -> Bay:
    """A decision stores the resulting verdict, so new rules cannot invert its meaning."""
    bay = _reset_review(replace(bay, verdict=bay.rule_verdict), decisions)
    shoulder_verdict = None
    for decision in decisions:
        bay = _record_review(bay, decision)
        if decision.is_carried and decision.action in ("confirmed", "accepted"):
            bay = replace(bay, verdict=bay.rule_verdict)
        elif decision.action in VERDICT_ACTIONS:
            bay = replace(bay, verdict=cast(Verdict, decision.value))
        elif decision.action == "shoulders_reclassified":
            shoulder_verdict = cast(Verdict, decision.value)
    return _apply_shoulder_verdict(bay, shoulder_verdict)


def _apply_shoulder_verdict(bay: Bay, verdict: Verdict | None) -> Bay:
    """None restores the rules' verdicts. A side that was not measured is never called sufficient.

    A decision names no side, so that it holds whichever way a later survey runs.
    """
    sides = bay.shoulders
    verdicts = [side.rule_verdict for side in sides]
    measured_indices = [index for index, side in enumerate(sides) if side.litres is not None]
    if verdict == "unknown":
        verdicts = [verdict, verdict]
    elif verdict == "sufficient":
        verdicts = [verdict if side.litres is not None else side.rule_verdict for side in sides]
    elif verdict == "insufficient" and verdict not in verdicts and measured_indices:
        verdicts[min(measured_indices, key=lambda index: sides[index].width_mm or math.inf)] = verdict
    left, right = verdicts
    return replace(
        bay, left_shoulder_verdict=left, right_shoulder_verdict=right, shoulder_verdict=combine_verdicts(left, right)
    )


def replay_bay_decisions(bays: Iterable[Bay], log: Iterable[Decision]) -> Iterator[Bay]:
    """Apply `log` to newly judged `bays`."""
    decision_log = DecisionLog(log)
    decisions = decision_log.group_by_subject(decision.subject_id for decision in decision_log.entries)
    return (apply_bay_decisions(bay, decisions[bay.id]) if bay.id in decisions else bay for bay in bays)


def apply_asset_decisions(asset: Asset, decisions: Sequence[Decision]) -> Asset:
    asset = _reset_review(replace(asset, class_name=asset.detected_class, status=asset.detected_status), decisions)
    for decision in decisions:
        asset = _record_review(asset, decision)
        if decision.action == "rejected":
            asset = replace(asset, status="rejected")
        elif decision.action in VERDICT_ACTIONS:
            status = asset.detected_status if decision.is_carried else "confirmed"
            asset = replace(asset, status=status, class_name=decision.value)
    return asset


def _reset_review[S: (Bay, Asset)](subject: S, decisions: Sequence[Decision]) -> S:
    """A carried decision never sets `review`. While it is in force, `carried` describes it instead."""
    latest = {"verdict" if each.action in VERDICT_ACTIONS else each.action: each for each in decisions}
    carried = "; ".join(
        f"{each.action.replace('_', ' ')} by {each.author or 'an inspector'} on {each.created.partition('T')[0]}"
        for each in latest.values()
        if each.is_carried and each.value
    )
    return replace(subject, note="", review="", reviewed_by="", reviewed_at="", carried=carried)


def _record_review[S: (Bay, Asset)](subject: S, decision: Decision) -> S:
    if decision.action in VERDICT_ACTIONS and not decision.is_carried:
        return replace(subject, review=decision.action, reviewed_by=decision.author, reviewed_at=decision.created)
    return replace(subject, note=decision.value) if decision.action == "noted" else subject
