"""The one gate through which a program changes."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product

from loopwright.ir.errors import UnprovenSchedule
from loopwright.ir.frozen import frozen
from loopwright.ir.program import Program
from loopwright.ir.tree import Address, Body, leaves_of, map_leaves
from loopwright.ir.types import FpMode
from loopwright.poly.budget import query
from loopwright.poly.points import is_infeasible
from loopwright.poly.sharing import Conflict
from loopwright.poly.usage import reorderable_op
from loopwright.verify.axes import check_claims, check_labels, check_opaque
from loopwright.verify.bounds import check_bounds, check_declarations
from loopwright.verify.correspondence import Correspondence, Origin, inherited
from loopwright.verify.dataflow import Comparison
from loopwright.verify.exceptions import check_exceptions
from loopwright.verify.exits import check_exits
from loopwright.verify.fragments import Group
from loopwright.verify.instances import check_instances, check_origins
from loopwright.verify.marks import check_marks
from loopwright.verify.masks import unmasked, without_idle_guards
from loopwright.verify.order import reversed_conflicts
from loopwright.verify.scops import Scop, embedded, isolated
from loopwright.verify.span import Span, changed_span, whole, with_siblings
from loopwright.verify.speculation import check_lost_guards
from loopwright.verify.stores import check_stores
from loopwright.verify.violations import ChangedValue, Defect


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


def check(before: Proven, after: Program, origins: Mapping[str, Origin] | None = None) -> Proven:
    """Accept `after` in place of `before.program`, or raise a Violation.

    `origins` says what its statements with new names stand for; by default their ancestors do.
    If isl cannot answer within the budget, this raises UnprovenSchedule.
    """
    old = before.program
    span = changed_span(old, after)
    check_instances(old, after, span)
    reference, correspondence = before.reference, inherited(old, after)
    if origins is not None:
        correspondence = Correspondence(old, after, tuple(origins.items()))
    if replace(old, body=()) != replace(after, body=()):
        _check_statements(before, correspondence)
        reference = after
    else:
        for array, conflicts in reversed_conflicts(reference, after, span, before.fp).items():
            # Conflicts may change places if no value does, as when each iteration has a temporary.
            groups = update_groups(after, before.fp, array) or (None,)
            _check_values(correspondence, span, groups, array, tuple(conflicts))
            reference = after
    return _with_marks_checked(before, correspondence, reference, span)


def enter(proven: Proven, scop: Scop) -> Proven:
    """The scop, for steps that stay inside it."""
    if proven.inner is not None and proven.inner[0] == scop.address:
        return proven.inner[1]
    return take_out(proven, scop)


@query
def take_out(proven: Proven, scop: Scop) -> Proven:
    """A scop or a window, as a kernel of its own."""
    program = isolated(proven.program, scop)
    # What earlier steps added is no part of its source.
    written = {s.name: s for s in program.statements if s.label in proven.source.statement}
    body = map_leaves(program.body, lambda leaf: leaf if leaf.statement in written else None)
    source = replace(program, statements=tuple(written.values()), body=body)
    return Proven(program, program, source, proven.fp)


def leave(before: Proven, scop: Scop, inner: Proven) -> Proven:
    """Accept `inner`, which checked steps have made of what `enter` gave, in the scop's place."""
    return replace(_put_back(before, scop, enter(before, scop), inner), inner=(scop.address, inner))


def put_back(before: Proven, window: Scop, inner: Proven) -> Proven:
    """As `leave`, for what `take_out` gave."""
    return _put_back(before, window, take_out(before, window), inner)


def _put_back(before: Proven, scop: Scop, taken: Proven, inner: Proven) -> Proven:
    after = embedded(before.program, scop, taken.program, inner.program)
    span = changed_span(before.program, after)
    check_instances(before.program, after, span)
    return _with_marks_checked(before, inherited(before.program, after), after, span)


def _with_marks_checked(
    before: Proven, correspondence: Correspondence, reference: Program, span: Span
) -> Proven:
    old, after = correspondence.old, correspondence.new
    check_exits(correspondence, span)
    privatised = before.private & (_arrays_in(old, span.old) | _arrays_in(after, span.new))
    private = before.private | check_marks(after, span, privatised, before.fp)
    check_opaque(before.source, after)
    return Proven(after, reference, before.source, before.fp, private)


def _check_statements(before: Proven, proposed: Correspondence) -> None:
    """For a step that changes statements or storage, and not just their order."""
    old = without_idle_guards(before.program, proposed.new)
    proposed = replace(proposed, old=old)
    check_declarations(old, proposed.new)
    check_origins(proposed)
    check_labels(before.source, proposed)
    plain, under_mask = unmasked(proposed)
    groups = (None, *update_groups(plain.new, before.fp, None))
    _check_values(plain, changed_span(old, plain.new), groups)
    check_lost_guards(before.source, old, plain.new)
    check_bounds(before.source, plain)
    check_stores(before.source, plain, under_mask)
    check_exceptions(plain)


def _arrays_in(program: Program, body: Body) -> frozenset[str]:
    return frozenset().union(*(program.statement[e.statement].arrays for e in leaves_of(body)))


def update_groups(program: Program, fp: FpMode, array: str | None) -> tuple[Group, ...]:
    """A group for each operator by which `array`, or any array, has updates that commute."""
    updating = (s for s in program.statements if array in (None, s.target.array))
    return tuple((op, fp) for op in sorted({reorderable_op(s, fp) or "" for s in updating}) if op)


def _check_values(
    correspondence: Correspondence,
    span: Span,
    groups: tuple[Group, ...],
    array: str | None = None,
    conflicts: tuple[Conflict, ...] = (),
) -> None:
    """The programs must agree under one of `groups`. The span alone is tried first."""
    parts = dict.fromkeys((span, with_siblings(span, correspondence.old, correspondence.new)))
    if any(
        agree_within(correspondence, part, group, array) for part, group in product(parts, groups)
    ):
        return
    differing: list[Group] = []
    doubts: list[Exception] = []
    for group in groups:
        try:
            if _agree(correspondence, group, array):
                return
            differing.append(group)
        except (Defect, UnprovenSchedule) as doubt:
            doubts.append(doubt)
    if not differing:
        raise doubts[0]
    raise ChangedValue(correspondence, span, tuple(differing), array, conflicts)


def agree_within(
    correspondence: Correspondence, span: Span, group: Group, array: str | None
) -> bool:
    """A sufficient test only, which looks at the span alone and at all sizes."""
    try:
        return _agree_within(correspondence, span, group, array)
    except (Defect, UnprovenSchedule):
        return False


@query
def _agree_within(
    correspondence: Correspondence, span: Span, group: Group, array: str | None
) -> bool:
    return next(Comparison(correspondence, span, group, array).differences(), None) is None


@query
def _agree(correspondence: Correspondence, group: Group, array: str | None) -> bool:
    """Whether the whole programs do, in every call that meets the precondition."""
    span = whole(correspondence.old, correspondence.new)
    differences = Comparison(correspondence, span, group, array).differences()
    return all(is_infeasible(each.reads.domain(), correspondence.old) for each in differences)
