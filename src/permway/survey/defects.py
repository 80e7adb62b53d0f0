"""Defects of a bay or an asset, which an inspector records or a detector proposes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from permway.survey.asset_records import Asset
from permway.survey.ballast_records import Bay
from permway.survey.records import StoredImage
from permway.survey.schema import map_to_table
from permway.survey.store import Store

Severity = Literal["high", "medium", "low"]
DefectStatus = Literal["open", "proposed", "closed", "dismissed"]  # in the order of the report
NO_SUBJECT_ID = 0  # of a detected defect that lies on no asset
ABSENT_SUFFIX = " (not in this survey)"


@map_to_table("defect")
@dataclass(frozen=True, slots=True)
class Defect:
    id: int
    subject_id: int  # the bay or asset; in a comparison, that of the old survey
    kind: str
    severity: Literal[Severity, ""]  # empty until an inspector rates a detected one
    note: str
    recorded_by: str
    recorded_at: str  # ISO 8601, local time with its offset
    status: DefectStatus = "open"
    closed_by: str = ""
    closed_at: str = ""
    # These follow the subject.
    subject: str = ""  # such as "mast 12" or "bay 7"
    chainage: str = ""
    latitude: float | None = None
    longitude: float | None = None
    image_name: str = ""
    new_image_name: str = ""  # in a comparison: the same position in the new survey
    # These are of a detected defect, whose image is its own and not its subject's.
    confidence: float | None = None
    sighting_count: int | None = None
    photo_name: str = ""  # of its best sighting


@map_to_table("defect_sighting")
@dataclass(frozen=True, slots=True)
class DefectSighting:
    """One box of a detected defect. They are stored best first."""

    defect_id: int
    photo_id: int
    confidence: float
    box_px: tuple[float, ...]  # left, top, right, bottom
    image_name: str = ""


def format_subject(subject: Bay | Asset) -> str:
    return f"{subject.class_name if isinstance(subject, Asset) else 'bay'} {subject.id}"


def locate_defect(defect: Defect, subject: Bay | Asset | None) -> Defect:
    """Without a `subject`, which only an earlier survey lists, the defect keeps its last known location."""
    if subject is None:
        return replace(defect, subject=defect.subject.removesuffix(ABSENT_SUFFIX) + ABSENT_SUFFIX)
    is_rejected = isinstance(subject, Asset) and subject.status == "rejected"
    return replace(
        defect,
        subject=format_subject(subject) + (" (rejected)" if is_rejected else ""),
        chainage=subject.chainage,
        latitude=subject.latitude,
        longitude=subject.longitude,
        image_name=subject.image_name if defect.confidence is None else defect.image_name,
    )


def describe_current_defects(defects: Iterable[Defect]) -> dict[int, str]:
    """Return, by subject id, text such as "leaning; broken (proposed)"."""
    kinds = defaultdict[int, list[str]](list)
    for defect in defects:
        if defect.status in ("open", "proposed"):
            kinds[defect.subject_id].append(defect.kind if defect.status == "open" else f"{defect.kind} (proposed)")
    return {subject_id: "; ".join(names) for subject_id, names in kinds.items()}


def copy_open_defects(old: Store, new_images: Mapping[int, bytes | None]) -> Iterator[Defect | StoredImage]:
    """Yield the open defects of `old` for a comparison. `new_images` is keyed by the id of the old subject."""
    for defect in old.stream(Defect, status="open"):
        names = []
        for side, data in (("old", old.read_image(defect.image_name)), ("new", new_images.get(defect.subject_id))):
            names.append(f"defect-{defect.id}-{side}.jpg" if data else "")
            if data:
                yield StoredImage(names[-1], data)
        yield replace(defect, image_name=names[0], new_image_name=names[1])
