"""The words for each flaw. They are formatted with the fields of the `Defect`."""

from loopwright.ir.errors import NotApplicable, ScheduleError, UnprovenSchedule
from loopwright.ir.printer import format_expr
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
    Flaw.EXPANDED_CONTROL: "{array} ends a loop, so it must stay a scalar",
    Flaw.MOVED_COUNTER: (
        "only the data can tell how often {statement.label} runs, so the loop that they end keeps "
        "its iterator"
    ),
    Flaw.OUTSIDE_COUNTER: (
        "a loop of {statement.label} takes its range from one that only the data end, so it must "
        "stay inside that one"
    ),
    Flaw.LOST_CONTROL: "{statement.label} would no longer test what ends its loop",
    Flaw.UNGOVERNED_BY_EXIT: (
        '"{loop.name}" could no longer be left early, since it would hold code from after the exit'
    ),
    Flaw.UNGOVERNED_BY_BOUND: (
        '"{loop.name}" would have no bound, since it would hold code that its test does not govern'
    ),
    Flaw.GROUPED_DYNAMIC_LOOP: (
        '"{loop.name}" has bounds from data, so it cannot be grouped with another loop'
    ),
    Flaw.CONCURRENT_OPEN_LOOP: (
        '"{loop.name}" has no known end, so its iterations cannot be shared out'
    ),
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


def defect_refusal(defect: Defect) -> ScheduleError:
    access = defect.access and format_expr(defect.access)
    message = WORDING[defect.flaw].format_map(vars(defect) | {"access": access})
    subject = defect.cause or defect.statement or defect.loop
    error = UnprovenSchedule if defect.flaw in _UNPROVEN else NotApplicable
    return error(message, subject.place if subject else None)
