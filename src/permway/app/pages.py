"""Renders the app's pages, with the report's styles and map."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any, cast

from flask import current_app, url_for
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from werkzeug.local import LocalProxy

from permway import Photo
from permway.app.workspace import Workspace
from permway.report.formatting import format_date
from permway.report.page.rendering import concatenate_resources, hash_script

_REPORT_SCRIPTS = ("core", "symbols", "viewport", "markers", "tiles", "chainage-marks", "map")
_PHOTO_FIELDS = ("id", "name", "latitude", "longitude")

workspace = cast(Workspace, LocalProxy(lambda: current_app.extensions["workspace"]))

_environment = Environment(
    loader=ChoiceLoader([PackageLoader(__package__), PackageLoader("permway.report.page")]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals.update(url_for=url_for, workspace=workspace)
_environment.filters.update(format_date=format_date)


def render_fragment(template_name: str, **context: Any) -> str:
    return _environment.get_template(template_name).render(context)


def render_page(template_name: str, *, photos: Sequence[Photo] = (), **context: Any) -> str:
    """`photos` are shown on the page's map."""
    items = {name: [getattr(photo, name) for photo in photos] for name in _PHOTO_FIELDS}
    return render_fragment(template_name, data={"items": items}, **_read_resources(), **context)


@cache
def _read_resources() -> dict[str, str]:
    script = concatenate_resources("scripts", _REPORT_SCRIPTS, ".js") + _read_own_file("app.js")
    styles = concatenate_resources("styles", ("page", "widgets"), ".css") + _read_own_file("app.css")
    return {"script": script, "script_hash": hash_script(script), "styles": styles}


def _read_own_file(name: str) -> str:
    return (files(__package__) / name).read_text("utf-8")
