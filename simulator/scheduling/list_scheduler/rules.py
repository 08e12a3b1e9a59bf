"""Which of two ops the walk picks first: the first rule that tells them apart decides.

The walk runs backwards, so to be picked first is to run later. A rule returns a positive number
for `a`, a negative one for `b`, and 0 if it is silent.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum

from simulator.scheduling.list_scheduler.state import State

Rule = Callable[[State, int, int], float]


class Memory(IntEnum):
    AMPLE = 0  # live bytes are at most half of the limit
    SCARCE = 1
    EXHAUSTED = 2  # they have reached it


def forced(state: State, a: int, b: int) -> float:
    """An op forced early; then one not forced to wait; then the lower delay priority."""
    x, y = state.nodes.roles[a], state.nodes.roles[b]
    return (
        x.forced_early - y.forced_early
        or y.forced_to_wait - x.forced_to_wait
        or y.delay_priority - x.delay_priority
    )


def decrease_memory_over_limit(state: State, a: int, b: int) -> float:
    return state.memory_change(b)[0] - state.memory_change(a)[0]


def memory_peak_over_limit(state: State, a: int, b: int) -> float:
    """The op whose operands still fit."""
    room = state.limit_bytes - state.pressure.live_bytes
    return (state.memory_change(a)[1] <= room) - (state.memory_change(b)[1] <= room)


def start_early(state: State, a: int, b: int) -> float:
    """Anything rather than a start that is not blocking; of two such, the deeper."""
    x, y = state.nodes.roles[a], state.nodes.roles[b]
    if x.takes or y.takes:
        return 0
    a_can_wait = bool(x.gives_back) and not state.is_blocking(a)
    b_can_wait = bool(y.gives_back) and not state.is_blocking(b)
    if a_can_wait and b_can_wait:
        return state.nodes.path_lengths[a] - state.nodes.path_lengths[b]
    return b_can_wait - a_can_wait


def delay_move_to_host(state: State, a: int, b: int) -> float:
    """An offload runs early, so that its buffer is freed early."""
    return state.nodes.roles[b].writes_to_host - state.nodes.roles[a].writes_to_host


def schedule_done(state: State, a: int, b: int) -> float:
    """A done runs as late as it can, which opens the window that hides its transfer."""
    return bool(state.nodes.roles[a].takes) - bool(state.nodes.roles[b].takes)


def delay_done_of_forced_start(state: State, a: int, b: int) -> float:
    x, y = state.nodes.roles[a], state.nodes.roles[b]
    return y.start_waits - x.start_waits if x.opcode == y.opcode else 0


def less_stall(state: State, a: int, b: int) -> float:
    a_stall, b_stall = state.ready_times[a] - state.clock, state.ready_times[b] - state.clock
    return (b_stall if b_stall > 0 else 0) - (a_stall if a_stall > 0 else 0)


def start_at_zero_depth(state: State, a: int, b: int) -> float:
    """A start that no transfer precedes can rise to the top, unless a done needs its slot."""
    roles, depths = state.nodes.roles, state.nodes.depths
    a_can_rise = not depths[a] and bool(roles[a].gives_back) and not state.is_blocking(a)
    b_can_rise = not depths[b] and bool(roles[b].gives_back) and not state.is_blocking(b)
    return b_can_rise - a_can_rise


def free_backed_up_resource(state: State, a: int, b: int) -> float:
    return state.is_blocking(a) - state.is_blocking(b)


def async_depth(state: State, a: int, b: int) -> float:
    """The op with more transfer time above it, so that those transfers come into reach."""
    return state.nodes.depths[a] - state.nodes.depths[b]


def avoid_waste(state: State, a: int, b: int) -> float:
    """The op whose cost fits the gap best, unless it is a start. This is not transitive."""
    if state.gap is None:
        return 0
    costs = state.nodes.costs
    nearer = abs(state.gap - costs[b]) - abs(state.gap - costs[a])
    return 0 if state.nodes.roles[a if nearer > 0 else b].gives_back else nearer


def unlock_done(state: State, a: int, b: int) -> float:
    return state.nodes.unlocks_done[a] - state.nodes.unlocks_done[b]


def creates_more_ready_nodes(state: State, a: int, b: int) -> float:
    return state.would_release[a] - state.would_release[b]


def decrease_memory(state: State, a: int, b: int) -> float:
    return (state.memory_change(a)[0] < 0) - (state.memory_change(b)[0] < 0)


def done_data_dependency(state: State, a: int, b: int) -> float:
    """Of two copies, the one whose data is made later ends later."""
    nodes = state.nodes
    if not (nodes.roles[a].follows_data and nodes.roles[b].follows_data):
        return 0
    return nodes.feeds(b, a) - nodes.feeds(a, b)


def original_order(state: State, a: int, b: int) -> float:
    return a - b


RULES: tuple[Rule, ...] = (
    forced,
    decrease_memory_over_limit,
    memory_peak_over_limit,
    start_early,
    delay_move_to_host,
    schedule_done,
    delay_done_of_forced_start,
    less_stall,
    start_at_zero_depth,
    free_backed_up_resource,
    async_depth,
    avoid_waste,
    unlock_done,
    creates_more_ready_nodes,
    decrease_memory,
    done_data_dependency,
    original_order,
)


def rules_in_force(state: State, memory: Memory, starts_early: bool) -> list[Rule]:
    """RULES without those that the settings, the memory or the computation leave silent."""
    roles = set(state.nodes.roles)
    applies: dict[Rule, bool] = {
        forced: any(
            role.forced_early or role.forced_to_wait or role.delay_priority for role in roles
        ),
        decrease_memory_over_limit: memory is Memory.EXHAUSTED,
        memory_peak_over_limit: memory is not Memory.AMPLE,
        start_early: starts_early,
        delay_move_to_host: any(role.writes_to_host for role in roles),
        delay_done_of_forced_start: any(role.start_waits for role in roles),
        decrease_memory: memory is not Memory.AMPLE,
        done_data_dependency: any(role.follows_data for role in roles),
    }
    return [rule for rule in RULES if applies.get(rule, True)]


def choose(rules: Sequence[Rule], state: State, ops: Sequence[int]) -> int:
    """What survives one pass over `ops`, each against the best so far."""
    best = ops[0]
    for op in ops[1:]:
        for rule in rules:
            if verdict := rule(state, op, best):
                if verdict > 0:
                    best = op
                break
    return best


def deciding_rule(rules: Sequence[Rule], state: State, winner: int, ops: Sequence[int]) -> Rule:
    """The rule that tells the winner from its closest rival."""
    firsts = (
        next(number for number, rule in enumerate(rules) if rule(state, winner, rival))
        for rival in ops
        if rival != winner
    )
    return rules[max(firsts)]
