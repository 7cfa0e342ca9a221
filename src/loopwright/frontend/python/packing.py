"""The elements that a mask selects, as a vector of their own.

Several selections by one mask have one length. They also share one list of its positions, so that
each then takes time only for the elements that it keeps.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.nests import FIRST, NEXT, capacity, cell_at, variable
from loopwright.frontend.python.scalars import call
from loopwright.frontend.python.values import Masked, Tensor, axes
from loopwright.ir.affine import affine
from loopwright.ir.expr import Access, Call, Expr, Index, Select, cast, operands
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.types import i64


def selected(b: Builder, selection: Masked, *, in_place: bool = False) -> Tensor:
    """As an array. One that has a name becomes that where it is named, in the next pass.

    A vector that nothing needs any more is packed `in_place`.
    """
    if selection.origin is not None:
        b.findings.note("packed", selection.origin)
    values, mask, own = selection.values, selection.mask, [b.node]
    if not (isinstance(values.element, Access) and _is_cheap(values.element)):
        return packed(b, [values], mask)[0]
    first = b.once(_key(b, "first", mask), mask.element, lambda: own)
    if first is not own or in_place:
        b.findings.note("reused", *first)
    if not b.findings.get("reused", *first):
        return packed(b, [values], mask)[0]
    places = b.once(_key(b, "positions", mask), mask.element, lambda: positions(b, mask))
    shape = places[0].shape
    vector = (
        replace(values, shape=shape) if in_place else b.allocate("selected", values.dtype, shape)
    )
    with b.nest(shape, "selected") as at:
        b.assign(vector.at(at), cell_at(values, *(each.at(at) for each in places)))
    return vector


def positions(b: Builder, mask: Tensor) -> list[Tensor]:
    """What `np.nonzero` gives."""
    along = [Tensor(mask.shape, Index(at)) for at in axes(mask.ndim)]
    return packed(b, along, mask, "position")


def _key(b: Builder, what: str, mask: Tensor) -> Hashable:
    return what, *map(b.assumptions.normal, mask.shape), mask.element


def _is_cheap(element: Expr) -> bool:
    """Whether it is cheap, and safe, where the mask is false too."""
    match element:
        case Access():
            return element.is_static
        case Call(op, (first, *_)) if INTRINSICS[op].signature or INTRINSICS[op].calls_libm(
            first.dtype
        ):
            return False
    return not isinstance(element, Select) and all(map(_is_cheap, operands(element)))


def packed(
    b: Builder, tensors: Sequence[Tensor], mask: Tensor, stem: str = "selected"
) -> list[Tensor]:
    """For each, a new vector of its elements where `mask` holds, in row-major order."""
    most = capacity(b, mask.shape)
    vectors = [b.allocate(stem, each.dtype, (most,)) for each in tensors]
    count = variable(b, "count", FIRST)

    def append(elements: Sequence[Expr], step: Expr) -> None:
        for vector, element in zip(vectors, elements, strict=True):
            b.assign(cell_at(vector, count), element)
        b.assign(count, call("add", count, step))

    with b.nest(mask.shape, count.array) as at:
        elements, test = [each.at(at) for each in tensors], b.test(mask.at(at))
        if all(map(_is_cheap, elements)):
            # A branch would be a guess. The next element overwrites one that is not kept.
            append(elements, cast(test, i64))
        else:
            with b.only_if(test):
                append(elements, NEXT)
    length = b.once(
        _key(b, "count", mask), mask.element, lambda: b.let("count", count, affine(0), most)
    )
    return [replace(each, shape=(length,)) for each in vectors]
