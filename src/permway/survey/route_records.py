"""The route that a survey of either kind followed, with its chainage."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from permway.geo.centreline import Centreline
from permway.geo.chainage import ChainageNotation, parse_chainage
from permway.geo.chainage_scale import ChainageScale
from permway.survey.schema import map_to_table

ChainageSource = Literal["", "start", "posts", "measures"]


@map_to_table("route")
@dataclass(frozen=True)
class Route:
    """A survey has one if it was given a centreline. Format 1 has none."""

    name: str  # of the centreline's file
    latitudes: tuple[float, ...]  # of its vertices
    longitudes: tuple[float, ...]
    chainage_source: ChainageSource = ""
    sample_chainage: str = ""  # gives the notation
    knot_distances_m: tuple[float, ...] = ()  # these three are the fields of `scale`
    knot_chainages_m: tuple[float, ...] = ()
    direction: int = 1
    posts_name: str = ""  # the posts as read, so that they can be fitted to another centreline
    post_latitudes: tuple[float, ...] = ()
    post_longitudes: tuple[float, ...] = ()
    post_chainages_m: tuple[float, ...] = ()

    @cached_property
    def centreline(self) -> Centreline:
        return Centreline(self.latitudes, self.longitudes)

    @cached_property
    def scale(self) -> ChainageScale | None:
        """From distances along `centreline` to chainages, where those are known."""
        if not self.chainage_source:
            return None
        return ChainageScale(np.array(self.knot_distances_m), np.array(self.knot_chainages_m), self.direction)

    @cached_property
    def notation(self) -> ChainageNotation:
        """That of the chainages or, with none, metres."""
        return parse_chainage(self.sample_chainage or "0 m", allow_bare_decimal=True).notation

    def locate_points(self, latitudes: ArrayLike, longitudes: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return distances (n,) along `centreline`, and offsets (n,): positive to the right, facing rising chainage."""
        distances_m, offsets_m = self.centreline.locate(latitudes, longitudes)
        return distances_m, self.direction * offsets_m

    def format_distance(self, distance_m: float) -> str:
        """Return the chainage at `distance_m` along `centreline` or, with none, that distance."""
        return self.notation.format(float(self.scale.to_chainage_m(distance_m)) if self.scale else distance_m)


@map_to_table("nearby_track")
@dataclass(frozen=True, slots=True)
class NearbyTrack:
    """A polyline of the centreline's file that lies near the survey, on the route or not."""

    name: str
    latitudes: tuple[float, ...]
    longitudes: tuple[float, ...]
