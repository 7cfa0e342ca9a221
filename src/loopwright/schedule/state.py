"""Applying one step to a proven program. The outcome, a refusal too, is remembered."""

from contextlib import suppress
from dataclasses import field, replace
from functools import partial

from loopwright.explain.refusals import explained
from loopwright.ir.errors import (
    IllegalSchedule,
    NotApplicable,
    ScheduleError,
    UnprovenSchedule,
)
from loopwright.ir.frozen import cached_property, frozen
from loopwright.ir.names import NodeName
from loopwright.ir.program import Program
from loopwright.ir.tree import Address, Loop, leaves_of, loops_along, named, names_of
from loopwright.ir.types import FpMode
from loopwright.poly.budget import OutOfBudget, charge, query
from loopwright.schedule.draft import Draft, Outside
from loopwright.schedule.expansion import expanded_within
from loopwright.schedule.log import StepCall, strings_in
from loopwright.schedule.registry import Proposal, Value
from loopwright.schedule.repair import find_repair
from loopwright.schedule.unrolled import with_copies_written_out
from loopwright.verify.checker import Proven, check, enter, leave, put_back, take_out
from loopwright.verify.scops import Scop, scop_at
from loopwright.verify.span import changed_span

# A step looks through all that is in focus. It is charged ten times what that costs, so that even
# where a kernel cannot be cut into windows, the time does not grow with the square of its length.
_PER_STATEMENT = 30


@frozen
class State:
    """`retired` pairs the name of each loop that a step consumed with those that it made."""

    proven: Proven
    retired: tuple[tuple[str, tuple[str, ...]], ...] = field(default=(), hash=False)
    outside: Outside = Outside()
    # After `focus`: the state from which the program was taken, and its place there.
    window: "tuple[State, Scop] | None" = None

    @property
    def draft(self) -> Draft:
        return Draft(self.proven.program, self.proven.fp, self._successors, self.outside)

    @cached_property
    def _successors(self) -> dict[str, tuple[str, ...]]:
        return dict(self.retired)

    @property
    def whole(self) -> "State":
        """With every window put back."""
        return self if self.window is None else unfocused(self).whole

    def inside(self, scop: Scop) -> "State":
        return self._around(enter(self.proven, scop))

    def _around(self, inner: Proven) -> "State":
        return State(inner, self.retired, self.outside.around(inner.program, self.proven.program))


def focused(state: State, window: Scop) -> State:
    return replace(state._around(take_out(state.proven, window)), window=(state, window))


@query
def unfocused(state: State) -> State:
    assert state.window is not None
    outer, window = state.window
    with explained(outer.proven.source, outer.proven.fp):
        proven = put_back(outer.proven, window, state.proven)
    return replace(outer, proven=proven, retired=state.retired)


def checked(proven: Proven, after: Program) -> Proven:
    """The checker's verdict, with a refusal in the user's terms."""
    with explained(proven.source, proven.fp):
        return check(proven, after)


def advance(state: State, call: StepCall) -> tuple[State, Value]:
    try:
        outcome = _outcome(state, call)
    except UnprovenSchedule as spent:
        outcome = spent
    if not isinstance(outcome, ScheduleError):
        return outcome
    # Callers add to an error, so each gets one of its own.
    error: ScheduleError
    if isinstance(outcome, IllegalSchedule):
        error = IllegalSchedule(f"{call} {outcome.message}", outcome.place, outcome.witness)
    elif isinstance(outcome, UnprovenSchedule):
        message = f"{call} cannot be proved: {outcome.message}"
        kind = OutOfBudget if isinstance(outcome, OutOfBudget) else UnprovenSchedule
        error = kind(message, outcome.place, outcome.witness)
    else:
        error = NotApplicable(f"{call}: {outcome.message}", outcome.place)
    if error.witness is not None:
        error.find_repair = partial(find_repair, state.draft, call, partial(_rehearse, state))
    raise error


def _rehearse(state: State, fp: FpMode, calls: tuple[StepCall, ...]) -> None:
    # What was proved under a stricter `fp` holds under "fast" too.
    state = replace(state, proven=replace(state.proven, fp=fp))
    for call in calls:
        state, _ = advance(state, call)


@query
def _outcome(state: State, call: StepCall) -> tuple[State, Value] | ScheduleError:
    try:
        proven, result = _attempt(state, call)
    except ScheduleError as error:
        # A traceback would keep every frame of the analysis alive.
        error.__context__ = None
        return error.with_traceback(None)
    retired = state.retired + _retired(state.proven.program, proven.program)
    return replace(state, proven=proven, retired=retired), result


def propose(state: State, call: StepCall) -> tuple[State, Proposal]:
    """What a step proposes, unchecked, and the state that it starts from."""
    charge(_PER_STATEMENT * len(state.proven.program.statements))
    exposed = with_copies_written_out(state.draft, call.values)
    if exposed is not state.proven.program:
        state = replace(state, proven=checked(state.proven, exposed))
    return state, call.function(state.draft, *call.args, **dict(call.keywords))


def _attempt(state: State, call: StepCall) -> tuple[Proven, Value]:
    """Within the scop that holds all that the call names, and else on the whole program."""
    if (scop := scop_named(state.draft, call)) is None:
        return _attempt_whole(state, call)
    try:
        inner, result = _attempt(state.inside(scop), call)
        with explained(state.proven.source, state.proven.fp):
            return leave(state.proven, scop, inner), result
    except ScheduleError as error:
        with suppress(ScheduleError):
            return _attempt_whole(state, call)
        raise error from None


def scop_named(draft: Draft, call: StepCall) -> Scop | None:
    """A call that names no loop or statement is about the statements that use its arrays."""
    program = draft.program
    if not program.has_controls:
        return None
    names = list(strings_in(call.values))
    addresses: list[Address] = []
    for name in names:
        with suppress(NotApplicable):
            addresses += (address for address, _ in draft.nodes(NodeName.parse(name).node))
    users = {user for name in names for user in program.users.get(name, ())}
    addresses = addresses or [address for address, _ in named(program.body, users)]
    scop = scop_at(program, addresses[0]) if addresses else None
    return scop if scop and all(map(scop.holds, addresses)) else None


def _attempt_whole(state: State, call: StepCall) -> tuple[Proven, Value]:
    state, proposal = propose(state, call)
    try:
        proven, result = _first_accepted(state.proven, proposal)
    except ScheduleError as error:
        grown = _without_obstacle(state, proposal.program, error)
        if grown is None:
            raise
        try:
            return _attempt_whole(replace(state, proven=checked(state.proven, grown)), call)
        except ScheduleError as later:
            # The user is shown storage that the program has, not what was tried in its place.
            array = later.witness and grown.array.get(later.witness.array)
            raise later if array in state.proven.program.arrays else error from None
    for tidy in proposal.afterwards:
        with suppress(ScheduleError):
            proven, _ = _first_accepted(proven, tidy(state.draft.of(proven.program)))
    return proven, result


def _without_obstacle(state: State, proposed: Program, error: ScheduleError) -> Program | None:
    """If a temporary alone may stand in the way of a new order, the program with it expanded."""
    program = state.proven.program
    if error.witness is None or program.statements != proposed.statements:
        return None
    span = changed_span(program, proposed)
    reordered = leaves_of(span.old) != leaves_of(span.new)
    return expanded_within(state.draft, error.witness.array, span) if reordered else None


def _first_accepted(proven: Proven, proposal: Proposal) -> tuple[Proven, Value]:
    try:
        return checked(proven, proposal.program), proposal.result
    except ScheduleError as error:
        if proposal.obstacle is not None and error.witness is not None:
            raise NotApplicable(f"{proposal.obstacle}:\n{error.witness}", error.place) from None
        if proposal.otherwise is None:
            raise
    return _first_accepted(proven, proposal.otherwise)


def _retired(before: Program, after: Program) -> tuple[tuple[str, tuple[str, ...]], ...]:
    def loops_in(program: Program, names: frozenset[str]) -> dict[str, Loop]:
        found = named(program.body, names) if names else ()
        return {node.name: node for _, node in found if isinstance(node, Loop)}

    # Most steps consume no loop, which the nests that they changed show at less cost.
    span = changed_span(before, after)
    was, now = ({loop.name for loop in loops_along(e.body, span.above)} for e in (before, after))
    if was | names_of(span.old) <= now | names_of(span.new):
        return ()
    old, new = names_of(before.body), names_of(after.body)
    successors = tuple(name for name, loop in loops_in(after, new - old).items() if not loop.hidden)
    return tuple((name, successors) for name in loops_in(before, old - new))
