"""HLO's opcodes by family, and XLA's weights for their arithmetic."""


def words(names: str) -> frozenset[str]:
    return frozenset(names.split())


ELEMENTWISE = words(
    """abs acos acosh add and asin asinh atan2 atanh bitcast-convert cbrt ceil clamp compare
    complex convert copy cosh cosine count-leading-zeros divide erf exponential
    exponential-minus-one floor imag is-finite log log-plus-one logistic map maximum minimum mulhi
    multiply negate not or popcnt power real reduce-precision remainder round-nearest-afz
    round-nearest-even rsqrt select shift-left shift-right-arithmetic shift-right-logical sign sine
    sinh sqrt stochastic-convert subtract tan tanh xor"""
)
# These only choose which element goes where.
MOVES = words(
    """bitcast broadcast concatenate dynamic-reshape dynamic-slice dynamic-update-slice gather iota
    pad reshape reverse slice transpose"""
)
# One pass over the operands and the results accounts for these.
ONE_PASS = (
    ELEMENTWISE
    | MOVES
    | words(
        """batch-norm-grad batch-norm-inference batch-norm-training reduce reduce-window rng
        rng-bit-generator rng-get-and-update-state scatter select-and-scatter sort topk"""
    )
)
APPEAR = words("constant after-all partition-id replica-id get-dimension-size")
VIEWS = words("bitcast opt-barrier add-dependency domain set-dimension-size")

# Custom calls that launch nothing.
ALLOCATIONS = words("AllocateBuffer CreateBuffer NopReturnToken")
ANNOTATIONS = words(
    """Sharding ShardingGroup LayoutConstraint Pin Unpin annotate_device_placement xla.sdy.Sharding
    xla.sdy.FuncResultSharding xla.sdy.ShardingGroup xla.sdy.PropagationBarrier"""
)

# FLOPs for each element in XLA's cost analysis, where it is not DEFAULT_WEIGHT.
DEFAULT_WEIGHT = 3
WEIGHTS = {
    "f32": {
        "exponential": 86,
        "exponential-minus-one": 381,
        "log": 244,
        "log-plus-one": 262,
        "logistic": 176,
        "tanh": 190,
        "sqrt": 75,
        "rsqrt": 75,
        "sine": 662,
        "cosine": 662,
        "atan2": 486,
        "cbrt": 867,
        "power": 925,
    },
    "f16": {
        "exponential": 108,
        "exponential-minus-one": 396,
        "log": 266,
        "log-plus-one": 284,
        "logistic": 226,
        "tanh": 212,
        "sqrt": 97,
        "rsqrt": 97,
        "cosine": 691,
        "atan2": 482,
        "cbrt": 925,
        "power": 975,
    },
    "s32": {"divide": 306},
    "u32": {"divide": 115},
    "s64": {"divide": 918},
    "u64": {"divide": 838},
}
