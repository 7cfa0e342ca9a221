"""Runs a job in a process of its own, so that its caller outlives a crash or a hang in C."""

import faulthandler
import os
import pickle
import resource
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, NoReturn, TypeVar

from loopwright.ir.errors import LoopwrightError
from loopwright.ir.process import run_command

_T = TypeVar("_T")

_ENTRY = "import sys; from loopwright.testing.apart import serve; serve(sys.argv[1])"
_MOST_PRINTED = 2000
_TIMERS = (signal.SIGPROF, signal.SIGALRM)
_FAULTS = (
    signal.SIGSEGV,
    signal.SIGBUS,
    signal.SIGFPE,
    signal.SIGILL,
    signal.SIGTRAP,
    signal.SIGABRT,
)


class Death(Exception):
    """The process ended without a result. `printed` is its standard error."""

    def __init__(self, status: int, printed: str) -> None:
        super().__init__(status, printed)
        self.status, self.printed = status, printed

    @property
    def timed_out(self) -> bool:
        """A job limits itself with a timer. Its signal is not handled, so it acts inside C too."""
        return -self.status in _TIMERS

    @property
    def crashed(self) -> bool:
        """It brought about its own end: it was not killed, and did not run out of threads."""
        starved = "libgomp: " in self.printed or "OMP: Error" in self.printed
        return (self.status >= 0 or -self.status in _FAULTS) and not starved

    @property
    def how(self) -> str:
        return str(signal.strsignal(-self.status)) if self.status < 0 else f"status {self.status}"

    def __str__(self) -> str:
        return f"the process died ({self.how})"


def run_apart(job: Callable[[], _T], settings: Mapping[str, str] = {}) -> _T:
    """The result of `job`, or its LoopwrightError. Both must pickle, and so must `job`."""
    with tempfile.TemporaryDirectory(prefix="loopwright-job-") as name:
        Path(name, "job").write_bytes(pickle.dumps(job))
        command = [sys.executable, "-P", "-X", "faulthandler", "-c", _ENTRY, name]
        done = run_command(command, env={**os.environ, **settings})
        if done.returncode == -signal.SIGINT:
            raise KeyboardInterrupt
        if done.returncode:
            raise Death(done.returncode, done.stderr.decode(errors="replace").strip())
        result: _T | LoopwrightError = pickle.loads(Path(name, "result").read_bytes())
    if isinstance(result, LoopwrightError):
        raise result
    return result


def run_forked(job: Callable[[], _T], seconds: float = 0) -> _T:
    """Like `run_apart`, in a copy of this process: it starts at once, and `job` need not pickle.

    The job is ended after `seconds`, unless that is 0. multiprocessing would not do, since it lets
    no worker of a pool have a child.
    """
    reader, writer = os.pipe()
    with open(reader, "rb") as answers, tempfile.TemporaryFile() as printed:
        with open(writer, "wb") as sink:
            if not (child := os.fork()):
                _serve_forked(job, seconds, reader, sink, printed)
        status, answer = 0, []
        try:
            with suppress(EOFError, pickle.UnpicklingError):
                answer.append(pickle.load(answers))
        except BaseException:
            os.kill(child, signal.SIGKILL)
            raise
        finally:
            # Where SIGCHLD is ignored, there is no status to be had.
            with suppress(ChildProcessError):
                status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if not answer:
            printed.seek(0)
            raise Death(status, printed.read(_MOST_PRINTED).decode(errors="replace").strip())
    result: _T | BaseException = answer[0]
    if isinstance(result, BaseException):
        raise result
    return result


def _serve_forked(
    job: Callable[[], object], seconds: float, reader: int, sink: IO[bytes], printed: IO[bytes]
) -> NoReturn:
    try:
        try:
            os.close(reader)
            os.dup2(printed.fileno(), 1)
            os.dup2(printed.fileno(), 2)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            _let_timers_kill()
            signal.setitimer(signal.ITIMER_REAL, seconds)
            result = job()
            signal.setitimer(signal.ITIMER_REAL, 0)
        except (LoopwrightError, KeyboardInterrupt) as error:
            result = error
        except BaseException:
            result = RuntimeError(f"in a child process:\n{traceback.format_exc()}")
        pickle.dump(result, sink, pickle.HIGHEST_PROTOCOL)
        sink.flush()
    finally:
        os._exit(0)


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
