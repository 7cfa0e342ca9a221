"""Updates of a whole matrix from its own pivot row and column, as for all shortest paths.

    for k in range(n):
        for i, j in ...:
            d[i, j] = min(d[i, j], d[i, k] + d[k, j])

Each step rewrites what the next one reads, so steps cannot be tiled as they stand. But the rows of
a block of pivots can run ahead, and leave copies of each pivot row as the other rows would have
found it. So can their columns. What is left are plain products of those copies.
"""

from dataclasses import replace

from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.config import crowding, lanes, multiple
from loopwright.auto.nest import Nest
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.accumulations import contractions
from loopwright.auto.rules.parallelism import pivot_of
from loopwright.auto.rules.pivot_blocks import run_ahead
from loopwright.auto.threads import share_out
from loopwright.ir.affine import var
from loopwright.poly.flow import outer_name

# A tile of the copied rows stays in L1.
_MOST_PIVOTS, _ROW_BYTES = 64, 256


class Closures(BuiltinRule):
    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        if setting.tiled or nest.trips is not None or len(nest.works) > 1 or len(nest.chain) != 3:
            return False
        if any(each.sign < 0 for each in nest.chain):
            return False
        if not any(each.of.sums == (nest,) for each in contractions(nest)):
            return False
        step = var(outer_name(nest.depth))
        if not all(each.sharing.races and pivot_of(each) == step for each in nest.chain[1:]):
            return False
        (work,) = nest.works
        wanted = min(_MOST_PIVOTS, _ROW_BYTES / work.statement.target.dtype.bytes)
        count = multiple(planner.scaled("block", wanted), 8)
        (block,) = planner.wrap(
            nest.address, {work.statement.label: [work.leaf.positions[nest.depth] // count]}
        )
        start, steps = var(block) * count, (*nest.address, 0)
        *sides, pivots = run_ahead(planner, steps, (*steps, 0), start, count)
        for side in sides:
            *products, columns = run_ahead(planner, side, (*side, 0, 0), start, count)
            for each in products:
                _tile_product(planner, planner.nest(each), count, setting)
            planner.visit(columns, setting)
        if crowding(planner.target) > 1:
            planner.visit(pivots, setting)
        else:
            # A few cores lose little while one has the block's own rows, and the code is shorter.
            for rows in reversed(planner.nest(pivots).children):
                planner.visit_inside(rows.address, replace(setting, threaded=True))
        planner.note(nest, f"runs the rows and columns of {count} pivots ahead of the others")
        return True


def _tile_product(planner: Planner, nest: Nest, side: int, setting: Setting) -> None:
    """Square tiles, a few rows of which stay in registers. The operands are copies already."""
    schedule, (work,) = planner.schedule, nest.works
    target = work.statement.target
    steps, rows, columns = (planner.name(each.address) for each in nest.chain)
    vectors = -(-side // lanes(planner.target, target.dtype))
    held = max(planner.target.vector_registers // 2 // vectors, 1)
    (groups, strips), (row, column) = schedule.tile([rows, columns], [held, side])
    schedule.reorder(strips, groups, steps)
    band = work.leaf.positions[nest.depth + 1] // side
    planner.wrap(nest.address, {work.statement.label: [band]})
    schedule.vectorize(column)
    schedule.isolate(steps, [row, column])
    whole = (*nest.address, 0, 0, 0)
    planner.unroll_last(row)
    with planner.successors(whole) as parts:
        schedule.cache(planner.name(whole), target.array)
    for copy in parts[::2]:
        schedule.vectorize(planner.name((*copy, 0)))
    if not setting.threaded:
        share_out(planner, nest.address)
