"""Decorated functions, and how they travel to other processes."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import cloudpickle

from loopwright.frontend.python.finders import contents
from loopwright.frontend.python.numba.options import CPYTHON, Semantics
from loopwright.frontend.python.source import read, receive
from loopwright.ir.errors import SourceError
from loopwright.ir.intrinsics import for_callable

_COPIED = ("__code__", "__defaults__", "__kwdefaults__", "__annotations__", "__module__", "__doc__")


class Wrapper:
    """A decorated function, which kernels call by inlining `py_func`."""

    _semantics: Semantics = CPYTHON

    def __init__(self, function: FunctionType) -> None:
        functools.update_wrapper(self, function, updated=())  # type: ignore[arg-type]
        self._function = function

    @property
    def py_func(self) -> FunctionType:
        """The original function."""
        return self._function

    @property
    def _twin(self) -> object:
        """The function again, under a name by which `pickle` finds it: its own leads to us."""
        function = self._function
        fresh = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
        twin: FunctionType = vars(self).setdefault("twin", fresh)
        for name in (*_COPIED, "__name__"):
            setattr(twin, name, getattr(function, name))
        twin.__qualname__ = f"{function.__qualname__}._twin"
        return twin


class Parcel(NamedTuple):
    """A function that `pickle` sends by name and cloudpickle by value, as they do a plain one."""

    function: Any
    # The text of notebook cells and scripts, which the receiver may lack and needs to translate.
    files: dict[str, tuple[str, ...]]

    @classmethod
    def of(cls, wrapper: Wrapper) -> "Parcel":
        function: Any = wrapper.py_func
        bearer = _bearer(function)
        files = {}
        for each in _reachable(function, set()):
            with contextlib.suppress(SourceError):
                source = read(each)
                files[source.file] = source.lines
        if isinstance(bearer, Wrapper) and bearer.py_func is function:
            function = bearer._twin
        return cls(function, files)

    def open(self) -> tuple[FunctionType, Wrapper | None]:
        """The function, and if it came by name, what bears that name here."""
        function: FunctionType = self.function
        for file, lines in self.files.items():
            receive(file, lines)
        for each in _reachable(function, set()):
            # This registers an intrinsic, which a program that came along knows only by name.
            for_callable(each)
        if isinstance(bearer := _bearer(function), Wrapper) and bearer._twin is function:
            return bearer._function, bearer
        function.__qualname__ = function.__qualname__.removesuffix("._twin")
        return function, None


def _bearer(function: FunctionType) -> object:
    found: object = sys.modules.get(function.__module__)
    for name in function.__qualname__.removesuffix("._twin").split("."):
        found = getattr(found, name, None)
    return found


def _reachable(value: object, seen: set[int]) -> Iterator[FunctionType]:
    """The functions that `value` is or may call, as far as they travel by value."""
    value = value.py_func if isinstance(value, Wrapper) else value
    if not isinstance(value, FunctionType | type) or id(value) in seen:
        return
    seen.add(id(value))
    if not _travels_by_value(value):
        return
    if isinstance(value, type):
        used = [*vars(value).values()]
    else:
        yield value
        used = [*map(contents, value.__closure__ or ()), *(value.__defaults__ or ())]
        used += map(value.__globals__.get, _names(value.__code__))
    for each in used:
        yield from _reachable(each, seen)


def _travels_by_value(value: FunctionType | type) -> bool:
    modules = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    module = value.__module__ or ""
    in_such = module not in sys.modules or any(f"{module}.".startswith(f"{m}.") for m in modules)
    return in_such or "<" in value.__qualname__


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
