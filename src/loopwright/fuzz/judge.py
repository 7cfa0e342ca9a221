"""Holds each verdict of the checker against the oracle."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from random import Random

from loopwright.frontend.kernel import Kernel, program_of
from loopwright.fuzz import oracle
from loopwright.fuzz.specimen import Broken
from loopwright.fuzz.symbolic import Run, Values
from loopwright.fuzz.timeline import Event, nest_events, tree_events
from loopwright.fuzz.variety import most_varied
from loopwright.ir.control import INFINITY, open_ends
from loopwright.ir.errors import (
    IllegalSchedule,
    Repair,
    ScheduleError,
    UnprovenSchedule,
    Witness,
    bindings,
)
from loopwright.ir.program import Program
from loopwright.ir.tree import leaves_of
from loopwright.ir.types import FpMode
from loopwright.lower.unrolling import unrolled
from loopwright.poly.loopgen import generate, generate_as_written
from loopwright.schedule.log import StepCall
from loopwright.schedule.registry import Value
from loopwright.schedule.schedule import Schedule
from loopwright.schedule.script import parse_script, run_script
from loopwright.schedule.state import State, propose, scop_named
from loopwright.testing.defensive import defensive
from loopwright.testing.inputs import bound_sources, index_limit
from loopwright.testing.sizes import Sizer, Sizing

VERDICTS = ("accepted", "illegal", "unproven", "not applicable")

_ORACLE_WORK = 300
# The oracle cuts off a loop with no affine bound here. The checker proves for any such number.
_TRIPS = 4
_SALTS = 5
IRREGULAR_STEPS = "checked steps on kernels with exits or bounds from data"


@dataclass
class Counts:
    """Verdicts by step, and other events by name."""

    verdicts: Counter[tuple[str, str]] = field(default_factory=Counter)
    events: Counter[str] = field(default_factory=Counter)

    def count(self, *verdicts: str) -> int:
        return sum(n for (_, verdict), n in self.verdicts.items() if verdict in verdicts)

    @property
    def checked(self) -> int:
        return self.count("accepted", "illegal", "unproven")

    def __iadd__(self, other: "Counts") -> "Counts":
        self.verdicts += other.verdicts
        self.events += other.events
        return self


@dataclass(frozen=True)
class _Sample:
    sizing: Sizing
    sizes: Mapping[str, int]
    spread: int
    salt: int
    source: Run

    def __str__(self) -> str:
        return f"with {bindings(dict(self.sizes))}" if self.sizes else "always"


class Judge:
    """Judges the steps on one kernel. Its methods raise Broken."""

    def __init__(self, kernel: Kernel, fp: FpMode, seed: int, tally: Counts) -> None:
        self.kernel, self.fp, self.seed, self.tally = kernel, fp, seed, tally
        self.source = program_of(kernel)
        self.defensive = defensive(self.source)
        self.sizer = Sizer(self.defensive, trips=_TRIPS)
        self._bounds = bound_sources(self.source)
        self.is_affine = not self.source.has_controls and all(
            reference.exact for each in self.source.statements for reference in each.references
        )
        rng = Random(seed)
        tiny = self.sizer.near({name: rng.randint(0, 3) for name in self.sizer.knobs})
        usual = (self.sizer.around(rng, dict.fromkeys(self.sizer.knobs, n)) for n in (4, 2, 1))
        usual_one = next((each for each in usual if each and each.within(_ORACLE_WORK)), None)
        if self.source.has_controls and self.source.language == "python" and rng.random() < 0.5:
            # Arrays that end before the loops do, so that a read past an exit is out of bounds.
            lengths = {size.name for size in self.source.sizes if size.value is not None}
            wanted = {name: 2 if name in lengths else 4 for name in self.sizer.knobs}
            tiny = Sizer(self.defensive, trips=_TRIPS, tight=True).near(wanted)
        self.sizings = [each for each in (usual_one, tiny) if each and each.within(_ORACLE_WORK)]
        found = [
            self._samples(each, most) for each, most in zip(self.sizings, (3, 1), strict=False)
        ]
        self.samples = [sample for samples in found for sample in samples]
        self.is_always_defined = all(found)

    def _samples(self, sizing: Sizing, most: int) -> list[_Sample]:
        """Data on which the source's own result is defined. Those that take exits are varied."""
        spread = max(1, min(3, index_limit(self.defensive, sizing) or 1))
        sizes = {size.name: sizing.sizes[size.name] for size in self.source.sizes}
        events, runs = tree_events(self.source, sizes | {INFINITY: _TRIPS}), []
        for salt in range(_SALTS * most if self.source.has_controls else 1):
            run = self._run_events(self.source, events, sizes, spread, salt)
            if not (run.trapped or run.stray or run.undefined):
                stored = defaultdict(list)
                for name, point in (event.identity for event, _ in run.computed):
                    stored[name].append(point)
                runs.append((_Sample(sizing, sizes, spread, salt, run), stored))
        return most_varied(self.source, runs, most)

    def _run_events(
        self, program: Program, events: Iterable[Event], sizes: Values, spread: int, salt: int
    ) -> Run:
        return Run(program, events, sizes, self.fp, spread, self.seed + salt, self._bounds)

    def _run(self, program: Program, sizes: Values, salt: int = 0) -> Run:
        events = tree_events(program, {INFINITY: _TRIPS, **sizes})
        return self._run_events(program, events, sizes, 1, salt)

    def _departure(
        self, program: Program, events_at: Callable[[Values], Iterable[Event]]
    ) -> str | None:
        for _, group in groupby(self.samples, lambda sample: sample.sizes):
            alike = list(group)
            events = list(events_at({**alike[0].sizes, INFINITY: _TRIPS}))
            for sample in alike:
                run = self._run_events(program, events, sample.sizes, sample.spread, sample.salt)
                if flaw := oracle.departure(sample.source, run):
                    return f"{sample}, {flaw}"
        return None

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
            with schedule.transaction():
                result: Value = schedule._call(call)
                # A window may yet be refused in its place.
                program = schedule._program
        except ScheduleError as error:
            if (state, log) != (schedule._state, schedule.log):
                raise Broken("atomic", "a refused step changed the schedule") from None
            if isinstance(error, IllegalSchedule) and state.window is None:
                self._require_honest(error.witness, _refused(state, call))
            self._count(call, verdict_of(error))
            self.tally.events["steps that ran out of budget"] += "out of budget" in error.message
            raise
        self.require_same_result(program)
        self._count(call, "accepted")
        return result

    def _count(self, call: StepCall, verdict: str) -> None:
        self.tally.verdicts[call.step, verdict] += 1
        if self.is_affine and verdict != "not applicable":
            self.tally.events[f"steps {verdict} on affine kernels"] += 1
        if self.source.has_controls and verdict != "not applicable":
            self.tally.events[IRREGULAR_STEPS] += 1
            self.tally.events[f"steps {verdict} on kernels with exits or bounds from data"] += 1

    def require_same_result(self, program: Program) -> None:
        if flaw := self._departure(program, partial(tree_events, program)):
            raise Broken("sound", f"the schedule was accepted, but {flaw}")

    def require_faithful_log(self, schedule: Schedule) -> None:
        replayed = Schedule(self.kernel, fp=self.fp)
        replayed.apply(str(schedule.log))
        if replayed._program != schedule._program:
            raise Broken("replay", f"the log gives another program:\n{schedule.log}")

    def require_faithful_loops(self, program: Program) -> None:
        # Few kernels of the fuzzer's are hard enough for the second generator to be needed.
        blocks = dict.fromkeys((generate(program), generate_as_written(program)))
        for block in (unrolled(each, {}) for each in blocks if not _may_pass_horizon(program)):
            if flaw := self._departure(program, partial(nest_events, block)):
                raise Broken("loops", f"the generated loops are wrong: {flaw}")

    def _require_honest(self, witness: Witness, proposal: tuple[Program, Program]) -> None:
        sizes, shown = witness.params, f"the witness\n{witness}\nwith {bindings(witness.params)}"
        if not (self.source.facts & self.source.precondition).evaluate(sizes):
            raise Broken("honest", f"{shown} has sizes that no call can have")
        ends = (*witness.source.iterators.values(), *witness.sink.iterators.values())
        reach = {INFINITY: max(map(abs, ends), default=0) + 2}
        before, after = (self._run(program, reach | sizes) for program in proposal)
        if self.source.has_controls and oracle.falsehood(witness, before, after):
            # The data may take an exit before the witness's instances come.
            pairs = (
                [self._run(each, reach | sizes, salt) for each in proposal] for salt in range(40)
            )
            reached = (pair for pair in pairs if not oracle.falsehood(witness, *pair))
            before, after = next(reached, (before, after))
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


def _may_pass_horizon(program: Program) -> bool:
    """Whether a dynamic loop was cut. The first part's loop runs to the cut, wherever the oracle
    stops the source's, so only machine code can be compared."""
    return any(
        not leaf.filter.names.isdisjoint(end.names)
        for leaf in leaves_of(program.body)
        for end in open_ends(program.statement[leaf.statement])
    )


def verdict_of(error: ScheduleError) -> str:
    if isinstance(error, IllegalSchedule):
        return "illegal"
    return "unproven" if isinstance(error, UnprovenSchedule) else "not applicable"


def _refused(state: State, call: StepCall) -> tuple[Program, Program]:
    """The program that a step started from, and the last one that it proposed. Of a step within
    a scop, that is the scop alone."""
    while scop := scop_named(state.draft, call):
        state = state.inside(scop)
    start, proposal = propose(state, call)
    while proposal.otherwise is not None:
        proposal = proposal.otherwise
    return start.proven.program, proposal.program
