"""A survey's work order, and its report as one file, as downloads."""

import io
from http import HTTPStatus
from tempfile import TemporaryDirectory

from flask import Blueprint, abort, request, send_file
from werkzeug import Response

import permway
from permway import InputError
from permway.app.pages import render_page, workspace
from permway.errors import attach_parameter

DEFAULT_TITLE_BLOCK_NAME = "title-block.txt"
LABEL_BY_FILE_NAME = {"work-order.html": "Work order", "report.html": "Report as one file"}

blueprint = Blueprint("exports", __name__)


@blueprint.route("/surveys/<key>/export", methods=["GET", "POST"])
def show_export_form(key: str) -> str | Response:
    survey, errors = workspace.get_survey(key), {}
    values = {name: request.form.get(name, "").strip() for name in ("title_block", "start", "end")}
    if request.method == "POST":
        try:
            return _send_export(survey, request.form["file_name"], **values)
        except InputError as error:
            if error.parameter not in values:
                raise
            errors[error.parameter] = str(error)
    elif (default_path := workspace.directory / DEFAULT_TITLE_BLOCK_NAME).is_file():
        values["title_block"] = str(default_path)
    return render_page("export.html", survey=survey, values=values, errors=errors, labels=LABEL_BY_FILE_NAME)


def _send_export(survey: permway.Survey, file_name: str, title_block: str, start: str, end: str) -> Response:
    if file_name not in LABEL_BY_FILE_NAME:
        abort(HTTPStatus.NOT_FOUND)
    with attach_parameter("title_block"):
        title_block_path = workspace.add_root(title_block) if title_block else None
    with TemporaryDirectory() as temporary_directory:
        directory = permway.export_survey(
            survey, temporary_directory, title_block=title_block_path, start=start, end=end
        )
        content = (directory / file_name).read_bytes()
    return send_file(io.BytesIO(content), as_attachment=True, download_name=f"{survey.folder.name}-{file_name}")
