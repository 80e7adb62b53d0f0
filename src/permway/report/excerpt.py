"""The bays that a long line lists in the files that people open: a browser, Excel and Google Earth cannot hold all."""

from itertools import islice

from permway.survey.ballast_records import DEFICIENT_VALUES, Bay, WorkSite
from permway.survey.decisions import Decision
from permway.survey.defects import Defect
from permway.survey.store import Store

MAX_LISTED_BAY_COUNT = 50_000  # about 30 km; chosen so that the report opens within seconds


def is_excerpted(bay_count: int) -> bool:
    return bay_count > MAX_LISTED_BAY_COUNT


def select_listed_bay_ids(store: Store) -> list[int] | None:
    """Return the ids of the bays that most need attention, or None if the survey is short enough to list all."""
    if not is_excerpted(store.count(Bay)):
        return None
    ids = [site.worst_bay for site in store.stream(WorkSite)]
    ids += [defect.subject_id for defect in store.stream(Defect)]
    decisions = store.stream_fields(Decision, "subject_id", "action")
    ids += [bay_id for bay_id, action in decisions if action not in ("accepted", "undone", "redone")]
    rows = store.stream_fields(
        Bay, "id", "drop_mm", "verdict", "shoulder_verdict", **DEFICIENT_VALUES, heaped=[True], since_previous=["worse"]
    )
    ids += [row[0] for row in sorted(rows, key=lambda row: ("insufficient" not in row[2:], -(row[1] or 0)))]
    return list(islice(dict.fromkeys(ids), MAX_LISTED_BAY_COUNT))


def describe_excerpt(bay_count: int) -> str:
    """The result is empty if every bay is listed."""
    if not is_excerpted(bay_count):
        return ""
    return (
        f"With over {MAX_LISTED_BAY_COUNT:,} bays, only those that most need attention are listed. "
        f"All {bay_count:,} are in bays.csv and survey.gpkg."
    )
