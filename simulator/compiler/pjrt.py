"""A function that XLA's CUDA plugin calls with each module, just after it has scheduled it.

This is PJRT's XlaTransform extension, which `jax.extend.xla.register_hlo_module_transformation`
wraps. That wrapper would start JAX's backends before `jax.distributed.initialize` may run, and in
JAX 0.10 it does nothing, in silence, where there is no GPU. So the C interface is called here.

worker.py runs this file by its path, so it imports nothing from the package.
"""

import ctypes as c
import pkgutil
import threading
from collections.abc import Callable
from importlib import import_module
from typing import Any

Transform = Callable[[bytes], bytes | None]

_EXTENSION_TYPE, _EXTENSION_VERSION, _POST_SCHEDULER, _INTERNAL_ERROR = 24, 1, 1, 13
_NAME = b"lhsim"
# XLA holds pointers into these: the callbacks for good, and a thread's last answer for a moment.
_kept: list[Any] = []
_answers = threading.local()


class _Text(c.Structure):
    _fields_ = (("data", c.c_void_p), ("size", c.c_size_t))


class _Call(c.Structure):
    _fields_ = (
        *(("struct_size", c.c_size_t), ("version", c.c_int64)),
        *(("data", c.c_void_p), ("cleanup", c.c_void_p)),
        *(("has_error", c.c_bool), ("code", c.c_int), ("message", _Text)),
        *(("module", _Text), ("transformed", _Text), ("changed", c.c_bool)),
    )


_Callback = c.CFUNCTYPE(None, c.c_void_p, c.POINTER(_Call))


class _Callbacks(c.Structure):
    _fields_ = (("version", c.c_int64), ("destroy", c.c_void_p), ("transform", _Callback))


class _Registration(c.Structure):
    _fields_ = (
        *(("struct_size", c.c_size_t), ("name", c.c_char_p), ("name_size", c.c_size_t)),
        *(("stage", c.c_int), ("callbacks", c.POINTER(_Callbacks))),
    )


class _Extension(c.Structure):
    _fields_ = (
        *(("struct_size", c.c_size_t), ("type", c.c_int), ("next", c.c_void_p)),
        ("register", c.CFUNCTYPE(c.c_void_p, c.POINTER(_Registration))),
    )


class _Api(c.Structure):
    _fields_ = (("struct_size", c.c_size_t), ("extensions", c.c_void_p))


def after_scheduling(transform: Transform) -> bool:
    """For good. It takes a serialised HloModuleProto, and gives another or None. What it raises
    fails the compile. False if no CUDA plugin that has the extension is installed."""

    def called(_: int, pointer: Any) -> None:
        call = pointer.contents
        try:
            if (changed := transform(c.string_at(call.module.data, call.module.size))) is not None:
                call.transformed, call.changed = _answer(changed), True
        # ctypes would print it and go on, with a module that other processes have reordered.
        except BaseException as error:
            call.has_error, call.code = True, _INTERNAL_ERROR
            call.message = _answer(f"lhsim: {error!r}".encode(errors="replace"))

    callbacks = _Callbacks(_EXTENSION_VERSION, None, _Callback(called))
    _kept.append(callbacks)
    size = c.sizeof(_Registration)
    registration = _Registration(size, _NAME, len(_NAME), _POST_SCHEDULER, c.pointer(callbacks))
    errors = [each.register(c.byref(registration)) for each in _extensions()]
    return bool(errors) and not any(errors)


def _answer(data: bytes) -> _Text:
    _answers.last = data
    return _Text(c.cast(c.c_char_p(data), c.c_void_p), len(data))


def _extensions() -> list[_Extension]:
    try:
        plugins = pkgutil.iter_modules(import_module("jax_plugins").__path__)
    except ImportError:
        return []
    found = []
    for name in (each.name for each in plugins if each.name.startswith("xla_cuda")):
        library = c.CDLL(str(import_module(f"jax_plugins.{name}")._get_library_path()))
        library.GetPjrtApi.restype = c.POINTER(_Api)
        address = library.GetPjrtApi().contents.extensions
        while address:
            extension = _Extension.from_address(address)
            found += [extension] * (extension.type == _EXTENSION_TYPE)
            address = extension.next
    return found
