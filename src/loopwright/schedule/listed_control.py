"""Reads the flags and bounds of `ir/control.py` back as what the user wrote, for a listing.

A flag that steps have left in no such shape is not found here, and is listed as a variable.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

from loopwright.ir.affine import TRUE, conjuncts, var
from loopwright.ir.control import (
    Bound,
    as_bound,
    conjunction,
    controls,
    finite,
    open_ends,
    tests_in,
    written_controls,
)
from loopwright.ir.expr import Const, Expr, logical_not, names_in
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Body, Leaf, Loop, Node, leaves_of
from loopwright.ir.types import bool_


@dataclass(frozen=True)
class FlagUse:
    """What follows the statement that sets a flag: the code that runs while it `holds`, and the
    code that runs `otherwise`. No other code tests it."""

    setter: Statement
    holds: Body
    otherwise: Body

    @property
    def is_exit(self) -> bool:
        """Whether exits clear it. If not, it keeps the outcome of an `if`."""
        return self.setter.value == Const(True, bool_)

    @property
    def length(self) -> int:
        return 1 + len(self.holds) + len(self.otherwise)


def statements_of(program: Program, body: Body) -> Iterator[Statement]:
    return (program.statement[leaf.statement] for leaf in leaves_of(body))


def without_tests(statement: Statement, known: Container[Expr]) -> Statement:
    """Less those tests of its guard that are `known` to hold."""
    tests = tests_in(statement.guard)
    kept = [test for test in tests if test not in known]
    return statement if len(kept) == len(tests) else replace(statement, guard=conjunction(kept))


def flag_use(program: Program, body: Body) -> FlagUse | None:
    """The one with which `body` begins."""
    first, *rest = body
    if not isinstance(first, Leaf):
        return None
    setter = program.statement[first.statement]
    flag = setter.target
    if not program.array[flag.array].is_control or flag.dtype != bool_:
        return None

    def under(test: Expr, nodes: list[Node]) -> Body:
        return tuple(takewhile(lambda node: test in _shared_tests(program, node), nodes))

    holds = under(flag, rest)
    use = FlagUse(setter, holds, under(logical_not(flag), rest[len(holds) :]))
    later = statements_of(program, body[use.length :])
    user = next((each for each in later if flag.array in each.arrays), None)
    is_closed = user is None or (user.target == flag and flag not in controls(user, program.array))
    is_cleared = flag in controls(setter, program.array)
    return use if is_closed and use.length > 1 and not is_cleared else None


def _shared_tests(program: Program, node: Node) -> list[Expr]:
    first, *others = (controls(each, program.array) for each in statements_of(program, (node,)))
    return [test for test in first if all(test in each for each in others)]


def bounds_of(program: Program, loop: Loop, depth: int) -> dict[Expr, Bound]:
    """The tests that only narrow the range of the loop's own iterator."""
    if not program.has_controls:
        return {}
    changing, sign = written_controls(program, loop.leaves), -1 if loop.descending else 1
    return {
        test: bound
        for test in _shared_tests(program, loop)
        if (bound := as_bound(test)) and bound.limit.array not in changing
        if all(leaf.positions[depth] * sign == bound.iterator for leaf in loop.leaves)
    }


def bounded_loop(program: Program, body: Body, depth: int) -> tuple[list[Statement], Loop] | None:
    """If `body` begins by setting bounds that only the head of the next loop uses."""
    leading = list(takewhile(lambda node: _sets_bound(program, node), body))
    if not leading or len(leading) == len(body) or isinstance(loop := body[len(leading)], Leaf):
        return None
    setters = list(statements_of(program, tuple(leading)))
    names = {each.target.array for each in setters}
    used = {bound.limit.array for bound in bounds_of(program, loop, depth).values()}
    outside = statements_of(program, body[len(leading) + 1 :])
    is_closed = all(names.isdisjoint(each.arrays) for each in outside)
    return (setters, loop) if names <= used and is_closed else None


def _sets_bound(program: Program, node: Node) -> bool:
    if not isinstance(node, Leaf) or node.filter != TRUE:
        return False
    array = program.array[program.statement[node.statement].target.array]
    return array.is_control and array.dtype.is_integer


def counts_turns(program: Program, loop: Loop, depth: int) -> bool:
    """Whether anything in a loop with no end depends on the number of the iteration."""
    for leaf in loop.leaves:
        statement, position = program.statement[leaf.statement], leaf.positions[depth]
        if position not in open_ends(statement):
            return True
        (name,) = position.names
        parts = conjuncts(finite(statement.domain) & leaf.filter)
        mentioned = [part.names for part in parts if part != (var(name) >= 0)]
        mentioned += map(names_in, filter(None, (statement.guard, statement.value)))
        if any(name in names for names in (*mentioned, names_in(statement.target))):
            return True
    return False
