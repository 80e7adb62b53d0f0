"""The records of a ballast survey."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from permway.survey.schema import map_to_table

Verdict = Literal["sufficient", "insufficient", "unknown"]
BayState = Literal["", "worse", "filled", "unchanged", "not_compared"]
SiteState = Literal["new", "open", "grown", "filled", "not_inspected"]
Change = Literal["worse", "filled", "unchanged", "not_compared"]
SHOULDER_SECTION_STEP_MM = 50
# Only a bay with one of these values affects the work sites.
DEFICIENT_VALUES = {"verdict": ("insufficient", "unknown"), "shoulder_verdict": ("insufficient",)}


class Shoulder(NamedTuple):
    """One side of a `Bay`."""

    verdict: Verdict
    rule_verdict: Verdict
    width_mm: float | None
    litres: float | None  # None if it was not measured


def combine_verdicts(*verdicts: Verdict) -> Verdict:
    """The whole is insufficient if any part is, and sufficient only if every part is."""
    return min(verdicts, key=("insufficient", "unknown", "sufficient").index)


@map_to_table("track")
@dataclass(frozen=True, slots=True)
class Track:
    """Values that apply to the whole survey."""

    name: str
    gauge_mm: float
    rules: str  # the text of a rule file that gives every rule in force
    low_mm: float = 30.0  # the rules' limits, for drawing: both are below the sleepers' tops
    hollow_mm: float = 60.0


@map_to_table("frame_place", frame_index="frame", homography="to_track", frame_number="number")
@dataclass(frozen=True, slots=True)
class FramePosition:
    frame_index: int
    time_s: float | None
    position_m: float
    estimated: bool  # the distance was extrapolated across a gap before this frame
    homography: tuple[float, ...] = ()  # 3 x 3, from colour pixels to metres along and across; empty if unknown
    frame_number: int = 0  # the user's number for the frame, such as the number in its file's name


@map_to_table("track_location")
@dataclass(frozen=True, slots=True)
class TrackLocation:
    """The location options, with the contents of their files, so that `judge` can keep them. Format 1 has none."""

    start: str = ""
    end: str = ""
    falling: bool = False
    tie_frames: tuple[int, ...] = ()
    tie_chainages: tuple[str, ...] = ()  # these give the notation
    tie_chainages_m: tuple[float, ...] = ()  # the same, unrounded
    centreline_start: str = ""
    gpx_name: str = ""
    gpx_times_s: tuple[float, ...] = ()
    gpx_latitudes: tuple[float, ...] = ()
    gpx_longitudes: tuple[float, ...] = ()
    clock_offset_s: float = 0.0


@map_to_table("track_station")
@dataclass(frozen=True, slots=True)
class TrackStation:
    """A point on the track's centre. A cloud's survey has these every few metres, and has no frames."""

    position_m: float
    easting_m: float  # in the cloud's own coordinates and units
    northing_m: float
    latitude: float | None = None
    longitude: float | None = None


@map_to_table("bay_surface", image_name="picture")
@dataclass(frozen=True, slots=True)
class BaySurface:
    """What was measured in one bay, before any rule is applied."""

    id: int
    start_m: float  # the top edges of the sleepers on either side
    end_m: float
    width_m: float  # the crib's
    cell_m: float
    drop_mm: bytes  # the crib's grid; rows run along the track, columns from left to right
    first_frame: int | None  # indices into the recording; None for a cloud
    last_frame: int | None
    unknown_reason: str = ""
    heaped: bool = False
    estimated: bool = False
    image_name: str = ""
    drop_uncertainty_mm: float | None = None  # the true mean drop is within this 9 times in 10
    sleeper_ends_m: tuple[float | None, ...] = ()  # left and right, from the track's centre; None if not found
    shoulder_profiles: bytes = b""  # outwards from those ends; empty if the shoulders were not measured
    radius_m: float | None = None  # of the track, positive where it turns right; None if the source can't tell


@map_to_table("strip_tile", image_name="picture", drop_image_name="drop_picture")
@dataclass(frozen=True, slots=True)
class StripTile:
    """A stretch of the stitched track. Position rises from left to right; the track's left is at the top."""

    start_m: float
    end_m: float
    width_m: float
    image_name: str
    drop_image_name: str  # 8-bit grey: 0 where unseen, otherwise 128 + the drop in mm, clipped


@map_to_table("bay", max_drop_mm="deepest_mm", visible_fraction="seen_share", image_name="picture")
@dataclass(frozen=True, slots=True)
class Bay:
    id: int
    position_m: float
    verdict: Verdict  # the effective verdict, after any review
    drop_mm: float | None
    missing_litres: float | None  # up to the design level, less what is heaped above it
    fill_litres: float | None  # the hollows alone
    left_drop_mm: float | None
    centre_drop_mm: float | None
    right_drop_mm: float | None
    max_drop_mm: float | None
    visible_fraction: float
    reason: str  # the rule that fired, or why the bay is unknown
    heaped: bool
    length_m: float  # of track, from one sleeper's middle to the next
    first_frame: int | None  # as in FramePosition.frame_number; None for a cloud
    last_frame: int | None
    estimated: bool = False
    chainage: str = ""  # as the user writes it
    chainage_m: float | None = None
    latitude: float | None = None
    longitude: float | None = None
    cross_section_mm: tuple[float | None, ...] = ()  # mean drop, from left to right
    image_name: str = ""
    rule_verdict: Verdict = "unknown"  # the rules' verdict, before any review
    review: str = ""  # confirmed, rejected, reclassified, or accepted in bulk
    note: str = ""
    reviewed_by: str = ""
    reviewed_at: str = ""
    drop_uncertainty_mm: float | None = None  # as in BaySurface
    borderline: bool = False  # the rules' verdict would differ within that uncertainty
    easting_m: float | None = None  # as in TrackStation; None for a recording
    northing_m: float | None = None
    radius_m: float | None = None  # of the track, where it is known
    shoulder_verdict: Verdict = "unknown"  # of both sides, after any review
    shoulder_litres: float | None = None  # missing from the design profile, on the sides that were measured
    left_shoulder_verdict: Verdict = "unknown"
    right_shoulder_verdict: Verdict = "unknown"
    left_shoulder_rule_verdict: Verdict = "unknown"  # before any review
    right_shoulder_rule_verdict: Verdict = "unknown"
    left_shoulder_mm: float | None = None  # its width; None where the ballast was not seen to fall away
    right_shoulder_mm: float | None = None
    left_shoulder_height_mm: float | None = None  # of the ballast against the sleepers' ends, above their tops
    right_shoulder_height_mm: float | None = None
    left_shoulder_litres: float | None = None
    right_shoulder_litres: float | None = None
    left_shoulder_remark: str = ""  # why it is insufficient or unknown, or has no width
    right_shoulder_remark: str = ""
    left_shoulder_section_mm: tuple[float, ...] = ()  # drops, every SHOULDER_SECTION_STEP_MM out from the ends
    right_shoulder_section_mm: tuple[float, ...] = ()
    left_shoulder_design_mm: float | None = None  # the design profile's width, where it was applied
    right_shoulder_design_mm: float | None = None
    deepest_cross_section_mm: tuple[float | None, ...] = ()  # through `max_drop_mm`, if the crib is insufficient
    is_mirrored: bool = False  # left and right face falling chainage, until `face_rising_chainage` swaps them
    source_survey: str = ""  # in a combined survey: the one that measured it, and when
    captured: str = ""
    since_previous: BayState = ""  # empty without a previous survey
    carried: str = ""  # who made the decisions that hold from an earlier inspection, and when

    @property
    def shoulders(self) -> tuple[Shoulder, Shoulder]:
        """The left and the right."""
        left = self.left_shoulder_verdict, self.left_shoulder_rule_verdict, self.left_shoulder_mm
        right = self.right_shoulder_verdict, self.right_shoulder_rule_verdict, self.right_shoulder_mm
        return Shoulder(*left, self.left_shoulder_litres), Shoulder(*right, self.right_shoulder_litres)

    @property
    def needs_stone(self) -> bool:
        return "insufficient" in (self.verdict, self.shoulder_verdict)


@map_to_table("work_site", low_bay_count="low_bays", narrow_bay_count="narrow_bays", unknown_bay_count="unknown_bays")
@dataclass(frozen=True, slots=True)
class WorkSite:
    """Neighbouring bays whose crib or shoulder is insufficient. The chainages are of the end bays' middles."""

    rank: int
    first_bay: int
    last_bay: int
    start_m: float
    end_m: float
    length_m: float
    low_bay_count: int  # whose cribs are insufficient
    worst_drop_mm: float  # the greatest mean drop of those
    cubic_metres: float  # as measured
    tonnes: float  # to order, with the allowance
    start_chainage: str = ""
    end_chainage: str = ""
    latitude: float | None = None
    longitude: float | None = None
    id: int = 0  # unlike the rank, it stays the same from survey to survey
    state: SiteState = "open"
    source_survey: str = ""  # these two are those of its most recently measured bay
    captured: str = ""
    worst_bay: int = 0  # the id of the bay with `worst_drop_mm` or, with no low crib, with `narrowest_mm`
    deepest_mm: float | None = None  # the greatest `max_drop_mm` of the low cribs
    narrow_bay_count: int = 0  # whose shoulders are insufficient
    narrowest_mm: float | None = None
    crib_tonnes: float = 0.0  # this and `shoulder_tonnes` make up `tonnes`
    shoulder_tonnes: float = 0.0
    left_shoulder_tonnes: float = 0.0
    right_shoulder_tonnes: float = 0.0
    unknown_bay_count: int = 0  # between its low cribs
    unknown_tonnes: float = 0.0  # no part of `tonnes`: what those would need if they were like the low cribs
    is_mirrored: bool = False  # as in `Bay`


@map_to_table("bay_change", old_image_name="old_picture", new_image_name="new_picture")
@dataclass(frozen=True, slots=True)
class BayChange:
    change: Change  # of the crib
    position_m: float  # in the new survey
    old_drop_mm: float | None
    new_drop_mm: float | None
    old_bay: int | None
    new_bay: int | None
    change_mm: float | None = None  # positive where the ballast is lower than it was
    change_litres: float | None = None  # in the stone needed to fill the hollows
    old_position_m: float | None = None
    reason: str = ""  # why the bay was not compared
    chainage: str = ""
    latitude: float | None = None
    longitude: float | None = None
    old_image_name: str = ""
    new_image_name: str = ""
    length_m: float | None = None  # this and `verdict` are the new survey's; None in format 1
    verdict: Verdict | None = None
    shoulder_verdict: Verdict = "unknown"
    shoulder_change: Change = "not_compared"
    old_left_shoulder_mm: float | None = None
    new_left_shoulder_mm: float | None = None
    old_right_shoulder_mm: float | None = None
    new_right_shoulder_mm: float | None = None
    is_mirrored: bool = False  # as in the new survey's `Bay`
    loss_mm_per_year: float | None = None  # `change_mm` over the time between the surveys


@map_to_table("site_loss")
@dataclass(frozen=True, slots=True)
class SiteLoss:
    """A work site of the new survey in a comparison. A loss is positive."""

    rank: int
    start_m: float
    end_m: float
    start_chainage: str
    end_chainage: str
    low_bay_count: int
    compared_bay_count: int  # of the low bays
    change_mm: float | None  # their mean
    loss_mm_per_year: float | None  # None without two capture dates that are far enough apart
    latitude: float | None
    longitude: float | None
