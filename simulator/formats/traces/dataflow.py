"""The order in which generated traces run: a node begins once its dependencies are met.

All ranks run here together, as in ASTRA-sim. A stream runs one node at a time, the first of those
that are ready. A collective waits for its whole group. A send is buffered, so only its recv waits:

    rank 0   |send to 1|recv from 1|add     |
    rank 1   |send to 0|recv from 0|add     |

Only the order is kept. For that, a node without a time is priced from the data sheet.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush

from simulator.base.errors import InputError
from simulator.base.text import counted, some_of
from simulator.base.units import format_bytes
from simulator.formats.traces.ranks import Line, collective_of, complete_lines
from simulator.formats.traces.recording import Activity, Communication, Recording
from simulator.graph import CollectiveKind, HostCopy, Matmul
from simulator.hardware.cluster import Cluster

# The share of a peak rate that large ops reach, and the time of the smallest.
_EFFICIENCY = 0.7
_LEAST_US = 2.0


def run_dataflow(recordings: Sequence[Recording], cluster: Cluster) -> list[str]:
    """Give each activity its place and its times. Returns what to tell."""
    is_joined = len(recordings) > 1
    notes = _infer_groups(recordings) if is_joined else []
    lines = complete_lines(recordings) if is_joined else []
    met = {each for line in lines for its in line.values() for each in its}
    for recording in recordings:
        for each in recording.activities:
            if is_joined and each.communicates and not each.measured and each not in met:
                raise InputError(
                    f'"{each.name[:60]}" of rank {recording.rank} has no time, and the other ranks '
                    "do not hold as many nodes to meet it. Check its peer, tag and group."
                )
            if not each.measured:
                each.end_us = _rough_us(each, recording.rank or 0, cluster)
    for recording, order in zip(recordings, _Run(recordings, lines).orders, strict=True):
        places = {each: place for place, each in enumerate(order)}
        for each in order:
            latest = {other.stream: other for other in sorted(each.needs, key=places.__getitem__)}
            each.needs = [other for other in latest.values() if other.stream != each.stream]
        recording.activities = order
    return notes + (_agree_on_sizes(recordings) if is_joined else [])


def _agree_on_sizes(recordings: Sequence[Recording]) -> list[str]:
    """Nodes that meet end together, so the largest of their sizes sets the time."""
    disputed: dict[str, None] = {}
    for line in complete_lines(recordings):
        for met in zip(*line.values(), strict=True):
            said = {each: each.work for each in met if isinstance(each.work, Communication)}
            sizes = {work.input_bytes for work in said.values() if work.input_bytes is not None}
            for each, work in said.items():
                each.work = work._replace(input_bytes=max(sizes, default=None))
            if len(sizes) > 1:
                least, most = format_bytes(min(sizes)), format_bytes(max(sizes))
                disputed[f'"{met[0].name[:60]}" ({least} to {most})'] = None
    if not disputed:
        return []
    return [f"Where ranks disagree on a size, the largest counts: {some_of(list(disputed))}."]


def _infer_groups(recordings: Sequence[Recording]) -> list[str]:
    """A group that no file lists is made of the ranks that use it."""
    unlisted = [
        (rank, each, said)
        for rank, recording in enumerate(recordings)
        for each in recording.activities
        if isinstance(said := each.work, Communication) and said.peer is None and not said.ranks
    ]
    users: dict[str, dict[int, None]] = defaultdict(dict)
    for rank, _, said in unlisted:
        users[said.group][rank] = None
    groups = {n: tuple(its) for n, its in users.items() if n and len(its) < len(recordings)}
    for _, each, said in unlisted:
        each.work = said._replace(ranks=groups.get(said.group, ()))
    return [
        f"No communicator file lists {counted(len(groups), 'group')} ({some_of(list(groups))}), "
        "so each is taken to be the ranks that use it."
    ] * bool(groups)


def _rough_us(activity: Activity, rank: int, cluster: Cluster) -> float:
    work, gpu = activity.work, cluster.gpu
    if isinstance(work, Communication):
        collective = collective_of(work, rank, cluster.devices)
        link, passes = cluster.slowest_link(collective.groups), 1.0
        if not work.kind.is_pairwise:
            passes = (1 - 1 / collective.group_size) * (1 + (work.kind == "all-reduce"))
        return link.latency_us + passes * link.transfer_us(collective.buffer_bytes) / _EFFICIENCY
    if isinstance(work, HostCopy):
        peak_us = cluster.host_link.transfer_us(work.size_bytes)
    elif isinstance(work, Matmul):
        peak_us = work.flops / gpu.bf16_tflops / 1e6
    else:
        peak_us = work.moved_bytes / gpu.memory_bytes_per_s * 1e6
    return _LEAST_US + peak_us / _EFFICIENCY


@dataclass(eq=False, slots=True)
class _Stream:
    free_us: float = 0.0
    ready: list[tuple[int, "_Node"]] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class _Node:
    activity: Activity
    rank: int
    place: int
    stream: _Stream
    time_us: float
    unmet: int
    users: list["_Node"] = field(default_factory=list)
    end_us: float = 0.0
    # For each rank that it meets, the nodes which wait there, oldest first.
    queues: dict[int, deque["_Node"]] | None = None

    @property
    def sends(self) -> bool:
        return getattr(self.activity.work, "kind", None) is CollectiveKind.SEND


class _Run:
    """`orders` holds each rank's activities in the order in which they took their streams."""

    def __init__(self, recordings: Sequence[Recording], lines: Sequence[Line]) -> None:
        self.orders: list[list[Activity]] = [[] for _ in recordings]
        self._now_us = 0.0
        self._ends: list[tuple[float, int, int, _Node]] = []
        self._touched: dict[_Stream, None] = {}
        nodes = _nodes(recordings, lines)
        ready = [node for node in nodes.values() if not node.unmet]
        while ready or self._touched or self._ends:
            for node in sorted(ready, key=lambda each: each.place):
                self._offer(node)
            self._fill_streams()
            ready = self._next_ends()
        if sum(map(len, self.orders)) < len(nodes):
            raise _deadlock(list(nodes.values()), {a for order in self.orders for a in order})

    def _offer(self, node: _Node) -> None:
        if node.queues is None or node.sends:
            heappush(node.stream.ready, (node.place, node))
            self._touched[node.stream] = None
        else:
            self._meet(node, node.queues)

    def _fill_streams(self) -> None:
        for stream in self._touched:
            if stream.ready and stream.free_us <= self._now_us:
                node = heappop(stream.ready)[1]
                self._begin(node, self._now_us, self._now_us + node.time_us)
                if node.queues:
                    self._meet(node, node.queues)
        self._touched = {}

    def _meet(self, node: _Node, queues: dict[int, deque[_Node]]) -> None:
        queues[node.rank].append(node)
        if not all(queues.values()):
            return
        met = [queue.popleft() for queue in queues.values()]
        waiting = [each for each in met if not each.sends]
        start_us = max(self._now_us, *(each.stream.free_us for each in waiting))
        sent_us = [max(each.end_us, start_us) for each in met if each.sends]
        end_us = min(sent_us or [start_us + each.time_us for each in met])
        for each in waiting:
            self._begin(each, start_us, end_us)

    def _begin(self, node: _Node, start_us: float, end_us: float) -> None:
        node.activity.start_us, node.activity.end_us = start_us, start_us + node.time_us
        node.end_us = node.stream.free_us = end_us
        order = self.orders[node.rank]
        order.append(node.activity)
        heappush(self._ends, (end_us, node.rank, len(order), node))

    def _next_ends(self) -> list[_Node]:
        """Move on to the next moment at which nodes end. Returns those that this makes ready."""
        ready = []
        self._now_us = self._ends[0][0] if self._ends else self._now_us
        while self._ends and self._ends[0][0] == self._now_us:
            node = heappop(self._ends)[-1]
            self._touched[node.stream] = None
            for user in node.users:
                user.unmet -= 1
                ready += [user] * (not user.unmet)
        return ready


def _nodes(recordings: Sequence[Recording], lines: Sequence[Line]) -> dict[Activity, _Node]:
    nodes: dict[Activity, _Node] = {}
    for rank, recording in enumerate(recordings):
        streams: dict[str, _Stream] = defaultdict(_Stream)
        for place, each in enumerate(recording.activities):
            node = _Node(each, rank, place, streams[each.stream], each.time_us, len(each.needs))
            nodes[each] = node
            for other in each.needs:
                nodes[other].users.append(node)
    for line in lines:
        # Collectives that are ready at once are told apart by their sizes, if the ranks agree.
        first, *others = (Counter(map(_size, its)) for its in line.values())
        by_size = all(each == first for each in others)
        queues: dict[Hashable, dict[int, deque[_Node]]] = {}
        for each in (each for its in line.values() for each in its):
            if (key := by_size and _size(each)) not in queues:
                queues[key] = {rank: deque() for rank in line}
            nodes[each].queues = queues[key]
    return nodes


def _size(activity: Activity) -> int | None:
    said = activity.work
    return said.input_bytes if isinstance(said, Communication) and said.peer is None else None


def _deadlock(nodes: Sequence[_Node], begun: set[Activity]) -> InputError:
    stuck = {n.rank: n for n in reversed(nodes) if not n.unmet and n.activity not in begun}
    waits = [f'rank {rank} waits in "{stuck[rank].activity.name[:60]}"' for rank in sorted(stuck)]
    return InputError(
        f"deadlock: {some_of(waits, 8)}. What each waits for depends on one of the others."
    )
