"""All that goes by name."""

from simulator.base.bundled import bundled_files
from simulator.base.documents import read_document
from simulator.base.units import format_bytes
from simulator.costs.registry import cost_model_names
from simulator.hardware.gpu import Gpu, gpu_names
from simulator.scheduling.registry import scheduler_names
from simulator.workloads.architecture import architecture_names


def catalogue() -> dict[str, dict[str, str]]:
    """For each sort of thing, its names with a line on each."""
    scenarios = {
        name: read_document(path).data.get("description", "")
        for name, path in bundled_files("configs").items()
    }
    graphs = bundled_files("graphs")
    return {
        "scenarios": scenarios,
        "graphs": {name: f"graphs/{path.name}" for name, path in graphs.items()},
        "models": architecture_names(),
        "gpus": {name: _describe(Gpu.model_validate(name)) for name in gpu_names()},
        "cost_models": dict(cost_model_names()),
        "schedulers": dict(scheduler_names()),
    }


def _describe(gpu: Gpu) -> str:
    return (
        f"{gpu.bf16_tflops:,.0f} TFLOP/s in BF16, {format_bytes(gpu.memory_bytes)} "
        f"at {gpu.memory_bytes_per_s / 1e9:,.0f} GB/s"
    )
