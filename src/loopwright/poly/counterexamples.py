"""Sets of counterexamples and their smallest points, for witnesses. No verdict rests on these.

Call them only inside a `query`.
"""

from collections.abc import Iterator
from itertools import islice, product

import islpy as isl

from loopwright.ir.affine import TRUE, Condition, all_of, var
from loopwright.ir.program import Program
from loopwright.ir.sizes import derived_values, sizes_behind
from loopwright.poly.convert import PARAM, SET, value
from loopwright.poly.extremes import highest, lowest
from loopwright.poly.flow import Relation
from loopwright.poly.points import Point, admitted

_SMALL = (1, 2, 0, 3, 4, -1, 5, 8)
_GUESSES = 300


def smallest_point(points: isl.Set, program: Program) -> Point | None:
    """None proves that the set is empty in every call that meets the precondition."""
    point = admitted(points, program, TRUE, _nearest_zero)
    if point is None:
        return None
    derived = derived_values(program, point.sizes)
    if all(point.sizes[name] == number for name, number in derived.items()):
        return point
    for guess in islice(_guesses(program, point), _GUESSES):
        if (real := admitted(points, program, guess, _nearest_zero)) is not None:
            return real
    return Point(point.sizes, point.coordinates, real=False)


def _guesses(program: Program, near: Point) -> Iterator[Condition]:
    """Small values for the sizes that others are computed from, with what follows from them."""
    free = sizes_behind(program)
    small = islice(product(_SMALL, repeat=len(free)), 20 * _GUESSES)
    for numbers in sorted(small, key=lambda numbers: sum(map(abs, numbers))):
        chosen = dict(zip(free, numbers, strict=True))
        chosen |= derived_values(program, near.sizes | chosen)
        yield all_of(var(name).equals(number) for name, number in chosen.items())


def _nearest_zero(points: isl.Set, sizes: list[str]) -> Point:
    """Sizes first and coordinates last, each as near to zero as those before it allow."""
    present = [str(points.get_dim_name(PARAM, at)) for at in range(points.dim(PARAM))]
    rank = points.dim(SET)
    points = points.move_dims(SET, rank, PARAM, 0, len(present))
    order = [rank + present.index(name) for name in sizes if name in present]
    found = {}
    for at in (*order, *range(rank)):
        upwards = points.lower_bound_val(SET, at, value(0))
        best = highest(points, at) if upwards.is_empty() else lowest(upwards, at)
        assert best is not None
        points, found[at] = points.fix_val(SET, at, value(best)), best
    return Point(
        {name: found[rank + present.index(name)] if name in present else 0 for name in sizes},
        tuple(found[at] for at in range(rank)),
    )


def with_cell(pairs: Relation, first: Relation, second: Relation) -> isl.Set:
    """The tuples (a, b, cell) where `first` takes a to the cell, and `second` takes b there."""
    shared = pairs.domain_map().apply_range(first).intersect(pairs.range_map().apply_range(second))
    return shared.wrap().flatten()


def meeting_in(first: Relation, second: Relation, stand_ins: Relation, pairs: Relation) -> Relation:
    """The `pairs`, with `stand_ins` applied to their starts, that `first` and `second` take to one
    cell."""
    return stand_ins.reverse().apply_range(pairs).intersect(first.apply_range(second.reverse()))


def joined(first: Relation, second: Relation) -> Relation:
    """From a to (b, c), with a to b in `first` and a to c in `second`."""
    return first.flat_range_product(second)


def chained(first: Relation, second: Relation) -> isl.Set:
    """The tuples (a, b, c) with a to b in `first` and a to c in `second`."""
    return first.range_product(second).wrap().flatten()
