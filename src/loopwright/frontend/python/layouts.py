"""How NumPy would lay an array out in memory. That depends on the arguments, so it is a recipe.

It decides the order of a result's axes and nothing else: locals stay row-major.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from loopwright.ir.affine import Affine
from loopwright.ir.returned import Allocation, Steps, axis_name


@dataclass(frozen=True, eq=False, repr=False)
class _Memory:
    """An argument, or else an `Allocation`."""

    rank: int
    argument: str | None = None
    like: tuple[Layout, ...] = ()
    outer: tuple[int, ...] = ()
    joined: bool = False


class Layout(NamedTuple):
    """For each axis of an array, how far it moves along each axis of its `memory`."""

    memory: _Memory
    along: tuple[tuple[int, ...], ...]

    def mapped(self, rank: int, indices: Sequence[Affine]) -> Layout:
        """That of the view with `rank` axes which shows the cells at `indices`."""
        columns = [[row[k] for row in self.along] for k in range(self.memory.rank)]
        moves = ([index.coefficient(axis_name(j)) for index in indices] for j in range(rank))
        along = (tuple(_dot(move, column) for column in columns) for move in moves)
        return Layout(self.memory, tuple(along))


def _dot(left: Sequence[int], right: Sequence[int]) -> int:
    return sum(a * b for a, b in zip(left, right, strict=True))


def _whole(memory: _Memory) -> Layout:
    axes = range(memory.rank)
    return Layout(memory, tuple(tuple(int(j == k) for k in axes) for j in axes))


def of_argument(name: str, rank: int) -> Layout | None:
    return _whole(_Memory(rank, name)) if rank > 1 else None


def new_layout(
    rank: int, like: Iterable[Layout] = (), outer: Sequence[int] = (), *, joined: bool = False
) -> Layout:
    """That of a new array, which is row-major unless those that it is `like` agree otherwise."""
    models = tuple(dict.fromkeys(like)) if rank > 1 else ()
    return _whole(_Memory(rank, None, models, tuple(outer), joined))


def recipes(
    layouts: Mapping[str, Layout],
) -> tuple[tuple[str | Allocation, ...], tuple[tuple[str, Steps], ...]]:
    """The `memories` and `layouts` of a `Returned`."""
    numbers: dict[_Memory, int] = {}
    memories: list[str | Allocation] = []

    def steps(layout: Layout) -> Steps:
        return Steps(numbers[layout.memory], layout.along)

    # A long chain of temporaries is too deep for recursion.
    waiting = [layout.memory for layout in layouts.values()]
    while waiting:
        memory = waiting[-1]
        if needed := [each.memory for each in memory.like if each.memory not in numbers]:
            waiting += needed
        elif waiting.pop() not in numbers:
            numbers[memory] = len(memories)
            like = tuple(map(steps, memory.like))
            made = Allocation(memory.rank, like, memory.outer, memory.joined)
            memories.append(memory.argument or made)
    return tuple(memories), tuple((name, steps(layout)) for name, layout in layouts.items())
