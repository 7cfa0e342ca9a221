"""The cells of an array that some leaves touch."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import islpy as isl

from loopwright.ir.affine import Affine, Condition, Junction, affine, choose, var
from loopwright.ir.control import finite
from loopwright.ir.program import Program
from loopwright.ir.statement import Reference
from loopwright.ir.tree import Leaf
from loopwright.poly.arithmetic import constant_bound, exists, greatest, implies, least, satisfiable
from loopwright.poly.budget import query
from loopwright.poly.convert import SET, Names, from_set, space, to_set
from loopwright.poly.flow import in_iteration
from loopwright.poly.usage import AccessRelation, access_relation, cells


def cell_names(rank: int) -> Names:
    return tuple(f"${dimension}" for dimension in range(rank))


def footprint(
    program: Program,
    leaves: Iterable[Leaf],
    array: str,
    depth: int = 0,
    wanted: Callable[[Reference], bool] = lambda _: True,
) -> Condition:
    """The cells, over `cell_names`, touched in one iteration of the `depth` outermost loops."""
    accesses = tuple(
        (replace(access, where=finite(access.where)), leaf.filter & in_iteration(leaf, depth))
        for leaf in leaves
        for statement in [program.statement[leaf.statement]]
        for reference in statement.references
        if reference.access.array == array and wanted(reference)
        for access in [access_relation(statement, reference)]
    )
    return _touched(accesses, len(program.array[array].shape))


@query
def _touched(accesses: tuple[tuple[AccessRelation, Condition], ...], rank: int) -> Condition:
    found = isl.Set.empty(space(rank))
    for access, where in accesses:
        found = found.union(to_set(where, access.iterators).apply(cells(access)))
    return from_set(found.detect_equalities().coalesce().remove_redundancies(), cell_names(rank))


def bounding_shape(touched: Condition, rank: int) -> tuple[Affine, ...] | None:
    """Extents that hold every cell of a footprint, if it is bounded and has no negative index."""
    names = cell_names(rank)
    shape = []
    for name in names:
        last = greatest(var(name), names, touched)
        if last is None or satisfiable(touched & (var(name) < 0)):
            return None
        shape.append(last + 1)
    if all(extent.is_constant for extent in shape):
        return tuple(shape)
    return (choose(exists(names, touched), shape[0], affine(0)), *shape[1:])


@dataclass(frozen=True)
class Interval:
    """A range that holds a coordinate: `low` may move with outer loops, and `extent` does not."""

    low: Affine
    extent: Affine


@query
def interval(points: Condition, name: str, others: Names, outer: Names) -> Interval | None:
    """The range of `name` over `points` in one iteration of the `outer` loops, if bounded."""
    line = to_set(points, (name, *others)).project_out(SET, 1, len(others)).coalesce()
    if line.is_empty():
        return Interval(affine(0), affine(0))
    fixed = []
    for low in _lower_bounds(from_set(line, (name,)), name):
        reach = constant_bound(var(name) - low, points)
        if reach is not None and implies(points, var(name) >= low):
            fixed.append(Interval(low, affine(reach + 1)))
    if fixed:
        return min(fixed, key=lambda each: (each.extent.constant, -len(each.low.names & {*outer})))
    everything = (name, *others, *outer)
    lows = least(var(name), (name, *others), points), least(var(name), everything, points)
    if lows[1] is None:
        return None
    simple = (low for low in (*lows, affine(0)) if low is not None and low.is_linear)
    low = next((low for low in simple if implies(points, var(name) >= low)), lows[1])
    last = greatest(var(name) - low, everything, points)
    return None if last is None else Interval(low, last + 1)


def _lower_bounds(condition: Condition, name: str) -> Iterator[Affine]:
    if isinstance(condition, Junction):
        for part in condition.parts:
            yield from _lower_bounds(part, name)
        return
    weight = condition.value.coefficient(name)
    rest = condition.value - var(name) * weight
    if name not in rest.names and (weight > 0 or (weight and condition.op == "==")):
        yield -(rest // weight)
