"""The blocks that Loopwright has written into a file, each of which still holds its original."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

from loopwright.frontend.c.declarations import ARITHMETIC
from loopwright.frontend.c.tokens import SourceFile, after
from loopwright.ir.region import HELPERS, TITLED

_OPENING = re.compile(rf"\{{\s*/\*(?:\s*\*)? {TITLED.pattern}")
_FALLBACK = re.compile(r"if \( ! (lw\d*_)ok \) \{")


@dataclass(frozen=True)
class Generated:
    """Offsets in the file: of all that was written, and of the user's own lines in it."""

    start: int
    stop: int
    code: tuple[int, int]

    @property
    def additions(self) -> list[tuple[int, int]]:
        return [(self.start, self.code[0]), (self.code[1], self.stop)]


def generated_blocks(source: SourceFile) -> Iterator[Generated]:
    """One that has been edited out of shape is not among them, and is read like any other code."""
    words = source.words
    for found in _OPENING.finditer(source.text):
        opening = bisect_left(words, found.start(), key=lambda word: word.offset)
        is_code = opening < len(words) and words[opening].offset == found.start()
        if is_code and (block := _block(source, opening)):
            yield block


def helper_sections(source: SourceFile) -> Iterator[tuple[int, int]]:
    """Where the definitions are that those blocks share."""
    return (found.span() for found in HELPERS.finditer(source.text))


def _block(source: SourceFile, opening: int) -> Generated | None:
    words, end = source.words, after(source.words, opening)
    texts = [word.text for word in words]
    at = inner = opening + 1
    while at < end - 1:
        inner, at = at, after(words, at)
    if not (fallback := _FALLBACK.fullmatch(" ".join(texts[inner - 5 : inner + 1]))):
        return None
    # A variable that later code uses is set at the end of the block, by way of one before it.
    first, last, final = opening, end - 2, end - 1
    while texts[last - 4].startswith(f"{fallback[1]}out_"):
        # The first releases declared the variable itself there, and set it through a pointer.
        is_pointer = texts[last - 5] == "*"
        first, last = first - 4, last - 4 - is_pointer
        while texts[first - 1] in ARITHMETIC:
            first -= 1
        if not is_pointer and ";" in texts[final + 1 :]:
            final = texts.index(";", final + 1)
    start, head, tail = (words[at].offset for at in (first, inner, last))
    line = source.line_start(source.line_of(start))
    code = source.line_start(source.line_of(head) + 1), source.line_start(source.line_of(tail))
    if len(source.words_between(*code)) != last - inner - 1:
        return None
    is_inline = bool(source.text[line:start].strip())
    if is_inline and source.text.startswith(
        indent := _indent(source, words[end - 1].offset), code[0]
    ):
        code = code[0] + len(indent), code[1]
    return Generated(start if is_inline else line, words[final].offset + 1, code)


def _indent(source: SourceFile, offset: int) -> str:
    return source.text[source.line_start(source.line_of(offset)) : offset]
