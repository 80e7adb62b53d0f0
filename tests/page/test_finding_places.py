"""Search, the chainage range and the address, and the detail panel on each size of screen."""

from dataclasses import replace

import factories
import pytest
from playwright.sync_api import expect

from permway import open_survey
from permway.geo.chainage import parse_chainage
from permway.survey.asset_records import Asset, TargetClass
from permway.survey.ballast_records import WorkSite
from permway.survey.store import Store

ROWS = "#table tbody tr[aria-rowindex]"


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    """Assets 1-3 are at 1+993, and each next three are 500 m further, up to 12+493."""
    directory = factories.create_asset_survey(tmp_path_factory.mktemp("line"), 66, ("mast", "słup", "weight"))
    notation = parse_chainage("0+000").notation
    with Store.open(directory, writable=True) as store:
        store.write([TargetClass("barrier", 2)])
        for asset in store.read(Asset):
            distance_m = 1993 + 500 * ((asset.id - 1) // 3)
            store.update(replace(asset, chainage=notation.format(distance_m), distance_m=distance_m))
    return directory


def read_ids(page):
    return [int(text) for text in page.locator(f"{ROWS} td:first-child").all_inner_texts()]


def test_search_understands_chainages_ranges_names_and_accents(open_page, line):
    page = open_page(line)
    for query, expected_ids in {
        "7+500": [34, 35, 36],
        "mast 7.5 km": [34],
        "mast 4m 53ch": [34],
        "mast 24583 ft": [34],
        "mast 7+700": [34],
        "2+": [4, 5, 6, 7, 8, 9],
        "slup km 12": [65],
        "mast 2+400 - 3+000": [4, 7],
        "weight km 11 to km 12": [60, 63],
        "Mast 4": [4],
    }.items():
        page.locator("#search").fill(query)
        assert read_ids(page) == expected_ids, query
    expect(page.locator("#detail h3")).to_have_text("mast 4")


def test_range_and_class_filter_the_table_and_counts_and_survive_a_reload(open_page, line):
    page = open_page(line)
    page.get_by_label("From chainage").fill("3+000")
    page.get_by_label("To chainage").fill("km 4")
    page.get_by_label("Show only weight").click()
    page.locator(ROWS).last.click()
    page.reload()
    expect(page.locator("#legend button")).to_have_text(["barrier 0", "mast 2", "słup 2", "weight 2"])
    expect(page.locator(".figures dd").first).to_have_text("6 assets")
    assert read_ids(page) == [12, 15]
    expect(page.locator("#detail h3")).to_have_text("weight 15")
    page.emulate_media(media="print")
    expect(page.locator("#print-filters")).to_have_text("Filters: from 3+000; to km 4; only weight.")


def test_the_key_figures_follow_the_range(open_page, tmp_path):
    page = open_page(factories.create_ballast_survey(tmp_path))
    expect(page.locator(".figures dd")).to_have_text(["4", "0.18 t", "2.4 m", "2 bays"])
    expect(page.get_by_text("in the range only")).to_be_hidden()
    page.get_by_label("From chainage").fill("12+312.3")
    expect(page.locator(".figures dd")).to_have_text(["1", "0.06 t", "0.6 m", "1 bay"])
    expect(page.locator(".figures dt").first).to_have_text("of 19 bays insufficient")
    expect(page.get_by_text("in the range only")).to_be_visible()


def test_a_total_on_a_tie_is_rounded_as_in_the_summary(open_page, tmp_path):
    directory = factories.create_ballast_survey(tmp_path)
    with Store.open(directory, writable=True) as store:
        sites = zip(store.read(WorkSite), (9.325, 0.3), strict=True)
        store.replace(WorkSite, [replace(site, tonnes=tonnes) for site, tonnes in sites])
    assert "9.62 tonnes" in open_survey(directory).headline.lines[1]
    expect(open_page(directory).locator(".figures")).to_contain_text("9.62 t")


def test_a_crop_whose_file_is_missing_says_so(open_page, tmp_path):
    page = open_page(factories.create_asset_survey(tmp_path))
    (tmp_path / "report_files/gray.jpg").unlink()
    page = open_page(page.url)
    expect(page.locator("#detail .crop")).to_have_text("Not in report_files")


def test_at_laptop_size_the_chosen_row_and_its_image_are_in_view_together(open_page, line):
    page = open_page(line, viewport={"width": 1280, "height": 800})
    page.locator(ROWS).nth(3).click()
    for selector in ("#table [aria-selected=true]", "#detail h3", "#detail .crop"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=0.9)


def test_on_a_phone_the_panel_shows_the_image_and_can_be_closed(open_page, tmp_path):
    options = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "user_agent": "Android"}
    page = open_page(factories.create_ballast_survey(tmp_path), **options)
    expect(page.locator("#detail")).to_be_hidden()
    page.locator("#sites tr", has_text="12+318.0").tap()
    assert page.locator("#detail .image-frame").bounding_box()["height"] > 100
    assert page.get_by_text("Open in maps").get_attribute("href").startswith("geo:52.0")
    page.get_by_role("button", name="Close").tap()
    expect(page.locator("#detail")).to_be_hidden()


def test_a_sites_number_selects_its_worst_bay_whose_image_can_be_enlarged(open_page, tmp_path):
    bays = factories.create_bays()
    bays[9] = replace(bays[9], drop_mm=90.0)  # the first of the site's three
    page = open_page(factories.create_ballast_survey(tmp_path, bays))
    page.locator("#table").press("Home")
    width_px = page.locator("#profile").bounding_box()["width"]
    page.locator("#profile").click(position={"x": 34 + (width_px - 40) * (6.6 - 0.2) / 23.6, "y": 10})
    expect(page.locator("#detail h3")).to_have_text("12+306.0 · insufficient")
    page.get_by_role("button", name="Enlarge").click()
    expect(page.locator("dialog img")).to_have_js_property("naturalWidth", 60)
    image_box, frame_box = (page.locator(f"dialog {selector}").bounding_box() for selector in ("img", ".image-frame"))
    assert image_box == pytest.approx(frame_box, abs=1)
    assert page.locator("dialog .overlay").bounding_box()["width"] > 1000
