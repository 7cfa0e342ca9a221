"""Statements that leave the region: `return`, `exit(1)`, or a jump to the code round it.

The new loops stop there and note which one it was. The block then runs its text.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from pycparser import c_ast

from loopwright.frontend.c.control import ControlReader
from loopwright.frontend.c.names import ObjectPath
from loopwright.frontend.c.operators import (
    convert,
)
from loopwright.frontend.c.reading import Surroundings
from loopwright.frontend.c.syntax import Node
from loopwright.frontend.c.tokens import after, is_name, outermost, texts
from loopwright.frontend.c.types import (
    Number,
    number,
)
from loopwright.frontend.c.variables import Storage
from loopwright.ir.code import (
    Assign,
)
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.expr import Access, Const, Expr
from loopwright.ir.types import i32

_NEVER_RETURNING = frozenset(("exit", "_exit", "_Exit", "quick_exit", "abort"))
_MARKS = frozenset(("_Noreturn", "noreturn", "__noreturn__"))


class Leaving(NamedTuple):
    """A departure's tokens, and the block's variable for each of the region's that they name.

    If the region computes what is returned, that has the name `return`.
    """

    span: range
    copies: Mapping[str, Storage]


class DepartureReader(ControlReader):
    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__(surroundings)
        self.end = self.label("region")
        self.leavings: list[Leaving] = []
        # It holds the number of the departure that was taken, from 1 on.
        self.taken: Access | None = None
        self._copies: dict[tuple[str, str], Access] = {}

    def always_leaves(self, node: Node) -> bool:
        """Whether the statement ends by leaving the region, and has no other jump."""
        if self.frame.function:
            return False
        match node:
            case c_ast.Return():
                return True
            case c_ast.FuncCall(name=c_ast.ID(name=name)):
                return self._never_returns(name)
            case c_ast.Break() | c_ast.Continue():
                return type(node).__name__.lower() not in self.frame.targets
            case c_ast.Goto(name=name):
                words = texts(self.surroundings.tokens)
                return (name, ":") not in pairwise(words)
            case c_ast.Compound(block_items=[*others, last]) if self.always_leaves(last):
                return not any(map(_has_control, others))
        return False

    def _never_returns(self, name: str) -> bool:
        if (found := self.frame.scope.find(name)) is None:
            return name.removeprefix("__builtin_") in (*_NEVER_RETURNING, "trap", "unreachable")
        words = map(self.scanner.text, (*found.specifiers, *found.declarator))
        is_known = name in _NEVER_RETURNING and found.body is None
        return found.kind == "function" and (is_known or not _MARKS.isdisjoint(words))

    def leave(self, node: Node) -> None:
        tokens, start, place = self.surroundings.tokens, self.parser.position(node), node.coord
        ends = (at + 1 for at in outermost(tokens, start, len(tokens)) if tokens[at].text == ";")
        is_block = isinstance(node, c_ast.Compound)
        span = range(start, after(tokens, start) if is_block else next(ends))
        values = self._returned(node) or self._named_in(span, place)
        copies = {}
        for name, (ctype, value) in values.items():
            if (key := (name, ctype.spelling)) not in self._copies:
                wanted = "returned" if name == "return" else f"{name}_last"
                self._copies[key] = self.block_variable(wanted, ctype, place)
            copies[name] = self.storages.named[self._copies[key].array]
            self.code.append(Assign(self._copies[key], value, place, numbered=False))
        self.taken = self.taken or self.block_variable("departure", number(i32), place)
        # The code of an OpenMP construct may be read twice.
        at = next(
            (n for n, each in enumerate(self.leavings) if each.span == span), len(self.leavings)
        )
        self.leavings[at : at + 1] = [Leaving(span, copies)]
        self.novelties += 1
        self.code.append(Assign(self.taken, Const(at + 1, i32), place, numbered=False))
        self.jump(self.end, place)

    def _returned(self, node: Node) -> dict[str, tuple[Number, Expr]]:
        if not isinstance(node, c_ast.Return) or node.expr is None:
            return {}
        with suppress(SourceError):
            if isinstance(ctype := self.types.of(self.surroundings.function), Number):
                with self.nested() as code:
                    value = convert(self.number(node.expr), ctype.dtype)
                self.code += code
                return {"return": (ctype, value)}
        return {}

    def _named_in(self, span: range, place: Place) -> dict[str, tuple[Number, Expr]]:
        tokens, found = self.surroundings.tokens, {}
        for at in span:
            name = tokens[at].text
            if not is_name(name) or (at and tokens[at - 1].text in (".", "->", "goto")):
                continue
            if (own := self.frame.find(name)) is None:
                self.lifetimes.note_later_use(name)
            elif isinstance(own.ctype, Number):
                found[name] = own.ctype, self.storages.access(ObjectPath(own, own.ctype), place)
            else:
                message = (
                    f"`{name}` is used on the way out of the region: declare it before the region"
                )
                raise SourceError(message, place)
        return dict(found)


def _has_control(node: Node) -> bool:
    jumps = c_ast.Break | c_ast.Continue | c_ast.Goto | c_ast.Label | c_ast.Case | c_ast.Default
    return isinstance(node, jumps | c_ast.Pragma) or any(map(_has_control, node))
