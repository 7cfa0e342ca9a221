"""Why a read would get another value: the two accesses to blame, and what became of them."""

from dataclasses import replace
from itertools import product

from loopwright.explain.control import is_control
from loopwright.explain.defects import defect_refusal
from loopwright.explain.witness import (
    CHANGES_RESULT,
    Counterexample,
    conflict_case,
    control_refusal,
    difference_case,
    refusal,
    smallest,
)
from loopwright.ir.errors import ScheduleError, UnprovenSchedule
from loopwright.ir.program import Program
from loopwright.ir.tree import placed_leaves
from loopwright.ir.types import FpMode
from loopwright.poly.budget import query
from loopwright.poly.order import Pairs, ordered, relation, relative_order
from loopwright.poly.sharing import Conflict
from loopwright.poly.usage import usages
from loopwright.verify.checker import agree_within, update_groups
from loopwright.verify.correspondence import Correspondence
from loopwright.verify.dataflow import Comparison
from loopwright.verify.fragments import Group
from loopwright.verify.span import Span, whole
from loopwright.verify.violations import ChangedValue, Defect


def changed_value_refusal(change: ChangedValue, source: Program, fp: FpMode) -> ScheduleError:
    if change.array is not None and is_control(source, change.array):
        return control_refusal(source, change.array, None)
    cases, doubts = [], []
    for group in change.groups:
        try:
            cases.append(_smallest_change(change.correspondence, group, change.array))
        except Defect as defect:
            doubts.append(defect_refusal(defect, source))
        except UnprovenSchedule as doubt:
            doubts.append(doubt)
    if not cases:
        return doubts[0]
    if change.reversed:
        return _reversal_refusal(change, cases, source, fp)
    case = cases[0]
    if is_control(source, case.array):
        return control_refusal(source, case.array, case.sink.statement.place)
    if _only_regroups(change, case.array):
        return _regrouping_refusal(change, case, source)
    if case.is_lone:
        return _lone_refusal(case)
    if not case.sink.reference.writes:
        moral = "The read gets this value in the source; after this step it would get another."
    elif case.source.reference.writes:
        moral = "The second write is the last in the source; after this step the first would be."
    else:
        moral = "The read comes first in the source; after this step the write would."
    return refusal(case, source, CHANGES_RESULT, moral)


@query
def _smallest_change(
    correspondence: Correspondence, group: Group, array: str | None
) -> Counterexample:
    old = correspondence.old
    comparison = Comparison(correspondence, whole(old, correspondence.new), group, array)
    cases = (difference_case(each, old) for each in comparison.differences())
    case = smallest(filter(None, cases), old)
    if case is None:
        raise UnprovenSchedule("a read might get another value")
    return case


def _reversal_refusal(
    change: ChangedValue, cases: list[Counterexample], source: Program, fp: FpMode
) -> ScheduleError:
    # In one operator's group, another's updates seem changed though they too may trade places.
    shown = (
        replace(case, exact=case.exact and changed.exact)
        for changed in cases
        if (case := conflict_case(change.reversed, change.correspondence.new, fp, changed.place))
    )
    if (case := next(shown, None)) is None:
        message = f"{change.array} is reduced with several operators and also overwritten"
        return UnprovenSchedule(message)
    first, second = (
        "write" if end.reference.writes else "read" for end in (case.source, case.sink)
    )
    moral = f"The {first} comes first in the source; after this step the {second} would."
    if first == second:
        moral = "The writes come in this order in the source; after this step they would not."
    return refusal(case, source, CHANGES_RESULT, moral)


def _only_regroups(change: ChangedValue, array: str) -> bool:
    """Whether the step adds a partial result, and only `fp` is against that."""
    correspondence, new = change.correspondence, change.correspondence.new
    added = (each for each in new.statements if correspondence.origin(each.name) is None)
    relaxed = update_groups(new, "fast", array) if any(each.update for each in added) else ()
    return any(agree_within(correspondence, change.span, group, None) for group in relaxed)


def _regrouping_refusal(
    change: ChangedValue, case: Counterexample, source: Program
) -> ScheduleError:
    """Shows two updates of one cell, or else the two accesses of a single one."""
    old = change.correspondence.old
    updates = conflict_case(_consecutive_updates(old, change.span, case.array), old, None)
    if case.is_lone and case.sink.statement.accumulates(case.sink.reference):
        case = replace(case, source=case.sink.running_value, sink=case.sink.target)
    if (shown := updates or case).is_lone:
        return _lone_refusal(case)
    moral = "The updates would be grouped in another way, which rounds differently."
    return refusal(shown, source, CHANGES_RESULT, moral)


def _lone_refusal(case: Counterexample) -> ScheduleError:
    """No two accesses of the source trade places, so the step's own statements are at fault."""
    end, cell = case.sink, f"{case.array}{list(case.cell) or ''}"
    if end.reference.writes:
        message = f"{cell} would not end with the value that {end.statement.label} gives it"
    else:
        message = f"{end.statement.label} would not read the value that {cell} has on entry"
    return UnprovenSchedule(message, end.statement.place)


def _consecutive_updates(program: Program, span: Span, array: str) -> tuple[Conflict, ...]:
    """The pairs of updates to one cell within one run of the span, before the change."""
    updates = [
        (placed, usages(statement, None)[array])
        for placed in placed_leaves(span.old, span.above)
        for statement in [program.statement[placed[1].statement]]
        if statement.update is not None and statement.target.array == array
    ]
    return tuple(
        Conflict(array, first[1].statement, second[1].statement, pairs)
        for (first, one), (second, other) in product(updates, repeat=2)
        for pairs in ordered(Pairs(one, other), relative_order(first, second), span.depth)
        if relation(pairs) is not None
    )
