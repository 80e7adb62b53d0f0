"""Beyond the paper: the frames that show a bay vote on it."""

from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from permway.ballast.yolo_sam2.parameters import Parameters
from permway.survey.ballast_records import Bay
from permway.survey.frame_records import FrameVerdict
from permway.survey.records import Notice
from permway.survey.store import Store

VERDICTS_UNCHANGED_NOTICE = Notice(
    "frame_verdicts_unchanged",
    "[yolo_sam2]",
    "The frames keep the verdicts of the first survey. To apply this table, survey the recording again.",
)


class Vote(NamedTuple):
    position_m: float
    is_complete: bool
    criteria: str  # those that were met; empty for sufficient


def apply_stored_votes(bays: Iterable[Bay], store: Store) -> Iterable[Bay]:
    """Apply the stored frame verdicts. A survey made by the depth method has none, so its bays are unchanged."""
    stored_parameters = store.read(Parameters)
    return apply_votes(bays, store.stream(FrameVerdict), stored_parameters[0]) if stored_parameters else bays


def write_unapplied_parameters_notice(store: Store, parameters: Parameters) -> None:
    """Write the notice if the stored frame verdicts were made with other `parameters`."""
    store.delete(Notice, code=VERDICTS_UNCHANGED_NOTICE.code)
    if store.read(Parameters) not in ([], [parameters]):
        store.write([VERDICTS_UNCHANGED_NOTICE])


def apply_votes(bays: Iterable[Bay], verdicts: Iterable[FrameVerdict], parameters: Parameters) -> Iterator[Bay]:
    votes = sorted(
        Vote(frame.position_m, frame.is_complete, frame.criteria)
        for frame in verdicts
        if frame.position_m is not None and frame.verdict != "unknown"
    )
    for bay in bays:
        start = bisect(votes, bay.position_m - bay.length_m / 2, key=lambda vote: vote.position_m)
        stop = bisect(votes, bay.position_m + bay.length_m / 2, key=lambda vote: vote.position_m)
        yield _apply_majority_verdict(bay, votes[start:stop], parameters)


def _apply_majority_verdict(bay: Bay, votes: Sequence[Vote], parameters: Parameters) -> Bay:
    """A tie is insufficient. No vote makes a bay sufficient that the depth camera did not see."""
    votes = [vote for vote in votes if vote.is_complete] or votes
    positive_votes = [vote for vote in votes if vote.criteria]
    if positive_votes and 2 * len(positive_votes) >= len(votes) and bay.drop_mm is not None:
        criteria = sorted({name for vote in positive_votes for name in vote.criteria.split()})
        return replace(
            bay, verdict="insufficient", reason=f"{', '.join(criteria)}: {len(positive_votes)} of {len(votes)} frames"
        )
    if bay.verdict == "unknown":
        return bay
    if not votes or bay.visible_fraction < parameters.seen_share:
        return replace(bay, verdict="unknown", reason="not seen: the model found no clear view of this bay")
    return replace(bay, verdict="sufficient", reason="")
