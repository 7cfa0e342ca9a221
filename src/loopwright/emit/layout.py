"""Long lines of C, broken where they bind most loosely."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from loopwright.emit.text import LINE_LENGTH

_HANG = " " * 4
_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\S)+""")
_LITERAL = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_SUBSCRIPT = re.compile(r"(?<=\])(?=\[)")
# From the loosest on. A line may end with one of the first three, and begin with one of the others.
_OPERATORS = (
    *(";", ",", "= += -= *= /= &= |= ^="),
    *("? :", "||", "&&", "| ^ &", "< <= > >= == !=", "<< >>", "+ -", "* / %"),
)
_LEVEL = {symbol: level for level, row in enumerate(_OPERATORS) for symbol in row.split()}
_ASSIGNMENT, _ELSEWHERE = _LEVEL["="], 1000


class _Word(NamedTuple):
    """`cost` ranks a break before it: first by the brackets round it, and then by the operator."""

    text: str
    cost: tuple[int, int]
    gap: str = " "


def wrapped(lines: Iterable[str], width: int = LINE_LENGTH) -> list[str]:
    """The last line of a macro that has several is kept whole, as the others are."""
    pairs = pairwise(["", *lines])
    broken = ([line] if before.endswith("\\") else _rows(line, width) for before, line in pairs)
    return [row for rows in broken for row in rows]


def _rows(line: str, width: int) -> list[str]:
    code = line.lstrip()
    margin = line[: len(line) - len(code)]
    # What has lines or a comment of its own is the user's text.
    if len(line) <= width or "\n" in code or "//" in code:
        return [line]
    if code.startswith("/*") and code.find("*/") == len(code) - len("*/"):
        return textwrap.wrap(line, width, subsequent_indent=f"{margin}   ", break_long_words=False)
    if code.startswith(("#define", "#if", "* ")) or code.endswith("\\"):
        return [line]
    ending, rows = " \\" * code.startswith("#"), [margin]
    _fill(rows, _words(code), margin + _HANG, width - len(ending))
    return [*(row + ending for row in rows[:-1]), rows[-1]]


def _words(code: str) -> list[_Word]:
    words, depth, is_directive = list[_Word](), 0, code.startswith("#")
    # A macro that quotes its operand would see a new space.
    is_quoted = "_SAME(" in code
    for before, text in pairwise(["", *_WORD.findall(code)]):
        after = _LEVEL.get(before[-1:] if before.endswith((";", ",")) else before, _ELSEWHERE)
        level = after if after <= _ASSIGNMENT else _LEVEL.get(text, _ELSEWHERE)
        if is_directive and not depth:
            level = 0
        # A loop's variable is not left alone before its bound.
        is_test = level == _LEVEL["<"] and bool(words) and words[-1].cost[1] == _LEVEL[";"]
        is_break = level != _ELSEWHERE and _LEVEL.get(text) != _ASSIGNMENT and not is_test
        cost, gap = (depth, level) if is_break else (_ELSEWHERE, _ELSEWHERE + depth), " "
        for part in [text] if is_quoted or _LITERAL.search(text) else _SUBSCRIPT.split(text):
            words.append(_Word(part, cost, gap))
            bare = _LITERAL.sub("", part)
            depth += sum(map(bare.count, "([")) - sum(map(bare.count, ")]"))
            cost, gap = (depth, len(_OPERATORS)), ""
    return words


def _fill(rows: list[str], words: Sequence[_Word], hang: str, width: int) -> None:
    """Adds the words to the last row, and to new ones that begin with `hang`."""
    if len(longer := _extended(rows[-1], words)) <= width or len(words) == 1:
        rows[-1] = longer
        return
    least = min(word.cost for word in words[1:])
    cuts = [0, *(at for at in range(1, len(words)) if words[at].cost == least), len(words)]
    was_broken = False
    for start, stop in pairwise(cuts):
        piece, inner = words[start:stop], hang
        is_apart = was_broken and least[1] < _ASSIGNMENT and len(piece) > 2
        if is_apart or (start and len(_extended(rows[-1], piece)) > width):
            # A value that takes several rows anyway may as well start beside its target.
            is_long = len(_extended(hang, piece)) > width
            if not (is_long and least[1] == _ASSIGNMENT and len(rows[-1]) < width // 2):
                rows.append(hang)
                inner += _HANG
        count = len(rows)
        _fill(rows, piece, inner, width)
        was_broken = len(rows) > count


def _extended(row: str, words: Sequence[_Word]) -> str:
    text = "".join(word.gap + word.text for word in words)
    return row + (text if row.strip() else text.lstrip())
