"""The records of an asset survey."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from permway.geo.camera import CameraIntrinsics
from permway.survey.schema import map_to_table

Status = Literal["found", "doubtful", "confirmed", "rejected"]
Method = Literal["triangulated", "ray to ground", "camera position", "placed by inspector"]
Change = Literal["unchanged", "new", "missing", "not_covered"]
AssetState = Literal["", "new", "changed", "unchanged", "not_compared"]
COUNTED_STATUSES = ("found", "confirmed")  # doubtful and rejected assets are listed but not counted


@map_to_table("photo", principal_point_px="centre_px", is_inspected="looked_at")
@dataclass(frozen=True, slots=True)
class Photo:
    """A photo and its pose as interpreted. Angles are from true north; pitch -90 is straight down."""

    id: int
    name: str  # its path relative to the photo directory
    width_px: int
    height_px: int
    latitude: float | None = None
    longitude: float | None = None
    altitude_m: float | None = None
    above_takeoff_m: float | None = None
    yaw_deg: float | None = None
    pitch_deg: float | None = None
    roll_deg: float | None = None
    focal_px: float | None = None
    principal_point_px: tuple[float, ...] = ()  # empty for the photo's centre
    distortion: tuple[float, ...] = ()  # k1, k2, p1, p2, k3
    position_accuracy_m: float | None = None  # one standard deviation per horizontal axis, where known
    time_s: float | None = None
    is_inspected: bool = True
    is_oriented: bool = False  # the pose and the intrinsics were adjusted to tie points
    angle_accuracy_deg: float | None = None  # one standard deviation of a ray's direction
    is_complete: bool = False  # an inspector says that every asset in it has a box
    digest: str = ""  # of the file; empty in format 1
    source_survey: str = ""  # these two are as in Asset
    captured: str = ""

    @property
    def is_posed(self) -> bool:
        return self.latitude is not None and self.yaw_deg is not None and bool(self.focal_px)

    @property
    def intrinsics(self) -> CameraIntrinsics | None:
        if not self.focal_px:
            return None
        x, y = self.principal_point_px or (self.width_px / 2, self.height_px / 2)
        k1, k2, p1, p2, k3 = self.distortion or (0.0,) * 5
        offset_px = x - self.width_px / 2, y - self.height_px / 2
        return CameraIntrinsics(self.width_px, self.height_px, self.focal_px, offset_px, (k1, k2, p1, p2, k3))


@map_to_table("ground_points")
@dataclass(frozen=True, slots=True)
class GroundPoints:
    """The tie points nearest to one photo. They are in its camera's axes, so they always agree with its pose."""

    photo_id: int
    coordinates_m: bytes  # x, y, z of each point, as little-endian 32-bit floats


@map_to_table("photo_folder")
@dataclass(frozen=True, slots=True)
class PhotoDirectory:
    """Omitted from the reports, which users forward to others."""

    path: str
    relative_path: str = ""  # from the survey's directory; empty in format 1, and across drives

    @classmethod
    def from_paths(cls, photo_directory: Path, survey_directory: Path) -> Self:
        path, origin = photo_directory.resolve(), survey_directory.resolve()
        return cls(str(path), path.relative_to(origin, walk_up=True).as_posix() if path.anchor == origin.anchor else "")

    def find_path(self, survey_directory: Path) -> Path:
        """Return `path` or, if the photos were moved together with the survey, their new directory."""
        moved_path = (survey_directory / self.relative_path).resolve()
        is_moved = self.relative_path and not Path(self.path).is_dir() and moved_path.is_dir()
        return moved_path if is_moved else Path(self.path)


@map_to_table("reference_frame")
@dataclass(frozen=True, slots=True)
class ReferenceFrame:
    """What an asset's grid position is measured against. Format 1 has none."""

    crs: str = ""  # a projected system
    datum_uncertainty_m: float = 0.0  # the part of each asset's uncertainty that is due to a datum transformation

    def add_datum_uncertainty(self, asset: Asset) -> Asset:
        return replace(asset, uncertainty_m=round(math.hypot(asset.uncertainty_m, self.datum_uncertainty_m), 2))


@map_to_table("sighting", image_name="picture", image_box_px="picture_box_px")
@dataclass(frozen=True, slots=True)
class Sighting:
    """One box in one photo."""

    id: int
    photo_id: int
    class_name: str
    confidence: float
    left_px: float
    top_px: float
    right_px: float
    bottom_px: float
    asset_id: int | None = None  # none in a photo with no position
    image_name: str = ""  # the box with some of its surroundings
    image_box_px: tuple[float, ...] = ()  # the part of the photo that the image shows: left, top, right, bottom
    drawn_by: str = ""  # the inspector who added or corrected the box
    is_propagated: bool = False  # projected from the asset's drawn boxes

    @property
    def box_px(self) -> tuple[float, float, float, float]:
        return self.left_px, self.top_px, self.right_px, self.bottom_px


@map_to_table("asset", sighting_count="sightings", parent_id="part_of", image_name="picture")
@dataclass(frozen=True, slots=True)
class Asset:
    id: int
    class_name: str
    latitude: float
    longitude: float
    uncertainty_m: float  # the radius of the 95 % confidence circle
    sighting_count: int
    status: Status
    confidence: float
    method: Method
    height_m: float | None = None  # from its base to its top
    easting_m: float | None = None
    northing_m: float | None = None
    side: str = ""  # left or right, facing rising chainage or, with none, along the centreline
    offset_m: float | None = None  # from the centreline, positive to the right
    distance_m: float | None = None  # along the centreline from its first point
    chainage: str = ""
    parent_id: int | None = None
    image_name: str = ""
    note: str = ""  # the reviewer's
    altitude_m: float | None = None  # of its base, in the photos' vertical datum
    remark: str = ""  # the survey's: why it is doubtful, or that a long gap follows
    gap_m: float | None = None  # to the next in its row, where that is unusually far
    detected_class: str = ""  # as surveyed, whatever a review says
    detected_status: Status = "found"
    runner_up_class: str = ""  # second in the vote of its sightings, if they disagree
    objection: str = ""  # why the survey found it doubtful
    carrier_ids: tuple[int, ...] = ()  # the assets that it could be a part of, by geometry alone; nearest first
    review: str = ""  # the action of the latest decision on its class or status
    reviewed_by: str = ""
    reviewed_at: str = ""
    chainage_m: float | None = None  # format 1 has only `chainage`
    nearest_track: str = ""  # its name in the centreline's file
    source_survey: str = ""  # in a combined survey: the one that observed it, and when
    captured: str = ""
    since_previous: AssetState = ""  # empty without a previous survey
    carried: str = ""  # who made the decisions that hold from an earlier inspection, and when


@map_to_table("footprint")
@dataclass(frozen=True, slots=True)
class Footprint:
    """The corners of the ground on which a photo would have shown an asset clearly."""

    photo_id: int
    latitudes: tuple[float, ...]
    longitudes: tuple[float, ...]
    corners_px: tuple[float, ...] = ()  # x and y of each in the photo


@map_to_table("track_line")
@dataclass(frozen=True, slots=True)
class TrackLine:
    """The stretch of the centreline that the assets stand along."""

    latitudes: tuple[float, ...]
    longitudes: tuple[float, ...]


@map_to_table("sought_class", min_view_count="looks_needed")
@dataclass(frozen=True, slots=True)
class TargetClass:
    """A class that the survey searched for, whether or not it found any."""

    name: str
    min_view_count: int  # footprints without a sighting that establish absence at a position


@map_to_table("asset_change", old_image_name="old_picture", new_image_name="new_picture")
@dataclass(frozen=True, slots=True)
class AssetChange:
    change: Change
    class_name: str  # the survey's; for a register's type that has none, that type
    latitude: float | None  # None for a register's row whose chainage is far from the survey
    longitude: float | None
    old_id: str = ""
    new_id: str = ""
    residual_m: float | None = None  # between the two positions, after removing the common offset
    old_image_name: str = ""
    new_image_name: str = ""
    residual_east_m: float | None = None
    residual_north_m: float | None = None
    remark: str = ""
    chainage: str = ""  # these four are the register's for a row with no asset
    chainage_m: float | None = None
    side: str = ""
    offset_m: float | None = None
    old_class: str = ""  # in the old survey or the register, if it differs
    register_row_id: int | None = None
