import pytest

import simulator as sim
from simulator.scheduling import registry


def test_a_plugin_takes_its_own_parameters(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    seen = []

    def mine(problem, depth=1):
        seen.append((depth, problem.settings.overlap_limit))
        return {}

    sim.register_scheduler("mine", mine)
    sim.run("fsdp_layer", {"scheduler": {"name": "mine", "depth": 3, "overlap_limit": 2}})
    assert seen == [(3, 2)]
    for name, said in (("mine", "does not take these parameters"), ("lhs", "unknown key")):
        with pytest.raises(sim.InputError, match=said):
            sim.run("fsdp_layer", {"scheduler": {"name": name, "width": 3}})
