"""Ballast surveys built from synthetic surfaces, with no recording."""

import io

import numpy as np

from permway.ballast.depth.shoulders import Cover
from permway.ballast.judging import build_track_record, write_located_bays
from permway.ballast.locator import BayLocator
from permway.ballast.rules import read_rules
from permway.ballast.settings import LocationSettings
from permway.survey.ballast_records import BaySurface, FramePosition
from permway.survey.records import SurveyMetadata
from permway.survey.store import Store

DATE_S = 1_790_000_000  # 2026-09-21 14:13:20 UTC
CRIB_SHAPE = (40, 125)  # cells of 1 cm: half a square metre


def create_surface(drop_mm, bay_id=1, centre_m=0.0, spacing_m=0.7, **fields):
    grid = io.BytesIO()
    np.save(grid, np.broadcast_to(drop_mm, CRIB_SHAPE).astype(np.float16))
    half_length_m = spacing_m / 2 - 0.13
    return BaySurface(
        bay_id, centre_m - half_length_m, centre_m + half_length_m, 1.25, 0.01, grid.getvalue(), 0, 1, **fields
    )


def create_shoulders(*crests_mm):
    """Return a surface's fields for a left and a right shoulder with level tops of these widths. None is unseen."""
    drops_mm = np.clip((np.arange(5, 1200, 10) - np.array(crests_mm, float)[:, None]) / 1.5, 0, 600)
    covers = np.where(np.isnan(drops_mm), Cover.UNOBSERVED, Cover.BALLAST)
    np.save(profiles := io.BytesIO(), np.stack([drops_mm, covers], axis=1).astype(np.float16))
    return {"sleeper_ends_m": (1.25, 1.25), "shoulder_profiles": profiles.getvalue()}


def create_survey(directory, drops_mm, sleepers_m=None, captured="", track="", surface_fields=None):
    """Sleepers are 0.7 m apart by default. The frames, numbered from 1, are 1 m and 1 s apart."""
    sleepers_m = 0.7 * np.arange(len(drops_mm) + 1) - 0.35 if sleepers_m is None else sleepers_m
    centres_m, spacings_m = (sleepers_m[1:] + sleepers_m[:-1]) / 2, np.diff(sleepers_m)
    frames = [
        FramePosition(index, DATE_S + index, float(index), False, frame_number=index + 1)
        for index in range(int(centres_m[-1]) + 2)
    ]
    surface_fields = surface_fields or [{}] * len(drops_mm)
    directory.mkdir()
    with Store.create(
        directory, SurveyMetadata("ballast", "Line 9", "2026-09-21T16:00:00+02:00", "0", captured, track)
    ) as store:
        store.write([build_track_record("Line 9", 1435, read_rules()), *frames])
        store.write(
            create_surface(drop_mm, index + 1, centres_m[index], spacings_m[index], **surface_fields[index])
            for index, drop_mm in enumerate(drops_mm)
        )
        locator = BayLocator(
            LocationSettings(), [frame.frame_number for frame in frames], [frame.time_s for frame in frames]
        )
        write_located_bays(store, read_rules(), locator)
    return directory
