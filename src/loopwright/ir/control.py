"""How a program holds control that depends on data.

A loop that may be left early has a *flag*, a local that an exit clears. A loop with bounds from
data has them in locals too. Both are tested by the guard of each statement inside, so the checker
sees exits as ordinary dependences. An iterator with no affine bound is bounded by `UNBOUNDED`,
a name that stands for any number large enough. Such a loop is *dynamic*.

    while x > 1:              going = True
        x /= 2          ->    for count in range(0, UNBOUNDED):
                                  if going and not x > 1: going = False
                                  if going: x /= 2
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce
from itertools import takewhile
from typing import NamedTuple

from loopwright.ir.affine import Affine, Condition, all_of, conjuncts, var
from loopwright.ir.expr import Access, Call, Const, Expr, Index, Select, names_in
from loopwright.ir.program import Array, Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Body, Leaf, Loop, leaves_of
from loopwright.ir.types import bool_

INFINITY = "∞"
UNBOUNDED = var(INFINITY)


class Bound(NamedTuple):
    """A test of `iterator` against a local: from above if `side` is 1, and from below if -1."""

    iterator: Affine
    side: int
    limit: Access
    inclusive: bool

    @property
    def test(self) -> Expr:
        operands = (Index(self.iterator), self.limit)[:: self.side]
        return Call("le" if self.inclusive else "lt", operands, bool_)


def as_bound(test: Expr) -> Bound | None:
    match test:
        case Call("le" | "lt" as op, (Index(iterator), Access(indices=()) as limit)):
            return Bound(iterator, 1, limit, op == "le")
        case Call("le" | "lt" as op, (Access(indices=()) as limit, Index(iterator))):
            return Bound(iterator, -1, limit, op == "le")
    return None


def control_of(test: Expr, arrays: Mapping[str, Array]) -> str | None:
    """The flag or the bound that `test` reads, if it is no more than a test of one."""
    match test:
        case Access(name, _, ()) | Call("not", (Access(name, _, ()),)):
            pass
        case _ if bound := as_bound(test):
            name = bound.limit.array
        case _:
            return None
    return name if name in arrays and arrays[name].is_control else None


def tests_in(guard: Expr | None) -> tuple[Expr, ...]:
    """The parts of `a and b and c`, in the order in which they are evaluated."""
    match guard:
        case None:
            return ()
        case Select(first, second, Const(False)):
            return tests_in(first) + tests_in(second)
    return (guard,)


def conjunction(tests: Iterable[Expr | None]) -> Expr | None:
    parts = [test for test in tests if test is not None][::-1]
    never = Const(False, bool_)
    return reduce(lambda rest, test: Select(test, rest, never), parts) if parts else None


def controls(statement: Statement, arrays: Mapping[str, Array]) -> tuple[Expr, ...]:
    """The tests of flags and bounds with which its guard begins, outermost first."""
    return tuple(takewhile(lambda test: control_of(test, arrays), tests_in(statement.guard)))


def shared_controls(
    statements: Iterable[Statement], arrays: Mapping[str, Array]
) -> tuple[Expr, ...]:
    """The `controls` with which all of them begin."""
    columns = zip(*(controls(each, arrays) for each in statements), strict=False)
    return tuple(tests[0] for tests in takewhile(lambda tests: len(set(tests)) == 1, columns))


def assuming(statement: Statement, count: int) -> Statement:
    """The statement where the first `count` tests of its guard are known to hold."""

    def rest(guard: Expr | None, count: int) -> Expr | None:
        if not count:
            return guard
        match guard:
            case Select(first, second, Const(False)):
                own = len(tests_in(first))
                return conjunction(
                    (rest(first, min(count, own)), rest(second, max(count - own, 0)))
                )
        return None

    guard = rest(statement.guard, count)
    return replace(statement, guard=guard, discards=statement.discards and guard is not None)


def finite(condition: Condition) -> Condition:
    """Without the parts that hold once `UNBOUNDED` is large enough."""
    if INFINITY not in condition.names:
        return condition
    return all_of(part for part in conjuncts(condition) if open_end(part) is None)


def open_end(part: Condition) -> Affine | None:
    """What `part` says is less than `UNBOUNDED`, if that is an iterator or its opposite."""
    for name in part.names - {INFINITY}:
        for end in (var(name), -var(name)):
            if part == (end < UNBOUNDED):
                return end
    return None


def open_ends(statement: Statement) -> list[Affine]:
    """Its iterators that have no affine bound above, and the opposites of those with none below."""
    parts = conjuncts(statement.domain) if INFINITY in statement.domain.names else ()
    return [end for part in parts if (end := open_end(part)) is not None]


def open_sides(program: Program, leaf: Leaf, depth: int) -> list[int]:
    """The sides on which the leaf's position at `depth` has no affine bound: 1 is the end."""
    ends, position = open_ends(program.statement[leaf.statement]), leaf.positions[depth]
    return [side for side in (-1, 1) if position * side in ends] if ends else []


def is_dynamic(program: Program, loop: Loop, depth: int) -> bool:
    """Whether only the data bound a loop that lies in `depth` others."""
    return program.has_controls and any(open_sides(program, each, depth) for each in loop.leaves)


def written_controls(program: Program, leaves: Iterable[Leaf]) -> set[str]:
    """The flags and bounds that the leaves set."""
    targets = (program.statement[leaf.statement].target.array for leaf in leaves)
    return {name for name in targets if program.array[name].is_control}


def loop_bounds(program: Program, loop: Loop, depth: int) -> dict[Bound, int]:
    """The tests that only narrow the range of a loop in `depth` others. The number is 1 if the
    iterator of one is the loop's position, and -1 if it is the opposite."""
    if not program.has_controls:
        return {}
    tests = shared_controls((program.statement[e.statement] for e in loop.leaves), program.array)
    changing = written_controls(program, loop.leaves)
    return {
        bound: sign
        for bound in filter(None, map(as_bound, tests))
        for sign in (1, -1)
        if bound.limit.array not in changing
        if all(leaf.positions[depth] == bound.iterator * sign for leaf in loop.leaves)
    }


def entry_tests(program: Program, body: Body, depth: int) -> tuple[Expr, ...]:
    """The controls that decide for a whole run of `body`, in `depth` loops, whether it does
    anything."""
    if not program.has_controls:
        return ()
    leaves = leaves_of(body)
    changing = written_controls(program, leaves)
    inner = {name for leaf in leaves for at in leaf.positions[depth:] for name in at.names}
    in_step = len({leaf.positions[:depth] for leaf in leaves}) == 1

    def is_invariant(test: Expr) -> bool:
        names = names_in(test)
        is_fixed = not names or (in_step and inner.isdisjoint(names))
        return is_fixed and control_of(test, program.array) not in changing

    statements = (program.statement[leaf.statement] for leaf in leaves)
    return tuple(takewhile(is_invariant, shared_controls(statements, program.array)))


def entered(program: Program, body: Body, depth: int) -> Program:
    """The program with the statements of `body` as they are once its `entry_tests` hold."""
    if not (count := len(entry_tests(program, body, depth))):
        return program
    inside = {leaf.statement for leaf in leaves_of(body)}
    statements = (assuming(s, count) if s.name in inside else s for s in program.statements)
    return replace(program, statements=tuple(statements))
