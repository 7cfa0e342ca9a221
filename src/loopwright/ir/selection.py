"""Selections: a running minimum or maximum, and what is recorded with each new one.

    if a[i] > best:
        best, where = a[i], i

Of two runs of iterations, the later one's result stands if it beats the earlier one's. So a loop
can be split however its zeros are signed and wherever it has ties or NaNs, provided that the parts
are compared in their order. Unlike the terms of a reduction, its iterations cannot trade places.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from loopwright.ir.affine import TRUE
from loopwright.ir.control import tests_in
from loopwright.ir.expr import (
    Access,
    Call,
    Cast,
    Const,
    Expr,
    Index,
    Select,
    arrays_read,
    logical_and,
    logical_not,
    logical_or,
    names_in,
    rewrite,
    walk,
)
from loopwright.ir.frozen import frozen
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Leaf, Loop, loops
from loopwright.ir.types import bool_

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


@frozen
class Preference:
    """A new value replaces the old one if `new op old`, or if it is the first NaN and that wins."""

    op: str
    nan_wins: bool = False

    @property
    def extremum(self) -> str:
        return "min" if self.op in ("lt", "le") else "max"

    @property
    def keeps_ties(self) -> bool:
        return self.op in ("lt", "gt")

    def test(self, new: Expr, old: Expr) -> Expr:
        wins = Call(self.op, (new, old), bool_)
        if not (self.nan_wins and new.dtype.is_float):
            return wins
        is_nan, was_nan = (Call("isnan", (each,), bool_) for each in (new, old))
        return logical_or(wins, logical_and(is_nan, logical_not(was_nan)))


_OF_UPDATES = {
    "min": Preference("lt"),
    "max": Preference("gt"),
    "minimum": Preference("le", nan_wins=True),
    "maximum": Preference("ge", nan_wins=True),
}


class Challenge(NamedTuple):
    """A value that is compared with what a cell holds."""

    value: Expr
    preference: Preference


@frozen
class Selection:
    """The `leader` stores the extremum. The `followers` store whenever that is replaced."""

    leader: str
    followers: tuple[str, ...]
    preference: Preference

    @property
    def statements(self) -> tuple[str, ...]:
        return self.leader, *self.followers


def challenge_in(test: Expr, cell: Access) -> Challenge | None:
    """What `test` compares with `cell`, if it does no more than that."""
    if cell.dtype.is_complex or cell.dtype == bool_:
        return None
    match test:
        case Call(op, (left, right)) if op in _MIRRORED:
            if isinstance(left, Cast) and isinstance(right, Cast) and _are_widened(left, right):
                left, right = left.value, right.value
            for new, old, name in ((left, right, op), (right, left, _MIRRORED[op])):
                if are_alike(old, cell):
                    return Challenge(new, Preference(name))
        case Select(first, Const(True), _) if found := challenge_in(first, cell):
            preference = replace(found.preference, nan_wins=True)
            if are_alike(test, preference.test(found.value, cell)):
                return Challenge(found.value, preference)
    return None


def challenge_of(statement: Statement) -> Challenge | None:
    """What it compares with its target, if it is an update by a minimum or a maximum."""
    match statement.value:
        case Call(op, (old, new)) if op in _OF_UPDATES and old == statement.target:
            is_real = not (old.dtype.is_complex or old.dtype == bool_)
            return Challenge(new, _OF_UPDATES[op]) if is_real else None
    return None


def are_alike(first: Expr, second: Expr) -> bool:
    """Whether they are equal but for checks, of which those under a test have more."""

    def unchecked(part: Expr) -> Expr:
        return replace(part, check=TRUE) if isinstance(part, Access) else part

    return rewrite(first, unchecked) == rewrite(second, unchecked)


def _are_widened(left: Cast, right: Cast) -> bool:
    narrow = left.value.dtype
    is_exact = narrow.is_integer and left.dtype.is_integer
    return is_exact and narrow == right.value.dtype and np.can_cast(narrow.numpy, left.dtype.numpy)


def selections(program: Program, loop: Loop, depth: int) -> dict[str, Selection]:
    """Those that a loop inside `depth` others makes, by the arrays that they store to.

    Each stays on the same cells, and nothing else in the loop touches their arrays. That holds of
    its flag too: a part of the loop tests against its own best, so no outcome may be kept.
    """
    statements = [
        program.statement[name] for name in dict.fromkeys(e.statement for e in loop.leaves)
    ]
    found: dict[str, Selection] = {}
    for leader in statements:
        if run := _run_led_by(leader, statements):
            members, selection = run
            stores = [program.statement[name] for name in selection.statements]
            moving = {n for leaf in loop.leaves for at in leaf.positions[depth:] for n in at.names}
            if _stay_together(members, loop) and all(_is_fixed(s, moving) for s in members):
                found |= {each.target.array: selection for each in stores}
    return found


def _run_led_by(
    leader: Statement, statements: list[Statement]
) -> tuple[list[Statement], Selection] | None:
    """The statements that see the leader's cell, if they make up a selection.

    Either one of them computes the test into a flag first, or the leader comes last.
    """
    cell, guard = leader.target, tests_in(leader.guard)
    own = challenge_of(leader)
    if own is None and not guard:
        return None
    flags = {guard[-1].array} if own is None and isinstance(guard[-1], Access) else set()
    members = [each for each in statements if not each.arrays.isdisjoint({cell.array, *flags})]
    followers = [each for each in members[len(flags) :] if each is not leader]
    guards = {tests_in(each.guard) for each in followers} | ({guard} if own is None else set())
    if len(guards) > 1 or () in guards or not (flags or members[-1] is leader):
        return None
    challenge, before = own, guard
    if guards:
        *before_tests, trigger = guards.pop()
        before = tuple(before_tests)
        if flags:
            setter = members[0]
            if (setter.target, tests_in(setter.guard)) != (trigger, before):
                return None
            *conditions, trigger = tests_in(setter.value)
            before_tests += conditions
        challenge = challenge_in(trigger, cell)
        if challenge is None or not _obeys(leader, own, challenge, before):
            return None
        before = tuple(before_tests)
    assert challenge is not None
    stored = [each.target.array for each in (leader, *followers)]
    operands = (*before, challenge.value, *(each.value for each in followers))
    others = (each for each in statements if not any(each is member for member in members))
    is_apart = (
        len({*stored, *flags}) == len(stored) + len(flags)
        and arrays_read(*operands).isdisjoint((*stored, *flags))
        and all(each.arrays.isdisjoint(stored) for each in others)
    )
    if not is_apart or not all(_can_run_early(each.value, challenge.value) for each in followers):
        return None
    names = tuple(each.name for each in followers)
    return members, Selection(leader.name, names, challenge.preference)


def _obeys(
    leader: Statement, own: Challenge | None, tested: Challenge, before: tuple[Expr, ...]
) -> bool:
    """Whether the leader takes the value that is tested, just where that wins."""
    if own is None:
        return are_alike(leader.value, tested.value)
    is_same = own.preference == tested.preference or (
        leader.target.dtype.is_integer and own.preference.extremum == tested.preference.extremum
    )
    return is_same and are_alike(own.value, tested.value) and tests_in(leader.guard) == before


def _can_run_early(value: Expr, challenger: Expr) -> bool:
    """A part of the loop stores its own best, which the whole loop may never have stored."""
    match value:
        case Const() | Index() | Access(indices=()):
            return True
        case Call("add" | "sub" | "mul", args) if not value.dtype.is_integer or not arrays_read(
            value
        ):
            return all(_can_run_early(arg, challenger) for arg in args)
        case Cast(inner) if inner.dtype.is_integer or value.dtype.is_inexact:
            return _can_run_early(inner, challenger)
    return any(are_alike(value, part) for part in _evaluated(challenger))


def _evaluated(expr: Expr) -> Iterator[Expr]:
    """The parts that are sure to be."""
    return iter((expr,)) if any(isinstance(part, Select) for part in walk(expr)) else walk(expr)


def _stay_together(members: list[Statement], loop: Loop) -> bool:
    """Whether they run one right after another, in the same instances."""
    names = [each.name for each in members]
    if len({(each.iterators, each.domain, each.needed) for each in members}) > 1:
        return False
    for _, inner in loops((loop,)):
        own = [
            (k, e) for k, e in enumerate(inner.body) if isinstance(e, Leaf) and e.statement in names
        ]
        if own and (
            [leaf.statement for _, leaf in own] != names
            or own[-1][0] - own[0][0] >= len(own)
            or len({(leaf.positions, leaf.filter) for _, leaf in own}) > 1
        ):
            return False
    return members[0].needed == TRUE


def _is_fixed(store: Statement, moving: set[str]) -> bool:
    cell = store.target
    return cell.is_static and names_in(cell).isdisjoint(moving)
