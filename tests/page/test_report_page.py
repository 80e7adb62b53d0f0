"""report.html, opened from disk in Chromium."""

import re
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import factories
import numpy as np
import pytest
from playwright.sync_api import expect

from permway.report.page.ballast import build_ballast_overview, build_ballast_page
from permway.report.page.depth_scale import apply_color_map
from permway.report.page.rendering import write_page
from permway.report.units import DisplayUnits
from permway.survey.records import Notice, StoredImage
from permway.survey.store import Store

ROW_SELECTOR = "#table tbody tr[aria-rowindex]"
MIN_BLOB_AREA_PX = 25  # smaller than a marker, larger than a line's fragments
CLASS_COLORS_BGR = [(0xB2, 0x72, 0x00), (0x00, 0x9F, 0xE6), (0x73, 0x9E, 0x00)]


def capture_image(locator):
    return cv2.imdecode(np.frombuffer(locator.screenshot(), np.uint8), cv2.IMREAD_COLOR)


def find_blobs(image, color):
    """Return the centroid of each connected region of `color`, from left to right."""
    _, _, stats, centroids = cv2.connectedComponentsWithStats(cv2.inRange(image, color, color))
    return sorted(map(tuple, centroids[1:][stats[1:, cv2.CC_STAT_AREA] > MIN_BLOB_AREA_PX]))


def read_column(page, column_number):
    return page.locator(f"{ROW_SELECTOR} td:nth-child({column_number})").all_inner_texts()


def test_ballast_report_lists_work_sites_and_uninspected_track_offline(open_page, tmp_path):
    page = open_page(factories.create_ballast_survey(tmp_path))
    expect(page.locator(".attention li").first).to_have_text(
        "Site 1: 12+306.0 to 12+307.2 · 3 bays, up to 55 mm deep, 0.12 t."
    )
    expect(page.locator(".uninspected")).to_contain_text("12+312.0 to 12+312.6 · 2 bays, not seen: under water.")
    expect(page.locator(".uninspected")).to_contain_text("Shoulders")
    expect(page.locator("#notices")).to_contain_text("frame 7: It could not be read.")
    expect(page.locator(".closing")).to_contain_text(re.compile("lineside.onnx.*permway 0.1.0.*low_percent40", re.S))
    expect(page.locator("#detail")).to_contain_text("80 % of the crib is over 30 mm low")
    expect(page.get_by_label("Cross-section of the bay")).to_be_visible()
    expect(page.locator("#detail img")).to_have_js_property("naturalWidth", 60)
    assert all(url.startswith(tmp_path.as_uri()) for url in page.requested_urls)


def test_every_widget_selects_a_bay(open_page, tmp_path):
    page = open_page(factories.create_ballast_survey(tmp_path))
    heading = page.locator("#detail h3")
    page.locator("#sites tr", has_text="12+318.0").click()
    expect(heading).to_have_text("12+318.0 · insufficient")
    page.locator("#strip").press("ArrowRight")
    expect(heading).to_have_text("12+318.6 · sufficient")
    page.locator("#table").press("Home")
    expect(heading).to_have_text("12+300.6 · sufficient")
    page.locator("#strip canvas").click(position={"x": 3 * 112, "y": 100})  # the strip has 112 px a metre
    expect(heading).to_have_text("12+303.0 · sufficient")
    page.locator("#profile").click()
    expect(heading).to_contain_text("12+311.4")
    page.locator(".uninspected button").click()
    expect(heading).to_have_text("12+312.0 · unknown")
    x, y = find_blobs(capture_image(page.locator("#map")), (0x00, 0x5E, 0xD5))[-1]
    page.locator("#map").click(position={"x": x, "y": y})
    expect(heading).to_have_text("12+318.0 · insufficient")


def test_depth_overlay_covers_the_strip_until_unchecked(open_page, tmp_path):
    page = open_page(factories.create_ballast_survey(tmp_path))
    page.wait_for_load_state("networkidle")
    blue, _, red = capture_image(page.locator("#strip"))[100, 100]
    assert red > 180 > 60 > blue
    page.locator("#overlay").uncheck()
    assert capture_image(page.locator("#strip"))[100, 100].tolist() == [120] * 3


def test_color_map_darkens_monotonically_and_is_transparent_where_level_or_unobserved():
    png = apply_color_map(factories.encode_image(np.arange(256)[None], ".png"))
    image = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_UNCHANGED)
    lightness = cv2.cvtColor(image, cv2.COLOR_BGRA2GRAY)[0].astype(int)
    assert image[0, [0, 128], 3].tolist() == [0, 0]
    assert (np.diff(lightness[128 + 15 : 128 + 121 : 5]) < 0).all()


@pytest.mark.parametrize(
    ("start", "direction", "tick"),
    [("12+300", 1, (5.0, "12+305")), ("12+300", -1, (5.0, "12+295")), ("7m 54ch", 1, (20.12, "7m 55ch"))],
)
def test_axis_has_round_chainages_in_the_users_notation(tmp_path, start, direction, tick):
    factories.create_ballast_survey(tmp_path, factories.create_bays(start=start, direction=direction))
    with Store.open(tmp_path) as store:
        positions_m = {label: position_m for position_m, label, _ in build_ballast_page(store).data["ticks"]}
    assert positions_m[tick[1]] == pytest.approx(tick[0], abs=0.1)


def test_a_gap_between_bays_is_listed_as_not_inspected():
    overview = build_ballast_overview([factories.create_bay(bay_id) for bay_id in (1, 2, 8, 9)], [], DisplayUnits())
    assert (overview.uninspected[0].label, overview.uninspected[0].text) == (
        "12+301.2 to 12+304.8",
        "· no bays over 3.0 m.",
    )


def test_coincident_markers_are_separated_and_the_legend_counts_and_filters(open_page, tmp_path):
    page = open_page(factories.create_asset_survey(tmp_path))
    expect(page.locator("#legend button")).to_have_text(["mast 4", "signal 3", "weight 4"])
    assert [len(find_blobs(capture_image(page.locator("#map")), color)) for color in CLASS_COLORS_BGR] == [4, 4, 4]
    page.locator("#legend button", has_text="mast").press("Space")
    expect(page.locator(ROW_SELECTOR)).to_have_count(8)
    image = capture_image(page.locator("#map"))
    assert [len(find_blobs(image, color)) for color in CLASS_COLORS_BGR] == [0, 4, 4]
    x, y = find_blobs(image, CLASS_COLORS_BGR[2])[-1]
    page.locator("#map").click(position={"x": x, "y": y})
    expect(page.locator("#detail h3")).to_have_text("weight 12")
    expect(page.locator("#detail")).to_contain_text("Within 0.60 m")
    expect(page.locator("#detail .crop rect").first).to_have_attribute("x", "200")


def test_table_sorts_and_searches(open_page, tmp_path):
    page = open_page(factories.create_asset_survey(tmp_path, class_names=("mast", "sygnał świetlny", "weight")))
    for order in (sorted, lambda values: sorted(values, reverse=True)):
        page.get_by_role("button", name="± m").click()
        assert read_column(page, 4) == order(["0.20", "0.30", "0.40", "0.50", "0.60"] * 2 + ["0.70", "0.80"])
    page.locator("#search").fill("SWIETLNY doubt")
    assert read_column(page, 1) == ["5"]


def test_on_a_tablet_a_tap_shows_the_bay_and_the_page_does_not_overflow(open_page, tmp_path):
    page = open_page(
        factories.create_ballast_survey(tmp_path),
        viewport={"width": 768, "height": 1024},
        has_touch=True,
        is_mobile=True,
    )
    page.locator("#sites tr", has_text="12+318.0").tap()
    expect(page.locator("#detail h3")).to_have_text("12+318.0 · insufficient")
    expect(page.locator("#detail h3")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 768


def test_a_10_km_table_is_virtualized_and_prints_without_sufficient_bays(open_page, tmp_path):
    page = open_page(factories.create_ballast_survey(tmp_path, factories.create_bays(16_667)))
    page.locator("#table").press("End")
    expect(page.locator("#detail h3")).to_contain_text("22+300.2")
    expect(page.locator(ROW_SELECTOR).last).to_be_in_viewport()
    assert page.locator("*").count() < 2000
    page.get_by_label("Length shown").select_option("100 m")
    page.locator("#profile").click()
    expect(page.locator("#detail h3")).to_contain_text("22+24")
    page.emulate_media(media="print")
    expect(page.locator("#table caption")).to_have_text("1000 of 16667 rows. All are in survey.xlsx.")
    assert set(read_column(page, 3)) == {"insufficient", "unknown"}


def test_a_marker_cluster_expands_when_clicked(open_page, tmp_path):
    page = open_page(factories.create_asset_survey(tmp_path, 5000))
    map_canvas = page.locator("#map")
    for _ in range(3):
        rows, columns = np.nonzero(cv2.inRange(capture_image(map_canvas), CLASS_COLORS_BGR[2], CLASS_COLORS_BGR[2]))
        map_canvas.click(position={"x": int(columns[len(rows) // 2]), "y": int(rows[len(rows) // 2])})
    expect(page.locator("#detail h3")).to_contain_text("weight")


def test_changes_show_before_and_after(open_page, tmp_path):
    page = open_page(factories.create_ballast_changes(tmp_path / "ballast"))
    expect(page.locator(".attention")).to_contain_text("1.8 m · drop went from 10 to 45 mm.")
    expect(page.locator("#detail")).to_contain_text("Lower by35 mm")
    expect(page.locator("#detail img")).to_have_count(2)
    page = open_page(factories.create_asset_changes(tmp_path / "assets"))
    expect(page.locator(".attention li")).to_have_text(["mast M3 is missing.", "mast 2 is new."])
    expect(page.locator("#detail figure")).to_have_text(["BeforeEnlarge", "No pictureAfter"])
    page.locator(".uninspected button").click()
    expect(page.locator("#detail h3")).to_have_text("mast · not covered")


def test_an_empty_survey_shows_a_placeholder(open_page, tmp_path):
    expect(open_page(factories.create_asset_survey(tmp_path / "assets", 0)).locator(".attention")).to_contain_text(
        "No asset was found."
    )
    expect(open_page(factories.create_ballast_survey(tmp_path / "ballast", [])).locator("#table")).to_contain_text(
        "Nothing to show."
    )


@pytest.mark.parametrize(
    "create_survey",
    [
        factories.create_ballast_survey,
        factories.create_asset_survey,
        factories.create_ballast_changes,
        factories.create_asset_changes,
    ],
)
def test_the_header_shows_the_track_and_both_dates_at_phone_width(open_page, tmp_path, create_survey):
    page = open_page(create_survey(tmp_path), viewport={"width": 390, "height": 844})
    expected = re.compile(r"TrackUp main\s*Captured2026-04-28\s*Processed2026-05-04", re.DOTALL)
    expect(page.locator(".page-header dl")).to_have_text(expected)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_user_text_is_escaped(open_page, tmp_path):
    markup = '</script><img src=x onerror="document.title=1">{{ 7*7 }}<!--'
    factories.create_asset_survey(tmp_path, class_names=(markup, "__proto__", "constructor"))
    with Store.open(tmp_path, writable=True) as store:
        store.replace(type(store.metadata), [replace(store.metadata, title=markup, track=f"{markup} 2")])
        store.write([Notice("frame_unusable", markup, markup)])
    page = open_page(tmp_path)
    page.locator(ROW_SELECTOR).first.click()
    for selector in ("h1", ".page-header dl", "#notices", "#legend", "#detail h3", "#table"):
        expect(page.locator(selector)).to_contain_text(markup)
    expect(page.locator("img")).to_have_count(0)


def test_images_are_written_only_inside_their_directory_and_rewritten_if_truncated(tmp_path):
    directory = factories.create_asset_survey(tmp_path / "survey")
    with Store.open(directory, writable=True) as store:
        store.write([StoredImage("../../escaped.jpg", b"x"), StoredImage("page.html", b"x")])
        write_page(store, directory / "report.html")
        (directory / "report_files/gray.jpg").write_bytes(b"cut")
        write_page(store, directory / "report.html")
    assert {path.name for path in tmp_path.rglob("*.*")} == {"survey.sqlite", "report.html", "gray.jpg"}
    assert (directory / "report_files/gray.jpg").read_bytes() == factories.GRAY_JPEG


@pytest.fixture
def tile_server():
    """Serve a magenta tile for any path but /missing, and record the requested paths."""
    paths = []

    class TileHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_response(404 if self.path.startswith("/missing") else 200)
            self.end_headers()
            if not self.path.startswith("/missing"):
                self.wfile.write(factories.encode_image(np.full((256, 256, 3), (255, 0, 255)), ".png"))

    with ThreadingHTTPServer(("127.0.0.1", 0), TileHandler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", paths
        server.shutdown()


def test_custom_tiles_are_fetched_only_on_request_and_from_the_expected_urls(open_page, tmp_path, tile_server):
    base_url, paths = tile_server
    page = open_page(factories.create_asset_survey(tmp_path), viewport={"width": 1200, "height": 1000})
    page.locator("#background").select_option("own")
    assert not paths

    def submit_tile_url(path):
        page.locator("#tile-address").fill(base_url + path)
        page.locator("#tile-address").press("Enter")

    # 52° N, 19° E lies in column 144907 and row 86590 of level 18.
    for template, expected_path in {
        "/{z}/{x}/{y}.png": "/18/144907/86590.png",
        "/tms/{z}/{x}/{-y}": "/tms/18/144907/175553",
        "/wmts/{TileMatrix}/{TileRow}/{TileCol}": "/wmts/18/86590/144907",
        "/?LAYER=a&TILEMATRIX=EPSG:3857:3&TILEROW=1&TILECOL=2": (
            "/?LAYER=a&TILEMATRIX=EPSG:3857:18&TILEROW=86590&TILECOL=144907"
        ),
    }.items():
        with page.expect_request_finished(lambda request, path=expected_path: request.url == base_url + path):
            submit_tile_url(template)
    assert find_blobs(capture_image(page.locator("#map")), (255, 0, 255))
    submit_tile_url("/missing/{z}/{x}/{y}")
    expect(page.locator("#tile-message")).to_contain_text("did not load")
    with page.expect_request(re.compile("/missing/")):
        page.get_by_role("button", name="Load it again").click()
    submit_tile_url("/capabilities.xml")
    expect(page.locator("#tile-message")).to_contain_text("Give a Web Mercator address")


def test_a_long_table_is_printed_completely(open_page, tmp_path):
    pdf = open_page(factories.create_asset_survey(tmp_path, 400)).pdf(prefer_css_page_size=True)
    page_count = len(re.findall(rb"/Type /Page\b", pdf))
    assert 9 <= page_count <= 11  # about 50 rows a page, with the map before them and the method after
