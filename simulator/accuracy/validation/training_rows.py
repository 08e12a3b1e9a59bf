"""A row of a training.csv as a scenario, with the defaults that its empty cells took.

A cell sets the key of its name and nothing else, and `set` holds any further keys. An empty cell is
something that the source did not state, so what stands in for it is reported. Of the labels, only
`model` is read: it may name a model with latent attention, which no column describes.
"""

import re
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, TypeVar, get_args

from simulator.base.errors import InputError
from simulator.formats.tables import Row
from simulator.hardware.cluster import Cluster
from simulator.hardware.gpu import Gpu, is_bundled_gpu, sheet_named
from simulator.scenario.overrides import Overrides, anchor_paths, apply_overrides, parse_overrides
from simulator.workloads.architecture import Architecture
from simulator.workloads.parallel import AXES
from simulator.workloads.training.frameworks import (
    LATEST_YEAR,
    AttentionKernel,
    Framework,
    find_framework,
    load_framework,
)
from simulator.workloads.training.recompute import POLICIES
from simulator.workloads.training.workload import Precision, Training

T = TypeVar("T")
REQUIRED = ("layers", "hidden", "gpu", "seq_len", "global_batch")
COLUMNS = (
    *REQUIRED,
    *AXES,
    *("framework", "year", "model", "ffn", "heads", "kv_heads", "head_dim", "vocab", "gated_mlp"),
    *("experts", "top_k", "expert_ffn", "shared_experts", "attention", "precision", "micro_batch"),
    *("nodes", "gpus_per_node", "nics_per_node", "nic_gbps", "vp", "sequence_parallel"),
    *("zero_stage", "recompute", "remat", "tp_overlap", "set"),
)
# The columns whose keys have another name.
_KEYS = {
    "year": "software_year",
    "vp": "pipeline.interleave",
    "tp_overlap": "overlap.tp",
    "nic_gbps": "nic_bandwidth",
}
# Other words for the values of a column.
_ATTENTION = {"eager": "unfused", "math": "unfused", "vanilla": "unfused", "naive": "unfused"}
_RECOMPUTE = {"true": "full", "yes": "full", "false": "none", "no": "none", "off": "none"}
_LATENT = ("kv_lora_rank", "q_lora_rank", "rope_head_dim", "head_dim", "v_head_dim")
# What a tuned run aims at: the bubble's share of the step, the tokens of one pass on a rank, and
# the share of memory that leaves room for the allocator.
_TUNED_BUBBLE = 0.05
_TUNED_TOKENS = 8192
_USABLE_MEMORY = 0.9
_WIDEST_TP = 8
_FIRST_INTERLEAVING_YEAR = 2022


@dataclass
class RowReader:
    row: Row
    # Those of the command line.
    overrides: Overrides
    # Column → what was taken for it.
    defaults: dict[str, str] = field(default_factory=dict)

    def scenario(self) -> dict[str, Any]:
        row, keys = self.row, self._keys
        year = self._or("year", row.optional_integer("year"), LATEST_YEAR)
        year, name = min(max(year, 2000), LATEST_YEAR), self._framework()
        stated = keys.get("workload.software_year")
        framework = load_framework(
            find_framework(str(keys.get("workload.framework"))) or name,
            stated if isinstance(stated, int) else year,
            keys.get("workload.tuned") is True,
        )
        degrees = {axis: row.optional_integer(axis, 1) for axis in AXES}
        is_whole = degrees["dp"] is not None and degrees["fsdp"] is not None
        cluster = self._cluster(prod(filter(None, degrees.values())), is_whole)
        workload: dict[str, Any] = {
            "model": self._model(),
            "framework": name,
            "software_year": year,
            "seq_len": row.integer("seq_len", 1),
            "global_batch": row.integer("global_batch", 1),
            "precision": self._precision(),
            "parallel": self._parallel(degrees, Cluster(**cluster).devices, framework),
            **self._attention(framework),
        }
        workload |= self._techniques(workload, framework)
        data = {"workload": workload, "cluster": cluster}
        self._tune(data, framework, year)
        for column in [column for column in self.defaults if keys.keys() & _keys_of(column)]:
            del self.defaults[column]
        return apply_overrides(data, self.settings)

    @property
    def _keys(self) -> dict[str, Any]:
        """Those that win over the cells, and so decide what stands in for an empty one."""
        return {**self.settings, **self.overrides}

    @cached_property
    def settings(self) -> Overrides:
        """The `set` column: dotted keys as `--set` takes them, split at semicolons."""
        text = "" if self.row.is_empty("set") else self.row.text("set")
        try:
            keys: Overrides = anchor_paths(parse_overrides(filter(str.strip, text.split(";"))))
        except InputError as error:
            raise self.row.error("set", error.problem.removeprefix("--set ")) from None
        return keys

    def _or(self, column: str, value: T | None, usual: T) -> T:
        if value is None:
            self.defaults[column] = str(usual).lower()
        return usual if value is None else value

    def _count(self, column: str, usual: int) -> int:
        return self._or(column, self.row.optional_integer(column, 1), usual)

    def _name(self, column: str) -> str:
        text = self.row.text(column).lower()
        return "" if text in ("-", "na", "n/a", "nan", "null", "unknown") else text

    def _framework(self) -> str:
        name = self._name("framework")
        words = [name, *re.split(r"[^a-z0-9]+", name)[::-1]]
        found = next(filter(None, map(find_framework, words)), "generic")
        if not find_framework(name):
            self.defaults["framework"] = f'{found} for "{name}"' if name else found
        return found

    def _model(self) -> dict[str, Any]:
        row = self.row
        hidden = row.integer("hidden", 1)
        heads = max(hidden // (row.optional_integer("head_dim") or 128), 1)
        shared = row.optional_integer("kv_heads") or 1
        heads = self._count("heads", -(-heads // shared) * shared)
        ffn = self._or("ffn", row.optional_integer("ffn") or None, 4 * hidden)
        is_gated = self._or("gated_mlp", row.optional_flag("gated_mlp"), ffn != 4 * hidden)
        model: dict[str, Any] = {
            "layers": row.integer("layers", 1),
            "hidden": hidden,
            "ffn": ffn,
            "heads": heads,
            "kv_heads": self._count("kv_heads", heads),
            "head_dim": self._count("head_dim", max(hidden // heads, 1)),
            "vocab": self._count("vocab", 51200),
            "gated_mlp": is_gated,
        }
        if experts := row.optional_integer("experts"):
            model |= {
                "experts": experts,
                "top_k": self._count("top_k", min(2, experts)),
                "expert_ffn": self._count("expert_ffn", ffn),
                "shared_experts": row.optional_integer("shared_experts") or 0,
            }
            model |= self._latent_attention(model)
        return model

    def _latent_attention(self, model: dict[str, Any]) -> dict[str, int]:
        known = Architecture.model_validate("deepseek-v3")
        is_same = all(model[key] == getattr(known, key) for key in ("hidden", "heads", "experts"))
        label = self._name("model")
        if not is_same and not re.search(r"deepseek.?[vr]|kimi|moonlight", label):
            return {}
        self.defaults["latent attention"] = "that of deepseek-v3"
        dense_layers = min(known.dense_layers if is_same else 1, model["layers"] - 1)
        return {key: getattr(known, key) for key in _LATENT} | {"dense_layers": dense_layers}

    def _gpu(self) -> Gpu:
        name = self._name("gpu")
        sheet = sheet_named(name) if name else "h100-sxm"
        if sheet is None:
            raise self.row.error("gpu", f'there is no data sheet for "{name}". See `lhsim list`.')
        if not is_bundled_gpu(name):
            self.defaults["gpu"] = f'{sheet} for "{name}"' if name else sheet
        return Gpu.model_validate(sheet)

    def _cluster(self, planned: int, is_whole: bool) -> dict[str, Any]:
        """A plan that lacks a data degree needs at least `planned` GPUs, and fills its nodes."""
        row, gpu = self.row, self._gpu()
        nodes = row.optional_integer("nodes", 1)
        usual = gpu.gpus_per_node
        if is_whole:
            usual = max(planned // nodes, 1) if nodes else min(planned, usual)
        per_node = self._count("gpus_per_node", usual)
        nodes = self._count("nodes", max(planned // per_node, 1))
        cluster: dict[str, Any] = {"gpu": gpu.name, "nodes": nodes, "gpus_per_node": per_node}
        devices, domain = nodes * per_node, gpu.nvlink_domain or per_node
        if devices > domain:
            gbps = None if row.is_empty("nic_gbps") else row.positive("nic_gbps")
            gbps = self._or("nic_gbps", gbps, round(gpu.nic_bytes_per_s * 8 / 1e9))
            nics = self._count("nics_per_node", per_node)
            cluster |= {"nics_per_node": nics, "nic_bandwidth": f"{gbps} Gb/s"}
        return cluster

    def _parallel(
        self, degrees: dict[str, int | None], devices: int, framework: Framework
    ) -> dict[str, int]:
        """The first empty degree, a data degree if there is one, takes the GPUs that are left."""
        left = max(devices // prod(filter(None, degrees.values())), 1)
        stage = self._keys.get("workload.zero_stage", self.row.optional_integer("zero_stage"))
        axes = ("fsdp", "dp") if stage == 3 or framework.data_axis == "fsdp" else ("dp", "fsdp")
        is_moe = bool(self.row.optional_integer("experts"))
        others = [*["ep"] * is_moe, "tp", "pp", "cp"]
        if left > _WIDEST_TP:
            others.append(others.pop(others.index("tp")))
        filler = next((axis for axis in (*axes, *others) if degrees[axis] is None), "")
        return {axis: self._or(axis, degrees[axis], left if axis == filler else 1) for axis in AXES}

    def _precision(self) -> str:
        name = self._name("precision").replace("bfloat", "bf").replace("float", "fp")
        if name in get_args(Precision):
            return name
        name = re.sub(r"e[45]m[23]|^f8", "fp8", name)
        found = next((each for each in ("fp8", "bf16", "fp16") if each in name), None)
        if found is None:
            found = "nvfp4" if "fp4" in name else "bf16"
            self.defaults["precision"] = f'{found} for "{name}"' if name else found
        return found

    def _attention(self, framework: Framework) -> dict[str, str]:
        name = self._name("attention")
        plain = re.sub(r"^(?:flash|fa)[\W_]*(?:att(?:entio)?n)?[\W_]*v?(\d).*", r"flash\1", name)
        if (plain := _ATTENTION.get(plain, plain)) in get_args(AttentionKernel):
            return {"attention": plain}
        # An empty cell stands for a fused kernel.
        found = "flash1" if framework.attention == "unfused" else framework.attention
        self.defaults["attention"] = f'{found} for "{name}"' if name else found
        return {"attention": found} if found != framework.attention else {}

    def _techniques(self, workload: dict[str, Any], framework: Framework) -> dict[str, Any]:
        """An empty cell leaves its key out, for the framework's default."""
        row, plan = self.row, workload["parallel"]
        keys: dict[str, Any] = {"zero_stage": row.optional_integer("zero_stage")}
        self._or("zero_stage", keys["zero_stage"], 3 if plan["fsdp"] > 1 else framework.zero_stage)
        if plan["tp"] > 1:
            splits, overlaps = map(row.optional_flag, ("sequence_parallel", "tp_overlap"))
            self._or("sequence_parallel", splits, framework.sequence_parallel)
            self._or("tp_overlap", overlaps, framework.overlap_tp)
            keys["sequence_parallel"] = splits
            keys["overlap"] = None if overlaps is None else {"tp": overlaps}
        return {key: value for key, value in keys.items() if value is not None}

    def _tune(self, data: dict[str, Any], framework: Framework, year: int) -> None:
        """Fill the micro-batch, interleaving and recomputation as someone tuning the run would."""
        row, workload, plan = self.row, data["workload"], data["workload"]["parallel"]
        own = max(workload["global_batch"] // (plan["dp"] * plan["fsdp"] * plan["ep"]), 1)
        most = 1 if plan["pp"] > 1 else max(_TUNED_TOKENS // workload["seq_len"], 1)
        usual = max(size for size in range(1, most + 1) if own % size == 0)
        micro_batch = workload["micro_batch"] = self._count("micro_batch", usual)
        if plan["pp"] > 1:
            wanted = round((plan["pp"] - 1) * micro_batch / own / _TUNED_BUBBLE)
            most = (workload["model"]["layers"] + 2) // plan["pp"]
            interleaves = year >= _FIRST_INTERLEAVING_YEAR and "deepspeed" not in framework.name
            usual = max(min(1 << max(wanted - 1, 0).bit_length(), most), 1) if interleaves else 1
            workload["pipeline"] = {"interleave": self._count("vp", usual)}
        said = self._name("remat"), row.text("recompute").lower()
        stated = [_RECOMPUTE.get(name, name) for name in said if name]
        policy = next((name for name in stated if name in (*POLICIES, "selective")), None)
        workload["recompute"] = policy or _least_that_fits(data, self._keys)
        if stated[:1] != [policy]:
            what = f' for "{stated[0]}"' if stated else ""
            self.defaults["recompute"] = workload["recompute"] + what


def _keys_of(column: str) -> set[str]:
    name = _KEYS.get(column, column)
    sections = ("workload", "workload.model", "workload.parallel", "cluster")
    return {f"{section}.{name}" for section in sections}


def _least_that_fits(data: dict[str, Any], keys: Overrides) -> str:
    for policy in ("none", "selective"):
        try:
            whole = apply_overrides(data, {**keys, "workload.recompute": policy})
            cluster, workload = Cluster(**whole["cluster"]), Training(**whole["workload"])
            if workload.memory_bound_bytes(cluster) <= _USABLE_MEMORY * cluster.gpu.memory_bytes:
                return policy
        except (ValueError, TypeError, InputError):
            return "none"  # The run reports the fault.
    return "full"
