"""A per-op profile summed by layer, by collective and by kernel. Each adds up to the whole."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from simulator.reports.explain.exposure import Exposure, Reason
from simulator.reports.explain.names import size_of
from simulator.reports.explain.op_profile import Entry, OpKey, OpProfile

K = TypeVar("K", bound=Hashable)


@dataclass
class Sum:
    """Of some entries of a per-op profile."""

    keys: list[OpKey] = field(default_factory=list)
    runs: int = 0
    size_bytes: int = 0
    compute_us: float = 0.0
    comm_us: float = 0.0
    exposed_us: float = 0.0
    idle_us: float = 0.0
    host_us: float = 0.0
    copy_us: float = 0.0

    @property
    def time_us(self) -> float:
        return self.compute_us + self.exposed_us + self.idle_us + self.host_us + self.copy_us

    def add(self, key: OpKey, entry: Entry) -> None:
        self.keys.append(key)
        self.runs += entry.runs
        self.size_bytes += size_of(entry.op) * entry.runs
        self.compute_us += entry.compute_us
        self.comm_us += entry.comm_us
        self.exposed_us += entry.exposed_us
        self.idle_us += entry.idle_us
        self.host_us += entry.host_us
        self.copy_us += entry.copy_us

    def to_dict(self, is_trace: bool = False) -> dict[str, float]:
        return {
            "time_us": self.time_us,
            "compute_us": self.compute_us,
            "exposed_comm_us": self.exposed_us,
            "idle_us": self.idle_us,
            "host_wait_us": self.host_us,
        } | ({"copy_us": self.copy_us} if is_trace else {})


def sum_by(op_profile: OpProfile, group_of: Callable[[OpKey, Entry], K | None]) -> dict[K, Sum]:
    """In the order of each group's first op. An op whose group is None is left out."""
    sums: dict[K, Sum] = {}
    for key, entry in op_profile.items():
        if (group := group_of(key, entry)) is not None:
            (sums.get(group) or sums.setdefault(group, Sum())).add(key, entry)
    return sums


def sum_reasons(exposures: Iterable[Exposure]) -> dict[Reason, float]:
    """Largest first."""
    total_us: Counter[Reason] = Counter()
    for exposure in exposures:
        total_us.update(exposure.reasons_us)
    return dict(total_us.most_common())


def most_exposed(keys: Iterable[OpKey], exposures: Mapping[OpKey, Exposure]) -> OpKey | None:
    exposed = (key for key in keys if key in exposures)
    return max(exposed, key=lambda key: exposures[key].entry.exposed_us, default=None)
