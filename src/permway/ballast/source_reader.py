"""Reads one survey's records for a combined survey: under the common rules, and facing rising chainage."""

import io
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Literal

import cv2
import numpy as np

from permway.ballast.judging import rejudge_bays
from permway.ballast.placement import PlacedBay, build_axis_scale
from permway.ballast.rules import Rules
from permway.ballast.work_sites import read_stored_rules
from permway.survey.ballast_records import Bay, BaySurface, StripTile
from permway.survey.frame_records import FrameVerdict
from permway.survey.records import StoredImage
from permway.survey.runner import CPU_COUNT
from permway.survey.sides import face_rising_chainage, mirror_columns, reverse_json_list
from permway.survey.sources import ImageCopier, SourceSurvey
from permway.survey.store import Columns, Store, encode_columns

JPEG_QUALITY = 85  # above the originals', so that encoding again loses little
NPY_PREFIX_LENGTH = 10  # bytes before the text of the header, which ends with a newline


class SourceReader:
    def __init__(self, source: SourceSurvey, rules: Rules) -> None:
        self._cleanup = ExitStack()
        self.store: Store = self._cleanup.enter_context(source.open_store())
        self._executor = self._cleanup.enter_context(ThreadPoolExecutor(CPU_COUNT))  # for images
        self._rules = rules
        self.has_other_rules = replace(read_stored_rules(self.store), yolo_sam2=rules.yolo_sam2) != rules

    def close(self) -> None:
        self._cleanup.close()

    def read_bay(self, bay_id: int, *, is_reversed: bool = False) -> Bay:
        bay = self._judged_by_id[bay_id] if self.has_other_rules else self.store.read(Bay, id=bay_id)[0]
        return face_rising_chainage(replace(bay, is_mirrored=is_reversed)) if is_reversed or bay.is_mirrored else bay

    def read_bays(self, bays: Sequence[PlacedBay]) -> Columns:
        """Return the `Bay` of each of these, which all face one way."""
        ids = [bay.id for bay in bays]
        if self.has_other_rules:
            columns = encode_columns(Bay, (self._judged_by_id[bay_id] for bay_id in ids))
        else:
            columns = self.store.read_columns(Bay, ids)
        return (mirror_columns(Bay, columns) if bays[0].is_reversed else columns) | {"is_mirrored": [0] * len(ids)}

    def copy_surfaces(self, bays: Sequence[PlacedBay], combined: Columns, images: ImageCopier) -> Columns:
        """Return the surfaces of `bays`, as those of the `combined` survey's bays. That survey stores no frames."""
        surfaces, is_reversed = self.store.read_columns(BaySurface, [bay.id for bay in bays]), bays[0].is_reversed
        half_lengths_m, names = np.subtract(surfaces["end_m"], surfaces["start_m"]) / 2, surfaces["image_name"]
        return (_reverse_surfaces(surfaces) if is_reversed else surfaces) | {
            **{name: combined[name] for name in ("id", "first_frame", "last_frame")},
            "start_m": (combined["position_m"] - half_lengths_m).tolist(),
            "end_m": (combined["position_m"] + half_lengths_m).tolist(),
            "image_name": self._copy_images(names, (0, 1), is_reversed, images),
        }

    def copy_stretch(
        self, bays: Sequence[PlacedBay], origin_m: float, images: ImageCopier
    ) -> Iterator[StripTile | FrameVerdict]:
        """Yield the records that lie along these consecutive `bays`, at positions measured from `origin_m`."""
        scale = build_axis_scale(bays)
        first, last = (bays[0], bays[-1])[:: scale.direction]
        start_m, end_m = first.own_position_m - first.length_m / 2, last.own_position_m + last.length_m / 2
        for tile in self._tiles[:: scale.direction]:
            if tile.start_m < end_m and tile.end_m > start_m:
                ends_m = np.array([max(tile.start_m, start_m), min(tile.end_m, end_m)])
                fractions = tuple((ends_m - tile.start_m) / (tile.end_m - tile.start_m))
                names = self._copy_images([tile.image_name, tile.drop_image_name], fractions, first.is_reversed, images)
                new_start_m, new_end_m = sorted((scale.to_chainage_m(ends_m) - origin_m).round(3).tolist())
                yield StripTile(new_start_m, new_end_m, tile.width_m, *names)
        for verdict in self._frame_verdicts:
            if verdict.position_m is not None and start_m <= verdict.position_m < end_m:
                yield replace(verdict, position_m=float(scale.to_chainage_m(verdict.position_m)) - origin_m)

    @cached_property
    def _judged_by_id(self) -> dict[int, Bay]:
        return {bay.id: bay for bay in rejudge_bays(self.store, self._rules)}

    @cached_property
    def _tiles(self) -> list[StripTile]:
        return self.store.read(StripTile)

    @cached_property
    def _frame_verdicts(self) -> list[FrameVerdict]:
        return self.store.read(FrameVerdict)

    def _copy_images(
        self, names: Sequence[str], fractions: tuple[float, ...], is_reversed: bool, images: ImageCopier
    ) -> list[str]:
        data_by_name = dict(self.store.stream_fields(StoredImage, "name", "data", name=names))
        files = [data_by_name.get(name) for name in names]
        if is_reversed or fractions != (0, 1):
            files = list(self._executor.map(partial(_crop_image, fractions, is_reversed), names, files))
        return images.add_images(names, files)


def _crop_image(fractions: tuple[float, ...], is_reversed: bool, name: str, data: bytes | None) -> bytes | None:
    """Keep the columns between these two `fractions` of its width. Position rises from left to right."""
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED) if data else None
    if image is None:
        return None
    start, stop = (round(fraction * image.shape[1]) for fraction in fractions)
    start = min(start, image.shape[1] - 1)
    image = image[:, start : max(stop, start + 1)]
    suffix, options = (".png", []) if name.endswith(".png") else (".jpg", [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    return cv2.imencode(suffix, cv2.flip(image, -1) if is_reversed else image, options)[1].tobytes()


def _reverse_surfaces(surfaces: Columns) -> Columns:
    return surfaces | {
        "drop_mm": [_flip_array(npy, axes=(0, 1)) for npy in surfaces["drop_mm"]],
        "sleeper_ends_m": list(map(reverse_json_list, surfaces["sleeper_ends_m"])),
        "shoulder_profiles": [npy and _flip_array(npy, axes=(0,)) for npy in surfaces["shoulder_profiles"]],
        "radius_m": [radius_m and -radius_m for radius_m in surfaces["radius_m"]],
    }


def _flip_array(npy: bytes, axes: tuple[int, ...]) -> bytes:
    header = npy[: npy.index(b"\n", NPY_PREFIX_LENGTH) + 1]
    shape, is_fortran_order, dtype = _parse_npy_header(header)
    order: Literal["C", "F"] = "F" if is_fortran_order else "C"
    array = np.frombuffer(npy, dtype, offset=len(header)).reshape(shape, order=order)
    return header + np.flip(array, axes).tobytes(order)


@lru_cache
def _parse_npy_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    """That is most of the time of `np.load`, and a survey's grids have few shapes."""
    np.lib.format.read_magic(file := io.BytesIO(header))
    return np.lib.format.read_array_header_1_0(file)
