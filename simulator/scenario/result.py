"""The result of one run."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from simulator.base.errors import InputError
from simulator.base.files import PathLike, read_text, write_text
from simulator.base.units import format_bytes, format_us
from simulator.costs.registry import name_of
from simulator.execution.settings import ExecutionSettings
from simulator.execution.timeline import Timeline
from simulator.formats.xla_release import release_of
from simulator.reports.answer import InNotebook
from simulator.reports.caveats import caveats
from simulator.reports.explain.names import idle_name, program_name
from simulator.reports.tables import Table, percent
from simulator.scenario import ranges
from simulator.scenario.scenario import Scenario
from simulator.scenario.stages import Stages
from simulator.scheduling.memory import MemoryUse
from simulator.workloads.given import GivenGraph
from simulator.workloads.what_if import WhatIf
from simulator.workloads.workload import Figure

_KEYS = (
    *("scheduler", "estimator", "truth", "step_time_us", "estimator_step_time_us"),
    *("compute_us", "comm_us", "exposed_comm_us", "idle_us", "host_wait_us", "lower_bound_us"),
    *("peak_memory_bytes", "fits", "guessed_share", "xla_release"),
    *("mean_watts", "energy_joules", "clock_mhz", "warnings"),
)


@dataclass(frozen=True, repr=False)
class Result(InNotebook):
    """Times are those of the rank that computes for longest; memory, of the fullest."""

    scenario: Scenario
    timeline: Timeline
    memory: MemoryUse
    bound_us: float
    figures: tuple[Figure, ...] = ()
    notes: tuple[str, ...] = ()
    stages: Stages = field(default_factory=Stages, compare=False)

    @cached_property
    def estimate(self) -> Timeline:
        """The same schedule under the estimator. A compiler knows of no stragglers or jitter."""
        schedule, settings = self.timeline.schedule, self.scenario.settings
        calm = ExecutionSettings(comm_streams=settings.execution.comm_streams)
        estimator, cluster = settings.estimator_for(schedule.graph), self.timeline.cluster
        with self.scenario.locating_errors():
            return self.stages.timeline(schedule, cluster, estimator, calm, as_estimator=True)

    @property
    def scheduler(self) -> str:
        return self.timeline.schedule.scheduler

    @property
    def estimator(self) -> str:
        model = self.scenario.settings.estimator_for(self.timeline.schedule.graph)
        return name_of(model, as_estimator=True)

    @property
    def truth(self) -> str:
        return self.timeline.prices.model

    @property
    def step_time_us(self) -> float:
        return self.timeline.step_time_us

    @cached_property
    def basis(self) -> ranges.Basis:
        return ranges.basis_of(self.scenario.settings, self.timeline, self.figures)

    @property
    def range_basis(self) -> dict[str, Any]:
        return self.basis.to_dict()

    @property
    def step_time_range_us(self) -> list[float] | None:
        """Where 80% of measured steps should lie. None where no measured error applies."""
        stated = (figure.value for figure in self.figures if figure.key == ranges.STEP_KEY)
        found = self.basis.around(self.step_time_us)
        return list(next(stated, found)) if found else None

    def gain_range_over(self, before: "Result", is_order: bool = True) -> ranges.Range | None:
        """Of `before`'s step ÷ this one − 1."""
        gain = before.step_time_us / self.step_time_us - 1 if self.step_time_us else 0.0
        return ranges.gain_range(gain, before.basis, self.basis, is_order)

    @property
    def estimator_step_time_us(self) -> float:
        return self.estimate.step_time_us

    @property
    def compute_us(self) -> float:
        return self.timeline.compute_us

    @property
    def comm_us(self) -> float:
        return self.timeline.comm_us

    @property
    def exposed_comm_us(self) -> float:
        return self.timeline.exposed_comm_us

    @property
    def exposed_comm_by_stage_us(self) -> list[float]:
        return self.timeline.exposed_by_stage_us

    @property
    def idle_us(self) -> float:
        return self.timeline.totals.idle_us

    @property
    def host_wait_us(self) -> float:
        return self.timeline.totals.host_us

    @property
    def copy_us(self) -> float:
        """In a trace, the time in which only copies and memsets ran."""
        return self.timeline.totals.copy_us

    @property
    def lower_bound_us(self) -> float:
        """A tight bound sums the same times in another order, which must not put it above."""
        is_tight = 0 < self.bound_us - self.step_time_us <= 1e-6 * self.bound_us
        return self.step_time_us if is_tight else self.bound_us

    @property
    def peak_memory_bytes(self) -> int:
        return self.memory.total_bytes

    @property
    def fits(self) -> bool:
        return self.peak_memory_bytes <= self.timeline.cluster.gpu.memory_bytes

    @property
    def guessed_share(self) -> float:
        return self.timeline.totals.guessed_share

    @property
    def mean_watts(self) -> float | None:
        """Of one GPU. These three are None under a truth that knows no energies."""
        return self.timeline.mean_watts

    @property
    def energy_joules(self) -> float | None:
        return self.mean_watts and self.mean_watts * self.step_time_us / 1e6

    @property
    def clock_mhz(self) -> float | None:
        power = self.timeline.prices.machine.power
        return power.usual_mhz * self.timeline.clock if power and self.mean_watts else None

    @property
    def network(self) -> dict[str, Any] | None:
        """None on one node."""
        return next((figure.value for figure in self.figures if figure.key == "network"), None)

    @property
    def xla_release(self) -> str:
        return release_of(self.timeline.schedule.graph).name

    @cached_property
    def warnings(self) -> list[str]:
        flags = self.scenario.flag_report
        unheeded = [str(flag) for flag in flags if flag.status not in ("applied", "no effect")]
        found = caveats(self.timeline, self.memory)
        believed = self.estimate.prices.notes if self._shows_estimator else ()
        return list(dict.fromkeys([*found, *believed, *self.notes, *unheeded]))

    @property
    def _shows_estimator(self) -> bool:
        """Not unasked for a model whose framework has no compiler to believe it."""
        settings = self.scenario.settings
        is_asked = "estimator" in settings.model_fields_set
        if self.timeline.is_trace:
            return is_asked
        return is_asked or self.scheduler != "as-given" or isinstance(settings.workload, GivenGraph)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        result = {key: getattr(self, key) for key in _KEYS}
        if self.timeline.is_trace:
            result["copy_us"] = self.copy_us
        for role, timeline in (("estimator", self.estimate), ("truth", self.timeline)):
            if timeline.prices.plugin_share is not None:
                result[f"{role}_plugin_share"] = timeline.prices.plugin_share
        if len(self.exposed_comm_by_stage_us) > 1:
            result["exposed_comm_by_stage_us"] = self.exposed_comm_by_stage_us
        if self.scenario.flag_report:
            result["xla_flags"] = [flag._asdict() for flag in self.scenario.flag_report]
        return result | {figure.key: figure.value for figure in self.figures_with_ranges}

    @cached_property
    def figures_with_ranges(self) -> list[Figure]:
        """The step's range, then the workload's figures. A server's highest rate has one too."""
        times_us, note = self.step_time_range_us, self.basis.note
        text = f"{ranges.times_text(times_us)}; {note}" if times_us else f"no range; {note}"
        found = [Figure(ranges.STEP_KEY, times_us, ranges.LABEL, text)]
        for figure in self.figures:
            if figure.key == ranges.STEP_KEY:
                found[0] = figure if times_us else found[0]
                continue
            found.append(figure)
            if figure.key == "max_tokens_per_s_per_gpu":
                factors = self.basis.around(1.0)
                rates = factors and [figure.value / factor for factor in reversed(factors)]
                label = "likely highest output" if rates and figure.value else ""
                text = "{:,.0f} to {:,.0f}; output tokens a second a GPU".format(*rates or (0, 0))
                found.append(Figure(f"{figure.key}_range", rates, label, text))
        return [*found, Figure("range_basis", self.range_basis, "", "")]

    @property
    def title(self) -> str:
        graph = self.timeline.schedule.graph
        return f"{graph.title} on {self.timeline.cluster}"

    def tables(self) -> list[Table]:
        step_us, gpu = self.step_time_us or 1.0, self.timeline.cluster.gpu

        def part(name: str, time_us: float, remark: str = "") -> tuple[str, str, str]:
            return f"  {name}", format_us(time_us), percent(time_us / step_us) + remark

        def believed() -> tuple[str, str, str]:
            time_us = self.estimator_step_time_us
            error = percent(time_us / step_us - 1, signed=True)
            return f"as {self.estimator} predicts it", format_us(time_us), error

        is_trace = self.timeline.is_trace
        waits = [(idle_name(is_trace), self.idle_us), ("waiting for the host", self.host_wait_us)]
        waits = [("copies", self.copy_us), *waits[::-1]] if is_trace else waits
        likely, *figures = [
            (figure.label, *figure.text.partition("; ")[::2])
            for figure in self.figures_with_ranges
            if figure.label
        ]
        rows = [
            ("step time", format_us(self.step_time_us), self._whose_parts()),
            part("compute", self.compute_us),
            part(
                "exposed communication", self.exposed_comm_us, f"; {format_us(self.comm_us)} in all"
            ),
            *(part(name, time_us) for name, time_us in waits if time_us >= 0.05),
            *self._most_exposed(),
            likely,
            (
                "lower bound",
                format_us(self.lower_bound_us),
                "with no pause and no wait for the host"
                if is_trace
                else f"no order wins more than {percent(1 - self.lower_bound_us / step_us)}",
            ),
            *([believed()] if self._shows_estimator else []),
            (
                "peak memory",
                format_bytes(self.peak_memory_bytes),
                f"of {format_bytes(gpu.memory_bytes)}",
            ),
            *self._power_rows(),
            ("resting on a guess", percent(self.guessed_share), ""),
            *[("XLA as in JAX", self.xla_release, self._why_this_release())]
            * self._shows_estimator,
            *figures,
        ]
        roles = f"scheduler {self.scheduler}, estimator {self.estimator}, truth {self.truth}"
        tables = [Table(f"{self.title}: {roles}", (), rows, ends_in_text=True)]
        if flags := self.scenario.flag_report:
            tables.append(Table("XLA flags", ("flag", "status", "why"), flags, text_columns=3))
        return tables

    def _whose_parts(self) -> str:
        entries = [each.entry for each in self.timeline.schedule.graph.programs]
        stage = entries.index(self.timeline.busiest.program.entry)
        word = program_name(self.timeline.is_trace)
        return f"its parts are those of {word} {stage}, which computes most" * (len(entries) > 1)

    def _most_exposed(self) -> list[tuple[str, str, str]]:
        by_stage = self.exposed_comm_by_stage_us
        most_us, mean = max(by_stage), format_us(sum(by_stage) / len(by_stage))
        word = program_name(self.timeline.is_trace)
        where = (
            f"on {word} {by_stage.index(most_us)}; {mean} on the mean of {len(by_stage)} {word}s"
        )
        return [("most exposed communication", format_us(most_us), where)] * (len(by_stage) > 1)

    def _power_rows(self) -> list[tuple[str, str, str]]:
        if not (watts := self.mean_watts):
            return []
        limit = f"of {self.timeline.cluster.gpu.power_watts:,.0f} W"
        joules = self.energy_joules or 0.0
        energy = f"{joules:,.0f} J" if joules >= 100 else f"{joules:.3g} J"
        return [
            (
                "power a GPU",
                f"{watts:,.0f} W",
                f"{limit}; {energy} a step, at {self.clock_mhz:,.0f} MHz",
            )
        ]

    def _why_this_release(self) -> str:
        graph = self.timeline.schedule.graph
        if graph.chosen_release:
            return "as set"
        if len(graph.xla_releases) == 1:
            return "told from the module"
        others = " or ".join(graph.xla_releases[:-1])
        return f"{f'or {others}' if others else 'assumed'}; `xla_release` sets it"

    def write_trace(self, path: PathLike) -> None:
        """The timeline, for ui.perfetto.dev."""
        from simulator.reports.trace import write_trace

        write_trace(self.timeline, path)

    def write_schedule(self, path: PathLike) -> None:
        """Each computation's op names in running order, as JSON."""
        write_text(path, json.dumps(self.timeline.schedule.op_names(), indent=1) + "\n")

    def write_hlo(self, path: PathLike) -> None:
        """The module that was read, as HLO text in the order of this schedule."""
        from simulator.formats.hlo.writer import write_hlo

        schedule = self.timeline.schedule
        source = schedule.graph.source
        text = read_text(source) if source else ""
        is_hlo = "HloModule" in text[:10_000] or source.removesuffix(".gz").endswith(".hlo")
        if not is_hlo or self.scenario.settings.what_if != WhatIf():
            raise InputError("HLO can be written only for an HLO file, and without `what_if`.")
        write_text(path, write_hlo(text, schedule.op_names(), source, schedule.keeps_sync_marks))

    def _figure(self, key: str) -> Any:
        """The JSON keys that a workload adds, such as `mfu`."""
        for figure in self.__dict__.get("figures", ()):
            if figure.key == key:
                return figure.value
        raise AttributeError(f"this Result has no attribute '{key}'")

    if not TYPE_CHECKING:  # Or a misspelt attribute would pass the type check.
        __getattr__ = _figure

    def __repr__(self) -> str:
        return f"<Result: {self.title}, {format_us(self.step_time_us)} a step>"
