"""Where the regions of a file are: between pragmas, or in a function that the user names."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches

from loopwright.frontend.c.declarations import Declaration, Scanner, SourcePosition
from loopwright.frontend.c.openmp import is_standalone, takes_any_statement
from loopwright.frontend.c.preprocess import TranslationUnit
from loopwright.frontend.c.tokens import Directive, after
from loopwright.ir.errors import Place, SourceError

_APPLYING = ("#pragma omp", "#pragma acc", "#pragma GCC ivdep", "#pragma GCC unroll")


@dataclass(frozen=True, eq=False)
class Location:
    """`start` to `stop` in the file is replaced. `code` is the part of that inside the pragmas."""

    function: Declaration
    site: SourcePosition
    tokens: range
    start: int
    stop: int
    code: tuple[int, int]
    place: Place
    # The first releases did not try it.
    is_novel: bool = False


def locate(unit: TranslationUnit, scanner: Scanner, function: str | None) -> list[list[Location]]:
    """Each region, as a list of places to try in turn."""
    marked = [*_marked(unit, scanner, function)] or [*_generated(unit, scanner, function)]
    if marked:
        return [[each] for each in marked]
    here = own_functions(unit, scanner)
    if function is None:
        message = "no region: put `#pragma scop` and `#pragma endscop` around the loops"
        raise SourceError(
            f"{message}, or name a function as FILE:function", Place(unit.source.name, 1)
        )
    for each in here:
        if each.name == function:
            return [_whole(unit, scanner, each)]
    close = get_close_matches(function, [each.name for each in here], 1)
    hint = f"; did you mean `{close[0]}`?" if close else ""
    raise SourceError(
        f"the file defines no function `{function}`{hint}", Place(unit.source.name, 1)
    )


def own_functions(unit: TranslationUnit, scanner: Scanner) -> list[Declaration]:
    """Those that the file itself defines."""
    bodies = ((each, each.body) for each in scanner.functions if each.body is not None)
    return [each for each, body in bodies if unit.tokens[body.start - 1].file == unit.source.name]


def _marked(unit: TranslationUnit, scanner: Scanner, name: str | None) -> Iterator[Location]:
    opening: int | None = None
    for at, token in enumerate(unit.tokens):
        if token.text not in ("#pragma scop", "#pragma endscop") or token.file != unit.source.name:
            continue
        if (token.text == "#pragma scop") == (opening is not None):
            problem = "has no `#pragma scop`" if opening is None else "is inside another region"
            raise SourceError(f"`{token.text}` {problem}", unit.place(unit.tokens, at))
        if opening is None:
            opening = at
            continue
        function = next((each for each in scanner.functions if opening in (each.body or ())), None)
        if name is None or (function is not None and function.name == name):
            first, last = _directive(unit, opening), _directive(unit, at)
            place = unit.source.place(first.start)
            if function is None:
                raise SourceError("a region must be inside a function", place)
            start = unit.source.line_start(place.line)
            start = first.start if unit.source.text[start : first.start].strip() else start
            site = _site(scanner, function, range(opening, at + 1), place)
            tokens = range(opening + 1, at)
            yield Location(
                function, site, tokens, start, last.stop, (first.stop, last.start), place
            )
        opening = None
    if opening is not None:
        raise SourceError(
            "`#pragma scop` has no `#pragma endscop`", unit.place(unit.tokens, opening)
        )


def _generated(unit: TranslationUnit, scanner: Scanner, name: str | None) -> Iterator[Location]:
    """A block that an earlier run wrote is a region, whose code is the original in it."""
    source = unit.source
    for block in unit.generated:
        lines = range(*map(source.line_of, block.code))
        found = [
            at for at, t in enumerate(unit.tokens) if t.line in lines and t.file == source.name
        ]
        for function in scanner.functions if found else ():
            if found[0] in (function.body or ()) and name in (None, function.name):
                tokens, place = range(found[0], found[-1] + 1), source.place(block.start)
                site = _site(scanner, function, tokens, place)
                yield Location(function, site, tokens, block.start, block.stop, block.code, place)


def _directive(unit: TranslationUnit, at: int) -> Directive:
    source, token = unit.source, unit.tokens[at]
    for each in source.directives:
        is_here = source.line_of(each.start) <= token.line <= source.line_of(each.stop - 1)
        if is_here and each.words[:2] == tuple(token.text[1:].split()[:2]):
            return each
    raise SourceError(f"write `{token.text}` on a line of its own", unit.place(unit.tokens, at))


def _site(scanner: Scanner, function: Declaration, span: range, place: Place) -> SourcePosition:
    """The site of a span that one block can stand for."""
    site = scanner.site(function, span.start)
    at, statements = scanner.past_pragmas(span.start), 0
    while site is not None and at < span.stop and scanner.text(at) != "}":
        end = scanner.statement_end(at)
        at, statements = scanner.past_pragmas(end) if end <= span.stop else -1, statements + 1
        site = site if at >= 0 else None
    if site is None or at < span.stop or (site.is_controlled and statements != 1):
        raise SourceError("a region must be a row of whole statements in one block", place)
    before = scanner.text(span.start - 1)
    is_harmless = is_standalone(before) or (takes_any_statement(before) and statements == 1)
    if before.startswith(_APPLYING) and not is_harmless:
        raise SourceError(f"`{before}` would apply to the generated code", place)
    return site


def _whole(unit: TranslationUnit, scanner: Scanner, function: Declaration) -> list[Location]:
    """All of a function but a last `return`; or else, from its first loop to its last."""
    assert function.body is not None
    starts, at = [], function.body.start
    while at < function.body.stop:
        starts.append(at)
        at = scanner.statement_end(at)
    # Its `position` may be that of a prototype, in a header.
    named = (at for at in function.declarator if scanner.text(at) == function.name)
    place = unit.place(unit.tokens, next(named, function.position))
    stop = starts[-1] if starts and scanner.text(starts[-1]) == "return" else function.body.stop
    spans = {range(function.body.start, stop): False}
    counted = [at for at in starts if scanner.text(at) == "for"]
    for loops in (counted, [at for at in starts if is_loop(scanner, at)]):
        if loops:
            first = loops[0]
            while scanner.text(first - 1).startswith("#"):
                first -= 1
            spans.setdefault(range(first, scanner.statement_end(loops[-1])), loops is not counted)
    found = [
        Location(
            function, _site(scanner, function, span, place), span, *code, code, place, is_novel
        )
        for span, is_novel in spans.items()
        if (code := _text_of(unit, span))
    ]
    if not found:
        raise SourceError(f"`{function.name}` has no statements", place)
    return found


def is_loop(scanner: Scanner, at: int) -> bool:
    """Whether one starts here. The `do { } while (0)` of a macro is none."""
    if (word := scanner.text(at)) == "do":
        return scanner.text(scanner.statement_end(at) - 3) != "0"
    return word == "for" or (
        word == "while" and scanner.text(at + 2) != "0" and not _ends_do(scanner, at)
    )


def _ends_do(scanner: Scanner, at: int) -> bool:
    return scanner.text(at - 1) == "}" and scanner.text(after(scanner.tokens, at + 1)) == ";"


def parts_at(
    unit: TranslationUnit, scanner: Scanner, function: Declaration, span: range
) -> list[Location]:
    """Where some statements may be in the file. Macros can make that hard to tell."""
    for each in _generated(unit, scanner, function.name):
        if each.tokens == span:
            return [each]
    place = unit.place(unit.tokens, scanner.past_pragmas(span.start))
    codes = [_text_of(unit, span)]
    first, last = (unit.word(unit.tokens, at) for at in (span.start, span.stop - 1))
    if scanner.text(span.start).startswith("#"):
        codes.insert(0, last and (_directive(unit, span.start).start, last.offset + len(last.text)))
    elif first and last:
        codes.insert(0, (first.offset, last.offset + len(last.text)))
    site, found = _site(scanner, function, span, place), []
    for start, stop in filter(None, dict.fromkeys(codes)):
        is_apart = all(
            (start <= block.start and block.stop <= stop)
            or stop <= block.start
            or block.stop <= start
            for block in unit.generated
        )
        marks = {each.words for each in unit.source.directives_between(start, stop)}
        if is_apart and marks.isdisjoint({("pragma", "scop"), ("pragma", "endscop")}):
            found.append(Location(function, site, span, start, stop, (start, stop), place))
    if not found:
        raise SourceError("macros hide where this loop starts and ends", place)
    return found


def _text_of(unit: TranslationUnit, span: range) -> tuple[int, int] | None:
    """What lies between the words round it, less the directives that only one side needs."""
    source = unit.source
    before, following = (unit.word(unit.tokens, at) for at in (span.start - 1, span.stop))
    if not (span and before and following and unit.word(unit.tokens, span.stop - 1)):
        return None
    start, stop = before.offset + len(before.text), following.offset
    words = source.words_between(start, stop)
    if not words:
        return start, stop
    first, last = words[0].offset, words[-1].offset + len(words[-1].text)
    start = start if source.directives_between(start, first) else first
    stop = stop if source.directives_between(last, stop) else last
    return start, stop
