"""The words for each flaw. They are formatted with the fields of the `Defect`, and with the
`reason` why the data decide what runs there."""

from loopwright.explain.control import control_reason, is_control, loop_reason
from loopwright.ir.control import control_of, controls, is_dynamic
from loopwright.ir.errors import NotApplicable, ScheduleError, UnprovenSchedule
from loopwright.ir.printer import format_expr
from loopwright.ir.program import Program
from loopwright.ir.tree import loops
from loopwright.verify.violations import Defect, Flaw

# The proposal is no well-formed program.
_NOT_APPLICABLE = {
    Flaw.DUPLICATE_STATEMENT: "two statements would have one name",
    Flaw.DUPLICATE_ARRAY: "two arrays or sizes would have one name",
    Flaw.MISPLACED_LEAF: "{name} has no place in the loops around it",
    Flaw.VARYING_SHAPE: "the shape of {array} would depend on {name}",
    Flaw.SHADOWED_NAME: "an iterator of {statement.label} would hide another name",
    Flaw.UNKNOWN_NAME: "{statement.label} has no iterator or size named {name}",
    Flaw.WRONG_TYPE: (
        "{statement.label} would store {statement.value.dtype} as {statement.target.dtype}"
    ),
    Flaw.LOST_COMPARISON: "{statement.label} could no longer tell whether its target changes",
    Flaw.UNBOUNDED_DOMAIN: "{statement.label} would run for ever",
    Flaw.ALIASED_LOOKUPS: "different subscripts of {statement.label} would write one cell",
    Flaw.MERGED_INSTANCES: (
        "the new order is not one-to-one: two instances of {statement.label} would run as one"
    ),
    Flaw.MISSING_INSTANCES: "some instances of {statement.label} would never run",
    Flaw.REPEATED_INSTANCES: "some instances of {statement.label} would run twice",
    Flaw.BAD_COUNT: (
        '"{loop.name}" cannot have {name} = {value!r}, which is not a positive 64-bit integer'
    ),
    Flaw.BAD_CHOICE: '"{loop.name}" cannot have the {name} {value!r}',
    Flaw.EMPTY_LOOP: '"{loop.name}" cannot have an empty body',
    Flaw.MERGED_PARTS: '"{loop.name}" cannot have parts while it is merged',
    Flaw.BROKEN_GROUPING: (
        '"{loop.name}" only groups the iterations of the loop in it, because the extents are '
        "symbolic; nothing can come between the two"
    ),
    Flaw.INEXACT_BLAS: 'BLAS sums in an order of its own, which needs fp="fast"',
    Flaw.NO_PRODUCT: '"{loop.name}" could not stay a BLAS call: {cause.message}',
    Flaw.OPAQUE_REORDERED: '"{loop.name}" is an opaque axis, which keeps its order',
    Flaw.DYNAMIC_SHAPE: "only the data can tell how large {array} would be",
    Flaw.EXPANDED_CONTROL: "{reason}, so its runs cannot be interleaved or taken apart",
    Flaw.MOVED_COUNTER: "{reason}, so its iterations cannot be renumbered",
    Flaw.UNGOVERNED_BY_EXIT: '{reason}, and "{loop.name}" would hold code that runs regardless',
    Flaw.UNGOVERNED_BY_BOUND: "{reason}, so it cannot share its iterations with other code",
    Flaw.GROUPED_DYNAMIC_LOOP: "{reason}, so it cannot be grouped with another loop",
    Flaw.CONCURRENT_OPEN_LOOP: "{reason}, so its iterations cannot be shared out",
    Flaw.OUTSIDE_COUNTER: "{reason}, so a loop that takes its range from it must stay inside it",
    Flaw.LOST_CONTROL: "{reason}, and {statement.label} would no longer depend on that",
    Flaw.SHARED_LOCAL: "{array} is also used outside this nest",
}
# It is one, but is not shown to compute the same.
_UNPROVEN = {
    Flaw.BAD_ORIGIN: "{statement.label} would not stand for instances of an old statement",
    Flaw.OTHER_EXPRESSION: "{statement.label} would not compute the same expression as before",
    Flaw.UNSAFE_SPECULATION: (
        "{statement.label} might trap or overflow where the source does not run"
    ),
    Flaw.LOST_GUARD: "{name} would compute {array} where its guard fails, and might trap",
    Flaw.LIVE_ARRAY_DROPPED: "{array} would be gone, though it is still needed",
    Flaw.LONG_COPY_CHAIN: "a value would pass through too many copies to follow",
    Flaw.MISCOUNTED_TERM: "{statement.label} would not add each term exactly once",
    Flaw.OTHER_INTERFACE: "a step may not change the kernel's arguments, results or sizes",
    Flaw.UNDECLARED_ACCESS: "{statement.label} would use {array} against its declaration",
    Flaw.OUT_OF_BOUNDS: "{access} may be out of bounds",
    Flaw.ADDED_STORE: "{statement.label} would store to {access}, which the source may leave alone",
    Flaw.INCOMPLETE_MASK: "{name} would not follow every store to {array}",
    Flaw.MASKED_VALUE: (
        "{statement.target.array} would miss a value where {statement.label} is masked out"
    ),
    Flaw.LOST_EXCEPTION: (
        "{statement.label} would no longer raise where a subscript is out of bounds"
    ),
}
WORDING = _NOT_APPLICABLE | _UNPROVEN


def defect_refusal(defect: Defect, source: Program) -> ScheduleError:
    access, reason = defect.access and format_expr(defect.access), _reason(defect, source)
    message = WORDING[defect.flaw].format_map(vars(defect) | {"access": access, "reason": reason})
    if defect.flaw is Flaw.OUT_OF_BOUNDS and reason:
        message += f": the source may never touch it, since {reason}"
    subject = defect.cause or defect.loop or defect.statement
    error = UnprovenSchedule if defect.flaw in _UNPROVEN else NotApplicable
    return error(message, subject.place if subject else None)


def _reason(defect: Defect, source: Program) -> str | None:
    if not source.has_controls:
        return None
    if defect.array is not None and is_control(source, defect.array):
        return control_reason(source, defect.array)
    if defect.access is not None:
        users = (each for each in source.statements if defect.access.array in each.arrays)
        tests = [test for each in users for test in controls(each, source.array)[-1:]]
        return control_reason(source, control_of(tests[0], source.array) or "") if tests else None
    if defect.flaw is Flaw.LOST_CONTROL and defect.statement is not None:
        old = source.statement.get(defect.statement.label, defect.statement)
        for test in controls(old, source.array)[-1:]:
            return control_reason(source, control_of(test, source.array) or "")
    # The innermost loop round the statement that has no end but the data's.
    label = defect.statement.label if defect.statement else ""
    dynamic = [loop for at, loop in loops(source.body) if is_dynamic(source, loop, len(at) - 1)]
    around = [loop for loop in dynamic if label in loop.names]
    named = [loop for loop in around if defect.loop and loop.name == defect.loop.name]
    return (
        loop_reason(source, (named or around or dynamic)[-1]) if dynamic else "the data end a loop"
    )
