"""Files that stand alone, for a client or a gang: the report as one file, and a work order."""

from pathlib import Path

from permway.errors import attach_parameter
from permway.export.single_file import render_single_file
from permway.export.title_block import read_title_block
from permway.export.work_items import ChainageRange, list_work_items
from permway.export.work_order import render_work_order
from permway.report.page.rendering import PAGE_NAME
from permway.results import SurveyPath
from permway.survey.directories import open_work_directory
from permway.survey.store import Store

__all__ = ["export_survey"]

WORK_ORDER_NAME = "work-order.html"


def export_survey(
    survey: SurveyPath,
    out: str | Path | None = None,
    *,
    title_block: str | Path | None = None,
    start: str = "",
    end: str = "",
) -> Path:
    """Write `report.html` with its images inside, and `work-order.html`, to a new, dated directory, and return it.

    The directory is in `out`, or beside the survey. `start` and `end` are chainages that limit the work order.
    """
    with attach_parameter("title_block"):
        block = read_title_block(Path(title_block)) if title_block else None
    chainage_range = ChainageRange.parse_options(start, end)
    with attach_parameter("survey"):
        store = Store.open(Path(survey))
    with store:
        items = list_work_items(store, chainage_range)
        output_directory = Path(out or store.path.resolve().parents[1])
        with open_work_directory(output_directory, "export", [store.path], (block, start, end)) as directory:
            (directory.path / PAGE_NAME).write_bytes(render_single_file(store, block).encode())
            (directory.path / WORK_ORDER_NAME).write_bytes(
                render_work_order(store, items, chainage_range, block).encode()
            )
    return directory.path
