"""Runs compiled schedules on real data, against the interpreter, CPython and the C compiler."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

import numpy as np

from loopwright.codegen.library import threads
from loopwright.frontend.python.kernel import PythonKernel
from loopwright.fuzz.judge import Judge
from loopwright.fuzz.specimen import Broken
from loopwright.ir.errors import bindings
from loopwright.ir.expr import Expr
from loopwright.ir.program import Program
from loopwright.testing.defensive import leads
from loopwright.testing.inputs import Inputs, generate
from loopwright.testing.interpreter import Machine, Values, interpret
from loopwright.testing.outcome import Outcome, difference, observe
from loopwright.testing.sizes import Sizing

Function = Callable[..., Any]

_THREAD_COUNTS = (1, 2, 5)
# Long enough to fill vectors. CPython runs these, at a twentieth of the interpreter's cost.
_LARGE_SCALE, _LARGE_WORK = 17, 12_000
# Exact arithmetic leaves only the sign of a zero to differ.
_SIGN_OF_ZERO = 1e-300


@dataclass(frozen=True)
class Example:
    sizing: Sizing
    inputs: Inputs
    expected: Outcome

    def __str__(self) -> str:
        return f"with {bindings(self.sizing.knobs) or 'its fixed sizes'}"


class Examples:
    """Calls of one kernel whose outcome is known."""

    def __init__(self, judge: Judge, trusts_cpython: bool) -> None:
        self._judge, self._leads = judge, leads(judge.source)
        self._cpython = None
        if trusts_cpython and isinstance(judge.kernel, PythonKernel):
            self._cpython = judge.kernel.py_func
        sizings = [sample.sizing for sample in judge.samples]
        self.found = list(filter(None, map(self._interpreted, sizings)))
        if self._cpython and judge.fp == "strict" and judge.is_always_defined:
            scales = dict.fromkeys(judge.sizer.knobs, _LARGE_SCALE)
            large = judge.sizer.around(Random(judge.seed), scales)
            if large and large.within(_LARGE_WORK):
                inputs = generate(judge.defensive, large, "signed", judge.seed)
                if expected := self._under_cpython(inputs):
                    self.found.append(Example(large, inputs, expected))

    def _interpreted(self, sizing: Sizing) -> Example | None:
        judge = self._judge
        inputs = generate(judge.defensive, sizing, "signed", judge.seed)
        run = interpret
        if judge.fp != "strict":
            inputs, run = _rounded(inputs), _interpret_exactly
        try:
            example = Example(sizing, inputs, observe(partial(run, judge.defensive), inputs))
        except _Inexact:
            return None
        if example.expected.refused and judge.source.language == "c":
            return None
        if (outside := self._under_cpython(inputs)) is not None:
            judge.tally.events["calls compared with CPython"] += 1
            if flaw := difference(outside, example.expected):
                raise Broken("front end", f"the kernel differs from CPython's: {example}, {flaw}")
        return example

    def _under_cpython(self, inputs: Inputs) -> Outcome | None:
        """None where CPython raises for an overflow or a negative length, and kernels do not."""
        try:
            with np.errstate(all="ignore"):
                return None if self._cpython is None else observe(self._cpython, inputs)
        except (ArithmeticError, ValueError):
            return None

    def require_agreement(
        self, function: Function, promise: str, what: str, counts: Sequence[int] = _THREAD_COUNTS
    ) -> None:
        tolerance = 0.0 if self._judge.fp == "strict" else _SIGN_OF_ZERO
        for example in self.found:
            for count in counts:
                with threads(count):
                    actual = observe(function, example.inputs, self._leads)
                if flaw := difference(example.expected, actual, tolerance):
                    raise Broken(promise, f"{what}: {example} and {count} threads, {flaw}")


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
        if expr.dtype.is_float:
            limit = {64: 2.0**36, 32: 2.0**11}.get(expr.dtype.bits, 0)
            if not (abs(value) < limit and float(value * 64).is_integer()):
                raise _Inexact
        return value


def _interpret_exactly(program: Program, *args: Any) -> Any:
    machine = _ExactMachine(program, args)
    machine.run()
    return machine.returned()


def _rounded(inputs: Inputs) -> Inputs:
    copy = inputs.copy()
    for name, value in copy.arguments.items():
        if isinstance(value, float):
            copy.arguments[name] = float(round(value))
        elif isinstance(value, np.ndarray) and value.dtype.kind == "f":
            np.rint(value, out=value)
    return copy
