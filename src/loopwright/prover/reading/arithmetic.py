"""C's conversions and operators. Integers stay affine for as long as that is exact."""

from __future__ import annotations

import math

from loopwright.frontend.c import operators
from loopwright.frontend.c.operators import limits
from loopwright.ir.affine import FALSE, TRUE, Affine, Condition, affine, choose
from loopwright.ir.expr import Cast, Const, Expr, Holds
from loopwright.ir.types import DTYPES, DType, bool_, i32, i64, u64
from loopwright.prover.reading.integers import Strided, magnitude, number
from loopwright.prover.reading.memory import MemoryReader
from loopwright.prover.reading.values import Truth, Value, Vector, Whole
from loopwright.prover.routine import Need


def whole(value: int, dtype: DType = i32) -> Whole:
    return Whole(number(value), dtype)


def overflow_is_undefined(dtype: DType) -> bool:
    return dtype.kind == "int" and dtype.bits >= 32


class ArithmeticReader(MemoryReader):
    def integer_type(self, size: str, unsigned: bool | None) -> DType:
        macros = self.source.macros
        if unsigned is None:
            unsigned = "__CHAR_UNSIGNED__" in macros
        width = macros.get(f"__SIZEOF_{size.upper().replace(' ', '_')}__", "1")
        shape = ("uint" if unsigned else "int", 8 * int(width))
        return next(each for each in DTYPES if (each.kind, each.bits) == shape)

    def is_small(self, value: Strided, dtype: DType) -> bool:
        """Whether it is far from the type's limit. A product is as large as its largest factor."""
        self.weighed |= value.names
        parts = (value.linear, *(each for factors, by in value.products for each in (*factors, by)))
        return max(magnitude(each, self.magnitudes) for each in parts) <= limits(dtype)[1]

    def exact(self, integer: Whole) -> Strided | None:
        """Its value. It is None for a product that may have wrapped."""
        value, dtype = integer.value, integer.dtype
        low, high = limits(dtype)
        if integer.is_exact:
            return value
        if value.constant is None and self.is_small(value, dtype):
            parts = (each for factors, by in value.products for each in (*factors, by))
            if low or (self.is_natural(value.linear) and all(map(self.is_natural, parts))):
                if dtype.bits >= 32 or not value.products:
                    return value
            elif not value.products:
                linear = value.linear
                return Strided(choose(linear >= 0, linear, linear + high + 1))
        if value.products:
            return None
        if value.constant is None and self.holds((value.linear >= low) & (value.linear <= high)):
            return value
        return Strided((value.linear - low) % (high - low + 1) + low)

    def affine_value(self, value: Value) -> Affine | None:
        value = self.as_whole(value) or value
        found = self.exact(value) if isinstance(value, Whole) else None
        return self.as_affine(found)

    def as_whole(self, value: Value) -> Whole | None:
        match value:
            case Truth(condition):
                return Whole(Strided(choose(condition, affine(1), affine(0))), i32)
            case Const(constant, dtype) if dtype.is_integer:
                return whole(constant, dtype)
        return value if isinstance(value, Whole) else None

    def data(self, value: Value) -> Expr:
        match value:
            case Truth(condition):
                return Holds(condition)
            case Whole(strided, dtype):
                if strided.constant is not None:
                    found = self.exact(value)
                    assert found is not None
                    return Const(found.constant, dtype)
                return operators.convert(self.as_data(strided), dtype)
        if not isinstance(value, Expr):
            raise self.refusal("a pointer or a vector is used as a number")
        return value

    def to_number(self, value: Value, dtype: DType) -> Whole | Truth | Expr:
        integer = self.as_whole(value)
        if dtype == bool_:
            test = self.test(value)
            return test if isinstance(test, Expr) else Truth(test)
        if integer is not None and integer.dtype == dtype:
            return integer
        if integer is not None and dtype.is_integer and dtype.bits <= integer.dtype.bits:
            return Whole(integer.value, dtype, is_exact=False)
        if integer is not None and (found := self.exact(integer)) is not None:
            if dtype.is_integer:
                return Whole(found, dtype, dtype.kind == "int" or integer.dtype.kind == "uint")
            if found.constant is None and integer.dtype != u64:
                return Cast(self.as_data(found), dtype)
        return _converted(self.data(value), dtype)

    def offset(self, value: Value) -> Strided | Expr:
        """As a subscript, in which 64 bits wrap as addresses do."""
        found = self.to_number(value, i64)
        return found.value if isinstance(found, Whole) else self.data(found)

    def test(self, value: Value) -> Condition | Expr:
        if isinstance(value, Truth):
            return value.condition
        if (known := self.affine_value(value)) is not None:
            return ~known.equals(0)
        test = operators.truth(self.data(value))
        if isinstance(test, Const):
            return TRUE if test.value else FALSE
        return test.condition if isinstance(test, Holds) else test

    def promoted(self, value: Value) -> Whole | Expr:
        found = self.as_whole(value) or self.data(value)
        wide = self.to_number(found, i32) if found.dtype.bits < 32 else found
        assert not isinstance(wide, Truth)
        return wide

    def balanced(self, left: Value, right: Value) -> tuple[Value, Value]:
        left, right = self.promoted(left), self.promoted(right)
        if left.dtype.is_complex or right.dtype.is_complex:
            raise self.refusal("complex arithmetic")
        common = max(left.dtype, right.dtype, key=lambda t: (t.is_float, t.bits, t.kind == "uint"))
        return self.to_number(left, common), self.to_number(right, common)

    def unary(self, symbol: str, value: Value) -> Value:
        if symbol == "!":
            test = self.test(value)
            return (
                operators.unary("!", test, self.place) if isinstance(test, Expr) else Truth(~test)
            )
        if isinstance(value, Vector):
            return Vector(operators.unary(symbol, value.value, self.place), value.lanes)
        found = self.promoted(value)
        if not isinstance(found, Whole):
            return operators.unary(symbol, found, self.place)
        if symbol == "+":
            return found
        minus = self.exact(found) if overflow_is_undefined(found.dtype) else found.value
        if minus is None:
            return operators.unary(symbol, self.data(found), self.place)
        return self._result(minus.scaled(-1) - number(symbol == "~"), found.dtype)

    def binary(self, symbol: str, left: Value, right: Value) -> Value:
        if isinstance(left, Vector) or isinstance(right, Vector):
            return self._on_vectors(symbol, left, right)
        if symbol in ("&", "|") and isinstance(left, Truth) and isinstance(right, Truth):
            one, other = left.condition, right.condition
            return Truth(one & other if symbol == "&" else one | other)
        if symbol in ("<<", ">>"):
            left, right = self.promoted(left), self.promoted(right)
        else:
            left, right = self.balanced(left, right)
        if isinstance(left, Whole) and isinstance(right, Whole):
            found = self._on_integers(symbol, left, right)
            if found is not None:
                return found
        return operators.binary(symbol, self.data(left), self.data(right), self.place)

    def _on_integers(self, symbol: str, left: Whole, right: Whole) -> Value:
        dtype, wraps = left.dtype, not overflow_is_undefined(left.dtype)
        is_modular = symbol in ("+", "-", "*")
        one, other = (e.value if is_modular and wraps else self.exact(e) for e in (left, right))
        if one is None or other is None:
            return None
        if is_modular:
            found = {"+": one.__add__, "-": one.__sub__}.get(symbol)
            value = found(other) if found else one.times(other, self.is_size)
            return self._result(value, dtype) if value else None
        if symbol in operators.COMPARISONS:
            gap = self.as_affine(one - other)
            return Truth(_compared(symbol, gap)) if gap else None
        if symbol in "&|^" and one.constant is not None:
            one, other = other, one
        if (by := other.constant) is None:
            return None
        if symbol == "<<" and 0 <= by < dtype.bits:
            return self._result(one.scaled(2**by), dtype)
        if (linear := self.as_affine(one)) is None:
            return None
        result = self._by_constant(symbol, linear, by, dtype)
        return Whole(Strided(result), dtype) if result else None

    def _by_constant(self, symbol: str, value: Affine, by: int, dtype: DType) -> Affine | None:
        clears = ~by % (1 << dtype.bits) + 1
        match symbol:
            case "/" | "%" if by > 0:
                parts = [(each // by if symbol == "/" else each % by) for each in (value, -value)]
                is_natural = dtype.kind == "uint" or self.is_natural(value)
                return parts[0] if is_natural else choose(value >= 0, parts[0], -parts[1])
            case ">>" if 0 <= by < dtype.bits:
                return value // (1 << by)
            case "&" | "|" | "^" if value.is_constant:
                bits = value.constant
                return affine(
                    bits & by if symbol == "&" else bits | by if symbol == "|" else bits ^ by
                )
            case "&" if by >= 0 and (by + 1).bit_count() == 1:
                return value % (by + 1)
            case "&" if clears.bit_count() == 1:
                return value // clears * clears
            case "^" if by == 1:
                return value + 1 - value % 2 * 2
        return None

    def _result(self, value: Strided, dtype: DType) -> Whole:
        if not overflow_is_undefined(dtype):
            return Whole(value, dtype, is_exact=False)
        if not self.is_small(value, dtype):
            low, high = limits(dtype)
            linear = value.linear
            fits = FALSE if value.products else (linear >= low) & (linear <= high)
            self.demand(Need.NO_OVERFLOW, fits, is_undefined=not value.products)
        return Whole(value, dtype)

    def _on_vectors(self, symbol: str, left: Value, right: Value) -> Vector:
        vector = left if isinstance(left, Vector) else right
        assert isinstance(vector, Vector)
        if symbol in operators.COMPARISONS:
            raise self.refusal("a comparison of vectors")
        dtype = vector.value.dtype
        one, other = (
            each.value if isinstance(each, Vector) else self.data(self.to_number(each, dtype))
            for each in (left, right)
        )
        if one.dtype != other.dtype:
            raise self.refusal("arithmetic on vectors of two types")
        return Vector(operators.binary(symbol, one, other, self.place), vector.lanes)

    def selected(self, test: Condition | Expr, then: Value, otherwise: Value) -> Value:
        """`test ? then : otherwise`, for numbers."""
        then, otherwise = self.balanced(then, otherwise)
        if not isinstance(test, Expr):
            if test in (TRUE, FALSE):
                return then if test == TRUE else otherwise
            if isinstance(found := self.either(test, then, otherwise), Whole):
                return found
            test = Holds(test)
        return operators.select(test, self.data(then), self.data(otherwise))


def _converted(value: Expr, dtype: DType) -> Expr:
    if isinstance(value, Const) and value.dtype.is_float and dtype.is_integer:
        low, high = limits(dtype)
        if math.isfinite(value.value) and low <= int(value.value) <= high:
            return Const(int(value.value), dtype)
    return operators.convert(value, dtype)


def _compared(symbol: str, gap: Affine) -> Condition:
    if symbol in ("==", "!="):
        return gap.equals(0) if symbol == "==" else ~gap.equals(0)
    return {"<": gap.__lt__, "<=": gap.__le__, ">": gap.__gt__, ">=": gap.__ge__}[symbol](0)
