"""Which layers have a window, and which have experts, in a model without a `pattern`."""


def slides(index: int, sliding_share: float) -> bool:
    """The last layer of each period sees the whole sequence, as in Gemma."""
    whole = 1 - sliding_share
    return int((index + 1) * whole + 1e-6) == int(index * whole + 1e-6)


def has_experts(index: int, dense_layers: int, expert_period: int) -> bool:
    later = index + 1 - dense_layers
    return later > 0 and later % expert_period == 0
