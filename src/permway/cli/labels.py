"""`permway labels`"""

from pathlib import Path
from typing import Annotated

import typer

from permway.cli.options import DEFAULT_OUT, Out


def labels(
    survey: Annotated[Path, typer.Argument(help="The directory of a ballast survey.")],
    recording: Annotated[list[Path], typer.Argument(help="The recording that it was made from.")],
    out: Out = DEFAULT_OUT,
) -> None:
    """Export a depth survey's bays as a YOLO data set, to train the colour model without drawing a box."""
    from permway.ballast.recording import align_recording, open_recording
    from permway.ballast.yolo_sam2.labels import export_labels
    from permway.datasets.records import count_boxes

    export = export_labels(survey, align_recording(open_recording(recording)), out)
    for split in ("train", "val"):
        photos = export.dataset.get_split(split)
        counts = count_boxes(photos)
        print(
            f"{split}: {len(photos)} images, {counts['sufficient']} sufficient, {counts['insufficient']} insufficient"
        )
    print(export.directory)
