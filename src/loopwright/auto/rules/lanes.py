"""The last rule for any loop: threads outermost, and a stride-one SIMD loop innermost."""

from dataclasses import replace

from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.costs import can_take_lanes, issue_cycles
from loopwright.auto.nest import Nest, far_rows, stride
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.accumulations import contractions, varies
from loopwright.auto.rules.copied_strips import copied_strip
from loopwright.auto.rules.strips import Strip, sink, wanted_strip, write_out_short_loops
from loopwright.auto.threads import loops_to_share, share_out
from loopwright.ir.expr import Access, Expr, walk
from loopwright.ir.tree import Address
from loopwright.poly.flow import outer_name

_TRANSPOSED_TILE = 32
# A loop of fixed length is offered threads from here on.
_LONG_LOOP = 65536
_STRIDED_COPIES = 4


class Lanes(BuiltinRule):
    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        if nest.height == 0 or nest.is_innermost:
            mark_innermost(planner, nest, setting)
            return True
        if nest.is_short or not nest.can_be_split:
            if not (setting.threaded or nest.is_short):
                planner.note(nest, f"runs in order, since {nest.obstacle}")
            return False
        if nest.sharing.reductions and (setting.threaded or (nest.depth and nest.contention)):
            return False
        if nest.contention:
            planner.note(nest, f"runs in order, since {nest.contention}")
            return False
        if nest.fp == "fast" and nest.is_independent and _has_short_sums(nest, setting):
            nest = replace(nest, fp="strict")
        is_batch = any(nest in each.batch for each in contractions(nest))
        strips = {
            inner.address: strip
            for inner in (() if is_batch else nest.innermost())
            if (strip := wanted_strip(planner, nest, inner)) is not None
        }
        if strips:
            return self._in_strips(planner, nest, strips, setting)
        address = nest.address
        if inner := _transposed_with(nest):
            planner.note(nest, "is tiled, since it reads or writes across rows")
            _tile_transposition(planner, nest, inner)
        else:
            planner.visit_inside(address, replace(setting, threaded=True))
        if not setting.threaded:
            planner.note(nest, "has threads")
            share_out(planner, address, loops_to_share(planner, planner.nest(address)))
        return True

    def _in_strips(
        self, planner: Planner, nest: Nest, strips: dict[Address, Strip], setting: Setting
    ) -> bool:
        for address in strips:
            _count_from_the_start(planner, nest, planner.nest(address))
        nest = replace(nest, program=planner.program)
        copied = copied_strip(planner, nest, strips)
        if copied and planner.attempt(
            self, nest, lambda: sink(planner, nest, strips, copied, setting)
        ):
            return True
        strip = max(strips.values(), key=lambda each: (each.purpose == "chains", each.width))
        if strip.purpose == "rows" and _interchanged(planner, nest):
            planner.visit(nest.address, setting)
            return True
        return sink(planner, nest, strips, strip, setting)


def _has_short_sums(nest: Nest, setting: Setting) -> bool:
    """Those within a tile or over a sliding window seldom pay for lanes of their own."""
    rows = list(nest.innermost())
    is_along_rows = not any(far_rows(each, each) for each in rows)
    return is_along_rows and (setting.recurrent or all(_slides(each, nest) for each in rows))


def _slides(inner: Nest, nest: Nest) -> bool:
    outer = outer_name(nest.depth)
    return nest.sign == inner.sign == 1 and all(e and e.coefficient(outer) == 1 for e in inner.ends)


def _count_from_the_start(planner: Planner, nest: Nest, inner: Nest) -> None:
    """Let a window that slides with the nest count from its own start, as all lanes then do."""
    if _slides(inner, nest):
        planner.schedule.skew(planner.name(inner.address), planner.name(nest.address), -1)


def _interchanged(planner: Planner, nest: Nest) -> bool:
    """Whole rows are better than strips, if the loop that takes this one's place is parallel."""
    inner = nest.only_child
    if inner is None or inner.is_short or not inner.is_independent:
        return False
    planner.schedule.reorder(planner.name(inner.address), planner.name(nest.address))
    return True


def _transposed_with(nest: Nest) -> Nest | None:
    """The innermost loop of a perfect parallel nest, if it crosses rows that `nest` follows."""
    inner = nest.only_child
    while inner is not None and not inner.is_innermost and inner.is_independent:
        inner = inner.only_child
    if (
        inner is None
        or nest.trips is not None
        or not (nest.is_independent and inner.is_independent)
    ):
        return None
    crossed = (stride(a, inner) == "far" and stride(a, nest) == "unit" for a in inner.accesses)
    return inner if any(crossed) else None


def _tile_transposition(planner: Planner, nest: Nest, inner: Nest) -> None:
    outer, *between, last = (planner.name(each.address) for each in nest.down_to(inner.address))
    if between:
        planner.schedule.reorder(*between, outer)
    planner.schedule.tile([outer, last], [_TRANSPOSED_TILE] * 2)


def _compares_iterator(guard: Expr, nest: Nest) -> bool:
    """Whether the test varies along the loop, though the data that it reads do not."""
    reads = (part for part in walk(guard) if isinstance(part, Access))
    return varies(guard, nest) and not any(
        varies(read, nest) or read.array in nest.written for read in reads
    )


def _is_light_and_strided(nest: Nest) -> bool:
    """Whether it has no vectors, and spends as long on its loop as on its one store."""
    if len(nest.works) > 1 or nest.children or issue_cycles(nest.works[0].statement) > 1:
        return False
    rows = nest.works[0].placed.target.indices[:-1]
    return any(outer_name(nest.depth) in each.names for each in rows)


def mark_innermost(planner: Planner, nest: Nest, setting: Setting) -> None:
    """Mark a loop that holds no long one."""
    flat = write_out_short_loops(planner, nest)
    if nest.is_short:
        return
    if not nest.can_be_split:
        if not setting.threaded and nest.depth == 0:
            planner.note(nest, f"runs in order, since {nest.obstacle}")
        return
    if flat and can_take_lanes(nest) and nest.loop.axis != "opaque":
        planner.schedule.vectorize(planner.name(nest.address))
    # A compiler splits a loop where such a test turns, but not once OpenMP has shared it out.
    guards = (work.placed.guard for work in nest.works)
    turns = any(guard is not None and _compares_iterator(guard, nest) for guard in guards)
    turns = turns and not nest.sweeps_a_selection
    may_be_long = nest.trips is None or nest.trips >= _LONG_LOOP
    if nest.depth == 0 and nest.trips is None and _is_light_and_strided(nest):
        planner.schedule.unroll(planner.name(nest.address), _STRIDED_COPIES)
    if may_be_long and not (setting.threaded or turns or nest.contention):
        share_out(planner, nest.address)
