"""Continuous batching with chunked prefill, as a SimPy model of one data-parallel rank.

One process brings the requests; the other takes steps. In a step, every running request decodes
a token, and prompts fill the rest of the token budget, oldest first. A request is admitted when
the KV cache has room for its whole answer, or, if the server does not reserve, for its prompt. If
the cache then runs full, the newest is evicted, and is prefilled again later.

A pipeline keeps a batch in flight for each stage, here called a lane. Stages serve in order, so
all lanes come round at the speed of the slowest, or of the busiest stage.
"""

import math
import random
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import accumulate

import simpy

from simulator.execution.transfers import Process
from simulator.serving.steps import StepTimes

# The share of the cache that admissions leave for running requests to grow into.
_WATERMARK = 0.01
# The share of the requests that arrive before measuring begins.
_WARM_UP = 0.25


@dataclass(slots=True, eq=False)
class Request:
    number: int
    prompt: int
    output: int
    # Offline, where all wait from the start, this is when it is admitted.
    arrived_us: float | None = None
    first_token_us: float | None = None
    # Its tokens so far, as of step `since`, and the tokens of its context that are prefilled.
    made: int = 0
    since: int = 0
    prefilled: int = 0
    # The step that ends it; None unless it is decoding.
    ends_at: int | None = None


@dataclass(slots=True, eq=False)
class Lane:
    # Those that decode, oldest first, and the tokens in their caches.
    running: dict[int, Request] = field(default_factory=dict)
    keys: int = 0
    endings: list[tuple[int, int]] = field(default_factory=list)
    prefilling: Request | None = None
    # This step's prefill: its tokens, and the keys that they see in all.
    tokens: int = 0
    scores: float = 0.0


@dataclass
class Record:
    """What happened after the warm-up."""

    duration_us: float = 0.0
    output_tokens: int = 0
    evictions: int = 0
    ttft_us: list[float] = field(default_factory=list)
    tpot_us: list[float] = field(default_factory=list)
    latency_us: list[float] = field(default_factory=list)
    # The steps of all lanes, and sums over them.
    steps: int = 0
    decodes: int = 0
    keys: float = 0.0
    prefill_tokens: int = 0
    scores: float = 0.0


def simulate_serving(
    times: StepTimes, count: int, seed: int, decoding: float, gaps_us: Sequence[float] | None
) -> Record:
    """`count` requests, that far apart or all waiting. Each lane starts with `decoding` others."""
    batcher = _Batcher(times, gaps_us is None)
    server, rng = times.server, random.Random(seed)
    lengths = zip(server.prompts.draw(count, rng), server.outputs.draw(count, rng), strict=True)
    requests = [Request(number, *each) for number, each in enumerate(lengths)]
    batcher.start_warm(decoding, rng)
    return batcher.run(requests, gaps_us)


class _Batcher:
    def __init__(self, times: StepTimes, offline: bool) -> None:
        server = self._server = times.server
        self._times, self._offline, self._beams = times, offline, server.replica.beams
        self._env = simpy.Environment()
        self._lanes = [Lane() for _ in range(server.replica.plan.pp)]
        self._queue: deque[Request] = deque()
        self._free_tokens = server.kv_tokens
        self._unreserved_tokens = float(server.kv_tokens)
        self._seats = server.seats
        self._watermark = _WATERMARK * server.kv_tokens
        self._step = 0
        self._arrival: simpy.Event | None = None
        self._record = Record()

    def start_warm(self, decoding: float, rng: random.Random) -> None:
        """Start as a long run would be found: long answers are likelier, at any point of theirs."""
        server, lanes = self._server, self._lanes
        count, outputs = int(decoding * len(lanes)), server.outputs.quantiles
        weights = list(accumulate(each - 1 for each in outputs))
        if not weights[-1]:
            return
        drawn = rng.choices(outputs, cum_weights=weights, k=count)
        for index, prompt in enumerate(server.prompts.draw(count, rng)):
            made = 1 + int((drawn[index] - 1) * (count - index - 0.5) / count)
            request = Request(-1 - index, prompt, drawn[index], None, 0.0, made)
            has_room = self._context(request) + self._watermark <= self._free_tokens
            if has_room and self._reserved(request) <= self._unreserved_tokens:
                self._unreserved_tokens -= self._reserved(request)
                self._free_tokens -= self._context(request)
                self._begin_decoding(lanes[index % len(lanes)], request)

    def run(self, requests: list[Request], gaps_us: Sequence[float] | None) -> Record:
        if gaps_us is None:
            self._queue.extend(requests)
        else:
            self._env.process(self._arrive(requests, gaps_us))
        self._env.run(self._env.process(self._serve(len(requests))))
        return self._record

    def _arrive(self, requests: list[Request], gaps_us: Sequence[float]) -> Process:
        for request, gap_us in zip(requests, gaps_us, strict=True):
            yield self._env.timeout(gap_us)
            request.arrived_us = self._env.now
            self._queue.append(request)
            if self._arrival:
                self._arrival.succeed()
                self._arrival = None

    def _serve(self, count: int) -> Process:
        """Until the last request is admitted, so that no emptying of the batch is measured."""
        env, newest, began_us = self._env, -1, None
        while newest < count - 1:
            if began_us is None and newest >= _WARM_UP * count:
                self._record, began_us = Record(), env.now
            self._make_room()
            prefilled, admitted = self._fill()
            newest = max(newest, admitted)
            busy = [lane for lane in self._lanes if lane.running or lane.tokens]
            if not busy:
                self._arrival = env.event()
                yield self._arrival
                continue
            steps, time_us = self._time(busy)
            yield env.timeout(time_us)
            self._finish(busy, steps, prefilled)
        self._record.duration_us = env.now - (began_us or 0.0)

    def _context(self, request: Request) -> int:
        """The tokens in its cache. The newest token of each beam is not in it yet."""
        return request.prompt + max(request.made - 1, 0) * self._beams

    def _reserved(self, request: Request) -> float:
        return self._server.reserved_tokens(request.prompt, request.output)

    def _make_room(self) -> None:
        lanes = self._lanes
        while self._free_tokens < sum([len(lane.running) for lane in lanes]) * self._beams:
            if lane := next((lane for lane in lanes if lane.prefilling), None):
                request, lane.prefilling = lane.prefilling, None
                assert request
                self._free_tokens += self._context(request)
            else:
                lane = max(lanes, key=lambda lane: len(lane.running))
                _, request = lane.running.popitem()
                self._stop_decoding(lane, request)
            request.prefilled = 0
            self._queue.appendleft(request)
            self._record.evictions += 1

    def _fill(self) -> tuple[list[tuple[Lane, Request]], int]:
        """Prefill what fits. Returns the prompts that end in this step, and the newest admitted."""
        server, queue, beams = self._server, self._queue, self._beams
        ended: list[tuple[Lane, Request]] = []
        seats, newest, growth = {}, -1, 0
        for lane in self._lanes:
            lane.tokens, lane.scores = 0, 0.0
            growth += len(lane.running) * beams
            seats[lane] = self._seats - len(lane.running) - bool(lane.prefilling)
            if lane.prefilling:
                self._prefill(lane, lane.prefilling, ended)
        while queue:
            request, needed = queue[0], self._context(queue[0])
            is_alone = self._free_tokens == server.kv_tokens
            is_full = needed + growth + self._watermark > self._free_tokens
            if (is_full or self._reserved(request) > self._unreserved_tokens) and not is_alone:
                break
            lanes = [lane for lane, left in seats.items() if left > 0 and self._budget(lane) > 0]
            if not lanes:
                break
            lane = lanes[0] if len(lanes) == 1 else max(lanes, key=self._budget)
            queue.popleft()
            self._free_tokens -= needed
            self._unreserved_tokens -= self._reserved(request)
            seats[lane] -= 1
            newest = max(newest, request.number)
            if self._offline and request.first_token_us is None and request.arrived_us is None:
                request.arrived_us = self._env.now
            self._prefill(lane, request, ended)
        return ended, newest

    def _budget(self, lane: Lane) -> int:
        return self._server.max_tokens - len(lane.running) * self._beams - lane.tokens

    def _prefill(self, lane: Lane, request: Request, ended: list[tuple[Lane, Request]]) -> None:
        left = self._context(request) - request.prefilled
        chunk = min(left, self._budget(lane))
        lane.tokens += chunk
        lane.scores += chunk * (request.prefilled + chunk / 2)
        request.prefilled += chunk
        lane.prefilling = None if chunk == left else request
        if chunk == left:
            ended.append((lane, request))

    def _time(self, busy: list[Lane]) -> tuple[int, float]:
        """How many steps to take at once, and their time. Until something changes, they only
        differ in the caches' lengths, so the middle one stands for all."""
        time_us = self._round_us(busy, 0.0)
        if any(lane.tokens for lane in busy):
            return 1, time_us
        rows = sum([len(lane.running) for lane in busy]) * self._beams
        steps = min(
            min([lane.endings[0][0] for lane in busy]) - self._step, self._free_tokens // rows
        )
        if not self._queue and (until_us := self._env.peek() - self._env.now) < steps * time_us:
            steps = math.ceil(until_us / time_us)
        if steps <= 1:
            return 1, time_us
        if steps * rows > 0.01 * (self._server.kv_tokens - self._free_tokens):
            time_us = self._round_us(busy, (steps - 1) / 2)
        return steps, steps * time_us

    def _round_us(self, busy: list[Lane], steps_on: float) -> float:
        slowest_us = stage_us = 0.0
        for lane in busy:
            rows = len(lane.running) * self._beams
            seen = lane.scores / lane.tokens if lane.tokens else 0.0
            time = self._times.between(rows, lane.keys + rows * (1 + steps_on), lane.tokens, seen)
            slowest_us = max(slowest_us, time.latency_us)
            stage_us += time.stage_us
        return max(slowest_us, stage_us)

    def _finish(self, busy: list[Lane], steps: int, prefilled: list[tuple[Lane, Request]]) -> None:
        record, now_us = self._record, self._env.now
        self._step += steps
        for lane in busy:
            grown = len(lane.running) * self._beams * steps
            record.output_tokens += len(lane.running) * steps
            record.steps += steps
            record.decodes += grown
            record.keys += (lane.keys + grown / 2) * steps
            record.prefill_tokens += lane.tokens
            record.scores += lane.scores
            lane.keys += grown
            self._free_tokens -= grown
        for lane, request in prefilled:
            if request.first_token_us is None:
                request.first_token_us, request.made = now_us, 1
                record.output_tokens += 1
                record.ttft_us.append(now_us - (request.arrived_us or 0.0))
            self._begin_decoding(lane, request)
        for lane in busy:
            while lane.endings and lane.endings[0][0] <= self._step:
                step, number = heappop(lane.endings)
                # An evicted request leaves its entry behind.
                if (ending := lane.running.get(number)) and ending.ends_at == step:
                    self._stop_decoding(lane, lane.running.pop(number))
                    self._answered(ending)

    def _begin_decoding(self, lane: Lane, request: Request) -> None:
        request.since, request.ends_at = self._step, self._step + request.output - request.made
        lane.running[request.number] = request
        lane.keys += self._context(request)
        heappush(lane.endings, (request.ends_at, request.number))

    def _stop_decoding(self, lane: Lane, request: Request) -> None:
        request.made += self._step - request.since
        request.ends_at = None
        lane.keys -= self._context(request)
        self._free_tokens += self._context(request)

    def _answered(self, request: Request) -> None:
        self._unreserved_tokens += self._reserved(request)
        if request.arrived_us is None or request.first_token_us is None:
            return  # It was there from the start.
        now_us = self._env.now
        self._record.latency_us.append(now_us - request.arrived_us)
        if request.output > 1:
            self._record.tpot_us.append((now_us - request.first_token_us) / (request.output - 1))
