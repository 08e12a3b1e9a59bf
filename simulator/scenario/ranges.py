"""Where 80% of measured steps and gains should lie, from errors on rows left out of the fits.

step time              946.7 ms
likely on real GPUs    881.0 ms to 1,020.3 ms    80% range, from errors of compiled steps, …

The whole step errs as its class did. A share of it that those measurements did not cover, such as
the exposed collectives of a compiled module, adds the error of its own class. Classes are taken to
err independently, so their logarithms add in quadrature. docs/ranges.md lists them.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from simulator.base.units import format_us
from simulator.costs.hardware import Hardware, step_constants, stored
from simulator.costs.model import CostModel
from simulator.costs.registry import CostModelLike, is_bundled, load_cost_model
from simulator.costs.rules import Rules
from simulator.execution.timeline import Timeline
from simulator.graph import Collective, Kernel, Stage
from simulator.graph.buffers import is_compiled
from simulator.hardware.cluster import Cluster
from simulator.hardware.gpu import Gpu
from simulator.reports.tables import percent
from simulator.scenario.settings import Settings
from simulator.workloads.workload import Figure

# The classes of models/hardware/errors.yaml.
COMPILED = "compiled steps"
OFFLINE, SERVER, ENCODER = "serving offline", "serving within limits", "encoders"
SERVING_GAINS, ENCODER_GAINS = "gains in serving", "gains of encoders"
REPLAY = "replayed traces"
FASTER_NETWORK, SLOWER_NETWORK = "traces on a faster network", "traces on a slower network"
OTHER_SHAPE, OTHER_GPU = "kernels of other shapes", "kernels of another GPU"
OTHER_ARCHITECTURE, OPAQUE = "kernels of another architecture", "opaque kernels"

STEP_KEY, LABEL = "step_time_range_us", "likely on real GPUs"
# The one GPU on which compiled steps were timed, and the keys that set a GPU's speed.
_TIMED_GPU = "h100-sxm"
_SPEED = ("sms", "bf16_tflops", "memory_bytes_per_s", "power_watts")
# Up to here latency rules, and clusters of one kind differ far more than above.
SMALL_BYTES = 2 << 20
# With more of its work at stated times or a plugin's, a step is not lhsim's prediction.
_MOST_STATED = 0.1
# A smaller share of the step changes no digit of its range.
_LEAST_SHARE = 0.001
_LEAST_FACTOR = 0.1

Range = tuple[float, float]


class Part(NamedTuple):
    """A share of the step, and the factors on its time that hold 80% of measurements."""

    name: str
    share: float
    low: float
    high: float

    def logs(self) -> Range:
        """What it does to the whole step. A range always holds its prediction."""
        low, high = (1 + self.share * (factor - 1) for factor in (self.low, self.high))
        return math.log(min(max(low, _LEAST_FACTOR), 1.0)), math.log(max(high, 1.0))


class Basis(NamedTuple):
    """What a step's range rests on. Its JSON is all that a gain between two rows needs."""

    note: str
    gpu: str = ""
    # The first is the whole step. There are none where no measured error applies.
    parts: tuple[Part, ...] = ()
    # Factors on a ratio of two such steps. None for compiled ones, whose orders were timed.
    ratio: Range | None = None

    @classmethod
    def of_row(cls, row: Mapping[str, Any]) -> "Basis":
        data = row["range_basis"]
        parts = tuple(Part(**part) for part in data["parts"])
        return cls(data["note"], data["gpu"], parts, data["ratio"] and tuple(data["ratio"]))

    def to_dict(self) -> dict[str, Any]:
        parts = [part._asdict() for part in self.parts]
        return self._asdict() | {"parts": parts, "ratio": self.ratio and list(self.ratio)}

    def around(self, time_us: float) -> Range | None:
        if not self.parts:
            return None
        low, high = _combined(part.logs() for part in self.parts)
        return time_us * math.exp(low), time_us * math.exp(high)


def collective_class(is_across: bool, size_bytes: float) -> str:
    size = "small" if size_bytes <= SMALL_BYTES else "large"
    return f"{size} collectives {'across nodes' if is_across else 'inside a node'}"


def basis_of(settings: Settings, timeline: Timeline, figures: Sequence[Figure] = ()) -> Basis:
    graph, gpu = timeline.schedule.graph, timeline.cluster.gpu
    stack = graph.software.stack
    base, plugin_share = timeline.prices.base, timeline.prices.plugin_share
    is_near = base == "hardware" and plugin_share is not None and plugin_share <= _MOST_STATED
    if not (is_near or is_hardware(settings.truth)):
        return Basis("errors were measured only for the truth `hardware`, with no other rule")
    if stack not in ("", "serving", "encoder"):
        return _training(settings, timeline, figures)
    work = work_of(timeline)
    if work.stated_share > _MOST_STATED:
        return Basis(f"the graph states {work.stated_share:.0%} of its time, with no known error")
    step_us, totals = timeline.step_time_us or 1.0, timeline.totals
    kernels, network = (totals.compute_us + totals.idle_us) / step_us, totals.exposed_comm_us
    guessed = totals.guessed_share
    ratio: Range | None = None
    if graph.is_trace:
        # No gain of a trace was measured apart from its network, so it errs as the replay does.
        whole, ratio = REPLAY, _centred(*_factors(REPLAY))
        network = min(network, abs(work.repriced_collectives_us))
        # Its kernels are only scaled from their measured times, and have a part of their own.
        guessed = min(guessed, network / step_us)
        parts = list(_what_if(timeline, work, kernels))
    elif stack:
        limits = (
            getattr(settings.workload, f"{n}_limit", None) for n in ("ttft", "tpot", "latency")
        )
        whole = ENCODER if stack == "encoder" else SERVER if any(limits) else OFFLINE
        ratio = _factors(ENCODER_GAINS if stack == "encoder" else SERVING_GAINS)
        is_covered = gpu.name in _errors()[whole]["gpus"]
        parts = _kernel_parts(gpu, stored.stock_of(gpu) if is_covered else None, kernels)
    else:
        relative = stored.nearest_measured(gpu)
        is_module = graph.stage is not Stage.UNOPTIMISED and is_compiled(graph)
        is_covered = is_module and relative.name == _TIMED_GPU
        whole, parts = COMPILED, _kernel_parts(gpu, relative if is_covered else None, kernels)
    # The servers that were measured had collectives of their own, all inside a node.
    parts += [
        _part(name, share * network / step_us)
        for name, share in work.collective_shares.items()
        if not stack or "across" in name
    ]
    opaque = min(work.opaque_share, guessed)
    # Any other guess has a formula, with constants that were measured on something else.
    borrowed = _part(OTHER_ARCHITECTURE, guessed - opaque)._replace(name="guesses")
    parts += [_part(OPAQUE, opaque), borrowed]
    kept = _part(whole, 1.0), *(part for part in parts if part.share >= _LEAST_SHARE)
    return Basis(_note(kept), gpu.name, kept, ratio)


def _training(settings: Settings, timeline: Timeline, figures: Sequence[Figure]) -> Basis:
    """The workload states its own range. A graph file does not tell which class of job it is."""
    from simulator.workloads.training.figures import class_of, ratio_error, widest_error
    from simulator.workloads.training.workload import Training

    low, high = widest_error(timeline.cluster.gpu)
    for figure in figures:
        if figure.key == STEP_KEY and figure.value:
            low, high = (end_us / (timeline.step_time_us or 1.0) for end_us in figure.value)
    ratio = _centred(low, high)
    name = "training steps"
    if isinstance(settings.workload, Training):
        job = settings.workload.job(timeline.cluster)
        # Two steps err alike only under one name.
        ratio, name = ratio_error(job), f"{name} under {job.framework.name} ({class_of(job)})"
    parts = (Part(name, 1.0, low, high),)
    return Basis(_note(parts), timeline.cluster.gpu.name, parts, ratio)


def _what_if(timeline: Timeline, work: "WorkShares", kernels: float) -> Iterator[Part]:
    step_us, moved_us = timeline.step_time_us or 1.0, work.repriced_collectives_us
    yield _part(SLOWER_NETWORK if moved_us > 0 else FASTER_NETWORK, abs(moved_us) / step_us)
    origin = Cluster(**timeline.schedule.graph.measured_on or {}).gpu
    if timeline.cluster.gpu != origin and work.repriced_kernels_us:
        yield from _kernel_parts(timeline.cluster.gpu, origin, kernels)
    else:
        yield _part(OTHER_GPU, min(abs(work.repriced_kernels_us) / step_us, kernels))


def _kernel_parts(gpu: Gpu, timed: Gpu | None, share: float) -> list[Part]:
    """`timed` is a GPU like this one on which whole steps of this kind were timed, if any."""
    relative = timed or stored.nearest_measured(gpu)
    parts = [] if timed else [_part(OTHER_SHAPE, share)]
    is_alike = gpu.arch == relative.arch or (gpu.generation or None) == relative.generation
    if is_alike and gpu.is_known_architecture:
        return [*parts, _part(OTHER_GPU, share * _distance(gpu, relative))]
    return [*parts, _part(OTHER_ARCHITECTURE, share)]


def _distance(gpu: Gpu, other: Gpu) -> float:
    """From 0 for the same data sheet to 1 for a factor of two, about that of the pairs measured."""
    pairs = ((getattr(gpu, key), getattr(other, key)) for key in _SPEED)
    return min(max(abs(math.log2(mine / its)) for mine, its in pairs if mine and its), 1.0)


class WorkShares(NamedTuple):
    """Shares of the time of the busiest rank's kernels and transfers."""

    stated_share: float
    opaque_share: float
    # Of its collectives' time, by class.
    collective_shares: Mapping[str, float]
    # What a what-if added to a trace's measured times.
    repriced_collectives_us: float
    repriced_kernels_us: float


def work_of(timeline: Timeline) -> WorkShares:
    graph, cluster = timeline.schedule.graph, timeline.cluster
    is_trace = graph.is_trace
    all_us = stated_us = opaque_us = moved_collectives_us = moved_kernels_us = 0.0
    collectives_us: dict[str, float] = defaultdict(float)
    for name, runs in graph.executions(timeline.busiest.program).items():
        for op, cost in zip(graph.computations[name].ops, timeline.prices.costs[name], strict=True):
            if not cost.time_us:
                continue
            work, time_us = op.work, cost.time_us * runs
            all_us += time_us
            moved_us = time_us - op.given_us * runs if op.given_us is not None else 0.0
            if op.given_us is not None and not is_trace:
                stated_us += time_us
            elif isinstance(work, Collective):
                is_across = cluster.crosses_domains(work.groups)
                collectives_us[collective_class(is_across, work.buffer_bytes)] += time_us
                moved_collectives_us += moved_us
            elif op.given_us is not None:
                moved_kernels_us += moved_us
            elif isinstance(work, Kernel) and work.opaque:
                opaque_us += time_us
    comm_us, all_us = sum(collectives_us.values()), all_us or 1.0
    shares = {name: time_us / comm_us for name, time_us in collectives_us.items()}
    return WorkShares(
        stated_us / all_us, opaque_us / all_us, shares, moved_collectives_us, moved_kernels_us
    )


def gain_range(gain: float, before: Basis, after: Basis, is_order: bool = True) -> Range | None:
    """Of `gain`, which is before ÷ after − 1. What the two steps share errs alike in both.

    `is_order` says that they are one program on one machine, in other orders or under other flags.
    """
    if not (before.parts and after.parts and -1 < gain < math.inf):
        return None
    whole, other = before.parts[0], after.parts[0]
    if (before.gpu, whole.name) != (after.gpu, other.name):
        logs = [*(p.logs() for p in before.parts), *(_inverse(p.logs()) for p in after.parts)]
    else:
        if before.ratio and after.ratio:
            ends = (*before.ratio, *after.ratio)
            low, high = math.log(min(ends)), math.log(max(ends))
        else:
            timed = (
                max((1 + end) / (1 + gain), _LEAST_FACTOR)
                for end in step_constants.gain_range(gain)
            )
            low, high = map(math.log, timed)
            if not is_order:
                # No worse than if the two steps erred independently.
                least, most = _combined([whole.logs(), _inverse(other.logs())])
                low, high = max(low, least), min(high, most)
        logs = [(low, high), *_differences(before.parts[1:], after.parts[1:])]
    low, high = _combined(logs)
    return (1 + gain) * math.exp(low) - 1, (1 + gain) * math.exp(high) - 1


def _differences(before: Sequence[Part], after: Sequence[Part]) -> Iterator[Range]:
    shares = [{part.name: part.share for part in parts} for parts in (before, after)]
    for name, part in {part.name: part for part in (*before, *after)}.items():
        more = shares[0].get(name, 0.0) - shares[1].get(name, 0.0)
        logs = part._replace(share=abs(more)).logs()
        yield logs if more > 0 else _inverse(logs)


def is_inside_error(gains: Sequence[float] | None) -> bool | None:
    """Whether a gain cannot be told from none."""
    return gains[0] <= 0 <= gains[1] if gains else None


def gains_text(gains: Sequence[float] | None) -> str:
    return " to ".join(percent(round(end, 3) + 0.0, signed=True) for end in gains) if gains else "–"


def times_text(times_us: Sequence[float] | None) -> str:
    return " to ".join(map(format_us, times_us)) if times_us else "–"


def _note(parts: Sequence[Part]) -> str:
    whole, *others = parts
    widest = max(others, key=lambda part: part.logs()[1] - part.logs()[0], default=None)
    wider = f", wider for {widest.name}" + " and more" * (len(others) > 1) if widest else ""
    return f"80% range of {whole.name}{wider}"


def _combined(logs: Iterable[Range]) -> Range:
    lows, highs = zip(*logs, strict=True)
    return -math.hypot(*lows), math.hypot(*highs)


def _centred(low: float, high: float) -> Range:
    """As wide, but without the bias, which a ratio of two steps cancels."""
    return math.sqrt(low / high), math.sqrt(high / low)


def _inverse(logs: Range) -> Range:
    return -logs[1], -logs[0]


def _errors() -> Mapping[str, Any]:
    classes: Mapping[str, Any] = stored.load(stored.constants_path("errors"))["classes"]
    return classes


def _factors(name: str) -> Range:
    return _errors()[name]["low"], _errors()[name]["high"]


def _part(name: str, share: float) -> Part:
    return Part(name, share, *_factors(name))


def is_hardware(truth: CostModelLike) -> bool:
    """With any efficiencies and any calibration, but with no rule of another kind."""
    return truth == "hardware" if is_bundled(truth) else _is_hardware(load_cost_model(truth))


def _is_hardware(model: CostModel) -> bool:
    if not isinstance(model, Rules):
        return isinstance(model, Hardware)
    return all(rule.keeps_demands and _is_hardware(rule.model) for rule in model.rules)
