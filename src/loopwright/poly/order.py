"""Which conflicting pairs a new order reverses, and which a loop carries.

The pairs are walked down the loops that two leaves share, and each loop takes out those that it
orders. Every stage of the walk is remembered, so a step pays only for the loops that it changed.
"""

from collections.abc import Iterator
from typing import Literal, TypeAlias

import islpy as isl

from loopwright.ir.affine import TRUE, Affine, Condition
from loopwright.ir.frozen import frozen
from loopwright.ir.tree import Address, Leaf, shared_depth
from loopwright.poly.budget import query
from loopwright.poly.convert import Names, to_function, to_set
from loopwright.poly.usage import Usage, conflicts

Placed: TypeAlias = tuple[Address, Leaf]
Level: TypeAlias = tuple[Affine, Affine]
Comparison: TypeAlias = Literal["<", "==", ">"]


@frozen
class RelativeOrder:
    """How the instances of two leaves are ordered: by shared loops, and then by the text."""

    levels: tuple[Level, ...]
    filters: tuple[Condition, Condition]
    first_leads: bool


def relative_order(first: Placed, second: Placed) -> RelativeOrder:
    depth = shared_depth(first[0], second[0])
    levels = tuple(zip(first[1].positions[:depth], second[1].positions[:depth], strict=True))
    return RelativeOrder(levels, (first[1].filter, second[1].filter), first[0] < second[0])


@frozen
class Pairs:
    """The conflicts of two usages that pass each of `tests` on their positions."""

    first: Usage
    second: Usage
    tests: tuple[tuple[Level, Comparison], ...] = ()
    filters: tuple[Condition, Condition] = (TRUE, TRUE)

    def where(self, level: Level, comparison: Comparison) -> "Pairs":
        return Pairs(self.first, self.second, (*self.tests, (level, comparison)), self.filters)

    def tied(self, levels: tuple[Level, ...]) -> "Pairs":
        tests = (*self.tests, *((level, "==") for level in levels))
        return Pairs(self.first, self.second, tests, self.filters)

    def within(self, filters: tuple[Condition, Condition]) -> "Pairs":
        both = self.filters[0] & filters[0], self.filters[1] & filters[1]
        return Pairs(self.first, self.second, self.tests, both)


@query
def relation(pairs: Pairs) -> isl.Map | None:
    """None if it is empty."""
    names = pairs.first.iterators, pairs.second.iterators
    if pairs.filters != (TRUE, TRUE):
        # Filters are costly and seldom decide, so they come last.
        found = relation(Pairs(pairs.first, pairs.second, pairs.tests))
        if found is not None:
            found = found.intersect_domain(to_set(pairs.filters[0], names[0]))
            found = found.intersect_range(to_set(pairs.filters[1], names[1]))
    elif pairs.tests:
        found = relation(Pairs(pairs.first, pairs.second, pairs.tests[:-1]))
        if found is not None:
            found = found.intersect(_compared(*pairs.tests[-1], *names))
    else:
        found = conflicts(pairs.first, pairs.second)
    return None if found is None or found.is_empty() else found


@query
def _compared(level: Level, comparison: Comparison, first: Names, second: Names) -> isl.Map:
    compare = {"<": isl.PwAff.lt_map, "==": isl.PwAff.eq_map, ">": isl.PwAff.gt_map}[comparison]
    return compare(to_function(level[0], first), to_function(level[1], second))


def ordered(pairs: Pairs, order: RelativeOrder, start: int = 0) -> Iterator[Pairs]:
    """The pairs whose first instance runs first, one part for each level from `start` on."""
    pairs = pairs.tied(order.levels[:start])
    for level in order.levels[start:]:
        if relation(pairs) is None:
            return
        if relation(part := pairs.where(level, "<")) is not None:
            yield part.within(order.filters)
        pairs = pairs.where(level, "==")
    if order.first_leads and relation(pairs) is not None:
        yield pairs.within(order.filters)


@query
def reversed_pairs(
    first: Usage, second: Usage, old: RelativeOrder, new: RelativeOrder
) -> tuple[Pairs, ...]:
    """The conflicts whose first instance leads under `old` but not under `new`."""
    same = 0
    while same < min(len(old.levels), len(new.levels)) and old.levels[same] == new.levels[same]:
        same += 1
    if same == len(old.levels) == len(new.levels) and old.first_leads == new.first_leads:
        return ()
    found = []
    for pairs in ordered(Pairs(first, second), old, same):
        pairs = pairs.within(new.filters)
        for level in new.levels[same:]:
            if relation(Pairs(first, second, pairs.tests)) is None:
                break
            found.append(pairs.where(level, ">"))
            pairs = pairs.where(level, "==")
        if not new.first_leads:
            found.append(pairs)
    return tuple(pairs for pairs in found if relation(pairs) is not None)


@query
def carried_pairs(first: Usage, second: Usage, order: RelativeOrder, depth: int) -> Pairs | None:
    """The conflicts that the loop at `depth` orders, first instance first, if there are any."""
    pairs = Pairs(first, second).tied(order.levels[:depth]).where(order.levels[depth], "<")
    pairs = pairs.within(order.filters)
    return None if relation(pairs) is None else pairs
