import re
from contextlib import closing

import pytest
from line_factory import create_asset_survey, create_ballast_survey

import permway
from permway.app import line_views
from permway.app.server import create_app
from permway.app.workspace import Workspace
from permway.demo.flight import FlightPlan, simulate_flight
from permway.demo.flight_files import write_flight
from permway.review.server import HOST


@pytest.fixture
def client(tmp_path):
    with closing(Workspace(tmp_path)) as workspace:
        app = create_app(workspace, "token")
        app.config["SERVER_NAME"] = HOST
        yield app.test_client()


def list_missing(survey):
    return [notice.subject for notice in survey.notices if notice.code == "asset_missing"]


def test_each_line_has_its_seasons_totals_and_can_be_combined(tmp_path, client, monkeypatch):
    create_asset_survey(tmp_path / "a", 0, 100)
    create_asset_survey(tmp_path / "b", 50, 200)
    create_asset_survey(tmp_path / "c", 0, 50, captured="2025-05-04T10:00:00")
    create_ballast_survey(tmp_path / "d", range(5), {2: 60})
    [url] = re.findall(r'data-fragment-url="(.*?)"', client.get("/token/").text)
    html = client.get(url).text
    assert re.findall(r"<p><b>(\d+)</b>, (.*)</p>", html) == [
        ("2026", "2 surveys: 15 assets: 10 mast, 5 weight."),
        ("2025", "1 survey: 6 assets: 4 mast, 2 weight."),
        ("2026", "1 survey: 5 bays over 3.3 m: 1 insufficient, 4 sufficient. 1 work site: 0.05 tonnes of stone."),
    ]
    requests = []
    monkeypatch.setattr(line_views, "start_job", lambda request: requests.append(request) or "")
    form = {"key": re.findall(r'name="key" value="(\w+)"', html), "name": "Up main"}
    client.post("/token/lines/combine", data=form, headers={"Origin": f"http://{HOST}"})
    [combined] = permway.combine_surveys(**requests[0].arguments)
    assert len(combined.assets) == 15


def test_a_flight_is_offered_its_previous_survey_and_an_annotation_gets_its_id(tmp_path, client):
    flight = simulate_flight(FlightPlan(length_m=60, width_px=512), seed=3)
    write_flight(flight, tmp_path / "flight", exact_labels=True)
    photos = tmp_path / "flight/photos"
    first = permway.survey_assets(photos, tmp_path, labels=tmp_path / "flight/labels", track="Up main")
    create_asset_survey(tmp_path / "elsewhere", 0, 50, captured="2027-01-04T10:00:00")
    html = client.get("/token/new", query_string={"path": str(photos)}).text
    assert re.search(r'name="previous"[^>]* value="(.*?)"', html)[1] == str(first.folder)

    second = permway.survey_assets(photos, tmp_path, annotate=True, previous=first)
    asset = next(asset for asset in reversed(first.assets) if asset.class_name == "mast")
    box = max(
        (each for each in first.sightings if each.asset_id == asset.id), key=lambda each: each.bottom_px - each.top_px
    )
    with permway.open_review(second) as review:
        review.add_asset(box.photo_id, box.box_px, "mast")
        review.mark_photos([photo.id for photo in second.photos])
        missing = list_missing(second)
        assert missing == [f"mast {each.id}" for each in first.assets if each.class_name == "mast" and each != asset]
        review.undo_decision()
        assert list_missing(second) == []
    assert (second.metadata.track, [each.id for each in second.assets]) == ("Up main", [asset.id])
    assert asset.id != 1
    assert second.assets[0].since_previous == "unchanged"

    other = next(each for each in first.sightings if f"mast {each.asset_id}" == missing[0])
    with permway.open_review(second) as review:
        review.mark_photos([photo.id for photo in second.photos])
        review.add_asset(other.photo_id, other.box_px, "mast")
        assert list_missing(second) == missing[1:]
        review.undo_decision()
        assert list_missing(second) == missing


def test_a_recording_is_not_offered_the_demo_as_its_previous_survey(tmp_path, client):
    create_ballast_survey(tmp_path / "surveys/demo-2026-05-04-100000/ballast", range(5), track="Simulated line")
    (tmp_path / "run.bag").touch()

    def get_suggestion():
        html = client.get("/token/new", query_string={"path": str(tmp_path / "run.bag")}).text
        return re.search(r'name="previous"[^>]* value="(.*?)"', html)[1]

    assert get_suggestion() == ""
    survey = create_ballast_survey(tmp_path / "surveys/real", range(5))
    assert get_suggestion() == str(survey.folder)
