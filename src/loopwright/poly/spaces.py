"""Sets and relations as the prover uses them. Call these only inside `affordable`."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import TypeAlias

import islpy as isl

from loopwright.ir.affine import Affine
from loopwright.ir.errors import UnprovenSchedule
from loopwright.poly.budget import CONTEXT, allowance
from loopwright.poly.convert import (
    IN,
    OUT,
    PARAM,
    SET,
    Names,
    from_function,
    identifier,
    space,
    value,
)
from loopwright.poly.extremes import highest, lowest

Points: TypeAlias = isl.Set
Relation: TypeAlias = isl.Map


@contextlib.contextmanager
def affordable(work: float) -> Iterator[None]:
    """As `allowance`, for a block that asks isl directly."""
    try:
        with allowance(work):
            yield
    except isl.Error as error:
        raise UnprovenSchedule(f"isl failed ({error})") from None


def everything(rank: int) -> Points:
    return isl.Set.universe(space(rank))


def all_pairs(first: Points, second: Points) -> Relation:
    return isl.Map.from_domain_and_range(first, second)


def union(parts: Iterable[Relation]) -> Relation:
    return reduce(isl.Map.union, parts)


def enclosing(parts: Sequence[Relation]) -> Relation:
    """A relation that holds them all. For several it is convex, and made of their constraints.

    isl's own hulls drop a constraint that holds at all the integer points but not between them.
    """
    if len(parts) == 1:
        return parts[0]
    whole = union(parts)
    tests, hull = whole.get_basic_maps(), isl.Map.universe(whole.get_space())
    pieces = whole.remove_divs().get_basic_maps()

    def keep(bound: isl.BasicMap) -> bool:
        nonlocal hull
        breaking = next((at for at, each in enumerate(tests) if not each.is_subset(bound)), None)
        if breaking is None:
            hull = hull.intersect(bound.to_map())
        else:
            tests.insert(0, tests.pop(breaking))
        return breaking is None

    for constraint in {str(e): e for piece in pieces for e in piece.get_constraints()}.values():
        if keep(isl.BasicMap.from_constraint(constraint)) and not constraint.is_equality():
            keep(isl.BasicMap.from_constraint(_far_side(constraint)))
    return hull.remove_redundancies()


def _far_side(bound: isl.Constraint) -> isl.Constraint:
    """If it is one side of a tile, the other. A tile's width is the weight of its counter."""
    width, far = 1, isl.Constraint.inequality_alloc(bound.get_local_space())
    for kind in (PARAM, IN, OUT):
        for at in range(bound.get_space().dim(kind)):
            weight = bound.get_coefficient_val(kind, at)
            width = max(width, abs(weight.to_python()))
            far = far.set_coefficient_val(kind, at, weight.neg())
    return far.set_constant_val(value(width - 1).sub(bound.get_constant_val()))


def tied(pairs: Relation, depth: int) -> Relation:
    """Those whose first `depth` coordinates are equal."""
    for level in range(depth):
        pairs = pairs.equate(IN, level, OUT, level)
    return pairs


def rising(pairs: Relation, level: int) -> Relation:
    """Those that first differ at `level`, where the second is the greater."""
    return tied(pairs, level).order_lt(IN, level, OUT, level)


def falling(pairs: Relation, level: int) -> Relation:
    return tied(pairs, level).order_gt(IN, level, OUT, level)


def leading(relation: Relation, count: int) -> Relation:
    """From just the first coordinates of its domain."""
    return relation.project_out(IN, count, relation.dim(IN) - count)


def coordinates(points: Points, start: int, stop: int | None = None) -> Relation:
    """From each point to some of its coordinates. A negative `start` counts from the end."""
    rank = points.dim(SET)
    start, stop = start % rank if start < 0 else start, rank if stop is None else stop
    whole = points.identity()
    return whole.project_out(OUT, stop, rank - stop).project_out(OUT, 0, start)


def graph(relation: Relation) -> Points:
    return relation.wrap().flatten()


def rank_of(points: Points) -> int:
    return int(points.dim(SET))


def at_sizes(points: Points, sizes: Mapping[str, int]) -> Points:
    for at in range(points.dim(PARAM)):
        if (name := points.get_dim_name(PARAM, at)) in sizes:
            points = points.fix_val(PARAM, at, value(sizes[str(name)]))
    return points


def with_sizes(points: Points, sizes: Sequence[str]) -> Points:
    """With the sizes as its first coordinates. Other parameters may have any value."""
    points = points.align_params(space(0, tuple(sizes)).params())
    points = points.move_dims(SET, 0, PARAM, 0, len(sizes))
    return points.project_out(PARAM, 0, points.dim(PARAM))


def without_sizes(points: Points, sizes: Sequence[str]) -> Points:
    """The reverse of `with_sizes`."""
    for at, name in enumerate(sizes):
        points = points.set_dim_id(SET, at, identifier(name))
    return points.move_dims(PARAM, 0, SET, 0, len(sizes))


def as_relation(points: Points, inputs: int) -> Relation:
    return isl.Map.from_range(points).move_dims(IN, 0, OUT, 0, inputs)


def single(point: Sequence[int]) -> Points:
    points = everything(len(point))
    for at, number in enumerate(point):
        points = points.fix_val(SET, at, isl.Val.int_from_si(CONTEXT, number))
    return points


def listed(points: Points) -> list[tuple[int, ...]]:
    """All the points of a bounded set whose parameters are fixed."""
    found: list[tuple[int, ...]] = []
    ranks = range(points.dim(SET))
    points.foreach_point(
        lambda at: found.append(tuple(at.get_coordinate_val(SET, k).to_python() for k in ranks))
    )
    return found


def sample(points: Points, count: int, limit: int) -> tuple[int, ...] | None:
    """Any point whose first `count` coordinates are within a limit, either side of zero."""
    for at in range(count):
        points = points.lower_bound_val(SET, at, value(-limit)).upper_bound_val(
            SET, at, value(limit)
        )
    if (point := points.sample_point()).is_void():
        return None
    return tuple(point.get_coordinate_val(SET, at).to_python() for at in range(points.dim(SET)))


def nearest(points: Points, count: int) -> tuple[int, ...] | None:
    """A point whose first `count` coordinates are small: none is negative if that can be, and
    their sum is least. The set has no parameters."""
    if points.is_empty():
        return None
    for at in range(count):
        upwards = points.lower_bound_val(SET, at, value(0))
        if upwards.is_empty():
            upwards = points.fix_val(SET, at, value(highest(points, at) or 0))
        points = upwards
    total = isl.Aff.zero_on_domain_space(points.get_space())
    for at in range(count):
        total = total.set_coefficient_val(IN, at, value(1))
    sums = graph(isl.Map.from_aff(total).intersect_domain(points))
    rank = points.dim(SET)
    least = lowest(sums, rank)
    sample = (sums if least is None else sums.fix_val(SET, rank, value(least))).sample_point()
    return tuple(sample.get_coordinate_val(SET, at).to_python() for at in range(rank))


def at_least(points: Points, count: int, least: int) -> Points:
    """Each of the first `count` coordinates in turn is held to this bound, if it can be."""
    for at in range(count):
        if not (above := points.lower_bound_val(SET, at, value(least))).is_empty():
            points = above
    return points


def as_affine(relation: Relation, names: Names) -> tuple[Affine, ...] | None:
    """One affine function of which the relation is a part, if there is one."""
    hull = relation.affine_hull().remove_divs().to_map()
    if not hull.is_single_valued():
        return None
    function = isl.PwMultiAff.from_map(hull)
    return tuple(from_function(function.get_pw_aff(at), names) for at in range(hull.dim(OUT)))


def as_set(sizes: Points) -> Points:
    """A condition on the parameters, as a set with no coordinates."""
    return isl.Set.from_params(sizes)
