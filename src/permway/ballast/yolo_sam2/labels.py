"""Automatic labels: the bays of a depth survey, projected as boxes onto the frames that they came from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from permway.ballast.depth import to_pixels, to_track
from permway.ballast.judging import open_ballast_store
from permway.ballast.recording import Intrinsics, Recording
from permway.datasets import Dataset, LabelledPhoto, write_dataset
from permway.detection.boxes import Boxes
from permway.errors import InputError
from permway.survey.ballast_records import Bay, BaySurface, FramePosition
from permway.survey.directories import open_work_directory
from permway.survey.store import Store

CLASSES = ("sufficient", "insufficient")
MIN_VISIBLE_FRACTION = 0.3  # of a bay's area, for it to get a box; as in the simulator's labels
MAX_UNLISTED_LENGTH_M = 0.35  # wider than a sleeper: a longer gap shows a bay that the survey does not list
MIN_FRAME_SPACING_M = 0.1  # closer frames are near-duplicates
TRAINING_FRACTION = 0.8  # the conventional split


class TrackInterval(NamedTuple):
    start_m: float
    end_m: float


class _LabelledFrame(NamedTuple):
    frame_index: int
    boxes: Boxes
    footprint: TrackInterval
    split: str = "train"


@dataclass(frozen=True)
class LabelExport:
    directory: Path
    dataset: Dataset


class BayOutlines:
    """A survey's bays as rectangles on the track, with their verdicts after any review."""

    def __init__(self, store: Store) -> None:
        self._verdicts = np.array([bay.verdict for bay in store.stream(Bay)], np.str_)
        extents_m = [(surface.start_m, surface.end_m, surface.width_m) for surface in store.stream(BaySurface)]
        self._starts_m, self._ends_m, self._widths_m = np.reshape(extents_m, (-1, 3)).T

    def project_boxes(self, position: FramePosition, intrinsics: Intrinsics) -> Boxes:
        """Return the upright box around the visible part of each bay, labelled with its verdict."""
        if not position.homography:
            return Boxes.from_arrays()
        image_bounds = shapely.box(0, 0, intrinsics.width, intrinsics.height)
        xyxy, verdicts = [], []
        for index in self._find_bays(compute_footprint(position, intrinsics)):
            start_m, end_m, half_m = self._starts_m[index], self._ends_m[index], self._widths_m[index] / 2
            corners_m = np.array([[start_m, -half_m], [start_m, half_m], [end_m, half_m], [end_m, -half_m]])
            outline = shapely.MultiPoint(to_pixels(position, corners_m)).convex_hull
            visible_part = outline & image_bounds
            if visible_part.area > MIN_VISIBLE_FRACTION * outline.area:
                xyxy.append(visible_part.bounds)
                verdicts.append(self._verdicts[index])
        return Boxes.from_arrays(xyxy, verdicts)

    def is_fully_listed(self, interval: TrackInterval) -> bool:
        """Whether `interval` holds nothing but listed bays and their sleepers."""
        indices = self._find_bays(interval)
        gap_starts_m = np.append(interval.start_m, self._ends_m[indices])
        gap_ends_m = np.append(self._starts_m[indices], interval.end_m)
        return bool((gap_ends_m - gap_starts_m).max() < MAX_UNLISTED_LENGTH_M)

    def _find_bays(self, interval: TrackInterval) -> range:
        return range(np.searchsorted(self._ends_m, interval.start_m), np.searchsorted(self._starts_m, interval.end_m))


def compute_footprint(position: FramePosition, intrinsics: Intrinsics) -> TrackInterval:
    """Return the extent along the track of the midpoints of the image's edges."""
    midpoints_px = np.array([[0.5, 0], [0.5, 1], [0, 0.5], [1, 0.5]]) * (intrinsics.width, intrinsics.height)
    along_m = to_track(position, midpoints_px)[:, 0]
    return TrackInterval(along_m.min(), along_m.max())


def export_labels(survey_path: Path, recording: Recording, output_directory: Path) -> LabelExport:
    """Write a YOLO data set into a new, dated directory in `output_directory`."""
    with open_ballast_store(survey_path, parameter="survey") as store:
        surveyed_frames = [(position.frame_number, position.time_s) for position in store.stream(FramePosition)]
        if surveyed_frames != [(entry.number, entry.time_s) for entry in recording.entries]:
            raise InputError(
                f"its frames are not those of {survey_path}. Give the recording that was surveyed.",
                path=recording.path,
                parameter="recording",
            )
        with open_work_directory(output_directory, "labels", [store.path, *recording.files], None) as work_directory:
            frames = _select_frames(store.stream(FramePosition), BayOutlines(store), recording.intrinsics)
            photos = tuple(_save_frames(_split_frames(frames), recording, work_directory.scratch_directory))
            if not photos:
                raise InputError(
                    "no colour frame shows only bays with a verdict. Survey more track.",
                    path=survey_path,
                    parameter="survey",
                )
            dataset = Dataset(CLASSES, photos)
            write_dataset(dataset, "yolo", work_directory.path)
    return LabelExport(work_directory.path, dataset)


def _select_frames(
    positions: Iterable[FramePosition], outlines: BayOutlines, intrinsics: Intrinsics
) -> list[_LabelledFrame]:
    """Exclude a frame that shows a bay with no verdict, which training would take for background."""
    frame_by_bin: dict[int, _LabelledFrame] = {}
    for position in positions:
        bin_index = round(position.position_m / MIN_FRAME_SPACING_M)
        if bin_index in frame_by_bin or not (boxes := outlines.project_boxes(position, intrinsics)):
            continue
        footprint = compute_footprint(position, intrinsics)
        if set(boxes.labels) <= set(CLASSES) and outlines.is_fully_listed(footprint):
            frame_by_bin[bin_index] = _LabelledFrame(position.frame_index, boxes, footprint)
    return [frame_by_bin[bin_index] for bin_index in sorted(frame_by_bin)]


def _split_frames(frames: list[_LabelledFrame]) -> list[_LabelledFrame]:
    """The far end of the track is the validation split, and no training frame overlaps it."""
    validation = frames[round(TRAINING_FRACTION * len(frames)) :]
    boundary_m = min((frame.footprint.start_m for frame in validation), default=np.inf)
    training = [frame for frame in frames if frame.footprint.end_m < boundary_m]
    if not training:
        return validation
    return training + [frame._replace(split="val") for frame in validation]


def _save_frames(frames: Iterable[_LabelledFrame], recording: Recording, directory: Path) -> Iterator[LabelledPhoto]:
    width, height = recording.intrinsics.width, recording.intrinsics.height
    for frame in frames:
        colour_bgr = recording.read_frame(frame.frame_index).colour_bgr
        if colour_bgr is not None:
            entry = recording.get_entry(frame.frame_index)
            path = directory / f"{entry.source.path.stem}-{entry.number:06}.jpg"
            path.write_bytes(cv2.imencode(".jpg", colour_bgr)[1].data)
            yield LabelledPhoto(path, width, height, frame.boxes, frame.split)
