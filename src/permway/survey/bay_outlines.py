"""The few fields of a bay that totals and findings need. A long line's whole records would not fit in memory."""

from collections.abc import Iterator
from typing import NamedTuple

from permway.survey.ballast_records import Bay, Verdict
from permway.survey.store import Store


class BayOutline(NamedTuple):
    """Each field is as in `Bay`."""

    id: int
    position_m: float
    length_m: float
    chainage: str
    latitude: float | None
    longitude: float | None
    verdict: Verdict
    rule_verdict: Verdict
    reason: str
    heaped: int
    shoulder_verdict: Verdict
    left_shoulder_verdict: Verdict
    right_shoulder_verdict: Verdict
    review: str
    reviewed_by: str
    since_previous: str


type AnyBay = Bay | BayOutline


def stream_bay_outlines(store: Store) -> Iterator[BayOutline]:
    yield from map(BayOutline._make, store.stream_fields(Bay, *BayOutline._fields))
