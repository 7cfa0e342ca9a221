"""What the preprocessor makes of a source.

We work on that and not on the source, so `__LINE__`, `#ifdef _OPENMP` and all other macros have
been settled by the user's own flags before we add any.
"""

import codecs
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from loopwright.dropin.command import Command
from loopwright.dropin.tools import output_of

_MARKER = r'# (\d+) "((?:\\.|[^"\\])*)"(.*)'
_DEFINITION = r"#define (\w+)(.*)"
STRING = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""


class Origin(NamedTuple):
    """Where a line comes from. The name of the `file` has C's escapes."""

    file: str
    line: int
    is_system: bool = False

    @property
    def path(self) -> str:
        return os.fsdecode(codecs.escape_decode(os.fsencode(self.file))[0])


class Line(NamedTuple):
    text: str
    origin: Origin


class Listing(NamedTuple):
    """The preprocessor's output, with its line markers and the definitions of macros."""

    text: str

    @staticmethod
    def of(command: Command, source: str) -> "Listing":
        text = output_of([*command.alone(source), "-E", "-dD"], "preprocess it")
        return Listing(text.decode(errors="surrogateescape"))

    @property
    def main(self) -> Origin:
        found = re.match(_MARKER, self.text)
        return Origin(found[2] if found else "", 1)

    def lines(self) -> Iterator[Line]:
        """Those of code and pragmas."""
        file, number, is_system = "", 0, False
        for text in self.text.split("\n"):
            if text.startswith("# ") and (marker := re.match(_MARKER, text)):
                file, number, is_system = marker[2], int(marker[1]) - 1, "3" in marker[3]
            elif text.strip() and not text.startswith(("#define ", "#undef ")):
                yield Line(text, Origin(file, number, is_system))
            number += 1

    def files(self) -> list[str]:
        """The source and its headers."""
        names = dict.fromkeys(name for _, name, _ in re.findall(f"(?m)^{_MARKER}", self.text))
        return list(filter(os.path.isfile, (Origin(name, 1).path for name in names)))

    def macros(self) -> dict[str, str]:
        """The last definition of each."""
        return {name: body.strip() for name, body in re.findall(f"(?m)^{_DEFINITION}", self.text)}

    def own_code(self) -> str:
        """What is not from a system header, without its strings."""
        parts = re.split(f"\n{_MARKER}", self.text)
        own = (
            text for flags, text in zip(parts[3::4], parts[4::4], strict=True) if "3" not in flags
        )
        return re.sub(STRING, '""', re.sub(r"\n#(?:define|undef) .*", "", "".join(own)))

    def has_loops(self) -> bool:
        """The `do { } while (0)` of a macro is none."""
        return bool(re.search(r"\b(?:for|while)\s*\((?!\s*0\s*\))", self.own_code()))


def marked(main: Origin, lines: Iterable[Line]) -> str:
    """Text from which a compiler takes these origins for its debugging information."""
    rows, expected = [f'# 1 "{main.file}"'], None
    for text, origin in lines:
        if origin != expected:
            rows.append(f'# {origin.line} "{origin.file}"{" 3" * origin.is_system}')
        rows.append(text)
        expected = origin._replace(line=origin.line + 1)
    return "\n".join([*rows, ""])
