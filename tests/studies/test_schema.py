import json
from pathlib import Path

import pytest

from simulator.base.bundled import bundled_files
from simulator.base.documents import parse_document, read_document
from simulator.base.errors import InputError
from simulator.scenario.scenario import load_scenario
from simulator.studies.schema import scenario_schema
from tests.cli.helpers import lhsim

jsonschema = pytest.importorskip("jsonschema")
FILE = Path(__file__).parents[2] / "docs/scenario.schema.json"


@pytest.fixture(scope="module")
def validator():
    jsonschema.Draft7Validator.check_schema(schema := scenario_schema())
    return jsonschema.Draft7Validator(schema)


def test_the_file_is_current():
    is_current = json.loads(FILE.read_text()) == lhsim("schema").json
    assert is_current, "Run: lhsim schema > docs/scenario.schema.json"


@pytest.mark.parametrize("name", bundled_files("configs"))
def test_every_config_passes(validator, name):
    validator.validate(read_document(bundled_files("configs")[name]).data)


@pytest.mark.parametrize(
    "text",
    [
        "workload: mixtral_8x7b_2x8",
        "workload: {model: llama-3.1-8b, pipeline: gpipe, overlap: false, tokens: 15 T}",
        "workload: {model: {name: llama-3.1-8b, layers: 2}, parallel: {tp: 2, order: 'tp, dp'}}",
        "workload: {model: llama-3.1-8b, mode: serve, ttft_limit: 1 s}",
        "cluster: {gpu: {name: b200, memory: 96 GiB}, nic_bandwidth: 50 GB/s, nic_latency: 0}",
        "scheduler: {name: lhs, memory_limit: 1000000, synchronous: 'all-reduce,all-gather'}",
        "truth: {name: hardware, rules: [{when: {op: matmul}, time: 1 ms}], clocks: boost}",
        "xla_flags: [--xla_gpu_enable_latency_hiding_scheduler=true]",
        "vary: {cluster.nic_latency: {from: 1 us, to: 9 us, points: 3}, variants: {c: null}}",
        "vary: {zip: {truth: [ring]}}",
        "plan: {headroom: 10%, tp: 8, pp: [1, 2], two_batch_overlap: false}",
    ],
)
def test_short_forms_and_units_pass(validator, text):
    keys = {"workload": {"graph": "mixtral_8x7b_2x8"}} | parse_document(text).data
    load_scenario(keys)
    validator.validate(keys)


@pytest.mark.parametrize(
    "text",
    [
        "clusters: {}",
        "cluster: {nodes: 0}",
        "cluster: {fabric: mesh}",
        "workload: {model: llama-3.1-8b, ttft_limit: 1 s}",
        "workload: {model: llama-3.1-8b, mode: sample}",
        "workload: {model: llama-3.1-8b, parallel: {xp: 2}}",
        "workload: {graph: mixtral_8x7b_2x8, seq_len: 8}",
    ],
)
def test_what_lhsim_refuses_is_marked(validator, text):
    keys = {"workload": {"graph": "mixtral_8x7b_2x8"}} | parse_document(text).data
    with pytest.raises(InputError):
        load_scenario(keys)
    assert not validator.is_valid(keys)
