"""`permway review`"""

from pathlib import Path
from typing import Annotated

import typer

import permway
from permway.cli.serving import Browser, Port, serve_until_stopped


def review(
    survey: Annotated[Path, typer.Argument(help="A survey's directory, or a comparison's.")],
    port: Port = 0,
    browser: Browser = True,
    export_dataset: Annotated[
        Path | None, typer.Option(metavar="OUT", help="Instead, write the reviewed photos as a YOLO data set in OUT.")
    ] = None,
    photos: Annotated[Path | None, typer.Option(help="The photos' directory, if it has moved.")] = None,
    inspector: Annotated[str, typer.Option(metavar="NAME", help="Who reviews; otherwise the page asks.")] = "",
) -> None:
    """Confirm, correct and add to a survey's findings in the browser."""
    if export_dataset:
        _export_dataset(survey, export_dataset, photos)
    else:
        _serve_review(survey, port, inspector, photos, open_browser=browser)


def _export_dataset(survey_path: Path, output_directory: Path, photo_directory: Path | None) -> None:
    result = permway.export_reviewed_dataset(survey_path, output_directory, photos=photo_directory)
    box_counts = [len(photo.boxes) for photo in result.dataset.photos]
    print(f"Photos: {len(box_counts)}, of which {box_counts.count(0)} are negatives. Boxes: {sum(box_counts)}.")
    print(result.directory)


def _serve_review(
    survey_path: Path, port: int, inspector: str, photo_directory: Path | None, *, open_browser: bool
) -> None:
    from permway.review.server import create_review_server

    with permway.open_review(survey_path, author=inspector, photos=photo_directory) as session:
        server = create_review_server(session, port)
        serve_until_stopped(server, session.survey.folder, "Each decision is saved at once.", open_browser=open_browser)
    print(session.survey.folder)
