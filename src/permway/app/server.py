"""The app's web server, which is guarded as the review's is."""

import secrets
from http import HTTPStatus

from flask import Blueprint, Flask

from permway import InputError
from permway.app import export_views, job_views, line_views, new_survey_views, survey_views
from permway.app.pages import render_page
from permway.app.workspace import Workspace
from permway.review.server import TOKEN_BYTES, ReviewServer, bind_server, create_guarded_app


def create_app(workspace: Workspace, token: str) -> Flask:
    app = create_guarded_app(token)
    app.extensions["workspace"] = workspace
    pages = Blueprint("app", __name__)
    for module in (survey_views, new_survey_views, line_views, export_views, job_views):
        pages.register_blueprint(module.blueprint)

    @pages.errorhandler(InputError)
    @pages.errorhandler(OSError)
    def show_error(error: Exception) -> tuple[str, HTTPStatus]:
        return render_page("error.html", message=str(error)), HTTPStatus.BAD_REQUEST

    app.register_blueprint(pages, url_prefix=f"/{token}")
    app.register_blueprint(survey_views.create_reviews_blueprint(), url_prefix=f"/{token}/surveys/<key>/review")
    return app


def create_app_server(workspace: Workspace, port: int) -> ReviewServer:
    token = secrets.token_urlsafe(TOKEN_BYTES)
    return bind_server(create_app(workspace, token), token, port, preferred_for=workspace.directory)
