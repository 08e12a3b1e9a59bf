"""One role's compute stream: a SimPy process that walks its schedule.

It keeps a clock of its own, and lets that run ahead of the simulation's for as long as nothing
else can affect it. So most kernels cost an addition rather than an event. A transfer that meets no
other role and has the links to itself runs *alone*: its end is known when it is issued, and it
enters the simulation only if a second one is issued before that end.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

import simpy

from simulator.base import limits
from simulator.base.errors import InputError
from simulator.costs.model import Demands
from simulator.execution.background import UNKNOWN_US, Background, Lines
from simulator.execution.folding import Role
from simulator.execution.replay import Recording, Recordings
from simulator.execution.settings import ExecutionSettings
from simulator.execution.steps import Step
from simulator.execution.timeline import Frame, RankTimeline, Transfer, Visit, Wait
from simulator.execution.transfers import Fabric, Process, Streams
from simulator.graph import Kind

# These two load numpy, which a calm step does without.
if TYPE_CHECKING:
    from simulator.execution.jitter import Jitter
    from simulator.execution.lockstep import Cohort


@dataclass
class World:
    """What the ranks of one simulation share."""

    fabric: Fabric
    steps: Mapping[str, Sequence[Step]]
    settings: ExecutionSettings
    roles: Sequence[Role]
    shortcuts: bool
    lockstep: bool
    dispatch_us: float
    lines: Lines = field(default_factory=dict)
    # By computation and role.
    cohorts: dict[tuple[str, int], "Cohort | None"] = field(default_factory=dict)
    recordings: dict[tuple[str, float], Recordings] = field(
        default_factory=lambda: defaultdict(Recordings)
    )
    steps_run: int = 0

    def count(self, steps: int) -> None:
        self.steps_run += steps
        if self.steps_run > limits.MAX_SIMULATED_OPS:
            raise too_long()


def too_long() -> InputError:
    return InputError(
        f"this step needs over {limits.MAX_SIMULATED_OPS:,} ops simulated one by one. "
        "Lower its trip counts, or leave out jitter and stragglers."
    )


class Rank:
    def __init__(self, world: World, number: int, role: Role) -> None:
        self.role = role
        self.frame: Frame | None = None
        self.waiting_for: Transfer | None = None
        self._world = world
        self._env = world.fabric.env
        self._streams = Streams(world.fabric, number, self._reconsider_speed)
        self._background = Background(world.fabric, world.lines, number)
        self._jitter: Jitter | None = None
        if world.settings.jitter:
            from simulator.execution import jitter

            self._jitter = jitter.Jitter(
                world.settings.jitter, f"{world.settings.seed} {role.rank}"
            )
        # The transfers that it has started and not yet waited for, but for background ones.
        self._open = 0
        self._tail: list[Wait] = []
        self._clock_us = self._host_us = 0.0
        self._slack_us = math.inf
        self._in_kernel = False
        self._alone: Transfer | None = None
        self._split_pairs: dict[Hashable, deque[Transfer]] = defaultdict(deque)
        self._closed: dict[str, bool] = {}
        self._used: dict[str, frozenset[str]] = {}
        self._process = self._env.process(self._main())

    def is_closed(self, name: str) -> bool:
        """Whether a computation's transfers all end inside it and meet no other role."""
        if name not in self._closed:
            fabric, role = self._world.fabric, self._streams.role
            replays = self._world.shortcuts and not self._world.settings.jitter
            self._closed[name] = replays and all(
                step.pair is not None and not fabric.meets_others(role, step)
                if step.kind is Kind.START or step.kind is Kind.DONE
                else all(self.is_closed(callee) for callee, _ in step.calls)
                for step in self._world.steps[name]
            )
        return self._closed[name]

    def _streams_used(self, name: str) -> frozenset[str]:
        if name not in self._used:
            steps = self._world.steps[name]
            inner = (self._streams_used(callee) for step in steps for callee, _ in step.calls)
            self._used[name] = frozenset(step.stream for step in steps if step.aside).union(*inner)
        return self._used[name]

    def _can_replay(self, name: str) -> bool:
        if self._alone or self._streams.pending or not self.is_closed(name):
            return False
        # Even in the background, a transfer holds up those behind it on its own stream.
        used = self._streams_used(name)
        return not used or all(self._background.is_free(each, self._clock_us) for each in used)

    def _main(self) -> Process:
        if self._world.steps[self.role.program.entry]:
            self._clock_us = self._host_us = self._world.dispatch_us
        frame = yield from self._run(self.role.program.entry)
        frame.start_us = 0.0
        for transfer in [*self._streams.pending, *filter(None, [self._alone])]:
            self._tail.append((yield from self._wait(transfer)))
        for transfer in self._background.issued:
            if not 0 <= transfer.end_us <= self._clock_us:
                self._tail.append((yield from self._wait_in_background(transfer)))
        self._background.settle()
        self.frame = frame

    def timeline(self, detail: Callable[[int], Frame] | None, is_trace: bool) -> RankTimeline:
        assert self.frame
        role, idle_us = self.role, sum(wait.idle_us for wait in self._tail)
        return RankTimeline(
            role.rank,
            role.count,
            role.program,
            self.frame,
            self._clock_us,
            idle_us,
            detail,
            is_trace,
        )

    def _run(self, name: str) -> Generator[simpy.Event, object, Frame]:  # noqa: C901
        """The inner loop. It is one piece, as a call for each step would double its time."""
        steps = self._world.steps[name]
        self._world.count(len(steps) + 1)
        frame = Frame(name, steps, self._clock_us)
        began, ended = frame.starts_us.append, frame.ends_us.append
        foreground, started = self._streams.pending, dict[int, Transfer]()
        slowdown, jitter, kernel, start = self.role.slowdown, self._jitter, Kind.KERNEL, Kind.START
        for index, step in enumerate(steps):
            if step.launch_us:
                if step.op.host_waits:
                    self._host_us = self._clock_us
                self._host_us += step.launch_us
                lead_us = self._clock_us - self._host_us
                if lead_us < self._slack_us:
                    self._slack_us = lead_us
                if lead_us < 0:
                    self._clock_us = self._host_us
            if step.is_held:
                self._clock_us += step.pause_us
                self._hold_the_host(frame, step.host_awaits)
            began(self._clock_us)
            if step.kind is kernel:
                time_us = step.time_us * slowdown
                if jitter:
                    time_us *= jitter.factor()
                if self._alone:
                    if step.demands and self._alone.end_us > self._clock_us:
                        time_us = self._time_beside_us(self._alone, time_us, step.demands)
                    self._clock_us += time_us
                elif foreground and step.demands:
                    yield from self._run_beside_transfers(time_us, step.demands)
                else:
                    self._clock_us += time_us
            elif step.calls:
                frame.visits[index] = yield from self._call(step.calls)
            else:
                if step.kind is start:
                    transfer = frame.transfers[index] = Transfer(name, step, self._clock_us)
                    if step.follows:
                        transfer.follows = [frame.transfers[each] for each in step.follows]
                    if step.aside:
                        self._background.issue(transfer)
                    elif self._alone or not self._run_alone(transfer):
                        yield from self._issue(transfer)
                    awaited = self._started(transfer, started)
                else:
                    awaited = self._ended(step, started)
                if awaited:
                    wait = self._wait_in_background if awaited.step.aside else self._wait
                    frame.waits[index] = yield from wait(awaited)
            ended(self._clock_us)
        return frame

    def _hold_the_host(self, frame: Frame, awaited: Sequence[int]) -> None:
        for index in awaited:
            wait = frame.waits.get(index)
            self._host_us = max(
                self._host_us, wait.transfer.end_us if wait else frame.ends_us[index]
            )
        # What follows depends on the lead, so a recording holds for this lead alone.
        self._slack_us = -math.inf

    def _time_beside_us(self, alone: Transfer, time_us: float, needs: Demands) -> float:
        taken = alone.step.demands
        if not taken:
            return time_us
        stretch = needs.stretch(1 - taken.sm_share, 1 - taken.memory_share)
        before_us = max(alone.start_us - self._clock_us, 0.0)
        shared_us = min(time_us - before_us, (alone.end_us - self._clock_us - before_us) / stretch)
        return time_us + max(shared_us, 0.0) * (stretch - 1)

    def _run_beside_transfers(self, left_us: float, needs: Demands) -> Process:
        env, streams = self._env, self._streams
        if self._clock_us > env.peek():
            yield self._catch_up()
        while True:
            stretch = needs.stretch(streams.sms_left, streams.memory_left)
            end_us = self._clock_us + left_us * stretch
            if end_us > env.peek():
                self._in_kernel = True
                try:
                    yield env.timeout(max(end_us - env.now, 0.0))
                except simpy.Interrupt:
                    ran_us = max(env.now - self._clock_us, 0.0)
                    left_us = max(left_us - ran_us / stretch, 0.0)
                    self._clock_us += ran_us
                    continue
                self._in_kernel = False
            self._clock_us = end_us
            return

    def _reconsider_speed(self) -> None:
        if self._in_kernel:
            self._in_kernel = False
            self._process.interrupt()

    def _started(self, transfer: Transfer, started: dict[int, Transfer]) -> Transfer | None:
        """Gives the transfer, if the compute stream waits for it at once."""
        step = transfer.step
        self._open += not step.aside
        if step.pair is None:
            self._split_pairs[step.channel].append(transfer)
        else:
            started[step.pair] = transfer
        return transfer if step.blocks else None

    def _ended(self, done: Step, started: dict[int, Transfer]) -> Transfer | None:
        """None if its start lay in the step before this one."""
        if done.pair is not None:
            transfer = started.pop(done.pair)
        elif self._split_pairs[done.channel]:
            transfer = self._split_pairs[done.channel].popleft()
        else:
            return None
        self._open -= not transfer.step.aside
        return transfer

    def _run_alone(self, transfer: Transfer) -> bool:
        step, world, streams = transfer.step, self._world, self._streams
        if streams.pending or not world.shortcuts:
            return False
        if world.fabric.meets_others(streams.role, step):
            return False
        transfer.unblocked_us = transfer.issued_us + step.delay_us
        transfer.arrived_us = transfer.start_us = transfer.unblocked_us + step.pause_us
        transfer.end_us = transfer.start_us + step.time_us
        self._alone = transfer
        return True

    def _issue(self, transfer: Transfer) -> Process:
        yield from self._rejoin()
        if not self._run_alone(transfer):
            self._streams.issue(transfer)

    def _rejoin(self) -> Process:
        """Bring the simulation up to this stream's clock, with the transfer that ran alone."""
        alone, self._alone = self._alone, None
        if alone and alone.end_us > self._clock_us:
            # This stream has not yielded since, so the simulation has not passed that time.
            yield self._env.timeout(max(alone.issued_us - self._env.now, 0.0))
            self._streams.issue(alone)
        if self._clock_us > self._env.now:
            yield self._catch_up()

    def _wait(self, transfer: Transfer) -> Generator[simpy.Event, object, Wait]:
        streams, idle_us = self._streams, 0.0
        if transfer is self._alone:
            self._alone = None
        elif transfer in streams.pending:
            yield from self._rejoin()
        if transfer in streams.pending:
            self.waiting_for, busy_us = transfer, streams.busy_us
            yield streams.pending[transfer]
            idle_us = self._env.now - self._clock_us - (streams.busy_us - busy_us)
            if streams.pending:
                # Let a transfer that was queued behind this one begin before any kernel does.
                yield self._env.timeout(0)
        self._clock_us = max(self._clock_us, transfer.end_us)
        # What is left of two long sums' difference is rounding, not time.
        return Wait(transfer, idle_us if idle_us > 1e-12 * self._clock_us else 0.0)

    def _wait_in_background(self, transfer: Transfer) -> Generator[simpy.Event, object, Wait]:
        if transfer.end_us == UNKNOWN_US and (self._alone or self._streams.pending):
            yield from self._rejoin()
        if transfer.end_us == UNKNOWN_US:
            self.waiting_for = transfer
            yield self._background.known(transfer)
        wait = Wait(transfer, 0.0)
        if transfer.end_us > self._clock_us:
            self._background.waits.append((self._clock_us, wait))
            self._clock_us = transfer.end_us
        return wait

    def _cohort(self, name: str) -> "Cohort | None":
        world, role = self._world, self._streams.role
        if (name, role) not in world.cohorts:
            from simulator.execution.lockstep import find_cohort

            cohort = find_cohort(name, role, world.steps, world.fabric, world.roles)
            world.cohorts.update(
                {(name, each): cohort for each in (cohort.roles if cohort else [role])}
            )
        return world.cohorts[name, role]

    def _in_lockstep(self, cohort: "Cohort") -> Generator[simpy.Event, Any, Frame]:
        role = self._streams.role
        cohort.arrivals[role] = self._clock_us, self._host_us, self._jitter
        if len(cohort.arrivals) == 1:
            cohort.gathered = self._env.event()
        assert cohort.gathered
        if len(cohort.arrivals) < len(cohort.roles):
            departures = yield cohort.gathered
        else:
            departures = cohort.run()
            cohort.gathered.succeed(departures)
        self._world.count(len(cohort.steps) if self._jitter else 1)
        self._clock_us, self._host_us, frame = departures[role]
        return cast(Frame, frame)

    def _call(
        self, calls: Sequence[tuple[str, int]]
    ) -> Generator[simpy.Event, object, list[Visit]]:
        visits: list[Visit] = []
        for name, times in calls:
            while times:
                if self._streams.pending and self._clock_us > self._env.now:
                    yield self._catch_up()
                if self._alone and self._alone.end_us <= self._clock_us:
                    self._alone = None
                if self._can_replay(name):
                    visit = self._replay(name, times) or Visit((yield from self._record(name)))
                elif self._world.lockstep and not self._open and (cohort := self._cohort(name)):
                    visit = Visit((yield from self._in_lockstep(cohort)))
                else:
                    visit = Visit((yield from self._run(name)))
                visits.append(visit)
                times -= visit.repeats
        return visits

    def _record(self, name: str) -> Generator[simpy.Event, object, Frame]:
        host_us, outer_slack_us = self._host_us, self._slack_us
        lead_us, self._slack_us = self._clock_us - host_us, math.inf
        frame = yield from self._run(name)
        recording = Recording(frame, lead_us, self._slack_us, self._host_us - host_us)
        self._world.recordings[name, self.role.slowdown].add(recording)
        self._slack_us = min(self._slack_us, outer_slack_us)
        return frame

    def _replay(self, name: str, times: int) -> Visit | None:
        lead_us = self._clock_us - self._host_us
        recording = self._world.recordings[name, self.role.slowdown].find(lead_us)
        if recording is None:
            return None
        repeats = recording.repeats(lead_us, times)
        visit = Visit(recording.frame, self._clock_us - recording.frame.start_us, repeats)
        lost_us = min(recording.gain_us, 0.0) * (repeats - 1)
        slack_us = recording.slack_us + lead_us - recording.lead_us + lost_us
        self._slack_us = min(self._slack_us, slack_us)
        self._clock_us += recording.frame.duration_us * repeats
        self._host_us += recording.host_us * repeats
        return visit

    def _catch_up(self) -> simpy.Timeout:
        """Let the simulation's clock reach this stream's."""
        return self._env.timeout(max(self._clock_us - self._env.now, 0.0))
