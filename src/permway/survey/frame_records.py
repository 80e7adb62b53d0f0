"""The records that the YOLO-SAM2 method adds to a ballast survey."""

from dataclasses import dataclass

from permway.survey.ballast_records import Verdict
from permway.survey.schema import map_to_table


@map_to_table(
    "frame_verdict",
    is_complete="whole",
    visible_fraction="seen_share",
    depressed_fraction="depressed_share",
    edge_gap_length_fraction="edge_gap_length_share",
)
@dataclass(frozen=True, slots=True)
class FrameVerdict:
    """One box in one frame. The fractions are None where depth was not used, or gave no reading."""

    frame: str  # its number in a recording, or a still's name
    verdict: Verdict
    criteria: str  # those that were met
    position_m: float | None  # of the box's centre; empty for a still, and for a frame that could not be placed
    is_complete: bool  # not truncated by the image's edge
    yolo_class: str
    confidence: float
    x_px: float
    y_px: float
    angle_deg: float
    width_px: float
    height_px: float
    visible_fraction: float | None
    depressed_fraction: float | None
    edge_gap_length_fraction: float | None
