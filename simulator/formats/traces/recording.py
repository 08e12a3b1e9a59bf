"""What one rank's trace says, whichever format it came in. Times are in µs on its own clock."""

from dataclasses import dataclass, field
from typing import NamedTuple

from simulator.graph import CollectiveKind, HostCopy, Kernel, Matmul
from simulator.graph.recorded import Part

UNKNOWN_WORK = Kernel(opaque=True)


class Communication(NamedTuple):
    kind: CollectiveKind
    # As nccl-tests counts it, but an all-gather's is one shard. None if the trace does not tell.
    input_bytes: int | None = None
    # The group that holds this rank, with the framework's name for it. Empty for all ranks.
    ranks: tuple[int, ...] = ()
    group: str = ""
    # The other end of a send or a recv.
    peer: int | None = None
    backend: str = ""

    @property
    def is_one_way(self) -> bool:
        return self.kind in (CollectiveKind.SEND, CollectiveKind.RECV)


@dataclass(eq=False, slots=True)
class Activity:
    """One kernel or copy on a GPU stream."""

    name: str
    stream: str
    start_us: float
    end_us: float
    work: Kernel | Matmul | HostCopy | Communication = UNKNOWN_WORK
    label: str = ""
    # When the host's call to launch it began and returned, if that was recorded.
    launch_us: float | None = None
    launched_us: float | None = None
    # What it waits for on other streams.
    needs: list["Activity"] = field(default_factory=list)
    # False if the trace gives its work but no time, so that a cost model has to.
    measured: bool = True
    # What its time counts as, unless its work is a collective.
    part: Part = Part.COMPUTE
    # Of a collective's time, what it ran on for after the first of its ranks had ended.
    tail_us: float = 0.0

    @property
    def time_us(self) -> float:
        return self.end_us - self.start_us

    @property
    def issued_us(self) -> float:
        return self.start_us if self.launch_us is None else self.launch_us

    @property
    def communicates(self) -> bool:
        return isinstance(self.work, Communication)


class HostSync(NamedTuple):
    """From `start_us`, the host waits for the GPU."""

    start_us: float
    awaited: list[Activity]


class Device(NamedTuple):
    name: str = ""
    sms: int = 0
    memory_bytes: int = 0
    # The GPUs that the process could see.
    visible: int = 0


@dataclass
class Recording:
    # In the order of their launches. Each needs only earlier ones.
    activities: list[Activity]
    syncs: list[HostSync] = field(default_factory=list)
    rank: int | None = None
    world_size: int | None = None
    device: Device = field(default_factory=Device)
    # When each step began and ended, by its number.
    steps: dict[int, tuple[float, float]] = field(default_factory=dict)
    # False if the times are worked out from durations, and so hold no wait for other ranks.
    has_clock: bool = True
    notes: list[str] = field(default_factory=list)
    # The GPUs that it shows at work, of a job that may have more.
    gpus_seen: int = 1
    # A generated graph: its `needs` are all that holds an op back, and its times are yet to come.
    is_dataflow: bool = False
    # What told its steps, where nothing marked them as such.
    step_sign: str = ""
    # The names of the ops that each warning is about. All ranks' are told together.
    flaws: dict[str, list[str]] = field(default_factory=dict)

    def keep_step(self, step: int) -> None:
        start_us, end_us = self.steps[step]
        self.activities = [each for each in self.activities if start_us <= each.issued_us < end_us]
        kept = set(self.activities)
        for each in self.activities:
            each.needs = [other for other in each.needs if other in kept]
        self.syncs = [
            HostSync(sync.start_us, awaited)
            for sync in self.syncs
            if sync.start_us < end_us and (awaited := [a for a in sync.awaited if a in kept])
        ]

    def shift(self, by_us: float) -> None:
        for each in self.activities:
            each.start_us += by_us
            each.end_us += by_us
            if each.launch_us is not None and each.launched_us is not None:
                each.launch_us += by_us
                each.launched_us += by_us
        self.syncs = [HostSync(sync.start_us + by_us, sync.awaited) for sync in self.syncs]


def in_launch_order(activities: list[Activity]) -> list[Activity]:
    """Sorted, and mended where clocks contradict the order in which a stream runs its work.

    Those that were launched at the same time keep their given order, if their streams allow it.
    """
    by_start = sorted(activities, key=lambda each: (each.start_us, each.issued_us))
    free_us: dict[str, float] = {}
    for each in by_start:
        # A kernel may begin during the last moments of the one before it.
        each.start_us = max(each.start_us, free_us.get(each.stream, each.start_us))
        each.end_us = free_us[each.stream] = max(each.end_us, each.start_us)
    keys = {each: (each.issued_us, place) for place, each in enumerate(activities)}
    next_keys: dict[str, tuple[float, int]] = {}
    for each in reversed(by_start):
        issued_us, place = keys[each]
        key = min(issued_us, each.start_us), place
        keys[each] = next_keys[each.stream] = min(key, next_keys.get(each.stream, key))
        if each.issued_us > keys[each][0]:
            each.launch_us = each.launched_us = keys[each][0]
    return sorted(by_start, key=keys.__getitem__)


def main_stream(activities: list[Activity]) -> str | None:
    """The stream that computes for longest."""
    busy_us: dict[str, float] = {}
    for each in activities:
        if each.part is Part.COMPUTE and not each.communicates:
            busy_us[each.stream] = busy_us.get(each.stream, 0.0) + each.time_us
    return max(busy_us, key=busy_us.__getitem__, default=None)
