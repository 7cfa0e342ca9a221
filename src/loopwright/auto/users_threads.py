"""The user's own OpenMP threads stay wherever a schedule does no better."""

from loopwright.frontend.c.kernel import CKernel, region_of
from loopwright.ir.region import Region
from loopwright.ir.tree import loops
from loopwright.schedule.schedule import Schedule

# What the user's directives and compiler do as well.
_NO_BETTER = ("inline", "unroll", "merge", "parallelize", "focus", "unfocus")


def keeps_order(schedule: Schedule) -> bool:
    """Whether the user's threads run the same loops in the same order, so caches gain nothing."""
    steps = {call.step for call in schedule.log}
    return _with_threads(schedule) is not None and steps <= {*_NO_BETTER, "vectorize"}


def does_no_better(schedule: Schedule) -> bool:
    """Whether it takes threads from work that has them in the source, or adds nothing to them."""
    if (region := _with_threads(schedule)) is None:
        return False
    program, works = schedule._program, region.shared
    theirs = {name for each in works for name in each.statements}
    ours = [
        {program.statement[leaf.statement].label for leaf in loop.leaves}
        for _, loop in loops(program.body)
        if loop.threads
    ]
    # Where the user knows more than can be proved, our threads are those of some shorter loop.
    is_proved = all(each.is_proved for each in works)
    if not is_proved or theirs.intersection(program.labelled).difference(*ours):
        return True
    is_same = all(each & theirs for each in ours) and not any(each.locks for each in works)
    return is_same and all(call.step in _NO_BETTER for call in schedule.log)


def _with_threads(schedule: Schedule) -> Region | None:
    """Its region, if the user's threads run that."""
    if not isinstance(schedule.kernel, CKernel):
        return None
    region = region_of(schedule.kernel)
    return region if region.teams or region.is_in_team else None
