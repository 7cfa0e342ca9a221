"""Products of vectors and matrices."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from loopwright.frontend.python.arrays import (
    ONE,
    as_tensor,
    as_value,
    common_shape,
    elementwise,
    equate,
    in_memory,
    materialise,
)
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.faults import SourceValueError
from loopwright.frontend.python.layouts import new_layout
from loopwright.frontend.python.library.complex_numbers import conjugate
from loopwright.frontend.python.library.folds import accurate_sum
from loopwright.frontend.python.library.layout import diagonal, flattened, permuted
from loopwright.frontend.python.library.numbers import outer_product
from loopwright.frontend.python.library.reductions import mean, total
from loopwright.frontend.python.library.registry import array_of, lowers, numpy_call
from loopwright.frontend.python.library.results import delivered
from loopwright.frontend.python.scalars import call, common_type, literal, ufunc
from loopwright.frontend.python.values import (
    NONE,
    Scalar,
    Static,
    Tensor,
    Value,
    axes,
    axis,
    describe,
    integer,
)
from loopwright.ir.affine import Affine, affine
from loopwright.ir.errors import SourceError, Unfit
from loopwright.ir.expr import Const
from loopwright.ir.types import c128, f16, f32, f64

_SMALL_SIDE, _MANY_CELLS = 4, 256


def _times(left: Scalar, right: Scalar) -> Scalar:
    return Scalar(call("mul", left.expr, right.expr))


def _summed(b: Builder, factors: Sequence[Tensor], over: Sequence[int]) -> Value:
    """The sum along the axes `over` of the product of `factors`, which are broadcast."""
    dtype = common_type([Scalar(factor.element) for factor in factors])
    working = [as_tensor(b, factor, f32 if dtype == f16 else dtype) for factor in factors]
    terms = elementwise(b, lambda *numbers: reduce(_times, numbers), *working)
    terms = as_tensor(b, terms)
    sums = _written_out(b, terms, over) or accurate_sum(b, terms, over, "product", blas=True)
    return as_value(as_tensor(b, sums, dtype))


def _written_out(b: Builder, terms: Tensor, over: Sequence[int]) -> Tensor | None:
    """A few terms for each of many cells are a formula, which joins the array code round it."""
    if b.assumptions.example is None or len(over) != 1 or not terms.dtype.is_inexact:
        return None
    (along,) = over
    length = b.assumptions.normal(terms.shape[along])
    shape = terms.shape[:along] + terms.shape[along + 1 :]
    is_short = length.is_constant and 0 < length.constant <= _SMALL_SIDE
    if not is_short or _cells(b, shape) < _MANY_CELLS:
        return None
    at = axes(len(shape))
    parts = (terms.at((*at[:along], affine(k), *at[along:])) for k in range(length.constant))
    formula = reduce(partial(call, "add"), (Const(0, terms.dtype), *parts))
    return materialise(b, Tensor(shape, formula), "product")


def _cells(b: Builder, shape: Sequence[Affine]) -> int:
    """In the call in hand, or else zero."""
    return math.prod(b.assumptions.typical(each) or 0 for each in shape)


def _fix_small_sides(b: Builder, sides: Sequence[Affine]) -> None:
    """A product of tiny matrices spends most of its time on its loops, unless they have constant
    lengths. Calls with other lengths are compiled anew."""
    if all(0 < (b.assumptions.typical(each) or 0) <= _SMALL_SIDE for each in sides):
        for each in sides:
            b.assumptions.pin(each)


@lowers(np.matmul)
def matmul(b: Builder, left: Value, right: Value, /, out: Value = NONE) -> Value:
    first, second = array_of(b, left), array_of(b, right)
    if b.scope.iterators:
        _fix_small_sides(b, [*first.shape[-2:], *second.shape[-2:]])
    small = min(first.shape[-2:], second.shape[-2:], key=lambda shape: _cells(b, shape))
    if max(_cells(b, each.shape) for each in (first, second)) >= _MANY_CELLS:
        _fix_small_sides(b, small)
    if b.fp == "fast" and first.ndim == second.ndim == 2:
        # BLAS would copy the whole matrix for the sake of one row or column.
        for side in first.shape[0], second.shape[1]:
            if b.assumptions.typical(side) is not None:
                b.decide(side.equals(1))
    inner = equate(b, first.shape[-1], second.shape[-min(2, second.ndim)])
    # The sum's loop comes before the last one, so that both matrices are read along their rows.
    rows = (ONE,) * (first.ndim > 1 and second.ndim > 1)
    columns = (ONE,) * (second.ndim > 1)
    wide = first.mapped((*first.shape[:-1], inner, *columns), axes(first.ndim))
    batch = second.ndim - 1 - len(columns)
    at = axes(second.ndim + len(rows))
    shape = (*second.shape[:batch], *rows, inner, *second.shape[batch + 1 :])
    tall = second.mapped(shape, (*at[:batch], *at[batch + len(rows) :]))
    summed = max(wide.ndim, tall.ndim) - 1 - len(columns)
    return delivered(b, _summed(b, (wide, tall), [summed]), out)


@lowers(np.dot, method="dot")
def _dot(b: Builder, left: Value, right: Value, /, out: Value = NONE) -> Value:
    first, second = as_tensor(b, left), as_tensor(b, right)
    if not first.ndim or not second.ndim:
        return delivered(b, outer_product(b, "mul", as_value(first), as_value(second)), out)
    if second.ndim > 2 and first.ndim > 1:
        raise SourceError(f"{b.subject} is not supported beyond two dimensions; use `@`")
    product = matmul(b, first, second)
    if isinstance(out, Tensor):
        # Unlike a ufunc, this neither converts nor broadcasts its result.
        result = as_tensor(b, product)
        if (out.dtype, out.ndim) != (result.dtype, result.ndim):
            raise SourceValueError(f"`out` in {b.subject} must be {describe(product)}")
        common_shape(b, (out, result))
    return delivered(b, product, out)


@lowers(np.inner)
def _inner(b: Builder, left: Value, right: Value, /) -> Value:
    second = array_of(b, right)
    order = [*range(second.ndim)]
    return _dot(b, left, permuted(second, order[:-2] + order[-2:][::-1]))


@lowers(np.vdot)
def _vdot(b: Builder, left: Value, right: Value, /) -> Value:
    return matmul(b, conjugate(b, flattened(b, left)), flattened(b, right))


@lowers(np.outer)
def _outer(b: Builder, left: Value, right: Value, /) -> Value:
    return outer_product(b, "mul", flattened(b, left), flattened(b, right))


@lowers(np.trace, method="trace")
def _trace(b: Builder, a: Value) -> Value:
    return total(b, diagonal(b, a))


@lowers(np.cov)
def _cov(b: Builder, m: Value, y: Value = NONE) -> Value:
    given = array_of(b, m if y == NONE else numpy_call(b, np.vstack, (m, y)))
    data = as_tensor(b, given, c128 if given.dtype.is_complex else f64)
    if data.ndim != 2:
        raise SourceError(f"{b.subject} is only supported for a matrix")
    # With one variable NumPy gives a number instead.
    b.require(~data.shape[0].equals(1), Unfit, "{} needs more than one variable")
    centre = mean(b, data, literal(1), keepdims=literal(True))
    centred = as_tensor(b, elementwise(b, partial(ufunc, "sub"), data, centre))
    # A product packs its columns faster from rows. Scripts for an `lw.kernel` rely on its layout.
    order = [0, 1] if b.assumptions.example is None else [1, 0]
    centred = permuted(in_memory(b, permuted(centred, order)), order)
    scale = ufunc("div", literal(1), integer(b.length(data.shape[1] - 1)))
    products = matmul(b, centred, conjugate(b, permuted(centred, [1, 0])))
    return elementwise(b, partial(ufunc, "mul"), products, scale)


@lowers(np.einsum)
def _einsum(b: Builder, subscripts: Value, /, *operands: Value) -> Value:
    text = subscripts.value if isinstance(subscripts, Static) else None
    if not isinstance(text, str) or not re.fullmatch(r"[a-zA-Z, ]+(->[a-zA-Z ]*)?", text):
        raise SourceError(
            "the subscripts of `np.einsum` must be a string of letters, without `...`"
        )
    given, arrow, wanted = text.replace(" ", "").partition("->")
    counts, terms = Counter(given.replace(",", "")), given.split(",")
    wanted = wanted if arrow else "".join(sorted(k for k, count in counts.items() if count == 1))
    tensors = [array_of(b, operand) for operand in operands]
    fitting = [*map(len, terms)] == [tensor.ndim for tensor in tensors]
    if not fitting or len(set(wanted)) < len(wanted) or not set(wanted) <= set(counts):
        raise SourceError(f"the subscripts in {b.subject} do not fit its operands")
    letters = [*wanted, *(letter for letter in counts if letter not in wanted)]
    if len(terms) == 1 and len(letters) == len(wanted):
        raise SourceError(f"{b.subject} only rearranges; use np.transpose or np.diagonal")
    factors = []
    for term, tensor in zip(terms, tensors, strict=True):
        lengths: dict[str, Affine] = {}
        for letter, length in zip(term, tensor.shape, strict=True):
            lengths[letter] = equate(b, lengths.get(letter, length), length)
        at = [axis(letters.index(letter)) for letter in term]
        factors.append(tensor.mapped([lengths.get(letter, ONE) for letter in letters], at))
    result = _summed(b, factors, range(len(wanted), len(letters)))
    if not isinstance(result, Tensor):
        return result
    loops = new_layout(len(letters), (factor.laid_out for factor in factors))
    return replace(result, layout=loops._replace(along=loops.along[: len(wanted)]))
