"""A source as the C front end sees it, and which of its functions may gain."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from loopwright.dropin.command import Command, Role
from loopwright.dropin.listing import Line, Listing, Origin
from loopwright.dropin.local_fp import with_own_rules
from loopwright.dropin.settings import Settings
from loopwright.dropin.sketch import Sketcher
from loopwright.dropin.tools import Untouched
from loopwright.frontend.c.declarations import Declaration, Scanner
from loopwright.frontend.c.preprocess import preprocess
from loopwright.ir.errors import Place

# It ends each line that the front end gets, and so tells the user's lines from added ones.
TAG = re.compile(r"/\*@(\d+)\*/")
# The only predefined macros whose names a program may take for its own.
UNRESERVED = ("linux", "unix")
_PRAGMA = re.compile(r"\s*#\s*pragma\s+(omp|acc|scop|endscop)\b(.*)")
_SIMD = re.compile(r"\s*(simd|declare\s+(simd|reduction))\b")


class Function(NamedTuple):
    """One of the user's that has loops."""

    declaration: Declaration
    place: Place
    # The work of its best loop, as a sketch has it. It is 0 if none can gain.
    promise: float


class Survey:
    """The front end reads `lines`, from a file in `scratch`."""

    def __init__(
        self, command: Command, listing: Listing, settings: Settings, scratch: Path
    ) -> None:
        self.settings, self.main = settings, listing.main
        # What is put before the first line is then not said to come from some header.
        self.lines = [Line("struct loopwright_start;", self.main), *_awake(listing, settings)]
        text = "".join(f"{line.text} /*@{n}*/\n" for n, line in enumerate(self.lines))
        (path := scratch / "source.c").write_bytes(text.encode(errors="surrogateescape"))
        flags = [*command.words(Role.CODE), *(f"-U{each}" for each in UNRESERVED), "-w"]
        # The front end runs it in another folder.
        programs = (os.path.abspath(each) if os.sep in each else each for each in command.compiler)
        self.compiler = [*programs, *flags]
        self.unit = preprocess(str(path), (), (), self.compiler)
        self.scanner = Scanner(self.unit.tokens)
        ruled = with_own_rules(self.scanner, is_clang="__clang__" in settings.macros)
        self.sketcher = Sketcher(self.scanner, () if settings.fp == "strict" else ruled)
        reached = self.sketcher.reached(is_program=command.makes_whole_program)
        own = [e for e in self.scanner.functions if e.name in reached and not self._is_systems(e)]
        # How many the compiler has to compile.
        self.tokens = sum(len(each.body or ()) for each in own)
        self.functions = [
            Function(each, self._place_of(each), self.sketcher.promise(each.body, each))
            for each in own
            if each.body and self.sketcher.loops(each.body)
        ]

    def _is_systems(self, function: Declaration) -> bool:
        return self._origin(self.unit.tokens[function.declarator.start].line).is_system

    def _place_of(self, function: Declaration) -> Place:
        """That of its definition, and not of a prototype."""
        return self.place(Place("", self.unit.tokens[function.declarator.start].line))

    def _origin(self, line: int) -> Origin:
        return self.lines[min(max(line, 1), len(self.lines)) - 1].origin

    def place(self, place: Place) -> Place:
        """In the user's files."""
        origin = self._origin(place.line)
        return Place(origin.path, origin.line)

    def retold(self, message: str) -> str:
        """With the lines of the user's files."""
        return re.sub(r"(?<=\bline )\d+", lambda n: str(self._origin(int(n[0])).line), message)


def _awake(listing: Listing, settings: Settings) -> Iterator[Line]:
    """Without the pragmas that the compiler ignores, which our `-fopenmp` would wake."""
    for line in listing.lines():
        pragma = _PRAGMA.match(line.text)
        if pragma is None or (pragma[1] == "omp" and settings.has_openmp):
            yield line
        elif pragma[1] == "omp" and settings.has_simd:
            if _SIMD.match(pragma[2]):
                yield line
            elif re.search(r"\b(simd|scan|loop)\b", pragma[2]):
                raise Untouched(f"`-fopenmp-simd` wakes only a part of `{line.text.strip()}`")
