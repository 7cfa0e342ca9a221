"""Reading the files that a command names, and writing the one that it makes."""

import os
from collections.abc import Sequence
from pathlib import Path
from uuid import uuid4

import safer
import typer

from loopwright.frontend.files import file_kernels
from loopwright.frontend.kernel import Kernel, program_of
from loopwright.ir.errors import Place, SourceError
from loopwright.report.story import Story
from loopwright.schedule.script import Line, parse_script


def path_and_function(file: str) -> tuple[Path, str | None]:
    name, colon, function = file.rpartition(":")
    return (Path(name), function) if colon and function.isidentifier() else (Path(file), None)


def kernels_in(file: str, include: list[str] | None, define: list[str] | None) -> Sequence[Kernel]:
    return file_kernels(*path_and_function(file), include or (), define or ())


def only(kernels: Sequence[Kernel], reason: str) -> Kernel:
    if len(kernels) > 1:
        programs = [program_of(each) for each in kernels]
        names = ", ".join(f"{program.name} (line {program.place.line})" for program in programs)
        message = f"{reason}, and there are {len(kernels)}: {names}. Choose with FILE:function"
        raise SourceError(message, Place(programs[0].place.file))
    return kernels[0]


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise SourceError(f"cannot read it: {error.strerror}", Place(str(path))) from None


def read_script(path: Path) -> list[Line]:
    try:
        return parse_script(read_bytes(path).decode(), str(path))
    except UnicodeDecodeError as error:
        place = Place(str(path), error.object.count(b"\n", 0, error.start) + 1)
        raise SourceError("a script is UTF-8 text, and this is not", place) from None


def write(path: Path, content: bytes, make_parents: bool = False) -> None:
    """Replace the file whole or not at all. A device or a pipe is written to, not replaced."""
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(content)
            return
        # A temporary file that safer names itself is private, whatever the umask.
        draft = Path(os.path.realpath(path)).with_name(f".loopwright-{uuid4().hex}")
        with safer.open(path, "wb", make_parents=make_parents, temp_file=draft) as file:
            file.write(content)
    except OSError as error:
        raise SourceError(f"cannot write it: {error.strerror or error}", Place(str(path))) from None


def require_own_file(report: Path | None, file: str, *others: Path | None) -> None:
    """A report must not replace the source, the script or the output."""
    taken = (os.path.realpath(each) for each in (path_and_function(file)[0], *others) if each)
    is_device = report is not None and os.path.exists(report) and not os.path.isfile(report)
    if report is not None and not is_device and os.path.realpath(report) in taken:
        raise typer.BadParameter(f"it would replace {report}", param_hint="--report")


def write_report(path: Path, stories: Sequence[Story]) -> None:
    from loopwright.report.page import page

    # A C file may hold bytes that are not UTF-8.
    write(path, page(stories).encode(errors="replace"))
