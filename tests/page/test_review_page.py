"""The review in Chromium: each decision lands on the item that was shown, and typed text is never lost."""

import signal
import subprocess
import sys
from contextlib import contextmanager

import factories
import pytest
from playwright.sync_api import expect

from permway import open_survey


@contextmanager
def run_review_process(directory):
    command = [sys.executable, "-m", "permway", "review", directory, "--no-browser", "--inspector", "Anna"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


@pytest.fixture
def survey(tmp_path):
    return open_survey(factories.create_asset_survey(tmp_path))


@pytest.fixture
def url(serve_review, survey):
    return serve_review(survey, author="Anna")


def click_row(page, item_id):
    page.locator(f'#table tr[aria-rowindex="{item_id + 1}"]').click()


def freeze_time(page):
    """The viewing time then passes only by `advance_time`, however slow the machine is."""
    page.evaluate("window.timeMs = 0; performance.now = () => timeMs")


def advance_time(page):
    page.evaluate("timeMs += 5000")


def list_decisions(page, survey):
    expect(page.locator("#review-pending")).to_be_empty()
    return [(decision.subject_id, decision.action, decision.value) for decision in survey.decisions]


def test_a_second_tab_is_told_of_a_conflict_and_both_follow_the_store(open_page, survey, url):
    first, second = open_page(url), open_page(url)
    second.keyboard.type("nsecond")
    first.keyboard.type("nfirst\nr")
    expect(second.locator("#detail")).to_contain_text("Rejected by Anna")
    second.keyboard.type("\nc")
    expect(second.locator("#review-failures li")).to_have_count(2)
    expect(second.locator("#review-failures")).to_contain_text("note “second” on signal 5. Anna changed it first")
    assert list_decisions(second, survey) == [(5, "noted", "first"), (5, "rejected", "signal")]
    second.get_by_text("Save it now").first.click()
    expect(first.locator("#table")).to_contain_text("rejected: second")


def test_each_tab_undoes_and_redoes_its_own_decisions(open_page, survey, url):
    first, second = open_page(url), open_page(url)
    for page, asset_id in ((first, 2), (second, 4)):
        click_row(page, asset_id)
        page.keyboard.press("r")
        expect(page.locator("#review-pending")).to_be_empty()
    first.reload()
    first.keyboard.press("u")
    expect(first.locator("#review-state")).to_have_text("Undone: signal 2 rejected.")
    expect(first.locator("#detail h3")).to_have_text("signal 2")
    assert list_decisions(first, survey) == [(4, "rejected", "mast")]
    first.keyboard.press("y")
    assert list_decisions(first, survey) == [(4, "rejected", "mast"), (2, "rejected", "signal")]


def test_decisions_land_on_the_items_shown_while_the_server_is_slow(open_page, survey, url):
    page, held_routes = open_page(url), []
    page.route("**/decisions", lambda route: held_routes.append(route), times=1)
    for asset_id, keys in ((1, "c"), (2, "r"), (4, "nbent"), (6, "r")):
        click_row(page, asset_id)
        page.keyboard.type(keys)
    expect(page.locator("#review-pending")).to_contain_text("Saving 4: mast 1 confirmed; signal 2 rejected; note")
    held_routes[0].continue_()
    expected = [(1, "confirmed", "mast"), (2, "rejected", "signal"), (4, "noted", "bent"), (6, "rejected", "weight")]
    assert list_decisions(page, survey) == expected


def test_only_an_item_that_has_been_on_screen_is_decided(open_page, survey, url):
    page = open_page(url, viewport={"width": 1180, "height": 750})
    freeze_time(page)
    page.locator("#review button", has_text="Reject").dblclick()
    page.keyboard.type("rjc")
    advance_time(page)
    for key in ("Enter", "Enter", "Space"):
        page.keyboard.down(key)
    page.keyboard.up("Space")
    page.locator("#search").fill("no such asset")
    page.locator("#confirm").click()
    expect(page.locator("#review-state")).to_contain_text("Nothing was changed")
    assert list_decisions(page, survey) == [(5, "rejected", "signal")]
    page.locator("#search").clear()
    page.evaluate("scrollTo(0, 0)")
    expect(page.locator("#detail .crop")).to_be_in_viewport(ratio=1)


def test_another_class_is_one_decision_and_moves_no_key(open_page, serve_review, tmp_path):
    survey = open_survey(factories.create_asset_survey(tmp_path, class_names=[f"class {n}" for n in range(9)]))
    page = open_page(serve_review(survey))
    page.keyboard.type("Ben\n")
    expect(page.locator("#author")).to_have_text("Ben")
    page.keyboard.type("obal")
    page.get_by_role("button", name="Cancel").click()
    page.keyboard.type("obalise")
    page.get_by_role("button", name="Save").click()
    assert list_decisions(page, survey) == [(5, "reclassified", "balise")]
    page.reload()
    expect(page.locator("#choices button")).to_have_text([*(f"{n + 1}class {n}" for n in range(9)), "balise"])
    expect(page.locator("#review-summary")).to_contain_text("By Ben (1)")


def test_a_note_can_follow_its_decision_and_survives_a_reload(open_page, survey, url):
    page = open_page(url)
    freeze_time(page)
    page.keyboard.type("rna shadow\n")
    assert list_decisions(page, survey) == [(5, "rejected", "signal"), (5, "noted", "a shadow")]
    click_row(page, 3)
    page.keyboard.type("nhalf typ")
    page.reload()
    page.keyboard.type("ed\n")
    assert list_decisions(page, survey)[2:] == [(3, "noted", "half typed")]


def test_accepting_what_a_filter_shows_is_one_step_and_counted_apart(open_page, survey, url):
    page = open_page(url)
    page.keyboard.press("c")
    page.locator("#search").fill("signal")
    page.get_by_role("button", name="Accept all").click()
    page.get_by_role("button", name="Accept", exact=True).click()
    expected = "4 of 12 reviewed: 1 looked at, 3 accepted in bulk. By Anna (4)."
    expect(page.locator("#review-summary")).to_have_text(expected)
    page.get_by_role("button", name="Undo").click()
    assert list_decisions(page, survey) == [(5, "confirmed", "signal")]


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="stops the review by signal")
def test_a_kill_loses_nothing_and_files_are_current_or_marked(open_page, survey):
    marker_path = survey.folder / "OUT-OF-DATE.txt"
    with run_review_process(survey.folder) as (process, url):
        page = open_page(url)
        page.keyboard.press("r")
        expect(page.locator("#review-state")).to_contain_text("Saved")
        process.kill()
        process.wait()
        assert marker_path.exists() or ",rejected," in (survey.folder / "assets.csv").read_text()
        click_row(page, 3)
        page.keyboard.type("ncracked <b>\n")
        expect(page.locator("#review-failures")).to_contain_text("The review has stopped")

    with run_review_process(survey.folder) as (process, url):
        page.goto(url)
        page.get_by_text("Save it now").click()
        expect(page.locator("#review-state")).to_have_text("Saved: note on weight 3.")
        process.send_signal(signal.SIGHUP)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
    assert "cracked <b>" in (survey.folder / "assets.csv").read_text()
    assert not marker_path.exists()


def test_ballast_review_starts_with_unknown_bays_and_updates_work_sites(open_page, serve_review, tmp_path):
    survey = open_survey(factories.create_ballast_survey(tmp_path))
    page = open_page(serve_review(survey, author="Anna"))
    freeze_time(page)
    expect(page.locator("#detail img")).to_have_js_property("naturalWidth", 60)
    page.keyboard.press("1")
    expect(page.locator("#review-state")).to_contain_text("This bay was not measured")
    expect(page.locator("#detail h3")).to_have_text("12+312.0 · unknown")
    page.keyboard.type("jj")
    advance_time(page)
    expect(page.locator("#confirm")).to_contain_text("Confirm insufficient")
    page.locator("#review button", has_text="Reject").click()
    expect(page.locator("#review-state")).to_have_text("Saved: bay 30 rejected, so sufficient.")
    expect(page.locator("#sites tr[aria-rowindex]")).to_have_count(1)
    expect(page.locator(".figures")).to_contain_text("0.12 t")
    page.keyboard.type("dwet bed\n")
    expect(page.locator("#defects")).to_contain_text("bay 11")
    page.get_by_text("Close defect").click()
    expect(page.locator("#defects")).to_contain_text("Closed by Anna")
    assert [site.first_bay for site in survey.work_sites] == [10]
