"""The review's web server, for one user on this machine.

Every URL path starts with a secret token, which excludes other users and other web pages. The token is not a cookie,
because a browser would send a cookie to every other port of 127.0.0.1 too. Images come from the store or are encoded
from the survey's photos, so no file is ever served.
"""

import logging
import mimetypes
import os
import secrets
import socket
import sqlite3
import tempfile
import threading
import webbrowser
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

from flask import Blueprint, Flask, Response, abort, request
from waitress.server import create_server

from permway import ConflictError, Decision, InputError, Review

HOST = "127.0.0.1"
TOKEN_BYTES = 24  # 192 bits
MAX_REQUEST_BYTES = 8_000_000  # holds the ids of a million bays that are accepted together
THREAD_COUNT = 8  # more than a browser's six connections, so that a decision does not wait for tiles
DYNAMIC_PORTS = range(49_152, 65_536)
_SECURITY_HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class ReviewServer:
    url: str  # contains the token
    run: Callable[[], None]  # serves until KeyboardInterrupt


def create_guarded_app(token: str) -> Flask:
    """Return an application with no routes, which answers only same-origin requests under `/token/`."""
    app = Flask(__name__, static_folder=None)
    app.config["TRUSTED_HOSTS"] = [HOST, "localhost"]

    @app.before_request
    def check_access() -> Response | None:
        request_token = request.path.split("/")[1]
        has_valid_token = secrets.compare_digest(request_token.encode(), token.encode())
        is_same_origin = request.origin in (None, f"http://{request.host}")
        if has_valid_token and is_same_origin:
            return None
        return _create_error_response("Open the whole address that permway printed.", HTTPStatus.FORBIDDEN)

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.setdefault("Cache-Control", "no-store")
        response.headers.update(_SECURITY_HEADERS)
        return response

    @app.errorhandler(InputError)
    def handle_input_error(error: InputError) -> Response:
        status = HTTPStatus.CONFLICT if isinstance(error, ConflictError) else HTTPStatus.BAD_REQUEST
        return _create_error_response(str(error), status)

    @app.errorhandler(sqlite3.Error)
    def handle_database_error(error: sqlite3.Error) -> Response:
        return _create_error_response(f"survey.sqlite: {error}.", HTTPStatus.INTERNAL_SERVER_ERROR)

    return app


def create_review_blueprint(review: Review, list_links: Callable[[], dict[str, str]] = dict) -> Blueprint:
    """`list_links` returns the URLs of a host application's pages, by label."""
    blueprint = Blueprint("review", __name__)

    @blueprint.get("/")
    def get_page() -> str:
        return review.render_page(list_links())

    @blueprint.get("/update/<int:version>")
    def get_page_update(version: int) -> dict[str, Any]:
        return review.build_page_update(version)

    @blueprint.get("/report_files/<name>")
    def get_image(name: str) -> Response:
        data = review.survey.read_image(name) or abort(HTTPStatus.NOT_FOUND)
        return Response(data, mimetype=mimetypes.guess_type(name)[0])

    @blueprint.get("/assets/<int:asset_id>/views")
    def get_views(asset_id: int) -> list[Any]:
        return list(review.find_views(asset_id).items())

    @blueprint.get("/photos/<int:photo_id>/boxes")
    def get_boxes(photo_id: int) -> list[dict[str, Any]]:
        sightings = review.list_sightings(photo_id)
        review.preload_neighbours(photo_id)  # The page asks for boxes whenever it shows a photo.
        return [
            {"id": each.id, "asset_id": each.asset_id, "box": each.box_px, "is_propagated": each.is_propagated}
            for each in sightings
        ]

    @blueprint.get("/photos/<int:photo_id>/<int:level>/<int:column>/<int:row>.jpg")
    def get_tile(photo_id: int, level: int, column: int, row: int) -> Response:
        data = review.read_tile(photo_id, level, column, row)
        return Response(data, mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})

    @blueprint.post("/decisions")
    def save_decision() -> dict[str, Any]:
        match request.get_json():
            case {"author": str(author), "client": str(client), "version": int(version), "command": dict(command)}:
                decision = _run_command(review.bind_client(author=author, client=client, version=version), command)
                return {"subject_id": decision.subject_id, "description": review.describe_step(decision)}
        raise InputError("A request needs an author, a client, an integer version and a command.")

    return blueprint


def _run_command(review: Review, command: dict[str, Any]) -> Decision:
    match command:
        case {"action": "undone"}:
            return review.undo_decision()
        case {"action": "redone"}:
            return review.redo_decision()
        case {"action": "accepted", "subject_ids": list(subject_ids)}:
            return review.accept_subjects(subject_ids)
        case {"action": "defect_recorded", "subject_id": int(subject_id), "kind": str(kind), "note": str(note)}:
            return review.record_defect(subject_id, kind, command.get("severity", ""), note)
        case {"action": "defect_accepted", "defect_id": int(defect_id)}:
            return review.accept_defect(defect_id, command.get("severity", ""))
        case {"action": "defect_dismissed", "defect_id": int(defect_id)}:
            return review.dismiss_defect(defect_id)
        case {"action": "defect_closed", "defect_id": int(defect_id)}:
            return review.close_defect(defect_id)
        case {"action": "added", "photo_id": int(photo_id), "box": list(box_px), "value": str(class_name)}:
            return review.add_asset(photo_id, box_px, class_name)
        case {"action": "completed" | "reopened" as action, "photo_ids": list(photo_ids)}:
            return review.mark_photos(photo_ids, is_complete=action == "completed")
        case {"action": "moved", "subject_id": int(asset_id), "photo_id": int(photo_id), "point": list(point_px)}:
            return review.move_asset(asset_id, *review.locate_pixel(photo_id, point_px))
        case {"action": "moved", "subject_id": int(asset_id), "position": [latitude, longitude, uncertainty_m]}:
            return review.move_asset(asset_id, latitude, longitude, uncertainty_m)
        case {"action": "merged", "subject_id": int(asset_id), "other_id": int(other_id)}:
            return review.merge_assets(asset_id, other_id)
        case {"action": "split", "subject_id": int(asset_id), "sighting_ids": list(sighting_ids)}:
            return review.split_asset(asset_id, sighting_ids)
        case {"action": "box_drawn", "subject_id": int(asset_id), "photo_id": int(photo_id), "box": list(box_px)}:
            return review.draw_box(asset_id, photo_id, box_px, command.get("sighting_id"))
        case {"action": "box_removed", "subject_id": int(asset_id), "sighting_id": int(sighting_id)}:
            return review.remove_box(asset_id, sighting_id)
        case {"action": action, "subject_id": int(subject_id), "value": str(value)}:
            return review.record_decision(subject_id, action, value)
    raise InputError("The command lacks an argument of its action, or has one of the wrong type.")


def create_app(review: Review, token: str) -> Flask:
    app = create_guarded_app(token)
    app.register_blueprint(create_review_blueprint(review), url_prefix=f"/{token}")
    return app


def create_review_server(review: Review, port: int) -> ReviewServer:
    token = secrets.token_urlsafe(TOKEN_BYTES)
    return bind_server(create_app(review, token), token, port, preferred_for=review.survey.folder)


def bind_server(app: Flask, token: str, port: int, *, preferred_for: Path | None = None) -> ReviewServer:
    """Bind `port` on HOST. If it is 0, bind the preferred port of the directory `preferred_for`, or any free one."""
    if preferred_for and not port:
        # A browser keeps unsaved text per port, so the next server of this directory can restore it.
        with suppress(InputError):
            return bind_server(app, token, DYNAMIC_PORTS[zlib.crc32(bytes(preferred_for)) % len(DYNAMIC_PORTS)])
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns whenever an image request is queued
    try:
        # Not waitress's own socket, whose SO_REUSEADDR lets two servers share a port on Windows.
        listener = socket.create_server((HOST, port))
    except OSError as error:
        message = f"Port {port}: {os.strerror(error.errno or 0)}. Choose another, or omit --port."
        raise InputError(message, parameter="port") from error
    server: Any = create_server(app, sockets=[listener], threads=THREAD_COUNT, max_request_body_size=MAX_REQUEST_BYTES)
    return ReviewServer(f"http://{HOST}:{server.effective_port}/{token}/", server.run)


@contextmanager
def open_in_browser(url: str, survey_directory: Path) -> Iterator[None]:
    """Other users can read a browser's command line, so it receives a private file that redirects to `url`."""
    # In `survey_directory`, because a sandboxed browser cannot read the system's temporary directory.
    with tempfile.TemporaryDirectory(prefix=".review-", dir=survey_directory) as private_directory:
        redirect_path = Path(private_directory) / "open.html"
        redirect_path.write_text(f'<meta http-equiv="refresh" content="0; url={url}">', "utf-8")
        threading.Thread(target=webbrowser.open, args=[redirect_path.as_uri()], daemon=True).start()
        yield


def _create_error_response(message: str, status: HTTPStatus) -> Response:
    return Response(message, status, mimetype="text/plain")
