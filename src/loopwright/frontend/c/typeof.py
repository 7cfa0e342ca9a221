"""`sizeof` and `typeof`, whose operands are read but do not run."""

from __future__ import annotations

from collections.abc import Iterator

from pycparser import c_ast

from loopwright.frontend.c.declarations import Scope
from loopwright.frontend.c.names import Activation, Pointer, StructValue
from loopwright.frontend.c.reading import ReaderState, Surroundings
from loopwright.frontend.c.syntax import Node
from loopwright.frontend.c.types import (
    VOID,
    ArrayOf,
    CType,
    Number,
    PointerTo,
    number,
)
from loopwright.frontend.c.variables import Storage
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.expr import Const, Expr
from loopwright.ir.types import bool_, i32, u64


class TypeofReader(ReaderState):
    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__(surroundings)
        # Each `sizeof` of a variable, with its value.
        self.sizeofs: dict[str, int] = {}
        # The numbers whose type `sizeof` or `typeof` has asked for.
        self.inspected: list[Storage] = []

    def _type_of(self, node: Node, scope: Scope | None) -> CType:
        with self.nested(), self.within(Activation(scope) if scope else self.frame):
            match node:
                case c_ast.Typename():
                    return self.types.read(node, self.frame.scope)
                case c_ast.ID() | c_ast.ArrayRef() | c_ast.StructRef() | c_ast.UnaryOp(op="*"):
                    path = self.path(node)
                    if isinstance(path.ctype, Number):
                        self.inspected.append(
                            Storage("", path.variable, path.route, path.ctype, node.coord)
                        )
                    return path.ctype
            return self.type_of_value(node)

    def type_of_value(self, node: Node) -> CType:
        match node:
            # Their operands need not be ones that a region may hold.
            case c_ast.ExprList(exprs=[*_, last]):
                return self.type_of_value(last)
            case c_ast.Cast(to_type=c_ast.Typename(type=c_ast.PtrDecl())):
                return self.types.read(node.to_type, self.frame.scope)
        with self.nested():
            value = self.value(node)
        if isinstance(value, Pointer):
            return PointerTo(value.target.ctype)
        if isinstance(value, StructValue):
            return value.path.ctype
        if value is None:
            return VOID
        return number(i32 if value.dtype == bool_ and self._is_test(node) else value.dtype)

    def _is_test(self, node: Node) -> bool:
        """Whether a truth value has the type `int` in C, and not `_Bool`."""
        match node:
            case c_ast.ExprList(exprs=[*_, last]) | c_ast.Compound(block_items=[*_, last]):
                return self._is_test(last)
            case c_ast.FuncCall(name=c_ast.ID(name=name)):
                return not ((defined := self.scanner.file_scope.find(name)) and defined.body)
            case c_ast.BinaryOp() | c_ast.TernaryOp() | c_ast.UnaryOp(op="!"):
                return True
        return False

    def size_of(self, operand: Node) -> Expr:
        ctype = self._type_of(operand, None)
        size = self._bytes(ctype, operand.coord)
        if outer := next((each for each in _rows(ctype) if each.scope is not None), None):
            self._note_size(operand, outer, size)
        return Const(size, u64)

    def _bytes(self, ctype: CType, place: Place) -> int:
        if isinstance(ctype, Number):
            return ctype.dtype.bytes
        if isinstance(ctype, ArrayOf) and (length := self.length(ctype)) is not None:
            return length * self._bytes(ctype.target, place)
        message = "`sizeof` is supported only for numbers, and arrays of them of fixed size"
        raise SourceError(message, place)

    def length(self, ctype: ArrayOf) -> int | None:
        """An array's usual length, if it is constant. The code relies on it from now on."""
        with self.nested():
            extent = self.extents(ctype)[0]
        if extent is None or (length := self.usual(extent)) is None:
            return None
        self.pin(extent)
        return int(length.value)

    def _note_size(self, operand: Node, outer: ArrayOf, size: int) -> None:
        """Other flags could change a type from outside, so the output must ask for it again."""
        place = operand.coord
        if not isinstance(operand, c_ast.Typename):
            with self.nested():
                path = self.path(operand)
            if (declaration := path.variable.declaration) and self.is_in_sight(declaration):
                steps = (f".{step}" if isinstance(step, str) else "[0]" for step in path.route)
                self.sizeofs[path.variable.name + "".join(steps)] = size
                return
        for typedef, named in self.types.typedefs.items():
            for depth, rows in enumerate(_rows(named)):
                if rows is outer and self.is_in_sight(typedef):
                    self.sizeofs[f"(*({typedef.name} *)0){'[0]' * depth}"] = self._bytes(
                        rows, place
                    )
                    return
        raise SourceError("`sizeof` of this array is not supported", place)


def _rows(ctype: CType) -> Iterator[ArrayOf]:
    while isinstance(ctype, ArrayOf):
        yield ctype
        ctype = ctype.target
