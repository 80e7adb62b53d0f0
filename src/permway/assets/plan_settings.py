"""The options of `permway plan`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from permway.errors import InputError
from permway.settings import CentrelineWhereOption, CrsOption, Option, PostsOption, Settings, StartOption


@dataclass(frozen=True)
class PlanSettings(Settings):
    """What to fly, and how. The height and the offset are the drone paper's; the camera is a DJI Mavic 3E's."""

    from_chainage: Annotated[str | None, Option("Where the flight starts.", metavar="CHAINAGE", flag="--from")] = None
    to_chainage: Annotated[str | None, Option("Where it ends.", metavar="CHAINAGE", flag="--to")] = None
    gaps: Annotated[Path | None, Option("Fly only the gaps of this survey, or of this check.", metavar="SURVEY")] = None
    height_m: Annotated[
        float, Option("Above the track.", metavar="METRES", flag="--height", minimum=5, maximum=500)
    ] = 20.0
    offset_m: Annotated[
        float,
        Option(
            "To the left of the track; negative to its right.",
            metavar="METRES",
            flag="--offset",
            minimum=-200,
            maximum=200,
        ),
    ] = 10.0
    pitch_deg: Annotated[
        float,
        Option("The camera's; -90 is straight down.", metavar="DEGREES", flag="--pitch", minimum=-90, maximum=-20),
    ] = -45.0
    focal_mm: Annotated[float, Option("The focal length, as its 35 mm equivalent.", minimum=10, maximum=300)] = 24.0
    image_size: Annotated[str, Option("The photos' size in pixels.", metavar="WxH")] = "5280x3956"
    overlap_percent: Annotated[
        float,
        Option(
            "Of the track in view, between two photos.", metavar="PERCENT", flag="--overlap", minimum=65, maximum=95
        ),
    ] = 80.0
    centreline_where: CentrelineWhereOption = ""
    start: StartOption = None
    posts: PostsOption = None
    crs: CrsOption = None

    @property
    def image_size_px(self) -> tuple[int, int]:
        if not (match := re.fullmatch(r"\s*([1-9]\d{1,5})\s*[x×X*]\s*([1-9]\d{1,5})\s*", self.image_size)):
            raise InputError(f"--image-size is {self.image_size!r}. Write it like 5280x3956.", parameter="image_size")
        return int(match[1]), int(match[2])
