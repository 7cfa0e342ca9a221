"""The declarations that a region's own text needs in order to compile alone."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from loopwright.frontend.c.declarations import (
    ANNOTATIONS,
    STORAGE,
    SYNONYMS,
    TAGS,
    Declaration,
    Scanner,
    Scope,
    tag_at,
)
from loopwright.frontend.c.tokens import OPENMP, Token, after, is_name, spell, words_of
from loopwright.ir.region import Excerpt


def excerpt(
    scanner: Scanner,
    scope: Scope,
    text: list[Token],
    constants: Collection[str],
    values: Mapping[str, int],
    sizeofs: Mapping[str, int],
) -> Excerpt:
    """`sizeofs` are put in, since the text will get arrays of any size."""
    needs = _Needs(scanner)
    needs.add(text, range(len(text)), scope, in_helper=False)
    file_scope: list[str] = []
    local_scope: list[str] = []
    declarations = {}
    for each in sorted(needs.found, key=_order):
        is_global = each.scope is scanner.file_scope
        if each.kind in ("object", "parameter"):
            declarations[each.name] = as_variable(scanner, each)
            (file_scope if needs.found[each] else local_scope).append(each.name)
        elif each.kind == "function":
            file_scope.append(f"{'static ' * bool(each.body)}{_prototype(scanner, each)};")
        elif each.kind == "typedef":
            (file_scope if is_global else local_scope).append(
                f"typedef {_declaration(scanner, each)};"
            )
        elif each.kind == "tag":
            name, opening = tag_at(scanner.tokens, each.position)
            assert opening is not None
            start = each.underlying.start - 1 if each.underlying else opening
            members = _without_tags(scanner, range(start, each.specifiers.stop))
            (file_scope if is_global else local_scope).append(f"{_tag(name)} {members};")
    for each in needs.found:
        if each.kind == "function" and each.body is not None:
            body = spell(scanner.tokens[each.body.start : each.body.stop])
            file_scope.append(f"static {_prototype(scanner, each)} {{ {body} }}")
    spelled = spell(_without_assertions(text))
    for operand, size in sizeofs.items():
        if "." in operand:
            continue
        name, depth = re.escape(operand.partition("[")[0]), operand.count("[")
        forms = rf"(?:{name}(?: \[ \w+ \]){{{depth}}}|(?:\* ){{{depth}}}{name})"
        spelled = re.sub(rf"sizeof (?:\( {forms} \)|{forms}(?![\w$]| \[))", f"{size}ul", spelled)
    scopes = tuple(file_scope), tuple(local_scope)
    return Excerpt(*scopes, declarations, values, tuple(constants), spelled)


def _without_assertions(tokens: list[Token]) -> Iterator[Token]:
    """They may be about constants that have become variables. Empty attributes go too."""
    at = 0
    while at < len(tokens):
        if tokens[at].text == "_Static_assert" or tokens[at].typed == "[":
            at = after(tokens, at + 1)
        else:
            yield tokens[at]
            at += 1


def as_variable(scanner: Scanner, each: Declaration) -> str:
    """A declaration without `const`, and of the pointer that an array parameter is."""
    words = _declaration(scanner, each).split(" ")
    words = [word for word in words if SYNONYMS.get(word, word) not in ("const", "restrict")]
    at = next(n for n, word in enumerate(words) if word == each.name and words[n - 1] not in TAGS)
    if each.kind == "parameter" and words[at + 1 : at + 2] == ["["]:
        end = after([Token(word, "", 0) for word in words], at + 1)
        words[at:end] = [f"(*{each.name})"]
    return " ".join(words)


class _Needs:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        # Each declaration, and whether a helper function uses it.
        self.found: dict[Declaration, bool] = {}

    def add(self, tokens: Sequence[Token], span: range, scope: Scope, in_helper: bool) -> None:
        for at in span:
            word = tokens[at].text
            if word.startswith(OPENMP):
                inside = [Token(each, "", 0) for each in words_of(word)]
                self.add(inside, range(len(inside)), scope, in_helper)
            if word in TAGS:
                word = tag_at(tokens, at)[0]
            elif not is_name(word) or (at and tokens[at - 1].text in (".", "->", *TAGS)):
                continue
            if (each := scope.find(word)) is not None:
                self._need(each, in_helper)

    def _need(self, each: Declaration, in_helper: bool) -> None:
        if self.found.get(each, in_helper - 1) >= in_helper:
            return
        self.found[each] = in_helper
        spans, tokens = [each.specifiers, each.declarator], self._scanner.tokens
        if each.kind == "function" and each.body is not None:
            spans, in_helper = [*spans, each.old_style, each.body], True
        for span in spans:
            self.add(tokens, span, each.scope, in_helper)


def _tag(name: str) -> str:
    return name.replace("$", "anonymous_")


def _declaration(scanner: Scanner, each: Declaration) -> str:
    specifiers = _without_tags(scanner, each.specifiers).split(" ")
    kept = [w for w in specifiers if SYNONYMS.get(w, w) not in (*STORAGE, "inline")]
    kept += ["int"] * scanner.has_implicit_int(each.specifiers)
    return " ".join([*kept, _without_tags(scanner, each.declarator)])


def _prototype(scanner: Scanner, function: Declaration) -> str:
    """With the types of its parameters in the list, where K&R has them after it."""
    text = _declaration(scanner, function)
    if not function.old_style:
        return text
    listed = ", ".join(_declaration(scanner, each) for each in scanner.parameters(function)[0])
    return f"{text[: text.rindex('(')]}({listed})"


def _without_tags(scanner: Scanner, span: range) -> str:
    """The text, with each struct or enum that it defines only named, since that comes first."""
    words, at = [], span.start
    while at < span.stop:
        word, end = scanner.text(at), at + 1
        if word in ANNOTATIONS:
            word, end = "", after(scanner.tokens, end)
        elif word in TAGS:
            name, opening = tag_at(scanner.tokens, at)
            closing = at if opening is None else after(scanner.tokens, opening)
            # An anonymous member's own members belong to the struct around it.
            if opening is not None and not ("$" in name and scanner.text(closing) == ";"):
                word, end = _tag(name), closing
        words.append(word)
        at = end
    return " ".join(words)


def _order(each: Declaration) -> int:
    """A struct comes after those that are defined inside it."""
    return each.specifiers.stop - 1 if each.kind == "tag" else each.position
