"""Timing a schedule against the original, on generated inputs."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from loopwright.frontend.kernel import Kernel
from loopwright.ir.errors import Mismatch, NotApplicable, bindings
from loopwright.ir.program import Program
from loopwright.ir.types import FpMode
from loopwright.runtime.loader import load
from loopwright.testing.apart import Death, run_forked
from loopwright.testing.difftest import Example, Function, Original, Unfinished
from loopwright.testing.inputs import FAMILIES
from loopwright.testing.sizes import Sizing

_WORK = 1_500_000_000
_SECONDS = 1.0
_MOST_RUNS = 50


@dataclass(frozen=True)
class Timing:
    """The best time of each version, in seconds."""

    sizes: dict[str, int]
    original: float
    scheduled: float


def bench(kernel: Kernel, scheduled: Program, fp: FpMode, sizes: Mapping[str, int]) -> Timing:
    """Time both at `sizes`, choosing any that are left out. Raises Mismatch if they disagree."""
    reference = Original(kernel, fp)
    sizing = sizing_for(reference, sizes)
    workload, fast = Workload(reference, sizing, fp), load(scheduled, fp)
    baseline = reference.baseline
    workload.check_apart(fast)
    try:
        times = run_forked(partial(workload.race, baseline, fast))
    except Death as death:
        raise Unfinished(f"while the two were timed, {death}", reference.program.place) from None
    return Timing(reference.named(sizing), *times)


def sizing_for(reference: Original, sizes: Mapping[str, int]) -> Sizing:
    """`sizes`, and values for the others that are large enough to time."""
    return reference.sized(sizes, _WORK)


class Workload:
    """Inputs to time a kernel on, and what has to come of them."""

    def __init__(self, reference: Original, sizing: Sizing, fp: FpMode) -> None:
        self._reference, self._place, self._leads = (
            reference,
            reference.program.place,
            reference.leads,
        )
        self._inputs, expected = reference.suitable(sizing, FAMILIES[1:])
        self._example = Example(sizing, self._inputs, expected, reference.tolerance(fp, sizing))
        if expected.refused:
            raise self._undefined()

    def check(self, function: Function) -> None:
        """For a caller that has a process of its own."""
        self._judge(self._reference.fault(function, self._example))

    def check_apart(self, function: Function) -> None:
        try:
            fault = run_forked(partial(self._reference.fault, function, self._example))
        except Death as death:
            fault = self._reference.crash(death, self._example.sizing)
        self._judge(fault)

    def _judge(self, fault: str | None) -> None:
        if not fault:
            return
        if not self._reference.is_defined(self._example):
            raise self._undefined()
        message = f"the new code differs from the original: {fault}"
        raise Mismatch(message, self._place, self._inputs.arguments)

    def _undefined(self) -> NotApplicable:
        message = "no inputs were found on which the original stays in bounds and has one result"
        sizes = bindings(self._reference.named(self._example.sizing))
        return NotApplicable(f"{message}, with {sizes}" if sizes else message, self._place)

    def race(self, *functions: Function, seconds: float = _SECONDS) -> list[float]:
        """The shortest time of each, from runs in turns for about `seconds` apiece."""
        times: list[list[float]] = [[] for _ in functions]
        for _ in range(_MOST_RUNS):
            for function, own in zip(functions, times, strict=True):
                if sum(own) < seconds:
                    own.append(self._time(function))
        return [min(own) for own in times]

    def _time(self, function: Function) -> float:
        fresh = self._inputs.copy()
        start = time.perf_counter()
        fresh.call(function, self._leads)
        return time.perf_counter() - start
