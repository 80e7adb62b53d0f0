"""Sorts a cloud's points into square buckets on disk, so that each is decompressed once, whatever their order.

A stored point is three 32-bit words: x and y in millimetres modulo 65,536; z in millimetres; and the bytes blue, green,
red and logarithmic intensity. A bucket's key packs its column and row.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
from laspy import ScaleAwarePointRecord

from permway.ballast.cloud.coordinates import CloudCrs
from permway.ballast.cloud.files import Cloud, read_points
from permway.files.atomic import write_atomically
from permway.files.semaphore import WeightedSemaphore
from permway.survey.runner import Run

BUCKET_BITS = 12
BUCKET_M = (1 << BUCKET_BITS) / 1000
CHUNK_POINT_COUNT = 1_000_000  # a multiple of the 50,000 that LAZ compresses together by default
_POINT_BYTES = 12
_ROW_BITS = 32
_HASH_FACTORS = np.array([0x9E3779B1, 0x85EBCA77], np.uint32)  # xxHash's first two primes
_INTENSITY_LEVELS = np.minimum(16 * np.log2(1 + np.arange(1 << 16)), 255).astype(np.uint8)
_COLOUR_SAMPLE_STRIDE = 64

_loaded_points = WeightedSemaphore(6_000_000)  # across threads; each point takes about 100 bytes while it is processed


@dataclass(frozen=True)
class Points:
    """Each array is (points,) unless stated."""

    x_mm: np.ndarray  # uint16, from the origin that was requested
    y_mm: np.ndarray
    z_mm: np.ndarray  # int32
    colours: np.ndarray  # uint32: the packed bytes


@dataclass(frozen=True)
class BucketTable:
    """The buckets of one chunk, in their order in its file."""

    keys: np.ndarray
    counts: np.ndarray
    has_colour: bool
    intensity_histogram: np.ndarray  # (256,), of a sample


@dataclass(frozen=True)
class BucketIndex:
    """Where each bucket's points are stored. The arrays have an item for each bucket of each chunk, sorted by key."""

    directory: Path
    keys: np.ndarray
    ranges: np.ndarray  # (items, 3): the chunk's index, and the index and count of the points in its file
    has_colour: bool
    intensity_histogram: np.ndarray

    def select_buckets(self, keys: np.ndarray) -> BucketIndex:
        """`keys` are sorted and unique."""
        starts, stops = (np.searchsorted(self.keys, keys, side) for side in ("left", "right"))
        counts = stops - starts
        items = np.repeat(stops - counts.cumsum(), counts) + np.arange(counts.sum())
        return replace(self, keys=self.keys[items], ranges=self.ranges[items])

    def count_points(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the unique keys and the number of points in each."""
        keys, inverse = np.unique(self.keys, return_inverse=True)
        return keys, np.bincount(inverse, self.ranges[:, 2], len(keys))

    def process_points[Result](
        self, function: Callable[[Points], Result], origin_mm: np.ndarray, max_bucket_count: int
    ) -> Result:
        """Call `function` on every bucket's points, thinned to about `max_bucket_count`, once there is memory for them.

        All must lie within 65 m of `origin_mm`.
        """
        keys, counts = self.count_points()
        with _loaded_points.acquire(int(np.minimum(counts, max_bucket_count).sum())):
            return function(self._read_points(origin_mm, max_bucket_count / counts[np.searchsorted(keys, self.keys)]))

    def _read_points(self, origin_mm: np.ndarray, fractions: np.ndarray) -> Points:
        parts = [np.empty((0, 3), np.uint32)]
        for chunk_index, ranges in groupby(
            sorted(zip(self.ranges.tolist(), fractions.tolist(), strict=True)), key=lambda item: item[0][0]
        ):
            with _get_chunk_path(self.directory, chunk_index).open("rb") as file:
                for (_, start, count), fraction in ranges:
                    file.seek(start * _POINT_BYTES)
                    words = np.frombuffer(file.read(count * _POINT_BYTES), np.uint32).reshape(count, 3)
                    parts.append(words if fraction >= 1 else _thin_points(words, fraction))
        words = np.concatenate(parts)
        x_mm, y_mm = (words.view(np.uint16)[:, axis] - np.uint16(origin_mm[axis] % (1 << 16)) for axis in (0, 1))
        return Points(x_mm, y_mm, words[:, 1].astype(np.int32), words[:, 2])


def pack_keys(columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return (columns.astype(np.int64) << _ROW_BITS) + rows + (1 << _ROW_BITS - 1)


def unpack_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return keys >> _ROW_BITS, (keys & (1 << _ROW_BITS) - 1) - (1 << _ROW_BITS - 1)


def sort_cloud(cloud: Cloud, run: Run) -> BucketIndex:
    ranges = [(file, start) for file in cloud.files for start in range(0, file.point_count, CHUNK_POINT_COUNT)]
    chunks = [
        (file.path, start, _get_chunk_path(run.scratch_directory, index)) for index, (file, start) in enumerate(ranges)
    ]
    return _build_index(run.scratch_directory, run.map("points", partial(_sort_chunk, cloud.crs), chunks, BucketTable))


def _get_chunk_path(directory: Path, chunk_index: int) -> Path:
    return directory / f"points-{chunk_index}.bin"


def _build_index(directory: Path, tables: Iterable[BucketTable]) -> BucketIndex:
    keys, ranges, has_colour, histogram = [], [], False, np.zeros(256, np.int64)
    for chunk_index, table in enumerate(tables):
        keys.append(table.keys)
        starts = table.counts.cumsum() - table.counts
        ranges.append(np.column_stack([np.full_like(starts, chunk_index), starts, table.counts]).astype(np.int32))
        has_colour |= table.has_colour
        histogram += table.intensity_histogram
    order = np.concatenate(keys).argsort(kind="stable")
    return BucketIndex(directory, np.concatenate(keys)[order], np.concatenate(ranges)[order], has_colour, histogram)


def _sort_chunk(crs: CloudCrs, chunk: tuple[Path, int, Path]) -> BucketTable:
    path, start, output_path = chunk
    with _loaded_points.acquire(CHUNK_POINT_COUNT):
        return _write_buckets(read_points(path, start, CHUNK_POINT_COUNT), crs, output_path)


def _write_buckets(points: ScaleAwarePointRecord, crs: CloudCrs, output_path: Path) -> BucketTable:
    x_mm, y_mm = (_to_millimetres(metres) for metres in crs.to_metres(np.array(points.x), np.array(points.y)))
    words = np.zeros((len(points), 3), np.uint32)
    words.view(np.uint16)[:, 0], words.view(np.uint16)[:, 1] = x_mm, y_mm
    words[:, 1] = _to_millimetres(np.array(points.z) * crs.vertical_unit_m)
    colours = words.view(np.uint8)[:, 8:]
    has_colour = _copy_colours(points.array, colours)

    columns, rows = x_mm >> BUCKET_BITS, y_mm >> BUCKET_BITS
    local_keys = (columns - columns.min()) * (np.ptp(rows) + 1) + (rows - rows.min())
    local_keys = local_keys.astype(np.min_scalar_type(local_keys.max()))  # NumPy sorts 16 bits by radix
    order = local_keys.argsort(kind="stable")
    starts = np.r_[0, 1 + np.flatnonzero(np.diff(local_keys[order]))]
    with write_atomically(output_path) as temporary_path:
        temporary_path.write_bytes(words.take(order, axis=0).data)
    keys = pack_keys(columns[order[starts]], rows[order[starts]])
    histogram = np.bincount(colours[::_COLOUR_SAMPLE_STRIDE, 3], minlength=256)
    return BucketTable(keys, np.diff(starts, append=len(order)), has_colour, histogram)


def _to_millimetres(metres: np.ndarray) -> np.ndarray:
    metres *= 1000
    return np.rint(metres, out=metres).astype(np.int64)


def _copy_colours(records: np.ndarray, colours: np.ndarray) -> bool:
    """Fill `colours`, (points, 4), and return whether the points have red, green and blue that vary."""
    colours[:, 3] = _INTENSITY_LEVELS[records["intensity"]]
    if "green" not in (records.dtype.names or ()) or not np.ptp(sample := records["green"][::_COLOUR_SAMPLE_STRIDE]):
        return False
    shift = 8 * int(sample.max() > 255)  # the specification requires 16 bits, but some programs write 8
    for channel, name in enumerate(("blue", "green", "red")):
        colours[:, channel] = records[name] >> shift
    return True


def _thin_points(words: np.ndarray, fraction: float) -> np.ndarray:
    """Select by a hash of the coordinates. A stride would alias with a scanner's profiles, and depend on the order."""
    hashes = words[:, 0] * _HASH_FACTORS[0] + words[:, 1]
    return words.compress((hashes ^ hashes >> 15) * _HASH_FACTORS[1] < int(fraction * (1 << 32)), axis=0)
