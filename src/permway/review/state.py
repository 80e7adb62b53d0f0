"""The state that all clients of a review share: the log, the subjects, and the transaction that changes both."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from permway.errors import InputError
from permway.report.kinds import get_kind_spec
from permway.report.page.rendering import render_sections
from permway.results import Survey
from permway.review.asset_subjects import AssetSubjects
from permway.review.edits import Edit, apply_revisions
from permway.review.subjects import BaySubjects, Subjects
from permway.survey.asset_records import Asset
from permway.survey.ballast_records import Bay
from permway.survey.decisions import Decision, DecisionLog, Revision
from permway.survey.defects import NO_SUBJECT_ID, Defect, format_subject, locate_defect
from permway.survey.store import Store

_DESCRIPTION_BY_ACTION = {
    "confirmed": "{subject} confirmed as {value}",
    "rejected": "{subject} rejected",
    "reclassified": "{subject} reclassified as {value}",
    "shoulders_reclassified": "shoulders of {subject} reclassified as {value}",
    "accepted": "{count:,} accepted in bulk",
    "noted": "note on {subject}",
    "added": "{subject} added",
    "moved": "{subject} moved",
    "merged": "no. {other_id} merged into {subject}",
    "split": "no. {other_id} split from {subject}",
    "reattached": "{subject} attached to a merged asset",
    "box_drawn": "box of {subject} drawn in {value}",
    "box_removed": "box of {subject} removed from {value}",
    "completed": "{value} complete",
    "reopened": "{value} no longer complete",
    "defect_recorded": "defect “{value}” recorded on {subject}",
    "defect_accepted": "defect “{value}” accepted on {subject}",
    "defect_dismissed": "defect “{value}” dismissed on {subject}",
    "defect_closed": "defect “{value}” closed on {subject}",
}


class ConflictError(InputError):
    """Another client changed the subject after the version that the caller saw."""


@dataclass(frozen=True)
class Client:
    author: str
    id: str
    version: int | None = None  # the version that its user saw; None skips the check


def get_timestamp() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


class ReviewState:
    def __init__(self, survey: Survey, on_change: Callable[[], None]) -> None:
        """`on_change` is called both before and after each commit."""
        self.survey = survey
        self._on_change = on_change
        self._lock = threading.RLock()
        self._load_state()
        self._opened_version = self.log.version
        self._changes: list[tuple[int, set[int]]] = []  # each step's resulting version, and the subjects it changed
        if self.log.version:
            on_change()  # the previous review may have been killed between a decision and its export

    @contextmanager
    def open_store(self, *, writable: bool = False) -> Iterator[Store]:
        """No other thread changes the state within the block. If it fails, nothing is saved."""
        with self._lock:
            version = self.log.version
            try:
                with Store.open(self.survey.folder, writable=writable) as store:
                    yield store
            except BaseException:
                if self.log.version != version:  # the transaction was rolled back, so the cache is stale
                    self._load_state()
                    self._changes = [change for change in self._changes if change[0] <= version]
                raise
            if self.log.version != version:
                self._on_change()

    def check_conflicts(self, client: Client, subject_ids: Iterable[int]) -> None:
        subject_ids = set(subject_ids)
        for decision in reversed(self.log.entries[client.version :] if client.version is not None else []):
            if decision.client != client.id and decision.subject_id in subject_ids:
                change = self.describe_step(decision)
                raise ConflictError(f"{decision.author} changed it first, in another tab: {change}.")

    def save_edit(self, store: Store, client: Client, edit: Edit) -> Decision:
        self.check_conflicts(client, (subject_id for subject_id, _, _ in edit.decisions))
        step, created = self.log.version + 1, get_timestamp()
        decisions = [Decision(*entry, created, client.author, client.id, step) for entry in edit.decisions]
        revisions = list(edit.iter_revisions(store, step))
        store.write([*revisions, *edit.images])
        self._apply_step(store, decisions, revisions)
        return decisions[0]

    def reverse_step(self, store: Store, client: Client, action: Literal["undone", "redone"]) -> Decision:
        step = self._find_undo_step(client) if action == "undone" else self.log.find_redo_step(client.id)
        if step is None:
            raise InputError(f"There is no decision to {action.removesuffix('ne')}.")
        originals = self._get_step(step)
        if not self.log.is_reversible(step):
            message = f"“{self.describe_step(originals[0])}” cannot be {action}: another tab has changed it since."
            raise ConflictError(message)
        created, subject_ids = get_timestamp(), dict.fromkeys(decision.subject_id for decision in originals)
        decisions = [Decision(each, action, "", created, client.author, client.id, step) for each in subject_ids]
        self._apply_step(store, decisions, store.read(Revision, step=step))
        return originals[0]

    def describe_step(self, decision: Decision) -> str:
        decisions = self._get_step(decision.step) if decision.step else [decision]
        first = decisions[0]
        subject = self.subjects.by_id.get(first.subject_id) if self.subjects else None
        absent_name = f"no. {first.subject_id}" if first.subject_id else "no asset"
        description = _DESCRIPTION_BY_ACTION[first.action].format(
            subject=format_subject(subject) if subject else absent_name,
            value=first.value,
            count=len(decisions),
            other_id=decisions[:2][-1].subject_id,
        )
        if isinstance(subject, Bay) and first.action == "rejected":
            description += f", so {first.value}"
        return f"{description} was {decision.action}" if decision.action in ("undone", "redone") else description

    def build_page_update(self, version: int) -> dict[str, Any]:
        if version == self.log.version:
            return {"version": version}
        with self.open_store() as store:
            subject_ids = {each for changed_version, ids in self._changes if changed_version > version for each in ids}
            latest = {(entry.client, entry.subject_id): entry for entry in self.log.entries[version:]}.values()
            steps = {(entry.client, entry.step, entry.action): entry for entry in latest}
            descriptions = {key: f"{entry.author}: {self.describe_step(entry)}" for key, entry in steps.items()}
            return {
                "version": self.log.version,
                "sections": render_sections(store, self.subjects.build_overview() if self.subjects else None),
                "decisions": [
                    (entry.client, entry.subject_id, descriptions[entry.client, entry.step, entry.action])
                    for entry in latest
                ],
                **(self.subjects.serialize_subjects(store, sorted(subject_ids)) if self.subjects else {}),
            }

    def _get_step(self, step: int) -> list[Decision]:
        return self.log.active_steps.get(step) or self.log.undone_steps[step]

    def _find_undo_step(self, client: Client) -> int | None:
        """Return the client's own latest step, or else the latest of an earlier review of this survey."""
        steps = ((step, made) for step, made in reversed(self.log.active_steps.items()) if not made[0].source_survey)
        return next((step for step, made in steps if made[0].client == client.id or step <= self._opened_version), None)

    def _apply_step(self, store: Store, decisions: Sequence[Decision], revisions: Sequence[Revision]) -> None:
        self._on_change()
        self.log.extend(decisions)
        store.write(decisions)
        apply_revisions(store, revisions, reverse=decisions[0].action == "undone")
        if not self.subjects:
            return
        active = self.log.group_by_subject(decision.subject_id for decision in decisions)
        is_edit = any(revision.table_name == "asset" for revision in revisions)
        changed_ids = self.subjects.apply_decisions(store, active, is_edit)
        for defect in store.read(Defect):
            if defect.subject_id in changed_ids - {NO_SUBJECT_ID}:
                store.update(locate_defect(defect, self.subjects.by_id.get(defect.subject_id)))
        self._changes.append((self.log.version, changed_ids))

    def _load_state(self) -> None:
        loaders: dict[type | None, Callable[[Store], Subjects]] = {Bay: BaySubjects, Asset: AssetSubjects}
        with Store.open(self.survey.folder, writable=True) as store:
            load_subjects = loaders.get(get_kind_spec(store).subject_type)
            self.subjects = load_subjects(store) if load_subjects else None  # a comparison has only defects
            self.log = DecisionLog(store.stream(Decision))
