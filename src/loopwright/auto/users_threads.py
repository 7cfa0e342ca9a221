"""The user's own OpenMP threads stay wherever a schedule does no better."""

from contextlib import suppress

from loopwright.frontend.c.kernel import CKernel, region_of
from loopwright.ir.errors import UnprovenSchedule
from loopwright.ir.region import SharedWork
from loopwright.ir.tree import loops
from loopwright.poly.sharing import sharing
from loopwright.schedule.schedule import Schedule

_ONLY_THREADS = ("inline", "merge", "parallelize")


def does_no_better(start: Schedule, schedule: Schedule) -> bool:
    """Whether it takes threads from work that has them in the source, or changes nothing else."""
    if not isinstance(start.kernel, CKernel) or not (works := region_of(start.kernel).shared):
        return False
    program, theirs = schedule._program, {name for each in works for name in each.statements}
    ours = [
        {program.statement[leaf.statement].label for leaf in loop.leaves}
        for _, loop in loops(program.body)
        if loop.threads
    ]
    if theirs.intersection(program.labelled).difference(*ours):
        return True
    is_same = all(call.step in _ONLY_THREADS for call in schedule.log)
    is_same &= all(each & theirs for each in ours) and not any(each.locks for each in works)
    return is_same or not all(_is_proved(start, each) for each in works)


def _is_proved(start: Schedule, work: SharedWork) -> bool:
    """If the user knows more than can be proved, our threads are those of some shorter loop."""
    source = start._program
    with suppress(UnprovenSchedule):
        own = (at for at, loop in loops(source.body) if loop.place == work.loop)
        return not any(sharing(source, address, start.fp).races for address in own)
    return False
