"""`compile_commands.json`: the flags with which a project builds each of its files."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from loopwright.dropin.command import Argument, Command, Role
from loopwright.ir.compiler import compiler_command
from loopwright.ir.errors import Place, SourceError

NAME = "compile_commands.json"
_PATHS = r"(-I|-isystem|-iquote|-idirafter|-include|-imacros)(.+)"

_MEANING = r"-(std=.*|ansi|pthread|m(?!llvm).*|f(no-)?(un)?signed-char|fshort-enums)|--sysroot=.*"


class Entry(NamedTuple):
    """The command's paths are absolute, so it may run in any folder."""

    file: Path
    command: Command

    @property
    def reader(self) -> list[str]:
        """The compiler, with the flags that decide what the file means."""
        code = (each for each in self.command.words(Role.CODE) if re.fullmatch(_MEANING, each))
        return [*self.command.compiler, *code, *self.command.words(Role.PREPROCESSOR)]


def find(start: Path) -> Path | None:
    """That of a folder or of the nearest one above it, there or in its `build`."""
    folders = start.resolve(), *start.resolve().parents
    places = (folder / inner / NAME for folder in folders for inner in ("", "build"))
    return next((each for each in places if each.is_file()), None)


def entries(path: Path) -> dict[Path, Entry]:
    """The first for each C file."""
    try:
        listed = json.loads(path.read_bytes())
    except OSError as error:
        raise SourceError(f"cannot read it: {error.strerror}", Place(str(path))) from None
    except ValueError as error:
        place = Place(str(path), getattr(error, "lineno", 0))
        raise SourceError(f"it is not JSON: {getattr(error, 'msg', error)}", place) from None
    try:
        return {each.file: each for each in reversed([*_entries(listed, path.parent)])}
    except (AttributeError, LookupError, TypeError, ValueError):
        message = (
            "expected a list of objects with `directory`, `file`, and `arguments` or `command`"
        )
        raise SourceError(message, Place(str(path))) from None


def _entries(listed: list[dict[str, str]], home: Path) -> Iterator[Entry]:
    if not isinstance(listed, list):
        raise TypeError
    for each in listed:
        folder = (home / each["directory"]).resolve()
        words = list(each.get("arguments") or shlex.split(each["command"]))
        if "cc" in words[1:4] and words[words.index("cc") - 1].endswith("loopwright"):
            words = words[words.index("cc") + 1 :]
        command = Command.of(words, str(folder))
        if command.sources:
            flags = (_absolute(argument, folder) for argument in command.arguments)
            # Reading a project runs none of its programs.
            flags = (f for f in flags if not f.words[0].startswith(("-B", "-specs", "--specs")))
            file = (folder / each["file"]).resolve()
            yield Entry(file, Command(_compiler(command.compiler[-1]), tuple(flags)))


def _compiler(named: str) -> tuple[str, ...]:
    """The one of that name on the PATH, if it is a gcc or a clang."""
    name = os.path.basename(named)
    found = re.fullmatch(r"([\w.-]+-)?(gcc|clang|cc)(-[\d.]+)?", name) and shutil.which(name)
    return (found,) if found else compiler_command()[:1]


def _absolute(argument: Argument, folder: Path) -> Argument:
    found = re.fullmatch(_PATHS, "".join(argument.words), re.S)
    if argument.role is not Role.PREPROCESSOR or not found or not (folder / found[2]).exists():
        return argument
    return argument._replace(words=(found[1], str(folder / found[2])))
