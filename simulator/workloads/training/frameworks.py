"""What each framework overlaps, buckets and fuses, from models/frameworks/.

A file gives what an ordinary user gets today. Its `tuned` section gives what its makers' fastest
recipes change, and `until` what differed up to some year.
"""

from functools import cache
from typing import Literal

from simulator.base.bundled import bundled_files
from simulator.base.documents import Document, read_document
from simulator.base.errors import InputError, unknown
from simulator.base.spec import Spec, parse_spec

AttentionKernel = Literal["cudnn", "flash3", "flash2", "flash1", "unfused"]
ContextExchange = Literal["ring", "all-gather", "all-to-all"]
Dispatch = Literal["all-to-all", "deepep", "einsum", "sorted"]
GradientType = Literal["bf16", "fp32"]
Fusable = Literal["rms-norm", "rotary", "swiglu", "loss"]

# The newest software that any measurement comes from.
LATEST_YEAR = 2026


class Framework(Spec):
    name: str
    description: str
    aliases: tuple[str, ...] = ()
    # Whose fitted constants it takes.
    stack: str
    # A compiler orders its ops and launches them. Otherwise Python does, as they are written.
    compiled: bool = False

    # Defaults for the scenario's keys of like names.
    data_axis: Literal["dp", "fsdp"] = "dp"
    zero_stage: int = 0
    selective: str = "core_attn"
    # For models with latent attention, which take DeepSeek-V3's recipe, where that differs.
    latent_selective: str | None = None
    latent_gradients: GradientType | None = None
    attention: AttentionKernel = "flash2"
    context_parallel: ContextExchange = "ring"
    sequence_parallel: bool = True
    gradients: GradientType = "fp32"
    overlap_tp: bool = False
    overlap_dp: bool = True
    overlap_pp: bool = False
    dispatch: Dispatch = "all-to-all"
    # For models that send each token to many narrow experts.
    fine_grained_dispatch: Dispatch | None = None
    prefetches_experts: bool = True
    unfused: tuple[Fusable, ...] = ()
    # None if it cannot use torch.compile.
    compile: bool | None = None
    # For a model with a plain MLP that does not say.
    dropout: bool = False
    reshards_in_pipeline: bool = True

    # The pipeline schedules that it has, and those among them under which it has `overlap.ep`.
    schedules: tuple[str, ...] = ("1f1b", "gpipe")
    joined_schedules: tuple[str, ...] = ()
    # An interleaved schedule needs a multiple of `pp` microbatches.
    whole_rounds: bool = False

    # The router's weights scale the experts' activations, so their results need not be kept.
    scales_inside_experts: bool = False
    # The collective on a column-parallel layer's input gradient runs beside its weight gradient.
    hides_input_gradient: bool = False
    # Under sequence parallelism, a layer keeps only its share of its input and gathers it again.
    regathers_input: bool = False
    # An expert group may span tensor-parallel ranks, in place of splitting each expert over them.
    folds_experts: bool = False
    # Weight gradients are added up by the matmul itself, and not by a kernel after it.
    fuses_accumulation: bool = False
    # Recomputation stops before a layer's last matmul, whose result nothing needs.
    stops_recomputing_early: bool = False
    # Each rank sends the next stage only its tensor-parallel share, to be gathered there.
    splits_stage_output: bool = False
    # Sharded weights are copied out of, and gradients into, a flat buffer for each layer.
    copies_buckets: bool = False
    # The 16-bit weights are kept beside their FP32 masters, and not cast where they are used.
    keeps_working_copy: bool = True
    # Sharded weights are gathered in FP32, and cast after that.
    gathers_masters: bool = False
    # Collectives move FP8 where their consumer takes FP8.
    gathers_fp8: bool = False
    # Weights are quantised once a step, and not on each use.
    caches_fp8_weights: bool = False
    # The loss's gradient overwrites the 16-bit logits. Otherwise they are kept in FP32 too.
    loss_in_place: bool = False
    # The softmax of its unfused attention reads only the scores that the mask leaves.
    causal_softmax: bool = False
    # An unfused loss is PyTorch's own, whose gradient takes two more arrays of FP32 logits.
    loss_by_log_softmax: bool = False
    # Queries, keys, values, gate and up are each a matmul of their own.
    separate_matrices: bool = False
    # Unless it is sharded, the model stays in FP32 and runs under torch.autocast.
    autocast: bool = False
    # `zero_grad` drops the gradients, and the backward pass makes them anew.
    frees_gradients: bool = False
    # The embedding and the head are FSDP's root, which stays gathered for the whole step.
    keeps_ends_gathered: bool = False


def framework_names() -> dict[str, str]:
    return {name: load_framework(name).description for name in bundled_files("models/frameworks")}


def find_framework(name: str) -> str | None:
    """The bundled name that `name` is, or is an alias of."""
    plain = name.strip().lower().replace("_", "-").replace(" ", "-")
    names = bundled_files("models/frameworks")
    if plain in names:
        return plain
    return next((each for each in names if plain in load_framework(each).aliases), None)


def checked_framework(name: object) -> str:
    found = find_framework(name) if isinstance(name, str) else None
    if found is None:
        raise InputError(unknown("framework", name, framework_names()))
    return found


@cache
def load_framework(name: str, year: int = LATEST_YEAR, tuned: bool = False) -> Framework:
    document = read_document(bundled_files("models/frameworks")[name])
    fields = {"name": name} | document.data
    del fields["version"]
    recipe = fields.pop("tuned", {})
    fields |= recipe if tuned else {}
    for until, changes in sorted(fields.pop("until", {}).items(), reverse=True):
        fields |= changes if year <= until else {}
    return parse_spec(Framework, Document(fields, document.path, document.text))
