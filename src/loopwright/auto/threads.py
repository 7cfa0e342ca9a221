"""Giving a loop threads, once what is inside it has been scheduled."""

import math
from collections import defaultdict
from dataclasses import replace
from itertools import takewhile

from loopwright.auto.config import crowding, multiple
from loopwright.auto.costs import calls_library, latency
from loopwright.auto.nest import SHORT, Nest, Work, far_rows
from loopwright.auto.planner import Planner
from loopwright.auto.rules.accumulations import varies
from loopwright.ir.affine import Atom, Condition, Constraint, Mod, conjuncts
from loopwright.ir.expr import Call, Expr, Holds, Select, arrays_read, names_in, operands, walk
from loopwright.ir.tree import Address

# Threads pay for waking and joining them from about this many cycles of work.
_LEAST_CYCLES = 150_000
# A `prange` is measured against Numba's threads, which always start.
_LEAST_IF_ASKED = 50_000
_BYTES_IN_A_CYCLE = 16
_UNSKIPPED = 0.5
# What a statement costs besides its operations, if it stores nothing.
_IN_A_REGISTER = 0.25
# These have iterations enough, and in a further one the compiler would compute each address anew.
_MOST_MERGED = 3
_PIECE_OF_A_ROW = 8192


def share_out(planner: Planner, address: Address, loops: int = 1, *, uneven: bool = False) -> None:
    """Share out the parallel loop at `address`, as one with the next `loops - 1`."""
    if planner.target.cores == 1:
        return
    nest = planner.nest(address)
    # A skewed loop's middle iterations are the long ones, which two threads still halve evenly.
    uneven = uneven or (crowding(planner.target) > 1 and _is_skewed(nest))
    policy = "dynamic" if uneven or is_uneven(nest) else "static"
    is_asked = any(loop.axis == "prange" for loop in nest.path)
    cycles = _LEAST_IF_ASKED if is_asked else _LEAST_CYCLES
    least = multiple(cycles / _dearest_iteration(planner, nest), 1000)
    name = planner.name(address + (0,) * (loops - 1))
    for depth in reversed(range(loops - 1)):
        name = planner.schedule.merge(planner.name(address + (0,) * depth), name)
    planner.schedule.parallelize(name, schedule=policy, min_work=least)


def loops_to_share(planner: Planner, nest: Nest) -> int:
    """How many loops to share out as one. Batches may be few, so their cache tiles count too."""
    chain = nest.chain
    tiles = [number for number, each in enumerate(chain) if each.loop.name in planner.over_tiles]
    parallel = takewhile(lambda each: each.is_independent, chain[: tiles[-1] + 1] if tiles else ())
    return len(list(parallel)) or with_pieces_of_rows(planner, nest)


def outer_loops(nest: Nest) -> int:
    """How many loops to share out as one, since the outermost may have a single iteration. A long
    one stays inside, to make up for what that costs in each."""
    inner = nest.only_child
    is_whole = inner is not None and inner.height > 1 and not inner.has_control
    if inner is None or not (is_whole and inner.is_independent) or is_uneven(nest):
        return 1
    return min(1 + outer_loops(inner), _MOST_MERGED)


def with_pieces_of_rows(planner: Planner, nest: Nest) -> int:
    """As `outer_loops`, but many cores may outnumber the rows, so long ones are split for them."""
    count = outer_loops(nest)
    row = nest.chain[count - 1].only_child
    if crowding(planner.target) == 1 or count == _MOST_MERGED or row is None or row.children:
        return count
    if row.trips is not None or row.has_control or not row.is_independent:
        return count
    if any(map(is_uneven, nest.chain[:count])):
        return count
    planner.schedule.split(planner.name(row.address), _PIECE_OF_A_ROW)
    return count + 1


def _is_skewed(nest: Nest) -> bool:
    positions = (work.leaf.positions[nest.depth] for work in nest.works)
    return not nest.is_innermost and any(len(each.names) > 1 for each in positions)


def _dearest_iteration(planner: Planner, nest: Nest) -> float:
    """The cycles of one instance, as `min_work` counts them: after short loops are written out."""
    bodies = defaultdict[Address, float](float)
    # A statement at the end of a row runs far less often than that count says.
    for work in (each for each in nest.works if len(each.long_loops) == nest.height):
        inside = list(takewhile(planner.writes_out, reversed(work.loops[1:])))
        copies = math.prod(loop.trips or 1 for loop in inside)
        bodies[work.loops[-1 - len(inside)].address] += copies * _cycles(work) * _share(work)
    return max(bodies.values())


def _share(work: Work) -> float:
    """Of its instances, how many are likely to run. A test of the data may skip whole rows."""
    guard, row = work.placed.guard, work.loops[-1]
    if guard is None or len(work.long_loops) < 2 or row.has_control:
        return 1
    return 1 if varies(guard, row) or arrays_read(guard) & row.written else _UNSKIPPED


def _cycles(work: Work) -> float:
    """Roughly what one instance costs."""
    changing = {*work.statement.iterators, *work.nest.written}
    besides = 1 if work.statement.target.indices else _IN_A_REGISTER
    each = besides + _latencies(work.computed, changing) / 3
    # The cheapest of several cases already understates the others.
    tests = (part.condition for part in walk(work.computed) if isinstance(part, Select))
    iterators = work.statement.iterators
    cases = sum(isinstance(e, Holds) and e.condition.names.isdisjoint(iterators) for e in tests)
    if cases >= 2 or not _has_lanes(work):
        return each
    # Cells that no other iteration uses come from beyond the core's own caches.
    streams = (e for e in work.accesses if all(varies(e, loop) for loop in work.long_loops))
    return max(each / 4, sum(e.dtype.bytes for e in streams) / _BYTES_IN_A_CYCLE)


def _has_lanes(work: Work) -> bool:
    """Those that are marked, or that a compiler is likely to find round several statements."""
    if any(loop.loop.vector for loop in work.loops):
        return True
    row = (work.long_loops or work.loops)[-1]
    is_plain = len(row.works) > 1 and not (far_rows(row, row) or calls_library(row))
    return is_plain and not row.has_control and row.is_independent


def _latencies(expr: Expr, changing: set[str]) -> int:
    """Of the operations that no compiler would take out of the nest. Where sizes choose among some,
    the cheapest must pay for threads too."""
    if changing.isdisjoint(names_in(expr) | arrays_read(expr)):
        return 0
    if isinstance(expr, Select) and isinstance(expr.condition, Holds):
        return min(_latencies(each, changing) for each in (expr.then, expr.otherwise))
    own = latency(expr) if isinstance(expr, Call) else 0
    return own + sum(_latencies(each, changing) for each in operands(expr))


def is_uneven(nest: Nest) -> bool:
    """Whether the loops inside are longer in some iterations than in others, as in a triangle."""
    for work in nest.works:
        own = work.leaf.positions[nest.depth].names
        inner = set(work.statement.iterators) - own
        inner -= {name for at in work.leaf.positions[: nest.depth] for name in at.names}
        # A remainder, as of a red-black sweep, moves a bound by a cell or two.
        parts = [_without_remainders(part) for part in conjuncts(work.statement.domain)]
        if nest.trips is None:
            # Of many blocks of a fixed length, only the last is short.
            inner -= {name for name in inner if any(_caps(part, name) for part in parts)}
        for part in parts:
            if part.names & own and part.names & inner:
                return True
    return False


def _without_remainders(part: Condition) -> Condition:
    if not isinstance(part, Constraint):
        return part
    terms = (each for each in part.value.terms if not _is_small_remainder(each[0]))
    return replace(part, value=replace(part.value, terms=tuple(terms)))


def _is_small_remainder(atom: Atom) -> bool:
    return isinstance(atom, Mod) and atom.divisor <= SHORT


def _caps(part: Condition, name: str) -> bool:
    """Whether it bounds the iterator from above by a constant."""
    is_upper = isinstance(part, Constraint) and part.value.coefficient(name) < 0
    return is_upper and part.names == {name}
