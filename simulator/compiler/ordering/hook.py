"""Where lhsim meets JAX's compiles: XLA's callback, and three of JAX's functions around it.

JAX has no public way to add to its persistent cache's key, or to see a finished compile.
"""

import hashlib
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from simulator.base.errors import InputError
from simulator.base.text import printable
from simulator.compiler import pjrt
from simulator.compiler.ordering.order import Order, save_order
from simulator.compiler.ordering.orderer import Compile, Orderer, log
from simulator.hardware.gpu import sheet_named

T = TypeVar("T")
_active: list["Scheduling"] = []
_calls = count()
# `transform` is there while this thread compiles through JAX.
_thread = threading.local()


@dataclass(eq=False)
class Scheduling:
    """What `schedule_jax` returns. `orders` grows by one for each large module."""

    _orderer: Orderer = field(repr=False)
    # Of all that an order depends on. None if that includes code of the user's.
    _digest: str | None = field(repr=False)
    _folder: Path | None = field(repr=False)
    orders: list[Order] = field(default_factory=list)
    _call: int = field(default_factory=lambda: next(_calls), repr=False)

    def close(self) -> None:
        if self in _active:
            _active.remove(self)

    def __enter__(self) -> "Scheduling":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def activate(scheduling: Scheduling) -> None:
    _install()
    _active.append(scheduling)


def transform_in_force(options: Mapping[str, Any], devices: int) -> pjrt.Transform | None:
    """For a compile that another process runs."""
    return partial(_transform_alone, _active[-1], options, devices) if _active else None


@cache
def _install() -> None:
    from jax._src import cache_key, compiler

    usual = cache_key.custom_hook, compiler._cache_read, compiler.backend_compile_and_load
    if not pjrt.after_scheduling(_transform):
        raise InputError('this needs JAX\'s CUDA plugin. On Linux: pip install "jax[cuda12]".')
    cache_key.custom_hook = partial(_cache_key, usual[0])
    compiler._cache_read = partial(_cache_read, usual[1])
    compiler.backend_compile_and_load = partial(_compile, usual[2])


def _cache_key(usual: Callable[[], str]) -> str:
    return usual() + "".join(f"lhsim {each._digest}" for each in _active[-1:])


def _cache_read(usual: Callable[..., T], *arguments: Any) -> T | tuple[None, None]:
    """A hit would leave no order to save, or vouch for code that no digest covers."""
    for each in _active[-1:]:
        # A process with a hit has no order to state.
        _check_processes_agree(each, "settings", each._digest)
        if each._folder or not each._digest:
            return None, None
    return usual(*arguments)


def _transform(proto: bytes) -> bytes | None:
    transform: pjrt.Transform | None = getattr(_thread, "transform", None)
    if transform:
        return transform(proto)
    return _transform_alone(_active[-1], {}, None, proto) if _active else None


def _transform_alone(
    scheduling: Scheduling, options: Mapping[str, Any], devices: int | None, proto: bytes
) -> bytes | None:
    """Where the finished compile is not ours to see."""
    compile = Compile(options, devices)
    changed = scheduling._orderer.transform(proto, compile)
    _conclude(scheduling, compile.identity, compile.order)
    return changed


def _compile(usual: Callable[..., Any], *arguments: Any, **keys: Any) -> Any:
    if not _active:
        return usual(*arguments, **keys)
    scheduling, options = _active[-1], arguments[3]
    compile = Compile(
        dict(options.env_option_overrides), options.num_replicas * options.num_partitions
    )
    again = partial(usual, *arguments, **keys)
    executable = _under(lambda proto: scheduling._orderer.transform(proto, compile), again)
    order = compile.order
    if order and order.op_names and _temporary_bytes(executable) > order.memory_limit_bytes:
        # Only XLA's buffer assignment can tell whether its own order needs less.
        own = _under(lambda proto: None, again)
        if _temporary_bytes(own) < _temporary_bytes(executable):
            executable, order = own, order.kept("a faster one goes over XLA's limit on memory")
    if order:
        _check_gpu(scheduling, arguments[2][0].device_kind)
    _conclude(scheduling, compile.identity, order)
    return executable


def _temporary_bytes(executable: Any) -> int:
    return int(executable.get_compiled_memory_stats().temp_size_in_bytes)


def _under(transform: pjrt.Transform, compile: Callable[[], T]) -> T:
    """XLA would report only the text of what the transform raises."""
    raised: list[BaseException] = []

    def recorded(proto: bytes) -> bytes | None:
        try:
            return transform(proto)
        except BaseException as error:
            raised.append(error)
            raise

    _thread.transform = recorded
    try:
        return compile()
    finally:
        del _thread.transform
        if raised:
            raise raised[0] from None


def _check_gpu(scheduling: Scheduling, device_kind: str) -> None:
    gpu = scheduling._orderer.cluster.gpu
    if device_kind != gpu.device_name and sheet_named(device_kind) not in (None, gpu.name):
        log.warning(
            printable(
                f"XLA compiles for {device_kind}, but the order is for {gpu.name}, so it may be "
                "slower or need too much memory. Set `gpu` in the sim.Cluster."
            )
        )


def _conclude(scheduling: Scheduling, identity: str, order: Order | None) -> None:
    if identity:
        _check_processes_agree(
            scheduling, identity, sorted(order.op_names.items() if order else ())
        )
    if order is None:
        return
    if scheduling._folder:
        save_order(order, scheduling._folder)
    scheduling.orders.append(order)
    log.info(printable(str(order)))
    for warning in order.warnings:
        log.warning(printable(f"{order.module}: {warning}"))


def _check_processes_agree(scheduling: Scheduling, subject: str, value: object) -> None:
    """The first process states its value, and the others compare. None waits for another."""
    import jax
    from jax._src import distributed

    if (store := distributed.global_state.client) is None:
        return
    key, own = f"lhsim/{scheduling._call}/{subject}", hashlib.sha256(repr(value).encode())
    try:
        store.key_value_set(key, own.hexdigest())
    except jax.errors.JaxRuntimeError as error:
        if "ALREADY_EXISTS" not in str(error):
            raise
        if store.key_value_try_get(key) != own.hexdigest():
            raise InputError(
                "another process ordered its modules otherwise, so their collectives would hang. "
                "Give all the same lhsim, the same settings, and the same files at the same paths."
            ) from None
