"""Expressions are evaluated to values, and leave behind whatever code has to run first."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from loopwright.frontend.python import comprehensions, growing, library
from loopwright.frontend.python.arrays import (
    as_tensor,
    as_value,
    bounded,
    pick,
    set_on_every_path,
    settle,
)
from loopwright.frontend.python.frame import Frame
from loopwright.frontend.python.indexing import subscript
from loopwright.frontend.python.library.sequences import element_of
from loopwright.frontend.python.list_code import for_heap
from loopwright.frontend.python.lists import ListVariable
from loopwright.frontend.python.maybes import number_of
from loopwright.frontend.python.numba.arithmetic import NumbaArithmetic
from loopwright.frontend.python.numba.conversions import unified
from loopwright.frontend.python.numba.kernels import Relative
from loopwright.frontend.python.numba.options import CPYTHON
from loopwright.frontend.python.numba.scalars import as_type, truncated, typed
from loopwright.frontend.python.operators import Operators, as_bool
from loopwright.frontend.python.outside import Environment
from loopwright.frontend.python.records import field_of, record_maker
from loopwright.frontend.python.syntax import changed_list, is_literal, unsupported
from loopwright.frontend.python.values import (
    Function,
    GrowingList,
    List,
    Masked,
    Maybe,
    Record,
    Scalar,
    Slice,
    Static,
    Tensor,
    Value,
    arrays_in,
    as_tuple,
    describe,
    expressions,
    has_array,
    is_named_tuple,
    members,
)
from loopwright.frontend.python.wrapping import note_if_narrow
from loopwright.ir.code import Assign, Item, arrays_written, bodies, items
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Const, Expr
from loopwright.ir.statement import Series
from loopwright.ir.types import bool_

DEEPEST_EXPRESSION = 200


_MAKE_ARRAYS = Static(np.array), Static(np.asarray)

Thunk = Callable[[], Value]


@dataclass
class ExpressionTranslator:
    frame: Frame
    outside: Environment
    # Makes a callable of a Python function, or of one that is defined in the kernel.
    inlined: Callable[[ExpressionTranslator, object], Function | None]

    def __post_init__(self) -> None:
        self.b = self.frame.b
        self.numba = NumbaArithmetic(self.b) if self.frame.source.semantics.numba_types else None
        self.operators = Operators(self.b, self.outside, self.numba)

    def value(self, node: ast.expr) -> Value:
        if not isinstance(found := self.value_or_none(node), Maybe):
            return found
        with self.b.at(node):
            return number_of(self.frame, found, node)

    def value_or_none(self, node: ast.expr) -> Value:
        """It may be a `Maybe`."""
        if self.numba is None:
            return self._value(node)
        with self.b.at(node):
            if not is_literal(node):
                return typed(self._value(node))
            plain = Frame(self.b, replace(self.frame.source, semantics=CPYTHON))
            return typed(self._in(plain, node))

    def _in(self, frame: Frame, node: ast.expr) -> Value:
        return replace(self, frame=frame).value(node)

    def _value(self, node: ast.expr) -> Value:
        with self.b.at(node):
            match node:
                case ast.Constant(constant):
                    return self.outside.constant(constant)
                case ast.Name(name):
                    return self._variable(name)
                case ast.Tuple(parts):
                    return self._unpacked(parts, self.values(parts))
                case ast.ListComp():
                    return comprehensions.as_list(self.frame, node, self._in)
                case ast.List(parts):
                    return List(self._unpacked(parts, self.values(parts)))
                case ast.Slice(start, stop, step):
                    ends = self.values([p or ast.Constant(None) for p in (start, stop, step)])
                    return Slice(*map(truncated, ends)) if self.numba else Slice(*ends)
                case ast.Attribute(owner, name):
                    return self._attribute(self.value(owner), name)
                case ast.Subscript(owner, index):
                    return self._subscript(*self.values((owner, index)))
                case ast.BinOp():
                    return self._chain(node)
                case ast.UnaryOp(op, operand):
                    return self.operators.unary(op, self.value(operand))
                case ast.BoolOp(op, [first, *rest]):
                    return self._logical(op, self.value(first), [*map(self._later, rest)])
                case ast.Compare(left, ops, rights):
                    is_identity = len(ops) == 1 and isinstance(ops[0], ast.Is | ast.IsNot)
                    first_value = self.value_or_none(left) if is_identity else self.value(left)
                    return self._comparison(first_value, ops, rights)
                case ast.IfExp():
                    return self._conditional(node)
                case ast.Call():
                    return bounded(self.b, self._call(node))
                case ast.Lambda() if function := self.inlined(self, node):
                    return function
            raise unsupported(node)

    def test(self, node: ast.expr) -> Expr:
        with self.b.at(node):
            if not isinstance(node, ast.BoolOp):
                return self.operators.truth_of(self.value(node))
            first, *rest = (partial(self._tested, each) for each in node.values)
            value = self._logical(node.op, first(), [*rest])
            return self.operators.truth_of(typed(value) if self.numba else value)

    def _tested(self, node: ast.expr) -> Value:
        """An operand of `and` or `or` of which only the truth matters."""
        value = self.value(node)
        return as_bool(self.operators.truth_of(value)) if isinstance(value, GrowingList) else value

    def as_array(self, node: ast.expr) -> Value:
        """The value of an expression that is to be an array. A comprehension may then be long."""
        with self.b.at(node):
            if isinstance(node, ast.ListComp):
                return comprehensions.as_array(self.frame, node, self._in)
            return self.value(node)

    def values(self, nodes: Sequence[ast.expr], after: Sequence[Value] = ()) -> list[Value]:
        """`after`, then the values of `nodes` from left to right. One with a star gives a tuple."""
        values = [*after]
        for node in nodes:
            with self.b.collect() as code:
                value = self.value(node.value if isinstance(node, ast.Starred) else node)
            values = [*self.outlast(values, code), value]
        return values

    def outlast(self, values: Sequence[Value], code: Sequence[Item]) -> list[Value]:
        """Add `code`, and return `values` as they were before it ran."""
        if written := arrays_written(code):
            views = tuple(v for v in members(tuple(values)) if isinstance(v, Tensor) and v.view)
            if written & self.b.copies.originals(arrays_in(*expressions(views))):
                raise SourceError(
                    f"{self.b.subject} changes an array that a reshaped one, which is still in "
                    "use, may or may not be a view of"
                )
            values = [
                settle(self.b, v) if written & arrays_in(*expressions(v)) else v for v in values
            ]
        self.b.code += code
        return [*values]

    def _later(self, node: ast.expr) -> Thunk:
        return partial(self.value, node)

    def _unpacked(self, nodes: Sequence[ast.expr], values: Sequence[Value]) -> tuple[Value, ...]:
        parts: list[Value] = []
        for node, value in zip(nodes, values, strict=True):
            if not isinstance(node, ast.Starred):
                parts.append(value)
            elif isinstance(items := self.outside.as_sequence(value), tuple):
                parts += items
            else:
                raise SourceError(f"`*` unpacks a tuple, not {describe(value)}")
        return tuple(parts)

    def _variable(self, name: str) -> Value:
        frame: Frame | None = self.frame
        while frame is not None:
            if name in frame.own_names or name.startswith("$"):
                return frame.read(name)
            frame = frame.enclosing
        return self.outside.name(self.frame.source.function, name)

    def _attribute(self, owner: Value, name: str) -> Value:
        if (found := library.attribute(self.b, owner, name)) is not None:
            return (
                self.numba.method(name, found)
                if self.numba and isinstance(found, Function)
                else found
            )
        if isinstance(owner, GrowingList):
            return growing.method(self.frame, owner, name)
        if isinstance(owner, Record):
            return field_of(owner, name)
        if isinstance(owner, Static):
            return self.outside.attribute(owner.value, name)
        raise SourceError(f"`.{name}` of {describe(owner)} is not supported")

    def _subscript(self, owner: Value, index: Value) -> Value:
        match owner, index:
            case Tensor() | Masked(), _:
                found = subscript(self.b, as_tensor(self.b, owner), index)
                return found if isinstance(found, Masked) else as_value(found)
            case tuple(), _:
                return element_of(self.b, owner, index)
            case GrowingList(), _:
                return growing.item_of(self.b, owner, index)
            case Static(Relative() as neighbours), _:
                return neighbours.item(self.b, index)
            case Static(maker), _ if (grid := library.grid(self.b, maker, index)) is not None:
                return grid
            case Static(table), Static(key) | Scalar(Const(key)):
                return self.outside.item(table, key)
        raise SourceError(f"{self.b.subject}, a subscript of {describe(owner)}, is not supported")

    def _chain(self, node: ast.BinOp) -> Value:
        """`a + b + c + ...`, whose tree is as deep as it is long."""
        chain = [node]
        while isinstance(left := chain[-1].left, ast.BinOp):
            if self.numba and is_literal(left):
                break
            chain.append(left)
        if len(chain) > DEEPEST_EXPRESSION:
            raise SourceError(f"an expression is nested more than {DEEPEST_EXPRESSION} deep")
        value = self.value(chain[-1].left)
        for link in reversed(chain):
            with self.b.at(link):
                value = self.operators.binary(link.op, *self.values([link.right], after=[value]))
        return value

    def _logical(self, op: ast.boolop, first: Value, rest: list[Thunk]) -> Value:
        if not rest:
            return first
        first = bounded(self.b, first)
        test, decided = self.operators.truth_of(first), isinstance(op, ast.Or)
        if isinstance(first, Scalar) and first.dtype == bool_:
            first = Scalar(Const(decided, bool_), first.weak)
        arms = [lambda: self._logical(op, rest[0](), rest[1:]), lambda: first]
        return self._choice(test, *(reversed(arms) if decided else arms))

    def _conditional(self, node: ast.IfExp) -> Value:
        test, arms = self.test(node.test), (node.body, node.orelse)
        chosen = self._choice(test, *(partial(self.value_or_none, arm) for arm in arms))
        if isinstance(test, Const) and isinstance(chosen, Scalar) and self.types_both(node.test):
            with self.never():
                other = self.value(arms[bool(test.value)])
                if isinstance(other, Scalar):
                    return as_type(chosen, unified((chosen.dtype, other.dtype)))
        return chosen

    def types_both(self, test: ast.expr) -> bool:
        """Whether Numba takes types from both arms of a branch, which a flag decides here."""
        nodes = [*ast.walk(test)]
        is_pruned = any(
            isinstance(node, ast.Is | ast.IsNot) or getattr(node, "attr", "") == "ndim"
            for node in nodes
        )
        names = {node.id for node in nodes if isinstance(node, ast.Name)}
        return self.numba is not None and not is_pruned and bool(names & self.frame.own_names)

    @contextmanager
    def never(self) -> Iterator[None]:
        """For code that cannot run, and is only looked at for its types."""
        with suppress(SourceError), self.b.collect(self.b.under(Const(False, bool_))):
            yield

    def _choice(self, test: Expr, then: Thunk, otherwise: Thunk) -> Value:
        b = self.b
        if isinstance(test, Const):
            return then() if test.value else otherwise()
        values, blocks = [], []
        scopes = b.under(test, True), b.under(test, False)
        for scope, arm in zip(scopes, (then, otherwise), strict=True):
            with b.collect(scope) as code:
                value = arm()
                value = settle(b, value) if has_array(value) else value
            values.append(set_on_every_path(b, value, code))
            blocks.append(code)
        for at, value in enumerate(values):
            if isinstance(value, Masked):
                with b.collect(scopes[at]) as code:
                    values[at] = as_tensor(b, value)
                blocks[at] += code
        b.require_shared(*scopes)
        if not all(map(_only_checks, blocks)) or any(map(has_array, values)):
            test = b.remember(test)
        b.branch(test, *blocks)
        try:
            return pick(b, test, *values)
        except SourceError as error:
            raise SourceError(f"{b.subject} is not supported: {error.message}") from None

    def _comparison(self, left: Value, ops: list[ast.cmpop], rights: list[ast.expr]) -> Value:
        left, right = self.values(rights[:1], after=[left])
        result = self.operators.compared(ops[0], left, right)
        rest: list[Thunk] = [partial(self._comparison, right, ops[1:], rights[1:])]
        return self._logical(ast.And(), result, rest if ops[1:] else [])

    def _call(self, node: ast.Call) -> Value:
        if any(keyword.arg is None for keyword in node.keywords):
            raise SourceError("unpacking with `**` is not supported")
        callee = self._callee(node)
        function = self._function(callee.value) if isinstance(callee, Static) else callee
        if not isinstance(function, Function):
            raise SourceError(f"calling `{ast.unparse(node.func)}` is not supported")
        given = [*node.args, *(keyword.value for keyword in node.keywords)]
        ready: list[Value] = [function.receiver]
        if node.args and isinstance(node.args[0], ast.ListComp) and callee in _MAKE_ARRAYS:
            ready.append(self.as_array(given.pop(0)))
        receiver, *values = self.values(given, after=ready)
        if isinstance(callee, Static) and library.has(callee.value):
            stand_in = partial(growing.as_argument, self.b, callee.value)
            values = [stand_in(each) if isinstance(each, GrowingList) else each for each in values]
        positional = *as_tuple(receiver), *self._unpacked(node.args, values[: len(node.args)])
        named = zip(node.keywords, values[len(node.args) :], strict=True)
        result = function.call(*positional, **{str(each.arg): value for each, value in named})
        if callee == Static(sum):
            note_if_narrow(self.b, self.b.subject, result)
        if callee != Static(list) and _may_hold_list(result):
            for name in (part.id for part in given if isinstance(part, ast.Name)):
                self.frame.share(name)
        return result

    def _callee(self, node: ast.Call) -> Value:
        match node.func, changed_list(node):
            case ast.Attribute(ast.Name(owner), method), name if owner == name:
                return self.list_method(owner, method) or self.value(node.func)
            case _, str(name) if self.frame.holds_list(name):
                callee = self.value(node.func)
                if isinstance(callee, Static) and for_heap(callee.value):
                    return ListVariable(self.frame, name).as_heap(callee.value)
                return callee
        return self.value(node.func)

    def list_method(self, name: str, method: str) -> Function | None:
        """None unless the variable holds a list."""
        if held := self.frame.growing_list(name):
            return growing.method(self.frame, held, method)
        return (
            ListVariable(self.frame, name).method(method) if self.frame.holds_list(name) else None
        )

    def _function(self, callee: object) -> Function | None:
        if self.numba and (code := for_heap(callee)):
            return growing.heap_function(self.frame, code)
        if (found := library.function(self.b, callee)) is not None:
            return self.numba.function(callee, found) if self.numba else found
        if is_named_tuple(callee):
            return record_maker(self.outside, callee)
        return self.inlined(self, callee)


def _may_hold_list(value: Value) -> bool:
    is_holder = isinstance(value, List | Function)
    return is_holder or (isinstance(value, tuple) and any(map(_may_hold_list, value)))


def _only_checks(code: Iterable[Item]) -> bool:
    """Whether it is all set aside. That changes nothing that a test reads, and shifts no names."""
    parts = (each for each in items(tuple(code)) if not bodies(each))
    return all(isinstance(each, Assign) and each.series is Series.ASIDE for each in parts)
