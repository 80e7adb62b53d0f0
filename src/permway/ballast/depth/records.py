"""From the strip of any sensor to the survey's records: its tiles, its images and the surface of every bay."""

import io
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from permway.ballast.depth.ground import RAIL_MARGIN_M
from permway.ballast.depth.scale_checks import create_spacing_notice, flag_irregular_spacing
from permway.ballast.depth.sections import BayResult, SectionResult, StripSource, measure_section, split_track
from permway.ballast.depth.shoulders import NO_SHOULDERS
from permway.ballast.depth.strip import CELL_M
from permway.survey.ballast_records import BaySurface, StripTile
from permway.survey.records import Notice, StoredImage
from permway.survey.runner import Run


@dataclass(frozen=True)
class BayCoverage:
    """What only the source knows about a bay."""

    first_frame: int | None = None  # as in `BaySurface`
    last_frame: int | None = None
    unknown_reason: str = ""  # overrides what the strip shows
    is_estimated: bool = False
    radius_m: float | None = None  # as in `BaySurface`


def measure_strip(
    source: StripSource, rows: range, gauge_m: float, get_coverage: Callable[[BayResult], BayCoverage], run: Run
) -> Iterator[StripTile | StoredImage | BaySurface | Notice]:
    """Yield the records of `rows` by rising position."""
    tile_numbers, bay_ids = count(1), count(1)
    irregular_positions_m = []
    for section in run.map("bays", measure_section, split_track(rows, gauge_m, source, run), SectionResult):
        for tile in section.tiles:
            name = f"strip-{next(tile_numbers)}"
            yield StoredImage(f"{name}.jpg", tile.colour_jpeg)
            yield StoredImage(f"{name}-drop.png", tile.drop_png)
            yield StripTile(tile.start_m, tile.end_m, source.column_count * CELL_M, f"{name}.jpg", f"{name}-drop.png")

        images = []  # follow the surfaces, since the store batches consecutive records of one type
        for bay, is_irregular in zip(section.bays, flag_irregular_spacing(section.bays).tolist(), strict=True):
            bay_id, coverage = next(bay_ids), get_coverage(bay)
            irregular_positions_m += [(bay.start_m + bay.end_m) / 2] * is_irregular
            images.append(StoredImage(f"bay-{bay_id}.jpg", bay.colour_jpeg))
            shoulders = NO_SHOULDERS if coverage.unknown_reason else bay.shoulders
            yield BaySurface(
                id=bay_id,
                start_m=bay.start_m,
                end_m=bay.end_m,
                width_m=gauge_m - 2 * RAIL_MARGIN_M,
                cell_m=CELL_M,
                drop_mm=bay.drop_npy,
                first_frame=coverage.first_frame,
                last_frame=coverage.last_frame,
                unknown_reason=coverage.unknown_reason or bay.unknown_reason,
                heaped=bay.is_heaped and not coverage.unknown_reason,
                estimated=is_irregular or coverage.is_estimated,
                image_name=images[-1].name,
                drop_uncertainty_mm=None if math.isnan(bay.uncertainty_mm) else round(bay.uncertainty_mm, 1),
                sleeper_ends_m=shoulders.ends_m,
                shoulder_profiles=shoulders.profiles_npy,
                radius_m=coverage.radius_m,
            )
        yield from images
    if irregular_positions_m:
        yield create_spacing_notice(irregular_positions_m)


def load_drop_grid(surface: BaySurface) -> np.ndarray:
    """Return millimetres below the sleepers' tops, (rows along, columns left to right); NaN where unobserved."""
    return np.load(io.BytesIO(surface.drop_mm)).astype(np.float32)
