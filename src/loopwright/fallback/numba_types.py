"""A driver with Numba's operators, signature and `locals=`, so that CPython gives Numba's results.

s += a[i] * 2       ->      s = iadd(s, mul(a[i], 2))
"""

import ast
from collections.abc import Container, Mapping
from copy import copy
from functools import cache, partial
from typing import Any

import numpy as np

from loopwright.fallback.outlining import placed
from loopwright.frontend.python.numba import interpreted
from loopwright.frontend.python.numba.objects import stand_in, through_numba
from loopwright.frontend.python.obstacles import resolved
from loopwright.frontend.python.operators import OPERATORS
from loopwright.frontend.python.source import Source
from loopwright.frontend.python.syntax import assigned_names, is_literal, parameter_names
from loopwright.ir.types import DType
from loopwright.runtime.operators import quick_operator, unless_plain

_RESULT_TYPE, _OWNER, _INDEX = "_lw_result_type", "_lw_owner", "_lw_index"


def with_numba_types(
    source: Source, body: list[ast.stmt], names: Mapping[str, object]
) -> tuple[list[ast.stmt], dict[str, object]]:
    """The new body, and `names` with what that needs besides."""
    typer = _Typer(source, dict(names))
    return [*typer.entry(), *typer.visit(ast.Module(body, [])).body], typer.names


@cache
def _operator(op: str, checks: bool, inner: bool, in_place: bool) -> object:
    general = interpreted.interpreted_operator(op, checks, inner=inner, in_place=in_place)
    return quick_operator(op, general)


def _is_exact_as_float32(node: ast.expr) -> bool:
    value = getattr(node, "value", None) if isinstance(node, ast.Constant) else None
    return (
        isinstance(value, int | float) and abs(value) <= 2**24 and float(np.float32(value)) == value
    )


def _name(name: str, context: type[ast.Load | ast.Store] = ast.Load) -> ast.Name:
    return ast.Name(name, context())


class _Typer(ast.NodeTransformer):
    def __init__(self, source: Source, names: dict[str, object]) -> None:
        self._source, self._semantics, self.names = source, source.semantics, names
        self._is_nested = False

    def _named(self, value: object) -> ast.Name:
        known = (name for name, each in self.names.items() if each is value)
        self.names[name := next(known, f"_lw_numba{len(self.names)}")] = value
        return _name(name)

    def _call(self, function: object, *args: ast.expr) -> ast.expr:
        return ast.copy_location(ast.Call(self._named(function), [*args], []), args[0])

    def entry(self) -> list[ast.stmt]:
        tree, signatures = self._source.tree, self._semantics.signatures
        given, made = parameter_names(tree), list[ast.stmt]()
        for name in given:
            argument = self._call(unless_plain(interpreted.with_fields), _name(name))
            made.append(ast.Assign([_name(name, ast.Store)], argument))
        if signatures:
            convert = partial(
                interpreted.signed_arguments, signatures, self._source.function.__name__
            )
            targets = ast.Tuple([_name(n, ast.Store) for n in (_RESULT_TYPE, *given)], ast.Store())
            made.append(
                ast.Assign([targets], ast.Call(self._named(convert), [*map(_name, given)], []))
            )
        return [placed(each, tree) for each in (*made, *self._declared(given))]

    def _declared(self, names: Container[str]) -> list[ast.stmt]:
        """What converts those of these variables that have a type in `locals=`."""
        return [
            ast.Assign(
                [_name(name, ast.Store)],
                self._call(partial(interpreted.converted, dtype), _name(name)),
            )
            for name, dtype in self._semantics.locals
            if name in names and not self._is_nested
        ]

    def visit(self, node: ast.AST) -> Any:
        """It changes a copy, since the tree is shared with the translator."""
        node = copy(node)
        for field, value in ast.iter_fields(node):
            setattr(node, field, [*value] if isinstance(value, list) else value)
        if isinstance(node, ast.pattern) or (isinstance(node, ast.expr) and is_literal(node)):
            return node
        outer = self._is_nested
        self._is_nested |= isinstance(node, ast.FunctionDef | ast.Lambda)
        made = super().visit(node)
        self._is_nested = outer
        return made

    def _operator(self, op: ast.AST, *, inner: bool = False, in_place: bool = False) -> object:
        checks = self._semantics.checks_division
        return _operator(OPERATORS[type(op)], checks, inner, in_place)

    def _operation(self, node: ast.expr, *, inner: bool) -> Any:
        match node:
            case ast.BinOp(left, op, right) if type(op) in OPERATORS and not is_literal(node):
                operands = [left, right]
            case ast.UnaryOp(op, operand) if type(op) in OPERATORS and not is_literal(node):
                operands = [operand]
            case _:
                return self.visit(node) if inner else self.generic_visit(node)
        given = (self._operation(each, inner=True) for each in operands)
        return self._call(self._operator(op, inner=inner), *given)

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        return self._operation(node, inner=False)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        return self._operation(node, inner=False)

    def visit_Name(self, node: ast.Name | ast.Attribute) -> ast.AST:
        """A function that only Numba can call may be passed on before it is called."""
        is_read = isinstance(node.ctx, ast.Load)
        found = through_numba(resolved(self._source.function, node)) if is_read else None
        return self._instead(found, node) if found else self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return self.visit_Name(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        """Numba's types become ours as casts, and for NumPy. Its own containers need its own."""
        callee = resolved(self._source.function, node.func)
        is_numpys = getattr(callee, "__module__", "") == "numpy" or (
            isinstance(node.func, ast.Attribute) and node.func.attr in ("astype", "view")
        )
        self.generic_visit(node)
        node.func = self._as_our_type(node.func)
        if is_numpys:
            node.args = [*map(self._as_our_type, node.args)]
            for keyword in node.keywords:
                keyword.value = self._as_our_type(keyword.value)
        return node

    def _as_our_type(self, node: ast.expr) -> ast.expr:
        found = stand_in(resolved(self._source.function, node))
        return self._instead(found, node) if isinstance(found, DType) else node

    def _instead(self, value: object, node: ast.expr) -> ast.expr:
        """It still mentions `node`, since the driver must have the same free variables."""
        return ast.copy_location(ast.IfExp(ast.Constant(True), self._named(value), node), node)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        names = (each.id for each in ast.walk(node) if isinstance(each, ast.Name))
        is_users = not any(name.startswith("_lw_site") for name in names)
        self.generic_visit(node)
        may_round = sum(not _is_exact_as_float32(each) for each in (node.left, *node.comparators))
        if is_users and may_round > 1 and all(type(op) in OPERATORS for op in node.ops):
            compared = unless_plain(interpreted.compared, np.float64, np.int64, tuple)
            node.left, *node.comparators = (
                each if is_literal(each) else self._call(compared, each)
                for each in (node.left, *node.comparators)
            )
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        made: list[ast.stmt] = []
        match node.target:
            case _ if type(node.op) not in OPERATORS:
                return node
            case ast.Subscript(owner, index):
                # Each is evaluated once. A slice can only be written as a subscript.
                key = index
                if any(isinstance(each, ast.Slice) for each in ast.walk(index)):
                    key = ast.Subscript(self._named(np.s_), index, ast.Load())
                made += [ast.Assign([_name(_OWNER, ast.Store)], owner)]
                made += [ast.Assign([_name(_INDEX, ast.Store)], key)]
                node.target = ast.Subscript(_name(_OWNER), _name(_INDEX), ast.Store())
            case ast.Attribute(owner, name):
                made += [ast.Assign([_name(_OWNER, ast.Store)], owner)]
                node.target = ast.Attribute(_name(_OWNER), name, ast.Store())
        old = copy(node.target)
        old.ctx = ast.Load()
        new = self._call(self._operator(node.op, in_place=True), old, node.value)
        made += [ast.Assign([node.target], new), *self._declared(assigned_names(node.target))]
        return [ast.copy_location(each, node) for each in made]

    def visit_Assign(self, node: ast.Assign) -> Any:
        return [self.generic_visit(node), *self._declared(assigned_names(*node.targets))]

    def visit_For(self, node: ast.For) -> ast.stmt:
        self.generic_visit(node)
        node.body[:0] = self._declared(assigned_names(node.target))
        return node

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        self.generic_visit(node)
        if node.value is not None and not self._is_nested:
            if self._semantics.signatures:
                node.value = self._call(interpreted.converted, _name(_RESULT_TYPE), node.value)
            if self._semantics.python_numbers:
                plain = unless_plain(interpreted.with_python_numbers, np.ndarray, itemwise=True)
                node.value = self._call(plain, node.value)
        return node
