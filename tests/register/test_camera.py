import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis.strategies import floats

from permway.geo.camera import (
    CameraIntrinsics,
    build_rotation,
    compute_yaw_pitch_roll,
    convert_omega_phi_kappa,
    convert_pix4d_angles,
)

INTRINSICS = CameraIntrinsics(5472, 3648, 3700.0, (12.0, -20.0), (-0.26, 0.11, 0.0004, -0.0003, -0.03))


@given(floats(0, 5472), floats(0, 3648))
def test_unproject_inverts_both_project_and_opencv_project_points(x, y):
    ray = INTRINSICS.unproject([x, y])
    matrix = np.array([[3700, 0, 2736 + 12], [0, 3700, 1824 - 20], [0, 0, 1]], float)
    reference_px = cv2.projectPoints(ray[None], np.zeros(3), np.zeros(3), matrix, np.array(INTRINSICS.distortion))[0]
    assert reference_px.ravel() == pytest.approx([x, y], abs=0.1)
    assert INTRINSICS.project(7 * ray) == pytest.approx([x, y], abs=0.1)


def test_points_behind_the_camera_or_outside_its_field_of_view_project_outside_the_image():
    assert np.isnan(INTRINSICS.project([0, 0, -1])).all()
    assert (INTRINSICS.project([(x, 0, 1) for x in np.arange(1, 6, 0.1)])[:, 0] > INTRINSICS.width).all()


def test_resizing_the_intrinsics_preserves_the_rays():
    assert INTRINSICS.resize(1368, 912).unproject([100, 200]) == pytest.approx(INTRINSICS.unproject([400, 800]))


@given(floats(0, 359), floats(-90, 90), floats(-179, 179))
def test_a_rotation_round_trips_through_yaw_pitch_roll(yaw, pitch, roll):
    rotation = build_rotation(yaw, pitch, roll)
    assert np.linalg.det(rotation) == pytest.approx(1)
    assert build_rotation(*compute_yaw_pitch_roll(rotation)) == pytest.approx(rotation, abs=1e-6)


def test_gimbal_pix4d_and_omega_phi_kappa_angles_give_the_same_rotations():
    right, down, forward = build_rotation(90, 0, 0).T
    assert np.array([right, down, forward]) == pytest.approx(np.array([(0, -1, 0), (0, 0, -1), (1, 0, 0)]))
    assert build_rotation(10, -90, 180) == pytest.approx(build_rotation(190, -90, 0))
    assert convert_pix4d_angles(30, 50, 0) == pytest.approx(build_rotation(30, -40, 0))
    assert convert_omega_phi_kappa(0, 0, -30) == pytest.approx(build_rotation(30, -90, 0))
    assert convert_omega_phi_kappa(50, 0, 0) == pytest.approx(build_rotation(0, -40, 0))
