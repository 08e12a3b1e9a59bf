"""What each computation may use, so that its callers' present orders stay inside the limits."""

from typing import NamedTuple

from simulator.scheduling.memory import lifetimes_of
from simulator.scheduling.resources import Slots, slots_needed, slots_taken, slots_used
from simulator.scheduling.schedule import Schedule


class Allowance(NamedTuple):
    most_bytes: float
    slots: Slots


def allowances(schedule: Schedule, limits: Slots) -> dict[str, Allowance]:
    """Where the schedule is already over a limit, it may stay where it is."""
    graph, lifetimes = schedule.graph, lifetimes_of(schedule)
    peaks: dict[str, int] = {}
    for name, each in lifetimes.items():
        peaks[name] = max(each.temporary_bytes(peaks))
    used = slots_used(graph, schedule.orders)
    limit_bytes = schedule.memory_limit_bytes or 0
    found: dict[str, Allowance] = {}
    for name in reversed(list(graph.computations)):
        most_bytes, slots = found.get(name, (limit_bytes, limits))
        slots = {
            resource: max(count, used[name].get(resource, 0)) for resource, count in slots.items()
        }
        found[name] = own = Allowance(max(most_bytes, peaks[name]), slots)
        computation, order, each = graph.computations[name], schedule.orders[name], lifetimes[name]
        if not computation.callers:
            continue
        held = {
            (holders[-1], resource): count
            - slots_needed(computation.ops[holders[-1]], used)[resource]
            for resource, count, holders in slots_taken(computation, order, used)
            if computation.ops[holders[-1]].calls
        }
        live = each.temporary_bytes(dict.fromkeys(peaks, 0))
        for place, position in enumerate(order):
            for callee in computation.ops[position].calls:
                most_bytes, slots = found.get(callee, own)
                found[callee] = Allowance(
                    min(most_bytes, own.most_bytes - live[place]),
                    {
                        r: min(n, own.slots[r] - held.get((position, r), 0))
                        for r, n in slots.items()
                    },
                )
    return found
