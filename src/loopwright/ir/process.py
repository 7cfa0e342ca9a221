"""Living in someone else's process, which may fork at any time and give a thread little stack."""

import contextlib
import contextvars
import ctypes
import functools
import gc
import os
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")

# A fork waits for whoever holds this. It is for short work that takes locks which are not ours,
# such as an import's: the child would find them held for ever. Never ask isl while holding it.
NO_FORK = threading.RLock()
os.register_at_fork(
    before=NO_FORK.acquire, after_in_parent=NO_FORK.release, after_in_child=NO_FORK.release
)

_ENOUGH_STACK = 4 * 2**20
_OWN_STACK = 16 * 2**20
_SIGNAL_SECONDS = 0.1
_OBJECTS_A_COLLECTION = 200_000
_THIS_THREAD = threading.local()
_LIBC = ctypes.CDLL(None)
# FE_DFL_ENV: a symbol on macOS, and this address in glibc and musl.
_DEFAULT_MODES = getattr(_LIBC, "_FE_DFL_ENV", ctypes.c_void_p(-1))


def run_command(
    command: Sequence[str],
    input: bytes = b"",
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """As `subprocess.run`, but a forked child inherits no pipe that it could keep from closing."""
    with NO_FORK:
        given = tempfile.TemporaryFile()  # noqa: SIM115
    with given:
        given.write(input)
        given.seek(0)
        with NO_FORK:
            pipe = subprocess.PIPE
            child = subprocess.Popen(
                command, stdin=given, stdout=pipe, stderr=pipe, cwd=cwd, env=env
            )
    with child:
        try:
            printed = child.communicate()
        except BaseException:
            child.kill()
            raise
    return subprocess.CompletedProcess(command, child.returncode, *printed)


@contextlib.contextmanager
def default_modes() -> Iterator[None]:
    """Round to nearest and keep subnormal numbers, then give this thread its own modes back."""
    # Larger than any system's fenv_t.
    modes = (ctypes.c_uint64 * 32)()
    _LIBC.fegetenv(modes)
    try:
        _LIBC.fesetenv(_DEFAULT_MODES)
        yield
    finally:
        _LIBC.fesetenv(modes)


@contextlib.contextmanager
def _fewer_collections() -> Iterator[None]:
    """Our objects are many and long-lived. Looking for cycles would take a third of the time."""
    usual, *older = gc.get_threshold()
    with contextlib.ExitStack() as stack:
        if 0 < usual < _OBJECTS_A_COLLECTION:
            stack.callback(gc.set_threshold, usual, *older)
            gc.set_threshold(_OBJECTS_A_COLLECTION, *older)
        yield


def deep(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """For work that recurses in C. If the caller's stack is small, a thread of ours does it.

    What it makes outlives the caller's rounding mode, so that must not reach its constants.
    """

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if not hasattr(_THIS_THREAD, "stack"):
            _THIS_THREAD.stack = _stack_bytes()
        with default_modes(), _fewer_collections():
            if _THIS_THREAD.stack >= _ENOUGH_STACK:
                return function(*args, **kwargs)
            return _on_own_stack(functools.partial(function, *args, **kwargs))

    return call


def _stack_bytes() -> int:
    """Of the calling thread, or 0 if the system does not tell."""
    libc, size = _LIBC, ctypes.c_size_t()
    # Larger than any system's pthread_attr_t.
    attributes = (ctypes.c_uint64 * 32)()
    this = ctypes.c_void_p(threading.get_ident())
    if hasattr(libc, "pthread_get_stacksize_np"):
        return int(libc.pthread_get_stacksize_np(this))
    if not libc.pthread_getattr_np(this, attributes):
        libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
        libc.pthread_attr_destroy(attributes)
    return size.value


def _on_own_stack(job: Callable[[], _R]) -> _R:
    outcome: Future[_R] = Future()

    def work() -> None:
        _THIS_THREAD.stack = _OWN_STACK
        try:
            if outcome.set_running_or_notify_cancel():
                outcome.set_result(job())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True)
    try:
        with NO_FORK:
            usual = threading.stack_size(_OWN_STACK)
            try:
                thread.start()
            finally:
                threading.stack_size(usual)
        # A signal that comes just before a wait does not end it.
        while not wait([outcome], _SIGNAL_SECONDS).done:
            pass
    except BaseException as error:
        # Ctrl-C is for the job, which has changes to undo, or a best result so far to give.
        if not outcome.cancel() and not outcome.done():
            target = ctypes.c_ulong(thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(target, ctypes.py_object(KeyboardInterrupt))
            thread.join()
            if isinstance(error, KeyboardInterrupt) and outcome.done():
                return outcome.result()
        raise
    return outcome.result()
