"""Loops and subscripts that a translation writes by itself, and knows to stay in bounds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce

from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.scalars import operate
from loopwright.frontend.python.values import Number, Shape, Tensor, integer
from loopwright.ir.affine import Affine, var
from loopwright.ir.expr import Access, Const, Expr, logical_not, lookup_name
from loopwright.ir.types import i64

FIRST, NEXT = Const(0, i64), Const(1, i64)


@contextmanager
def counted_loop(b: Builder, stem: str, start: Affine, stop: Affine) -> Iterator[Affine]:
    name = b.names.loop(stem)
    with b.loop(name, name, start, stop) as at:
        yield at


@contextmanager
def while_loop(b: Builder, stem: str, test: Expr) -> Iterator[None]:
    name = b.names.loop(stem)
    with b.endless(name, name) as label:
        with b.only_if(logical_not(test)):
            b.exit(label)
        yield


def variable(b: Builder, name: str, first: Expr) -> Access:
    b.assign(cell := b.cell(name, first.dtype), first)
    return cell


def cell_at(array: Tensor, *positions: Affine | Expr) -> Access:
    """One that is known to exist, of an array whose element is an access."""
    assert isinstance(array.element, Access)
    lookups, at = [*array.element.lookups], []
    for position in positions:
        if isinstance(position, Affine):
            at.append(position)
        else:
            at.append(var(lookup_name(len(lookups))))
            lookups.append(position)
    cell = array.at(at)
    assert isinstance(cell, Access)
    return replace(cell, lookups=tuple(lookups))


def capacity(b: Builder, shape: Shape) -> Affine:
    """The most cells that an array of this shape has in any iteration."""
    lengths: list[Number] = [integer(b.length(b.largest(each))) for each in shape]
    return b.size(reduce(partial(operate, "mul"), lengths or [integer(1)]), "the number of cells")


def by_element(b: Builder, stem: str, code: Callable[..., Expr], *operands: Tensor) -> Tensor:
    """For a function of numbers that needs statements. The `operands` have one shape."""
    shape = operands[0].shape
    with b.nest(shape, stem) as at:
        value = code(*(b.remember(each.at(at)) for each in operands))
        result = b.allocate(stem, value.dtype, shape)
        b.assign(result.at(at), value)
    return result
