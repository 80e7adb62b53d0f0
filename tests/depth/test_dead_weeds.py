"""Dead weeds, in strips that are made straight from a simulated track's maps."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
from test_shoulders import build_model, build_strip, survey_strip

from permway.demo.track import ShoulderSpec, TrackSpec, WeedSpec
from permway.demo.track_model import build_track

REASON = "dead weeds or litter"
GREY_BGR = (125, 132, 138)
WEEDS = {  # by bay index
    0: WeedSpec(top_m=0, thickness_m=0.03),
    2: WeedSpec((105, 130, 150), top_m=0.06, thickness_m=0.1),
    4: WeedSpec(GREY_BGR, top_m=0.1, thickness_m=0.2, half_width_m=0.7),
}


@cache
def build_overgrown_model():
    conditions = dict.fromkeys(WEEDS, "low") | {3: "heaped"}
    return build_track(TrackSpec(3, 5, low_probability=0, bay_conditions=conditions, dead_weeds=WEEDS))


def list_reasons(strip, model):
    return [bay.reason for bay, _ in survey_strip(strip, model)[2:-2]]


def blur_depth(strip):
    """As a camera does."""
    return replace(strip, height_m=cv2.GaussianBlur(strip.height_m, None, 1))


@pytest.mark.parametrize("gains_bgr", [(1, 1, 1), (0.6, 0.9, 1)], ids=["white light", "yellow light"])
def test_a_low_crib_under_dead_weeds_is_unknown(gains_bgr):
    strip = blur_depth(build_strip(model := build_overgrown_model()))
    strip = replace(strip, colour_bgr=(strip.colour_bgr * gains_bgr).astype(np.uint8))
    assert list_reasons(strip, model) == [REASON, "", REASON, "", REASON]


def test_a_scanner_without_colour_sees_between_the_stems():
    model = build_track(TrackSpec(3, 3, low_probability=0, bay_conditions={1: "low"}, dead_weeds={1: WeedSpec()}))
    strip = build_strip(model)
    height_m = np.ascontiguousarray(model.height_m[: 2 * len(strip.weight) : 2, ::2])
    strip = replace(strip, height_m=height_m, colour_weight=0 * strip.weight)
    assert list_reasons(strip, model) == ["", REASON, ""]


def test_straw_in_every_crib_is_not_taken_for_the_colour_of_stone():
    weeds = dict.fromkeys(range(-3, 6), WeedSpec(top_m=0, thickness_m=0.03))
    model = build_track(TrackSpec(3, 3, bay_conditions=dict.fromkeys(weeds, "low"), dead_weeds=weeds))
    assert list_reasons(blur_depth(build_strip(model)), model) == [REASON] * 3


def test_dirt_and_scattered_leaves_are_not_weeds():
    model = build_track(TrackSpec(3, 5, low_probability=0, fouled_fraction=0.4, leaves_per_m2=25))
    assert list_reasons(blur_depth(build_strip(model)), model) == [""] * 5


def test_level_straw_does_not_widen_a_shoulder():
    model = build_model(ShoulderSpec(crest_range_m=(0.5, 0.5)))
    strip = build_strip(model)
    colour_bgr = strip.colour_bgr.copy()
    straw_columns = np.s_[:, colour_bgr.shape[1] // 2 + 270 :]  # from 150 mm past the sleepers' ends
    colour_bgr[straw_columns] = colour_bgr[straw_columns] * (0.6, 0.95, 1)
    for bay, _ in survey_strip(replace(strip, colour_bgr=colour_bgr), model):
        assert (bay.left_shoulder_verdict, bay.right_shoulder_verdict) == ("sufficient", "unknown")
        assert "weeds" in bay.right_shoulder_remark
