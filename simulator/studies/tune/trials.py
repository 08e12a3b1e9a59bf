"""One compile under some flags, and its worth. Each is kept, so that a killed run resumes."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from simulator.base.files import make_folder, read_bytes, write_text
from simulator.compiler.compile import Program, compile_for_gpu, flags_in_force
from simulator.compiler.ordering.order import Order, read_order, write_order
from simulator.compiler.ordering.orderer import Compile, Orderer
from simulator.formats import cache
from simulator.formats.hlo.files import read_hlo
from simulator.graph import Graph
from simulator.scenario.result import Result

Flags = tuple[str, ...]
Simulate = Callable[[Graph], Result]
# That of a custom partitioner, which differs in each process.
_CALLBACK_ADDRESS = re.compile(r'backend_config = "\d{12,}"')


@dataclass(frozen=True)
class Trial:
    flags: Flags
    # The final module, as XLA ordered it.
    result: Result
    # The order that lhsim would put in its place.
    order: Order | None

    @property
    def graph(self) -> Graph:
        return self.result.timeline.schedule.graph

    @property
    def reordered_us(self) -> float:
        return self.result.step_time_us / (1 + (self.order.gain if self.order else 0.0))


class Trials:
    """`settings` is a digest of what `orderer` depends on, or None if nothing may be reused."""

    def __init__(
        self,
        program: Program,
        orderer: Orderer,
        settings: str | None,
        folder: Path,
        simulate: Simulate,
        while_waiting: Callable[[], None],
    ) -> None:
        self._program, self._orderer, self._simulate = program, orderer, simulate
        self._folder, self._while_waiting = make_folder(folder), while_waiting
        text = _CALLBACK_ADDRESS.sub("", program.text)
        inputs = text, program, settings, version("jax"), flags_in_force()
        self._key, self._reuses = cache.digest(*inputs), settings is not None
        self.compiles = self.reused = 0
        self.longest_s = 0.0

    def has(self, flags: Flags) -> bool:
        return self._reuses and self._path(flags).is_file()

    def run(self, flags: Flags, profile: Path | None = None, order: Order | None = None) -> Trial:
        """With neither a profile nor an order, it also finds lhsim's order, and leaves XLA's in."""
        given = read_bytes(profile) if profile else order and order.op_names
        path = self._path(flags, given)
        beside = path.with_suffix("").with_suffix(".order.json")
        if self._reuses and path.is_file():
            self.reused += 1
        else:
            began_s = time.monotonic()
            text, found = self._compile(flags, bool(profile), order)
            beside.unlink(missing_ok=True)
            if found:
                write_order(found, beside)
            # The module comes last, since it is what marks the trial as done.
            write_text(path, text)
            self.compiles += 1
            self.longest_s = max(self.longest_s, time.monotonic() - began_s)
        graph = replace(read_hlo(path), xla_releases=(self._orderer.release,))
        return Trial(flags, self._simulate(graph), read_order(beside) if beside.exists() else None)

    def _path(self, flags: Sequence[str], given: object = None) -> Path:
        return self._folder / f"{cache.digest(self._key, flags, given)[:16]}.hlo.gz"

    def _compile(
        self, flags: Flags, has_profile: bool, order: Order | None
    ) -> tuple[str, Order | None]:
        options = dict(flag.removeprefix("--").split("=", 1) for flag in flags)
        replicas, partitions = self._program.grid
        compile = Compile(options | dict(self._program.options), replicas * partitions)
        orderer = replace(self._orderer, saved=[order] if order else None, only_finds=not order)
        transform = None if has_profile else lambda proto: orderer.transform(proto, compile)
        text = compile_for_gpu(
            self._program, orderer.cluster, flags, transform, self._while_waiting
        )
        return text, compile.order
