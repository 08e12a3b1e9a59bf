"""A Chakra execution trace as a recording.

Most have durations and no start times. One that was converted from PyTorch is run here once, each
stream in the order of its launches, and that run is the span that the graph replays. For a
generated one, dataflow.py finds the order.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from heapq import heapify, heappop, heappush

from simulator.base.errors import InputError
from simulator.base.text import counted
from simulator.formats.traces import values
from simulator.formats.traces.chakra_flaws import flaws_of, is_timed, times_kernels
from simulator.formats.traces.chakra_nodes import (
    BARRIER,
    IS_IDLE,
    KINDS,
    Node,
    NodeType,
    decode_nodes,
)
from simulator.formats.traces.names import collective_kind, communication_in
from simulator.formats.traces.recording import (
    UNKNOWN_WORK,
    Activity,
    Communication,
    HostSync,
    Recording,
    in_launch_order,
)
from simulator.formats.traces.steps import STEP_NAME, from_starts
from simulator.formats.traces.torch_steps import Range, optimizer_ends_us
from simulator.formats.traces.waits import Waits
from simulator.graph import CollectiveKind, HostCopy, Kernel, Matmul
from simulator.graph.recorded import Part

_HOST = "host"
_COMMUNICATION = (NodeType.SEND, NodeType.RECV, NodeType.COLLECTIVE)
_GROUP = re.compile(r'"pg_name": *"([^"]*)"[^{}]{0,400}?"ranks": *(\[[\d, ]*\])')
_WORLD = re.compile(r'"group_size": *(\d{1,9})')
# A tensor is [id, storage, offset, elements, bytes an element, device].
_TENSOR = re.compile(r"\[\d+, (\d{1,20}), (\d{1,20}), (\d{1,20}), (\d), .cuda", re.ASCII)

GroupRanks = Mapping[str, tuple[int, ...]]


def read_chakra(data: bytes, rank: int | None, groups: GroupRanks) -> Recording:
    """`groups` are those of the communicator file beside it, if there is one."""
    nodes = decode_nodes(data)
    if not any(_stream(node) not in (None, _HOST) for node in nodes):
        raise InputError(
            "this trace holds no GPU ops, so there is no step to replay. Link the execution trace "
            "with the profiler's (chakra_trace_link) before converting it."
        )
    setup = "".join(node.values for node in nodes if "process_group:init" in node.name).replace(
        "\\", ""
    )
    groups = {name: values.ranks(ranks) for name, ranks in _GROUP.findall(setup)} | dict(groups)
    # In a trace converted from PyTorch, a control edge only names the op that called this one.
    is_recorded = any(node.number("is_cpu_op") and "rf_id" in node.attributes for node in nodes)
    flaws = flaws_of(nodes, is_recorded)
    nodes = list(_in_dependency_order(nodes, not is_recorded))
    on_gpu = [node for node in nodes if _stream(node) not in (None, _HOST)]
    has_clock = len({node.start_us for node in on_gpu}) > len(on_gpu) / 2 >= 1
    if is_recorded or has_clock:
        run = _Run(nodes, groups, is_recorded, has_clock)
        steps = from_starts(run.step_starts_us)
        recording = Recording(run.activities, run.syncs, rank, steps=steps, has_clock=has_clock)
    else:
        recording = Recording(_dataflow(nodes, groups), [], rank, has_clock=False, is_dataflow=True)
    recording.flaws = flaws
    recording.world_size = max(map(int, _WORLD.findall(setup)), default=None) or None
    if any("0" in str(node.attributes.get("involved_dim", "")) for node in nodes):
        recording.notes.append(
            "Some collectives span only some dimensions of ASTRA-sim's network (`involved_dim`), "
            "which the trace does not describe. They run over their group, or else over all ranks."
        )
    # A host node's time leaves out that of the ops inside it, so it cannot bound a step.
    updates = len(optimizer_ends_us([Range(each.name, at, at) for at, each in enumerate(nodes)]))
    if updates > 1 and len(recording.steps) == 1:
        recording.notes.append(
            f"The trace's one ProfilerStep holds {updates:,} steps of an optimizer, and every time "
            "is for all of them. The profiler's own trace tells them apart."
        )
    needed = {other for each in recording.activities for other in each.needs}
    needed.update(other for sync in recording.syncs for other in sync.awaited)
    collectives = [each for each in recording.activities if each.communicates]
    if is_recorded and collectives and needed.isdisjoint(collectives):
        recording.notes.append(
            f"No op in this trace depends on any of its {counted(len(collectives), 'collective')}, "
            "so only the step's end waits for them. The profiler's own trace shows the waits."
        )
    return recording


def _stream(node: Node) -> str | None:
    """None for a node that takes no time."""
    if not NodeType.MEM_LOAD <= node.type <= NodeType.COLLECTIVE:
        return None
    if node.number("is_cpu_op"):
        return _HOST
    for key in ("stream", "tid"):
        if node.number(key) is not None:
            return f"stream {node.number(key)}"
    if node.type == NodeType.COMP:
        return "kernels"
    if node.type in (NodeType.SEND, NodeType.RECV):
        peer = node.number("comm_dst" if node.type == NodeType.SEND else "comm_src")
        return f"{NodeType(node.type).name.lower()} {peer}"
    return "collectives" if node.type == NodeType.COLLECTIVE else "copies"


def _in_dependency_order(nodes: Sequence[Node], with_control: bool) -> Iterator[Node]:
    """Of those that are ready, the GPU's before the host's, and then the lowest id first.

    Each node's `data_deps` become all the nodes that it waits for.
    """
    by_id = {node.id: node for node in nodes}
    if len(by_id) < len(nodes):
        raise InputError("two nodes have the same id. Convert the trace again.")
    users: dict[int, list[int]] = defaultdict(list)
    for node in nodes:
        listed = node.data_deps + node.ctrl_deps * with_control
        node.data_deps = [
            each for each in dict.fromkeys(listed) if each in by_id and each != node.id
        ]
        for each in node.data_deps:
            users[each].append(node.id)
    missing = {node.id: len(node.data_deps) for node in nodes}
    keys = {node.id: (_stream(node) == _HOST, node.id) for node in nodes}
    ready = [keys[each] for each, count in missing.items() if not count]
    heapify(ready)
    while ready:
        yield by_id[done := heappop(ready)[1]]
        del missing[done]
        for user in users[done]:
            missing[user] -= 1
            if not missing[user]:
                heappush(ready, keys[user])
    if missing:
        name = by_id[min(missing)].name[:60]
        raise InputError(f'the dependencies of "{name}" form a cycle. Convert the trace again.')


def _dataflow(nodes: Sequence[Node], groups: GroupRanks) -> list[Activity]:
    """Each lasts from 0 for its own time, and needs all that its node depends on."""
    has_times, activities = times_kernels(nodes), []
    ends: dict[int, list[Activity]] = {}
    for node in nodes:
        needs = list(dict.fromkeys(a for each in node.data_deps for a in ends[each]))
        if (stream := _stream(node)) is not None:
            activity = Activity(node.name, stream, 0.0, float(node.duration_us), needs=needs)
            if stream == _HOST or node.number(IS_IDLE):
                activity.part = Part.HOST
            else:
                activity.work = _work(node, groups)
                activity.measured = is_timed(node, has_times)
            activities.append(activity)
            needs = [activity]
        ends[node.id] = needs
    return activities


class _Run:
    def __init__(
        self, nodes: Sequence[Node], groups: GroupRanks, is_recorded: bool, has_clock: bool
    ) -> None:
        self.activities: list[Activity] = []
        self.syncs: list[HostSync] = []
        self.step_starts_us: dict[int, float] = {}
        self.has_clock = has_clock
        self._groups = groups
        self._has_times = times_kernels(nodes)
        self._free_us: dict[str, float] = defaultdict(float)
        self._caller: Activity | None = None
        # By storage, the collectives that nothing has waited for yet, with the bytes that they use.
        self._in_flight: dict[str, list[tuple[range, Activity]]] = defaultdict(list)
        # The GPU work that each node ends with.
        ends: dict[int, list[Activity]] = {}
        for node in nodes:
            needs = _latest_of_each_stream([a for each in node.data_deps for a in ends[each]])
            stream = _stream(node)
            if stream == _HOST:
                self._run_on_host(node, needs)
                needs = []
            elif stream is not None:
                needs = [self._run_on_gpu(node, stream, needs, is_recorded)]
            ends[node.id] = needs
        if self.has_clock:
            self._order_by_clock()

    def _run_on_host(self, node: Node, awaited: list[Activity]) -> None:
        if awaited and not self.has_clock:
            self.syncs.append(HostSync(self._free_us[_HOST], awaited))
        ends_us = [self._free_us[_HOST], *(each.end_us for each in awaited)]
        if step := STEP_NAME.match(node.name):
            self.step_starts_us[int(step[1])] = node.start_us if self.has_clock else max(ends_us)
        self._free_us[_HOST] = max(ends_us) + node.duration_us

    def _run_on_gpu(
        self, node: Node, stream: str, needs: list[Activity], is_recorded: bool
    ) -> Activity:
        work = _work(node, self._groups)
        communicates = isinstance(work, Communication)
        # PyTorch makes every collective wait for its caller's stream, and Chakra omits that edge.
        if is_recorded and communicates and self._caller and not self.has_clock:
            needs = _latest_of_each_stream([*needs, self._caller])
        if is_recorded and not communicates:
            needs = _latest_of_each_stream([*needs, *self._collectives_under(node)])
        launch_us = self._free_us[_HOST]
        start_us = max(launch_us, self._free_us[stream], *(each.end_us for each in needs))
        measured = is_recorded or is_timed(node, self._has_times)
        end_us = self._free_us[stream] = start_us + (node.duration_us if measured else 10.0)
        activity = Activity(node.name, stream, start_us, end_us, work, measured=measured)
        activity.needs = [each for each in needs if each.stream != stream]
        if self.has_clock:
            activity.start_us = float(node.start_us)
            activity.end_us = activity.start_us + node.duration_us
        else:
            activity.launch_us = activity.launched_us = launch_us
        self._caller = self._caller if communicates else activity
        for storage, extent in _tensors(node) if communicates else ():
            self._in_flight[storage].append((extent, activity))
        self.activities.append(activity)
        return activity

    def _collectives_under(self, node: Node) -> Iterator[Activity]:
        """Chakra also omits the wait for a collective. It is due when its memory is next used."""
        for storage, ours in _tensors(node) if self._in_flight else ():
            for entry in list(self._in_flight.get(storage, ())):
                theirs, collective = entry
                if ours.start < theirs.stop and theirs.start < ours.stop:
                    self._in_flight[storage].remove(entry)
                    yield collective

    def _order_by_clock(self) -> None:
        self.activities = in_launch_order(self.activities)
        earlier: set[Activity] = set()
        for each in self.activities:
            each.needs = [a for a in each.needs if a in earlier and a.end_us <= each.start_us + 1]
            earlier.add(each)
        Waits(self.activities).link_streams(())


def _tensors(node: Node) -> Iterator[tuple[str, range]]:
    for storage, *numbers in _TENSOR.findall(node.values):
        offset, elements, width = map(int, numbers)
        yield storage, range(offset * width, (offset + elements) * width)


def _latest_of_each_stream(activities: list[Activity]) -> list[Activity]:
    return list({a.stream: a for a in sorted(activities, key=lambda each: each.end_us)}.values())


def _work(node: Node, groups: GroupRanks) -> Kernel | Matmul | HostCopy | Communication:
    size_bytes, flops = node.number("tensor_size") or 0, node.number("num_ops")
    if node.type in _COMMUNICATION:
        return _communication(node, groups)
    if node.type != NodeType.COMP:
        return HostCopy(size_bytes, to_host=node.type == NodeType.MEM_STORE)
    if flops and flops > 16 * size_bytes:
        side = max(round((flops / 2) ** (1 / 3)), 1)
        return Matmul(side, side, side)
    if size_bytes:
        return Kernel(size_bytes // 2, size_bytes - size_bytes // 2, flops or 0)
    return communication_in(node.name) or UNKNOWN_WORK


def _communication(node: Node, groups: GroupRanks) -> Communication:
    size_bytes, group = node.number("comm_size"), str(node.attributes.get("pg_name", ""))
    if node.type == NodeType.COLLECTIVE:
        number = node.number("comm_type")
        kind = KINDS.get(-1 if number is None else number) or collective_kind(node.name)
        kind = CollectiveKind.ALL_REDUCE if kind is None else kind
        size_bytes = 0 if number == BARRIER else size_bytes
        return Communication(kind, size_bytes, groups.get(group, ()), group)
    sends = node.type == NodeType.SEND
    kind = CollectiveKind.SEND if sends else CollectiveKind.RECV
    peer, tag = node.number("comm_dst" if sends else "comm_src"), node.number("comm_tag")
    if peer is None:
        return Communication(CollectiveKind.PERMUTE, size_bytes, groups.get(group, ()), group)
    return Communication(kind, size_bytes, group=f"tag {tag or 0}", peer=peer)
