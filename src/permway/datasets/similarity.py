"""Finds photos of the same scene: near-duplicates, and neighbours in position or in sequence."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path
from statistics import median

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from permway.datasets.split_names import parse_split_name
from permway.errors import InputError
from permway.files.degrees import convert_sexagesimal
from permway.files.images import open_with_pillow, read_photo, resize_image
from permway.progress import Progress, ProgressCallback, ignore_progress
from permway.survey.runner import CPU_COUNT

type IndexPair = tuple[int, int]  # two indices into a list of photos

NEIGHBOUR_RADIUS_M = 60.0  # about the footprint of a drone's photo
MAX_NEIGHBOURS = 8  # per photo, which is enough to connect a cluster of any size
# Heuristics:
MIN_DUPLICATE_CORRELATION = 0.9  # of two photos' DCT coefficients
DCT_SIMILARITY_WEIGHT = 0.2  # relative to the colour histogram's, when ranking photos in a sequence
MAX_GAP_RATIO = 3  # between consecutive photo numbers, relative to the sequence's median gap
MIN_GAPS_FOR_MEDIAN = 5

_THUMBNAIL_PX = 32
_DCT_SIZE = 10  # lowest frequencies kept on each axis
_HISTOGRAM_BINS = 8  # per channel
_BLOCK_ROWS = 256  # of the correlation matrix, to bound its memory
_EARTH_RADIUS_M = 6_371_000
_ROBOFLOW_SUFFIX = re.compile(r"\.rf\.[0-9a-f]+$")  # of each augmented copy of one photo


@dataclass(frozen=True)
class ImageDescriptor:
    path: Path
    dct: NDArray[np.float32]  # (10, 10) low-frequency coefficients of the grey image, with unit norm
    histogram: NDArray[np.float32]  # (512,) square roots of the colour frequencies, with unit norm
    position_m: tuple[float, float, float] | None  # Earth-centred
    error: InputError | None = None  # if the photo is unreadable; the arrays are then zero


def compute_descriptors(paths: Sequence[Path], progress: ProgressCallback = ignore_progress) -> list[ImageDescriptor]:
    descriptors = []
    with ThreadPoolExecutor(CPU_COUNT) as executor:
        for descriptor in executor.map(_compute_descriptor, paths, buffersize=4 * CPU_COUNT):
            descriptors.append(descriptor)
            progress(Progress("Comparing photos", len(descriptors) / len(paths)))
    return descriptors


def find_duplicates(descriptors: Sequence[ImageDescriptor]) -> list[IndexPair]:
    """Return the pairs that are one image, resized, brightened, mirrored or rotated, the most similar first."""
    if not descriptors:
        return []
    coefficients = np.array([descriptor.dct for descriptor in descriptors])
    similarities: dict[IndexPair, float] = {}
    for variant in _iter_orientations(coefficients):
        for pair, correlation in _iter_correlated_pairs(variant, coefficients):
            similarities[pair] = max(similarities.get(pair, 0), correlation)
    indices_by_original = defaultdict(list)
    for index, descriptor in enumerate(descriptors):
        if _ROBOFLOW_SUFFIX.search(descriptor.path.stem):
            indices_by_original[_ROBOFLOW_SUFFIX.sub("", descriptor.path.stem)].append(index)
    similarities |= {pair: 1.0 for indices in indices_by_original.values() for pair in pairwise(indices)}
    # Track looks much the same everywhere, so a known distance overrides the similarity.
    pairs = [pair for pair in similarities if not _is_distant(descriptors[pair[0]], descriptors[pair[1]])]
    return sorted(pairs, key=lambda pair: (-similarities[pair], pair))


def find_neighbours(descriptors: Sequence[ImageDescriptor]) -> list[IndexPair]:
    """Return nearby pairs, the nearest first; then consecutive pairs that lack positions, the most similar first."""

    def compute_similarity(pair: IndexPair) -> float:
        first, second = descriptors[pair[0]], descriptors[pair[1]]
        similarity = first.histogram @ second.histogram + DCT_SIMILARITY_WEIGHT * (first.dct * second.dct).sum()
        return round(float(similarity), 4)

    consecutive_pairs = [
        pair for pair in _find_consecutive_pairs(descriptors) if not all(descriptors[i].position_m for i in pair)
    ]
    return _find_nearby_pairs(descriptors) + sorted(consecutive_pairs, key=compute_similarity, reverse=True)


def _iter_orientations(coefficients: NDArray[np.float32]) -> Iterator[NDArray[np.float32]]:
    """Yield the (n, 10, 10) DCT coefficients of the images in each of their 8 rotations and reflections."""
    signs = (-1) ** np.arange(_DCT_SIZE, dtype=np.float32)  # Mirroring negates the odd frequencies.
    reflections = (np.ones_like(signs), signs, signs[:, None], signs * signs[:, None])
    for transposed, reflection in product((coefficients, coefficients.swapaxes(1, 2)), reflections):
        yield transposed * reflection


def _iter_correlated_pairs(
    queries: NDArray[np.float32], references: NDArray[np.float32]
) -> Iterator[tuple[IndexPair, float]]:
    """Yield ((reference index, query index), correlation) for each query's best matches among the earlier images.

    Both arrays hold (n, 10, 10) DCT coefficients of the same n images.
    """
    queries, references = queries.reshape(len(queries), -1), references.reshape(len(references), -1)
    for start in range(0, len(queries), _BLOCK_ROWS):
        stop = start + _BLOCK_ROWS
        correlations = queries[start:stop] @ references[:stop].T
        correlations[:, start:] = np.tril(correlations[:, start:], -1)
        is_match = correlations > MIN_DUPLICATE_CORRELATION
        for row in np.flatnonzero(is_match.any(axis=1)):
            columns = np.flatnonzero(is_match[row])
            order = np.argsort(-correlations[row, columns], kind="stable")
            for column in columns[order[:MAX_NEIGHBOURS]]:
                yield (int(column), int(start + row)), round(float(correlations[row, column]), 3)


def _is_distant(first: ImageDescriptor, second: ImageDescriptor) -> bool:
    if first.position_m is None or second.position_m is None:
        return False
    return math.dist(first.position_m, second.position_m) > NEIGHBOUR_RADIUS_M


def _find_nearby_pairs(descriptors: Sequence[ImageDescriptor]) -> list[IndexPair]:
    from scipy.spatial import KDTree

    indices = [index for index, descriptor in enumerate(descriptors) if descriptor.position_m]
    if not indices:
        return []
    positions_m = np.array([descriptors[index].position_m for index in indices])
    distances_m, neighbours = KDTree(positions_m).query(
        positions_m, k=MAX_NEIGHBOURS + 1, distance_upper_bound=NEIGHBOUR_RADIUS_M
    )
    edges = [
        (distances_m[row, rank], (indices[row], indices[neighbours[row, rank]]))
        for row, rank in np.argwhere(np.isfinite(distances_m))
    ]
    return [pair for _, pair in sorted(edges)]


def _find_consecutive_pairs(descriptors: Sequence[ImageDescriptor]) -> list[IndexPair]:
    """Pair photos by the last number in their names, where the names differ only in that and in a time stamp."""
    sequences = defaultdict(list)
    for index, descriptor in enumerate(descriptors):
        stem = re.sub(r"\d{14}_", "", _ROBOFLOW_SUFFIX.sub("", descriptor.path.stem))
        directory = tuple(name for name in descriptor.path.parent.parts if not parse_split_name(name))
        if match := re.search(r"(?<!\d)(\d+)\D*$", stem):
            sequences[directory, stem[: match.start()]].append((int(match[1]), index))
    pairs = []
    for sequence in sequences.values():
        numbers, indices = zip(*sorted(sequence), strict=True)
        gaps = [second - first for first, second in pairwise(numbers)]
        # Users label only part of a sequence, and video frames may be numbered in tens.
        median_gap = max(1, median(gaps)) if len(gaps) >= MIN_GAPS_FOR_MEDIAN else 1
        pairs += [pair for pair, gap in zip(pairwise(indices), gaps, strict=True) if gap <= MAX_GAP_RATIO * median_gap]
    return pairs


def _compute_descriptor(path: Path) -> ImageDescriptor:
    try:
        image = read_photo(path, min_long_side=2 * _THUMBNAIL_PX)
    except InputError as error:
        dct, histogram = np.zeros((_DCT_SIZE, _DCT_SIZE), np.float32), np.zeros(_HISTOGRAM_BINS**3, np.float32)
        return ImageDescriptor(path, dct, histogram, None, error)
    thumbnail = resize_image(image, _THUMBNAIL_PX, _THUMBNAIL_PX)
    grey = cv2.cvtColor(thumbnail, cv2.COLOR_BGR2GRAY).astype(np.float32)
    # Without weighting by frequency, all photos with sky at the top would correlate.
    frequencies = np.arange(_DCT_SIZE)
    dct = cv2.dct(grey)[:_DCT_SIZE, :_DCT_SIZE] * np.hypot(frequencies, frequencies[:, None]).astype(np.float32)
    pixel_counts = cv2.calcHist([thumbnail], [0, 1, 2], None, [_HISTOGRAM_BINS] * 3, [0, 256] * 3)
    histogram = np.sqrt(pixel_counts.ravel() / _THUMBNAIL_PX**2)
    return ImageDescriptor(path, dct / max(np.linalg.norm(dct), 1), histogram, _read_position_m(path))


def _read_position_m(path: Path) -> tuple[float, float, float] | None:
    """Return the GPS position on a sphere. The hemisphere is ignored, since it does not affect which are nearby."""
    try:
        with open_with_pillow(path) as image:
            gps = Image.Image.getexif(image).get_ifd(ExifTags.IFD.GPSInfo)
        latitude = math.radians(convert_sexagesimal(map(float, gps[ExifTags.GPS.GPSLatitude])))
        longitude = math.radians(convert_sexagesimal(map(float, gps[ExifTags.GPS.GPSLongitude])))
    except Exception:  # Pillow raises many types on corrupt tags, and the position is optional.
        return None
    if not math.isfinite(latitude + longitude) or latitude == longitude == 0:
        return None
    radius_m = _EARTH_RADIUS_M * math.cos(latitude)
    return radius_m * math.cos(longitude), radius_m * math.sin(longitude), _EARTH_RADIUS_M * math.sin(latitude)
