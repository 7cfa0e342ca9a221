"""Literals, conversions and intrinsics as C, free of undefined behaviour."""

import math
import re
from collections.abc import Sequence

import numpy as np

from loopwright.emit.dialect import Dialect
from loopwright.emit.text import PRIMARY, UNARY, Text, called, converted, infix, prefix
from loopwright.ir.expr import Const
from loopwright.ir.intrinsics import INTRINSICS, Formula, Library, Operator
from loopwright.ir.intrinsics.truncation import TRUNCATED
from loopwright.ir.types import (
    DType,
    bool_,
    c64,
    c128,
    f8,
    f16,
    f32,
    f64,
    i32,
    i64,
    u32,
    u64,
    unsigned,
)

_SUFFIXES = {u32: "u", i64: "LL", u64: "ULL"}

# Out of range, C's conversion is undefined. These give what NumPy does on x86-64.
_TRUNCATIONS = {
    i32: Formula("@fabs(x) < 0x1p31f ? (int)x : -0x7fffffff - 1"),
    i64: Formula(TRUNCATED),
    u64: Formula(
        "x >= 0x1p64f ? 0 : x >= 0x1p63f ? (unsigned long long)x"
        " : x >= -0x1p63f ? (unsigned long long)(long long)x : 1ULL << 63"
    ),
}

# float8_e4m3fn: a sign, 4 bits of exponent biased by 7, and 3 of fraction; NaN but no infinity.
_FROM_F8 = Formula(
    "x & 0x80 ? -size : size",
    (
        "int exponent = x >> 3 & 15, fraction = x & 7;",
        "float size = (float)(exponent ? (8 + fraction) << (exponent - 1) : fraction) * 0x1p-9f;",
        'if ((x & 0x7f) == 0x7f) size = __builtin_nanf("");',
    ),
)
_TO_F8 = Formula(
    "(word >> 56 & 0x80) | (size < 0x1p-6 ? (int)rint(size * 0x1p9) : size <= 464 ? code : 0x7f)",
    (
        "unsigned long long word = 0;",
        "__builtin_memcpy(&word, &x, sizeof word);",
        "double size = fabs(x);",
        "/* Round to nearest, ties to even; a carry moves into the exponent. */",
        "unsigned long long kept = ((word << 1 >> 1) + (1ULL << 48) - 1 + (word >> 49 & 1)) >> 49;",
        "int code = (int)kept - ((1023 - 7) << 3);",
    ),
)

# gcc 12's vectoriser drops the rounding of `(double)(float)x`. Adding a zero keeps it, exactly.
_NARROWED = Formula("y + __builtin_copysignf(0.0f, y)", ("float y = (float)x;",), ("x",))
_NARROWED_PARTS = Formula(
    "__builtin_complex(a + __builtin_copysignf(0.0f, a), b + __builtin_copysignf(0.0f, b))",
    ("float a = (float)__real__ x, b = (float)__imag__ x;",),
)


class Values:
    """Where `from_c`, what the source left undefined may stay so, and reads as it did there."""

    def __init__(self, dialect: Dialect, from_c: bool, widens: bool) -> None:
        """`widens` says that the program converts f32 to f64 somewhere, if only as parts."""
        self._dialect = dialect
        self._from_c = from_c
        self._widens = widens

    def literal(self, constant: Const) -> Text:
        dtype = constant.dtype
        if dtype.is_complex:
            parts = (Const(part, dtype.real) for part in (constant.value.real, constant.value.imag))
            return called("__builtin_complex", *map(self.literal, parts))
        if dtype == f8:
            return Text(hex(f8(constant.value).view(np.uint8)))
        if dtype == f16:
            return converted("_Float16", self.literal(Const(float(f16(constant.value)), f32)))
        if dtype.is_float:
            return _real(dtype(constant.value), "f" * (dtype == f32))
        value = int(constant.value) % 2**dtype.bits
        if dtype.kind == "int" and value >> (dtype.bits - 1):
            value -= 2**dtype.bits
        suffix = _SUFFIXES.get(dtype, "")
        if value == -(2 ** (dtype.bits - 1)) and dtype.bits >= 32:
            return Text(f"({value + 1}{suffix} - 1)")
        return Text(f"{value}{suffix}", UNARY if value < 0 else PRIMARY)

    def cast(self, value: Text, source: DType, target: DType) -> Text:
        if source == target:
            return value
        if target.is_complex and not source.is_complex:
            return converted(self._dialect.type(target), self.cast(value, source, target.real))
        if source.is_complex and not (target.is_complex or target == bool_):
            real = self.call("complex.real", [value], source, wraps=False)
            return self.cast(real, source.real, target)
        if source == f8:
            wide = self._helper("from_f8", _FROM_F8, [value], [f8], f32)
            if not target.is_integer:
                return self.cast(wide, f32, target)
            # ml_dtypes gives 0 for what does not fit.
            limits = np.iinfo(target.numpy)
            fits = Formula(f"x >= {max(limits.min, -448)} && x <= {min(limits.max, 448)} ? x : 0")
            return self._helper(f"f8_as_{target}", fits, [wide], [f32], target)
        if target == f8:
            return self._helper("to_f8", _TO_F8, [self.cast(value, source, f64)], [f64], f8)
        if target == bool_:
            return infix(value, "!=", Text("0"))
        if f16 in (source, target) and not (source.is_float and target.is_float):
            return self.cast(self.cast(value, source, f32), f32, target)
        if source.is_float and target.is_integer and not self._from_c:
            through = i32 if target.bits < 32 else i64 if target == u32 else target
            title = f"{source}_to_{through}"
            whole = self._helper(title, _TRUNCATIONS[through], [value], [source], through)
            return self.cast(whole, through, target)
        if (source, target) == (f64, f32) and self._widens:
            return self._helper("narrowed", _NARROWED, [value], [f64], f32)
        if (source, target) == (c128, c64) and self._widens:
            return self._helper("narrowed_parts", _NARROWED_PARTS, [value], [c128], c64)
        return converted(self._dialect.type(target), value)

    def call(self, op: str, operands: Sequence[Text], dtype: DType, *, wraps: bool) -> Text:
        """Intrinsic `op` on operands of `dtype`. Signed overflow is undefined unless `wraps`."""
        entry = INTRINSICS[op]
        result = entry.result_type(dtype)
        match form := entry.c[dtype.kind]:
            case Library():
                return self._dialect.library(form, dtype, operands)
            case Operator(symbol) if self.is_plain(op, dtype, wraps=wraps):
                first, *rest = operands
                if symbol == "!" and dtype != bool_:
                    return infix(first, "==", Text("0"))
                return infix(first, symbol, *rest) if rest else prefix(symbol, first)
            case Operator(symbol):
                wrapped = f"($U)x {symbol} ($U)y" if entry.arity == 2 else f"{symbol}($U)x"
                form = Formula(wrapped)
        if entry.signature is not None:
            title = "user_" + op.encode("punycode").decode().rstrip("-").replace("-", "_")
            return self._helper(title, form, operands, entry.signature, result)
        return _called(self._dialect.intrinsic(op, form, dtype), operands)

    @staticmethod
    def is_plain(op: str, dtype: DType, *, wraps: bool) -> bool:
        """Whether C's own operator gives the value, in the right type."""
        form = INTRINSICS[op].c[dtype.kind]
        if not isinstance(form, Operator):
            return False
        if not dtype.is_integer or not (form.overflows or form.symbol == "~"):
            return True
        return dtype == unsigned(dtype) or (dtype.bits >= 32 and not (wraps and form.overflows))

    def _helper(
        self,
        title: str,
        form: Formula,
        operands: Sequence[Text],
        types: Sequence[DType],
        result: DType,
    ) -> Text:
        return _called(self._dialect.helper(title, form, types, result), operands)


def _called(helper: str, operands: Sequence[Text]) -> Text:
    # The parameter's type converts a literal, so that needs no suffix.
    return called(helper, *(re.sub(r"^(-?\d+)LL$", r"\1", operand.code) for operand in operands))


def _real(value: np.floating, suffix: str) -> Text:
    """The shortest decimal that reads back as `value`."""
    if math.isnan(value):
        size = f'__builtin_nan{suffix}("")'
    elif math.isinf(value):
        size = f"__builtin_inf{suffix}()"
    else:
        plain = value == 0 or 1e-4 <= abs(float(value)) < 1e16
        shortest = np.format_float_positional if plain else np.format_float_scientific
        size = shortest(abs(value), trim="0") + suffix
    return Text(f"-{size}", UNARY) if np.signbit(value) else Text(size)
