"""The dependences among the statements of a loop, and the groups that they tie together."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from loopwright.auto.nest import Nest, Work
from loopwright.poly.distances import ordering_levels
from loopwright.poly.order import RelativeOrder, relative_order
from loopwright.poly.usage import Usage, usages
from loopwright.schedule.expansion import private_depths

# Expanding a temporary may give it this many dimensions of unbounded extent, and no more.
_MOST_OPEN_DIMENSIONS = 2


@dataclass(frozen=True)
class SharedUse:
    """Two leaves, by number, that use one array. Levels before `start` do not count."""

    source: int
    sink: int
    array: str
    usages: tuple[Usage, Usage]
    order: RelativeOrder
    start: int


def shared_uses(nest: Nest, *, expanding: bool) -> Iterator[SharedUse]:
    """With `expanding`, as they would be if temporaries had a copy for each iteration."""
    works = nest.works
    for array in sorted(nest.written):
        users = [
            (number, (work.address, work.leaf), usage)
            for number, work in enumerate(works)
            if (usage := usages(work.statement, nest.fp).get(array))
        ]
        start = _first_true_level(nest, array, works[users[0][0]]) if expanding else nest.depth
        for source, first, one in users:
            for sink, second, other in users:
                if one.writes or other.writes:
                    yield SharedUse(
                        source, sink, array, (one, other), relative_order(first, second), start
                    )


def _first_true_level(nest: Nest, array: str, user: Work) -> int:
    declared = nest.program.array[array]
    if len(declared.shape) >= len(user.leaf.positions):
        return nest.depth
    depths = private_depths(nest.program, array, nest.address, len(user.leaf.positions))
    opened = sum(user.loops[depth - nest.depth].trips is None for depth in depths)
    opened += sum(extent is None or not extent.is_constant for extent in declared.shape)
    return depths[-1] + 1 if depths and opened <= _MOST_OPEN_DIMENSIONS else nest.depth


@dataclass(frozen=True)
class Component:
    """Leaves that have to stay in one copy of the loop. `carries` if it orders some of them."""

    members: tuple[int, ...]
    carries: bool


class DependenceGraph:
    """Unless it may `part_inner` ones, the uses of an inner loop's temporary stay together."""

    def __init__(self, nest: Nest, *, part_inner: bool) -> None:
        self.nest = nest
        self.edges: set[tuple[int, int]] = set()
        self.carried: set[tuple[int, int]] = set()
        for use in shared_uses(nest, expanding=True):
            levels = ordering_levels(*use.usages, use.order, use.start)
            if levels:
                self.edges.add((use.source, use.sink))
            is_inner = use.start > nest.depth + 1 and not part_inner
            # A flag or a bound is never expanded, so its uses stay together.
            if levels and (is_inner or nest.program.array[use.array].is_control):
                self.edges.add((use.sink, use.source))
            if nest.depth in levels:
                self.carried.add((use.source, use.sink))

    def group(self, members: tuple[int, ...]) -> Component:
        inside = set(members)
        return Component(members, any(a in inside and b in inside for a, b in self.carried))

    def components(self) -> list[Component]:
        """The strongly connected components, in a legal order that stays close to the text's."""
        count = len(self.nest.works)
        reach = [1 << number for number in range(count)]
        for source, sink in self.edges:
            reach[source] |= 1 << sink
        for via in range(count):
            reach = [each | reach[via] if each >> via & 1 else each for each in reach]
        # Two leaves reach the same set just if they reach each other.
        by_reach: dict[int, list[int]] = {}
        for number in range(count):
            by_reach.setdefault(reach[number], []).append(number)
        waiting, ordered = list(by_reach.values()), []
        while waiting:
            ready = next(
                each
                for each in waiting
                if not any(
                    other is not each and reach[other[0]] >> each[0] & 1 for other in waiting
                )
            )
            waiting.remove(ready)
            ordered.append(self.group(tuple(ready)))
        return ordered
