"""The types of a kernel's arguments, from its annotations or from a call."""

import inspect
from dataclasses import dataclass
from functools import cache
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from loopwright.frontend.python.finders import MISSING, contents
from loopwright.frontend.python.scalars import element_type
from loopwright.frontend.python.source import read
from loopwright.frontend.python.values import Static, Weakness, weakness
from loopwright.ir.errors import SourceError
from loopwright.ir.sizes import LARGEST_SIZE
from loopwright.ir.types import ArrayType, DType, bool_, c128, f64, i64

_PYTHON_TYPES = {int: i64, float: f64, complex: c128, bool: bool_}


@dataclass(frozen=True)
class ScalarType:
    """The type of a number that is passed. One that is a `size` can be part of affine functions."""

    dtype: DType
    weak: Weakness
    size: bool = False


# What is known of an argument: its type, or the very object, which is then no parameter.
Kind: TypeAlias = ArrayType | ScalarType | Static


def kind_of(value: Any) -> Kind:
    """What a program is specialised on, given an argument."""
    if isinstance(value, np.ndarray):
        return array_type(value)
    if isinstance(value, np.generic) and not isinstance(value, str):
        dtype = element_type(value.dtype)
        return ScalarType(dtype, weak=False, size=dtype == i64 and _is_size(value))
    if isinstance(value, float | complex):
        return ScalarType(f64 if isinstance(value, float) else c128, weakness(value))
    if isinstance(value, int) and not isinstance(value, bool) and -(2**63) <= value < 2**63:
        return ScalarType(i64, weakness(value), size=_is_size(value))
    if isinstance(value, list | set):
        raise SourceError(f"a {type(value).__name__} is not supported; pass an array or a tuple")
    return Static(value)


def _is_size(value: Any) -> bool:
    return abs(int(value)) <= LARGEST_SIZE


def array_type(array: np.ndarray[Any, Any]) -> ArrayType:
    if type(array) not in (np.ndarray, np.memmap):
        raise SourceError(f"a {type(array).__name__} is not supported, only plain arrays")
    if not array.ndim:
        raise SourceError("an array with no dimensions is not supported; pass a number")
    return _free_array(array.dtype, array.ndim)


@cache
def _free_array(dtype: np.dtype[Any], rank: int) -> ArrayType:
    return ArrayType(element_type(dtype.newbyteorder("=")), (None,) * rank)


def annotated_kinds(function: FunctionType) -> dict[str, Kind]:
    source = read(function)
    parameters = source.tree.args
    kinds: dict[str, Kind] = {}
    for node in (*parameters.posonlyargs, *parameters.args, *parameters.kwonlyargs):
        try:
            kinds[node.arg] = _annotated(node.arg, _annotation(function, node.arg))
        except SourceError as error:
            raise SourceError(error.message, source.place(node.annotation or node)) from None
    return kinds


def _annotation(function: FunctionType, name: str) -> object:
    annotation = function.__annotations__.get(name)
    # Under `from __future__ import annotations`, one that was a string is quoted twice.
    while isinstance(text := annotation, str):
        try:
            annotation = eval(text, function.__globals__, _surroundings(function))
        except (NameError, AttributeError, SyntaxError, TypeError) as error:
            raise SourceError(f"the annotation of `{name}` cannot be evaluated: {error}") from None
    return annotation


def _surroundings(function: FunctionType) -> dict[str, Any]:
    """The variables around a nested function. Those that only annotations use are not captured."""
    frame = inspect.currentframe()
    while frame is not None and function.__code__ not in frame.f_code.co_consts:
        frame = frame.f_back
    cells = zip(
        function.__code__.co_freevars, map(contents, function.__closure__ or ()), strict=True
    )
    captured = {name: value for name, value in cells if value is not MISSING}
    return {**(frame.f_locals if frame else {}), **captured}


def _annotated(name: str, annotation: object) -> Kind:
    if isinstance(annotation, ArrayType):
        return annotation
    if isinstance(annotation, type) and annotation in _PYTHON_TYPES:
        return ScalarType(_PYTHON_TYPES[annotation], weak=True, size=annotation is int)
    if isinstance(annotation, type) and issubclass(annotation, np.generic):
        annotation = element_type(np.dtype(annotation))
    if isinstance(annotation, DType):
        return ScalarType(annotation, weak=False, size=annotation == i64)
    raise SourceError(
        f"annotate `{name}` with a type such as lw.f64[:, :], lw.f32, int or float; "
        "or use lw.jit, which needs no annotations"
    )
