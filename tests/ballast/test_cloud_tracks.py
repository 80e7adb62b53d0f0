import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from permway.ballast.cloud.axis import fit_axis
from permway.ballast.cloud.segments import SEGMENT_DTYPE
from permway.ballast.cloud.tracks import follow_guide, link_tracks, orient_segments

curvatures = st.floats(-1 / 150, 1 / 150)


def create_segments(along_m, curvature=0.0, offset_m=0.0, heading_rad=0.0):
    turns_rad = np.asarray(along_m, float) * curvature
    directions = np.exp(1j * (heading_rad - turns_rad))
    chords_m = along_m * np.sinc(turns_rad / (2 * np.pi)) * np.exp(1j * (heading_rad - turns_rad / 2))
    centres_m = chords_m - 1j * offset_m * directions
    segments = np.zeros(len(along_m), SEGMENT_DTYPE)
    segments["centre_m"][:, 0], segments["centre_m"][:, 1] = centres_m.real, centres_m.imag
    segments["direction"][:, 0], segments["direction"][:, 1] = directions.real, directions.imag
    segments["curvature"], segments["spacing_m"], segments["extent_m"] = curvature, 1.5, (-4, 4)
    return segments


@given(curvatures, st.floats(0, 2 * np.pi), st.integers(0, 30), st.integers(0, 100))
def test_two_tracks_stay_apart_across_a_hole(curvature, heading_rad, missing_count, seed):
    along_m = 4.0 * np.r_[:25, 25 + missing_count : 50 + missing_count]
    expected = create_segments(along_m, curvature, 0, heading_rad)
    segments = np.concatenate([expected, create_segments(along_m[3:-3], curvature, 3.5, heading_rad)])
    rng = np.random.default_rng(seed)
    first, second = link_tracks(orient_segments(rng.permutation(segments), rng.random(len(segments)) < 0.5))
    assert (len(first), len(second)) == (50, 44)
    axis = fit_axis(first)
    assert axis.positions_m[-1] == pytest.approx(along_m[-1] + 8, abs=0.02)
    assert np.count_nonzero(~axis.is_seen) / 2 == pytest.approx(max(4 * missing_count - 8, 0), abs=2)


def test_at_points_the_straight_route_is_taken_unless_the_guide_turns():
    main, branch = create_segments(4.0 * np.arange(-10, 20)), create_segments(4.0 * np.arange(2, 15), 1 / 190)
    segments = np.concatenate([main, branch])
    assert not link_tracks(segments)[0]["centre_m"][:, 1].any()
    x_m, y_m = segments["centre_m"][:, :2].T
    offsets_m = y_m + np.maximum(x_m, 0) ** 2 / 380 + 0.8
    near = np.flatnonzero(np.abs(offsets_m) < 1.7)
    track = segments[near[follow_guide(segments[near], x_m[near], offsets_m[near])]]
    assert track["centre_m"][[0, -1], 0].tolist() == [-40, branch["centre_m"][-1, 0]]
    assert np.abs(fit_axis(track).curvatures).max() < 1 / 150


def test_a_guide_joins_track_across_a_hole_of_any_length():
    along_m = 4.0 * np.r_[:10, 500:510]
    assert follow_guide(create_segments(along_m, 1 / 900), along_m, along_m * 0).tolist() == list(range(20))
