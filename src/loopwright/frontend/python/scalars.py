"""Arithmetic on numbers, with the types that Python and NumPy 2 give it."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from loopwright.frontend.python.complex_ops import numpy_op, python_op, refusal
from loopwright.frontend.python.faults import SourceOverflowError, SourceTypeError, SourceValueError
from loopwright.frontend.python.values import Either, Number, Scalar, leaves, weakness
from loopwright.ir.affine import FALSE, TRUE
from loopwright.ir.complex import part_of, with_real
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Call, Cast, Const, Expr, Holds, Select, operands, with_operands
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.intrinsics.complex_python import FOLLOWS_C
from loopwright.ir.types import DTYPES, DType, bool_, c128, f8, f16, f32, f64, i64, u64

COMPARISONS = frozenset(("lt", "le", "gt", "ge", "eq", "ne"))
_LOGICAL = frozenset(("not", "logical_and", "logical_or", "logical_xor"))
_BITWISE = frozenset(("bitand", "bitor", "bitxor"))
# Between Python's own integers these are exact at any size.
_EXACT: dict[str, Callable[..., Any]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "abs", "invert")},
    **{op: getattr(operator, op) for op in COMPARISONS},
    "floordiv": operator.floordiv,
    "floormod": operator.mod,
    "bitand": operator.and_,
    "bitor": operator.or_,
    "bitxor": operator.xor,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "pow": operator.pow,
}
_LARGEST_EXPONENT = 1024


@cache
def element_type(numpy: np.dtype[Any]) -> DType:
    for dtype in DTYPES:
        if numpy.name == "float8_e4m3fn" if dtype == f8 else numpy == dtype.numpy:
            return dtype
    raise SourceError(f"the element type {numpy} is not supported")


def limits(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    low = -(2 ** (dtype.bits - 1)) if dtype.kind == "int" else 0
    return low, low + 2**dtype.bits - 1


def literal(value: bool | int | float | complex | np.generic) -> Scalar:
    if isinstance(value, np.generic):
        return Scalar(Const(value.item(), element_type(value.dtype)))
    if isinstance(value, bool):
        return Scalar(Const(value, bool_), weak=True)
    dtype = i64 if isinstance(value, int) else f64 if isinstance(value, float) else c128
    return Scalar(Const(value, dtype), weakness(value))


@cache
def exact_types(constant: Const) -> frozenset[DType]:
    """The types that `constant` can be converted to and back from."""
    if not constant.dtype.is_inexact and not _in_range(constant.value, constant.dtype):
        return frozenset()
    return frozenset(
        dtype
        for dtype in DTYPES
        if dtype != f8
        and dtype.is_complex >= constant.dtype.is_complex
        and (there := _converted(constant, dtype)).value == constant.value
        and _converted(there, constant.dtype) == constant
    )


def _in_range(value: float, dtype: DType) -> bool:
    low, high = limits(dtype)
    return low <= value <= high


def _converted(constant: Const, dtype: DType) -> Const:
    value: Any = constant.value
    if constant.dtype.is_integer and not _in_range(value, constant.dtype):
        if value.bit_length() >= _LARGEST_EXPONENT:
            raise SourceError("an integer constant is too large for any element type")
        value = value % 2**64 if dtype.is_integer else float(value)
    else:
        value = constant.dtype(value)
    return Const(dtype(value).item(), dtype)


def recast(expr: Expr, dtype: DType) -> Expr:
    """`expr` as `dtype`, wrapping if it must."""
    if isinstance(expr, Const):
        return _converted(expr, dtype)
    if expr.dtype.is_complex and not (dtype.is_complex or dtype == bool_):
        expr = part_of(expr, "real")
    return expr if expr.dtype == dtype else Cast(expr, dtype)


def call(op: str, *args: Expr) -> Expr:
    """An intrinsic applied to operands of one type."""
    entry, dtype = INTRINSICS[op], args[0].dtype
    if dtype.is_float and dtype.bits < 32:
        op = f"lw.nextafter_{dtype}" if op == "nextafter" else op  # the step is the narrow type's
        result = call(op, *(recast(arg, f32) for arg in args))
        return result if entry.result else recast(result, dtype)
    if not entry.accepts(dtype):
        raise SourceError(
            refusal(op) if dtype.is_complex else f"`{op}` is not supported for {dtype}"
        )
    constants = [dtype(arg.value) for arg in args if isinstance(arg, Const)]
    if len(constants) == len(args):
        return Const(entry(*constants).item(), entry.result_type(dtype))
    return Call(op, args, entry.result_type(dtype))


def select(test: Expr, then: Expr, otherwise: Expr) -> Expr:
    match test:
        case _ if then == otherwise or test == Holds(TRUE):
            return then
        case Holds(condition) if condition == FALSE:
            return otherwise
        case Const(value):
            return then if value else otherwise
        case _ if test in (then, otherwise) and not isinstance(test, Holds):
            arms = (Const(True, bool_), otherwise) if then == test else (then, Const(False, bool_))
            return select(test, *arms)
        case _ if (then, otherwise) == (Const(True, bool_), Const(False, bool_)):
            return test
        case Call("lt" | "gt" as op, args) if args == (then, otherwise):
            return call("min" if op == "lt" else "max", otherwise, then)
    return _factored(test, then, otherwise) or Select(test, then, otherwise)


def _factored(test: Expr, then: Expr, otherwise: Expr) -> Expr | None:
    """`s + (x if test else y)` for `s + x if test else s + y`, so that a reduction shows."""
    first, second = operands(then), operands(otherwise)
    if not isinstance(then, Call | Cast) or [a.dtype for a in first] != [a.dtype for a in second]:
        return None
    if with_operands(then, second) != otherwise or sum(map(operator.ne, first, second)) > 1:
        return None
    return with_operands(then, tuple(map(partial(select, test), first, second)))


def either(test: Expr, then: Number, otherwise: Number) -> Number:
    if isinstance(test, Const) or test in (Holds(TRUE), Holds(FALSE)):
        return then if test in (Holds(TRUE), Const(True, bool_)) else otherwise
    then, otherwise = _given(then, test, True), _given(otherwise, test, False)
    if then == otherwise:
        return then
    if not isinstance(then, Scalar) or not isinstance(otherwise, Scalar):
        return Either(test, then, otherwise)
    if (then.dtype, then.weak) != (otherwise.dtype, otherwise.weak):
        return Either(test, then, otherwise)
    copied = dict.fromkeys(copy.dtype for copy in then.copies + otherwise.copies)
    copies = (select(test, wrapped(then, to), wrapped(otherwise, to)) for to in copied)
    expr = select(test, then.expr, otherwise.expr)
    fits = fitting(then) & fitting(otherwise)
    return Scalar(expr, then.weak, tuple(copies), fits, then.boxed or otherwise.boxed)


def fitting(scalar: Scalar) -> frozenset[DType]:
    return exact_types(scalar.expr) if isinstance(scalar.expr, Const) else scalar.fits


def _given(number: Number, test: Expr, outcome: bool) -> Number:
    if isinstance(number, Scalar):
        return number
    if number.test == test:
        return number.then if outcome else number.otherwise
    return Either(
        number.test, _given(number.then, test, outcome), _given(number.otherwise, test, outcome)
    )


def each(function: Callable[..., Number], *numbers: Number) -> Number:
    """`function` of scalars, applied to every combination of types that `numbers` can have."""
    test = next((number.test for number in numbers if isinstance(number, Either)), None)
    if test is None:
        return function(*numbers)
    then = each(function, *(_given(number, test, True) for number in numbers))
    return either(test, then, each(function, *(_given(n, test, False) for n in numbers)))


def merge(number: Number, part: Callable[[Scalar], Expr]) -> Expr:
    """One expression for `number`, given one of a common type for each of its cases."""
    if isinstance(number, Scalar):
        return part(number)
    return select(number.test, merge(number.then, part), merge(number.otherwise, part))


def merge_some(number: Number, part: Callable[[Scalar], Expr | None]) -> Expr | None:
    """Like `merge`, but it does not matter what comes of the cases for which `part` is None."""
    if isinstance(number, Scalar):
        return part(number)
    then, otherwise = merge_some(number.then, part), merge_some(number.otherwise, part)
    return select(number.test, then, otherwise) if then and otherwise else then or otherwise


def compact(number: Number) -> Number:
    """`number` with one case for each of its types."""

    def only(like: Scalar) -> tuple[Expr, Scalar]:
        def is_like(case: Scalar) -> bool:
            return (case.dtype, case.weak) == (like.dtype, like.weak)

        value = merge_some(
            number, lambda case: wrapped(case, case.dtype) if is_like(case) else None
        )
        assert value is not None
        return merge(number, lambda case: Const(is_like(case), bool_)), Scalar(value, like.weak)

    *others, last = map(only, {(case.dtype, case.weak): case for case in leaves(number)}.values())
    result: Number = last[1]
    for test, case in others:
        result = Either(test, case, result)
    return result


def wrapped(scalar: Scalar, dtype: DType) -> Expr:
    """`scalar` as `astype` converts it."""
    for copy in scalar.copies:
        if copy.dtype == dtype:
            return copy
    exact = (copy for copy in scalar.copies if copy.dtype in scalar.fits)
    return recast(next(exact, scalar.expr), dtype)


def convert(number: Number, dtype: DType) -> Expr:
    """`number` as NumPy converts it for an operation or a store."""

    def part(scalar: Scalar) -> Expr:
        match scalar:
            case Scalar(Const(int(value)), True) if dtype.is_integer and not _in_range(
                value, dtype
            ):
                # Among Python's own integers that is a limit of ours, and no error of NumPy's.
                error = SourceError if dtype == i64 else SourceOverflowError
                raise error(f"the integer {value} does not fit in {dtype}")
            case Scalar(weak=True) if scalar.dtype == c128 and dtype.kind not in (
                "complex",
                "bool",
            ):
                raise SourceTypeError(f"a complex number does not fit in {dtype}; use its `.real`")
        return wrapped(scalar, dtype)

    return merge(number, part)


def truth(number: Number) -> Expr:
    def part(scalar: Scalar) -> Expr:
        expr = wrapped(scalar, scalar.dtype)
        if expr.dtype == bool_ or isinstance(expr, Const):
            return recast(expr, bool_)
        return call("ne", expr, Const(0, expr.dtype))

    return merge(number, part)


def common_type(scalars: Sequence[Scalar]) -> DType:
    """What `np.result_type` gives."""
    python = {"bool": False, "int": 0, "float": 0.0, "complex": 0j}
    samples = [python[each.dtype.kind] if each.adapts else each.dtype.numpy for each in scalars]
    try:
        return element_type(np.result_type(*samples))
    except TypeError:
        raise SourceError(f"{_listed(scalars)} have no common type") from None


def holding_type(number: Number) -> DType:
    """One type for every value that `number` can have."""
    cases = list(leaves(number))
    for dtype in (case.dtype for case in sorted(cases, key=lambda case: bool(case.weak))):
        if all(case.dtype == dtype or dtype in fitting(case) for case in cases):
            return dtype
    return common_type([Scalar(case.expr) for case in cases])


def _listed(scalars: Sequence[Scalar]) -> str:
    return " and ".join(str(scalar.dtype) for scalar in scalars)


def operate(op: str, *numbers: Number) -> Number:
    """A Python operator, which is Python's own between weak numbers and NumPy's otherwise."""

    def apply(*scalars: Scalar) -> Scalar:
        in_loop, (first, *rest) = any(scalar.boxed for scalar in scalars), scalars
        # To a `complex` on its left, a `np.float64` is a `float`.
        claimed = first.weak and first.dtype == c128 and [s.dtype for s in rest] == [f64]
        if all(scalar.weak for scalar in scalars) or (claimed and not in_loop):
            return _python_operator(op, scalars)
        return _ufunc(op, scalars, in_loop=in_loop)

    return each(apply, *numbers)


def positive(number: Number) -> Number:
    """`+number`, which is a plain `int` for `True` and for an `IntEnum`."""

    def plain(case: Scalar) -> Number:
        if case.weak and case.dtype == bool_:
            return operate("add", literal(0), case)
        return replace(case, weak=bool(case.weak))

    return each(plain, number)


def ufunc(op: str, *numbers: Number) -> Number:
    """NumPy's function for the intrinsic `op`."""
    return each(lambda *scalars: _ufunc(op, scalars), *numbers)


def real_function(op: str, *numbers: Number) -> Scalar:
    """A function of the `math` module."""
    return Scalar(call(op, *(convert(real_number(op, n), f64) for n in numbers)), weak=True)


def real_number(op: str, number: Number) -> Number:
    """`number`, as the operand of something that has no meaning for a complex one."""
    if any(case.dtype.is_complex for case in leaves(number)):
        raise SourceTypeError(refusal(op))
    return number


def _python_operator(op: str, scalars: Sequence[Scalar]) -> Scalar:
    dtypes = {scalar.dtype for scalar in scalars}
    if c128 in dtypes:
        return Scalar(_python_complex(op, scalars), weak=True)
    if op in _BITWISE and dtypes == {bool_}:
        dtype = bool_
    elif f64 in dtypes or op == "div":
        dtype = f64
    else:
        dtype = i64
        values = [int(each.expr.value) for each in scalars if isinstance(each.expr, Const)]
        if len(values) == len(scalars) and (exact := _exactly(op, values)) is not None:
            return literal(exact)
        if op in COMPARISONS:
            return Scalar(_compare_integers(op, *scalars), weak=True)
        if op == "pow" and isinstance(power := scalars[1].expr, Const) and power.value < 0:
            dtype = f64
    return Scalar(_call_as(op, scalars, dtype), weak=True)


def _python_complex(op: str, scalars: Sequence[Scalar]) -> Expr:
    own = [convert(scalar, c128 if scalar.dtype == c128 else f64) for scalar in scalars]
    args = [recast(each, c128) for each in own]
    if FOLLOWS_C and op in ("add", "sub", "mul", "div") and own != args:
        return with_real(op, *own) or call("python.real_div", *args)
    return call(python_op(op, args), *args)


def _exactly(op: str, values: list[int]) -> int | None:
    if op in ("floordiv", "floormod") and values[1] == 0:
        return None
    if op in ("pow", "shl", "shr") and not 0 <= values[1] <= _LARGEST_EXPONENT:
        return None
    small = all(value.bit_length() <= _LARGEST_EXPONENT for value in values)
    return _EXACT[op](*values) if small else None


def _ufunc(op: str, scalars: Sequence[Scalar], *, in_loop: bool = True) -> Scalar:
    if op in COMPARISONS and all(scalar.dtype.is_integer for scalar in scalars):
        return Scalar(_compare_integers(op, *scalars))
    entry = INTRINSICS[op]
    function = next(each for each in entry.python if isinstance(each, np.ufunc))
    weak_types = {i64: int, f64: float, c128: complex}
    given = [weak_types.get(s.dtype, s.dtype.numpy) if s.adapts else s.dtype.numpy for s in scalars]
    try:
        *loop, _ = map(element_type, function.resolve_dtypes((*given, None)))
    except TypeError:
        raise SourceTypeError(
            f"`np.{function.__name__}` does not take {_listed(scalars)}"
        ) from None
    if loop[0].is_complex and op in _LOGICAL:
        return _ufunc(op, [Scalar(truth(scalar)) for scalar in scalars])
    if loop[0].is_complex:
        args = [convert(scalar, loop[0]) for scalar in scalars]
        return Scalar(call(numpy_op(op, args, in_loop=in_loop), *args))
    if not entry.accepts(loop[0]) and not loop[0].is_float:
        if op in ("floor", "ceil", "trunc"):
            return Scalar(convert(scalars[0], loop[0]))
        if entry.result == bool_:
            loop = [f64]
    if loop[0] == f16 and op in ("minimum", "maximum", "fmin", "fmax"):
        scalars = scalars[::-1]  # of two zeros, NumPy gives the first only in this type
    return Scalar(_call_as(op, scalars, loop[0]))


def _call_as(op: str, scalars: Sequence[Scalar], dtype: DType) -> Expr:
    args = [convert(scalar, dtype) for scalar in scalars]
    if op == "pow" and args[1] == Const(2, dtype):
        return call("square", args[0])
    if op == "pow" and isinstance(args[1], Const) and dtype.is_integer and args[1].value < 0:
        raise SourceValueError("NumPy does not raise integers to negative powers")
    return call(op, *args)


def _compare_integers(op: str, left: Scalar, right: Scalar) -> Expr:
    """NumPy compares integers of any two types by value."""
    for constant, other in ((left, right), (right, left)):
        if isinstance(constant.expr, Const) and other.dtype.is_integer:
            if _in_range(constant.expr.value, other.dtype):
                return call(op, wrapped(left, other.dtype), wrapped(right, other.dtype))
            sides = (s.expr.value if isinstance(s.expr, Const) else 0 for s in (left, right))
            return Const(_EXACT[op](*sides), bool_)
    dtype = common_type([Scalar(left.expr), Scalar(right.expr)])
    if dtype.is_integer or dtype == bool_:
        return call(op, convert(left, dtype), convert(right, dtype))
    signed = right if left.dtype == u64 else left
    negative = call("lt", wrapped(signed, signed.dtype), Const(0, signed.dtype))
    if_negative = _EXACT[op](0, -1) if signed is right else _EXACT[op](-1, 0)
    unsigned = call(op, wrapped(left, u64), wrapped(right, u64))
    return select(negative, Const(if_negative, bool_), unsigned)
