"""A C file with its regions replaced, and the helpers that they use once at its top."""

import os
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from loopwright.emit.dialect import EmbeddedDialect
from loopwright.emit.header import INCLUDE, shared_paragraphs
from loopwright.emit.layout import wrapped
from loopwright.emit.names import identifiers, prefixes
from loopwright.emit.region_block import replacement
from loopwright.emit.text import LINE_LENGTH, spaced
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.program import Program
from loopwright.ir.region import HELPERS, HELPERS_BEGIN, HELPERS_END, TITLED, Region
from loopwright.ir.tree import Loop
from loopwright.ir.types import FpMode

# A region, its scheduled program, and a comment that says how that was made.
Scheduled: TypeAlias = tuple[Region, Program, str]

_NUMBERS = 9999
_NEWLINE = re.compile(r"\r\n|\r|\n")
# A licence, and whatever else the file opens with. A comment that leads into code stays with it.
_BLANK = r"[ \t]*(?:\r\n|\r|\n)"
_LINE_END = re.compile(_BLANK)
_COMMENT = r"[ \t]*(?:/\*(?:[^*]|\*(?!/))*\*/|//[^\r\n\\]*)"
_HEADING = re.compile(rf"\ufeff?(?:(?:{_BLANK})*(?:{_COMMENT}{_BLANK})+(?={_BLANK}|[ \t]*#))*")


class Edit(NamedTuple):
    """The file's text from `start` to `stop` becomes `text`."""

    start: int
    stop: int
    text: str


def stays_as_written(region: Region, program: Program) -> bool:
    """Whether no call would run new loops."""
    first = next(iter(program.versions), None)
    return region.obstacle is not None or bool(first and first.is_source and first.when.is_always)


def changed_nests(region: Region, program: Program) -> dict[Place, bool]:
    """For each outermost loop of the source, whether some call would run it in another way."""
    source = region.program

    def is_kept(loop: Loop, variant: Program) -> bool:
        names = (leaf.statement for leaf in loop.leaves)
        is_same = (variant.statement[each] == source.statement[each] for each in names)
        return loop in variant.body and all(is_same)

    variants = () if stays_as_written(region, program) else program.variants
    return {
        each.place: not all(is_kept(each, variant) for variant in variants)
        for each in source.body
        if isinstance(each, Loop) and each.place
    }


def rewrite(
    regions: Sequence[Scheduled],
    fp: FpMode = "strict",
    number: int | None = None,
    header: str | None = None,
) -> bytes:
    """The names of its helpers hold the `number`. A `.h` file, which may be included beside
    another, has one of its own by default. With a `header`, it includes that for them."""
    place = regions[0][1].place
    if number is None:
        own = zlib.crc32(os.fsencode(Path(place.file).name)) % _NUMBERS + 1
        number = own if place.file.endswith(".h") else 0
    text = _applied(regions[0][0].text, edits(regions, fp, number, header))
    return text.encode(errors="surrogateescape")


def edits(
    regions: Sequence[Scheduled], fp: FpMode = "strict", number: int = 0, header: str | None = None
) -> list[Edit]:
    """In the file's order. Each is whole lines, or starts and ends between two tokens."""
    text = regions[0][0].text
    newline = found[0] if (found := _NEWLINE.search(text)) else "\n"
    changed = [each for each in regions if not stays_as_written(*each[:2])]
    # The block of an earlier run gives way to the original in it.
    undone = [
        Edit(region.start, region.stop, region.original.rstrip() + newline)
        for region, program, _ in regions
        if stays_as_written(region, program) and TITLED.search(text, region.start, region.stop)
    ]
    if not changed and not undone:
        return []
    gaps = (Edit(region.start, region.stop, "") for region, *_ in changed)
    rest = _applied(text, sorted([*undone, *gaps]))
    earlier = HELPERS.search(text)
    # The blocks of an earlier run that stay need their helpers still.
    kept = _NEWLINE.split(earlier[1])[:-1] if earlier and TITLED.search(rest) else []
    if kept and changed:
        _require_same_place(kept, header, regions[0][1].place)
    kept = kept or [f'#include "{header}"'] * bool(header and changed)
    for prefix in prefixes((name for each, *_ in changed for name in each.reserved), number):
        dialect = EmbeddedDialect(prefix, may_fuse=fp != "strict")
        dialect.labels |= identifiers(rest)
        blocks = [_block(*each, dialect, fp, newline) for each in changed]
        shared = shared_paragraphs(prefix) if header else []
        own = [rows for rows in map(wrapped, dialect.paragraphs()) if rows not in shared]
        if (helpers := _joined(kept, own, shared)) is not None:
            break
    section = newline.join([HELPERS_BEGIN, *helpers, HELPERS_END, ""]) if helpers else ""
    heading = _HEADING.match(text)
    assert heading is not None
    start, stop = earlier.span() if earlier else (heading.end(), heading.end())
    section += newline * bool(section and not _NEWLINE.match(text, stop))
    return sorted([Edit(start, stop, section), *undone, *blocks])


def _applied(text: str, changes: Sequence[Edit]) -> str:
    for start, stop, new in reversed(changes):
        text = text[:start] + new + text[stop:]
    return text


def _require_same_place(kept: list[str], header: str | None, place: Place) -> None:
    earlier = found[1] if (found := INCLUDE.match(kept[0])) else None
    if earlier != header:
        where = f'"{earlier}": pass that as --header' if earlier else "it: leave out --header"
        raise SourceError(f"its other blocks have their helpers in {where}", Place(place.file))


def _joined(
    kept: list[str], paragraphs: list[list[str]], shared: list[list[str]]
) -> list[str] | None:
    """None if another release of Loopwright has given one of the names to something else."""
    earlier = "\n".join(kept)
    known, new = identifiers(earlier), list[list[str]]()
    seen = identifiers("\n".join(spaced(shared)))
    for rows in paragraphs:
        text = "\n".join(rows)
        own = {name for name in identifiers(text) - seen if re.match(r"(?i)lw\d*_", name)}
        seen |= own
        if text not in earlier:
            if own & known:
                return None
            new.append(rows)
    return spaced(filter(None, [kept, *new]))


def _block(
    region: Region,
    program: Program,
    comment: str,
    dialect: EmbeddedDialect,
    fp: FpMode,
    newline: str,
) -> Edit:
    """As deep as the region's first line of code."""
    text, original = region.text, region.original
    line_start = max(text.rfind(each, 0, region.start) for each in "\r\n") + 1
    # Where a directive comes first, the region starts at the end of the line before.
    ending = _LINE_END.match(text, region.start) if region.start > line_start else None
    first = ending.end() if ending else line_start
    margin = re.search(r"^[ \t]*(?=[^\s#])", text[first : region.stop], re.MULTILINE)
    indent = margin[0] if margin else ""
    # A function's statements are replaced from the first one's first letter, and pragmas by lines.
    is_inline = region.start > line_start and not ending
    original = original.removeprefix(ending[0]) if ending else original
    kept = indent * is_inline + re.sub(r"(\r\n|\r|\n)[ \t]*\Z", "", original)
    width, rows = LINE_LENGTH - len(indent.expandtabs()), []
    opening, closing = region.around
    own = replacement(region, program, dialect, comment, fp)
    for line in (*opening, *(each and "    " * bool(opening) + each for each in own), *closing):
        rows += [kept] if line is None else [(indent + e).rstrip() for e in wrapped([line], width)]
    block = newline.join(rows) + newline * text.endswith(("\r", "\n"), 0, region.stop)
    return Edit(
        region.start, region.stop, block.lstrip() if is_inline else newline * bool(ending) + block
    )
