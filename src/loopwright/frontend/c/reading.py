"""The state of reading a region: its code so far, and the variables and constants that it names."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Self, TypeAlias

from pycparser import c_ast

from loopwright.frontend.c import operators
from loopwright.frontend.c.declarations import Declaration, Scanner, Scope
from loopwright.frontend.c.lifetime import Lifetimes
from loopwright.frontend.c.names import Activation, ObjectPath, Pointer, Storages, StructValue
from loopwright.frontend.c.operators import (
    convert,
)
from loopwright.frontend.c.preprocess import Macro
from loopwright.frontend.c.syntax import Node, Parser
from loopwright.frontend.c.tokens import Token, pieces, texts
from loopwright.frontend.c.types import (
    ArrayOf,
    CType,
    Number,
    PointerTo,
    Types,
    number,
)
from loopwright.frontend.c.variables import DeclaredExtent, Note, Variable
from loopwright.ir.code import (
    Assign,
    Item,
    Let,
)
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.expr import Access, Const, Expr, arrays_read, rewrite
from loopwright.ir.names import fresh
from loopwright.ir.types import i32, i64
from loopwright.normalise.scalars import with_values

# None is the value of a `void` expression.
Value: TypeAlias = Expr | Pointer | StructValue | None


class Reread(Exception):
    """`Surroundings` has learnt something that changes the meaning of code that was read."""


class Failures:
    """The errors in some parts of a statement or block, if reading `goes_on` past them. On leaving,
    it raises the first, which lists them all."""

    def __init__(self, goes_on: bool) -> None:
        self._goes_on = goes_on
        self._errors: list[SourceError] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._errors and (error is None or isinstance(error, SourceError)):
            first, *others = (*self._errors, *([error] if isinstance(error, SourceError) else []))
            raise first.also(each for other in others for each in other.blockers) from None

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except SourceError as error:
            if not self._goes_on:
                raise
            self._errors.append(error)


@dataclass(frozen=True)
class Surroundings:
    scanner: Scanner
    parser: Parser
    macros: Mapping[str, Macro]
    scope: Scope
    lifetimes: Lifetimes
    # The names of the function's parameters.
    reserved: set[str]
    # Whether `memset` and `memcpy` are read as loops.
    allows_bulk: bool
    function: Declaration
    # The region's own.
    tokens: Sequence[Token]
    # Whether a pointer that a loop tests is taken not to be null.
    assumes_present: bool
    # Whether the region is known to fail, and is read to list all its blockers.
    goes_on: bool = False
    # The names of the pointers that do not keep one value.
    moving: set[str] = field(default_factory=set)
    # For a pointer from outside that is compared with another: the array that both point into.
    anchors: dict[Declaration, Declaration] = field(default_factory=dict)


class ReaderState(ABC):
    def __init__(self, surroundings: Surroundings) -> None:
        self.surroundings = surroundings
        self.scanner, self.parser = surroundings.scanner, surroundings.parser
        self.types = Types(
            self.scanner, self.parser, surroundings.macros, self._type_of, self._scanned_constant
        )
        self.lifetimes = surroundings.lifetimes
        self.storages = Storages(surroundings.reserved)
        self.frame = Activation(surroundings.scope)
        self.code: list[Item] = []
        self.variables: dict[Declaration | str, Variable] = {}
        # What each pointer variable was last given, in the blocks that are open.
        self.pointers: dict[Variable, Pointer] = {}
        # By the name of their `Let`.
        self.notes: dict[str, Note] = {}
        # How many constructs were read that the first releases refused.
        self.novelties = 0
        self._labels = count()

    @abstractmethod
    def value(self, node: Node) -> Value: ...

    @abstractmethod
    def path(self, node: Node) -> ObjectPath: ...

    @abstractmethod
    def _type_of(self, node: Node, scope: Scope | None) -> CType: ...

    @contextmanager
    def nested(self) -> Iterator[list[Item]]:
        """Collect code that may not run. Where it points a pointer is forgotten afterwards."""
        code, pointers = self.code, self.pointers
        self.code, self.pointers = [], dict(pointers)
        try:
            yield self.code
        finally:
            self.code, self.pointers = code, pointers

    @contextmanager
    def within(self, frame: Activation) -> Iterator[None]:
        outer, self.frame = self.frame, frame
        try:
            yield
        finally:
            self.frame = outer

    def failures(self) -> Failures:
        return Failures(self.surroundings.goes_on)

    def label(self, hint: str) -> str:
        return f"{hint} {next(self._labels)}"

    def note(self, note: Note, value: Expr, place: Place) -> None:
        self.notes[name := self.label("note")] = note
        self.code.append(Let(name, value, place))

    def note_extents(self, variable: Variable, ctype: CType, place: Place, first: int = 0) -> None:
        """Those that a type gives the variable's dimensions, from the `first` on."""
        for dimension, extent in enumerate(self.extents(ctype), first):
            if extent is not None:
                self.note(DeclaredExtent(variable, dimension), extent, place)

    def block_variable(self, wanted: str, ctype: Number, place: Place) -> Access:
        """A number that the generated block declares, under a name that the file does not use."""
        taken = {*texts(self.scanner.tokens), *self.surroundings.macros, *self.storages.named}
        variable = Variable(fresh(wanted, taken), ctype, is_the_blocks=True)
        return self.storages.access(ObjectPath(variable, ctype), place)

    def is_in_sight(self, declaration: Declaration) -> bool:
        """Whether its name means it where the region is."""
        return self.surroundings.scope.find(declaration.name) is declaration

    def number(self, node: Node) -> Expr:
        return self.as_number(self.value(node), node.coord)

    def as_number(self, value: Value, place: Place) -> Expr:
        if isinstance(value, Pointer):
            name = value.target.variable.name
            raise SourceError(
                f"testing or computing with the pointer `{name}` is not supported", place
            )
        if value is None or isinstance(value, StructValue):
            raise SourceError("this expression is not a number", place)
        return value

    def converted(self, value: Value, ctype: CType, place: Place) -> Expr | Pointer:
        match ctype:
            case Number(dtype):
                return convert(self.as_number(value, place), dtype)
            case PointerTo(target) if isinstance(value, Pointer) and value.target.ctype == target:
                return value
            case PointerTo():
                raise SourceError("a pointer of another type, or none, is not supported", place)
        what = getattr(ctype, "what", "a whole struct or array")
        raise SourceError(f"{what} is not supported in a region", place)

    def remember(self, name: str, value: Expr, place: Place) -> Expr:
        """The value as it is now, whatever is assigned later."""
        if isinstance(value, Const):
            return value
        copy = self.storages.temporary(name, value.dtype, place)
        self.code.append(Assign(copy, value, place, numbered=False))
        return copy

    def constant(self, node: Node, scope: Scope | None) -> Const | None:
        """The same as `usual`, for a node in a scope, or in the region for None."""
        with self.nested(), self.within(Activation(scope) if scope else self.frame):
            value = self.value(node)
        return (
            None if value is None or isinstance(value, Pointer | StructValue) else self.usual(value)
        )

    def usual(self, value: Expr) -> Const | None:
        """The value that an expression has with the current macros, if it is constant."""
        constants = {
            name: self.storages.named[name].variable.constant for name in arrays_read(value)
        }
        value = with_values(value, {name: each for name, each in constants.items() if each})
        value = rewrite(value, operators.folded)
        return value if isinstance(value, Const) else None

    def pin(self, value: Expr) -> None:
        """Note that the code relies on the `usual` value."""
        for name in arrays_read(value):
            self.storages.named[name].variable.is_pinned = True

    def extents(self, ctype: CType) -> tuple[Expr | None, ...]:
        if not isinstance(ctype, ArrayOf):
            return ()
        extent: Expr | None = None
        if ctype.extent is not None:
            with self.within(Activation(ctype.scope) if ctype.scope else self.frame):
                extent = convert(self.number(ctype.extent), i64)
        return extent, *self.extents(ctype.target)

    def variable(self, name: str, place: Place) -> Variable:
        if own := self.frame.find(name):
            return own
        declaration = self.frame.scope.find(name)
        if declaration is None or declaration.kind in ("function", "typedef"):
            problem = "is not a variable" if declaration else "is not declared"
            raise SourceError(f"`{name}` {problem}", place)
        if declaration not in self.variables:
            is_enumerator = declaration.kind == "enumerator"
            if is_enumerator:
                ctype = self.types.underlying(declaration) or number(i32)
            else:
                ctype = self.types.of(declaration)
            variable = self.variables[declaration] = Variable(name, ctype, declaration)
            if is_enumerator:
                value = self.converted(self._enumerator(declaration, place), ctype, place)
                variable.constant = self.usual(self.as_number(value, place))
            elif isinstance(ctype, Number) and ctype.dtype.is_integer:
                is_const = declaration.initializer and "const" in self.types.tree(declaration).quals
                variable.constant = self.initial_value(variable) if is_const else None
        # A helper's own text has no way to see another value for an enumerator.
        if declaration.kind == "enumerator" and self.frame.function:
            self.variables[declaration].is_pinned = True
        return self.variables[declaration]

    def initial_value(self, variable: Variable) -> Const | None:
        """That of a number that is declared outside the region, if it is a constant."""
        declaration, ctype = variable.declaration, variable.ctype
        if declaration is None or not declaration.initializer or not isinstance(ctype, Number):
            return None
        try:
            value = self._scanned_constant(declaration.initializer, declaration.scope)
        except (SourceError, Reread):
            return None
        return value and self.usual(convert(value, ctype.dtype))

    def initial_object(self, variable: Variable) -> ObjectPath | None:
        """The object that a variable from outside the region starts as a copy of, if it does."""
        if (declaration := variable.declaration) is None or not declaration.initializer:
            return None
        span, scope = declaration.initializer, declaration.scope
        with suppress(SourceError, Reread), self.nested(), self.within(Activation(scope)):
            node = self.parser.expression(self.scanner.tokens, span, scope)
            return self.path(node.expr if isinstance(node, c_ast.Cast) else node)
        return None

    def _scanned_constant(self, span: range, scope: Scope) -> Const | None:
        return self.constant(self.parser.expression(self.scanner.tokens, span, scope), scope)

    def _enumerator(self, declaration: Declaration, place: Place) -> Const:
        assert declaration.body is not None
        listed = pieces(self.scanner.tokens, declaration.body.start, declaration.body.stop, ",")
        earlier = [part for part in listed if part.start <= declaration.position]
        for distance, part in enumerate(reversed(earlier)):
            if self.scanner.text(part.start + 1) == "=":
                base = self._scanned_constant(part[2:], declaration.scope)
                if base is None or not -(2**31) <= base.value + distance < 2**31:
                    raise SourceError(f"`{declaration.name}` has no value of type `int`", place)
                return Const(base.value + distance, i32)
        return Const(len(earlier) - 1, i32)

    def macro(self, name: str, expansion: Node) -> Value:
        value = self.constant(expansion, None)
        if value is None or not value.dtype.is_integer:
            return self.value(expansion)
        variable = Variable(name, number(value.dtype), constant=value, is_macro=True)
        variable = self.variables.setdefault(name, variable)
        return self.storages.access(ObjectPath(variable, variable.ctype), expansion.coord)
