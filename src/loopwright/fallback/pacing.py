"""Whether to cross into machine code this time, going by what earlier times took.

A run that is plainly long always crosses. For the others, CPython is timed now and then too.
"""

import functools
import itertools
import math
import time
from collections.abc import Iterator

# In seconds: a usual crossing, and a run of CPython's that even a declined one would slow down.
_TOLL = 3e-6
_TINY = 20e-6
_CLEARLY = 4
_CROSSINGS_TIMED, _RUNS_TIMED = 4, 2
_FIRST_WAIT = 64
# A declined crossing may cost this share of the time.
_WASTE = 0.02
_FREE_DECLINES = 2
# While CPython is timed in a `while`, it gets so many more iterations.
_HEAD_START = 256
_WATCHED = 64


def every(period: int) -> Iterator[bool]:
    return itertools.cycle(_round(period))


@functools.cache
def _round(period: int) -> tuple[bool, ...]:
    return (*[False] * (period - 1), True)


class Pacer:
    """The function asks `allows` only from a size of `floor` on, or at one of the `ticks`. After it
    has run the statements itself it calls `stop`, if this `is_timed`.

    Threads may share one. That spoils some timings, and nothing else.
    """

    def __init__(self, floor: int, period: int, *, is_resumable: bool = False) -> None:
        """One that `is_resumable` asks as each iteration begins, with their number as the size."""
        self._is_resumable = is_resumable
        self.floor, self.ticks, self.is_timed = floor, every(period), False
        # Runs that go to CPython before the next is considered; crossings before the next is timed.
        self._rest = self._trust = 0
        self._wait = _FIRST_WAIT
        self._crossings: list[float] = []
        self._runs: list[float] = []
        # What has been found says nothing of a run that is much larger than this.
        self._largest = 0
        self._declines, self._wasted = 0, 0.0
        self._toll = _TOLL
        self._began, self._size, self._usual_floor = 0.0, 0, floor
        # The time that declined runs have taken in CPython.
        self.declined_seconds = 0.0
        self.has_lost = False
        self.wake()

    def wake(self) -> None:
        """Counting the iterations of a `while` slows a short one down. So that is only done at
        the ticks, which become rare once many runs in a row have not crossed."""
        if self._is_resumable:
            self.ticks = itertools.chain(itertools.repeat(True, _WATCHED), every(_WATCHED))

    def allows(self, size: int) -> bool:
        if self.is_timed:
            # That run has raised, or is a `while` that has turned out long.
            self.floor, self.is_timed = self._usual_floor, False
            self._crossings.clear()
        if size >= self.floor and size > 2 * self._largest:
            return True
        if self._rest > 0:
            self._rest -= 1
            return False
        if size < self.floor or len(self._crossings) >= _CROSSINGS_TIMED:
            self._start(size, 0.0)
            return False
        return True

    def succeeded(self, size: int, seconds: float, *, is_doubtful: bool) -> None:
        self._declines = 0
        self.wake()
        if not is_doubtful:
            self._crossings.clear()
        elif self._trust > 0:
            self._trust -= 1
        else:
            self._largest = max(size, self._largest if self._crossings else 0)
            self._crossings.append(seconds)

    def declined(self, size: int, seconds: float) -> None:
        self._declines, self._largest = self._declines + 1, size
        self._start(size, seconds)

    def _start(self, size: int, wasted: float) -> None:
        if not self.is_timed:
            self._usual_floor = self.floor
        self._size, self._wasted, self.is_timed = size, wasted, True
        if self._is_resumable:
            self.floor = max(self.floor, 2 * size + _HEAD_START)
        self._began = time.perf_counter()

    def stop(self) -> None:
        seconds = time.perf_counter() - self._began
        self.floor, self.is_timed = self._usual_floor, False
        if self._wasted:
            self._after_decline(seconds)
            return
        runs, toll = [*self._runs, seconds], min(self._crossings, default=self._toll)
        self._runs = runs if len(runs) < _RUNS_TIMED else []
        if self._size < self.floor:
            if not self._runs and min(runs) > _CLEARLY * toll:
                self.floor = self._size
        elif not self._runs or seconds > _CLEARLY**2 * toll:
            self._judge(min(runs), toll)

    def _judge(self, seconds: float, toll: float) -> None:
        self._crossings, self._runs, self.has_lost = [], [], toll >= seconds
        if toll < seconds:
            self._trust = self._wait = self._wait * _CLEARLY**2
        elif seconds < _TINY:
            self.floor, self._toll = 2 * self._size + 1, toll
        else:
            self._rest = self._wait = self._wait * _CLEARLY

    def _after_decline(self, seconds: float) -> None:
        self.declined_seconds += seconds
        if self._declines <= _FREE_DECLINES:
            return
        if seconds < _TINY:
            self.floor = 2 * self._size + 1
        else:
            self._rest = min(
                math.floor(self._wasted / _WASTE / seconds), 2 ** min(self._declines, 20)
            )
