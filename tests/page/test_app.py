"""The app in Chromium, from a directory of photos to a register, and annotating from Python."""

import re
import shlex
import shutil
import threading
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import factories
import numpy as np
import pytest
from playwright.sync_api import expect
from werkzeug.serving import make_server

import permway
from permway.app.server import create_app
from permway.app.workspace import Workspace
from permway.demo.flight import FlightPlan, simulate_flight
from permway.demo.flight_files import write_flight
from permway.demo.flight_score import score_assets
from permway.demo.run import MODEL
from permway.demo.track import RecordingSpec, TrackSpec, simulate_track
from permway.detection.boxes import compute_iou
from permway.review.server import HOST
from permway.survey.ballast_records import Track
from permway.survey.store import Store

pytestmark = pytest.mark.usefixtures("memoized_orientation")

JOB_TIMEOUT_MS = 240_000
FLIGHT = simulate_flight(FlightPlan(length_m=130), seed=3)


@pytest.fixture(scope="module")
def original_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original")
    write_flight(FLIGHT, directory / "flight")
    permway.survey_assets(directory / "flight/photos", directory / "surveys", annotate=True)
    return directory.rename(directory.with_name("moved"))


@pytest.fixture
def survey(original_directory, tmp_path):
    [survey] = permway.find_surveys(shutil.copytree(original_directory, tmp_path / "site"))
    shutil.rmtree(tmp_path / "site/flight/labels")
    return survey


@pytest.fixture
def app(tmp_path):
    (tmp_path / "site").mkdir(exist_ok=True)
    with closing(Workspace(tmp_path / "site")) as workspace:
        server = make_server(HOST, 0, create_app(workspace, "token"), threaded=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield SimpleNamespace(url=f"http://{HOST}:{server.port}/token/", workspace=workspace)
        server.shutdown()


def find_mast_box():
    """Return the id of a photo in the middle of the flight, and the largest whole mast's box in it."""
    photo_index = len(FLIGHT.photos) // 2
    labels = FLIGHT.labels[photo_index]
    boxes = labels.xyxy[(labels.labels == "mast") & (labels.xyxy > 1).all(axis=1) & (labels.xyxy[:, 3] < 760)]
    return photo_index + 1, max(boxes.tolist(), key=lambda box: box[3] - box[1])


def choose_input(page, path):
    page.get_by_text("New survey…").click()
    expect(page.locator("#picker")).to_be_visible()
    page.fill("#picker-path", f'"{path}"')
    page.get_by_text("Use this directory").click()


def test_a_flight_is_surveyed_after_an_error_a_cancellation_and_a_kill(open_page, original_directory, app):
    directory = app.workspace.directory
    shutil.copytree(original_directory / "flight", directory / "flight")
    page = open_page(app.url)
    expect(page.get_by_text("Run the demo")).to_be_visible()
    choose_input(page, directory / "flight/photos")
    expect(page.locator("#understood")).to_contain_text(f"A flight of {len(FLIGHT.photos)} photos")
    expect(page.locator("#map")).to_be_visible()
    expect(page.get_by_label("Centreline", exact=True)).to_have_value(str(directory / "flight/centreline.geojson"))

    page.get_by_label("Starting chainage").fill("soon")
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#error-start")).to_contain_text("soon", timeout=JOB_TIMEOUT_MS)
    page.get_by_label("Starting chainage").fill("12+300")
    page.get_by_label("Line and track").fill("<b>Up</b> main")
    expect(page.locator("#preview")).to_contain_text("Up</b> main")
    words = shlex.split(page.inner_text("#preview"))
    assert (words[:2], words[-3:]) == (["permway", "assets"], ["--start", "12+300", "--annotate"])

    page.get_by_role("button", name="Start").click()
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator(".job")).to_contain_text("Cancelled", timeout=JOB_TIMEOUT_MS)
    page.get_by_role("button", name="Resume").click()
    expect(page.locator(".job progress")).to_be_visible()
    app.workspace.jobs.terminate_jobs()
    page = open_page(app.url)
    expect(page.locator(".job")).to_contain_text("Interrupted")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#photo-pane")).to_be_visible(timeout=JOB_TIMEOUT_MS)

    page.goto(app.url)
    expect(page.locator(".survey h3")).to_have_text("<b>Up</b> main")
    expect(page.locator(".job")).to_have_count(0)
    assert [path.name[:7] for path in (directory / "surveys").glob("[!.]*")] == ["assets-"]


def test_one_drawn_box_is_a_survey(open_page, survey, app, monkeypatch):
    page = open_page(app.url)
    page.get_by_text("Annotate", exact=True).click()
    page.locator("#author-dialog input").fill("Anna")
    page.keyboard.press("Enter")
    photo_id, box_px = find_mast_box()
    expect(page.locator("#photo-name")).to_contain_text("1: ")
    page.locator("#photo-slider").fill(str(photo_id - 1))
    expect(page.locator("#photo-name")).to_contain_text(f"{photo_id}: ")
    bounds = page.locator("#photo").bounding_box()
    scale = min(bounds["width"] / 1024, bounds["height"] / 768)
    center = np.array([bounds["x"] + bounds["width"] / 2, bounds["y"] + bounds["height"] / 2])
    start, end = (center + scale * (np.reshape(box_px, (2, 2)) - (512, 384))).tolist()
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=2)
    page.mouse.up()
    page.keyboard.type("mast\n")
    expect(page.locator("#review-state")).to_contain_text("Saved: mast 1 added")
    assert survey.assets[0].sighting_count > 2
    assert score_assets((FLIGHT.ground_truth, survey.assets)).median_error_m < 0.5

    page.keyboard.press("e")
    page.keyboard.press("Enter")
    expect(page.locator("#complete-count")).to_contain_text(f"{photo_id} of {len(FLIGHT.photos)}")
    assert [photo.id for photo in survey.photos if photo.is_inspected] == list(range(1, photo_id + 1))
    page.keyboard.press("u")
    expect(page.locator("#complete-count")).to_contain_text("0 of")
    assert not any(photo.is_inspected for photo in survey.photos)

    with monkeypatch.context() as patch:
        patch.setattr("permway.training.settings.find_spec", lambda name: None)
        page.get_by_text("Detect the rest…").click()
        expect(page.locator("#install-command")).to_contain_text("pip install 'permway[train]'")
    monkeypatch.setenv("HF_HUB_CACHE", str(app.workspace.directory / "empty-cache"))
    page.reload()
    page.get_by_role("button", name="Detect the rest").click()
    expect(page.get_by_text("Download and train")).to_be_visible(timeout=JOB_TIMEOUT_MS)

    page.goto(app.url)
    expect(page.locator(".survey")).to_contain_text("1 asset annotated: 1 mast")
    page.get_by_text("Files", exact=True).click()
    with page.expect_download() as download:
        page.get_by_text("assets.csv").click()
    assert ",mast," in download.value.path().read_text("utf-8-sig")


def test_propagated_boxes_follow_each_edit_and_only_complete_photos_count(survey, tmp_path):
    photo_id, box_px = find_mast_box()
    empty = shutil.copytree(survey.folder, tmp_path / "empty")
    with permway.open_review(survey) as review:
        asset_id = review.add_asset(photo_id, box_px, "mast").subject_id
        original = survey.sightings
        removed, moved, *others = (each for each in original if each.is_propagated)
        for sighting in (removed, moved, *others):
            assert compute_iou(np.array([sighting.box_px]), FLIGHT.labels[sighting.photo_id - 1].xyxy).max() > 0.5
        review.remove_box(asset_id, removed.id)
        review.draw_box(asset_id, moved.photo_id, np.add(moved.box_px, 3).tolist(), moved.id)
        by_photo_id = {each.photo_id: each for each in survey.sightings}
        assert removed.photo_id not in by_photo_id
        assert not by_photo_id[moved.photo_id].is_propagated
        assert by_photo_id[others[0].photo_id].box_px != others[0].box_px
        review.undo_decision()
        review.undo_decision()
        assert survey.sightings == original

    with permway.open_review(empty, photos=survey.photo_directory) as review:
        labels = FLIGHT.labels[0]
        review.add_asset(1, labels.xyxy[labels.labels == "mast"][0].tolist(), "mast")
        changes = permway.compare_surveys(survey, empty, tmp_path).changes
        assert [change.change for change in changes if change.old_id] == ["not_covered"]
        review.mark_photos([photo.id for photo in survey.photos])
        changes = permway.compare_surveys(survey, empty, tmp_path).changes
        assert [change.change for change in changes if change.old_id] == ["missing"]


def test_each_round_of_detection_keeps_the_decisions(survey, tmp_path, monkeypatch):
    with permway.open_review(survey, author="Anna") as review:
        review.add_asset(*find_mast_box(), "mast")
    [annotation] = survey.assets
    options = {"model_directory": tmp_path / "models", "model_name": "../Up main"}
    training = {"epochs": 1, "size": 128, "backbone": "test_resnet", "from_scratch": True}
    first = permway.detect_remaining_assets(survey, tmp_path, **options, **training)

    # A training of seconds detects nothing useful, so the later rounds get the demo's model.
    monkeypatch.setattr("permway.review.detection.train_detector", lambda *_, **__: SimpleNamespace(model_path=MODEL))
    second = permway.detect_remaining_assets(first, tmp_path, **options)
    score = score_assets((FLIGHT.ground_truth, second.assets))
    assert (score.recall, score.precision) == (1, 1)
    kept = second.assets[0]
    assert (kept.id, kept.latitude, kept.reviewed_by) == (annotation.id, annotation.latitude, "Anna")
    assert all(second.read_image(asset.image_name) for asset in second.assets)
    assert sorted(path.name for path in (tmp_path / "models").iterdir()) == ["Up main (2).onnx", "Up main.onnx"]

    with permway.open_review(second) as review:
        rejected_id = review.record_decision(second.assets[-1].id, "rejected").subject_id
    third = permway.detect_remaining_assets(second, tmp_path, **options)
    assert len(third.assets) == len(second.assets)
    assert [asset.id for asset in third.assets if asset.status == "rejected"] == [rejected_id]


def test_rules_show_their_effect_before_saving_and_two_surveys_compare(open_page, app):
    directory = app.workspace.directory
    spec = TrackSpec(seed=5, bay_count=6, bay_conditions={2: "low"})
    recording = simulate_track(directory / "recording", spec, RecordingSpec(width_px=424))
    assert permway.describe_input(recording).kind == "ballast"
    original = permway.survey_ballast(recording, directory / "surveys")
    tonnes = sum(site.tonnes for site in original.work_sites)
    page = open_page(app.url)
    page.get_by_text("Rules", exact=True).click()
    page.get_by_label("Bulk density").fill("32")
    expect(page.locator("#preview")).to_contain_text("between 0.5 and 4")
    page.get_by_label("Bulk density").fill("3,2")
    expect(page.locator("#new-tonnes")).to_have_text(f"{2 * tonnes:.2f}")
    assert len(permway.find_surveys(directory)) == 1
    page.get_by_text("Save as a new survey").click()
    page.wait_for_url(re.compile("/report/$"), timeout=JOB_TIMEOUT_MS)
    judged = permway.find_surveys(directory)[-1]
    assert sum(site.tonnes for site in judged.work_sites) == pytest.approx(2 * tonnes, abs=0.005)
    assert tonnes > 0.02

    page.get_by_text("All surveys").click()
    page.locator("select").first.select_option(index=1)
    page.get_by_role("button", name="Compare").first.click()
    expect(page.locator(".page-header")).to_contain_text("Ballast changes", timeout=JOB_TIMEOUT_MS)


def test_the_rules_preview_has_the_surveys_units(tmp_path):
    directory = factories.create_ballast_survey(tmp_path / "line")
    with Store.open(directory, writable=True) as store:
        rules = permway.format_rules(replace(permway.read_rules(), units="us"))
        store.replace(Track, [Track("Up main", 1435.0, rules)])
    short_tons = sum(site.tonnes for site in permway.open_survey(directory).work_sites) / 0.90718
    with closing(Workspace(tmp_path)) as workspace:
        [key] = workspace.list_surveys()
        preview = create_app(workspace, "token").test_client().post(f"/token/surveys/{key}/rules/preview").text
    assert re.search(rf"Stone, short tons</th>\s*<td>{short_tons:.2f}<", preview)


def test_a_work_order_is_downloaded_with_the_directorys_title_block(open_page, app):
    factories.create_ballast_survey(app.workspace.directory / "line")
    (app.workspace.directory / "title-block.txt").write_text("firm = Kolej")
    page = open_page(app.url)
    page.get_by_text("Export…").click()
    page.get_by_label("Work order from").fill("soon")
    page.get_by_role("button", name="Work order").click()
    expect(page.locator("#error-start")).to_contain_text("soon")
    page.get_by_label("Work order from").fill("12+310")
    with page.expect_download() as download:
        page.get_by_role("button", name="Work order").click()
    html = download.value.path().read_text("utf-8")
    assert "<b>Kolej</b>" in html
    assert re.findall(r"Work site \d+", html) == ["Work site 2"] * 2  # its heading, and its image's description


def test_the_app_needs_its_token_and_reads_only_chosen_directories(survey, tmp_path):
    photo_directory = shutil.move(tmp_path / "site/flight", tmp_path / "card")
    (survey.folder / "link.csv").symlink_to(photo_directory / "truth.csv")
    with closing(Workspace(tmp_path / "site")) as workspace:
        client = create_app(workspace, "token").test_client()
        [key] = workspace.list_surveys()
        assert client.get("/wrong/").status_code == 403
        assert client.post("/token/demo", headers={"Origin": "http://other.test"}).status_code == 403
        assert workspace.jobs.list_jobs() == []
        assert client.get(f"/token/surveys/{key}/files/link.csv").status_code == 404
        assert "outside the directories" in client.get("/token/new?path=../card/photos").text

        form = client.post("/token/new", data={"path": "../card/photos"}, follow_redirects=True).text
        assert "A flight of" in form
        assert "centreline.geojson" not in form
        assert "centreline.geojson" in client.post("/token/directory", data={"path": "../card"}).json["html"]
        assert "centreline.geojson" in client.get("/token/new?path=../card/photos").text
