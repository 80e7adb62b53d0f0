"""The lines of a workspace, and which survey a new one follows."""

from collections.abc import Sequence
from contextlib import suppress

from flask import Blueprint, request
from werkzeug import Response

import permway
from permway import InputDescription, InputError, Photo, Survey
from permway.app.job_views import start_job
from permway.app.jobs import JobRequest
from permway.app.pages import render_fragment, workspace
from permway.app.workspace import get_survey_key
from permway.files.manifest import is_demo_directory

CELL_DEG = 0.002  # about 200 m: two flights along one stretch have photos in the same cells

blueprint = Blueprint("lines", __name__)


@blueprint.get("/lines")
def list_lines() -> str:
    """The home page fetches this after it has loaded, since matching a long line's surveys takes a while."""
    lines = permway.summarize_lines(_list_readable_surveys())
    lines = [line for line in lines if line.track or len(line.surveys) > 1]
    return render_fragment("lines.html", lines=lines, get_survey_key=get_survey_key)


@blueprint.post("/lines/combine")
def start_combination() -> Response:
    surveys = [workspace.get_survey(key) for key in request.form.getlist("key")]
    arguments = {"surveys": [survey.folder for survey in surveys], "out": workspace.output_directory}
    return start_job(JobRequest("combine", f"Combining {request.form['name']}", arguments))


def suggest_previous_survey(description: InputDescription) -> Survey | None:
    """Return the latest survey of the stretch that was flown.

    A recording has no position yet, so for ballast it is the latest survey, if all but the demo are of one track.
    """
    surveys = [survey for survey in _list_readable_surveys() if survey.metadata.kind == description.kind]
    surveys.sort(key=lambda survey: (survey.metadata.captured, survey.metadata.created), reverse=True)
    if description.kind == "ballast":
        surveys = [survey for survey in surveys if not is_demo_directory(survey.folder.parent)]
        return surveys[0] if len({survey.metadata.track for survey in surveys}) == 1 else None
    cells = _list_cells(description.photos)
    return next((survey for survey in surveys if not cells.isdisjoint(_list_cells(survey.photos))), None)


def _list_cells(photos: Sequence[Photo]) -> set[tuple[float, float]]:
    return {
        (photo.latitude // CELL_DEG, photo.longitude // CELL_DEG)
        for photo in photos
        if photo.latitude is not None and photo.longitude is not None
    }


def _list_readable_surveys() -> list[Survey]:
    surveys = []
    for survey in workspace.list_surveys().values():
        with suppress(InputError):  # the home page reports it
            surveys.append(permway.open_survey(survey))
    return surveys
