"""Collectives and host copies on one cluster: their times, and what they take from others."""

from simulator.costs.hardware import stored
from simulator.costs.hardware.collectives.nccl import local_bytes_per_us
from simulator.costs.hardware.collectives.performance_model import Case, PerformanceModel
from simulator.costs.hardware.collectives.route import Route, Span, span_of
from simulator.costs.hardware.collectives.tuning import Tuning
from simulator.costs.model import Cost, Demands, LinkUse
from simulator.graph import Collective, CollectiveKind, Groups, HostCopy
from simulator.hardware.cluster import Cluster

# XLA's time on the host for each collective.
_LAUNCH_US = 8.0
# NCCL drops channels until each has this much: 512 threads with 64 bytes each.
_BYTES_PER_CHANNEL = 32 << 10
# Each byte sent is read from memory here, and written to it at the other end.
_MEMORY_PASSES = 2
_HOST_COPY_EFFICIENCY = 0.85
_COPY_US = 2.0
# What each library has kernels of its own for. It leaves the rest to NCCL.
_BACKENDS = {
    "trtllm": (CollectiveKind.ALL_REDUCE,),
    "deepep": (CollectiveKind.ALL_TO_ALL, CollectiveKind.RAGGED_ALL_TO_ALL),
}


def case_of(work: Collective, cluster: Cluster) -> Case:
    span = span_of(work.groups, cluster)
    generation = stored.generation(cluster.gpu)
    backend = work.backend if work.kind in _BACKENDS.get(work.backend, ()) else ""
    transport = cluster.transport if span.at.domains > 1 else "infiniband"
    gpu, nccl = cluster.gpu.name, None if cluster.nccl.is_usual else cluster.nccl
    return Case(work.kind, backend, span, gpu, generation, transport, work.top_k, nccl)


class Collectives:
    def __init__(
        self,
        cluster: Cluster,
        efficiency: float,
        nccl: PerformanceModel,
        race_odds: float = 0.0,
        memory_watts: float = 0.0,
    ) -> None:
        self._race_odds, self._memory_watts = race_odds, memory_watts
        self._cluster = cluster
        self._efficiency = efficiency
        self._nccl = nccl
        self._cases: dict[tuple[CollectiveKind, str, Groups, int | None], Case] = {}

    def collective(self, work: Collective) -> Cost:
        size_bytes, gpu = work.buffer_bytes, self._cluster.gpu
        key = work.kind, work.backend, work.groups, work.top_k
        case = self._cases.get(key) or self._cases.setdefault(key, case_of(work, self._cluster))
        span = case.span
        if span.at.ranks == 1:
            time_us = _COPY_US + _MEMORY_PASSES * size_bytes / gpu.memory_bytes_per_s * 1e6
            return Cost(time_us, "a copy within the GPU", Demands(launch_us=_LAUNCH_US))
        timer = self._nccl.timer(case)
        tuning = timer.tuning
        time_us, route = timer.time(size_bytes)
        time_us /= self._efficiency
        links = self._links(route, span, tuning, size_bytes, time_us)
        spare_us = time_us - max(link.busy_us for link in links)
        channels = min(route.channels, size_bytes // _BYTES_PER_CHANNEL + 1)
        sent_bytes = size_bytes * (route.traffic.local + route.traffic.nic)
        memory_share = min(
            _MEMORY_PASSES * sent_bytes / time_us * 1e6 / gpu.memory_bytes_per_s, 0.5
        )
        demands = Demands(
            latency_us=min(route.start_us + route.hops_us, spare_us),
            links=links,
            sm_share=min(channels / gpu.sms, 0.5),
            memory_share=memory_share,
            launch_us=_LAUNCH_US,
            race_odds=self._race_odds if channels else 0.0,
            memory_joules=self._memory_watts * memory_share * time_us / 1e6,
        )
        guessed = route.guessed or work.backend not in ("", "nccl", *_BACKENDS)
        guessed |= not (gpu.is_known_architecture or self._nccl.is_calibrated)
        where = span.link if span.at.domains == 1 else f"{span.at.domains} domains"
        return Cost(time_us, f"{route.name}: {span.at.ranks} ranks over {where}", demands, guessed)

    def _links(
        self, route: Route, span: Span, tuning: Tuning, size_bytes: int, time_us: float
    ) -> tuple[LinkUse, ...]:
        nic_rate = span.nic_bytes_per_us * tuning.network.nic_efficiency
        rates = (
            (span.link, local_bytes_per_us(span, tuning.local) * tuning.local.simple_efficiency),
            ("nic", nic_rate),
            ("spine", nic_rate / span.oversubscription),
        )
        return tuple(
            LinkUse(
                name, share * size_bytes, min(share * size_bytes / rate / self._efficiency, time_us)
            )
            for (name, rate), share in zip(rates, route.traffic, strict=True)
            if share
        )

    def host_copy(self, work: HostCopy) -> Cost:
        """On a copy engine, so it takes no SM."""
        link = self._cluster.host_link
        busy_us = link.transfer_us(work.size_bytes) / _HOST_COPY_EFFICIENCY
        demands = Demands(
            latency_us=link.latency_us,
            links=(LinkUse(link.name, work.size_bytes, busy_us),),
            memory_share=min(link.bytes_per_s / self._cluster.gpu.memory_bytes_per_s, 0.5),
            launch_us=_LAUNCH_US,
        )
        return Cost(link.latency_us + busy_us, "a copy over the host's link", demands)
