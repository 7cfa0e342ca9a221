"""From what a caller passes to what C can take, with every fault found before anything runs."""

import numbers
import operator
from collections.abc import Container, Mapping, Sequence
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from loopwright.ir.program import Array, Extent, Program
from loopwright.ir.types import DType, i64

NDArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]

# Whether two views share a byte is NP-hard. NumPy gives up after this many candidates.
_OVERLAP_WORK = 1_000_000
_NUMBERS = {"float": "a real number", "complex": "a number", "bool": "a bool"}


def in_order(
    program: Program, args: Sequence[Any], kwargs: Mapping[str, Any], defaults: Mapping[str, Any]
) -> list[Any]:
    """The arguments in the order of the parameters."""
    names, title = program.parameters, f"{program.name}()"
    if len(args) > len(names):
        raise TypeError(f"{title} takes {len(names)} arguments, but {len(args)} were given")
    given = dict(zip(names, args, strict=False))
    for name in kwargs:
        if name in given:
            raise TypeError(f"{title} got multiple values for argument '{name}'")
        if name not in names:
            raise TypeError(f"{title} got an unexpected keyword argument '{name}'")
    given = {**defaults, **given, **kwargs}
    if missing := [repr(name) for name in names if name not in given]:
        raise TypeError(f"{title} is missing {', '.join(missing)}")
    return [given[name] for name in names]


def subject(program: Program, name: str) -> str:
    return f"{program.place}: argument `{name}` of {program.name}()"


def as_scalar(value: Any, dtype: DType, who: str) -> bool | int | float | complex:
    """A number of `dtype`. Floats may round, but an integer has to fit."""
    if isinstance(value, float) and dtype.kind == "float":
        return value
    if isinstance(value, complex) and dtype.is_complex:
        return value
    if type(value) is int and dtype is i64 and -(2**63) <= value < 2**63:
        return value
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.reshape(())[()]
    if isinstance(value, np.generic) and value.dtype.kind in "bfcV":
        value = value.item()
    if dtype.is_inexact and isinstance(value, numbers.Real if dtype.is_float else numbers.Complex):
        try:
            return complex(value) if dtype.is_complex else complex(value).real
        except OverflowError:
            raise ValueError(f"{who} does not fit in {dtype}") from None
    if dtype.is_inexact or not isinstance(value, numbers.Integral):
        wanted = _NUMBERS.get(dtype.kind, "an integer")
        raise TypeError(f"{who} must be {wanted}, not {type(value).__name__}")
    whole = operator.index(value)
    least = -(2 ** (dtype.bits - 1)) if dtype.kind == "int" else 0
    if not least <= whole < least + (2**dtype.bits if dtype.is_integer else 2):
        raise ValueError(f"{who} is {whole}, which does not fit in {dtype}")
    return whole


def passed_rank(array: Array) -> int:
    return len(array.shape) if array.length is None else 1


def as_array(value: Any, array: Array, program: Program) -> NDArray:
    """A plain view of `value`, which has the right rank and, but for byte order, the right type."""
    who, rank = subject(program, array.name), passed_rank(array)
    if not isinstance(value, np.ndarray) or isinstance(value, np.ma.MaskedArray):
        wanted = "a NumPy array" if rank else "a NumPy array of one element, since it is written"
        raise TypeError(f"{who} must be {wanted}, not {type(value).__name__}")
    if value.dtype != array.dtype.numpy and value.dtype != array.dtype.numpy.newbyteorder():
        raise TypeError(f"{who} must have dtype {array.dtype.numpy}, not {value.dtype}")
    plain = np.asarray(value)
    if not rank and plain.size == 1:
        return plain.reshape(())
    # C lets a matrix be passed as a pointer to its first element.
    flat = program.language == "c" and array.shape[:1] == (None,)
    flat = flat and plain.ndim == 1 + _measured(array, program)
    if plain.ndim != rank and not flat:
        raise TypeError(f"{who} must have {rank} dimension{'s' * (rank != 1)}, not {plain.ndim}")
    return plain


def _measured(array: Array, program: Program) -> int:
    """How many of its extents only its shape can tell."""
    values = (size.value for size in program.sizes)
    return sum(isinstance(each, Extent) and each.array == array.name for each in values)


def overlaps_itself(value: NDArray) -> bool:
    pairs = zip(value.strides, value.shape, strict=True)
    steps = sorted((abs(stride), extent) for stride, extent in pairs if extent != 1)
    if not value.size:
        return False
    span, nested = value.itemsize, True
    for stride, extent in steps:
        nested &= stride >= span
        span += stride * (extent - 1)
    if nested or span < value.nbytes:
        return not nested
    offsets = np.sum(np.broadcast_arrays(*np.ix_(*(np.arange(n) * s for s, n in steps))), axis=0)
    return bool((np.diff(np.sort(offsets, axis=None)) < value.itemsize).any())


def overlap(first: NDArray, second: NDArray) -> bool:
    """Whether they share a byte, or might for all that can be found out."""
    if first is second:
        return bool(first.size)
    if not np.may_share_memory(first, second):
        return False
    try:
        return np.shares_memory(first, second, max_work=_OVERLAP_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def overlapping(arrays: Mapping[str, NDArray], written: Container[str]) -> list[list[str]]:
    """The groups of arrays that are linked by overlaps in which one of the two is written."""
    groups = {name: [name] for name in arrays}
    for one, other in combinations(arrays, 2):
        rivals = (one in written or other in written) and groups[one] is not groups[other]
        if rivals and overlap(arrays[one], arrays[other]):
            groups.update(dict.fromkeys(joined := groups[one] + groups[other], joined))
    return [group for name, group in groups.items() if len(group) > 1 and name == group[0]]
