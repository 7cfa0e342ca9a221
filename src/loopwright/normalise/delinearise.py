"""The dimensions of a flat array, and the indices of each access to it.

A flat `a[i * m + j]` is `a[i][j]` as long as `0 <= j < m`, which is proved or else assumed.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Protocol

from loopwright.ir.affine import Affine, Condition, var
from loopwright.normalise.assumptions import Instances
from loopwright.normalise.polynomial import Polynomial, Stride, primitive, quotient, stride_of

# How many rows away from `i * m` a neighbour such as `i * m + j + 2 * m` may be assumed to be.
_FURTHEST = 8


class FlatAccess(NamedTuple):
    subscript: Polynomial
    context: Instances


class SizeTable(Protocol):
    """What a front end knows of its sizes, and how it adds one."""

    def product(self, stride: Stride, factor: Affine) -> Affine | None:
        """Their product, for which a new size may stand. None if none can."""

    def offset(self, array: str, value: Affine) -> str | None:
        """A new size that is computed as `value`, from which the rows of the array are counted.
        None if they must be counted from its start."""

    def follows(self, claim: Condition, instances: Instances) -> bool: ...

    def assume(self, claim: Condition, instances: Instances) -> bool:
        """Add it to the precondition, or say that this cannot be done."""


@dataclass(frozen=True)
class Rows:
    """The extents of all dimensions but the first, and the indices of each access."""

    extents: tuple[Affine, ...]
    indices: list[tuple[Affine, ...]]
    # The size from `SizeTable.offset` that each last index includes.
    offset: str | None


def strides_of(uses: Sequence[FlatAccess]) -> Mapping[Stride, int]:
    """What multiplies iterators, each with the greatest common divisor of their weights."""
    scales: dict[Stride, int] = {}
    for subscript, context in uses:
        for stride, index in subscript.terms:
            if stride and (weights := _weights(index, context)):
                scales[stride] = math.gcd(scales.get(stride, 0), *weights)
    return scales


def delinearise(array: str, uses: Sequence[FlatAccess], sizes: SizeTable) -> Rows | None:
    """The rows on which all the accesses agree. If there are none, `sizes` may have been asked to
    assume more than is needed."""
    scales = sorted(strides_of(uses).items(), key=lambda level: len(level[0]))
    return _rows(array, uses, [((), 1), *scales], sizes) if scales else None


def in_rows(
    array: str, uses: Sequence[FlatAccess], widths: Sequence[Affine], sizes: SizeTable
) -> Rows | None:
    """The same, for rows of these extents."""
    levels: list[tuple[Stride, int]] = [((), 1)]
    for scale, factors in map(primitive, reversed(widths)):
        levels.append((stride_of(*levels[-1][0], *factors), levels[-1][1] * scale))
    uses = [use._replace(subscript=use.subscript.over(levels[1][0][0])) for use in uses]
    return _rows(array, uses, levels, sizes)


def _weights(index: Affine, context: Instances) -> list[int]:
    terms = (Affine((term,)) for term in index.terms)
    return [term.terms[0][1] for term in terms if not term.names.isdisjoint(context.iterators)]


def _rows(
    array: str, uses: Sequence[FlatAccess], levels: list[tuple[Stride, int]], sizes: SizeTable
) -> Rows | None:
    """`levels` has each dimension's stride and constant factor, innermost first."""
    extents = []
    for (inner, inner_scale), (outer, scale) in pairwise(levels):
        if not (factors := quotient(outer, inner)) or scale % inner_scale:
            return None
        if (extent := sizes.product(factors, Affine((), scale // inner_scale))) is None:
            return None
        extents.append(extent)
    spread = [at for use in uses if (at := _spread(use.subscript, levels, sizes))]
    if len(spread) < len(uses):
        return None
    common = _common_offset([at[0] for at in spread], uses, extents)
    if offset := sizes.offset(array, common) if common != Affine() else None:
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
            shift = _shift(at[level], extent, use.context, sizes, may_assume)
            if shift is None:
                return None
            at[level : level + 2] = at[level] - extent * shift, at[level + 1] + shift
    return Rows(tuple(reversed(extents)), [tuple(reversed(at)) for at in spread], offset)


def _common_offset(
    columns: list[Affine], uses: Sequence[FlatAccess], extents: list[Affine]
) -> Affine:
    """The terms that all the columns add, and that no bound or extent relates them to."""
    if not all(use.context.iterators for use in uses):
        return Affine()
    related = {name for extent in extents for name in extent.names}
    related.update(*({*use.context.iterators, *use.context.where.names} for use in uses))
    shared = (term for term in columns[0].terms if all(term in each.terms for each in columns))
    return Affine(tuple(term for term in shared if Affine((term,)).names.isdisjoint(related)))


def _spread(
    subscript: Polynomial, levels: list[tuple[Stride, int]], sizes: SizeTable
) -> list[Affine] | None:
    """An index for each level, which together give the subscript."""
    at = [Affine() for _ in levels]
    for stride, index in subscript.terms:
        level = next((n for n, (own, _) in enumerate(levels) if own == stride), None)
        if level is not None:
            whole = [t for t in index.terms if not t[1] % levels[level][1]]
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
                if (part := sizes.product(factors, Affine((), scale // own_scale))) is None:
                    return None
                at[number] += part
                break
    return at


def _shift(
    index: Affine, extent: Affine, context: Instances, sizes: SizeTable, may_assume: bool
) -> int | None:
    """How many whole rows to take from `index` so that it lies within one."""

    def inside(shift: int) -> Condition:
        return (index >= extent * shift) & (index < extent * (shift + 1))

    atom, weight = extent.terms[0]
    likely = dict(index.terms).get(atom, 0) // weight
    shifts = [shift for shift in dict.fromkeys((0, likely, likely - 1)) if abs(shift) <= _FURTHEST]
    for shift in dict.fromkeys((*shifts, likely, likely - 1, likely + 1)):
        if sizes.follows(inside(shift), context):
            return shift
    for shift in shifts if may_assume else ():
        if sizes.assume(inside(shift), context):
            return shift
    return None
