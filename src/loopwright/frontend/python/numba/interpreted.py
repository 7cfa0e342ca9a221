"""Numba's operators on Python's and NumPy's own values, for the statements that CPython runs.

An `int` stands for an int64 and a `float` for a float64.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from loopwright.frontend.python.numba.declared import chosen_signature
from loopwright.frontend.python.numba.overloads import scalar_overload, ufunc_overload
from loopwright.frontend.python.numba.scalars import ufunc_of
from loopwright.frontend.python.numba.signatures import DeclaredSignature, DeclaredType
from loopwright.frontend.python.scalars import limits
from loopwright.frontend.python.values import Scalar, Static, Tensor, Value, axes
from loopwright.ir.expr import Const
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.types import DTYPES, DType, bool_, c128, f8, f16, f64, i64, u64

_PYTHONS = {bool: bool_, int: i64, float: f64, complex: c128}
_DTYPES: dict[type, DType] = {
    **{each.numpy.type: each for each in DTYPES if each not in (f8, f16)},
    np.longlong: i64,
    np.ulonglong: u64,
    **_PYTHONS,
}
_NAMES = {"div": "truediv", "floormod": "mod", "shl": "lshift", "shr": "rshift"}
_NAMES |= {"bitand": "and", "bitor": "or", "bitxor": "xor"}
_DIVISIONS = "div", "floordiv", "floormod"


class _Unrounded(NamedTuple):
    """An array inside an expression: see `arithmetic.py`."""

    values: Any
    dtype: DType


def _dtype(value: Any) -> DType | None:
    if type(value) is int and value >= 2**63:
        return u64
    return _DTYPES.get(value.dtype.type if isinstance(value, np.ndarray) else type(value))


def interpreted_operator(op: str, checks: bool, *, inner: bool, in_place: bool) -> Any:
    """One that is `inner` gives its result to another operator."""
    known: dict[tuple[type, ...], Callable[..., Any]] = {}
    plain = getattr(operator, f"__{'i' * in_place}{_NAMES.get(op, op)}__")
    general = partial(_apply, op, plain, checks, inner, in_place)

    def binary(x: Any, y: Any) -> Any:
        if (found := known.get(types := (type(x), type(y)))) is None:
            found = known[types] = _short_cut(op, plain, checks, types) or general
        return found(x, y)

    return general if op in ("neg", "pos", "invert") else binary


def _short_cut(op: str, plain: Any, checks: bool, types: tuple[type, ...]) -> Any:
    """For the commonest operations, which the general way makes fifty times as slow."""
    dtypes = [_DTYPES[each] for each in types if each in _DTYPES]
    if len(dtypes) < 2:
        return None if {np.ndarray, _Unrounded} & {*types} else plain
    dtype, are_pythons = scalar_overload(op, *dtypes).result, _PYTHONS.keys() >= {*types}
    kind: Any = dtype.numpy.type
    if op == "div" and dtype.is_float and checks:
        kind = float if dtype == f64 else kind
        return lambda x, y: kind(x) / kind(y) if y else 1 / 0
    if dtype.is_float and op in ("add", "sub", "mul"):
        return plain if set(dtypes) <= {dtype, i64} else lambda x, y: plain(kind(x), kind(y))
    is_modular = op in ("add", "sub", "mul", "bitand", "bitor", "bitxor")
    if dtype.is_integer and (is_modular or (op in _DIVISIONS and checks and u64 not in dtypes)):
        kind, low = int if are_pythons else kind, limits(dtype)[0]
        return lambda x, y: kind((plain(int(x), int(y)) - low) % 2**64 + low)
    return None


def _apply(op: str, plain: Any, checks: bool, inner: bool, in_place: bool, *operands: Any) -> Any:
    values = [each.values if isinstance(each, _Unrounded) else each for each in operands]
    dtypes = [dtype for each in values if (dtype := _dtype(each))]
    if len(dtypes) < len(values):
        return plain(*(e.dtype(e.values) if isinstance(e, _Unrounded) else e for e in operands))
    if not any(isinstance(each, np.ndarray) for each in values):
        if checks and op in _DIVISIONS and not values[1]:
            raise ZeroDivisionError("division by zero")
        result = _computed(op, values, dtypes)
        return result.item() if _PYTHONS.keys() >= {*map(type, values)} else result
    pairs = zip(operands, dtypes, strict=True)
    loop = ufunc_overload(
        ufunc_of(op), *(each.dtype if isinstance(each, _Unrounded) else own for each, own in pairs)
    )
    if in_place and isinstance(values[0], np.ndarray):
        given = (dtype(each) for dtype, each in zip(loop.operands, values, strict=True))
        with np.errstate(all="ignore"):
            return ufunc_of(op)(*given, out=values[0], casting="unsafe")
    result = _computed(op, values, dtypes)
    return _Unrounded(result, loop.result) if inner else _converted(result, loop.result)


def _converted(value: Any, dtype: DType) -> Any:
    is_numpys = isinstance(value, np.ndarray | np.generic)
    return value if is_numpys and value.dtype == dtype.numpy else dtype(value)


def _computed(op: str, values: list[Any], dtypes: list[DType]) -> Any:
    operands, dtype = scalar_overload(op, *dtypes)
    inside = operands[0] if op in ("neg", "invert") and dtypes != [bool_] else dtype
    given = [_converted(each, inside) for each in values]
    function: Any = ufunc_of(op)
    if op == "pow" and operands[1].is_integer and not any(map(np.ndim, given)):
        function = INTRINSICS["pow" if dtype.is_integer else "numba.whole_pow"]
    with np.errstate(all="ignore"):
        return _converted(function(*given), dtype)


def compared(value: Any) -> Any:
    """NumPy would round a `float` to the float32 that it is compared with."""
    is_single = getattr(value, "dtype", None) is _SINGLE
    return value.astype(np.float64) if is_single else value


_SINGLE = np.dtype(np.float32)


def converted(declared: DeclaredType, value: Any) -> Any:
    if isinstance(declared, tuple) and type(value) is tuple:
        return tuple(map(converted, declared, value))
    return declared(value) if isinstance(declared, DType) and type(value) in _DTYPES else value


def with_fields(argument: Any) -> Any:
    """Numba's records have their fields as attributes too."""
    has_fields = type(argument) is np.ndarray and argument.dtype.names
    return argument.view((np.record, argument.dtype)) if has_fields else argument


def with_python_numbers(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple.__new__(type(result), map(with_python_numbers, result))
    if type(result) is list:
        return [*map(with_python_numbers, result)]
    return result.item() if isinstance(result, np.number | np.bool_) else result


def signed_arguments(
    signatures: tuple[DeclaredSignature, ...], name: str, *args: Any
) -> tuple[Any, ...]:
    """The type of the result, and then the arguments as their signature converts them."""
    chosen = chosen_signature(signatures, tuple(map(_sample, args)), name)
    return chosen.result, *map(converted, chosen.parameters, args)


def _sample(value: Any) -> Value:
    if isinstance(value, tuple):
        return tuple(map(_sample, value))
    if (dtype := _dtype(value)) is None:
        return Static(value)
    zero = Const(0, dtype)
    return Tensor(axes(value.ndim), zero) if np.ndim(value) else Scalar(zero)
