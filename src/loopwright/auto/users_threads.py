"""The user's own OpenMP threads stay wherever a schedule does no better."""

from loopwright.frontend.c.kernel import CKernel, region_of
from loopwright.ir.tree import loops
from loopwright.schedule.schedule import Schedule

_ONLY_THREADS = ("inline", "merge", "parallelize")
_SAME_ORDER = (*_ONLY_THREADS, "vectorize", "unroll")


def keeps_order(schedule: Schedule) -> bool:
    """Whether the user's threads run the same loops in the same order, so caches gain nothing."""
    if not isinstance(schedule.kernel, CKernel):
        return False
    region = region_of(schedule.kernel)
    has_threads = bool(region.teams) or region.is_in_team
    return has_threads and all(call.step in _SAME_ORDER for call in schedule.log)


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
    # Where the user knows more than can be proved, our threads are those of some shorter loop.
    return is_same or not all(each.is_proved for each in works)
