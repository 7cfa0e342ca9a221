"""How far apart the two ends of a dependence are, loop by loop."""

from typing import TypeAlias

from loopwright.ir.affine import FALSE, Affine, Condition, Constraint, conjuncts
from loopwright.poly.budget import query
from loopwright.poly.convert import from_set, to_map
from loopwright.poly.extremes import highest, lowest
from loopwright.poly.order import Level, Pairs, RelativeOrder, ordered, relation
from loopwright.poly.positions import position_names
from loopwright.poly.usage import Usage

# The least and the greatest difference of positions, with None for no bound.
Gap: TypeAlias = tuple[int | None, int | None]


@query
def distances(
    first: Usage,
    second: Usage,
    order: RelativeOrder,
    start: int = 0,
    measured: tuple[Level, ...] | None = None,
) -> tuple[tuple[int, tuple[Gap, ...]], ...]:
    """For each level from `start` on that orders some of the conflicts: that level, and their gaps.

    The level past the last loop is the order of the text. Gaps are in the loops' positions, unless
    other functions are to be `measured`.
    """
    measured = order.levels if measured is None else measured
    found = []
    for pairs in ordered(Pairs(first, second), order, start):
        if (related := relation(pairs)) is None:
            continue
        sides = zip(*measured, strict=True) if measured else ((), ())
        here, there = (
            to_map(s, usage.iterators) for s, usage in zip(sides, (first, second), strict=True)
        )
        gaps = related.apply_domain(here).apply_range(there).deltas()
        level = sum(comparison == "==" for _, comparison in pairs.tests)
        ends = ((lowest(gaps, at), highest(gaps, at)) for at in range(len(measured)))
        found.append((level, tuple(ends)))
    return tuple(found)


@query
def ordering_levels(first: Usage, second: Usage, order: RelativeOrder, start: int) -> list[int]:
    """The levels from `start` on that order some of the conflicts."""
    return [
        sum(comparison == "==" for _, comparison in pairs.tests)
        for pairs in ordered(Pairs(first, second), order, start)
        if relation(pairs) is not None
    ]


@query
def end_planes(pairs: Pairs) -> tuple[Affine, ...]:
    """Functions of the tested positions that are zero at one end of some part of the pairs."""
    if (related := relation(pairs)) is None:
        return ()
    sides = zip(*(level for level, _ in pairs.tests), strict=True)
    here, there = (
        to_map(side, usage.iterators)
        for side, usage in zip(sides, (pairs.first, pairs.second), strict=True)
    )
    planes: dict[Affine, None] = {}
    for part in related.get_basic_maps():
        whole = part.to_map()
        for end in (whole.domain().apply(here), whole.range().apply(there)):
            hull = end.remove_divs().affine_hull().to_set()
            for each in conjuncts(from_set(hull, position_names(len(pairs.tests)))):
                if isinstance(each, Constraint) and each.op == "==":
                    planes[each.value] = None
    return tuple(planes)


@query
def survives(pairs: Pairs, condition: Condition) -> bool:
    """Whether both ends of some pair meet a condition on the tested positions."""
    names = position_names(len(pairs.tests))
    first, second = (
        condition.substitute(dict(zip(names, side, strict=True)))
        for side in zip(*(level for level, _ in pairs.tests), strict=True)
    )
    return relation(pairs.within((first, second))) is not None


@query
def overlap(first: Usage, second: Usage, order: RelativeOrder, depth: int) -> bool:
    """Whether they conflict within one iteration of their `depth` outermost loops."""
    pairs = Pairs(first, second).tied(order.levels[:depth])
    return relation(pairs.within(order.filters)) is not None


@query
def outer_positions(pairs: Pairs, depth: int) -> Condition:
    """A conjunction that the first `depth` tested positions of every pair meet."""
    if (related := relation(pairs)) is None:
        return FALSE
    positions = tuple(level[0] for level, _ in pairs.tests[:depth])
    points = related.domain().apply(to_map(positions, pairs.first.iterators)).detect_equalities()
    return from_set(points.remove_divs().polyhedral_hull().to_set(), position_names(depth))
