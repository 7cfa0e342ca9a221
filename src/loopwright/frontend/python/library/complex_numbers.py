"""Making complex numbers and taking them apart, and the `cmath` module."""

import cmath
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from loopwright.frontend.python.arrays import as_tensor, elementwise, type_of
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.library.registry import NO, YES, ZERO, flag_of, lowers
from loopwright.frontend.python.library.results import delivered
from loopwright.frontend.python.scalars import (
    call,
    convert,
    each,
    literal,
    operate,
    positive,
    truth,
    ufunc,
    wrapped,
)
from loopwright.frontend.python.values import (
    NONE,
    Masked,
    Number,
    Scalar,
    Static,
    Tensor,
    Value,
    as_number,
)
from loopwright.ir.complex import Part, from_parts, part_of
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Const
from loopwright.ir.types import bool_, c128, f64, i8


@lowers(complex)
def python_complex(b: Builder, real: Value = ZERO, imag: Value = NONE) -> Value:
    if isinstance(real, Static) and isinstance(real.value, str) and imag == NONE:
        try:
            return literal(complex(real.value))
        except ValueError as error:
            raise SourceError(str(error)) from None
    if imag == NONE:
        return Scalar(convert(as_number(real), c128), weak=True)

    def made(first: Scalar, second: Scalar) -> Scalar:
        """`first + second * 1j`, with nothing added for a part that a real number lacks."""
        (a, b), (c, d) = (
            (convert(_part("real", x), f64), convert(_part("imag", x), f64))
            for x in (first, second)
        )
        a = call("sub", a, d) if second.dtype.is_complex else a
        c = call("add", c, b) if first.dtype.is_complex else c
        return Scalar(from_parts(a, c), weak=True)

    return each(made, as_number(real), as_number(imag))


def _part(part: Part, number: Scalar) -> Number:
    if number.dtype.is_complex:
        return Scalar(part_of(wrapped(number, number.dtype), part), bool(number.weak))
    return positive(number if part == "real" else Scalar(Const(0, number.dtype), number.weak))


def _part_of_any(part: Part, b: Builder, val: Value) -> Value:
    """The part of a complex array is a view of it, and so is the real part of any other."""
    if not isinstance(val, Tensor):
        return elementwise(b, partial(each, partial(_part, part)), val)
    if val.dtype.is_complex:
        return replace(val, element=part_of(val.element, part))
    return val if part == "real" else Tensor(val.shape, Const(0, val.dtype)).like(val)


lowers(np.real, attribute="real")(partial(_part_of_any, "real"))
lowers(np.imag, attribute="imag")(partial(_part_of_any, "imag"))


def by_parts(function: Callable[[Scalar], Number], number: Scalar) -> Number:
    """`function` of a real number, or of each part of a complex one."""
    if not number.dtype.is_complex:
        return function(number)
    real, imag = (function(Scalar(part_of(number.expr, part))) for part in ("real", "imag"))
    return Scalar(from_parts(*(convert(part, number.dtype.real) for part in (real, imag))))


def squared_modulus(number: Number) -> Number:
    def square(case: Scalar) -> Number:
        if not case.dtype.is_complex:
            return ufunc("square", case)
        return ufunc("add", *(ufunc("square", _part(part, case)) for part in ("real", "imag")))

    return each(square, number)


def _conjugate_of(number: Scalar) -> Number:
    if not number.dtype.is_complex:
        return positive(number)
    return Scalar(call("complex.conj", wrapped(number, number.dtype)), bool(number.weak))


@lowers(method="conj")
@lowers(method="conjugate")
def conjugate(b: Builder, a: Value) -> Value:
    """The method of a real array gives that very array."""
    if isinstance(a, Tensor | Masked) and not (type_of(a) or f64).is_complex:
        return a
    return elementwise(b, partial(each, _conjugate_of), a)


@lowers(np.conj)
def _conj(b: Builder, x: Value, /, out: Value = NONE, *, where: Value = YES) -> Value:
    def of(case: Scalar) -> Number:
        return _conjugate_of(Scalar(wrapped(case, i8 if case.dtype == bool_ else case.dtype)))

    return delivered(b, elementwise(b, partial(each, of), x), out, where)


@lowers(np.angle)
def _angle(b: Builder, z: Value, deg: Value = NO) -> Value:
    in_degrees = flag_of(b, deg, "`deg`")

    def of(case: Scalar) -> Number:
        case = Scalar(wrapped(case, case.dtype))
        if case.dtype.is_complex:
            angle: Number = Scalar(call("complex.arg", case.expr))
        else:
            angle = ufunc("atan2", ZERO, case)
        return ufunc("mul", angle, literal(180 / math.pi)) if in_degrees else angle

    return elementwise(b, partial(each, of), z)


def _has_imaginary_part(op: str, b: Builder, x: Value) -> Value:
    return elementwise(b, partial(each, lambda case: ufunc(op, _part("imag", case), ZERO)), x)


lowers(np.iscomplex)(partial(_has_imaginary_part, "ne"))
lowers(np.isreal)(partial(_has_imaginary_part, "eq"))
lowers(np.iscomplexobj)(lambda b, x: literal(as_tensor(b, x).dtype.is_complex))
lowers(np.isrealobj)(lambda b, x: literal(not as_tensor(b, x).dtype.is_complex))


# cmath


def _cmath(op: str, b: Builder, z: Value, /) -> Scalar:
    return Scalar(call(op, convert(as_number(z), c128)), weak=True)


for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    lowers(getattr(cmath, _name))(partial(_cmath, f"complex.{_name}"))
    lowers(getattr(cmath, f"a{_name}"))(partial(_cmath, f"complex.a{_name}"))
lowers(cmath.exp)(partial(_cmath, "complex.exp"))
lowers(cmath.sqrt)(partial(_cmath, "cmath.sqrt"))
lowers(cmath.phase)(partial(_cmath, "complex.arg"))
lowers(cmath.polar)(lambda b, z, /: (_cmath("complex.abs", b, z), _cmath("complex.arg", b, z)))


@lowers(cmath.log)
def _log(b: Builder, z: Value, base: Value = NONE, /) -> Value:
    natural = _cmath("cmath.log", b, z)
    return natural if base == NONE else operate("div", natural, _cmath("cmath.log", b, base))


@lowers(cmath.log10)
def _log10(b: Builder, z: Value, /) -> Value:
    natural = _cmath("cmath.log", b, z).expr
    return Scalar(call("complex.div_by_real", natural, Const(math.log(10), c128)), weak=True)


@lowers(cmath.rect)
def _rect(b: Builder, r: Value, phi: Value, /) -> Value:
    polar = (convert(as_number(each), f64) for each in (r, phi))
    return Scalar(call("cmath.rect", *polar), weak=True)


def _classified(op: str, b: Builder, z: Value, /) -> Value:
    return Scalar(truth(ufunc(op, Scalar(convert(as_number(z), c128)))), weak=True)


for _name in ("isnan", "isinf", "isfinite"):
    lowers(getattr(cmath, _name))(partial(_classified, _name))
