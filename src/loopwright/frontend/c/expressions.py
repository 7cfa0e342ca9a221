"""C's expressions. Their side effects become plain code, which runs before their value is used."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise, permutations
from typing import TypeAlias

from pycparser import c_ast

from loopwright.frontend.c import library, operators
from loopwright.frontend.c.declarations import Declaration, Scanner, Scope
from loopwright.frontend.c.lifetime import Lifetimes
from loopwright.frontend.c.names import Frame, Path, Pointer, Storages, Whole
from loopwright.frontend.c.operators import balanced, binary, convert, select, truth
from loopwright.frontend.c.order import interference, is_negated
from loopwright.frontend.c.plain import (
    If,
    Item,
    SameRows,
    Shape,
    Storage,
    Variable,
    read,
    with_values,
)
from loopwright.frontend.c.preprocess import Macro
from loopwright.frontend.c.syntax import Node, Parser
from loopwright.frontend.c.tokens import pieces
from loopwright.frontend.c.types import (
    VOID,
    ArrayOf,
    CType,
    Number,
    PointerTo,
    Struct,
    Types,
    number,
)
from loopwright.ir.code import Assign
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.expr import Const, Expr, rewrite
from loopwright.ir.region import Subscript
from loopwright.ir.types import bool_, f64, i32, i64, u64

# None is the value of a `void` expression.
Value: TypeAlias = Expr | Pointer | Whole | None

# `macros` wraps a macro that may be a size as `(__loopwright_N + ...)`.
MACRO_MARK = "__loopwright_"

_ZERO = Const(0, i64)
_CONSTRUCTS = {"CompoundLiteral": "a compound literal", "GenericSelection": "`_Generic`"}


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


class Expressions(ABC):
    def __init__(self, surroundings: Surroundings) -> None:
        self.scanner, self.parser = surroundings.scanner, surroundings.parser
        self.types = Types(
            self.scanner, self.parser, surroundings.macros, self._type_of, self._scanned_constant
        )
        self.lifetimes = surroundings.lifetimes
        self.storages = Storages(surroundings.reserved)
        self._site, self.frame = surroundings.scope, Frame(surroundings.scope)
        self.code: list[Item] = []
        self.variables: dict[Declaration | str, Variable] = {}
        # What each pointer variable was last given, in the blocks that are open.
        self.pointers: dict[Variable, Pointer] = {}
        # Pointer variables that were read while they held their value from before the region.
        self.inherited: dict[Variable, Place] = {}
        # Each `sizeof` of a variable, with its value.
        self.sizeofs: dict[str, int] = {}
        # The numbers whose type `sizeof` or `typeof` has asked for.
        self.inspected: list[Storage] = []
        # Pointers that a loop tests, and that are taken not to be null.
        self.present: dict[Variable, Place] = {}

    @abstractmethod
    def point(self, variable: Variable, value: Value, place: Place) -> None:
        """Assign to a pointer variable."""

    @abstractmethod
    def initialise(self, path: Path, value: Value, place: Place, numbered: bool) -> None:
        """Give an object of any type a value."""

    @abstractmethod
    def inline(self, function: Declaration, node: Node) -> Value: ...

    @abstractmethod
    def block_value(self, node: Node) -> Value:
        """The value of GNU C's `({ ... })`."""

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
    def within(self, frame: Frame) -> Iterator[None]:
        outer, self.frame = self.frame, frame
        try:
            yield
        finally:
            self.frame = outer

    def number(self, node: Node) -> Expr:
        return self.as_number(self.value(node), node.coord)

    def as_number(self, value: Value, place: Place) -> Expr:
        if isinstance(value, Pointer):
            name = value.target.variable.name
            raise SourceError(
                f"testing or computing with the pointer `{name}` is not supported", place
            )
        if value is None or isinstance(value, Whole):
            raise SourceError("this expression is not a number", place)
        return value

    def test(self, node: Node) -> Expr:
        """An optional array is taken to be there, which the output checks."""
        value = self.value(node)
        if isinstance(value, Pointer) and self.frame.loops:
            path = value.target
            if (path.route, path.subscripts) == ((Subscript.POINTER,), (_ZERO,)):
                self.present.setdefault(path.variable, node.coord)
                return Const(True, bool_)
        return truth(self.as_number(value, node.coord))

    def value(self, node: Node) -> Value:
        place = node.coord
        match node:
            case c_ast.Constant():
                return operators.literal(node.value, self.types.integer, place)
            case c_ast.ID() | c_ast.ArrayRef() | c_ast.StructRef() | c_ast.UnaryOp(op="*"):
                return self.load(self.path(node), place)
            case c_ast.UnaryOp(op="&"):
                return Pointer(self.path(node.expr))
            case c_ast.UnaryOp(op="sizeof"):
                return self.size_of(node.expr)
            case c_ast.UnaryOp(op="++" | "--" | "p++" | "p--") | c_ast.Assignment():
                return self.assign(node, used=True)
            case c_ast.UnaryOp(op="_Alignof"):
                raise SourceError("`alignof` is not supported in a region", place)
            case c_ast.UnaryOp(op="!"):
                return operators.unary("!", self.test(node.expr), place)
            case c_ast.BinaryOp(op="==" | "!=") if _is_null(node.left) or _is_null(node.right):
                test = self.test(node.right if _is_null(node.left) else node.left)
                return test if node.op == "!=" else operators.unary("!", test, place)
            case c_ast.UnaryOp(op="-", expr=c_ast.BinaryOp(op="-", left=first, right=second)):
                # gcc turns this around too, so the operands must not depend on their order.
                left, right = self.operands([first, second])
                difference = self._binary("-", left, right, node.expr.coord)
                return operators.unary("-", self.as_number(difference, node.expr.coord), place)
            case c_ast.UnaryOp(op="+" | "-" | "~"):
                return operators.unary(node.op, self.number(node.expr), place)
            case c_ast.BinaryOp(left=c_ast.ID(name=name)) if name.startswith(MACRO_MARK):
                return self._macro(name.removeprefix(MACRO_MARK), node.right)
            case c_ast.BinaryOp(op="&&" | "||"):
                test, decided = self.test(node.left), Const(node.op == "||", bool_)
                arms = [lambda: self.test(node.right), lambda: decided]
                return self._choose(test, arms if node.op == "&&" else arms[::-1], place)
            case c_ast.BinaryOp():
                left, right = self.operands([node.left, node.right], of_operator=True)
                return self._binary(node.op, left, right, place)
            case c_ast.TernaryOp():
                arms = [lambda: self.number(node.iftrue), lambda: self.number(node.iffalse)]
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
            case _:
                self.value(node)

    def assign(self, node: Node, used: bool) -> Value:
        place, is_step = node.coord, isinstance(node, c_ast.UnaryOp)
        starts = [len(self.code)]
        path = self.path(node.expr if is_step else node.lvalue)
        starts.append(len(self.code))
        if isinstance(path.ctype, PointerTo):
            if node.op != "=" or path.route:
                message = f"moving the pointer `{path.variable.name}` is not supported"
                raise SourceError(f"{message}: use a subscript", place)
            self.point(path.variable, self.value(node.rvalue), place)
            return self.pointers[path.variable]
        if isinstance(path.ctype, Struct) and node.op == "=":
            whole = self.value(node.rvalue)
            self._require_any_order(starts, [Pointer(path), whole], place)
            self.initialise(path, whole, place, numbered=True)
            return Whole(path)
        if path.variable.constant is not None:
            raise SourceError(f"`{path.variable.name}` is a constant", place)
        target = self.storages.access(path, place)
        value = Const(1, i32) if is_step else self.number(node.rvalue)
        self._require_any_order(starts, [Pointer(path), value], place)
        if node.op != "=":
            value = binary(node.op[-1] if is_step else node.op[:-1], target, value, place)
        value = convert(value, target.dtype)
        result: Expr = value if isinstance(value, Const) else target
        if used and node.op.startswith("p"):
            result = self.remember("old", target, place)
        elif used and result == target and target.array in read(*target.lookups):
            result = value = self.remember("new", value, place)
        self.code.append(Assign(target, value, place))
        return result

    def remember(self, name: str, value: Expr, place: Place) -> Expr:
        """The value as it is now, whatever is assigned later."""
        if isinstance(value, Const):
            return value
        copy = self.storages.temporary(name, value.dtype, place)
        self.code.append(Assign(copy, value, place, numbered=False))
        return copy

    def load(self, path: Path, place: Place) -> Value:
        match path.ctype:
            case Struct():
                return Whole(path)
            case ArrayOf(target):
                return Pointer(path.step(Subscript.ARRAY, target, _ZERO))
            case PointerTo() if path.variable in self.pointers and not path.route:
                return self.pointers[path.variable]
            case PointerTo(target):
                self.inherited.setdefault(path.variable, place)
                return Pointer(path.step(Subscript.POINTER, target, _ZERO))
        return self.storages.access(path, place)

    def path(self, node: Node) -> Path:
        place = node.coord
        match node:
            case c_ast.ID():
                variable = self.variable(node.name, place)
                return Path(variable, variable.ctype)
            case c_ast.ArrayRef():
                start, offset = self.operands([node.name, node.subscript])
                return self._target(self._binary("+", start, offset, place), place)
            case c_ast.UnaryOp(op="*"):
                return self._target(self.value(node.expr), place)
            case c_ast.StructRef():
                name, is_direct = node.field.name, node.type == "."
                owner = (
                    self.path(node.name)
                    if is_direct
                    else self._target(self.value(node.name), place)
                )
                return owner.step(name, self.types.member(owner.ctype, name, place))
            case c_ast.FuncCall() if isinstance(result := self.value(node), Whole):
                return result.path
        raise SourceError("only variables, elements and members can be assigned or indexed", place)

    def constant(self, node: Node, scope: Scope | None) -> Const | None:
        """The same as `usual`, for a node in a scope, or in the region for None."""
        with self.nested(), self.within(Frame(scope) if scope else self.frame):
            value = self.value(node)
        return None if value is None or isinstance(value, Pointer | Whole) else self.usual(value)

    def usual(self, value: Expr) -> Const | None:
        """The value that an expression has with the current macros, if it is constant."""
        constants = {name: self.storages.named[name].variable.constant for name in read(value)}
        value = with_values(value, {name: each for name, each in constants.items() if each})
        value = rewrite(value, operators.folded)
        return value if isinstance(value, Const) else None

    def pin(self, value: Expr) -> None:
        """Note that the code relies on the `usual` value."""
        for name in read(value):
            self.storages.named[name].variable.is_pinned = True

    def extents(self, ctype: CType) -> tuple[Expr | None, ...]:
        if not isinstance(ctype, ArrayOf):
            return ()
        extent: Expr | None = None
        if ctype.extent is not None:
            with self.within(Frame(ctype.scope) if ctype.scope else self.frame):
                extent = convert(self.number(ctype.extent), i64)
        return extent, *self.extents(ctype.target)

    def claim_rows(self, pointer: Pointer, ctype: CType, place: Place) -> None:
        """A pointer's new type may stand only for rows of the length that they have."""
        target = pointer.target
        extents = self.extents(ctype.target) if isinstance(ctype, PointerTo) else ()
        if extents and not any(isinstance(step, str) for step in target.route):
            self.code.append(Shape(target.variable, extents, place, len(target.subscripts)))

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
        except SourceError:
            return None
        return value and self.usual(convert(value, ctype.dtype))

    def initial_object(self, variable: Variable) -> Path | None:
        """The object that a variable from outside the region starts as a copy of, if it does."""
        if (declaration := variable.declaration) is None or not declaration.initializer:
            return None
        span, scope = declaration.initializer, declaration.scope
        with suppress(SourceError), self.nested(), self.within(Frame(scope)):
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

    def _macro(self, name: str, expansion: Node) -> Value:
        value = self.constant(expansion, None)
        if value is None or not value.dtype.is_integer:
            return self.value(expansion)
        variable = Variable(name, number(value.dtype), constant=value, is_macro=True)
        variable = self.variables.setdefault(name, variable)
        return self.storages.access(Path(variable, variable.ctype), expansion.coord)

    def _target(self, value: Value, place: Place) -> Path:
        if not isinstance(value, Pointer):
            raise SourceError("this is not a pointer or an array", place)
        return value.target

    def _binary(self, symbol: str, left: Value, right: Value, place: Place) -> Expr | Pointer:
        if symbol == "+" and isinstance(right, Pointer):
            left, right = right, left
        if not isinstance(left, Pointer) or symbol not in ("+", "-"):
            return binary(symbol, self.as_number(left, place), self.as_number(right, place), place)
        path, offset = left.target, self.as_number(right, place)
        if offset.dtype.is_float:
            raise SourceError("a subscript must be an integer", place)
        offset = convert(offset, i64)
        if offset == _ZERO:
            return left
        if not path.route or isinstance(path.route[-1], str):
            raise SourceError(f"this steps outside the one object `{path.variable.name}`", place)
        if symbol == "-" or path.subscripts[-1] != _ZERO:
            offset = binary(symbol, path.subscripts[-1], offset, place)
        return Pointer(path.moved(offset))

    def _choose(self, test: Expr, arms: list[Callable[[], Expr]], place: Place) -> Expr:
        values, effects = [], []
        for arm in arms:
            with self.nested() as code:
                values.append(arm())
            effects.append(code)
        then, otherwise = values if all(v.dtype == bool_ for v in values) else balanced(*values)
        if not any(effects):
            return select(test, then, otherwise)
        result = self.storages.temporary("chosen", then.dtype, place)
        first = (*effects[0], Assign(result, then, place, numbered=False))
        second = (*effects[1], Assign(result, otherwise, place, numbered=False))
        self.code.append(If(test, first, second, place))
        return result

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
            self._cast_rows(value.target, ctype.target, operand.coord)
            self.claim_rows(value, ctype, operand.coord)
        return value

    def _cast_rows(self, path: Path, rows: CType, place: Place) -> None:
        declaration = path.variable.declaration
        # The caller's rows may have any length, and `claim_rows` compares the new one with that.
        is_callers = declaration is not None and not any(isinstance(s, str) for s in path.route)
        if declaration is not None and declaration.is_automatic:
            is_callers &= Subscript.POINTER in path.route
        for old, new in zip(self.extents(path.ctype), self.extents(rows), strict=True):
            if old and new and old != new:
                change = binary("-", new, old, place)
                if not is_callers or self.usual(change) not in (None, _ZERO):
                    self.code.append(SameRows(path.variable, (change,), place))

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

    def _type_of(self, node: Node, scope: Scope | None) -> CType:
        with self.nested(), self.within(Frame(scope) if scope else self.frame):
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
        if isinstance(value, Whole):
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
            if (declaration := path.variable.declaration) and self._is_in_sight(declaration):
                steps = (f".{step}" if isinstance(step, str) else "[0]" for step in path.route)
                self.sizeofs[path.variable.name + "".join(steps)] = size
                return
        for typedef, named in self.types.typedefs.items():
            for depth, rows in enumerate(_rows(named)):
                if rows is outer and self._is_in_sight(typedef):
                    self.sizeofs[f"(*({typedef.name} *)0){'[0]' * depth}"] = self._bytes(
                        rows, place
                    )
                    return
        raise SourceError("`sizeof` of this array is not supported", place)

    def _is_in_sight(self, declaration: Declaration) -> bool:
        return self._site.find(declaration.name) is declaration

    def is_library(self, name: str) -> bool:
        """Whether the user's code gives a called name no meaning of its own."""
        found = self.frame.scope.find(name)
        is_own = found is not None and (found.kind != "function" or found.body is not None)
        return not is_own and not self.frame.find(name)

    def _call(self, node: Node) -> Value:
        place, arguments = node.coord, node.args.exprs if node.args else []
        if not isinstance(node.name, c_ast.ID):
            raise SourceError("a call through a pointer may have side effects", place)
        name = node.name.name
        declaration = self.frame.scope.find(name)
        if self.frame.find(name) or (declaration and declaration.kind != "function"):
            raise SourceError(f"a call through the pointer `{name}` may have side effects", place)
        if (defined := self.scanner.file_scope.find(name)) and defined.body is not None:
            return self.inline(defined, node)
        if name in library.CONSTANTS:
            return library.CONSTANTS[name]
        if (known := library.function(name, len(arguments), self.types.integer)) is None:
            message = f"`{name}` may have side effects: its body is not in the file, and it is"
            raise SourceError(f"{message} not one of the known mathematical functions", place)
        values = zip(self.operands(arguments), arguments, strict=True)
        return known(*(self.as_number(value, each.coord) for value, each in values))


def _is_null(node: Node) -> bool:
    match node:
        case c_ast.Cast(
            to_type=c_ast.Typename(type=c_ast.PtrDecl()), expr=c_ast.Constant(value="0")
        ):
            return True
    return False


def _parts(value: Value) -> tuple[Expr, ...]:
    match value:
        case Pointer(path) | Whole(path):
            return path.subscripts
        case None:
            return ()
    return (value,)


def _rows(ctype: CType) -> Iterator[ArrayOf]:
    while isinstance(ctype, ArrayOf):
        yield ctype
        ctype = ctype.target
