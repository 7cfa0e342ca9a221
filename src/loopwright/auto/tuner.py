"""The tuner: it times the rules' candidates at the user's sizes, and keeps the fastest."""

import operator
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

from loopwright.auto import records
from loopwright.auto.trial import Fault, Score, Trial, cores, run_trial
from loopwright.frontend.c.kernel import CKernel, region_of
from loopwright.frontend.kernel import Kernel, program_of
from loopwright.ir.errors import NotApplicable, bindings
from loopwright.schedule.schedule import Schedule
from loopwright.testing.bench import sizing_for
from loopwright.testing.difftest import Original
from loopwright.testing.interpreter import Machine
from loopwright.testing.sizes import Sizing

# A gain that is smaller than this is as likely to be noise.
_MARGIN = 1.03


def tune(
    candidates: Callable[[], Iterable[Schedule]],
    first: Schedule,
    *,
    sizes: Mapping[str, int] | None = None,
    seconds: float = 60,
    executor: Executor | None = None,
    builtin: bool = False,
) -> Schedule:
    """The fastest of `first` and the candidates, as far as `seconds` or Ctrl-C let the search go.

    Sizes that are left out are chosen. A stored record answers in place of a search, unless its own
    search was cut short sooner than this one would be. `builtin` says whose rules are at work.
    """
    if not seconds >= 0:
        raise NotApplicable(f"`seconds` is the time to tune for, and cannot be {seconds}")
    reference = Original(first.kernel)
    sizing = sizing_for(reference, _wanted(first.kernel, reference.size_names, sizes))
    named = reference.named(sizing)
    setting = f"tuned for {bindings(named)}" if named else "tuned"
    earlier = []
    if found := records.find(first, named, builtin=builtin):
        record, schedule = found
        if record.complete or record.seconds >= seconds:
            return _noted(schedule, first.notes, f"{setting} earlier: {_gain(record.speedup)}")
        earlier.append(_noted(schedule, first.notes))

    search = _Search(first, sizing, seconds)
    with suppress(KeyboardInterrupt):
        search.run(chain(earlier, candidates()), executor)
    # A search that measured nothing has nothing to tell later ones.
    if search.machine is not None:
        path = records.path_for(first, named, search.machine, builtin=builtin)
        try:
            records.store(path, search.record(), first._program.name, named)
        except OSError as error:
            warnings.warn(f"the tuning record cannot be kept: {error}", stacklevel=4)
    return _noted(search.best, search.best.notes, *search.notes(setting))


def sizes_of(kernel: Kernel, args: Sequence[Any]) -> dict[str, int]:
    """The sizes of a call, in the form that `tune` takes. Raises NotApplicable if it would."""
    call = Machine(program_of(kernel), args)
    scalars = {name: cell[()] for name, cell in call.memory.items() if not cell.shape}
    known = scalars | call.sizes
    reference = Original(kernel)
    sizes = {name: int(known[name]) for name in reference.size_names if name in known}
    return reference.named(sizing_for(reference, sizes))


def _wanted(kernel: Kernel, names: list[str], sizes: Mapping[str, int] | None) -> dict[str, int]:
    if sizes is None and isinstance(kernel, CKernel):
        return {name: value for name, value in region_of(kernel).defaults.items() if name in names}
    return {name: operator.index(value) for name, value in (sizes or {}).items()}


class _Search:
    """At any moment, `best` is the untuned schedule or one that has been timed and tested."""

    def __init__(self, first: Schedule, sizing: Sizing, seconds: float) -> None:
        self._first, self._sizing, self._seconds = first, sizing, seconds
        self._start = time.monotonic()
        self._speedup, self._timed, self._complete = 1.0, 0, False
        self._faults: list[str] = []
        self.best = first
        # Where the timings were taken, once there are any.
        self.machine: str | None = None

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._start

    def run(self, candidates: Iterable[Schedule], executor: Executor | None) -> None:
        running: dict[Future[Score | Fault], Schedule] = {}
        try:
            with self._progress_bar() as show:
                for candidate in self._in_time(iter(candidates)):
                    trial = Trial.of(self._first, candidate, self._sizing, self._to_beat)
                    if executor is None:
                        self._enter(candidate, run_trial(trial))
                    else:
                        running[executor.submit(run_trial, trial)] = candidate
                        self._collect(running, 0)
                    show()
                while running:
                    self._collect(running, 0.5)
                    show()
        finally:
            self._complete &= not running
            for future in running:
                future.cancel()

    def record(self) -> records.Record:
        return records.Record(str(self.best.log), self._speedup, self._elapsed, self._complete)

    def notes(self, setting: str) -> Iterator[str]:
        ending = "" if self._complete else ", and others were left"
        count = f"{self._timed} candidate{' was' if self._timed == 1 else 's were'} timed"
        yield f"{setting}: {_gain(self._speedup)}; {count} in {self._elapsed:.0f} s{ending}"
        yield from (f"a candidate was dropped: {reason}" for reason in dict.fromkeys(self._faults))

    @property
    def _to_beat(self) -> float:
        # This never falls, so a trial that wins when it ends has tested its candidate.
        return max(self._speedup, _MARGIN)

    def _in_time(self, candidates: Iterator[Schedule]) -> Iterator[Schedule]:
        seen = {self._first.log}
        while self._elapsed < self._seconds:
            with cores(alone=False):
                candidate = next(candidates, None)
            if candidate is None:
                self._complete = True
                return
            if candidate.log not in seen:
                seen.add(candidate.log)
                yield candidate

    def _collect(self, running: dict[Future[Score | Fault], Schedule], timeout: float) -> None:
        for future in wait(running, timeout, FIRST_COMPLETED).done:
            self._enter(running[future], future.result())
            del running[future]
        if self._elapsed > self._seconds:
            # Those that have started are left to finish, and waited for.
            for future in [future for future in running if future.cancel()]:
                self._complete = False
                del running[future]

    def _enter(self, candidate: Schedule, outcome: Score | Fault) -> None:
        if isinstance(outcome, Fault):
            self._faults.append(outcome.reason)
            if outcome.wrong:
                message = f"a checked schedule failed its test, which is a bug: {outcome.reason}"
                warnings.warn(f"{message}\n{candidate.log}", stacklevel=1)
            return
        self._timed += 1
        self.machine = self.machine or outcome.machine
        if outcome.speedup > self._to_beat:
            self.best, self._speedup, self.machine = candidate, outcome.speedup, outcome.machine

    @contextmanager
    def _progress_bar(self) -> Iterator[Callable[[], None]]:
        console, title = Console(stderr=True), f"tuning {self._first._program.name}"
        columns = *Progress.get_default_columns()[:2], TimeElapsedColumn()
        shown = console.is_terminal or console.is_jupyter
        with Progress(*columns, console=console, transient=True, disable=not shown) as bar:
            task = bar.add_task(title, total=self._seconds)
            yield lambda: bar.update(
                task,
                completed=self._elapsed,
                description=f"{title}: {self._timed} timed, best {self._speedup:.2f}x",
            )


def _gain(speedup: float) -> str:
    return f"{speedup:.2f} times as fast" if speedup > 1 else "the rules' first choice stands"


def _noted(schedule: Schedule, notes: tuple[str, ...], *more: str) -> Schedule:
    noted = schedule.fork()
    noted._notes = (*notes, *more)
    return noted
