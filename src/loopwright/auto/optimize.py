"""`lw.optimize`: the user's rules first, and the built-in ones if none of those fits."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace

from loopwright.auto.builtin import planned
from loopwright.auto.config import makes_versions
from loopwright.auto.rule import ScheduleRule
from loopwright.auto.rules import BUILTIN_RULES, SIMPLE_RULES
from loopwright.auto.versioning import with_versions
from loopwright.frontend.c.kernel import CKernel, region_of
from loopwright.frontend.kernel import Kernel
from loopwright.ir.control import INFINITY
from loopwright.ir.errors import ScheduleError
from loopwright.ir.process import NO_FORK, deep
from loopwright.ir.program import Program
from loopwright.ir.target import Target
from loopwright.ir.tree import loops
from loopwright.ir.types import FpMode
from loopwright.poly.budget import job
from loopwright.schedule.schedule import Schedule


@deep
def optimize(
    kernel: Kernel,
    *,
    fp: FpMode = "strict",
    target: Target | None = None,
    rules: Sequence[ScheduleRule] | None = None,
    tune: bool = False,
    executor: Executor | None = None,
    sizes: Mapping[str, int] | None = None,
    seconds: float = 60,
) -> Schedule:
    """A fast schedule for the kernel, made of checked steps. Its `notes` say what was done.

    The first of `rules` that fits is used; if none does, the built-in rules are. With `tune`, the
    rules' candidates are timed at `sizes` for about `seconds`, on `executor` if one is given.
    """
    start = Schedule(kernel, fp=fp, target=target)
    if isinstance(kernel, CKernel) and region_of(kernel).is_in_team and not tune:
        start = Schedule(kernel, fp=fp, target=replace(start.target, cores=1))
    for rule in (rules := list(rules or ())):
        if not isinstance(rule, ScheduleRule):
            raise TypeError(f"`rules` holds lw.ScheduleRule objects, not {rule!r}")
    offers, notes = _from_users_rules(start, rules, tune)
    candidates = iter(offers) if offers else _from_builtin_rules(start, notes)
    # One job, so that the study of versions finds the loops that planning has generated.
    with job(afresh=not offers):
        first = next(candidates)
        if not tune:
            is_final = offers or not makes_versions() or _has_chunks(start._program)
            return first if is_final else with_versions(start, first)
    with NO_FORK:
        from loopwright.auto.tuner import tune as tuned

    return tuned(
        lambda: candidates,
        first,
        sizes=sizes,
        seconds=seconds,
        executor=executor,
        builtin=not offers,
    )


def _has_chunks(program: Program) -> bool:
    """Whether a `prange` has loops in it that the data bound. The cost model takes those to be
    short, where each may be a thread's whole share."""
    return any(
        loop.axis == "prange" and INFINITY in program.statement[leaf.statement].domain.names
        for _, loop in loops(program.body)
        for leaf in loop.leaves
    )


def _from_users_rules(
    start: Schedule, rules: list[ScheduleRule], tunable: bool
) -> tuple[list[Schedule], list[str]]:
    """The schedules of the first rule that fits, and notes on those that were given up."""
    notes: list[str] = []
    for rule in rules:
        if not rule.is_target_available(start.target):
            continue
        try:
            found = [_adopted(start, rule, each) for each in _offers(start, rule, tunable)]
        except ScheduleError as error:
            notes.append(f"rule {rule.name} was given up: {error}")
            continue
        if found:
            return [_noted(each, [*notes, f"rule {rule.name} fits"]) for each in found], notes
    return [], notes


def _from_builtin_rules(start: Schedule, notes: list[str]) -> Iterator[Schedule]:
    """At least one schedule, the rules' first choice first."""
    return (_noted(each, notes) for each in planned(start, BUILTIN_RULES, simple=SIMPLE_RULES))


def _offers(start: Schedule, rule: ScheduleRule, tunable: bool) -> list[Schedule]:
    outcome = rule.apply(start.kernel, start.target, tunable)
    if isinstance(outcome, list) and not tunable:
        raise TypeError(
            f"rule {rule.name} gave a list of schedules, though not asked to be tunable"
        )
    return [] if outcome is None else outcome if isinstance(outcome, list) else [outcome]


def _adopted(start: Schedule, rule: ScheduleRule, offer: Schedule) -> Schedule:
    """The rule's steps, checked again on the caller's kernel and under the caller's `fp`."""
    if not isinstance(offer, Schedule):
        raise TypeError(f"rule {rule.name} must give a Schedule or None, not {offer!r}")
    schedule = start.fork()
    schedule.apply(offer.log)
    return schedule


def _noted(schedule: Schedule, notes: list[str]) -> Schedule:
    schedule._notes = (*notes, *schedule._notes)
    return schedule
