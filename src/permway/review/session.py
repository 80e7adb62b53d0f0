"""The public interface of a review."""

import getpass
import secrets
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from filelock import FileLock, Timeout

from permway.assets.register.refitting import BoxPx
from permway.errors import InputError
from permway.report.page.rendering import render_page
from permway.results import Survey, SurveyPath
from permway.review.asset_edits import AssetEditor
from permway.review.asset_subjects import AssetSubjects
from permway.review.edits import MAX_NAME_LENGTH, Edit, allocate_id, clean_text, resolve_name
from permway.review.exporter import BackgroundExporter
from permway.review.photos import PhotoFiles
from permway.review.state import Client, ReviewState, get_timestamp
from permway.review.subjects import Subjects
from permway.survey.asset_records import Asset, PhotoDirectory, Sighting
from permway.survey.ballast_records import Bay
from permway.survey.decisions import Action, Decision
from permway.survey.defects import Defect, DefectStatus, Severity
from permway.survey.store import Store, find_store

LOCK_NAME = ".review.lock"
PRELOADED_PHOTO_COUNT = 9  # on a line, a photo and four to each side
RECORDABLE_ACTIONS = ("confirmed", "rejected", "reclassified", "shoulders_reclassified", "noted")


class Review:
    """Created by `open_review`. Thread-safe. Each method that saves returns the main `Decision` of its step."""

    def __init__(self, state: ReviewState, photo_files: PhotoFiles, client: Client) -> None:
        self.survey = state.survey
        self._state, self._photo_files = state, photo_files
        self._given_author = clean_text(client.author, "author", MAX_NAME_LENGTH)
        self._client = replace(client, author=self._given_author or getpass.getuser())

    @property
    def queue(self) -> list[int]:
        """The id of every bay or asset, with those that most need a decision first."""
        return self._state.subjects.list_ids_by_priority() if self._state.subjects else []

    @property
    def version(self) -> int:
        """It rises with every decision, undo and redo."""
        return self._state.log.version

    def bind_client(self, *, author: str, client: str, version: int | None = None) -> Review:
        """Return this review as seen by another `client`, such as a browser tab, which has its own undo and redo.

        With the `version` that its user saw, changing a subject that another client has changed since raises
        ConflictError.
        """
        client = clean_text(client, "client", MAX_NAME_LENGTH)
        return Review(self._state, self._photo_files, Client(author, client, version))

    def record_decision(self, subject_id: int, action: Action, value: str = "") -> Decision:
        """`action` is "confirmed", "rejected", "reclassified" (`value` is the verdict or class) or "noted".

        For a bay those concern its crib, and "shoulders_reclassified" gives its shoulders the verdict `value`.
        """
        value = clean_text(value, "value")
        if action not in RECORDABLE_ACTIONS:
            message = f"Unknown action {action!r}. Use one of: {', '.join(RECORDABLE_ACTIONS)}."
            raise InputError(message, parameter="action")
        with self._state.open_store(writable=True) as store:
            subjects = self._get_subjects([subject_id])
            if action == "shoulders_reclassified" and not isinstance(subjects.by_id[subject_id], Bay):
                raise InputError("Only a bay has shoulders.", parameter="action")
            if action != "noted":
                value = subjects.resolve_value(subject_id, action, value)
            return self._state.save_edit(store, self._client, Edit([(subject_id, action, value)]))

    def accept_subjects(self, subject_ids: Iterable[int]) -> Decision:
        """Confirm those of the bays or assets that are unreviewed, in one step. Reports count them apart.

        One that a carried decision has rejected, or given another verdict, stays as it is.
        """
        subject_ids = list(subject_ids)
        with self._state.open_store(writable=True) as store:
            subjects = self._get_subjects(subject_ids)
            unreviewed_ids = [each for each in dict.fromkeys(subject_ids) if not _is_decided(subjects.by_id[each])]
            if not unreviewed_ids:
                raise InputError("All of these are reviewed already.", parameter="subject_ids")
            edit = Edit([(each, "accepted", subjects.resolve_value(each, "accepted", "")) for each in unreviewed_ids])
            return self._state.save_edit(store, self._client, edit)

    def record_defect(self, subject_id: int, kind: str, severity: Severity, note: str = "") -> Decision:
        _validate_severity(severity)
        with self._state.open_store(writable=True) as store:
            self._get_subjects([subject_id])
            kind = resolve_name(kind, [defect.kind for defect in store.stream(Defect)], "kind")
            note, author = clean_text(note, "note"), self._client.author
            defect = Defect(allocate_id(store, Defect), subject_id, kind, severity, note, author, get_timestamp())
            return self._state.save_edit(store, self._client, Edit([(subject_id, "defect_recorded", kind)], [defect]))

    def accept_defect(self, defect_id: int, severity: Severity = "medium") -> Decision:
        """Open a proposed defect."""
        _validate_severity(severity)
        fields = {"severity": severity, "recorded_by": self._client.author, "recorded_at": get_timestamp()}
        return self._update_defect(defect_id, "proposed", "defect_accepted", status="open", **fields)

    def dismiss_defect(self, defect_id: int) -> Decision:
        """Say that a proposed defect is none."""
        fields = {"closed_by": self._client.author, "closed_at": get_timestamp()}
        return self._update_defect(defect_id, "proposed", "defect_dismissed", status="dismissed", **fields)

    def close_defect(self, defect_id: int) -> Decision:
        fields = {"closed_by": self._client.author, "closed_at": get_timestamp()}
        return self._update_defect(defect_id, "open", "defect_closed", status="closed", **fields)

    def undo_decision(self) -> Decision:
        """Undo this client's latest step, or else the latest of an earlier review, and return its decision."""
        with self._state.open_store(writable=True) as store:
            return self._state.reverse_step(store, self._client, "undone")

    def redo_decision(self) -> Decision:
        """Redo the step that this client undid last, unless it has decided anything since."""
        with self._state.open_store(writable=True) as store:
            return self._state.reverse_step(store, self._client, "redone")

    def add_asset(self, photo_id: int, box_px: Sequence[float], class_name: str) -> Decision:
        """Add a confirmed asset where the box (left, top, right, bottom) meets the ground.

        In a survey that was made with `annotate`, it also gets a box in every other photo that shows it.
        """
        return self._edit_assets([], lambda editor: editor.add_asset(photo_id, box_px, class_name))

    def move_asset(self, asset_id: int, latitude: float, longitude: float, uncertainty_m: float) -> Decision:
        """Later edits of its boxes leave it at this position."""
        return self._edit_assets([asset_id], lambda e: e.move_asset(asset_id, latitude, longitude, uncertainty_m))

    def merge_assets(self, asset_id: int, other_id: int) -> Decision:
        """Give the boxes, parts, defects and note of `other_id` to `asset_id`, and remove `other_id`."""
        return self._edit_assets([asset_id, other_id], lambda editor: editor.merge_assets(asset_id, other_id))

    def split_asset(self, asset_id: int, sighting_ids: Collection[int]) -> Decision:
        """Make a new asset of the same class from these sightings."""
        return self._edit_assets([asset_id], lambda editor: editor.split_asset(asset_id, sighting_ids))

    def draw_box(
        self, asset_id: int, photo_id: int, box_px: Sequence[float], sighting_id: int | None = None
    ) -> Decision:
        """Give the asset another box or, with `sighting_id`, correct that one."""
        return self._edit_assets([asset_id], lambda editor: editor.draw_box(asset_id, photo_id, box_px, sighting_id))

    def remove_box(self, asset_id: int, sighting_id: int) -> Decision:
        return self._edit_assets([asset_id], lambda editor: editor.remove_box(asset_id, sighting_id))

    def mark_photos(self, photo_ids: Collection[int], *, is_complete: bool = True) -> Decision:
        """Say that every asset in these photos has a box, or withdraw that."""
        return self._edit_assets([], lambda editor: editor.mark_photos(photo_ids, is_complete))

    def locate_pixel(self, photo_id: int, point_px: Sequence[float]) -> tuple[float, float, float]:
        """Return the latitude, longitude and uncertainty in metres of the ground at x, y in a photo."""
        with self._state.open_store() as store:
            return self._create_editor(store).locate_pixel(photo_id, point_px)

    def find_views(self, asset_id: int) -> dict[int, BoxPx | None]:
        """Return, by id, the photos of the asset's position, each with its box or the expected one, if known."""
        with self._state.open_store() as store:
            return self._create_editor(store).find_views(asset_id)

    def list_sightings(self, photo_id: int) -> list[Sighting]:
        with self._state.open_store() as store:
            return store.read(Sighting, photo_id=self._get_asset_subjects().get_photo(photo_id).id)

    def read_tile(self, photo_id: int, level: int, column: int, row: int) -> bytes:
        """Return a JPEG of at most 1024 px a side, from the photo reduced by 2 ** `level`."""
        return self._photo_files.encode_tile(self._get_asset_subjects().get_photo(photo_id), level, column, row)

    def preload_neighbours(self, photo_id: int) -> None:
        """Start decoding the photos that a box in this one would be propagated by, and return at once."""
        subjects = self._get_asset_subjects()
        if subjects.is_annotated and (photo := subjects.get_photo(photo_id)).is_posed:
            self._photo_files.preload_previews(subjects.find_nearest_photos(photo, PRELOADED_PHOTO_COUNT))

    def describe_step(self, decision: Decision) -> str:
        """Return, for example, "mast 11 rejected"."""
        return self._state.describe_step(decision)

    def render_page(self, links: Mapping[str, str] | None = None) -> str:
        """Return the report's HTML with the review's controls, and `links`: URLs by label."""
        with self._state.open_store() as store:
            subjects, entries = self._state.subjects, self._state.log.entries
            assets = subjects if isinstance(subjects, AssetSubjects) else None
            review_data: dict[str, object] = {
                "survey_key": f"{store.metadata.created} {self.survey.folder.name}",
                "version": self.version,
                "queue": self.queue,
                "author": self._given_author,
                "suggested_author": (entries and entries[-1].author) or self._client.author,
                "is_editable": bool(assets and assets.is_editable),
                "is_annotated": bool(assets and assets.is_annotated),
                "has_only_annotations": bool(assets and assets.has_only_annotations),
                "complete_photo_ids": assets.list_complete_photo_ids() if assets else [],
            }
            return render_page(store, review_data, links)

    def build_page_update(self, version: int) -> dict[str, Any]:
        """Return the JSON that brings an open page from `version` to the current one."""
        return self._state.build_page_update(version)

    def _update_defect(self, defect_id: int, old_status: DefectStatus, action: Action, **fields: Any) -> Decision:
        with self._state.open_store(writable=True) as store:
            if not (defects := store.read(Defect, id=defect_id, status=old_status)):
                raise InputError(
                    f"This survey has no {old_status} defect with id {defect_id!r}.", parameter="defect_id"
                )
            edit = Edit([(defects[0].subject_id, action, defects[0].kind)], [replace(defects[0], **fields)])
            return self._state.save_edit(store, self._client, edit)

    def _edit_assets(self, asset_ids: Sequence[int], build_edit: Callable[[AssetEditor], Edit]) -> Decision:
        with self._state.open_store(writable=True) as store:
            self._state.check_conflicts(self._client, asset_ids)
            return self._state.save_edit(store, self._client, build_edit(self._create_editor(store)))

    def _create_editor(self, store: Store) -> AssetEditor:
        return AssetEditor(store, self._get_asset_subjects(), self._photo_files, self._client.author)

    def _get_asset_subjects(self) -> AssetSubjects:
        if not isinstance(self._state.subjects, AssetSubjects):
            raise InputError("Only an asset survey has assets and photos.", parameter="survey")
        return self._state.subjects

    def _get_subjects(self, subject_ids: Sequence[int]) -> Subjects:
        """Return the subjects, after checking that `subject_ids` exist and have not changed."""
        if not (subjects := self._state.subjects):
            message = "In a comparison, only defects can be closed. Review the two surveys, then compare them."
            raise InputError(message, parameter="survey")
        self._state.check_conflicts(self._client, (each for each in subject_ids if isinstance(each, int)))
        for subject_id in subject_ids:
            if not (isinstance(subject_id, Hashable) and subject_id in subjects.by_id):
                raise InputError(f"This survey has no bay or asset with id {subject_id!r}.", parameter="subject_id")
        return subjects


@contextmanager
def open_review(survey: SurveyPath, *, author: str = "", photos: str | Path | None = None) -> Iterator[Review]:
    """Lock a survey or a comparison for review. When the block exits, its output files reflect every decision.

    `author` is recorded with each decision; by default it is the login name. `photos` is the photos' directory, if it
    has moved.
    """
    # Not `open_survey`, which is read-only and so cannot recover an interrupted transaction.
    directory = find_store(Path(survey)).resolve().parent
    try:
        lock = FileLock(directory / LOCK_NAME, thread_local=False).acquire(blocking=False)
    except Timeout:
        message = "it is being reviewed already. Use that page, or stop that review first."
        raise InputError(message, path=Path(survey), parameter="survey") from None
    with lock, closing(BackgroundExporter(Survey(directory))) as exporter:
        state = ReviewState(Survey(directory), exporter.request_export)
        with state.open_store() as store:
            stored_directory = next((each.find_path(directory) for each in store.read(PhotoDirectory)), directory)
        with closing(PhotoFiles(Path(photos or stored_directory))) as photo_files:
            yield Review(state, photo_files, Client(author, secrets.token_hex(8)))


def _is_decided(subject: Bay | Asset) -> bool:
    is_overruled = subject.verdict != subject.rule_verdict if isinstance(subject, Bay) else subject.status == "rejected"
    return bool(subject.review) or is_overruled


def _validate_severity(severity: str) -> None:
    if severity not in get_args(Severity):
        raise InputError(f"Unknown severity {severity!r}. Use low, medium or high.", parameter="severity")
