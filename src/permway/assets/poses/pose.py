"""A camera's position and attitude, as a photo's tags or a table's row state them."""

from dataclasses import dataclass, replace

from permway.arrays import FloatArray
from permway.geo.camera import build_rotation, compute_yaw_pitch_roll, convert_pix4d_angles
from permway.geo.crs import WGS84

NEAR_NADIR_PITCH_DEG = -75.0  # Below this, no horizon is in view.
MAX_GIMBAL_PITCH_DEG = -20  # A median below this counts from the horizon, since no survey camera points backwards.
NO_FIX_TOLERANCE_DEG = 1e-4  # About 10 m around latitude 0, longitude 0.


@dataclass(frozen=True)
class Attitude:
    """Angles in degrees, from true north, with pitch -90 at nadir.

    A gimbal rolls about the optical axis, an airframe about its heading. The source's convention is kept so that users
    recognise the values: near nadir, a small airframe roll equals a very large gimbal yaw and roll.
    """

    yaw: float
    pitch: float
    roll: float
    is_airframe: bool = False
    has_yaw: bool = True

    @classmethod
    def from_gimbal(cls, yaw: float, pitch: float, roll: float) -> Attitude:
        if abs(roll) > 90 and pitch < NEAR_NADIR_PITCH_DEG:  # DJI's other representation of the same rotation.
            return cls((yaw + 180) % 360, -180 - pitch, roll % 360 - 180)
        return cls(yaw, pitch, roll)

    @classmethod
    def from_airframe(cls, yaw: float, pitch_from_nadir: float, roll: float) -> Attitude:
        return cls(yaw, pitch_from_nadir - 90, roll, is_airframe=True)

    @classmethod
    def from_rotation(cls, rotation: FloatArray) -> Attitude:
        """Express `rotation` (3, 3) in the convention that is further from its gimbal lock."""
        _, down, forward = rotation.T
        if forward[2] > -(0.5**0.5):
            return cls(*compute_yaw_pitch_roll(rotation))
        airframe_rotation = rotation.copy()
        airframe_rotation[:, 1], airframe_rotation[:, 2] = forward, -down
        return cls.from_airframe(*compute_yaw_pitch_roll(airframe_rotation))

    @property
    def rotation(self) -> FloatArray:
        """Camera to world, (3, 3)."""
        if self.is_airframe:
            return convert_pix4d_angles(self.yaw, self.pitch + 90, self.roll)
        return build_rotation(self.yaw, self.pitch, self.roll)

    def add_yaw(self, offset_deg: float) -> Attitude:
        return replace(self, yaw=(self.yaw + offset_deg) % 360)


@dataclass(frozen=True)
class Position:
    latitude: float
    longitude: float

    def __str__(self) -> str:
        return f"latitude {self.latitude:.4f}, longitude {self.longitude:.4f}"

    @property
    def error_message(self) -> str | None:
        """Why the position is invalid; None if it is valid."""
        if not (abs(self.latitude) <= 90 and abs(self.longitude) <= 180):
            return f"latitude {self.latitude:g}, longitude {self.longitude:g} is out of range"
        if max(abs(self.latitude), abs(self.longitude)) < NO_FIX_TOLERANCE_DEG:
            return "its position is 0, 0, which a receiver writes when it has no fix"
        return None

    def compute_distance_m(self, other: Position) -> float:
        return WGS84.inv(self.longitude, self.latitude, other.longitude, other.latitude)[2]

    def compute_bearing_deg(self, other: Position) -> float:
        return WGS84.inv(self.longitude, self.latitude, other.longitude, other.latitude)[0]


@dataclass(frozen=True)
class Pose:
    position: Position | None = None
    altitude_m: float | None = None
    above_takeoff_m: float | None = None
    accuracy_m: float | None = None  # One standard deviation, horizontally.
    attitude: Attitude | None = None
    angle_accuracy_deg: float | None = None  # One standard deviation.
