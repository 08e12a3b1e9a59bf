import os
import pickle
import zlib

import pytest

import simulator as sim
from simulator.formats import cache
from simulator.formats.hlo import files, reader
from simulator.formats.hlo.files import read_hlo
from simulator.formats.hlo.reader import parse_hlo
from simulator.scenario import stages
from tests.formats.hlo.modules import COMPILED
from tests.shared import shared


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LHSIM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("LHSIM_NO_CACHE", raising=False)
    monkeypatch.setattr(files, "MIN_CACHED_BYTES", 0)
    return tmp_path / "cache"


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "step.hlo").write_text(COMPILED)
    return path


@pytest.fixture
def parses(monkeypatch):
    calls = []
    monkeypatch.setattr(reader, "parse_hlo", lambda *args: calls.append(1) or parse_hlo(*args))
    return calls


@pytest.mark.parametrize("name", ["llama3_8b_bf16_activation_offloading_1x8", "llama_tp_pp_4x8"])
def test_a_cached_graph_is_the_parsed_one_down_to_its_types(folder, parses, name):
    path = shared(f"data/hlo/compiled/{name}/h100_sxm.lhs_sol.scheduled.hlo.gz")
    parsed, loaded = read_hlo(path), read_hlo(path)
    assert parsed == loaded and repr(parsed.computations) == repr(loaded.computations)
    assert len(parses) == 1


def test_an_entry_goes_by_content_not_by_name(folder, file, parses):
    read_hlo(file)
    moved = file.rename(file.with_name("other.hlo"))
    assert read_hlo(moved) == parse_hlo(COMPILED, str(moved))
    assert len(parses) == 1
    moved.write_text(COMPILED.replace("constant(5)", "constant(6)"))
    assert read_hlo(moved).entry.callers[0].trips == 6


def test_another_cluster_size_or_reader_reads_again(folder, file, parses, monkeypatch):
    read_hlo(file)
    read_hlo(file, devices=16)
    monkeypatch.setattr(cache, "product_digest", lambda: "newer")
    read_hlo(file)
    assert len(parses) == 3


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "code", "bare code"])
def test_a_damaged_entry_is_replaced_and_runs_no_code(folder, file, parses, damage, tmp_path):
    graph = read_hlo(file)
    entries = cache._opened(folder / "entries")
    data, code = entries[graph.cache_key], RunsCode(tmp_path / "ran")
    entries[graph.cache_key] = {
        "empty": b"",
        "cut": data[:-9],
        "flipped": data[:99] + bytes([data[99] ^ 1]) + data[100:],
        "code": zlib.compress(pickle.dumps(code)),
        "bare code": code,
    }[damage]
    assert read_hlo(file) == read_hlo(file) == graph
    assert len(parses) == 2 and not (tmp_path / "ran").exists()


def test_a_damaged_database_is_made_anew(folder, file, parses):
    (folder / "entries").mkdir(parents=True)
    (folder / "entries/cache.db").write_bytes(b"not a database" * 100)
    assert read_hlo(file) == read_hlo(file)
    assert len(parses) == 1


def test_a_second_run_neither_prices_nor_schedules(folder, file, monkeypatch):
    first = sim.run(file, {"scheduler": "lhs"})
    expected = first.to_dict(), first.memory.live_at_peak
    for name in ("price_graph", "make_schedule", "peak_memory"):
        monkeypatch.setattr(stages, name, None)
    second = sim.run(file, {"scheduler": "lhs"})
    assert (second.to_dict(), second.memory.live_at_peak) == expected


@pytest.mark.parametrize(
    "change",
    [
        {"cluster.gpu": "b200"},
        {"truth": "ring"},
        {"truth.compute_efficiency": 0.5},
        {"scheduler": "sync"},
        {"workload.trip_counts": {"*": 9}},
        {"xla_release": "0.12.1"},
        {"what_if.split": "64 B"},
    ],
)
def test_no_setting_gets_the_entries_of_another(folder, file, monkeypatch, change):
    sim.run(file, {"scheduler": "lhs"}).to_dict()
    cached = sim.run(file, {"scheduler": "lhs"} | change).to_dict()
    monkeypatch.setenv("LHSIM_NO_CACHE", "1")
    assert cached == sim.run(file, {"scheduler": "lhs"} | change).to_dict()


def test_a_folder_that_cannot_be_made_is_harmless(folder, file):
    folder.write_text("a file in its place")
    assert read_hlo(file) == parse_hlo(COMPILED, str(file))


def test_it_can_be_switched_off(folder, file, monkeypatch):
    monkeypatch.setenv("LHSIM_NO_CACHE", "1")
    read_hlo(file)
    assert not folder.exists()
