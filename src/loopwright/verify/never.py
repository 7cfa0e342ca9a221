"""The question that the checks of bounds, stores and errors come down to."""

from loopwright.ir.affine import FALSE, Condition
from loopwright.ir.program import Program
from loopwright.poly.budget import query
from loopwright.poly.convert import to_set
from loopwright.poly.points import is_infeasible


@query
def never(
    condition: Condition, names: tuple[str, ...], frame: Program, unless: Condition = FALSE
) -> bool:
    """Whether, in any valid call, all values of `names` that meet `condition` meet `unless`."""
    return is_infeasible(to_set(condition, names).subtract(to_set(unless, names)), frame)
