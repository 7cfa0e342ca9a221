"""Results as NumPy gives them: a view is a view, and a new array is laid out like its operands."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from loopwright.ir.affine import Affine
from loopwright.ir.complex import as_part
from loopwright.ir.expr import Access, Expr, Select, lookup_name
from loopwright.ir.program import Program
from loopwright.ir.returned import Allocation, Returned, Steps, View, axis_name
from loopwright.ir.sizes import evaluate
from loopwright.runtime.arguments import NDArray
from loopwright.runtime.strides import dense_strides

# The axes of an array, from the one with the longest stride to the one with the shortest.
Order: TypeAlias = tuple[int, ...]
Strides: TypeAlias = Sequence[int]
_Part: TypeAlias = Callable[[NDArray], NDArray]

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
    """Makes the views that calls with certain sizes return."""

    def __init__(self, program: Program, sizes: Mapping[str, int]) -> None:
        self._program, self._sizes = program, sizes
        self._steady: dict[tuple[View, Access], _Part] = {}

    def after(self, arrays: Mapping[str, Any]) -> "Viewer":
        """The one for a call with these results, which may say how long its views are."""
        found = {name: int(arrays[held]) for name, held in self._program.returned.integers}
        return Viewer(self._program, {**self._sizes, **found}) if found else self

    def view(self, view: View, arrays: dict[str, Any]) -> NDArray:
        """`arrays` has one call's arguments and results, and gains those that are reshaped."""

        def value(expr: Expr) -> int:
            return int(evaluate(expr, self._sizes, lambda cell: arrays[cell.array][()]))

        cell = view.element
        while isinstance(cell, Select):
            cell = cell.then if value(cell.condition) else cell.otherwise
        if taken := as_part(cell):
            shown: NDArray = getattr(self.view(replace(view, element=taken[0]), arrays), taken[1])
            return shown
        assert isinstance(cell, Access)
        if (whole := arrays.get(cell.array)) is None:
            whole = arrays[cell.array] = self._reshaped(cell.array, arrays)
        if (part := self._steady.get((view, cell))) is None:
            part = self._part(view, cell, [*map(value, cell.lookups)], whole.shape)
            if not cell.lookups:
                self._steady[view, cell] = part
        return part(whole)

    def _lengths(self, shape: Sequence[Affine]) -> tuple[int, ...]:
        return tuple(max(length.evaluate(self._sizes), 0) for length in shape)

    def _part(self, view: View, cell: Access, lookups: list[int], whole: tuple[int, ...]) -> _Part:
        shape = self._lengths(view.shape)
        axes = [axis_name(k) for k in range(len(shape))]
        values = {**self._sizes, **dict.fromkeys(axes, 0)}
        values |= {lookup_name(k): at for k, at in enumerate(lookups)}
        if not cell.check.evaluate(values):
            raise IndexError(f"{self._program.place}: the returned view is out of bounds")
        first = [index.evaluate(values) for index in cell.indices]
        steps = [[index.coefficient(axis) for index in cell.indices] for axis in axes]
        if shape == whole and not any(first) and np.array_equal(steps, np.eye(len(shape))):
            return lambda array: array
        return _part(shape, first, steps)

    def _reshaped(self, name: str, arrays: dict[str, Any]) -> NDArray:
        made = next(each for each in self._program.returned.reshaped if each.name == name)
        shape, takes_shape = self._lengths(made.shape), made.function in ("reshape", "broadcast_to")
        original = self.view(made.original, arrays)
        result: NDArray = getattr(np, made.function)(original, *[shape] * takes_shape)
        return result if result.shape == shape else result.reshape(shape)


def _part(shape: tuple[int, ...], first: list[int], steps: list[list[int]]) -> _Part:
    """Gives the view that begins at the cell `first`, and takes `steps` along each axis."""
    if 0 in shape:
        return lambda whole: whole[(slice(0),) * whole.ndim].reshape(shape)
    moving = [[k for k, step in enumerate(row) if step] for row in steps]
    moved, is_diagonal = [k for row in moving for k in row], max(map(len, moving)) > 1
    if is_diagonal or len(set(moved)) < len(moved):
        start = tuple(slice(at, None) for at in first)
        return lambda whole: as_strided(
            whole[start], shape, np.dot(steps, whole.strides), writeable=not is_diagonal
        )
    # Slices keep the owner of the memory as the view's `base`.
    slices = [slice(at, at + 1) for at in first]
    for row, along, length in zip(steps, moving, shape, strict=True):
        for k in along:
            stop = first[k] + row[k] * length
            slices[k] = slice(first[k], stop if stop >= 0 else None, row[k])
    index, order = tuple(slices), moved + [k for k in range(len(first)) if k not in moved]
    return lambda whole: whole[index].transpose(order).reshape(shape)
