import re
from html import unescape
from xml.etree import ElementTree

import pytest

from simulator.accuracy.validation.result import Check, Validation
from simulator.base.errors import InputError
from simulator.graph.builder import GraphBuilder
from simulator.scenario.run import run
from simulator.studies.plan.study import plan
from simulator.views.drawing.charts import Bars
from simulator.views.drawing.plot import draw_inline
from simulator.views.output import write_html, write_plot
from simulator.views.result import view_of
from simulator.views.sweep import SweepView
from tests.cli.helpers import lhsim
from tests.views.results import KINDS, result_of


@pytest.mark.parametrize("kind", KINDS)
def test_every_result_draws_itself_in_a_notebook(kind):
    html = result_of(kind)._repr_html_()
    assert html.count("<img") == html.count('src="data:image/png;base64,iVBOR') == 1
    assert "<table>" in html
    assert not re.search("</?(script|b)>", html)


def test_an_svg_is_well_formed_and_repeats(tmp_path):
    for name in ("a.svg", "b.SVG"):
        write_plot(result_of("validate"), tmp_path / name)
    assert ElementTree.parse(tmp_path / "a.svg").getroot().tag.endswith("svg")
    assert (tmp_path / "a.svg").read_bytes() == (tmp_path / "b.SVG").read_bytes()


@pytest.mark.parametrize("kind", ["compare", "sweep"])
def test_a_pdf_has_no_date_and_repeats(tmp_path, kind):
    for name in ("a.pdf", "b.pdf"):
        write_plot(result_of(kind), tmp_path / name)
    pdf = (tmp_path / "a.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"CreationDate" not in pdf
    assert pdf == (tmp_path / "b.pdf").read_bytes()


@pytest.mark.parametrize("kind", ["sweep", "validate"])
def test_a_page_repeats_and_its_charts_share_no_id(tmp_path, kind):
    for name in ("a.html", "b.html"):
        write_html(result_of(kind), tmp_path / name)
    html = (tmp_path / "a.html").read_text("utf-8")
    assert html == (tmp_path / "b.html").read_text("utf-8")
    ids = re.findall(r' id="([^"]+)"', html)
    assert len(ids) == len(set(ids))
    assert set() < set(re.findall(r'(?:href="|url\()#([^")]+)', html)) <= set(ids)


def test_a_name_that_looks_like_an_id_stays_as_it_is(tmp_path):
    name = 'a id="b" url(#c)'
    checks = [Check("a", 11, 10, name), Check("b", 900, 1000, "other")]
    write_html(Validation("runs", "us", checks), tmp_path / "page.html")
    assert f">{name}</text>" in unescape((tmp_path / "page.html").read_text("utf-8"))


def test_upright_bars_have_a_tip_each_from_left_to_right():
    svg, tips = draw_inline(Bars("", "ms", ["0", "1"], {"compute": [1, 2]}, across="layer"), 6)
    assert ">layer</text>" in svg
    assert [(x, text) for x, _, _, text in tips] == [
        (0.25, "layer 0\ncompute: 1"),
        (0.75, "layer 1\ncompute: 2"),
    ]


def test_a_name_with_a_leading_underscore_is_in_the_legend(tmp_path):
    checks = [Check("a", 11, 10, "first"), Check("b", 900, 1000, "_second")]
    write_plot(Validation("runs", "us", checks), tmp_path / "plot.svg")
    legend = (tmp_path / "plot.svg").read_text("utf-8").partition('id="legend_1"')[2]
    assert "_second" in legend


def test_the_command_writes_both_files(tmp_path):
    page, plot = tmp_path / "page.html", tmp_path / "plot.png"
    assert lhsim("run", "mixtral_8x7b_2x8_scan", "--html", page, "--plot", plot).code == 0
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert "The step takes" in page.read_text("utf-8")


def test_another_kind_of_picture_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"must end in \.png, \.svg or \.pdf"):
        write_plot(result_of("run"), tmp_path / "plot.jpg")
    assert not list(tmp_path.iterdir())


def _takes_no_time():
    b = GraphBuilder()
    b.parameter("only")
    return run(b.build())


@pytest.mark.parametrize(
    "make", [_takes_no_time, lambda: Validation("none", "s", [Check("a", 1.0, None)])]
)
def test_a_result_with_nothing_to_draw_still_has_its_words(tmp_path, make):
    write_html(make(), tmp_path / "page.html")
    write_plot(make(), tmp_path / "plot.png")
    assert re.search(
        "The step takes 0.0 µs|none measured", (tmp_path / "page.html").read_text("utf-8")
    )


def test_a_sweep_is_cut_through_its_best_point_with_gaps_where_it_failed():
    sweep = result_of("sweep")
    maps = {
        (each.x.title, each.y.title): each for each in SweepView(sweep).page().sections[1].items
    }
    slow, fast = (row["step_time_us"] for row in sweep.rows[::4])
    assert maps["cluster.nic_bandwidth", "scheduler"].values == [[slow, fast], [None, None]]


def test_a_servers_page_leads_with_its_rate_and_draws_latency_against_load():
    result = result_of("serve")
    page = view_of(result).page()
    assert f"answers {result.to_dict()['requests_per_s']:,.1f} requests" in page.findings[0]
    first_token = page.sections[0].items[0]
    median, tail = (series.y for series in first_token.series)
    assert median[0] < median[-1] < tail[-1]
    assert [rule.label for rule in first_token.rules] == ["limit: 20.00 ms", "highest rate"]
    assert page.sections[1].items[0].memory.series[0].x[0] == 0


def test_a_server_that_does_not_fit_says_so_first(tmp_path):
    result = run({"workload": {"mode": "serve", "model": "llama-3.1-70b", "parallel": {"tp": 1}}})
    write_plot(result, tmp_path / "plot.png")
    assert view_of(result).page().findings[0].startswith("Nothing can be served")


def test_a_suite_that_shows_a_terminal_less_has_all_its_tables_on_the_page(tmp_path):
    class Brief(Validation):
        def tables(self):
            return super().tables()[1:]

    rows = [Check("wild", 70, 10, extra={"case": "its case"}), Check("tame", 11, 10)]
    write_html(Brief("brief", "s", rows), tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text("utf-8")
    for text in ("<td>tame</td>", "wild (its case)", "with 1 over +100% drawn there"):
        assert text in html


def test_a_search_in_which_nothing_fits_draws_no_empty_chart(tmp_path):
    job = {"model": "llama-3.1-70b", "global_batch": 1}
    found = plan({"workload": job, "cluster": {"gpus_per_node": 1}}, workers=1)
    write_plot(found, tmp_path / "plot.png")
    write_html(found, tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text("utf-8")
    assert html.count("No plan fits") == 1
    assert 'class="chart"' not in html
