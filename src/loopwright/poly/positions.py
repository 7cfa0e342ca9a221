"""Leaves and loops seen as sets of positions, over `outer_name`s."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeAlias

import islpy as isl

from loopwright.ir.affine import (
    FALSE,
    TRUE,
    Affine,
    Condition,
    Constraint,
    affine,
    conjuncts,
    maximum,
    minimum,
    var,
)
from loopwright.ir.control import finite
from loopwright.ir.expr import Access, Expr, Holds, Index
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Leaf, Loop
from loopwright.poly.arithmetic import constant_bound, satisfiable, stride
from loopwright.poly.budget import query
from loopwright.poly.convert import (
    Names,
    as_function,
    from_function,
    from_linear,
    from_map,
    from_set,
    space,
    to_map,
    to_set,
)
from loopwright.poly.flow import outer_name

# The iterators, instances and positions of some leaves.
_Placements: TypeAlias = tuple[tuple[Names, Condition, tuple[Affine, ...]], ...]


def position_names(depth: int) -> Names:
    return tuple(map(outer_name, range(depth)))


@query
def placement(iterators: Names, instances: Condition, positions: tuple[Affine, ...]) -> isl.Map:
    placed = to_map(positions, iterators).intersect_domain(to_set(instances, iterators))
    return placed.detect_equalities()


def occupied(program: Program, leaves: Iterable[Leaf], depth: int) -> Condition:
    """The positions in the `depth` outermost loops at which some of the leaves run."""
    return _occupied(_placements(program, leaves, depth), depth)


def occupied_set(program: Program, leaves: Iterable[Leaf], depth: int) -> isl.Set:
    """The same for isl, with no end to a dynamic loop. Inside a `query`."""
    return _points(_without_ends(_placements(program, leaves, depth)), depth).coalesce()


def reachable(program: Program, leaves: Iterable[Leaf], depth: int) -> Condition:
    """As `occupied`, with no end to a dynamic loop."""
    return _occupied(_without_ends(_placements(program, leaves, depth)), depth)


def _without_ends(parts: _Placements) -> _Placements:
    return tuple((iterators, finite(instances), at) for iterators, instances, at in parts)


def _placements(program: Program, leaves: Iterable[Leaf], depth: int) -> _Placements:
    parts = (
        (
            program.statement[leaf.statement].iterators,
            program.instances(leaf),
            leaf.positions[:depth],
        )
        for leaf in leaves
    )
    return tuple(dict.fromkeys(parts))


def _points(parts: _Placements, depth: int) -> isl.Set:
    found = (placement(*part).range() for part in parts)
    return reduce(isl.Set.union, found, isl.Set.empty(space(depth))).detect_equalities()


@query
def _occupied(parts: _Placements, depth: int) -> Condition:
    return from_set(_points(parts, depth).coalesce().remove_redundancies(), position_names(depth))


def step_of(points: Condition, depth: int) -> int:
    """The distance between successive positions of the loop at `depth`."""
    return stride(var(outer_name(depth)), (outer_name(depth),), points)


def most_trips(points: Condition, depth: int) -> int | None:
    """A constant bound on the trip count of the loop at `depth`, if there is one."""
    if not satisfiable(points):
        return 0
    position, other = outer_name(depth), var("@other")
    reach = constant_bound(other - var(position), points & points.substitute({position: other}))
    return None if reach is None else reach // step_of(points, depth) + 1


@dataclass(frozen=True)
class LoopRange:
    """`condition` is what the range says of the position."""

    first: Affine
    last: Affine
    step: int
    condition: Condition


def listed_range(program: Program, loop: Loop, depth: int, given: Condition) -> LoopRange:
    """A simple range that holds every iteration of a loop inside `depth` others, for listings."""
    return _listed_range(_placements(program, loop.leaves, depth + 1), depth, given)


@query
def _listed_range(parts: _Placements, depth: int, given: Condition) -> LoopRange:
    # The exact projection of a skewed, tiled nest can take minutes, so floors are dropped first.
    names, name = position_names(depth + 1), outer_name(depth)
    if (points := _points(parts, depth + 1)).is_empty():
        return LoopRange(affine(0), affine(-1), 1, FALSE)
    rough = points.remove_divs().coalesce()
    line = to_set(from_set(rough, names), (name,))
    hull = isl.Set.from_basic_set(rough.simple_hull())
    lower, upper = [], []
    for part in conjuncts(from_set(hull.gist(to_set(given, names)), names)):
        if isinstance(part, Constraint) and (weight := part.value.coefficient(name)):
            rest = part.value - var(name) * weight
            if weight > 0 or part.op == "==":
                lower.append(-(rest // weight))
            if weight < 0 or part.op == "==":
                upper.append(rest // -weight)
    first = maximum(*lower) if lower else from_function(line.dim_min(0), ())
    last = minimum(*upper) if upper else from_function(line.dim_max(0), ())
    spacing = points.get_stride_info(depth)
    if (step := spacing.get_stride().to_python()) > 1:
        gap = (from_linear(spacing.get_offset(), names) - first) % step
        first += affine(0) if points.is_disjoint(to_set(gap > 0, names)) else gap
    reached = (var(name) >= first) & ((var(name) - first) % step).equals(0)
    return LoopRange(first, last, step, reached & (var(name) <= last))


@query
def iterators_at(statement: Statement, leaf: Leaf) -> tuple[Affine, ...]:
    """The statement's iterators as functions of the leaf's positions."""
    return tuple(from_map(_inverse(statement, leaf), position_names(len(leaf.positions))))


def _inverse(statement: Statement, leaf: Leaf) -> isl.Map:
    instances = finite(statement.domain) & leaf.filter
    return placement(statement.iterators, instances, leaf.positions).reverse()


@query
def by_position(statement: Statement, leaf: Leaf) -> Statement:
    """The statement in terms of the leaf's positions, simplified by what is known of them."""
    names, iterators = position_names(len(leaf.positions)), statement.iterators
    inverse = _inverse(statement, leaf)
    points = inverse.domain()
    values = dict(zip(iterators, from_map(inverse, names), strict=True))

    def function(value: Affine) -> Affine:
        if not value.is_constant and value in leaf.positions:
            return var(names[leaf.positions.index(value)])
        if (direct := value.substitute(values)).is_linear:
            return direct
        moved = inverse.apply_range(to_map((value,), iterators)).detect_equalities()
        simple = from_function(as_function(moved).get_pw_aff(0).gist(points), names)
        return simple if len(repr(simple)) <= len(repr(direct)) else direct

    def condition(test: Condition) -> Condition:
        direct = test.substitute(values)
        return test if test == TRUE else from_set(to_set(direct, names).gist(points), names)

    def change(part: Expr) -> Expr:
        match part:
            case Index(value):
                return Index(function(value))
            case Holds(test):
                return Holds(condition(test))
            case Access(_, _, indices, _, check):
                return replace(part, indices=tuple(map(function, indices)), check=condition(check))
        return part

    return replace(statement.rewritten(change), iterators=(), domain=TRUE)
