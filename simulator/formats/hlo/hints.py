"""The marks on an instruction that scheduling and pricing read."""

import re
from functools import lru_cache

from simulator.formats.hlo.instructions import unquote
from simulator.formats.hlo.scanning import STRING, config_value

Hints = tuple[tuple[str, str], ...]

_FRONTEND = re.compile(
    r"\b(latency_metadata|_scheduling_group_id|scheduler_hint|scheduler_delay_priority"
    rf"|_xla_gpu_collective_stream|_xla_send_recv_pipeline)\s*=\s*({STRING}|[\w.\-]+)"
)


@lru_cache(maxsize=1024)
def hints_of(frontend_attributes: str, config: str) -> Hints:
    hints = [(key, unquote(value)) for key, value in _FRONTEND.findall(frontend_attributes)]
    if config_value(config, "force_earliest_schedule") == "true":
        hints.append(("force_earliest_schedule", "true"))
    elif config and "force_delay" in frontend_attributes:
        # A backend config overrides that hint, so its "false" is worth keeping here.
        hints.append(("force_earliest_schedule", "false"))
    if config_value(config, "communication_domain").endswith("_SCALE_UP_FABRIC"):
        hints.append(("communication_domain", "scale-up"))
    if config_value(config, "kernel_strategy").endswith("_SHOT"):
        hints.append(("kernel_strategy", config_value(config, "kernel_strategy")))
    if config_value(config, "device_type") == "DEVICE_TYPE_HOST":
        hints.append(("_xla_compute_type", "host"))
    return tuple(hints)


@lru_cache(maxsize=1024)
def is_marked_sync(config: str) -> bool:
    return config_value(config, "is_sync") == "true"
