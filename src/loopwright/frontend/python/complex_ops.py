"""Which intrinsic does an operation on complex numbers as CPython does it, or as NumPy does."""

from collections.abc import Sequence

import numpy as np

from loopwright.frontend.python.faults import SourceTypeError
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Const, Expr
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.intrinsics.complex_python import PYTHON_DIV, PYTHON_MUL

_SHARED = ("add", "sub", "neg", "eq", "ne")
_ORDERING = ("lt", "le", "gt", "ge", "min", "max", "minimum", "maximum", "fmin", "fmax")


def _numpy_fuses() -> bool:
    """Whether NumPy's loops fuse a multiply and an add, which depends on the CPU."""
    # The real part of its square is 2⁻²⁹ + 2⁻⁶⁰, and rounding the first product loses the last.
    probe = np.full(1, complex(1 + 2.0**-30, 1))
    return bool(np.multiply(probe, probe)[0].real != 2.0**-29)


_IN_LOOPS = (
    {op: f"numpy.fused_{op}" for op in ("mul", "square", "abs")}
    if _numpy_fuses()
    else {"mul": "mul", "square": "complex.square", "abs": "numpy.abs"}
)


def python_op(op: str, args: Sequence[Expr]) -> str:
    if op == "pow":
        return "python.whole_pow" if _is_whole(args[1], 100) else "python.pow"
    own = {"mul": PYTHON_MUL, "div": PYTHON_DIV, "abs": "complex.abs"}
    if op not in (*own, *_SHARED):
        raise SourceTypeError(refusal(op))
    return own.get(op, op)


def numpy_op(op: str, args: Sequence[Expr], *, in_loop: bool) -> str:
    """A ufunc runs its loop, as does an operator on arrays. One on scalars has code of its own."""
    if op == "pow":
        return "numpy.whole_pow" if _is_whole(args[1], 99) else "numpy.pow"
    if in_loop and op in _IN_LOOPS:
        return _IN_LOOPS[op]
    if op in (*_SHARED, "mul"):
        return op
    for name in (f"complex.{op}", f"numpy.{op}"):
        if name in INTRINSICS:
            return name
    raise SourceError(refusal(op))


def refusal(op: str) -> str:
    advice = "use `abs`, `.real` or `.imag`"
    if op in _ORDERING:
        return f"complex numbers have no order; to compare them, {advice}"
    return f"`{op}` is not supported for complex numbers; {advice}"


def _is_whole(exponent: Expr, most: int) -> bool:
    return isinstance(exponent, Const) and exponent.value in range(-most, most + 1)
