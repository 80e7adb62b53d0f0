"""What an asset survey has inspected: the ground, and the classes."""

from permway.survey.asset_records import COUNTED_STATUSES, Asset, Footprint, Photo, TargetClass
from permway.survey.records import Fact
from permway.survey.store import Store

ANNOTATIONS_FACT = Fact("annotations", "Annotations", "drawn in the review, and propagated to the other photos")
ANNOTATION_MIN_VIEW_COUNT = 2  # chosen by inspection: an object can be hidden in one photo


def is_annotated(store: Store) -> bool:
    """Return whether the survey began with annotations, whether or not a model has detected the rest."""
    return store.count(Fact, code=ANNOTATIONS_FACT.code) > 0


def has_only_annotations(store: Store) -> bool:
    return is_annotated(store) and not store.count(Fact, code="model")


def read_inspected_footprints(store: Store) -> list[Footprint]:
    """A survey for annotating stores every photo's footprint, which counts once that photo is complete."""
    uninspected_ids = {photo.id for photo in store.stream(Photo) if not photo.is_inspected}
    return [footprint for footprint in store.stream(Footprint) if footprint.photo_id not in uninspected_ids]


def read_target_classes(store: Store) -> list[TargetClass]:
    if not has_only_annotations(store):
        return store.read(TargetClass)
    names = {asset.class_name for asset in store.stream(Asset) if asset.status in COUNTED_STATUSES}
    return [TargetClass(name, ANNOTATION_MIN_VIEW_COUNT) for name in sorted(names)]
