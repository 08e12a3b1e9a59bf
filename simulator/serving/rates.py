"""A server under a load, and the highest load that keeps within latency limits."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from simulator.base.errors import InputError
from simulator.serving.batching import Record, simulate_serving
from simulator.serving.steps import StepTimes
from simulator.workloads.inference.layers import Batch

# A run has enough requests for a 99th percentile, and to renew its batch a few times,
# unless long prompts would make that more than so many steps.
_USUAL_REQUESTS, _RENEWALS = 2000, 4
_FEWEST_REQUESTS, _MANY_REQUESTS, _USUAL_STEPS = 40, 24_000, 8000
_LARGEST_BATCH, _MOST_STEPS = 100_000, 500_000
# Shares of the offline rate: a queue never settles beyond the first, and is empty at the last.
_FULL_LOAD, _USUAL_LOAD, _IDLE_LOAD = 0.99, 0.6, 1e-4
_RATE_TOLERANCE = 0.015


@dataclass(frozen=True)
class Outcome:
    """Rates are those of one data-parallel rank."""

    requests_per_s: float
    record: Record

    @cached_property
    def samples_us(self) -> Mapping[str, Sequence[float]]:
        record = self.record
        lists = {"ttft": record.ttft_us, "tpot": record.tpot_us, "latency": record.latency_us}
        return {name: sorted(values) for name, values in lists.items()}

    def percentile_us(self, metric: str, percentile: float) -> float | None:
        values = self.samples_us[metric]
        return values[math.ceil(percentile / 100 * len(values)) - 1] if values else None

    def misses(self, limits_us: Mapping[str, float], percentile: float) -> dict[str, float]:
        """The metrics that are over their limits, with their values."""
        found = {name: self.percentile_us(name, percentile) or 0.0 for name in limits_us}
        return {name: value for name, value in found.items() if value > limits_us[name]}


class Loads:
    """The cluster's Poisson arrivals go round-robin to `ranks` replicas."""

    def __init__(self, times: StepTimes, ranks: int, seed: int) -> None:
        self._times, self._server, self._ranks, self._seed = times, times.server, ranks, seed

    @cached_property
    def offline(self) -> Outcome:
        decoding = self._server.most_decoding
        record = simulate_serving(self._times, self._count, self._seed, decoding, None)
        tokens_per_s = record.output_tokens / record.duration_us * 1e6
        return Outcome(tokens_per_s / self._server.outputs.mean, record)

    @cached_property
    def idle(self) -> Outcome:
        return self.at(0.0)

    def at(self, requests_per_s: float) -> Outcome:
        """A lower rate than the idle one would change nothing but the clock's precision."""
        requests_per_s = max(requests_per_s, _IDLE_LOAD * self.offline.requests_per_s)
        gaps_us = [gap / requests_per_s * 1e6 for gap in self._gaps]
        decoding = self._decoding_at(requests_per_s)
        record = simulate_serving(self._times, self._count, self._seed, decoding, gaps_us)
        return Outcome(requests_per_s, record)

    def highest_within(self, limits_us: Mapping[str, float], percentile: float) -> Outcome | None:
        """With the same requests at each rate. None if even an idle server misses a limit."""

        def excess(outcome: Outcome) -> float:
            """Above 0 if it misses."""
            shares = (
                (outcome.percentile_us(m, percentile) or 0.0) / limits_us[m] for m in limits_us
            )
            return math.log(max(*shares, 1e-9))

        low = high = self.at(_FULL_LOAD * self.offline.requests_per_s)
        if excess(high) > 0:
            low = self.at(_USUAL_LOAD * self.offline.requests_per_s)
        if excess(low) > 0:
            low, high = self.idle, low
        if excess(low) > 0:
            return None
        while high.requests_per_s > (1 + _RATE_TOLERANCE) * low.requests_per_s:
            # Where a line between the two meets the limit, but never so near an end as to stall.
            along = min(max(excess(low) / (excess(low) - excess(high)), 0.1), 0.8)
            rate = low.requests_per_s * (1 - along) + high.requests_per_s * along
            # A rate within the tolerance of an end tells no more than one just at it.
            step = 1 + 0.99 * _RATE_TOLERANCE
            outcome = self.at(min(max(rate, low.requests_per_s * step), high.requests_per_s / step))
            low, high = (low, outcome) if excess(outcome) > 0 else (outcome, high)
        return low

    def mean_batch(self, outcome: Outcome) -> Batch:
        record = outcome.record
        decodes, tokens = (round(n / record.steps) for n in (record.decodes, record.prefill_tokens))
        keys = record.keys * decodes / max(record.decodes, 1)
        seen = record.scores / max(record.prefill_tokens, 1)
        return self._server.batch(decodes, max(tokens, not decodes), keys, seen)

    @cached_property
    def _count(self) -> int:
        server = self._server
        prompts = min(server.max_requests, server.max_tokens / server.prompts.mean)
        batch = max(server.most_decoding, prompts) * server.replica.plan.pp
        chunks = server.prompts.mean / server.max_tokens
        affordable = max(min(_USUAL_REQUESTS, _USUAL_STEPS / (2 + chunks)), _FEWEST_REQUESTS)
        count = round(max(affordable, min(_RENEWALS * batch, _MANY_REQUESTS), 2 * batch))
        if batch > _LARGEST_BATCH:
            problem = f"{batch:,.0f} requests at once are over the limit of {_LARGEST_BATCH:,}."
            raise InputError(f"{problem} Lower it.", key=("workload", "micro_batch"))
        if count * chunks > _MOST_STEPS:
            problem = f"at {chunks:,.0f} steps a prompt, the simulation would take too long."
            raise InputError(f"{problem} Raise it.", key=("workload", "max_step_tokens"))
        return count

    @cached_property
    def _gaps(self) -> list[float]:
        """Between one rank's arrivals, scaled so that even a short run has a mean of 1."""
        rng = random.Random(f"arrivals {self._seed}")
        gaps = [rng.gammavariate(self._ranks, 1.0) for _ in range(self._count)]
        mean = sum(gaps) / len(gaps)
        return [gap / mean for gap in gaps]

    def _decoding_at(self, requests_per_s: float) -> float:
        """By Little's law: a lane's requests are their rate times the time that each stays."""
        server = self._server
        lanes, low, high = server.replica.plan.pp, 0.0, server.most_decoding
        while high - low > max(1.0, 0.02 * high):
            middle = (low + high) / 2
            batch, seen = server.steady_batch(middle), server.prompts.mean_by_token / 2
            time = self._times.between(batch.decodes, batch.keys, batch.prefill_tokens, seen)
            stay_s = (server.outputs.mean - 1) * max(time.latency_us, lanes * time.stage_us) / 1e6
            low, high = (
                (middle, high) if middle < requests_per_s / lanes * stay_s else (low, middle)
            )
        return low
