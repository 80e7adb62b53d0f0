"""The work order: a page to print, with a map, and a card to sign for each item."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from permway.export.images import encode_data_url
from permway.export.work_items import ChainageRange, WorkItem
from permway.geo.crs import LocalGrid
from permway.report.page.content import TitleBlock
from permway.report.page.rendering import render_template
from permway.report.units import DisplayUnits
from permway.survey.asset_records import TrackLine
from permway.survey.ballast_records import Bay
from permway.survey.store import Store

MAP_SIZE_PX, _MAP_MARGIN_PX = (700, 240), (70, 60)
_MIN_MAP_EXTENT_M = 20.0
_LABEL_SIZE_PX = (84, 30)  # a nearer label would overlap
_LABEL_OFFSETS_PX = (-34, 34, -66, 66)  # across the map, in order of preference
_MAX_ROUTE_POINTS = 2000


@dataclass(frozen=True)
class _Marker:
    item: WorkItem
    x: float
    y: float
    label_y: float | None  # None where the map has no room for its label


@dataclass(frozen=True)
class _Map:
    routes_px: list[list[list[float]]]
    markers: list[_Marker]
    north_deg: float  # clockwise from up


def render_work_order(
    store: Store, items: Sequence[WorkItem], chainage_range: ChainageRange, title_block: TitleBlock | None
) -> str:
    return render_template(
        "work-order.html",
        metadata=store.metadata,
        title_block=title_block,
        range_description=chainage_range.description,
        items=items,
        units=DisplayUnits.read_store(store),
        map=_build_map(store, [item for item in items if item.latitude is not None]),
        map_size_px=MAP_SIZE_PX,
        encode_qr_code=encode_qr_code,
    )


def encode_qr_code(latitude: float, longitude: float) -> str:
    """Return the URL of an image, one pixel to a module, that a phone's camera opens in its own maps."""
    modules = cv2.QRCodeEncoder.create().encode(f"geo:{latitude:.6f},{longitude:.6f}")
    return encode_data_url(cv2.imencode(".png", np.pad(modules, 2, constant_values=255))[1].tobytes())


def _build_map(store: Store, items: Sequence[WorkItem]) -> _Map | None:
    """The map fits the items, and is rotated so that they lie across the page."""
    if not items:
        return None
    degrees = np.array([(item.latitude, item.longitude) for item in items], float)
    routes = [np.column_stack([line.latitudes, line.longitudes]) for line in store.stream(TrackLine)]
    routes.append(np.array([(bay.latitude, bay.longitude) for bay in store.stream(Bay) if bay.latitude is not None]))
    grid = LocalGrid.from_positions(*degrees.T)
    points_m = np.column_stack(grid.to_metres(*degrees.T))
    east, north = points_m[-1] - points_m[0]
    angle_rad = np.arctan2(north, east)
    to_page = np.array([[np.cos(angle_rad), np.sin(angle_rad)], [np.sin(angle_rad), -np.cos(angle_rad)]])
    rotated_m = points_m @ to_page
    extent_m = np.maximum(np.ptp(rotated_m, axis=0), (_MIN_MAP_EXTENT_M, 1))
    px_per_m = ((np.subtract(MAP_SIZE_PX, 2 * np.array(_MAP_MARGIN_PX))) / extent_m).min()
    origin_px = np.divide(MAP_SIZE_PX, 2) - px_per_m * (rotated_m.min(axis=0) + rotated_m.max(axis=0)) / 2
    routes_px = []
    for route in filter(len, routes):
        route_m = np.column_stack(grid.to_metres(*route[:: len(route) // _MAX_ROUTE_POINTS + 1].T))
        routes_px.append((origin_px + px_per_m * route_m @ to_page).round(1).tolist())
    return _Map(routes_px, _place_labels(items, origin_px + px_per_m * rotated_m), float(np.degrees(angle_rad)))


def _place_labels(items: Sequence[WorkItem], points_px: np.ndarray) -> list[_Marker]:
    """The items that need the most stone are labelled first."""
    markers, labels_px = [], np.empty((0, 2))
    for item, (x, y) in sorted(zip(items, points_px.round(1).tolist(), strict=True), key=lambda pair: -pair[0].tonnes):
        candidates = (y + offset_px for offset_px in _LABEL_OFFSETS_PX if 15 < y + offset_px < MAP_SIZE_PX[1] - 15)
        free = (each for each in candidates if (np.abs(labels_px - (x, each)) >= _LABEL_SIZE_PX).any(axis=1).all())
        markers.append(_Marker(item, x, y, label_y := next(free, None)))
        if label_y is not None:
            labels_px = np.vstack([labels_px, (x, label_y)])
    return markers
