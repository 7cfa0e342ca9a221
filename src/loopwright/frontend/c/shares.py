"""A loop whose iterations a team shares, as one in which each thread runs its share at once.

    #pragma omp for nowait                  int i_first = 1, i_last = 0;
    for (i = 0; i < n; i++)         ->      #pragma omp for schedule(static) nowait
      BODY                                  for (i = 0; i < n; i++) { ... i_last = i; }
                                            #pragma omp for nowait private(i) schedule(static)
                                            for (int i_at = 0; i_at < n; i_at++) {
                                              if (i_at != i_first) continue;
                                              for (i = i_first; i <= i_last; i++) BODY
                                            }

OpenMP gives each thread one stretch of a static loop, and the same one of every such loop with as
many iterations. So the first loop finds the stretch, and the second keeps the user's clauses and
barrier. The last is plain C that one thread runs, and is a region like any other.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from loopwright.frontend.c.declarations import Scanner
from loopwright.frontend.c.openmp import Construct, has_effects
from loopwright.frontend.c.preprocess import TranslationUnit
from loopwright.frontend.c.tokens import NEWLINE, OPENMP, Token, after, is_name, pieces, texts
from loopwright.ir.errors import SourceError
from loopwright.ir.names import fresh
from loopwright.ir.region import Region

_KEPT = ("private", "firstprivate", "lastprivate", "reduction", "nowait")
_STATIC = "schedule(static)"
_MARGIN = re.compile(r"[ \t]*")
_CLOSING = ("  }", "}")


@dataclass(frozen=True)
class _Rewrite:
    """The file has the directive at `start`, the body from `body` on, and its end at `stop`."""

    start: int
    body: int
    stop: int
    body_tokens: range
    # The lines up to the new loop, and its header.
    opening: tuple[str, ...]
    header: str
    first: str
    # What the user's loop is indented by.
    margin: str


class Shares:
    """`unit` is the file with all its shared loops rewritten, each on the lines that it had."""

    def __init__(self, unit: TranslationUnit, scanner: Scanner) -> None:
        self._users = unit
        taken = {*texts(unit.tokens), *(name for _, name, _ in unit.history)}
        found = (
            (at, _rewrite(unit, scanner, at, taken))
            for at, token in enumerate(unit.tokens)
            if token.text.startswith(f"{OPENMP}for") and token.file == unit.source.name
        )
        self._rewrites: dict[int, _Rewrite] = {}
        text, end, parts = unit.source.saved, 0, []
        for at, each in found:
            if each and each.start >= end:
                self._rewrites[at], line = each, " ".join(map(_inline, each.opening))
                breaks = "".join(NEWLINE.findall(text, each.start, each.body))
                parts += [text[end : each.start], line, breaks, each.header]
                parts += [text[each.body : each.stop], *_CLOSING]
                end = each.stop
        self.unit = unit
        with suppress(SourceError):
            self.unit = unit.with_text("".join([*parts, text[end:]])) if parts else unit
        self.scanner = scanner if self.unit is unit else Scanner(self.unit.tokens)

    def loop(self, directive: int) -> range | None:
        """The tokens of the new loop for the user's directive at that position, if it has one."""
        if (rewrite := self._rewrites.get(directive)) is None or self.unit is self._users:
            return None
        tokens, body = self.unit.tokens, rewrite.body_tokens
        line = self._users.tokens[directive].line
        declared = (n for n, t in enumerate(tokens) if (t.text, t.line) == (rewrite.first, line))
        start = next(declared, len(tokens))
        start = next((n + 2 for n in range(start, len(tokens)) if tokens[n].text == "continue"), 0)
        stop = self.scanner.statement_end(start)
        # A macro may hide where the body ends.
        expected = [*texts(self._users.tokens[body.start : body.stop]), "}", "}"]
        is_same = texts(tokens[after(tokens, start + 1) : stop + 2]) == expected
        return range(start, stop) if is_same else None

    def placed(self, directive: int, region: Region) -> Region | None:
        """The new loop's region, in the user's file."""
        rewrite = self._rewrites[directive]
        if rewrite.first not in region.operands:
            return None
        text, around = self._users.source.saved, (rewrite.opening, _CLOSING)
        region = replace(region, original=rewrite.margin + region.original, around=around)
        return replace(region, text=text, start=rewrite.start, stop=rewrite.stop)


def _rewrite(unit: TranslationUnit, scanner: Scanner, at: int, taken: set[str]) -> _Rewrite | None:
    """Only what the user has typed counts, since other flags may change what a macro says."""
    source, tokens, end = unit.source, unit.tokens, scanner.statement_end(at + 1)
    inside = (Construct.of(t.text) for t in tokens[at + 1 : end] if t.text.startswith(OPENMP))
    if any(each.name != "simd" for each in inside):
        return None
    keyword, last = (unit.word(tokens, each) for each in (at + 1, end - 1))
    if not (keyword and last and keyword.text == "for" and last.text == scanner.text(end - 1)):
        return None
    opening = source.words.index(keyword) + 1
    header = source.words[opening : after(source.words, opening)]
    body, stop = header[-1].offset + 1, last.offset + 1
    directives = source.directives_between(0, body)[-1:]
    if not directives or source.words_between(directives[0].stop, body)[:1] != [keyword]:
        return None
    directive, is_generated = directives[0], any(body <= e.start < stop for e in unit.generated)
    if directive.words[:3] != ("pragma", "omp", "for"):
        return None
    pragma = f"#{_spelled(directive.words)}"
    construct, counter = Construct.of(pragma), _Counter.of([word.text for word in header[1:-1]])
    if is_generated or not counter or not _is_static(construct, Construct.of(tokens[at].text)):
        return None
    # The bounds will be evaluated twice.
    expanded = _Counter.of(texts(tokens[at + 3 : after(tokens, at + 2) - 1]))
    if not expanded or has_effects((*expanded.start, *expanded.test, *expanded.step[1:])):
        return None
    name, ctype = counter.name, counter.ctype or f"__typeof__({counter.name})"
    first, final, walker = (fresh(f"{name}_{each}", taken) for each in ("first", "last", "at"))
    past, within, empty = (">", "<=", (1, 0)) if counter.rises else ("<", ">=", (0, 1))
    is_private = counter.ctype or name in construct.variables("private", "lastprivate")
    clauses = [f"private({name})"] * (not is_private) + [_STATIC] * (
        not construct.having("schedule")
    )
    # Under `default(none)`, clang takes the user's variable for one that the loop uses.
    walking = counter.header(walker, counter.ctype or f"__typeof__({first})")
    lines = (
        "{",
        "  /* Each thread finds its share of the loop, and then runs all of that at once. */",
        f"  {ctype} {first} = {empty[0]}, {final} = {empty[1]};",
        f"  {OPENMP}for {_STATIC} nowait",
        f"  {walking} {{",
        f"    if ({first} {past} {final}) {first} = {walker};",
        f"    {final} = {walker};",
        "  }",
        f"  {' '.join((pragma, *clauses))}",
        f"  {walking} {{",
        f"    if ({walker} != {first}) continue;",
    )
    own = replace(counter, start=(first,), test=(within, final)).header(name, counter.ctype)
    tokens_of_body = range(after(tokens, at + 2), end)
    start, line = (source.line_start(source.line_of(e)) for e in (directive.start, keyword.offset))
    margin = _MARGIN.findall(source.text[line : keyword.offset])[0]
    start = directive.start if source.text[start : directive.start].strip() else start
    return _Rewrite(start, body, stop, tokens_of_body, lines, own, first, margin)


def _is_static(typed: Construct, expanded: Construct) -> bool:
    """Whether each thread gets one stretch, and its clauses hold for that as a whole."""
    others = [each for each in typed.clauses if each.name not in _KEPT]
    is_plain = all((each.name, each.words) == ("schedule", ("static",)) for each in others)
    return is_plain and typed.name == expanded.name == "for"


@dataclass(frozen=True)
class _Counter:
    """`for (ctype name = start; name test; step)`, where `step` follows the name."""

    ctype: str
    name: str
    start: tuple[str, ...]
    test: tuple[str, ...]
    step: tuple[str, ...]

    @staticmethod
    def of(words: Sequence[str]) -> "_Counter | None":
        parts = pieces([Token(word, "", 0) for word in words], 0, len(words), ";")
        match [tuple(words[part.start : part.stop]) for part in parts]:
            case [first, (name, "<" | "<=" | ">" | ">=", *_) as test, step] if "=" in first:
                *ctype, declared = first[: (equals := first.index("="))] or ("",)
            case _:
                return None
        step = step[::-1] if step[1:] == (name,) else step
        is_plain = step[:1] == (name,) and step[1:2] in (("++",), ("--",), ("+=",), ("-=",))
        if declared != name or not is_plain or not all(map(is_name, ctype)):
            return None
        return _Counter(" ".join(ctype), name, first[equals + 1 :], test[1:], step[1:])

    @property
    def rises(self) -> bool:
        return self.test[0].startswith("<")

    def header(self, name: str, ctype: str) -> str:
        start, test, step = map(_spelled, (self.start, self.test, self.step))
        gap = " " * (len(self.step) > 1)
        return f"for ({f'{ctype} {name}'.strip()} = {start}; {name} {test}; {name}{gap}{step})"


def _spelled(words: Iterable[str]) -> str:
    return re.sub(r"(?<=[(\[]) | (?=[,)\]\[])|(?<=\w) (?=\()", "", " ".join(words))


def _inline(line: str) -> str:
    return re.sub(r"#pragma (.*)", r'_Pragma("\1")', line)
