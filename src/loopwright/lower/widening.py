"""A C kernel's subscripts that multiply iterators and sizes are computed in 64 bits.

    in[(long long)((int)x * (int)s + (int)dx)]      ->      in[x * s + dx]

Our loops count in 64 bits, and through the casts compilers do not see that the address moves in
steps. The value is the same, since the source's `int` arithmetic may not overflow.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from loopwright.ir.affine import Affine, Condition, all_of, var
from loopwright.ir.code import Code, Item
from loopwright.ir.errors import UnprovenSchedule
from loopwright.ir.expr import Access, Call, Cast, Const, Expr, Index, walk
from loopwright.ir.statement import Statement
from loopwright.ir.types import i32, i64
from loopwright.lower.bands import map_items
from loopwright.lower.job import Lowering
from loopwright.poly.arithmetic import implies


def widen_subscripts(code: Code, job: Lowering) -> Code:
    if job.program.language == "python":
        return code
    exact = {each.name for each in job.program.statements if _casts_keep_values(each, job)}

    def widened(item: Item) -> Code:
        if isinstance(item, Statement) and item.name in exact:
            return (item.rewritten(partial(_cell, job)),)
        return (item,)

    return map_items(code, widened) if exact else code


def _cell(job: Lowering, part: Expr) -> Expr:
    if not isinstance(part, Access):
        return part
    return replace(part, lookups=tuple(_wide(each, job) or each for each in part.lookups))


def _wide(lookup: Expr, job: Lowering) -> Expr | None:
    """None unless it is a polynomial in `int`s."""

    def wide(expr: Expr) -> Expr | None:
        match expr:
            case Cast(Index() as value):
                return value
            case Const(number):
                return Const(number, i64)
            case Access(name, indices=()) if job.is_argument(name):
                return Cast(expr, i64)
            case Call("add" | "sub" | "mul" | "neg" as op, args):
                parts = tuple(part for each in args if (part := wide(each)))
                return Call(op, parts, i64) if len(parts) == len(args) else None
        return None

    return wide(lookup.value) if isinstance(lookup, Cast) and lookup.value.dtype == i32 else None


def _casts_keep_values(statement: Statement, job: Lowering) -> bool:
    """Whether it has such subscripts, and none cuts off bits, as the user's `(int)` may."""
    lookups = (each for reference in statement.references for each in reference.access.lookups)
    parts = (part for each in lookups if _wide(each, job) for part in walk(each))
    values = {part.value for part in parts if isinstance(part, Index)}
    if values:
        formulas = ((size.name, size.value) for size in job.program.sizes)
        computed = (name for name, e in formulas if isinstance(e, Cast) and e.value.dtype == i32)
        given = all_of(_fits(var(name)) for name in sorted({*job.destination.ints, *computed}))
        with suppress(UnprovenSchedule):
            return implies(statement.domain & given, all_of(map(_fits, sorted(values, key=str))))
    return False


def _fits(value: Affine) -> Condition:
    return (value >= -(2**31)) & (value < 2**31)
