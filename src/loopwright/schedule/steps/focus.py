"""A window of a long kernel, in which a step costs what it would in a short one."""

from typing import TYPE_CHECKING

from loopwright.ir.errors import NotApplicable
from loopwright.schedule.log import Log, make_call
from loopwright.schedule.registry import search
from loopwright.schedule.state import focused, unfocused
from loopwright.verify.scops import scop_of

if TYPE_CHECKING:
    from loopwright.schedule.schedule import Schedule


@search
def focus(schedule: "Schedule", first: str, last: str) -> None:
    """Let the steps that follow see only the siblings from `first` to `last`, as a kernel."""
    draft = schedule._state.draft
    (start, _), (end, _) = draft.nodes(first)[0], draft.nodes(last)[-1]
    if start[:-1] != end[:-1] or end < start:
        raise NotApplicable(f'focus: "{last}" must be "{first}", or come after it in the same loop')
    if (scop := scop_of(draft.program, start, end[-1] - start[-1] + 1)) is None:
        raise NotApplicable("focus: earlier steps have copied or moved a part of these statements")
    schedule._state = focused(schedule._state, scop)
    schedule._log = Log(schedule._log, make_call("focus", (first, last), {}))


@search
def unfocus(schedule: "Schedule") -> None:
    """Put back what the last `focus` took out."""
    if schedule._state.window is None:
        raise NotApplicable("unfocus: there is no `focus` to end")
    schedule._state = unfocused(schedule._state)
    schedule._log = Log(schedule._log, make_call("unfocus", (), {}))
