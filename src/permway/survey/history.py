"""The decisions and defects of source surveys, gathered under the ids that their subjects now have."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Literal, NamedTuple

from permway.survey.asset_records import Asset
from permway.survey.ballast_records import Bay
from permway.survey.decisions import VERDICT_ACTIONS, Decision, DecisionLog
from permway.survey.defects import NO_SUBJECT_ID, Defect, DefectSighting, locate_defect
from permway.survey.lineage import read_max_used_id, write_max_used_id
from permway.survey.sources import IdAllocator, ImageCopier, SourceSurvey
from permway.survey.store import Store

# How a source's observation of a subject relates to the one that is now listed. After "changed", only notes carry.
type Relation = Literal["same", "earlier", "changed"]
STATUS_PRECEDENCE = ("proposed", "dismissed", "open", "closed")  # of one defect in several sources; the last wins


class _SourceDefect(NamedTuple):
    source: SourceSurvey
    defect: Defect  # with its own id in `source`, and its subject's new id

    def is_after_closing(self, other: _SourceDefect) -> bool:
        """Return whether it was seen after `other` was closed, and so has come back."""
        recorded_at = self.defect.recorded_at
        is_comparable = other.defect.status == "closed" and recorded_at != other.defect.recorded_at
        return is_comparable and min(recorded_at, self.source.get_observed_time()) > other.defect.closed_at


class History:
    """A decision or a defect that several sources hold, because one inherited it, is kept once."""

    def __init__(self) -> None:
        self._decisions = defaultdict[int, dict[Decision, Decision]](dict)  # by subject, then by identity
        self._defects: dict[int, _SourceDefect] = {}  # by new id
        self._defect_ids_by_key = defaultdict[tuple[object, ...], list[int]](list)
        self._defect_ids = IdAllocator()

    def add_source(
        self,
        source: SourceSurvey,
        id_map: Mapping[int, int],
        get_relation: Callable[[int], Relation],
        is_in_scope: Callable[[Defect], bool] = lambda _: True,
    ) -> None:
        """`id_map` and `get_relation` take a subject's id in `source`. `is_in_scope` takes a defect that has none."""
        subject_id_map = {**id_map, NO_SUBJECT_ID: NO_SUBJECT_ID}
        with source.open_store() as store:
            decisions = DecisionLog(store.stream(Decision)).list_active()
            defects = [each for each in store.stream(Defect) if each.subject_id in subject_id_map]
            defects = [each for each in defects if each.subject_id != NO_SUBJECT_ID or is_in_scope(each)]
            max_defect_id = read_max_used_id(store, Defect)
        for decision in decisions:
            if decision.subject_id in id_map:
                self._add_decision(source, decision, id_map[decision.subject_id], get_relation(decision.subject_id))
        defects = [replace(each, subject_id=subject_id_map[each.subject_id]) for each in defects]
        self._add_defects(source, defects, max_defect_id)

    def list_decisions(self, subject_id: int) -> list[Decision]:
        """Return the carried decisions, then those on the listed observation; each oldest first."""
        if subject_id not in self._decisions:
            return []
        decisions = self._decisions[subject_id].values()
        return sorted(
            decisions, key=lambda each: (not each.is_carried, datetime.fromisoformat(each.created).timestamp())
        )

    def write_records(self, store: Store, subject_type: type[Bay | Asset], *, only_open_defects: bool) -> None:
        """`store` must hold the subjects already, and no defects."""
        store.write(decision for subject_id in self._decisions for decision in self.list_decisions(subject_id))
        store.write(list(self._copy_defects(store, subject_type, only_open_defects)))
        write_max_used_id(store, Defect, self._defect_ids.max_id)

    def copy_defect_sightings(
        self, source: SourceSurvey, images: ImageCopier, photo_id_map: Mapping[int, int]
    ) -> list[DefectSighting]:
        """Return the boxes of the detected defects that are taken from `source`, in the photos of `photo_id_map`."""
        id_map = {defect.id: new_id for new_id, (owner, defect) in self._defects.items() if owner is source}
        with source.open_store() as source_store:
            return [
                images.copy_record(source_store, box, defect_id=id_map[box.defect_id], photo_id=photo_id)
                for box in source_store.read(DefectSighting)
                if box.defect_id in id_map and (photo_id := photo_id_map.get(box.photo_id))
            ]

    def _add_defects(self, source: SourceSurvey, defects: Sequence[Defect], max_used_id: int) -> None:
        """Two defects of one source are never merged."""
        new_defects, matched_ids = [], set[int]()
        for added in (_SourceDefect(source, defect) for defect in defects):
            if (known_id := self._find_defect_id(added, matched_ids)) is None:
                new_defects.append(added)
                continue
            matched_ids.add(known_id)
            known_status = self._defects[known_id].defect.status
            if STATUS_PRECEDENCE.index(added.defect.status) >= STATUS_PRECEDENCE.index(known_status):
                self._defects[known_id] = added
        new_ids = self._defect_ids.allocate_ids(source, [each.defect.id for each in new_defects], max_used_id)
        for added, new_id in zip(new_defects, new_ids, strict=True):
            self._defects[new_id] = added
            self._defect_ids_by_key[_get_defect_key(added.defect)].append(new_id)

    def _find_defect_id(self, added: _SourceDefect, excluded_ids: Collection[int]) -> int | None:
        """Return the new id of the same defect from an earlier source. An inherited copy has its `recorded_at`."""
        candidates = ((each, self._defects[each]) for each in self._defect_ids_by_key[_get_defect_key(added.defect)])
        matches = [
            (known.defect.recorded_at != added.defect.recorded_at, known_id)
            for known_id, known in candidates
            if not (known_id in excluded_ids or added.is_after_closing(known) or known.is_after_closing(added))
        ]
        return min(matches)[1] if matches else None

    def _add_decision(self, source: SourceSurvey, decision: Decision, subject_id: int, relation: Relation) -> None:
        is_carried = decision.is_carried or relation != "same"
        is_verdict_kept = decision.action in (*VERDICT_ACTIONS, "shoulders_reclassified") and relation != "changed"
        if is_carried and not (is_verdict_kept or decision.action == "noted"):
            return
        identity = replace(decision, subject_id=subject_id, client="", step=None, source_survey="", is_carried=False)
        known = self._decisions[subject_id].pop(identity, None)
        self._decisions[subject_id][identity] = replace(
            identity,
            source_survey=decision.source_survey or source.name,
            is_carried=is_carried and (known is None or known.is_carried),
        )

    def _copy_defects(self, store: Store, subject_type: type[Bay | Asset], only_open: bool) -> Iterator[Defect]:
        images = ImageCopier(store)
        defects_by_source = defaultdict[SourceSurvey, list[Defect]](list)
        for new_id, (source, defect) in self._defects.items():
            if defect.status == "open" or not only_open:
                defects_by_source[source].append(replace(defect, id=new_id))
        for source, defects in defects_by_source.items():
            with source.open_store() as source_store:
                for defect in defects:
                    subjects: list[Bay | Asset] = store.read(subject_type, id=defect.subject_id)
                    copied = images.copy_record(source_store, defect)
                    yield locate_defect(copied, next(iter(subjects), None)) if defect.subject_id else copied


def _get_defect_key(defect: Defect) -> tuple[object, ...]:
    """Two surveys that detect one kind of defect on one asset give it the same key."""
    if defect.confidence is None:
        return defect.subject_id, defect.kind, defect.note, defect.recorded_by, defect.recorded_at
    return (defect.subject_id, defect.kind) if defect.subject_id else (defect.kind, defect.photo_name, defect.latitude)
