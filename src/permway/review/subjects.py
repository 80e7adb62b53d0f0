"""The subjects of a review: their priority, the meaning of a decision, and the records derived from them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol, get_args

from permway.ballast.site_ids import write_identified_sites
from permway.ballast.work_sites import build_work_sites, read_stored_rules
from permway.errors import InputError
from permway.report.page.ballast import build_ballast_overview, serialize_bays, serialize_work_sites
from permway.report.page.content import Overview
from permway.report.units import DisplayUnits
from permway.survey.asset_records import Asset
from permway.survey.ballast_records import Bay, Verdict, WorkSite
from permway.survey.decisions import Action, Decision, apply_bay_decisions
from permway.survey.store import Store

_VERDICT_PRIORITY = ("unknown", "insufficient", "sufficient")


class Subjects(Protocol):
    """A survey's bays or assets, cached so that a decision need not read them all again."""

    @property
    def by_id(self) -> Mapping[int, Bay | Asset]: ...

    def list_ids_by_priority(self) -> list[int]: ...

    def resolve_value(self, subject_id: int, action: Action, value: str) -> str:
        """Return the verdict or class that results from `action`. Raises InputError if there is none."""

    def apply_decisions(self, store: Store, decisions: Mapping[int, Sequence[Decision]], is_edit: bool) -> set[int]:
        """Replay all of each subject's active `decisions`, and update `store`. Return the ids of all that changed.

        `is_edit` says that the step has revised stored records.
        """

    def build_overview(self) -> Overview: ...

    def serialize_subjects(self, store: Store, subject_ids: Collection[int]) -> dict[str, Any]:
        """Return the entries of the page's data that change with these subjects."""


def get_change_priority(subject: Bay | Asset) -> int:
    """What is new or changed since the previous survey comes first, and what is unchanged last."""
    return {"": 1, "not_compared": 1, "unchanged": 2}.get(subject.since_previous, 0)


class BaySubjects:
    def __init__(self, store: Store) -> None:
        self.by_id = {bay.id: bay for bay in store.stream(Bay)}
        self._work_sites = store.read(WorkSite)
        self._rules = read_stored_rules(store)
        self._units = DisplayUnits.from_name(self._rules.units)

    def list_ids_by_priority(self) -> list[int]:
        """Put changed bays first, then borderline ones; then order by the rules' verdicts, then by descending drop."""
        bays = sorted(
            self.by_id.values(),
            key=lambda bay: (
                get_change_priority(bay),
                not bay.borderline,
                _VERDICT_PRIORITY.index(bay.rule_verdict),
                all(side.rule_verdict != "insufficient" for side in bay.shoulders),
                -(bay.drop_mm or 0),
            ),
        )
        return [bay.id for bay in bays]

    def resolve_value(self, subject_id: int, action: Action, value: str) -> str:
        bay = self.by_id[subject_id]
        if action == bay.review != "reclassified":  # a repeated decision holds, even if the rules have changed since
            return bay.verdict
        proposed = bay.verdict if bay.review in ("confirmed", "accepted") else bay.rule_verdict
        if action in ("confirmed", "accepted"):
            return proposed
        if action == "rejected":
            return self._invert_verdict(bay, proposed)
        if value not in get_args(Verdict):
            raise InputError(f"Unknown verdict {value!r}. Use sufficient, insufficient or unknown.", parameter="value")
        part, measurement = ("bay", bay.drop_mm) if action == "reclassified" else ("shoulder", bay.shoulder_litres)
        if value != "unknown" and measurement is None:
            message = f"This {part} was not measured, so it stays unknown. Add a note of what you know."
            raise InputError(message, parameter="value")
        return value

    def _invert_verdict(self, bay: Bay, verdict: Verdict) -> Verdict:
        if verdict == "unknown":
            message = "An unknown bay has no verdict to reject. Confirm it, or reclassify it."
            raise InputError(message, parameter="action")
        if verdict == "sufficient":
            return "insufficient"
        # Rejecting a hollow says nothing about the part of the crib that was not visible.
        return "sufficient" if 100 * bay.visible_fraction >= self._rules.seen_percent else "unknown"

    def apply_decisions(self, store: Store, decisions: Mapping[int, Sequence[Decision]], is_edit: bool) -> set[int]:
        decisions = {key: each for key, each in decisions.items() if key in self.by_id}  # a defect's bay may be absent
        for bay_id, bay_decisions in decisions.items():
            self.by_id[bay_id] = apply_bay_decisions(self.by_id[bay_id], bay_decisions)
            store.update(self.by_id[bay_id])
        sites = build_work_sites(self.by_id.values(), self._rules)
        self._work_sites = write_identified_sites(store, sites, self.by_id.values())
        return set(decisions)

    def build_overview(self) -> Overview:
        return build_ballast_overview(list(self.by_id.values()), self._work_sites, self._units)

    def serialize_subjects(self, store: Store, subject_ids: Collection[int]) -> dict[str, Any]:
        return {
            "items": serialize_bays([self.by_id[bay_id] for bay_id in subject_ids], self._units),
            "sites": serialize_work_sites(self._work_sites),
        }
