"""A GPU's data sheet, from models/gpus/ or from a user's own file."""

import re
from functools import cache
from typing import Any, Self

from pydantic import Field, model_validator

from simulator.base.bundled import bundled_files
from simulator.base.documents import read_document
from simulator.base.errors import InputError, unknown
from simulator.base.spec import (
    Bytes,
    BytesPerSecond,
    Count,
    Spec,
    looks_like_path,
    parse_spec,
    resolve_path,
)
from simulator.graph import dtype_bits

_GENERATIONS = {"sm_80": "ampere", "sm_90": "hopper", "sm_100": "blackwell", "sm_103": "blackwell"}
# NVIDIA's architectures from Volta to the Blackwell of data centres.
_KNOWN_ARCHITECTURES = {*_GENERATIONS, "sm_70", "sm_75", "sm_86", "sm_89"}
_OTHER_MAKERS = re.compile(
    r"(?<![a-z])(amd|instinct|radeon|mi\d{2,3}|intel|gaudi|tpu|trainium|ascend)", re.IGNORECASE
)
_TIMED_RATES = ("sustained_bf16_tflops", "best_bf16_tflops")
# The part of a name that tells the chip, and the data sheet that stands for it.
_CHIPS = {
    "gb300": "gb300",
    "gb200": "gb200",
    "gh200": "gh200",
    "b300": "b300",
    "b200": "b200",
    "h200.*nvl": "h200-nvl",
    "h200": "h200",
    "h100.*nvl": "h100-nvl",
    "h[18]00.*pcie": "h100-pcie",
    "h[18]00": "h100-sxm",
    "a[18]00.*40": "a100-sxm-40",
    "a[18]00": "a100-sxm-80",
    "l40": "l40s",
    "v100": "v100-sxm-32",
    r"\bt4\b": "t4",
}


class Gpu(Spec):
    """Peaks are dense, and link rates are one way."""

    name: str
    aliases: tuple[str, ...] = ()
    # XLA picks its S-curve preset by this name, and its tables by the architecture.
    device_name: str = ""
    arch: str = ""
    source: str = ""
    sms: Count
    clock_ghz: float = Field(1.7, gt=0)
    memory_bytes: Bytes = Field(alias="memory", gt=0)
    memory_bytes_per_s: BytesPerSecond = Field(alias="memory_bandwidth")
    l2_bytes: Bytes = Field(40 << 20, alias="l2")
    bf16_tflops: float = Field(gt=0)
    fp32_tflops: float | None = Field(None, gt=0)
    tf32_tflops: float | None = Field(None, gt=0)
    fp8_tflops: float | None = Field(None, gt=0)
    fp4_tflops: float | None = Field(None, gt=0)
    # The first of these that is given tells `hardware` how much of its peak a GPU without kernel
    # measurements holds: a large matmul's speed in a long loop, its best in a short one, or power.
    sustained_bf16_tflops: float | None = Field(None, gt=0)
    best_bf16_tflops: float | None = Field(None, gt=0)
    power_watts: float | None = Field(None, gt=0)
    # None where GPUs reach each other over PCIe.
    nvlink_bytes_per_s: BytesPerSecond | None = Field(None, alias="nvlink_bandwidth")
    # Cards that an NVLink bridge joins. They reach the rest of their node over PCIe.
    bridged_gpus: Count | None = None
    # To the host, whatever that link is called.
    pcie_bytes_per_s: BytesPerSecond = Field(63e9, alias="pcie_bandwidth")
    # The usual system, which a cluster takes as its defaults.
    gpus_per_node: Count = 8
    nvlink_domain: Count | None = None
    nic_bytes_per_s: BytesPerSecond = Field(50e9, alias="nic_bandwidth")

    @property
    def generation(self) -> str:
        """Empty if its architecture is not one that was measured."""
        return _GENERATIONS.get(self.arch.removesuffix("a"), "")

    @property
    def is_known_architecture(self) -> bool:
        """False for another maker's GPU, whatever `arch` it borrows, and for one that states none.

        `hardware` has only NVIDIA's kernels and NCCL to go by, so its prices there are guesses.
        """
        is_others = _OTHER_MAKERS.search(f"{self.name} {self.device_name}")
        return self.arch.rstrip("af") in _KNOWN_ARCHITECTURES and not is_others

    @property
    def nearest_generation(self) -> str:
        if self.arch:
            return self.generation or "ampere"
        return "blackwell" if self.fp4_tflops else "hopper" if self.fp8_tflops else "ampere"

    @classmethod
    def expand(cls, data: Any) -> Any:
        """A name or a file stands for its data sheet, and further keys override that."""
        data = data if isinstance(data, dict) else {"name": data}
        name = resolve_path(data.get("name"))
        if not isinstance(name, str):
            return data
        sheet = _read_sheet(name) if looks_like_path(name) else _bundled_sheet(_plain(name))
        if not sheet and "sms" not in data:
            raise InputError(unknown("GPU", name, gpu_names(), "`lhsim list` shows all."))
        return _with_rates_scaled(sheet | data, sheet) | {"name": sheet.get("name", name)}

    @model_validator(mode="after")
    def _check_rates(self) -> Self:
        for key in _TIMED_RATES:
            if (tflops := getattr(self, key) or 0) > self.bf16_tflops:
                problem = (
                    f"{tflops:,g} TFLOP/s is above the peak of {self.bf16_tflops:,g}. Give the "
                    "dense rate that a matmul reached, or raise `bf16_tflops`."
                )
                raise InputError(problem, key=(key,))
        return self

    def matmul_flops_per_s(self, dtype: str) -> float:
        """The peak for inputs of `dtype`. A type without units of its own runs as a wider one."""
        bits = dtype_bits(dtype)
        if bits > 16:
            return (self.tf32_tflops or self.fp32_tflops or self.bf16_tflops / 2) * 1e12
        narrow = (self.fp4_tflops if bits <= 4 else None) or (
            self.fp8_tflops if bits <= 8 else None
        )
        return (narrow or self.bf16_tflops) * 1e12


def gpu_names() -> list[str]:
    return list(bundled_files("models/gpus"))


def is_bundled_gpu(name: str) -> bool:
    return bool(_bundled_sheet(_plain(name)))


def sheet_named(name: str) -> str | None:
    """The bundled GPU that a table's cell names, or failing that, one with the same chip."""
    if sheet := _bundled_sheet(_plain(name)):
        return str(sheet["name"])
    return next((sheet for chip, sheet in _CHIPS.items() if re.search(chip, name.lower())), None)


def _with_rates_scaled(keys: dict[str, Any], sheet: dict[str, Any]) -> dict[str, Any]:
    """Under a what-if on the peak, the sheet's timed rates keep their share of it."""
    peak = keys.get("bf16_tflops")
    if not (sheet and isinstance(peak, int | float) and peak > 0) or peak == sheet["bf16_tflops"]:
        return keys
    kept = (key for key in _TIMED_RATES if sheet.get(key) and keys[key] == sheet[key])
    return keys | {key: sheet[key] * peak / sheet["bf16_tflops"] for key in kept}


def _read_sheet(path: str) -> dict[str, Any]:
    document = read_document(path)
    if not isinstance(document.data, dict) or looks_like_path(str(document.data.get("name"))):
        raise InputError("a GPU file holds keys and values, with a plain `name`.", path)
    return parse_spec(Gpu, document).model_dump(by_alias=True)


def _plain(name: str) -> str:
    return name.strip().lower().replace("_", "-").replace(" ", "-").removeprefix("nvidia-")


@cache
def _bundled_sheet(name: str) -> dict[str, Any]:
    """By its name, an alias, or the name that the driver gives it. Empty if there is none."""
    files = bundled_files("models/gpus")
    for path in [files[name]] if name in files else files.values():
        sheet: dict[str, Any] = read_document(path).data
        if name in (sheet["name"], *sheet.get("aliases", ()), _plain(sheet["device_name"])):
            return sheet
    return {}
