"""Comparisons such as `abs(z) < r`, which need not take the root.

    |a + bi| < r    ->    a² + b² < r²

Under "fast" that is all. Otherwise the squares decide only where they are far enough apart that
`hypot` must agree.
"""

from typing import Any

import numpy as np

from loopwright.ir.complex import from_parts
from loopwright.ir.expr import Call, Cast, Const, Expr
from loopwright.ir.intrinsics.complex import TO_PART, X, define
from loopwright.ir.intrinsics.libm import call_libm
from loopwright.ir.intrinsics.pick import pick
from loopwright.ir.intrinsics.registry import Formula, Intrinsic, register

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_HYPOT, _REAL = "complex.abs", "vector.hypot"
_MODULI = (_REAL, "numpy.abs", "numpy.fused_abs")


def by_squares(expr: Expr) -> Expr:
    """Without a root or a branch. It may err where the two sides agree but for their last bits."""
    if (found := _comparison(expr, _MODULI)) is None:
        return expr
    op, number, bound = found
    scale = Call("lw.scale", (bound,), bound.dtype)
    norm: Expr = Call("lw.scaled_norm", (number, Cast(scale, number.dtype)), bound.dtype)
    # An infinite part wins over a NaN.
    is_infinite = Call("complex.isinf", (number,), expr.dtype)
    norm = pick(is_infinite, Const(np.inf, bound.dtype), norm)
    scaled = Call("mul", (bound, scale), bound.dtype)
    square = Call("mul", (scaled, Call("abs", (scaled,), bound.dtype)), bound.dtype)
    return Call(op, (norm, square), expr.dtype)


def mostly_by_squares(expr: Expr) -> Expr:
    """With the same outcome."""
    if (found := _comparison(expr, (_HYPOT,))) is None:
        return expr
    op, number, bound = found
    size = Call("lw.rough_abs", (number, Cast(bound, number.dtype)), bound.dtype)
    return Call(op, (size, bound), expr.dtype)


def _comparison(expr: Expr, moduli: tuple[str, ...]) -> tuple[str, Expr, Expr] | None:
    """Its operator with the modulus on the left, the number, and the other side."""
    if not (isinstance(expr, Call) and expr.op in _MIRRORED):
        return None
    left, right = expr.args
    for op, size, bound in (expr.op, left, right), (_MIRRORED[expr.op], right, left):
        if isinstance(size, Call) and size.op in moduli:
            return op, from_parts(*size.args) if size.op == _REAL else size.args[0], bound
    return None


def _scale(x: Any) -> Any:
    """A power of two that brings it near enough to 1 for its square to be a normal number. The
    first three bits of its exponent are the opposites of those of x."""
    width = 8 * x.itemsize
    bits = ~int(x.view(f"u{x.itemsize}")) & 7 << width - 4 | 1 << width - 5
    return np.array(bits, f"u{x.itemsize}").view(x.dtype)[()]


def _scaled_norm(x: Any, y: Any) -> Any:
    a, b = x.real * y.real, x.imag * y.real
    return a * a + b * b


def _rough_abs(x: Any, y: Any) -> Any:
    norm, square, real = x.real * x.real + x.imag * x.imag, y.real * y.real, type(x.real)
    if 2.0**-40 <= y.real <= 2.0**40 and abs(norm - square) > square * real(2.0**-16):
        return real(0 if norm < square else np.inf)
    return call_libm("hypot", x.real, x.imag)


_SCALE = Formula(
    "x",
    (
        "$U word = 0;",
        "__builtin_memcpy(&word, &x, sizeof x);",
        "word = (~word & ($U)7 << ($bits - 4)) | ($U)1 << ($bits - 5);",
        "__builtin_memcpy(&x, &word, sizeof x);",
    ),
)
_NORM = Formula("c * c + d * d", (X, "$R c = a * __real__ y, d = b * __real__ y;"))
_ROUGH = Formula(
    "@hypot(a, b)",
    (
        X,
        "$R c = __real__ y, norm = a * a + b * b;",
        "if (c >= 0x1p-40f && c <= 0x1p40f && @fabs(norm - c * c) > c * c * 0x1p-16f)",
        "  return norm < c * c ? 0 : __builtin_inff();",
    ),
    folds=True,
)

register(Intrinsic("lw.scale", 1, {"float": _SCALE}, _scale))
# Of y, these take only the real part.
define("lw.scaled_norm", 2, _scaled_norm, _NORM, results=TO_PART)
define("lw.rough_abs", 2, _rough_abs, _ROUGH, results=TO_PART)
