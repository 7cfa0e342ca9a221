"""Runs a job in a process of its own, so that its caller outlives a crash or a hang in C."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from loopwright.ir.errors import LoopwrightError

_T = TypeVar("_T")

_ENTRY = "import sys; from loopwright.testing.apart import serve; serve(sys.argv[1])"
_TIMERS = (signal.SIGPROF, signal.SIGALRM)


class Death(Exception):
    """The process ended without a result. `printed` is its standard error."""

    def __init__(self, status: int, printed: str) -> None:
        super().__init__(status, printed)
        self.status, self.printed = status, printed

    @property
    def timed_out(self) -> bool:
        """A job limits itself with a timer. Its signal is not handled, so it acts inside C too."""
        return -self.status in _TIMERS

    def __str__(self) -> str:
        how = signal.strsignal(-self.status) if self.status < 0 else f"status {self.status}"
        return f"the process died ({how})"


def run_apart(job: Callable[[], _T], settings: Mapping[str, str] = {}) -> _T:
    """The result of `job`, or its LoopwrightError. Both must pickle, and so must `job`."""
    with tempfile.TemporaryDirectory(prefix="loopwright-job-") as name:
        Path(name, "job").write_bytes(pickle.dumps(job))
        done = subprocess.run(
            [sys.executable, "-P", "-X", "faulthandler", "-c", _ENTRY, name],
            env={**os.environ, **settings},
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode == -signal.SIGINT:
            raise KeyboardInterrupt
        if done.returncode:
            raise Death(done.returncode, done.stderr.strip())
        result: _T | LoopwrightError = pickle.loads(Path(name, "result").read_bytes())
    if isinstance(result, LoopwrightError):
        raise result
    return result


def serve(name: str) -> None:
    # The compiler is not to run under a sanitizer that was preloaded for the job.
    os.environ.pop("LD_PRELOAD", None)
    _let_timers_kill()
    try:
        result = pickle.loads(Path(name, "job").read_bytes())()
    except LoopwrightError as error:
        result = error
    Path(name, "result").write_bytes(pickle.dumps(result))


def _let_timers_kill() -> None:
    """Whoever started us may have had their signals ignored, handled or blocked."""
    for each in _TIMERS:
        signal.signal(each, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _TIMERS)
