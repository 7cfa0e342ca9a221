"""The C that every call of a kernel goes through. It is built like a kernel, once."""

import builtins
import ctypes
import functools
import os
import signal
import threading

# The `signal` module wraps it in a conversion that costs more than a whole call.
from _signal import getsignal  # type: ignore[import-not-found]
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from ctypes import (
    POINTER,
    Structure,
    c_int,
    c_int64,
    c_ssize_t,
    c_ulong,
    c_void_p,
    py_object,
)
from importlib import import_module, resources
from typing import Any, NamedTuple

import numpy as np

from loopwright.ir.errors import Unfit
from loopwright.ir.process import NO_FORK, default_modes
from loopwright.runtime import cache

# How many threads kernels use. Zero leaves that to OpenMP.
THREADS: ContextVar[int] = ContextVar("threads", default=0)
# What `enter` gives for a call that suits no entry.
DECLINED = object()
# Each may use those before it.
_FILES = "signals.c", "objects.c", "steps.c", "finders.c", "calls.c", "operators.c", "dispatch.c"
# The places of PyArray_Empty and PyArray_Scalar in NumPy's table of functions.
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
        *_fields(py_object, "type dtype_class"),
        *_fields(c_int64, "form slot least most rank flags width written"),
        ("axes", POINTER(AxisRecord)),
    )


class ResultRecord(Structure):
    _fields_ = (("dtype", py_object), *_fields(c_int64, "slot rank form"))


class OperandRecord(Structure):
    _fields_ = ("constant", py_object), ("variable", c_int64)


class StepRecord(Structure):
    _fields_ = (
        *_fields(c_int64, "shortcut is_test number"),
        *_fields(py_object, "evaluate expected"),
        *_fields(OperandRecord, "first second"),
    )


class WitnessRecord(Structure):
    _fields_ = (*_fields(c_void_p, "owner code"), ("version", c_int64))


class KeptRecord(Structure):
    _fields_ = ("variable", c_int64), ("value", c_void_p)


class FinderRecord(Structure):
    _fields_ = (
        *_fields(c_int64, "arity step_count steady_count variable_count steady_end"),
        *_fields(c_int64, "wanted_count kept_count"),
        ("steps", POINTER(StepRecord)),
        ("wanted", POINTER(OperandRecord)),
        ("kept", POINTER(KeptRecord)),
        ("witnesses", POINTER(WitnessRecord)),
        *_fields(c_int64, "witness_count misses"),
        ("globals", c_void_p),
    )


class EntryRecord(Structure):
    _fields_ = (
        ("kernel", POINTER(KernelRecord)),
        ("finder", POINTER(FinderRecord)),
        *_fields(py_object, "fail finish"),
        *_fields(c_int64, "slot_count argument_count result_count size_count extent_count"),
        *_fields(c_int64, "return_count returns_tuple"),
        ("slots", POINTER(c_int64)),
        ("arguments", POINTER(ArgumentRecord)),
        ("results", POINTER(ResultRecord)),
        ("returns", POINTER(c_int64)),
    )


class DispatcherRecord(Structure):
    _fields_ = (
        *_fields(py_object, "entries function code otherwise names"),
        ("positional", c_int64),
        ("driver", py_object),
        *_fields(c_int64, "period until"),
        ("largest", POINTER(c_int64)),
    )


def table(kind: Any, rows: Iterable[Any]) -> Any:
    """A C array. ctypes keeps what its items refer to alive."""
    items = list(rows)
    return (kind * len(items))(*items)


class _Python(Structure):
    _fields_ = (
        *_fields(c_ssize_t, "head tuple_head"),
        *_fields(py_object, "none declined threads builtins ndarray integer unfit"),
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
    # The function of that name, with what it has as `self`.
    builtin: Callable[[str, object], Callable[..., Any]]


@functools.cache
def bridge() -> Bridge:
    with NO_FORK:
        files = resources.files(__package__)
        source = "".join((files / name).read_text("utf-8") for name in _FILES)
    path = cache.build(source, "fast", ("-O2", "-fno-openmp", "-fno-plt"))
    with NO_FORK, default_modes():
        library = ctypes.PyDLL(str(path), os.RTLD_NOW | os.RTLD_NODELETE)
    pointer = ctypes.PYFUNCTYPE(POINTER(c_void_p), py_object, c_void_p)
    capsule = import_module("numpy._core._multiarray_umath")._ARRAY_API
    numpy = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    heads, types = (object.__basicsize__, tuple.__basicsize__), (np.ndarray, np.integer, Unfit)
    python = *heads, None, DECLINED, THREADS, vars(builtins), *types, numpy[_EMPTY], numpy[_SCALAR]
    library.loopwright_python(ctypes.byref(_Python(*python)))
    signals = threading.main_thread().ident, getsignal, signal.default_int_handler, *_HANDLED
    ctypes.pointer(_Signals.in_dll(library, "loopwright_signals"))[0] = _Signals(*signals)
    builtin = ctypes.PYFUNCTYPE(py_object, py_object, py_object)(("loopwright_builtin", library))
    return Bridge(library, builtin("run", None), builtin("enter", None), builtin)
