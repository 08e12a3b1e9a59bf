"""A scenario's `scheduler` key.

scheduler: search
scheduler: {name: lhs, overlap_limit: 2, memory_limit: 20 GiB, synchronous: [all-reduce]}
"""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from simulator.base.spec import Bytes, Count, Microseconds, NameOrPath, Spec
from simulator.graph import CollectiveKind

# Each is the function of its name in the module of its name, imported when it is first used.
BUILT_IN = {
    "sync": "no overlap: each done follows its start",
    "as-given": "the order in the file, for modules that XLA has scheduled",
    "lhs": "XLA's latency-hiding list scheduler, under memory and overlap limits",
    "search": "starts from lhs and improves it within a budget, inside the same limits",
    "optimal": "the best order of a small graph, from an exact solver",
}


def _listed(value: Any) -> Any:
    """Items with commas between them, as `--set` gives them, stand for a list."""
    if not isinstance(value, str):
        return value
    return [item.strip() for item in value.split(",") if item.strip()]


class SchedulerSettings(Spec):
    """The defaults are XLA's."""

    # None leaves the choice to the command: `lhs`, or `as-given` for a final module.
    name: str | None = None
    # The collectives, and the copies or kernels on other streams, in flight at once.
    overlap_limit: Count = 1
    async_compute_limit: Count = 2
    # The same for the collectives that a module marks as staying in one NVLink domain.
    scale_up_overlap_limit: Count = 1
    # The per cent of the memory left for temporaries that the scheduler aims to stay in.
    memory_slop: Count = 95
    # A limit on temporaries, in place of the one that follows from the GPU and the slop.
    memory_limit_bytes: Bytes | None = Field(default=None, alias="memory_limit")
    # Collectives of these kinds hold the compute stream until they end.
    synchronous: Annotated[tuple[CollectiveKind, ...], BeforeValidator(_listed)] = ()
    start_early: bool = False
    # The budget of `search`. A time, unlike a count, gives results that may not repeat.
    iterations: Count | None = None
    time_limit_us: Microseconds | None = Field(default=None, alias="time_limit")
    seed: int = Field(default=0, ge=0)
    # Further cost models that `search` schedules against, beside the estimator.
    robust: Annotated[tuple[NameOrPath, ...], BeforeValidator(_listed)] = ()
    # A plugin's own, which its function takes as keywords. They may also stand beside `name`.
    parameters: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def expand(cls, data: Any) -> Any:
        if not isinstance(data, dict) or str(data.get("name") or "lhs") in BUILT_IN:
            return {"name": data} if isinstance(data, str) else data
        known = {*cls.model_fields, *(field.alias for field in cls.model_fields.values())}
        own, given = {key: data[key] for key in data.keys() - known}, data.get("parameters") or {}
        if not (own and isinstance(given, dict)):
            return data
        return {key: data[key] for key in data.keys() & known} | {"parameters": given | own}
