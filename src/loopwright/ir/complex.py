"""Expressions on complex numbers that both front ends make."""

from typing import Literal

from loopwright.ir.expr import Call, Cast, Const, Expr
from loopwright.ir.types import complex_type

Part = Literal["real", "imag"]
PARTS: tuple[Part, Part] = ("real", "imag")


def from_parts(real: Expr, imag: Expr) -> Expr:
    """`real + imag * i`, for two floats of one type."""
    dtype = complex_type(real.dtype)
    if isinstance(real, Const) and isinstance(imag, Const):
        return Const(complex(real.value, imag.value), dtype)
    return Call("complex.of", (real, imag), dtype)


def part_of(value: Expr, part: Part) -> Expr:
    match value:
        case Const(number, dtype):
            return Const(getattr(number, part), dtype.real)
        case Call("complex.of", (real, imag)) if isinstance(
            imag if part == "real" else real, Const
        ):
            return real if part == "real" else imag
    return Call(f"complex.{part}", (value,), value.dtype.real)


def as_part(expr: Expr) -> tuple[Expr, Part] | None:
    """The complex number that `expr` is a part of, and which."""
    match expr:
        case Call("complex.real" | "complex.imag" as op, (whole,)):
            return whole, "real" if op == "complex.real" else "imag"
    return None


def with_part(value: Expr, part: Part, new: Expr) -> Expr:
    """What a cell that holds `value` holds after a store to one of its parts."""
    if part == "real":
        return from_parts(new, part_of(value, "imag"))
    return from_parts(part_of(value, "real"), new)


def with_real(op: str, left: Expr, right: Expr) -> Expr | None:
    """C's `add`, `sub`, `mul` or `div` of a complex number and a real one of its parts' type.

    The real one has no imaginary zero that could change a sign or meet an infinity. This is None
    where it does become complex, as a dividend.
    """
    dtype = complex_type(left.dtype.real)
    number, real = (left, right) if left.dtype.is_complex else (right, left)
    if op == "mul" or (op == "div" and number is left):
        return Call(f"complex.{op}_by_real", (number, Cast(real, dtype)), dtype)
    if op not in ("add", "sub"):
        return None
    # These zeros leave the other imaginary part as it is, or just negate it.
    widened = from_parts(real, Const(0.0 if op == "sub" and number is left else -0.0, real.dtype))
    return Call(op, (number, widened) if number is left else (widened, number), dtype)
