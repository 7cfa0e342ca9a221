"""A program over the same cells, with the axes of its arrays in the order that they have in memory.

The optimiser takes the last subscript for the contiguous one, so this is how it learns that an
argument is in Fortran's order.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias, TypeVar

from loopwright.ir.expr import Access, Expr, rewrite
from loopwright.ir.program import Extent, Program, Size

_Order: TypeAlias = tuple[int, ...]
_T = TypeVar("_T")


def transposed(program: Program, given: Mapping[str, _Order]) -> Program:
    """`given` has the order of some arguments and results, the outermost axis first."""
    orders = _with_locals(program, given)

    def arranged(array: str, parts: tuple[_T, ...]) -> tuple[_T, ...]:
        return tuple(parts[k] for k in orders[array]) if array in orders else parts

    def moved(part: Expr) -> Expr:
        if isinstance(part, Access):
            return replace(part, indices=arranged(part.array, part.indices))
        return part

    def measured(size: Size) -> Size:
        match size.value:
            case Extent(array, dimension) if array in orders:
                return Size(size.name, Extent(array, orders[array].index(dimension)))
            case Extent() | None:
                return size
        return Size(size.name, rewrite(size.value, moved))

    return replace(
        program,
        sizes=tuple(map(measured, program.sizes)),
        arrays=tuple(replace(a, shape=arranged(a.name, a.shape)) for a in program.arrays),
        statements=tuple(statement.rewritten(moved) for statement in program.statements),
    )


def crossings(program: Program) -> int:
    """How often the matrices of one statement are contiguous along different loops."""
    count = 0
    for statement in program.statements:
        cells = (each.access.indices for each in statement.references)
        along = {at[-1].names.intersection(statement.iterators) for at in cells if len(at) > 1}
        count += max(len(along - {frozenset()}) - 1, 0)
    return count


def _with_locals(program: Program, given: Mapping[str, _Order]) -> dict[str, _Order]:
    """A local follows the first array with a settled order that runs along the same loops."""
    orders = dict(given)
    free = {a.name for a in program.arrays if a.role == "local" and len(a.shape) > 1}
    # Backward too, for a local that only feeds another.
    for statement in (*program.statements, *reversed(program.statements)):
        accesses = [reference.access for reference in statement.references]
        for model in (each for each in accesses if each.array not in free):
            order = orders.get(model.array, range(len(model.indices)))
            depths = {
                name: depth
                for depth, k in enumerate(order)
                for name in model.indices[k].names.intersection(statement.iterators)
            }
            for local in (each for each in accesses if each.array in free):
                found = [[depths[n] for n in at.names if n in depths] for at in local.indices]
                if sum(map(bool, found)) > 1:
                    # An axis that the model lacks, such as one of time steps, goes outside.
                    ranks = [max(each, default=-1) for each in found]
                    orders[local.array] = tuple(sorted(range(len(ranks)), key=ranks.__getitem__))
                    free.remove(local.array)
    return orders
