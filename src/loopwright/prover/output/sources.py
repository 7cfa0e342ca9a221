"""A block of an output, as a function of the variables that it names."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise

from pycparser import c_ast

from loopwright.emit.names import identifiers
from loopwright.frontend.c.declarations import Declaration, Scanner
from loopwright.frontend.c.preprocess import TranslationUnit, preprocessed
from loopwright.frontend.c.syntax import Node
from loopwright.frontend.c.tokens import CHANGES, SourceFile, Token, texts
from loopwright.ir.errors import UnprovenSchedule
from loopwright.ir.frozen import cached_property
from loopwright.ir.types import DType
from loopwright.prover.output.text import KnownHelpers, formulas_in
from loopwright.prover.reading.source import CSource, require_valid
from loopwright.prover.reading.trees import changed_names

# Where the user's own loops stand in a block.
ORIGINAL = "$original"
_MARK = "loopwright_mark_"


class Origin(Enum):
    """What is known of where a name leads."""

    # A variable of the function's own, and one that lasts longer.
    AUTOMATIC = auto()
    STATIC = auto()
    # A pointer that is as the caller gave it, and one of those that is `restrict`.
    PARAMETER = auto()
    RESTRICT = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class OutputUnit:
    """An output after preprocessing, but for the known helpers. `marks` has the positions among
    its tokens of the offsets that were asked for."""

    unit: TranslationUnit
    helpers: KnownHelpers
    formulas: dict[str, tuple[str, DType]]
    marks: dict[int, int]

    @staticmethod
    def of(
        source: SourceFile,
        command: Sequence[str],
        flags: Sequence[str],
        offsets: Sequence[int] = (),
    ) -> OutputUnit:
        require_valid(source, (*command, *flags))
        helpers, shown = KnownHelpers.of(source), SourceFile(source.name, source.saved)
        flags = (*flags, *helpers.hide(shown, (*command, *flags)))
        cuts = sorted(set(offsets))
        parts = (shown.text[start:stop] for start, stop in pairwise([0, *cuts, None]))
        marked = SourceFile(source.name, f"\n{_MARK}\n".join(parts))
        unit = preprocessed(marked, tuple(command), flags, as_built=True)
        tokens: list[Token] = []
        found: list[int] = []
        for token in unit.tokens:
            if token.text == _MARK:
                found.append(len(tokens))
            elif token.file == source.name:
                tokens.append(token._replace(line=token.line - 2 * len(found)))
            else:
                tokens.append(token)
        if len(found) != len(cuts):
            raise UnprovenSchedule("the preprocessor leaves a block out", source.place(0))
        unit.tokens, unit.source, unit.files[source.name] = tokens, shown, shown
        return OutputUnit(unit, helpers, formulas_in(tokens), dict(zip(cuts, found, strict=True)))


class BlockSource(CSource):
    """`whole` has the block's tokens, and `original` those of the user's loops in it."""

    def __init__(
        self, unit: TranslationUnit, scanner: Scanner, whole: range, original: range
    ) -> None:
        function = next(each for each in scanner.functions if whole.start in (each.body or ()))
        super().__init__(unit, scanner, function)
        self.place, self._whole, self._original = self.place_of(whole.start), whole, original
        if (site := scanner.site(function, whole.start)) is None:
            raise UnprovenSchedule("a block that is no statement", self.place)
        self._site = site
        self._require_plain(whole)
        self.exports = self._exports()

    def find(self, name: str) -> Declaration | None:
        """What the block sees and a helper does too, or else what only the block does."""
        near, far = self._site.scope.find(name), super().find(name)
        if near is None or near is far or _is_variable(near):
            return far
        if far is not None:
            raise UnprovenSchedule(f"`{name}` has two meanings", self.place_of(near.position))
        return near

    @cached_property
    def new_code(self) -> Node:
        """The block, with a name in the place of the original."""
        tokens, original = list(self.tokens), self._original
        for at in original:
            tokens[at] = tokens[at]._replace(text=ORIGINAL if at == original.start else ";")
        return self.parser.statements(tokens, self._whole, self._site.scope)

    @cached_property
    def old_code(self) -> Node:
        return self.parser.statements(self.tokens, self._original, self._site.scope)

    @cached_property
    def assigned(self) -> set[str]:
        """The names that either text may assign. Some may be those of a loop's own variables."""
        return {*changed_names(self.old_code), *self._assigned_in(self.new_code)}

    def _assigned_in(self, node: Node) -> Iterator[str]:
        """The address that a span takes is only compared."""
        match node:
            case c_ast.FuncCall(name=c_ast.ID(name=name)) if name.endswith(
                "_SPAN"
            ) and not self.find(name):
                return
            case c_ast.Assignment() | c_ast.UnaryOp():
                yield from changed_names(node)
            case _:
                for part in node:
                    yield from self._assigned_in(part)

    @cached_property
    def variables(self) -> list[Declaration]:
        """Those of the function that the block names, and those that their types do."""
        waiting, found = self._words(self._whole), dict[Declaration, None]()
        for name in waiting:
            each = self._site.scope.find(name)
            if each is not None and _is_variable(each) and each not in found:
                found[each] = None
                extents = [e for e in self._words(each.declarator, each.specifiers) if e != name]
                if any(self._may_change(e) for e in extents if self._site.scope.find(e)):
                    message = f"the extents of `{name}` may have changed since it was declared"
                    raise UnprovenSchedule(message, self.place_of(each.position))
                waiting += extents
        return sorted(found, key=lambda each: each.position)

    def is_named_elsewhere(self, variable: Declaration) -> bool:
        """Whether the function may give it a value before the block, or use one afterwards."""
        others = (
            at for at in self._users_tokens if at not in self._whole and at != variable.position
        )
        is_named = any(variable.name in identifiers(self.tokens[at].text) for at in others)
        return is_named or variable.kind == "parameter" or bool(variable.initializer)

    def is_exposed(self, name: str) -> bool:
        """Whether the function takes the address of a variable."""
        words = [
            each for each in texts(self.tokens[at] for at in self._users_tokens) if each != "("
        ]
        return ("&", name) in pairwise(words)

    def origin(self, name: str) -> Origin:
        """Of the array that a name stands for, or points to."""
        variable = self._site.scope.find(name)
        assert variable is not None
        words = texts(self.span(variable.declarator))
        is_array = words[words.index(name) + 1 :][:1] == ["["]
        if variable.kind != "parameter":
            is_own = Origin.AUTOMATIC if variable.is_automatic else Origin.STATIC
            return is_own if is_array else Origin.UNKNOWN
        if self._may_change(name):
            return Origin.UNKNOWN
        near = words[words.index(name) + 2 :][:1] if is_array else words[: words.index(name)][-1:]
        return Origin.RESTRICT if any("restrict" in each for each in near) else Origin.PARAMETER

    def _may_change(self, name: str) -> bool:
        """After its declaration."""
        variable, tokens = self._site.scope.find(name), self.tokens
        uses = (at for at in self._users_tokens if tokens[at].text == name)
        for at in (at for at in uses if variable and at != variable.position):
            before = next(e.text for e in reversed(tokens[:at]) if e.text != "(")
            following = next(e.text for e in tokens[at + 1 :] if e.text != ")")
            is_whole = following not in ("[", "->", ".")
            if is_whole and (before in ("&", "++", "--") or following in ("++", "--")):
                return True
            if following in CHANGES and not (before == "*" and tokens[at + 1].text == following):
                return True
        return False

    @cached_property
    def _users_tokens(self) -> list[int]:
        """Those of the function's body, without the block's own."""
        body = self.declaration.body or ()
        return [at for at in body if at not in self._whole or at in self._original]

    def _words(self, *spans: range) -> list[str]:
        words = (
            word for span in spans for text in texts(self.span(span)) for word in identifiers(text)
        )
        return sorted(set(words))

    def _exports(self) -> list[str]:
        """The variables that the original declares and later code uses. After the original, the
        block only hands those on."""
        whole, original = self._whole, self._original
        head = " ".join(texts(self.span(range(whole.start, original.start))))
        tail = " ".join(texts(self.span(range(original.stop, whole.stop))))
        declared = re.findall(r"(?<=[;}] )((?:\w+ )+)(\w+) = (lw\d*_out_\w+) ;", tail)
        opening = "".join(f"{c_type}{out} = 0 ; " for c_type, _, out in declared) + "{"
        closing = "".join(f"{out} = {name} ; " for _, name, out in declared) + "} }"
        closing += "".join(f" {c_type}{name} = {out} ;" for c_type, name, out in declared)
        if not head.startswith(opening) or tail != closing:
            raise UnprovenSchedule("the block goes on after the original", self.place)
        return [name for _, name, _ in declared]

    def is_named_later(self, name: str) -> bool:
        return name in self._words(range(self._whole.stop, self._site.end))


def _is_variable(declaration: Declaration) -> bool:
    return declaration.kind in ("object", "parameter") and declaration.is_automatic
