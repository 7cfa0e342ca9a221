"""The uses of a variable that holds a number or None."""

import ast
from dataclasses import replace

from loopwright.frontend.python.cells import NumberState
from loopwright.frontend.python.frame import Frame
from loopwright.frontend.python.scalars import literal, truth
from loopwright.frontend.python.states import CompoundState
from loopwright.frontend.python.values import Maybe, Value, as_number
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Const
from loopwright.ir.types import bool_


def number_of(frame: Frame, maybe: Maybe, node: ast.expr) -> Value:
    """As a subscript, a truth value or an argument, None has a meaning. An operator raises."""
    b, is_none = frame.b, truth(as_number(maybe[0]))
    if is_none != Const(False, bool_):
        if not any(_operates_on(parent, node) for parent in ast.walk(frame.source.tree)):
            raise SourceError(f"{b.subject} may be None; rule that out with an `if` first")
        with b.only_if(b.test(is_none)):
            b.fail(TypeError, "{} is None")
    return maybe[1]


def _operates_on(parent: ast.AST, node: ast.expr) -> bool:
    match parent:
        case ast.BinOp(left, _, right) | ast.AugAssign(left, _, right):
            return node in (left, right)
        case ast.Compare(left, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()], [right]):
            return node in (left, right)
        case ast.UnaryOp(op, operand):
            return operand is node and not isinstance(op, ast.Not)
    return False


def narrow(frame: Frame, test: ast.expr, holds: bool) -> None:
    """Record which variables are not None, on the path where `test` has this outcome."""
    match test:
        case ast.UnaryOp(ast.Not(), inner):
            narrow(frame, inner, not holds)
        case ast.BoolOp(op, parts) if isinstance(op, ast.And) == holds:
            for part in parts:
                narrow(frame, part, holds)
        case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot() as op], [ast.Constant(None)]):
            whole, flag = (frame.variables.get(each) for each in (name, f"{name}[0]"))
            is_maybe = whole and whole.state == CompoundState(Maybe, 2)
            is_number = isinstance(op, ast.IsNot) == holds
            if is_maybe and is_number and flag and isinstance(flag.state, NumberState):
                no = literal(False)
                state = replace(flag.state, known=no.expr, direct=no)
                frame.variables[f"{name}[0]"] = replace(flag, state=state)
