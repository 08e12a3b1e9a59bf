"""What each release offered and stored still works. record.py writes its folder in data/."""

import csv
import json
import shutil
from pathlib import Path

import pytest

import simulator as sim
from simulator.costs.registry import load_cost_model
from tests.compatibility import record
from tests.compatibility.record import read_json, run

SURFACES = {p.parent.name: read_json(p) for p in sorted(record.DATA.glob("*/surface.json.gz"))}
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def each(cases):
    """Run a test on each release, for each of the cases in its surface."""
    pairs = [(name, case) for name, surface in SURFACES.items() for case in cases(surface)]
    return pytest.mark.parametrize(("release", "case"), pairs, indirect=["release"])


@pytest.fixture(params=list(SURFACES))
def release(request, tmp_path, monkeypatch):
    """Its surface. The working folder holds the inputs and the files that it stored."""
    for folder in (record.INPUTS, record.DATA / request.param):
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return SURFACES[request.param]


def test_the_first_release_is_recorded():
    assert "f8480c9" in SURFACES


def missing(then, now):
    return sorted(set(then) - set(now))


def takes_the_same_calls(then, now):
    """Each parameter keeps its place, its kind and its default, and a new one is optional."""
    if then is None or now is None:
        return then is None
    places = [[name for name, kind, _ in side if kind in POSITIONAL] for side in (then, now)]
    old, new = ({name: rest for name, *rest in side} for side in (then, now))
    return (
        places[0] == places[1][: len(places[0])]
        and all(new.get(name) in ([kind, default], [kind, True]) for name, kind, default in then)
        and all(default or "VAR" in kind for name, kind, default in now if name not in old)
    )


def broken(then, now):
    return [n for n in then if n not in now or not takes_the_same_calls(then[n], now[n])]


def test_public_names_take_the_same_calls(release):
    assert broken(release["names"], record.public_names()) == []


def test_values_keep_their_documented_attributes(release):
    assert broken(release["attributes"], record.attributes(record.documented_values())) == []


def test_commands_keep_their_arguments_and_flags(release):
    commands = record.command_line()
    assert missing(release["command line"], commands) == []
    for command, then in release["command line"].items():
        arguments, flags = commands[command]["arguments"], commands[command]["flags"]
        count = len(then["arguments"])
        assert arguments[:count] == then["arguments"], command
        assert all(argument["optional"] for argument in arguments[count:]), command
        assert {name: flags.get(name) for name in then["flags"]} == then["flags"], command
        assert not any(flags[name]["required"] for name in missing(flags, then["flags"])), command


def test_scenarios_keep_their_keys_and_words(release):
    assert missing(release["scenario keys"], record.scenario_keys()) == []


def test_bundled_things_keep_their_names(release):
    assert missing(release["bundled names"], record.bundled_names()) == []


@each(lambda surface: surface["json keys"])
def test_json_keeps_its_keys_and_their_types(release, case):
    assert missing(release["json keys"][case], record.json_keys(run(case))) == []


@each(lambda surface: surface["figures"])
def test_stored_files_give_the_same_times(release, case):
    assert record.figures(case) == pytest.approx(release["figures"][case], rel=1e-9)


def test_the_scenarios_that_it_bundled_open(release):
    for keys in read_json(Path("scenarios.json.gz")).values():
        sim.Scenario(**keys)


def entries(graph_file):
    """Each op of a stored graph: its computation, its position and its fields."""
    for name, ops in read_json(Path(graph_file))["computations"].items():
        yield from ((name, position, entry) for position, entry in enumerate(ops))


@each(lambda _: record.GRAPHS)
def test_a_stored_graph_opens_whole(release, case):
    path = Path(f"{case}.graph.json.gz")
    graph = sim.load_graph(path)
    for name, position, entry in entries(path):
        op, host_time = graph.computations[name].ops[position], entry.get("host_time")
        assert (op.name, op.kind) == (entry["name"], entry["kind"])
        assert op.slowdown == entry.get("slowdown", 1)
        assert op.host_us == (host_time and float(host_time.removesuffix(" us")))
    sim.write_graph(graph, "again.json.gz")
    stored, again = read_json(path), read_json(Path("again.json.gz"))
    assert {key: again.get(key) for key in stored} == stored


@each(lambda _: ("megatron", "pax", "decode"))
def test_hardware_applies_a_stored_slowdown_and_no_factor_of_its_own(release, case):
    """A graph without a `stack` holds its framework's factors already."""
    path = Path(f"{case}.graph.json.gz")
    if "stack" in read_json(path):
        pytest.skip("this release stores plain work")
    timeline, alone = sim.run(path).timeline, load_cost_model("hardware")
    slowed = 0
    for name, position, entry in entries(path):
        op = timeline.schedule.graph.computations[name].ops[position]
        if op.does_work and "time" not in entry:
            expected_us = alone.price(op, timeline.cluster).time_us * entry.get("slowdown", 1)
            assert timeline.prices.costs[name][position].time_us == pytest.approx(expected_us)
            slowed += "slowdown" in entry
    assert slowed


@each(lambda surface: surface["host-bound steps"])
def test_the_host_takes_its_stored_times(release, case):
    expected_us = release["host-bound steps"][case]
    assert record.host_bound_step_us(case) == pytest.approx(expected_us, rel=0.005)


def rows_of(path):
    lines = Path(path).read_text().splitlines()
    return list(csv.DictReader(line for line in lines if not line.startswith("#")))


def test_a_calibrated_model_gives_the_times_that_it_was_fitted_to(release):
    builder = sim.GraphBuilder(devices=16)
    measured_us = {}
    for row in rows_of("collectives.csv"):
        builder.collective(row["bytes"], row["collective"], int(row["bytes"]))
        measured_us[f"{row['bytes']}.start"] = pytest.approx(float(row["time_us"]))
    # The outlier, which the fit dropped.
    del measured_us[f"{1 << 20}.start"]
    for row in rows_of("matmuls.csv"):
        builder.matmul(name := f"{row['m']}x{row['n']}", **{key: int(row[key]) for key in "mnk"})
        # The file holds a formula's constants for these, and not the times.
        measured_us[name] = pytest.approx(float(row["time_us"]), rel=0.1)
    keys = {"truth": "calibrated.yaml", "truth.clocks": "sustained"}
    spans = sim.run(builder.build(), keys).timeline.busiest.spans()
    prices_us = {span.op.name: span.cost.time_us for span in spans if not span.awaits}
    assert {name: prices_us[name] for name in measured_us} == measured_us


def test_a_stored_sweep_repeats(release):
    stored = json.loads(Path("sweep.json").read_text())
    Path("again.json").write_text(json.dumps(stored["scenario"]))
    again = run("sweep again.json --workers 1 --out again.csv")
    keys = [*stored["varied"], "step_time_us", "peak_memory_bytes"]
    for then, now in zip(stored["rows"], again["rows"], strict=True):
        assert [now[key] for key in keys] == pytest.approx([then[key] for key in keys])
    assert missing(rows_of("sweep.csv")[0], rows_of("again.csv")[0]) == []


def test_each_row_of_a_stored_sweep_repeats_alone(release):
    for row in rows_of("sweep.csv"):
        result = sim.run(json.loads(row["scenario"]))
        assert result.step_time_us == pytest.approx(float(row["step_time_us"]))
