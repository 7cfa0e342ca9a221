"""Timing a schedule against the original, on generated inputs."""

import os
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass

from loopwright.codegen.loader import load
from loopwright.frontend.kernel import Kernel
from loopwright.ir.errors import Mismatch, NotApplicable, bindings
from loopwright.ir.program import Program
from loopwright.ir.types import FpMode
from loopwright.testing.difftest import Function, Reference
from loopwright.testing.inputs import FAMILIES
from loopwright.testing.outcome import difference, observe, rounding_tolerance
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
    reference = Reference(kernel, fp)
    sizing = sizing_for(reference, sizes)
    workload, fast = Workload(reference, sizing, fp), load(scheduled, fp)
    workload.check(fast)
    return Timing(reference.named(sizing), *workload.race(reference.baseline, fast))


def sizing_for(reference: Reference, sizes: Mapping[str, int]) -> Sizing:
    """`sizes`, and values for the others that are large enough to time."""
    place = reference.program.place
    if unknown := [name for name in sizes if name not in reference.size_names]:
        known = ", ".join(reference.size_names) or "none"
        raise NotApplicable(f"there is no size named {unknown[0]}; the sizes are: {known}", place)
    fit = all(abs(value) <= sys.maxsize for value in sizes.values())
    sizing = reference.sizer.filling(_WORK, sizes) if fit else None
    if sizing is None:
        raise NotApplicable(f"the kernel cannot run with {bindings({**sizes})}", place)
    # The inputs, the expected outcome and the copy that is being run are all held at once.
    if 3 * 8 * sizing.cells > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        shown = bindings(reference.named(sizing))
        raise NotApplicable(f"the arrays would not fit in memory with {shown}", place)
    return sizing


class Workload:
    """Inputs to time a kernel on, and what has to come of them."""

    def __init__(self, reference: Reference, sizing: Sizing, fp: FpMode) -> None:
        program = reference.program
        self._place, self._leads = program.place, reference.leads
        self._tolerance = 0.0 if fp == "strict" else rounding_tolerance(program, sizing.work)
        self._inputs, self._expected = reference.suitable(sizing, FAMILIES[1:])
        if self._expected.refused:
            message = "no inputs were found that keep the subscripts in bounds"
            raise NotApplicable(message, self._place)

    def check(self, function: Function) -> None:
        actual = observe(function, self._inputs, self._leads)
        if fault := difference(self._expected, actual, self._tolerance):
            message = f"the new code differs from the original: {fault}"
            raise Mismatch(message, self._place, self._inputs.arguments)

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
