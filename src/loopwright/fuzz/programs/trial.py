"""Runs a whole program as it is written and as Loopwright makes it, and compares the two."""

import ctypes
import os
import runpy
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import Any
from unittest.mock import patch
from warnings import catch_warnings

import numpy as np
from numpy.typing import NDArray

from loopwright.auto.optimize import optimize
from loopwright.emit.region import rewrite, stays_as_written
from loopwright.frontend.c.kernel import read_file, region_of
from loopwright.fuzz.dice import Dice
from loopwright.fuzz.isolation import Cabin, allowance
from loopwright.fuzz.pages import WatchedArrays, extra_store
from loopwright.fuzz.programs.calls import Invocation, random_calls
from loopwright.fuzz.programs.idioms import APPROXIMATE
from loopwright.fuzz.programs.mixed import CAUGHT, TRACE, is_mixed
from loopwright.fuzz.programs.numpy_calls import SAMPLES
from loopwright.fuzz.programs.pranges import backwards, claims_owners
from loopwright.fuzz.specimen import Broken, Case
from loopwright.ir.errors import FallbackWarning, SourceError
from loopwright.ir.region import Region
from loopwright.ir.types import FpMode
from loopwright.jitted import jit
from loopwright.prover.output.proof import prove_blocks
from loopwright.runtime import cache
from loopwright.testing.outcome import Outcome, difference

# It takes the call and the arrays, which lie where the call says.
_Runner = Callable[[Invocation, list[Any]], Any]

# Some 80 roundings of a float32. NumPy's own sum of the samples is within a few.
_LONG_SUM_TOLERANCE = 1e-5
# Of a vector function or a constant power, and of the source's own.
_ROUNDINGS = 16
_REFUSALS = (IndexError, ValueError, TypeError, OverflowError, NameError, SourceError)


@dataclass(frozen=True)
class _Effect:
    """`results` has the type of each returned value, and says how it lies in memory."""

    outcome: Outcome
    written: frozenset[int]
    results: list[str]
    error: Exception | None
    # What the statements that CPython runs have seen, if there are such, and their error.
    trace: str | None


def try_program(case: Case, cabin: Cabin, events: Counter[str]) -> None:
    """Raises Broken. One in three gets the versions that users do, and the others their full
    schedule at every size."""
    has_versions = case.seed % 3 == 1 and not is_mixed(case.specimen)
    with patch.dict(os.environ, LOOPWRIGHT_VERSIONS="on" if has_versions else "off"):
        _try_calls(case, cabin, events)
    events["programs with versions for small calls"] += has_versions


def _try_calls(case: Case, cabin: Cabin, events: Counter[str]) -> None:
    specimen, fp = case.specimen, case.fp
    path, timed = specimen.saved(cabin.folder), partial(_timed, case, cabin, events)
    trace, is_proved = None, False
    if specimen.language == "python":
        function = runpy.run_path(str(path))["f"]
        trace = function.__globals__.get(TRACE)
        # Any call may be the first of its kind, and so compile.
        jitted = jit(function, fp=fp, fallback=is_mixed(specimen))
        source, ours = _python_runner(function), _python_runner(partial(timed, jitted))
    else:
        # Unoptimised, the compiler makes every store of the source.
        source = _c_runner(specimen.source, "strict", "-O0")
        text, regions = timed(_optimized, path, fp, events)
        ours, is_proved = _c_runner(text, fp), _prove(regions, text, fp, events)
    for call in random_calls(Dice(Random(case.seed)), specimen):
        try:
            _compare(call, expected := _effect(source, call, trace), _effect(ours, call, trace))
            if "prange" in specimen.source and not expected.error:
                events["calls with a prange whose stores are claimed apart"] += _require_apart(
                    jitted, call, expected
                )
        except Broken as flaw:
            if is_proved and flaw.promise == "result":
                raise Broken("proof", f"the output was proved, and yet {flaw.message}") from None
            raise
        events[f"calls of programs, {call.layout} in memory"] += 1
    events[f"programs through {'opt' if specimen.language == 'c' else 'lw.jit'}"] += 1


def _require_apart(jitted: Any, call: Invocation, expected: _Effect) -> bool:
    """Whether the front end claims so. Threads would seldom race in so short a call."""
    # `jitted.schedule` has no claims that rest on a table, which only a call tests.
    args = *call.values.values(), *call.sizes
    schedule = jitted._specialisations.forecast(jitted.py_func, args).schedule
    if not claims_owners(schedule._program):
        return False
    turned = _effect(_python_runner(backwards(jitted.py_func)), call, None)
    if flaw := difference(expected.outcome, turned.outcome, 0):
        raise Broken("apart", f"run backwards, {flaw}, in the call with {call}")
    return True


def _timed(
    case: Case, cabin: Cabin, events: Counter[str], work: Callable[..., Any], *args: Any
) -> Any:
    lines = case.specimen.source.splitlines()
    statements = sum("=" in line and "for " not in line for line in lines)
    cabin.begin(case, statements)
    start = time.process_time()
    try:
        return work(*args)
    finally:
        if time.process_time() - start > allowance(statements):
            events["programs that took longer than the manual says"] += 1
        cabin.begin(case)


def _optimized(path: Path, fp: FpMode, events: Counter[str]) -> tuple[str, list[Region]]:
    """The file as `opt` writes it, and the regions that have become blocks."""
    try:
        # A call with unknown effects parts the region, and may leave none of it. So may OpenMP.
        text = path.read_text()
        kernels = read_file(path, splits="nudge_" in text or "pragma omp" in text).kernels
    except SourceError as error:
        raise Broken("runs", f"the compiler takes it, and we do not: {error.message}") from None
    made = [(region_of(kernel), optimize(kernel, fp=fp)) for kernel in kernels]
    if all(region.obstacle for region, _ in made):
        events["programs that opt left as they were"] += 1
    changes = [(region, schedule._program, str(schedule.log)) for region, schedule in made]
    if not changes:
        return text, []
    blocks = [region for region, program, _ in changes if not stays_as_written(region, program)]
    return rewrite(changes, fp).decode(), blocks


def _prove(regions: list[Region], text: str, fp: FpMode, events: Counter[str]) -> bool:
    """Whether `opt --prove` proves all of it."""
    outcomes = prove_blocks(regions, text.encode(), fp)
    for each in outcomes:
        events[f"blocks that opt --prove {'left unproven' if each.obstacle else 'proved'}"] += 1
    return bool(outcomes) and not any(each.obstacle for each in outcomes)


def _python_runner(function: Callable[..., Any]) -> _Runner:
    return lambda call, arrays: function(*arrays, *call.sizes)


def _c_runner(text: str, fp: FpMode, *flags: str) -> _Runner:
    function = ctypes.CDLL(str(cache.build(text, fp, flags))).f
    function.restype = None
    return lambda call, arrays: function(call.pitch, *(a.ctypes for a in arrays), *call.sizes)


def _effect(run: _Runner, call: Invocation, trace: list[Any] | None) -> _Effect:
    watched = WatchedArrays(call.placements, call.values)
    returned, error = None, None
    try:
        with np.errstate(all="ignore"), catch_warnings(action="ignore", category=FallbackWarning):
            returned = run(call, list(watched.arrays.values()))
    except _REFUSALS as raised:
        error = raised
    parts = () if returned is None else returned if isinstance(returned, tuple) else (returned,)
    results = {f"result {number}": np.asarray(part) for number, part in enumerate(parts)}
    outcome = Outcome(watched.arrays | results, ("its arguments",) * watched.changed_between())
    described = [_described(each, watched.memory) for each in results.values()]
    return _Effect(
        outcome,
        watched.written(),
        described,
        error,
        None if trace is None else repr((trace, error)),
    )


def _described(result: NDArray[Any], memory: NDArray[Any]) -> str:
    axes = zip(result.strides, result.shape, strict=True)
    strides = [stride for stride, extent in axes if extent > 1 and result.size]
    if np.may_share_memory(result, memory):
        return f"a view at byte {result.ctypes.data - memory.ctypes.data} with strides {strides}"
    return f"a new {result.dtype.name} with strides {strides}"


def _compare(call: Invocation, expected: _Effect, actual: _Effect) -> None:
    def broken(promise: str, flaw: str) -> Broken:
        return Broken(promise, f"{flaw}, in the call with {call}")

    if expected.trace != actual.trace:
        raise broken("result", f"CPython's statements see {actual.trace}, not {expected.trace}")
    if expected.trace and (expected.error or CAUGHT in expected.trace):
        # Machine code may have stored more, and then taken that back.
        if flaw := difference(expected.outcome, actual.outcome, 0):
            raise broken("raises", flaw)
        return
    if expected.error:
        if not isinstance(actual.error, (type(expected.error), SourceError)):
            ours = repr(actual.error) if actual.error else "nothing"
            raise broken("raises", f"the source raises {expected.error!r}, and ours {ours}")
        return
    if actual.error:
        raise broken("runs", f"the source runs, and ours raises {actual.error!r}")
    tolerance = _LONG_SUM_TOLERANCE * (SAMPLES in call.values)
    if APPROXIMATE in call.values:
        tolerance = _ROUNDINGS * float(np.finfo(call.values[APPROXIMATE].dtype).eps)
    if flaw := difference(expected.outcome, actual.outcome, tolerance):
        raise broken("result", flaw)
    if expected.results != actual.results:
        raise broken("result", f"it returns {actual.results}, not {expected.results}")
    if flaw := extra_store(call.placements, expected.written, actual.written):
        raise broken("stores", flaw)
