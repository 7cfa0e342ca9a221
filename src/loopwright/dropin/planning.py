"""The schedules of a source's loops, the most promising first, for as long as a budget lasts."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from loopwright.auto.builtin import planned
from loopwright.auto.optimize import optimize
from loopwright.auto.rules import LIGHT_RULES
from loopwright.auto.versioning import with_versions
from loopwright.dropin.settings import Settings, cores
from loopwright.dropin.survey import Function, Survey
from loopwright.frontend.c.kernel import CKernel
from loopwright.frontend.c.parts import Finder
from loopwright.ir.errors import Blocker, Place
from loopwright.ir.process import deep
from loopwright.ir.region import Region
from loopwright.ir.target import Target
from loopwright.schedule.schedule import Schedule

# With those of the functions that it calls. A longer region is taken a nest at a time.
_MOST_TOKENS = 2500


class Improved(NamedTuple):
    region: Region
    schedule: Schedule


@dataclass
class FunctionPlan:
    function: Function
    improved: list[Improved] = field(default_factory=list)
    # What stops more, at places in the user's files.
    left: list[Blocker] = field(default_factory=list)


@deep
def plans(survey: Survey) -> list[FunctionPlan]:
    """One for each function that has loops, in their order."""
    found = [FunctionPlan(each) for each in survey.functions()]
    target = _target(survey)
    for plan in sorted(found, key=lambda each: -each.function.promise):
        if plan.function.promise:
            _fill(plan, survey, target)
    return found


class _Chooser(Finder):
    def __init__(self, survey: Survey, function: Function) -> None:
        super().__init__(survey.unit, survey.scanner, is_asked=False)
        self._sketcher, self._function = survey.sketcher, function.declaration

    def may_hold_gain(self, statement: range) -> bool:
        return self._sketcher.promise(statement, self._function) > 0

    def is_worth_reading(self, span: range) -> bool:
        sketch = self._sketcher.of(span)
        return not sketch.unknown_call and sketch.called_depth < 2 and sketch.tokens <= _MOST_TOKENS


def _fill(plan: FunctionPlan, survey: Survey, target: Target) -> None:
    def leave(place: Place, reason: str) -> None:
        plan.left.append(Blocker(survey.place(place), survey.retold(reason)))

    found = _Chooser(survey, plan.function).search(plan.function.declaration)
    for error in found.left:
        leave(error.place or Place(""), error.message)
    for region in found.parts:
        schedule = _scheduled(CKernel(region), survey.settings, target)
        if _gains(schedule):
            plan.improved.append(Improved(region, schedule))
        else:
            leave(region.program.place, "no schedule is expected to beat the source's")


def _scheduled(kernel: CKernel, settings: Settings, target: Target) -> Schedule:
    if not settings.is_unoptimised:
        return optimize(kernel, fp=settings.fp, target=target)
    start = Schedule(kernel, fp=settings.fp, target=target)
    return with_versions(start, next(planned(start, LIGHT_RULES)))


def _gains(schedule: Schedule) -> bool:
    versions = schedule._program.versions
    return bool(schedule.log) and not any(e.is_source and e.when.is_always for e in versions)


def _target(survey: Survey) -> Target:
    """The caches are this machine's only if the flags ask for that."""
    is_native = any(each.endswith("=native") for each in survey.compiler)
    bits, registers = survey.settings.vectors
    return replace(
        Target.host() if is_native else Target(),
        cores=cores() if survey.settings.may_add_threads else 1,
        vector_bits=bits,
        vector_registers=registers,
    )
