"""One process's share of a campaign: explore or replay cases, then build and run them all."""

import time
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from random import Random
from typing import Literal

from loopwright.auto.optimize import optimize
from loopwright.fuzz.complex_kernels import random_complex_kernel
from loopwright.fuzz.dice import Dice
from loopwright.fuzz.irregular import random_irregular_kernel
from loopwright.fuzz.isolation import Cabin
from loopwright.fuzz.judge import Counts, Judge
from loopwright.fuzz.kernels import random_kernel
from loopwright.fuzz.machine_code import Examples, Function, without_guard_zones
from loopwright.fuzz.notations import random_notation
from loopwright.fuzz.optimizer import optimize_for_tiny_machine
from loopwright.fuzz.programs.draw import mode_of, random_idiom, random_program
from loopwright.fuzz.programs.trial import try_program
from loopwright.fuzz.specimen import Broken, Case, Failure, Specimen, Toolchain
from loopwright.fuzz.steps import random_steps
from loopwright.ir.errors import ScheduleError, SourceError, UnprovenSchedule
from loopwright.ir.program import Program
from loopwright.ir.tree import leaves_of, loops
from loopwright.ir.types import FpMode
from loopwright.poly.budget import per_question
from loopwright.poly.sharing import sharing
from loopwright.runtime.loader import load_all
from loopwright.runtime.toolchain import compiler
from loopwright.schedule.schedule import Schedule
from loopwright.testing.c_reference import original, spliced
from loopwright.testing.difftest import always_threaded

Only = Literal["kernels", "irregular", "complex", "programs"]

# Short sequences from one kernel share its analysis, and long ones make isl slow.
_SEQUENCES = 20
# Exits give more statements to choose from, and cost more to get data for.
_IRREGULAR_SEQUENCES = 28
# Sanitizers slow isl down too, and only have something to say about compiled code.
_SANITIZED_SEQUENCES = 4
_MOST_ATTEMPTS = 10
_BUILT_SEQUENCES = 3
_MOST_LEAVES = 16
_COMPLEX_EVERY = 12
_NOTATION_EVERY = _IDIOM_EVERY = 10
_PROGRAM_EVERY = 3
_OPERATIONS = 150_000
_MODES: dict[FpMode, int] = {"strict": 13, "fast": 6, "fma": 1}


@dataclass
class Harvest:
    """`emitted` has the C of some schedules, by their logs, for another process to compare."""

    tally: Counts = field(default_factory=Counts)
    failures: list[Failure] = field(default_factory=list)
    emitted: dict[Case, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Piece:
    """Up to `kernels` kernels, none begun after `seconds`. They are random, or else `specimen`.

    Whole programs come between random kernels, unless `only` one kind is wanted. `favoured` names
    steps, and families of programs.
    """

    seed: str
    kernels: int
    seconds: float
    toolchain: Toolchain
    specimen: Specimen | None = None
    fp: FpMode | None = None
    favoured: tuple[str, ...] = ()
    only: Only | None = None


@dataclass(frozen=True)
class _Build:
    case: Case
    program: Program
    examples: Examples


def explore(piece: Piece, cabin: Cabin) -> Harvest:
    session, deadline = _Session(cabin, piece.toolchain), time.monotonic() + piece.seconds
    for number in range(piece.kernels):
        if session.findings.failures or (number and time.monotonic() > deadline):
            break
        for case, dice in _cases(piece, number):
            session.explore(case, dice, piece.favoured)
    return session.finish()


def _cases(piece: Piece, number: int) -> Iterator[tuple[Case, Dice]]:
    """A kernel, a program or both. Each has its own dice, so neither depends on the other."""
    if piece.only != "programs":
        dice = Dice(Random(f"{piece.seed}/{number}"))
        fp = piece.fp or dice.weighted(_MODES)
        if piece.specimen:
            specimen = piece.specimen
        elif piece.only in (None, "kernels") and (
            "idioms" in piece.favoured or number % _IDIOM_EVERY == _IDIOM_EVERY - 3
        ):
            specimen = random_idiom(dice)
        elif piece.only == "irregular" or (not piece.only and number % 2 == 0):
            specimen = random_irregular_kernel(dice, fp=fp)
        elif piece.only == "complex" or (
            not piece.only and number % _COMPLEX_EVERY == _COMPLEX_EVERY - 1
        ):
            specimen = random_complex_kernel(dice, fp=fp)
        elif number % _NOTATION_EVERY == _NOTATION_EVERY - 1:
            specimen = random_notation(dice)
        else:
            specimen = random_kernel(dice, fp=fp)
        yield Case(specimen, fp, (), dice.between(0, 9999)), dice
    # Sanitizers see nothing in the memory that programs are given, and would use up their time.
    is_mixed = not (piece.only or piece.specimen or piece.toolchain.sanitized)
    if piece.only == "programs" or (is_mixed and number % _PROGRAM_EVERY == _PROGRAM_EVERY - 1):
        dice = Dice(Random(f"{piece.seed}/{number}/program"))
        program = random_program(dice, favoured=piece.favoured)
        yield Case(program, mode_of(program), (), dice.between(0, 9999)), dice


def replay(case: Case, toolchain: Toolchain, cabin: Cabin) -> Harvest:
    session = _Session(cabin, toolchain)
    session.replay(case)
    return session.finish()


def replay_logs(emitted: dict[Case, str], cabin: Cabin) -> list[Failure]:
    """The logs that give other C in this process, where nothing is remembered."""
    failures = []
    for case, text in emitted.items():
        cabin.begin(case)
        schedule = Schedule(case.specimen.load(cabin.folder), fp=case.fp)
        again = None
        # The budget decides the form of some loops, so it must be the one that `text` was made in.
        with suppress(ScheduleError), _thrifty(case.specimen):
            schedule.apply("\n".join(case.steps))
            again = schedule.to_c()
        if again != text:
            failures.append(Failure("replay", "the log gives other C in another process", case))
    return failures


def _thrifty(specimen: Specimen) -> AbstractContextManager[None]:
    """A few steps in a thousand would take most of a campaign's time under the full budget."""
    return per_question(_OPERATIONS) if specimen.is_generated else per_question()


def _variety(schedule: Schedule) -> int:
    """How much the C printer will have to do. Only a few schedules of each kernel are compiled."""
    program = schedule._program
    placed = loops(program.body)
    shared = (sharing(program, at, schedule.fp) for at, loop in placed if loop.concurrent)
    reduces, unrolls = any(each.reductions for each in shared), any(f.unroll > 1 for _, f in placed)
    return len(schedule.log) + 4 * reduces + 2 * unrolls


class _Session:
    def __init__(self, cabin: Cabin, toolchain: Toolchain) -> None:
        # A compiler that is missing is no case's fault.
        compiler()
        self._cabin, self._toolchain = cabin, toolchain
        self.findings = Harvest()
        self._events = self.findings.tally.events
        self._builds: list[_Build] = []
        self._tried: set[Case] = set()

    def explore(self, case: Case, dice: Dice, favoured: tuple[str, ...] = ()) -> None:
        if case.specimen.is_program:
            self.replay(case)
            return
        with self._blaming(case):
            if (opened := self._open(case)) is None:
                return
            judge, examples = opened
            count = _IRREGULAR_SEQUENCES if judge.source.has_controls else _SEQUENCES
            count = _SANITIZED_SEQUENCES if self._toolchain.sanitized else count
            ends = [self._wander(case, judge, examples, dice, favoured) for _ in range(count)]
            ends = sorted((end for end in ends if end[0].steps), key=lambda end: -_variety(end[1]))
            if self.findings.failures:
                return
            # Only the thorough checks run C's own text, and its exits are much of the front end.
            thorough = 60 if case.specimen.language == "c" and judge.source.has_controls else 25
            for number, (walked, schedule) in enumerate(ends[:_BUILT_SEQUENCES]):
                with self._blaming(walked):
                    self._conclude(
                        walked, judge, examples, schedule, not number and dice.chance(thorough)
                    )
            if dice.chance(45):
                self._optimize(case, judge, examples, tiny=dice.chance(90))

    def replay(self, case: Case) -> None:
        with self._blaming(case):
            if case.specimen.is_program:
                try_program(case, self._cabin, self._events)
                return
            if (opened := self._open(case)) is None:
                return
            judge, examples = opened
            schedule = Schedule(judge.kernel, fp=judge.fp)
            with _thrifty(case.specimen):
                judge.accepts(schedule, "\n".join(case.steps), repairing=True)
                judge.require_faithful_log(schedule)
            self._conclude(case, judge, examples, schedule, thorough=True)
            for tiny in () if case.steps else (False, True):
                self._optimize(case, judge, examples, tiny)

    def finish(self) -> Harvest:
        for fp in ("strict", "fma", "fast"):
            builds = [build for build in self._builds if build.case.fp == fp]
            for build, function in zip(builds, self._compiled(builds), strict=True):
                if function is not None:
                    with self._blaming(build.case):
                        self._run(function, build.examples, "the compiled schedule is wrong")
                        build.examples.require_same_stores(function)
                        build.examples.require_callers_rounding(function)
                        self._events["programs compiled and run"] += 1
                        self._events[f"programs run under {self._toolchain}"] += 1
        return self.findings

    @contextmanager
    def _blaming(self, case: Case) -> Iterator[None]:
        self._cabin.begin(case)
        try:
            yield
        except Broken as broken:
            self.findings.failures.append(Failure(broken.promise, broken.message, case))
        except Exception as error:
            story = "".join(traceback.format_exception(error, limit=-3))
            self.findings.failures.append(Failure(f"no {type(error).__name__}", story, case))

    def _open(self, case: Case) -> tuple[Judge, Examples] | None:
        try:
            kernel = case.specimen.load(self._cabin.folder)
        except SourceError:
            self._events["kernels that the front end refused"] += 1
            return None
        judge = Judge(kernel, case.fp, case.seed, self.findings.tally)
        if not judge.samples:
            self._events["kernels with no defined result at small sizes"] += 1
            return None
        self._events[f"{'C' if case.specimen.language == 'c' else 'Python'} kernels"] += 1
        return judge, Examples(judge, case.specimen.is_generated)

    def _wander(
        self, case: Case, judge: Judge, examples: Examples, dice: Dice, favoured: tuple[str, ...]
    ) -> tuple[Case, Schedule]:
        """A few random steps. The case that comes back has those that were accepted."""
        schedule, wanted = Schedule(judge.kernel, fp=judge.fp), dice.pick((1, 2, 2, 3, 3, 4, 5))
        for line, is_enabler in islice(random_steps(dice, schedule, favoured), _MOST_ATTEMPTS):
            if (longer := replace(case, steps=(*case.steps, line))) in self._tried:
                continue
            self._tried.add(longer)
            with self._blaming(longer), _thrifty(case.specimen):
                if judge.accepts(schedule, line, dice.chance(4)):
                    case = longer
                    examples.require_same_end(schedule._program, every=False)
                    judge.require_faithful_log(schedule)
            is_done = len(case.steps) >= wanted and not is_enabler
            if (
                is_done
                or self.findings.failures
                or len(leaves_of(schedule._program.body)) > _MOST_LEAVES
            ):
                break
        return case, schedule

    def _optimize(self, case: Case, judge: Judge, examples: Examples, tiny: bool) -> None:
        is_timed = not self._toolchain.sanitized
        self._cabin.begin(case, len(judge.source.statements) if is_timed else None)
        if tiny:
            with _thrifty(case.specimen):
                schedule, rules = optimize_for_tiny_machine(judge.kernel, judge.fp)
            self._events.update({f"uses of the rule {name}": n for name, n in rules.items()})
        else:
            schedule = optimize(judge.kernel, fp=judge.fp)
        self._cabin.begin(case)
        judge.require_same_result(schedule._program)
        self._events["kernels optimised"] += 1
        self._conclude(case, judge, examples, schedule, thorough=False)

    def _conclude(
        self, case: Case, judge: Judge, examples: Examples, schedule: Schedule, thorough: bool
    ) -> None:
        """The `thorough` checks each cost a run of the compiler or of the code generator."""
        program = schedule._program
        examples.require_same_end(program, every=True)
        try:
            with _thrifty(case.specimen):
                judge.require_faithful_loops(program)
        except UnprovenSchedule as error:
            if not any(cause in error.message for cause in ("out of budget", "wrong loops")):
                raise
            self._events[f"programs with no loops, since {error.message}"] += 1
            return
        if thorough:
            logged = replace(case, steps=tuple(map(str, schedule.log)))
            self.findings.emitted[logged] = schedule.to_c()
        if not examples.found:
            return
        self._builds.append(_Build(case, always_threaded(program), examples))
        if thorough and case.specimen.language == "c":
            as_written = original(judge.kernel, case.fp)
            examples.drop_undefined(as_written)
            examples.require_agreement(as_written, "front end", "the C compiler disagrees", (1,))
            self._run(spliced(judge.kernel, program, case.fp), examples, "the new region is wrong")
            self._events["C regions compared with their original text"] += 1

    def _compiled(self, builds: list[_Build]) -> list[Function | None]:
        """All in one compilation. If that fails, one by one, to see which is to blame."""
        if len(builds) > 1:
            self._cabin.begin(builds[0].case)
            try:
                return [*load_all([build.program for build in builds], builds[0].case.fp)]
            except Exception:
                pass
        functions: list[Function | None] = [None] * len(builds)
        for number, build in enumerate(builds):
            with self._blaming(build.case):
                functions[number] = load_all([build.program], build.case.fp)[0]
        return functions

    def _run(self, function: Function, examples: Examples, what: str) -> None:
        if self._toolchain.sanitized:
            function = without_guard_zones(function)
        examples.require_agreement(function, "compiled", what)
