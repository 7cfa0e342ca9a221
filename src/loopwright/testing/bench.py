"""Timing a schedule against the original, on generated inputs."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from loopwright.emit.region import rewrite
from loopwright.frontend.c.kernel import CKernel, region_of
from loopwright.frontend.kernel import Kernel
from loopwright.ir.affine import conjuncts
from loopwright.ir.errors import CompileError, Mismatch, NotApplicable, SourceError, bindings
from loopwright.ir.printer import format_condition
from loopwright.ir.program import Program
from loopwright.ir.types import FpMode
from loopwright.runtime.loader import load
from loopwright.testing import c_reference
from loopwright.testing.apart import Death, run_forked
from loopwright.testing.c_against import WholeFunction
from loopwright.testing.c_harness import Probe
from loopwright.testing.difftest import Example, Function, Original, Unfinished
from loopwright.testing.inputs import FAMILIES
from loopwright.testing.sizes import Sizing

_WORK = 1_500_000_000
_SECONDS = 1.0
_MOST_RUNS = 50
_LESSER_WORK, _THIN, _SWEEP_SECONDS = (10**7, 10**5, 10**3), 2, 0.1


@dataclass(frozen=True)
class Timing:
    """The best time of each side, in seconds, at the `sizes` that the kernel's author names."""

    sizes: dict[str, int]
    original: float
    scheduled: float
    all_sizes: dict[str, int]
    # A block of `opt` ran the original loops.
    fell_back: bool
    # The times are those of the C function round the region.
    is_whole: bool


class _Pair(NamedTuple):
    reference: Original
    original: Function
    scheduled: Function


class Bench:
    """A kernel against its schedule. For C, that is the text of `opt` against the user's, both with
    OpenMP: the `whole` function in each file where that can be called, and else the region."""

    def __init__(
        self, kernel: Kernel, scheduled: Program, fp: FpMode, log: str = "", *, whole: bool = True
    ) -> None:
        self._kernel, self._scheduled, self._fp, self._log = kernel, scheduled, fp, log
        self._probe = Probe() if isinstance(kernel, CKernel) else None
        self._may_be_whole = whole
        self._last: tuple[_Pair, Sizing] | None = None

    def at(self, sizes: Mapping[str, int]) -> Timing:
        """It chooses any sizes that are left out. Raises Mismatch if the two disagree."""
        self._require_guards(sizes)
        pair, workload = self._in_whole_function(sizes) or self._in_loops(sizes)
        self._last = pair, workload.sizing
        return self._timed(pair, workload, _SECONDS)

    def sweep(self) -> Iterator[Timing]:
        """After `at`: calls with less and less work, and then with each size in turn cut short."""
        assert self._last is not None
        pair, largest = self._last
        reference, seen = pair.reference, [pair.reference.named(largest)]
        free = [name for name in reference.size_names if name not in reference.fixed]
        wanted = [partial(reference.sized, {}, work) for work in _LESSER_WORK]
        for name in free if len(free) > 1 else ():
            wanted.append(partial(reference.sized, seen[0] | {name: _THIN}, _WORK))
        for sizing in wanted:
            with suppress(NotApplicable):
                if (found := sizing()).work and reference.named(found) not in seen:
                    seen.append(reference.named(found))
                    yield self._timed(pair, Workload(reference, found, self._fp), _SWEEP_SECONDS)

    def _require_guards(self, sizes: Mapping[str, int]) -> None:
        """The program means nothing at such sizes, so no inputs can be made for them."""
        program = self._scheduled
        for test in conjuncts(program.precondition) if program.language == "c" else ():
            if test.names <= sizes.keys() and not test.evaluate(sizes):
                message = f"the kernel cannot run with {bindings(dict(sizes))}: the guard"
                rest = "fails, so such a call runs the source's loops"
                raise NotApplicable(f"{message} {format_condition(test)} {rest}", program.place)

    def _in_whole_function(self, sizes: Mapping[str, int]) -> tuple[_Pair, "Workload"] | None:
        """None for `main`, for other values of the file's macros, or if inputs do not get there."""
        kernel, probe = self._kernel, self._probe
        if not isinstance(kernel, CKernel) or probe is None or not self._may_be_whole:
            return None
        region = region_of(kernel)
        if region.program.name == "main" or sizes.keys() & region.defaults.keys():
            return None
        with suppress(SourceError, CompileError, NotApplicable, Death):
            whole = WholeFunction(kernel, self._fp)
            workload = Workload(whole, sizing_for(whole, sizes), self._fp)
            if whole.reaches_region():
                text = rewrite([(region, self._scheduled, self._log)], self._fp)
                return _Pair(whole, whole.timed(None, probe), whole.timed(text, probe)), workload
        return None

    def _in_loops(self, sizes: Mapping[str, int]) -> tuple[_Pair, "Workload"]:
        kernel, fp = self._kernel, self._fp
        reference = Original(kernel, fp)
        workload = Workload(reference, sizing_for(reference, sizes), fp)
        if self._probe is None:
            return _Pair(reference, reference.baseline, load(self._scheduled, fp)), workload
        original = c_reference.original(kernel, fp, optimised=True, probe=self._probe)
        return _Pair(reference, original, self._block), workload

    @cached_property
    def _block(self) -> Function:
        """The region as `opt` writes it. It tells the probe when it falls back."""
        return c_reference.spliced(self._kernel, self._scheduled, self._fp, self._probe)

    def _timed(self, pair: _Pair, workload: "Workload", seconds: float) -> Timing:
        probe, reference = self._probe, pair.reference
        block = None if probe is None else self._block

        def job() -> tuple[float, float, bool]:
            old, new = workload.race(pair.original, pair.scheduled, seconds=seconds, probe=probe)
            if block is not None:
                workload.time(block)
            return old, new, probe is not None and probe.fell_back

        workload.check_apart(pair.scheduled)
        try:
            old, new, fell_back = run_forked(job)
        except Death as death:
            place = reference.program.place
            raise Unfinished(f"while the two were timed, {death}", place) from None
        sizing, is_whole = workload.sizing, isinstance(reference, WholeFunction)
        return Timing(reference.named(sizing), old, new, sizing.sizes, fell_back, is_whole)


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
        self.sizing = sizing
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

    def race(
        self, *functions: Function, seconds: float = _SECONDS, probe: Probe | None = None
    ) -> list[float]:
        """The shortest time of each, from runs in turns for about `seconds` apiece."""
        times: list[list[float]] = [[] for _ in functions]
        for _ in range(_MOST_RUNS):
            for function, own in zip(functions, times, strict=True):
                if sum(own) < seconds:
                    own.append(self.time(function, probe))
        return [min(own) for own in times]

    def time(self, function: Function, probe: Probe | None = None) -> float:
        fresh = self._inputs.copy()
        start = time.perf_counter()
        fresh.call(function, self._leads)
        return time.perf_counter() - start if probe is None else probe.seconds
