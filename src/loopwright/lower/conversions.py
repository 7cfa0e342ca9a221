"""Conversions between i64 and reals, each in the form that suits its loop.

In a loop that can have no vectors, `int(x)` is one instruction, with no test of its range. In a
SIMD loop, `i * h` converts `i` in a way that leaves the loop its vectors.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from loopwright.ir.affine import affine, var
from loopwright.ir.code import (
    Assign,
    Code,
    For,
    Item,
    Let,
    arrays_written,
    expressions,
    items,
    map_expressions,
    subexpressions,
)
from loopwright.ir.expr import Access, Call, Cast, Expr, Index, arrays_read, names_in
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.intrinsics.halves import as_integer, as_real, opaque
from loopwright.ir.intrinsics.truncation import truncated
from loopwright.ir.statement import Statement
from loopwright.ir.types import f32, f64, i64
from loopwright.lower.bands import has_loops, map_all_bands, map_items, straight_line
from loopwright.lower.checks import has_checks
from loopwright.lower.job import Lowering


def choose_conversions(code: Code, job: Lowering) -> Code:
    def changed(loop: For) -> Code:
        if has_loops(loop.body):
            return (loop,)
        if loop.marks.vector or _is_elementwise(loop):
            form: Callable[[Expr], Expr] = partial(_in_lanes, loop)
        elif any(map(_is_scalar, items(loop.body))):
            form = _direct
        else:
            return (loop,)
        body = map_items(loop.body, lambda item: (map_expressions(item, form),))
        if form is _direct or body == loop.body or not _calls_libm(loop):
            return (replace(loop, body=body),)
        # gcc would fold the first conversion, and find no lanes in the loop that is left.
        start = Let(job.fresh(f"{loop.iterator}_first"), opaque(Index(loop.start)))
        return start, replace(loop.between(var(start.name), loop.last), body=body)

    return map_all_bands(code, changed) if job.runs_for_python else code


def _is_scalar(item: Item) -> bool:
    scatters = isinstance(item, Statement | Assign) and bool(item.target.lookups)
    return scatters or has_checks(*expressions(item))


def _is_elementwise(loop: For) -> bool:
    """Whether a compiler will find its lanes unasked."""
    body = straight_line(loop.body)
    if not body or any(_is_scalar(each) for each in body):
        return False
    rows = {each.target.array: each.target.indices for each in body if each.target.indices}

    def is_ahead(cell: Access) -> bool:
        """Whether no earlier iteration has stored to it."""
        *same, last = (a - b for a, b in zip(cell.indices, rows[cell.array], strict=True))
        return all(e == affine(0) for e in same) and last.is_constant and last.constant >= 0

    cells = {each.access for s in body for each in s.references if each.access.indices}
    return (
        len(rows) == len(body)
        and all(each[-1].coefficient(loop.iterator) * loop.step == 1 for each in rows.values())
        and not any(e.lookups or (e.array in rows and not is_ahead(e)) for e in cells)
    )


def _calls_libm(loop: For) -> bool:
    calls = (part for part in subexpressions(loop.body) if isinstance(part, Call) and part.args)
    return any(INTRINSICS[each.op].calls_libm(each.args[0].dtype) for each in calls)


def _direct(part: Expr) -> Expr:
    match part:
        case Cast(value, dtype) if dtype == i64 and value.dtype in (f32, f64):
            return truncated(value)
    return part


def _in_lanes(loop: For, part: Expr) -> Expr:
    if not isinstance(part, Cast):
        return part
    value, dtype = part.value, part.dtype
    if loop.iterator in names_in(value) or arrays_read(value) & arrays_written(loop.body):
        if value.dtype == i64 and dtype.real in (f32, f64):
            return as_real(value, dtype)
        if dtype == i64 and value.dtype in (f32, f64):
            return as_integer(value)
    return part
