"""In Python's recurrences, a choice between two cheap ways computes both, and takes no branch.

    if a[i] == b[j]:
        t[i, j] = t[i - 1, j - 1] + 1     ->    t[i, j] = pick(a[i] == b[j],
    else:                                           t[i - 1, j - 1] + 1,
        t[i, j] = max(up, left)                     max(up, left))

A test with work in both arms is taken to be hard to guess. One with a single arm mostly guards an
exception, and keeps its branch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import groupby
from typing import TypeAlias

from loopwright.ir.affine import var
from loopwright.ir.code import Code, For, Item, arrays_written, statements_in
from loopwright.ir.control import conjunction, tests_in
from loopwright.ir.expr import (
    Access,
    Call,
    Const,
    Expr,
    Select,
    arrays_read,
    logical_not,
    operands,
    rewrite,
    substitute,
    walk,
)
from loopwright.ir.intrinsics.pick import can_pick, scalar_pick
from loopwright.ir.statement import Statement
from loopwright.lower.bands import has_loops, map_all_bands
from loopwright.lower.job import Lowering
from loopwright.lower.masks import CHEAP, added, all_reduced, eagerly, is_harmless

_MOST_OPERATIONS = 12

# For each cell that some statements store to, its value in terms of what held before them.
_Effect: TypeAlias = dict[Access, Expr]


class _MustBranch(Exception):
    """These statements cannot run in both arms."""


def join_choices(code: Code, job: Lowering) -> Code:
    reducing = all_reduced(code)

    def changed(loop: For) -> Code:
        if loop.marks.independent or has_loops(loop.body) or not (carried := _carried(loop)):
            return (loop,)
        # For a chain through real variables alone, the compiler's own choice is as good.
        late = set() if any(each.indices for each in carried) else _reals_written(loop)
        body = loop.body
        if reducing.isdisjoint(each.name for each in statements_in(body)):
            body = _without_arms(body, job)
        return (replace(loop, body=tuple(_with_picks(each, carried, late) for each in body)),)

    return map_all_bands(code, changed) if job.runs_for_python else code


def _without_arms(body: Code, job: Lowering) -> Code:
    """With picks for each test that has two cheap arms."""
    made: list[Item] = []
    for test, group in groupby(body, _first_test):
        run = tuple(group)
        try:
            made += _joined(statements_in(run), _named_test(made, test), job) if test else run
        except _MustBranch:
            made += run
    return tuple(made)


def _reals_written(loop: For) -> set[str]:
    return {e.target.array for e in statements_in(loop.body) if e.target.dtype.is_inexact}


def _carried(loop: For) -> set[Access]:
    """The cells for which an iteration waits, other than to count. With one, it has no vectors."""
    statements, earlier = statements_in(loop.body), {loop.iterator: var(loop.iterator) - loop.step}
    stored = {substitute(each.target, earlier) for each in statements if not each.target.lookups}
    found = set[Access]()
    for each in statements:
        counts = each.target.dtype.is_integer
        reads = (r for r in each.references if r.path[0] in ("guard", "value"))
        found |= {r.access for r in reads if not (counts and each.accumulates(r))} & stored
        stored.discard(each.target)
    return found


def _first_test(item: Item) -> frozenset[Expr] | None:
    """It is the same for the statements of both arms."""
    tests = tests_in(item.guard) if isinstance(item, Statement) else ()
    return frozenset((tests[0], logical_not(tests[0]))) if tests else None


def _named_test(before: Sequence[Item], tests: frozenset[Expr]) -> _Effect:
    """What the test compares, if the statement before has put the outcome in a variable."""
    match before[-1:]:
        case [Statement(target=flag, value=value, guard=None)] if flag in tests:
            if not flag.indices and flag.array not in arrays_read(value) and _is_cheap(value):
                return {flag: value}
    return {}


def _joined(run: list[Statement], named: _Effect, job: Lowering) -> list[Statement]:
    """Statements without guards for those of one test, if each way through it does some work."""
    roots = [root for each in run for root in (each.guard, each.value, each.target) if root]
    if any(map(_tests_for_nan, roots)) or not _is_cheap(*roots) or any(e.if_changed for e in run):
        raise _MustBranch
    last = {each.target: each for each in run}
    effect = {cell: value for cell, value in _effect(run, named).items() if cell in last}
    kept = [cell for cell, value in effect.items() if _may_keep(cell, value)]
    # Storing back what a caller's cell holds could undo another thread's store.
    if len(kept) == len(effect) or any(e.indices or job.is_argument(e.array) for e in kept):
        raise _MustBranch
    return [
        replace(last[cell], guard=None, value=rewrite(effect[cell], _picked), discards=False)
        for cell in _in_order(effect)
    ]


def _in_order(effect: _Effect) -> list[Access]:
    """Each cell comes after those whose values read what it held."""
    readers = {
        cell: [e for e in effect if e != cell and cell.array in arrays_read(effect[e])]
        for cell in effect
    }
    try:
        return list(TopologicalSorter(readers).static_order())
    except CycleError:
        raise _MustBranch from None


def _effect(run: Sequence[Statement], before: _Effect) -> _Effect:
    effect = dict(before)

    def now(expr: Expr) -> Expr:
        cells = (part for part in walk(expr) if isinstance(part, Access) and part not in effect)
        # Two subscripts that are spelled differently may be one.
        if not {each.array for each in cells}.isdisjoint(each.array for each in effect):
            raise _MustBranch
        return rewrite(expr, lambda e: effect.get(e, e) if isinstance(e, Access) else e)

    for tests, group in groupby(run, _first_test):
        statements = list(group)
        if tests is None:
            for each in statements:
                now(each.target)
                effect[each.target] = now(each.value)
            continue
        test = tests_in(statements[0].guard)[0]
        if arrays_read(test) & arrays_written(statements):
            raise _MustBranch
        yes, no = (_effect([*_arm(statements, e)], effect) for e in (test, logical_not(test)))
        holds = now(test)
        for cell in yes | no:
            then, otherwise = yes.get(cell, cell), no.get(cell, cell)
            effect[cell] = then if then == otherwise else Select(holds, then, otherwise)
    if len({each.array for each in effect}) < len(effect):
        raise _MustBranch
    return effect


def _arm(statements: list[Statement], test: Expr) -> Iterator[Statement]:
    for each in statements:
        first, *rest = tests_in(each.guard)
        if first == test:
            yield replace(each, guard=conjunction(rest))


def _may_keep(cell: Access, value: Expr) -> bool:
    match value:
        case Select(_, then, otherwise) | Call("min" | "max", (then, otherwise)):
            return _may_keep(cell, then) or _may_keep(cell, otherwise)
    return value == cell


def _is_cheap(*roots: Expr) -> bool:
    parts = {part for root in roots for part in walk(root)}
    calls = [each for each in parts if isinstance(each, Call)]
    return (
        all(is_harmless(each) and can_pick(each.dtype) for each in parts)
        and all(each.op in CHEAP for each in calls)
        and sum(each.op != "not" for each in calls) <= _MOST_OPERATIONS
    )


def _tests_for_nan(test: Expr) -> bool:
    return any(isinstance(part, Call) and part.op == "isnan" for part in walk(test))


def _with_picks(item: Item, carried: set[Access], late: set[str]) -> Item:
    """For the choices that the source has as expressions. Those that read a `late` one stay."""
    if not isinstance(item, Statement):
        return item

    def one(part: Expr) -> Expr:
        if not isinstance(part, Select) or not (part.dtype.is_float or part.dtype.is_integer):
            return part
        test, *arms = operands(part)
        is_extremum = isinstance(test, Call) and {*arms} == {*test.args}
        # gcc makes arithmetic of a choice between whole numbers.
        is_sum = part.dtype.is_integer and all(isinstance(each, Const) for each in arms)
        keeps = any(each in arms for each in carried if not each.indices)
        stays = is_extremum or is_sum or keeps or item.target in arms or arrays_read(part) & late
        return part if stays or not (arrays_read(test) and _is_cheap(part)) else _picked(part)

    return replace(item, value=rewrite(item.value, one))


def _picked(choice: Expr) -> Expr:
    """A sum picks its term, so that it waits for no pick."""
    match choice:
        case Select(test, Call("add" | "sub", (old, _)) as one, Call("add" | "sub") as other) if (
            other.args[0] == old and not isinstance(old, Const)
        ):
            term = _picked(Select(test, added(one), added(other)))
            return Call("add", (old, term), choice.dtype)
        case Select(test, then, otherwise):
            return scalar_pick(eagerly(test), then, otherwise)
    return choice
