"""A tolerant scan for what is declared where.

It finds only each declaration's name and extent, by brackets and keywords, so that no extension in
code that a region does not need can stop it. `types` parses those that are needed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from loopwright.frontend.c.tokens import (
    OPENMP,
    Token,
    after,
    is_name,
    outermost,
    pieces,
    texts,
    words_of,
)
from loopwright.ir.complex import PARTS, Part
from loopwright.ir.frozen import cached_property

ARITHMETIC = frozenset(
    ("void", "char", "short", "int", "long", "float", "double", "signed", "unsigned", "_Bool")
) | {"_Complex"}
# GNU C's operators for the parts of a complex number.
PART_OPERATORS: dict[str, Part] = {f"__{part}{end}": part for part in PARTS for end in ("", "__")}
STORAGE = frozenset(("typedef", "extern", "static", "auto", "register", "_Thread_local"))
TAGS = frozenset(("struct", "union", "enum"))
TYPEOF = frozenset(("typeof", "__typeof", "__typeof__", "__typeof_unqual__", "__typeof_unqual"))
# Each is followed by a bracketed argument that declares nothing.
ANNOTATIONS = frozenset(
    ("__attribute__", "__attribute", "__declspec", "_Alignas", "asm", "__asm", "__asm__")
)
SYNONYMS = {
    **{
        spelling: word
        for word in ("const", "volatile", "restrict", "inline", "signed")
        for spelling in (f"__{word}", f"__{word}__")
    },
    "__thread": "_Thread_local",
    "__complex": "_Complex",
    "__complex__": "_Complex",
}
_QUALIFIERS = frozenset(
    ("const", "volatile", "restrict", "inline", "_Noreturn", "_Atomic", "__extension__")
)
_TYPES = ARITHMETIC | {"__int128", "__auto_type", "_BitInt"}
_KEYWORDS = _TYPES | _QUALIFIERS | STORAGE | TAGS | TYPEOF | SYNONYMS.keys()
_NOT_TYPES = frozenset(("return", "goto", "else", "do", "case", "sizeof", "_Static_assert"))
_NOT_TYPES |= frozenset(PART_OPERATORS)
_NOTHING = range(0)


@dataclass(eq=False)
class Declaration:
    """One declared name. Its ranges are positions in the unit's tokens."""

    name: str
    kind: Literal["object", "parameter", "function", "typedef", "enumerator", "tag"]
    scope: Scope
    position: int
    specifiers: range = _NOTHING
    declarator: range = _NOTHING
    initializer: range = _NOTHING
    storage: frozenset[str] = frozenset()
    # Between the braces of a function, struct, union or enum.
    body: range | None = None
    # The type that an enum is given, after its colon.
    underlying: range = _NOTHING
    # K&R declarations of a function's parameters.
    old_style: range = _NOTHING

    @property
    def is_automatic(self) -> bool:
        return self.scope.outer is not None and self.storage <= {"auto", "register"}


@dataclass(eq=False)
class Scope:
    """Names, of which a tag is spelled `struct point`. Each local declaration opens a scope."""

    outer: Scope | None = None
    names: dict[str, Declaration] = field(default_factory=dict)

    def find(self, name: str) -> Declaration | None:
        scope: Scope | None = self
        while scope is not None and name not in scope.names:
            scope = scope.outer
        return None if scope is None else scope.names[name]

    def variables(self) -> frozenset[str]:
        """The names in scope that compilers warn of hiding: all but those of functions."""
        own = frozenset(name for name, each in self.names.items() if each.kind != "function")
        return own | self.outer.variables() if self.outer else own

    def is_type(self, name: str) -> bool:
        found = self.find(name)
        return found is not None and found.kind == "typedef"

    def add(self, new: Declaration) -> None:
        """A name that is declared twice keeps its definition, and its first position."""
        old = self.names.setdefault(new.name, new)
        if old is not new and old.body is None and not old.initializer:
            new.position = min(old.position, new.position)
            self.names[new.name] = new


@dataclass(frozen=True)
class SourcePosition:
    """Where a position stands in its function."""

    scope: Scope
    # Where the outermost loop around it starts.
    loop: int | None = None
    # It is the whole body of an `if`, `else` or loop, with no braces.
    is_controlled: bool = False
    # Where the block around it ends.
    end: int = 0
    # Where the OpenMP directives of the statements around it are, from the outermost on.
    constructs: tuple[int, ...] = ()


class Scanner:
    def __init__(self, tokens: Sequence[Token]) -> None:
        self.tokens = tokens
        self.file_scope = Scope()
        self.functions: list[Declaration] = []
        # The bodies of GNU C's, as far as they have been passed.
        self.nested_functions: set[range] = set()
        self._members: dict[Declaration, dict[str, Declaration]] = {}
        at = 0
        while at < len(tokens):
            at = self._external(at)

    def text(self, at: int) -> str:
        return self.tokens[at].text if 0 <= at < len(self.tokens) else ""

    def parameters(self, function: Declaration) -> tuple[list[Declaration], Scope]:
        """A function's parameters in order, and the scope in which its body starts."""
        scope = Scope(function.scope)
        start = next(at for at in function.declarator if self.text(at) == function.name)
        start = next(at for at in range(start, function.declarator.stop) if self.text(at) == "(")
        names = listed = pieces(self.tokens, start + 1, after(self.tokens, start) - 1, ",")
        order = [self.text(part.start) for part in listed]
        if function.old_style:
            listed = pieces(self.tokens, function.old_style.start, function.old_style.stop, ";")
        found = [each for part in listed for each in self._declare(part, scope)]
        # K&R lets one of type `int` go without a declaration.
        implicit = (part for part in names if self.text(part.start) not in scope.names)
        found += [
            each for part in implicit if function.old_style for each in self._declare(part, scope)
        ]
        for each in found:
            each.kind = "parameter"
        if function.old_style:
            found.sort(key=lambda each: order.index(each.name) if each.name in order else 0)
        return found, scope

    def has_implicit_int(self, specifiers: range) -> bool:
        words = (SYNONYMS.get(word := self.text(at), word) for at in self._significant(specifiers))
        return all(word in STORAGE or word in _QUALIFIERS for word in words)

    def is_thread_local(self, declaration: Declaration) -> bool:
        is_listed = not declaration.is_automatic and declaration.name in self._threadprivate
        return is_listed or "_Thread_local" in declaration.storage

    @cached_property
    def _threadprivate(self) -> set[str]:
        pragmas = (t.text for t in self.tokens if t.text.startswith(f"{OPENMP}threadprivate"))
        return {word for pragma in pragmas for word in words_of(pragma)}

    def members(self, tag: Declaration) -> dict[str, Declaration]:
        """Those of a struct, and of the anonymous structs in it."""
        if tag in self._members:
            return self._members[tag]
        assert tag.body is not None
        found = self._members[tag] = dict[str, Declaration]()
        for part in pieces(self.tokens, tag.body.start, tag.body.stop, ";"):
            scope = Scope(tag.scope)
            declared = self._declare(part, scope)
            found |= {each.name: each for each in declared}
            if not declared and (inner := scope.names.get(f"struct ${part.start}")):
                found |= self.members(inner)
        # A member hides no name, so its type is read in the scope around the struct.
        for each in found.values():
            each.scope = tag.scope
        return found

    def site(self, function: Declaration, target: int) -> SourcePosition | None:
        """The site of the statement at `target`, if one starts there."""
        assert function.body is not None
        at, site = function.body.start - 1, SourcePosition(self.parameters(function)[1])
        constructs: list[int] = []
        while at < target:
            word, inside = self.text(at), after(self.tokens, at + 1)
            if word.startswith("#") or self.text(self.statement_end(at) - 1) == ":":
                at = self.statement_end(at)
                continue
            constructs += self._directives_before(at)
            if word == "{":
                site = SourcePosition(site.scope, site.loop, end=after(self.tokens, at) - 1)
                at += 1
                while at < target and (end := self.statement_end(at)) <= target:
                    site = SourcePosition(self._local(at, end, site.scope), site.loop, end=site.end)
                    at = end
                continue
            scope, loop = site.scope, site.loop
            if word in ("for", "while", "do") and loop is None:
                loop = at
            if word == "for":
                scope = self._local(at + 2, self.statement_end(at + 2), scope)
            if word in ("for", "while", "switch", "if"):
                end = self.statement_end(inside)
                at = self.past_pragmas(end) + 1 if word == "if" and end <= target else inside
            elif word == "do":
                at += 1
            else:
                return None
            site = SourcePosition(scope, loop, is_controlled=True, end=site.end)
        constructs += self._directives_before(at)
        return replace(site, constructs=tuple(constructs)) if at == target else None

    def _directives_before(self, at: int) -> list[int]:
        start = at
        while self.text(start - 1).startswith("#"):
            start -= 1
        return [each for each in range(start, at) if self.text(each).startswith(OPENMP)]

    def statement_end(self, at: int) -> int:
        """Where the statement at `at` ends. A label or pragma counts as one, unless controlled."""
        word = self.text(at)
        if word in ("{", ""):
            return after(self.tokens, at) if word else at + 1
        if word.startswith("#") or (is_name(word) and self.text(at + 1) == ":"):
            return at + 1 + (self.text(at + 1) == ":")
        if word in ("for", "while", "switch", "if", "do"):
            end = self.body_end(at + 1 if word == "do" else after(self.tokens, at + 1))
            while word == "if" and self.text(following := self.past_pragmas(end)) == "else":
                if self.text(following + 1) != "if":
                    return self.body_end(following + 1)
                end = self.body_end(after(self.tokens, following + 2))
            return self._past(self.past_pragmas(end), ";") if word == "do" else end
        return self._past(at, ":" if word == "case" else ";")

    def past_pragmas(self, at: int) -> int:
        while self.text(at).startswith("#"):
            at += 1
        return at

    def body_end(self, at: int) -> int:
        at = self.past_pragmas(at)
        end = self.statement_end(at)
        return self.body_end(end) if self.text(end - 1) == ":" else end

    def _past(self, start: int, mark: str) -> int:
        is_declaring = self.text(start) in _KEYWORDS or self.file_scope.is_type(self.text(start))
        for at in outermost(self.tokens, start, len(self.tokens)):
            is_declaring &= self.text(at) not in ("=", *ANNOTATIONS)
            if is_declaring and (self.text(at - 1), self.text(at)) == (")", "{"):
                self.nested_functions.add(range(at, after(self.tokens, at)))
                return after(self.tokens, at)
            if self.text(at) in (mark, "}"):
                return max(at + (self.text(at) == mark), start + 1)
        return len(self.tokens)

    def _local(self, start: int, stop: int, scope: Scope) -> Scope:
        first = next(self._significant(range(start, stop)), start)
        word = self.text(first)
        unknown_type = is_name(word) and word not in _NOT_TYPES and is_name(self.text(first + 1))
        is_declaration = word in _KEYWORDS or scope.is_type(word) or unknown_type
        if not is_declaration or "asm" in self.text(start).split("_") or self.text(stop - 1) != ";":
            return scope
        inner = Scope(scope)
        self._declare(range(start, stop - 1), inner)
        return inner

    def _external(self, start: int) -> int:
        """Scan one declaration or function at file scope, and return its end."""
        if self.text(start).startswith("#"):
            return start + 1
        previous, closed, initialised = "", None, False
        for at in self._significant(range(start, len(self.tokens))):
            word = self.text(at)
            if previous == "(" and closed is None and self._is_old_style(at):
                closed = at
            if word == ";" and closed is None:
                self._declare(range(start, at), self.file_scope)
                return at + 1
            if word == "{" and previous in ("(", "[", ";") and not initialised:
                end = after(self.tokens, at)
                self._define(range(start, closed or at), range(closed or at, at), at, end)
                return end
            previous, initialised = word, initialised or word == "="
        return len(self.tokens)

    def _is_old_style(self, at: int) -> bool:
        """Whether `at` follows a list of bare names, as in `f(n, a) int n; double *a; {`."""
        start = at - 2
        while is_name(self.text(start)) and self.text(start - 1) == ",":
            start -= 2
        owner, word = self.text(start - 2), self.text(at)
        names = self.text(start - 1) == "(" and is_name(owner) and owner not in _KEYWORDS
        is_type = word in _KEYWORDS or self.file_scope.is_type(word)
        return names and is_type and self.text(at - 1) == ")" and owner not in ANNOTATIONS

    def _define(self, head: range, old_style: range, opening: int, end: int) -> None:
        for each in self._declare(head, self.file_scope, range(opening + 1, end - 1)):
            each.old_style = old_style
            self.functions.append(each)

    def _significant(self, span: range) -> Iterator[int]:
        """The outermost positions that are not part of an annotation."""
        skips = False
        for at in outermost(self.tokens, span.start, span.stop):
            word = self.text(at)
            if word in ANNOTATIONS or word.startswith("#") or (skips and word == "("):
                skips = word in ANNOTATIONS
            elif word != "__extension__" and not (word == "[" == self.text(at + 1)):
                skips = False
                yield at

    def _declare(self, span: range, scope: Scope, body: range | None = None) -> list[Declaration]:
        specifiers = range(span.start, self._specifiers_end(span, scope))
        self._declare_tags(specifiers, scope)
        words = (self.text(at) for at in outermost(self.tokens, span.start, specifiers.stop))
        storage = STORAGE.intersection(SYNONYMS.get(word, word) for word in words)
        found = []
        for part in pieces(self.tokens, specifiers.stop, span.stop, ","):
            outer = outermost(self.tokens, part.start, part.stop)
            equals = next((at for at in outer if self.text(at) == "="), part.stop)
            declarator = range(part.start, equals)
            if (at := self._name_in(declarator)) is None:
                continue
            each = Declaration(self.text(at), "object", scope, at, specifiers, declarator)
            each.initializer, each.storage, each.body = range(equals + 1, part.stop), storage, body
            if "typedef" in storage:
                each.kind = "typedef"
            elif self.text(at + 1) == "(" or body is not None:
                each.kind = "function"
            scope.add(each)
            found.append(each)
        return found

    def _specifiers_end(self, span: range, scope: Scope) -> int:
        has_type, previous, resume = False, "", 0
        for at in self._significant(span):
            word = SYNONYMS.get(self.text(at), self.text(at))
            if at < resume:
                continue
            if word == "enum":
                resume = tag_at(self.tokens, at)[1] or 0
            if word in _KEYWORDS:
                has_type |= word in _TYPES or word in TAGS or word in TYPEOF
            elif word == "{" or (word == "(" and previous in (*TYPEOF, "_Atomic", "_BitInt")):
                has_type = True
            elif is_name(word) and previous in TAGS:
                pass
            elif is_name(word) and not has_type and self._names_type(at, scope):
                has_type = True
            else:
                return at
            previous = word
        return span.stop

    def _names_type(self, at: int, scope: Scope) -> bool:
        """A name that is not declared is a built-in type, unless the type `int` was left out."""
        following = self.text(at + 1)
        return scope.is_type(self.text(at)) or following == "*" or is_name(following)

    def _name_in(self, declarator: range) -> int | None:
        for at in self._significant(declarator):
            word = self.text(at)
            if word == "(":
                return self._name_in(range(at + 1, after(self.tokens, at) - 1))
            if is_name(word) and word not in _KEYWORDS:
                return at
        return None

    def _declare_tags(self, specifiers: range, scope: Scope) -> None:
        for start in specifiers:
            if self.text(start) not in TAGS:
                continue
            name, opening = tag_at(self.tokens, start)
            if opening is None:
                continue
            end = after(self.tokens, opening)
            tag = Declaration(name, "tag", scope, start, range(start, end))
            tag.body = range(opening + 1, end - 1)
            colon = next((at for at in range(start, opening) if self.text(at) == ":"), opening)
            tag.underlying = range(colon + 1, opening)
            scope.add(tag)
            if self.text(start) == "enum":
                for part in pieces(self.tokens, opening + 1, end - 1, ","):
                    at = part.start
                    each = Declaration(self.text(at), "enumerator", scope, at, tag.specifiers)
                    each.body, each.underlying = tag.body, tag.underlying
                    scope.add(each)


def tag_at(tokens: Sequence[Token], start: int) -> tuple[str, int | None]:
    """The tag at a `struct`, `union` or `enum`, and the position of its `{` if it has one."""
    at, name = start + 1, f"${start}"
    while at < len(tokens) and tokens[at].text in ANNOTATIONS:
        at = after(tokens, at + 1)
    if at < len(tokens) and is_name(tokens[at].text):
        at, name = at + 1, tokens[at].text
    if tokens[start].text == "enum" and texts(tokens[at : at + 1]) == [":"]:
        at = next((n for n in range(at + 1, len(tokens)) if not is_name(tokens[n].text)), at)
    return f"{tokens[start].text} {name}", at if texts(tokens[at : at + 1]) == ["{"] else None
