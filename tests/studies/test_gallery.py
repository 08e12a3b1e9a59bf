from pathlib import Path

import pytest

from simulator.base.bundled import bundled_files
from simulator.scenario.chain import result_of
from simulator.scenario.scenario import load_scenario
from simulator.scenario.stages import Stages
from simulator.studies.plan.study import plan
from simulator.studies.sweep.grid import point_at, positions, read_grid
from simulator.studies.workers.task import Task

PAGE = Path(__file__).parents[2] / "docs/gallery.md"
STAGES = Stages()
# A corner of each search, which runs in a moment.
CORNERS = {
    "train": {"plan.tp": 8, "plan.pp": 1, "plan.dp": 1, "plan.recompute": "full", "plan.top": 1},
    "serve": {"plan.tp": 8, "plan.max_step_tokens": 2048},
}


@pytest.mark.parametrize("name", bundled_files("configs"))
def test_every_config_asks_a_question_runs_and_has_its_answer(name):
    scenario = load_scenario(name)
    settings = scenario.settings
    assert settings.description.endswith("?")
    assert f"<!-- {name} -->" in PAGE.read_text(encoding="utf-8"), "Run benchmarks/gallery.py"
    if settings.plan:
        assert plan(scenario, CORNERS[settings.workload.mode], workers=1).rows
        return
    axes = read_grid(settings.vary, {}) if settings.vary else ()
    *_, last = (Task.of(scenario).scenario(point_at(axes, each)) for each in positions(axes))
    assert result_of(last, STAGES).step_time_us > 0
