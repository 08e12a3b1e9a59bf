from collections import Counter
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st
from pytest import MonkeyPatch, approx

from simulator.graph.builder import GraphBuilder
from simulator.scenario.run import run
from simulator.testing import graphs
from simulator.views.drawing import tracks
from simulator.views.drawing.charts import PARTS, TimeUnit
from simulator.views.drawing.memory_curve import memory_curve
from simulator.views.output import write_html
from tests.reports.explain.drawn import pipeline

MICROSECONDS = TimeUnit("µs", 1.0)


def widths(lanes):
    total = Counter()
    for lane in lanes:
        for part, start, end in zip(lane.parts, lane.starts, lane.ends, strict=True):
            total[PARTS[part]] += end - start
    return total


def looped(trips):
    """Each trip: |make 30|gather 10|use 60|"""
    b = GraphBuilder(devices=2)
    b.parameter("weights", "1 GiB")
    body = b.body("body")
    made = body.kernel("make", size="1 MiB", time="30 us")
    body.kernel(
        "use", body.collective("g", "all-gather", "2 MiB", made, time="10 us"), time="60 us"
    )
    b.loop("loop", body, trips)
    return run(b.build())


@given(graphs(), st.sampled_from([3, tracks.MOST_SPANS]))
def test_what_is_drawn_adds_up_whether_in_spans_or_in_slices(graph, most):
    result = run(graph)
    with MonkeyPatch.context() as patch:
        patch.setattr(tracks, "MOST_SPANS", most)
        patch.setattr(tracks, "_SLICES", 20)
        lanes = tracks.make_track("", result.timeline, MICROSECONDS).lanes
    drawn, rounding_us = widths(lanes), 0.01 * sum(len(lane.starts) + 20 for lane in lanes)
    assert drawn["compute"] == approx(result.compute_us, abs=rounding_us)
    assert drawn["exposed communication"] == approx(result.exposed_comm_us, abs=rounding_us)
    assert drawn["waiting for the host"] == approx(result.host_wait_us, abs=rounding_us)
    for lane in lanes:
        assert all(a <= b for a, b in pairwise(lane.starts))


def test_a_billion_trips_make_a_small_page_that_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(tracks, "MOST_SPANS", 1000)
    result = looped(1_000_000_000)
    track = tracks.make_track("", result.timeline, MICROSECONDS)
    assert sum(len(lane.starts) for lane in track.lanes) < 4000
    assert widths(track.lanes) == approx(
        {"compute": 9e10, "exposed communication": 1e10, "transfer": 1e10}
    )
    write_html(result, tmp_path / "page.html")
    assert "The step has 5,000,000,000 spans" in (tmp_path / "page.html").read_text("utf-8")


def test_each_pipeline_stage_has_its_lanes_and_its_bubble():
    builder, programs = pipeline()
    lanes = tracks.make_track("", run(builder.build(programs)).timeline, MICROSECONDS).lanes
    assert [lane.name for lane in lanes] == ["rank 0", "collectives", "rank 1", "collectives"]
    assert widths(lanes[:1])["waiting for other ranks"] == 200
    assert widths(lanes[2:3])["waiting for other ranks"] == 100


def test_memory_rises_and_falls_in_every_trip():
    result = looped(2)
    times_us, sizes = memory_curve(result.timeline, result.memory)
    in_use = {time: (size - 2**30) / 2**20 for time, size in zip(times_us, sizes, strict=True)}
    assert in_use == {0: 1, 30: 3, 40: 2, 100: 1, 130: 3, 140: 2, 200: 2}
    assert max(sizes) == result.peak_memory_bytes
