"""CPython's formulas for complex numbers. Where it raises, they give an infinity or a NaN."""

import cmath
import math
import sys
from typing import Any

import numpy as np

from loopwright.ir.intrinsics.complex import (
    LN2,
    NAN,
    RATIO,
    SMITH,
    X,
    Y,
    by_squaring,
    define,
    made,
    pair,
    product,
    whole,
)
from loopwright.ir.intrinsics.libm import call_libm
from loopwright.ir.intrinsics.registry import (
    INTRINSICS,
    Formula,
    Intrinsic,
    register,
)
from loopwright.ir.types import c128, f64

# From 3.14, CPython follows C in its infinities, and in not making a real operand complex.
FOLLOWS_C = sys.version_info >= (3, 14)
PYTHON_MUL = "c.mul" if FOLLOWS_C else "mul"
PYTHON_DIV = "python.recovering_div" if FOLLOWS_C else "python.div"
# Some versions divide a power by exp(t), and others multiply it by exp(-t).
_DIVIDES = all((1j ** complex(0, k)).real == 1 / math.exp(math.pi / 2 * k) for k in range(1, 30))


def _python_quotient(x: Any, y: Any) -> Any:
    (a, b), (c, d) = (x.real, x.imag), (y.real, y.imag)
    if y == 0:
        return made(a / abs(c), b / abs(c))
    if abs(c) < abs(d):
        ratio = c / d
        return made((a * ratio + b) / (c * ratio + d), (b * ratio - a) / (c * ratio + d))
    ratio = d / c
    return made((a + b * ratio) / (c + d * ratio), (b - a * ratio) / (c + d * ratio))


def _python_whole_power(x: Any, y: Any) -> Any:
    power, count = type(x)(1), int(whole(y, 100).real)
    times = INTRINSICS[PYTHON_MUL]
    for digit in reversed(f"{abs(count):b}"):
        power, x = times(power, x) if digit == "1" else power, times(x, x)
    return power if count > 0 else INTRINSICS[PYTHON_DIV](type(x)(1), power)


def _python_power(x: Any, y: Any) -> Any:
    if y == whole(y, 100):
        return _python_whole_power(x, y)
    if x == 0:
        return type(x)(complex(math.nan, math.nan) if y.imag != 0 or y.real < 0 else 0)
    size, angle = call_libm("hypot", x.real, x.imag), call_libm("atan2", x.imag, x.real)
    length, phase = call_libm("pow", size, y.real), angle * y.real
    if y.imag != 0:
        turn = angle * y.imag
        length = length / call_libm("exp", turn) if _DIVIDES else length * call_libm("exp", -turn)
        phase += y.imag * call_libm("log", size)
    return made(length * call_libm("cos", phase), length * call_libm("sin", phase))


define("python.div", 2, _python_quotient, pair("re / below", "im / below", *SMITH))


def _recovering_quotient(x: Any, y: Any) -> Any:
    """From 3.14: infinite operands give Annex G's infinities and zeros, rather than two NaNs."""

    def boxed(z: Any) -> Any:
        return made(*(np.copysign(type(part)(np.isinf(part)), part) for part in (z.real, z.imag)))

    quotient = _python_quotient(x, y)
    if not (np.isnan(quotient.real) and np.isnan(quotient.imag)):
        return quotient
    if np.isinf(x) and np.isfinite(y):
        direction, size = product(boxed(x), y.conjugate()), math.inf
    elif np.isinf(y) and np.isfinite(x):
        direction, size = product(x, boxed(y).conjugate()), 0.0
    else:
        return quotient
    return made(size * direction.real, size * direction.imag)


define(
    "python.recovering_div",
    2,
    _recovering_quotient,
    pair(
        "size * (a * c + b * d)",
        "size * (b * c - a * d)",
        X,
        Y,
        "$T q = @{python.div}(x, y);",
        "$R size = @{complex.isinf}(x) ? __builtin_inff() : 0;",
        "if (__real__ q == __real__ q || __imag__ q == __imag__ q) return q;",
        "if (size && !@{complex.isfinite}(y)) return q;",
        "if (!size && (!@{complex.isinf}(y) || @{complex.isnan}(x))) return q;",
        "if (size) a = @copysign(@fabs(a) == size, a), b = @copysign(@fabs(b) == size, b);",
        "else c = @copysign(@fabs(c) == 1 / size, c), d = @copysign(@fabs(d) == 1 / size, d);",
    ),
)


def _real_quotient(x: Any, y: Any) -> Any:
    """From 3.14: the real part of x, which has no imaginary zero to lend its sign, by y."""
    a, c, d = x.real, y.real, y.imag
    if y == 0:
        return made(a / abs(c), c / c)
    if np.isinf(y) and np.isfinite(a) and not (np.isfinite(c) or np.isfinite(d)):
        return made(0 * a * np.copysign(1, c), 0 * -a * np.copysign(1, d))
    if abs(c) < abs(d):
        return made(a * (c / d) / (c * (c / d) + d), -a / (c * (c / d) + d))
    return made(a / (c + d * (d / c)), -a * (d / c) / (c + d * (d / c)))


define(
    "python.real_div",
    2,
    _real_quotient,
    pair(
        "(@fabs(c) < @fabs(d) ? a * ratio : a) / below",
        "(@fabs(c) < @fabs(d) ? -a : -a * ratio) / below",
        "$R a = __real__ x;",
        Y,
        *RATIO,
        "if (y == 0) return __builtin_complex(a / @fabs(c), ratio);",
        "if (@{complex.isinf}(y) && a - a == 0 && ratio != ratio)",
        "  return __builtin_complex(0 * a * @copysign(1, c), 0 * -a * @copysign(1, d));",
    ),
)
define(
    "python.whole_pow",
    2,
    _python_whole_power,
    Formula(
        f"n > 0 ? power : @{{{PYTHON_DIV}}}(1, power)",
        ("int n = @fabs(__real__ y) <= 100 ? (int)__real__ y : 0;", *by_squaring(PYTHON_MUL)),
        folds=True,
    ),
)
define(
    "python.pow",
    2,
    _python_power,
    pair(
        "length * @cos(phase)",
        "length * @sin(phase)",
        X,
        Y,
        "if (d == 0 && @fabs(c) <= 100 && c == (int)c) return @{python.whole_pow}(x, y);",
        f"if (x == 0) return d != 0 || c < 0 ? {NAN} : 0;",
        "$R size = @hypot(a, b), angle = @atan2(b, a);",
        "$R length = @pow(size, c), phase = angle * c;",
        f"if (d != 0) length {'/= @exp(angle * d)' if _DIVIDES else '*= @exp(-angle * d)'};",
        "if (d != 0) phase += d * @log(size);",
    ),
)


def _define_cmath(name: str, form: Formula) -> None:
    """On doubles only. Infinities, NaNs and what `cmath` raises for are as in libm."""

    def reference(x: Any) -> Any:
        ordinary = np.isfinite(x) and x != 0
        return type(x)(getattr(cmath, name)(x)) if ordinary else call_libm(f"c{name}", x)

    special = f"if (x == 0 || !(a <= {_MOST} && b <= {_MOST})) return @c{name}(x);"
    setup = ("$R a = @fabs(__real__ x), b = @fabs(__imag__ x);", special, *form.setup)
    entry = Intrinsic(
        f"cmath.{name}", 1, {"complex": Formula(form.value, setup)}, reference, only=c128
    )
    register(entry)


_MOST, _LEAST = "__DBL_MAX__", "__DBL_MIN__"
_define_cmath(
    "sqrt",
    pair(
        "__real__ x >= 0 ? root : other",
        "@copysign(__real__ x >= 0 ? other : root, __imag__ x)",
        f"$R root = a < {_LEAST} && b < {_LEAST}",
        "  ? @sqrt(a * 0x1p53 + @hypot(a * 0x1p53, b * 0x1p53)) * 0x1p-27",
        "  : 2 * @sqrt(a / 8 + @hypot(a / 8, b / 8));",
        "$R other = b / (2 * root);",
    ),
)
_define_cmath(
    "log",
    pair(
        "logarithm",
        "@atan2(__imag__ x, __real__ x)",
        "$R large = a > b ? a : b, small = a > b ? b : a, size = @hypot(a, b);",
        f"$R logarithm = large > {_MOST} / 4 ? @log(@hypot(a / 2, b / 2)) + {LN2}",
        f"  : large < {_LEAST} ? @log(@hypot(a * 0x1p53, b * 0x1p53)) - 53 * {LN2}",
        "  : 0.71 <= size && size <= 1.73 ? @log1p((large - 1) * (large + 1) + small * small) / 2",
        "  : @log(size);",
    ),
)


def _rect(r: Any, phi: Any) -> Any:
    if np.isinf(phi) and r != 0 and not np.isnan(r):
        return made(abs(r) if np.isinf(r) else phi - phi, phi - phi)
    return np.complex128(cmath.rect(r, phi))


_RECT = pair(
    "x * @cos(y)",
    "x * @sin(y)",
    "if (y == 0) return __builtin_complex(x, x == x ? y * @copysign(1, x) : 0);",
    "if (y - y != 0 && x == 0) return 0;",
    f"if (y - y != 0 && @fabs(x) > {_MOST}) return __builtin_complex(@fabs(x), y - y);",
)
register(Intrinsic("cmath.rect", 2, {"float": _RECT}, _rect, c128, only=f64))
