"""Renders the templates, styles and scripts into one HTML file."""

import gzip
import hashlib
import json
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import get_args

from jinja2 import Environment, PackageLoader, StrictUndefined

from permway.report.formatting import format_date, format_timestamp
from permway.report.kinds import get_kind_spec
from permway.report.page import depth_scale
from permway.report.page.content import Overview, PageContent, TitleBlock
from permway.report.page.images import write_images
from permway.report.summary import list_identifying_facts
from permway.report.units import DisplayUnits
from permway.survey.defects import Defect, DefectSighting, DefectStatus, Severity
from permway.survey.records import Fact, Notice
from permway.survey.store import Store

PAGE_NAME = "report.html"
_STYLES = ("page", "widgets", "print")
_COMMON_SCRIPTS = (
    "core",
    "search",
    "figures",
    "symbols",
    "table",
    "detail",
    "viewport",
    "markers",
    "tiles",
    "chainage-marks",
    "map",
)

_environment = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
_environment.filters.update(format_date=format_date, format_timestamp=format_timestamp)


def write_page(store: Store, path: Path) -> None:
    content = get_kind_spec(store).build_page(store)
    write_images(store, path.parent, content.image_names)
    path.write_bytes(render_page(store, content=content).encode())


def render_page(
    store: Store,
    review_data: dict[str, object] | None = None,
    links: Mapping[str, str] | None = None,
    *,
    image_urls: Mapping[str, str] | None = None,
    title_block: TitleBlock | None = None,
    content: PageContent | None = None,
) -> str:
    """With `review_data`, the scripts' `ReviewData`, the page also has the review's controls.

    `links` are the URLs of a host application's pages, by label. With `image_urls`, data URLs by image name, the page
    needs no other file: it has those images and no strip, and its data are compressed. `content` is the store's,
    if it has been built already.
    """
    kind_spec = get_kind_spec(store)
    content = content or kind_spec.build_page(store)
    is_review = review_data is not None
    script_names = [*_COMMON_SCRIPTS, *content.scripts]
    if is_review:
        script_names += ["review-client", *content.review_scripts]
    data, packed_data = content.data | {"review": review_data}, ""
    if image_urls is not None:
        script_names.insert(0, "unpack")
        data |= {"tiles": None, "image_urls": image_urls}
        packed_data = b64encode(gzip.compress(json.dumps(data, separators=(",", ":")).encode(), 6)).decode()
    script = concatenate_resources("scripts", script_names, ".js")
    return _environment.get_template("page.html").render(
        metadata=store.metadata,
        content=content,
        header_facts=[*content.header_facts, *list_identifying_facts(store)],
        data=data,
        packed_data=packed_data,
        image_urls=image_urls or {},
        title_block=title_block,
        # A mail program's preview runs no scripts.
        summary_lines=kind_spec.summarize_results(store) if packed_data else [],
        facts=store.read(Fact),
        **_read_section_context(store),
        is_review=is_review,
        depth_scale=depth_scale,
        units=DisplayUnits.read_store(store),
        styles=concatenate_resources("styles", [*_STYLES, "review"] if is_review else _STYLES, ".css"),
        script=script,
        script_hash=hash_script(script),
        links=links or {},
    )


def render_template(name: str, **context: object) -> str:
    return _environment.get_template(name).render(context, concatenate_resources=concatenate_resources)


def hash_script(script: str) -> str:
    """Return the source expression that allows `script` in a Content-Security-Policy."""
    return f"sha256-{b64encode(hashlib.sha256(script.encode()).digest()).decode()}"


def render_sections(store: Store, overview: Overview | None) -> dict[str, str]:
    """Return the HTML of the sections that a decision can change, by element id."""
    context = {"overview": overview, "is_review": True, "image_urls": {}, **_read_section_context(store)}
    names = ["defects", "notices", "overview"] if overview else ["defects"]
    return {name: _environment.get_template(f"{name}.html").render(context) for name in names}


def _read_section_context(store: Store) -> dict[str, object]:
    statuses, severities = get_args(DefectStatus), (*get_args(Severity), "")
    defects = sorted(
        store.stream(Defect),
        key=lambda each: (statuses.index(each.status), severities.index(each.severity), -(each.confidence or 1)),
    )
    crop_names = defaultdict[int, list[str]](list)
    for sighting in store.stream(DefectSighting):
        crop_names[sighting.defect_id] += filter(None, [sighting.image_name])
    return {
        "notices": store.read(Notice),
        "defects": defects,
        "crop_names": crop_names,
        "is_comparison": not get_kind_spec(store).subject_type,
    }


def concatenate_resources(directory_name: str, stems: Iterable[str], suffix: str) -> str:
    directory = files(__package__) / directory_name
    return "\n".join((directory / (stem + suffix)).read_text("utf-8") for stem in stems)
