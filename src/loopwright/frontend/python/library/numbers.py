"""Functions of numbers, and those of NumPy that apply to each element of an array."""

import inspect
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from loopwright.frontend.python.arrays import (
    ONE,
    arithmetic,
    as_tensor,
    as_value,
    bounded,
    elementwise,
    manageable,
    type_of,
)
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.faults import SourceTypeError
from loopwright.frontend.python.library.complex_numbers import by_parts, python_complex
from loopwright.frontend.python.library.registry import (
    YES,
    ZERO,
    bound,
    dtype_of,
    lowers,
)
from loopwright.frontend.python.library.results import delivered
from loopwright.frontend.python.python_errors import (
    check_operator,
    check_whole_part,
    checked_function,
)
from loopwright.frontend.python.scalars import (
    call,
    common_type,
    convert,
    each,
    either,
    limits,
    literal,
    merge,
    operate,
    real_function,
    real_number,
    select,
    truth,
    ufunc,
    wrapped,
)
from loopwright.frontend.python.values import (
    NONE,
    Either,
    Function,
    Masked,
    Number,
    Scalar,
    Static,
    Tensor,
    Value,
    as_number,
    axes,
    leaves,
)
from loopwright.ir.affine import TRUE, choose
from loopwright.ir.errors import SourceError, Unfit
from loopwright.ir.expr import Call, Const, Holds, Index
from loopwright.ir.intrinsics import Intrinsic, for_callable
from loopwright.ir.types import DType, bool_, c128, f16, f32, f64, i64

# Up to here, powers of ten are exact.
_MOST_DECIMALS = 22
_SHORT_CUTS = {-1.0: "reciprocal", 0.5: "sqrt", 2.0: "square"}


def is_scalar_function(callee: object) -> bool:
    is_cast = isinstance(callee, type) and issubclass(callee, np.generic)
    return is_cast or isinstance(callee, DType) or for_callable(callee) is not None


def scalar_function(b: Builder, callee: object) -> Function | None:
    """A cast, or a function of the intrinsic registry."""
    if isinstance(callee, DType):
        return bound(b, cast, callee)
    if isinstance(callee, type) and issubclass(callee, np.generic):
        return bound(b, _numpy_scalar, dtype_of(Static(callee)))
    if (entry := for_callable(callee)) is None:
        return None
    if entry.signature is not None:
        return bound(b, _users_intrinsic, entry)
    return bound(b, _math if getattr(callee, "__module__", "") == "math" else _ufunc, entry)


def _count(b: Builder, entry: Intrinsic, operands: tuple[Value, ...]) -> None:
    if len(operands) != entry.arity:
        raise SourceError(f"{b.subject} needs {entry.arity} arguments, not {len(operands)}")


def _math(b: Builder, entry: Intrinsic, *operands: Value) -> Value:
    if entry.name == "log" and len(operands) == 2:
        return operate("div", *(as_number(_math(b, entry, each)) for each in operands))
    _count(b, entry, operands)
    numbers = [*map(as_number, operands)]
    return checked_function(b, real_function(entry.name, *numbers), numbers)


def _ufunc(
    b: Builder, entry: Intrinsic, *operands: Value, out: Value = NONE, where: Value = YES
) -> Value:
    if len(operands) == entry.arity + 1 and out == NONE:
        operands, out = operands[:-1], operands[-1]
    _count(b, entry, operands)
    if entry.name == "pow":
        return delivered(b, _numpy_power(b, partial(ufunc, "pow"), *operands), out, where)
    return delivered(b, arithmetic(b, partial(ufunc, entry.name), *operands), out, where)


def _users_intrinsic(b: Builder, entry: Intrinsic, *operands: Value, **named: Value) -> Value:
    assert entry.signature is not None and entry.result is not None
    try:
        operands = inspect.signature(entry.reference).bind(*operands, **named).args
    except TypeError as error:
        raise SourceError(f"{b.subject}: {error}") from None
    pairs = zip(operands, entry.signature, strict=True)
    args = tuple(_cast(dtype, as_number(operand)).expr for operand, dtype in pairs)
    return Scalar(Call(entry.name, args, entry.result))


def ufunc_method(b: Builder, function: np.ufunc, name: str) -> Function | None:
    entry = for_callable(function)
    return bound(b, outer_product, entry.name) if name == "outer" and entry else None


def outer_product(b: Builder, op: str, left: Value, right: Value) -> Value:
    first, second = as_tensor(b, left), as_tensor(b, right)
    wide = first.mapped((*first.shape, *[ONE] * second.ndim), axes(first.ndim))
    return elementwise(b, partial(ufunc, op), as_value(wide), as_value(second))


# Casts


def _cast(dtype: DType, number: Number) -> Scalar:
    return Scalar(merge(number, lambda case: wrapped(case, dtype)))


def cast(b: Builder, dtype: DType, value: Value) -> Value:
    return elementwise(b, partial(_cast, dtype), value)


def _numpy_scalar(b: Builder, dtype: DType, value: Value = ZERO, imag: Value = NONE, /) -> Value:
    if imag != NONE:
        if not dtype.is_complex:
            raise SourceTypeError(f"{b.subject} takes one argument")
        value = python_complex(b, value, imag)
    if isinstance(value, Tensor):
        return as_tensor(b, value, dtype)  # like `np.asarray`, it may be the same array
    return arithmetic(b, lambda number: Scalar(convert(number, dtype)), value)


@lowers(int)
def _int(b: Builder, value: Value) -> Value:
    match real_number("int", as_number(value)):
        case Scalar(Const(constant)) if not isinstance(constant, float) or math.isfinite(constant):
            return literal(int(constant))
    check_whole_part(b, as_number(value))
    return Scalar(_cast(i64, as_number(value)).expr, weak=True)


@lowers(float)
def _float(b: Builder, value: Value) -> Value:
    if isinstance(value, Static) and isinstance(value.value, str):
        try:
            return literal(float(value.value))
        except ValueError as error:
            raise SourceError(str(error)) from None
    return Scalar(convert(real_number("float", as_number(value)), f64), weak=True)


@lowers(bool)
def _bool(b: Builder, value: Value) -> Value:
    return Scalar(truth(as_number(value)), weak=True)


@lowers(method="item")
def _item(b: Builder, value: Value) -> Value:
    def python(case: Scalar) -> Scalar:
        dtype = {"float": f64, "complex": c128, "bool": bool_}.get(case.dtype.kind, i64)
        return Scalar(wrapped(case, dtype), weak=True)

    return each(python, as_number(value))


def _rounding(op: str) -> Callable[[Builder, Value], Value]:
    def whole(case: Scalar) -> Scalar:
        case = real_function(op, case) if case.dtype.is_inexact else case
        return Scalar(wrapped(case, i64), weak=True)

    def lowering(b: Builder, value: Value, /) -> Value:
        result = each(whole, as_number(value))
        check_whole_part(b, as_number(value))
        return result

    return lowering


for _function, _op in ((math.floor, "floor"), (math.ceil, "ceil"), (math.trunc, "trunc")):
    lowers(_function)(_rounding(_op))


@lowers(round)
def _python_round(b: Builder, number: Value, ndigits: Value = NONE) -> Value:
    if ndigits == NONE:
        return _rounding("rint")(b, number)
    if any(case.weak for case in leaves(as_number(number))):
        raise SourceError(f"{b.subject} is not supported for Python's own numbers; use np.round")
    return _round(b, real_number("round", as_number(number)), ndigits)


@lowers(np.round, np.around, method="round")
def _round(b: Builder, a: Value, decimals: Value = ZERO) -> Value:
    digits = b.constant(decimals, "the number of decimals")

    def nearest(case: Scalar) -> Number:
        if case.dtype.is_integer and digits >= 0:
            return Scalar(case.expr)
        if not digits:
            return ufunc("rint", case)
        if not case.dtype.is_float or abs(digits) > _MOST_DECIMALS:
            raise SourceError(f"rounding {case.dtype} to {digits} decimals is not supported")
        there, back = ("mul", "div") if digits > 0 else ("div", "mul")
        scale = literal(10.0 ** abs(digits))
        return ufunc(back, ufunc("rint", ufunc(there, case, scale)), scale)

    return elementwise(b, partial(each, partial(by_parts, nearest)), a)


@lowers(np.nan_to_num)
def _nan_to_num(
    b: Builder, x: Value, *, nan: Value = ZERO, posinf: Value = NONE, neginf: Value = NONE
) -> Value:
    def finite(case: Scalar) -> Scalar:
        dtype, result = case.dtype, case.expr
        if not np.issubdtype(dtype.numpy, np.floating):
            return Scalar(result)
        most = float(np.finfo(dtype.numpy).max)
        for test, given, usual in (
            (ufunc("isnan", case), nan, 0.0),
            (ufunc("eq", case, literal(math.inf)), posinf, most),
            (ufunc("eq", case, literal(-math.inf)), neginf, -most),
        ):
            instead = literal(usual) if given == NONE else as_number(given)
            result = select(truth(test), convert(instead, dtype), result)
        return Scalar(result)

    return elementwise(b, partial(each, partial(by_parts, finite)), x)


# Arithmetic


@lowers(abs)
def _abs(b: Builder, value: Value) -> Value:
    check_operator(b, "abs", value)
    return elementwise(b, partial(operate, "abs"), value)


@lowers(divmod)
def _divmod(b: Builder, left: Value, right: Value) -> Value:
    check_operator(b, "floordiv", left, right)
    return tuple(
        arithmetic(b, partial(operate, op), left, right) for op in ("floordiv", "floormod")
    )


def remainder(b: Builder, left: Value, right: Value) -> Value:
    """`left % right`. That is affine where `left` wraps round at most once, as in `(i + 1) % n`."""
    general = arithmetic(b, partial(operate, "floormod"), left, right)
    if not isinstance(general, Scalar) or general.dtype != i64:
        return general
    found = [b.sizes.affine(convert(as_number(each), i64)) for each in (left, right)]
    exact = [each[0] for each in found if each is not None and each[1] == TRUE]
    if len(exact) < 2 or exact[1].is_constant or exact[0].names.isdisjoint(b.scope.iterators):
        return general
    at, period = exact
    if not b.assumptions.assume((at >= -period) & (at < 2 * period), b.scope, simply=False):
        return general
    value = at if b.holds(at < period) else choose(at < period, at, at - period)
    value = value if b.holds(at >= 0) else choose(at < 0, at + period, value)
    return Scalar(Index(value), general.weak)


@lowers(pow)
def power(b: Builder, base: Value, exponent: Value, /) -> Value:
    """`base ** exponent`."""
    if isinstance(base, Tensor | Masked) and isinstance(exponent, Scalar) and exponent.adapts:
        inexact = (base.values if isinstance(base, Masked) else base).dtype.is_inexact
        # NumPy's arrays take these short cuts, whose types and rounding differ from `pow`'s.
        if exponent.expr == Const(2, i64):
            return elementwise(b, partial(ufunc, "square"), base)
        if exponent.expr == Const(-1, i64) and inexact:
            return elementwise(b, partial(ufunc, "reciprocal"), base)
        if _is_half(exponent) and inexact:
            return elementwise(b, partial(ufunc, "sqrt"), base)
    if isinstance(base, Tensor | Masked):
        return _numpy_power(b, partial(operate, "pow"), base, exponent, operator=True)
    if isinstance(base, Scalar | Either) and isinstance(exponent, Scalar):
        _rule_out_fraction(b, base, exponent)
    return _checked_power(b, partial(operate, "pow"), base, exponent)


def _checked_power(
    b: Builder, function: Callable[..., Number], base: Value, exponent: Value
) -> Value:
    result = arithmetic(b, function, base, exponent)
    is_pythons = isinstance(result, Scalar) and result.weak
    if (dtype := type_of(result)) and dtype.kind == "int" and not is_pythons:
        problem = "NumPy does not raise integers to a negative power, as in {}"
        b.require_of(exponent, 0, limits(i64)[1], ValueError, problem)
    return result


def _numpy_power(
    b: Builder,
    general: Callable[..., Number],
    base: Value,
    exponent: Value,
    *,
    operator: bool = False,
) -> Value:
    """NumPy looks at the value of an exponent that is one number, and takes short cuts."""
    if _is_half(exponent):
        return elementwise(b, _root, base, exponent)
    varies = isinstance(exponent, Scalar) and not isinstance(exponent.expr, Const)
    if not varies or b.assumptions.example is None:
        return _checked_power(b, general, base, exponent)

    def chosen(x: Scalar, y: Scalar) -> Number:
        result, dtype = general(x, y), common_type((x, y))
        halves = dtype == f16 and operator and y.adapts
        if x.dtype.is_complex and operator and y.adapts:
            cuts = {"int": (-1.0, 2.0), "float": (0.5,)}.get(y.dtype.kind, ())
        else:
            cuts = tuple(_SHORT_CUTS) * (y.dtype.is_float and (dtype in (f32, f64) or halves))
        if not cuts:
            return result
        element = convert(result, dtype)
        for value in cuts:
            cut = ufunc(_SHORT_CUTS[value], Scalar(convert(x, dtype)))
            element = select(truth(operate("eq", y, literal(value))), convert(cut, dtype), element)
        return Scalar(element)

    return bounded(b, _checked_power(b, partial(each, chosen), base, exponent))


def _is_half(value: Value) -> bool:
    return (
        isinstance(value, Scalar) and value.dtype.is_float and value.expr == Const(0.5, value.dtype)
    )


def _root(base: Number, half: Number) -> Number:
    """`np.power(base, 0.5)` is a square root, which differs from `pow` at `-0.0` and `-inf`."""

    def root(*pair: Scalar) -> Number:
        if (dtype := common_type(pair)) not in (f32, f64):
            return ufunc("pow", *pair)
        return ufunc("sqrt", Scalar(convert(pair[0], dtype)))

    return each(root, base, half)


def _rule_out_fraction(b: Builder, base: Number, exponent: Scalar) -> None:
    """Python's integers give a float for a negative exponent, which must not go unnoticed."""
    integers = [case for case in leaves(base) if case.weak and not case.dtype.is_inexact]
    if (
        not integers
        or not exponent.weak
        or exponent.dtype != i64
        or isinstance(exponent.expr, Const)
    ):
        return
    if (value := b.affine(exponent, from_data=True)) is None:
        raise SourceError(
            f"{b.subject} is an int or a float, as the data decide; make one operand a float, "
            "or use `<<`"
        )
    problem = "the exponent in {} is negative; make its base a float"
    if b.scope.certain and not b.is_dynamic(value):
        b.require(value >= 0, Unfit, problem)
    elif b.assumptions.example is None:
        b.require(value >= 0, ValueError, problem)
    elif not b.assumptions.assume(value >= 0, b.scope, simply=False):
        with b.only_if(Holds(value < 0)):
            b.fail(Unfit, problem)


def extreme(b: Builder, op: str, first: Number, second: Number) -> Number:
    """Python's `min` or `max`, which gives one of its operands, type and all."""
    if isinstance(first, Scalar) and isinstance(second, Scalar):
        plain = not first.copies and not second.copies
        if plain and (first.dtype, first.weak) == (second.dtype, second.weak):
            operands = (convert(number, first.dtype) for number in (first, second))
            return Scalar(call(op, *operands), first.weak)
    test = truth(operate("lt" if op == "min" else "gt", second, first))
    return manageable(b, either(test, second, first))


# Facts about types


def _static(function: Callable[..., object]) -> Callable[..., Value]:
    return lambda b, dtype, /: Static(function(dtype_of(dtype).numpy))


for _query in (np.finfo, np.iinfo, np.dtype):
    lowers(_query)(_static(_query))
