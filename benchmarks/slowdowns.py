"""Each kernel against its own loops as plain C, at every shape. One build serves them all."""

import ctypes
import math
import time
from dataclasses import dataclass
from functools import cache

import numpy as np

import loopwright as lw
from benchmarks.plain_c import PlainC
from benchmarks.shapes import KINDS, Shaper
from loopwright.emit.entries import CALL, SLOT, call_entry
from loopwright.emit.signature import FormalParameter, parameters
from loopwright.explain.versions import version_at
from loopwright.frontend.kernel import program_of
from loopwright.ir.types import i64
from loopwright.runtime import cache as builds
from loopwright.runtime.code import BuildOptions, build
from loopwright.runtime.loader import load
from loopwright.stored import key_of
from loopwright.testing.interpreter import Machine
from loopwright.testing.outcome import Outcome, difference, rounding_tolerance

LEAST_RATIO = 0.9
# In seconds.
_FORGIVEN = {"c": 10e-9, "python": 1e-6}
_BATCH, _TURN = 1e-4, 2e-3
# A ratio that is too low gets the most, since noise is the likeliest cause.
_FEWEST_ROUNDS, _MOST_ROUNDS, _FURTHER_PASSES = 2, 8, 2
_LONGEST_CHAIN = 10**7
_SHIFT_BYTES = 576

_REPEAT = """void repeat(int (*call)(const void *), const void *slots, long count) {
  while (count--) call(slots);
}
"""


@dataclass
class Measurement:
    """`seconds` has the best time of plain C, and of Loopwright's code from C and from Python."""

    kernel: str
    kind: str
    sizes: dict[str, int]
    version: str
    seconds: dict[str, float]
    fault: str | None = None

    def ratio_from(self, caller):
        """What is forgiven may make up for a loss, but makes no gain."""
        plain, ours = self.seconds["plain"], self.seconds[caller]
        return plain / max(ours - _FORGIVEN[caller], min(ours, plain))

    @property
    def ratio(self):
        return min(map(self.ratio_from, _FORGIVEN))


@dataclass(frozen=True)
class CFunction:
    """A function of C that takes its `parameters` as slots. `owner` keeps it loaded."""

    address: int
    parameters: list[FormalParameter]
    owner: object

    def bound(self, values):
        """What makes a number of calls, with no Python between them."""
        slots = slots_for(self.parameters, values, lambda array: array.ctypes.data)
        return lambda count: _repeater()(self.address, slots, count)


def slots_for(passed, values, address_of):
    slots = np.zeros(len(passed), np.int64)
    for number, each in enumerate(passed):
        value = values[each.name]
        if each.passed == "address":
            slots[number] = address_of(value)
        else:
            slots.view(float if each.dtype.is_float else np.int64)[number] = value
    return slots


@cache
def _repeater():
    repeat = ctypes.CDLL(builds.build(_REPEAT, "strict")).repeat
    repeat.argtypes = ctypes.c_void_p, np.ctypeslib.ndpointer(np.int64), ctypes.c_long
    return repeat


def plain_source(case):
    """The loops as C for any shape, with the entry `kernel_call`; and what that takes."""
    program = program_of(case.kernel)
    passed = [FormalParameter(size.name, i64, "value") for size in program.sizes]
    by_name = {each.name: each for each in parameters(program)}
    passed += [by_name[array.name] for array in program.arrays if array.role != "local"]
    source = PlainC(program, case.arguments(8), vla=True).source()
    # The entry returns a status, which plain loops do not have.
    lines = [source, SLOT, "#define kernel(...) (kernel(__VA_ARGS__), 0)"]
    return "\n".join(lines + call_entry("kernel", passed)), passed


def _plain(case):
    source, passed = plain_source(case)
    library = ctypes.CDLL(builds.build(source, "fma"))
    return CFunction(ctypes.cast(library[f"kernel{CALL}"], ctypes.c_void_p).value, passed, library)


def built(program, fp):
    (record,) = build([program], BuildOptions(fp))
    return CFunction(record.call, parameters(program), record)


class Operands:
    """Arguments that every contestant gets in the same state, and at the same addresses."""

    def __init__(self, program, arguments):
        self._program = program
        self.arguments, self.sizes = arguments, Machine(program, arguments).sizes
        self.values = dict(zip(program.parameters, arguments, strict=True)) | self.sizes
        for array in (each for each in program.arrays if each.role == "result"):
            shape = [extent.evaluate(self.sizes) for extent in array.extents]
            self.values[array.name] = np.zeros(shape, array.dtype.numpy)
        written = (name for name in self.values if name in program.written)
        self._pristine = {name: self.values[name].copy() for name in written}

    def outcome(self, run, nudge=0):
        self._reset()
        for array in self.values.values() if nudge else ():
            if np.ndim(array) and array.dtype.kind == "f":
                array.flat[::3] *= 1 + nudge * np.finfo(array.dtype).eps
        run(1)
        return Outcome({name: self.values[name].copy() for name in self._pristine})

    def fault(self, plain, ours, fp):
        """None also where the last bits of the input decide, as with more columns than rows."""
        expected = self.outcome(plain)
        if fp == "strict":
            return difference(expected, self.outcome(ours))
        tolerance = rounding_tolerance(self._program, _LONGEST_CHAIN)
        fault = difference(expected, self.outcome(ours), tolerance)
        return fault and (
            None if difference(expected, self.outcome(plain, 2), tolerance) else fault
        )

    def seconds(self, run):
        """The best time of a call in one turn. Short ones are timed in batches."""
        best, count, end = math.inf, 1, time.perf_counter() + _TURN
        while best == math.inf or time.perf_counter() < end:
            self._reset()
            start = time.perf_counter()
            run(count)
            spent = time.perf_counter() - start
            best, count = min(best, spent / count), count * (4 if spent < _BATCH else 1)
        return best

    def _reset(self):
        for name, array in self._pristine.items():
            self.values[name][...] = array


def optimised(kernel, fp, target=None):
    """The optimiser's program, from the cache if it has it."""
    key = key_of("benchmark", program_of(kernel), fp, target)
    return builds.remembered(key, lambda: lw.optimize(kernel, fp=fp, target=target)._program)


class Duel:
    """Making one builds all that it needs."""

    def __init__(self, case, program, fp):
        self._case, self._program = case, program
        self._plain, self._ours = _plain(case), built(program, fp)
        self._compiled, self.shaper = load(program, fp), Shaper(case)

    def measured(self, shape, earlier=None):
        """Each side keeps its best time from an `earlier` measurement."""
        call = Operands(self._program, self.shaper.arguments(shape))

        def from_python(count, compiled=self._compiled, arguments=tuple(call.arguments)):
            for _ in range(count):
                compiled(*arguments)

        runs = {
            "plain": self._plain.bound(call.values),
            "c": self._ours.bound(call.values),
            "python": from_python,
        }
        version = version_at(self._program, call.sizes)
        best = dict(earlier.seconds) if earlier else dict.fromkeys(runs, math.inf)
        found = Measurement(self._case.name, shape.kind, shape.loops, version, best)
        ballast, largest = [], max(np.asarray(each).nbytes for each in call.arguments)
        for done in range(1, _MOST_ROUNDS + 1):
            for name, run in runs.items():
                best[name] = min(best[name], call.seconds(run))
            if done >= _FEWEST_ROUNDS and found.ratio >= LEAST_RATIO:
                break
            # Where a local lands beside the arguments is luck, so both sides get other places.
            ballast.append(np.empty(largest + _SHIFT_BYTES, np.uint8))
        found.fault = (earlier and earlier.fault) or call.fault(runs["plain"], runs["c"], "fma")
        return found


def sweep(duels, kinds=()):
    """A busy neighbour can outlast all of a call's rounds. So those that fall short come again."""
    calls = [(duel, shape) for duel in duels for shape in duel.shaper.shapes(kinds or KINDS)]
    found = [duel.measured(shape) for duel, shape in calls]
    for _ in range(_FURTHER_PASSES):
        found = [
            each if each.ratio >= LEAST_RATIO else duel.measured(shape, each)
            for (duel, shape), each in zip(calls, found, strict=True)
        ]
    return found
