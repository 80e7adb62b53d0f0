"""The report as one file, with as many of its images as an e-mail can carry, the most important first."""

from collections.abc import Iterator

from permway.export.images import read_image_url
from permway.report.page.content import TitleBlock
from permway.report.page.rendering import render_page
from permway.survey.asset_records import Asset, AssetChange
from permway.survey.ballast_records import Bay, BayChange, WorkSite
from permway.survey.defects import Defect
from permway.survey.store import Store

MAX_FILE_BYTES = 18_000_000  # encoded for e-mail, that is just under the common limit of 25 MB
_ENTRY_BYTES = 8  # of JSON's punctuation around an image's name and URL


def render_single_file(store: Store, title_block: TitleBlock | None) -> str:
    remaining_bytes = MAX_FILE_BYTES - len(render_page(store, image_urls={}, title_block=title_block).encode())
    defect_names = [name for defect in store.stream(Defect) for name in (defect.image_name, defect.new_image_name)]
    image_urls: dict[str, str] = {}
    for name, bay_id in _iter_images_by_priority(store):
        if name not in image_urls and (url := read_image_url(store, name, bay_id)):
            # The list of defects repeats its images.
            remaining_bytes -= (len(name) + len(url) + _ENTRY_BYTES) * (1 + defect_names.count(name))
            if remaining_bytes < 0:
                break
            image_urls[name] = url
    return render_page(store, image_urls=image_urls, title_block=title_block)


def _iter_images_by_priority(store: Store) -> Iterator[tuple[str, int | None]]:
    """Yield each image's name, and the id of the bay whose depth belongs on it. Sufficient bays need none."""
    bays = [(bay.id, bay.image_name, bay.needs_stone) for bay in store.stream(Bay) if _needs_attention(bay)]
    bay_names = {bay_id: name for bay_id, name, _ in bays}
    for defect in (*store.stream(Defect, status="open"), *store.stream(Defect, status="proposed")):
        yield defect.image_name, defect.subject_id if store.metadata.kind == "ballast" else None
        yield defect.new_image_name, None
    yield from ((bay_names[site.worst_bay], site.worst_bay) for site in store.stream(WorkSite))
    yield from ((name, bay_id) for bay_id, name, _ in sorted(bays, key=lambda bay: not bay[2]))
    for asset in sorted(store.stream(Asset), key=lambda asset: asset.status != "doubtful"):
        yield asset.image_name, None
    changes: list[AssetChange | BayChange] = [*store.stream(AssetChange), *store.stream(BayChange)]
    for change in sorted(changes, key=lambda change: change.change not in ("missing", "new", "worse")):
        yield from ((change.old_image_name, None), (change.new_image_name, None))


def _needs_attention(bay: Bay) -> bool:
    return bay.needs_stone or bay.verdict == "unknown" or bay.heaped or bool(bay.note)
