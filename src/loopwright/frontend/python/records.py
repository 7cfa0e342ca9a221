"""Named tuples, and results that are more than a number, an array or a tuple of those."""

import inspect
from functools import partial
from typing import Any

from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.growing import filled
from loopwright.frontend.python.numba.scalars import as_type, python_type
from loopwright.frontend.python.outside import Environment
from loopwright.frontend.python.values import (
    NONE,
    Function,
    GrowingList,
    List,
    Maybe,
    Record,
    Scalar,
    Static,
    Value,
    as_tuple,
    record_kind,
)
from loopwright.ir.errors import SourceError
from loopwright.ir.returned import Listed, NoneIf, Packed, Packing
from loopwright.ir.types import u64


def record_maker(outside: Environment, named: Any) -> Function | None:
    """None for a subclass that makes its instances in a way of its own."""
    maker = next(each for each in named.__mro__ if "__new__" in vars(each))
    is_usual = "_fields" in vars(maker) and named.__init__ is tuple.__init__
    return Function(partial(_record, outside, named)) if is_usual else None


def _record(outside: Environment, named: Any, /, *args: Value, **given: Value) -> Record:
    try:
        fields = inspect.signature(named).bind(*args, **given).arguments
    except TypeError as error:
        raise SourceError(f"{named.__name__}(): {error}") from None
    maker = outside.member(named, "__new__")
    return record_kind(named)(
        fields[name] if name in fields else outside.default(maker, name) for name in named._fields
    )


def field_of(record: Record, name: str) -> Value:
    if name not in (fields := record.named._fields):
        raise SourceError(f"`.{name}` of a {record.named.__name__} is not supported")
    return dict(zip(fields, record, strict=True))[name]


def unpacked(outside: Environment, b: Builder, result: Value) -> tuple[tuple[Value, ...], Packing]:
    """The program's results, and how to make `result` of them. Only `lw.jit` does that."""
    if result == NONE:
        return (), Packing()
    if b.assumptions.example is None:
        return (result,) if isinstance(result, Maybe) else as_tuple(result), Packing()
    values: list[Value] = []
    python_numbers = b.source.semantics.python_numbers

    def shape(value: Value) -> Packed | NoneIf | Listed | int | str | None:
        match value:
            case Maybe():
                for part in value:
                    shape(part)
                return NoneIf(len(values) - 2)
            case GrowingList():
                first = len(values)
                values.extend(filled(b, value))
                return Listed(tuple(range(first, len(values))) if value.has_tuples else first)
            case Static(None | str() as constant) if value is not result:
                return constant
            case Static(tuple() as captured):
                return Packed(
                    type(captured), tuple(map(shape, as_tuple(outside.as_sequence(value))))
                )
            case tuple():
                kind = (
                    value.named
                    if isinstance(value, Record)
                    else list
                    if isinstance(value, List)
                    else tuple
                )
                return Packed(kind, tuple(map(shape, value)))
            case Scalar() if python_numbers and value.dtype != u64:
                value = as_type(value, python_type(value.dtype))
        values.append(value)
        return len(values) - 1

    whole = shape(result)
    is_flat = whole == Packed(tuple, tuple(range(len(values))))
    packed = whole if isinstance(whole, Packed | NoneIf | Listed) and not is_flat else None
    return tuple(values), Packing(packed, python_numbers)
