"""A C function in its file: the tokens, and the trees of what it uses."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from loopwright.frontend.c.declarations import ANNOTATIONS, Declaration, Scanner
from loopwright.frontend.c.preprocess import TranslationUnit, preprocess
from loopwright.frontend.c.syntax import Node, Parser
from loopwright.frontend.c.tokens import SourceFile, Token, after, outermost, texts
from loopwright.ir.errors import Place, SourceError, UnprovenSchedule
from loopwright.ir.frozen import cached_property
from loopwright.ir.process import run_command
from loopwright.prover.reading.trees import ChangedNames

_HARMLESS_ATTRIBUTES = re.compile(
    r"aligned|vector_size|may_alias|(always_|no|gnu_)inline|noclone|noipa|unused|used|hot|cold"
    r"|target|target_clones|flatten|nonnull|pure|const|malloc|nothrow|leaf|artificial|visibility"
    r"|fallthrough|warn_unused_result|nodebug|min_vector_width|deprecated|optimize"
)
_HARMLESS_PRAGMAS = re.compile(
    r"#pragma (scop|endscop|once|(no)?unroll|(no)?vector\b|message|STDC FP_CONTRACT OFF"
    r"|(GCC|clang) (diagnostic|unroll|novector|target|optimize|push_options|pop_options|visibility)"
    r"|float_control\((precise, *on|push|pop)\b|clang loop (?!.*assume_safety)|omp declare simd)"
)
# What an `optimize` pragma or attribute may ask for without changing a result.
_EXACT_OPTION = re.compile(r"-?(O[0-3sg]?|f?(no-)?(unroll|tree|inline|peel|omit|prefetch)[\w-]*)")


def is_harmless(pragma: str) -> bool:
    return _HARMLESS_PRAGMAS.match(pragma) is not None


@dataclass(frozen=True)
class Annotations:
    """The arguments of a declaration's `vector_size` and `aligned`."""

    vector_size: range | None = None
    aligned: range | None = None


class CSource:
    """One function of a unit that the compiler accepts."""

    def __init__(self, unit: TranslationUnit, scanner: Scanner, function: Declaration) -> None:
        self.unit, self.scanner, self.parser = unit, scanner, Parser(unit)
        self.tokens = list(unit.tokens)
        self._trees: dict[object, Node] = {}
        self.changed = ChangedNames()
        self.declaration, self.place = function, self.place_of(function.position)

    def place_of(self, at: int) -> Place:
        return self.unit.place(self.unit.tokens, at)

    def is_users(self, declaration: Declaration) -> bool:
        return self.tokens[declaration.position].file in self.unit.files

    def find(self, name: str) -> Declaration | None:
        return self.scanner.file_scope.find(name)

    @cached_property
    def macros(self) -> dict[str, str]:
        return {name: each.body for name, each in self.unit.macros_at(0).items()}

    def span(self, span: range) -> list[Token]:
        return self.tokens[span.start : span.stop]

    def body(self, function: Declaration) -> Node:
        assert function.body is not None
        if function not in self._trees:
            self._require_plain(range(function.specifiers.start, function.body.stop))
            if function.old_style:
                raise UnprovenSchedule("a K&R definition", self.place_of(function.position))
            scope = self.scanner.parameters(function)[1]
            self._trees[function] = self.parser.statements(self.unit.tokens, function.body, scope)
        return self._trees[function]

    def parameters(self, function: Declaration) -> list[Node]:
        key = function, "parameters"
        if key not in self._trees:
            self._trees[key] = [self.tree(each) for each in self.scanner.parameters(function)[0]]
        listed: list[Node] = self._trees[key]
        return listed

    def tree(self, each: Declaration) -> Node:
        """A declaration outside any body, with its initial value."""
        key = each, "declared"
        if key not in self._trees:
            for part in (each.specifiers, each.declarator):
                self._require_plain(part, may_be_vector=each.kind == "typedef")
            node = self.parser.declaration(each.specifiers, each.declarator, each.name, each.scope)
            node.name = each.name
            if each.initializer:
                start = self.tokens[each.position]
                head = [start._replace(text=word) for word in ("int", "$value", "=")]
                tokens = [*head, *self.span(each.initializer), start._replace(text=";")]
                tree = self.parser.statements(tokens, range(len(tokens)), each.scope)
                node.init = tree.block_items[0].init
            self._trees[key] = node
        return self._trees[key]

    def expression(self, words: Sequence[str], near: Place) -> Node:
        key = tuple(words), near
        if key not in self._trees:
            tokens = [Token(word, near.file, near.line) for word in words]
            scope = self.scanner.file_scope
            self._trees[key] = self.parser.expression(tokens, range(len(tokens)), scope)
        return self._trees[key]

    def annotations(self, at: int) -> Annotations:
        """Those of the declaration round a token. With several declarators, none is trusted."""
        start = at
        while start and self.tokens[start - 1].text[0] not in ";{}#":
            start -= 1
        found: dict[str, range] = {}
        is_single = True
        for each in outermost(self.tokens, start, len(self.tokens)):
            if (word := self.tokens[each].text) in (";", "{"):
                break
            is_single &= word != ","
            found |= dict(self._attributes(each))
        if not is_single and "vector_size" in found:
            raise UnprovenSchedule("`vector_size` among several declarators", self.place_of(at))
        return Annotations(found.get("vector_size"), found.get("aligned")) if is_single else _NONE

    def _attributes(self, at: int) -> list[tuple[str, range]]:
        word, tokens = self.tokens[at].text, self.tokens
        if word == "_Alignas":
            return [("aligned", range(at + 2, after(tokens, at + 1) - 1))]
        if word not in ANNOTATIONS or "attribute" not in word:
            return []
        found = []
        for each in outermost(tokens, at + 3, after(tokens, at + 2) - 1):
            if tokens[each].text not in "(,":
                has_arguments = tokens[each + 1].text == "("
                end = after(tokens, each + 1) - 1 if has_arguments else 0
                found.append((tokens[each].text.strip("_"), range(each + 2, end)))
        return found

    def _require_plain(self, span: range, may_be_vector: bool = False) -> None:
        for at in span:
            for name, arguments in self._attributes(at):
                is_known = _HARMLESS_ATTRIBUTES.fullmatch(name) is not None
                if name == "vector_size" and not may_be_vector:
                    words = texts(self.tokens[max(span.start, at - 40) : at])[::-1]
                    is_known = next((w for w in words if w in ("typedef", ";")), ";") == "typedef"
                if name == "optimize":
                    is_known = _are_exact(" ".join(texts(self.span(arguments))))
                if not is_known:
                    raise UnprovenSchedule(f"the attribute `{name}`", self.place_of(at))

    def require_plain_file(self) -> None:
        """No pragma outside the functions may change what they mean."""
        bodies = [each.body for each in self.scanner.functions if each.body]
        for at, token in enumerate(self.tokens):
            if token.text.startswith("#pragma") and token.file in self.unit.files:
                is_inside = any(at in body for body in bodies)
                is_exact = "optimize" not in token.text or _are_exact(token.text)
                if not (is_exact and (is_inside or is_harmless(token.text))):
                    raise UnprovenSchedule(f"`{token.text}`", Place(token.file, token.line))


class CFunction(CSource):
    """`name` may be left out if the file has one function besides `main`, or one with a region."""

    def __init__(
        self, path: str, name: str | None, include: Sequence[str] = (), define: Sequence[str] = ()
    ) -> None:
        unit = preprocess(path, include, define, as_built=True)
        require_valid(unit.source, (*unit.command, *unit.flags))
        super().__init__(unit, scanner := Scanner(unit.tokens), _chosen(unit, scanner, name))
        for at, token in enumerate(unit.tokens):
            # The parser refuses it, and `annotations` reads it.
            if "vector_size" in token.text and token.text.strip("_") == "vector_size":
                unit.tokens[at] = token._replace(text="unused")


def require_valid(source: SourceFile, command: Sequence[str]) -> None:
    """The reader relies on the compiler for all that C and OpenMP forbid."""
    done = run_command(
        [*command, "-fsyntax-only", "-w", "-x", "c", "-"],
        source.saved.encode(errors="surrogateescape"),
        cwd=Path(source.name).parent,
    )
    if done.returncode:
        complaint = done.stderr.decode(errors="replace").strip()
        if found := re.search(r"(?m)^(.+?):(\d+):(\d+): (?:fatal )?error: (.*)", complaint):
            file = (
                source.name if found[1] == "<stdin>" else str(Path(source.name).parent / found[1])
            )
            raise SourceError(found[4], Place(file, int(found[2]), int(found[3])))
        raise SourceError(f"it does not compile: {complaint}", Place(source.name))


def _chosen(unit: TranslationUnit, scanner: Scanner, name: str | None) -> Declaration:
    own = [each for each in scanner.functions if unit.tokens[each.position].file in unit.files]
    if name is None:
        own = [each for each in own if each.name != "main"]
        marked = [e for e in own if "#pragma scop" in texts(unit.tokens[at] for at in e.body or ())]
        public = [each for each in own if "static" not in each.storage]
        for found in (own, marked, public):
            if len(found) == 1:
                return found[0]
        listed = f", one of {', '.join(each.name for each in own)}" if own else ""
        message = f"name the function as FILE:function{listed}"
        raise SourceError(message, Place(unit.source.name, 1))
    for each in own:
        if each.name == name:
            return each
    raise SourceError(f"the file defines no function `{name}`", Place(unit.source.name, 1))


_NONE = Annotations()


def _are_exact(text: str) -> bool:
    options = (each for quoted in re.findall(r'"(.*?)"', text) for each in quoted.split(","))
    return all(_EXACT_OPTION.fullmatch(each.strip()) for each in options)
