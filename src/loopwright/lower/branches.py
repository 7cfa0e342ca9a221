"""Branches that isl has cut apart, put together again.

isl writes `if (a && b) X else Y` as three tests and two copies of Y, as `!a || !b` is not convex.
"""

from contextlib import suppress
from dataclasses import replace

from loopwright.ir.affine import TRUE, Condition
from loopwright.ir.code import Code, For, If, Item, map_bodies
from loopwright.ir.errors import UnprovenSchedule
from loopwright.ir.expr import Holds
from loopwright.lower.job import Lowering
from loopwright.poly.arithmetic import implies


def join_branches(code: Code, job: Lowering) -> Code:
    made: list[Item] = []
    for item in code:
        made.append(map_bodies(item, lambda body: join_branches(body, job)))
        with suppress(UnprovenSchedule):
            made[-1] = _as_one_arm(made[-1])
            made[-2:] = _as_one_branch(made[-2:])
    return tuple(made)


def _as_one_arm(item: Item) -> Item:
    match item:
        case If(Holds(first), then, [If(Holds(second), other, [])]):
            if _is_same(then, other, ~first & second):
                return replace(item, test=Holds(first | second), otherwise=())
    return item


def _as_one_branch(pair: list[Item]) -> list[Item]:
    match pair:
        case [If(Holds(first), _, []) as branch, If(Holds(second), otherwise, [])]:
            if first.names == second.names and _is_equivalent(~first, second, TRUE):
                return [replace(branch, otherwise=otherwise)]
    return pair


def _is_same(general: Code, special: Code, given: Condition) -> bool:
    """Whether the two differ only in bounds that agree where `given` holds."""
    match general, special:
        case [For() as one], [For() as other]:
            alike = (one.iterator, one.step, one.marks) == (other.iterator, other.step, other.marks)
            return (
                alike
                and _is_same(one.body, other.body, given & one.iterations)
                and _is_equivalent(one.iterations, other.iterations, given)
            )
    return general == special


def _is_equivalent(one: Condition, other: Condition, given: Condition) -> bool:
    return implies(given & one, other) and implies(given & other, one)
