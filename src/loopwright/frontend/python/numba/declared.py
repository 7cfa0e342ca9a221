"""The conversions that a signature and `locals=` ask for, and those between kinds of functions."""

from collections.abc import Callable, Iterator, Sequence

from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.numba.conversions import Conversion, best_overload, conversion
from loopwright.frontend.python.numba.scalars import as_type, holding, python_type, typed_number
from loopwright.frontend.python.numba.signatures import DeclaredSignature, DeclaredType
from loopwright.frontend.python.scalars import limits, wrapped
from loopwright.frontend.python.values import (
    NONE,
    Either,
    GrowingList,
    Maybe,
    Scalar,
    Tensor,
    Value,
    describe,
    leaves,
    members,
)
from loopwright.ir.errors import SourceError
from loopwright.ir.types import ArrayType, DType, i64


def as_declared(b: Builder, value: Value, declared: DeclaredType) -> Value:
    if isinstance(value, Maybe):
        return Maybe((value[0], as_declared(b, value[1], declared)))
    if isinstance(value, tuple) and isinstance(declared, tuple) and len(value) == len(declared):
        return type(value)(as_declared(b, *pair) for pair in zip(value, declared, strict=True))
    if not isinstance(value, Scalar | Either) or not isinstance(declared, DType):
        return value
    number = typed_number(value)
    is_narrowed = number.dtype == i64 and declared.is_integer and declared != i64
    if is_narrowed and (whole := b.affine(number)) is not None and not whole.is_constant:
        low, high = limits(declared)
        if b.assume((whole >= low) & (whole <= min(high, 2**60))):
            return holding(number, declared)
    return as_type(number, declared)


def chosen_signature(
    signatures: Sequence[DeclaredSignature], arguments: tuple[Value, ...], name: str
) -> DeclaredSignature:
    rated = ((each, [*_conversions(arguments, each.parameters)]) for each in signatures)
    if (found := best_overload(rated)) is None:
        raise TypeError(f"no signature of {name}() takes {', '.join(map(describe, arguments))}")
    return found


def _conversions(value: Value, declared: DeclaredType) -> Iterator[Conversion]:
    match value, declared:
        case _ if declared is None or value == NONE:
            pass
        case Scalar() | Either(), DType():
            yield conversion(typed_number(value).dtype, declared)
        case Tensor(), ArrayType(dtype, extents) if (value.dtype, value.ndim) == (
            dtype,
            len(extents),
        ):
            pass
        case tuple(), tuple() if len(value) == len(declared):
            for pair in zip(value, declared, strict=True):
                yield from _conversions(*pair)
        case _:
            yield Conversion.IMPOSSIBLE


def require_one_type(b: Builder, argument: Value) -> None:
    """Called from CPython, Numba compiles a function for each type that it is given."""
    for number in members(argument):
        if isinstance(number, Either) and len({case.dtype for case in leaves(number)}) > 1:
            raise SourceError(
                f"the type of an argument in {b.subject} changes as the kernel runs, and Numba "
                "has a function for each; give it one type, as in `x = lw.f64(0)`"
            )


def for_python(result: Value) -> Value:
    """What CPython gets from a function that has Numba's types."""
    if any(isinstance(each, GrowingList) for each in members(result)):
        raise SourceError("a list that changes its length is only supported with Numba's types")
    return each_number(
        result, lambda number: Scalar(wrapped(number, python_type(number.dtype)), weak=True)
    )


def each_number(value: Value, change: Callable[[Scalar], Scalar]) -> Value:
    if isinstance(value, tuple):
        return type(value)(each_number(part, change) for part in value)
    return change(value) if isinstance(value, Scalar) else value
