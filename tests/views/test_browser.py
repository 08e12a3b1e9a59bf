"""The pages, in a real browser."""

import shutil

import pytest

from simulator.views.output import write_html
from tests.views.results import HOSTILE, KINDS, result_of

_QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
_QUIET += ["--disable-background-networking", "--disable-component-update"]
_PATIENCE_MS = 180_000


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
                page.wait_for_selector("body[data-drawn]")
                pages[kind] = page, faults
            return pages[kind]

        yield open_page
        browser.close()


def lanes_of(page):
    lanes = page.locator(".chart:has(.modebar) .xy .nsewdrag")
    lanes.scroll_into_view_if_needed()
    return lanes.bounding_box()


def tip_at(page, share):
    box = lanes_of(page)
    page.mouse.move(box["x"] + share * box["width"], box["y"] + 25)
    return page.locator("#tip").inner_text()


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "difference"])
def test_every_chart_is_drawn_offline_without_a_fault(opened, kind):
    page, faults = opened(kind)
    assert page.locator(".chart").count() == page.locator(".chart.js-plotly-plot").count() > 0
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


def test_dragging_zooms_the_timeline(opened):
    page, _ = opened("run")
    box = lanes_of(page)
    page.mouse.move(box["x"] + 0.8 * box["width"], box["y"] + 25)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.9 * box["width"], box["y"] + 25, steps=3)
    page.mouse.up()
    # Traces are redrawn for what is in view: of the three names, one is left.
    page.locator("#chart0 .textpoint text", has_text="before").wait_for(state="detached")
    assert page.evaluate("chart0.layout.xaxis.range") == pytest.approx([320, 360], abs=1)
    assert tip_at(page, 0.1).startswith("after\n")
    page.locator("#chart0 .modebar-btn").last.click()
    page.locator("#chart0 .textpoint text", has_text="before").wait_for()


def test_names_stay_text_in_legends_and_hover_labels(opened):
    page, _ = opened("validate")
    assert HOSTILE in page.locator("#chart0 .legendtext").all_text_contents()
    page.evaluate("Plotly.Fx.hover(chart0, [{curveNumber: 3, pointNumber: 0}])")
    assert page.locator("#chart0 .hovertext").text_content().startswith(HOSTILE)


def test_a_comparison_shows_two_schedules_and_measured_points(opened):
    page, _ = opened("compare")
    headings = page.locator(".chart:has(.modebar) .annotation-text").all_text_contents()
    assert [each.partition(":")[0] for each in headings] == ["lhs with hardware", "lhs with xla"]
    assert "measured" in page.locator(".legendtext").all_text_contents()
