"""In a loop that can have no vectors, `int(x)` is one instruction, with no test of its range."""

from dataclasses import replace

from loopwright.ir.code import Assign, Code, For, Item, expressions, items, map_expressions
from loopwright.ir.expr import Cast, Expr
from loopwright.ir.intrinsics.truncation import truncated
from loopwright.ir.statement import Statement
from loopwright.ir.types import f32, f64, i64
from loopwright.lower.bands import has_loops, map_all_bands, map_items
from loopwright.lower.checks import has_checks
from loopwright.lower.job import Lowering


def truncate_in_scalar_loops(code: Code, job: Lowering) -> Code:
    def changed(loop: For) -> Code:
        if has_loops(loop.body) or loop.marks.vector or not any(map(_is_scalar, items(loop.body))):
            return (loop,)
        return (replace(loop, body=map_items(loop.body, lambda e: (map_expressions(e, _direct),))),)

    return map_all_bands(code, changed) if job.runs_for_python else code


def _is_scalar(item: Item) -> bool:
    scatters = isinstance(item, Statement | Assign) and bool(item.target.lookups)
    return scatters or has_checks(*expressions(item))


def _direct(part: Expr) -> Expr:
    match part:
        case Cast(value, dtype) if dtype == i64 and value.dtype in (f32, f64):
            return truncated(value)
    return part
