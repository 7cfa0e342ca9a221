"""Loops that the data end can still be ended.

The other checks prove that the flags and bounds of `ir/control.py` have the same values as before.
But a loop is left only if one of them stops all that is in it, and else it would idle for ever.
"""

from loopwright.ir.affine import conjuncts
from loopwright.ir.control import (
    INFINITY,
    as_bound,
    control_of,
    controls,
    finite,
    loop_bounds,
    open_ends,
    open_sides,
    shared_controls,
)
from loopwright.ir.expr import Access, names_in
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Leaf, Loop, leaves_of, loops, loops_along
from loopwright.verify.correspondence import Correspondence
from loopwright.verify.span import Span
from loopwright.verify.violations import Defect, Flaw


def check_exits(correspondence: Correspondence, span: Span) -> None:
    before, after = correspondence.old, correspondence.new
    if not before.has_controls:
        return
    for array in after.arrays:
        if any(INFINITY in extent.names for extent in array.shape if extent is not None):
            raise Defect(Flaw.DYNAMIC_SHAPE, array=array.name)
        if array.is_control and array.shape:
            raise Defect(Flaw.EXPANDED_CONTROL, array=array.name)
    for leaf in leaves_of(span.new):
        statement = after.statement[leaf.statement]
        if not _counts_plainly(statement, leaf):
            raise Defect(Flaw.MOVED_COUNTER, statement)
        if _has_lost_control(statement, correspondence):
            raise Defect(Flaw.LOST_CONTROL, statement)
        if _outruns_counter(statement, leaf):
            raise Defect(Flaw.OUTSIDE_COUNTER, statement)
    around = [((), loop) for loop in loops_along(after.body, span.above)]
    depths = [*range(span.depth), *(span.depth + len(at) - 1 for at, _ in loops(span.new))]
    for depth, (_, loop) in zip(depths, (*around, *loops(span.new)), strict=True):
        _check_loop(after, loop, depth)


def _counts_plainly(statement: Statement, leaf: Leaf) -> bool:
    """Whether each iterator without a bound is the position in one loop, and in no other."""
    parts = filter(None, (statement.guard, statement.value, statement.target))
    mentioned = finite(statement.domain).names.union(leaf.filter.names, *map(names_in, parts))
    if INFINITY in mentioned.union(*(position.names for position in leaf.positions)):
        return False
    return all(
        [at for at in leaf.positions if not at.names.isdisjoint(end.names)] in ([end], [-end])
        for end in open_ends(statement)
    )


def _has_lost_control(statement: Statement, correspondence: Correspondence) -> bool:
    """Whether one in a dynamic loop tests a copy of a flag or a bound, which ends no loop."""
    before, after = correspondence.old, correspondence.new
    old = correspondence.original(statement.name)
    if old is None or not open_ends(statement):
        return False
    kept = {control_of(test, after.array) for test in controls(statement, after.array)}
    return any(control_of(test, before.array) not in kept for test in controls(old, before.array))


def _outruns_counter(statement: Statement, leaf: Leaf) -> bool:
    """Whether an iterator that depends on one without a bound has moved out of that one's loop, as
    `j` of `0 <= j < p` might. Nothing would end its own."""
    parts = [part.names for part in conjuncts(finite(statement.domain))]
    for (counter,) in (end.names for end in open_ends(statement)):
        dependent = {counter}
        for name in statement.iterators[statement.iterators.index(counter) :]:
            if any(name in part and not dependent.isdisjoint(part) for part in parts):
                dependent.add(name)
        first = next(at for at in leaf.positions if not dependent.isdisjoint(at.names))
        if counter not in first.names:
            return True
    return False


def _check_loop(program: Program, loop: Loop, depth: int) -> None:
    statements = [program.statement[leaf.statement] for leaf in loop.leaves]
    tests = shared_controls(statements, program.array)
    cleared = {each.target.array for each in statements if _is_exit(each, program)}
    cleared -= {each.target.array for each in statements if not _is_exit(each, program)}
    for flag in sorted(cleared):
        if Access(flag, program.array[flag].dtype) not in tests:
            raise Defect(Flaw.UNGOVERNED_BY_EXIT, loop=loop, array=flag)
    if not (sides := {side for leaf in loop.leaves for side in open_sides(program, leaf, depth)}):
        return
    statement = next(each for each in statements if open_ends(each))
    if loop.is_grouping or loop.hidden or loop.blas:
        raise Defect(Flaw.GROUPED_DYNAMIC_LOOP, statement, loop)
    unbounded = sides - {
        each.side * sign for each, sign in loop_bounds(program, loop, depth).items()
    }
    has_flag = any(isinstance(test, Access) for test in tests)
    # A flag ends a `while`. It may never be cleared in a loop that is meant to end at its bound.
    if -1 in unbounded or (unbounded and (not has_flag or _has_own_stop(program, loop, depth))):
        raise Defect(Flaw.UNGOVERNED_BY_BOUND, statement, loop)
    if unbounded and loop.concurrent:
        raise Defect(Flaw.CONCURRENT_OPEN_LOOP, statement, loop)


def _has_own_stop(program: Program, loop: Loop, depth: int) -> bool:
    """Whether some statement in it tests its position against an end from data."""
    return any(
        leaf.positions[depth] == bound.iterator * bound.side
        for leaf in loop.leaves
        for test in controls(program.statement[leaf.statement], program.array)
        if (bound := as_bound(test))
    )


def _is_exit(statement: Statement, program: Program) -> bool:
    """Whether it clears a flag that it runs under."""
    return statement.target in shared_controls((statement,), program.array)
