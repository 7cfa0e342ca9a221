"""The one gate through which a program changes."""

from dataclasses import replace
from itertools import product

from loopwright.ir.errors import ScheduleError, UnprovenSchedule
from loopwright.ir.frozen import frozen
from loopwright.ir.program import Program
from loopwright.ir.tree import Address, Body, leaves_of, map_leaves
from loopwright.ir.types import FpMode
from loopwright.poly.budget import query
from loopwright.poly.sharing import Conflict
from loopwright.poly.usage import reorderable_op
from loopwright.verify.axes import check_claims, check_opaque
from loopwright.verify.bounds import check_bounds, check_declarations
from loopwright.verify.dataflow import Comparison
from loopwright.verify.exceptions import check_errors
from loopwright.verify.exits import check_exits
from loopwright.verify.instances import check_instances
from loopwright.verify.marks import check_marks
from loopwright.verify.masks import unmasked
from loopwright.verify.order import consecutive_updates, reversed_conflicts
from loopwright.verify.scops import Scop, embedded, isolated
from loopwright.verify.sides import Group, origin_of
from loopwright.verify.span import Span, changed_span, whole, with_siblings
from loopwright.verify.speculation import check_lost_guards
from loopwright.verify.stores import check_stores
from loopwright.verify.witness import (
    Counterexample,
    conflict_case,
    difference_case,
    refusal,
    smallest,
)

_HEADLINE = "would change the result"


@frozen
class Proven:
    """A program that computes what `source` does.

    `reference` is an earlier one with the same statements, whose conflicts run in the same order.
    Its loops are simpler, so its dependences are cheaper, and they are worked out only once.
    `private` names the arrays of which some mark has needed a copy for each iteration.
    """

    program: Program
    reference: Program
    source: Program
    fp: FpMode
    private: frozenset[str] = frozenset()
    # The address of the scop that the last step changed, and what was proved there.
    inner: "tuple[Address, Proven] | None" = None


def start(source: Program, fp: FpMode) -> Proven:
    check_claims(source)
    return Proven(source, source, source, fp)


def check(before: Proven, after: Program) -> Proven:
    """Accept `after` in place of `before.program`, or raise a ScheduleError."""
    old = before.program
    span = changed_span(old, after)
    check_instances(old, after, span)
    reference = before.reference
    if replace(old, body=()) != replace(after, body=()):
        _check_statements(before, after)
        reference = after
    else:
        for array, conflicts in reversed_conflicts(reference, after, span, before.fp).items():
            _check_reversal(before, after, span, array, tuple(conflicts))
            reference = after
    return _with_marks_checked(before, after, reference, span)


def enter(proven: Proven, scop: Scop) -> Proven:
    """The scop, for steps that stay inside it."""
    if proven.inner is not None and proven.inner[0] == scop.address:
        return proven.inner[1]
    program = isolated(proven.program, scop)
    # What earlier steps added is no part of its source.
    written = {s.name: s for s in program.statements if s.label in proven.source.statement}
    body = map_leaves(program.body, lambda leaf: leaf if leaf.statement in written else None)
    source = replace(program, statements=tuple(written.values()), body=body)
    return Proven(program, program, source, proven.fp)


def leave(before: Proven, scop: Scop, inner: Proven) -> Proven:
    """Accept `inner`, which checked steps have made of what `enter` gave, in the scop's place."""
    after = embedded(before.program, scop, enter(before, scop).program, inner.program)
    span = changed_span(before.program, after)
    check_instances(before.program, after, span)
    return replace(_with_marks_checked(before, after, after, span), inner=(scop.address, inner))


def _with_marks_checked(before: Proven, after: Program, reference: Program, span: Span) -> Proven:
    old = before.program
    check_exits(old, after, span)
    at_stake = before.private & (_arrays_in(old, span.old) | _arrays_in(after, span.new))
    private = before.private | check_marks(after, span, at_stake, before.source, before.fp)
    check_opaque(before.source, after)
    return Proven(after, reference, before.source, before.fp, private)


def _check_statements(before: Proven, after: Program) -> None:
    """For a step that changes statements or storage, and not just their order."""
    old = before.program
    check_declarations(old, after)
    plain, under_mask = unmasked(old, after)
    _check_values(before, plain, changed_span(old, plain))
    check_lost_guards(before.source, old, plain)
    check_bounds(before.source, old, plain)
    check_stores(before.source, old, plain, under_mask)
    check_errors(old, plain)


def _arrays_in(program: Program, body: Body) -> frozenset[str]:
    return frozenset().union(*(program.statement[e.statement].arrays for e in leaves_of(body)))


def _check_reversal(
    before: Proven, after: Program, span: Span, array: str, conflicts: tuple[Conflict, ...]
) -> None:
    """Conflicts may change places if no value does, as when each iteration has a temporary."""
    groups = _groups(after, before.fp, array) or (None,)
    if not (changes := _changed_values(before.program, after, span, groups, array)):
        return
    # In one operator's group, another's updates seem changed though they too may trade places.
    shown = (
        replace(case, exact=case.exact and changed.exact)
        for changed in changes
        if (case := conflict_case(conflicts, after, before.fp, changed.place))
    )
    if (case := next(shown, None)) is None:
        raise UnprovenSchedule(f"{array} is reduced with several operators and also overwritten")
    first, second = (
        "write" if end.reference.writes else "read" for end in (case.source, case.sink)
    )
    moral = f"The {first} comes first in the source; after this step the {second} would."
    if first == second:
        moral = "The writes come in this order in the source; after this step they would not."
    raise refusal(case, before.source, _HEADLINE, moral)


def _check_values(before: Proven, after: Program, span: Span) -> None:
    groups = (None, *_groups(after, before.fp, None))
    if not (changes := _changed_values(before.program, after, span, groups, None)):
        return
    case = changes[0]
    if _only_regroups(before, after, span, case.array):
        raise _regrouping_refusal(before, span, case)
    if case.is_lone:
        raise _lone_refusal(case)
    if not case.sink.reference.writes:
        moral = "The read gets this value in the source; after this step it would get another."
    elif case.source.reference.writes:
        moral = "The second write is the last in the source; after this step the first would be."
    else:
        moral = "The read comes first in the source; after this step the write would."
    raise refusal(case, before.source, _HEADLINE, moral)


def _only_regroups(before: Proven, after: Program, span: Span, array: str) -> bool:
    """Whether the step adds a partial result, and only `fp` is against that."""
    added = (s for s in after.statements if origin_of(s.name, before.program) is None)
    relaxed = _groups(after, "fast", array) if any(s.update for s in added) else ()
    return any(_agrees(before.program, after, span, group, None) for group in relaxed)


def _regrouping_refusal(before: Proven, span: Span, case: Counterexample) -> ScheduleError:
    """Shows two updates of one cell, or else the two accesses of a single one."""
    old = before.program
    updates = conflict_case(consecutive_updates(old, span, case.array), old, None)
    if case.is_lone and case.sink.statement.accumulates(case.sink.reference):
        case = replace(case, source=case.sink.running_value, sink=case.sink.target)
    if (shown := updates or case).is_lone:
        return _lone_refusal(case)
    moral = "The updates would be grouped in another way, which rounds differently."
    return refusal(shown, before.source, _HEADLINE, moral)


def _lone_refusal(case: Counterexample) -> ScheduleError:
    """No two accesses of the source trade places, so the step's own statements are at fault."""
    end, cell = case.sink, f"{case.array}{list(case.cell) or ''}"
    if end.reference.writes:
        message = f"{cell} would not end with the value that {end.statement.label} gives it"
    else:
        message = f"{end.statement.label} would not read the value that {cell} has on entry"
    return UnprovenSchedule(message, end.statement.place)


def _groups(program: Program, fp: FpMode, array: str | None) -> tuple[Group, ...]:
    updating = (s for s in program.statements if array in (None, s.target.array))
    return tuple((op, fp) for op in sorted({reorderable_op(s, fp) or "" for s in updating}) if op)


def _changed_values(
    before: Program, after: Program, span: Span, groups: tuple[Group, ...], array: str | None
) -> list[Counterexample]:
    """A case for each of `groups`, or none if the programs agree under one of them.

    The span alone is tried first.
    """
    parts = dict.fromkeys((span, with_siblings(span, before, after)))
    if any(_agrees(before, after, part, group, array) for part, group in product(parts, groups)):
        return []
    cases, doubts = [], []
    for group in groups:
        try:
            if (case := _first_change(before, after, group, array)) is None:
                return []
            cases.append(case)
        except UnprovenSchedule as error:
            doubts.append(error)
    if not cases:
        raise doubts[0]
    return cases


def _agrees(before: Program, after: Program, span: Span, group: Group, array: str | None) -> bool:
    try:
        return _agree_within(before, after, span, group, array)
    except UnprovenSchedule:
        return False


@query
def _agree_within(
    before: Program, after: Program, span: Span, group: Group, array: str | None
) -> bool:
    comparison = Comparison(before, after, span, group, None if array is None else {array})
    return next(comparison.differences(), None) is None


@query
def _first_change(
    before: Program, after: Program, group: Group, array: str | None
) -> Counterexample | None:
    arrays = None if array is None else {array}
    differences = Comparison(before, after, whole(before, after), group, arrays).differences()
    return smallest(filter(None, (difference_case(each, before) for each in differences)))
