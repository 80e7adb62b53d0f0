"""A class that is a fault becomes proposed defects, from the survey to the review's page."""

import csv
import shutil
from dataclasses import replace

import numpy as np
import openpyxl
import pytest
from playwright.sync_api import expect

from permway import (
    DetectionSettings,
    InputError,
    combine_surveys,
    detect_remaining_assets,
    export_reviewed_dataset,
    open_review,
    open_survey,
    survey_assets,
)
from permway.assets.inventory import InspectedArea
from permway.assets.sources import load_box_source
from permway.demo.flight import FlightPlan, simulate_flight
from permway.demo.flight_files import write_flight
from permway.demo.flight_scene import CLASSES
from permway.detection.boxes import Boxes, compute_iou
from permway.review import detection

FLIGHT = simulate_flight(FlightPlan(length_m=130, width_px=480), seed=3)
MAST_INDICES = [index for index, asset in enumerate(FLIGHT.assets) if asset.class_name == "mast"]
# By the mast's index, how many photos show its fault. The detector misses the second mast in that photo.
VIEW_COUNTS = {MAST_INDICES[1]: 3, MAST_INDICES[-2]: 1}


def project_mast(asset_index, photo_index):
    """Return the mast's box, or None unless the photo shows it whole."""
    corners_m = FLIGHT.line.compute_corners_m(FLIGHT.assets[asset_index]).reshape(-1, 3)
    corners_px = FLIGHT.intrinsics.project((corners_m - FLIGHT.centres_m[photo_index]) @ FLIGHT.rotations[photo_index])
    is_whole = ((corners_px > 0) & (corners_px < (480, 360))).all()
    return np.r_[corners_px.min(axis=0), corners_px.max(axis=0)] if is_whole else None


def write_faulty_flight(directory):
    labels, faults = list(FLIGHT.labels), [(5, (30, 300, 50, 320))]  # The first lies on bare ground.
    for asset_index, view_count in VIEW_COUNTS.items():
        views = [(index, box) for index in range(len(labels)) if (box := project_mast(asset_index, index)) is not None]
        for photo_index, box in views[-view_count:]:
            x, y = (box[:2] + box[2:]) / 2
            faults.append((photo_index, (x - 3, y - 3, x + 3, y + 3)))
            if view_count == 1:
                labels[photo_index] = labels[photo_index][compute_iou(labels[photo_index].xyxy, box[None])[:, 0] < 0.9]
    write_flight(replace(FLIGHT, labels=labels), directory, exact_labels=True)
    (directory / "labels/classes.txt").write_text("\n".join([*CLASSES, "broken"]))
    for photo_index, box in faults:
        normalized = Boxes.from_arrays([box], ["broken"]).scale(1 / 480, 1 / 360)
        with (directory / "labels" / FLIGHT.photos[photo_index].name).with_suffix(".txt").open("a") as file:
            print(len(CLASSES), *normalized.centres[0], *normalized.sizes[0], file=file)


@pytest.fixture(scope="module")
def original_directory(tmp_path_factory):
    write_faulty_flight(directory := tmp_path_factory.mktemp("flight"))
    options = {"centreline": directory / "centreline.geojson", "start": "12+000", "defect_class": "Broken"}
    survey_assets(directory / "photos", directory / "out", labels=directory / "labels", **options)
    return directory


@pytest.fixture
def survey(original_directory, tmp_path):
    return open_survey(shutil.copytree(next(original_directory.glob("out/assets-*")), tmp_path / "survey"))


def test_faults_are_proposed_on_their_assets_and_not_counted(survey):
    assert {asset.class_name for asset in survey.assets} <= set(CLASSES)
    *attached, unattached = survey.defects
    asset_by_id = {asset.id: asset for asset in survey.assets}
    for defect, (asset_index, view_count) in zip(attached, VIEW_COUNTS.items(), strict=True):
        host, expected = asset_by_id[defect.subject_id], FLIGHT.assets[asset_index]
        assert (host.distance_m, host.offset_m) == pytest.approx((expected.along_m, expected.offset_m), abs=1)
        assert (defect.kind, defect.status, defect.sighting_count) == ("broken", "proposed", view_count)
        assert defect.image_name != host.image_name and survey.read_image(defect.image_name).startswith(b"\xff\xd8")
    assert (unattached.subject, unattached.status, unattached.chainage[:3]) == ("no asset", "proposed", "12+")
    assert "Defects: 0 open, 3 proposed, 0 closed." in survey.summary
    with (survey.folder / "assets.csv").open(encoding="utf-8") as file:
        marked = {int(row["id"]): row["defects"] for row in csv.DictReader(file) if row["defects"]}
    assert marked == {defect.subject_id: "broken (proposed)" for defect in attached}
    assert openpyxl.load_workbook(survey.folder / "survey.xlsx")["Defects"].max_row == 4


def test_an_unknown_defect_class_is_refused(original_directory, tmp_path):
    with pytest.raises(InputError, match="'crack' is none of the classes") as error:
        survey_assets(
            original_directory / "photos", tmp_path, labels=original_directory / "labels", defect_class="crack"
        )
    assert error.value.parameter == "defect_class"


def test_decisions_on_proposals_reach_the_data_set_and_a_combined_survey(survey, original_directory, tmp_path):
    first, second, unattached = survey.defects
    with open_review(survey, author="Anna") as review:
        assert set(review.queue[:2]) == {first.subject_id, second.subject_id}
        review.accept_subjects(review.queue)
        review.dismiss_defect(second.id)
        review.accept_defect(unattached.id, "low")
    expected = [("proposed", first.subject), ("dismissed", second.subject), ("open", "no asset")]
    assert [(defect.status, defect.subject) for defect in survey.defects] == expected
    dataset = export_reviewed_dataset(survey, tmp_path, photos=original_directory / "photos").dataset
    assert sum(photo.boxes.labels.tolist().count("broken") for photo in dataset.photos) == 4
    (combined,) = combine_surveys([next(original_directory.glob("out/assets-*")), survey], tmp_path / "combined")
    assert [(defect.status, defect.subject) for defect in combined.defects] == expected
    assert all(combined.read_image(defect.image_name) for defect in combined.defects)
    dataset = export_reviewed_dataset(combined, tmp_path, photos=original_directory / "photos").dataset
    assert sum(photo.boxes.labels.tolist().count("broken") for photo in dataset.photos) == 4


def test_detecting_the_rest_keeps_inherited_ids_and_defects(survey, original_directory, tmp_path, monkeypatch):
    attached, proposed, unattached = survey.defects
    with open_review(survey, author="Anna") as review:
        review.accept_defect(attached.id, "high")
        review.accept_defect(unattached.id, "low")
    labels = shutil.copytree(original_directory / "labels", tmp_path / "labels")
    settings = DetectionSettings(labels=labels, defect_class=["broken"])
    monkeypatch.setattr(detection, "_train_model", lambda *_: labels / "classes.txt")
    monkeypatch.setattr(detection, "load_box_source", lambda _, photos: load_box_source(settings, photos))
    monkeypatch.setattr(detection, "write_outputs", lambda directory: None)
    annotated = survey_assets(original_directory / "photos", tmp_path, annotate=True, previous=survey)

    first = detect_remaining_assets(annotated, tmp_path, model_directory=tmp_path)
    expected_assets = [(asset.id, asset.class_name, "unchanged") for asset in survey.assets]
    assert [(asset.id, asset.class_name, asset.since_previous) for asset in first.assets] == expected_assets
    expected_defects = [("open", attached.subject), ("open", "no asset"), ("proposed", proposed.subject)]
    assert [(defect.status, defect.subject) for defect in first.defects] == expected_defects

    # The next model misses every mast, and the one after that finds them again.
    for path in labels.glob("*[0-9].txt"):
        lines = path.read_text().splitlines(keepends=True)
        path.write_text(
            "".join(line for line in lines if int(line.split()[0]) not in (CLASSES.index("mast"), len(CLASSES)))
        )
    monkeypatch.setattr(InspectedArea, "get_min_view_count", lambda *_: 1)  # an unseen class needs more than there are
    second = detect_remaining_assets(first, tmp_path, model_directory=tmp_path)
    masts = [f"mast {asset.id}" for asset in survey.assets if asset.class_name == "mast"]
    assert [notice.subject for notice in second.notices if notice.code == "asset_missing"] == masts
    assert second.defects[0].subject == f"{attached.subject} (not in this survey)"
    shutil.copytree(original_directory / "labels", labels, dirs_exist_ok=True)
    third = detect_remaining_assets(second, tmp_path, model_directory=tmp_path)
    assert [(asset.id, asset.class_name, asset.since_previous) for asset in third.assets] == expected_assets
    assert [(defect.status, defect.subject) for defect in third.defects] == expected_defects
    assert f"Since then: {len(expected_assets)} unchanged" in third.summary


def test_a_proposal_is_accepted_in_the_page(survey, serve_review, open_page):
    defect = survey.defects[0]
    page = open_page(serve_review(survey, author="Anna"))
    page.locator("#defects").get_by_role("button", name=defect.subject).click()
    expect(page.locator("#detail .defect-list img")).to_have_count(3)
    expect(page.locator("#table").get_by_text("broken (proposed)")).to_have_count(2)
    page.locator("#detail").get_by_role("button", name="high").click()
    expect(page.locator("#table").get_by_text("broken (proposed)")).to_have_count(1)
    accepted = survey.defects[0]
    assert (accepted.status, accepted.severity, accepted.recorded_by) == ("open", "high", "Anna")
    assert accepted.image_name == defect.image_name
