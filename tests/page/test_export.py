"""`permway export`: the report as one file, and the work order."""

import io
import re
from base64 import b64decode
from dataclasses import replace

import cv2
import factories
import numpy as np
import pytest
from playwright.sync_api import expect

from permway import export_survey, open_review
from permway.ballast.depth_images import draw_depth
from permway.survey.ballast_records import BaySurface


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    bays = factories.create_bays()
    bays[34] = replace(bays[34], heaped=True)
    directory = factories.create_ballast_survey(tmp_path_factory.mktemp("surveys") / "line", bays)
    with open_review(directory) as review:
        review.record_defect(25, "broken <sleeper>", "high")
    return directory


@pytest.fixture
def title_block(tmp_path):
    (tmp_path / "art").mkdir()
    (tmp_path / "art/logo.jpg").write_bytes(factories.GRAY_JPEG)
    path = tmp_path / "firm.txt"
    path.write_text(
        'Firm = Kolej & Syn\r\nlogo = art\\logo.jpg\r\nclient: "PKP <PLK>"\r\njob = 24/117\r\n', "utf-8-sig"
    )
    return path


def test_the_report_is_one_file_with_its_images_and_title_block(open_page, survey, title_block, tmp_path):
    page = open_page((export_survey(survey, tmp_path, title_block=title_block) / "report.html").as_uri())
    expect(page.locator(".title-block")).to_have_text(re.compile(r"Kolej & Syn\s+Client: PKP <PLK>\s*Job: 24/117"))
    expect(page.locator("#detail h3")).to_have_text("12+306.6 · insufficient")
    for selector in (".title-block img", "#detail img"):
        expect(page.locator(selector)).to_have_js_property("naturalWidth", 60)
    page.get_by_label("To chainage").fill("12+310")
    expect(page.locator("#defects li")).to_be_hidden()
    assert not [url for url in page.requested_urls if "report_files" in url]


def test_images_are_dropped_to_keep_within_the_size_limit(survey, tmp_path, monkeypatch):
    full_size = (export_survey(survey, tmp_path) / "report.html").stat().st_size
    monkeypatch.setattr("permway.export.single_file.MAX_FILE_BYTES", full_size - 1)
    assert (export_survey(survey, tmp_path) / "report.html").stat().st_size < full_size


def test_the_work_order_lists_what_is_in_range_with_a_qr_code(open_page, survey, tmp_path):
    page = open_page((export_survey(survey, tmp_path, start="12+310") / "work-order.html").as_uri())
    expected_titles = ["Defect D1: bay 25", "Work site 2: 0.06 t over 0.6 m", "Heap H1"]
    expect(page.locator("article h3")).to_have_text(expected_titles)
    expect(page.locator("thead")).to_contain_text("Up main · captured 2026-04-28 · processed 2026-05-04 · from 12+310")
    expect(page.locator("article").first).to_contain_text("broken <sleeper>; high severity")
    expect(page.locator(".work-map")).to_contain_text("12+318.0")
    png = b64decode(page.locator(".qr-code").nth(1).get_attribute("src").partition(",")[2])
    image = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_GRAYSCALE).repeat(6, 0).repeat(6, 1)
    bay = factories.create_bay(30)
    assert cv2.QRCodeDetector().detectAndDecode(image)[0] == f"geo:{bay.latitude:.6f},{bay.longitude:.6f}"


def test_heaps_on_either_side_of_a_gap_are_separate_items(tmp_path):
    bays = [replace(factories.create_bay(number), heaped=True) for number in (1, 2, 30)]
    directory = factories.create_ballast_survey(tmp_path / "line", bays)
    work_order = (export_survey(directory, tmp_path) / "work-order.html").read_text("utf-8")
    assert re.findall(r"fastenings in (\d) bay", work_order) == ["2", "1"]


def test_a_site_has_its_permanent_id_in_the_work_order_and_the_report(open_page, tmp_path):
    directory = factories.create_ballast_survey(tmp_path / "line")
    with open_review(directory) as review:
        for bay_id in (10, 11, 12):  # all of site 1, so that site 2 ranks first
            review.record_decision(bay_id, "rejected")
    export_directory = export_survey(directory, tmp_path)
    page = open_page((export_directory / "work-order.html").as_uri())
    expect(page.locator("article h3")).to_have_text(["Work site 2: 0.06 t over 0.6 m"])
    page.goto((export_directory / "report.html").as_uri())
    expect(page.locator(".attention li").first).to_contain_text("Site 2: 12+318.0")
    expect(page.locator("#detail")).to_contain_text("in work site 2")


@pytest.mark.parametrize(("first_frame", "pixels_per_cell"), [(0, 2), (None, 1)], ids=["recording", "cloud"])
def test_a_hollow_on_the_left_is_drawn_on_the_left(first_frame, pixels_per_cell):
    drop_mm = np.zeros((40, 120), np.float16)
    drop_mm[:, :60] = 120
    np.save(npy := io.BytesIO(), drop_mm)
    surface = BaySurface(1, 0.0, 0.4, 1.2, 0.01, npy.getvalue(), first_frame, first_frame)
    jpeg = factories.encode_image(np.full((200 * pixels_per_cell, 76 * pixels_per_cell, 3), 200))
    image = cv2.imdecode(np.frombuffer(draw_depth(jpeg, surface, is_facing_along=True), np.uint8), cv2.IMREAD_GRAYSCALE)
    dark_columns = np.flatnonzero(image[len(image) // 2] < 150) / pixels_per_cell
    assert dark_columns[[0, -1]] == pytest.approx([40, 100], abs=2)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [("firm = A\nclent = B", "line 2"), ("logo = none.png", "no such file"), ("logo = firm.txt", "firm.txt")],
)
def test_an_invalid_title_block_is_named(permway, survey, tmp_path, text, expected_message):
    (tmp_path / "firm.txt").write_text(text)
    result = permway("export", survey, "-o", tmp_path / "out", "--title-block", tmp_path / "firm.txt")
    assert expected_message in result.error_message
    assert not (tmp_path / "out").exists()
