"""The list of surveys, and each survey's report, review, files, comparison, rules and "Detect the rest"."""

import mimetypes
import sys
import webbrowser
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, cast

from flask import Blueprint, abort, g, redirect, request, send_file, url_for
from werkzeug import Response
from werkzeug.local import LocalProxy

import permway
from permway import InputError, Review, Rules, Survey, SurveyMetadata
from permway.app.forms import join_command, parse_number
from permway.app.job_views import start_job
from permway.app.jobs import JobRequest
from permway.app.pages import render_fragment, render_page, workspace
from permway.files.manifest import is_system_name
from permway.report.units import DisplayUnits
from permway.review.server import create_review_blueprint
from permway.training.settings import require_libraries

DEFAULT_TRAINING_MINUTES = 5
RULE_LABELS = {
    "design_level_mm": "Design level below the sleepers' tops, mm",
    "smoothing_mm": "Average the surface over, mm",
    "low_mm": "Ballast is low from, mm",
    "low_percent": "A bay is insufficient if low over, % of its crib",
    "hollow_mm": "A hollow is deeper than, mm",
    "hollow_cm2": "A bay is insufficient with a hollow over, cm²",
    "seen_percent": "A sufficient bay must be seen over, % of its crib",
    "unseen_patch_cm2": "Its largest unseen patch may be, cm²",
    "shoulder_min_mm": "A shoulder is insufficient under, mm",
    "curve_min_mm": "On the outside of a curve, under, mm",
    "curve_radius_m": "A curve has a radius of at most, m",
    "shoulder_width_mm": "Design shoulder: width, mm",
    "curve_width_mm": "Its width on the outside of a curve, mm",
    "shoulder_heap_mm": "Its heap above the sleepers, mm",
    "shoulder_slope": "Its slope, metres out for each metre down",
    "shoulder_depth_mm": "Its depth below the sleepers' tops, mm",
    "merge_distance_m": "Join work sites that are within, m",
    "density_t_per_m3": "Bulk density of the stone, t/m³",
    "allowance_percent": "Allowance for compaction and waste, %",
    "change_mm": "A bay has changed from, mm",
    "shoulder_change_mm": "A shoulder has changed from, mm",
}

blueprint = Blueprint("surveys", __name__)


@dataclass(frozen=True)
class SurveyCard:
    key: str
    survey: Survey
    metadata: SurveyMetadata
    headline: permway.Headline


@blueprint.get("/")
def show_home() -> str:
    cards, errors = [], []
    for key, survey in workspace.list_surveys().items():
        try:
            cards.append(SurveyCard(key, survey, survey.metadata, survey.headline))
        except InputError as error:
            errors.append(str(error))
    cards.sort(key=lambda card: (card.metadata.created, card.survey.folder.name), reverse=True)
    jobs = [job for job in workspace.jobs.list_jobs() if job.state != "done"]
    return render_page("home.html", cards=cards, errors=errors, jobs=jobs)


@blueprint.get("/surveys/<key>/report/")
def show_report(key: str) -> str:
    links = {"All surveys": url_for(".show_home"), "Review": url_for(".enter_review", key=key)}
    return workspace.get_survey(key).render_report(links | {"Files": url_for(".show_files", key=key)})


@blueprint.get("/surveys/<key>/report/report_files/<name>")
def get_image(key: str, name: str) -> Response:
    data = workspace.get_survey(key).read_image(name) or abort(HTTPStatus.NOT_FOUND)
    return Response(data, mimetype=mimetypes.guess_type(name)[0])


@blueprint.route("/surveys/<key>/enter-review", methods=["GET", "POST"])
def enter_review(key: str) -> str | Response:
    """The path of the photos comes from the survey's store, so the user must choose it before it is read."""
    photo_directory = workspace.get_survey(key).photo_directory
    if photo_directory and not workspace.is_readable(photo_directory):
        if request.method == "GET":
            return render_page("photos.html", photo_directory=photo_directory)
        workspace.roots.append(photo_directory.resolve())
    workspace.open_review(key)
    return redirect(url_for("reviews.review.get_page", key=key))


def create_reviews_blueprint() -> Blueprint:
    """Return the review's routes, for the survey whose `key` is in the URL's prefix."""
    reviews = Blueprint("reviews", __name__)

    @reviews.url_value_preprocessor
    def extract_key(_: str | None, values: dict[str, Any] | None) -> None:
        g.key = (values or {}).pop("key")

    def list_links() -> dict[str, str]:
        links = {"All surveys": url_for("app.surveys.show_home")}
        if workspace.get_survey(g.key).metadata.kind == "assets":
            links["Detect the rest…"] = url_for("app.surveys.show_detection_form", key=g.key)
        return links

    review = cast(Review, LocalProxy(lambda: workspace.open_review(g.key)))
    reviews.register_blueprint(create_review_blueprint(review, list_links))
    return reviews


@blueprint.get("/surveys/<key>/files/")
def show_files(key: str) -> str:
    survey = workspace.get_survey(key)
    return render_page("files.html", key=key, survey=survey, paths=_list_files(survey).values())


@blueprint.get("/surveys/<key>/files/<name>")
def download_file(key: str, name: str) -> Response:
    return send_file(
        _list_files(workspace.get_survey(key)).get(name) or abort(HTTPStatus.NOT_FOUND), as_attachment=True
    )


@blueprint.post("/surveys/<key>/files/")
def open_directory(key: str) -> Response:
    webbrowser.open(workspace.get_survey(key).folder.as_uri())
    return redirect(url_for(".show_files", key=key))


def _list_files(survey: Survey) -> dict[str, Path]:
    paths = (path for path in sorted(survey.folder.iterdir()) if path.is_file(follow_symlinks=False))
    return {path.name: path for path in paths if not is_system_name(path.name)}


@blueprint.post("/surveys/<key>/compare")
def start_comparison(key: str) -> Response:
    surveys = workspace.get_survey(key), workspace.get_survey(request.form["other_key"])
    old, new = sorted(surveys, key=lambda survey: survey.metadata.created)  # the library reorders by capture date
    arguments = {"old": old.folder, "new": new.folder, "out": workspace.output_directory}
    return start_job(JobRequest("changes", f"Changes on {new.metadata.title}", arguments))


@blueprint.route("/surveys/<key>/register", methods=["GET", "POST"])
def show_register_form(key: str) -> str | Response:
    survey, paths, errors = workspace.get_survey(key), {}, {}
    values = {name: request.form.get(name, "").strip() for name in ("register", "class_map", "line", "crs")}
    for name in filter(values.get, ("register", "class_map")):
        try:
            paths[name] = workspace.add_root(values[name])
        except InputError as error:
            errors[name] = str(error)
    if request.method == "POST" and not (errors or ("register" in paths and paths["register"].is_file())):
        errors["register"] = "Choose the register's file."
    if request.method == "GET" or errors:
        return render_page("register.html", survey=survey, values=values, errors=errors)
    arguments: dict[str, Any] = {"old": paths.pop("register"), "new": survey.folder, "out": workspace.output_directory}
    arguments |= paths | {name: values[name] for name in ("line", "crs") if values[name]}
    return start_job(JobRequest("changes", f"{survey.metadata.title} against {arguments['old'].name}", arguments))


@blueprint.route("/surveys/<key>/detect", methods=["GET", "POST"])
def show_detection_form(key: str) -> str | Response:
    survey = workspace.get_survey(key)
    workspace.open_review(key)  # checks that the photos may be read
    values = {"model_name": survey.metadata.title, "minutes": str(DEFAULT_TRAINING_MINUTES)} | request.form.to_dict()
    render_form = partial(
        render_page,
        "detect.html",
        key=key,
        survey=survey,
        values=values,
        defect_classes=request.form.getlist("defect_class"),
    )
    try:
        require_libraries(None)
    except InputError:
        command = join_command([sys.executable, "-m", "pip", "install", "permway[train]"])
        return render_form(errors={}, install_command=command)
    if request.method == "POST":
        try:
            minutes = permway.TrainingSettings(minutes=parse_number(values["minutes"], float)).minutes
        except InputError as error:
            return render_form(errors={"minutes": str(error)}, install_command="")
        arguments = {
            "survey": survey.folder,
            "out": workspace.output_directory,
            "model_directory": workspace.model_directory,
            "model_name": values["model_name"],
            "minutes": minutes,
            "defect_class": request.form.getlist("defect_class"),
        }
        return start_job(JobRequest("detect", f"Detecting the rest of {survey.metadata.title}", arguments))
    return render_form(errors={}, install_command="")


@blueprint.route("/surveys/<key>/rules", methods=["GET", "POST"])
def show_rules_form(key: str) -> str | Response:
    survey = workspace.get_survey(key)
    rules, errors = _parse_rules(survey, request.form)
    if request.method == "POST" and not errors:
        path = workspace.output_directory / f"rules-{datetime.now():%Y-%m-%d-%H%M%S}.toml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(permway.format_rules(rules), "utf-8")
        arguments = {"survey": survey.folder, "out": workspace.output_directory, "rules": path}
        return start_job(JobRequest("judge", f"New rules on {survey.metadata.title}", arguments))
    values = {name: f"{getattr(rules, name):g}" for name in RULE_LABELS} | request.form.to_dict()
    effect = _compute_effect(survey, rules, errors)
    return render_page("rules.html", key=key, survey=survey, labels=RULE_LABELS, values=values, **effect)


@blueprint.post("/surveys/<key>/rules/preview")
def preview_rules(key: str) -> str:
    survey = workspace.get_survey(key)
    return render_fragment("effect.html", **_compute_effect(survey, *_parse_rules(survey, request.form)))


def _parse_rules(survey: Survey, form: Mapping[str, str]) -> tuple[Rules, dict[str, str]]:
    """Return the survey's rules with the form's valid values, and a message for each invalid one."""
    rules, errors = permway.read_survey_rules(survey), {}
    for name in (name for name in RULE_LABELS if name in form):
        try:
            changes: dict[str, Any] = {name: parse_number(form[name], float)}
            rules = replace(rules, **changes)
        except (InputError, ValueError) as error:
            errors[name] = str(error)
    return rules, errors


def _compute_effect(survey: Survey, rules: Rules, errors: Mapping[str, str]) -> dict[str, Any]:
    after = permway.preview_work_sites(survey, rules)
    return {"errors": errors, "before": survey.work_sites, "after": after, "units": DisplayUnits.from_name(rules.units)}
