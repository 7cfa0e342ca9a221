"""Loopwright's own functions. An explicit vector is an array with a constant number of lanes."""

from functools import partial

from loopwright.frontend.python import script
from loopwright.frontend.python.arrays import (
    arithmetic,
    as_tensor,
    as_value,
    broadcast,
    elementwise,
)
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.indexing import subscript
from loopwright.frontend.python.library.creation import full
from loopwright.frontend.python.library.numbers import cast
from loopwright.frontend.python.library.registry import YES, array_of, lowers
from loopwright.frontend.python.scalars import (
    call,
    common_type,
    convert,
    each,
    literal,
    operate,
    real_function,
    select,
    truth,
    ufunc,
)
from loopwright.frontend.python.stores import store_where
from loopwright.frontend.python.values import (
    NONE,
    Number,
    Scalar,
    Static,
    Tensor,
    Value,
    as_number,
    axis,
    describe,
    subscripts,
)
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Const, Index
from loopwright.ir.types import DType, bool_


def _dtype(value: Value) -> DType:
    if not isinstance(value, Static) or not script.is_dtype(value.value):
        raise SourceError(f"an element type is needed here, not {describe(value)}")
    try:
        return script.as_dtype(value.value)
    except TypeError:
        raise SourceError(f"{value.value!r} is not an element type") from None


@lowers(script.cast)
def _cast(b: Builder, value: Value, dtype: Value) -> Value:
    value, dtype = (dtype, value) if isinstance(value, Static) else (value, dtype)
    return cast(b, _dtype(dtype), value)


lowers(script.min_value)(lambda b, dtype: literal(script.min_value(_dtype(dtype))))
lowers(script.max_value)(lambda b, dtype: literal(script.max_value(_dtype(dtype))))
lowers(script.floordiv)(lambda _, a, b: arithmetic(_, partial(operate, "floordiv"), a, b))
lowers(script.floormod)(lambda _, a, b: arithmetic(_, partial(operate, "floormod"), a, b))
lowers(script.evaluate)(lambda b, value: NONE)


def _extreme(op: str, builder: Builder, a: Value, b: Value) -> Value:
    def pick(*pair: Scalar) -> Scalar:
        dtype = common_type(pair)
        return Scalar(call(op, *(convert(n, dtype) for n in pair)), all(n.adapts for n in pair))

    return elementwise(builder, partial(each, pick), a, b)


lowers(script.minimum)(partial(_extreme, "min"))
lowers(script.maximum)(partial(_extreme, "max"))


@lowers(script.rsqrt)
def _rsqrt(b: Builder, x: Value) -> Value:
    return elementwise(b, lambda n: operate("div", literal(1), ufunc("sqrt", n)), x)


@lowers(script.sigmoid)
def _sigmoid(b: Builder, x: Value) -> Value:
    def logistic(number: Number) -> Number:
        falling = ufunc("exp", operate("neg", number))
        return operate("div", literal(1), operate("add", literal(1), falling))

    return elementwise(b, logistic, x)


@lowers(script.erf)
def _erf(b: Builder, x: Value) -> Value:
    def error_function(case: Scalar) -> Scalar:
        dtype = as_tensor(b, ufunc("sin", case)).dtype
        return Scalar(convert(real_function("erf", case), dtype))

    return elementwise(b, partial(each, error_function), x)


@lowers(script.ramp)
def _ramp(b: Builder, base: Value, stride: Value, lanes: Value) -> Value:
    lane = Tensor((b.size(lanes, "the number of lanes"),), Index(axis(0)))
    steps = elementwise(b, partial(operate, "mul"), lane, as_number(stride))
    return elementwise(b, partial(operate, "add"), as_number(base), steps)


@lowers(script.broadcast)
def _broadcast(b: Builder, value: Value, lanes: Value) -> Value:
    return full(b, as_number(lanes), as_number(value))


def _lanes(
    b: Builder, array: Value, index: Value, predicate: Value, *others: Value, storing: bool
) -> tuple[Tensor, Tensor]:
    """The cells at `index` and the predicate, lane by lane. Only lanes that are on are checked."""
    tensor = array_of(b, array)
    if len(subscripts(index)) != tensor.ndim:
        raise SourceError(f"{b.subject} needs an index for each of the {tensor.ndim} dimensions")
    given = [as_tensor(b, part) for part in (predicate, *subscripts(index), *others)]
    mask, *indices = broadcast(b, given)[: 1 + tensor.ndim]
    test = b.sizes.test(truth(Scalar(mask.element)))
    with b.collect(b.under(test)) as code:
        cells = subscript(b, tensor, tuple(map(as_value, indices)), storing=storing)
    if code and mask.ndim and test != Const(True, bool_):
        raise SourceError(f"assign the array or the index in {b.subject} to a variable first")
    b.branch(test, code)
    if not isinstance(cells, Tensor):
        raise SourceError(f"the index in {b.subject} must be an integer")
    return cells, Tensor(mask.shape, test)


@lowers(script.load)
def _load(
    b: Builder, first: Value, second: Value, /, *rest: Value, predicate: Value = YES
) -> Value:
    dtype, args = (
        (first, (second, *rest)) if isinstance(first, Static) else (None, (first, second, *rest))
    )
    if len(args) not in (2, 3):
        raise SourceError("`load` takes an optional type, an array, an index and a predicate")
    cells, mask = _lanes(b, args[0], args[1], args[2] if args[2:] else predicate, storing=False)
    loaded = as_value(
        Tensor(mask.shape, select(mask.element, cells.element, Const(0, cells.dtype)))
    )
    return loaded if dtype is None else cast(b, _dtype(dtype), loaded)


@lowers(script.store)
def _store(b: Builder, array: Value, index: Value, value: Value, predicate: Value = YES) -> Value:
    stored = as_value(as_tensor(b, value))
    cells, mask = _lanes(b, array, index, predicate, stored, storing=True)
    store_where(b, cells, stored, None if predicate == YES else mask)
    return NONE
