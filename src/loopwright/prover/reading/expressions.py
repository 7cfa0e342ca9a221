"""Expressions. Side effects become actions at once, and the value is what is left."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

from pycparser import c_ast

from loopwright.frontend.c import operators
from loopwright.frontend.c.syntax import Node
from loopwright.ir.affine import FALSE, Condition, var
from loopwright.ir.expr import (
    Access,
    Const,
    Expr,
    Holds,
    Select,
    arrays_read,
    logical_and,
    logical_or,
    walk,
)
from loopwright.ir.types import bool_, i32, i64
from loopwright.prover.reading.arithmetic import whole
from loopwright.prover.reading.declaring import DeclarationReader
from loopwright.prover.reading.integers import ZERO, Strided, extreme
from loopwright.prover.reading.state import Alias, Restart
from loopwright.prover.reading.trees import STEPS, calls_in, changed_names, is_same_and_pure
from loopwright.prover.reading.values import (
    Cursor,
    Fork,
    Fresh,
    Holder,
    PointerType,
    Pointing,
    RowType,
    Truth,
    Type,
    Value,
    Vector,
    VectorType,
    Whole,
    cursors,
    each_cursor,
    target_of,
)
from loopwright.prover.routine import UNUSED, Need, null_flag


class ValueReader(DeclarationReader):
    @abstractmethod
    def call(self, node: Node) -> Value: ...

    def value(self, node: Node) -> Value:
        match node:
            case c_ast.ID():
                found = self.lookup(node.name)
                assert not isinstance(found, Alias)
                return self.fetched(found, node) if isinstance(found, Holder) else found
            case c_ast.Constant():
                literal = operators.literal(node.value, self.integer_type, self.place)
                return self.as_whole(literal) or literal
            case c_ast.BinaryOp(op="&&" | "||"):
                return self._logical(node)
            case c_ast.BinaryOp():
                return self._remainder_test(node) or self.combined(
                    node.op, *self.values((node.left, node.right))
                )
            case c_ast.TernaryOp():
                return self._conditional(node)
            case c_ast.ArrayRef():
                return self._element(node)
            case c_ast.UnaryOp():
                return self._unary(node)
            case c_ast.Assignment():
                return self._stored(self._assignment(node))
            case c_ast.Cast():
                kind, value = self.type_of(node.to_type), self.value(node.expr)
                if kind is None:
                    self.discard(value)
                    return None
                if isinstance(kind, PointerType) and isinstance(value, Cursor | Fork):
                    return self.retyped(value, kind.target)
                return self.converted(value, kind)
            case c_ast.FuncCall():
                return self.call(node)
            case c_ast.ExprList():
                for each in node.exprs[:-1]:
                    self.perform(each)
                return self.value(node.exprs[-1])
            case c_ast.CompoundLiteral() if isinstance(kind := self.type_of(node.type), VectorType):
                return self.initial(node.init, kind)
            case c_ast.StructRef():
                raise self.refusal("a member of a struct")
        raise self.refusal("this kind of expression")

    def values(self, nodes: Sequence[Node]) -> list[Value]:
        """Of operands, which C may evaluate in any order."""
        actions, found, ends = self.routine.actions, [], [len(self.routine.actions)]
        for node in nodes:
            found.append(self.value(node))
            ends.append(len(actions))
        if ends[0] != ends[-1]:
            parts = [actions[start:stop] for start, stop in pairwise(ends)]
            used = [
                arrays_read(*_data_in(value)).union(*(each.statement.arrays for each in part))
                for value, part in zip(found, parts, strict=True)
            ]
            for at, part in enumerate(parts):
                others = frozenset().union(*used[:at], *used[at + 1 :])
                if any(each.array in others for each in part):
                    raise self.refusal("operands with side effects, whose order C leaves open")
        return found

    def perform(self, node: Node) -> None:
        """An expression whose value is not used."""
        match node:
            case c_ast.Assignment():
                self._assignment(node)
            case c_ast.UnaryOp(op=op) if op in STEPS:
                self._update(node.expr, STEPS[op], lambda: whole(1))
            case c_ast.ExprList():
                for each in node.exprs:
                    self.perform(each)
            case c_ast.Compound():  # as in `assert`
                self.run(node)
            case _:
                self.discard(self.value(node))

    def discard(self, value: Value) -> None:
        """It is still computed, and so its reads must be in bounds."""
        if isinstance(value, Vector):
            self.vector_temporary(value, UNUSED)
        else:
            for each in _data_in(value):
                if any(isinstance(part, Access) for part in walk(each)) or _divides(each):
                    self.evaluate_unused(each)

    def fetched(self, place: Holder | Pointing, node: Node | None = None) -> Value:
        if not isinstance(place, Holder):
            return self.load(place, node)
        if place.home is not None:
            return self.load(place.home, node)
        return self.fixed[place] if place in self.fixed else self.recalled(place)

    def location(self, node: Node) -> Holder | Pointing:
        match node:
            case c_ast.ID() if isinstance(found := self.lookup(node.name), Holder):
                return found
            case c_ast.UnaryOp(op="*"):
                return self.pointer(self.value(node.expr))
            case c_ast.ArrayRef():
                return self._subscripted(node, *self.values((node.name, node.subscript)))
            case c_ast.StructRef():
                raise self.refusal("a member of a struct")
        raise self.refusal("this is no place in memory")

    def _subscripted(self, node: Node, base: Value, index: Value) -> Pointing:
        if isinstance(base, Vector):
            vector = self.address(node.name)
            base = self.retyped(vector, base.value.dtype)
        return self.moved(self.pointer(base), self.offset(index), is_subscript=True)

    def _element(self, node: Node) -> Value:
        base, index = self.values((node.name, node.subscript))
        if not isinstance(base, Vector):
            return self.load(self._subscripted(node, base, index), node)
        if (lane := self.affine_value(index)) is None:
            raise self.refusal("a lane that the data choose")
        self.demand(Need.VALID_CALL, (lane >= 0) & (lane < base.lanes))
        if not isinstance(base.value, Access):
            self.discard(base)
        return base.lane(lane)

    def address(self, node: Node) -> Pointing:
        place = self.location(node)
        if not isinstance(place, Holder):
            return each_cursor(place, lambda each: replace(each, is_direct=False))
        return self.home_of(place)

    def pointer(self, value: Value) -> Pointing:
        if not isinstance(value, Cursor | Fork):
            raise self.refusal("this is not a pointer to a known array")
        return value

    def type_of_operand(self, node: Node) -> Type:
        """That of `sizeof` or `typeof`, which is not evaluated."""
        if isinstance(node, c_ast.Typename):
            return self.type_of(node)
        mark, state = self.mark(), self.here()
        try:
            match node:
                case c_ast.ID() if isinstance(holder := self.lookup(node.name), Holder):
                    return holder.type
                case c_ast.UnaryOp(op="*", expr=c_ast.ID()) | c_ast.ArrayRef(name=c_ast.ID()):
                    kind = self.type_of_operand(node.expr if hasattr(node, "op") else node.name)
                    if isinstance(kind, PointerType | RowType):
                        return kind.target
                case c_ast.ArrayRef() | c_ast.UnaryOp(op="*"):
                    return target_of(self.pointer(self.location(node)))  # type: ignore[arg-type]
            value = self.value(node)
            if isinstance(value, Cursor | Fork):
                return PointerType(target_of(value))
            dtype = self.data(value).dtype
            return i32 if dtype == bool_ else dtype
        finally:
            self.forget_since(mark)
            self.resume(state)

    def _unary(self, node: Node) -> Value:
        match node.op:
            case "*":
                return self.fetched(self.location(node), node)
            case "&":
                return self.address(node.expr)
            case "sizeof":
                size = self.size_of(self.type_of_operand(node.expr))
                return Whole(size, self.integer_type("long", True), size.constant is not None)
            case "++" | "--":
                return self._stored(self._update(node.expr, STEPS[node.op], lambda: whole(1)))
            case "p++" | "p--":
                place = self._settled(self.location(node.expr))
                old = self.fetched(place, node.expr)
                old = self.temporary(old) if isinstance(old, Expr) else old
                self._write(place, self._changed(place, STEPS[node.op], old, whole(1)), node.expr)
                return old
            case "+" | "-" | "~" | "!":
                return self.unary(node.op, self.value(node.expr))
        raise self.refusal(f"the operator `{node.op}`")

    def _assignment(self, node: Node) -> Holder | Pointing:
        if node.op != "=":
            place = self._update(node.lvalue, node.op[:-1], lambda: self.value(node.rvalue))
        else:
            value = self.value(node.rvalue)
            place = self._target(node.lvalue, value)
            self._write(place, value, node.lvalue)
        return place

    def _update(self, node: Node, symbol: str, operand: Callable[[], Value]) -> Holder | Pointing:
        before = len(self.routine.actions)
        value = operand()
        written = {each.array for each in self.routine.actions[before:]}
        place = self._target(node, value)
        old = self.fetched(place, node)
        if not written.isdisjoint(arrays_read(*_data_in(old))):
            raise self.refusal("operands with side effects, whose order C leaves open")
        self._write(place, self._changed(place, symbol, old, value), node)
        return place

    def _target(self, node: Node, value: Value) -> Holder | Pointing:
        before = len(self.routine.actions)
        place = self.location(node)
        read = arrays_read(*_data_in(value))
        if any(each.array in read for each in self.routine.actions[before:]):
            raise self.refusal("operands with side effects, whose order C leaves open")
        return place

    def _stored(self, place: Holder | Pointing) -> Value:
        """The value of an assignment."""
        for _, each in () if isinstance(place, Holder) else cursors(place):
            if each.buffer.name in arrays_read(*_data_in(each)):
                raise self.refusal("a store that may change its own subscript")
        return self.fetched(place)

    def _settled(self, place: Holder | Pointing) -> Holder | Pointing:
        return place if isinstance(place, Holder) else self.settled(place)

    def _changed(self, place: Holder | Pointing, symbol: str, old: Value, by: Value) -> Value:
        is_narrow = isinstance(old, Whole) and old.dtype.bits < 32 and old.dtype != bool_
        is_flag = isinstance(place, Holder) and place.type == bool_
        if is_narrow and not is_flag and symbol in "+-" and isinstance(by, Whole):
            assert isinstance(old, Whole)
            # A narrow counter wraps as it is stored, so it need not wrap before.
            if by.value.constant is not None and abs(by.value.constant) < 2**16:
                step = by.value if symbol == "+" else by.value.scaled(-1)
                return Whole(old.value + step, old.dtype, is_exact=False)
        return self.combined(symbol, old, by)

    def _write(self, place: Holder | Pointing, value: Value, node: Node) -> None:
        if isinstance(place, Holder):
            self.assign(place, value, node)
        else:
            self.put(place, value, node)

    def combined(self, symbol: str, left: Value, right: Value) -> Value:
        is_pointer = [isinstance(e, Cursor | Fork | Fresh) or e is None for e in (left, right)]
        if not any(is_pointer):
            return self.binary(symbol, left, right)
        if symbol in ("==", "!=") and {left, right} & {None, whole(0)}:
            is_set = self.test(right if left in (None, whole(0)) else left)
            assert not isinstance(is_set, Expr)
            return Truth(is_set if symbol == "!=" else ~is_set)
        if all(is_pointer):
            gap = Whole(self._distance(self.pointer(left), self.pointer(right)), i64)
            return gap if symbol == "-" else self.binary(symbol, gap, whole(0))
        pointer, index = (left, right) if is_pointer[0] else (right, left)
        by = self.offset(index)
        if symbol == "-":
            by = by.scaled(-1) if isinstance(by, Strided) else operators.call("neg", by)
        return self.moved(self.pointer(pointer), by)

    def _distance(self, one: Pointing, other: Pointing) -> Strided:
        if isinstance(one, Cursor) and isinstance(other, Cursor) and one.buffer is other.buffer:
            gaps = [a - b for a, b in zip(one.indices, other.indices, strict=True)]
            if one.target == one.buffer.dtype and not any((*one.lookups, *other.lookups)):
                total = gaps[0] if gaps else ZERO
                for gap, row in zip(gaps[1:], one.buffer.rows, strict=True):
                    total = self.product(total, Strided(row)) + gap
                return total
        raise self.refusal("a comparison of pointers that may lead to different arrays")

    def test(self, value: Value) -> Condition | Expr:
        if value is None:
            return FALSE
        if not isinstance(value, Cursor | Fork):
            return super().test(value)
        found = FALSE
        for when, each in cursors(value):
            name = each.buffer.name
            if any(passed.name == name for passed in self.routine.parameters):
                if name not in self.lessons.nullable:
                    self.lessons.nullable.add(name)
                    raise Restart
                if any(at != ZERO for at in each.indices) or any(each.lookups):
                    raise self.refusal("a test of a pointer that has moved")
                when &= var(null_flag(name)) <= 0
            found |= when
        return found

    def _remainder_test(self, node: Node) -> Value:
        """`x % 2 == 0`, which holds whichever way the division rounds."""
        match node:
            case c_ast.BinaryOp(
                op="==" | "!=",
                left=c_ast.BinaryOp(op="%", left=left, right=c_ast.Constant() as right),
                right=c_ast.Constant(value="0"),
            ) if not any(changed_names(left)) and not any(calls_in(left)):
                value, by = map(self.affine_value, self.balanced(*self.values((left, right))))
                if value is not None and by is not None and by.constant > 0:
                    is_multiple = (value % by.constant).equals(0)
                    return Truth(is_multiple if node.op == "==" else value % by.constant > 0)
        return None

    def _arms(
        self, test: Condition | Expr, then: Callable[[], Value], otherwise: Callable[[], Value]
    ) -> tuple[Value, Value]:
        before = len(self.routine.actions)
        found = self.branch(test, then, otherwise)
        if isinstance(test, Expr):
            written = {each.array for each in self.routine.actions[before:]}
            if not written.isdisjoint(arrays_read(test)):
                raise self.refusal("an arm that changes what its test has read")
        return found

    def _logical(self, node: Node) -> Value:
        first, is_and = self.test(self.value(node.left)), node.op == "&&"
        arms = (lambda: self._truth(node.right), lambda: None)
        found = self._arms(first, *(arms if is_and else arms[::-1]))[0 if is_and else 1]
        second = self.test(found)
        if not isinstance(first, Expr) and not isinstance(second, Expr):
            return Truth(first & second if is_and else first | second)
        one, other = (each if isinstance(each, Expr) else Holds(each) for each in (first, second))
        return (logical_and if is_and else logical_or)(one, other)

    def _truth(self, node: Node) -> Value:
        test = self.test(self.value(node))
        return test if isinstance(test, Expr) else Truth(test)

    def _conditional(self, node: Node) -> Value:
        if (found := self._extremum(node)) is not None:
            return found
        test = self.test(self.value(node.cond))
        then, otherwise = self._arms(
            test, lambda: self._made_exact(node.iftrue), lambda: self._made_exact(node.iffalse)
        )
        if isinstance(then, Vector) and isinstance(otherwise, Vector):
            picks = test if isinstance(test, Expr) else Holds(test)
            return Vector(Select(picks, then.value, otherwise.value), then.lanes)
        if isinstance(then, Cursor | Fork) and not isinstance(test, Expr):
            other = self.pointer(otherwise)
            if target_of(other) != target_of(then):
                raise self.refusal("a choice between pointers of two types")
            return Fork(test, then, other)
        return self.selected(test, then, otherwise)

    def _made_exact(self, node: Node) -> Value:
        """The test may be what shows that an unsigned value has not wrapped."""
        value = self.value(node)
        found = self.exact(value) if isinstance(value, Whole) else None
        return Whole(found, value.dtype) if found and isinstance(value, Whole) else value

    def _extremum(self, node: Node) -> Value:
        """What a `min` macro expands to. Nested ones would be read again and again."""
        test = node.cond
        if not (isinstance(test, c_ast.BinaryOp) and test.op in ("<", "<=", ">", ">=")):
            return None
        arms, sides = (node.iftrue, node.iffalse), (test.left, test.right)
        for is_straight in (True, False):
            if all(map(is_same_and_pure, arms if is_straight else arms[::-1], sides)):
                pair = self.balanced(*self.values(sides))
                one, other = map(self.affine_value, pair)
                if one is None or other is None:
                    return None
                op = "min" if test.op.startswith("<") == is_straight else "max"
                assert isinstance(pair[0], Whole)
                return Whole(Strided(extreme(op, one, other)), pair[0].dtype)
        return None


def _data_in(value: Value) -> list[Expr]:
    match value:
        case Vector():
            return [value.value]
        case Cursor() | Fork():
            return [at for _, each in cursors(value) for at in each.lookups if at]
    return [value] if isinstance(value, Expr) and not isinstance(value, Const) else []


def _divides(value: Expr) -> bool:
    return any(getattr(part, "op", "").startswith("trunc") for part in walk(value))
