"""The page content of an asset survey, and of the changes between two."""

from collections import Counter
from collections.abc import Iterable, Sequence

from permway.report.formatting import format_count
from permway.report.owner_columns import read_owner_columns
from permway.report.page.content import (
    ColumnarRecords,
    Finding,
    Overview,
    PageContent,
    serialize_records,
    truncate_findings,
)
from permway.report.summary import summarize_review
from permway.survey.asset_records import (
    COUNTED_STATUSES,
    Asset,
    AssetChange,
    Footprint,
    Photo,
    Sighting,
    TargetClass,
    TrackLine,
)
from permway.survey.coverage import has_only_annotations, read_inspected_footprints
from permway.survey.decisions import VERDICT_ACTIONS, Decision
from permway.survey.records import Fact
from permway.survey.store import Store
from permway.survey.stretches import CoverageStretch, read_gaps

_WARNING_BY_METHOD = {
    "ray to ground": "placed roughly, by one ray to the ground.",
    "camera position": "placed only where the camera was.",
}
_CHANGE_ORDER = ("missing", "new", "not_covered", "unchanged")
_MAX_GAP_COUNT = 3
_PHOTO_FIELDS = ("id", "name", "width_px", "height_px", "latitude", "longitude")
_OUTLINE_DECIMAL_PLACES = 6  # of a degree: about 0.1 m


def build_assets_page(store: Store) -> PageContent:
    assets = store.read(Asset)
    photos = store.read(Photo)
    sightings = store.read(Sighting)
    unpositioned_count = sum(sighting.asset_id is None for sighting in sightings)
    overview = build_assets_overview(assets, photos, unpositioned_count, has_only_annotations(store), read_gaps(store))
    return PageContent(
        heading="Asset survey",
        template="lineside.html",
        scripts=("assets",),
        review_scripts=("review-notes", "review", "photo-viewer", "box-editor", "review-assets", "review-annotation"),
        overview=overview,
        data={
            "first": overview.first_subject_id,
            "items": serialize_assets(assets),
            "photos": {name: [getattr(photo, name) for photo in photos] for name in _PHOTO_FIELDS},
            "footprints": serialize_footprints(store),
            "railways": _serialize_outlines(store.stream(TrackLine)),
            "sightings": serialize_sightings(sightings, photos),
            "choices": list_class_names(store, assets),
        },
        header_facts=[*_list_extent_facts(assets), Fact("photos", "Photos", f"{len(photos):,}")],
    )


def list_class_names(store: Store, assets: Iterable[Asset]) -> list[str]:
    """The survey's classes, then the inspectors' in order of first use, so that a class's key and symbol never move."""
    names = sorted(target.name for target in store.stream(TargetClass))
    names += [decision.value for decision in store.stream(Decision) if decision.action in VERDICT_ACTIONS]
    names += sorted({asset.class_name for asset in assets})
    return list(dict.fromkeys(filter(None, names)))


def serialize_assets(assets: Sequence[Asset]) -> ColumnarRecords:
    return serialize_records(Asset, assets, exclude=["objection", "carrier_ids"])


def build_assets_overview(
    assets: Sequence[Asset],
    photos: Sequence[Photo],
    unpositioned_sighting_count: int,
    is_manual: bool,
    gaps: Sequence[CoverageStretch],
) -> Overview:
    """`is_manual` says that the survey has only annotations."""
    counted = [asset for asset in assets if asset.status in COUNTED_STATUSES]
    doubtful = [asset for asset in assets if asset.status == "doubtful"]
    placeholder = "No asset is doubtful, and no long gap was found." if assets else "No asset was found."
    if is_manual and not assets:
        placeholder = "No asset has been boxed yet."
    attention = _list_attention_findings(counted, doubtful) or [Finding("", placeholder)]
    return Overview(
        attention,
        [*_list_gap_findings(gaps), *_list_uninspected_findings(photos, unpositioned_sighting_count, is_manual)],
        summarize_review(assets),
    )


def build_asset_changes_page(store: Store) -> PageContent:
    changes = sorted(store.stream(AssetChange), key=lambda asset: _CHANGE_ORDER.index(asset.change))
    register_role = next((fact.value for fact in store.stream(Fact, code="register_role")), "")
    overview = _build_changes_overview(changes, register_role)
    owner_columns = read_owner_columns(store, changes)
    return PageContent(
        heading="Asset changes",
        template="lineside.html",
        scripts=("asset-changes",),
        overview=overview,
        data={
            "first": overview.first_subject_id,
            "items": {"id": list(range(len(changes))), **serialize_records(AssetChange, changes)},
            "register_role": register_role,
            "owner_columns": list(owner_columns.items()),
            "railways": _serialize_outlines(store.stream(TrackLine)),
        },
    )


def _build_changes_overview(changes: Sequence[AssetChange], register_role: str) -> Overview:
    """`changes` is in _CHANGE_ORDER. A change has no id, so its index identifies it on the page."""
    counts = Counter[str](asset.change for asset in changes)
    changed_count = counts["missing"] + counts["new"]
    findings = [
        Finding(_format_change_label(asset), f"is {asset.change}.", index)
        for index, asset in enumerate(changes[:changed_count])
    ]
    findings += [
        Finding(_format_change_label(asset), f"is also listed as {asset.old_class}.", index)
        for index, asset in enumerate(changes)
        if asset.old_class
    ]
    scope = "the survey and the register overlap" if register_role else "both surveys looked"
    placeholder = Finding("", f"Nothing is new or missing where {scope}.")
    uninspected = [Finding("Ground", "outside the photos." if register_role else "that neither survey's photos show.")]
    if counts["not_covered"]:
        label = format_count(counts["not_covered"], "asset")
        cause = "outside the survey or the register" if register_role else "where only one survey looked"
        text = f"{cause}, so no change can be told."
        uninspected.insert(0, Finding(label, text, subject_id=changed_count))
    return Overview(truncate_findings(findings, "changes", max_count=4) or [placeholder], uninspected)


def _format_change_label(asset: AssetChange) -> str:
    """Return, for example, "mast G/114 at 57+312.0, left,"."""
    location = f" at {asset.chainage}" if asset.chainage else ""
    side = f", {asset.side}," if asset.side and location else ""
    return f"{asset.class_name} {asset.old_id or asset.new_id}{location}{side}"


def _list_attention_findings(counted: Sequence[Asset], doubtful: Sequence[Asset]) -> list[Finding]:
    before_gaps = sorted((asset for asset in counted if asset.gap_m), key=lambda asset: -(asset.gap_m or 0))
    gap_findings = [
        _build_finding(asset, f"is followed by a gap of {asset.gap_m:.0f} m, unusually long for its row.")
        for asset in before_gaps
    ]
    doubtful_findings = [_build_finding(asset, f"is doubtful. {asset.remark}") for asset in doubtful]
    findings = truncate_findings(gap_findings, "long gaps", max_count=2)
    findings += truncate_findings(doubtful_findings, "doubtful assets", max_count=1 if gap_findings else 3)
    for method, warning in _WARNING_BY_METHOD.items():
        if imprecise := [asset for asset in counted if asset.method == method]:
            findings.append(Finding(format_count(len(imprecise), "asset"), warning, imprecise[0].id))
    return findings


def _build_finding(asset: Asset, text: str) -> Finding:
    location = f" at {asset.chainage}" if asset.chainage else ""
    return Finding(f"{asset.class_name} {asset.id}{location}", text, asset.id)


def _list_gap_findings(gaps: Sequence[CoverageStretch]) -> list[Finding]:
    longest = sorted(gaps, key=lambda gap: -gap.length_m)
    findings = [
        Finding(gap.format_extent(), f"· {gap.length_m:,.0f} m, {gap.reason}.") for gap in longest[:_MAX_GAP_COUNT]
    ]
    if omitted_count := len(gaps) - len(findings):
        findings.append(Finding("", f"… and {omitted_count:,} more, in coverage.csv."))
    return findings


def _list_uninspected_findings(
    photos: Sequence[Photo], unpositioned_sighting_count: int, is_manual: bool
) -> list[Finding]:
    findings = []
    if skipped_count := sum(not photo.is_inspected for photo in photos):
        text = "not called complete." if is_manual else "not looked at: unreadable, blank, a copy, or unlabelled."
        findings.append(Finding(format_count(skipped_count, "photo"), text))
    if unpositioned_count := sum(photo.latitude is None for photo in photos):
        text = "without a position"
        if unpositioned_sighting_count:
            text += f", with {format_count(unpositioned_sighting_count, 'detection')} listed in survey.xlsx"
        findings.append(Finding(format_count(unpositioned_count, "photo"), f"{text}."))
    return [*findings, Finding("Ground outside the photos,", "and any class that was not looked for.")]


def _list_extent_facts(assets: Sequence[Asset]) -> list[Fact]:
    located = sorted((asset for asset in assets if asset.chainage), key=lambda asset: asset.distance_m or 0)
    return [Fact("from", "From", located[0].chainage), Fact("to", "To", located[-1].chainage)] if located else []


def _select_displayed_sightings(sightings: Sequence[Sighting]) -> list[Sighting]:
    """Return those with a crop, by descending confidence. An asset with no crop keeps one, to show its box."""
    selected = []
    selected_asset_ids = set()
    for sighting in sorted(sightings, key=lambda sighting: (not sighting.image_name, -sighting.confidence)):
        if sighting.asset_id is not None and (sighting.image_name or sighting.asset_id not in selected_asset_ids):
            selected_asset_ids.add(sighting.asset_id)
            selected.append(sighting)
    return selected


def serialize_sightings(sightings: Sequence[Sighting], photos: Sequence[Photo]) -> ColumnarRecords:
    sightings = _select_displayed_sightings(sightings)
    index_by_photo_id = {photo.id: index for index, photo in enumerate(photos)}
    return {
        "asset_id": [sighting.asset_id for sighting in sightings],
        "photo": [index_by_photo_id[sighting.photo_id] for sighting in sightings],
        "box": [list(map(round, sighting.box_px)) for sighting in sightings],
        "picture": [sighting.image_name for sighting in sightings],
        "window": [list(map(round, sighting.image_box_px)) for sighting in sightings],
        "confidence": [round(sighting.confidence, 2) for sighting in sightings],
        "drawn_by": [sighting.drawn_by for sighting in sightings],
    }


def serialize_footprints(store: Store) -> list[list[tuple[float, float]]]:
    return _serialize_outlines(read_inspected_footprints(store))


def _serialize_outlines(shapes: Iterable[Footprint | TrackLine]) -> list[list[tuple[float, float]]]:
    return [
        [
            (round(latitude, _OUTLINE_DECIMAL_PLACES), round(longitude, _OUTLINE_DECIMAL_PLACES))
            for latitude, longitude in zip(shape.latitudes, shape.longitudes, strict=True)
        ]
        for shape in shapes
    ]
