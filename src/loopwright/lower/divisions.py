"""Integer divisions leave the loops that do not change them.

`row = k / width` is substituted into each subscript and test that uses it. A compiler moves it back
only if each iteration is sure to divide, since that could trap. Ours cannot.
"""

from dataclasses import replace

from loopwright.ir.code import Code, For, Item, arrays_written, map_expressions
from loopwright.ir.expr import (
    Access,
    Call,
    Cast,
    Const,
    Expr,
    Index,
    arrays_read,
    names_in,
    operands,
)
from loopwright.lower.assignments import named
from loopwright.lower.bands import (
    arrays_declared,
    integers_defined,
    map_bands,
    map_items,
    map_iteration,
)
from loopwright.lower.job import Lowering

DIVISIONS = ("truncdiv", "truncmod", "floordiv", "mod")


def hoist_divisions(code: Code, job: Lowering) -> Code:
    def hoisted(loop: For) -> Code:
        changing = integers_defined((loop,)) | arrays_declared((loop,)) | arrays_written((loop,))
        before: list[Item] = []
        variables: dict[Expr, Access] = {}

        def replaced(part: Expr) -> Expr:
            if _is_division(part) and changing.isdisjoint(names_in(part) | arrays_read(part)):
                if part not in variables:
                    declared, variables[part] = named("divided", part, job)
                    before.extend(declared)
                return variables[part]
            return part

        loop = replace(loop, body=map_items(loop.body, lambda e: (map_expressions(e, replaced),)))
        return *before, map_iteration(loop, lambda body: map_bands(body, hoisted))

    return map_bands(code, hoisted)


def _is_division(expr: Expr) -> bool:
    """Whether it divides by a variable, and has nothing else that could go wrong."""
    is_slow = isinstance(expr, Call) and expr.op in DIVISIONS and type(expr.args[1]) is not Const
    return is_slow and all(map(_is_plain, operands(expr)))


def _is_plain(expr: Expr) -> bool:
    match expr:
        case Cast(value):
            return expr.dtype.is_integer and _is_plain(value)
        case Access():
            return expr.dtype.is_integer and not expr.indices
    return isinstance(expr, Index | Const) and expr.dtype.is_integer
