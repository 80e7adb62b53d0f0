"""Boxes as linear measurements of upright cylinders.

A box's edge and the camera's centre span a plane that touches the object. For a cylinder that is one linear equation
in its state: east and north of its axis, the elevation of its foot, its height, its mean radius, and by
how much the radius at the top exceeds that, all in metres. The taper keeps a signal's head from shifting its foot.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from permway.arrays import ArrayTable, BoolArray, FloatArray, IndexArray
from permway.assets.cameras import Cameras
from permway.survey.asset_records import Sighting

FOOT, HEIGHT, RADIUS, TAPER = 2, 3, 4, 5  # Indices into a state, after east and north.
STATE_SIZE = 6
EDGE_AXES = np.array([0, 1, 0, 1])  # Left, top, right, bottom.
EDGE_SIGNS = np.array([-1.0, -1.0, 1.0, 1.0])
CUT_MARGIN_FRACTION = 0.06  # Of the box: a detector often stops this short of the photo's edge that cuts its object.
# The noise of an edge, typical of a detector with an IoU of about 0.9.
EDGE_SIGMA_FRACTION = 0.03
EDGE_SIGMA_PX = 0.7
CUT_BOX_NOISE_FACTOR = 2.0
SHAPE_SIGMA_FRACTIONS = (0.15, 0.02)  # Of a box's width and height: real objects are no cylinders. Tuned on simulation.
CUT_EDGE_SIGMA_FRACTION = 1.0  # A cut edge says only that the object is not many times larger.
TAPER_TRANSITION = 0.05  # A typical taper over a typical height.
TAPER_SIGMA_FRACTION = 0.25  # Of the box's shorter side. Tuned on simulation.
MIN_DEPTH_M = 0.5


@dataclass(frozen=True, eq=False)
class Detections(ArrayTable):
    camera_index: IndexArray  # (n,)
    class_id: IndexArray  # (n,)
    confidence: FloatArray  # (n,)
    boxes: FloatArray  # (n, 4): left, top, right, bottom, undistorted, on the image plane at depth 1
    is_cut: BoolArray  # (n, 4): which edges are the photo's own
    pixel_size: FloatArray  # (n,), on that plane

    @classmethod
    def from_sightings(
        cls, sightings: Sequence[Sighting], cameras: Cameras, photo_ids: Sequence[int], class_names: Sequence[str]
    ) -> Self:
        camera_by_id = {photo_id: index for index, photo_id in enumerate(photo_ids)}
        class_by_name = {name: index for index, name in enumerate(class_names)}
        camera_index = np.array([camera_by_id[sighting.photo_id] for sighting in sightings], np.intp)
        boxes_px = np.array([(s.left_px, s.top_px, s.right_px, s.bottom_px) for s in sightings], float).reshape(-1, 4)
        boxes_px[:, 2:] = np.maximum(boxes_px[:, 2:], boxes_px[:, :2] + 1)
        margins_px = np.abs(get_frames_px(cameras)[camera_index] - boxes_px)
        return cls(
            camera_index=camera_index,
            class_id=np.array([class_by_name[sighting.class_name] for sighting in sightings], np.intp),
            confidence=np.array([sighting.confidence for sighting in sightings], float),
            boxes=undistort_boxes(cameras, camera_index, boxes_px),
            is_cut=margins_px < 1 + CUT_MARGIN_FRACTION * get_box_sizes(boxes_px)[:, EDGE_AXES],
            pixel_size=np.array([1 / lens.focal_px for lens in cameras.intrinsics])[camera_index],
        )

    @property
    def sizes(self) -> FloatArray:
        return get_box_sizes(self.boxes)

    @property
    def is_whole(self) -> BoolArray:
        return np.asarray(~self.is_cut.any(axis=1))

    def get_world_rays(self, cameras: Cameras) -> FloatArray:
        """Through the boxes' centres, (n, 3), scaled to depth 1."""
        centers = (self.boxes[:, :2] + self.boxes[:, 2:]) / 2
        return cameras.to_world(self.camera_index, np.c_[centers, np.ones(len(self))])


def get_box_sizes(boxes: FloatArray) -> FloatArray:
    return boxes[:, 2:] - boxes[:, :2]


def get_frames_px(cameras: Cameras) -> FloatArray:
    """Each whole photo as a box, (n, 4)."""
    return np.array([(0, 0, lens.width, lens.height) for lens in cameras.intrinsics], float)


def undistort_boxes(cameras: Cameras, camera_index: IndexArray, boxes_px: FloatArray) -> FloatArray:
    """Boxes (n, 4) on the image plane at depth 1, by the midpoints of their edges."""
    midpoints_px = np.repeat((boxes_px[:, None, :2] + boxes_px[:, None, 2:]) / 2, 4, axis=1)
    midpoints_px[:, range(4), EDGE_AXES] = boxes_px
    return cameras.unproject_pixels(camera_index, midpoints_px)[:, range(4), EDGE_AXES]


def distort_boxes(cameras: Cameras, camera_index: IndexArray, boxes: FloatArray) -> FloatArray:
    """The inverse of `undistort_boxes`: boxes (n, 4) in pixels."""
    midpoints = np.ones((len(boxes), 4, 3))
    midpoints[..., :2] = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
    midpoints[:, range(4), EDGE_AXES] = boxes
    return cameras.project_points(camera_index, midpoints)[:, range(4), EDGE_AXES]


def build_quadratic_forms(
    detections: Detections, cameras: Cameras, depth_m: FloatArray, pose_sigma_m: FloatArray
) -> FloatArray:
    """Each detection's chi-squared as a quadratic form (n, 7, 7) in the state with a 1 appended. Forms add.

    `depth_m` (n,) is the approximate depth of the object, and `pose_sigma_m` (n,) the error of the ray there.
    """
    world_to_camera = cameras.rotations[detections.camera_index].transpose(0, 2, 1)
    centers_m, forward = cameras.centers_m[detections.camera_index], world_to_camera[:, 2]
    normals = EDGE_SIGNS[:, None] * (world_to_camera[:, EDGE_AXES] - detections.boxes[..., None] * forward[:, None])
    offsets_m = -np.einsum("nej,nj->ne", normals, centers_m)
    by_height, by_radius = normals[..., 2].clip(0), np.linalg.norm(normals[..., :2], axis=2)
    # An edge that runs nearly along the axis touches whichever end is wider.
    by_taper = by_radius * np.tanh(normals[..., 2] / TAPER_TRANSITION)
    edge_rows = np.dstack([normals, by_height, by_radius, by_taper, offsets_m])

    sizes_m = detections.sizes * depth_m[:, None]
    extent_m = sizes_m.max(axis=1)
    edge_sigma_m = EDGE_SIGMA_FRACTION * sizes_m[:, EDGE_AXES]
    edge_sigma_m += EDGE_SIGMA_PX * (detections.pixel_size * depth_m)[:, None]
    edge_sigma_m[~detections.is_whole] *= CUT_BOX_NOISE_FACTOR
    edge_sigma_m += detections.is_cut * CUT_EDGE_SIGMA_FRACTION * extent_m[:, None]
    shape_sigma_m = sizes_m @ SHAPE_SIGMA_FRACTIONS
    # A wrong shape moves two opposite edges apart, and a wrong pose moves them together.
    same_axis = EDGE_AXES[:, None] == EDGE_AXES
    covariance = edge_sigma_m[..., None] ** 2 * np.eye(4) + shape_sigma_m[:, None, None] ** 2 * same_axis
    covariance += pose_sigma_m[:, None, None] ** 2 * same_axis * np.outer(EDGE_SIGNS, EDGE_SIGNS)
    forms = edge_rows.transpose(0, 2, 1) @ np.linalg.solve(covariance, edge_rows)

    # Weak priors keep the form definite: depth to 100 %, and a height and a radius of the order of the box.
    prior_rows = np.zeros((len(detections), 4, STATE_SIZE + 1))
    prior_rows[:, 0, :3] = forward / depth_m[:, None]
    prior_rows[:, 0, -1] = -(forward * centers_m).sum(axis=1) / depth_m - 1
    prior_rows[:, 1, HEIGHT], prior_rows[:, 1, -1] = 0.5 / extent_m, -0.4
    prior_rows[:, 2, RADIUS], prior_rows[:, 2, -1] = 2 / extent_m, -0.3
    prior_rows[:, 3, TAPER] = 1 / (TAPER_SIGMA_FRACTION * sizes_m.min(axis=1))
    return forms + prior_rows.transpose(0, 2, 1) @ prior_rows


def get_centers_m(states: FloatArray) -> FloatArray:
    """The cylinders' centres, (n, 3)."""
    return states[:, :3] + np.outer(states[:, HEIGHT], (0, 0, 0.5))


def project_cylinders(states: FloatArray, cameras: Cameras, camera_index: IndexArray) -> FloatArray:
    """The whole box (n, 4) of each cylinder in its camera, on the image plane at depth 1."""
    foot, up = cameras.to_camera(camera_index, states[:, :3]), cameras.rotations[camera_index, 2]
    ends = np.stack([foot, foot + up * states[:, HEIGHT, None]])
    depth_m = ends[..., 2:].clip(MIN_DEPTH_M)
    points = ends[..., :2] / depth_m
    vertical_motion = up[:, :2] - points * up[:, 2:]
    half_sizes = states[:, RADIUS, None] / depth_m * np.sqrt((1 + points**2 - vertical_motion**2).clip(0))
    return np.c_[(points - half_sizes).min(axis=0), (points + half_sizes).max(axis=0)]
