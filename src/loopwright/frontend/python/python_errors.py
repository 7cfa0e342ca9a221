"""Where Python's own numbers raise, or grow past 64 bits, and NumPy's do neither.

A whole kernel does as NumPy does. A fragment fails instead, and CPython then runs its statements.
So these tests may be stricter than Python is, and which error they raise does not matter.
"""

import ast
from collections.abc import Callable, Sequence
from functools import partial, reduce

from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.scalars import call, convert, merge, select
from loopwright.frontend.python.values import Either, Number, Scalar, Value, leaves
from loopwright.ir.expr import Const, Expr, logical_and, logical_not, logical_or
from loopwright.ir.types import bool_, f64, i64

_NEVER = Const(False, bool_)
# Rounding to a float may hide the last few thousand before 2**63.
_LIMIT = Const(2.0**63 - 2**12, f64)
_MODEST = 2**31
_GROWING: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Pow: "pow",
    ast.LShift: "shl",
}


def check_operator(b: Builder, op: ast.AST, left: Value, right: Value, result: Value) -> None:
    if not _applies(b, left, right, result):
        return
    assert isinstance(left, Scalar | Either) and isinstance(right, Scalar | Either)

    def fails(x: Scalar, y: Scalar) -> Expr:
        if not (x.weak and y.weak):
            return _NEVER
        if isinstance(op, ast.Div | ast.FloorDiv | ast.Mod):
            return call("eq", y.expr, Const(0, y.dtype))
        if x.dtype == y.dtype == i64:
            return _overflows(b, op, x, y)
        if isinstance(op, ast.Pow) and not (x.dtype.is_complex or y.dtype.is_complex):
            reals = [convert(each, f64) for each in (x, y)]
            is_square = reals[1] == Const(2, f64)
            return _is_special(
                call("square", reals[0]) if is_square else call("pow", *reals), reals
            )
        return _NEVER

    _fail_if(b, merge(left, lambda x: merge(right, lambda y: fails(x, y))))


def checked_function(b: Builder, result: Scalar, operands: Sequence[Number]) -> Scalar:
    """`result`, of a function of the `math` module."""
    if not _applies(b, result) or result.dtype != f64 or isinstance(result.expr, Const):
        return result
    value = b.remember(result.expr)
    _fail_if(b, _is_special(value, [convert(each, f64) for each in operands]))
    return Scalar(value, weak=True)


def check_whole_part(b: Builder, number: Number) -> None:
    """It is about to become one of Python's integers."""

    def fails(case: Scalar) -> Expr:
        is_safe = case.dtype.kind in ("int", "bool") or (
            case.dtype.is_integer and case.dtype.bits < 64
        )
        return _NEVER if is_safe else _is_huge(convert(case, f64))

    if _applies(b):
        _fail_if(b, merge(number, fails))


def _applies(b: Builder, *values: Value) -> bool:
    are_pythons = (
        isinstance(each, Scalar | Either) and any(case.weak for case in leaves(each))
        for each in values
    )
    return b.is_fragment and not b.source.semantics.numba_types and all(are_pythons)


def _overflows(b: Builder, op: ast.AST, x: Scalar, y: Scalar) -> Expr:
    name = _GROWING.get(type(op))
    is_negative = call("lt", y.expr, Const(0, i64))
    if name is None:
        return is_negative if isinstance(op, ast.RShift) else _NEVER
    modest = partial(_is_modest, b)
    # A counter would take centuries to get there.
    if (name in ("add", "sub") and (modest(x) or modest(y))) or (
        name == "mul" and modest(x) and modest(y)
    ):
        return _NEVER
    first, second = convert(x, f64), convert(y, f64)
    if name == "shl":
        return logical_or(is_negative, _is_huge(call("mul", first, call("exp2", second))))
    return _is_huge(call(name, first, second))


def _is_modest(b: Builder, number: Scalar) -> bool:
    found = b.sizes.affine(number.expr)
    return found is not None and b.assume((found[0] < _MODEST) & (found[0] > -_MODEST))


def _is_huge(real: Expr) -> Expr:
    return logical_not(call("lt", call("abs", real), _LIMIT))


def _is_special(result: Expr, operands: Sequence[Expr]) -> Expr:
    """Whether it is a NaN or an infinity that none of the operands accounts for."""

    def is_new(test: Callable[[Expr], Expr]) -> Expr:
        return reduce(logical_and, (logical_not(test(each)) for each in operands), test(result))

    nan = is_new(lambda each: call("isnan", each))
    return logical_or(nan, is_new(lambda each: logical_not(call("isfinite", each))))


def _fail_if(b: Builder, test: Expr) -> None:
    problem = "{} may raise, or need more than 64 bits"
    if (known := b.sizes.known(test)) == _NEVER:
        return
    test = b.test(known if isinstance(known, Const) else test)
    flag = Scalar(select(test, Const(1, i64), Const(0, i64)))
    if (fails := b.affine(flag, from_data=b.scope.certain)) is not None:
        b.require(fails <= 0, ArithmeticError, problem)
    else:
        with b.only_if(test):
            b.fail(ArithmeticError, problem)
