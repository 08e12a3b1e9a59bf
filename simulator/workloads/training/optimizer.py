"""What an optimizer keeps for each weight."""

from typing import Any, Literal

from simulator.base.spec import Spec

_BYTES = {"fp32": 4, "bf16": 2, "fp8": 1}


class Optimizer(Spec):
    # Muon has one moment, and leaves the embedding and the head to Adam.
    name: Literal["adam", "muon"] = "adam"
    # An FP32 copy beside the 16-bit weights.
    master_weights: bool = True
    moments: Literal["fp32", "bf16", "fp8"] = "fp32"

    @classmethod
    def expand(cls, data: Any) -> Any:
        return {"name": data.lower().replace("adamw", "adam")} if isinstance(data, str) else data

    def bytes_per_weight(self, in_layer: bool = True) -> int:
        moments = 1 if self.name == "muon" and in_layer else 2
        return 4 * self.master_weights + moments * _BYTES[self.moments]
