"""The smallest point of a set at sizes that a real call can have."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, product

import islpy as isl

from loopwright.ir.affine import TRUE, Condition, all_of, conjuncts, var
from loopwright.ir.program import Program
from loopwright.ir.sizes import derived_values, sizes_behind
from loopwright.poly.budget import query
from loopwright.poly.convert import PARAM, SET, Names, to_set, value
from loopwright.poly.extremes import highest, lowest

_SMALL = (1, 2, 0, 3, 4, -1, 5, 8)
_GUESSES = 300


@dataclass(frozen=True)
class Point:
    """It is not `real` if it takes a product of sizes to have a value that it may never have."""

    sizes: dict[str, int]
    coordinates: tuple[int, ...]
    real: bool = True


def smallest_point(points: isl.Set, program: Program) -> Point | None:
    """None proves that the set is empty in every call that meets the precondition."""
    point = _admitted(points, program, TRUE, _nearest_zero)
    if point is None:
        return None
    derived = derived_values(program, point.sizes)
    if all(point.sizes[name] == number for name, number in derived.items()):
        return point
    for guess in islice(_guesses(program, point), _GUESSES):
        if (real := _admitted(points, program, guess, _nearest_zero)) is not None:
            return real
    return Point(point.sizes, point.coordinates, real=False)


def is_infeasible(points: isl.Set, program: Program) -> bool:
    """Whether the set is empty in every call that meets the precondition."""
    return _admitted(points, program, TRUE, _any_point) is None


@query
def is_subset(points: Condition, of: Condition, names: Names, frame: Program) -> bool:
    """Whether, in every valid call, all values of `names` that meet `points` meet `of`."""
    return is_infeasible(to_set(points, names).subtract(to_set(of, names)), frame)


def _guesses(program: Program, near: Point) -> Iterator[Condition]:
    """Small values for the sizes that others are computed from, with what follows from them."""
    free = sizes_behind(program)
    small = islice(product(_SMALL, repeat=len(free)), 20 * _GUESSES)
    for numbers in sorted(small, key=lambda numbers: sum(map(abs, numbers))):
        chosen = dict(zip(free, numbers, strict=True))
        chosen |= derived_values(program, near.sizes | chosen)
        yield all_of(var(name).equals(number) for name, number in chosen.items())


def _admitted(
    points: isl.Set, program: Program, fixed: Condition, pick: Callable[[isl.Set, list[str]], Point]
) -> Point | None:
    """The precondition comes in a part at a time, as needed: whole, it has too many cases."""
    demands = conjuncts(program.facts & program.precondition)
    points = points.intersect_params(to_set(fixed, ()).params())
    while not points.is_empty():
        point = pick(points, [size.name for size in program.sizes])
        broken = next((part for part in demands if not part.evaluate(point.sizes)), None)
        if broken is None:
            return point
        points = points.intersect_params(to_set(broken, ()).params()).coalesce()
    return None


def _any_point(points: isl.Set, sizes: list[str]) -> Point:
    """Only its sizes."""
    sample = points.sample_point()
    found = {
        sample.get_space().get_dim_name(PARAM, at): sample.get_coordinate_val(PARAM, at).to_python()
        for at in range(points.dim(PARAM))
    }
    return Point({name: found.get(name, 0) for name in sizes}, ())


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
