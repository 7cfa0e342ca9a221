"""Macros in a region: sizes stay symbolic, and the output asserts what the others stood for."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from loopwright.frontend.c.declarations import ARITHMETIC, Declaration
from loopwright.frontend.c.expressions import MACRO_MARK
from loopwright.frontend.c.locate import Location
from loopwright.frontend.c.openmp import HINTS, Construct
from loopwright.frontend.c.preprocess import Macro, TranslationUnit
from loopwright.frontend.c.tokens import (
    Directive,
    SourceFile,
    Token,
    after,
    is_name,
    names_in,
    texts,
)
from loopwright.ir.errors import SourceError
from loopwright.ir.names import fresh


def marked_tokens(
    unit: TranslationUnit, location: Location, macros: Mapping[str, Macro]
) -> tuple[list[Token], set[str]]:
    """The region's tokens, with each macro that may be a size as `(__loopwright_N + 100)`.

    An `#if` reads that as it reads the macro, since to it an unknown name is zero. The second
    result is the marked macros that never showed: other macros dropped them as arguments.
    """
    plain = unit.tokens[location.tokens.start : location.tokens.stop]
    _require_balanced(unit.source, location)
    named = closure(_words_between(unit.source, *location.code), macros)
    sizes = [name for name in named if _is_operand(macros[name], macros, set())]
    definitions = [each.directive for each in macros.values() if each.file != "<built-in>"]
    marks = [f"#undef {n}\n#define {n} ({MACRO_MARK}{n} + {macros[n].body})" for n in sizes]
    is_marked = location.code[0] != location.start
    for extra in ([marks] if marks else []) + ([] if is_marked else [[]]):
        try:
            tokens = unit.expand(*location.code, [*definitions, *extra])
        except SourceError:
            continue
        if texts(unmarked(tokens, ())) == texts(plain):
            shown = {token.text.removeprefix(MACRO_MARK) for token in tokens}
            return tokens, set(sizes) - shown if extra else set()
    if not is_marked:
        message = "macros hide where this function's statements start and end"
        raise SourceError(f"{message}: mark the region with `#pragma scop`", location.place)
    return plain, set()


def unmarked(tokens: list[Token], symbolic: Collection[str]) -> Iterator[Token]:
    """With the `symbolic` macros as their names, and the others as their expansions."""
    at, dropped = 0, set()
    while at < len(tokens):
        following = "".join(texts(tokens[at + 1 : at + 2]))
        name = following.removeprefix(MACRO_MARK)
        if name == following:
            yield from () if at in dropped else (tokens[at],)
            at += 1
        elif name in symbolic:
            yield tokens[at]._replace(text=name)
            at = after(tokens, at)
        else:
            dropped.add(after(tokens, at) - 1)
            at += 3


def closure(
    names: Iterable[str], macros: Mapping[str, Macro], opaque: Collection[str] = ()
) -> list[str]:
    """The user's macros that `names` lead to, other than through the `opaque` ones."""
    found: dict[str, None] = {}
    pending = list(names)
    for number, name in enumerate(pending, 1):
        macro = macros.get(name)
        if macro is not None and macro.is_users and name not in found and name not in opaque:
            found[name] = None
            pending += [word for word in macro.words if word not in (macro.parameters or ())]
        if number == len(pending) and any("##" in macros[each].words for each in found):
            pending += _pasted(set(pending), macros)
    return list(found)


def _pasted(words: set[str], macros: Mapping[str, Macro]) -> list[str]:
    """The user's other macros whose names `##` could make of these words."""

    def is_made(name: str) -> bool:
        ends = {0}
        for stop in range(1, len(name) + 1):
            ends |= {stop for start in ends if name[start:stop] in words}
        return len(name) in ends

    return [n for n, each in macros.items() if each.is_users and n not in words and is_made(n)]


def dependencies(
    unit: TranslationUnit,
    location: Location,
    helpers: Iterable[Declaration],
    macros: Mapping[str, Macro],
    ignored: Collection[str],
) -> tuple[list[tuple[str, str]], list[tuple[str, bool]]]:
    """The expansions that the region and its helpers rely on, and the macros that they test.

    What the `ignored` macros stand for in the region does not matter.
    """
    words = _words_between(unit.source, *location.code)
    used = closure([*words, *_in_clauses(unit.source, *location.code)], macros, ignored)
    tests = _tests(unit.source.directives_between(*location.code))
    for helper in helpers:
        assert helper.body is not None
        first, last = unit.tokens[helper.specifiers.start], unit.tokens[helper.body.stop]
        if (source := unit.file(first.file)) is not None:
            start, stop = source.line_start(first.line), source.line_start(last.line + 1)
            own = _words_between(source, start, stop)
            words += own
            used += closure([*own, *_in_clauses(source, start, stop)], macros)
            around = _open_conditionals(source.directives_between(0, start))
            tests += _tests([*around, *source.directives_between(start, stop)])
            tests += _tests(_around_includes(unit, source))
    tested = [name for each in tests for name in names_in(each.words[1:]) if name != "defined"]
    valued = [word for each in tests if each.name in ("if", "elif") for word in each.words[1:]]
    used += closure(valued, macros)
    expansions = [
        _expansion(macros[name], macros)
        for name in dict.fromkeys(used)
        if _is_comparable(macros[name])
    ]
    # Other flags may make a macro of a name, as in `#ifdef SINGLE` ... `#define sqrt sqrtf`.
    words += [word for name in used for word in macros[name].words]
    tested += [word for word in words if word in unit.definitions and word not in macros]
    tested = [name for name in dict.fromkeys(tested) if not name.startswith("__has_")]
    return expansions, [(name, name in macros) for name in tested]


def _words_between(source: SourceFile, start: int, stop: int) -> list[str]:
    words = [word.text for word in source.words_between(start, stop)]
    for each in source.directives_between(start, stop):
        words += each.words[2:] if each.name == "define" else ()
    return list(dict.fromkeys(words))


def _in_clauses(source: SourceFile, start: int, stop: int) -> list[str]:
    """The words of OpenMP's clauses, but for those that only tune."""
    directives = (each.words for each in source.directives_between(start, stop))
    pragmas = ("#" + " ".join(words) for words in directives if words[:2] == ("pragma", "omp"))
    clauses = (clause for pragma in pragmas for clause in Construct.of(pragma).clauses)
    return [w for each in clauses if each.name not in HINTS for w in (each.name, *each.words)]


def _tests(directives: Iterable[Directive]) -> list[Directive]:
    return [each for each in directives if each.name.startswith(("if", "elif"))]


def _open_conditionals(directives: Iterable[Directive]) -> list[Directive]:
    """The directives that decide whether the text after these is read."""
    groups: list[list[Directive]] = []
    for each in directives:
        if each.name.startswith("if"):
            groups.append([each])
        elif each.name == "endif":
            del groups[-1:]
        elif groups and each.name.startswith("el"):
            groups[-1].append(each)
    return [each for group in groups for each in group]


def _around_includes(unit: TranslationUnit, header: SourceFile) -> list[Directive]:
    """The directives that decide whether a file is included, directly or through others."""
    found, headers = [], [header]
    for included in headers:
        name = re.compile(rf'["</]{re.escape(Path(included.name).name)}[">]')
        for source in unit.sources:
            for each in source.directives:
                if each.name == "include" and name.search("".join(each.words)):
                    found += _open_conditionals(source.directives_between(0, each.start))
                    headers += [source] * (source not in headers)
    return found


def _require_balanced(source: SourceFile, location: Location) -> None:
    depth = 0
    for each in source.directives_between(*location.code):
        if each.name == "include":
            raise SourceError("`#include` is not supported in a region", source.place(each.start))
        if not depth and each.name.startswith(("el", "endif")):
            message = f"this `#{each.name}` belongs to an `#if` outside the region"
            raise SourceError(message, source.place(each.start))
        depth += each.name.startswith("if") - (each.name == "endif")
    if depth:
        raise SourceError("an `#if` in the region ends outside it", location.place)


def _is_operand(macro: Macro, macros: Mapping[str, Macro], seen: set[str]) -> bool:
    """Whether it is a constant that acts as one operand wherever it stands."""
    words = macro.words[1:] if macro.words[:1] == ["-"] else macro.words
    if not words or not _is_constant(macro, macros, seen):
        return False
    if len(words) == 1 and words[0] in macros:
        return _is_operand(macros[words[0]], macros, seen | {macro.name})
    if len(words) == 1:
        return words[0][0].isdigit()
    tokens = [Token(word, "", 0) for word in words]
    is_cast = all(word in ARITHMETIC for word in words[1:-1])
    return words[0] == "(" and after(tokens, 0) == len(words) and not is_cast


def _is_constant(macro: Macro, macros: Mapping[str, Macro], seen: set[str]) -> bool:
    if macro.parameters is not None or macro.name in seen:
        return False
    return all(
        word in ARITHMETIC
        or word.endswith("_t")
        or (word in macros and _is_constant(macros[word], macros, seen | {macro.name}))
        if is_name(word)
        else word not in (",", ";", "{", "}", "=")
        for word in macro.words
    )


def _is_comparable(macro: Macro) -> bool:
    """Whether its definition can be a macro's argument, and there expands as a use of it does."""
    words = macro.words
    return words.count("(") == words.count(")") and macro.name not in words


def _expansion(macro: Macro, macros: Mapping[str, Macro]) -> tuple[str, str]:
    """A use of the macro, and the text that its definition makes of that."""
    if macro.parameters is None:
        return macro.name, re.sub(r"\s*##\s*", "", macro.body)
    names = [each.removesuffix("...") or "__VA_ARGS__" for each in macro.parameters]
    taken = {*macros, *macro.words}
    stand_ins = {
        n: fresh("arg", taken) + str(k)
        for k, n in enumerate(names)
        if n in macros or n.startswith("__")
    }
    body = re.sub(r"[\w$]+", lambda found: stand_ins.get(found[0], found[0]), macro.body)
    arguments = [stand_ins.get(name, name) for name in names]
    body = re.sub(r"\s*##\s*", "", body)
    body = re.sub(r"#\s*([\w$]+)", r'"\1"', body)
    return f"{macro.name}({', '.join(arguments)})", body
