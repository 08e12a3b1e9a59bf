"""One `schedule_jax`: its settings, and what it does with each module that XLA hands over.

Processes that run different orders deadlock. So only what follows from the module and the settings
may end in a warning. Any other failure is raised.
"""

import hashlib
import logging
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from simulator.base.errors import InputError
from simulator.base.text import printable
from simulator.compiler.ordering.choice import choose_order
from simulator.compiler.ordering.order import Order, wiring_of
from simulator.costs.rules import Rules
from simulator.formats.hlo.reader import parse_hlo
from simulator.formats.xla_release import load_release
from simulator.graph import Graph, Kind, Stage
from simulator.graph.checks import check_runs
from simulator.hardware.cluster import Cluster, resized
from simulator.scenario.xla_flags import read_xla_flags
from simulator.scheduling.settings import SchedulerSettings

log = logging.getLogger("lhsim")
DROPS_DONATION = (
    "In this JAX, a module that is given another order loses its buffer donation. Install JAX 0.11 "
    "or later, or use the profile that `lhsim tune` writes."
)
_LIMIT_FLAGS = ("_limit", "_slop_factor")
_DEFINED = re.compile(r"^  (?:ROOT )?(\S+) = ", re.M)


@dataclass
class Compile:
    """What is known of the compile under way, and what became of its module."""

    # jax.jit's compiler_options.
    options: Mapping[str, Any] = field(default_factory=dict)
    devices: int | None = None
    order: Order | None = None
    # The same in every process that compiles this module, whatever lhsim makes of it.
    identity: str = ""


@dataclass(frozen=True)
class Orderer:
    cluster: Cluster
    settings: SchedulerSettings
    estimator: Rules
    # If given, these are the only orders that it applies.
    saved: list[Order] | None
    release: str
    # It leaves XLA's order in place.
    only_finds: bool = False

    def can_reorder(self, graph: Graph) -> bool:
        return not (graph.donated and load_release(self.release).transform_drops_donation)

    def transform(self, proto: bytes, compile: Compile) -> bytes | None:
        # This spares the autotuner's many small modules a parse.
        if b"-start" not in proto:
            return None
        from jaxlib import xla_client

        module = xla_client.hlo.HloModule.from_serialized_hlo_module_proto(proto)
        text = module.to_string()
        identity = module.name, _DEFINED.findall(text), _limit_flags(compile)
        compile.identity = hashlib.sha256(repr(identity).encode()).hexdigest()
        try:
            graph, cluster = self._read(text, module.name, compile)
        except InputError as error:
            log.warning(printable(f"{module.name}: keeps XLA's order, as it was not read: {error}"))
            return None
        if not any(op.kind is Kind.START and not op.sync for op in graph.ops()):
            return None
        if not (self.only_finds or self.can_reorder(graph)):
            log.warning(printable(f"{graph.name}: keeps XLA's order. {DROPS_DONATION}"))
            return None
        if self.saved is None:
            compile.order = choose_order(graph, cluster, self._limited(compile), self.estimator)
        else:
            compile.order = self._saved_for(graph)
        if self.only_finds or not (compile.order and compile.order.op_names):
            return None
        return _reordered(module, compile.order)

    def _read(self, text: str, name: str, compile: Compile) -> tuple[Graph, Cluster]:
        graph = parse_hlo(text, name, compile.devices)
        # No later pass has marked anything yet, so each mark is the user's own, and stays.
        graph = replace(graph, stage=Stage.UNSCHEDULED, xla_releases=(self.release,))
        check_runs(graph)
        cluster = resized(self.cluster, graph.devices)
        if cluster.devices != graph.devices:
            raise InputError(f"its {graph.devices:,} GPUs fill no whole nodes of {self.cluster}.")
        return graph, cluster

    def _limited(self, compile: Compile) -> SchedulerSettings:
        """XLA's own limits hold wherever the user set none here."""
        keys = read_xla_flags(" ".join(_limit_flags(compile)), [self.release]).settings
        limits = {key.removeprefix("scheduler."): value for key, value in keys.items()}
        unset = SchedulerSettings.model_fields.keys() - self.settings.model_fields_set
        return self.settings.model_copy(update={k: limits[k] for k in limits if k in unset})

    def _saved_for(self, graph: Graph) -> Order | None:
        wiring = wiring_of(graph)
        alike = [each for each in self.saved or () if each.wiring == wiring]
        if not alike:
            log.warning(
                printable(
                    f"{graph.name}: keeps XLA's order, as none was saved for it. An order holds "
                    "for one program, with one JAX, one set of flags and one kind of GPU."
                )
            )
        return max(alike, key=lambda each: each.fingerprint == graph.fingerprint, default=None)


def _limit_flags(compile: Compile) -> list[str]:
    given = [f"--{name}={value}" for name, value in compile.options.items()]
    return [
        flag
        for flag in [*os.environ.get("XLA_FLAGS", "").split(), *given]
        if flag.startswith("--xla_gpu") and flag.partition("=")[0].endswith(_LIMIT_FLAGS)
    ]


def _reordered(module: Any, order: Order) -> bytes:
    """By name, since XLA cannot parse all the text that it prints."""
    schedule, computations = module.schedule(), {each.name: each for each in module.computations()}
    for name, op_names in order.op_names.items():
        ops = (
            {op.name: op for op in computations[name].instructions()}
            if name in computations
            else {}
        )
        if sorted(op_names) != sorted(ops):
            raise InputError(f'the order for {module.name} does not list the ops of "{name}".')
        schedule.set_sequence(computations[name], [ops[each] for each in op_names])
    schedule.verify()
    module.set_schedule(schedule)
    proto: bytes = module.as_serialized_hlo_module_proto()
    return proto
