"""A GPU as XLA's compiler wants it described when none is present."""

from simulator.base.errors import InputError
from simulator.hardware.cluster import Cluster
from simulator.hardware.gpu import Gpu

# KiB of shared memory on an SM, threads on an SM, and FP32 lanes, by compute capability
# (CUDA C++ Programming Guide, "Compute Capabilities").
_SM_FACTS = {
    70: (96, 2048, 64),
    75: (64, 1024, 64),
    80: (164, 2048, 64),
    86: (100, 1536, 128),
    89: (100, 1536, 128),
    90: (228, 2048, 128),
    100: (228, 2048, 128),
    103: (228, 2048, 128),
    120: (100, 1536, 128),
}
_WITH_ACCELERATED_FEATURES = (90, 100, 103, 120)
# One link, one way. Blackwell's are twice as fast.
_NVLINK_BYTES_PER_S = 25e9


def compute_capability(gpu: Gpu) -> int:
    digits = gpu.arch.removeprefix("sm_").rstrip("af")
    capability = int(digits) if digits.isdecimal() else 0
    if capability not in _SM_FACTS:
        known = ", ".join(f"sm_{each}" for each in _SM_FACTS)
        raise InputError(f'to compile for "{gpu.name}", give it an `arch`, one of {known}.')
    return capability


def target_config(gpu: Gpu) -> str:
    """A GpuTargetConfigProto in text form."""
    capability = compute_capability(gpu)
    shared_kib, threads, lanes = _SM_FACTS[capability]
    reserved_kib = 1 if capability >= 80 else 0
    features = "ACCELERATED_FEATURES" if capability in _WITH_ACCELERATED_FEATURES else "NONE"
    # XLA has its own kernels for small all-reduces only where it sees NVLink.
    per_link = _NVLINK_BYTES_PER_S * (2 if capability >= 100 else 1)
    links = round((gpu.nvlink_bytes_per_s or 0) / per_link)
    name = "".join(c for c in gpu.device_name or gpu.name if c.isalnum() or c in " -_.")
    return f"""
gpu_device_info {{
  name: "{name}"
  cuda_compute_capability {{
    major: {capability // 10} minor: {capability % 10} feature_extension: {features}
  }}
  core_count: {gpu.sms}
  fpus_per_core: {lanes}
  clock_rate_ghz: {gpu.clock_ghz}
  device_memory_size: {gpu.memory_bytes}
  memory_bandwidth: {round(gpu.memory_bytes_per_s)}
  l2_cache_size: {gpu.l2_bytes}
  shared_memory_per_core: {shared_kib << 10}
  shared_memory_per_block_optin: {(shared_kib - reserved_kib) << 10}
  shared_memory_per_block: {48 << 10}
  threads_per_core_limit: {threads}
  threads_per_block_limit: 1024
  threads_per_warp: 32
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  block_dim_limit_x: {(1 << 31) - 1} block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536
  registers_per_block_limit: 65536
  driver_version: "13.0.0"
  runtime_version: "12.8.0"
  compile_time_toolkit_version: "12.8.0"
  dnn_version: "9.10.0"
  device_interconnect_info {{ active_links: {links} }}
}}
platform_name: "CUDA"
dnn_version_info {{ major: 9 minor: 10 }}
device_description_str: "{name}"
"""


def topology(cluster: Cluster, devices: int) -> str:
    """NVLink domains × hosts in each × GPUs in each host."""
    per_host = min(cluster.gpus_per_node, devices)
    hosts = -(-devices // per_host)
    per_domain = max(min(cluster.nvlink_domain // per_host, hosts), 1)
    return f"{-(-hosts // per_domain)}x{per_domain}x{per_host}"
