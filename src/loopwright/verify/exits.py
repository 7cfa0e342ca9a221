"""Loops that the data end can still be ended.

The other checks prove that the flags and bounds of `ir/control.py` have the same values as before.
But a loop is left only if one of them stops all that is in it, and else it would idle for ever.
"""

from collections.abc import Iterator

from loopwright.ir.control import (
    INFINITY,
    as_bound,
    finite,
    open_ends,
    open_sides,
    shared_controls,
    written_controls,
)
from loopwright.ir.errors import NotApplicable
from loopwright.ir.expr import Access, Expr, names_in
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Leaf, Loop, leaves_of, loops, loops_along
from loopwright.verify.span import Span


def check_exits(before: Program, after: Program, span: Span) -> None:
    if not before.has_controls:
        return
    for array in after.arrays:
        if any(INFINITY in extent.names for extent in array.shape if extent is not None):
            raise NotApplicable(f"only the data can tell how large {array.name} would be")
        if array.is_control and array.shape:
            raise NotApplicable(f"{array.name} ends a loop, so it must stay a scalar")
    for leaf in leaves_of(span.new):
        statement = after.statement[leaf.statement]
        if not _counts_plainly(statement, leaf):
            message = f"only the data can tell how often {statement.label} runs, so the loop "
            raise NotApplicable(f"{message}that they end keeps its iterator", statement.place)
    around = [((), loop) for loop in loops_along(after.body, span.above)]
    depths = [*range(span.depth), *(span.depth + len(at) - 1 for at, _ in loops(span.new))]
    for depth, (_, loop) in zip(depths, (*around, *loops(span.new)), strict=True):
        for fault in _faults(after, loop, depth):
            raise NotApplicable(f'"{loop.name}" {fault}', loop.place)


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


def _faults(program: Program, loop: Loop, depth: int) -> Iterator[str]:
    statements = [program.statement[leaf.statement] for leaf in loop.leaves]
    tests = shared_controls(statements, program.array)
    cleared = {each.target.array for each in statements if _is_exit(each, program)}
    cleared -= {each.target.array for each in statements if not _is_exit(each, program)}
    if any(Access(flag, program.array[flag].dtype) not in tests for flag in cleared):
        yield "could no longer be left early, since it would hold code from after the exit"
    if not (sides := {side for leaf in loop.leaves for side in open_sides(program, leaf, depth)}):
        return
    if loop.is_grouping or loop.hidden or loop.blas:
        yield "has bounds from data, so it cannot be grouped with another loop"
    unbounded = sides - _bounded_sides(program, loop, depth, tests)
    has_flag = any(isinstance(test, Access) for test in tests)
    if -1 in unbounded or (unbounded and not has_flag):
        yield "would have no bound, since it would hold code that its test does not govern"
    if unbounded and loop.concurrent:
        yield "has no known end, so its iterations cannot be shared out"


def _is_exit(statement: Statement, program: Program) -> bool:
    """Whether it clears a flag that it runs under."""
    return statement.target in shared_controls((statement,), program.array)


def _bounded_sides(program: Program, loop: Loop, depth: int, tests: tuple[Expr, ...]) -> set[int]:
    changing = written_controls(program, loop.leaves)
    return {
        bound.side * sign
        for bound in filter(None, map(as_bound, tests))
        for sign in (1, -1)
        if bound.limit.array not in changing
        if all(leaf.positions[depth] == bound.iterator * sign for leaf in loop.leaves)
    }
