"""The pages of a new survey: choosing its input, and the form that shows what was understood."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flask import Blueprint, redirect, request, url_for
from werkzeug import Response

import permway
from permway import InputError
from permway.app import forms
from permway.app.job_views import start_job
from permway.app.jobs import JobRequest
from permway.app.line_views import suggest_previous_survey
from permway.app.pages import render_fragment, render_page, workspace
from permway.files.manifest import is_system_name
from permway.files.names import get_natural_sort_key

MAX_LISTED_FILES = 200  # a flight's thousands of photos would hide nothing that can be chosen

blueprint = Blueprint("new", __name__)


@blueprint.post("/directory")
def choose_directory() -> dict[str, Any]:
    """List the directory that the user opened in the file picker, which makes it readable."""
    try:
        path = workspace.add_root(request.form["path"])
        directory = path if path.is_dir() else workspace.add_root(str(path.parent))
        entries = [entry for entry in os.scandir(directory) if not is_system_name(entry.name)]
    except (InputError, OSError) as error:
        return {"error": str(error)}
    # Files with the rarest suffix come first, so that a table among the photos is listed.
    suffixes = [Path(entry.name).suffix.lower() for entry in entries if not entry.is_dir()]
    counts = {suffix: suffixes.count(suffix) for suffix in set(suffixes)}
    entries.sort(key=lambda entry: get_natural_sort_key(entry.name))
    files = sorted((each for each in entries if not each.is_dir()), key=lambda e: counts[Path(e.name).suffix.lower()])
    html = render_fragment(
        "directory.html",
        directory=directory,
        locations=[workspace.directory, Path.home(), *map(Path, getattr(os, "listdrives", list)())],
        subdirectories=[entry for entry in entries if entry.is_dir()],
        files=files[:MAX_LISTED_FILES],
        omitted_count=len(files[MAX_LISTED_FILES:]),
    )
    return {"path": str(directory), "html": html}


@blueprint.post("/new")
def choose_input() -> Response:
    return redirect(url_for(".show_form", path=workspace.add_root(request.form["path"])))


@blueprint.get("/new")
def show_form() -> str:
    path = workspace.resolve_path(request.args["path"])
    directories = [directory for directory in (path, path.parent) if workspace.is_readable(directory)]
    description = permway.describe_input(path, search_directories=directories)
    values = forms.format_values(description.options)
    values |= {"path": str(path), "kind": description.kind, "source": values.pop("model", "")}
    if previous := suggest_previous_survey(description):
        values["previous"] = str(previous.folder)
    return _render_form(description, values, description.error)


@blueprint.get("/new/<job_id>")
def show_failed_form(job_id: str) -> str:
    job = workspace.jobs.get_job(job_id)
    _add_form_roots(job.request.form)
    values = job.request.form | {"failed_job_id": job_id}
    description, _ = _check_form(values)
    return _render_form(description, values, InputError(job.status.error, parameter=job.status.parameter))


@blueprint.post("/new/start")
def start_survey() -> str | Response:
    values = request.form.to_dict()
    _add_form_roots(values)
    description, error = _check_form(values)
    if error or "check" in values:
        return _render_form(description, values, error)
    workspace.jobs.discard_job(values.pop("failed_job_id", ""))
    path, kind = workspace.resolve_path(values["path"]), description.kind
    arguments = {forms.INPUT_PARAMETERS[kind]: path, "out": workspace.output_directory, **description.options}
    title = f"{'Asset' if kind == 'assets' else 'Ballast'} survey of {values.get('track') or path}"
    return start_job(JobRequest(kind, title, arguments, values))


@blueprint.post("/new/command")
def preview_command() -> str:
    return render_fragment("command.html", command=_format_command(request.form))


def _add_form_roots(values: Mapping[str, str]) -> None:
    """A path that the user submits in a field is a chosen one. A missing one is reported beside its field later."""
    path_names = [field.name for field in forms.list_fields(_get_kind(values)) if field.is_path]
    for name in ("path", "source", *path_names):
        for text in filter(str.strip, values.get(name, "").split(forms.PATH_SEPARATOR)):
            if workspace.parse_path(text).exists():
                workspace.add_root(text)


def _get_kind(values: Mapping[str, str]) -> str:
    return "ballast" if values.get("kind") == "ballast" else "assets"


def _check_form(values: Mapping[str, str]) -> tuple[permway.InputDescription, InputError | None]:
    path = workspace.resolve_path(values["path"])
    try:
        options = forms.parse_options(_get_kind(values), values, workspace.parse_path)
    except InputError as error:
        return permway.describe_input(path, {}), error
    description = permway.describe_input(path, options)
    return description, description.error


def _format_command(values: Mapping[str, str]) -> str:
    kind = _get_kind(values)
    try:
        options = forms.parse_options(kind, values, workspace.parse_path)
    except InputError as error:
        return f"# {error}"
    return forms.format_command(kind, workspace.parse_path(values["path"]), workspace.output_directory, options)


def _render_form(description: permway.InputDescription, values: Mapping[str, str], error: InputError | None) -> str:
    fields = [field for field in forms.list_fields(description.kind) if field.name != "annotate"]
    error_name = error.parameter if error and error.parameter in [field.name for field in fields] else "path"
    main_names = {
        *forms.MAIN_FIELD_NAMES[description.kind],
        error_name,
        *(name for name, text in values.items() if text),
    }
    models = dict.fromkeys([*map(Path, filter(None, [values.get("source")])), *workspace.list_models()])
    return render_page(
        "new.html",
        photos=[photo for photo in description.photos if photo.latitude is not None],
        description=description,
        values=values,
        errors={error_name: str(error)} if error else {},
        main_fields=[field for field in fields if field.name in main_names],
        other_fields=[field for field in fields if field.name not in main_names],
        models=list(models),
        command=_format_command(values),
    )
