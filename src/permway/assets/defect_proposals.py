"""Turns the detections of defect classes into proposed defects. Absence from other photos counts for nothing."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import count

from permway.assets.defect_hosts import assign_hosts
from permway.assets.pairing import MIN_TOLERANCE_M
from permway.assets.register import build_register
from permway.assets.register.derivation import RegisterLayout
from permway.assets.sightings import PhotoReader
from permway.geo.crs import WGS84
from permway.survey.asset_records import Asset, GroundPoints, Photo, Sighting
from permway.survey.defects import NO_SUBJECT_ID, Defect, DefectSighting, locate_defect
from permway.survey.lineage import read_max_used_id, write_max_used_id
from permway.survey.records import StoredImage
from permway.survey.store import Store

CROPS_PER_DEFECT = 3

type DetectedDefect = tuple[Defect, list[Sighting]]


def split_sightings(
    sightings: Sequence[Sighting], defect_classes: Collection[str]
) -> tuple[list[Sighting], list[Sighting]]:
    """Return those of assets, and those of defects."""
    return (
        [each for each in sightings if each.class_name not in defect_classes],
        [each for each in sightings if each.class_name in defect_classes],
    )


def write_proposed_defects(store: Store, detections: Sequence[Sighting], reader: PhotoReader) -> None:
    """Propose one defect for each stored asset and class of `detections`, unless it has a defect of that kind.

    A detection with a negative id is from `withdraw_defect_assets`, and has its image. `reader` crops the others.
    """
    if not detections:
        return
    existing = defaultdict[tuple[int, str], list[Defect]](list)
    for defect in (each for each in store.stream(Defect) if each.status != "closed"):
        existing[_get_key(defect)].append(defect)
    defect_ids, crop_names = count(read_max_used_id(store, Defect) + 1), {}
    stored_sightings: dict[int, DefectSighting] = {}
    new_defects = []
    for defect, sightings in _iter_detected_defects(store, assign_hosts(store, detections)):
        sightings.sort(key=lambda each: (not each.drawn_by, each.is_propagated, -each.confidence, each.id))
        known = next((each for each in reversed(existing[_get_key(defect)]) if _is_same_position(each, defect)), None)
        if known and store.count(DefectSighting, defect_id=known.id):
            continue
        defect_id = known.id if known else next(defect_ids)
        for rank, each in enumerate(sightings):
            stored_sightings[each.id] = DefectSighting(
                defect_id, each.photo_id, each.confidence, each.box_px, each.image_name
            )
            if rank < CROPS_PER_DEFECT and each.id > 0:
                crop_names[each.id] = f"defect-{defect_id}-{rank + 1}.jpg"
        if not known:
            new_defects.append((replace(defect, id=defect_id), sightings))
    requested = {each.id: each for each in detections if each.id in crop_names}
    for sighting, image in reader.iter_crops(requested):
        store.write([StoredImage(crop_names[sighting.id], image.data)])
        stored_sightings[sighting.id] = replace(stored_sightings[sighting.id], image_name=crop_names[sighting.id])
    store.write(stored_sightings.values())
    for defect, sightings in new_defects:
        image_names = (stored_sightings[each.id].image_name for each in sightings)
        store.write(
            [_describe_detections(replace(defect, image_name=next(filter(None, image_names), "")), sightings, store)]
        )


def withdraw_defect_assets(store: Store, defect_classes: Collection[str]) -> list[Sighting]:
    """Prepare a survey for another round of detection. Delete its proposals, and any assets of `defect_classes`.

    Return the boxes of those that were confirmed, with negative ids, for `write_proposed_defects`.
    """
    for defect in store.read(Defect, status="proposed"):
        for box in store.read(DefectSighting, defect_id=defect.id):
            store.delete(StoredImage, name=box.image_name)
        store.delete(DefectSighting, defect_id=defect.id)
        store.delete(Defect, id=defect.id)
    write_max_used_id(store, Asset, read_max_used_id(store, Asset))  # the log has decisions on these ids
    boxes = []
    for asset in [asset for asset in store.stream(Asset) if asset.class_name in defect_classes]:
        for sighting in store.read(Sighting, asset_id=asset.id) if asset.status == "confirmed" else ():
            boxes.append(replace(sighting, id=-sighting.id, class_name=asset.class_name, asset_id=None))
        store.delete(Sighting, asset_id=asset.id)
        store.delete(Asset, id=asset.id)
    return boxes


def _get_key(defect: Defect) -> tuple[int, str]:
    return defect.subject_id, defect.kind.casefold()


def _is_same_position(first: Defect, second: Defect) -> bool:
    """Both have one subject, or none."""
    if first.subject_id:
        return True
    if first.latitude is None or second.latitude is None:
        return False
    return WGS84.inv(first.longitude, first.latitude, second.longitude, second.latitude)[2] < MIN_TOLERANCE_M


def _iter_detected_defects(store: Store, detections: Sequence[Sighting]) -> Iterator[DetectedDefect]:
    groups = defaultdict[tuple[int, str], list[Sighting]](list)
    for each in detections:
        if each.asset_id:
            groups[each.asset_id, each.class_name].append(each)
    for (asset_id, kind), sightings in sorted(groups.items()):
        yield locate_defect(_create_defect(asset_id, kind), store.read(Asset, id=asset_id)[0]), sightings
    if unattached := [each for each in detections if not each.asset_id]:
        yield from _iter_unattached_defects(store, unattached)


def _iter_unattached_defects(store: Store, detections: Sequence[Sighting]) -> Iterator[DetectedDefect]:
    """Group and place the detections that lie on no asset, as if they were assets."""
    register = build_register(store.read(Photo), detections, ground=store.read(GroundPoints))
    by_id = {each.id: each for each in detections}
    for asset in RegisterLayout.from_store(store).derive_assets(register.assets):
        defect = locate_defect(_create_defect(NO_SUBJECT_ID, asset.class_name), asset)
        yield replace(defect, subject="no asset"), [by_id[each] for each in register.best_sightings[asset.id]]
    for each in register.sightings:
        if each.asset_id is None:  # Its photo has no position.
            yield replace(_create_defect(NO_SUBJECT_ID, each.class_name), subject="no asset"), [each]


def _create_defect(subject_id: int, kind: str) -> Defect:
    return Defect(0, subject_id, kind, severity="", note="", recorded_by="", recorded_at="", status="proposed")


def _describe_detections(defect: Defect, sightings: Sequence[Sighting], store: Store) -> Defect:
    """`sightings` are best first. A defect that an inspector has boxed needs no second look, so it is open."""
    best = sightings[0]
    return replace(
        defect,
        status="open" if best.drawn_by else "proposed",
        recorded_by=best.drawn_by,
        recorded_at=store.metadata.created,
        confidence=round(best.confidence, 3),
        sighting_count=len({each.photo_id for each in sightings}),
        photo_name=store.read(Photo, id=best.photo_id)[0].name,
    )
