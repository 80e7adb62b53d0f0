"""`permway app`"""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from permway.cli.serving import Browser, Port, serve_until_stopped


def app(
    directory: Annotated[Path, typer.Argument(help="Where the surveys and models are kept.")] = Path(),
    port: Port = 0,
    browser: Browser = True,
) -> None:
    """Survey, annotate, review and compare in the browser, with no other command."""
    from permway.app.server import create_app_server
    from permway.app.workspace import Workspace

    with closing(Workspace(directory)) as workspace:
        server = create_app_server(workspace, port)
        serve_until_stopped(server, workspace.directory, "Leave this window open while you work.", open_browser=browser)
