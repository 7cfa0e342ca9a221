"""The machine code of a program: one function for each set of strides that calls have passed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from loopwright.emit.function import emit_unit
from loopwright.emit.signature import Strided
from loopwright.ir.process import deep
from loopwright.ir.program import Program
from loopwright.ir.types import FpMode
from loopwright.runtime import blas, cache
from loopwright.runtime.bridge import KernelRecord
from loopwright.runtime.library import SharedLibrary


class BuildOptions(NamedTuple):
    fp: FpMode
    comment: str = ""
    # For the compiler.
    flags: tuple[str, ...] = ()
    # Stands for the program and the options above, if their C may be kept on disk.
    key: str | None = None


@deep
def build(
    programs: Sequence[Program], options: BuildOptions, strides: Strided = ()
) -> list[KernelRecord]:
    """Several programs from one run of the compiler, or from the cache."""
    kernels = [(f"loopwright_kernel_{n}", program) for n, program in enumerate(programs)]
    key = options.key and f"{options.key} {strides}"
    unit = cache.remembered(key, lambda: emit_unit(kernels, options.fp, options.comment, strides))
    libraries = blas.wheel_flags() if unit.uses_blas else ()
    path = cache.build(unit.source, options.fp, (*unit.flags, *options.flags, *libraries))
    library = SharedLibrary(str(path), threaded=unit.has_threads)
    return [library.kernel(name) for name, _ in kernels]


class MachineCode:
    """Without `options` nothing more can be built, and it takes only contiguous arrays."""

    def __init__(
        self, options: BuildOptions | None, contiguous: KernelRecord | None = None
    ) -> None:
        self.options = options
        self._kernels: dict[Strided, KernelRecord] = {(): contiguous} if contiguous else {}

    def kernel(self, program: Program, strides: Strided) -> KernelRecord:
        if strides not in self._kernels:
            assert self.options is not None
            (self._kernels[strides],) = build([program], self.options, strides)
        return self._kernels[strides]

    def __reduce__(self) -> tuple[object, ...]:
        return MachineCode, (self.options,)
