"""Reading the files that a command names, and writing the one that it makes."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from uuid import uuid4

import safer
import typer

from loopwright.dropin import database
from loopwright.frontend.c.kernel import read_file
from loopwright.frontend.files import C_SUFFIXES, file_kernels
from loopwright.frontend.kernel import Kernel, program_of
from loopwright.ir.compiler import compiler_command
from loopwright.ir.errors import Place, SourceError

if TYPE_CHECKING:
    from loopwright.report.story import Story
    from loopwright.schedule.script import Line


class FileSpec(NamedTuple):
    """What `FILE:function:LINE` names. Each part after the file may be left out."""

    path: Path
    function: str | None
    line: int | None

    @staticmethod
    def of(file: str) -> "FileSpec":
        found = re.fullmatch(r"(.*?)(?::([^\W\d]\w*))?(?::([0-9]{1,9}))?", file, re.DOTALL)
        assert found is not None
        return FileSpec(Path(found[1]), found[2], int(found[3]) if found[3] else None)


def kernels_in(
    file: str,
    include: list[str] | None,
    define: list[str] | None,
    *,
    as_one: bool = False,
    may_be_none: bool = False,
    command: Sequence[str] | None = None,
) -> Sequence[Kernel]:
    """`as_one`, a function or marked region is not split if it need not be."""
    path, function, line = FileSpec.of(file)
    options = path, function, include or (), define or ()
    if path.suffix not in C_SUFFIXES:
        if line is not None:
            raise SourceError("only a C file has regions to pick by line", Place(str(path)))
        return file_kernels(*options)
    if as_one and line is None:
        with suppress(SourceError):
            return read_file(*options, splits=False, command=command).kernels
    found = read_file(*options, line=line, command=command)
    kernels = found.kernels if may_be_none else found.required()
    for each in found.left:
        typer.echo(
            f"{each.place}: note: the code round this stays as it is: {each.message}", err=True
        )
    return kernels


def reader_of(
    file: str, listing: Path | None, standard: str | None, *, has_flags: bool
) -> list[str] | None:
    """The command that preprocesses a C file, if it is not the usual one.

    A `compile_commands.json` is looked for only if the user gives no flags of their own.
    """
    path, entry = FileSpec.of(file).path, None
    if path.suffix not in C_SUFFIXES:
        if listing or standard:
            raise SourceError("only a C file takes `-std` or `-p`", Place(str(path)))
        return None
    if listing is not None:
        listing = listing / database.NAME if listing.is_dir() else listing
        if (entry := database.entries(listing).get(path.resolve())) is None:
            raise SourceError(f"it does not list {path}", Place(str(listing)))
    elif not (has_flags or standard) and (listing := database.find(path.parent)):
        # One that nobody named must not stop the command.
        with suppress(SourceError):
            if entry := database.entries(listing).get(path.resolve()):
                typer.echo(f"{path}: note: it is read with its flags in {listing}", err=True)
    if entry is None and standard is None:
        return None
    reader = entry.reader if entry else compiler_command()
    return [*reader, "-fopenmp", *[f"-std={standard}"] * bool(standard)]


def only(kernels: Sequence[Kernel], reason: str) -> Kernel:
    if len(kernels) > 1:
        programs = [program_of(each) for each in kernels]
        names = ", ".join(f"{program.name} (line {program.place.line})" for program in programs)
        message = f"{reason}, and there are {len(kernels)}: {names}. Choose with FILE:"
        message += "function" if len({each.name for each in programs}) == len(programs) else "LINE"
        raise SourceError(message, Place(programs[0].place.file))
    return kernels[0]


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise SourceError(f"cannot read it: {error.strerror}", Place(str(path))) from None


def read_script(path: Path) -> "list[Line]":
    # `prove` does not wait for the steps.
    from loopwright.schedule.script import parse_script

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


def require_own_file(
    path: Path | None, file: str, *others: Path | None, option: str = "--report"
) -> None:
    """What an option names must not replace the source, the script or the output."""
    taken = (os.path.realpath(each) for each in (FileSpec.of(file).path, *others) if each)
    is_device = path is not None and os.path.exists(path) and not os.path.isfile(path)
    if path is not None and not is_device and os.path.realpath(path) in taken:
        raise typer.BadParameter(f"it would replace {path}", param_hint=option)


def included_as(header: Path, file: str, script: Path | None, output: Path | None) -> str:
    """Its name in the output's `#include`. Standard output is taken to lie beside the source."""
    require_own_file(header, file, script, output, option="--header")
    source = FileSpec.of(file).path
    if source.suffix not in C_SUFFIXES:
        raise SourceError("only a C file takes `--header`", Place(str(source)))
    name = os.path.relpath(os.path.realpath(header), os.path.realpath((output or source).parent))
    if not name.isprintable() or re.search(r'["\\]|\?\?', name):
        raise typer.BadParameter(f"C cannot include {name!r}", param_hint="--header")
    return name


def write_header(path: Path, content: bytes) -> None:
    """Other files may rely on one that exists, so that is never changed."""
    if not os.path.exists(path):
        write(path, content)
    elif not path.is_file() or read_bytes(path).splitlines() != content.splitlines():
        message = "it does not have this output's helpers: delete it, or name another header"
        raise SourceError(message, Place(str(path)))


def write_report(path: Path, stories: "Sequence[Story]") -> None:
    from loopwright.report.page import page

    # A C file may hold bytes that are not UTF-8.
    write(path, page(stories).encode(errors="replace"))
