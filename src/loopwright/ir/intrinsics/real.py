"""The built-in operators, and the functions of integers and reals."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from loopwright.ir.intrinsics.complex import PRODUCT, product
from loopwright.ir.intrinsics.libm import call_libm
from loopwright.ir.intrinsics.registry import Form, Formula, Intrinsic, Library, Operator, register
from loopwright.ir.types import DType, bool_, f8, f16, f32, f64

_INTEGERS = "int uint"
_NUMBERS = "int uint float"
_SCALARS = "int uint float complex"
_BITS = "bool int uint"
_ANY = "bool int uint float"


def _define(
    name: str,
    arity: int,
    reference: Callable[..., Any],
    forms: Mapping[str, Form | str],
    *python: Callable[..., Any],
    result: DType | None = None,
    libm: str | None = None,
) -> None:
    c = {
        kind: Formula(form) if isinstance(form, str) else form
        for kinds, form in forms.items()
        for kind in kinds.split()
    }
    c_names = {libm: f64, f"{libm}f": f32} if libm else {}
    register(Intrinsic(name, arity, c, reference, result, python, c_names))


def _define_libm(name: str, arity: int, *python: Callable[..., Any], exact: bool = False) -> None:
    reference = functools.partial(call_libm, name)
    _define(name, arity, reference, {"float": Library(name, exact)}, *python, libm=name)


def _product(x: Any, y: Any) -> Any:
    return product(x, y) if isinstance(x, np.complexfloating) else x * y


def _truncated_quotient(x: Any, y: Any) -> Any:
    return (x - np.fmod(x, y)) // y


def _power(x: Any, y: Any) -> Any:
    if isinstance(x, np.floating):
        return call_libm("pow", x, y)
    if y >= 0:
        return np.power(x, y)
    # NumPy raises here. The exact value, truncated, is 0 for all but 1 and -1.
    return np.power(x, y & 1) if x in (1, -1) else type(x)(0)


def _scaling(name: str, above: float, below: float, *python: Callable[..., Any]) -> None:
    def scale(x: Any) -> Any:
        return x * (type(x)(above) / type(x)(below))

    _define(name, 1, scale, {"float": f"x * (($T){above!r} / ($T){below!r})"}, *python)


def _narrow_nextafter(dtype: DType, digits: int, least: float, most: float) -> None:
    """On a wider type, a value that rounds to the neighbour in `dtype`, with that many `digits`.

    The step is more than half of the gap and less than one and a half, also at a power of two.
    """
    share = 1.25 * 2.0**-digits

    def toward(x: Any, y: Any) -> Any:
        if x == y or np.isnan(x) or np.isnan(y):
            return x if x == y else x + y
        step = max(abs(x) * type(x)(share), type(x)(least))
        moved = type(x)(most) if np.isinf(x) else x + step if x < y else x - step
        return moved if x == 0 else np.copysign(moved, x)

    setup = (
        f"$T step = @fmax(@fabs(x) * ($T){share!r}, ($T){least!r});",
        f"$T moved = @fabs(x) == __builtin_inff() ? {most!r} : x < y ? x + step : x - step;",
    )
    value = "x == y ? x : x != x || y != y ? x + y : x == 0 ? moved : @copysign(moved, x)"
    _define(f"lw.nextafter_{dtype}", 2, toward, {"float": Formula(value, setup)})


_NEGATED = "($T)(0 - ($U)x)"
_BY_A_POWER_OF_TWO = "__builtin_constant_p(y) && y > 0 && !(y & (y - 1))"
_INTEGER_POWER = (
    "if (__builtin_constant_p(x) && x == 2) return ($U)y < 8 * sizeof x ? ($U)1 << y : 0;",
    "$U power = 1, base = ($U)x;",
    "for ($U rest = x == ($T)-1 ? y & 1 : y; rest; rest >>= 1, base *= base)",
    "  power *= rest & 1 ? base : 1;",
)
# `fmod` is slow. While every whole number near x / y is a float, its rounding can only add one to
# `times`, and both remainders are floats too. So the fused product gives one of them exactly.
_REST = (
    "$T times = @trunc(x / y), rest = times == 0 ? x : __builtin_fma(-times, y, x);",
    "if (!(@fabs(times) < (sizeof(x) > 4 ? 0x1p52 : 0x1p23) && @fabs(y) > 0x1p-100))",
    "  rest = @fmod(x, y);",
    "else if (rest != 0 && (rest < 0) != (x < 0))",
    "  rest += @copysign(y, x);",
)
_FLOORED_QUOTIENT = Formula(
    "y == 0 ? x / y : q == 0 ? @copysign(0, x / y) : q - whole > ($T)0.5 ? whole + 1 : whole",
    (
        *_REST,
        "$T q = (x - rest) / y - (rest != 0 && (y < 0) != (rest < 0));",
        "$T whole = @floor(q);",
    ),
)
_FLOORED_REMAINDER = Formula(
    "rest == 0 ? @copysign(0, y) : (y < 0) != (rest < 0) ? rest + y : rest",
    _REST,
)

# fmt: off
_define("add", 2, operator.add, {_SCALARS: Operator("+", True), "bool": Operator("|")}, np.add)
_define("sub", 2, operator.sub, {_SCALARS: Operator("-", True)}, np.subtract)
_define("mul", 2, _product, {
    _NUMBERS: Operator("*", True), "bool": Operator("&"), "complex": PRODUCT,
}, np.multiply)
_define("div", 2, operator.truediv, {"float": Operator("/")}, np.divide)
_define("neg", 1, operator.neg, {_SCALARS: Operator("-", True)}, np.negative)
_define("square", 1, lambda x: x * x, {"float": "x * x", _INTEGERS: "($U)x * ($U)x"}, np.square)
_define("reciprocal", 1, np.reciprocal, {"float": "1 / x"}, np.reciprocal)
_define("abs", 1, np.abs, {
    "float": Library("fabs", exact=True),
    # Only in the builtin does gcc see the instruction for a sum of absolute differences.
    "int": f"sizeof(x) < 8 ? ($T)__builtin_llabs(x) : x < 0 ? {_NEGATED} : x",
    "uint bool": "x",
}, abs, np.abs, libm="fabs")
_define("fabs", 1, np.abs, {"float": Library("fabs", exact=True)}, math.fabs, np.fabs)
_define("sign", 1, np.sign, {
    "float": "x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x",
    "int": "(x > 0) - (x < 0)",
    "uint": "x > 0",
}, np.sign)
_define("floordiv", 2, operator.floordiv, {
    "float": _FLOORED_QUOTIENT,
    "int": f"{_BY_A_POWER_OF_TWO} ? x >> __builtin_ctzll(y) : y == 0 ? 0 : y == -1 ? {_NEGATED}"
           " : x / y - (y < 0 ? x % y > 0 : x % y < 0)",
    "uint": "y == 0 ? 0 : x / y",
}, np.floor_divide)
_define("floormod", 2, operator.mod, {
    "float": _FLOORED_REMAINDER,
    "int": f"{_BY_A_POWER_OF_TWO} ? x & (y - 1) : y == 0 || y == -1 ? 0"
           " : x % y + ((y < 0 ? x % y > 0 : x % y < 0) ? y : 0)",
    "uint": "y == 0 ? 0 : x % y",
}, np.mod)
_define("truncdiv", 2, _truncated_quotient, {
    "int": f"y == 0 ? 0 : y == -1 ? {_NEGATED} : x / y",
    "uint": "y == 0 ? 0 : x / y",
})
_define("truncmod", 2, np.fmod, {
    "float": Library("fmod", exact=True),
    "int": "y == 0 || y == -1 ? 0 : x % y",
    "uint": "y == 0 ? 0 : x % y",
}, np.fmod)
_define("pow", 2, _power, {
    "float": Library("pow"),
    "int": Formula("y < 0 && x != 1 && x != -1 ? 0 : power", _INTEGER_POWER),
    "uint": Formula("power", _INTEGER_POWER),
}, pow, np.power, libm="pow")
_define("float_power", 2, _power, {"float": Library("pow")}, math.pow)

for _name, _symbol, _ufunc in (
    ("lt", "<", np.less), ("le", "<=", np.less_equal), ("gt", ">", np.greater),
    ("ge", ">=", np.greater_equal), ("eq", "==", np.equal), ("ne", "!=", np.not_equal),
):
    _kinds = f"{_ANY} complex" if _name in ("eq", "ne") else _ANY
    _define(_name, 2, getattr(operator, _name), {_kinds: Operator(_symbol)}, _ufunc, result=bool_)

_define("not", 1, np.logical_not, {_ANY: Operator("!")}, np.logical_not, result=bool_)
for _name, _symbol in (("logical_and", "&"), ("logical_or", "|"), ("logical_xor", "^")):
    _ufunc = getattr(np, _name)
    _define(_name, 2, _ufunc, {_ANY: f"(x != 0) {_symbol} (y != 0)"}, _ufunc, result=bool_)

_define("bitand", 2, operator.and_, {_BITS: Operator("&")}, np.bitwise_and)
_define("bitor", 2, operator.or_, {_BITS: Operator("|")}, np.bitwise_or)
_define("bitxor", 2, operator.xor, {_BITS: Operator("^")}, np.bitwise_xor)
_define("invert", 1, operator.invert, {_INTEGERS: Operator("~"), "bool": Operator("!")}, np.invert)
_define("shl", 2, np.left_shift, {_INTEGERS: "($U)y < $bits ? ($U)x << y : 0"}, np.left_shift)
_define("shr", 2, np.right_shift, {
    "int": "x >> (($U)y < $bits ? y : $bits - 1)",
    "uint": "y < $bits ? x >> y : 0",
}, np.right_shift)

# The position that the subscript x means along an axis of length y.
_define("lw.from_end", 2, lambda x, y: x + y if x < 0 else x,
        {"int": "x < 0 ? ($T)(($U)x + ($U)y) : x"})
# The same for -y <= x < y, and outside 0 to y for any other x. It expects x to be in range.
_define("lw.position", 2, lambda x, y: x if int(x) % 2**64 < int(y) % 2**64 else x + y,
        {"int": "__builtin_expect(($U)x < ($U)y, 1) ? x : ($T)(($U)x + ($U)y)"})

# The three families differ in what a NaN does: the first operand stays, it wins, it loses.
_define("min", 2, min, {_ANY: "y < x ? y : x"}, min)
_define("max", 2, max, {_ANY: "y > x ? y : x"}, max)
_define("minimum", 2, lambda x, y: x if x < y or x != x else y,
        {"float": "((x < y) | (x != x)) ? x : y", _BITS: "x < y ? x : y"}, np.minimum)
_define("maximum", 2, lambda x, y: x if x > y or x != x else y,
        {"float": "((x > y) | (x != x)) ? x : y", _BITS: "x > y ? x : y"}, np.maximum)
_define("fmin", 2, lambda x, y: x if x < y or y != y else y,
        {"float": "((x < y) | (y != y)) ? x : y", _BITS: "x < y ? x : y"}, np.fmin, libm="fmin")
_define("fmax", 2, lambda x, y: x if x > y or y != y else y,
        {"float": "((x > y) | (y != y)) ? x : y", _BITS: "x > y ? x : y"}, np.fmax, libm="fmax")

_define("isnan", 1, np.isnan, {"float": "x != x"}, math.isnan, np.isnan, result=bool_)
_define("isinf", 1, np.isinf, {"float": "@fabs(x) == __builtin_inff()"},
        math.isinf, np.isinf, result=bool_)
_define("isfinite", 1, np.isfinite, {"float": "@fabs(x) < __builtin_inff()"},
        math.isfinite, np.isfinite, result=bool_)
_define("signbit", 1, np.signbit, {"float": "@copysign(1, x) < 0"}, np.signbit, result=bool_)
_define("heaviside", 2, np.heaviside, {"float": "x > 0 ? 1 : x < 0 ? 0 : x == 0 ? y : x"},
        np.heaviside)
# fmt: on

_scaling("radians", math.pi, 180, math.radians, np.radians, np.deg2rad)
_scaling("degrees", 180, math.pi, math.degrees, np.degrees, np.rad2deg)

_narrow_nextafter(f16, 11, 2.0**-24, 65504.0)
_narrow_nextafter(f8, 4, 2.0**-9, 448.0)

_define_libm("sqrt", 1, math.sqrt, np.sqrt, exact=True)
# math.floor, math.ceil, math.trunc and round give integers: a front end casts these.
_define_libm("floor", 1, np.floor, exact=True)
_define_libm("ceil", 1, np.ceil, exact=True)
_define_libm("trunc", 1, np.trunc, np.fix, exact=True)
_define_libm("rint", 1, np.rint, exact=True)
_define_libm("nearbyint", 1, exact=True)
_define_libm("round", 1, exact=True)
_define_libm("copysign", 2, math.copysign, np.copysign, exact=True)
_define_libm("fmod", 2, math.fmod, exact=True)
_define_libm("remainder", 2, math.remainder, exact=True)
_define_libm("nextafter", 2, math.nextafter, np.nextafter, exact=True)
_define_libm("fdim", 2, exact=True)
_define_libm("fma", 3, exact=True)
_define_libm("atan2", 2, math.atan2, np.arctan2)
_define_libm("hypot", 2, math.hypot, np.hypot)
_define_libm("erf", 1, math.erf)
_define_libm("erfc", 1, math.erfc)
_define_libm("tgamma", 1, math.gamma)
_define_libm("lgamma", 1, math.lgamma)
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _define_libm(_name, 1, getattr(math, _name), getattr(np, _name))
    _define_libm(f"a{_name}", 1, getattr(math, f"a{_name}"), getattr(np, f"arc{_name}"))
for _name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt"):
    _define_libm(_name, 1, getattr(math, _name), getattr(np, _name))
