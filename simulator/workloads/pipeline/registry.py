"""The pipeline schedules by name, and what each asks of a job."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from inspect import signature

from simulator.base.errors import InputError, unknown
from simulator.workloads.pipeline.actions import Action, PipelineSchedule, parse_actions
from simulator.workloads.pipeline.dualpipe import dualpipe, dualpipe_v
from simulator.workloads.pipeline.gpipe import gpipe
from simulator.workloads.pipeline.one_f_one_b import joined_one_f_one_b, one_f_one_b
from simulator.workloads.pipeline.zero_bubble import zb_1p, zb_2p, zb_v

# As a PipelineSchedule, but it gives text, such as "0F0 0B0", or a list of such texts.
UsersSchedule = Callable[[int, int, int, int], str | Iterable[str]]


@dataclass(frozen=True)
class Scheme:
    actions: PipelineSchedule
    # The chunks on each rank, unless `interleave` sets them.
    chunks: int | None = None
    # Its form under `overlap.ep`, if that is another.
    joined: PipelineSchedule | None = None
    # It exists to hide all-to-alls, and needs two microbatches for each rank.
    is_dual: bool = False
    # Each stage is on two ranks, equally far from the two ends.
    is_mirrored: bool = False
    # The optimizer's step is checked afterwards, so a rank begins the next without the others.
    overlaps_steps: bool = False
    # Its stages lie round-robin on the ranks, and a backward pass is one action.
    is_looped: bool = False

    def schedule(self, joins: bool) -> PipelineSchedule:
        return (self.joined or self.actions) if joins else _apart(self.actions, self.is_looped)


SCHEDULES = {
    "1f1b": Scheme(one_f_one_b, joined=joined_one_f_one_b, is_looped=True),
    "gpipe": Scheme(gpipe, is_looped=True),
    "zb-1p": Scheme(zb_1p, 1),
    "zb-2p": Scheme(zb_2p, 1, overlaps_steps=True),
    "zb-v": Scheme(zb_v, 2, overlaps_steps=True),
    "dualpipe": Scheme(dualpipe, 1, is_dual=True, is_mirrored=True),
    "dualpipe-v": Scheme(dualpipe_v, 2, is_dual=True),
}
_registered: dict[str, UsersSchedule] = {}


def register_pipeline_schedule(name: str, schedule: UsersSchedule) -> None:
    """`schedule(rank, ranks, chunks, microbatches)` gives that rank's actions, as "0F0 0B0"."""
    if not (isinstance(name, str) and name) or name.lower() in SCHEDULES:
        raise InputError(f'"{name}" is a built-in pipeline schedule, or no name. Choose another.')
    try:
        signature(schedule).bind(0, 1, 1, 1)
    except (TypeError, ValueError):
        problem = f'"{name}" must be a function of rank, ranks, chunks and microbatches.'
        raise InputError(problem) from None
    _registered[name] = schedule


def registered_plugins() -> dict[str, UsersSchedule]:
    return dict(_registered)


def checked_name(name: object) -> str:
    if isinstance(name, str) and name in _registered:
        return name
    plain = str(name).strip().lower().replace("_", "-")
    if plain not in SCHEDULES:
        raise InputError(unknown("pipeline schedule", name, [*SCHEDULES, *_registered]))
    return plain


def scheme_named(name: str) -> Scheme:
    return SCHEDULES.get(name) or Scheme(_from_text(_registered[name]))


def scheme_of_lists(lists: Sequence[str]) -> Scheme:
    return Scheme(_from_text(lambda rank, *_: lists[rank]))


def _from_text(schedule: UsersSchedule) -> PipelineSchedule:
    def actions(*shape: int) -> Iterable[Action]:
        given = schedule(*shape)
        is_list = isinstance(given, Iterable) and not isinstance(given, str)
        return parse_actions(" ".join(map(str, given)) if is_list else str(given))

    return actions


@lru_cache(maxsize=64)
def _apart(schedule: PipelineSchedule, is_apart: bool) -> PipelineSchedule:
    def actions(*shape: int) -> Iterator[Action]:
        return (each._replace(joins_next=False) for each in schedule(*shape))

    return schedule if is_apart else actions
