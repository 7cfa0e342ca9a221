"""Runs compiled schedules on real data, against the interpreter, CPython and the C compiler."""

import ctypes
import itertools
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopwright.frontend.python.kernel import PythonKernel
from loopwright.fuzz.irregular import SCORES
from loopwright.fuzz.judge import Judge
from loopwright.fuzz.specimen import Broken
from loopwright.fuzz.stores import Stores
from loopwright.fuzz.variety import most_varied
from loopwright.ir.errors import bindings
from loopwright.ir.expr import Access, Call, Expr, walk
from loopwright.ir.program import Extent, Program
from loopwright.runtime.library import threads
from loopwright.testing.apart import Death, run_forked
from loopwright.testing.coverage import Coverage
from loopwright.testing.defensive import leads
from loopwright.testing.exits import Endless
from loopwright.testing.inputs import EXIT_FAMILIES, FAMILIES, Family, Inputs, generate
from loopwright.testing.interpreter import Machine, StrayAccess, Values, interpret
from loopwright.testing.outcome import Outcome, difference, observe
from loopwright.testing.sizes import Sizing

Function = Callable[..., Any]

_THREAD_COUNTS = (1, 2, 5)
# Long enough to fill vectors. CPython runs these, at a twentieth of the interpreter's cost.
_LARGE_SCALE, _LARGE_WORK = 17, 12_000
_BAD_SUBSCRIPT = 127
_LONG_ROW = 290
# A source that needs more is taken to be endless. A schedule may need so many times as much.
_MOST_INSTANCES, _DETOURS = 2_000, 30
# Exact arithmetic leaves only the sign of a zero to differ.
_SIGN_OF_ZERO = 1e-300
# FE_UPWARD on x86, on Arm, and on POWER. Each machine refuses the numbers of those before it.
_UPWARD = (0x800, 0x400000, 2)


@dataclass(frozen=True)
class RunExample:
    sizing: Sizing
    inputs: Inputs
    expected: Outcome

    def __str__(self) -> str:
        return f"with {bindings(self.sizing.knobs) or 'its fixed sizes'}"


class Examples:
    """Calls of one kernel whose outcome is known."""

    def __init__(self, judge: Judge, is_generated: bool) -> None:
        self._judge, self._leads = judge, leads(judge.source)
        self._cpython = None
        if is_generated and isinstance(judge.kernel, PythonKernel):
            self._cpython = judge.kernel.py_func
        self._is_endless = False
        sizings = [each for each in judge.sizings if any(s.sizing is each for s in judge.samples)]
        counts = zip(sizings, (3, 1), strict=False)
        self.found = [each for sizing, most in counts for each in self._varied(sizing, most)]
        self._turns = itertools.count()
        watched = [each for each in self.found if not each.expected.refused]
        if is_generated and not judge.is_affine:
            quiet = [replace(each, inputs=_quiet(each.inputs)) for each in watched[:1]]
            watched += [each for each in quiet if not self._outcome(each.inputs).refused]
        source = partial(interpret, judge.defensive)
        self._stores = [(str(each), Stores(source, each.inputs)) for each in watched]
        if is_generated and SCORES in (name.lower() for name in judge.source.array):
            self.found += self._with_long_rows()
        if self.found and judge.source.language == "python":
            self.found += self._with_bad_subscripts(self.found[0])
        if (
            self._cpython
            and judge.fp == "strict"
            and judge.is_always_defined
            and not self._is_endless
        ):
            scales = dict.fromkeys(judge.sizer.knobs, _LARGE_SCALE)
            large = judge.sizer.around(Random(judge.seed), scales)
            if large and large.within(_LARGE_WORK):
                inputs = generate(judge.defensive, large, "signed", judge.seed)
                if expected := self._under_cpython(inputs):
                    self.found.append(RunExample(large, inputs, expected))

    def _varied(self, sizing: Sizing, most: int) -> list[RunExample]:
        source = self._judge.source
        families = EXIT_FAMILIES * min(most, 2) if source.has_controls else FAMILIES[:1]
        made = (self._interpreted(sizing, each, salt) for salt, each in enumerate(families))
        runs = [(e, e.expected.coverage.stored) for e in made if e and e.expected.coverage]
        return most_varied(source, runs, most)

    def _with_long_rows(self) -> Iterator[RunExample]:
        """Calls in which a selection has enough iterations to be split among lanes."""
        judge = self._judge
        for salt, long in enumerate("nm"):
            wanted = dict.fromkeys(judge.sizer.knobs, 2) | {long: _LONG_ROW}
            sizing = judge.sizer.near(wanted)
            if sizing and _LONG_ROW // 2 < sizing.work < _MOST_INSTANCES:
                inputs = _rounded(generate(judge.defensive, sizing, "signed", judge.seed + salt))
                for name in inputs.buffers if judge.fp == "strict" else ():
                    _spoil(inputs.arguments[name], Random(judge.seed + salt))
                if example := self._example(sizing, inputs):
                    yield example

    def _outcome(self, inputs: Inputs, machine: type[Machine] = Machine) -> Outcome:
        """The source's."""
        program = self._judge.defensive
        coverage = Coverage(program)

        def run(*args: Any) -> Any:
            running = machine(program, args)
            # Data that have been changed may give sizes that a call would refuse.
            running.require_precondition()
            running.run(_MOST_INSTANCES, coverage.note)
            return running.returned()

        try:
            return replace(observe(run, inputs), coverage=coverage)
        except Endless:
            self._is_endless = True
            return Outcome({}, refused=True, endless=True)

    def _interpreted(self, sizing: Sizing, family: Family, salt: int) -> RunExample | None:
        judge = self._judge
        inputs = generate(judge.defensive, sizing, family, judge.seed + salt)
        return self._example(sizing, inputs if judge.fp == "strict" else _rounded(inputs))

    def _example(self, sizing: Sizing, inputs: Inputs) -> RunExample | None:
        judge = self._judge
        machine = Machine if judge.fp == "strict" else _ExactMachine
        try:
            example = RunExample(sizing, inputs, self._outcome(inputs, machine))
        except _Inexact:
            return None
        if example.expected.endless or (example.expected.refused and judge.source.language == "c"):
            return None
        if (outside := self._under_cpython(inputs)) is not None:
            judge.tally.events["calls compared with CPython"] += 1
            if flaw := difference(outside, example.expected):
                raise Broken("front end", f"the kernel differs from CPython's: {example}, {flaw}")
        return example

    def _with_bad_subscripts(self, example: RunExample) -> Iterator[RunExample]:
        """Calls that raise IndexError for one cell at either end of an array of subscripts."""
        judge = self._judge
        for name in sorted(_subscript_arrays(judge.source) & example.inputs.buffers.keys()):
            for end in (0, -1) if example.inputs.arguments[name].size else ():
                inputs = example.inputs.copy()
                inputs.arguments[name].flat[end] = _BAD_SUBSCRIPT
                if (expected := self._outcome(inputs)).refused and not expected.endless:
                    yield RunExample(example.sizing, inputs, expected)

    def _under_cpython(self, inputs: Inputs) -> Outcome | None:
        """None where CPython raises for an overflow or a negative length, and kernels do not."""
        try:
            with np.errstate(all="ignore"):
                return None if self._cpython is None else observe(self._cpython, inputs)
        except (ArithmeticError, ValueError):
            return None

    def drop_undefined(self, original: Function) -> None:
        """C's own text may divide by zero in a bound, where the program's size is just 0."""

        def divides_by_zero(example: RunExample) -> bool:
            try:
                run_forked(partial(observe, original, example.inputs, self._leads))
            except Death as death:
                return death.status == -signal.SIGFPE or "division by zero" in death.printed
            return False

        values = (size.value for size in self._judge.source.sizes)
        parts = (p for each in values if each and not isinstance(each, Extent) for p in walk(each))
        if any(isinstance(part, Call) and part.op in ("truncdiv", "truncmod") for part in parts):
            self.found = [example for example in self.found if not divides_by_zero(example)]

    def require_same_end(self, program: Program, every: bool) -> None:
        """Unlike the oracle, the interpreter runs each loop until the data end it.

        It gets `every` example, or the next in turn.
        """
        if not (program.has_controls and self.found) or any(self._leads.values()):
            return
        small = [each for each in self.found if each.expected.coverage]
        run = partial(interpret, program, limit=_DETOURS * _MOST_INSTANCES)
        for example in small if every or not small else [small[next(self._turns) % len(small)]]:
            try:
                flaw = difference(example.expected, observe(run, example.inputs), self._tolerance)
            except (Endless, StrayAccess) as error:
                flaw = str(error)
            if flaw:
                raise Broken("sound", f"the schedule was accepted, but {example}, {flaw}")

    @property
    def _tolerance(self) -> float:
        return 0.0 if self._judge.fp == "strict" else _SIGN_OF_ZERO

    def require_agreement(
        self, function: Function, promise: str, what: str, counts: Sequence[int] = _THREAD_COUNTS
    ) -> None:
        for example in self.found:
            for count in counts:
                with threads(count):
                    actual = observe(function, example.inputs, self._leads)
                if flaw := difference(example.expected, actual, self._tolerance):
                    raise Broken(promise, f"{what}: {example} and {count} threads, {flaw}")

    def require_same_stores(self, function: Function) -> None:
        for example, stores in self._stores:
            for count in _THREAD_COUNTS[:2]:
                with threads(count):
                    flaw = stores.exceeded_by(function, self._leads)
                if flaw:
                    raise Broken("stores", f"{example} and {count} threads, {flaw}")
            self._judge.tally.events["calls whose stores were watched"] += 1

    def require_callers_rounding(self, function: Function) -> None:
        """Threads that were started under one rounding mode must work under the caller's."""
        for example in self.found if self._judge.fp == "strict" else ():
            run = partial(observe, function, example.inputs, self._leads)
            with threads(2):
                run()
            with _rounding_upward():
                with threads(2):
                    shared = run()
                with threads(1):
                    alone = run()
            if flaw := difference(alone, shared):
                raise Broken("compiled", f"rounding upward, {example} and 2 threads, {flaw}")


def _subscript_arrays(program: Program) -> set[str]:
    accesses = (each.access for statement in program.statements for each in statement.references)
    parts = (part for access in accesses for lookup in access.lookups for part in walk(lookup))
    return {part.array for part in parts if isinstance(part, Access)}


@contextmanager
def _rounding_upward() -> Iterator[None]:
    libm = ctypes.CDLL(None)
    usual = libm.fegetround()
    next(mode for mode in _UPWARD if libm.fesetround(mode) == 0)
    try:
        yield
    finally:
        libm.fesetround(usual)


def without_guard_zones(function: Function) -> Function:
    """Gives each array an allocation of its own, so that ASan sees a read just outside it."""

    def call(*args: Any) -> Any:
        copies = [np.array(each) if isinstance(each, np.ndarray) else each for each in args]
        try:
            return function(*copies)
        finally:
            for given, copy in zip(args, copies, strict=True):
                if given is not copy:
                    given[...] = copy

    return call


class _Inexact(Exception):
    pass


class _ExactMachine(Machine):
    """Gives up unless reals stay so short that no order of operations would round them."""

    def evaluate(self, expr: Expr, values: Values) -> Any:
        value = super().evaluate(expr, values)
        if expr.dtype.is_inexact:
            limit = {64: 2.0**36, 32: 2.0**11}.get(expr.dtype.real.bits, 0)
            if not (abs(value) < limit and np.rint(value * 64) == value * 64):
                raise _Inexact
        return value


def _spoil(data: NDArray[Any], rng: Random) -> None:
    """Reals may get a NaN, and may be brought to zeros of either sign at one end of their range."""
    if data.dtype.kind == "f" and data.size:
        data[rng.choice((data > 0, data < 0, data > 9))] = 0
        data.flat[rng.randrange(data.size)] = rng.choice((np.nan, 0.0))


def _quiet(inputs: Inputs) -> Inputs:
    """All zeros, on which no generated test of the data holds."""
    copy = inputs.copy()
    for name in copy.buffers:
        copy.arguments[name][...] = 0
    return copy


def _rounded(inputs: Inputs) -> Inputs:
    copy = inputs.copy()
    for name, value in copy.arguments.items():
        if isinstance(value, float):
            copy.arguments[name] = float(round(value))
        elif isinstance(value, np.ndarray) and value.dtype.kind in "fc":
            np.rint(value, out=value)
    return copy
