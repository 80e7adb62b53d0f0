"""Combines the ballast surveys of one track: each bay once, as it was last judged, by rising chainage."""

from collections import Counter, OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from itertools import batched, chain, groupby
from operator import attrgetter

from permway.ballast.judging import build_track_record
from permway.ballast.linking import BayLinker
from permway.ballast.placement import PlacedBay, find_range
from permway.ballast.previous import MATCHED_BY_CHAINAGE, relate_bays
from permway.ballast.site_ids import match_stretches, read_open_sites
from permway.ballast.source_reader import SourceReader
from permway.ballast.work_sites import build_work_sites, read_stored_rules, update_work_sites
from permway.ballast.yolo_sam2.parameters import Parameters
from permway.errors import InputError
from permway.files.names import replace_surrogates
from permway.geo.chainage import ChainageNotation, parse_chainage
from permway.report.formatting import format_count, format_counts
from permway.report.units import DisplayUnits
from permway.survey.asset_records import ReferenceFrame
from permway.survey.ballast_records import DEFICIENT_VALUES, Bay, BaySurface, Track, WorkSite
from permway.survey.decisions import apply_bay_decisions
from permway.survey.history import History, Relation
from permway.survey.lineage import KnownWorkSite, read_max_used_id, write_max_used_id
from permway.survey.records import Fact, Notice
from permway.survey.sources import IdAllocator, ImageCopier, SourceSurvey, copy_notices, get_day
from permway.survey.store import Columns, Store, decode_columns, encode_columns

MAX_OPEN_SOURCES = 16  # more than overlap at one place
BATCH_SIZE = 512  # bays; bounds memory


class BallastCombination:
    """Construction matches the surveys, and writes nothing. `sources` are in the order in which they give ids."""

    def __init__(self, sources: Sequence[SourceSurvey]) -> None:
        self._sources, self._linker, self._history = sources, BayLinker(sources), History()
        self._latest_source = max(reversed(sources), key=SourceSurvey.get_observed_time)
        with self._latest_source.open_store() as store:
            self._rules, self._parameters = read_stored_rules(store), store.read(Parameters)
        self._readers = OrderedDict[SourceSurvey, SourceReader]()
        # The combined survey's positions continue those of the survey in which it starts.
        first = next(iter(self._linker.bays), None)
        self._origin_m = first.position_m - (0 if first.is_reversed else first.own_position_m) if first else 0.0
        with closing(self):
            for source in sources:
                if bool(self._get_reader(source).store.count(Parameters)) != bool(self._parameters):
                    message = f"this and {self._latest_source.name} differ in --method. Combine them separately."
                    raise InputError(message, path=source.path.parent, parameter="surveys")
                id_map = self._linker.get_id_map(source)
                self._history.add_source(source, id_map, partial(self._get_relation, source, id_map))

    def summarize(self) -> list[str]:
        counts, length_m = Counter[str](), 0.0

        def iter_deficient_bays() -> Iterator[Bay]:
            nonlocal length_m
            for batch in chain.from_iterable(map(_split_batches, self._iter_runs())):
                bays = self._build_bays(batch)
                counts.update(bays["verdict"])
                length_m += sum(bays["length_m"])
                indices = {
                    index
                    for name, values in DEFICIENT_VALUES.items()
                    for index, value in enumerate(bays[name])
                    if value in values
                }
                yield from decode_columns(Bay, bays, sorted(indices))

        with closing(self):
            sites = build_work_sites(iter_deficient_bays(), self._rules)
        mass = DisplayUnits.from_name(self._rules.units).format_quantity(
            sum(site.tonnes for site in sites), "tonnes", 2
        )
        return [
            f"{format_count(counts.total(), 'bay')} over {length_m:,.1f} m: {format_counts(counts)}.",
            f"{format_count(len(sites), 'work site')}: {mass} of stone.",
        ]

    def write_records(self, store: Store) -> None:
        images = ImageCopier(store)
        with closing(self):
            gauge_mm = self._get_reader(self._latest_source).store.read(Track)[0].gauge_mm
            store.write([build_track_record(store.metadata.track, gauge_mm, self._rules), *self._parameters])
            store.write(self._get_reader(self._latest_source).store.read(ReferenceFrame))
            for placed_bays in self._iter_runs():
                reader = self._get_reader(placed_bays[0].source)
                for batch in _split_batches(placed_bays):
                    bays = self._build_bays(batch)
                    surfaces = reader.copy_surfaces(batch, bays, images)
                    store.write_columns(BaySurface, surfaces)
                    store.write_columns(Bay, bays | {"image_name": surfaces["image_name"]})
                store.write(list(reader.copy_stretch(placed_bays, self._origin_m, images)))
            store.write(list(self._iter_diagnostics()))
            self._write_known_sites(store)
        self._history.write_records(store, Bay, only_open_defects=False)
        write_max_used_id(store, Bay, self._linker.ids.max_id)
        update_work_sites(store)

    def close(self) -> None:
        """Close the sources' files. They are opened again as needed."""
        while self._readers:
            self._readers.popitem()[1].close()

    @cached_property
    def _latest_by_id(self) -> dict[int, PlacedBay]:
        return {bay.linked_id: bay for bay in self._linker.bays}

    @cached_property
    def _notation(self) -> ChainageNotation | None:
        """That of the first source with a chainage."""
        for source in self._linker.scales if self._linker.has_chainage else ():
            with source.open_store() as store:
                return parse_chainage(next(store.stream(Bay)).chainage, allow_bare_decimal=True).notation
        return None

    def _get_reader(self, source: SourceSurvey) -> SourceReader:
        if source not in self._readers:
            if len(self._readers) == MAX_OPEN_SOURCES:
                self._readers.popitem(last=False)[1].close()
            self._readers[source] = SourceReader(source, self._rules)
        self._readers.move_to_end(source)
        return self._readers[source]

    def _get_relation(self, source: SourceSurvey, id_map: dict[int, int], bay_id: int) -> Relation:
        latest = self._latest_by_id[id_map[bay_id]]
        if latest.source is source:
            return "same" if latest.id == bay_id else "changed"
        old = self._get_reader(source).read_bay(bay_id, is_reversed=self._linker.scales[source].direction < 0)
        new = self._get_reader(latest.source).read_bay(latest.id, is_reversed=latest.is_reversed)
        is_same_day = get_day(source.get_observed_time(old.captured)) == _get_observed_day(latest)
        is_verified = {source, latest.source}.isdisjoint(self._linker.unverified_sources)
        return relate_bays(old, new, self._rules, is_same_day=is_same_day, is_verified=is_verified)

    def _iter_runs(self) -> Iterator[list[PlacedBay]]:
        """Yield the consecutive bays of each source."""
        return (list(run) for _, run in groupby(self._linker.bays, attrgetter("source")))

    def _build_bays(self, batch: Sequence[PlacedBay]) -> Columns:
        """`batch` is from one source. Records are slow, so they are made only where there are decisions to apply."""
        source, positions_m = batch[0].source, [placed.position_m for placed in batch]
        bays, source_name = self._get_reader(source).read_bays(batch), replace_surrogates(source.name)
        bays["id"] = [placed.linked_id for placed in batch]
        bays["position_m"] = [round(position_m - self._origin_m, 3) for position_m in positions_m]
        bays["source_survey"] = [name or source_name for name in bays["source_survey"]]
        if self._notation:
            bays["chainage"] = list(map(self._notation.format, positions_m))
            bays["chainage_m"] = [round(position_m, 3) for position_m in positions_m]
        if not source.is_combined:
            bays["captured"] = [source.metadata.captured] * len(batch)
        if any(decisions := list(map(self._history.list_decisions, bays["id"]))):
            pairs = zip(decode_columns(Bay, bays, range(len(batch))), decisions, strict=True)
            return encode_columns(Bay, (apply_bay_decisions(bay, each) if each else bay for bay, each in pairs))
        return bays

    def _iter_diagnostics(self) -> Iterator[Fact | Notice]:
        listed_sources = {bay.source for bay in self._linker.bays}
        yield from self._get_reader(self._latest_source).store.read(Fact, code="method")
        for source in (each for each in self._sources if each in listed_sources):
            reader = self._get_reader(source)
            yield from copy_notices(source, reader.store.stream(Notice))
            if reader.has_other_rules:
                message = f"Its rules differ, so its bays were judged again by those of {self._latest_source.name}."
                yield Notice("rules_replaced", source.name, message)
        for source in self._linker.unverified_sources:
            yield Notice("matched_by_chainage", source.name, MATCHED_BY_CHAINAGE)

    def _write_known_sites(self, store: Store) -> None:
        """A site counts as an earlier one where a later day's survey has been over it."""
        ids, known, days = IdAllocator(), dict[int, KnownWorkSite](), dict[int, str]()
        for source, scale in self._linker.scales.items():
            source_store, day = self._get_reader(source).store, get_day(source.get_observed_time())
            sites = read_open_sites(source_store, scale)
            start_m, end_m = sorted(scale.chainages_m[[0, -1]])
            nearby = (each for each in known.values() if each.start_m < end_m and each.end_m > start_m)
            id_by_index = match_stretches(nearby, sites)
            indices = sorted(set(range(len(sites))) - id_by_index.keys(), key=lambda index: sites[index].start_m)
            new_ids = ids.allocate_ids(
                source, [sites[index].id for index in indices], read_max_used_id(source_store, WorkSite)
            )
            for index, site_id in (id_by_index | dict(zip(indices, new_ids, strict=True))).items():
                site, other = replace(sites[index], id=site_id), known.get(site_id)
                bays = (self._linker.bays[each] for each in find_range(self._linker.bays, site.start_m, site.end_m))
                if not any(bay.source is not source and _get_observed_day(bay) > day for bay in bays):
                    known.setdefault(site_id, replace(site, earlier_cubic_metres=None))
                elif other and days.get(site_id) == day:  # another part of one site
                    volume_m3 = (other.earlier_cubic_metres or 0) + (site.earlier_cubic_metres or 0)
                    known[site_id] = KnownWorkSite(
                        site_id,
                        min(site.start_m, other.start_m),
                        max(site.end_m, other.end_m),
                        volume_m3,
                        has_narrow_shoulders=site.has_narrow_shoulders or other.has_narrow_shoulders,
                    )
                elif day > days.get(site_id, ""):
                    known[site_id], days[site_id] = site, day
        origin_m = self._origin_m
        store.write(
            replace(each, start_m=round(each.start_m - origin_m, 2), end_m=round(each.end_m - origin_m, 2))
            for each in known.values()
        )
        write_max_used_id(store, WorkSite, ids.max_id)


def _split_batches(bays: Sequence[PlacedBay]) -> Iterator[Sequence[PlacedBay]]:
    return batched(bays, BATCH_SIZE, strict=False)


def _get_observed_day(bay: PlacedBay) -> str:
    return get_day(bay.source.get_observed_time(bay.captured))
