import shutil
import threading
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from permway import open_review
from permway.report.page.rendering import write_page
from permway.review.server import HOST, create_app
from permway.survey.store import Store

expect.set_options(timeout=30_000)  # ms; a busy machine delays the review's server

OFFLINE_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


# Module scope, because Playwright's running event loop would break the cluster tests.
@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE_ARGUMENTS)


@pytest.fixture
def serve_review():
    """Serve a survey's review from this process, which starts quicker than the command. Return its URL."""
    with ExitStack() as stack:

        def start_server(survey, **options):
            app = create_app(stack.enter_context(open_review(survey, **options)), "token")
            server = make_server(HOST, 0, app, threaded=True)
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            stack.callback(server.shutdown)
            return f"http://{HOST}:{server.port}/token/"

        yield start_server


@pytest.fixture
def open_page(chromium):
    """Open a URL, or write and open the report of a survey directory. Any script error fails the test."""
    errors, contexts = [], []

    def open_target(target, **context_options):
        if not isinstance(target, str):
            with Store.open(target) as store:
                write_page(store, target / "report.html")
            target = (target / "report.html").as_uri()
        contexts.append(chromium.new_context(**{"viewport": {"width": 1400, "height": 1000}} | context_options))
        page = contexts[-1].new_page()
        page.requested_urls = []
        page.on("request", lambda request: page.requested_urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.goto(target)
        return page

    yield open_target
    for context in contexts:
        context.close()
    assert not errors
