"""The order chosen for one module, and its file.

{"version": 1, "module": "jit_step", "fingerprint": "…", …, "op_names": {"main": ["p0", …]}}
"""

import hashlib
import json
from pathlib import Path
from typing import Literal

from pydantic import Field

from simulator.base.documents import read_document
from simulator.base.errors import InputError
from simulator.base.files import write_text
from simulator.base.spec import Spec, parse_spec
from simulator.base.units import format_bytes, format_us
from simulator.costs.hardware.step_constants import gain_range
from simulator.graph import Graph, Kind


class Order(Spec):
    version: Literal[1] = 1
    module: str
    # XLA's fingerprint_before_lhs, and `wiring_of` the module.
    fingerprint: str = Field(pattern=r"^\w+$")
    wiring: str
    scheduler: str
    estimator: str
    # As the estimator predicts them.
    xla_step_time_us: float
    step_time_us: float = Field(gt=0)
    xla_peak_memory_bytes: int
    peak_memory_bytes: int
    guessed_share: float = 0.0
    # What XLA's scheduler allows temporaries.
    memory_limit_bytes: int
    # Why XLA's own order stays, if it does.
    kept_because: str = ""
    # What the reader and the estimator had to assume.
    warnings: tuple[str, ...] = ()
    # For each computation that changes, its instructions in running order.
    op_names: dict[str, list[str]] = Field(default_factory=dict, repr=False)

    @property
    def gain(self) -> float:
        return self.xla_step_time_us / self.step_time_us - 1

    def kept(self, because: str) -> "Order":
        figures = {
            "step_time_us": self.xla_step_time_us,
            "peak_memory_bytes": self.xla_peak_memory_bytes,
        }
        return self.model_copy(update=figures | {"op_names": {}, "kept_because": because})

    def __str__(self) -> str:
        before = format_us(self.xla_step_time_us)
        if not self.op_names:
            return f"{self.module}: keeps XLA's order, at {before}: {self.kept_because}."
        low, high = gain_range(self.gain)
        memory = map(format_bytes, (self.xla_peak_memory_bytes, self.peak_memory_bytes))
        return (
            f"{self.module}: {before} → {format_us(self.step_time_us)} predicted, {self.gain:+.1%} "
            f"({low:+.1%} to {high:+.1%}{', inside the error' * (low <= 0)}); "
            f"memory {' → '.join(memory)}."
            + f" {self.guessed_share:.0%} of the work is a guess."
            * (self.guessed_share >= 0.005)
        )


def wiring_of(graph: Graph) -> str:
    """A digest of its ops and edges. Autotuning changes XLA's fingerprint, but not this."""
    wiring = [
        (
            name,
            op.name,
            op.opcode,
            [each.ops[p].name for p in op.operands],
            op.kind is Kind.START and op.work,
        )
        for name, each in graph.computations.items()
        for op in each.ops
    ]
    return hashlib.sha256(repr(sorted(map(repr, wiring))).encode()).hexdigest()[:32]


def write_order(order: Order, path: Path) -> None:
    write_text(path, json.dumps(order.model_dump()) + "\n")


def read_order(path: Path) -> Order:
    return parse_spec(Order, read_document(path))


def save_order(order: Order, folder: Path) -> None:
    write_order(order, folder / f"{order.fingerprint}.json")


def load_orders(folder: Path) -> list[Order]:
    if not (paths := sorted(folder.glob("*.json"))):
        problem = "no saved order is here. Give the folder that `save=` or `lhsim tune` wrote."
        raise InputError(problem, folder)
    return list(map(read_order, paths))
