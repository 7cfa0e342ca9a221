"""C's types, read from declarations when a region first needs them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from pycparser import c_ast

from loopwright.frontend.c.declarations import ARITHMETIC, Declaration, Scanner, Scope
from loopwright.frontend.c.preprocess import Macro
from loopwright.frontend.c.syntax import Node, Parser
from loopwright.frontend.c.tokens import pieces
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.expr import Const
from loopwright.ir.types import DTYPES, DType, bool_, c64, c128, f32, f64, i32, u32


@dataclass(frozen=True)
class Number:
    dtype: DType
    spelling: str = field(compare=False)


@dataclass(frozen=True)
class PointerTo:
    target: CType
    restrict: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class ArrayOf:
    target: CType
    extent: Node | None = field(compare=False)
    # Where a declaration outside the region gives the extent.
    scope: Scope | None = field(compare=False)


@dataclass(frozen=True)
class Struct:
    tag: Declaration


@dataclass(frozen=True)
class Opaque:
    """A type that a region cannot compute with."""

    what: str


CType: TypeAlias = Number | PointerTo | ArrayOf | Struct | Opaque
VOID = Opaque("`void`")
_COMPLEX = {"float": c64, "double": c128, "": c128}
_SPELLINGS = {8: "char", 16: "short", 32: "int", 64: "long long"}


def number(dtype: DType) -> Number:
    if not dtype.is_integer:
        real = {bool_: "_Bool", f32: "float", f64: "double"}[dtype.real]
        return Number(dtype, real + " _Complex" * dtype.is_complex)
    sign = "unsigned " if dtype.kind == "uint" else "signed " if dtype.bits == 8 else ""
    return Number(dtype, sign + _SPELLINGS[dtype.bits])


class Types:
    """`typeof` gives an expression's type in a scope, or in the region for None.

    `constant` gives the value of some tokens in a scope.
    """

    def __init__(
        self,
        scanner: Scanner,
        parser: Parser,
        macros: Mapping[str, Macro],
        typeof: Callable[[Node, Scope | None], CType],
        constant: Callable[[range, Scope], Const | None],
    ) -> None:
        self._scanner, self._parser, self._macros, self._typeof = scanner, parser, macros, typeof
        self._constant = constant
        self._known: dict[Declaration, CType] = {}
        self._trees: dict[Declaration, Node] = {}
        # The typedefs and enums that `read` has relied on.
        self.typedefs: dict[Declaration, CType] = {}
        self.char_is_unsigned: bool | None = None

    def of(self, declaration: Declaration) -> CType:
        """The type of an object, or the one that a function returns."""
        if declaration not in self._known:
            self._known[declaration] = Opaque("a type that is defined by itself")
            node = self.tree(declaration).type
            is_function = declaration.kind == "function" and isinstance(node, c_ast.FuncDecl)
            found = self.read(node.type if is_function else node, declaration.scope, outside=True)
            if declaration.kind == "parameter" and isinstance(found, ArrayOf):
                found = PointerTo(found.target, "restrict" in getattr(node, "dim_quals", ()))
            self._known[declaration] = found
        return self._known[declaration]

    def tree(self, each: Declaration) -> Node:
        if each not in self._trees:
            parts = each.specifiers, each.declarator, each.name, each.scope
            self._trees[each] = self._parser.declaration(*parts)
        return self._trees[each]

    def member(self, owner: CType, name: str, place: Place) -> CType:
        if not isinstance(owner, Struct):
            what = owner.what if isinstance(owner, Opaque) else "something that is not a struct"
            raise SourceError(f"`{name}` is a member of {what}, which is not supported", place)
        if (found := self._scanner.members(owner.tag).get(name)) is None:
            message = f"`{name}` is not a member of the struct, or is in an anonymous union"
            raise SourceError(message, place)
        return self.of(found)

    def read(self, node: Node, scope: Scope, outside: bool = False) -> CType:
        qualifiers = getattr(node, "quals", None) or ()
        for each in ("volatile", "_Atomic"):
            if each in qualifiers:
                return Opaque(f"`{each}`")
        match node:
            case c_ast.Typename() | c_ast.TypeDecl():
                found = self.read(node.type, scope, outside)
                if isinstance(found, PointerTo) and "restrict" in qualifiers:
                    return replace(found, restrict=True)
                return found
            case c_ast.PtrDecl():
                return PointerTo(self.read(node.type, scope, outside), "restrict" in qualifiers)
            case c_ast.ArrayDecl():
                target = self.read(node.type, scope, outside)
                return ArrayOf(target, node.dim, scope if outside else None)
            case c_ast.IdentifierType():
                return self._named(node.names, scope, outside)
            case c_ast.Struct(decls=None):
                tag = scope.find(f"struct {node.name}")
                return Struct(tag) if tag else Opaque(f"the incomplete `struct {node.name}`")
            case c_ast.Enum(values=None) if tag := scope.find(f"enum {node.name}"):
                if tag not in self.typedefs:
                    usual = number(i32 if self._has_negative(tag) else u32)
                    self.typedefs[tag] = self.underlying(tag) or usual
                return self.typedefs[tag]
            case c_ast.Union():
                return Opaque("a union")
            case c_ast.FuncDecl():
                return Opaque("a function")
        return Opaque("a type that the region defines")

    def underlying(self, enum: Declaration) -> CType | None:
        """The type that an enum, or an enumerator's, is declared to have."""
        words = [self._scanner.text(at) for at in enum.underlying]
        return self._named(words, enum.scope, outside=True) if words else None

    def integer(self, size: str, unsigned: bool | None) -> DType:
        """`size` is `char`, `short`, `int`, `long` or `long long`. None is plain `char`'s sign."""
        if unsigned is None:
            unsigned = self.char_is_unsigned = "__CHAR_UNSIGNED__" in self._macros
        macro = self._macros.get(f"__SIZEOF_{size.upper().replace(' ', '_')}__")
        shape = ("uint" if unsigned else "int", 8 * int(macro.body) if macro else 8)
        return next(each for each in DTYPES if (each.kind, each.bits) == shape)

    def _has_negative(self, enum: Declaration) -> bool:
        """An enum is unsigned otherwise. The output asserts its type, so a guess does no harm."""
        assert enum.body is not None
        for part in pieces(self._scanner.tokens, enum.body.start, enum.body.stop, ","):
            if self._scanner.text(part.start + 1) == "=":
                with suppress(SourceError):
                    if (found := self._constant(part[2:], enum.scope)) and found.value < 0:
                        return True
        return False

    def _named(self, words: list[str], scope: Scope, outside: bool) -> CType:
        if (operand := self._parser.typeofs.get(words[0])) is not None:
            if isinstance(operand, c_ast.Typename):
                return self.read(operand, scope, outside)
            return self._typeof(operand, scope if outside else None)
        if (typedef := scope.find(words[0])) and typedef.kind == "typedef":
            self.typedefs[typedef] = self.of(typedef)
            return self.typedefs[typedef]
        if not ARITHMETIC.issuperset(words) or {"long", "double"} <= set(words) or "void" in words:
            return Opaque(f"`{' '.join(words)}`")
        if "_Complex" in words:
            found = _COMPLEX.get(" ".join(word for word in words if word != "_Complex"))
            return number(found) if found else Opaque(f"`{' '.join(words)}`")
        for word, dtype in (("float", f32), ("double", f64), ("_Bool", bool_)):
            if word in words:
                return number(dtype)
        size = " ".join(word for word in words if word in ("char", "short", "long")) or "int"
        if words == ["char"]:
            return Number(self.integer(size, None), size)
        sign = "unsigned " if "unsigned" in words else "signed " if size == "char" else ""
        return Number(self.integer(size, "unsigned" in words), sign + size)
