"""Kernels that are regions of C files."""

import os
from collections.abc import Iterable, Mapping

from loopwright.frontend.kernel import Kernel
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.process import NO_FORK, deep
from loopwright.ir.region import Region

_Path = str | os.PathLike[str]


class CKernel(Kernel):
    """A region of a C file."""

    def __init__(self, region: Region) -> None:
        super().__init__(region.program)
        self._region = region
        self._defaults = dict(region.signature.values)


def region_of(kernel: CKernel) -> Region:
    """Where the kernel stands in its file, which is not part of the public interface."""
    return kernel._region


def from_c(
    path: _Path,
    *,
    function: str | None = None,
    include: Iterable[_Path] = (),
    define: Iterable[str] = (),
) -> CKernel:
    """The kernel of a file's `#pragma scop` region.

    `function` picks the region in that function, or its body if it has no pragma. `include` and
    `define` are as the compiler's `-I` and `-D`: `define=["N=100", "USE_FLOAT"]`.
    """
    first, *others = read_kernels(path, function=function, include=include, define=define)
    if others:
        programs = [region_of(each).program for each in (first, *others)]
        listed = ", ".join(f"line {each.place.line} in `{each.name}`" for each in programs)
        hint = "; pick one with `function=`" if len({each.name for each in programs}) > 1 else ""
        raise SourceError(f"there are several regions ({listed}){hint}", programs[1].place)
    return first


@deep
def read_kernels(
    path: _Path,
    *,
    function: str | None = None,
    include: Iterable[_Path] = (),
    define: Iterable[str] = (),
) -> tuple[CKernel, ...]:
    """Every region of a file, or of one of its functions."""
    # pycparser is slow to import, and Python kernels do without it.
    with NO_FORK:
        from loopwright.frontend.c.reader import read_regions

    folders = [include] if isinstance(include, str | os.PathLike) else include
    if isinstance(define, Mapping):
        define = [name if value is None else f"{name}={value}" for name, value in define.items()]
    macros = [define] if isinstance(define, str) else list(define)
    try:
        regions = read_regions(os.fspath(path), function, [os.fspath(f) for f in folders], macros)
    except RecursionError:
        message = "the code is nested too deeply"
        raise SourceError(message, Place(os.fspath(path), 1)) from None
    return tuple(map(CKernel, regions))
