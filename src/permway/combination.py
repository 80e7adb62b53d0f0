"""Combines the surveys of each track and kind into one, from their stores alone."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import Protocol

from permway.errors import InputError, attach_parameter
from permway.progress import Progress, ProgressCallback, ignore_progress
from permway.report import write_outputs
from permway.report.formatting import format_count
from permway.results import Survey, SurveyPath, find_surveys
from permway.survey.lineage import COMBINED_CODE
from permway.survey.records import MODEL_HASH_CODE, Fact, Notice, SurveyKind
from permway.survey.runner import open_run
from permway.survey.sources import SourceSurvey, get_day, get_track_key
from permway.survey.store import Store

COMBINABLE_KINDS = ("assets", "ballast")
UNNAMED_TITLE = "Combined surveys"
CACHED_SEASON_COUNT = 256

logger = logging.getLogger(__name__)


class Combination(Protocol):
    def summarize(self) -> list[str]: ...
    def write_records(self, store: Store) -> None: ...


@dataclass(frozen=True)
class Season:
    """The surveys of a line that were captured in one year or, if undated, processed in it."""

    year: int
    survey_count: int
    totals: list[str]  # with each bay or asset counted once; or why the surveys cannot be combined


@dataclass(frozen=True)
class Line:
    """The surveys of one track and kind."""

    track: str
    kind: SurveyKind
    surveys: list[Survey]  # combined ones too
    seasons: list[Season]  # latest first


def combine_surveys(
    surveys: SurveyPath | Iterable[SurveyPath],
    out: str | Path = "surveys",
    *,
    as_of: date | str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> list[Survey]:
    """Write a new, dated survey in `out` for each track and kind among `surveys`, which may be directories of them.

    Each bay or asset is listed once, as it was last observed on or before the date `as_of`.
    """
    last_day = _parse_day(as_of) if as_of else ""
    sources = _read_sources([surveys] if isinstance(surveys, str | os.PathLike) else surveys)
    included = [source for source in sources if not last_day or get_day(source.get_observed_time()) <= last_day]
    if not included:
        first_day = min(get_day(source.get_observed_time()) for source in sources)
        raise InputError(f"--as-of is {last_day}, but the earliest survey is of {first_day}.", parameter="as_of")
    if len(included) < len(sources):
        logger.info("Left out, as later than %s: %s.", last_day, format_count(len(sources) - len(included), "survey"))
    # Every track is matched before any is written, so that invalid input leaves no partial result.
    groups, combinations, results = _group_by_track(included), [], []
    for index, group in enumerate(groups):
        progress(Progress("Matching", index / len(groups)))
        combinations.append(_match_sources(group))
    for index, group in enumerate(groups):
        latest = max(group, key=SourceSurvey.get_observed_time).metadata
        progress(Progress("Writing", index / len(groups), latest.track))
        with open_run(Path(out), latest.kind, inputs=[source.path for source in group], settings=last_day) as run:
            captured = max(source.metadata.captured for source in group)
            with run.create_store(latest.track or UNNAMED_TITLE, captured=captured, track=latest.track) as store:
                store.write(_describe_sources(group, last_day))
                combinations.pop(0).write_records(store)
            write_outputs(run.directory)
        results.append(Survey(run.directory))
    return results


def summarize_lines(surveys: Iterable[SurveyPath]) -> list[Line]:
    """Return each line with the totals that combining one year's surveys would give. Nothing is written."""
    lines, sources = [], (_open_source(Path(path)) for path in surveys)
    for group in _group_by_track(source for source in sources if source.metadata.kind in COMBINABLE_KINDS):
        versions_by_year = defaultdict[int, list[tuple[Path, int]]](list)
        for source in [each for each in group if not each.is_combined] or group:
            year = date.fromisoformat(get_day(source.get_observed_time())).year
            versions_by_year[year].append((source.path, source.path.stat().st_mtime_ns))
        seasons = [
            Season(year, len(versions), _summarize_stores(tuple(versions)))
            for year, versions in sorted(versions_by_year.items(), reverse=True)
        ]
        metadata = group[-1].metadata
        lines.append(Line(metadata.track, metadata.kind, [Survey(each.path.parent) for each in group], seasons))
    return lines


@lru_cache(CACHED_SEASON_COUNT)
def _summarize_stores(versions: tuple[tuple[Path, int], ...]) -> list[str]:
    """Each version is a store's path and its modification time, which makes a review invalidate the cache."""
    try:
        return _match_sources([_open_source(path) for path, _ in versions]).summarize()
    except InputError as error:
        return [f"Not combined: {error}"]


def _parse_day(as_of: date | str) -> str:
    try:
        return date.fromisoformat(get_day(str(as_of).strip())).isoformat()
    except ValueError:
        raise InputError(f"--as-of is {as_of!r}. Write the date like 2026-10-31.", parameter="as_of") from None


def _open_source(path: Path) -> SourceSurvey:
    with Store.open(path) as store:
        return SourceSurvey.from_store(store)


def _read_sources(paths: Iterable[SurveyPath]) -> list[SourceSurvey]:
    sources: dict[Path, SourceSurvey] = {}
    with attach_parameter("surveys"):
        for path in map(Path, paths):
            found = [_open_source(each) for each in [survey.folder for survey in find_surveys(path)] or [path]]
            if not (found := [source for source in found if source.metadata.kind in COMBINABLE_KINDS]):
                raise InputError("this holds only comparisons. Give ballast or asset surveys.", path=path)
            sources |= {source.path: source for source in found}
        if not sources:
            raise InputError("No survey was given. Give their directories, or a directory that holds them.")
    name_counts = Counter(source.name for source in sources.values())
    return [
        replace(source, name=f"{source.path.parents[1].name}/{source.name}") if name_counts[source.name] > 1 else source
        for source in sources.values()
    ]


def _group_by_track(sources: Iterable[SourceSurvey]) -> list[list[SourceSurvey]]:
    """Each group is in the order in which its surveys give ids: combined ones, newest first; then by capture."""
    groups = defaultdict[tuple[str, str], list[SourceSurvey]](list)
    sources = sorted(sources, key=lambda source: (source.metadata.created, source.name))
    combined = [source for source in reversed(sources) if source.is_combined]
    for source in (
        *combined,
        *sorted((each for each in sources if not each.is_combined), key=SourceSurvey.get_observed_time),
    ):
        groups[get_track_key(source.metadata.track), source.metadata.kind].append(source)
    return [groups[key] for key in sorted(groups)]


def _match_sources(sources: Sequence[SourceSurvey]) -> Combination:
    # Each branch imports only its own survey's dependencies.
    if sources[0].metadata.kind == "ballast":
        from permway.ballast.combination import BallastCombination

        return BallastCombination(sources)

    from permway.assets.combination import AssetCombination

    return AssetCombination(sources)


def _describe_sources(sources: Sequence[SourceSurvey], last_day: str) -> Iterator[Fact | Notice]:
    days = sorted({get_day(source.metadata.captured) for source in sources} - {""})
    dates = f", captured {' to '.join(dict.fromkeys([days[0], days[-1]]))}" if days else ""
    yield Fact(COMBINED_CODE, "Combined from", format_count(len(sources), "survey") + dates, headline=True)
    if last_day:
        yield Fact("as_of", "As of", last_day, headline=True)
    yield from (Fact("source_survey", "Source", source.describe()) for source in sources)
    model_facts: list[Fact] = []
    for source in sources:
        with source.open_store() as store:
            model_facts += (fact for fact in store.stream(Fact) if fact.code in ("model", MODEL_HASH_CODE))
    yield from dict.fromkeys(model_facts)
    if undated_count := sum(not source.metadata.captured for source in sources):
        message = f"For {format_count(undated_count, 'survey')} with no capture date, the time of processing was used."
        yield Notice("capture_date_unknown", "", message)
