"""Functions for use in kernels. These definitions are what they mean, and run as plain Python."""

import math
from typing import Any

import numpy as np

from loopwright.frontend.python.faults import SourceTypeError
from loopwright.frontend.python.scalars import element_type
from loopwright.ir.tree import Axis
from loopwright.ir.types import DTYPES, DType, bool_, f8

AXIS_KINDS: dict[str, Axis] = {
    "spatial": "spatial",
    "reduce": "reduce",
    "scan": "scan",
    "opaque": "opaque",
    # TVM's names for them.
    "data_par": "spatial",
    "DataPar": "spatial",
    "CommReduce": "reduce",
    "Ordered": "scan",
    "Opaque": "opaque",
    "DimInfo": "opaque",
}


def as_dtype(dtype: Any) -> DType:
    """The element type that `dtype` names: `lw.f32`, `"f32"`, `"float32"` or `np.float32`."""
    if isinstance(dtype, DType):
        return dtype
    own = next((each for each in DTYPES if isinstance(dtype, str) and each.name == dtype), None)
    return own or element_type(np.dtype(dtype))


def is_dtype(value: Any) -> bool:
    return isinstance(value, DType | np.dtype | type | str)


def cast(value: Any, dtype: Any) -> Any:
    """`value` converted to `dtype`, which may also come first. Integers wrap."""
    value, dtype = (dtype, value) if is_dtype(value) else (value, dtype)
    return as_dtype(dtype)(value)


def _ordered(dtype: Any) -> DType:
    if (found := as_dtype(dtype)).is_complex:
        raise SourceTypeError(f"{found} has no least or greatest value")
    return found


def min_value(dtype: Any) -> Any:
    """The least finite value of a type."""
    dtype = _ordered(dtype)
    if dtype.is_float:
        return -max_value(dtype)
    return dtype(False if dtype == bool_ else np.iinfo(dtype.numpy).min)


def max_value(dtype: Any) -> Any:
    """The greatest finite value of a type."""
    dtype = _ordered(dtype)
    if dtype.is_float:
        return dtype(448.0 if dtype == f8 else np.finfo(dtype.numpy).max)
    return dtype(True if dtype == bool_ else np.iinfo(dtype.numpy).max)


def floordiv(a: Any, b: Any) -> Any:
    """`a // b`. A zero divisor gives NumPy's value."""
    with np.errstate(all="ignore"):
        return _weak_if_both(np.floor_divide(a, b), a, b)


def floormod(a: Any, b: Any) -> Any:
    """`a % b`. A zero divisor gives NumPy's value."""
    with np.errstate(all="ignore"):
        return _weak_if_both(np.mod(a, b), a, b)


def minimum(a: Any, b: Any) -> Any:
    """`b if b < a else a` in the common type of the two, lane by lane for vectors."""
    return _weak_if_both(np.where(b < a, b, a)[()], a, b)


def maximum(a: Any, b: Any) -> Any:
    """`b if b > a else a` in the common type of the two, lane by lane for vectors."""
    return _weak_if_both(np.where(b > a, b, a)[()], a, b)


def _weak_if_both(result: Any, a: Any, b: Any) -> Any:
    return result.item() if {type(a), type(b)} <= {bool, int, float} else result


def ramp(base: Any, stride: Any, lanes: int) -> Any:
    """The vector `base, base + stride, ...` of `lanes` elements."""
    return base + np.arange(lanes) * stride


def broadcast(value: Any, lanes: int) -> Any:
    """The vector of `lanes` copies of `value`."""
    return np.full(lanes, value)


def load(*args: Any, predicate: Any = True) -> Any:
    """`load([dtype,] array, index, predicate=True)`: `array[index]`, or 0 where not `predicate`.

    `index` has a number or a vector for each dimension. Where `predicate` fails nothing is read, so
    the index may be out of bounds there.
    """
    dtype, (array, index, *rest) = (args[0], args[1:]) if is_dtype(args[0]) else (None, args)
    mask, *indices = np.broadcast_arrays(*(rest or [predicate]), *_per_dimension(index))
    mask = mask.astype(bool)
    result = np.zeros(mask.shape, array.dtype)
    result[mask] = array[tuple(each[mask] for each in indices)]
    return result[()] if dtype is None else cast(result, dtype)


def store(array: Any, index: Any, value: Any, predicate: Any = True) -> None:
    """`array[index] = value`, in the lanes where `predicate` holds."""
    mask, value, *indices = np.broadcast_arrays(predicate, value, *_per_dimension(index))
    mask = mask.astype(bool)
    array[tuple(each[mask] for each in indices)] = value[mask]


def _per_dimension(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def evaluate(value: Any) -> None:
    """Evaluate an expression and discard its value."""


def iter_var(begin: int, end: int | None = None, kind: str = "spatial") -> range:
    """`range(begin, end)`, with the claim that the loop is an axis of that `kind`.

    The kinds are "spatial", "reduce", "scan" and "opaque". A claim is proved when a schedule is
    made, and a false one raises IllegalSchedule.
    """
    if kind not in AXIS_KINDS:
        raise ValueError(f"an axis is spatial, reduce, scan or opaque, not {kind!r}")
    return range(begin) if end is None else range(begin, end)


def spatial_axis(begin: int, end: int | None = None) -> range:
    """A range whose iterations are independent of each other."""
    return iter_var(begin, end, "spatial")


def reduce_axis(begin: int, end: int | None = None) -> range:
    """A range whose iterations meet only through reductions."""
    return iter_var(begin, end, "reduce")


def scan_axis(begin: int, end: int | None = None) -> range:
    """A range whose iterations may use what earlier ones computed."""
    return iter_var(begin, end, "scan")


def opaque_axis(begin: int, end: int | None = None) -> range:
    """A range that no step may reorder."""
    return iter_var(begin, end, "opaque")


def prange(*args: int) -> range:
    """`range`, for a loop that is meant to get threads. It gets them where that is proved safe."""
    return range(*args)


def rsqrt(x: Any) -> Any:
    """`1 / sqrt(x)`."""
    return 1 / np.sqrt(x)


def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))`."""
    return 1 / (1 + np.exp(-x))


def erf(x: Any) -> Any:
    """The error function, in the type that NumPy's functions would use."""
    return np.vectorize(math.erf, [np.float64])(x).astype(np.sin(np.zeros_like(x)).dtype)[()]
