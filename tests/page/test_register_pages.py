"""A comparison with an owner's register, from the app's form to the report's search."""

from contextlib import closing

from factories import create_asset_survey
from playwright.sync_api import expect

from permway import compare_surveys, open_survey
from permway.app.server import create_app
from permway.app.workspace import Workspace, get_survey_key


def test_the_form_starts_a_comparison_whose_report_searches_the_owners_columns(open_page, tmp_path, monkeypatch):
    survey = open_survey(create_asset_survey(tmp_path / "survey"))
    rows = [
        f"G/{each.id},{each.class_name},{each.latitude},{each.longitude},{1980 + each.id}" for each in survey.assets
    ]
    (register := tmp_path / "register.csv").write_text("\n".join(["Structure No,Type,Lat,Lon,<b>Installed", *rows]))
    requests = []
    monkeypatch.setattr("permway.app.survey_views.start_job", lambda request: requests.append(request) or "started")
    with closing(Workspace(tmp_path)) as workspace:
        client = create_app(workspace, "token").test_client()
        url = f"http://127.0.0.1/token/surveys/{get_survey_key(survey)}/register"
        assert "no such file" in client.post(url, data={"register": "other.csv"}).text
        assert client.post(url, data={"register": f'"{register}"'}).text == "started"

    page = open_page(compare_surveys(**requests[0].arguments).folder)
    expect(page.locator("#table thead")).to_contain_text("<b>Installed")
    page.fill("#search", "1987")
    expect(page.locator("#table tbody tr[aria-rowindex]")).to_have_count(1)
    page.locator("#table").get_by_text("1987").click()
    expect(page.locator("#detail")).to_contain_text("G/7")
    expect(page.locator("#detail")).to_contain_text("In the register, and found by the survey.")
