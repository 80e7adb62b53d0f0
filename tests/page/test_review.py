"""`permway review`: what it saves, its access control, and the data set that it exports."""

import csv
import queue
import sqlite3
from contextlib import ExitStack
from dataclasses import replace

import factories
import numpy as np
import openpyxl
import pytest
from defusedxml import ElementTree

from permway import ConflictError, InputError, open_review, open_survey
from permway.datasets import read_dataset
from permway.review.server import create_app, open_in_browser
from permway.survey.asset_records import Asset
from permway.survey.ballast_records import Bay, WorkSite
from permway.survey.decisions import Decision, replay_bay_decisions
from permway.survey.store import Store

TOKEN = "secret"


@pytest.fixture
def create_client():
    with ExitStack() as stack:
        yield lambda directory: create_app(stack.enter_context(open_review(directory)), TOKEN).test_client()


def send_decision(client, subject_id, action, value="", **options):
    command = {"subject_id": subject_id, "action": action, "value": value}
    body = {"author": "Anna", "client": "tab", "version": 0, "command": command}
    return client.post(f"/{TOKEN}/decisions", json=body, **options)


def read_records(directory, record_type, **field_values):
    with Store.open(directory) as store:
        return store.read(record_type, **field_values)


def read_rows_by_id(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {int(row["id"]): row for row in csv.DictReader(file)}


def test_undoing_every_decision_restores_the_survey(create_client, tmp_path):
    factories.create_ballast_survey(tmp_path)
    original_bays = read_records(tmp_path, Bay)
    original_sites = read_records(tmp_path, WorkSite)
    client = create_client(tmp_path)
    decisions = [(11, "rejected"), (11, "noted", "dug out"), (2, "reclassified", "insufficient"), (11, "confirmed")]
    assert all(send_decision(client, *decision).status_code == 200 for decision in decisions)
    assert read_records(tmp_path, WorkSite) != original_sites
    assert [send_decision(client, 0, "undone").status_code for _ in range(5)] == [200] * 4 + [400]
    assert (read_records(tmp_path, Bay), read_records(tmp_path, WorkSite)) == (original_bays, original_sites)


def test_new_rules_do_not_invert_a_decision(create_client, tmp_path):
    client = create_client(factories.create_ballast_survey(tmp_path))
    send_decision(client, 10, "confirmed")
    send_decision(client, 11, "rejected")
    rejudged_bays = [
        replace(factories.create_bay(n), verdict="sufficient", rule_verdict="sufficient") for n in (10, 11, 12)
    ]
    verdicts = [bay.verdict for bay in replay_bay_decisions(rejudged_bays, read_records(tmp_path, Decision))]
    assert verdicts == ["insufficient", "sufficient", "sufficient"]


@pytest.mark.parametrize(("action", "expected"), [("confirmed", "insufficient"), ("rejected", "sufficient")])
def test_repeating_a_decision_under_laxer_rules_keeps_its_verdict(tmp_path, action, expected):
    with open_review(factories.create_ballast_survey(tmp_path)) as review:
        review.record_decision(10, action)
    with Store.open(tmp_path, writable=True) as store:
        store.update(replace(store.read(Bay, id=10)[0], rule_verdict="sufficient"))
    with open_review(tmp_path) as review:
        assert review.record_decision(10, action).value == expected


def test_a_step_is_not_undone_or_redone_over_another_clients(tmp_path):
    with open_review(factories.create_asset_survey(tmp_path)) as review:
        anna, ben = (review.bind_client(author=name, client=name) for name in ("Anna", "Ben"))
        anna.record_decision(1, "rejected")
        ben.record_decision(1, "confirmed")
        with pytest.raises(ConflictError):
            anna.undo_decision()
        ben.undo_decision()
        anna.undo_decision()
        with pytest.raises(ConflictError):
            ben.redo_decision()
        anna.redo_decision()
    assert [(each.author, each.action) for each in review.survey.decisions] == [("Anna", "rejected")]


def test_a_file_that_the_user_changed_is_never_overwritten(tmp_path):
    survey = open_survey(factories.create_asset_survey(tmp_path))
    survey.write_outputs()
    workbook = openpyxl.load_workbook(tmp_path / "survey.xlsx")
    workbook.create_sheet("Mine")
    workbook.save(tmp_path / "survey.xlsx")
    expected = (tmp_path / "survey.xlsx").read_bytes()
    for asset_id in (1, 2):
        with open_review(survey) as review:
            review.record_decision(asset_id, "rejected")
    assert (tmp_path / "survey.xlsx").read_bytes() == expected
    assert openpyxl.load_workbook(tmp_path / "survey.updated.xlsx")["Decisions"].max_row == 3
    assert "survey.xlsx has your own changes" in (tmp_path / "OUT-OF-DATE.txt").read_text()

    (tmp_path / ".outputs.json").unlink()  # as in format 1
    survey.write_outputs()
    assert (tmp_path / "earlier_files/survey.xlsx").read_bytes() == expected


def test_defects_are_exported_as_valid_files_and_removed_by_an_undo(tmp_path):
    with open_review(factories.create_ballast_survey(tmp_path), author="Anna") as review:
        review.record_decision(3, "noted", "a\uffffb")
        review.record_defect(3, "wet bed", "high", "=1+1 \uffff")
    assert review.survey.summary[3] == "Defects: 1 open, 0 closed."
    row = read_rows_by_id(tmp_path / "defects.csv")[1]
    assert (row["subject"], row["chainage"], row["recorded_by"]) == ("bay 3", "12+301.8", "Anna")
    for name in ("bays.kml", "defects.kml"):
        ElementTree.parse(tmp_path / name)
    assert openpyxl.load_workbook(tmp_path / "survey.xlsx")["Defects"].max_row == 2
    with open_review(tmp_path) as review:
        review.undo_decision()
    assert read_rows_by_id(tmp_path / "defects.csv") == {}


def test_rejecting_a_partly_hidden_low_bay_makes_it_unknown(create_client, tmp_path):
    factories.create_ballast_survey(tmp_path, [replace(factories.create_bay(10), visible_fraction=0.6)])
    send_decision(create_client(tmp_path), 10, "rejected")
    assert read_records(tmp_path, Bay)[0].verdict == "unknown"


def test_a_request_needs_the_token_and_this_host_and_origin(create_client, tmp_path):
    client = create_client(factories.create_asset_survey(tmp_path))
    assert client.get(f"/{TOKEN}/").status_code == client.get(f"/{TOKEN}/report_files/gray.jpg").status_code == 200
    for path in ("/", f"/{TOKEN}x/", "/report_files/gray.jpg", "/zażółć/"):
        assert client.get(path).status_code == 403
    assert client.get(f"/{TOKEN}/", headers={"Host": "other.example"}).status_code == 400
    for origin in ("http://other.example", "http://localhost:9", "null"):
        assert send_decision(client, 1, "rejected", headers={"Origin": origin}).status_code == 403
    assert (
        client.post(f"/{TOKEN}/decisions", data='{"subject_id": 1, "action": "rejected", "value": ""}').status_code
        == 415
    )
    for path in (
        "survey.sqlite",
        "report_files/../survey.sqlite",
        "report_files/..%2Fsurvey.sqlite",
        "report_files/a.jpg",
    ):
        assert client.get(f"/{TOKEN}/{path}").status_code == 404
    assert not read_records(tmp_path, Decision)


def test_the_token_is_not_on_the_browsers_command_line(tmp_path, monkeypatch):
    opened_urls = queue.Queue()
    monkeypatch.setattr("webbrowser.open", opened_urls.put)
    with open_in_browser("http://127.0.0.1:1/unguessable/", tmp_path):
        [redirect_path] = tmp_path.glob("*/*.html")
        assert opened_urls.get() == redirect_path.as_uri()
        assert "unguessable" in redirect_path.read_text()
        assert redirect_path.parent.stat().st_mode & 0o077 == 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "decision",
    [(99, "confirmed"), ("1", "confirmed"), (1, "deleted"), (1, "reclassified", " "), (1, "noted", "x" * 2001)],
)
def test_an_invalid_decision_is_rejected(create_client, tmp_path, decision):
    assert send_decision(create_client(factories.create_asset_survey(tmp_path)), *decision).status_code == 400
    assert not read_records(tmp_path, Decision)


def test_class_names_match_case_insensitively(create_client, tmp_path):
    send_decision(create_client(factories.create_asset_survey(tmp_path)), 1, "reclassified", " Signal ")
    assert read_records(tmp_path, Asset, id=1)[0].class_name == "signal"


def test_a_missing_or_locked_survey_is_rejected(permway, tmp_path):
    assert "no survey.sqlite" in permway("review", tmp_path).error_message
    with open_review(factories.create_asset_survey(tmp_path / "assets")):
        assert "being reviewed already" in permway("review", tmp_path / "assets").error_message


def test_a_script_records_and_undoes_decisions_and_the_outputs_follow(tmp_path):
    survey = open_survey(factories.create_asset_survey(tmp_path))
    with open_review(survey) as review:
        assert review.queue[0] == 5
        confirmation = review.record_decision(5, "confirmed")
        rejection = review.record_decision(1, "rejected")
        assert review.undo_decision() == rejection
    assert survey.decisions == [confirmation]
    rows = read_rows_by_id(tmp_path / "assets.csv")
    assert (rows[5]["status"], rows[1]["status"]) == ("confirmed", "found")


@pytest.mark.parametrize(
    ("decision", "expected_parameter"),
    [
        ((99, "confirmed"), "subject_id"),
        ((1, "undone"), "action"),
        ((20, "rejected"), "action"),
        ((1, "reclassified", "good"), "value"),
        ((20, "reclassified", "sufficient"), "value"),
    ],
)
def test_an_invalid_decision_names_its_parameter(tmp_path, decision, expected_parameter):
    with open_review(factories.create_ballast_survey(tmp_path)) as review, pytest.raises(InputError) as error_info:
        review.record_decision(*decision)
    assert error_info.value.parameter == expected_parameter


def test_a_decision_that_fails_to_commit_leaves_no_trace(tmp_path, monkeypatch):
    def fail_write(*arguments):
        raise sqlite3.OperationalError("database or disk is full")

    with open_review(factories.create_ballast_survey(tmp_path)) as review:
        expected = review.render_page()
        monkeypatch.setattr(Store, "replace", fail_write)
        with pytest.raises(sqlite3.OperationalError):
            review.record_decision(11, "rejected")
        assert review.render_page() == expected
        assert review.survey.decisions == []


def test_reviewed_photos_become_a_data_set_with_rejections_as_negatives(create_client, permway, tmp_path):
    survey = factories.create_asset_survey(tmp_path / "survey")
    photo_directory = tmp_path / "photos elsewhere"
    export_command = ("review", survey, "--export-dataset", tmp_path / "out")
    assert "no photo is reviewed yet" in permway(*export_command).error_message
    client = create_client(survey)
    for decision in [
        (1, "rejected"),
        (2, "rejected"),
        (3, "rejected"),
        (4, "confirmed"),
        (7, "rejected"),
        (8, "reclassified", "barrier"),
    ]:
        send_decision(client, *decision)
    assert "--photos" in permway(*export_command).error_message

    photo_directory.mkdir()
    for photo_id in range(4):
        (photo_directory / f"{photo_id}.jpg").write_bytes(factories.encode_image(np.full((300, 400, 3), 50 * photo_id)))
    photos = {
        photo.path.name: photo.boxes
        for photo in read_dataset(permway(*export_command, "--photos", photo_directory).path).photos
    }
    # Photo 1 still has a doubtful asset, and nothing in photo 3 was reviewed.
    assert {name: boxes.labels.tolist() for name, boxes in photos.items()} == {
        "0.jpg": [],
        "2.jpg": ["barrier", "weight"],
    }
    assert photos["2.jpg"].xyxy[0] == pytest.approx([150, 100, 190, 200], abs=0.01)
