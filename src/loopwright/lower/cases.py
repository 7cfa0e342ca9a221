"""Tests that an innermost loop does not change leave it: a `switch` on sizes, as that of an
activation function, and tests of variables, as of which of two arrays is meant."""

from dataclasses import replace
from itertools import takewhile

from loopwright.ir.affine import Condition
from loopwright.ir.code import (
    Code,
    For,
    If,
    arrays_written,
    only_if,
)
from loopwright.ir.control import conjunction, tests_in
from loopwright.ir.expr import (
    Access,
    Call,
    Cast,
    Const,
    Expr,
    Holds,
    Select,
    arrays_read,
    logical_not,
    names_in,
    operands,
    walk,
)
from loopwright.ir.statement import Statement
from loopwright.ir.types import bool_
from loopwright.lower.bands import arrays_declared, map_all_bands, runs, straight_line
from loopwright.lower.checks import has_checks
from loopwright.lower.job import Lowering

_MOST_CASES = 32
# Cheap, and never at fault.
_PLAIN = frozenset(("eq", "ne", "lt", "le", "gt", "ge", "not", "add", "sub", "lw.from_end"))


def unswitch_cases(code: Code, _job: Lowering) -> Code:
    """The loop gets a copy for each case. Compilers do so only for one or two."""

    def by_cases(loop: For) -> Code:
        chains = (_cases(each.value, loop) for each in straight_line(loop.body))
        tests = max(chains, key=len, default=[])
        return _unswitched(loop, tests) if 2 < len(tests) <= _MOST_CASES else (loop,)

    return map_all_bands(code, by_cases)


def _cases(value: Expr, loop: For) -> list[Condition]:
    """The tests of the longest run of alternatives that the loop does not change."""
    match value:
        case Select(Holds(test), _, otherwise) if loop.iterator not in test.names:
            return [test, *_cases(otherwise, loop)]
    return max((_cases(each, loop) for each in operands(value)), key=len, default=[])


def _unswitched(loop: For, tests: list[Condition]) -> Code:
    if not tests:
        return (loop,)

    def given(outcome: bool) -> For:
        def decided(part: Expr) -> Expr:
            if isinstance(part, Select) and part.condition == Holds(tests[0]):
                return part.then if outcome else part.otherwise
            return part

        return replace(loop, body=tuple(s.rewritten(decided) for s in straight_line(loop.body)))

    return only_if(tests[0], (given(True),), _unswitched(given(False), tests[1:]))


def unswitch_tests(code: Code, job: Lowering) -> Code:
    """A test that guards the whole body goes round the loop, and one that chooses between arrays
    gives it two copies. Compilers would mask each lane, or give up the vectors."""

    def unswitched(loop: For) -> Code:
        if not (body := straight_line(loop.body)) or loop.marks.reductions:
            return (loop,)
        changing = arrays_written(loop.body) | arrays_declared((loop,)) | {loop.iterator}

        def is_fixed(test: Expr) -> bool:
            used = names_in(test) | arrays_read(test)
            return changing.isdisjoint(used) and not has_checks(test)

        columns = zip(*(tests_in(each.guard) for each in body), strict=False)
        shared = [c[0] for c in takewhile(lambda c: len({*c}) == 1 and is_fixed(c[0]), columns)]
        body = [replace(s, guard=conjunction(tests_in(s.guard)[len(shared) :])) for s in body]
        inside: Code = (replace(loop, body=tuple(body)),)
        if choice := next((each for each in _choices(body) if is_fixed(each)), None):
            then, otherwise = (_decided(body, choice, outcome) for outcome in (True, False))
            if then and otherwise:
                first, second = replace(loop, body=then), replace(loop, body=otherwise)
                inside = (If(choice, (first,), (second,)),)
        # The first iteration makes the shared tests, if there is one.
        test = conjunction(shared)
        return only_if(runs(loop), (If(test, inside),)) if test else inside

    # In C, a sum of signed integers may overflow where the source never computes it.
    return map_all_bands(code, unswitched) if job.program.language == "python" else code


def _is_plain(test: Expr) -> bool:
    """Whether it may be computed where the source does not."""
    match test:
        case Access():
            return not test.indices
        case Call(op) if op not in _PLAIN:
            return False
        case Cast(value) if value.dtype.is_inexact:
            return False
    return all(map(_is_plain, operands(test)))


def _choices(body: list[Statement]) -> list[Expr]:
    """The tests that say which array is read, or which of two statements runs."""
    guards = [test for each in body for test in tests_in(each.guard)]
    found = [test for test in guards if logical_not(test) in guards] + [
        part.condition
        for each in body
        for part in walk(each.value)
        if isinstance(part, Select)
        and all(isinstance(arm, Access) and arm.indices for arm in (part.then, part.otherwise))
    ]
    return [each for each in found if _is_plain(each) and not isinstance(each, Holds | Const)]


def _decided(body: list[Statement], test: Expr, outcome: bool) -> Code:
    def folded(part: Expr) -> Expr:
        match part:
            case _ if part == test:
                return Const(outcome, bool_)
            case Call("not", (Const(value),)):
                return Const(not value, bool_)
            case Select(Const(value), then, otherwise):
                return then if value else otherwise
        return part

    kept = []
    for each in (statement.rewritten(folded) for statement in body):
        tests = [part for part in tests_in(each.guard) if part != Const(True, bool_)]
        if tests[:1] != [Const(False, bool_)]:
            kept.append(replace(each, guard=conjunction(tests)))
    return tuple(kept)
