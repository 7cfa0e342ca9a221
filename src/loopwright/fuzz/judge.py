"""Holds each verdict of the checker against the oracle."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from random import Random

from loopwright.frontend.kernel import Kernel, program_of
from loopwright.fuzz import oracle
from loopwright.fuzz.specimen import Broken
from loopwright.fuzz.symbolic import Run
from loopwright.fuzz.timeline import nest_events, tree_events
from loopwright.ir.errors import (
    IllegalSchedule,
    Repair,
    ScheduleError,
    UnprovenSchedule,
    Witness,
    bindings,
)
from loopwright.ir.program import Program
from loopwright.ir.types import FpMode
from loopwright.lower.unrolling import unrolled
from loopwright.poly.loopgen import generate, generate_as_written
from loopwright.schedule.log import StepCall
from loopwright.schedule.registry import Value
from loopwright.schedule.schedule import Schedule
from loopwright.schedule.script import parse_script, run_script
from loopwright.schedule.state import State, propose
from loopwright.testing.defensive import defensive
from loopwright.testing.inputs import index_limit
from loopwright.testing.sizes import Sizer, Sizing

VERDICTS = ("accepted", "illegal", "unproven", "not applicable")

_ORACLE_WORK = 300


@dataclass
class Tally:
    """Verdicts by step, and other events by name."""

    verdicts: Counter[tuple[str, str]] = field(default_factory=Counter)
    events: Counter[str] = field(default_factory=Counter)

    def count(self, *verdicts: str) -> int:
        return sum(n for (_, verdict), n in self.verdicts.items() if verdict in verdicts)

    @property
    def checked(self) -> int:
        return self.count("accepted", "illegal", "unproven")

    def __iadd__(self, other: "Tally") -> "Tally":
        self.verdicts += other.verdicts
        self.events += other.events
        return self


@dataclass(frozen=True)
class _Sample:
    sizing: Sizing
    sizes: Mapping[str, int]
    spread: int
    source: Run

    def __str__(self) -> str:
        return f"with {bindings(dict(self.sizes))}" if self.sizes else "always"


class Judge:
    """Judges the steps on one kernel. Its methods raise Broken."""

    def __init__(self, kernel: Kernel, fp: FpMode, seed: int, tally: Tally) -> None:
        self.kernel, self.fp, self.seed, self.tally = kernel, fp, seed, tally
        self.source = program_of(kernel)
        self.defensive = defensive(self.source)
        self.sizer = Sizer(self.defensive)
        self.is_affine = all(
            reference.exact for each in self.source.statements for reference in each.references
        )
        rng = Random(seed)
        tiny = self.sizer.near({name: rng.randint(0, 3) for name in self.sizer.knobs})
        usual = (self.sizer.around(rng, dict.fromkeys(self.sizer.knobs, n)) for n in (4, 2, 1))
        usual_one = next((each for each in usual if each and each.within(_ORACLE_WORK)), None)
        sizings = [each for each in (usual_one, tiny) if each and each.within(_ORACLE_WORK)]
        self.samples = [sample for each in sizings if (sample := self._sample(each))]
        self.is_always_defined = len(self.samples) == len(sizings)

    def _sample(self, sizing: Sizing) -> _Sample | None:
        """None where the source's own result is undefined."""
        spread = max(1, min(3, index_limit(self.defensive, sizing) or 1))
        sizes = {size.name: sizing.sizes[size.name] for size in self.source.sizes}
        run = self._run(self.source, sizes, spread)
        return (
            None
            if run.trapped or run.stray or run.undefined
            else _Sample(sizing, sizes, spread, run)
        )

    def _run(
        self, program: Program, sizes: Mapping[str, int], spread: int = 1, salt: int = 0
    ) -> Run:
        return Run(program, tree_events(program, sizes), sizes, self.fp, spread, self.seed + salt)

    def accepts(self, schedule: Schedule, script: str, repairing: bool = False) -> bool:
        """Apply a script as far as its first refusal, and judge each verdict."""
        try:
            list(run_script(parse_script(script), partial(self._judged, schedule)))
        except ScheduleError as error:
            if repairing and error.repair:
                self._require_repaired(schedule, error.repair)
            return False
        return True

    def _require_repaired(self, schedule: Schedule, repair: Repair) -> None:
        """The advice that comes with a refusal must lead to an accept."""
        mended = Schedule(self.kernel, fp="fast" if repair.fp else self.fp)
        try:
            mended.apply(f"{schedule.log}" + "\n".join((*repair.steps, str(self._last))))
        except ScheduleError as error:
            raise Broken("repair", f"it is said to be {repair}, but {error.message}") from None
        if not repair.fp:
            self.require_same_result(mended._program)
        self.tally.events["repairs followed"] += 1

    def _judged(self, schedule: Schedule, call: StepCall) -> Value:
        state, log, self._last = schedule._state, schedule.log, call
        try:
            result: Value = schedule._call(call)
        except ScheduleError as error:
            if (state, log) != (schedule._state, schedule.log):
                raise Broken("atomic", "a refused step changed the schedule") from None
            if isinstance(error, IllegalSchedule):
                self._require_honest(error.witness, _refused(state, call))
            self._count(call, verdict_of(error))
            self.tally.events["steps that ran out of budget"] += "out of budget" in error.message
            raise
        self.require_same_result(schedule._program)
        self._count(call, "accepted")
        return result

    def _count(self, call: StepCall, verdict: str) -> None:
        self.tally.verdicts[call.step, verdict] += 1
        if self.is_affine and verdict != "not applicable":
            self.tally.events[f"steps {verdict} on affine kernels"] += 1

    def require_same_result(self, program: Program) -> None:
        for sample in self.samples:
            run = self._run(program, sample.sizes, sample.spread)
            if flaw := oracle.departure(sample.source, run):
                raise Broken("sound", f"the schedule was accepted, but {sample}, {flaw}")

    def require_faithful_log(self, schedule: Schedule) -> None:
        replayed = Schedule(self.kernel, fp=self.fp)
        replayed.apply(str(schedule.log))
        if replayed._program != schedule._program:
            raise Broken("replay", f"the log gives another program:\n{schedule.log}")

    def require_faithful_loops(self, program: Program) -> None:
        # Few kernels of the fuzzer's are hard enough for the second generator to be needed.
        blocks = dict.fromkeys((generate(program), generate_as_written(program)))
        for block, sample in product((unrolled(each, {}) for each in blocks), self.samples):
            events = nest_events(block, sample.sizes)
            run = Run(program, events, sample.sizes, self.fp, sample.spread, self.seed)
            if flaw := oracle.departure(sample.source, run):
                raise Broken("loops", f"the generated loops are wrong: {sample}, {flaw}")

    def _require_honest(self, witness: Witness, proposal: tuple[Program, Program]) -> None:
        sizes, shown = witness.params, f"the witness\n{witness}\nwith {bindings(witness.params)}"
        if not (self.source.facts & self.source.precondition).evaluate(sizes):
            raise Broken("honest", f"{shown} has sizes that no call can have")
        before, after = (self._run(program, sizes) for program in proposal)
        if flaw := oracle.falsehood(witness, before, after):
            raise Broken("honest", f"{shown} is false: {flaw}")
        self.tally.events["witnesses replayed"] += 1
        if self.is_affine and not before.undefined:
            self._require_harmful(witness, before, after, shown)

    def _require_harmful(self, witness: Witness, before: Run, after: Run, shown: str) -> None:
        if before.program.statements != after.program.statements:
            # Values are all that can be compared, and a maximum or a constant may hide the change.
            pairs = (
                [self._run(run.program, witness.params, salt=salt) for run in (before, after)]
                for salt in range(8)
            )
            if not (
                oracle.is_upset(witness, before, after)
                or any(oracle.is_harmful(*pair) for pair in pairs)
            ):
                self.tally.events["illegal storage steps that changed no value"] += 1
            return
        if not oracle.is_harmful(before, after):
            raise Broken("complete", f"{shown} does no harm")
        others = (self._run(after.program, sample.sizes) for sample in self.samples)
        is_race = oracle.dataflow(before) == oracle.dataflow(after)
        if is_race and all(oracle.is_private(run, witness.array) for run in (after, *others)):
            raise Broken("complete", f"{shown} is about a local that could be private")


def verdict_of(error: ScheduleError) -> str:
    if isinstance(error, IllegalSchedule):
        return "illegal"
    return "unproven" if isinstance(error, UnprovenSchedule) else "not applicable"


def _refused(state: State, call: StepCall) -> tuple[Program, Program]:
    """The program that a step started from, and the last one that it proposed."""
    start, proposal = propose(state, call)
    while proposal.otherwise is not None:
        proposal = proposal.otherwise
    return start.proven.program, proposal.program
