"""Sweeps that relax a grid in place, with SIMD lanes along their diagonals.

Each cell waits for the ones before it in its row and its column, so only a diagonal's are
independent. A band of rows is copied so that those lie side by side, for a tile's many sweeps.
"""

from loopwright.auto import calls
from loopwright.auto.costs import calls_library
from loopwright.auto.nest import Nest, stride
from loopwright.auto.planner import Planner
from loopwright.ir.affine import var
from loopwright.ir.expr import Access
from loopwright.ir.tree import Address
from loopwright.poly.flow import outer_name
from loopwright.verify.speculation import is_static

# Each has a copy, and the copies share a cache.
_MOST_GRIDS = 3


def has_diagonals(nest: Nest) -> bool:
    """Whether it repeats such a sweep, and copies would give each access whole vectors."""
    if len(nest.chain) != 3 or nest.chain[2].children or any(e.is_short for e in nest.chain):
        return False
    _, rows, columns = nest.chain
    if rows.is_concurrent or columns.is_concurrent or calls_library(nest):
        return False
    grids = _grids(columns)
    own = (access for access in columns.accesses if access.array in grids)
    is_plain = all(is_static(work.statement) for work in nest.works)
    return is_plain and len(grids) <= _MOST_GRIDS and all(_is_neighbour(e, nest) for e in own)


def _grids(columns: Nest) -> list[str]:
    return sorted({each.array for each in columns.accesses if stride(each, columns) != "none"})


def _is_neighbour(access: Access, nest: Nest) -> bool:
    cell = [var(outer_name(each.depth)) * each.sign for each in nest.chain[1:]]
    gaps = (index - at for index, at in zip(access.indices, cell, strict=False))
    return len(access.indices) == 2 and all(gap.is_constant for gap in gaps)


def run_along_diagonals(planner: Planner, address: Address, lag: int) -> None:
    """In the loop over sweeps at `address`, each row runs `lag` cells behind the one before."""
    schedule = planner.schedule
    sweeps, rows, columns = planner.nest(address).chain
    name, *names = (planner.name(each.address) for each in (sweeps, rows, columns))
    for grid in _grids(columns):
        copy = schedule.cache(name, grid)
        schedule.var_skew(copy, 1, 0, lag * rows.sign * columns.sign)
        schedule.var_reorder(copy, [1, 0])
    row, column = (var(each.loop.variable) * each.sign for each in (rows, columns))
    iterators = rows.loop.variable, columns.loop.variable
    planner.take(calls.permute(names, iterators, (column + row * lag, row * rows.sign)))
    schedule.vectorize(planner.name((*planner.find(name), 0, 0)))
    planner.note(sweeps, "has SIMD lanes along the diagonals of a skewed copy")
