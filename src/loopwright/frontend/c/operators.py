"""C's literals, conversions and operators, on typed expressions."""

import codecs
import re
from collections.abc import Callable
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from loopwright.ir.complex import Part, part_of, with_real
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.expr import Call, Cast, Const, Expr, Select, logical_not
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.types import DType, bool_, complex_type, f32, f64, i32, i64, u64

# The integer type of a size, unsigned or not; None is for plain `char`.
Integers: TypeAlias = Callable[[str, bool | None], DType]

COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "div"}
_INTEGRAL = {"/": "truncdiv", "%": "truncmod", "&": "bitand", "|": "bitor", "^": "bitxor"}
_COMPLEX = {"+": "add", "-": "sub", "*": "c.mul", "/": "c.div", "==": "eq", "!=": "ne"}
_SHIFTS = {"<<": "shl", ">>": "shr"}
_INTEGER = re.compile(r"(0x[0-9a-f]+|0b[01]+|\d+)([ul]*)")


def limits(dtype: DType) -> tuple[int, int]:
    if dtype == bool_:
        return 0, 1
    half = 1 << (dtype.bits - 1)
    return (-half, half - 1) if dtype.kind == "int" else (0, 2 * half - 1)


def signed(value: int, dtype: DType) -> int:
    """The number nearest to zero that equals `value` modulo the type's range."""
    half = 1 << (dtype.bits - 1)
    return (value + half) % (2 * half) - half


def literal(text: str, integer: Integers, place: Place) -> Const:
    if text.endswith('"'):
        raise SourceError("a string is not supported in a region", place)
    if text.endswith("'"):
        return _character(text, integer, place)
    text = text.lower()
    if found := _INTEGER.fullmatch(text):
        digits, suffix = found.groups()
        value = int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
        signs = (True,) if "u" in suffix else (False,) if digits[0] != "0" else (False, True)
        sizes = ("int", "long", "long long")[suffix.count("l") :]
        for dtype in (integer(size, unsigned) for size in sizes for unsigned in signs):
            if value <= limits(dtype)[1]:
                return Const(value, dtype)
        raise SourceError(f"{text} is too large for its type", place)
    if text.endswith("l"):
        raise SourceError(f"{text} is a `long double`, which is not supported", place)
    digits = text.removesuffix("f")
    double = float.fromhex(digits) if digits.startswith("0x") else float(digits)
    if digits == text:
        return Const(double, f64)
    if not digits.startswith("0x") and np.isfinite(double) and double:
        # Rounding to a double first could land exactly between two floats. Rounding to odd cannot.
        excess = Fraction(digits) - Fraction(double)
        if excess and not np.float64(double).view(np.uint64) % 2:
            double = float(np.nextafter(double, np.inf if excess > 0 else 0))
    return Const(f32(double), f32)


def _character(text: str, integer: Integers, place: Place) -> Const:
    inside = text[1:-1].replace("\\?", "?").replace("\\e", "\\033")
    code = codecs.escape_decode(inside.encode())[0] if text[0] == "'" else b""
    if len(code) != 1 or "$u" in inside:
        raise SourceError(f"the wide or multi-character constant {text} is not supported", place)
    return Const(integer("char", None)(code[0]), i32)


def convert(value: Expr, dtype: DType) -> Expr:
    if value.dtype == dtype:
        return value
    if dtype == bool_:
        return truth(value)
    if value.dtype.is_complex and not dtype.is_complex:
        return convert(part_of(value, "real"), dtype)
    if isinstance(value, Const) and (dtype.is_inexact or not value.dtype.is_inexact):
        return Const(dtype(_scalar(value)), dtype)
    return Cast(value, dtype)


def truth(value: Expr) -> Expr:
    match value:
        case _ if value.dtype == bool_:
            return value
        case Cast(inner) if inner.dtype == bool_:
            return inner
    return call("ne", value, Const(0, value.dtype))


def promoted(value: Expr) -> Expr:
    return convert(value, i32) if value.dtype.bits < 32 else value


def balanced(left: Expr, right: Expr) -> tuple[Expr, Expr]:
    """Both after the usual arithmetic conversions."""
    common = _common_real_type(left, right)
    if left.dtype.is_complex or right.dtype.is_complex:
        common = complex_type(common)
    return convert(promoted(left), common), convert(promoted(right), common)


def _common_real_type(*values: Expr) -> DType:
    types = (promoted(value).dtype.real for value in values)
    return max(types, key=lambda t: (t.is_float, t.bits, t.kind == "uint"))


def call(op: str, *operands: Expr) -> Expr:
    """Constants are folded where no rounding is involved."""
    entry, dtype = INTRINSICS[op], operands[0].dtype
    constants = [_scalar(each) for each in operands if isinstance(each, Const)]
    if len(constants) == len(operands) and (not dtype.is_inexact or op == "neg"):
        return Const(entry(*constants), entry.result_type(dtype))
    return Call(op, operands, entry.result_type(dtype))


def unary(symbol: str, value: Expr, place: Place) -> Expr:
    if symbol == "!":
        test = truth(value)
        return Const(not test.value, bool_) if isinstance(test, Const) else logical_not(test)
    if symbol == "~" and value.dtype.is_complex:
        return call("complex.conj", value)
    if symbol == "~" and value.dtype.is_float:
        raise SourceError("`~` needs an integer", place)
    value = promoted(value)
    return value if symbol == "+" else call("neg" if symbol == "-" else "invert", value)


def binary(symbol: str, left: Expr, right: Expr, place: Place) -> Expr:
    if left.dtype.is_complex or right.dtype.is_complex:
        return _complex_binary(symbol, left, right, place)
    is_real = left.dtype.is_float or right.dtype.is_float
    if symbol in _SHIFTS and not is_real:
        left = promoted(left)
        return call(_SHIFTS[symbol], left, convert(right, left.dtype))
    op = (COMPARISONS | _ARITHMETIC | ({} if is_real else _INTEGRAL)).get(symbol)
    if op is None:
        raise SourceError(f"`{symbol}` needs integers", place)
    return call(op, *balanced(left, right))


def _complex_binary(symbol: str, left: Expr, right: Expr, place: Place) -> Expr:
    if symbol not in _COMPLEX:
        problem = "have no order" if symbol in COMPARISONS else "are not integers"
        raise SourceError(f"`{symbol}` does not take complex numbers, which {problem}", place)
    if symbol in _ARITHMETIC and left.dtype.is_complex != right.dtype.is_complex:
        real = _common_real_type(left, right)
        types = (complex_type(real) if each.dtype.is_complex else real for each in (left, right))
        if mixed := with_real(_ARITHMETIC[symbol], *map(convert, (left, right), types)):
            return mixed
    return call(_COMPLEX[symbol], *balanced(left, right))


def part(value: Expr, which: Part) -> Expr:
    """GNU C's `__real__` or `__imag__`, which take real numbers too."""
    if value.dtype.is_complex:
        return part_of(value, which)
    return value if which == "real" else Const(0, value.dtype)


def select(test: Expr, then: Expr, otherwise: Expr) -> Expr:
    """`test ? then : otherwise`, for arms of one type."""
    if isinstance(test, Const):
        return then if test.value else otherwise
    return extremum(test, then, otherwise) or Select(test, then, otherwise)


def extremum(test: Expr, then: Expr, otherwise: Expr) -> Expr | None:
    """The same as a minimum or maximum, if that is equal even for NaNs and signed zeros."""
    strict = ("lt", "gt") if then.dtype.is_float else ("lt", "gt", "le", "ge")
    if not isinstance(test, Call) or test.op not in strict:
        return None
    if test.args not in ((then, otherwise), (otherwise, then)):
        return None
    keeps_lesser = (test.op in ("lt", "le")) == (test.args[0] == then)
    return call("min" if keeps_lesser else "max", otherwise, then)


def elements(size: Expr, width: int) -> Expr | None:
    """How many elements of `width` bytes make up a size, if it is plainly a multiple of that."""
    match size:
        case Const(value) if size.dtype.is_integer and not value % width:
            return Const(int(value) // width, i64)
        case _ if width == 1:
            return convert(size, i64)
        case Cast(value, dtype) if value.dtype.kind == "int" and dtype.bits == 64:
            return elements(value, width)
        case Call("mul", args) if size.dtype.kind == "int" or size.dtype == u64:
            for own, other in (args[::-1], args):
                if (count := elements(own, width)) is not None:
                    rest = _as_signed(other)
                    return rest if count == Const(1, i64) else call("mul", rest, count)
    return None


def _as_signed(factor: Expr) -> Expr:
    """No object is so large that the sign of its 64-bit size matters."""
    match factor:
        case Cast(value, dtype) if dtype == u64 and value.dtype.is_integer:
            factor = value
    return convert(factor, i64)


def folded(expr: Expr) -> Expr:
    """The same operation, whose operands may have become constants."""
    match expr:
        case Call(op, args):
            return call(op, *args)
        case Cast(Const() as value, dtype):
            return convert(value, dtype)
        case Select(Const(test), then, otherwise):
            return then if test else otherwise
    return expr


def _scalar(constant: Const) -> object:
    return constant.dtype.numpy.type(constant.value)
