"""Operations on complex numbers.

`add`, `sub`, `neg`, `eq`, `ne` and the textbook's `mul` are among the operators of `real.py`.
Beyond those, C, CPython and NumPy each round in their own way, so each has entries of its own.
No name here is an identifier, which leaves all of those to users' intrinsics.
"""

import cmath
import math
import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from loopwright.ir.intrinsics.libm import call_libgcc, call_libm
from loopwright.ir.intrinsics.registry import Form, Formula, Intrinsic, Library, Operator, register
from loopwright.ir.types import DType, bool_, c64, c128, f32, f64

# In the formulas, x is a + bi and y is c + di.
_X = "$R a = __real__ x, b = __imag__ x;"
_Y = "$R c = __real__ y, d = __imag__ y;"
_TO_PART = {c64: f32, c128: f64}


def _define(
    name: str,
    arity: int,
    reference: Callable[..., Any],
    form: Form,
    *,
    libm: str | None = None,
    results: Mapping[DType, DType] = {},
) -> None:
    c_names = {libm: c128, f"{libm}f": c64} if libm else {}
    register(Intrinsic(name, arity, {"complex": form}, reference, c_names=c_names, results=results))


def _pair(real: str, imag: str, *setup: str) -> Formula:
    return Formula(f"__builtin_complex({real}, {imag})", setup)


def made(real: Any, imag: Any) -> Any:
    """The NumPy scalar with these parts."""
    return (np.complex64 if type(real) is np.float32 else np.complex128)(complex(real, imag))


def product(x: Any, y: Any) -> Any:
    return made(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


_REAL, _IMAG = "$rounded(a * c) - b * d", "$rounded(a * d) + $rounded(b * c)"
PRODUCT = _pair(_REAL, _IMAG, _X, _Y)

# What all three agree on

register(
    Intrinsic(
        "complex.of",
        2,
        {"float": _pair("$rounded(x)", "$rounded(y)")},
        made,
        results={f32: c64, f64: c128},
    )
)
for _name in ("real", "imag"):
    _part = operator.attrgetter(_name)
    _define(
        f"complex.{_name}", 1, _part, Operator(f"__{_name}__ "), libm=f"c{_name}", results=_TO_PART
    )
for _name, _test in (
    ("isnan", "(a != a) | (b != b)"),
    ("isinf", "(@fabs(a) == __builtin_inff()) | (@fabs(b) == __builtin_inff())"),
    ("isfinite", "(@fabs(a) < __builtin_inff()) & (@fabs(b) < __builtin_inff())"),
):
    _truth = dict.fromkeys(_TO_PART, bool_)
    _define(f"complex.{_name}", 1, getattr(np, _name), Formula(_test, (_X,)), results=_truth)
_define("complex.conj", 1, np.conj, _pair("a", "-b", _X), libm="conj")
_define("complex.square", 1, lambda x: product(x, x), Formula("@{mul}(x, x)"))
_define(
    "complex.abs",
    1,
    lambda x: call_libm("hypot", x.real, x.imag),
    Formula("@hypot(a, b)", (_X,)),
    libm="cabs",
    results=_TO_PART,
)
_define(
    "complex.arg",
    1,
    lambda x: call_libm("atan2", x.imag, x.real),
    Formula("@atan2(b, a)", (_X,)),
    libm="carg",
    results=_TO_PART,
)


def _by_real(op: str, symbol: str) -> None:
    """Both parts of x, multiplied or divided by the real part of y."""
    function = operator.mul if op == "mul" else operator.truediv

    def reference(x: Any, y: Any) -> Any:
        return made(function(x.real, y.real), function(x.imag, y.real))

    form = _pair(f"$rounded(a {symbol} c)", f"$rounded(b {symbol} c)", _X, "$R c = __real__ y;")
    _define(f"complex.{op}_by_real", 2, reference, form)


_by_real("mul", "*")
_by_real("div", "/")

_CIRCULAR = [
    f"{a}{name}{h}" for name in ("sin", "cos", "tan") for a in ("", "a") for h in ("", "h")
]
for _name, _arity in (
    *((each, 1) for each in ("sqrt", "exp", "log", "proj", *_CIRCULAR)),
    ("pow", 2),
):
    _libm = f"c{_name}"
    _define(f"complex.{_name}", _arity, partial(call_libm, _libm), Library(_libm), libm=_libm)

# C's own operators, which recover infinities as Annex G says, unless the user's flags say otherwise

_define(
    "c.mul",
    2,
    partial(call_libgcc, "mul"),
    # This is `x * y` but for `$rounded`. A compiler rounds a product of constants in its own way.
    Formula(
        "(re != re && im != im) || __builtin_constant_p(re) ? x * y : __builtin_complex(re, im)",
        (_X, _Y, f"$R re = {_REAL}, im = {_IMAG};"),
    ),
)
_define("c.div", 2, partial(call_libgcc, "div"), Operator("/"))

# NumPy. On a CPU that can, its loops over arrays fuse a multiply and an add.


def _fused_product(x: Any, y: Any) -> Any:
    real = call_libm("fma", x.real, y.real, -(x.imag * y.imag))
    return made(real, call_libm("fma", x.real, y.imag, x.imag * y.real))


_define(
    "numpy.fused_mul",
    2,
    _fused_product,
    _pair("@fma(a, c, -(b * d))", "@fma(a, d, b * c)", _X, _Y),
)
_define(
    "numpy.fused_square", 1, lambda x: _fused_product(x, x), Formula("@{numpy.fused_mul}(x, x)")
)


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
    _define(name, 1, reference, Formula(value, setup), results=_TO_PART)


_scaled_modulus("numpy.abs", "ratio * ratio + 1", lambda r, one: r * r + one)
_scaled_modulus(
    "numpy.fused_abs", "@fma(ratio, ratio, 1)", lambda r, one: call_libm("fma", r, r, one)
)

# Smith's quotient, with choices in place of branches so that it runs in vectors.
_SMITH = (
    _X,
    _Y,
    "$R large = @fabs(c) < @fabs(d) ? d : c, small = @fabs(c) < @fabs(d) ? c : d;",
    "$R ratio = small / large, below = large + small * ratio;",
    "$R re = @fabs(c) < @fabs(d) ? $rounded(a * ratio) + b : a + $rounded(b * ratio);",
    "$R im = @fabs(c) < @fabs(d) ? $rounded(b * ratio) - a : b - a * ratio;",
    "re = ((c == 0) & (d == 0)) ? a : re;",
    "im = ((c == 0) & (d == 0)) ? b : im;",
    "below = ((c == 0) & (d == 0)) ? 0 : below;",
)
_define(
    "numpy.div",
    2,
    np.divide,
    _pair("$rounded(re * scale)", "$rounded(im * scale)", *_SMITH, "$R scale = 1 / below;"),
)
_define(
    "numpy.reciprocal",
    1,
    np.reciprocal,
    _pair(
        "(@fabs(a) < @fabs(b) ? ratio : 1) / below",
        "(@fabs(a) < @fabs(b) ? -1 : -ratio) / below",
        _X,
        "$R large = @fabs(a) < @fabs(b) ? b : a, small = @fabs(a) < @fabs(b) ? a : b;",
        "$R ratio = small / large, below = large + small * ratio;",
    ),
)

# Each library multiplies out a small whole power, which is all that `whole_pow` is for.
_BY_SQUARING = (
    "int count = n < 0 ? -n : n;",
    "$T power = 1, base = x;",
    *(
        f"if (count & {2**digit}) power = @{{mul}}(power, base);"
        + " base = @{mul}(base, base);" * (digit < 6)
        for digit in range(7)
    ),
)
_NAN = '__builtin_complex(($R)__builtin_nan(""), ($R)__builtin_nan(""))'


def _whole(y: Any, most: int) -> Any:
    """What the C of `whole_pow` makes of any exponent."""
    return type(y)(int(y.real) if abs(y.real) <= most else 0)


_define(
    "numpy.whole_pow",
    2,
    lambda x, y: np.power(x, _whole(y, 99)),
    Formula(
        "__builtin_complex(is_zero ? of_zero : __real__ power, is_zero ? of_zero : __imag__ power)",
        (
            "int n = @fabs(__real__ y) <= 99 ? (int)__real__ y : 0;",
            *_BY_SQUARING,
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
_define(
    "numpy.pow",
    2,
    np.power,
    Formula(
        f"x == 0 ? (c > 0 ? 0 : {_NAN}) : @cpow(x, y)",
        (_Y, "if (d == 0 && @fabs(c) <= 99 && c == (int)c) return @{numpy.whole_pow}(x, y);"),
    ),
)


def _define_numpy(name: str, real: str, imag: str, *setup: str) -> None:
    _define(f"numpy.{name}", 1, getattr(np, name), _pair(real, imag, *setup))


_define_numpy("rint", "@rint(a)", "@rint(b)", _X)
_define_numpy("log1p", "@log(@hypot(a + 1, b))", "@atan2(b, a + 1)", _X)
_define_numpy(
    "expm1",
    "@expm1(a) * @cos(b) - 2 * half * half",
    "@exp(a) * @sin(b)",
    _X,
    "$R half = @sin(b / 2);",
)
for _name, _base in (("log2", 2), ("log10", 10)):
    _factor = f"($R){math.log2(math.e) if _base == 2 else math.log10(math.e)!r}"
    _define_numpy(_name, f"__real__ z * {_factor}", f"__imag__ z * {_factor}", "$T z = @clog(x);")
_LN2 = f"($R){math.log(2)!r}"
_define(
    "numpy.exp2", 1, np.exp2, Formula(f"@cexp(__builtin_complex(a * {_LN2}, b * {_LN2}))", (_X,))
)

# CPython. Where it raises, the value is what its formula comes to, or else NumPy's.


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
    power, count = type(x)(1), int(_whole(y, 100).real)
    for digit in reversed(f"{abs(count):b}"):
        power, x = product(power, x) if digit == "1" else power, product(x, x)
    return power if count > 0 else _python_quotient(type(x)(1), power)


def _python_power(x: Any, y: Any) -> Any:
    if y == _whole(y, 100):
        return _python_whole_power(x, y)
    if x == 0:
        return type(x)(complex(math.nan, math.nan) if y.imag != 0 or y.real < 0 else 0)
    size, angle = call_libm("hypot", x.real, x.imag), call_libm("atan2", x.imag, x.real)
    length, phase = call_libm("pow", size, y.real), angle * y.real
    if y.imag != 0:
        length /= call_libm("exp", angle * y.imag)
        phase += y.imag * call_libm("log", size)
    return made(length * call_libm("cos", phase), length * call_libm("sin", phase))


_define("python.div", 2, _python_quotient, _pair("re / below", "im / below", *_SMITH))
_define(
    "python.whole_pow",
    2,
    _python_whole_power,
    Formula(
        "n > 0 ? power : @{python.div}(1, power)",
        ("int n = @fabs(__real__ y) <= 100 ? (int)__real__ y : 0;", *_BY_SQUARING),
        folds=True,
    ),
)
_define(
    "python.pow",
    2,
    _python_power,
    _pair(
        "length * @cos(phase)",
        "length * @sin(phase)",
        _X,
        _Y,
        "if (d == 0 && @fabs(c) <= 100 && c == (int)c) return @{python.whole_pow}(x, y);",
        f"if (x == 0) return d != 0 || c < 0 ? {_NAN} : 0;",
        "$R size = @hypot(a, b), angle = @atan2(b, a);",
        "$R length = @pow(size, c), phase = angle * c;",
        "if (d != 0) length /= @exp(angle * d), phase += d * @log(size);",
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
    _pair(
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
    _pair(
        "logarithm",
        "@atan2(__imag__ x, __real__ x)",
        "$R large = a > b ? a : b, small = a > b ? b : a, size = @hypot(a, b);",
        f"$R logarithm = large > {_MOST} / 4 ? @log(@hypot(a / 2, b / 2)) + {_LN2}",
        f"  : large < {_LEAST} ? @log(@hypot(a * 0x1p53, b * 0x1p53)) - 53 * {_LN2}",
        "  : 0.71 <= size && size <= 1.73 ? @log1p((large - 1) * (large + 1) + small * small) / 2",
        "  : @log(size);",
    ),
)


def _rect(r: Any, phi: Any) -> Any:
    if np.isinf(phi) and r != 0 and not np.isnan(r):
        return made(abs(r) if np.isinf(r) else phi - phi, phi - phi)
    return np.complex128(cmath.rect(r, phi))


_RECT = _pair(
    "x * @cos(y)",
    "x * @sin(y)",
    "if (y == 0) return __builtin_complex(x, x == x ? y * @copysign(1, x) : 0);",
    "if (y - y != 0 && x == 0) return 0;",
    f"if (y - y != 0 && @fabs(x) > {_MOST}) return __builtin_complex(@fabs(x), y - y);",
)
register(Intrinsic("cmath.rect", 2, {"float": _RECT}, _rect, c128, only=f64))
