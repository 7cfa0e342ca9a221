"""The schedules of a source's loops, the most promising first, for as long as a budget lasts.

The budget is in operations of isl, like the optimiser's own, so a source gets the same object
however busy the machine is. It grows with the source, as the compiler's own time does. Work that
buys threads or tiles counts for little, so a short file of kernels gets them all, and a long one
whose loops gain nothing is soon given up.
"""

import traceback
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from loopwright.auto.builtin import planned
from loopwright.auto.optimize import optimize
from loopwright.auto.rules import LIGHT_RULES
from loopwright.auto.versioning import with_versions
from loopwright.dropin.parallel import in_order
from loopwright.dropin.process import log
from loopwright.dropin.settings import EFFORT, Settings, cores, effort
from loopwright.dropin.survey import Function, Survey
from loopwright.emit.region import stays_as_written
from loopwright.frontend.c.declarations import Declaration
from loopwright.frontend.c.kernel import CKernel
from loopwright.frontend.c.parts import Finder
from loopwright.ir.errors import Blocker, Place
from loopwright.ir.process import deep
from loopwright.ir.program import Program
from loopwright.ir.region import Region, Subscript
from loopwright.ir.target import Target
from loopwright.ir.tree import Loop, loops
from loopwright.poly.budget import allowance, job, spent
from loopwright.schedule.log import Log
from loopwright.schedule.schedule import Schedule

# A function with this promise has a nest of three loops, or as much work. Those that have and those
# that have not are paid for apart: so much for any source, and so much for each of its tokens.
_DEEP = 1e6
_BUDGETS = {True: (3_000_000, 500), False: (1_200_000, 200)}
# Of the work on a region that gains much, one part in so many counts.
_DISCOUNT = 8
# No one function may use up a budget in the search for its regions, nor one attempt at a region.
_SEARCHES, _LONGEST_READING = 4, 1_200_000
# What isl does not count: reading a span and each of its tokens, and compiling a region.
_READING, _READING_A_TOKEN, _COMPILING = 50_000, 200, 200_000
_IN_ORDER = ("inline", "unroll", "version", "focus", "unfocus")
_TILING = ("tile", "wrap")
_NO_LIMIT = 2**60
_SPENT = f"the file's budget is spent, which {EFFORT}=2 would double"


class Improved(NamedTuple):
    region: Region
    program: Program
    # What was done to each nest, or what stopped it.
    notes: list[str]
    # The work that its function had taken when it was begun.
    begun: int

    @property
    def loops(self) -> Iterator[Loop]:
        return (loop for each in self.program.variants for _, loop in loops(each.body))


@dataclass
class FunctionPlan:
    improved: list[Improved] = field(default_factory=list)
    # What stops more, at places in the user's files.
    left: list[Blocker] = field(default_factory=list)
    races: list[Blocker] = field(default_factory=list)
    work: int = 0
    # The work that it had taken when it last wanted to begin more.
    wanted: int = 0

    def within(self, budget: int) -> "FunctionPlan":
        """What it would be with that budget, if it was made with one as large."""
        if self.wanted < budget:
            return self
        kept = [each for each in self.improved if each.begun < budget]
        return replace(self, improved=kept, left=[Blocker(None, _SPENT)])


def plans(survey: Survey) -> dict[Function, FunctionPlan]:
    """For each function that has loops, in their order."""
    found = {each: FunctionPlan() for each in survey.functions}
    ranked = sorted(
        (each for each in found if each.promise),
        key=lambda each: -each.promise * survey.sketcher.calls(each.declaration.name),
    )
    chooser = _Chooser(survey)
    for is_deep, (least, for_a_token) in _BUDGETS.items():
        chooser.budget = effort() * (least + for_a_token * survey.tokens)
        chooser.longest_search = chooser.budget // _SEARCHES
        chosen = [each for each in ranked if (each.promise >= _DEEP) == is_deep]
        # Another process knows only the budget at the start, and so may do more than is kept.
        with closing(in_order(chooser.plan, chosen)) as made:
            for each in chosen:
                plan = next(made) if chooser.budget > 0 else FunctionPlan()
                found[each] = plan.within(chooser.budget)
                chooser.budget -= plan.work
    return found


class _Chooser(Finder):
    def __init__(self, survey: Survey) -> None:
        super().__init__(survey.unit, survey.scanner, False, effort() * _LONGEST_READING)
        self._survey, self._target = survey, _target(survey)
        self._function: Declaration
        self._plan = FunctionPlan()
        # No work on a function is begun after so much.
        self.budget = self.longest_search = 0

    @deep
    def plan(self, function: Function) -> FunctionPlan:
        """Earlier plans make no difference to it."""
        self._function, self._plan, self.races = function.declaration, FunctionPlan(), []
        # In an allowance, the optimiser does not start its count again.
        with job(), allowance(_NO_LIMIT):
            try:
                found = self.search(function.declaration)
                for error in found.left:
                    self._leave(error.place or Place(""), error.message)
                for region in sorted(found.parts, key=lambda each: -_depth(each)):
                    self._improve(region)
            except Exception as error:
                # It costs only this function.
                log(f"{function.place}: internal error\n{traceback.format_exc()}")
                self._plan.left.append(Blocker(None, f"internal error: {error!r}"))
            self._plan.work += spent()
        # A loop may have been read by itself, and with what is round it.
        self._plan.races = [*{e.place: e for e in map(self._retold, self.races)}.values()]
        return self._plan

    def may_hold_gain(self, statement: range) -> bool:
        return self._survey.sketcher.promise(statement, self._function) > 0

    def is_worth_reading(self, span: range) -> bool:
        sketcher = self._survey.sketcher
        # The nests in the arms of a branch gain as much apart, and are then read only once.
        if self._scanner.text(span.start) == "if" or sketcher.barrier(span, self._function):
            return False
        if not self._can_pay() or self._plan.wanted > self.longest_search:
            self._leave(self._unit.place(self._unit.tokens, span.start), _SPENT)
            return False
        self._plan.work += _READING + _READING_A_TOKEN * sketcher.of(span).tokens
        return True

    def _improve(self, region: Region) -> None:
        if _depth(region) == 1 and (name := _in_registers(region)):
            self._leave(region.program.place, f"new loops would keep `{name}` out of registers")
            return
        if not self._can_pay():
            return
        before = spent()
        schedule = _scheduled(region, self._survey.settings, self._target)
        notes = [each for each in schedule.notes if each.startswith("line ")]
        improved = Improved(region, schedule._program, notes, self._plan.wanted)
        if _gains(improved, schedule.log):
            work = spent() - before
            cost = (work + _COMPILING) // (_DISCOUNT if _gains_much(improved, schedule.log) else 1)
            self._plan.work += cost - work
            self._plan.improved.append(improved)
        else:
            self._leave(region.program.place, "no schedule is expected to be faster", *notes)

    def _can_pay(self) -> bool:
        self._plan.wanted = self._plan.work + spent()
        return self._plan.wanted < self.budget

    def _leave(self, place: Place, *reasons: str) -> None:
        self._plan.left.append(self._retold(Blocker(place, "; ".join(reasons))))

    def _retold(self, blocker: Blocker) -> Blocker:
        survey = self._survey
        return Blocker(survey.place(blocker.place or Place("")), survey.retold(blocker.reason))


def _scheduled(region: Region, settings: Settings, target: Target) -> Schedule:
    if not settings.is_unoptimised:
        return optimize(CKernel(region), fp=settings.fp, target=target)
    start = Schedule(CKernel(region), fp=settings.fp, target=target)
    return start if region.is_in_team else with_versions(start, next(planned(start, LIGHT_RULES)))


def _in_registers(region: Region) -> str | None:
    """A local array that is written, and only at fixed places. The block would take its
    address, which slows the source's loops too."""
    program = region.program
    accesses = [each.access for statement in program.statements for each in statement.references]
    moving = {e.array for e in accesses if e.lookups or any(at.terms for at in e.indices)}
    for name in sorted(program.written.intersection(program.parameters) - moving):
        operand = region.operands[name]
        if operand.is_automatic and any(operand.ranks) and Subscript.POINTER not in operand.route:
            return operand.variable
    return None


def _gains(improved: Improved, steps: Log) -> bool:
    """Short of threads and lanes, only a new order of a nest is beyond the compiler."""
    is_concurrent = any(each.threads or each.vector for each in improved.loops)
    is_reordered = _depth(improved.region) > 1 and any(e.step not in _IN_ORDER for e in steps)
    return (is_concurrent or is_reordered) and not stays_as_written(*improved[:2])


def _gains_much(improved: Improved, steps: Log) -> bool:
    """It gets cache tiles, or threads where it had none."""
    region = improved.region
    is_alone = not (region.teams or region.is_in_team)
    has_threads = any(each.threads for each in improved.loops)
    return (is_alone and has_threads) or any(each.step in _TILING for each in steps)


def _depth(region: Region) -> int:
    return max((len(each.iterators) for each in region.program.statements), default=0)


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
