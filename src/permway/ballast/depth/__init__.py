"""Measures ballast by depth, with no trained model."""

from permway.ballast.depth.frame_positions import to_pixels, to_track
from permway.ballast.depth.measure import Gauge, measure_track
from permway.ballast.depth.records import load_drop_grid

__all__ = ["Gauge", "load_drop_grid", "measure_track", "to_pixels", "to_track"]
