"""Works out the records that result from adding, moving, merging or splitting assets, or from editing a box."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from numbers import Real

from permway.assets.previous import find_known_ids
from permway.assets.register.candidates import MIN_CAMERA_RANGE_M, place_at_camera
from permway.assets.register.refitting import BoxPx
from permway.errors import InputError
from permway.geo.crs import WGS84
from permway.review.asset_subjects import AssetSubjects
from permway.review.edits import MAX_NOTE_LENGTH, Edit, allocate_id, resolve_name
from permway.review.photos import PhotoFiles
from permway.survey.asset_records import Asset, Photo, Sighting
from permway.survey.decisions import FLIGHT_SUBJECT_ID, Action, Decision, DecisionLog
from permway.survey.defects import Defect, format_subject
from permway.survey.records import StoredImage
from permway.survey.store import Store

MIN_BOX_SIDE_PX = 2.0
MAX_MOVE_M = 1000.0  # a position further away is mistyped
FALLBACK_VIEW_COUNT = 6  # the nearest photos, where an asset cannot be projected


@dataclass(frozen=True)
class AssetEditor:
    """Reads `store`, and changes nothing: each edit is returned."""

    store: Store
    subjects: AssetSubjects
    photo_files: PhotoFiles
    author: str

    def find_views(self, asset_id: int) -> dict[int, BoxPx | None]:
        asset, sightings = self.subjects.get_asset(asset_id), self._read_sightings(asset_id)
        views: dict[int, BoxPx | None] = {}
        if self.subjects.is_editable and (fit := self.subjects.fit_neighbourhood(self.store, asset, sightings, ())):
            views |= fit.project_asset(asset_id)
        else:
            views = {photo.id: None for photo in self.subjects.find_nearest_photos(asset, FALLBACK_VIEW_COUNT)}
        return dict(sorted((views | {sighting.photo_id: sighting.box_px for sighting in sightings}).items()))

    def locate_pixel(self, photo_id: int, point_px: Sequence[float]) -> tuple[float, float, float]:
        x, y = _validate_numbers(point_px, 2, "point_px")
        box_px = x - MIN_BOX_SIDE_PX, y - MIN_BOX_SIDE_PX, x + MIN_BOX_SIDE_PX, y + MIN_BOX_SIDE_PX
        asset = self._place_box(self._create_sighting(photo_id, box_px, class_name="", asset_id=0))
        return asset.latitude, asset.longitude, asset.uncertainty_m

    def add_asset(self, photo_id: int, box_px: Sequence[float], class_name: str) -> Edit:
        class_name = resolve_name(class_name, self.subjects.class_names, "class_name")
        sighting = self._create_sighting(photo_id, box_px, class_name, allocate_id(self.store, Asset))
        asset = self._place_box(sighting)
        if known_id := find_known_ids(self.store, [asset]).get(asset.id):
            asset, sighting = replace(asset, id=known_id), replace(sighting, asset_id=known_id)
        return self._build_propagated_edit([(asset.id, "added", class_name)], asset, [sighting])

    def mark_photos(self, photo_ids: Collection[int], is_complete: bool) -> Edit:
        self._require_editable()
        if not (photo_ids and all(isinstance(photo_id, int) for photo_id in photo_ids)):
            raise InputError("Give the integer id of at least one photo.", parameter="photo_ids")
        photos = [self.subjects.get_photo(photo_id) for photo_id in sorted(set(photo_ids))]
        names = (
            photos[0].name if len(photos) == 1 else f"{photos[0].name} to {photos[-1].name} ({len(photos):,} photos)"
        )
        photos = [replace(photo, is_complete=is_complete) for photo in photos]
        if self.subjects.has_only_annotations:  # nothing but the inspector has looked at them
            photos = [replace(photo, is_inspected=is_complete) for photo in photos]
        return Edit([(FLIGHT_SUBJECT_ID, "completed" if is_complete else "reopened", names)], photos)

    def move_asset(self, asset_id: int, latitude: float, longitude: float, uncertainty_m: float) -> Edit:
        self._require_editable()
        _validate_numbers([latitude, longitude, uncertainty_m], 3, "latitude")
        if uncertainty_m <= 0:
            raise InputError(f"uncertainty_m is {uncertainty_m}. It must be above 0.", parameter="uncertainty_m")
        original = self.subjects.get_asset(asset_id)
        distance_m = WGS84.inv(longitude, latitude, original.longitude, original.latitude)[2]
        if not distance_m < MAX_MOVE_M:
            message = f"{latitude}, {longitude} is over {MAX_MOVE_M:.0f} m from the asset. Give the latitude first."
            raise InputError(message, parameter="latitude")
        position = round(latitude, 8), round(longitude, 8)
        asset = replace(original, latitude=position[0], longitude=position[1], uncertainty_m=uncertainty_m)
        value = f"{position[0]}, {position[1]}"
        return Edit([(asset_id, "moved", value)], [replace(asset, method="placed by inspector")])

    def merge_assets(self, asset_id: int, other_id: int) -> Edit:
        kept, other = self.subjects.get_asset(asset_id), self.subjects.get_asset(other_id)
        if asset_id == other_id:
            raise InputError("An asset cannot be merged with itself. Choose another.", parameter="other_id")
        decisions: list[tuple[int, Action, str]] = [(each, "merged", kept.class_name) for each in (asset_id, other_id)]
        if other.note:
            decisions.append((asset_id, "noted", "; ".join(filter(None, [kept.note, other.note]))[:MAX_NOTE_LENGTH]))
        # Where the boxes cannot be fitted again, the more certain position stands.
        best = min(kept, other, key=lambda asset: (asset.method != "placed by inspector", asset.uncertainty_m))
        merged = replace(best, id=asset_id, detected_class=kept.detected_class, class_name=kept.class_name)
        sightings = [replace(each, asset_id=asset_id) for each in self._read_sightings(other_id)]
        edit = self._build_propagated_edit(decisions, merged, [*self._read_sightings(asset_id), *sightings], [other])
        defects = [replace(defect, subject_id=asset_id) for defect in self.store.stream(Defect, subject_id=other_id)]
        parts = [
            replace(part, carrier_ids=tuple(asset_id if each == other_id else each for each in part.carrier_ids))
            for part in self.subjects.by_id.values()
            if other_id in part.carrier_ids and part.id != asset_id
        ]
        decisions += [(part.id, "reattached", "") for part in parts]
        return replace(edit, decisions=decisions, written=[*edit.written, *defects, *parts])

    def split_asset(self, asset_id: int, sighting_ids: Collection[int]) -> Edit:
        self._require_editable()
        asset, sightings = self.subjects.get_asset(asset_id), self._read_sightings(asset_id)
        new_id = allocate_id(self.store, Asset)
        remaining = [each for each in sightings if each.id not in sighting_ids]
        separated = [replace(each, asset_id=new_id) for each in sightings if each.id in sighting_ids]
        if not (remaining and separated) or len(separated) != len(sighting_ids):
            message = f"Choose some of the boxes of {format_subject(asset)}, but not all."
            raise InputError(message, parameter="sighting_ids")
        new_asset = replace(self._build_unplaced_asset(separated[0]), class_name=asset.class_name)
        decisions: list[tuple[int, Action, str]] = [(each, "split", asset.class_name) for each in (asset_id, new_id)]
        return self._build_edit(decisions, [(asset, remaining), (new_asset, separated)])

    def draw_box(self, asset_id: int, photo_id: int, box_px: Sequence[float], sighting_id: int | None) -> Edit:
        asset, sightings = self.subjects.get_asset(asset_id), self._read_sightings(asset_id)
        drawn = self._create_sighting(photo_id, box_px, asset.class_name, asset_id)
        if sighting_id is not None:
            drawn = replace(drawn, id=self._get_sighting(asset_id, sighting_id).id)
        sightings = [drawn, *(each for each in sightings if each.id != drawn.id)]
        return self._build_propagated_edit([(asset_id, "box_drawn", self._get_photo(drawn).name)], asset, sightings)

    def remove_box(self, asset_id: int, sighting_id: int) -> Edit:
        self._require_editable()
        asset, removed = self.subjects.get_asset(asset_id), self._get_sighting(asset_id, sighting_id)
        if not (remaining := [each for each in self._read_sightings(asset_id) if each.id != sighting_id]):
            message = f"This is the only box of {format_subject(asset)}. Reject the asset instead."
            raise InputError(message, parameter="sighting_id")
        photo_name = self.subjects.get_photo(removed.photo_id).name
        return self._build_propagated_edit([(asset_id, "box_removed", photo_name)], asset, remaining, [removed])

    def _build_propagated_edit(
        self,
        decisions: Sequence[tuple[int, Action, str]],
        asset: Asset,
        sightings: Sequence[Sighting],
        deleted: Sequence[Asset | Sighting] = (),
    ) -> Edit:
        """If `asset` is an annotation, replace its propagated boxes with those that follow from its drawn ones."""
        drawn = [sighting for sighting in sightings if sighting.drawn_by]
        previous = [sighting for sighting in sightings if sighting.is_propagated]
        if not (self.subjects.is_annotated and drawn and len(drawn) + len(previous) == len(sightings)):
            return self._build_edit(decisions, [(asset, sightings)], deleted)
        earlier = DecisionLog(self.store.stream(Decision, subject_id=asset.id)).list_active()
        actions = [
            *((each.action, each.value) for each in earlier),
            *((action, value) for _, action, value in decisions),
        ]
        removed_photo_names = {value for action, value in actions if action == "box_removed"}
        id_by_photo_id = {sighting.photo_id: sighting.id for sighting in previous}
        new_ids = count(max(allocate_id(self.store, Sighting), *(sighting.id + 1 for sighting in drawn)))
        boxes = self.subjects.get_propagator(self.store, self.photo_files).propagate_boxes(drawn)
        propagated = [
            Sighting(
                id_by_photo_id.get(photo_id) or next(new_ids),
                photo_id,
                asset.class_name,
                1.0,
                *box_px,
                asset.id,
                is_propagated=True,
            )
            for photo_id, box_px in boxes.items()
            if self.subjects.get_photo(photo_id).name not in removed_photo_names
        ]
        kept_ids = {sighting.id for sighting in propagated}
        obsolete = [sighting for sighting in previous if sighting.id not in kept_ids]
        return self._build_edit(decisions, [(asset, [*drawn, *propagated])], [*deleted, *obsolete])

    def _build_edit(
        self,
        decisions: Sequence[tuple[int, Action, str]],
        groups: Sequence[tuple[Asset, Sequence[Sighting]]],
        deleted: Sequence[Asset | Sighting] = (),
    ) -> Edit:
        """Fit each asset to its sightings. Crop each drawn box, and one box of an asset that would have no image."""
        written, images = list[Asset | Sighting](), list[StoredImage]()
        edited_ids = {subject_id for subject_id, _, _ in decisions}
        for asset, sightings in groups:
            ranked = sorted(sightings, key=lambda each: (not each.drawn_by, not each.image_name, -each.confidence))
            for index, sighting in enumerate(ranked):
                if not sighting.image_name and (sighting.drawn_by or index == 0):
                    with suppress(InputError):  # without its photo, a box has no image
                        jpeg, window_px = self.photo_files.encode_crop(self._get_photo(sighting), sighting)
                        images.append(StoredImage(f"sighting-{sighting.id}-{self.store.count(Decision)}.jpg", jpeg))
                        ranked[index] = replace(sighting, image_name=images[-1].name, image_box_px=window_px)
            asset = replace(
                self._fit_asset(asset, ranked, edited_ids) or asset,
                sighting_count=len({sighting.photo_id for sighting in ranked}),
                confidence=round(max(sighting.confidence for sighting in ranked), 3),
                image_name=ranked[0].image_name,
            )
            written += [asset, *ranked]
        return Edit(decisions, written, deleted, images)

    def _fit_asset(self, asset: Asset, sightings: Sequence[Sighting], edited_ids: Collection[int]) -> Asset | None:
        if not self.subjects.is_editable:
            return None
        others = (other for other in self.subjects.by_id.values() if other.id not in edited_ids)
        if not (neighbourhood := self.subjects.fit_neighbourhood(self.store, asset, sightings, others)):
            return None
        fitted, observed = neighbourhood.assets[0], [each for each in sightings if not each.is_propagated]
        if fitted.method != "placed by inspector":
            fitted = self.subjects.layout.frame.add_datum_uncertainty(fitted)
        # Propagated boxes agree with each other by construction, so they must not reduce the uncertainty.
        if 0 < len(observed) < len(sightings) and (unaided := self._fit_asset(asset, observed, edited_ids)):
            return replace(fitted, uncertainty_m=max(fitted.uncertainty_m, unaided.uncertainty_m))
        return fitted

    def _place_box(self, sighting: Sighting) -> Asset:
        photo = self._get_photo(sighting)
        asset = self._fit_asset(self._build_unplaced_asset(sighting), [sighting], ()) if photo.is_posed else None
        if not asset:
            message = f"{photo.name} has no pose, or its ground level is unknown. Use another photo."
            raise InputError(message, parameter="photo_id")
        if asset.uncertainty_m > MIN_CAMERA_RANGE_M:
            message = f"That point of {photo.name} is too near the horizon to be placed. Use a nearer photo."
            raise InputError(message, parameter="photo_id")
        return asset

    def _build_unplaced_asset(self, sighting: Sighting) -> Asset:
        return replace(place_at_camera(sighting, self._get_photo(sighting)).asset, id=sighting.asset_id or 0)

    def _create_sighting(self, photo_id: int, box_px: Sequence[float], class_name: str, asset_id: int) -> Sighting:
        self._require_editable()
        photo = self.subjects.get_photo(photo_id)
        limits = (photo.width_px, photo.height_px) * 2
        left, top, right, bottom = (
            round(float(min(max(value, 0), limit)), 1)
            for value, limit in zip(_validate_numbers(box_px, 4, "box_px"), limits, strict=True)
        )
        if min(right - left, bottom - top) < MIN_BOX_SIDE_PX:
            raise InputError(f"The box has no area within {photo.name}. Draw it again.", parameter="box_px")
        if photo.latitude is None:
            raise InputError(f"{photo.name} has no position. Use another photo.", parameter="photo_id")
        sighting_id = allocate_id(self.store, Sighting)
        return Sighting(
            sighting_id, photo_id, class_name, 1.0, left, top, right, bottom, asset_id, drawn_by=self.author
        )

    def _get_sighting(self, asset_id: int, sighting_id: int) -> Sighting:
        if not (sightings := self.store.read(Sighting, id=sighting_id, asset_id=asset_id)):
            raise InputError(f"Asset {asset_id} has no box with id {sighting_id}.", parameter="sighting_id")
        return sightings[0]

    def _get_photo(self, sighting: Sighting) -> Photo:
        return self.subjects.get_photo(sighting.photo_id)

    def _read_sightings(self, asset_id: int) -> list[Sighting]:
        return self.store.read(Sighting, asset_id=asset_id)

    def _require_editable(self) -> None:
        if not self.subjects.is_editable:
            raise InputError("A survey in format 1 has no oriented poses to place assets by. Survey the photos again.")


def _validate_numbers(values: Sequence[float], count: int, parameter: str) -> Sequence[float]:
    if len(values) != count or not all(isinstance(value, Real) and math.isfinite(value) for value in values):
        raise InputError(f"Expected {count} finite numbers, but got {list(values)!r:.100}.", parameter=parameter)
    return values
