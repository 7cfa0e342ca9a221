"""Sums, extremes and the like."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import takewhile

import numpy as np

from loopwright.frontend.python.arrays import (
    ONE,
    arithmetic,
    as_tensor,
    as_value,
    elementwise,
    fill,
    settle,
    type_of,
)
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.layouts import new_layout
from loopwright.frontend.python.library.complex_numbers import squared_modulus
from loopwright.frontend.python.library.folds import (
    accurate_sum,
    corrected,
    fold,
    name_of,
    rounding_error,
    start_of,
)
from loopwright.frontend.python.library.numbers import extreme
from loopwright.frontend.python.library.registry import (
    FUNCTIONS,
    NO,
    ZERO,
    array_of,
    axes_of,
    axis_of,
    bound,
    flag_of,
    lowers,
    optional_dtype,
)
from loopwright.frontend.python.scalars import (
    call,
    common_type,
    convert,
    each,
    literal,
    operate,
    recast,
    select,
    truth,
    ufunc,
)
from loopwright.frontend.python.values import (
    NONE,
    Either,
    Function,
    Masked,
    Number,
    Scalar,
    Tensor,
    Value,
    as_number,
    axes,
    integer,
)
from loopwright.ir.affine import Affine, affine
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Const, Expr, Holds, Index, logical_and, logical_not, logical_or
from loopwright.ir.types import DType, bool_, c128, f16, f32, f64, i64, u64

# The types whose rounding errors this interpreter's `sum` keeps.
_COMPENSATED = frozenset(
    dtype for one, dtype in ((1.0, f64), (1, i64), (True, bool_)) if sum((1e100, one, -1e100))
)


def with_axes(b: Builder, a: Value, result: Tensor, over: Sequence[int], keepdims: Value) -> Value:
    """`result`, which is `a` reduced along `over`."""
    if isinstance(a, Tensor):
        kept = iter(axes(result.ndim))
        at = [affine(0) if k in over else next(kept) for k in range(a.ndim)]
        result = replace(
            result, layout=new_layout(result.ndim, [a.laid_out.mapped(result.ndim, at)])
        )
    if not flag_of(b, keepdims, "`keepdims`"):
        return as_value(result)
    if isinstance(a, Masked):
        return result.mapped((ONE,), ())
    rank, lengths = result.ndim + len(over), iter(result.shape)
    shape = [ONE if k in over else next(lengths) for k in range(rank)]
    return as_value(result.mapped(shape, [at for k, at in enumerate(axes(rank)) if k not in over]))


def _operand(b: Builder, op: str, a: Value, along: Value, dtype: DType) -> tuple[Tensor, list[int]]:
    """What is reduced, and along which axes. Elements that a mask leaves out count for nothing."""
    if not isinstance(a, Masked) or op in ("minimum", "maximum"):
        tensor = as_tensor(b, a, dtype)
        return tensor, axes_of(b, along, tensor.ndim)
    axes_of(b, along, 1)
    element = select(a.mask.element, as_tensor(b, a.values, dtype).element, start_of(op, dtype))
    return Tensor(a.values.shape, element), [*range(a.values.ndim)]


def _type_of(b: Builder, a: Value) -> DType:
    return as_tensor(b, a.values if isinstance(a, Masked) else a).dtype


def _widened(dtype: DType) -> DType:
    return dtype if dtype.is_inexact else u64 if dtype.kind == "uint" else i64


def total(
    b: Builder, a: Value, axis: Value = NONE, dtype: Value = NONE, *, keepdims: Value = NO
) -> Value:
    tensor, over = _operand(b, "add", a, axis, optional_dtype(dtype) or _widened(_type_of(b, a)))
    return with_axes(b, a, accurate_sum(b, tensor, over, "sum"), over, keepdims)


@lowers(np.sum, method="sum")
def _sum(
    b: Builder, a: Value, axis: Value = NONE, dtype: Value = NONE, *, keepdims: Value = NO
) -> Value:
    """Under "strict" a sum of doubles has the bits of the loop that one would write for it."""
    tensor, over = _operand(b, "add", a, axis, optional_dtype(dtype) or _widened(_type_of(b, a)))
    if b.fp == "strict" and tensor.dtype.real == f64:
        return with_axes(b, a, fold(b, "add", tensor, over, "sum"), over, keepdims)
    return with_axes(b, a, accurate_sum(b, tensor, over, "sum"), over, keepdims)


@lowers(np.prod, method="prod")
def _prod(
    b: Builder, a: Value, axis: Value = NONE, dtype: Value = NONE, *, keepdims: Value = NO
) -> Value:
    tensor, over = _operand(b, "mul", a, axis, optional_dtype(dtype) or _widened(_type_of(b, a)))
    return with_axes(b, a, fold(b, "mul", tensor, over, "product"), over, keepdims)


def _require_elements(b: Builder, lengths: Sequence[Affine]) -> None:
    for length in lengths:
        b.require(length > 0, ValueError, "{} has no elements to choose from")


def reduced_by(op: str, b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = NO) -> Value:
    tensor, over = _operand(b, op, a, axis, _type_of(b, a))
    _require_elements(b, [tensor.shape[k] for k in over])
    return with_axes(b, a, fold(b, op, tensor, over, op), over, keepdims)


lowers(np.min, np.amin, method="min")(partial(reduced_by, "minimum"))
lowers(np.max, np.amax, method="max")(partial(reduced_by, "maximum"))


@lowers(np.ptp)
def _ptp(b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = NO) -> Value:
    tensor = array_of(b, a)
    ends = (reduced_by(op, b, tensor, axis, keepdims=keepdims) for op in ("maximum", "minimum"))
    return elementwise(b, partial(ufunc, "sub"), *ends)


def _logical(op: str, b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = NO) -> Value:
    tensor, over = _operand(b, op, _nonzero(b, a), axis, bool_)
    result = fold(b, op, tensor, over, "any" if op == "bitor" else "all")
    return with_axes(b, a, result, over, keepdims)


def _nonzero(b: Builder, a: Value) -> Value:
    return elementwise(b, lambda number: Scalar(truth(number)), a)


lowers(np.any, method="any")(partial(_logical, "bitor"))
lowers(np.all, method="all")(partial(_logical, "bitand"))


@lowers(np.count_nonzero)
def count_nonzero(b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = NO) -> Value:
    return total(b, _nonzero(b, a), axis, keepdims=keepdims)


def ufunc_reduce(b: Builder, function: np.ufunc) -> Function | None:
    same = {np.add: np.sum, np.multiply: np.prod, np.minimum: np.min, np.maximum: np.max}
    if function not in same:
        return None
    lowering = FUNCTIONS[id(same[function])]
    return bound(b, lambda b, array, axis=ZERO: lowering(b, array, axis))


def _count(b: Builder, a: Value, over: Sequence[int]) -> Number:
    if isinstance(a, Masked):
        return as_number(count_nonzero(b, a.mask))
    lengths: list[Number] = [integer(b.length(as_tensor(b, a).shape[k])) for k in over]
    return reduce(partial(operate, "mul"), lengths or [literal(1)])


def _divided(sums: Tensor, count: Number, dtype: DType) -> Tensor:
    """NumPy divides by the count as a 64-bit integer, and so in double precision."""
    wide = c128 if sums.dtype.is_complex else f64
    quotient = ufunc("div", Scalar(recast(sums.element, wide)), Scalar(convert(count, wide)))
    return Tensor(sums.shape, recast(convert(quotient, wide), dtype))


@lowers(np.mean, method="mean")
def mean(
    b: Builder, a: Value, axis: Value = NONE, dtype: Value = NONE, *, keepdims: Value = NO
) -> Value:
    own = _type_of(b, a)
    kind = optional_dtype(dtype) or (own if own.is_inexact else f64)
    tensor, over = _operand(b, "add", a, axis, f32 if kind == f16 else kind)
    sums = accurate_sum(b, tensor, over, "sum")
    return with_axes(b, a, _divided(sums, _count(b, a, over), kind), over, keepdims)


@lowers(np.var, method="var")
def _var(
    b: Builder,
    a: Value,
    axis: Value = NONE,
    dtype: Value = NONE,
    *,
    ddof: Value = ZERO,
    keepdims: Value = NO,
) -> Value:
    if (kind := optional_dtype(dtype)) and not kind.is_float:
        raise SourceError(f"{b.subject} is only supported with a real `dtype`")
    centre = mean(b, a, axis, dtype, keepdims=literal(not isinstance(a, Masked)))
    squares = elementwise(b, lambda x, m: squared_modulus(ufunc("sub", x, m)), a, centre)
    tensor, over = _operand(b, "add", squares, axis, kind or _type_of(b, squares))
    freedom = extreme(b, "max", operate("sub", _count(b, a, over), as_number(ddof)), literal(0))
    result = _divided(accurate_sum(b, tensor, over, "sum"), freedom, tensor.dtype)
    return with_axes(b, a, result, over, keepdims)


@lowers(np.std, method="std")
def _std(
    b: Builder,
    a: Value,
    axis: Value = NONE,
    dtype: Value = NONE,
    *,
    ddof: Value = ZERO,
    keepdims: Value = NO,
) -> Value:
    variance = _var(b, a, axis, dtype, ddof=ddof, keepdims=keepdims)
    return elementwise(b, partial(ufunc, "sqrt"), variance)


def _running(op: str, b: Builder, a: Value, axis: Value = NONE, dtype: Value = NONE) -> Value:
    tensor = as_tensor(b, array_of(b, a), optional_dtype(dtype) or _widened(_type_of(b, a)))
    if axis == NONE and tensor.ndim > 1:
        raise SourceError(f"{b.subject} needs an axis")
    along = 0 if axis == NONE else axis_of(b, axis, tensor.ndim)
    result = b.allocate("running", tensor.dtype, tensor.shape)
    with b.nest(tensor.shape, name_of(result)) as at:
        before = result.at([each - 1 if k == along else each for k, each in enumerate(at)])
        first, term = Holds(at[along] <= 0), tensor.at(at)
        with b.only_if(first):
            b.assign(result.at(at), term)
        with b.only_if(logical_not(first)):
            b.assign(result.at(at), call(op, before, term))
    return result.like(tensor)


lowers(np.cumsum, method="cumsum")(partial(_running, "add"))
lowers(np.cumprod, method="cumprod")(partial(_running, "mul"))


def _position(
    better: str, b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = NO
) -> Value:
    """Where the first extreme is. A NaN beats every number."""
    tensor = array_of(b, a)
    over = [*range(tensor.ndim)] if axis == NONE else [axis_of(b, axis, tensor.ndim)]
    _require_elements(b, [tensor.shape[k] for k in over])
    kept = [k for k in range(tensor.ndim) if k not in over]
    shape = tuple(tensor.shape[k] for k in kept)
    best, where = b.allocate("best", tensor.dtype, shape), b.allocate("position", i64, shape)
    start = [affine(0) if k in over else axes(len(kept))[kept.index(k)] for k in range(tensor.ndim)]
    fill(b, best, tensor.mapped(shape, start))
    fill(b, where, Tensor(shape, Const(0, i64)))
    with b.nest(tensor.shape, name_of(where)) as at:
        outer = [at[k] for k in kept]
        old, new = best.at(outer), tensor.at(at)
        wins = call(better, new, old)
        if tensor.dtype.is_float:
            wins = logical_or(
                wins, logical_and(call("isnan", new), logical_not(call("isnan", old)))
            )
        flat: Expr = Index(at[over[0]])
        for k in over[1:]:
            flat = call("add", call("mul", flat, Index(tensor.shape[k])), Index(at[k]))
        with b.only_if(wins):
            b.assign(where.at(outer), flat)
            b.assign(old, new)
    # Unlike other reductions, this is row-major whatever its operand is.
    return with_axes(b, tensor.like(), where, over, keepdims)


lowers(np.argmin, method="argmin")(partial(_position, "lt"))
lowers(np.argmax, method="argmax")(partial(_position, "gt"))


# Python's own


def _vector(b: Builder, value: Value) -> Tensor:
    value = as_tensor(b, value) if isinstance(value, Masked) else value
    if not isinstance(value, Tensor) or value.ndim != 1:
        raise SourceError(f"{b.subject} needs a tuple or a one-dimensional array")
    return value


def _python_extreme(op: str, b: Builder, first: Value, /, *rest: Value) -> Value:
    if rest or (isinstance(first, tuple) and first):
        numbers = (first, *rest) if rest or not isinstance(first, tuple) else first
        return reduce(partial(extreme, b, op), map(as_number, numbers))
    vector = _vector(b, first)
    _require_elements(b, vector.shape)
    return _in_turn(b, op, vector.at([affine(0)]), vector, op)


def _in_turn(b: Builder, op: str, start: Expr, vector: Tensor, name: str) -> Value:
    """Unlike NumPy, Python rounds to the type of the elements after each one."""
    result = b.allocate(name, vector.dtype, ())
    b.assign(result.element, start)
    with b.nest(vector.shape, name_of(result)) as at:
        b.assign(result.element, call(op, result.element, vector.at(at)))
    return as_value(result)


lowers(min)(partial(_python_extreme, "min"))
lowers(max)(partial(_python_extreme, "max"))


@lowers(sum)
def _python_sum(b: Builder, values: Value, /, start: Value = ZERO) -> Value:
    if isinstance(values, tuple):
        terms = start, *values
        if _COMPENSATED and any(isinstance(term, Either) for term in terms):
            return _sum_of_cases(b, terms)
        return _sum_of_items(b, *terms)
    vector = _vector(b, values)
    if not isinstance(start, Scalar):
        raise SourceError(f"the start of {b.subject} must be a number of one type")
    dtype = common_type((start, Scalar(vector.element)))
    return _in_turn(
        b, "add", as_tensor(b, start, dtype).element, as_tensor(b, vector, dtype), "sum"
    )


def _sum_of_cases(b: Builder, terms: tuple[Value, ...]) -> Value:
    """The types that the terms have as the kernel runs decide how they are added."""
    with b.aside():
        terms = tuple(settle(b, term) if isinstance(term, Either) else term for term in terms)
    count = sum(1 for _ in takewhile(lambda term: isinstance(term, Scalar | Either), terms))
    if not count:
        return _sum_of_items(b, *terms)
    numbers = map(as_number, terms[:count])
    leading: Value = each(lambda *cases: as_number(_sum_of_items(b, *cases)), *numbers)
    return reduce(partial(arithmetic, b, partial(operate, "add")), terms[count:], leading)


def _sum_of_items(b: Builder, so_far: Value, *rest: Value) -> Value:
    """From Python 3.12, the rounding errors of a leading run of its own numbers are added back."""
    add, items = partial(arithmetic, b, partial(operate, "add")), [*rest]
    while items and _is_pythons(so_far) and type_of(so_far) != f64:
        so_far = add(so_far, items.pop(0))
    run = [as_number(item) for item in takewhile(_is_pythons_real, items)]
    if _is_pythons(so_far) and len(run) > 1 and any(type_of(n) in _COMPENSATED for n in run):
        running = convert(as_number(so_far), f64)
        error: Expr = Const(0, f64)
        with b.aside():
            for number in run:
                running, term = b.remember(running), b.remember(convert(number, f64))
                if type_of(number) in _COMPENSATED:
                    error = b.remember(call("add", error, rounding_error(running, term)))
                running = call("add", running, term)
        so_far, items = Scalar(corrected(running, error), weak=True), items[len(run) :]
    return reduce(add, items, so_far)


def _is_pythons(value: Value) -> bool:
    return isinstance(value, Scalar) and value.adapts


def _is_pythons_real(value: Value) -> bool:
    return _is_pythons(value) and type_of(value) != c128


def _python_logical(op: str, b: Builder, values: Value, /) -> Value:
    vector = _vector(b, as_tensor(b, values))
    return Scalar(as_tensor(b, _logical(op, b, vector)).element, weak=True)


lowers(any)(partial(_python_logical, "bitor"))
lowers(all)(partial(_python_logical, "bitand"))
