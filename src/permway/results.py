"""A finished survey of any kind."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from permway.files.manifest import STORE_NAME, UNFINISHED_PREFIX, is_system_name
from permway.report import write_outputs
from permway.report.dataframes import read_dataframe, read_geodataframe
from permway.report.kinds import get_kind_spec
from permway.report.page.images import read_display_image
from permway.report.page.rendering import render_page
from permway.report.summary import summarize_provenance
from permway.survey.asset_records import Asset, AssetChange, Photo, PhotoDirectory, Sighting
from permway.survey.ballast_records import Bay, BayChange, WorkSite
from permway.survey.coverage import has_only_annotations
from permway.survey.decisions import Decision, DecisionLog
from permway.survey.defects import Defect
from permway.survey.records import Fact, Notice, SurveyMetadata
from permway.survey.sides import face_rising_chainage
from permway.survey.store import Store

if TYPE_CHECKING:
    from geopandas import GeoDataFrame
    from pandas import DataFrame

type SurveyPath = str | os.PathLike[str]  # a Survey, its directory or its survey.sqlite


MAX_SEARCH_DEPTH = 3  # as in surveys/demo-DATE/assets-DATE


@dataclass(frozen=True)
class Headline:
    """A survey's entry in a list of surveys."""

    lines: list[str]  # its main figures
    subject_count: int  # bays or assets
    reviewed_count: int
    has_only_annotations: bool


@dataclass(frozen=True, repr=False)
class Survey:
    """Each property is read from the store on access. Records that this kind of survey lacks are an empty list.

    A Survey is path-like, so every function that takes a survey's directory also takes a Survey.
    """

    folder: Path  # the dated directory that holds survey.sqlite and the reports

    @property
    def metadata(self) -> SurveyMetadata:
        return self._read_records(SurveyMetadata)[0]

    @property
    def summary(self) -> list[str]:
        """The lines that the command prints."""
        with Store.open(self.folder) as store:
            kind_spec = get_kind_spec(store)
            return [
                *kind_spec.summarize_results(store),
                *kind_spec.summarize_review(store),
                *summarize_provenance(store),
            ]

    @property
    def headline(self) -> Headline:
        with Store.open(self.folder) as store:
            kind_spec = get_kind_spec(store)
            subject_count = store.count(kind_spec.subject_type) if kind_spec.subject_type else 0
            unreviewed_count = store.count(kind_spec.subject_type, review="") if kind_spec.subject_type else 0
            lines = kind_spec.summarize_results(store)
            return Headline(lines, subject_count, subject_count - unreviewed_count, has_only_annotations(store))

    @property
    def photo_directory(self) -> Path | None:
        return next((record.find_path(self.folder) for record in self._read_records(PhotoDirectory)), None)

    @property
    def facts(self) -> list[Fact]:
        return self._read_records(Fact)

    @property
    def notices(self) -> list[Notice]:
        return self._read_records(Notice)

    @property
    def bays(self) -> list[Bay]:
        """Left and right face rising chainage, as in `bays.csv`."""
        return self._read_records(Bay)

    @property
    def work_sites(self) -> list[WorkSite]:
        return self._read_records(WorkSite)

    @property
    def assets(self) -> list[Asset]:
        return self._read_records(Asset)

    @property
    def photos(self) -> list[Photo]:
        return self._read_records(Photo)

    @property
    def sightings(self) -> list[Sighting]:
        return self._read_records(Sighting)

    @property
    def changes(self) -> list[AssetChange | BayChange]:
        return [*self._read_records(AssetChange), *self._read_records(BayChange)]

    @property
    def decisions(self) -> list[Decision]:
        """The review decisions that have not been undone, oldest first."""
        return DecisionLog(self._read_records(Decision)).list_active()

    @property
    def defects(self) -> list[Defect]:
        """In a comparison, those that were open in the old survey."""
        return self._read_records(Defect)

    def to_dataframe(self) -> DataFrame:
        """Return the rows and columns of the main CSV: bays, assets or changes. Needs the `dataframes` extra."""
        with Store.open(self.folder) as store:
            return read_dataframe(store, get_kind_spec(store).main_sheet)

    def to_geodataframe(self) -> GeoDataFrame:
        """Return `to_dataframe()` with a point in EPSG:4326 for each row, or None where it has no position."""
        with Store.open(self.folder) as store:
            return read_geodataframe(store, get_kind_spec(store).main_sheet)

    def read_image(self, name: str) -> bytes | None:
        """Return the JPEG or PNG that a record's `image_name` refers to, or None if there is none."""
        with Store.open(self.folder) as store:
            return read_display_image(store, name)

    def render_report(self, links: Mapping[str, str] | None = None) -> str:
        """Return the report's HTML, with `links` (URLs by label) in its header."""
        with Store.open(self.folder) as store:
            return render_page(store, links=links)

    def write_outputs(self) -> list[Path]:
        """Rewrite the CSV files, workbook, GIS files and page. Return those that another program has locked."""
        return write_outputs(self.folder)

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"Survey({str(self.folder)!r})"

    def _repr_html_(self) -> str:
        """The display in a Jupyter notebook. The classes stop MathJax from typesetting text between dollar signs."""
        title = f"<b>{escape(self.metadata.title)}</b>"
        location = f"<code>{escape(str(self.folder))}</code>"
        lines = [title, *map(escape, self.summary), location]
        return f'<p class="tex2jax_ignore mathjax_ignore">{"<br>".join(lines)}</p>'

    def _read_records[R](self, record_type: type[R]) -> list[R]:
        with Store.open(self.folder) as store:
            return [face_rising_chainage(record) for record in store.stream(record_type)]


def open_survey(path: SurveyPath) -> Survey:
    """Open a survey's directory, or its survey.sqlite, without changing it. Raises InputError if it is neither."""
    with Store.open(Path(path)) as store:
        return Survey(store.path.parent)


def find_surveys(directory: str | Path, max_depth: int = MAX_SEARCH_DEPTH) -> list[Survey]:
    """Return the finished surveys at most `max_depth` levels below `directory`. No link is followed."""
    directory, surveys = Path(directory), []
    with suppress(OSError):  # a directory that cannot be listed
        if (directory / STORE_NAME).is_file():
            return [Survey(directory)]
        for entry in sorted(os.scandir(directory), key=lambda entry: entry.name) if max_depth else ():
            is_skipped = is_system_name(entry.name) or entry.name.startswith(UNFINISHED_PREFIX)
            if entry.is_dir(follow_symlinks=False) and not is_skipped:
                surveys += find_surveys(entry.path, max_depth - 1)
    return surveys
