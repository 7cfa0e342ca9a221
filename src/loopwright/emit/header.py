"""The header in which several files may share the helpers of helpers.c.

It has them all, whatever a file uses, so no run of `opt` depends on another.
"""

import re

from loopwright.emit.helpers import paragraphs
from loopwright.emit.layout import wrapped
from loopwright.emit.text import spaced
from loopwright.ir.region import HELPERS

_OPENING = "/* Helpers for the loops that Loopwright generates. */\n#pragma once\n"
_FALLBACK = re.compile(r"if \(!(lw\d*_)ok\) \{")
INCLUDE = re.compile(r'#include "(.*)"')


def shared_paragraphs(prefix: str) -> list[list[str]]:
    distinct = dict.fromkeys(paragraphs().values())
    return [wrapped(each.rows(prefix)) for each in distinct]


def header_for(output: bytes) -> bytes | None:
    """None if it includes none."""
    text = output.decode(errors="replace")
    if not ((section := HELPERS.search(text)) and INCLUDE.match(section[1])):
        return None
    prefixes = sorted({*_FALLBACK.findall(text)})
    rows = spaced(each for prefix in prefixes for each in shared_paragraphs(prefix))
    return "\n".join([_OPENING, *rows, ""]).encode()


def with_header_inlined(output: bytes, header: bytes) -> bytes:
    """What the compiler reads."""
    text, helpers = (each.decode(errors="surrogateescape") for each in (output, header))
    section = HELPERS.search(text)
    line = section and INCLUDE.match(text, section.start(1))
    assert line is not None
    whole = text[: line.start()] + helpers.removeprefix(_OPENING) + text[line.end() :]
    return whole.encode(errors="surrogateescape")
