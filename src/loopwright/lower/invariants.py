"""Integer divisions and powers, comparisons of reals and calls leave loops that keep them fixed.

`row = k / width` is substituted into each subscript and test that uses it. A compiler moves it back
only if each iteration is sure to divide, since that could trap. Ours cannot. Nor does gcc move
`alpha > 0` from behind another test, or `(double)n` for a `long`, since each could raise a flag,
and then the loop has no vectors. It leaves `exp(-rate)` behind a test too.
"""

from dataclasses import replace

from loopwright.ir.code import Code, For, Item, While, arrays_written, bodies, map_expressions
from loopwright.ir.expr import (
    Access,
    Call,
    Cast,
    Const,
    Expr,
    Index,
    arrays_read,
    names_in,
)
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.types import i64, u64
from loopwright.lower.assignments import named
from loopwright.lower.bands import (
    arrays_declared,
    integers_defined,
    map_bands,
    map_items,
    map_iteration,
)
from loopwright.lower.job import Lowering

DIVISIONS = ("truncdiv", "truncmod", "floordiv", "floormod")


def hoist_invariants(code: Code, job: Lowering) -> Code:
    once = _started_once(code) if job.runs_for_python else []

    def hoisted(loop: For) -> Code:
        # A loop that another repeats may be short, and its test seldom let the call be made.
        moves_calls = any(loop is each for each in once)
        changing = integers_defined((loop,)) | arrays_declared((loop,)) | arrays_written((loop,))
        before: list[Item] = []
        variables: dict[Expr, Access] = {}

        def replaced(part: Expr) -> Expr:
            is_worth = _is_worth_moving(part, loop, job) or (moves_calls and _is_real_call(part))
            if is_worth and changing.isdisjoint(_variables(part)):
                if part not in variables:
                    declared, variables[part] = named("fixed", part, job)
                    before.extend(declared)
                return variables[part]
            return part

        loop = replace(loop, body=map_items(loop.body, lambda e: (map_expressions(e, replaced),)))
        return *before, map_iteration(loop, lambda body: map_bands(body, hoisted))

    return map_bands(code, hoisted)


def _variables(expr: Expr) -> frozenset[str]:
    return names_in(expr) | arrays_read(expr)


def _is_worth_moving(expr: Expr, loop: For, job: Lowering) -> bool:
    match expr:
        case Call(op, (_, divisor) as args, dtype) if op in DIVISIONS:
            return dtype.is_integer and type(divisor) is not Const and all(map(_is_plain, args))
        case Call("pow", (_, exponent) as args, dtype) if dtype.is_integer:
            return type(exponent) is not Const and all(map(_is_plain, args))
        case Cast(Index() | Cast(Index()) as value, dtype) if not job.destination.hosted:
            return loop.marks.vector and dtype.is_float and value.dtype in (i64, u64)
        case Call("lt" | "le" | "gt" | "ge", args) if not job.destination.hosted:
            return args[0].dtype.is_float and all(map(_is_plain, args))
    return False


def _started_once(code: Code) -> list[For]:
    found = [item for item in code if isinstance(item, For)]
    others = (body for item in code if not isinstance(item, For | While) for body in bodies(item))
    return found + [loop for body in others for loop in _started_once(body)]


def _is_real_call(expr: Expr) -> bool:
    match expr:
        case Call(op, (first, *_)) if first.dtype.is_float:
            return INTRINSICS[op].calls_libm(first.dtype) and _is_real_formula(expr)
    return False


def _is_real_formula(expr: Expr) -> bool:
    """Of variables. Python's kernels have no `errno`, and no flags that anyone reads."""
    if isinstance(expr, Call) and expr.dtype.is_float and not INTRINSICS[expr.op].signature:
        return all(map(_is_real_formula, expr.args))
    return _is_plain(expr)


def _is_plain(expr: Expr) -> bool:
    """Whether nothing can go wrong with it, wherever it is computed."""
    match expr:
        case Cast(value, dtype):
            return (value.dtype.is_integer or dtype.is_float) and _is_plain(value)
        case Access():
            return not expr.indices
    return isinstance(expr, Index | Const)
