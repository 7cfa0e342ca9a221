"""The loops of a reduction. A long sum of reals is kept as accurate as NumPy's.

The error of one running total grows with the number of terms, which NumPy avoids by summing in
pairs, and BLAS by lanes and blocks. Here a long sum has a wider total if that is cheap, and
otherwise goes block by block, with the blocks' totals added up free of error.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from loopwright.frontend.python.arrays import as_tensor, axes_in, fill, materialise
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.scalars import call, recast, select
from loopwright.frontend.python.values import Narrowed, Shape, Tensor, arms, axes, axis, axis_name
from loopwright.ir.affine import TRUE, Affine, Condition, all_of, minimum
from loopwright.ir.complex import from_parts, part_of
from loopwright.ir.expr import Call, Const, Expr, Holds, logical_and
from loopwright.ir.statement import identity
from loopwright.ir.types import DType, bool_, c128, f8, f16, f32, f64


@dataclass(frozen=True)
class _Lengths:
    """The most terms for which one running total will do, and the terms of a block beyond that."""

    short: int
    block: int


_SHORT_AXIS = 4
# From here on, half of a square product holds fewer register tiles than all of it.
_LARGE_SIDE = 64
# Among the axes of the terms, the one that counts the blocks.
_BLOCK = -1


def fold(b: Builder, op: str, tensor: Tensor, over: Sequence[int], name: str) -> Tensor:
    """`tensor` reduced by `op` along the axes `over`, in row-major order and in its own type."""
    dtype = tensor.dtype
    # NumPy works on halves in single precision, and f8 has no infinity to start an extreme from.
    working = f32 if dtype == f16 or (dtype == f8 and op in ("minimum", "maximum")) else dtype
    if dtype == bool_:
        op = "bitor" if op in ("add", "maximum", "bitor") else "bitand"
    result = _allocate(b, name, working, tensor, over)
    _in_order(b, op, result, tensor, over)
    return as_tensor(b, result, dtype)


def start_of(op: str, dtype: DType) -> Const:
    return Const(0, dtype) if op == "add" else identity(op, dtype)


def name_of(local: Tensor) -> str:
    return next(arms(local.element)).array


def accurate_sum(
    b: Builder, terms: Tensor, over: Sequence[int], name: str, *, blas: bool = False
) -> Tensor:
    """The sum of `terms` along the axes `over`, which NumPy leaves to `blas` or takes in pairs."""
    dtype, lengths = terms.dtype, [terms.shape[k] for k in over]
    if dtype.real not in (f16, f32, f64) or not over or not b.accurate:
        return fold(b, "add", terms, over, name)
    is_product = dtype != f16 and _is_matrix_product(terms, over)
    sizes = _lengths(
        b, dtype.real, blas=blas, is_product=is_product, has_rows=len(over) < terms.ndim
    )
    short = _few_terms(b, lengths, sizes.short)
    # Rows from data are mostly short, however long they might be.
    from_data = b.sizes.is_data(short)
    is_short = (b.assume(short) or None) if from_data else b.decide(short)
    if is_product and is_short is not None and _is_symmetric(b, terms, over):
        return _by_halves(b, terms, over, name, None if is_short else sizes.block)
    if is_short is True:
        return fold(b, "add", terms, over, name)
    if dtype.real != f64 and not is_product:
        return _in_double(b, terms, over, name)
    if b.assumptions.example is None and not _may_have_two_forms(b, terms, over, is_product):
        return fold(b, "add", terms, over, name)
    result = _allocate(b, name, dtype, terms, over)
    if from_data:
        with b.collect(b.under(Holds(short))) as plain:
            _in_order(b, "add", result, terms, over)
        with b.collect(b.under(Holds(~short))) as blocked, b.aside():
            _in_blocks(b, result, terms, over, sizes.block, is_product=is_product)
        b.branch(Holds(short), plain, blocked)
        return result
    with b.only_if(Holds(~short) if is_short is None else Const(True, bool_)), b.aside():
        _in_blocks(b, result, terms, over, sizes.block, is_product=is_product)
    if is_short is None or b.assumptions.example is None:
        with b.only_if(Holds(short)):
            _in_order(b, "add", result, terms, over)
    return result


def _is_symmetric(b: Builder, terms: Tensor, over: Sequence[int]) -> bool:
    """Whether it is a large real `a @ a.T` or `a.T @ a`, of which NumPy too computes only half."""
    if b.assumptions.example is None or terms.dtype.is_complex or terms.ndim != 3 or over != [1]:
        return False
    assert isinstance(terms.element, Call)
    (left, right), (rows, _, columns) = terms.element.args, terms.shape
    is_mirrored = Tensor(terms.shape, left).at(axes(3)[::-1]) == right
    return is_mirrored and b.holds(rows.equals(columns)) and bool(b.decide(rows >= _LARGE_SIDE))


def _by_halves(
    b: Builder, terms: Tensor, over: Sequence[int], name: str, block: int | None
) -> Tensor:
    """The lower triangle, which is then copied to the upper one."""
    result, lower = _allocate(b, name, terms.dtype, terms, over), axis(2) <= axis(0)
    if block is None:
        _in_order(b, "add", result, terms, over, lower)
    else:
        with b.aside():
            _in_blocks(b, result, terms, over, block, is_product=True, where=lower)
    with b.aside(), b.nest(result.shape, "mirror") as (i, j), b.only_if(Holds(i < j)):
        b.assign(result.at((i, j)), result.at((j, i)))
    return result


def _may_have_two_forms(b: Builder, terms: Tensor, over: Sequence[int], is_product: bool) -> bool:
    """Scripts for an `lw.kernel` name the plain loops, and rely on what stands beside them."""
    return not b.scope.iterators and (
        terms.dtype.real == f32 if is_product else len(over) == terms.ndim
    )


def _lengths(b: Builder, dtype: DType, *, blas: bool, is_product: bool, has_rows: bool) -> _Lengths:
    """BLAS keeps running totals over hundreds of terms itself, and NumPy's pairs over 16."""
    if is_product:
        # An `lw.kernel` has its schedule for the plain loops only.
        return _Lengths(2**16 if b.assumptions.example is None else 4096, 1024)
    # In a loop, blocks would hide a solve, a factorisation or a window from the optimiser.
    # Under "fast" they would keep two products with one matrix from sharing a pass over it.
    if blas and dtype == f64:
        is_planned = b.scope.iterators or (has_rows and b.fp == "fast")
        return _Lengths(32768 if is_planned else 4096, 256)
    if b.scope.iterators and dtype == f64:
        return _Lengths(4096, 128)
    if b.fp == "fast":
        # SIMD lanes share a block of a sum to one number, and each has few terms.
        return _Lengths(1024, 128 if has_rows else 1024)
    return _Lengths(256, 128)


def _allocate(b: Builder, name: str, dtype: DType, terms: Tensor, over: Sequence[int]) -> Tensor:
    return b.allocate(name, dtype, _without(over, terms.shape))


def _without(over: Sequence[int], each: Sequence[Affine]) -> Shape:
    return tuple(value for k, value in enumerate(each) if k not in over)


def _in_order(
    b: Builder, op: str, result: Tensor, terms: Tensor, over: Sequence[int], where: Condition = TRUE
) -> None:
    """Only the terms count whose axes meet `where`."""
    fill(b, result, Tensor(result.shape, start_of(op, result.dtype)))
    with b.nest(terms.shape, name_of(result)) as at, _only(b, where, at):
        cell = result.at(_without(over, at))
        b.assign(cell, call(op, cell, recast(terms.at(at), result.dtype)))


def _only(b: Builder, where: Condition, at: Sequence[Affine]) -> AbstractContextManager[object]:
    values = {axis_name(k): index for k, index in enumerate(at)}
    return nullcontext() if where == TRUE else b.only_if(Holds(where.substitute(values)))


def _is_matrix_product(terms: Tensor, over: Sequence[int]) -> bool:
    """Whether each factor serves many cells of the result, so that arithmetic sets the speed."""
    if not isinstance(terms.element, Call) or terms.element.op != "mul":
        return False
    left, right = (set(axes_in(factor)).difference(over) for factor in terms.element.args)
    return bool(left - right) and bool(right - left)


def _few_terms(b: Builder, lengths: Sequence[Affine], most: int) -> Condition:
    """A condition under which the product of `lengths` is at most `most`, a power of two.

    Each length gets a power of two: one that fits it, where that is known, and a share of the rest.
    """
    typical = [b.assumptions.typical(length) or 1 for length in lengths]
    powers = [max(length - 1, 0).bit_length() for length in typical]
    spare = int(math.log2(most)) - sum(powers)
    if spare < 0:
        # Then all lengths that need these powers are too long.
        return ~all_of(n > 2**p // 2 for n, p in zip(lengths, powers, strict=True) if p)
    free = [k for k, length in enumerate(lengths) if not length.is_constant]
    for turn, k in enumerate(free):
        powers[k] += (spare + turn) // len(free)
    return all_of(length <= 2**power for length, power in zip(lengths, powers, strict=True))


def _in_double(b: Builder, terms: Tensor, over: Sequence[int], name: str) -> Tensor:
    """The totals are narrowed where they are read, unless the program needs them in memory."""
    wide = _allocate(b, name, c128 if terms.dtype.is_complex else f64, terms, over)
    _in_order(b, "add", wide, terms, over)
    narrow, origin = as_tensor(b, wide, terms.dtype), Narrowed(b.node)
    if terms.dtype == f16 or not narrow.ndim:
        return narrow
    if b.findings.get("stored", origin):
        with b.aside():
            return materialise(b, narrow, "narrowed")
    return Tensor(narrow.shape, narrow.element, origin=origin)


def _in_blocks(
    b: Builder,
    result: Tensor,
    terms: Tensor,
    over: Sequence[int],
    block: int,
    *,
    is_product: bool,
    where: Condition = TRUE,
) -> None:
    """Sum each block, then the blocks.

    A block of a matrix product is a whole product, and is added plainly, as BLAS does. Where no
    outer loop over the result can take the threads, the blocks' totals are all kept, so theirs can.
    """
    cut, block = _cut(b, terms.shape, over, block)
    within = [k for k in range(cut, terms.ndim) if k in over]
    cells = [k for k in range(terms.ndim) if k not in over and (is_product or k > cut)]
    outer = [*(k for k in range(cut) if k not in cells), _BLOCK]
    is_uneven = any(map(b.sizes.is_data, terms.shape))
    shared = outer if is_product or is_uneven or min(over) > 0 else []
    kept = [*outer[len(shared) :], *cells]
    shape = {**dict(enumerate(terms.shape)), _BLOCK: (terms.shape[cut] + block - 1) // block}
    at: dict[int, Affine] = {}

    @contextmanager
    def loops(which: Sequence[int]) -> Iterator[None]:
        with b.nest([shape[k] for k in which], "block") as indices:
            at.update(zip(which, indices, strict=True))
            yield

    zero = Tensor(result.shape, Const(0, result.dtype))
    fill(b, result, zero)
    error = b.allocate("block_error", result.dtype, result.shape)
    if not is_product:
        fill(b, error, zero)
    with loops(shared):
        parts = b.allocate("block", result.dtype, tuple(shape[k] for k in kept))
        with loops(outer[len(shared) :]):
            with loops(cells):
                b.assign(parts.at([at[k] for k in kept]), zero.element)
            shape[cut] = minimum(block, terms.shape[cut] - at[_BLOCK] * block)
            with loops(sorted((*within, *cells))):
                at[cut] += at[_BLOCK] * block
                part, point = parts.at([at[k] for k in kept]), [at[k] for k in range(terms.ndim)]
                with _only(b, where, point):
                    b.assign(part, call("add", part, terms.at(point)))
        with loops(kept):
            cell = [at[k] for k in range(terms.ndim) if k not in over]
            so_far, lost, part = result.at(cell), error.at(cell), parts.at([at[k] for k in kept])
            if not is_product:
                b.assign(lost, call("add", lost, rounding_error(so_far, part)))
            b.assign(so_far, call("add", so_far, part))
    if not is_product:
        fill(b, result, Tensor(result.shape, corrected(result.element, error.element)))


def _cut(b: Builder, shape: Shape, over: Sequence[int], block: int) -> tuple[int, int]:
    """The axis to cut into blocks, and their length along it. Short axes after it go in whole."""
    *others, cut = sorted(over)
    while others and block > _SHORT_AXIS and b.decide(shape[cut] <= _SHORT_AXIS):
        cut, block = others.pop(), block // _SHORT_AXIS
    return cut, block


def rounding_error(first: Expr, second: Expr) -> Expr:
    """Exactly what `first + second` loses, if it is finite: Knuth's two-sum."""
    total = call("add", first, second)
    taken = call("sub", total, first)
    return call("add", call("sub", first, call("sub", total, taken)), call("sub", second, taken))


def corrected(total: Expr, error: Expr) -> Expr:
    """An infinity among the terms makes the error a NaN, which says nothing of the total."""
    if total.dtype.is_complex:
        parts = (corrected(part_of(total, each), part_of(error, each)) for each in ("real", "imag"))
        return from_parts(*parts)
    matters = logical_and(call("isfinite", error), call("ne", error, Const(0, error.dtype)))
    return select(matters, call("add", total, error), total)
