"""Data augmentation: mosaics of object-centred tiles, affine transforms, colour jitter and mixup.

Most of a survey photo is background. A mosaic spends its pixels on objects instead: each gets a tile that suits its
size, and rare classes are oversampled.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from permway.detection.model import PADDING_COLOR
from permway.files.images import ImageArray

# Hyperparameters. None was tuned on real photos of lineside assets. A factor f varies a value from 1/f to f.
MAX_SCALE_FACTOR = 2.2
MAX_STRETCH_FACTOR = 1.2
MAX_TILT_RAD = 0.4
SUPERELLIPSE_EXPONENT = 1.7  # of an object's assumed outline: 1 rotates its box as a rectangle, 2 as an ellipse

SATURATION_RANGE = (0.4, 1.5)
CHANNEL_MIXING_SIGMA = 0.12
CHANNEL_GAIN_RANGE = (0.94, 1.06)
MAX_GAMMA_FACTOR = 1.6
MAX_EXPOSURE_FACTOR = 1.3
MAX_BRIGHTNESS_OFFSET = 0.1
BLUR_PROBABILITY = 0.15
BLUR_SIGMA_RANGE_PX = (0.5, 1.2)
MIXUP_WEIGHT_RANGE = (0.5, 0.7)

MIN_TILE_PX = 112
TILE_SCALE_RANGE = (1.0, 1.3)  # times the object's size,
TILE_MARGIN_RANGE = (0.8, 1.5)  # plus this times MIN_TILE_PX
BACKGROUND_TILE_PROBABILITY = 0.1
MAX_TILE_ATTEMPTS = 4  # to draw an object that fits
MAX_POINT_ATTEMPTS = 50  # to draw a point that is not masked
CLASS_BALANCE_EXPONENT = 0.7  # 0 keeps the class frequencies, and 1 makes them equal

MIN_VISIBLE_FRACTION = 0.3  # of a truncated object's area,
MIN_VISIBLE_SIDE_PX = 48  # unless at least this much of each side is visible
MIN_TARGET_SIDE_PX = 1.5

type Targets = NDArray[np.float32]  # (objects, 5): left, top, right, bottom in pixels, and class id
type LinearTransform = NDArray[np.float64]  # (2, 2), applied to (x, y)


@dataclass(frozen=True)
class TrainingSample:
    image: ImageArray  # (height, width, 3) RGB, at the scale of the network's input
    targets: Targets


@dataclass(frozen=True)
class StoredSample:
    """A sample whose image is in a file. So a data set need not fit in RAM, and is cheap to send to a worker."""

    path: Path
    offset: int  # in bytes
    size_px: tuple[int, int]  # width, height
    targets: Targets

    @property
    def pixel_count(self) -> int:
        return math.prod(self.size_px)

    def map_image(self) -> ImageArray:
        return np.memmap(self.path, np.uint8, "r", self.offset, (*self.size_px[::-1], 3))


@dataclass(frozen=True)
class _Region:
    """The part of a sample that a tile must show."""

    sample: StoredSample
    xyxy: NDArray[np.float32]  # (4,) in the sample's pixels


def clip_targets(targets: Targets, width: int, height: int) -> Targets:
    """Clip the targets to an image, and drop those of which too little is visible."""
    clipped = targets.clip(0, np.array([width, height, width, height, np.inf], np.float32))
    visible_sizes, full_sizes = clipped[:, 2:4] - clipped[:, :2], targets[:, 2:4] - targets[:, :2]
    short_sides_px = visible_sizes.min(axis=1)
    has_enough_area = visible_sizes.prod(axis=1) >= MIN_VISIBLE_FRACTION * full_sizes.prod(axis=1)
    is_recognizable = has_enough_area | (short_sides_px >= MIN_VISIBLE_SIDE_PX)
    return clipped[is_recognizable & (short_sides_px >= MIN_TARGET_SIDE_PX)]


def sample_transform(rng: np.random.Generator) -> LinearTransform:
    """Scale, stretch and mirror. A multiple of 90° and a small tilt are each applied with probability 0.5."""
    scale = MAX_SCALE_FACTOR ** rng.triangular(-1, 0, 1)
    stretch = MAX_STRETCH_FACTOR ** rng.uniform(-1, 1)
    angle_rad = rng.integers(2) * rng.integers(4) * np.pi / 2
    angle_rad += rng.integers(2) * rng.uniform(-1, 1) * MAX_TILT_RAD
    mirror_sign = rng.choice([-1, 1])
    cos, sin = np.cos(angle_rad), np.sin(angle_rad)
    rotation = np.array([[cos, -sin], [sin, cos]]).round(9)
    return rotation @ np.diag([scale * stretch * mirror_sign, scale / stretch])


def transform_boxes(xyxy: NDArray[np.float32], transform: LinearTransform) -> NDArray[np.float64]:
    """Transform (..., 4) boxes. An object seldom reaches its box's corners, so it is modelled as a superellipse."""
    centers = (xyxy[..., 2:4] + xyxy[..., :2]) / 2 @ transform.T
    half_sizes = (xyxy[..., 2:4] - xyxy[..., :2]) / 2
    powers = half_sizes**SUPERELLIPSE_EXPONENT @ np.abs(transform.T) ** SUPERELLIPSE_EXPONENT
    half_sizes = powers ** (1 / SUPERELLIPSE_EXPONENT)
    return np.concatenate([centers - half_sizes, centers + half_sizes], axis=-1)


def apply_color_jitter(image: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Vary the colour and exposure of a (height, width, 3) image, and sometimes blur it."""
    saturation = rng.uniform(*SATURATION_RANGE)
    tint = rng.normal(0, CHANNEL_MIXING_SIGMA, (3, 3))
    color_matrix = saturation * np.eye(3) + (1 - saturation) / 3 + tint - tint.mean(axis=1, keepdims=True)
    gamma = MAX_GAMMA_FACTOR ** rng.uniform(-1, 1)
    exposure = MAX_EXPOSURE_FACTOR ** rng.uniform(-1, 1)
    offset = rng.uniform(-MAX_BRIGHTNESS_OFFSET, MAX_BRIGHTNESS_OFFSET)
    tone_curve = np.linspace(0, 1, 256) ** gamma * exposure + offset
    if rng.random() < BLUR_PROBABILITY:
        image = cv2.GaussianBlur(image, (5, 5), rng.uniform(*BLUR_SIGMA_RANGE_PX))
    image = cv2.transform(image, color_matrix * rng.uniform(*CHANNEL_GAIN_RANGE, (3, 1)))
    return cv2.LUT(image, (255 * tone_curve.clip(0, 1)).astype(np.uint8))


class MosaicSampler:
    """Draws augmented images of `width` × `height` pixels from `samples`."""

    def __init__(self, samples: Sequence[StoredSample], width: int, height: int) -> None:
        self.samples, self.width, self.height = samples, width, height
        self._objects = [_Region(sample, target[:4]) for sample in samples for target in sample.targets]
        class_ids = np.concatenate([sample.targets[:, 4] for sample in samples]).astype(int)
        weights = np.bincount(class_ids)[class_ids] ** -CLASS_BALANCE_EXPONENT
        self._object_cdf = weights.cumsum() / weights.sum()

    def draw_sample(
        self, rng: np.random.Generator, single_image_probability: float, mixup_probability: float = 0
    ) -> TrainingSample:
        """Return a mosaic; or a crop of one sample, as in a survey; or a blend of the two (mixup)."""
        if rng.random() < mixup_probability:
            mosaic = self.draw_sample(rng, single_image_probability=0)
            single = self.draw_sample(rng, single_image_probability=1)
            weight = rng.uniform(*MIXUP_WEIGHT_RANGE)
            blend = cv2.addWeighted(mosaic.image, weight, single.image, 1 - weight, 0)
            return TrainingSample(blend, np.concatenate([mosaic.targets, single.targets]))
        canvas = np.empty((self.height, self.width, 3), np.uint8)
        if rng.random() < single_image_probability:
            region = self._draw_point(rng)
            return TrainingSample(canvas, _render_tile(canvas, region, sample_transform(rng), rng))
        return TrainingSample(canvas, self._fill_mosaic(canvas, rng))

    def _draw_point(self, rng: np.random.Generator) -> _Region:
        """Avoid the regions that `export_training_dataset` masked."""
        for _ in range(MAX_POINT_ATTEMPTS):
            sample = self.samples[int(rng.integers(len(self.samples)))]
            point = rng.random(2) * sample.size_px
            if tuple(sample.map_image()[int(point[1]), int(point[0])]) != PADDING_COLOR:
                break
        return _Region(sample, np.tile(point, 2).astype(np.float32))

    def _draw_object(self, rng: np.random.Generator) -> _Region:
        return self._objects[self._object_cdf.searchsorted(rng.random())]

    def _fill_mosaic(self, canvas: ImageArray, rng: np.random.Generator) -> Targets:
        """Render one tile in the top left corner of `canvas`, then recurse to its right and below it."""
        canvas_size = np.array(canvas.shape[1::-1])
        for _ in range(MAX_TILE_ATTEMPTS):
            region = self._draw_point(rng) if rng.random() < BACKGROUND_TILE_PROBABILITY else self._draw_object(rng)
            transform = sample_transform(rng)
            object_size = np.ptp(transform_boxes(region.xyxy, transform).reshape(2, 2), axis=0)
            if (object_size < canvas_size).all():
                break
        scaled_size = object_size * rng.uniform(*TILE_SCALE_RANGE, 2)
        tile_size = (scaled_size + rng.uniform(*TILE_MARGIN_RANGE, 2) * MIN_TILE_PX).astype(int)
        width, height = np.where(canvas_size - tile_size < MIN_TILE_PX, canvas_size, tile_size)  # leave no sliver
        targets = [_render_tile(canvas[:height, :width], region, transform, rng)]
        for left, top, remainder in ((width, 0, canvas[:, width:]), (0, height, canvas[height:, :width])):
            if remainder.size:
                targets.append(self._fill_mosaic(remainder, rng) + np.array([left, top, left, top, 0], np.float32))
        return np.concatenate(targets)


def _render_tile(tile: ImageArray, region: _Region, transform: LinearTransform, rng: np.random.Generator) -> Targets:
    """Fill `tile` in place with a random crop of the transformed sample that contains `region`."""
    sample, tile_size = region.sample, np.array(tile.shape[1::-1])
    region_min, region_max = transform_boxes(region.xyxy, transform).reshape(2, 2)
    image_min, image_max = transform_boxes(np.array([0, 0, *sample.size_px]), transform).reshape(2, 2)
    origin = region_max - tile_size + rng.random(2) * (tile_size - (region_max - region_min))
    origin = origin.clip(np.minimum(image_min, image_max - tile_size), np.maximum(image_min, image_max - tile_size))
    # OpenCV's coordinates refer to a pixel's center, and box coordinates to its corner.
    affine = np.column_stack([transform, transform.sum(axis=1) / 2 - 0.5 - origin])
    warped = cv2.warpAffine(sample.map_image(), affine, tile_size.tolist(), borderValue=PADDING_COLOR)
    tile[:] = apply_color_jitter(warped, rng)
    xyxy = transform_boxes(sample.targets[:, :4], transform) - np.tile(origin, 2)
    return clip_targets(np.column_stack([xyxy, sample.targets[:, 4]]).astype(np.float32), *tile_size)
