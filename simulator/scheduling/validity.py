"""The one check that guards every scheduler, and shares no logic with any."""

from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from numbers import Integral

from simulator.base import limits
from simulator.base.errors import InputError
from simulator.graph import Collective, Computation, Op, calls_made
from simulator.scheduling.resources import Slots, slots_taken
from simulator.scheduling.schedule import Schedule
from simulator.scheduling.stages import Stages, pinned_computations


def check_schedule(schedule: Schedule) -> None:
    """Each op once, after its operands and control predecessors, inside the overlap limits, and
    collectives in the same order on all ranks of a group. Raises InputError otherwise.
    """
    try:
        _check_computations(schedule)
        _check_programs_agree(schedule)
    except InputError as error:
        whose = (
            f'the schedule from "{schedule.scheduler}"' if schedule.scheduler else "the schedule"
        )
        raise InputError(f"{whose} is not valid: {error.problem}") from None


def _check_computations(schedule: Schedule) -> None:
    computations = schedule.graph.computations
    for name in sorted(set(computations).symmetric_difference(schedule.orders), key=str):
        fault = "has no order" if name in computations else "is not in the graph"
        raise InputError(f'the computation "{name}" {fault}.')
    used: dict[str, Slots] = {}
    for name, computation in computations.items():
        order = schedule.orders[name]
        _check_dependencies(computation, _places(computation, order))
        if schedule.slots:
            used[name] = _check_slots(computation, order, schedule.slots, used)


def _places(computation: Computation, order: Sequence[int]) -> list[int]:
    """Where each op stands in the order."""
    ops = computation.ops
    places = [-1] * len(ops)
    for place, position in enumerate(order):
        if (
            type(position) is not int and not isinstance(position, Integral)
        ) or not 0 <= position < len(ops):
            raise InputError(
                f'"{computation.name}" has no op at position {position!r}. '
                f"An order lists the positions 0 to {len(ops) - 1}."
            )
        if places[position] >= 0:
            raise InputError(f'"{ops[position].name}" runs twice in "{computation.name}".')
        places[position] = place
    if len(order) < len(ops):
        raise InputError(f'"{ops[places.index(-1)].name}" never runs in "{computation.name}".')
    return places


def _check_dependencies(computation: Computation, places: list[int]) -> None:
    for op, place in zip(computation.ops, places, strict=True):
        for needed in op.operands + op.after:
            if places[needed] >= place:
                role = "operand" if needed in op.operands else "control predecessor"
                raise InputError(
                    f'"{op.name}" runs before its {role} "{computation.ops[needed].name}" '
                    f'in "{computation.name}".'
                )


def _check_slots(
    computation: Computation, order: Sequence[int], slots: Slots, callees: dict[str, Slots]
) -> Slots:
    most: dict[str, int] = {}
    for resource, count, holders in slots_taken(computation, order, callees):
        if count > slots.get(resource, count):
            names = ", ".join(f'"{computation.ops[position].name}"' for position in holders)
            raise InputError(
                f'{count} async ops are in flight at {names} in "{computation.name}", '
                f"but the limit for {resource} is {slots[resource]}."
            )
        most[resource] = max(most.get(resource, 0), count)
    return most


def _check_programs_agree(schedule: Schedule) -> None:
    """Ranks of one program agree by construction, so only groups that span programs are read.

    Sends and recvs pair up by their channel; the engine reports a deadlock among them.
    """
    graph, stages = schedule.graph, Stages(schedule.graph)
    pinned = pinned_computations(graph)
    spans: set[frozenset[int]] = set()
    for name, computation in graph.computations.items():
        ops = computation.ops if name in pinned else ()
        own = {span for op in ops for span in _spans_of(op, stages)}
        if not own and not any(pinned.intersection(op.calls) for op in ops):
            pinned.discard(name)
        spans |= own
    for span in sorted(spans, key=sorted):
        first, *others = sorted(span)
        for other in others:
            pair = {first, other}
            ours, theirs = (
                _shared_collectives(schedule, graph.programs[i].entry, pair, stages, pinned)
                for i in (first, other)
            )
            for a, b in islice(zip_longest(ours, theirs), limits.MAX_SIMULATED_OPS):
                if a is None or b is None or _identity(a) != _identity(b):
                    here, there = (f'"{op.name}"' if op else "nothing" for op in (a, b))
                    raise InputError(
                        f'where "{graph.programs[first].entry}" starts {here}, '
                        f'"{graph.programs[other].entry}" starts {there}. '
                        "The ranks of a group must start its collectives in the same order."
                    )


def _spans_of(op: Op, stages: Stages) -> frozenset[frozenset[int]]:
    work = op.work
    if stages.waits_for_others(op) and isinstance(work, Collective) and not work.kind.is_pairwise:
        return stages.joined_by(work.groups)
    return frozenset()


def _identity(op: Op) -> object:
    work = op.work
    return (work.kind, work.groups, work.channel) if isinstance(work, Collective) else None


def _shared_collectives(
    schedule: Schedule, name: str, programs: set[int], stages: Stages, pinned: set[str]
) -> Iterator[Op]:
    """The collectives that join these programs, as one of them starts them."""
    ops = schedule.graph.computations[name].ops
    for position in schedule.orders[name]:
        op = ops[position]
        if any(programs <= span for span in _spans_of(op, stages)):
            yield op
        for callee, times in calls_made(op):
            for _ in range(times if callee in pinned else 0):
                inner = _shared_collectives(schedule, callee, programs, stages, pinned)
                if (head := next(inner, None)) is None:
                    break
                yield head
                yield from inner
