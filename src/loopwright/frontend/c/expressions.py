"""C's expressions. Their side effects become code, which runs before their value is used."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise, permutations

from pycparser import c_ast

from loopwright.frontend.c import library, operators
from loopwright.frontend.c.declarations import PART_OPERATORS, Declaration
from loopwright.frontend.c.names import ObjectPath, Pointer, StructValue
from loopwright.frontend.c.operators import (
    COMPARISONS,
    balanced,
    binary,
    convert,
    select,
    truth,
)
from loopwright.frontend.c.order import interference, is_negated
from loopwright.frontend.c.pointers import SAME_ARRAY, PointerReader
from loopwright.frontend.c.reading import Surroundings, Value
from loopwright.frontend.c.syntax import Node
from loopwright.frontend.c.types import (
    VOID,
    CType,
    Number,
    PointerTo,
    Struct,
    number,
)
from loopwright.frontend.c.variables import Variable
from loopwright.ir.code import (
    Assign,
    If,
    Item,
    Let,
)
from loopwright.ir.complex import part_of, with_part
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.expr import Access, Const, Expr, arrays_read, logical_not
from loopwright.ir.region import Subscript
from loopwright.ir.types import bool_, f64, i32, i64

# `macros` wraps a macro that may be a size as `(__loopwright_N + ...)`.
MACRO_MARK = "__loopwright_"

_ZERO = Const(0, i64)
_CONSTRUCTS = {"CompoundLiteral": "a compound literal", "GenericSelection": "`_Generic`"}


class StaysInPlace(SourceError):
    """Code that cuts a region into parts, and does not make it an error."""


class UnknownCall(StaysInPlace):
    """It may read and write anything, so no region can hold it."""


class ExpressionReader(PointerReader):
    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__(surroundings)
        # The pointers that a loop tests. Those that may be null have a size that tells.
        self.present: dict[Variable, Place] = {}
        self.given: dict[Variable, Access] = {}

    @abstractmethod
    def initialise(self, path: ObjectPath, value: Value, place: Place, numbered: bool) -> None:
        """Give an object of any type a value."""

    @abstractmethod
    def statement(self, node: Node | None) -> None: ...

    @abstractmethod
    def inline(self, function: Declaration, node: Node) -> Value: ...

    @abstractmethod
    def block_value(self, node: Node) -> Value:
        """The value of GNU C's `({ ... })`."""

    def test(self, node: Node) -> Expr:
        return self._truth(self.value(node), node.coord)

    def is_about_presence(self, test: Expr) -> bool:
        """Whether it only asks if one optional array is there."""
        tests = map(_is_given, self.given.values())
        return any(test in (each, logical_not(each)) for each in tests)

    def _truth(self, value: Value, place: Place) -> Expr:
        """Whether an optional array is there is a size, or else assumed and checked."""
        if isinstance(value, Pointer) and self.frame.loops:
            path = value.target
            if (path.route, path.subscripts) == ((Subscript.POINTER,), (_ZERO,)):
                self.present.setdefault(variable := path.variable, place)
                if self.surroundings.assumes_present:
                    return Const(True, bool_)
                if variable not in self.given:
                    name = f"{variable.name}_given"
                    self.given[variable] = self.block_variable(name, number(i32), place)
                return _is_given(self.given[variable])
        return truth(self.as_number(value, place))

    def value(self, node: Node) -> Value:
        place = node.coord
        match node:
            case c_ast.Constant():
                return operators.literal(node.value, self.types.integer, place)
            case c_ast.ID() | c_ast.ArrayRef() | c_ast.StructRef() | c_ast.UnaryOp(op="*"):
                return self.load(self.path(node), place)
            case c_ast.UnaryOp(op="&"):
                return Pointer(self.path(node.expr))
            case c_ast.UnaryOp(op=op) if op in PART_OPERATORS:
                return operators.part(self.number(node.expr), PART_OPERATORS[op])
            case c_ast.UnaryOp(op="sizeof"):
                return self.size_of(node.expr)
            case c_ast.UnaryOp(op="++" | "--" | "p++" | "p--") | c_ast.Assignment():
                return self.assign(node, used=True)
            case c_ast.UnaryOp(op="_Alignof"):
                raise SourceError("`alignof` is not supported in a region", place)
            case c_ast.UnaryOp(op="!"):
                return operators.unary("!", self.test(node.expr), place)
            case c_ast.BinaryOp(op="==" | "!=") if is_null(node.left) or is_null(node.right):
                test = self.test(node.right if is_null(node.left) else node.left)
                return test if node.op == "!=" else operators.unary("!", test, place)
            case c_ast.UnaryOp(op="-", expr=c_ast.BinaryOp(op="-", left=first, right=second)):
                # gcc turns this around too, so the operands must not depend on their order.
                left, right = self.operands([first, second])
                difference = self._binary("-", left, right, node.expr.coord)
                return operators.unary("-", self.as_number(difference, node.expr.coord), place)
            case c_ast.UnaryOp(op="+" | "-" | "~"):
                return operators.unary(node.op, self.number(node.expr), place)
            case c_ast.BinaryOp(left=c_ast.ID(name=name)) if name.startswith(MACRO_MARK):
                return self.macro(name.removeprefix(MACRO_MARK), node.right)
            case c_ast.BinaryOp(op="&&" | "||"):
                test, decided = self.test(node.left), Const(node.op == "||", bool_)
                arms: list[Callable[[], Value]] = [lambda: self.test(node.right), lambda: decided]
                return self._choose(test, arms if node.op == "&&" else arms[::-1], place)
            case c_ast.BinaryOp():
                left, right = self.operands([node.left, node.right], of_operator=True)
                return self._binary(node.op, left, right, place)
            case c_ast.TernaryOp():
                arms = [lambda: self.value(node.iftrue), lambda: self.value(node.iffalse)]
                return self._choose(self.test(node.cond), arms, place)
            case c_ast.Cast():
                return self._cast(self.types.read(node.to_type, self.frame.scope), node.expr)
            case c_ast.ExprList():
                for each in node.exprs[:-1]:
                    self.effect(each)
                return self.value(node.exprs[-1])
            case c_ast.FuncCall():
                return self._call(node)
            case c_ast.Compound():
                return self.block_value(node)
        what = _CONSTRUCTS.get(type(node).__name__, "this kind of expression")
        raise SourceError(f"{what} is not supported in a region", place)

    def operands(self, nodes: Sequence[Node], of_operator: bool = False) -> list[Value]:
        """The values of expressions that C may evaluate in any order."""
        starts, values = [], []
        for node in nodes:
            starts.append(len(self.code))
            values.append(self.value(node))
        if nodes:
            # gcc and clang evaluate an operator from the left, but gcc turns `-a + b` around.
            is_ordered = of_operator and not is_negated(_parts(values[0]))
            self._require_any_order(starts, values, nodes[0].coord, is_ordered)
        return values

    def _require_any_order(
        self, starts: list[int], values: Sequence[Value], place: Place, is_ordered: bool = False
    ) -> None:
        """`starts` are where each value's side effects begin in the code."""
        if starts[0] == len(self.code):
            return
        effects = [tuple(self.code[a:b]) for a, b in pairwise([*starts, len(self.code)])]
        pairs = [
            (effects[a], effects[b], values[b]) for a, b in permutations(range(len(values)), 2)
        ]
        # The effects do run from the left, but the left value is read only after them all.
        for own, other, value in [(effects[1], (), values[0])] if is_ordered else pairs:
            if name := interference(own, other, _parts(value)):
                message = f"one operand changes `{self.storages.named[name].variable.name}` and"
                advice = "in an order that C leaves open: give each a statement of its own"
                raise SourceError(f"{message} another uses it, {advice}", place)

    def effect(self, node: Node) -> None:
        """Evaluate an expression whose value is not used."""
        match node:
            case c_ast.UnaryOp(op="++" | "--" | "p++" | "p--") | c_ast.Assignment():
                self.assign(node, used=False)
            case c_ast.ExprList():
                for each in node.exprs:
                    self.effect(each)
            case c_ast.Compound(block_items=[*_, c_ast.If()]):
                self.novelties += 1
                self.statement(node)
            case _:
                self.value(node)

    def assign(self, node: Node, used: bool) -> Value:
        place, is_step = node.coord, isinstance(node, c_ast.UnaryOp)
        starts = [len(self.code)]
        lvalue = node.expr if is_step else node.lvalue
        part = PART_OPERATORS.get(lvalue.op) if isinstance(lvalue, c_ast.UnaryOp) else None
        path = self.path(lvalue.expr if part else lvalue)
        starts.append(len(self.code))
        if part and not (isinstance(path.ctype, Number) and path.ctype.dtype.is_complex):
            raise SourceError(f"`{lvalue.op}` can only be assigned in a complex number", place)
        if isinstance(path.ctype, PointerTo):
            return self._assign_pointer(path, node, used)
        if isinstance(path.ctype, Struct) and node.op == "=":
            whole = self.value(node.rvalue)
            self._require_any_order(starts, [Pointer(path), whole], place)
            self.initialise(path, whole, place, numbered=True)
            return StructValue(path)
        if path.variable.constant is not None:
            raise SourceError(f"`{path.variable.name}` is a constant", place)
        target = self.storages.access(path, place)
        value = Const(1, i32) if is_step else self.number(node.rvalue)
        self._require_any_order(starts, [Pointer(path), value], place)
        old = part_of(target, part) if part else target
        if node.op != "=":
            value = binary(node.op[-1] if is_step else node.op[:-1], old, value, place)
        value = convert(value, old.dtype)
        if part:
            value = with_part(target, part, value)
        result: Expr = value if isinstance(value, Const) else target
        if used and node.op.startswith("p"):
            result = self.remember("old", target, place)
        elif used and result == target and target.array in arrays_read(*target.lookups):
            result = value = self.remember("new", value, place)
        self.code.append(Assign(target, value, place))
        return part_of(result, part) if part else result

    def _assign_pointer(self, path: ObjectPath, node: Node, used: bool) -> Value:
        place, is_step = node.coord, isinstance(node, c_ast.UnaryOp)
        variable = self.assigned_pointer(path, place)
        value, old = Const(1, i32) if is_step else self.value(node.rvalue), None
        if node.op != "=":
            self.require_moving(variable)
            start = self.target(self.load(path, place), place)
            if used and node.op.startswith("p"):
                old = Pointer(self.fixed(start, place))
            symbol = node.op[-1] if is_step else node.op[:-1]
            value = self._binary(symbol, Pointer(start), value, place)
        self.point(variable, value, place)
        return old or self.pointers[variable]

    def path(self, node: Node) -> ObjectPath:
        place = node.coord
        match node:
            case c_ast.ID():
                variable = self.variable(node.name, place)
                return ObjectPath(variable, variable.ctype)
            case c_ast.ArrayRef():
                start, offset = self.operands([node.name, node.subscript])
                return self.target(self._binary("+", start, offset, place), place)
            case c_ast.UnaryOp(op="*"):
                return self.target(self.value(node.expr), place)
            case c_ast.StructRef():
                name, is_direct = node.field.name, node.type == "."
                owner = (
                    self.path(node.name) if is_direct else self.target(self.value(node.name), place)
                )
                return owner.step(name, self.types.member(owner.ctype, name, place))
            case c_ast.FuncCall() if isinstance(result := self.value(node), StructValue):
                return result.path
        raise SourceError("only variables, elements and members can be assigned or indexed", place)

    def _binary(self, symbol: str, left: Value, right: Value, place: Place) -> Expr | Pointer:
        match left, right:
            case Pointer(), Pointer() if symbol == "-" or symbol in COMPARISONS:
                return self.compared(symbol, left, right, place)
            case (Pointer() as pointer, Const(0)) | (Const(0), Pointer() as pointer) if symbol in (
                "==",
                "!=",
            ):
                self.novelties += 1
                test = self._truth(pointer, place)
                return test if symbol == "!=" else operators.unary("!", test, place)
            case Pointer(), _ if symbol in ("+", "-"):
                return self.moved(symbol, left, self.as_number(right, place), place)
            case _, Pointer() if symbol == "+":
                return self.moved(symbol, right, self.as_number(left, place), place)
        return binary(symbol, self.as_number(left, place), self.as_number(right, place), place)

    def _choose(self, test: Expr, arms: list[Callable[[], Value]], place: Place) -> Value:
        results, effects = [], []
        for arm in arms:
            with self.nested() as code:
                results.append(arm())
            effects.append(code)
        if isinstance(results[0], Pointer) and isinstance(results[1], Pointer):
            return self.either(test, [(effects[0], results[0]), (effects[1], results[1])], place)
        values = [self.as_number(each, place) for each in results]
        then, otherwise = values if all(v.dtype == bool_ for v in values) else balanced(*values)
        if all(map(self.only_claims, effects)):
            self.code += effects[0] + effects[1]
            return select(test, then, otherwise)
        result = self.storages.temporary("chosen", then.dtype, place)
        first = (*effects[0], Assign(result, then, place, numbered=False))
        second = (*effects[1], Assign(result, otherwise, place, numbered=False))
        self.code.append(If(test, first, second, place))
        return result

    def only_claims(self, code: Iterable[Item]) -> bool:
        """Whether it does nothing but say that pointers which are compared have one array."""
        return all(isinstance(e, Let) and self.notes[e.name] == SAME_ARRAY for e in code)

    def _cast(self, ctype: CType, operand: Node) -> Value:
        if ctype == VOID:
            if not isinstance(operand, c_ast.ID):
                self.effect(operand)
            return None
        if isinstance(operand, c_ast.Constant) and operand.type == "long double":
            # As in gcc's <float.h>, whose constants are exact in the type that they are cast to.
            return self.converted(Const(float(operand.value[:-1]), f64), ctype, operand.coord)
        value = self.converted(self.value(operand), ctype, operand.coord)
        if isinstance(value, Pointer) and isinstance(ctype, PointerTo):
            self.cast_rows(value.target, ctype.target, operand.coord)
            self.claim_rows(value, ctype, operand.coord)
        return value

    def is_library(self, name: str) -> bool:
        """Whether the user's code gives a called name no meaning of its own."""
        found = self.frame.scope.find(name)
        is_own = found is not None and (found.kind != "function" or found.body is not None)
        return not is_own and not self.frame.find(name)

    def _call(self, node: Node) -> Value:
        place, arguments = node.coord, node.args.exprs if node.args else []
        if not isinstance(node.name, c_ast.ID):
            raise UnknownCall("a call through a pointer may have side effects", place)
        name = node.name.name
        declaration = self.frame.scope.find(name)
        if self.frame.find(name) or (declaration and declaration.kind != "function"):
            raise UnknownCall(f"a call through the pointer `{name}` may have side effects", place)
        if (defined := self.scanner.file_scope.find(name)) and defined.body is not None:
            return self.inline(defined, node)
        if name in library.CONSTANTS:
            return library.CONSTANTS[name]
        if (known := library.function(name, len(arguments), self.types.integer)) is None:
            message = f"`{name}` may have side effects: its body is not in the file, and it is"
            raise UnknownCall(f"{message} not one of the known mathematical functions", place)
        values = zip(self.operands(arguments), arguments, strict=True)
        return known(*(self.as_number(value, each.coord) for value, each in values))


def _is_given(size: Access) -> Expr:
    return operators.call("gt", size, Const(0, i32))


def is_null(node: Node) -> bool:
    match node:
        case c_ast.Cast(
            to_type=c_ast.Typename(type=c_ast.PtrDecl()), expr=c_ast.Constant(value="0")
        ):
            return True
    return False


def _parts(value: Value) -> tuple[Expr, ...]:
    match value:
        case Pointer(path) | StructValue(path):
            return path.subscripts
        case None:
            return ()
    return (value,)
