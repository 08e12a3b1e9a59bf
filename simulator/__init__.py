"""lhsim: schedule and simulate one step of a distributed model.

    import simulator as sim

    sim.run("mixtral_8x7b_2x8").step_time_us

The names here are the whole public surface. Each is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from simulator.base.errors import InputError
    from simulator.compiler.from_jax import from_jax
    from simulator.costs.model import Cost, CostModel
    from simulator.costs.registry import register_cost_model
    from simulator.execution.timeline import Timeline
    from simulator.formats.graph_file import write_graph
    from simulator.formats.load import load_graph
    from simulator.graph import Attention, Collective, Graph, HostCopy, Kernel, Kind, Matmul, Op
    from simulator.graph.builder import GraphBuilder
    from simulator.hardware.cluster import Cluster
    from simulator.scheduling.problem import Problem
    from simulator.scheduling.registry import register_scheduler
    from simulator.scheduling.schedule import Schedule
    from simulator.scheduling.validity import check_schedule
    from simulator.studies.compare import compare
    from simulator.studies.explaining import explain
    from simulator.studies.pages import write_html, write_plot
    from simulator.studies.planning import plan
    from simulator.studies.result import Result
    from simulator.studies.run import run, schedule, simulate
    from simulator.studies.scenario import Scenario
    from simulator.studies.sweeping import sweep
    from simulator.studies.validation.study import validate
_HOMES = {
    "InputError": "base.errors",
    "Graph": "graph",
    "Op": "graph",
    "Kind": "graph",
    "Matmul": "graph",
    "Attention": "graph",
    "Kernel": "graph",
    "Collective": "graph",
    "HostCopy": "graph",
    "GraphBuilder": "graph.builder",
    "Cluster": "hardware.cluster",
    "load_graph": "formats.load",
    "write_graph": "formats.graph_file",
    "Cost": "costs.model",
    "CostModel": "costs.model",
    "register_cost_model": "costs.registry",
    "Problem": "scheduling.problem",
    "Schedule": "scheduling.schedule",
    "check_schedule": "scheduling.validity",
    "register_scheduler": "scheduling.registry",
    "Timeline": "execution.timeline",
    "Scenario": "studies.scenario",
    "Result": "studies.result",
    "run": "studies.run",
    "schedule": "studies.run",
    "simulate": "studies.run",
    "compare": "studies.compare",
    "from_jax": "compiler.from_jax",
    "explain": "studies.explaining",
    "sweep": "studies.sweeping",
    "validate": "studies.validation.study",
    "plan": "studies.planning",
    "write_html": "studies.pages",
    "write_plot": "studies.pages",
}
__all__ = [
    "Attention",
    "Cluster",
    "Collective",
    "Cost",
    "CostModel",
    "Graph",
    "GraphBuilder",
    "HostCopy",
    "InputError",
    "Kernel",
    "Kind",
    "Matmul",
    "Op",
    "Problem",
    "Result",
    "Scenario",
    "Schedule",
    "Timeline",
    "check_schedule",
    "compare",
    "explain",
    "from_jax",
    "load_graph",
    "plan",
    "register_cost_model",
    "register_scheduler",
    "run",
    "schedule",
    "simulate",
    "sweep",
    "validate",
    "write_graph",
    "write_html",
    "write_plot",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'simulator' has no attribute '{name}'")
    return getattr(import_module(f"simulator.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
