"""The one registry of operators and functions, for front ends, the interpreter and the C printer.

No built-in entry raises or is undefined: division by zero, oversize shifts and domain errors give
NumPy's values. None takes f8 or f16, whose arithmetic front ends do in f32.
"""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from loopwright.ir.errors import Place, SourceError
from loopwright.ir.types import DType, bool_, f8, f16, f32, f64, i64


@dataclass(frozen=True)
class Operator:
    """A C operator. One that `overflows` is done in an unsigned type wherever it has to wrap."""

    symbol: str
    overflows: bool = False


@dataclass(frozen=True)
class Library:
    """A function of libm, by its name for doubles. An `exact` one is correctly rounded."""

    name: str
    exact: bool = False


@dataclass(frozen=True)
class Formula:
    """A C expression in the `operands`, which may rely on the statements of `setup`.

    In a built-in one, `$T` is the operands' type, `$U` an unsigned type that C does not promote,
    `$bits` the width, and `@name` the function of libm for that type.
    """

    value: str
    setup: tuple[str, ...] = ()
    operands: tuple[str, ...] = ("x", "y", "z")


Form: TypeAlias = Operator | Library | Formula


@dataclass(frozen=True, eq=False)
class Intrinsic:
    """One `Call.op`. Calling it runs its Python reference, which gives the same bits as its C.

    `c` has a form for each kind of operand that it takes. Operands share one type, which is also
    the result's unless `result` is given; a user's intrinsic has a `signature` instead.
    """

    name: str
    arity: int
    c: Mapping[str, Form]
    reference: Callable[..., Any]
    result: DType | None = None
    # What stands for it in Python source, and in C source with the operand type there.
    python: tuple[Callable[..., Any], ...] = ()
    c_names: Mapping[str, DType] = field(default_factory=dict)
    signature: tuple[DType, ...] | None = None

    @property
    def kinds(self) -> frozenset[str]:
        return frozenset(self.c)

    def accepts(self, operand: DType) -> bool:
        return operand.kind in self.c and not (operand.is_float and operand.bits < 32)

    def result_type(self, operand: DType) -> DType:
        return self.result or operand

    def __call__(self, *operands: Any) -> Any:
        """Its value on NumPy scalars of the types that it takes."""
        with np.errstate(all="ignore"):
            return self.reference(*operands)


INTRINSICS: dict[str, Intrinsic] = {}
# By identity, since front ends ask about any global that a kernel calls, hashable or not.
_BY_CALLABLE: dict[int, Intrinsic] = {}
_BY_C_NAME: dict[str, tuple[Intrinsic, DType]] = {}


def register(entry: Intrinsic, place: Place | None = None) -> None:
    if INTRINSICS.setdefault(entry.name, entry) is not entry:
        raise SourceError(f"there is already an intrinsic named `{entry.name}`", place)
    _BY_CALLABLE.update((id(function), entry) for function in entry.python)
    _BY_C_NAME.update((name, (entry, dtype)) for name, dtype in entry.c_names.items())


def for_callable(function: object) -> Intrinsic | None:
    """The intrinsic that a Python function such as `math.sqrt` stands for."""
    sent = vars(function).get("_intrinsic") if isinstance(function, FunctionType) else None
    if sent is None or sent.reference is not function:
        return _BY_CALLABLE.get(id(function))
    # A user's function carries its entry, for a process that gets it by value.
    entry = INTRINSICS.setdefault(sent.name, sent)
    if (entry.c, entry.signature, entry.result) != (sent.c, sent.signature, sent.result):
        raise SourceError(f"there is already an intrinsic named `{sent.name}`")
    return entry


def for_c_name(name: str) -> tuple[Intrinsic, DType] | None:
    """The intrinsic that a C function such as `sqrtf` stands for, and its operands' type."""
    return _BY_C_NAME.get(name)


def intrinsic(
    *, c: str, name: str | None = None
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a pure function of scalars, so that kernels can call it.

        @lw.intrinsic(c="x > 0 ? x : slope * x")
        def leaky(x: lw.f32, slope: lw.f32) -> lw.f32:
            return x if x > 0 else slope * x

    `c` is a C expression in the parameters, and may use <math.h> and <stdint.h>. The function still
    runs as plain Python, with its arguments and result converted to the annotated types.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        place = Place(function.__code__.co_filename, function.__code__.co_firstlineno, 1)
        title = function.__name__ if name is None else name
        if not title.isidentifier():
            raise SourceError(f"an intrinsic's name is an identifier, not {title!r}", place)
        if not isinstance(c, str) or not c.strip():
            raise SourceError(f"intrinsic `{title}` needs its C expression as a string", place)
        signature = inspect.signature(function, eval_str=True)
        types = tuple(_operand_type(each, place) for each in signature.parameters.values())
        result = _scalar_type(signature.return_annotation, "the result", place)

        @functools.wraps(function)
        def converting(*args: Any, **kwargs: Any) -> Any:
            values = signature.bind(*args, **kwargs).args
            return result(function(*(to(value) for to, value in zip(types, values, strict=True))))

        forms = dict.fromkeys(_ANY.split(), Formula(c, operands=tuple(signature.parameters)))
        entry = Intrinsic(title, len(types), forms, converting, result, (converting,), {}, types)
        register(entry, place)
        vars(converting)["_intrinsic"] = entry
        return converting

    return decorate


def _operand_type(parameter: inspect.Parameter, place: Place) -> DType:
    positional = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    if not positional or parameter.default is not parameter.empty:
        message = f"`{parameter.name}` of an intrinsic must be positional, with no default"
        raise SourceError(message, place)
    return _scalar_type(parameter.annotation, f"`{parameter.name}`", place)


def _scalar_type(annotation: object, what: str, place: Place) -> DType:
    if isinstance(annotation, type):
        annotation = {bool: bool_, int: i64, float: f64}.get(annotation)
    if not isinstance(annotation, DType) or annotation == f8:
        message = f"annotate {what} of an intrinsic with a scalar type that C has, such as lw.f64"
        raise SourceError(message, place)
    return annotation


_INTEGERS = "int uint"
_NUMBERS = "int uint float"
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


@functools.cache
def _libm(name: str, arity: int, single: bool) -> Callable[..., float]:
    import ctypes.util

    real = ctypes.c_float if single else ctypes.c_double
    library = ctypes.CDLL(ctypes.util.find_library("m"))
    return ctypes.CFUNCTYPE(real, *[real] * arity)((name + "f" * single, library))


def _call_libm(name: str, *operands: Any) -> Any:
    # NumPy has its own vectorised versions, which round differently.
    scalar = type(operands[0])
    return scalar(_libm(name, len(operands), scalar is np.float32)(*map(float, operands)))


def _define_libm(name: str, arity: int, *python: Callable[..., Any], exact: bool = False) -> None:
    reference = functools.partial(_call_libm, name)
    _define(name, arity, reference, {"float": Library(name, exact)}, *python, libm=name)


def _truncated_quotient(x: Any, y: Any) -> Any:
    return (x - np.fmod(x, y)) // y


def _power(x: Any, y: Any) -> Any:
    if isinstance(x, np.floating):
        return _call_libm("pow", x, y)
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
    _define(f"nextafter_{dtype}", 2, toward, {"float": Formula(value, setup)})


_NEGATED = "($T)(0 - ($U)x)"
_INTEGER_POWER = (
    "$U power = 1, base = ($U)x;",
    "for ($U rest = ($U)y; rest; rest >>= 1, base *= base) power *= rest & 1 ? base : 1;",
)
_FLOORED_QUOTIENT = Formula(
    "y == 0 ? x / y : q == 0 ? @copysign(0, x / y) : q - whole > ($T)0.5 ? whole + 1 : whole",
    (
        "$T rest = @fmod(x, y);",
        "$T q = (x - rest) / y - (rest != 0 && (y < 0) != (rest < 0));",
        "$T whole = @floor(q);",
    ),
)
_FLOORED_REMAINDER = Formula(
    "rest == 0 ? @copysign(0, y) : (y < 0) != (rest < 0) ? rest + y : rest",
    ("$T rest = @fmod(x, y);",),
)

# fmt: off
_define("add", 2, operator.add, {_NUMBERS: Operator("+", True), "bool": Operator("|")}, np.add)
_define("sub", 2, operator.sub, {_NUMBERS: Operator("-", True)}, np.subtract)
_define("mul", 2, operator.mul, {_NUMBERS: Operator("*", True), "bool": Operator("&")}, np.multiply)
_define("div", 2, operator.truediv, {"float": Operator("/")}, np.divide)
_define("neg", 1, operator.neg, {_NUMBERS: Operator("-", True)}, np.negative)
_define("square", 1, lambda x: x * x, {"float": "x * x", _INTEGERS: "($U)x * ($U)x"}, np.square)
_define("reciprocal", 1, np.reciprocal, {"float": "1 / x"}, np.reciprocal)
_define("abs", 1, np.abs, {
    "float": Library("fabs", exact=True),
    "int": f"x < 0 ? {_NEGATED} : x",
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
    "int": f"y == 0 ? 0 : y == -1 ? {_NEGATED} : x / y - (x % y != 0 && (x < 0) != (y < 0))",
    "uint": "y == 0 ? 0 : x / y",
}, np.floor_divide)
_define("floormod", 2, operator.mod, {
    "float": _FLOORED_REMAINDER,
    "int": "y == 0 || y == -1 ? 0 : x % y + (x % y != 0 && (x < 0) != (y < 0) ? y : 0)",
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
    _define(_name, 2, getattr(operator, _name), {_ANY: Operator(_symbol)}, _ufunc, result=bool_)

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
_define("from_end", 2, lambda x, y: x + y if x < 0 else x,
        {"int": "x < 0 ? ($T)(($U)x + ($U)y) : x"})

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
