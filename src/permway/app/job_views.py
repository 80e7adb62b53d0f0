"""The pages that follow, cancel and resume a job."""

from dataclasses import replace
from pathlib import Path

from flask import Blueprint, redirect, url_for
from werkzeug import Response

from permway.app.jobs import Job, JobRequest
from permway.app.pages import render_fragment, render_page, workspace
from permway.app.workspace import get_survey_key

blueprint = Blueprint("jobs", __name__)


def start_job(request: JobRequest) -> Response:
    return _redirect_to_job(workspace.jobs.start_job(request))


@blueprint.post("/demo")
def start_demo() -> Response:
    return start_job(JobRequest("demo", "The demo", {"out": workspace.output_directory}))


@blueprint.get("/jobs/<job_id>")
def show_job(job_id: str) -> str | Response:
    job = workspace.jobs.get_job(job_id)
    if job.state == "done":
        return redirect(_get_result_url(job))
    if job.state == "failed" and job.request.kind in ("assets", "ballast") and job.status.parameter:
        return redirect(url_for("app.new.show_failed_form", job_id=job_id))
    return render_page("job.html", job=job)


@blueprint.get("/jobs/<job_id>/progress")
def get_progress(job_id: str) -> dict[str, object]:
    job = workspace.jobs.get_job(job_id)
    return {"is_active": job.is_active, "html": render_fragment("progress.html", job=job)}


@blueprint.post("/jobs/<job_id>/cancel")
def cancel_job(job_id: str) -> Response:
    workspace.jobs.cancel_job(job_id)
    return _redirect_to_job(job_id)


@blueprint.post("/jobs/<job_id>/resume")
def resume_job(job_id: str) -> Response:
    workspace.jobs.resume_job(job_id)
    return _redirect_to_job(job_id)


@blueprint.post("/jobs/<job_id>/allow-download")
def allow_download(job_id: str) -> Response:
    return start_job(replace(workspace.jobs.get_job(job_id).request, allow_download=True))


@blueprint.post("/jobs/<job_id>/discard")
def discard_job(job_id: str) -> Response:
    workspace.jobs.discard_job(job_id)
    return redirect(url_for("app.surveys.show_home"))


def _redirect_to_job(job_id: str) -> Response:
    return redirect(url_for("app.jobs.show_job", job_id=job_id))


def _get_result_url(job: Job) -> str:
    if job.request.kind == "demo":
        return url_for("app.surveys.show_home")
    is_for_review = job.request.kind == "detect" or job.request.arguments.get("annotate")
    endpoint = "app.surveys.enter_review" if is_for_review else "app.surveys.show_report"
    return url_for(endpoint, key=get_survey_key(Path(job.status.result)))
