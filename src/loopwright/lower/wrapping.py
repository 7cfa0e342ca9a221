"""Arithmetic on narrow integers that cannot overflow, and so needs no wrapping.

C wraps only unsigned numbers, and the detour through those hides from gcc that a sum of five bytes
fits in 16 bits, or that one instruction sums their products. Its vectors then have fewer lanes.
"""

from dataclasses import replace

from loopwright.ir.code import Assign, Code, Item, map_bodies
from loopwright.ir.expr import Call, Expr, walk
from loopwright.ir.intrinsics import INTRINSICS, Operator
from loopwright.lower.intervals import Known, exact_values, values_of
from loopwright.lower.job import Lowering


def spare_wrapping(code: Code, job: Lowering) -> Code:
    """It follows the values of locals from one assignment to the next, and no further."""
    known: Known = {}
    marked: list[Item] = []
    for item in code:
        if not isinstance(item, Assign):
            known.clear()
            marked.append(map_bodies(item, lambda body: spare_wrapping(body, job)))
            continue
        risky = (e for root in (item.target, item.value) for e in walk(root) if _may_overflow(e))
        marked.append(replace(item, fitting=frozenset(e for e in risky if exact_values(e, known))))
        target = item.target
        if target.dtype.is_integer and not target.indices and not job.is_argument(target.array):
            known[target] = values_of(item.value, known)
    return tuple(marked)


def _may_overflow(expr: Expr) -> bool:
    if not isinstance(expr, Call) or not expr.dtype.is_integer or not expr.args:
        return False
    form = INTRINSICS[expr.op].c[expr.args[0].dtype.kind]
    return isinstance(form, Operator) and form.overflows
