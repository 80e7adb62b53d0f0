"""A bay's image with its depth drawn on it, for a page that has no strip to take the depth from."""

import cv2
import numpy as np

from permway.ballast.depth import load_drop_grid
from permway.ballast.depth.strip import PIXELS_PER_CELL
from permway.report.page.depth_scale import compute_colors
from permway.survey.ballast_records import BaySurface

_JPEG_QUALITY = 80


def draw_depth(
    jpeg: bytes, surface: BaySurface | None, *, is_rotated: bool = False, is_facing_along: bool = False
) -> bytes:
    """Return `jpeg`, in which position rises to the right, with the crib's depth.

    `is_rotated` turns it by 180°. `is_facing_along` then turns its right edge to the top.
    """
    image_bgr = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    if image_bgr is None:
        return jpeg
    if surface and not surface.unknown_reason:
        scale = 1 if surface.first_frame is None else PIXELS_PER_CELL  # a cloud's image has one pixel for each cell
        colors = compute_colors(load_drop_grid(surface).T).repeat(scale, 0).repeat(scale, 1)
        top, left = (np.subtract(image_bgr.shape, colors.shape)[:2] // 2).tolist()  # the crib is in the middle
        if min(top, left) >= 0:
            crib_bgr, alpha = (
                image_bgr[top : top + colors.shape[0], left : left + colors.shape[1]],
                colors[..., 3:] / 255,
            )
            crib_bgr[:] = alpha * colors[..., 2::-1] + (1 - alpha) * crib_bgr
    image_bgr = cv2.flip(image_bgr, -1) if is_rotated else image_bgr
    image_bgr = cv2.rotate(image_bgr, cv2.ROTATE_90_COUNTERCLOCKWISE) if is_facing_along else image_bgr
    return cv2.imencode(".jpg", image_bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()
