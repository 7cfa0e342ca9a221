"""Differential testing: run two versions of a kernel on generated inputs, and compare."""

import itertools
import math
import mmap
import operator
import os
import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np

from loopwright.frontend.kernel import Kernel, program_of
from loopwright.ir.affine import TRUE
from loopwright.ir.errors import Mismatch, NotApplicable, UnprovenSchedule, bindings
from loopwright.ir.frozen import cached_property
from loopwright.ir.program import Extent, Program
from loopwright.ir.tree import Leaf, Node
from loopwright.ir.types import FpMode
from loopwright.runtime.library import threads
from loopwright.runtime.loader import load
from loopwright.testing import c_reference, shapes, thresholds
from loopwright.testing.apart import Death, run_forked
from loopwright.testing.coverage import Coverage
from loopwright.testing.defensive import defensive, leads
from loopwright.testing.exits import Endless
from loopwright.testing.inputs import EXIT_FAMILIES, FAMILIES, Family, Inputs, generate
from loopwright.testing.interpreter import interpret
from loopwright.testing.outcome import Outcome, computed, difference, observe, rounding_tolerance
from loopwright.testing.sizes import Sizer, Sizing, largest_tile
from loopwright.testing.tally import FEWEST_VALUES, Tally, TestReport, counted

Function = Callable[..., Any]

THREAD_COUNTS = (1, 2, 5)
# Statement instances in one call.
_INTERPRETED_WORK = 6_000
_SHORT = 16
COMPILED_WORK = 200_000_000
_LARGE_SAMPLES = 3
# A kernel that gives few values in a call gets up to this many more inputs.
_MORE_INPUTS = 24
# A call is given up after this long, and longer for each instance, which may start threads.
_PATIENCE_SECONDS = 20
_SECONDS_FOR_AN_INSTANCE = 2e-5
# Inputs on which the original does not end are skipped, but each takes that long.
_MOST_HANGS = 3
_UNDEFINED = Outcome({}, refused=True)
# Random data may keep a `while` going for ever, so the original of one gets less time. A family of
# inputs on which it has run out of that twice is not tried again.
_WHILE_SECONDS, _WHILE_SECONDS_FOR_AN_INSTANCE, _MOST_ENDLESS = 1, 3e-8, 2
_ENDLESS = Outcome({}, refused=True, endless=True)


def difftest(
    kernel: Kernel,
    scheduled: Program,
    fp: FpMode,
    standard: Function | None = None,
    sizes: Mapping[str, int] = {},
    *,
    brief: bool = False,
) -> TestReport:
    """Compare compiled `scheduled` with the kernel. Raises Mismatch on a difference.

    A `brief` test goes no further than the third tile, for a caller that has run large sizes.
    """
    reference = Original(kernel, standard=standard)
    # Small tests would reach only the versions for small sizes.
    *others, scheduled = scheduled.variants
    for other in others:
        reference.compare(load(always_threaded(other), fp), fp, largest_tile(other), None, sizes)
    candidate = load(always_threaded(scheduled), fp)
    marks = None if brief else thresholds.in_program(scheduled)
    return reference.compare(candidate, fp, largest_tile(scheduled), marks, sizes)


def always_threaded(program: Program) -> Program:
    """Without `min_work`, which would keep small tests from ever starting threads."""

    def eager(node: Node) -> Node:
        if isinstance(node, Leaf):
            return node
        how = node.threads and replace(node.threads, min_work=node.threads.min_work and 1)
        return replace(node, threads=how, body=tuple(map(eager, node.body)))

    return program.map_variants(lambda each: replace(each, body=tuple(map(eager, each.body))))


class Example(NamedTuple):
    """One input, and what has to come of it."""

    sizing: Sizing
    inputs: Inputs
    expected: Outcome
    tolerance: float


class Unfinished(UnprovenSchedule):
    """A call was ended from outside, which shows nothing about its result."""


class Original:
    """A kernel as its author wrote it, and inputs that suit it.

    Each call of compiled code has a process of its own, so none can harm another, or the caller.
    If there is a `standard`, its results are the right ones, and nothing is interpreted.
    """

    def __init__(
        self, kernel: Kernel, fp: FpMode = "strict", standard: Function | None = None
    ) -> None:
        self._kernel, self._fp, self._standard = kernel, fp, standard
        self._source = program_of(kernel)
        self._is_c = self._source.language == "c"
        self._may_reorder = self._is_c and c_reference.has_reduction(kernel)
        self._may_reorder |= any(each.reorders for each in self._source.statements)
        self._hangs = itertools.count(1)
        self._endless: Counter[Family] = Counter()
        self.program = defensive(self._source)
        self.leads = leads(self._source)
        self.sizer = Sizer(self.program, c_reference.representable(kernel) if self._is_c else TRUE)
        # C has no names for the lengths of arrays.
        lengths = {size.name for size in self.program.sizes if isinstance(size.value, Extent)}
        self.size_names = [n for n in self.sizer.knobs if not (self._is_c and n in lengths)]

    @cached_property
    def compiled(self) -> Function:
        """The user's own text for C, and the unscheduled loops for Python."""
        if self._is_c:
            return c_reference.original(self._kernel, self._fp)
        return load(self._source, self._fp)

    @cached_property
    def baseline(self) -> Function:
        """The same, as fast as the compiler can make it."""
        if self._is_c:
            return c_reference.original(self._kernel, self._fp, optimised=True)
        return self.compiled

    @cached_property
    def _trapping(self) -> Function:
        """C's own text, which crashes where its arithmetic is undefined."""
        return c_reference.original(self._kernel, self._fp, flags=c_reference.TRAPS)

    @cached_property
    def _compiled_defensively(self) -> Function:
        return load(self.program, self._fp)

    def compare(
        self,
        candidate: Function,
        fp: FpMode,
        tile: int,
        marks: Sequence[int] | None = None,
        sizes: Mapping[str, int] = {},
    ) -> TestReport:
        """With the user's `sizes`, or else with small ones, and large ones if there are `marks`."""
        tally = Tally(self._source, self.size_names, exact=self._is_exact(fp))
        # A kernel of constant size has one sizing, which is then tried with two kinds of data.
        seen: Counter[tuple[int, ...]] = Counter()
        seeds, unfinished = itertools.count(), None
        try:
            for sizing in self._pinned(sizes) if sizes else self._sizings(tile, marks):
                seen[key := tuple(sizing.knobs.values())] += 1
                if seen[key] <= 2:
                    self._compare_at(sizing, next(seeds), candidate, fp, tally)
            busy = sorted((each for each in tally.sizings if each.work), key=shapes.cost)
            cheap = [each for each in busy if shapes.cost(each) <= shapes.FOR_A_SCHEDULE.bulk]
            for sizing in islice(cycle(cheap[::-1] or busy[:1]), _MORE_INPUTS):
                if not 0 < tally.values < FEWEST_VALUES * (2 if cheap else 1):
                    break
                self._compare_at(sizing, next(seeds), candidate, fp, tally)
        except Unfinished as error:
            unfinished = str(error)
        tally.endless = self._endless.total()
        return tally.report(unfinished)

    def _compare_at(
        self, sizing: Sizing, seed: int, candidate: Function, fp: FpMode, tally: Tally
    ) -> None:
        # Reordered sums of many signed terms cancel, and no tolerance suits those.
        is_small = sizing.work <= _INTERPRETED_WORK
        calm = not (self._is_exact(fp) or is_small)
        choices = [FAMILIES[calm or seed % 2 :]]
        if self.program.has_controls and not calm:
            # Each kind of data takes the exits at other iterations.
            turned = (*EXIT_FAMILIES[seed % 3 :], *EXIT_FAMILIES[: seed % 3])
            choices = [(each,) for each in turned] if is_small and sizing.work else [turned]
        for families in choices:
            self._compare_on(sizing, families, seed, candidate, fp, tally)

    def _compare_on(
        self,
        sizing: Sizing,
        families: tuple[Family, ...],
        seed: int,
        candidate: Function,
        fp: FpMode,
        tally: Tally,
    ) -> None:
        """On the first of `families` that gives a verdict."""
        tolerance = self.tolerance(fp, sizing)
        for first in range(len(families)):
            start = time.monotonic()
            try:
                inputs, expected = self.suitable(sizing, families[first:], seed)
            except Unfinished:
                tally.skipped += 1
                if next(self._hangs) < _MOST_HANGS:
                    return
                raise
            if expected.endless or (expected.refused and self._is_c):
                tally.skipped += not expected.endless
                return
            seconds = _patience(sizing, time.monotonic() - start)
            example = Example(sizing, inputs, expected, tolerance)
            found = self._departure(candidate, example, seconds)
            if found is None:
                tally.add(sizing, inputs, expected)
                return
            if not self._is_stable(example):
                # Rounding then explains any value, but still no crash or stray write.
                found = self._departure(candidate, example._replace(tolerance=math.inf), seconds)
            if found and self.is_defined(example, found[0]):
                setting = counted(found[0], "thread")
                raise self._mismatch("the new code differs", found[1], sizing, inputs, setting)
            tally.skipped += 1

    def _departure(
        self, candidate: Function, example: Example, seconds: float
    ) -> tuple[int, str] | None:
        """On how many threads `candidate` first differs from what is expected, and how."""

        def job() -> str | None:
            for count in THREAD_COUNTS:
                running[0] = count
                with threads(count):
                    if fault := self.fault(candidate, example):
                        return fault
            return None

        # The child writes to it, and it outlasts a crash.
        with mmap.mmap(-1, 1) as running:
            try:
                fault = run_forked(job, seconds)
            except Death as death:
                fault = self.crash(death, example.sizing)
            return (running[0], fault) if fault else None

    def fault(self, candidate: Function, example: Example) -> str | None:
        """How a call of `candidate`, in this process, differs from what is expected."""
        actual = observe(candidate, example.inputs, self.leads)
        return difference(example.expected, actual, example.tolerance)

    def crash(self, death: Death, sizing: Sizing, who: str = "the new code") -> str:
        """What to say of a crash. Any other death is Unfinished."""
        said = f": {death.printed.splitlines()[-1]}" if death.printed else ""
        if death.crashed:
            return f"it {'crashes' if death.status < 0 else 'exits'} ({death.how}){said}"
        how = "does not end in time" if death.timed_out else f"was ended ({death.how}){said}"
        sizes = bindings(self.named(sizing))
        raise Unfinished(f"{who} {how}, with {sizes}" if sizes else f"{who} {how}") from None

    def is_defined(self, example: Example, count: int = 1) -> bool:
        """Whether the original gives the same again, on `count` threads and with traps set."""
        if not self._is_c or self._standard is not None:
            return True
        again = self._original(self._trapping, example.sizing, example.inputs, count)
        return not difference(example.expected, again, example.tolerance)

    def _is_stable(self, example: Example) -> bool:
        """Whether the original keeps errors in the last bits of its input within the tolerance."""
        sizing, inputs, expected, tolerance = example
        if not tolerance:
            return True
        # Well below what the comparison allows a cell that has cancelled.
        nudged = inputs.nudged(tolerance**1.5 / 8)
        nearby = self._original(self._standard or self.compiled, sizing, nudged)
        return not difference(expected, nearby, tolerance)

    def suitable(
        self, sizing: Sizing, families: tuple[Family, ...], seed: int = 0
    ) -> tuple[Inputs, Outcome]:
        """Inputs of the first family whose outputs are all finite, or else of the best one."""
        best = None
        for family in families:
            inputs = generate(self.program, sizing, family, seed)
            outcome = _ENDLESS
            if self._endless[family] < _MOST_ENDLESS:
                outcome = self._expected(sizing, inputs)
                self._endless[family] += outcome.endless
            new = computed(inputs, outcome).values()
            finite = sum(int(np.isfinite(each).sum()) for each in new)
            sound = not outcome.refused and finite == sum(each.size for each in new)
            if sound and (finite or not sizing.work):
                return inputs, outcome
            merit = not outcome.endless, not outcome.refused, finite
            if best is None or merit > best[0]:
                best = merit, inputs, outcome
        assert best is not None
        return best[1:]

    def tolerance(self, fp: FpMode, sizing: Sizing) -> float:
        return 0.0 if self._is_exact(fp) else rounding_tolerance(self.program, sizing.work)

    def _is_exact(self, fp: FpMode) -> bool:
        return fp == "strict" and not (self._may_reorder and rounding_tolerance(self.program, 1))

    def named(self, sizing: Sizing) -> dict[str, int]:
        """The sizes that the kernel's author would recognise."""
        return {name: sizing.knobs[name] for name in self.size_names}

    def sized(self, sizes: Mapping[str, int], work: int) -> Sizing:
        """The user's `sizes`, and values for the others that give up to `work` instances."""
        place = self.program.place
        if unknown := [name for name in sizes if name not in self.size_names]:
            known = ", ".join(self.size_names) or "none"
            message = f"there is no size named {unknown[0]}; the sizes are: {known}"
            raise NotApplicable(message, place)
        sizes = {name: operator.index(value) for name, value in sizes.items()}
        fit = all(abs(value) <= sys.maxsize for value in sizes.values())
        sizing = self.sizer.filling(work, {**self.fixed, **sizes}) if fit else None
        if sizing is None:
            raise NotApplicable(f"the kernel cannot run with {bindings(sizes)}", place)
        # The inputs, the expected outcome and the copy that is being run are all held at once.
        if 3 * 8 * sizing.cells > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
            shown = bindings(self.named(sizing))
            raise NotApplicable(f"the arrays would not fit in memory with {shown}", place)
        return sizing

    @property
    def fixed(self) -> Mapping[str, int]:
        """The sizes that a caller cannot choose."""
        return {}

    def _sizings(self, tile: int, marks: Sequence[int] | None) -> Iterator[Sizing]:
        rng = random.Random(0)
        yield from self.sizer.small(rng, _INTERPRETED_WORK)
        large = self.sizer.large(rng, max(2 * tile + tile // 3, 40), COMPILED_WORK)
        yield from islice(large, _LARGE_SAMPLES)
        if marks is not None:
            stretched = shapes.Shapes(self.sizer, self.size_names, {}, shapes.FOR_A_SCHEDULE)
            yield from stretched.all(marks)

    def _pinned(self, sizes: Mapping[str, int]) -> Iterator[Sizing]:
        largest, rng = self.sized(sizes, COMPILED_WORK), random.Random(0)
        for scale in (1, 9, 40) if {*self.size_names} - {*sizes, *self.fixed} else ():
            scales = dict.fromkeys(self.sizer.knobs, scale)
            found = self.sizer.around(rng, scales, {**self.fixed, **sizes})
            if found and found.within(COMPILED_WORK):
                yield found
        yield from (largest, largest)

    def _expected(self, sizing: Sizing, inputs: Inputs) -> Outcome:
        if self._standard is not None:
            job = partial(observe, self._standard, inputs, self.leads)
            return self._in_time(job, sizing) if self.program.has_controls else job()
        modelled = self._modelled(sizing, inputs)
        if modelled.refused or not self._is_c:
            return modelled
        outcome = replace(self._original(self.compiled, sizing, inputs), coverage=modelled.coverage)
        if outcome.refused or self._fp != "strict":
            return outcome
        tolerance = self.tolerance("strict", sizing)
        if not (fault := difference(outcome, modelled, tolerance)):
            return outcome
        if not self.is_defined(Example(sizing, inputs, outcome, tolerance)):
            return _UNDEFINED
        subject = "Loopwright's reading of the region differs"
        raise self._mismatch(subject, fault, sizing, inputs, "no schedule")

    def _modelled(self, sizing: Sizing, inputs: Inputs) -> Outcome:
        """What we take the kernel to mean. It checks every access, so a crash is our own fault."""
        coverage = None
        # The work of a loop that the data end is a guess, and the limit holds it in any case.
        is_short = self.program.has_controls and max(sizing.knobs.values(), default=_SHORT) < _SHORT
        if sizing.work <= _INTERPRETED_WORK * (8 if is_short else 1):
            coverage = Coverage(self.program) if self.program.has_controls else None
            watch = coverage.note if coverage else None
            run = partial(interpret, self.program, limit=_INTERPRETED_WORK, watch=watch)
            with suppress(Endless):
                return replace(observe(run, inputs), coverage=coverage)
        function = self._compiled_defensively if self._is_c else self.compiled
        with threads(1):
            outcome = self._in_time(partial(observe, function, inputs), sizing)
        return replace(outcome, coverage=coverage)

    def _in_time(self, job: Callable[[], Outcome], sizing: Sizing) -> Outcome:
        seconds = _WHILE_SECONDS + _WHILE_SECONDS_FOR_AN_INSTANCE * shapes.cost(sizing)
        try:
            return run_forked(job, seconds if self.program.has_controls else 0)
        except Death as death:
            if not death.timed_out:
                raise
            return _ENDLESS

    def _original(
        self, function: Function, sizing: Sizing, inputs: Inputs, count: int = 1
    ) -> Outcome:
        """It is `refused` if it crashes or strays, or if the sizes do not fit its fixed arrays."""
        try:
            with threads(count):
                job = partial(observe, function, inputs, self.leads)
                outcome = run_forked(job, _patience(sizing))
        except Death as death:
            self.crash(death, sizing, "the original")
            return _UNDEFINED
        return _UNDEFINED if outcome.overrun else outcome

    def _mismatch(
        self, subject: str, fault: str, sizing: Sizing, inputs: Inputs, setting: str
    ) -> Mismatch:
        context = " and ".join(filter(None, (bindings(self.named(sizing)), setting)))
        message = f"{subject} from the original {self._source.name}: with {context}, {fault}"
        return Mismatch(message, self._source.place, inputs.arguments)


def _patience(sizing: Sizing, spent: float = 0) -> float:
    """Seconds for a call, given those `spent` on the original."""
    return _PATIENCE_SECONDS + 20 * spent + _SECONDS_FOR_AN_INSTANCE * shapes.cost(sizing)
