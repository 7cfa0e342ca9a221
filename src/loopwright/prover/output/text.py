"""What can be told from the text of an output, before it is read as C."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest

from loopwright.emit.dialect import Dialect, EmbeddedDialect
from loopwright.emit.helpers import paragraphs, prefixed
from loopwright.emit.names import identifiers
from loopwright.emit.text import Text
from loopwright.emit.values import Values
from loopwright.frontend.c.generated import generated_blocks, helper_sections
from loopwright.frontend.c.tokens import TOKEN, SourceFile, Token, texts
from loopwright.ir.errors import UnprovenSchedule
from loopwright.ir.intrinsics import INTRINSICS, OWN
from loopwright.ir.types import DTYPES, DType

_PREFIX = re.compile(r"\b(lw\d*_)", re.IGNORECASE)
_FORMULA = re.compile(r"\b((lw\d*_)(\w+)_([iuf]\d+)) \(")
_LINE_END = r"(?:\r\n|\r|\n)"
_MARKS = (("pragma", "scop"), ("pragma", "endscop"))
# None of these can change what the user's code after it means.
_HARMLESS = re.compile(
    r"(if|ifdef|ifndef|else|endif|error|pragma (omp|GCC unroll|clang diagnostic))\b"
)
# What the parser must take for types. They are never read as such.
_TYPES = ("span", "buffer", "team", "member")


@dataclass(frozen=True)
class KnownHelpers:
    """`names` has those in a file whose text is that of helpers.c, each with its name there."""

    names: dict[str, str]
    spans: tuple[tuple[int, int], ...]

    @staticmethod
    def of(source: SourceFile) -> "KnownHelpers":
        names, spans = dict[str, str](), dict[tuple[int, int], None]()
        for prefix in sorted({found.lower() for found in _PREFIX.findall(source.text)}):
            for name, paragraph in paragraphs().items():
                rows = _LINE_END.join(_patterns(paragraph.rows(prefix)))
                found = re.search(rf"(?<![^\r\n]){rows}(?=[\r\n])", source.text)
                if found and all(prefixed(prefix, each) in names for each in paragraph.needs):
                    names[prefixed(prefix, name)] = name
                    spans[found.span()] = None
        return KnownHelpers(names, tuple(spans))

    def hide(self, source: SourceFile, flags: tuple[str, ...]) -> tuple[str, ...]:
        """Take them out of the file. It gives the flags that stand for them."""
        words = identifiers(" ".join(source.text[start:stop] for start, stop in self.spans))
        source.hide(self.spans)
        for each in source.directives:
            if each.name in ("define", "undef") and each.words[1] in self.names:
                raise UnprovenSchedule(f"`{each.words[1]}` is changed", source.place(each.start))
        for flag in flags:
            if (found := re.match(r"-D(\w+)", flag)) and found[1] in words:
                raise UnprovenSchedule(f"{flag} changes a helper", source.place(0))
        # An assertion can only stop the build. A barrier to fusing changes no value.
        bodies = {"ASSERT": "(...)=", "ROUNDED": "(x)=(x)", **dict.fromkeys(_TYPES, "=int")}
        return tuple(f"-D{name}{bodies[own]}" for name, own in self.names.items() if own in bodies)


def _patterns(rows: list[str]) -> Iterator[str]:
    """Under a long prefix, a row outside any directive may have been broken at a space."""
    for before, row in pairwise(["", *rows]):
        is_directive = row.lstrip().startswith("#") or before.endswith("\\")
        yield " *" + (" " if is_directive else rf"{_LINE_END}? +").join(map(re.escape, row.split()))


def formulas_in(tokens: Sequence[Token]) -> dict[str, tuple[str, DType]]:
    """The functions whose text is the formula of an intrinsic, each with that and its type."""
    found, words = {}, " ".join(texts(tokens))
    for name, prefix, title, suffix in set(_FORMULA.findall(words)):
        op = OWN + title if OWN + title in INTRINSICS else title
        dtype = next((each for each in DTYPES if str(each) == suffix), None)
        if op not in INTRINSICS or dtype is None or not INTRINSICS[op].accepts(dtype):
            continue
        for dialect in (Dialect(prefix), EmbeddedDialect(prefix)):
            values = Values(dialect, from_c=False, widens=False)
            call = values.call(op, [Text("x")] * INTRINSICS[op].arity, dtype, wraps=True)
            spelled = (" ".join(TOKEN.findall("\n".join(each))) for each in dialect.paragraphs())
            if call.code.startswith(f"{name}(") and all(_in_older_c(e) in words for e in spelled):
                found[name] = op, dtype
    return found


def _in_older_c(text: str) -> str:
    return re.sub(r"\bbool\b", "_Bool", text)


def require_only_additions(before: SourceFile, after: SourceFile) -> None:
    """Without what Loopwright has added, the two files have the same words."""
    for old, new in zip_longest(_users_words(before), _users_words(after)):
        if old is None or new is None or old[1] != new[1]:
            place = after.place(new[0] if new else len(after.text))
            raise UnprovenSchedule("the file has changed outside the blocks", place)
    rest = SourceFile(after.name, after.saved)
    rest.hide(KnownHelpers.of(after).spans)
    for start, stop in _additions(after):
        depth = 0
        for each in rest.directives_between(start, stop):
            depth += each.name.startswith("if")
            is_closed = each.name in ("else", "endif") and not depth
            if is_closed or not _HARMLESS.match(" ".join(each.words)):
                raise UnprovenSchedule(f"`#{each.name}` in generated code", after.place(each.start))
            depth -= each.name == "endif"
        if depth:
            raise UnprovenSchedule("an open `#if` in generated code", after.place(start))


def _additions(source: SourceFile) -> list[tuple[int, int]]:
    blocks = (span for block in generated_blocks(source) for span in block.additions)
    return [*helper_sections(SourceFile(source.name, source.saved)), *blocks]


def _users_words(source: SourceFile) -> list[tuple[int, object]]:
    rest = SourceFile(source.name, source.saved)
    rest.hide(_additions(rest))
    directives = ((each.start, each.words) for each in rest.directives if each.words not in _MARKS)
    return sorted([*((each.offset, each.text) for each in rest.words), *directives])
