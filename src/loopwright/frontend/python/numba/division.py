"""Numba's usual error model, in which a number that is divided by zero raises.

An exit at each division would keep its loop from being reordered or vectorised. So a flag records
the zero, as a reduction, and the call raises when it ends.
"""

from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.scalars import call, recast
from loopwright.frontend.python.values import Scalar
from loopwright.ir.code import Assign
from loopwright.ir.expr import Const
from loopwright.ir.statement import Series
from loopwright.ir.types import bool_, i64

_PROBLEM = "division by zero in {}"


def require_divisor(b: Builder, divisor: Scalar) -> None:
    # Numba checks nothing in a parallel loop either.
    if not b.source.semantics.checks_division or b.in_prange:
        return
    is_zero = call("eq", divisor.expr, Const(0, divisor.dtype))
    if is_zero == Const(False, bool_):
        return
    if (whole := b.affine(divisor)) is not None and not b.is_dynamic(whole):
        if b.assumptions.assume(whole > 0, b.scope, simply=False):
            return
        zeros = b.affine(Scalar(recast(is_zero, i64)))
    elif b.scope.iterators and b.scope.certain:
        # One that the arguments decide is tested before the call starts.
        zeros = b.affine(Scalar(recast(is_zero, i64)), from_data=True)
    else:
        zeros = None
    if zeros is not None and b.scope.certain and not b.is_dynamic(zeros):
        b.require(zeros <= 0, ZeroDivisionError, _PROBLEM)
    elif b.findings.get("endless"):
        # An infinity might keep a `while` from ever ending.
        with b.only_if(is_zero):
            b.fail(ZeroDivisionError, _PROBLEM)
    else:
        if (flag := b.divided_by_zero) is None:
            flag = b.divided_by_zero = b.cell("divided_by_zero", bool_)
            clear = Assign(flag, Const(False, bool_), b.place, False, series=Series.ASIDE)
            b.prologue.append(clear)
        with b.aside():
            b.assign(flag, call("bitor", flag, is_zero))


def raise_if_divided_by_zero(b: Builder) -> None:
    if b.divided_by_zero is not None:
        with b.only_if(b.divided_by_zero):
            b.fail(ZeroDivisionError, "division by zero")
