from dataclasses import replace

from factories import create_ballast_survey, create_bays
from playwright.sync_api import expect


def test_a_review_opens_on_a_changed_bay_and_dates_what_was_carried(open_page, serve_review, tmp_path):
    bays = [replace(bay, since_previous="worse" if bay.id == 7 else "unchanged") for bay in create_bays()]
    bays[6] = replace(bays[6], carried="noted by Anna on 2025-05-04")
    page = open_page(serve_review(create_ballast_survey(tmp_path / "survey", bays), author="Jan"))
    expect(page.locator("#detail")).to_contain_text("Since the previous survey: worse.")
    expect(page.locator("#detail").get_by_text("earlier inspection: noted by Anna on 2025-05-04")).to_have_count(1)
