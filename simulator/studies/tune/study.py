"""From a JAX step to the flags, and the profile or the order, that make it fastest."""

import math
import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from simulator.base.errors import InputError
from simulator.base.files import PathLike, make_folder
from simulator.base.units import format_bytes, format_us
from simulator.compiler.compile import NO_DEVICE_FLAGS, Program, flags_in_force
from simulator.compiler.installed import installed_jax, unchecked_jax_notes
from simulator.compiler.ordering.orderer import Orderer
from simulator.compiler.ordering.schedule_jax import digest_of
from simulator.costs.registry import load_cost_model
from simulator.formats.xla_release import release_of
from simulator.graph import Graph, Kind
from simulator.hardware.cluster import Cluster
from simulator.scenario.chain import result_of
from simulator.scenario.overrides import Overrides, split_key
from simulator.scenario.result import Result
from simulator.scenario.scenario import Scenario, load_scenario
from simulator.scenario.stages import Stages
from simulator.scenario.xla_flags import Status, read_xla_flags
from simulator.scheduling.settings import SchedulerSettings
from simulator.studies.tune.climb import BASELINE, NO_TIME, Climb, Clock, OutOfTimeError, merged
from simulator.studies.tune.finish import Finish, with_order, with_profile, with_simulated_order
from simulator.studies.tune.ladder import Rung, Tuning
from simulator.studies.tune.subject import Subject, subject_of
from simulator.studies.tune.trials import Trial, Trials
from simulator.studies.workers.progress import progress_of

_SEARCH = SchedulerSettings(name="search")
# A profile or an order must be worth one more thing to keep beside the job.
_LEAST_GAIN = 0.002
# Of a GPU's memory, unless XLA_PYTHON_CLIENT_MEM_FRACTION says otherwise.
_JAX_POOL_SHARE = 0.75
_TRITON_ON = re.compile(r"--xla_gpu_enable_triton_gemm(=(true|1))?", re.I)


def tune(
    target: Any,
    out: PathLike | None = None,
    cluster: Cluster | None = None,
    *,
    overrides: Overrides | None = None,
    time_limit_s: float = 600.0,
    progress: bool = False,
) -> Tuning:
    """`target` is a traced function, "FILE.py:NAME", a dump folder or a module's file.

    `out` gets the files to use, and every compile, from which a later call resumes.
    """
    if not (isinstance(time_limit_s, int | float) and 0 < time_limit_s < math.inf):
        raise InputError("the time limit is a number of seconds above 0, such as 600.")
    scenario = _template(cluster, overrides or {})
    _check_flags()
    with progress_of("seconds of the time limit", progress) as report:
        clock = Clock(time_limit_s, report)
        subject = subject_of(target, scenario.cluster_for(None))
        folder = make_folder(tempfile.mkdtemp(prefix="lhsim-tuned-") if out is None else out)
        if subject.program is None:
            return _without_compiles(subject, scenario, folder)
        try:
            return _with_compiles(subject, subject.program, scenario, folder, clock)
        except OutOfTimeError:
            problem = f"one compile takes over {time_limit_s:g} s. Raise --time-limit."
            raise InputError(problem) from None


def _check_flags() -> None:
    """XLA would end this process as the user's script imports JAX."""
    for flag in read_xla_flags(" ".join(flags_in_force())).report if flags_in_force() else ():
        if flag.status is Status.ABORTS:
            raise InputError(f"in XLA_FLAGS, {flag}")


def _template(cluster: Cluster | None, overrides: Overrides) -> Scenario:
    """A scenario that lacks only its graph."""
    for key in overrides:
        if split_key(key)[0] not in ("cluster", "truth"):
            advice = "Give your job's own flags in XLA_FLAGS."
            raise InputError(f"tune takes only keys of `cluster` and `truth`. {advice}", key=(key,))
    keys = {"workload": {"graph": "fsdp_layer"}} | ({"cluster": cluster} if cluster else {})
    return load_scenario(keys, overrides)


def _simulated(scenario: Scenario, graph: Graph) -> Result:
    return result_of(scenario.with_overrides({"workload.graph": graph}, from_file=True), Stages())


def _with_compiles(
    subject: Subject, program: Program, scenario: Scenario, folder: Path, clock: Clock
) -> Tuning:
    devices, truth = math.prod(program.grid), scenario.settings.truth
    cluster = scenario.cluster_for(devices)
    if cluster.devices != devices:
        problem = f"the step is for {devices:,} GPUs, but the cluster is {cluster}. Match the two."
        raise InputError(problem, key=("cluster", "nodes"))
    with installed_jax() as release:
        orderer = Orderer(cluster, _SEARCH, load_cost_model(truth), None, release.name)
    settings = digest_of([cluster, truth, flags_in_force()])
    simulate = partial(_simulated, scenario)
    trials = Trials(program, orderer, settings, folder / "compiles", simulate, clock.tick)
    climb = Climb(trials, clock, set(program.options))
    own, dumped = climb.baseline.graph, subject.compiled
    is_same = dumped is not None and _op_names(own) == _op_names(dumped)
    climb.run(will_reorder=orderer.can_reorder(own))
    names_hold = subject.is_traced or is_same
    finishes = [
        with_order(climb.best, trials, orderer, folder, names_hold),
        with_profile(climb.best, trials, folder, names_hold),
    ]
    notes = [*subject.notes, *unchecked_jax_notes()]
    if dumped is not None and not is_same:
        notes += _differences(climb.baseline.result, _simulated(scenario, dumped))
    if any(_TRITON_ON.fullmatch(flag) for flag in flags_in_force()):
        notes.append(
            "Without a GPU, Triton matmuls get placeholder tiles, so their times are rough."
        )
    # Otherwise every figure here is of a compile without them.
    usual = [flag for flag in NO_DEVICE_FLAGS if "triton" in flag]
    tuning = _tuning(subject, climb.rows, climb.tried, finishes, usual, notes)
    return replace(tuning, compiles=trials.compiles)


def _op_names(graph: Graph) -> set[tuple[str, str]]:
    """A dump may leave out the names of tuples' elements."""
    return {(op.name, op.opcode) for op in graph.ops() if op.kind is not Kind.ELEMENT}


def _differences(recompiled: Result, dumped: Result) -> Iterator[str]:
    if abs(recompiled.step_time_us / dumped.step_time_us - 1) > 0.02:
        yield (
            f"The dump's own module takes {format_us(dumped.step_time_us)}, and compiled here, "
            f"{format_us(recompiled.step_time_us)}. Gains are over the latter. Give the job's own "
            "flags in XLA_FLAGS, and install its JAX."
        )


def _without_compiles(subject: Subject, scenario: Scenario, folder: Path) -> Tuning:
    assert subject.compiled
    result = _simulated(scenario, subject.compiled)
    graph, cluster = result.timeline.schedule.graph, result.timeline.cluster
    model = load_cost_model(scenario.settings.truth)
    orderer = Orderer(cluster, _SEARCH, model, None, release_of(graph).name)
    best = Trial((), result, None)
    finishes = [
        with_simulated_order(best, orderer),
        with_profile(best, None, folder, names_hold=True),
    ]
    return _tuning(subject, [Rung(BASELINE, (), result)], [], finishes, [], [*subject.notes])


def _tuning(
    subject: Subject,
    rows: list[Rung],
    tried: list[Rung],
    finishes: list[Finish],
    usual_flags: list[str],
    notes: list[str],
) -> Tuning:
    baseline, reached = rows[0].result, rows[-1].result
    assert baseline
    assert reached
    usable = [
        (result.step_time_us, place)
        for place, each in enumerate(finishes)
        if each.can_be_used and (result := each.rung.result) and result.fits
        if (each.rung.gain or 0) >= _LEAST_GAIN or not reached.fits
    ]
    top = finishes[min(usable)[1]] if usable else Finish(rows[-1])
    tried = [*tried, *(each.rung for each in finishes if each is not top)]
    rows = [*rows, top.rung] if usable else rows
    best = top.rung.result or reached
    if not best.fits:
        rows, tried, best, top = rows[:1], [*rows[1:], *tried], baseline, Finish(rows[0])
    notes += [each.note for each in finishes if each.note and (each is top or not each.can_be_used)]
    if any(row.remark == NO_TIME for row in tried):
        notes.append("The time limit cut the search short. Run it again to go on from here.")
    if (
        best.fits
        and best.peak_memory_bytes > _JAX_POOL_SHARE * best.timeline.cluster.gpu.memory_bytes
    ):
        notes.append(
            f"The step needs {format_bytes(best.peak_memory_bytes)}, more than the 75% of a GPU "
            "that JAX takes by default. Raise XLA_PYTHON_CLIENT_MEM_FRACTION."
        )
    flags = merged([*usual_flags * (best is not baseline), *flags_in_force()], top.rung.flags)
    title = f"{subject.title} on {baseline.timeline.cluster}"
    return Tuning(
        title, baseline, best, tuple(rows), tuple(tried), " ".join(flags), top.files, top.python,
        tuple(notes),
    )  # fmt: skip
