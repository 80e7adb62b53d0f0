"""Runs a local web server until the user stops it."""

import signal
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from permway.review.server import ReviewServer

# A closed terminal sends SIGHUP, or SIGBREAK on Windows.
STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]

Port = Annotated[int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1; 0 selects a free one.")]
Browser = Annotated[bool, typer.Option(help="Open the page in the default browser.")]


def serve_until_stopped(server: ReviewServer, directory: Path, greeting: str, *, open_browser: bool) -> None:
    """`directory` holds the private file that takes the browser to the server."""
    from permway.review.server import open_in_browser

    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, _stop_serving)
    print(f"{greeting} Stop with Ctrl-C. Keep this address to yourself:", file=sys.stderr)
    print(server.url, flush=True)
    with open_in_browser(server.url, directory) if open_browser else nullcontext():
        server.run()


def _stop_serving(*_: object) -> None:
    """Later signals are ignored, so that a second Ctrl-C does not interrupt the last export."""
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, signal.SIG_IGN)
    raise KeyboardInterrupt
