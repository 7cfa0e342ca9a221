"""The integers that are strides, as `inc` is in `y[i * inc]`, and so are nearly always 1.

Compilers give the user's loop a copy for a stride of 1, in vectors. They do not do so for ours.
"""

from collections.abc import Iterator, Sequence

from loopwright.ir.affine import var
from loopwright.ir.expr import Access, Call, Cast, Expr, Index, arrays_read, names_in, walk
from loopwright.ir.program import Extent, Program


def strides(source: Program) -> list[str]:
    """What an innermost loop's iterator is multiplied by in a subscript, and bounds no loop."""
    found, bounds = set[str](), set[str]()
    for statement in source.statements:
        bounds |= statement.domain.names
        for reference in statement.references if statement.iterators else ():
            found.update(_factors(source, reference.access, statement.iterators))
    sizes = (each.name for each in source.sizes if not isinstance(each.value, Extent))
    # One that is only in lookups is an argument like any other number.
    numbers = (each.name for each in source.arrays if each.role == "argument" and not each.shape)
    return [name for name in (*sizes, *numbers) if name in found - bounds - source.written]


def _factors(source: Program, access: Access, iterators: Sequence[str]) -> Iterator[str]:
    iterator = iterators[-1]
    if len(access.indices) > 1 and access.indices[-1].names.isdisjoint(iterators):
        width = source.array[access.array].shape[-1]
        if width is not None and not access.lookups and iterator in access.indices[-2].names:
            yield from _size(Index(width))
    for part in (part for lookup in access.lookups for part in walk(lookup)):
        if isinstance(part, Call) and part.op == "mul":
            for moving, factor in (part.args, part.args[::-1]):
                if iterator in names_in(moving) and not arrays_read(moving):
                    yield from _size(factor)


def _size(expr: Expr) -> Iterator[str]:
    """Its name, if it is just one."""
    match expr:
        case Cast(value):
            yield from _size(value)
        case Access(name, dtype, ()) if dtype.is_integer:
            yield name
        case Index(value):
            yield from (name for name in value.names if value == var(name))
