"""A scenario's `plan` section.

plan: {headroom: 10%, tp: [4, 8], recompute: selective}
"""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from simulator.base.spec import Count, Spec
from simulator.workloads.pipeline.registry import checked_name


def _listed(value: Any) -> Any:
    """One value, a list, or items with commas between them, as `--set` gives them."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return value if isinstance(value, list | tuple) else [value]


def _share(value: Any) -> Any:
    is_percent = isinstance(value, str) and value.strip().endswith("%")
    return float(value.strip()[:-1]) / 100 if is_percent else value


_SOME = Field(min_length=1, max_length=1024)
Counts = Annotated[tuple[Count, ...], _SOME, BeforeValidator(_listed)]
Stages = Annotated[tuple[Annotated[int, Field(ge=0, le=3)], ...], _SOME, BeforeValidator(_listed)]
Names = Annotated[tuple[str, ...], _SOME, BeforeValidator(_listed)]
_Schedule = Annotated[str, BeforeValidator(checked_name)]
Schedules = Annotated[tuple[_Schedule, ...], _SOME, BeforeValidator(_listed)]
Flags = Annotated[tuple[bool, ...], _SOME, BeforeValidator(_listed)]


class PlanSettings(Spec):
    # The share of a GPU's memory that a plan must leave free, such as 10%.
    headroom: Annotated[float, Field(ge=0, lt=1), BeforeValidator(_share)] | None = None
    # How many plans to rank.
    top: Count = Field(5, le=1000)
    # Simulate every plan that its bounds do not rule out, however long that takes.
    exhaustive: bool = False

    # A value holds a choice fixed, and a list gives the values to try. So for those below.
    pp: Counts | None = None
    dp: Counts | None = None
    fsdp: Counts | None = None
    ep: Counts | None = None
    cp: Counts | None = None
    tp: Counts | None = None
    micro_batch: Counts | None = None
    schedule: Schedules | None = None
    overlap_ep: Flags | None = None
    interleave: Counts | None = None
    recompute: Names | None = None
    zero_stage: Stages | None = None
    max_step_tokens: Counts | None = None
    two_batch_overlap: Flags | None = None

    @property
    def pinned(self) -> dict[str, tuple[Any, ...]]:
        return {
            key: tuple(dict.fromkeys(values)) for key, values in self if isinstance(values, tuple)
        }
