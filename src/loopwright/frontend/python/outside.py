"""Python objects as values: the arguments of a kernel, and what it captures."""

import cmath
import math
from collections.abc import Callable, Container, Hashable, Iterable
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any

import numpy as np

from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.captures import CapturedObject, Captures, Path
from loopwright.frontend.python.finders import MISSING
from loopwright.frontend.python.kinds import ScalarType, array_type, kind_of
from loopwright.frontend.python.layouts import of_argument
from loopwright.frontend.python.numba.objects import numba_name, stand_in
from loopwright.frontend.python.scalars import literal
from loopwright.frontend.python.values import (
    Items,
    List,
    Scalar,
    Slice,
    Static,
    Tensor,
    Value,
    axes,
    axis,
    integer,
)
from loopwright.frontend.python.windows import Overlaps
from loopwright.ir.affine import Affine, affine
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Access, names_in
from loopwright.ir.program import Array, Extent
from loopwright.ir.types import ArrayType, i64

# Beyond this, floats are a table rather than settings, and no C function should take them all.
_MOST_FLOATS = 256
# A larger integer stays a constant, on which arithmetic is exact.
_MODEST = "abs(int({})) < 2**31"

FIRST_ROOM = 2**12
_SHORT_ROW, _LONG_ROW = 4, 256
_MANY_CELLS = 2**12


@dataclass(frozen=True)
class Tailoring:
    """How a program may depart from the function's signature, where only `lw.jit` calls it."""

    # The captured floats that become parameters. None stands for all.
    floats: Container[Path] | None = None
    sharing: Overlaps = field(default_factory=lambda: Overlaps({}, {}))
    # The captured integers that do.
    integers: Container[Path] = ()


class Environment:
    def __init__(self, b: Builder, captures: Captures, tailoring: Tailoring | None) -> None:
        self.captures = captures
        # For each parameter, the path of its value, or its key among those of the `Overlaps`.
        self.parameters: dict[str, Hashable] = {}
        # What each call has to find, and what stands for it here.
        self.passed: dict[Path, tuple[CapturedObject, Value]] = {}
        self.floats: dict[Path, None] = {}
        # Those that are compiled in.
        self.integers: dict[Path, int] = {}
        self._b, self._tailoring = b, tailoring or Tailoring(floats=())
        self._is_tailored = tailoring is not None
        # What each size is the value or an extent of, which is the same in every pass.
        self._origins: dict[str, Hashable] = {}
        self._memories: dict[Hashable, Tensor] = {}
        # The builder's room, if it has asked for that. Each call reads it here.
        self.room: list[int] = []
        self._room_size, b.room = affine(FIRST_ROOM), self._room

    def _room(self) -> Affine:
        """Only `lw.jit` can pass it."""
        if self._is_tailored and not self.room:
            self.room.append(FIRST_ROOM)
            found, name = self.captures.setting(self.room), self._b.names.provisional("room")
            self._room_size = self._size(name, found.path, found.value)
            self._b.assumptions.grant(self._room_size >= FIRST_ROOM)
            self.passed[found.path] = found, integer(self._room_size)
        return self._room_size

    def parameter(self, name: str, kind: ArrayType | ScalarType, found: CapturedObject) -> Value:
        value: Value
        if isinstance(kind, ScalarType):
            value = self._number(name, kind, found.path, found.value)
        elif found.path in self._tailoring.sharing.windows:
            value = self._window(name, kind, found)
        else:
            value = self._array(name, kind, found.path, found.value)
        self.passed[found.path] = found, value
        return value

    def _number(self, name: str, kind: ScalarType, source: Hashable, example: Any) -> Scalar:
        b = self._b
        if kind.size:
            return replace(integer(self._size(name, source, example)), weak=kind.weak)
        self.parameters[name] = source
        b.arrays[name] = Array(name, kind.dtype, (), "argument")
        if b.assumptions.example is not None and kind.dtype.is_integer and kind.dtype != i64:
            b.sizes.example_numbers[name] = example
        return Scalar(Access(name, kind.dtype), kind.weak)

    def _size(self, name: str, source: Hashable, example: Any) -> Affine:
        self.parameters[name] = source
        if (sizes := self._b.assumptions.example) is not None:
            sizes[name] = int(example)
        return self._maybe_fixed(self._b.sizes.declare(name), source)

    def _maybe_fixed(self, size: Affine, origin: Hashable) -> Affine:
        """A constant instead of `size`, if an earlier pass has asked for one."""
        self._origins.update(dict.fromkeys(size.names, origin))
        value = self._b.assumptions.pin(size) if self._b.findings.get("fixed", origin) else None
        return size if value is None else affine(value)

    def fix_sizes(self, names: Iterable[str]) -> None:
        """Have the next pass compile in these sizes, and those that they are computed from."""
        for name in names:
            size = self._b.sizes.declared.get(name)
            if name in self._origins:
                self._b.findings.note("fixed", self._origins[name])
            elif size is not None and size.value is not None and not isinstance(size.value, Extent):
                self.fix_sizes(names_in(size.value))

    def _array(self, name: str, kind: ArrayType, source: Hashable, example: Any) -> Tensor:
        b, sizes = self._b, self._b.assumptions.example
        self.parameters[name] = source
        shape = []
        for dimension, fixed in enumerate(kind.extents):
            size = b.names.provisional(f"{b.names.stem(name)}_{dimension}")
            shape.append(b.sizes.declare(size, Extent(name, dimension)))
            if sizes is not None:
                sizes[size] = example.shape[dimension]
                if _is_short_axis(example, dimension):
                    shape[-1] = affine(b.assumptions.pin(shape[-1]) or shape[-1])
                shape[-1] = self._maybe_fixed(shape[-1], (source, dimension))
            if fixed is not None:
                b.require(shape[-1].equals(fixed), ValueError, f"`{name}` must be a {kind}")
                shape[-1] = affine(fixed)
        b.arrays[name] = Array(name, kind.dtype, tuple(shape), "argument")
        element = Access(name, kind.dtype, axes(len(shape)))
        return Tensor(tuple(shape), element, view=True, layout=of_argument(name, len(shape)))

    def _window(self, name: str, kind: ArrayType, found: CapturedObject) -> Tensor:
        b, (windows, values) = self._b, self._tailoring.sharing
        source, rank, steps = windows[found.path]
        if source not in self._memories:
            whole = ArrayType(kind.dtype, (None,) * rank)
            self._memories[source] = self._array(name, whole, source, values[source])
        memory = self._memories[source]
        if steps is None:
            return memory.mapped(memory.shape, axes(rank))

        def size(part: str, k: int) -> Affine:
            key, title = (found.path, part, k), f"{b.names.stem(name)}_{part}_{k}"
            return self._size(b.names.provisional(title), key, values[key])

        shape, at = [size("length", k) for k in range(len(steps))], []
        for k, extent in enumerate(memory.shape):
            first = size("first", k)
            last = first + sum((n - 1) * row[k] for n, row in zip(shape, steps, strict=True))
            inside = (first >= 0) & (first < extent) & (last >= 0) & (last < extent)
            b.assumptions.grant(inside)
            at.append(first + sum(axis(j) * row[k] for j, row in enumerate(steps)))
        for length in shape:
            b.assumptions.grant(length >= 1)
        return memory.mapped(shape, at)

    def constant(self, value: object) -> Value:
        return self.lift(self.captures.constant(value))

    def lift(self, found: CapturedObject, name: str = "captured") -> Value:
        """`name` is for a parameter, should it need one."""
        captures = self.captures
        if found.path in self.passed:
            return self.passed[found.path][1]
        match value := found.value:
            case str():
                return Static(value)
            case float() | complex() | np.inexact():
                return self._float(found, name)
            case int() | np.integer() if found.may_vary and found.path is not None:
                return self._integer(found, name)
            case bool() | int() | np.generic():
                return literal(value)
            case list() | tuple() if not hasattr(value, "_fields"):
                items = (self.lift(captures.item(found, k), name) for k in range(len(value)))
                return List(items) if isinstance(value, list) else tuple(items)
            case range(start=start, stop=stop, step=step):
                return Items(affine(start), affine(stop), step, integer, reusable=True)
            case slice():
                parts = (captures.attribute(found, part) for part in ("start", "stop", "step"))
                return Slice(*map(self.lift, parts))
            case np.ndarray():
                return self._captured_array(found)
        if (ours := stand_in(value)) is not None:
            captures.fix(found)
            return Static(ours)
        return Static(value)

    def _float(self, found: CapturedObject, name: str) -> Value:
        if found.path is None:
            return literal(found.value)
        self.floats[found.path] = None
        wanted, kind = self._tailoring.floats, kind_of(found.value)
        if len(self.floats) > _MOST_FLOATS or not (wanted is None or found.path in wanted):
            self.captures.fix(found)
            return literal(found.value)
        assert isinstance(kind, ScalarType)
        name = self._b.names.provisional(name)
        self._b.sizes.example_numbers[name] = kind.dtype(found.value)
        return self.parameter(name, kind, found)

    def _integer(self, found: CapturedObject, name: str) -> Value:
        captures = self.captures
        if found.path in self._tailoring.integers and captures.read(_MODEST, found).value:
            kind = kind_of(found.value)
            assert isinstance(kind, ScalarType)
            return self.parameter(self._b.names.provisional(name), kind, found)
        captures.fix(found)
        self.integers[found.path] = int(found.value)
        return literal(found.value)

    def _captured_array(self, found: CapturedObject) -> Value:
        if self._b.assumptions.example is None:
            raise SourceError(
                f"{self._b.subject} is an array from outside the kernel; pass it as an argument, "
                "or use lw.jit"
            )
        return self.parameter(self._b.names.provisional("captured"), array_type(found.value), found)

    def name(self, function: FunctionType, name: str) -> Value:
        return self.lift(self.captures.name(function, name), name)

    def default(self, function: FunctionType, name: str) -> Value:
        return self.lift(self.captures.default(function, name), name)

    def member(self, owner: object, name: str) -> Any:
        """An attribute that is no value of the kernel's, such as the function behind a method."""
        return self.captures.attribute(self.captures.origin(owner), name).value

    def attribute(self, owner: object, name: str) -> Value:
        # Its properties call jitted functions that read those very attributes.
        if "StructRefProxy" in map(numba_name, type(owner).__mro__):
            raise SourceError(f"{self._b.subject} is a field of a `StructRef`, which is Numba's")
        found = self.captures.attribute(self.captures.origin(owner), name)
        if found.is_float and any(owner is module for module in (np, math, cmath)):
            self.captures.fix(found)
            return literal(found.value)
        return self._existing(found, name)

    def item(self, owner: Any, key: object) -> Value:
        origin = self.captures.origin(owner)
        if isinstance(owner, dict):
            return self._existing(self.captures.entry(origin, key), "item")
        if not isinstance(owner, tuple) or not isinstance(key, int):
            raise SourceError(f"{self._b.subject} is not supported")
        if not -len(owner) <= key < len(owner):
            raise SourceError(f"{self._b.subject} does not exist")
        return self.lift(self.captures.item(origin, key), "item")

    def as_sequence(self, value: Value) -> Value:
        """A named tuple stays an object, for its fields, until its items are asked for in turn."""
        if isinstance(value, Static) and isinstance(value.value, tuple):
            return tuple(self.item(value.value, k) for k in range(len(value.value)))
        return value

    def _existing(self, found: CapturedObject, name: str) -> Value:
        if found.value is MISSING:
            raise SourceError(f"{self._b.subject} does not exist")
        return self.lift(found, name)

    def passes(self, test: Callable[[Any], bool], array: str) -> bool:
        """Whether an array that each call gives passes `test`. Only such calls are served."""
        found = self.passed.get(self.parameters.get(array)) if self._is_tailored else None
        tested = found and self.captures.read("{}({})", self.captures.constant(test), found[0])
        return bool(tested and tested.value)

    def compare(self, first: object, symbol: str, second: object) -> bool:
        """`first is second`, or `first == second`."""
        operands = map(self.captures.origin, (first, second))
        return bool(self.captures.read(f"bool({{}} {symbol} {{}})", *operands).value)


def _is_short_axis(example: Any, dimension: int) -> bool:
    """Whether its loops are best written out: it is a batch of one, or the few components of many
    pixels or points."""
    length, is_last = example.shape[dimension], dimension == example.ndim - 1
    if length == 1:
        return bool(example.size >= _LONG_ROW)
    return bool(is_last and length <= _SHORT_ROW and example.size >= _MANY_CELLS)
