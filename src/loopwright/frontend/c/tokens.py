"""C's tokens, in the user's file and in the preprocessor's output."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from loopwright.ir.errors import Place, SourceError
from loopwright.ir.frozen import cached_property

MOST_BYTES = 16 * 2**20
OPENMP = "#pragma omp "
CHANGES = ("=", "++", "--", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=")
# These attributes make code mean something other than what it says.
CHANGING = re.compile(r"_*(vector_size|ext_vector_type|mode|alias|weak|weakref|cleanup|omp)_*")

_LETTER = r"(?:[\w$]|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8})"
TOKEN = re.compile(
    r"""(?:u8|[uUL])?(?:"(?:\\.|[^"\\\r\n])*"|'(?:\\.|[^'\\\r\n])*')"""
    r"|\.?\d(?:[eEpP][+-]|[\w.]|'\w(?!'\W))*"
    rf"|{_LETTER}+"
    r"|\.\.\.|<<=|>>=|->|\+\+|--|<<|>>|&&|\|\||##|[-+*/%&|^<>=!]=|\S"
)
NEWLINE = re.compile(r"\r\n|\r|\n")
_BLANK = rf"\\[ \t]*(?:{NEWLINE.pattern})|/\*(?s:.*?)\*/|//(?:\\(?:\r\n|(?s:.))|[^\r\n])*|\ufeff"
_LEXEME = re.compile(rf"(?P<blank>{_BLANK})|(?P<newline>{NEWLINE.pattern})|{TOKEN.pattern}")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class Token(NamedTuple):
    """A token after preprocessing. A whole `#pragma` line is one."""

    text: str
    file: str
    line: int
    # How often its line has the same text before it.
    repeat: int = 0
    # What the user typed, if that is another spelling.
    typed: str = ""


class Word(NamedTuple):
    """A token as the user typed it."""

    text: str
    offset: int


class Directive(NamedTuple):
    """A preprocessor line, from its `#` to just after its line break."""

    words: tuple[str, ...]
    start: int
    stop: int

    @property
    def name(self) -> str:
        return self.words[0] if self.words else ""


def is_name(text: str) -> bool:
    return text.replace("$", "_").isidentifier()


def names_in(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(is_name, texts)))


def texts(tokens: Iterable[Token]) -> list[str]:
    return [token.text for token in tokens]


def words_of(text: str) -> list[str]:
    """The words of C in a token. Only an OpenMP directive has several."""
    return TOKEN.findall(text.removeprefix(OPENMP)) if text.startswith(OPENMP) else [text]


def spell(tokens: Iterable[Token]) -> str:
    return " ".join(f"\n{text}\n" if text.startswith("#") else text for text in texts(tokens))


def after(tokens: Sequence[Token] | Sequence[Word], at: int) -> int:
    """The position after the token at `at`, or after its partner if it opens a bracket."""
    opener = tokens[at].text
    if opener not in _CLOSERS:
        return at + 1
    depth = 0
    for position in range(at, len(tokens)):
        text = tokens[position].text
        depth += (text == opener) - (text == _CLOSERS[opener])
        if not depth:
            return position + 1
    return len(tokens)


def outermost(tokens: Sequence[Token], start: int, stop: int) -> Iterator[int]:
    """The positions in a range, but for those inside its brackets."""
    while start < stop:
        yield start
        start = after(tokens, start)


def pieces(tokens: Sequence[Token], start: int, stop: int, separator: str) -> list[range]:
    """A range, cut at each separator outside brackets."""
    cuts = [at for at in outermost(tokens, start, stop) if tokens[at].text == separator]
    parts = map(range, [start, *(cut + 1 for cut in cuts)], [*cuts, stop])
    return [part for part in parts if part]


class SourceFile:
    """A file. Its `saved` text encodes back to the very same bytes, and `text` is what is read."""

    def __init__(self, name: str, text: str | None = None) -> None:
        self.name = name
        self.saved = self.text = _contents(name) if text is None else text
        self.words, self.directives = _lex(self.text)
        first = int(self.text.startswith("\ufeff"))
        self._starts = [first, *(found.end() for found in NEWLINE.finditer(self.text))]

    def hide(self, spans: Iterable[tuple[int, int]]) -> None:
        """Blank out parts of the text. Everything else stays at its offset and line."""
        text = self.text
        for start, stop in spans:
            text = text[:start] + re.sub(r"[^\r\n]", " ", text[start:stop]) + text[stop:]
        if text != self.text:
            self.text, (self.words, self.directives) = text, _lex(text)

    def line_of(self, offset: int) -> int:
        return max(1, bisect_right(self._starts, offset))

    def line_start(self, line: int) -> int:
        return self._starts[line - 1] if line <= len(self._starts) else len(self.text)

    def place(self, offset: int) -> Place:
        line = self.line_of(offset)
        return Place(self.name, line, offset - self.line_start(line) + 1)

    @cached_property
    def lines(self) -> dict[int, dict[str, list[Word]]]:
        """Each line's words, by their text."""
        found: dict[int, dict[str, list[Word]]] = defaultdict(dict)
        for word in self.words:
            found[self.line_of(word.offset)].setdefault(word.text, []).append(word)
        return dict(found)

    def words_between(self, start: int, stop: int) -> list[Word]:
        first, last = (
            bisect_right(self.words, at - 1, key=lambda word: word.offset) for at in (start, stop)
        )
        return self.words[first:last]

    def directives_between(self, start: int, stop: int) -> list[Directive]:
        return [each for each in self.directives if start <= each.start < stop]


def _contents(name: str) -> str:
    try:
        with Path(name).open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise SourceError(f"cannot read the file: {error.strerror}", Place(name)) from None
    if len(content) > MOST_BYTES:
        raise SourceError(f"the file is over the limit of {MOST_BYTES >> 20} MB", Place(name))
    if b"\0" in content:
        message = "the file has NUL bytes, as UTF-16 does, which compilers cannot read"
        raise SourceError(f"{message}: save it as UTF-8", Place(name, 1, 1))
    return content.decode(errors="surrogateescape")


def _lex(text: str) -> tuple[list[Word], list[Directive]]:
    words: list[Word] = []
    directives: list[Directive] = []
    line: list[Word] = []
    for found in _LEXEME.finditer(text + "\n\n"):
        if found.lastgroup is None:
            line.append(Word(found.group(), found.start()))
        elif found.lastgroup == "newline" and line:
            if line[0].text == "#":
                rest = tuple(word.text for word in line[1:])
                directives.append(Directive(rest, line[0].offset, min(found.end(), len(text))))
            else:
                words += line
            line = []
    return words, directives
