"""Cholesky factors, and small linear systems by elimination with LAPACK's partial pivoting."""

import numpy as np

from loopwright.frontend.python.arrays import as_tensor, broadcast_to, equate, fill, materialise
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.faults import SourceTypeError
from loopwright.frontend.python.indexing import EVERYTHING, subscript
from loopwright.frontend.python.library.creation import eye
from loopwright.frontend.python.library.folds import fold
from loopwright.frontend.python.library.registry import ZERO, array_of, lowers
from loopwright.frontend.python.nests import cell_at, counted_loop
from loopwright.frontend.python.scalars import call, convert, select, ufunc
from loopwright.frontend.python.values import (
    NONE,
    Scalar,
    Static,
    Tensor,
    Value,
    axes,
    axis,
    integer,
)
from loopwright.ir.affine import Affine, affine
from loopwright.ir.complex import PARTS, part_of
from loopwright.ir.errors import SourceError, Unfit
from loopwright.ir.expr import Const, Expr, Holds, Index, logical_not
from loopwright.ir.types import c64, c128, f32, f64, i64

# Larger systems are left to LAPACK, whose blocks these loops are no match for.
MOST_UNKNOWNS = 64


@lowers(np.linalg.inv)
def _inv(b: Builder, a: Value) -> Value:
    matrix = array_of(b, a)
    return _solve(
        b, matrix, eye(b, integer(b.length(matrix.shape[-1])), dtype=Static(matrix.dtype))
    )


@lowers(np.linalg.solve)
def _solve(b: Builder, left: Value, right: Value, /) -> Value:
    """NumPy works in double precision whatever the operands are."""
    matrix, given = array_of(b, left), array_of(b, right)
    if matrix.ndim < max(given.ndim, 2):
        raise SourceError(
            f"{b.subject} needs a matrix, or a stack of them for a stacked right side"
        )
    types = matrix.dtype, given.dtype
    if narrow := [dtype for dtype in types if dtype.is_float and dtype.bits < 32]:
        raise SourceTypeError(f"{b.subject} does not take {narrow[0]}")
    working, single = (c128, c64) if any(dtype.is_complex for dtype in types) else (f64, f32)
    columns = given if given.ndim > 1 else as_tensor(b, subscript(b, given, (EVERYTHING, NONE)))
    n = equate(b, matrix.shape[-2], matrix.shape[-1], np.linalg.LinAlgError)
    n = equate(b, n, columns.shape[-2])
    b.require(n <= MOST_UNKNOWNS, Unfit, f"{{}} has more than {MOST_UNKNOWNS} unknowns")
    stack, shape = matrix.shape[:-2], (n, columns.shape[-1])
    solution = b.allocate("solution", working, (*stack, *shape))
    fill(b, solution, broadcast_to(b, as_tensor(b, columns, working), solution.shape))
    with b.nest(stack, "system") as at:
        factors = b.allocate("factors", working, (n, n))
        fill(b, factors, as_tensor(b, matrix.mapped((n, n), (*at, *axes(2))), working))
        _eliminate(b, factors, solution.mapped(shape, (*at, *axes(2))))
    if given.ndim == 1:
        solution = as_tensor(b, subscript(b, solution, (Static(...), ZERO)))
    return as_tensor(b, solution, single if all(t.real == f32 for t in types) else working)


@lowers(np.linalg.cholesky)
def _cholesky(b: Builder, a: Value, /) -> Value:
    """The nest has no exit, so that it can be tiled. A bad pivot leaves a zero or a NaN."""
    matrix = array_of(b, a)
    if (
        matrix.ndim != 2
        or matrix.dtype.is_complex
        or (matrix.dtype.is_float and matrix.dtype.bits < 32)
    ):
        raise SourceError(f"{b.subject} is only supported for one real matrix")
    n, zero = equate(b, matrix.shape[0], matrix.shape[1], np.linalg.LinAlgError), affine(0)
    lower = select(Holds(axis(1) <= axis(0)), as_tensor(b, matrix, f64).element, Const(0, f64))
    low = materialise(b, Tensor((n, n), lower), "factor")

    def subtract(i: Affine, j: Affine) -> Expr:
        cell = low.at((i, j))
        with counted_loop(b, "known", zero, j) as k:
            b.assign(cell, call("sub", cell, call("mul", low.at((i, k)), low.at((j, k)))))
        return cell

    with counted_loop(b, "row", zero, n) as i:
        with counted_loop(b, "column", zero, i) as j:
            b.assign(cell := subtract(i, j), call("div", cell, low.at((j, j))))
        b.assign(cell := subtract(i, i), call("sqrt", cell))
    pivots = Tensor((n,), call("gt", low.at((axis(0), axis(0))), Const(0, f64)))
    with b.only_if(logical_not(fold(b, "bitand", pivots, [0], "definite").element)):
        # NumPy passes NaNs on.
        finite = fold(b, "bitand", Tensor((n, n), call("isfinite", lower)), [0, 1], "finite")
        with b.only_if(finite.element):
            b.fail(np.linalg.LinAlgError, "the matrix in {} is not positive definite")
    return as_tensor(b, low, f32 if matrix.dtype == f32 else f64)


def _eliminate(b: Builder, a: Tensor, x: Tensor) -> None:
    """Turns the right sides in `x` into the solutions."""
    n, width = x.shape
    zero = affine(0)

    def subtract(target: Tensor, row: Affine, k: Affine, first: Affine, stop: Affine) -> None:
        with counted_loop(b, "column", first, stop) as j:
            cell = target.at((row, j))
            b.assign(cell, call("sub", cell, call("mul", a.at((row, k)), target.at((k, j)))))

    with counted_loop(b, "pivot", zero, n) as k:
        row = _pivot_row(b, a, k)
        _swap(b, a, k, row, k)
        _swap(b, x, k, row, zero)
        # The diagonal keeps the reciprocal of the pivot.
        b.assign(a.at((k, k)), convert(ufunc("reciprocal", Scalar(a.at((k, k)))), a.dtype))
        with counted_loop(b, "row", k + 1, n) as i:
            b.assign(a.at((i, k)), call("mul", a.at((i, k)), a.at((k, k))))
            subtract(a, i, k, k + 1, n)
            subtract(x, i, k, zero, width)
    with counted_loop(b, "unknown", zero, n) as back:
        i = n - 1 - back
        with counted_loop(b, "known", i + 1, n) as k:
            subtract(x, i, k, zero, width)
        with counted_loop(b, "column", zero, width) as j:
            b.assign(x.at((i, j)), call("mul", x.at((i, j)), a.at((i, i))))


def _pivot_row(b: Builder, a: Tensor, k: Affine) -> Expr:
    """The first row from `k` on with the largest entry in column `k`."""

    def size(row: Affine) -> Expr:
        entry = a.at((row, k))
        if not entry.dtype.is_complex:
            return call("abs", entry)
        return call("add", *(call("abs", part_of(entry, part)) for part in PARTS))

    best, row = b.cell("largest", f64), b.cell("pivot_row", i64)
    b.assign(best, size(k))
    b.assign(row, Index(k))
    with counted_loop(b, "row", k + 1, a.shape[0]) as i, b.only_if(call("gt", size(i), best)):
        b.assign(row, Index(i))
        b.assign(best, size(i))
    with b.only_if(call("eq", best, Const(0, f64))):
        b.fail(np.linalg.LinAlgError, "the matrix in {} is singular")
    return row


def _swap(b: Builder, matrix: Tensor, k: Affine, row: Expr, first: Affine) -> None:
    with counted_loop(b, "column", first, matrix.shape[1]) as j:
        own, other = matrix.at((k, j)), cell_at(matrix, row, j)
        b.assign(held := b.cell("held", matrix.dtype), own)
        b.assign(own, other)
        b.assign(other, held)
