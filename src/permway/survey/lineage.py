"""What a survey keeps so that ids stay the same from year to year, and none is reused."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, Self

from permway.survey.asset_records import Asset, Method, Status
from permway.survey.ballast_records import WorkSite
from permway.survey.decisions import Revision
from permway.survey.records import Fact
from permway.survey.schema import get_table_mapping, map_to_table
from permway.survey.store import Store

COMBINED_CODE = "combined_from"  # the fact that marks a combined survey
PREVIOUS_CODE = "previous_survey"  # the fact that marks a survey made with `previous`


@map_to_table("id_counter")
@dataclass(frozen=True, slots=True)
class IdCounter:
    """The highest id that this survey or any of its predecessors has given."""

    table_name: str
    max_id: int


@map_to_table("absent_asset")
@dataclass(frozen=True, slots=True)
class AbsentAsset:
    """An asset of an earlier survey that this one does not list. It gets its id back if it is found again."""

    id: int
    class_name: str
    detected_class: str
    latitude: float
    longitude: float
    uncertainty_m: float
    status: Status
    method: Method
    removed: str  # the date of the survey that looked and did not find it; empty if none has looked

    @classmethod
    def from_asset(cls, asset: Asset, removed: str) -> Self:
        return cls(**{name: getattr(asset, name) for name in _SHARED_FIELDS}, removed=removed)

    def to_asset(self) -> Asset:
        return Asset(**{name: getattr(self, name) for name in _SHARED_FIELDS}, sighting_count=0, confidence=0.0)


_SHARED_FIELDS = [field.name for field in fields(AbsentAsset) if field.name != "removed"]


@map_to_table("known_work_site")
@dataclass(frozen=True, slots=True)
class KnownWorkSite:
    """The stretch that a work site's id stands for. Positions are this survey's."""

    id: int
    start_m: float
    end_m: float
    earlier_cubic_metres: float | None = None  # what an earlier survey measured; None if no earlier one listed it
    # These are set for a site of an earlier survey where this one has none.
    state: Literal["", "filled", "not_inspected"] = ""
    first_bay: int = 0
    last_bay: int = 0
    start_chainage: str = ""
    end_chainage: str = ""
    latitude: float | None = None
    longitude: float | None = None
    has_narrow_shoulders: bool = False  # in that earlier survey, so that it is filled only once they are seen again


def is_combined(store: Store) -> bool:
    return store.count(Fact, code=COMBINED_CODE) > 0


def read_listed_work_sites(store: Store) -> list[WorkSite]:
    """Return the work sites, then those of the previous survey that are filled or were not inspected, with no stone."""
    sites = store.read(WorkSite)
    for known in (each for each in store.stream(KnownWorkSite) if each.state):
        values: dict[str, Any] = asdict(known) | dict.fromkeys(
            ["low_bay_count", "worst_drop_mm", "cubic_metres", "tonnes"], 0
        )
        del values["earlier_cubic_metres"], values["has_narrow_shoulders"]
        sites.append(WorkSite(rank=len(sites) + 1, length_m=round(known.end_m - known.start_m, 2), **values))
    return sites


def read_max_used_id(store: Store, record_type: type) -> int:
    """Include the ids of records that were merged away or undone, and those that predecessors gave."""
    table_name = get_table_mapping(record_type).table_name
    revised_ids = [revision.record_id for revision in store.stream(Revision, table_name=table_name)]
    counted_ids = [counter.max_id for counter in store.stream(IdCounter, table_name=table_name)]
    return max([store.read_max_id(record_type), *revised_ids, *counted_ids])


def write_max_used_id(store: Store, record_type: type, max_id: int) -> None:
    table_name = get_table_mapping(record_type).table_name
    store.delete(IdCounter, table_name=table_name)
    store.write([IdCounter(table_name, max_id)])
