"""A small product for each pixel, with the same weights for all: a convolution in array code."""

from dataclasses import replace

from loopwright.auto import calls
from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.config import lanes
from loopwright.auto.nest import MANY_STATEMENTS, Nest, stride
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.accumulations import Contraction, contractions, parts, varies
from loopwright.auto.threads import outer_loops, share_out
from loopwright.ir.expr import Expr, arrays_read
from loopwright.ir.tree import loops, names_of

# So many sums hide the latency of their additions.
_ROWS = 8


class ThinProducts(BuiltinRule):
    """The weights are packed once for all pixels, and the other operand not at all. There may be
    only a few channels, so the register tile is one vector wide."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        if setting.threaded or len(nest.works) > MANY_STATEMENTS or len(nest.chain) < 2:
            return False
        found = contractions(nest)
        if len(found) != 1 or not _is_for_each_pixel(nest, product := found[0]):
            return False
        if (weights := _shared_weights(nest, product)) is None:
            return False
        outer, shared = planner.name(nest.address), outer_loops(nest)
        sums = {planner.name(loop.address): loop for loop in product.of.sums}
        axes = planner.name(product.rows.address), planner.name(product.columns.address)
        for each in reversed(product.batch[-1].children):
            if each is not product.rows:
                planner.visit(each.address, replace(setting, threaded=True))
        schedule, target = planner.schedule, product.work.statement.target
        width = lanes(planner.target, target.dtype)
        (_, by_columns), (row, column) = schedule.tile(axes, (_ROWS, width))
        schedule.reorder(*sums, row, column)
        used = [name for name, loop in sums.items() if varies(weights[1], loop)]
        planner.take(calls.pack(outer, weights[0], [by_columns, *used, column]))
        _hold_in_registers(planner, next(iter(sums)), target.array, column)
        schedule.isolate(by_columns, [row])
        planner.unroll_last(row)
        planner.note(nest, f"has a {_ROWS} x {width} register tile, and packs its weights once")
        planner.note(nest, "has threads")
        share_out(planner, planner.find(outer), shared)
        return True


def _is_for_each_pixel(nest: Nest, product: Contraction) -> bool:
    """Whether two or more parallel loops stand round it, and its sums go to a temporary."""
    work, batch = product.work, product.batch
    if len(batch) < 2 or batch != nest.chain[: len(batch)]:
        return False
    return (
        product.rows is work.loops[len(batch)]
        and stride(work.placed.target, product.columns) == "unit"
        and batch[-1].owns(work.statement.target.array)
        and nest.is_independent
    )


def _shared_weights(nest: Nest, product: Contraction) -> tuple[Expr, Expr] | None:
    """The one factor that varies along the columns, if it is the same for every pixel and row. It
    is given as the source has it, and in terms of positions."""
    source, placed = product.work.statement, product.work.placed
    terms = (pair for pair in parts(source.value, placed.value) if pair[1] != placed.target)
    factors = [pair for term in terms for pair in parts(*term) if varies(pair[1], product.columns)]
    if len(factors) != 1 or arrays_read(factors[0][1]) & nest.written:
        return None
    is_shared = not any(varies(factors[0][1], loop) for loop in (*product.batch, product.rows))
    return factors[0] if is_shared else None


def _hold_in_registers(planner: Planner, sums: str, array: str, column: str) -> None:
    schedule, known = planner.schedule, names_of(planner.program.body)
    schedule.cache(sums, array)
    schedule.pad(sums, [column])
    schedule.vectorize(column)
    for address, loop in loops(planner.program.body):
        if loop.name not in known and not planner.nest(address).children:
            schedule.vectorize(planner.name(address))
