"""Who waited for whom. A profile lists the calls that wait, but by default not what for.

A dependency is taken only if the recorded times allow it, so it never delays the replay. It
begins to matter when a what-if makes its op end later.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from simulator.formats.traces.recording import Activity, HostSync, main_stream

# Timestamps are rounded, and those of the host and the GPU differ a little.
TOLERANCE_US = 2.0
# A kernel on an idle stream starts within this long of its launch, or of the event it waits for.
_LAUNCH_US = 30.0
_WAKE_US = 15.0
# After a long wait it may be later, by a share of that wait.
_LATE_WAKE_US, _LATE_SHARE = 100.0, 0.05
# A blocked call returns within this long of the end of what it waits for.
_RETURN_US = 50.0


class Call(NamedTuple):
    """A host call that makes a stream wait for an event, or the host for the GPU."""

    name: str
    start_us: float
    end_us: float
    # Where the profile says so: the stream that waits, and for which stream's work up to when.
    stream: str | None = None
    awaits: tuple[str, float] | None = None


class Waits:
    def __init__(self, activities: Sequence[Activity]) -> None:
        """`activities` are in the order of their launches."""
        self._all = activities
        self._issued_us = [each.issued_us for each in activities]
        self._place = {each: place for place, each in enumerate(activities)}
        self._by_end = sorted(activities, key=lambda each: each.end_us)
        self._ends_us = [each.end_us for each in self._by_end]
        self._on: dict[str, list[Activity]] = defaultdict(list)
        for each in activities:
            self._on[each.stream].append(each)
        main = main_stream(list(activities))
        self._communicating = {a.stream for a in activities if a.communicates} - {main}

    def link_streams(self, event_waits: Iterable[Call]) -> None:
        """Fill in each activity's `needs`."""
        unexplained: list[int] = []
        for call in event_waits:
            if call.stream is None or call.awaits is None:
                unexplained.append(bisect_left(self._issued_us, call.start_us))
            elif (later := self._first_on(call.stream, call.start_us)) is not None:
                self._link(later, self._last_on(*call.awaits))
        self._link_by_timing()
        self._link_event_waits(sorted(unexplained))

    def host_syncs(self, calls: Iterable[Call]) -> list[HostSync]:
        syncs = [HostSync(call.start_us, self._awaited_by(call)) for call in calls]
        # DeepEP's host spins on the token counts that this kernel writes, and makes no call.
        syncs += [HostSync(a.issued_us, [a]) for a in self._all if "notify_dispatch" in a.name]
        found = []
        for start_us, awaited in sorted(syncs, key=lambda sync: sync.start_us):
            place = bisect_right(self._issued_us, start_us)
            # If launches went on meanwhile, it was another thread that waited.
            if place < len(self._all):
                resumed_us = self._issued_us[place] + TOLERANCE_US
                possible = (
                    a for a in awaited if a.end_us <= resumed_us and a.issued_us <= start_us
                )
                if kept := list(dict.fromkeys(possible)):
                    found.append(HostSync(start_us, kept))
        return found

    def _link(self, later: Activity, earlier: Activity | None) -> bool:
        possible = (
            earlier is not None
            and earlier.stream != later.stream
            and earlier.end_us <= later.start_us + TOLERANCE_US
            and self._place[earlier] < self._place[later]
        )
        if earlier and possible and earlier not in later.needs:
            later.needs.append(earlier)
        return possible

    def _link_by_timing(self) -> None:
        """A collective follows its caller's stream. A late op follows what ended just before it."""
        free_us: dict[str, float] = {}
        caller: Activity | None = None
        for each in self._all:
            if each.communicates:
                self._link(each, caller)
            elif each.stream not in self._communicating:
                caller = each
            could_us = free_us.get(each.stream, -1e30) + TOLERANCE_US
            if each.launch_us is not None:
                could_us = max(could_us, each.launch_us + _LAUNCH_US)
            if each.start_us > could_us:
                late_us = min(_LATE_SHARE * (each.start_us - could_us), _LATE_WAKE_US)
                since_us = max(each.start_us - max(_WAKE_US, late_us), could_us - TOLERANCE_US)
                any(self._link(each, other) for other in self._ended(since_us, each.start_us))
            free_us[each.stream] = each.end_us

    def _link_event_waits(self, places: list[int]) -> None:
        """The op launched after a wait needs the oldest collective that nothing has awaited.

        That is the order in which DDP and FSDP wait. Between launches on several compute
        streams, a wait is taken to join those instead.
        """
        waiting, distinct = deque(places), sorted({0, *places, len(self._all)})
        open_: dict[Activity, None] = {}
        latest: dict[str, Activity] = {}
        for place, each in enumerate(self._all):
            computes = each.stream not in self._communicating
            while waiting and waiting[0] == place:
                waiting.popleft()
                if not computes:
                    continue
                at = bisect_left(distinct, place)
                near = self._all[distinct[max(at - 1, 0)] : distinct[at + 1]]
                streams = {other.stream for other in near} - self._communicating
                if len(streams) > 1:
                    for stream in sorted(streams):
                        self._link(each, latest.get(stream))
                elif open_ and self._link(each, oldest := next(iter(open_))):
                    del open_[oldest]
            for awaited in each.needs if computes else ():
                earlier = (a for a in open_ if self._place[a] <= self._place[awaited])
                for done in [a for a in earlier if a.stream == awaited.stream]:
                    del open_[done]
            latest[each.stream] = each
            if each.communicates and not computes:
                open_[each] = None

    def _awaited_by(self, call: Call) -> list[Activity]:
        candidates: list[Activity | None]
        if call.awaits:
            candidates = [self._last_on(*call.awaits)]
        elif "DeviceSynchronize" in call.name or "CtxSynchronize" in call.name:
            candidates = [self._last_on(stream, call.start_us) for stream in self._on]
        else:
            ended = self._ended(max(call.start_us, call.end_us - _RETURN_US), call.end_us)
            candidates = [next((a for a in ended if a.issued_us <= call.start_us), None)]
            if "StreamSynchronize" in call.name:
                streams = [s for s in self._on if s not in self._communicating]
                last = filter(None, (self._last_on(stream, call.start_us) for stream in streams))
                candidates.append(max(last, key=self._place.__getitem__, default=None))
        return [a for a in candidates if a and a.end_us <= call.end_us + TOLERANCE_US]

    def _ended(self, since_us: float, until_us: float) -> list[Activity]:
        """The last few that ended in between, latest first."""
        end = bisect_right(self._ends_us, until_us + TOLERANCE_US)
        return self._by_end[max(bisect_left(self._ends_us, since_us), end - 16) : end][::-1]

    def _last_on(self, stream: str, time_us: float) -> Activity | None:
        ours = self._on.get(stream, [])
        place = bisect_right(ours, time_us, key=lambda each: each.issued_us)
        return ours[place - 1] if place else None

    def _first_on(self, stream: str, time_us: float) -> Activity | None:
        ours = self._on.get(stream, [])
        place = bisect_left(ours, time_us, key=lambda each: each.issued_us)
        return ours[place] if place < len(ours) else None
