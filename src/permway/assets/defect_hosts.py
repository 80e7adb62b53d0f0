"""Finds the asset on which each detection of a defect lies."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from permway.assets.register.refitting import Neighbourhood
from permway.detection.hosts import find_possible_hosts
from permway.survey.asset_records import COUNTED_STATUSES, Asset, GroundPoints, Photo, Sighting
from permway.survey.store import Store

BATCH_PHOTO_COUNT = 30  # consecutive photos whose assets are fitted together; bounds the time of one fit
MARGIN_PHOTO_COUNT = 10  # on each side of a batch: about the photos that show one asset


def assign_hosts(store: Store, detections: Sequence[Sighting]) -> list[Sighting]:
    """Return `detections`, each with the `asset_id` of the stored asset that it lies on, or None."""
    assets = {asset.id: asset for asset in store.stream(Asset) if asset.status != "rejected"}
    hosts_by_id = dict(_iter_possible_hosts(store, assets, detections))
    # One view can't tell an asset from another behind it, but the views of one defect agree only on its own asset.
    votes = Counter((each.class_name, host_id) for each in detections for host_id in hosts_by_id[each.id])
    return [
        replace(
            each, asset_id=max(hosts_by_id[each.id], key=lambda host_id: votes[each.class_name, host_id], default=None)
        )
        for each in detections
    ]


def _iter_possible_hosts(
    store: Store, assets: dict[int, Asset], detections: Sequence[Sighting]
) -> Iterator[tuple[int, list[int]]]:
    """Yield each detection's id and those of its possible assets, best first. A part excludes its carrier."""
    ordered = sorted(detections, key=lambda each: each.photo_id)
    for batch_index, batch in groupby(ordered, key=lambda each: each.photo_id // BATCH_PHOTO_COUNT):
        first_id = batch_index * BATCH_PHOTO_COUNT
        photo_ids = range(first_id - MARGIN_PHOTO_COUNT, first_id + BATCH_PHOTO_COUNT + MARGIN_PHOTO_COUNT)
        boxes_by_photo_id = _collect_boxes(store, assets, photo_ids)
        for detection in batch:
            asset_ids, boxes_px = boxes_by_photo_id[detection.photo_id]
            (indices,) = find_possible_hosts(np.array([detection.box_px]), np.reshape(boxes_px, (-1, 4)))
            hosts = [assets[asset_id] for asset_id in dict.fromkeys(asset_ids[index] for index in indices)]
            hosts = [host for host in hosts if host.status in COUNTED_STATUSES] or hosts
            yield detection.id, [host.id for host in hosts if all(other.parent_id != host.id for other in hosts)]


def _collect_boxes(
    store: Store, assets: dict[int, Asset], photo_ids: range
) -> defaultdict[int, tuple[list[int], list[Sequence[float]]]]:
    """Return, by photo id, assets' ids and their boxes: as detected or, where the detector missed one, as projected."""
    photos = {photo.id: photo for photo_id in photo_ids for photo in store.stream(Photo, id=photo_id)}
    sightings = [
        each for photo_id in photos for each in store.stream(Sighting, photo_id=photo_id) if each.asset_id in assets
    ]
    boxes = [(each.photo_id, each.asset_id or 0, each.box_px) for each in sightings]
    posed = [
        each
        for each in sightings
        if photos[each.photo_id].is_posed and assets[each.asset_id or 0].method == "triangulated"
    ]
    if members := [assets[asset_id] for asset_id in dict.fromkeys(each.asset_id or 0 for each in posed)]:
        ground = {photo_id: points for photo_id in photos for points in store.stream(GroundPoints, photo_id=photo_id)}
        fit = Neighbourhood.fit_assets(members, posed, [photo for photo in photos.values() if photo.is_posed], ground)
        detected = {(photo_id, asset_id) for photo_id, asset_id, _ in boxes}
        boxes += [
            (photo_id, asset.id, box_px)
            for asset in members
            for photo_id, box_px in (fit.project_asset(asset.id) if fit else {}).items()
            if (photo_id, asset.id) not in detected
        ]
    boxes_by_photo_id = defaultdict[int, tuple[list[int], list[Sequence[float]]]](lambda: ([], []))
    for photo_id, asset_id, box_px in boxes:
        boxes_by_photo_id[photo_id][0].append(asset_id)
        boxes_by_photo_id[photo_id][1].append(box_px)
    return boxes_by_photo_id
