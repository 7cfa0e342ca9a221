"""Loops whose bounds can be read off their statements' domains, as those of the source can.

isl is not needed for them. Each loop runs over a range that holds all of its iterations, and
whatever the range does not make sure of is tested, so the instances are exact by construction.
"""

from dataclasses import dataclass

from loopwright.ir.affine import (
    FALSE,
    TRUE,
    Affine,
    Condition,
    Constraint,
    Mod,
    all_of,
    conjuncts,
    maximum,
    minimum,
    var,
)
from loopwright.ir.control import UNBOUNDED, finite, open_sides
from loopwright.ir.errors import UnprovenSchedule
from loopwright.ir.program import Program
from loopwright.ir.tree import Body, Leaf, Loop, leaves_of, loops
from loopwright.poly.arithmetic import exists, greatest, satisfiable, simplify
from loopwright.poly.flow import outer_name
from loopwright.poly.positions import position_names, reachable


@dataclass(frozen=True)
class Header:
    """If `entered` holds, the position runs from `first` to `last`. In the iterations that meet
    `only`, all of `sure` holds."""

    entered: Condition
    first: Affine
    last: Affine
    step: int
    only: Condition
    sure: Condition


def iterators_at(program: Program, leaf: Leaf) -> dict[str, Affine] | None:
    """The iterators in terms of the positions, if each position is one of them or its opposite."""
    iterators, values = program.statement[leaf.statement].iterators, {}
    for depth, position in enumerate(leaf.positions):
        match position:
            case Affine(((str(name), 1 | -1 as sign),), 0) if name not in values:
                values[name] = var(outer_name(depth)) * sign
            case _:
                return None
    return values if tuple(values) == iterators else None


def is_as_written(program: Program, body: Body) -> bool:
    """Whether each statement lies in the loops that it came with."""
    marked = any(loop.blas or loop.is_grouping for _, loop in loops(body))
    return not marked and all(iterators_at(program, leaf) is not None for leaf in leaves_of(body))


def points_of(program: Program, leaf: Leaf) -> Condition:
    """The positions at which a leaf that is as written runs."""
    values = iterators_at(program, leaf)
    assert values is not None
    return finite(program.instances(leaf)).substitute(values)


def beyond(condition: Condition, sure: Condition) -> Condition:
    """What is left to test of `condition`."""
    known = set(conjuncts(sure))
    return all_of(part for part in conjuncts(condition) if part not in known)


def header(
    program: Program, loop: Loop, depth: int, only: Condition, sure: Condition
) -> Header | None:
    """The loop inside `depth` others, at the positions that meet `only`, where `sure` holds.

    It is None if nothing in the loop ever runs.
    """
    name = outer_name(depth)
    placed = ((points_of(program, leaf) & only, len(leaf.positions)) for leaf in loop.leaves)
    running = [(points, position_names(rank)[depth:]) for points, rank in placed if points != FALSE]
    if not running:
        return None
    each = [
        [part for part in conjuncts(points) if part.names.isdisjoint(names[1:])]
        for points, names in running
    ]
    shared = set(each[0]).intersection(*each)
    common = beyond(all_of(part for part in each[0] if part in shared), sure)
    own = [part for part in conjuncts(common) if name in part.names]

    def end(side: int) -> Affine:
        if (evident := _evident_end(all_of(own), name, side)) is not None:
            return evident
        return (maximum if side > 0 else minimum)(*(_end(*each, side) for each in running))

    first, last, step = end(-1), end(1), 1
    met = (var(name) >= first) & (var(name) <= last)
    if strided := next(filter(None, (_stride(part, name) for part in own)), None):
        part, origin, step = strided
        first, met = first + (origin - first) % step, met & part
    entered = beyond(common, all_of(own))
    return Header(entered, first, last, step, beyond(all_of(own), met), sure & common)


def open_header(
    program: Program, loop: Loop, depth: int, only: Condition, sure: Condition
) -> Header | None:
    """As `header`, for a dynamic loop, wherever steps have moved it."""
    name, position = outer_name(depth), var(outer_name(depth))
    points = reachable(program, loop.leaves, depth + 1) & only
    if not satisfiable(points & sure):
        return None
    entered = exists((name,), points)
    sides = {side for leaf in loop.leaves for side in open_sides(program, leaf, depth)}
    # A part that a step has cut off has an end of its own, and no exit need ever be taken in it.
    sides = {side for side in sides if greatest(position * side, (name,), points) is None}
    first = 1 - UNBOUNDED if -1 in sides else _end(points, (name,), -1)
    last = UNBOUNDED - 1 if 1 in sides else _end(points, (name,), 1)
    met = finite((position >= first) & (position <= last))
    return Header(simplify(entered, sure), first, last, 1, TRUE, sure & entered & met)


def _end(points: Condition, names: tuple[str, ...], side: int) -> Affine:
    """A bound on the first of `names` from above, or for a `side` of -1 from below."""
    outer = all_of(part for part in conjuncts(points) if part.names.isdisjoint(names[1:]))
    if (found := _evident_end(outer, names[0], side)) is not None:
        return found
    # Only a loop's test such as `i / 2 < n` gets here, or a statement that a step has made.
    if (found := greatest(var(names[0]) * side, names, points)) is None:
        raise UnprovenSchedule("a loop has no bound")
    return found * side


def _evident_end(condition: Condition, name: str, side: int) -> Affine | None:
    if isinstance(condition, Constraint):
        weight = condition.value.coefficient(name)
        rest = condition.value - var(name) * weight
        if condition.op == "==" and weight * side > 0:
            weight, rest = -weight, -rest
        bounds = weight * side < 0 and name not in rest.names
        return rest // abs(weight) * side if bounds else None
    ends = [_evident_end(part, name, side) for part in condition.parts]
    found = [end for end in ends if end is not None]
    if not found or (condition.op == "or" and len(found) < len(ends)):
        return None
    return (minimum if (condition.op == "and") == (side > 0) else maximum)(*found)


def _stride(part: Condition, name: str) -> tuple[Condition, Affine, int] | None:
    """The part, `origin` and `step`, if it says that `name - origin` is a multiple of `step`."""
    match part:
        case Constraint(Affine(((Mod(value, step), 1),), 0), "=="):
            sign = value.coefficient(name)
            origin = var(name) - value * sign
            return (part, origin, step) if abs(sign) == 1 and name not in origin.names else None
    return None
