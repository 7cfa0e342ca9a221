"""Reads the flags and bounds of `ir/control.py` back as what the user wrote, for a listing.

A flag that steps have left in no such shape is not found here, and is listed as a variable.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

from loopwright.ir.affine import conjuncts, var
from loopwright.ir.control import (
    conjunction,
    finite,
    loop_bounds,
    open_ends,
    tests_in,
)
from loopwright.ir.expr import Const, Expr, arrays_read, logical_not, names_in
from loopwright.ir.program import Program
from loopwright.ir.statement import Series, Statement
from loopwright.ir.tree import Body, Leaf, Loop, Node, leaves_named, leaves_of, names_of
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
    if flag.dtype != bool_ or not _is_temporary(program, setter):
        return None

    def under(test: Expr, nodes: list[Node]) -> Body:
        return tuple(takewhile(lambda node: test in _shared_tests(program, node), nodes))

    holds = under(flag, rest)
    use = FlagUse(setter, holds, under(logical_not(flag), rest[len(holds) :]))
    later = statements_of(program, body[use.length :])
    user = next((each for each in later if flag.array in each.arrays), None)
    is_closed = user is None or (user.target == flag and flag not in tests_in(user.guard))
    if not (is_closed and use.length > 1) or flag in tests_in(setter.guard):
        return None
    inside = (
        without_tests(s, {flag, logical_not(flag)})
        for s in statements_of(program, body[1 : use.length])
    )
    is_read = any(flag.array in arrays_read(*filter(None, (s.guard, s.value))) for s in inside)
    is_everywhere = program.array[flag.array].is_control or _users(program, flag.array) <= names_of(
        body[: use.length]
    )
    return use if is_everywhere and not is_read else None


def _is_temporary(program: Program, setter: Statement) -> bool:
    """Whether it sets a scalar that the user did not write."""
    array = program.array[setter.target.array]
    return array.role == "local" and not array.shape and setter.series is Series.IMPLIED


def control_scalars(program: Program) -> set[str]:
    """The flags and bounds, and the temporaries that serve only to work those out."""
    found = {array.name for array in program.arrays if array.is_control}
    for setter in reversed(program.statements) if found else ():
        name = setter.target.array
        targets = {program.statement[user].target.array for user in _users(program, name)}
        if _is_temporary(program, setter) and targets <= found | {name}:
            found.add(name)
    return found


def _users(program: Program, array: str) -> set[str]:
    return {each.name for each in program.statements if array in each.arrays}


def _shared_tests(program: Program, node: Node) -> list[Expr]:
    first, *others = (tests_in(each.guard) for each in statements_of(program, (node,)))
    return [test for test in first if all(test in each for each in others)]


def bound_setters(program: Program, body: Body, depth: int) -> Body:
    """The statements with which `body` begins, if they only work out the range of the next loop."""
    leading = tuple(takewhile(lambda node: _sets_integer(program, node), body))
    rest = body[len(leading) :]
    if leading and rest and (use := flag_use(program, rest)) and use.is_exit:
        rest = rest[1:]
    if not (leading and rest and isinstance(loop := rest[0], Loop)):
        return ()
    limits = {bound.limit.array for bound in loop_bounds(program, loop, depth)}
    for name in (each.target.array for each in statements_of(program, leading)):
        if not _users(program, name) <= names_of(leading) | (
            loop.names if name in limits else set()
        ):
            return ()
    copies = leaves_named(program.body, names_of(leading) | loop.names)
    return leading if limits and len(copies) == len(leading) + len(loop.leaves) else ()


def _sets_integer(program: Program, node: Node) -> bool:
    if not isinstance(node, Leaf):
        return False
    setter = program.statement[node.statement]
    return setter.target.dtype.is_integer and _is_temporary(program, setter)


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
