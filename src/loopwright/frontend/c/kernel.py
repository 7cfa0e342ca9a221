"""Kernels that are regions of C files."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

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
    line: int | None = None,
) -> CKernel:
    """The kernel of a file's `#pragma scop` region.

    `function` picks the region in that function, or its body if it has no pragma. `include` and
    `define` are as the compiler's `-I` and `-D`: `define=["N=100", "USE_FLOAT"]`. `line` picks the
    region that holds it, which may be one of the nests between calls with unknown effects.
    """
    found = read_file(path, function, include, define, line=line, splits=line is not None)
    first, *others = found.required()
    if others:
        programs = [region_of(each).program for each in (first, *others)]
        listed = ", ".join(f"line {each.place.line} in `{each.name}`" for each in programs)
        option = "function" if len({each.name for each in programs}) > 1 else "line"
        message = f"there are several regions ({listed}); pick one with `{option}=`"
        raise SourceError(message, programs[1].place)
    return first


class Kernels(NamedTuple):
    """Those of a file, and why other loops that were asked for stay as they are."""

    kernels: tuple[CKernel, ...]
    left: tuple[SourceError, ...]

    def required(self) -> tuple[CKernel, ...]:
        if not self.kernels:
            raise self.left[0]
        return self.kernels


def read_kernels(
    path: _Path,
    *,
    function: str | None = None,
    include: Iterable[_Path] = (),
    define: Iterable[str] = (),
) -> tuple[CKernel, ...]:
    """Every region of a file, or of one of its functions."""
    return read_file(path, function, include, define).required()


@deep
def read_file(
    path: _Path,
    function: str | None = None,
    include: Iterable[_Path] = (),
    define: Iterable[str] = (),
    *,
    line: int | None = None,
    splits: bool = True,
    command: Sequence[str] | None = None,
    kept: Collection[Place] = (),
) -> Kernels:
    """Unless it `splits`, each marked region or named function must be one kernel. If it does, the
    loops at the `kept` places are in none.

    `command` is the compiler with its flags, whose paths are absolute. By default it is `CC`, with
    OpenMP.
    """
    # pycparser is slow to import, and Python kernels do without it.
    with NO_FORK:
        from loopwright.frontend.c.parts import read_selections
        from loopwright.frontend.c.preprocess import preprocess

    name = os.fspath(path)
    listed = [include] if isinstance(include, str | os.PathLike) else include
    folders = [os.fspath(each) for each in listed]
    if isinstance(define, Mapping):
        define = [key if value is None else f"{key}={value}" for key, value in define.items()]
    macros = [define] if isinstance(define, str) else list(define)
    try:
        unit = preprocess(name, folders, macros, command)
        found = read_selections(unit, function, splits=splits, kept=kept)
    except RecursionError:
        raise SourceError("the code is nested too deeply", Place(name, 1)) from None
    for each in found:
        if not splits and each.refusal:
            raise each.refusal
    regions = [region for each in found for region in each.parts]
    if line is None:
        return Kernels(tuple(map(CKernel, regions)), tuple(e for each in found for e in each.left))
    for region in regions:
        if line in _lines(region):
            return Kernels((CKernel(region),), ())
    starts = ", ".join(str(_lines(each).start) for each in regions)
    hint = f"; they start at line{'s' * (len(regions) > 1)} {starts}" if regions else ""
    raise SourceError(f"no region holds this line{hint}", Place(name, line))


def _lines(region: Region) -> range:
    """With the line that its place names, which for a function is that of its name."""
    first, last = (len(region.text[:at].splitlines()) for at in (region.start + 1, region.stop))
    return range(min(first, region.program.place.line), last + 1)
