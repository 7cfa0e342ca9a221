"""What Python's operators make of values that have been evaluated."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from loopwright.frontend.python import library, list_code
from loopwright.frontend.python.arrays import (
    arithmetic,
    elementwise,
)
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.library.registry import numpy_call
from loopwright.frontend.python.lists import repeated
from loopwright.frontend.python.numba.arithmetic import NumbaArithmetic
from loopwright.frontend.python.outside import Environment
from loopwright.frontend.python.python_errors import check_operator
from loopwright.frontend.python.scalars import literal, operate, positive, select, truth
from loopwright.frontend.python.values import (
    Either,
    GrowingList,
    Masked,
    Maybe,
    Record,
    Scalar,
    Static,
    Tensor,
    Value,
    describe,
    is_list,
)
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Const, Expr, logical_and, logical_not, logical_or
from loopwright.ir.types import bool_

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floordiv",
    ast.Mod: "floormod",
    ast.Pow: "pow",
    ast.UAdd: "pos",
    ast.LShift: "shl",
    ast.RShift: "shr",
    ast.BitAnd: "bitand",
    ast.BitOr: "bitor",
    ast.BitXor: "bitxor",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.USub: "neg",
    ast.Invert: "invert",
}


@dataclass(frozen=True)
class Operators:
    b: Builder
    outside: Environment
    # In a function that has Numba's types.
    numba: NumbaArithmetic | None

    def binary(self, op: ast.AST, left: Value, right: Value) -> Value:
        result = self._binary(op, left, right)
        if isinstance(result, Scalar | Either) and type(op) in OPERATORS:
            check_operator(self.b, OPERATORS[type(op)], left, right)
        return result

    def _binary(self, op: ast.AST, left: Value, right: Value) -> Value:
        if isinstance(op, ast.MatMult):
            with self.b.reordered(self.numba is not None):
                return library.matmul(self.b, left, right)
        if not isinstance(left, Tensor) and not isinstance(right, Tensor):
            match op, left, right:
                case ast.Add(), tuple(), tuple() if is_list(left) == is_list(right):
                    return (tuple if isinstance(left, Record) else type(left))(left + right)
                case ast.Mult(), tuple(), Scalar():
                    return repeated(self.b, left, right)
                case ast.Mult(), Scalar(), tuple():
                    return repeated(self.b, right, left)
                case (_, tuple(), _) | (_, _, tuple()):
                    raise SourceError(f"{self.b.subject}, on a tuple or a list, is not supported")
        if self.numba is not None:
            return self.numba.operator(OPERATORS[type(op)], left, right)
        if isinstance(op, ast.Pow):
            return library.power(self.b, left, right)
        if isinstance(op, ast.Mod):
            return library.remainder(self.b, left, right)
        return arithmetic(self.b, partial(operate, OPERATORS[type(op)]), left, right)

    def updated(self, op: ast.AST, old: Value, operand: Value) -> Value:
        """What `old op= operand` assigns."""
        if self.numba and isinstance(old, Tensor | Masked) and not isinstance(op, ast.MatMult):
            return self.numba.update(OPERATORS[type(op)], old, operand)
        return self.binary(op, old, operand)

    def unary(self, op: ast.unaryop, operand: Value) -> Value:
        if isinstance(op, ast.Not):
            test = self.truth_of(operand)
            return (
                literal(not test.value) if isinstance(test, Const) else as_bool(logical_not(test))
            )
        if self.numba is not None:
            return self.numba.operator(OPERATORS[type(op)], operand)
        if isinstance(op, ast.UAdd):
            return elementwise(self.b, positive, operand)
        check_operator(self.b, OPERATORS[type(op)], operand)
        return elementwise(self.b, partial(operate, OPERATORS[type(op)]), operand)

    def truth_of(self, value: Value) -> Expr:
        match value:
            case Scalar() | Either():
                return self.b.test(truth(value))
            case Static(None | str() as constant) | (tuple() as constant):
                return Const(bool(constant), bool_)
            case GrowingList(_, count):
                return truth(Scalar(self.b.remember(count)))
        raise SourceError(f"the truth of {describe(value)} is not supported; use np.any or np.all")

    def compared(self, op: ast.cmpop, left: Value, right: Value) -> Value:
        test: Expr
        match op, left, right:
            case ast.Is() | ast.IsNot(), Static(first), Static(second):
                test = Const(self.outside.compare(first, "is", second), bool_)
            case ast.Is() | ast.IsNot(), Maybe(), Static(None):
                test = self.truth_of(left[0])
            case (ast.Is() | ast.IsNot(), Static(), _) | (ast.Is() | ast.IsNot(), _, Static()):
                test = Const(False, bool_)
            case ast.In() | ast.NotIn(), _, tuple():
                test = self._joined(logical_or, [(left, item) for item in right])
            case ast.In() | ast.NotIn(), Scalar() | Either(), Tensor():
                test = self.truth_of(numpy_call(self.b, np.any, self.binary(ast.Eq(), left, right)))
            case ast.In() | ast.NotIn(), _, GrowingList():
                test = self.truth_of(self.b.inlined(list_code.contains, right, left))
            case ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE(), tuple(), tuple() if self.numba:
                test = self._ordered(op, left, right)
            case ast.Eq() | ast.NotEq(), tuple(), tuple() if is_list(left) != is_list(right):
                test = Const(False, bool_)
            case ast.Eq() | ast.NotEq(), tuple(), tuple():
                lengths = literal(len(left)), literal(len(right))
                test = self._joined(logical_and, [lengths, *zip(left, right, strict=False)])
            case ast.Eq() | ast.NotEq(), Static(first), Static(second):
                test = Const(self.outside.compare(first, "==", second), bool_)
            case ast.Eq() | ast.NotEq(), Scalar() | Either() | tuple(), Static(None | str()):
                test = Const(False, bool_)
            case ast.Is() | ast.IsNot() | ast.In() | ast.NotIn(), _, _:
                raise SourceError(f"{self.b.subject} is not supported for {describe(right)}")
            case _:
                return self.binary(op, left, right)
        negated = isinstance(op, ast.IsNot | ast.NotIn | ast.NotEq)
        return self.unary(ast.Not(), as_bool(test)) if negated else as_bool(test)

    def _ordered(self, op: ast.cmpop, left: tuple[Value, ...], right: tuple[Value, ...]) -> Expr:
        """The first pair that differs decides, or else the lengths do."""
        test = self.truth_of(self.compared(op, literal(len(left)), literal(len(right))))
        for pair in reversed([*zip(left, right, strict=False)]):
            differs, holds = (self.truth_of(self.compared(e, *pair)) for e in (ast.NotEq(), op))
            test = select(differs, holds, test)
        return test

    def _joined(self, join: Callable[[Expr, Expr], Expr], pairs: list[tuple[Value, Value]]) -> Expr:
        """Whether any, or all, of `pairs` are equal."""
        neutral = Const(join is logical_and, bool_)
        tests = [self.truth_of(self.compared(ast.Eq(), *pair)) for pair in pairs]
        tests = [test for test in tests if test != neutral] or [neutral]
        return next((test for test in tests if isinstance(test, Const)), reduce(join, tests))


def as_bool(test: Expr) -> Scalar:
    return Scalar(test, weak=True)
