"""Running several chains of a slow recurrence side by side, so that none waits."""

from loopwright.auto import calls
from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.config import crowding
from loopwright.auto.costs import calls_library, least_latency, operations, recurrence_latency
from loopwright.auto.nest import Nest
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.neighbours import coordinates, edges_of, is_plain, lag_for, tables
from loopwright.auto.rules.strips import full_range
from loopwright.ir.affine import maximum, minimum, var
from loopwright.ir.expr import names_in, substitute
from loopwright.poly.flow import outer_name

_FEW_ROWS, _MOST_ROWS = 4, 16
# Below this many cycles from one cell to the next, interleaving costs more than it hides.
# The first is for rows that are written out, and the second for a loop over them.
_SHORT_LATENCY, _LONG_LATENCY = 3, 8
# And so does that loop if there are fewer cycles than this for each operation.
_SPARE_SLOTS = 1.2
_SWEEPS, _MOST_WORKS = 4, 12


class Interleaving(BuiltinRule):
    """Runs a few rows of a recurrence side by side, each level with the one before or behind it."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        inner = nest.only_child
        if inner is None or nest.is_short or inner.is_short or not inner.is_innermost:
            return False
        if nest.is_concurrent or inner.is_concurrent:
            return False
        if (rows := _rows_to_interleave(inner)) == 1:
            return False
        places = coordinates(nest)
        if places is None or (edges := edges_of(nest, places)) is None:
            return False
        # The processor staggers a few rows itself, and level ones share what they read of a column.
        lag = lag_for((edge.least for edge in edges), strictly=rows > _FEW_ROWS)
        row, column = (var(each.loop.variable) * each.sign for each in (nest, inner))
        order = row // rows, column + row % rows * lag, row % rows
        names = [planner.name(each.address) for each in (nest, inner)]
        planner.take(calls.permute(names, (nest.loop.variable, inner.loop.variable), order))
        if rows < _MOST_ROWS:
            _write_out_rows(planner, planner.nest(inner.address))
        planner.note(nest, f"has {rows} {'skewed ' * bool(lag)}rows interleaved, to hide latency")
        return True


class Staggering(BuiltinRule):
    """Runs a few sweeps over a grid side by side, each some rows behind the one before. It is for
    rows that hold a slow recurrence among other loops, and so cannot be interleaved themselves."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        # It uses one core. From 8 up, time tiles in waves gain more.
        if setting.tiled or crowding(planner.target) > 1 or (rows := _rows(nest)) is None:
            return False
        places = [work.leaf.positions[nest.depth : nest.depth + 2] for work in nest.works]
        if (edges := edges_of(nest, places)) is None:
            return False
        sweep, row = (var(each.loop.variable) * each.sign for each in (nest, rows))
        lag = lag_for(edge.least for edge in edges)
        order = sweep // _SWEEPS, row + sweep % _SWEEPS * lag, sweep % _SWEEPS
        names = [planner.name(each.address) for each in (nest, rows)]
        planner.take(calls.permute(names, (nest.loop.variable, rows.loop.variable), order))
        sweeps = (*rows.address, 0)
        parts = [[planner.name((*sweeps, number))] for number in range(len(rows.loop.body))]
        with planner.successors(sweeps) as pieces:
            planner.schedule.distribute(planner.name(sweeps), parts)
        for piece in map(planner.nest, filter(planner.is_loop, pieces)):
            if (chain := piece.only_child) is not None and _waits(chain):
                name, along = planner.name(piece.address), planner.name(chain.address)
                planner.schedule.reorder(along, name)
                planner.unroll_last(name)
                planner.schedule.isolate(along, [name])
        planner.note(nest, f"has {_SWEEPS} sweeps staggered, to hide latency")
        return True


def _rows(nest: Nest) -> Nest | None:
    """The loop over the rows, if Staggering fits."""
    rows = nest.only_child
    if rows is None or nest.height != 3 or len(rows.children) < 2 or len(nest.works) > _MOST_WORKS:
        return None
    if any(each.is_short or each.is_concurrent for each in (nest, rows)) or calls_library(nest):
        return None
    return rows if any(map(_waits, rows.children)) else None


def _waits(loop: Nest) -> bool:
    """Whether each iteration waits long for a cell that the one before has stored."""
    own = outer_name(loop.depth)
    before = (substitute(work.placed.target, {own: var(own) - 1}) for work in loop.works)
    is_chain = any(own in names_in(each) and each in loop.accesses for each in before)
    return is_chain and recurrence_latency(loop) >= _LONG_LATENCY


def _write_out_rows(planner: Planner, along: Nest) -> None:
    """Between the ends of the loop, where the rows start and finish one by one."""
    starts, ends = full_range(along)
    name = planner.name(along.address)
    if starts:
        _, name = planner.cut(name, maximum(*starts))
    if ends:
        name, _ = planner.cut(name, minimum(*ends))
    rows = (*planner.find(name), 0)
    planner.unroll_last(planner.nest(rows).loop.name)
    planner.schedule.isolate(name, [planner.name(rows)])


def _rows_to_interleave(loop: Nest) -> int:
    """A few are written out, and pass their cells on in registers. Many stay a loop."""
    # The channels of a pixel are chains of their own already.
    if any(each.trips != 1 and each.is_independent for each in loop.children):
        return 1
    cycles = recurrence_latency(loop)
    if is_plain(loop) and _SHORT_LATENCY <= cycles < _MOST_ROWS:
        is_slow = recurrence_latency(loop, least_latency) >= _LONG_LATENCY
        # More than eight rows may all fall into one set of the cache.
        return 8 if is_slow and tables(loop) == 1 else _FEW_ROWS
    return _MOST_ROWS if cycles >= max(_LONG_LATENCY, _SPARE_SLOTS * operations(loop)) else 1
