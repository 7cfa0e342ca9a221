"""Under "fast", constant powers become products, and functions may be their vector versions.

In every mode, a modulus that is only compared is seldom computed.
"""

from collections.abc import Callable
from dataclasses import replace

from loopwright.ir.code import Code, For, Item, map_expressions
from loopwright.ir.expr import Call, Const, Expr
from loopwright.ir.intrinsics.exponential import by_real_functions_if_quicker
from loopwright.ir.intrinsics.fast import fast_form
from loopwright.ir.intrinsics.moduli import mostly_by_squares
from loopwright.lower.bands import map_items
from loopwright.lower.job import Lowering


def use_fast_functions(code: Code, job: Lowering) -> Code:
    def in_lanes(loop: Item) -> Code:
        if not (isinstance(loop, For) and loop.marks.vector):
            return (loop,)
        return (replace(loop, body=_rewritten(loop.body, by_real_functions_if_quicker)),)

    code = _rewritten(code, _without_flooring) if job.runs_for_python else code
    if job.fp != "fast":
        return _rewritten(code, mostly_by_squares)
    code = _rewritten(code, fast_form)
    return map_items(code, in_lanes) if job.runs_for_python else code


def _without_flooring(part: Expr) -> Expr:
    """Either remainder tells whether one integer divides another, and C's needs no correction."""
    match part:
        case Call("eq" | "ne", (Call("floormod") as remainder, Const(0) as zero)):
            if remainder.dtype.is_integer:
                return replace(part, args=(replace(remainder, op="truncmod"), zero))
    return part


def _rewritten(code: Code, form: Callable[[Expr], Expr]) -> Code:
    return map_items(code, lambda item: (map_expressions(item, form),))
