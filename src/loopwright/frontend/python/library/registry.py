"""The table of Python's and NumPy's functions that kernels can call, and their usual arguments."""

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import TypeVar

import numpy as np

from loopwright.frontend.python.arrays import as_tensor
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.scalars import element_type, literal
from loopwright.frontend.python.values import (
    NONE,
    Function,
    Static,
    Tensor,
    Value,
    as_tuple,
    describe,
)
from loopwright.ir.errors import SourceError
from loopwright.ir.types import DType

# Takes the builder, then the arguments of the function that it stands for.
Lowering = Callable[..., Value]
_L = TypeVar("_L", bound=Lowering)

# By identity, since a kernel may call anything, hashable or not.
FUNCTIONS: dict[int, Lowering] = {}
METHODS: dict[str, Lowering] = {}
ATTRIBUTES: dict[str, Lowering] = {}

# Defaults of arguments.
NO, YES, LAST, ZERO, UNIT = map(literal, (False, True, -1, 0, 1))


def lowers(*functions: object, method: str = "", attribute: str = "") -> Callable[[_L], _L]:
    """Register the lowering of `functions`, and of a method or an attribute of arrays."""

    def register(lowering: _L) -> _L:
        FUNCTIONS.update(dict.fromkeys(map(id, functions), lowering))
        for table, name in ((METHODS, method), (ATTRIBUTES, attribute)):
            if name:
                table[name] = lowering
        return lowering

    return register


def bound(b: Builder, lowering: Lowering, *leading: object) -> Function:
    return Function(partial(_call, lowering, b, *leading))


_signature = cache(inspect.signature)


def _call(lowering: Lowering, b: Builder, /, *args: object, **named: Value) -> Value:
    try:
        _signature(lowering).bind(b, *args, **named)
    except TypeError as error:
        raise SourceError(f"{b.subject} is not supported in this form: {error}") from None
    return lowering(b, *args, **named)


def numpy_call(b: Builder, function: object, /, *args: Value, **named: Value) -> Value:
    """Translate a call of one of the functions that are registered."""
    return _call(FUNCTIONS[id(function)], b, *args, **named)


def array_of(b: Builder, value: Value) -> Tensor:
    """An argument that must have dimensions."""
    tensor = as_tensor(b, value)
    if not tensor.ndim:
        raise SourceError(f"{b.subject} needs an array, not {describe(value)}")
    return tensor


def dtype_of(value: Value) -> DType:
    if isinstance(value, Static) and isinstance(value.value, DType):
        return value.value
    if isinstance(value, Static) and isinstance(value.value, type | np.dtype | str):
        try:
            return element_type(np.dtype(value.value))
        except TypeError:
            raise SourceError(f"{value.value!r} is not an element type") from None
    raise SourceError(f"an element type is needed here, not {describe(value)}")


def optional_dtype(value: Value) -> DType | None:
    return None if value == NONE else dtype_of(value)


def flag_of(b: Builder, value: Value, role: str) -> bool:
    return bool(b.constant(value, role))


def axis_of(b: Builder, value: Value, rank: int) -> int:
    number = b.constant(value, "the axis")
    if not -rank <= number < rank:
        raise SourceError(f"axis {number} is out of bounds for an array of {rank} dimensions")
    return number % rank


def axes_of(b: Builder, value: Value, rank: int) -> list[int]:
    """The axes that are named, or all of them for None."""
    numbers = [*range(rank)] if value == NONE else [axis_of(b, v, rank) for v in as_tuple(value)]
    if len(set(numbers)) < len(numbers):
        raise SourceError(f"{b.subject} repeats an axis")
    return numbers
