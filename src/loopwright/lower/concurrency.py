"""Which of the loops that may run at once do.

Only the outermost of nested threaded loops starts threads, and only the innermost of nested
concurrent loops gets SIMD lanes. Running a marked loop in order is always right.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from loopwright.ir.affine import FALSE, Affine, affine, var
from loopwright.ir.code import (
    Code,
    Exit,
    For,
    If,
    Item,
    Let,
    Remark,
    While,
    items,
    labels_left,
    map_bodies,
    only_if,
    statements_in,
)
from loopwright.ir.expr import Call, Const, Expr, Holds, Index
from loopwright.ir.statement import Statement
from loopwright.ir.types import bool_, f64
from loopwright.lower.bands import band, has_loops, map_iteration, remarked
from loopwright.lower.job import Lowering
from loopwright.lower.reductions import fits_accumulators, is_locked
from loopwright.lower.work import outer_bound, product, trip_counts

# Few enough that taking one costs nothing beside its work, and enough to even the threads out.
CHUNKS_FOR_A_THREAD = 16
# Of a twin, in a text that is read and proved, and in one that only Python loads.
_FEW_STATEMENTS, _SOME_STATEMENTS = 4, 24
# A longer kernel would take too long to compile with a twin for each nest.
_MOST_FOR_TWINS = 400
# Each thread clears a copy of an array that it reduces into, and they add those up in turn.
_WORK_FOR_A_COPIED_CELL = 16


@dataclass(frozen=True)
class _Around:
    threaded: bool = False
    repeated: bool = False
    from_c: bool = False
    hosted: bool = False
    # The statements that update their cells under a lock.
    locked: frozenset[str] = frozenset()


def choose_concurrency(code: Code, job: Lowering) -> Code:
    from_c = job.program.language != "python"
    # With no other version, small calls come here, and each idle team would cost them as much.
    takes_all = job.destination.is_only and len(job.program.statements) <= _MOST_FOR_TWINS
    return _chosen(code, _Around(repeated=takes_all, from_c=from_c, hosted=job.destination.hosted))


def _chosen(code: Code, around: _Around) -> Code:
    def chosen(item: Item) -> Code:
        if isinstance(item, For):
            return _loop(item, around)
        inside = replace(around, repeated=True) if isinstance(item, While) else around
        return (map_bodies(item, lambda body: _chosen(body, inside)),)

    return tuple(new for item in code for new in chosen(item))


def _loop(loop: For, around: _Around) -> Code:
    marks, remarks = loop.marks, []
    loop = remarked(loop, independent=marks.concurrent)
    if marks.concurrent and labels_left(loop.body):
        # It has one iteration at most, or its exit would be a race.
        loop = remarked(loop, threads=None, vector=False)
    if marks.vector and (obstacle := _simd_obstacle(loop, around)):
        remarks.append(Remark(f"No SIMD lanes: {obstacle}."))
        loop = remarked(loop, vector=False)
    if marks.threads is not None and around.threaded:
        remarks.append(Remark("Parallel, but the threads are already at work on an outer loop."))
        loop = remarked(loop, threads=None)
    if loop.marks.threads is None or loop.marks.threads.min_work is None:
        return (*remarks, _shared_out(loop, around))
    is_enough, worth = _worth(loop, loop.marks.threads.min_work)
    alone = _with_privates_inside(remarked(loop, threads=None))
    if around.hosted and is_enough == Holds(FALSE):
        return (*remarks, _shared_out(alone, around))
    shared = _shared_out(remarked(loop, worth=worth), around)
    if not has_serial_twin(
        loop, repeated=around.repeated, from_c=around.from_c, hosted=around.hosted
    ):
        return (*remarks, shared)
    return (*remarks, If(is_enough, (shared,), (_shared_out(alone, around),)))


def _with_privates_inside(loop: For) -> For:
    """Each iteration of a band has its own, and keeps them when the band comes apart."""
    if len(loops := band(loop)) == 1:
        return loop
    inner = remarked(loops[1], private=loop.marks.private + loops[1].marks.private)
    return replace(remarked(loop, private=()), body=(_with_privates_inside(inner),))


def has_serial_twin(loop: For, *, repeated: bool, from_c: bool, hosted: bool) -> bool:
    """Even an OpenMP region that starts no threads costs as much as a short loop. So one that is
    small, and innermost or `repeated`, stands a second time without threads.

    So does one round SIMD lanes that is `from_c`. Its sizes are often macros, and only outside a
    team does the compiler make constants of the bounds. And so does one round sums in lanes, since
    the source's order is too slow to take the small calls."""
    # A band that threads run as a box would have other loops in its twin, which defeats a proof.
    is_ragged = any(loop.iterator in e.start.names | e.last.names for e in band(loop)[1:])
    most = _SOME_STATEMENTS if hosted else _FEW_STATEMENTS
    is_small = len(statements_in(loop.body)) <= most and not is_ragged
    lanes = [each for each in items(loop.body) if isinstance(each, For) and each.marks.vector]
    needs_lanes = bool(lanes) if from_c else hosted and any(e.marks.reductions for e in lanes)
    return not has_loops(loop.body) or (is_small and (repeated or needs_lanes))


def as_shared_out(loop: For) -> For:
    """An outermost threaded loop, with the band and the chunks that its team gets."""
    return _shared_out(loop, _Around())


def _shared_out(loop: For, around: _Around) -> For:
    """The loop with the marks that it keeps, and the loops inside it."""
    if not loop.marks.concurrent:
        loop = remarked(loop, merged=False, reductions=())
        return replace(loop, body=_chosen(loop.body, replace(around, repeated=True)))
    if how := loop.marks.threads:
        locked = (each.statements for each in loop.marks.reductions if is_locked(loop, each))
        around = _Around(threaded=True, locked=around.locked.union(*locked))
        is_open = how.schedule == "dynamic" and how.chunk is None
        is_light = not has_loops(loop.body) or _is_irregular(loop.body)
        if is_open and (is_light or column_stores(loop)):
            loop = remarked(loop, chunks=CHUNKS_FOR_A_THREAD)
    return map_iteration(_collapsed([loop]), lambda body: _chosen(body, around))


def _is_irregular(code: Code) -> bool:
    return any(
        isinstance(item, While | Exit) or (isinstance(item, Let) and type(item.value) is not Index)
        for item in items(code)
    )


def column_stores(loop: For) -> list[Statement]:
    """Those by which threads that take neighbouring iterations write to the same cache lines."""
    in_rows = (each for each in statements_in(loop.body) if len(each.target.indices) > 1)
    return [s for s in in_rows if abs(s.target.indices[-1].coefficient(loop.iterator)) == 1]


def _worth(loop: For, min_work: int) -> tuple[Expr, Expr]:
    """Whether the loop has the work that its threads need, and how many times over."""
    counts = trip_counts(loop)
    known = math.prod(max(each.constant, 1) for each in counts if each.is_constant)
    unknown = [each for each in counts if each.terms] or [affine(1)]
    copied = cost_of_copies(loop)
    least: Expr = Const(max(min_work, 1), f64)
    for weight, shape in copied:
        least = Call("add", (least, product(weight, shape)), f64)
    sides = product(known, unknown), least
    is_enough: Expr = Call("ge", sides, bool_)
    if len(unknown) == 1 and not copied:
        is_enough = Holds(unknown[0] >= -(-min_work // known))
    return is_enough, Call("div", sides, f64)


def work_and_least(loop: For, value: Callable[[Affine], Any]) -> tuple[Any, Any]:
    """The two sides of that test, from the `value` of each function of sizes."""
    assert loop.marks.threads is not None
    copies = (weight * math.prod(map(value, shape)) for weight, shape in cost_of_copies(loop))
    return math.prod(map(value, trip_counts(loop))), sum(copies, loop.marks.threads.min_work or 0)


def cost_of_copies(loop: For) -> list[tuple[int, tuple[Affine, ...]]]:
    """The products by which its `min_work` rises, for the arrays that each thread has a copy of."""
    assert loop.marks.threads is not None
    return [
        (_WORK_FOR_A_COPIED_CELL, each.shape)
        for each in (loop.marks.reductions if (loop.marks.threads.min_work or 0) > 1 else ())
        if each.shape and not fits_accumulators(loop, each) and not is_locked(loop, each)
    ]


def _simd_obstacle(loop: For, around: _Around) -> str | None:
    marks = loop.marks
    if any(isinstance(item, For) and item.marks.concurrent for item in items(loop.body)):
        return "a loop inside this one is concurrent itself"
    # Compilers hoist such an array out of the loop, and clang's lanes then share it.
    if any(array.shape for array in marks.private):
        return "each would need an array of its own"
    if not all(fits_accumulators(loop, reduction) for reduction in marks.reductions):
        return "two of them could update one cell"
    locked = around.locked.difference(*(reduction.statements for reduction in marks.reductions))
    if any(statement.name in locked for statement in statements_in(loop.body)):
        return "they would update cells that other threads do"
    return None


def _collapsed(nest: list[For]) -> For:
    """The last loop, merged with those inside as far as OpenMP can share them out as one."""
    match loop := nest[-1]:
        case For(body=[For() as child]) if loop.marks.merged and not child.marks.concurrent:
            if all(each.iterator not in child.start.names | child.last.names for each in nest):
                return replace(loop, body=(_collapsed([*nest, remarked(child, unroll=1)]),))
            # Threads that take work as they go lose nothing by skipping the corners of a box.
            how = nest[0].marks.threads
            if how and how.schedule != "static" and (box := _boxed(child, nest)):
                return replace(loop, body=(box,))
    return remarked(loop, merged=False)


def _boxed(loop: For, around: list[For]) -> For | None:
    """The loop with bounds that are the same in all iterations `around` it, if there are any."""
    if any(each.step != 1 for each in (*around, loop)) or loop.marks.parts is not None:
        return None
    first, last = outer_bound(loop.start, around, -1), outer_bound(loop.last, around, 1)
    if first is None or last is None:
        return None
    inside = (var(loop.iterator) >= loop.start) & (var(loop.iterator) <= loop.last)
    box = replace(loop.between(first, last), body=only_if(inside, loop.body))
    return remarked(box, merged=False, unroll=1)
