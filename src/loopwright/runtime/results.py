"""Results as NumPy gives them: a new array is laid out like its operands."""

import operator
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from loopwright.ir.returned import Allocation, Returned, Steps
from loopwright.runtime.strides import dense_strides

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
