"""Each kind of survey declares here, once, its sheets, GIS layers, summary, page and review subjects."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from permway.errors import InputError
from permway.report import ballast_summary, summary
from permway.report.coverage import list_bay_stretches, list_flight_stretches
from permway.report.owner_columns import append_owner_columns
from permway.report.page.assets import build_asset_changes_page, build_assets_page
from permway.report.page.ballast import build_ballast_page
from permway.report.page.ballast_changes import build_ballast_changes_page
from permway.report.page.content import PageContent
from permway.report.sheets import (
    Sheet,
    SheetSpec,
    SightingRow,
    append_defects_column,
    build_sheet,
    read_positioned_sightings,
    read_unpositioned_sightings,
)
from permway.survey.asset_records import Asset, AssetChange, Photo
from permway.survey.ballast_records import Bay, BayChange, SiteLoss, WorkSite
from permway.survey.decisions import Decision
from permway.survey.defects import Defect
from permway.survey.frame_records import FrameVerdict
from permway.survey.lineage import read_listed_work_sites
from permway.survey.records import Notice, SurveyKind
from permway.survey.register_records import TypeMapping
from permway.survey.store import Store
from permway.survey.stretches import CoverageStretch


@dataclass(frozen=True, kw_only=True)
class KindSpec:
    sheets: tuple[SheetSpec, ...]  # in the workbook's order
    main_sheet: SheetSpec  # the rows of `Survey.to_dataframe`
    gis_layers: dict[str, tuple[str, ...]]  # by the sheet's stem: the columns that label each point
    summarize_results: Callable[[Store], list[str]]
    list_totals: Callable[[Store], list[summary.Total]]
    totals_headings: tuple[str, str] = ("Total", "Amount")
    totals_note: str = ""
    build_page: Callable[[Store], PageContent]
    list_stretches: Callable[[Store], list[CoverageStretch]] | None = None
    subject_type: type[Bay | Asset] | None = None  # the records that a review decides on

    def read_sheets(self, store: Store) -> list[Sheet]:
        sheets = [spec.read_excerpt(store) for spec in self.sheets]
        if self.list_stretches:
            index = self.sheets.index(self.main_sheet)
            stretches = self.list_stretches(store)
            sheets.insert(index + 1, build_sheet("Coverage", "coverage", CoverageStretch, stretches))
        return sheets

    def summarize_review(self, store: Store) -> list[str]:
        reviews = store.stream_fields(self.subject_type, "review", "reviewed_by") if self.subject_type else ()
        return list(filter(None, [summary.describe_reviews(reviews), summary.summarize_defects(store.read(Defect))]))


_BAYS = SheetSpec("Bays", "bays", Bay)
_ASSETS = SheetSpec("Assets", "assets", Asset, append_columns=append_defects_column)
_BAY_CHANGES = SheetSpec("Changes", "changes", BayChange)
_ASSET_CHANGES = SheetSpec("Changes", "changes", AssetChange, append_columns=append_owner_columns)
_DEFECTS = SheetSpec("Defects", "defects", Defect, omit_if_empty=True)
_DEFECT_LAYER = {"defects": ("kind", "subject")}
_DECISIONS = SheetSpec("Decisions", "", Decision, omit_if_empty=True)
_NOTICES = SheetSpec("Notices", "", Notice, omit_if_empty=True)

KIND_SPECS: dict[SurveyKind, KindSpec] = {
    "ballast": KindSpec(
        sheets=(
            SheetSpec("Work sites", "work_sites", WorkSite, read_listed_work_sites),
            _BAYS,
            _DEFECTS,
            SheetSpec("Frames", "frames", FrameVerdict, omit_if_empty=True),
            _DECISIONS,
            _NOTICES,
        ),
        main_sheet=_BAYS,
        gis_layers={"work_sites": ("id",), "bays": ("verdict", "id"), "coverage": ("status",), **_DEFECT_LAYER},
        summarize_results=ballast_summary.summarize_ballast,
        list_totals=ballast_summary.list_ballast_totals,
        totals_note=ballast_summary.SCOPE_NOTE,
        build_page=build_ballast_page,
        list_stretches=list_bay_stretches,
        subject_type=Bay,
    ),
    "assets": KindSpec(
        sheets=(
            _ASSETS,
            _DEFECTS,
            SheetSpec("Sightings", "sightings", SightingRow, read_positioned_sightings, omit_if_empty=True),
            SheetSpec("No position", "no_position", SightingRow, read_unpositioned_sightings, omit_if_empty=True),
            SheetSpec("Photos", "", Photo, omit_if_empty=True),
            _DECISIONS,
            _NOTICES,
        ),
        main_sheet=_ASSETS,
        gis_layers={"assets": ("class", "id"), "coverage": ("status",), **_DEFECT_LAYER},
        summarize_results=summary.summarize_assets,
        list_totals=summary.list_asset_totals,
        totals_headings=("Class", "Count"),
        build_page=build_assets_page,
        list_stretches=list_flight_stretches,
        subject_type=Asset,
    ),
    "ballast-changes": KindSpec(
        sheets=(_BAY_CHANGES, SheetSpec("Work sites", "site_losses", SiteLoss, omit_if_empty=True), _DEFECTS, _NOTICES),
        main_sheet=_BAY_CHANGES,
        gis_layers={"changes": ("change",), **_DEFECT_LAYER},
        summarize_results=ballast_summary.summarize_ballast_changes,
        list_totals=ballast_summary.list_ballast_change_totals,
        build_page=build_ballast_changes_page,
    ),
    "asset-changes": KindSpec(
        sheets=(
            _ASSET_CHANGES,
            SheetSpec("Class map", "class_map", TypeMapping, omit_if_empty=True),
            _DEFECTS,
            _NOTICES,
        ),
        main_sheet=_ASSET_CHANGES,
        gis_layers={"changes": ("change", "class"), **_DEFECT_LAYER},
        summarize_results=partial(summary.summarize_changes, AssetChange),
        list_totals=partial(summary.list_change_totals, AssetChange),
        build_page=build_asset_changes_page,
    ),
}


def get_kind_spec(store: Store) -> KindSpec:
    kind = store.metadata.kind
    if kind not in KIND_SPECS:
        raise InputError(f"unknown survey kind {kind!r}. Upgrade permway to open it.", path=store.path)
    return KIND_SPECS[kind]
