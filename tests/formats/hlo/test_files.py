import gzip

import pytest

from simulator.base.errors import InputError
from simulator.formats.hlo.files import read_hlo
from simulator.formats.hlo.reader import parse_hlo
from tests.formats.hlo.modules import COMPILED, module


@pytest.mark.parametrize(
    "data", [gzip.compress(COMPILED.encode()), COMPILED.encode("utf-16")], ids=["gzip", "utf-16"]
)
def test_a_file_is_read_however_it_was_saved(tmp_path, data):
    (path := tmp_path / "step.hlo").write_bytes(data)
    assert read_hlo(path) == parse_hlo(COMPILED, str(path))


SHARDED = "p = f32[8] parameter(0), sharding={devices=[8]<=[8]}"
MANUAL = 'q = f32[1] custom-call(p), custom_call_target="SPMDFullToShardShape"'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n\x08jit_step\x12\x04main\x1a\xff\x01", "binary file, such as an HLO proto.*as_text"),
        (b"ML\xefR\x0dStableHLO", "StableHLO bytecode.*as_text"),
        ("module @jit_f attributes {} {\n  func.func public @main() {}\n}", "StableHLO.*as_text"),
        ('name: "jit_step"\nentry_computation_name: "main"', "HLO proto.*as_text"),
        (module("p = f32[8,128]{1,0:T(8,128)} parameter(0)"), "TPUs are not modelled"),
        (module(SHARDED, ""), "not yet partitioned.*from_jax"),
        (module(f"{SHARDED} {MANUAL} r = f32[1] all-reduce(q)", ""), "not yet partitioned"),
        (COMPILED * 2, "second module"),
        (" \n", "empty"),
        ("Dear diary,", "not HLO text"),
    ],
)
def test_what_cannot_be_simulated_says_what_to_do(tmp_path, content, message):
    (path := tmp_path / "x").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    with pytest.raises(InputError, match=message):
        read_hlo(path)


def test_a_module_for_a_cpu_does_not_pass_for_a_gpu_one():
    text = module('p = f32[8] parameter(0) n = f32[8] sine(p), metadata={op_name="jit(f)/sin"}')
    assert "compiled for a CPU" in parse_hlo(text).notes[0]


def test_a_dump_folder_gives_the_most_compiled_form_of_its_busiest_module(tmp_path):
    final = "module_0007.jit_step.sm_9.0a_gpu_after_optimizations.txt"
    files = {
        "module_0001.jit_iota.sm_9.0a_gpu_after_optimizations.txt": module("i = s32[] iota()"),
        "module_0007.jit_step.before_optimizations.txt": "x" * 9999,
        "module_0007.jit_step.after_spmd_partitioner.txt": COMPILED,
        final: COMPILED,
        final.replace(".txt", "-buffer-assignment.txt"): "x" * 99999,
        "module_0009.jit_other.thunk_sequence.txt": "x" * 99999,
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    graph = read_hlo(tmp_path)
    assert graph.source == str(tmp_path / final)
    assert f"{final}: the busiest of its 2 modules, after XLA's" in graph.notes[0]
    (tmp_path / final).unlink()
    assert read_hlo(tmp_path).source.endswith("after_spmd_partitioner.txt")


def test_a_folder_without_hlo_says_how_to_dump_it(tmp_path):
    with pytest.raises(InputError, match="--xla_dump_hlo_as_text"):
        read_hlo(tmp_path)
