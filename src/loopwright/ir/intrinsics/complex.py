"""Operations on complex numbers.

`add`, `sub`, `neg`, `eq`, `ne` and the textbook's `mul` are among the operators of `real.py`.
Beyond those, C, CPython and NumPy each round in their own way, so each has entries of its own:
C's are here, and the others' in `complex_numpy.py` and `complex_python.py`.
No name here is an identifier, which leaves all of those to users' intrinsics.
"""

import math
import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from loopwright.ir.intrinsics.libm import call_libgcc, call_libm
from loopwright.ir.intrinsics.registry import (
    Form,
    Formula,
    Intrinsic,
    Library,
    Operator,
    register,
)
from loopwright.ir.types import DType, bool_, c64, c128, f32, f64

# In the formulas, x is a + bi and y is c + di.
X = "$R a = __real__ x, b = __imag__ x;"
Y = "$R c = __real__ y, d = __imag__ y;"
TO_PART = {c64: f32, c128: f64}


def define(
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


def pair(real: str, imag: str, *setup: str) -> Formula:
    return Formula(f"__builtin_complex({real}, {imag})", setup)


def made(real: Any, imag: Any) -> Any:
    """The NumPy scalar with these parts."""
    return (np.complex64 if type(real) is np.float32 else np.complex128)(complex(real, imag))


def product(x: Any, y: Any) -> Any:
    return made(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


_REAL, _IMAG = "$rounded(a * c) - b * d", "$rounded(a * d) + $rounded(b * c)"
PRODUCT = pair(_REAL, _IMAG, X, Y)

# What all three agree on

register(
    Intrinsic(
        "complex.of",
        2,
        {"float": pair("$rounded(x)", "$rounded(y)")},
        made,
        results={f32: c64, f64: c128},
    )
)
for _name in ("real", "imag"):
    _part = operator.attrgetter(_name)
    define(
        f"complex.{_name}", 1, _part, Operator(f"__{_name}__ "), libm=f"c{_name}", results=TO_PART
    )
for _name, _test in (
    ("isnan", "(a != a) | (b != b)"),
    ("isinf", "(@fabs(a) == __builtin_inff()) | (@fabs(b) == __builtin_inff())"),
    ("isfinite", "(@fabs(a) < __builtin_inff()) & (@fabs(b) < __builtin_inff())"),
):
    _truth = dict.fromkeys(TO_PART, bool_)
    define(f"complex.{_name}", 1, getattr(np, _name), Formula(_test, (X,)), results=_truth)
define("complex.conj", 1, np.conj, pair("a", "-b", X), libm="conj")
define("complex.square", 1, lambda x: product(x, x), Formula("@{mul}(x, x)"))
define(
    "complex.abs",
    1,
    lambda x: call_libm("hypot", x.real, x.imag),
    Formula("@hypot(a, b)", (X,)),
    libm="cabs",
    results=TO_PART,
)
define(
    "complex.arg",
    1,
    lambda x: call_libm("atan2", x.imag, x.real),
    Formula("@atan2(b, a)", (X,)),
    libm="carg",
    results=TO_PART,
)


def _by_real(op: str, symbol: str) -> None:
    """Both parts of x, multiplied or divided by the real part of y."""
    function = operator.mul if op == "mul" else operator.truediv

    def reference(x: Any, y: Any) -> Any:
        return made(function(x.real, y.real), function(x.imag, y.real))

    form = pair(f"$rounded(a {symbol} c)", f"$rounded(b {symbol} c)", X, "$R c = __real__ y;")
    define(f"complex.{op}_by_real", 2, reference, form)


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
    define(f"complex.{_name}", _arity, partial(call_libm, _libm), Library(_libm), libm=_libm)

# C's own operators, which recover infinities as Annex G says, unless the user's flags say otherwise

define(
    "c.mul",
    2,
    partial(call_libgcc, "mul"),
    # This is `x * y` but for `$rounded`. A compiler rounds a product of constants in its own way.
    Formula(
        "(re != re && im != im) || __builtin_constant_p(re) ? x * y : __builtin_complex(re, im)",
        (X, Y, f"$R re = {_REAL}, im = {_IMAG};"),
    ),
)
define("c.div", 2, partial(call_libgcc, "div"), Operator("/"))

# What NumPy's and CPython's formulas share

LN2 = f"($R){math.log(2)!r}"
# Smith's quotient, with choices in place of branches so that it runs in vectors.
RATIO = (
    "$R large = @fabs(c) < @fabs(d) ? d : c, small = @fabs(c) < @fabs(d) ? c : d;",
    "$R ratio = small / large, below = large + small * ratio;",
)
SMITH = (
    X,
    Y,
    *RATIO,
    "$R re = @fabs(c) < @fabs(d) ? $rounded(a * ratio) + b : a + $rounded(b * ratio);",
    "$R im = @fabs(c) < @fabs(d) ? $rounded(b * ratio) - a : b - a * ratio;",
    "re = ((c == 0) & (d == 0)) ? a : re;",
    "im = ((c == 0) & (d == 0)) ? b : im;",
    "below = ((c == 0) & (d == 0)) ? 0 : below;",
)

NAN = '__builtin_complex(($R)__builtin_nan(""), ($R)__builtin_nan(""))'


def whole(y: Any, most: int) -> Any:
    """`whole_pow` is `pow` for a small whole exponent. This is what it makes of any other."""
    return type(y)(int(y.real) if abs(y.real) <= most else 0)


def by_squaring(mul: str) -> tuple[str, ...]:
    """Sets `power` to x to the |n|, for an n of seven bits. Vectors need it to have no loop."""
    steps = (
        f"if (count & {2**bit}) power = @{{{mul}}}(power, base);"
        + f" base = @{{{mul}}}(base, base);" * (bit < 6)
        for bit in range(7)
    )
    return "int count = n < 0 ? -n : n;", "$T power = 1, base = x;", *steps
