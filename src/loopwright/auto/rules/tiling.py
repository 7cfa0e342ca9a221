"""Tiling a nest by the cells that it computes, which keeps each cell's operations in order.

Where tiles depend on one another, as in a factorisation, the bulk of each tile's updates reads
only other tiles. That bulk is cut off, and is a plain product.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from loopwright.auto.calls import Positions
from loopwright.auto.dependence_graph import Component, DependenceGraph
from loopwright.auto.nest import Nest, Work
from loopwright.auto.planner import Planner
from loopwright.auto.rules.accumulations import Accumulation, accumulation
from loopwright.auto.rules.parallelism import distributed
from loopwright.ir.affine import Affine, Condition, maximum, minimum
from loopwright.ir.tree import Address
from loopwright.poly.arithmetic import implies, satisfiable

Cell = tuple[Affine, ...]


@dataclass(frozen=True)
class Owner:
    """An accumulation, and the loops along which its cells are tiled."""

    of: Accumulation
    axes: tuple[Nest, ...]


def cells_of(nest: Nest, owners: Sequence[Owner]) -> dict[str, Cell] | None:
    """For each statement, the cell that it works on: that of its loops, or else its target."""
    cells: dict[str, Cell] = {}
    for work in nest.works:
        cell = _cell_of(work, owners)
        if cell is None or cells.setdefault(work.statement.label, cell) != cell:
            return None
    return cells


def _cell_of(work: Work, owners: Sequence[Owner]) -> Cell | None:
    for owner in sorted(owners, key=lambda owner: owner.of.work is not work):
        if all(axis in work.loops for axis in owner.axes):
            return tuple(axis.coordinate(work.leaf) for axis in owner.axes)
    target, axes = work.statement.target, owners[0].axes
    if len(target.indices) >= len(axes) and not target.lookups:
        return target.indices[-len(axes) :]
    # What a factorisation does once for each column goes with the pivot, on the diagonal.
    if work.nest in (*axes, owners[0].of.sums[0]) and not work.nest.is_concurrent:
        return (work.nest.coordinate(work.leaf),) * len(axes)
    return None


def cells_with_sums(nest: Nest, cells: dict[str, Cell]) -> dict[str, Cell] | None:
    """Each with how far its sum has got. That of a finished cell ends at its least coordinate."""
    found: dict[str, Cell] = {}
    for work in nest.works:
        # A variable would need a copy for each cell of the matrix.
        if not work.statement.target.indices:
            return None
        cell, instances = cells[work.statement.label], nest.program.instances(work.leaf)
        ends = (at for at in cell if all(implies(instances, at <= other) for other in cell))
        summed = accumulation(work)
        if (step := summed.sums[0].coordinate(work.leaf) if summed else next(ends, None)) is None:
            return None
        if found.setdefault(work.statement.label, (*cell, step)) != (*cell, step):
            return None
    return found


def positions(cells: dict[str, Cell], place: Callable[[Cell], Sequence[Affine]]) -> Positions:
    return {label: place(cell) for label, cell in cells.items()}


def is_recurrent(nest: Nest, owners: Sequence[Owner]) -> bool:
    return any(access.array in nest.written for owner in owners for access in owner.of.operands)


def cut_bulk(
    planner: Planner, owners: Sequence[Owner], nest: Nest, depth: int, starts: Cell, side: int
) -> None:
    """Cut off the part of each sum that reads no cell of the tile.

    `nest` now lies in `depth` more loops, and the tile's cells begin at `starts`.
    """
    for owner in reversed(owners):
        loop, work = owner.of.sums[0], owner.of.work
        address = nest.address + (0,) * depth + loop.address[len(nest.address) :]
        name = planner.name(address)
        above, below = _outside(nest, owner, work, starts, side)
        if above:
            _, name = planner.cut(name, maximum(*above))
        if below:
            planner.cut(name, minimum(*below))


def _outside(
    nest: Nest, owner: Owner, work: Work, starts: Cell, side: int
) -> tuple[list[Affine], list[Affine]]:
    """The values of the sum's iterator from which on, and below which, operands miss the tile."""
    step, instances = owner.of.sums[0].value(work.leaf), nest.program.instances(work.leaf)
    cell = [axis.coordinate(work.leaf) for axis in owner.axes]
    bounds: tuple[dict[Affine, Affine], dict[Affine, Affine]] = {}, {}
    for reference in work.statement.references:
        access = reference.access
        if access.array not in nest.written or len(access.indices) < len(cell):
            continue
        for index, own, start in zip(access.indices[-len(cell) :], cell, starts, strict=True):
            if not (offset := index - step).is_constant:
                continue
            if not satisfiable(instances & (index > own)):
                bounds[1][own - offset] = start - offset
            elif not satisfiable(instances & (index < own)):
                bounds[0][own - offset] = start + side - offset
    return _tightest(bounds[0], instances, 1), _tightest(bounds[1], instances, -1)


def _tightest(bounds: dict[Affine, Affine], instances: Condition, sign: int) -> list[Affine]:
    """Those that no other makes redundant, judged by the cell's own coordinates."""
    kept = dict(bounds)
    for own in bounds:
        if any(other != own and implies(instances, (other - own) * sign >= 0) for other in kept):
            del kept[own]
    return list(kept.values())


def separated(planner: Planner, address: Address, is_main: Callable[[Work], bool]) -> list[Address]:
    """Distribute so that each main statement is alone, where it can be."""
    _part_temporaries(planner, address, is_main)
    nest = planner.nest(address)
    graph = DependenceGraph(nest, part_inner=True)

    def together(first: Component, second: Component) -> bool:
        members = first.members + second.members
        return not any(is_main(nest.works[n]) for n in members) and not graph.group(members).carries

    return distributed(planner, graph, together)


def _part_temporaries(planner: Planner, address: Address, is_main: Callable[[Work], bool]) -> None:
    """Give an inner loop its own copies of a scalar that others use too, but not with it."""
    nest = planner.nest(address)
    for array in sorted(name for name in nest.written if not nest.program.array[name].shape):
        users = [work for work in nest.works if array in work.statement.arrays]
        owners = [child for child in nest.children if child.owns(array)]
        if any(all(owner not in user.loops for owner in owners) for user in users):
            owners = [o for o in owners if any(o in u.loops and is_main(u) for u in users)]
        elif len(owners) == 1:
            continue
        for owner in reversed(owners):
            planner.schedule.expand(array, planner.name(owner.address))
