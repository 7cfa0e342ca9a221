"""Shared libraries in this process, and the threads that run them."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from loopwright.codegen.dialect import Dialect
from loopwright.codegen.function import Parameter, Strided, parameters
from loopwright.ir.errors import CompileError
from loopwright.ir.program import Program

_THREADS: ContextVar[int | None] = ContextVar("threads", default=None)
_OMP_PAUSE_SOFT = 1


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
        import cffi

        self.ffi = cffi.FFI()
        self.ffi.cdef("".join(_prototype(name, program, strides) for name, program in kernels))
        try:
            # OpenMP's threads outlive a call, and so must the code that they are in.
            self.symbols: Any = self.ffi.dlopen(path, os.RTLD_NOW | os.RTLD_NODELETE * threaded)
        except OSError as error:
            raise CompileError(f"the compiled kernel cannot be loaded: {error}") from None
        self.runtime = _runtime(path) if threaded else None

    def run(self, function: Callable[..., int], arguments: Sequence[Any]) -> int:
        """The status of one of its kernels."""
        if (count := _THREADS.get()) is None or (runtime := self.runtime) is None:
            return function(*arguments)
        before = runtime.omp_get_max_threads()
        runtime.omp_set_num_threads(count)
        try:
            return function(*arguments)
        finally:
            runtime.omp_set_num_threads(before)


_RUNTIMES: dict[int, Any] = {}


def _runtime(path: str) -> Any:
    """The OpenMP runtime that a library uses. gcc's and clang's can share a process."""
    import ctypes

    library = ctypes.CDLL(path)
    # The compiler may have found the parallel loops dead, and linked no runtime.
    if not hasattr(library, "omp_set_num_threads"):
        return None
    address = ctypes.cast(library.omp_set_num_threads, ctypes.c_void_p).value or 0
    return _RUNTIMES.setdefault(address, library)


def _dismiss_threads() -> None:
    # In a forked child, libgomp would wait for ever on threads that only the parent has.
    for runtime in list(_RUNTIMES.values()):
        if not hasattr(runtime, "__kmpc_fork_call"):
            runtime.omp_pause_resource_all(_OMP_PAUSE_SOFT)


os.register_at_fork(before=_dismiss_threads)


def _prototype(name: str, program: Program, strides: Strided) -> str:
    def c_type(parameter: Parameter) -> str:
        return Dialect("").type(parameter.dtype) if parameter.passed == "value" else "void *"

    return f"int {name}({', '.join(map(c_type, parameters(program, strides))) or 'void'});"
