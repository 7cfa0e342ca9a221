"""One candidate timed against the untuned schedule, in a process of its own on any machine."""

import fcntl
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn

from loopwright.auto import records
from loopwright.frontend.c.kernel import CKernel
from loopwright.frontend.kernel import Kernel, program_of
from loopwright.ir.cores import THREADS, thread_setting, unpinned, usable_cores
from loopwright.ir.errors import LoopwrightError, Mismatch, NotApplicable
from loopwright.ir.intrinsics import INTRINSICS, Intrinsic, register
from loopwright.ir.program import Program
from loopwright.ir.target import Target
from loopwright.ir.types import FpMode
from loopwright.runtime import cache
from loopwright.runtime.loader import load
from loopwright.schedule.schedule import Schedule
from loopwright.testing.apart import Death, run_apart
from loopwright.testing.bench import Workload
from loopwright.testing.difftest import Original, difftest
from loopwright.testing.sizes import Sizing

_RACE_SECONDS = 0.3
# For compiling, for the untuned schedule's first run, and for the differential test.
_PATIENCE_SECONDS = 120
# A candidate is given up once it takes this many times as long as the untuned one, and a little.
_SLOWEST = 10
_LITTLE_SECONDS = 2


@dataclass(frozen=True)
class Trial:
    """It pickles, and needs none of the user's modules. Beyond `to_beat`, a speed-up wins."""

    kernel: Kernel
    intrinsics: tuple[Intrinsic, ...]
    fp: FpMode
    sizing: Sizing
    untuned: Program
    candidate: Program
    to_beat: float
    # The tuner's OMP_NUM_THREADS. A pool's workers have their own, which is usually 1.
    threads: str | None

    @staticmethod
    def of(first: Schedule, candidate: Schedule, sizing: Sizing, to_beat: float) -> "Trial":
        kernel = first.kernel
        portable = kernel if isinstance(kernel, CKernel) else Kernel(program_of(kernel))
        intrinsics = tuple(
            replace(each, reference=_left_behind, python=())
            for each in INTRINSICS.values()
            if each.signature is not None
        )
        programs = first._program, candidate._program
        return Trial(portable, intrinsics, first.fp, sizing, *programs, to_beat, thread_setting())


@dataclass(frozen=True)
class Score:
    """A candidate's speed-up over the untuned schedule, and where that was measured."""

    speedup: float
    machine: str


@dataclass(frozen=True)
class Fault:
    """Why a candidate is out. It is `wrong` if its results differed."""

    reason: str
    wrong: bool = False


def run_trial(trial: Trial) -> Score | Fault:
    threads = trial.threads or str(usable_cores())
    settings = {THREADS: threads, "OPENBLAS_NUM_THREADS": threads}
    try:
        with unpinned():
            return run_apart(partial(_measure, trial), settings)
    except Death as death:
        return Fault("it took too long" if death.timed_out else str(death))
    except LoopwrightError as error:
        return Fault(error.message.splitlines()[0], isinstance(error, Mismatch))


@contextmanager
def cores(*, alone: bool) -> Iterator[None]:
    """Tuners and trials on one machine prepare side by side, but each takes its timings `alone`."""
    with ExitStack() as held:
        with _lock("gate", fcntl.LOCK_EX):
            # Whoever waits here holds the gate, so that a stream of sharers cannot starve it.
            held.enter_context(_lock("cores", fcntl.LOCK_EX if alone else fcntl.LOCK_SH))
        yield


@contextmanager
def _lock(name: str, mode: int) -> Iterator[None]:
    folder = cache.directory()
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        file = (folder / f"{name}-{socket.gethostname()}.lock").open("w")
    except OSError as error:
        raise cache.unwritable(error) from None
    with file:
        try:
            fcntl.flock(file, mode)
            yield
        finally:
            # Closing would not do: a forked child shares the lock for as long as it lives.
            fcntl.flock(file, fcntl.LOCK_UN)


def _measure(trial: Trial) -> Score:
    for entry in trial.intrinsics:
        register(entry)
    with cores(alone=False), _at_most(_PATIENCE_SECONDS):
        untuned, candidate = (load(each, trial.fp) for each in (trial.untuned, trial.candidate))
        start = time.perf_counter()
        # At these sizes the original may be a hundred times slower than the untuned schedule.
        workload = Workload(Original(trial.kernel, standard=untuned), trial.sizing, trial.fp)
        limit = _SLOWEST * (time.perf_counter() - start) + _LITTLE_SECONDS
    with cores(alone=False), _at_most(limit):
        workload.check(candidate)
    with cores(alone=True), _at_most(_PATIENCE_SECONDS + 2 * limit):
        before, after = workload.race(untuned, candidate, seconds=_RACE_SECONDS)
    if before / after > trial.to_beat:
        with cores(alone=False), _at_most(_PATIENCE_SECONDS):
            # The interpreter would need the Python side of the user's intrinsics.
            standard = load(program_of(trial.kernel), "strict") if trial.intrinsics else None
            difftest(trial.kernel, trial.candidate, trial.fp, standard, brief=True)
    return Score(before / after, records.machine_with(trial.threads, Target.host()))


@contextmanager
def _at_most(seconds: float) -> Iterator[None]:
    signal.setitimer(signal.ITIMER_REAL, seconds)
    yield
    signal.setitimer(signal.ITIMER_REAL, 0)


def _left_behind(*operands: object) -> NoReturn:
    raise NotApplicable("a size that depends on a user's intrinsic cannot be tuned for")
