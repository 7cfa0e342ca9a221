"""The dimensions of each array, and the indices of each access to it.

A flat `a[i * m + j]` is `a[i][j]` as long as `0 <= j < m`, which is proved or else assumed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from loopwright.frontend.c.analysis import Use
from loopwright.frontend.c.assumptions import Context
from loopwright.frontend.c.indices import Indices
from loopwright.frontend.c.polynomial import Polynomial, Stride, primitive, quotient, stride_of
from loopwright.ir.affine import Affine, Condition, var

# How many rows away from `i * m` a neighbour such as `i * m + j + 2 * m` is looked for.
_FURTHEST = 8


@dataclass(frozen=True)
class Rows:
    """The extents of all dimensions but the first, and the indices of each use."""

    extents: tuple[Affine, ...]
    indices: list[tuple[Affine, ...]]
    # As in `Operand`.
    offset: str | None


def delinearise(uses: Sequence[Use], indices: Indices) -> Rows | None:
    """The rows of an array with one subscript, if its uses agree on some."""
    flat = [use.subscripts[0] for use in uses]
    subscripts = [each for each in flat if each is not None]
    # The greatest common divisor of the iterators' weights under each stride.
    scales: dict[Stride, int] = {}
    for use, subscript in zip(uses, flat, strict=True):
        for stride, index in subscript.terms if subscript else ():
            if stride and (weights := _weights(index, use.context)):
                scales[stride] = math.gcd(scales.get(stride, 0), *weights)
    if not scales:
        return None
    rows = None
    if len(subscripts) == len(uses):
        levels = [((), 1), *sorted(scales.items(), key=lambda level: len(level[0]))]
        assumed = indices.assumptions.parts
        if (rows := _rows(uses, subscripts, levels, indices)) is None:
            indices.assumptions.parts = assumed
    if rows is None:
        indices.pin([name for stride in scales for factor in stride for name in factor.names])
    return rows


def _weights(index: Affine, context: Context) -> list[int]:
    terms = (Affine((term,)) for term in index.terms)
    return [term.terms[0][1] for term in terms if not term.names.isdisjoint(context.iterators)]


def _rows(
    uses: Sequence[Use],
    subscripts: list[Polynomial],
    levels: list[tuple[Stride, int]],
    indices: Indices,
) -> Rows | None:
    """`levels` has each dimension's stride and constant factor, innermost first."""
    extents = []
    for (inner, inner_scale), (outer, scale) in pairwise(levels):
        if not (factors := quotient(outer, inner)) or scale % inner_scale:
            return None
        extents.append(indices.product(factors, Affine((), scale // inner_scale)))
    spread = [
        _spread(subscript, levels, use.context, indices)
        for subscript, use in zip(subscripts, uses, strict=True)
    ]
    offset = None
    if (common := _common_offset([at[0] for at in spread], uses, extents)) != Affine():
        offset = indices.copy(f"{uses[0].storage.name}_offset", common)
        for at in spread:
            at[0] += var(offset) - common
    for level, extent in enumerate(extents):
        # One that walks the rows may add an assumption. A flat walk through them all may not.
        pairs = sorted(
            zip(spread, uses, strict=True),
            key=lambda pair: not any(_weights(at, pair[1].context) for at in pair[0][level + 1 :]),
        )
        for at, use in pairs:
            walks_rows = any(each != Affine() for each in at[level + 1 :])
            may_assume = walks_rows or at[level].is_constant
            shift = _shift(at[level], extent, use.context, indices, may_assume)
            if shift is None:
                return None
            at[level : level + 2] = at[level] - extent * shift, at[level + 1] + shift
    return Rows(tuple(reversed(extents)), [tuple(reversed(at)) for at in spread], offset)


def _common_offset(columns: list[Affine], uses: Sequence[Use], extents: list[Affine]) -> Affine:
    """The terms that all the columns add, and that no bound or extent relates them to."""
    if not all(use.context.iterators for use in uses):
        return Affine()
    related = {name for extent in extents for name in extent.names}
    related.update(*({*use.context.iterators, *use.context.where.names} for use in uses))
    shared = (term for term in columns[0].terms if all(term in each.terms for each in columns))
    return Affine(tuple(term for term in shared if Affine((term,)).names.isdisjoint(related)))


def _spread(
    subscript: Polynomial, levels: list[tuple[Stride, int]], context: Context, indices: Indices
) -> list[Affine]:
    """An index for each level, which together give the subscript."""
    at = [Affine() for _ in levels]
    for stride, index in subscript.terms:
        moving = [t for t in index.terms if _weights(Affine((t,)), context)]
        level = next((n for n, (own, _) in enumerate(levels) if own == stride), None)
        if level is not None:
            whole = [t for t in index.terms if t in moving or not t[1] % levels[level][1]]
            kept = Affine(tuple(whole), index.constant - index.constant % levels[level][1])
            at[level] += kept // levels[level][1]
            index -= kept
        if index == Affine():
            continue
        # What is left is a product of sizes, which goes to the outermost level that divides it.
        scale, rest = primitive(index)
        for number, (own, own_scale) in reversed(list(enumerate(levels))):
            factors = quotient(stride_of(*stride, *rest), own)
            if factors is not None and not scale % own_scale:
                at[number] += indices.product(factors, Affine((), scale // own_scale))
                break
    return at


def _shift(
    index: Affine, extent: Affine, context: Context, indices: Indices, may_assume: bool
) -> int | None:
    """How many whole rows to take from `index` so that it lies within one."""

    def inside(shift: int) -> Condition:
        return (index >= extent * shift) & (index < extent * (shift + 1))

    atom, weight = extent.terms[0]
    likely = dict(index.terms).get(atom, 0) // weight
    shifts = [shift for shift in dict.fromkeys((0, likely, likely - 1)) if abs(shift) <= _FURTHEST]
    assumptions = indices.assumptions
    for shift in shifts:
        if assumptions.follows(inside(shift), context):
            return shift
    for shift in shifts if may_assume else ():
        if assumptions.assume([(inside(shift), context)]):
            return shift
    return None
