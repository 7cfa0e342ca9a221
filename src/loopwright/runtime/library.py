"""Shared libraries in this process, and the threads that run them."""

import contextlib
import ctypes
import os
import signal
import threading

# The `signal` module wraps it in a conversion that costs more than a whole call.
from _signal import getsignal  # type: ignore[import-not-found]
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from loopwright.emit.dialect import Dialect
from loopwright.emit.directives import LOCK
from loopwright.emit.function import Parameter, Strided, parameters
from loopwright.ir.cores import team_sizes, unpinned
from loopwright.ir.errors import CompileError
from loopwright.ir.process import NO_FORK, default_modes
from loopwright.ir.program import Program

_THREADS: ContextVar[int | None] = ContextVar("threads", default=None)
_OMP_PAUSE_SOFT = 1
_SIGINT, _SIGTERM, _SIGALRM = map(int, (signal.SIGINT, signal.SIGTERM, signal.SIGALRM))


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    """Kernels called in this context use `count` threads."""
    token = _THREADS.set(count)
    try:
        yield
    finally:
        _THREADS.reset(token)


class Library:
    def __init__(
        self,
        path: str,
        kernels: list[tuple[str, Program]],
        *,
        threaded: bool,
        strides: Strided = (),
    ) -> None:
        # cffi has locks of its own. As it loads, a library may set flush-to-zero, and its runtime
        # may bind us to one core.
        with NO_FORK, default_modes(), unpinned():
            import cffi

            self.ffi = cffi.FFI()
            self.ffi.cdef("".join(_prototype(name, program, strides) for name, program in kernels))
            self.ffi.cdef("int loopwright_listen(int, int); int loopwright_finish(void);")
            try:
                # OpenMP's threads outlive a call, and so must the code that they are in.
                mode = os.RTLD_NOW | os.RTLD_NODELETE * threaded
                self.symbols: Any = self.ffi.dlopen(path, mode)
            except OSError as error:
                raise CompileError(f"the compiled kernel cannot be loaded: {error}") from None
            for name, _ in kernels:
                getattr(self.symbols, name)
            self._listen = self._holding_the_gil("loopwright_listen", ctypes.c_int, ctypes.c_int)
            self._finish = self._holding_the_gil("loopwright_finish")
            self.runtime = _runtime(path) if threaded else None
        self._team_sizes = team_sizes() if self.runtime else {}

    def _holding_the_gil(self, name: str, *parameters: Any) -> Any:
        """A function of signals.c, which may raise. A library of brief kernels has none."""
        if not hasattr(self.symbols, name):
            return None
        address = int(self.ffi.cast("uintptr_t", self.ffi.addressof(self.symbols, name)))
        return ctypes.PYFUNCTYPE(ctypes.c_int, *parameters)(address)

    def run(self, function: Callable[..., int], arguments: Sequence[Any]) -> int:
        """The status of one of its kernels. Raises what a signal's handler raises meanwhile."""
        count = _THREADS.get()
        if (runtime := self.runtime) is None or not (count or self._team_sizes):
            return self._heeding(function, arguments) if self._listen else function(*arguments)
        before = runtime.omp_get_max_threads()
        try:
            runtime.omp_set_num_threads(count or self._team_sizes.get(before, before))
            return self._heeding(function, arguments) if self._listen else function(*arguments)
        finally:
            runtime.omp_set_num_threads(before)

    def _heeding(self, function: Callable[..., int], arguments: Sequence[Any]) -> int:
        if threading.current_thread() is not threading.main_thread():
            return function(*arguments)
        try:
            others = callable(getsignal(_SIGTERM)) or callable(getsignal(_SIGALRM))
            self._listen(getsignal(_SIGINT) is signal.default_int_handler, others)
            status = function(*arguments)
        finally:
            stopped = self._finish()
        # The work is not done, so the call must not return, whoever took the signal.
        if stopped:
            raise KeyboardInterrupt
        return status


_RUNTIMES: dict[int, Any] = {}
# Where gcc and clang keep the lock of a library's reductions, and its bytes. They start as zeros.
_LOCK_SYMBOLS = {f".gomp_critical_user_{LOCK}": 4, f".gomp_critical_user_{LOCK}.var": 32}
_LOCKS: dict[str, Any] = {}


def _runtime(path: str) -> Any:
    """The OpenMP runtime that a library uses. gcc's and clang's can share a process."""
    library = ctypes.CDLL(path)
    # The compiler may have found the parallel loops dead, and linked no runtime.
    if not hasattr(library, "omp_set_num_threads"):
        return None
    for name, size in _LOCK_SYMBOLS.items():
        with contextlib.suppress(ValueError):
            _LOCKS[path] = (ctypes.c_char * size).in_dll(library, name)
    address = ctypes.cast(library.omp_set_num_threads, ctypes.c_void_p).value or 0
    return _RUNTIMES.setdefault(address, library)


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


def _prototype(name: str, program: Program, strides: Strided) -> str:
    def c_type(parameter: Parameter) -> str:
        return Dialect("").type(parameter.dtype) if parameter.passed == "value" else "void *"

    return f"int {name}({', '.join(map(c_type, parameters(program, strides))) or 'void'});"
