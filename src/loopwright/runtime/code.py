"""The machine code of a program: one function for each set of strides that calls have passed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from loopwright.emit.function import Strided, emit_unit
from loopwright.ir.process import deep
from loopwright.ir.program import Program
from loopwright.ir.types import FpMode
from loopwright.runtime import blas, cache
from loopwright.runtime.library import Library


class Options(NamedTuple):
    fp: FpMode
    comment: str = ""
    # For the compiler.
    flags: tuple[str, ...] = ()


class Entry(NamedTuple):
    library: Library
    function: Callable[..., int]


@deep
def build(programs: Sequence[Program], options: Options, strides: Strided = ()) -> list[Entry]:
    """Several programs from one run of the compiler, or from the cache."""
    kernels = [(f"loopwright_kernel_{n}", program) for n, program in enumerate(programs)]
    unit = emit_unit(kernels, options.fp, options.comment, strides)
    libraries = blas.wheel_flags() if unit.uses_blas else ()
    path = cache.build(unit.source, options.fp, (*unit.flags, *options.flags, *libraries))
    library = Library(str(path), kernels, threaded="omp parallel" in unit.source, strides=strides)
    return [Entry(library, getattr(library.symbols, name)) for name, _ in kernels]


class Code:
    """Without `options` nothing more can be built, and it takes only contiguous arrays."""

    def __init__(self, options: Options | None, contiguous: Entry | None = None) -> None:
        self.options = options
        self._entries: dict[Strided, Entry] = {(): contiguous} if contiguous else {}

    @classmethod
    def of(cls, library: Library, name: str) -> Code:
        """A function that was not generated from the program, but has its parameters."""
        return cls(None, Entry(library, getattr(library.symbols, name)))

    def entry(self, program: Program, strides: Strided) -> Entry:
        if strides not in self._entries:
            assert self.options is not None
            (self._entries[strides],) = build([program], self.options, strides)
        return self._entries[strides]

    def __reduce__(self) -> tuple[object, ...]:
        return Code, (self.options,)
