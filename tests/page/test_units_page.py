"""The ballast report in short tons, cubic yards and inches."""

import re
from dataclasses import replace

from factories import create_ballast_survey
from playwright.sync_api import expect

from permway import format_rules, open_survey, read_rules
from permway.survey.ballast_records import Track
from permway.survey.store import Store


def test_the_page_has_no_metric_quantity_that_the_rule_file_replaces(open_page, tmp_path):
    directory = create_ballast_survey(tmp_path / "survey")
    with Store.open(directory, writable=True) as store:
        store.replace(Track, [Track("Up main", 1435.0, format_rules(replace(read_rules(), units="us")))])
    site = open_survey(directory).work_sites[0]
    page = open_page(directory)
    cells = page.locator("#sites tbody tr[aria-rowindex]").first.locator("td")
    expect(cells).to_contain_text([f"{site.tonnes / 0.90718:.2f}", f"{site.deepest_mm / 25.4:.1f}"])
    expect(page.locator("#sites thead")).to_contain_text("Stone, short tons")
    for text in page.locator("#overview, .with-sidebar").all_inner_texts():
        assert not re.findall(r"\b(?:mm|t|m³)\b", text)
