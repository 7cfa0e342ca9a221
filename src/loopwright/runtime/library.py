"""Shared libraries in this process, and the threads that run them."""

import contextlib
import ctypes
import os
import weakref
from _ctypes import dlclose
from collections.abc import Iterator
from typing import Any

from loopwright.emit.directives import LOCK
from loopwright.emit.entries import ADMIT, CALL
from loopwright.emit.polls import HOOKS
from loopwright.ir.cores import team_sizes, unpinned
from loopwright.ir.errors import CompileError
from loopwright.ir.process import NO_FORK, default_modes
from loopwright.runtime.bridge import THREADS, KernelRecord, bridge

_OMP_PAUSE_SOFT = 1


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    """Kernels called in this context use `count` threads."""
    token = THREADS.set(count)
    try:
        yield
    finally:
        THREADS.reset(token)


class SharedLibrary:
    def __init__(self, path: str, *, threaded: bool) -> None:
        host = bridge().library
        # As it loads, a library may set flush-to-zero, and its runtime may bind us to one core.
        with NO_FORK, default_modes(), unpinned():
            try:
                self._symbols = ctypes.CDLL(path, os.RTLD_NOW)
            except OSError as error:
                raise CompileError(f"the compiled kernel cannot be loaded: {error}") from None
            self._runtime = _runtime(path, self._symbols) if threaded else None
        if not threaded:
            # OpenMP's threads outlive a call, and so must the code that they are in.
            weakref.finalize(self, dlclose, self._symbols._handle).atexit = False
        self._polls = hasattr(self._symbols, HOOKS[0])
        for hook in HOOKS if self._polls else ():
            ctypes.c_void_p.in_dll(self._symbols, hook).value = _address(host, hook)

    def kernel(self, name: str) -> KernelRecord:
        """The function of that name, with the entries that `emit/entries.py` writes for it."""
        entries = (_address(self._symbols, name + suffix) for suffix in (CALL, ADMIT))
        record = KernelRecord(*entries, polls=self._polls)
        record.library = self
        if self._runtime is not None:
            record.get_threads = _address(self._runtime, "omp_get_max_threads")
            record.set_threads = _address(self._runtime, "omp_set_num_threads")
            record.offered, record.right = team_sizes()
        return record


def _address(library: ctypes.CDLL, name: str) -> int | None:
    return ctypes.cast(library[name], ctypes.c_void_p).value if hasattr(library, name) else None


_RUNTIMES: dict[int | None, Any] = {}
# Where gcc and clang keep the lock of a library's reductions, and its bytes. They start as zeros.
_LOCK_SYMBOLS = {f".gomp_critical_user_{LOCK}": 4, f".gomp_critical_user_{LOCK}.var": 32}
_LOCKS: dict[str, Any] = {}


def _runtime(path: str, library: ctypes.CDLL) -> Any:
    """The OpenMP runtime that a library uses. gcc's and clang's can share a process."""
    # The compiler may have found the parallel loops dead, and linked no runtime.
    if not hasattr(library, "omp_set_num_threads"):
        return None
    for name, size in _LOCK_SYMBOLS.items():
        with contextlib.suppress(ValueError):
            _LOCKS[path] = (ctypes.c_char * size).in_dll(library, name)
    return _RUNTIMES.setdefault(_address(library, "omp_set_num_threads"), library)


def _dismiss_threads() -> None:
    # In a forked child, libgomp would wait for ever on threads that only the parent has.
    for runtime in list(_RUNTIMES.values()):
        if not hasattr(runtime, "__kmpc_fork_call"):
            runtime.omp_pause_resource_all(_OMP_PAUSE_SOFT)


def _free_locks() -> None:
    # Another thread's call may have been inside a reduction.
    for lock in _LOCKS.values():
        lock.raw = bytes(len(lock))


os.register_at_fork(before=_dismiss_threads, after_in_child=_free_locks)
