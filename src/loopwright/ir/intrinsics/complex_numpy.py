"""NumPy's formulas for complex numbers. On a CPU that can, its loops fuse a multiply and an add."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from loopwright.ir.intrinsics.complex import (
    LN2,
    NAN,
    SMITH,
    TO_PART,
    X,
    Y,
    by_squaring,
    define,
    made,
    pair,
    whole,
)
from loopwright.ir.intrinsics.libm import call_libm
from loopwright.ir.intrinsics.registry import (
    Formula,
)


def _fused_product(x: Any, y: Any) -> Any:
    real = call_libm("fma", x.real, y.real, -(x.imag * y.imag))
    return made(real, call_libm("fma", x.real, y.imag, x.imag * y.real))


define(
    "numpy.fused_mul",
    2,
    _fused_product,
    pair("@fma(a, c, -(b * d))", "@fma(a, d, b * c)", X, Y),
)
define("numpy.fused_square", 1, lambda x: _fused_product(x, x), Formula("@{numpy.fused_mul}(x, x)"))


def _scaled_modulus(name: str, spelled: str, plus_one: Callable[[Any, Any], Any]) -> None:
    """The larger part times sqrt(ratio² + 1). An infinity wins over a NaN."""

    def reference(x: Any) -> Any:
        real = type(x.real)
        if np.isinf(x) or np.isnan(x):
            return real(math.inf if np.isinf(x) else math.nan)
        small, large = sorted((abs(x.real), abs(x.imag)))
        return np.sqrt(plus_one(small / large, real(1))) * large if large else large

    setup = (
        "$R a = @fabs(__real__ x), b = @fabs(__imag__ x);",
        "$R large = a < b ? b : a, small = a < b ? a : b;",
        "$R ratio = ((large == 0) & (small == 0)) ? 0 : small / large;",
        f"$R size = @sqrt({spelled}) * large;",
    )
    value = "((a == __builtin_inff()) | (b == __builtin_inff())) ? __builtin_inff() : size"
    define(name, 1, reference, Formula(value, setup), results=TO_PART)


_scaled_modulus("numpy.abs", "ratio * ratio + 1", lambda r, one: r * r + one)
_scaled_modulus(
    "numpy.fused_abs", "@fma(ratio, ratio, 1)", lambda r, one: call_libm("fma", r, r, one)
)

define(
    "numpy.div",
    2,
    np.divide,
    pair("$rounded(re * scale)", "$rounded(im * scale)", *SMITH, "$R scale = 1 / below;"),
)
define(
    "numpy.reciprocal",
    1,
    np.reciprocal,
    pair(
        "(@fabs(a) < @fabs(b) ? ratio : 1) / below",
        "(@fabs(a) < @fabs(b) ? -1 : -ratio) / below",
        X,
        "$R large = @fabs(a) < @fabs(b) ? b : a, small = @fabs(a) < @fabs(b) ? a : b;",
        "$R ratio = small / large, below = large + small * ratio;",
    ),
)

define(
    "numpy.whole_pow",
    2,
    lambda x, y: np.power(x, whole(y, 99)),
    Formula(
        "__builtin_complex(is_zero ? of_zero : __real__ power, is_zero ? of_zero : __imag__ power)",
        (
            "int n = @fabs(__real__ y) <= 99 ? (int)__real__ y : 0;",
            *by_squaring("mul"),
            "if (n < 0) power = @{numpy.div}(1, power);",
            "if (n == 1) power = x;",
            "if (n == 2) power = @{mul}(x, x);",
            "if (n == 3) power = @{mul}(x, @{mul}(x, x));",
            "int is_zero = (n != 0) & (__real__ x == 0) & (__imag__ x == 0);",
            '$R of_zero = n > 0 ? 0 : ($R)__builtin_nan("");',
        ),
        folds=True,
    ),
)
define(
    "numpy.pow",
    2,
    np.power,
    Formula(
        f"x == 0 ? (c > 0 ? 0 : {NAN}) : @cpow(x, y)",
        (Y, "if (d == 0 && @fabs(c) <= 99 && c == (int)c) return @{numpy.whole_pow}(x, y);"),
    ),
)


def _define_numpy(name: str, real: str, imag: str, *setup: str) -> None:
    define(f"numpy.{name}", 1, getattr(np, name), pair(real, imag, *setup))


_define_numpy(
    "sign",
    "size == 0 ? 0 : is_huge ? (@fabs(a) != size ? 0 : @copysign(unit, a)) : a / size",
    "size == 0 ? 0 : is_huge ? (@fabs(a) != size ? @copysign(1, b) : unit - 1) : b / size",
    X,
    '$R size = @hypot(a, b), unit = @fabs(a) == @fabs(b) ? ($R)__builtin_nan("") : 1;',
    "int is_huge = size == __builtin_inff();",
)
_define_numpy("rint", "@rint(a)", "@rint(b)", X)
_define_numpy("log1p", "@log(@hypot(a + 1, b))", "@atan2(b, a + 1)", X)
_define_numpy(
    "expm1",
    "@expm1(a) * @cos(b) - 2 * half * half",
    "@exp(a) * @sin(b)",
    X,
    "$R half = @sin(b / 2);",
)
for _name, _base in (("log2", 2), ("log10", 10)):
    _factor = f"($R){math.log2(math.e) if _base == 2 else math.log10(math.e)!r}"
    _define_numpy(_name, f"__real__ z * {_factor}", f"__imag__ z * {_factor}", "$T z = @clog(x);")
define("numpy.exp2", 1, np.exp2, Formula(f"@cexp(__builtin_complex(a * {LN2}, b * {LN2}))", (X,)))
