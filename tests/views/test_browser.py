"""The pages, in a real browser."""

import shutil

import pytest

from simulator.views.output import write_html
from tests.views.results import HOSTILE, KINDS, result_of

_QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
_QUIET += ["--disable-background-networking", "--disable-component-update"]
_PATIENCE_MS = 180_000
# A canvas keeps no text, so `written` lists what its latest drawing wrote.
_SPY = """
const pen = CanvasRenderingContext2D.prototype, { scale, fillText } = pen;
pen.scale = function (...all) { window.written = []; scale.apply(this, all); };
pen.fillText = function (...all) { written.push(all[0]); fillText.apply(this, all); };
"""


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """Opens each kind's page once, and notes all that a sound page would not do."""
    api = pytest.importorskip("playwright.sync_api", reason="needs `pip install playwright`")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs chromium on PATH, as from `apt-get install chromium`")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_QUIET)
        context = browser.new_context(viewport={"width": 1280, "height": 1200}, offline=True)
        context.set_default_timeout(_PATIENCE_MS)
        context.add_init_script(_SPY)
        pages = {}

        def open_page(kind):
            if kind not in pages:
                path = tmp_path_factory.mktemp("page") / "page.html"
                write_html(result_of(kind), path)
                page, faults = context.new_page(), []
                for event in ("pageerror", "dialog"):
                    page.on(event, lambda fault: faults.append(fault))
                page.on("console", lambda line: line.type == "error" and faults.append(line.text))
                page.on("request", lambda r: r.url.startswith("http") and faults.append(r.url))
                page.goto(path.as_uri())
                page.wait_for_function("() => window.written || !document.querySelector('canvas')")
                pages[kind] = page, faults
            return pages[kind]

        yield open_page
        browser.close()


def point_at(page, element, right=0.5, down=0.5):
    element.scroll_into_view_if_needed()
    box = element.bounding_box()
    page.mouse.move(box["x"] + right * box["width"], box["y"] + down * box["height"])
    tip = page.locator("#tip")
    return tip.inner_text() if tip.is_visible() else None


def tip_at(page, share, down=0.1):
    """At a share of the timeline's time axis, which has margins of 120 and 16 pixels."""
    canvas = page.locator("canvas")
    width = canvas.bounding_box()["width"]
    return point_at(page, canvas, (120 + share * (width - 136)) / width, down)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "difference"])
def test_every_chart_is_drawn_offline_without_a_fault(opened, kind):
    page, faults = opened(kind)
    for width in (400, 800, 1280):
        page.set_viewport_size({"width": width, "height": 1200})
        drawings = page.locator(".chart > svg:visible, .chart > canvas")
        assert page.locator(".chart").count() == drawings.count() > 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator(".findings p").first.bounding_box()["y"] < 300
    assert page.locator("main b, main img").count() == 0
    assert not faults


def test_pointing_at_exposed_communication_says_why(opened):
    page, _ = opened("run")
    assert page.locator("h1").inner_text().startswith(HOSTILE)
    assert tip_at(page, 0.1).startswith("before\ncompute: 100 µs, at 0 µs")
    tip = tip_at(page, 0.5)
    assert "exposed communication: 200 µs, at 100 µs" in tip
    assert "no independent compute: it takes 200.0 µs" in tip
    assert HOSTILE in tip


def test_pointing_at_memory_gives_its_size(opened):
    page, _ = opened("run")
    peak_mib = result_of("run").peak_memory_bytes // 2**20
    assert tip_at(page, 0.5, down=0.6) == f"memory, MiB, at 200 µs\nmemory: {peak_mib}"


def test_a_timeline_zooms_pans_and_resets(opened):
    page, _ = opened("run")
    tip_at(page, 0.8)
    page.mouse.down()
    tip_at(page, 0.9)
    page.mouse.up()
    written = set(page.evaluate("written"))
    assert {"after", "325", "355"} <= written and not {"before", "315", "365"} & written
    assert tip_at(page, 0.1).startswith("after\n")
    page.mouse.wheel(-1e5, 0)
    page.wait_for_function("() => written.includes('before') && !written.includes('after')")
    page.locator("canvas").dblclick()
    assert {"before", "after"} <= set(page.evaluate("written"))


def test_a_point_has_its_name_as_text_until_its_legend_hides_it(opened):
    page, _ = opened("validate")
    chart = page.locator("svg:visible").first
    point, key = chart.locator("#half0-series3 use"), chart.locator("#half0-key-series3")
    assert key.text_content().strip() == HOSTILE
    assert point_at(page, point).startswith(HOSTILE)
    place = point.bounding_box()
    key.click()
    assert not point.is_visible()
    page.mouse.move(place["x"], place["y"])
    assert not page.locator("#tip").is_visible()
    key.click()
    assert point.is_visible()


def test_dragging_magnifies_a_chart_and_not_its_markers(opened):
    page, _ = opened("validate")
    point = page.locator("#half0-series3 use")
    point_at(page, point)
    before = point.bounding_box()
    page.mouse.move(before["x"] - 20, before["y"] - 20)
    page.mouse.down()
    page.mouse.move(before["x"] + 60, before["y"] + 30)
    page.mouse.up()
    assert point.bounding_box()["y"] < before["y"] - 20
    assert point.bounding_box()["width"] < 2 * before["width"]
    assert point_at(page, point).startswith(HOSTILE)
    page.locator(".chart").first.dblclick()
    assert point.bounding_box() == before


def test_bars_and_cells_give_their_figures(opened):
    page, _ = opened("sweep")
    areas = page.locator("svg:visible [id$='-area']")
    assert point_at(page, areas.nth(1), down=0.75).startswith("ring\ncompute: ")
    cell = point_at(page, areas.nth(4), 0.75, 0.25)
    assert cell.startswith("step time, µs: failed\ncluster.nic_bandwidth: 400 Gb/s\n")


def test_a_comparison_shows_two_schedules_and_measured_points(opened):
    page, _ = opened("compare")
    headings = [each for each in page.evaluate("written") if each.endswith(" exposed")]
    assert [each.partition(":")[0] for each in headings] == ["lhs with hardware", "lhs with xla"]
    assert "measured" in page.locator("[id*='-key'] text").all_text_contents()
