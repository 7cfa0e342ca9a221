"""Whether a set has a point at sizes that a real call can have."""

from collections.abc import Callable
from dataclasses import dataclass

import islpy as isl

from loopwright.ir.affine import TRUE, Condition, conjuncts
from loopwright.ir.program import Program
from loopwright.poly.budget import query
from loopwright.poly.convert import PARAM, Names, to_set


@dataclass(frozen=True)
class Point:
    """It is not `real` if it takes a product of sizes to have a value that it may never have."""

    sizes: dict[str, int]
    coordinates: tuple[int, ...]
    real: bool = True


def is_infeasible(points: isl.Set, program: Program) -> bool:
    """Whether the set is empty in every call that meets the precondition."""
    return admitted(points, program, TRUE, _any_point) is None


@query
def is_subset(points: Condition, of: Condition, names: Names, frame: Program) -> bool:
    """Whether, in every valid call, all values of `names` that meet `points` meet `of`."""
    return is_infeasible(to_set(points, names).subtract(to_set(of, names)), frame)


def admitted(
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
