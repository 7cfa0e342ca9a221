"""Where Python's own numbers raise, or grow past 64 bits, and NumPy's do neither.

A whole kernel does as NumPy does. A fragment fails instead, and CPython then runs its statements.
So these tests may be stricter than Python is, and which error they raise does not matter.
"""

import ast
from collections.abc import Callable, Sequence
from functools import partial, reduce

from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.scalars import COMPARISONS, call, convert, merge, select
from loopwright.frontend.python.values import Either, Number, Scalar, Value, as_number, leaves
from loopwright.ir.expr import Const, Expr, logical_and, logical_not, logical_or
from loopwright.ir.types import bool_, f64, i64

_NEVER = Const(False, bool_)
# Rounding to a float may hide the last few thousand before 2**63.
_LIMIT = Const(2.0**63 - 2**12, f64)
_MODEST = 2**31
# Up to here, each integer is a float.
_EXACT = Const(2.0**53, f64)
_DIVISIONS = "div", "floordiv", "floormod"


def check_operator(b: Builder, op: str, *operands: Value) -> None:
    """For the intrinsic that stands for one of Python's operators, or for `abs`."""
    if not _applies(b, *operands):
        return

    def fails(known: tuple[Scalar, ...], rest: Sequence[Value]) -> Expr:
        if rest:
            return merge(as_number(rest[0]), lambda case: fails((*known, case), rest[1:]))
        return _fails(b, op, *known) if all(each.weak for each in known) else _NEVER

    _fail_if(b, fails((), operands))


def _fails(b: Builder, op: str, x: Scalar, y: Scalar | None = None) -> Expr:
    if y is None:
        return _reaches(b, x, _LIMIT) if op in ("neg", "abs") else _NEVER
    are_whole = not (x.dtype.is_inexact or y.dtype.is_inexact)
    if op in _DIVISIONS:
        tests = [call("eq", y.expr, Const(0, y.dtype))]
        if are_whole and op == "div":
            tests += (_reaches(b, each, _EXACT) for each in (x, y))
        elif op == "floordiv" and not (isinstance(y.expr, Const) and y.expr.value != -1):
            tests.append(_reaches(b, x, _LIMIT))
        return reduce(logical_or, (each for each in tests[1:] if each != _NEVER), tests[0])
    if are_whole:
        return _overflows(b, op, x, y)
    if op in COMPARISONS:
        whole, real = (y, x) if x.dtype.is_inexact else (x, y)
        is_short = isinstance(real.expr, Const) and abs(real.expr.value) < _EXACT.value
        return _NEVER if is_short else _reaches(b, whole, _EXACT)
    if op == "pow" and not (x.dtype.is_complex or y.dtype.is_complex):
        reals = [convert(each, f64) for each in (x, y)]
        is_square = reals[1] == Const(2, f64)
        return _is_special(call("square", reals[0]) if is_square else call("pow", *reals), reals)
    return _NEVER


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


def _overflows(b: Builder, op: str, x: Scalar, y: Scalar) -> Expr:
    is_negative = call("lt", convert(y, i64), Const(0, i64))
    if op not in ("add", "sub", "mul", "pow", "shl"):
        return is_negative if op == "shr" else _NEVER
    modest = partial(_is_modest, b)
    if op in ("add", "sub", "mul") and modest(x) and modest(y):
        return _NEVER
    if op in ("add", "sub") and _only_counts(b) and (modest(x) or modest(y)):
        return _NEVER
    first, second = convert(x, f64), convert(y, f64)
    if op == "shl":
        return logical_or(is_negative, _is_huge(call("mul", first, call("exp2", second))))
    return _is_huge(call(op, first, second))


def _only_counts(b: Builder) -> bool:
    """Whether the sum at hand moves a counter, whose test would keep its loop in order; or is a
    subscript, which would be out of bounds."""
    for node in ast.walk(b.source.tree):
        match node:
            case ast.Assign([ast.Name(name)], ast.BinOp(ast.Name(old)) as value) if value is b.node:
                return name == old
            case ast.Subscript(_, index) if b.node in (index, *getattr(index, "elts", ())):
                return True
    return isinstance(b.node, ast.AugAssign)


def _is_modest(b: Builder, number: Scalar) -> bool:
    if number.dtype == bool_:
        return True
    found = b.sizes.affine(number.expr)
    return found is not None and b.assume((found[0] < _MODEST) & (found[0] > -_MODEST))


def _reaches(b: Builder, number: Scalar, limit: Const) -> Expr:
    """Whether it is an integer of that magnitude."""
    is_safe = number.dtype != i64 or _is_modest(b, number)
    return _NEVER if is_safe else _is_huge(convert(number, f64), limit)


def _is_huge(real: Expr, limit: Const = _LIMIT) -> Expr:
    return logical_not(call("lt", call("abs", real), limit))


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
