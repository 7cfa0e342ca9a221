"""Results as NumPy gives them: a view is a view, and a new array is laid out like its operands."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from loopwright.codegen.arguments import NDArray
from loopwright.codegen.strides import dense_strides
from loopwright.ir.expr import Access, Select, lookup_name
from loopwright.ir.program import Program
from loopwright.ir.returned import Allocation, Returned, Steps, View, axis_name
from loopwright.ir.sizes import evaluate

# The axes of an array, from the one with the longest stride to the one with the shortest.
Order: TypeAlias = tuple[int, ...]
Strides: TypeAlias = Sequence[int]

# Stands for the extents of a new array: it is longer than any step of a slice.
_LONG = 2**64


def significant_strides(shape: Sequence[int], strides: Strides) -> Strides:
    """An axis with one cell has no stride to speak of."""
    return [stride * (extent > 1) for extent, stride in zip(shape, strides, strict=True)]


def order_of(rank: int, operands: Sequence[Strides], *, joined: bool = False) -> Order:
    """NumPy's order "K": an axis passes another only if every operand that runs along both agrees.

    It sorts from the innermost axis, but for arrays that are `joined`, from the outermost.
    """
    direction, passes = (1, operator.gt) if joined else (-1, operator.lt)
    placed: list[int] = []
    for axis in range(rank)[::direction]:
        place = len(placed)
        for at in reversed(range(len(placed))):
            pairs = [(abs(each[axis]), abs(each[placed[at]])) for each in operands]
            votes = [passes(own, other) for own, other in pairs if own and other]
            if not all(votes):
                break
            place = at if votes else place
        placed.insert(place, axis)
    return tuple(placed[::direction])


def result_orders(returned: Returned, arguments: Mapping[str, Strides]) -> dict[str, Order]:
    """The order of each result that may not be row-major, given the arguments' strides."""
    memories: list[Strides] = []

    def strides(steps: Steps) -> Strides:
        whole = memories[steps.memory]
        return [sum(a * b for a, b in zip(row, whole, strict=True)) for row in steps.along]

    for memory in returned.memories:
        if isinstance(memory, Allocation):
            order = order_of(
                memory.rank, [strides(each) for each in memory.like], joined=memory.joined
            )
            order = tuple(sorted(order, key=lambda axis: axis not in memory.outer))
            memories.append(dense_strides([_LONG] * memory.rank, order))
        else:
            memories.append(arguments[memory])
    return {name: order_of(len(each.along), [strides(each)]) for name, each in returned.layouts}


class Viewer:
    """Makes the views that one call returns, of its `arrays`."""

    def __init__(self, program: Program, sizes: Mapping[str, int], arrays: dict[str, Any]) -> None:
        self._program, self._sizes, self._arrays = program, sizes, arrays
        self._reshaped = {each.name: each for each in program.returned.reshaped}

    def view(self, view: View) -> NDArray:
        cell = view.element
        while isinstance(cell, Select):
            cell = cell.then if self._value(cell.condition) else cell.otherwise
        assert isinstance(cell, Access)
        whole = self._array(cell.array)
        shape = tuple(max(length.evaluate(self._sizes), 0) for length in view.shape)
        axes = [axis_name(k) for k in range(len(shape))]
        values = {**self._sizes, **dict.fromkeys(axes, 0)}
        values |= {lookup_name(k): int(self._value(each)) for k, each in enumerate(cell.lookups)}
        if not cell.check.evaluate(values):
            raise IndexError(f"{self._program.place}: the returned view is out of bounds")
        first = [index.evaluate(values) for index in cell.indices]
        steps = [[index.coefficient(axis) for index in cell.indices] for axis in axes]
        if shape == whole.shape and not any(first) and np.array_equal(steps, np.eye(len(shape))):
            return whole
        return _part(whole, shape, first, steps)

    def _value(self, expr: Any) -> Any:
        return evaluate(expr, self._sizes, lambda cell: self._arrays[cell.array][()])

    def _array(self, name: str) -> NDArray:
        if name not in self._arrays:
            made = self._reshaped[name]
            original = self.view(made.original)
            shape = tuple(max(length.evaluate(self._sizes), 0) for length in made.shape)
            takes_shape = made.function in ("reshape", "broadcast_to")
            result = getattr(np, made.function)(original, *[shape] * takes_shape)
            self._arrays[name] = result if result.shape == shape else result.reshape(shape)
        whole: NDArray = self._arrays[name]
        return whole


def _part(
    whole: NDArray, shape: tuple[int, ...], first: list[int], steps: list[list[int]]
) -> NDArray:
    """The view of `whole` that begins at the cell `first`, and takes `steps` along each axis."""
    if 0 in shape:
        return whole[(slice(0),) * whole.ndim].reshape(shape)
    moving = [[k for k, step in enumerate(row) if step] for row in steps]
    moved = [k for row in moving for k in row]
    if len(set(moved)) < len(moved) or any(len(row) > 1 for row in moving):
        # A split axis, or a diagonal, which NumPy makes read-only.
        start = whole[tuple(slice(at, None) for at in first)]
        strides = [int(np.dot(row, whole.strides)) for row in steps]
        return as_strided(start, shape, strides, writeable=max(map(len, moving)) < 2)
    # Slices keep the owner of the memory as the view's `base`.
    index = [slice(at, at + 1) for at in first]
    for row, along, length in zip(steps, moving, shape, strict=True):
        for k in along:
            stop = first[k] + row[k] * length
            index[k] = slice(first[k], stop if stop >= 0 else None, row[k])
    fixed = [k for k in range(whole.ndim) if k not in moved]
    return whole[tuple(index)].transpose(moved + fixed).reshape(shape)
