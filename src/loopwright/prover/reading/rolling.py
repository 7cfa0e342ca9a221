"""Rows of statements that differ only in constants become loops again.

A body that was unrolled 8 by 8 would otherwise cost the check 4,096 pairs of statements.
"""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

from loopwright.ir.affine import Affine, var
from loopwright.ir.expr import Access, Expr, Index
from loopwright.prover.routine import Action, Concurrency

# Two statements may look alike by chance.
_LEAST_COPIES = 3
_LONGEST_PERIOD = 16


@dataclass(frozen=True)
class _Copies:
    """An action whose constants are taken out, or `count` copies of some `parts`.

    Each copy's constants are those of the one before plus `steps`. Two with one `shape` differ
    only in their `constants`.
    """

    shape: object
    constants: tuple[int, ...]
    first: Action
    parts: tuple[_Copies, ...] = ()
    count: int = 1
    steps: tuple[int, ...] = ()


def rolled(actions: Sequence[Action], concurrency: Sequence[Concurrency]) -> list[Action]:
    edges = sorted(
        number
        for each in concurrency
        for number in (
            each.numbers.start,
            each.numbers.stop,
            *(b.address[-1] for b in each.barriers),
        )
    )
    found: list[Action] = []
    for _, same in groupby(actions, partial(_setting, edges)):
        row = list(same)
        if len(row) < _LEAST_COPIES:
            found += row
            continue
        items, before = list(map(_single, row)), 0
        while len(items) != before:
            before, items = len(items), list(_rolled(items))
        found += (action for each in items for action in _actions(each, _constants(each), ()))
    return found


def _setting(edges: list[int], action: Action) -> object:
    """No loop is made across a barrier, or across the edge of a construct."""
    marks = action.lock, action.unordered, action.share, bisect(edges, action.address[-1])
    return action.address[:-1], action.statement.domain, marks


def _with_constants(action: Action, given: Iterator[Affine], taken: list[int]) -> Action:
    def swap(index: Affine) -> Affine:
        taken.append(index.constant)
        return index - index.constant + next(given, Affine())

    def change(part: Expr) -> Expr:
        if isinstance(part, Access):
            return replace(part, indices=tuple(map(swap, part.indices)))
        return Index(swap(part.value)) if isinstance(part, Index) else part

    return replace(action, statement=action.statement.rewritten(change))


def _single(action: Action) -> _Copies:
    constants: list[int] = []
    bare = _with_constants(action, iter(()), constants).statement
    return _Copies(
        (bare.target, bare.value, bare.guard, bare.discards, bare.if_changed),
        tuple(constants),
        action,
    )


def _rolled(items: list[_Copies]) -> Iterator[_Copies]:
    at = 0
    while at < len(items):
        periods = range(1, min(_LONGEST_PERIOD, (len(items) - at) // _LEAST_COPIES) + 1)
        found = next(filter(None, (_run(items, at, period) for period in periods)), items[at])
        at += 1 if found is items[at] else found.count * len(found.parts)
        yield found


def _run(items: list[_Copies], at: int, period: int) -> _Copies | None:
    def copy(number: int) -> tuple[tuple[object, ...], tuple[int, ...]]:
        parts = items[at + number * period : at + (number + 1) * period]
        return tuple(each.shape for each in parts), tuple(k for e in parts for k in e.constants)

    (shape, first), (other, second) = copy(0), copy(1)
    if shape != other:
        return None
    steps, count = tuple(b - a for a, b in zip(first, second, strict=True)), 2
    while copy(count) == (shape, tuple(a + count * by for a, by in zip(first, steps, strict=True))):
        count += 1
    if count < _LEAST_COPIES:
        return None
    parts = tuple(items[at : at + period])
    return _Copies((shape, count, steps), first, items[at].first, parts, count, steps)


def _constants(item: _Copies) -> list[Affine]:
    return [Affine((), each) for each in item.constants]


def _actions(
    item: _Copies, constants: list[Affine], loops: tuple[_Copies, ...]
) -> Iterator[Action]:
    if item.parts:
        at = var(f"'{len(item.first.statement.iterators) + len(loops)}")
        moved = [each + at * by for each, by in zip(constants, item.steps, strict=True)]
        for part in item.parts:
            own, moved = moved[: len(part.constants)], moved[len(part.constants) :]
            yield from _actions(part, own, (*loops, item))
        return
    action = _with_constants(item.first, iter(constants), []) if loops else item.first
    for loop in loops:
        statement, (*around, number) = action.statement, action.address
        name = f"'{len(statement.iterators)}"
        domain = statement.domain & (var(name) >= 0) & (var(name) < loop.count)
        statement = replace(statement, iterators=(*statement.iterators, name), domain=domain)
        action = replace(
            action, statement=statement, address=(*around, loop.first.address[-1], number)
        )
    yield action
