"""How an array that is not contiguous reaches a kernel: with its strides, or through a copy."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from loopwright.ir.code import Code, For, Gemm, If
from loopwright.ir.expr import Holds
from loopwright.ir.program import Array
from loopwright.ir.statement import Statement
from loopwright.runtime.arguments import NDArray

# So few cells stay in the cache in any order, and a copy would cost more than the call.
_FEW_CELLS = 256
# A copy costs one strided read of each cell, and makes all later ones contiguous.
_READS_THAT_PAY = 4
# Loops that were planned for rows miss the cache at each step across them. Time steps repeat that.
_SWEEPS_THAT_PAY = 32


def is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether `strides`, in cells, are those of a row-major array without gaps."""
    expected = 1
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent > 1 and stride != expected:
            return 0 in shape
        expected *= extent
    return True


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """The strides of an array without gaps whose axes lie in `order`, the outermost first."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


def new_array(shape: Sequence[int], dtype: np.dtype[Any], order: Sequence[int]) -> NDArray:
    """Uninitialised cells whose axes lie in `order`."""
    if list(order) == sorted(order, reverse=True):
        return np.empty(shape, dtype, order="F")
    return np.empty([shape[axis] for axis in order], dtype).transpose(np.argsort(order))


def dense_copy(array: NDArray, order: Sequence[int]) -> NDArray:
    """An aligned copy in native byte order, whose axes lie in `order`."""
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    if list(order) == sorted(order):
        return np.array(array, dtype, order="C")
    copy = new_array(array.shape, dtype, order)
    copy[...] = array
    return copy


def passed_strides(
    array: Array, shape: Sequence[int], strides: Sequence[int], sizes: Mapping[str, int]
) -> dict[int, int]:
    """The strides that the C function takes, by dimension. One that is left out is 1."""
    if len(shape) < len(array.shape):
        # A flat argument that the kernel sees as rows.
        rows, flat = list(strides), array.shape[: len(array.shape) - len(shape) + 1]
        for width in filter(None, reversed(flat)):
            rows.insert(0, (rows[0] * width.evaluate(sizes) + 2**63) % 2**64 - 2**63)
        return dict(enumerate(rows))
    found = dict(enumerate(strides))
    units = [k for k, stride in found.items() if stride == 1 or shape[k] == 1]
    if units:
        del found[units[-1]]
    return found


def copy_pays(
    shape: Sequence[int], strides: Sequence[int], accesses: int, *, written: bool
) -> bool:
    """Whether a kernel that makes so many `accesses` to an array is better off with a copy."""
    cells = math.prod(shape)
    if cells <= _FEW_CELLS:
        return False
    if not written:
        return strides[-1] != 1 and accesses >= _READS_THAT_PAY * cells
    steps = [abs(stride) for extent, stride in zip(shape, strides, strict=True) if extent > 1]
    crosswise = steps[-1] > min(steps)
    return crosswise and accesses >= _SWEEPS_THAT_PAY * cells


def suits_blas(shape: Sequence[int], strides: Sequence[int]) -> bool:
    return strides[-1] == 1 and (len(shape) < 2 or strides[-2] >= shape[-1])


def access_counts(block: Code, values: Mapping[str, int]) -> Counter[str]:
    """About how often each array is accessed, taking a loop's middle iteration as typical."""
    counts: Counter[str] = Counter()
    for item in block:
        match item:
            case Statement():
                counts.update(reference.access.array for reference in item.references)
            case If(Holds(condition), then, otherwise):
                counts += access_counts(then if condition.evaluate(values) else otherwise, values)
            case Gemm():
                counts += access_counts(item.body, values)
            case For(iterator=variable, start=first, last=last, step=step, body=body):
                start = first.evaluate(values)
                if (trips := (last.evaluate(values) - start) // step + 1) > 0:
                    inside = access_counts(body, {**values, variable: start + trips // 2 * step})
                    counts.update({name: count * trips for name, count in inside.items()})
    return counts


class ContiguousCopy:
    """A contiguous copy of a written array, such as one that is byte-swapped."""

    def __init__(self, original: NDArray, copy: NDArray) -> None:
        self._original, self._copy, self._before = original, copy, copy.copy("K")

    def write_back(self) -> None:
        store_changes(self._original, self._copy, self._before)


def store_changes(target: NDArray, new: NDArray, old: NDArray) -> None:
    """Store only the cells in which `new` differs from `old`: others may be another thread's."""
    bits = np.dtype(f"{'u' if new.itemsize <= 8 else 'V'}{new.itemsize}")
    np.copyto(target, new, where=new.view(bits) != old.view(bits))
