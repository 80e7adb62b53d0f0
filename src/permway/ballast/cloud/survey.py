"""The ballast survey of a point cloud, from its files to the store."""

from collections.abc import Sequence
from pathlib import Path

from permway.ballast.cloud.files import open_cloud
from permway.ballast.cloud.locator import CloudLocator
from permway.ballast.cloud.measure import find_track, list_stations, measure_cloud
from permway.ballast.judging import build_track_record, write_located_bays
from permway.ballast.rules import Rules
from permway.ballast.settings import BallastSettings, LocationSettings
from permway.errors import InputError, attach_parameter
from permway.geo.crs import parse_crs
from permway.survey.asset_records import ReferenceFrame
from permway.survey.records import Fact
from permway.survey.runner import Run


class CloudJob:
    """Opens and validates the inputs on construction, so that an invalid one fails before the long work."""

    def __init__(
        self, paths: Sequence[Path], rules: Rules, location: LocationSettings, settings: BallastSettings
    ) -> None:
        if settings.method != "depth":
            message = f"--method {settings.method} needs a camera's frames. Omit it for a cloud."
            raise InputError(message, parameter="method")
        with attach_parameter("recording"):
            self._cloud = open_cloud(paths, location.crs)
        self._locator = CloudLocator(location, has_map=bool(self._cloud.crs.crs))
        self._rules, self._track_name = rules, settings.track
        self.files = [file.path for file in self._cloud.files]

    def write_store(self, run: Run) -> None:
        cloud, locator, name = self._cloud, self._locator, self._track_name
        track = find_track(cloud, locator, run)
        gauge_mm = round(1000 * track.gauge_m)
        facts = [
            Fact("cloud", "Point cloud", f"{cloud.path.name}: {cloud.describe_size()}"),
            Fact("cloud_crs", "Coordinates", cloud.crs.name, headline=True),
            Fact("method", "Method", "depth"),
            Fact("gauge_as_measured", "Gauge, as measured", f"{gauge_mm} mm", headline=True),
        ]
        with run.create_store(name or cloud.path.name, captured=cloud.captured, track=name) as store:
            store.write([*facts, *cloud.notices, build_track_record(name, gauge_mm, self._rules)])
            if cloud.crs.crs and parse_crs(cloud.crs.crs).is_projected:
                store.write([ReferenceFrame(cloud.crs.crs)])
            store.write(list_stations(track.strips.axis, cloud))
            store.write(measure_cloud(track, run))
            write_located_bays(store, self._rules, locator)
