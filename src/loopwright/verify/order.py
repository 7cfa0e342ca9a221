"""Check 1: every two instances that touch one cell, one of them writing, keep their order."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, product
from typing import NamedTuple

from loopwright.ir.program import Program
from loopwright.ir.tree import Address, leaves_named, placed_leaves
from loopwright.ir.types import FpMode
from loopwright.poly.order import (
    Placed,
    RelativeOrder,
    relative_order,
    reversed_pairs,
)
from loopwright.poly.sharing import Conflict, is_impossible
from loopwright.poly.usage import Usage, pooled, usages
from loopwright.verify.span import Span

# Of leaves, in the old program and in the new.
_Places = list[tuple[Address, Address]]


class _User(NamedTuple):
    """A statement's usage of an array, with one of its leaves in each program."""

    usage: Usage
    old: Placed
    new: Placed


def reversed_conflicts(
    reference: Program, after: Program, span: Span, fp: FpMode
) -> dict[str, list[Conflict]]:
    """By array, conflicts within `span` that `after` runs the other way round: one of each kind."""
    old_leaves: dict[str, list[Placed]] = defaultdict(list)
    for placed in leaves_named(reference.body, span.statements) if span.new else ():
        old_leaves[placed[1].statement].append(placed)
    users: dict[str, list[_User]] = defaultdict(list)
    for new in placed_leaves(span.new, span.above):
        name = new[1].statement
        for array, usage in usages(after.statement[name], fp).items():
            users[array] += [_User(usage, old, new) for old in old_leaves[name]]
    found: dict[str, list[Conflict]] = defaultdict(list)
    for array, listed in users.items():
        if not any(user.usage.writes for user in listed):
            continue
        for first, second in _suspects(listed):
            orders = relative_order(first.old, second.old), relative_order(first.new, second.new)
            for pairs in reversed_pairs(first.usage, second.usage, *orders):
                if not is_impossible(pairs, after):
                    names = first.new[1].statement, second.new[1].statement
                    found[array].append(Conflict(array, *names, pairs))
    return dict(found)


def _suspects(users: list[_User]) -> Iterator[tuple[_User, _User]]:
    """The pairs of users that need a look of their own.

    Siblings that move alike form a class, and most pairs of classes are cleared as a whole. That
    keeps a loop with many statements from costing the square of their number.
    """
    classes: dict[object, list[_User]] = defaultdict(list)
    for user in users:
        timing = [(at[:-1], leaf.positions, leaf.filter) for at, leaf in (user.old, user.new)]
        classes[user.usage.iterators, *timing].append(user)
    pools = [(members, pooled(user.usage for user in members)) for members in classes.values()]
    for (firsts, one), (seconds, other) in product(pools, repeat=2):
        if (one.writes or other.writes) and (
            len(firsts) == len(seconds) == 1
            or any(reversed_pairs(one, other, *orders) for orders in _orders(firsts, seconds))
        ):
            # Pairs that differ only in their statements' names get one verdict.
            unlike = {
                (a.usage, b.usage, a.old[0] < b.old[0], a.new[0] < b.new[0]): (a, b)
                for a, b in product(reversed(firsts), reversed(seconds))
            }
            yield from (
                p for p in reversed(unlike.values()) if p[0].usage.writes or p[1].usage.writes
            )


def _orders(
    firsts: list[_User], seconds: list[_User]
) -> Iterator[tuple[RelativeOrder, RelativeOrder]]:
    """The ways in which a member of one class meets one of another. Only the text tells apart."""
    old, new = (
        relative_order(firsts[0].old, seconds[0].old),
        relative_order(firsts[0].new, seconds[0].new),
    )
    places = ([(each.old[0], each.new[0]) for each in users] for users in (firsts, seconds))
    for before, after in sorted(leads(*places)):
        yield replace(old, first_leads=before), replace(new, first_leads=after)


def leads(firsts: _Places, seconds: _Places) -> set[tuple[bool, bool]]:
    """`(a < b, c < d)` for each `(a, c)` of `firsts` and `(b, d)` of `seconds`, without trying all
    pairs: among those on one side of `a`, the least and the greatest `d` give every outcome."""
    old, new = zip(*sorted(seconds), strict=True)
    found = set()
    for extreme in (min, max):
        up_to, down_to = (list(accumulate(each, extreme)) for each in (new, new[::-1]))
        for a, c in firsts:
            if count := bisect_right(old, a):
                found.add((False, c < up_to[count - 1]))
            if count < len(old):
                found.add((True, c < down_to[len(old) - count - 1]))
    return found
