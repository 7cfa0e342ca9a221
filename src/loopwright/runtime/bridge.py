"""calls.c, which every call of a kernel goes through. It is built like a kernel, once."""

import ctypes
import functools
import os
import signal
import threading

# The `signal` module wraps it in a conversion that costs more than a whole call.
from _signal import getsignal  # type: ignore[import-not-found]
from collections.abc import Callable
from contextvars import ContextVar
from ctypes import POINTER, Structure, c_int, c_int64, c_ssize_t, c_ulong, c_void_p, py_object
from importlib import import_module, resources
from typing import Any, NamedTuple

from loopwright.ir.process import NO_FORK, default_modes
from loopwright.runtime import cache

# How many threads kernels use. Zero leaves that to OpenMP.
THREADS: ContextVar[int] = ContextVar("threads", default=0)
# What `enter` gives for a call that suits no entry.
DECLINED = object()
# The places of PyArray_Zeros and PyArray_Scalar in NumPy's table of functions.
_EMPTY, _SCALAR = 184, 60
_HANDLED = tuple(map(int, (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)))


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class KernelRecord(Structure):
    _fields_ = (
        *_fields(c_void_p, "call admit get_threads set_threads"),
        *_fields(c_int, "offered right polls"),
    )


class AxisRecord(Structure):
    _fields_ = _fields(c_int64, "slot extent stride")


class ArgumentRecord(Structure):
    _fields_ = (
        *_fields(py_object, "type dtype"),
        *_fields(c_int64, "form slot least most rank flags width written"),
        ("axes", POINTER(AxisRecord)),
    )


class ResultRecord(Structure):
    _fields_ = (("dtype", py_object), *_fields(c_int64, "slot rank form"))


class EntryRecord(Structure):
    _fields_ = (
        ("kernel", POINTER(KernelRecord)),
        *_fields(py_object, "find fail finish"),
        *_fields(c_int64, "slot_count argument_count result_count size_count extent_count"),
        *_fields(c_int64, "return_count returns_tuple"),
        ("slots", POINTER(c_int64)),
        ("arguments", POINTER(ArgumentRecord)),
        ("results", POINTER(ResultRecord)),
        ("returns", POINTER(c_int64)),
    )


class _Python(Structure):
    _fields_ = (
        ("head", c_ssize_t),
        *_fields(py_object, "none declined threads"),
        *_fields(c_void_p, "empty scalar"),
    )


class _Signals(Structure):
    _fields_ = (
        ("main_thread", c_ulong),
        *_fields(py_object, "getsignal default_handler first second third"),
    )


class Bridge(NamedTuple):
    library: ctypes.PyDLL
    run: Callable[[int, bytes, list[Any]], int]
    enter: Callable[[tuple[Any, ...], Any, tuple[Any, ...]], Any]
    # Makes a `dispatch` of what that has as `self`.
    dispatcher: Callable[[tuple[Any, ...]], Callable[..., Any]]


@functools.cache
def bridge() -> Bridge:
    with NO_FORK:
        files = resources.files(__package__)
        source = "".join((files / name).read_text("utf-8") for name in ("signals.c", "calls.c"))
    path = cache.build(source, "fast", ("-O1", "-fno-openmp"))
    with NO_FORK, default_modes():
        library = ctypes.PyDLL(str(path), os.RTLD_NOW | os.RTLD_NODELETE)
    pointer = ctypes.PYFUNCTYPE(POINTER(c_void_p), py_object, c_void_p)
    capsule = import_module("numpy._core._multiarray_umath")._ARRAY_API
    numpy = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    python = object.__basicsize__, None, DECLINED, THREADS, numpy[_EMPTY], numpy[_SCALAR]
    signals = threading.main_thread().ident, getsignal, signal.default_int_handler, *_HANDLED
    for name, value in (("python", _Python(*python)), ("signals", _Signals(*signals))):
        ctypes.pointer(type(value).in_dll(library, f"loopwright_{name}"))[0] = value
    builtin = ctypes.PYFUNCTYPE(py_object, c_int)(("loopwright_builtin", library))
    dispatcher = ctypes.PYFUNCTYPE(py_object, py_object)(("loopwright_dispatcher", library))
    return Bridge(library, builtin(0), builtin(1), dispatcher)
