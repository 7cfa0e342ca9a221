"""Python objects as values: the arguments of a kernel, and the constants that it captures."""

from functools import partial
from typing import Any

import numpy as np

from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.captures import MISSING, Captures
from loopwright.frontend.python.kinds import ScalarType, array_type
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
    integer,
)
from loopwright.ir.affine import affine
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Access, Index
from loopwright.ir.program import Array, Extent
from loopwright.ir.types import ArrayType, i64


class Outside:
    def __init__(self, b: Builder, captures: Captures) -> None:
        self.captures = captures
        self.parameters: list[str] = []
        # Captured arrays, which are passed after the arguments so that changes to them are seen.
        self.arrays: list[np.ndarray[Any, Any]] = []
        self._b = b
        self._tensors: dict[int, Value] = {}

    def declare(self, name: str, kind: ArrayType | ScalarType, example: Any = None) -> Value:
        """A new parameter. `example` is what one call passes for it."""
        b, sizes = self._b, self._b.assumptions.example
        self.parameters.append(name)
        if isinstance(kind, ScalarType):
            if not kind.size:
                b.arrays[name] = Array(name, kind.dtype, (), "argument")
                return Scalar(Access(name, kind.dtype), kind.weak)
            assert kind.dtype == i64
            if sizes is not None:
                sizes[name] = int(example)
            return Scalar(Index(b.sizes.declare(name)), kind.weak)
        shape = []
        for dimension, fixed in enumerate(kind.extents):
            size = b.names.provisional(f"{b.names.stem(name)}_{dimension}")
            shape.append(b.sizes.declare(size, Extent(name, dimension)))
            if sizes is not None:
                sizes[size] = example.shape[dimension]
            if fixed is not None:
                b.require(shape[-1].equals(fixed), ValueError, f"`{name}` must be a {kind}")
                shape[-1] = affine(fixed)
        b.arrays[name] = Array(name, kind.dtype, tuple(shape), "argument")
        return Tensor(tuple(shape), Access(name, kind.dtype, axes(len(shape))), view=True)

    def lift(self, value: object) -> Value:
        match value:
            case complex() | np.complexfloating():
                raise SourceError("complex numbers are not supported")
            case str():
                return Static(value)
            case bool() | int() | float() | np.generic():
                return literal(value)
            case list():
                return List(map(self.lift, self.captures.watch(id(value), partial(tuple, value))))
            case tuple() if not hasattr(value, "_fields"):
                return tuple(map(self.lift, value))
            case range(start=start, stop=stop, step=step):
                return Items(affine(start), affine(stop), step, integer, reusable=True)
            case slice():
                return Slice(self.lift(value.start), self.lift(value.stop), self.lift(value.step))
            case np.ndarray():
                return self._captured_array(value)
        return Static(value)

    def attribute(self, owner: object, name: str) -> Value:
        if (value := self.captures.attribute(owner, name)) is MISSING:
            raise SourceError(f"{self._b.subject} does not exist")
        return self.lift(value)

    def item(self, owner: Any, key: object) -> Value:
        if isinstance(owner, dict):
            value = self.captures.watch((id(owner), "[]", key), partial(owner.get, key, MISSING))
        elif isinstance(owner, tuple) and isinstance(key, int):
            value = owner[key] if -len(owner) <= key < len(owner) else MISSING
        else:
            raise SourceError(f"{self._b.subject} is not supported")
        if value is MISSING:
            raise SourceError(f"{self._b.subject} does not exist")
        return self.lift(value)

    def _captured_array(self, array: np.ndarray[Any, Any]) -> Value:
        if self._b.assumptions.example is None:
            raise SourceError(
                f"{self._b.subject} is an array from outside the kernel; pass it as an argument, "
                "or use lw.jit"
            )
        if id(array) not in self._tensors:
            self.captures.watch((id(array), "kind"), lambda: (array.dtype.str, array.shape))
            name = self._b.names.provisional("captured")
            self._tensors[id(array)] = self.declare(name, array_type(array), array)
            self.arrays.append(array)
        return self._tensors[id(array)]
