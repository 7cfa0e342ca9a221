"""An access or a division that is safe only on some data is one that the original makes too."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from loopwright.ir.affine import TRUE, Condition
from loopwright.ir.expr import Access, Call, Const, Holds, Select
from loopwright.ir.statement import Reference
from loopwright.poly import relations
from loopwright.poly.convert import to_map
from loopwright.poly.spaces import Points, Relation, all_pairs, leading
from loopwright.prover.check.doubts import Doubt, Gap, instances
from loopwright.prover.check.flows import Flows, Term
from loopwright.prover.check.values import Equalities
from loopwright.prover.routine import Action


class Evaluation(NamedTuple):
    """A term is evaluated where `when` holds, if each of the `tests` has the outcome beside it."""

    term: Term
    when: Condition
    tests: tuple[tuple[Term, bool], ...]


def check_hazards(
    values: Equalities, unsettled: Iterable[tuple[Action, Reference, Points]]
) -> None:
    """`unsettled` has the accesses whose bounds could not be proved for all data."""
    doubtful: dict[tuple[Action, str], Points] = {}
    for action, reference, points in unsettled:
        key = action, reference.access.array
        doubtful[key] = doubtful[key].union(points) if key in doubtful else points
    originals = [
        each for action in values.old.routine.actions for each in _evaluations(values.old, action)
    ]
    for action in values.new.routine.actions:
        for each in _evaluations(values.new, action):
            expr, rest = each.term.expr, instances(action, each.when)
            array = expr.array if isinstance(expr, Access) else None
            if array is not None:
                if (action, array) not in doubtful:
                    continue
                rest = rest.intersect(doubtful[action, array])
            for original in originals:
                if not rest.is_empty() and _is_alike(values, each, original):
                    rest = rest.subtract(_claimed_alike(values, each, original, rest))
            if (found := values.calls.among(rest)) is not None:
                gap = Gap.MAY_TRAP if array is None else Gap.OUT_OF_BOUNDS
                raise Doubt(gap, found, action.place, None, array)
    values.settle()


def _evaluations(flows: Flows, action: Action) -> Iterator[Evaluation]:
    """Its accesses, and its divisions that may trap."""

    def inside(
        term: Term, when: Condition, tests: tuple[tuple[Term, bool], ...]
    ) -> Iterator[Evaluation]:
        parts = term.operands
        match term.expr:
            case Select(Holds(condition)):
                yield from inside(parts[1], when & condition, tests)
                yield from inside(parts[2], when & ~condition, tests)
                return
            case Select():
                yield from inside(parts[0], when, tests)
                yield from inside(parts[1], when, (*tests, *_tests(parts[0], True)))
                yield from inside(parts[2], when, (*tests, *_tests(parts[0], False)))
                return
            case Call("truncdiv" | "truncmod", (_, Const(by))) if by not in (0, -1):
                pass
            case Access() | Call("truncdiv" | "truncmod") if (
                isinstance(term.expr, Access) or term.expr.dtype.is_integer
            ):
                yield Evaluation(term, when, tests)
        for part in parts:
            yield from inside(part, when, tests)

    guard, value, target = flows.conditions(action)
    if guard is not None:
        yield from inside(guard, TRUE, ())
    for term in (value, target):
        yield from inside(term, TRUE, () if guard is None else tuple(_tests(guard, True)))


def _tests(test: Term, outcome: bool) -> Iterator[tuple[Term, bool]]:
    """Simpler tests whose outcomes together say just that."""
    parts = test.operands
    match test.expr:
        case Call("not", (inner,)) if inner.dtype == test.expr.dtype:
            yield from _tests(parts[0], not outcome)
        case Select(_, _, Const(value)) if value != outcome:
            yield from (*_tests(parts[0], True), *_tests(parts[1], outcome))
        case Select(_, Const(value)) if value != outcome:
            yield from (*_tests(parts[0], False), *_tests(parts[2], outcome))
        case _:
            yield test, outcome


def _is_alike(values: Equalities, new: Evaluation, old: Evaluation) -> bool:
    outcomes = [[outcome for _, outcome in each.tests] for each in (new, old)]
    if outcomes[0][: len(outcomes[1])] != outcomes[1]:
        return False
    match new.term.expr, old.term.expr:
        case Access() as one, Access() as other if len(one.lookups) == len(other.lookups):
            first, second = (
                values.new.routine.arrays[one.array],
                values.old.routine.arrays[other.array],
            )
            if first.role == "local" == second.role:
                is_flat = other.array in values.old.routine.flat
                return first.shape == second.shape and None not in first.shape and not is_flat
            return one.array == other.array
        case Call(op, _, dtype), Call() as other:
            return (op, dtype) == (other.op, other.dtype)
    return False


def _claimed_alike(values: Equalities, new: Evaluation, old: Evaluation, among: Points) -> Points:
    """Claim that the two have the same tests and operands, at the instances where that looks so."""
    assert old.term.action is not None
    pairs: Relation = all_pairs(among, instances(old.term.action, old.when))
    if isinstance(one := new.term.expr, Access) and isinstance(other := old.term.expr, Access):
        extra = relations.lookup_names(len(one.lookups))
        cells = (
            to_map(one.indices, new.term.names + extra),
            to_map(other.indices, old.term.names + extra),
        )
        apart = relations.extended(pairs, len(extra)).subtract(
            cells[0].apply_range(cells[1].reverse())
        )
        pairs = pairs.subtract(_without_lookups(apart, new.term, old.term))
    tests = [(a, b) for (a, _), (b, _) in zip(new.tests, old.tests, strict=False)]
    parts = [*tests, *zip(new.term.operands, old.term.operands, strict=True)]
    pairs = pairs.intersect(values.adviser.counterparts(values.claimed, new.term, old.term, pairs))
    for first, second in parts:
        pairs = pairs.intersect(values.adviser.matching(first, second, pairs))
    for first, second in parts if not pairs.is_empty() else ():
        values.claim(first, second, pairs)
    return pairs.domain()


def _without_lookups(pairs: Relation, new: Term, old: Term) -> Relation:
    return leading(leading(pairs, len(new.names)).reverse(), len(old.names)).reverse()
