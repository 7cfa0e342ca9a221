"""A small product for each pixel, with the same weights for all: a convolution in array code."""

from dataclasses import replace

from loopwright.auto import calls
from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.config import lanes
from loopwright.auto.nest import MANY_STATEMENTS, Nest, stride
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.accumulations import Contraction, contractions, parts, varies
from loopwright.auto.threads import outer_loops, share_out
from loopwright.ir.expr import Access, Expr, walk
from loopwright.ir.tree import loops

# So many sums hide the latency of their additions.
_ROWS = 8


class ThinProducts(BuiltinRule):
    """The weights are packed once for all pixels, and the other operand not at all. There may be
    only a few channels, so the register tile is one vector wide."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        if setting.threaded or len(nest.works) > MANY_STATEMENTS or nest.has_control:
            return False
        match contractions(nest):
            case [found] if (weights := _shared_weights(nest, found)) is not None:
                pass
            case _:
                return False
        schedule, target = planner.schedule, found.work.statement.target
        outer, shared = planner.name(nest.address), outer_loops(nest)
        sums = [planner.name(loop.address) for loop in found.of.sums]
        names = planner.name(found.rows.address), planner.name(found.columns.address)
        width = lanes(planner.target, target.dtype)
        inside = planner.nest(found.batch[-1].address).children
        others = [each for each in inside if each not in found.work.loops]
        for each in reversed(others):
            planner.visit(each.address, replace(setting, threaded=True))
        (_, by_columns), (row, column) = schedule.tile(names, (_ROWS, width))
        schedule.reorder(*sums, row, column)
        used = [
            name for loop, name in zip(found.of.sums, sums, strict=True) if varies(weights[1], loop)
        ]
        planner.take(calls.pack(outer, weights[0], [by_columns, *used, column]))
        known = {loop.name for _, loop in loops(planner.program.body)}
        schedule.cache(sums[0], target.array)
        schedule.pad(sums[0], [column])
        schedule.vectorize(column)
        for address, loop in reversed(loops(planner.program.body)):
            if loop.name not in known and not planner.nest(address).children:
                schedule.vectorize(planner.name(address))
        schedule.isolate(by_columns, [row])
        planner.unroll_last(row)
        planner.note(nest, f"has a {_ROWS} x {width} register tile, and packs its weights once")
        planner.note(nest, "has threads")
        share_out(planner, planner.find(outer), shared)
        return True


def _shared_weights(nest: Nest, found: Contraction) -> tuple[Expr, Expr] | None:
    """The factor that varies along the columns, as the source has it and in terms of positions,
    if it is the same for two or more loops round a product into a temporary."""
    work, batch = found.work, found.batch
    if len(batch) < 2 or batch != nest.chain[: len(batch)] or not nest.is_independent:
        return None
    if not batch[-1].owns(work.statement.target.array) or not batch[-1].is_independent:
        return None
    if (
        found.rows is not work.loops[len(batch)]
        or stride(work.placed.target, found.columns) != "unit"
    ):
        return None
    terms = (
        pair
        for pair in parts(work.statement.value, work.placed.value)
        if pair[1] != work.placed.target
    )
    factors = [pair for term in terms for pair in parts(*term) if varies(pair[1], found.columns)]
    if len(factors) != 1 or any(varies(factors[0][1], loop) for loop in (*batch, found.rows)):
        return None
    reads = (part for part in walk(factors[0][1]) if isinstance(part, Access))
    return None if any(each.array in nest.written for each in reads) else factors[0]
