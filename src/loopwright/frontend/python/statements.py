"""Statements become structured code."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from loopwright.frontend.python.arrays import as_value, settle
from loopwright.frontend.python.carried import Carried
from loopwright.frontend.python.expressions import Evaluator, written_by
from loopwright.frontend.python.frame import Manner, Unassigned
from loopwright.frontend.python.indexing import subscript
from loopwright.frontend.python.library.results import check_in_place
from loopwright.frontend.python.library.sequences import items_of, unpack
from loopwright.frontend.python.stores import store
from loopwright.frontend.python.syntax import own_nodes, unsupported
from loopwright.frontend.python.values import (
    Grid,
    Items,
    Masked,
    Shape,
    Static,
    Tensor,
    Value,
    arms,
    arrays_in,
    as_number,
    as_tuple,
    describe,
    expressions,
    has_array,
    integer,
    leaves,
)
from loopwright.ir.affine import FALSE, affine, var
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Const, Expr, Holds
from loopwright.ir.types import bool_


@dataclass
class Interpreter:
    evaluator: Evaluator
    # Reads in loops of variables that a later statement of the loop may turn out to assign.
    postponed: list[Unassigned] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.frame, self.b = self.evaluator.frame, self.evaluator.b

    def block(self, body: Sequence[ast.stmt]) -> None:
        for statement in body:
            try:
                with self.b.at(statement):
                    self._statement(statement)
            except Unassigned as error:
                if not self.b.scope.iterators:
                    raise
                self.postponed.append(error)

    def _statement(self, node: ast.stmt) -> None:
        evaluator = self.evaluator
        match node:
            case ast.Pass() | ast.AnnAssign(value=None):
                pass
            case ast.Expr(value):
                evaluator.value(value)
            case ast.Assign(targets, value):
                self._assignment(targets, value)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assignment([target], value)
            case ast.AugAssign():
                self._update(node)
            case ast.If(test, then, otherwise):
                self._branch(evaluator.test(test), then, otherwise)
            case ast.For():
                self._loop(node)
                self.block(node.orelse)
            case ast.Assert(test, message):
                self._demand(evaluator.test(test), AssertionError, message)
            case ast.Raise(ast.expr() as error):
                self._raise(error)
            case ast.FunctionDef(name, decorator_list=[]) if f := evaluator.inlined(
                evaluator, node
            ):
                self.frame.bind(name, f, "statement")
            case ast.Return():
                raise SourceError("`return` inside a loop is not supported")
            case _:
                raise unsupported(node)

    # Assignment

    def _assignment(self, targets: list[ast.expr], node: ast.expr) -> None:
        value = self.evaluator.value(node)
        literal = not any(isinstance(part, ast.Name) for part in own_nodes(node))
        named = not all(isinstance(target, ast.Subscript) for target in targets)
        if len(targets) > 1 and named and has_array(value):
            value = settle(self.b, value)  # the names share one array
        self.assign([(target, value) for target in targets], "statement" if literal else "size")

    def assign(self, pairs: list[tuple[ast.expr, Value]], manner: Manner) -> None:
        """Assign values, all of which were computed before the first assignment."""
        while pairs:
            (target, value), *pairs = pairs
            with self.b.at(target):
                if isinstance(target, ast.Tuple | ast.List):
                    whole = self.evaluator.outside.as_sequence(value)
                    parts = unpack(self.b, whole, len(target.elts))
                    pairs = [*zip(target.elts, parts, strict=True), *pairs]
                    continue
                with self.b.collect() as code:
                    self._assign(target, value, manner)
                values = self.evaluator.outlast([value for _, value in pairs], code)
                pairs = [(target, value) for (target, _), value in zip(pairs, values, strict=True)]

    def _assign(self, target: ast.expr, value: Value, manner: Manner) -> None:
        match target:
            case ast.Name(name):
                if isinstance(value, tuple) and name in self.frame.variables:
                    value = settle(self.b, value)  # it may be made of its own parts
                self.frame.bind(name, value, manner)
            case ast.Subscript() | ast.Attribute(attr="real" | "imag"):
                with self.b.collect() as code:
                    cells = self._cells(target)
                (value,) = self.evaluator.outlast((value,), code)
                store(self.b, cells, value)
            case ast.Starred():
                raise unsupported(target)
            case _:
                raise SourceError(f"assignment to {self.b.subject} is not supported")

    def _cells(self, target: ast.Subscript | ast.Attribute) -> Tensor | Masked:
        if isinstance(target, ast.Attribute):
            part = self.evaluator.value(target)
            if target.attr not in ("real", "imag") or not isinstance(part, Tensor):
                raise SourceError(f"assignment to {self.b.subject} is not supported")
            return part
        owner, index = self.evaluator.values((target.value, target.slice))
        if not isinstance(owner, Tensor):
            raise SourceError(f"assignment to an item of {describe(owner)} is not supported")
        if owner.origin is None and not owner.view:
            raise SourceError(f"{self.b.subject} stores into an array that is not in memory")
        return subscript(self.b, owner, index, storing=True)

    def _update(self, node: ast.AugAssign) -> None:
        b, target = self.b, node.target
        cells: Value
        with b.at(target):
            if isinstance(target, ast.Subscript | ast.Attribute):
                cells = self._cells(target)
            elif isinstance(target, ast.Name):
                cells = self.evaluator.value(target)
            else:
                raise SourceError(f"assignment to {b.subject} is not supported")
        old = as_value(cells) if isinstance(cells, Tensor) else cells
        with b.collect() as code:
            operand = self.evaluator.value(node.value)
        if isinstance(cells, Tensor | Masked) and written_by(code) & _deciding(cells):
            raise SourceError(f"the right side of {b.subject} changes which elements it updates")
        new = self.evaluator.binary(node.op, self.evaluator.outlast((old,), code)[0], operand)
        if isinstance(target, ast.Name) and not isinstance(cells, Tensor):
            if isinstance(cells, Masked | tuple):
                raise SourceError(f"{b.subject} is not supported for {describe(cells)}")
            if any(case.boxed for case in leaves(as_number(cells))):
                raise SourceError(f"{b.subject} may update an array with no dimensions; use `=`")
            self.frame.bind(target.id, new, "size")
            return
        assert isinstance(cells, Tensor | Masked)
        if isinstance(old, Tensor | Masked) and isinstance(new, Tensor | Masked):
            have, want = ((v.values if isinstance(v, Masked) else v).dtype for v in (new, old))
            check_in_place(b, have, want)
        store(b, cells, new)

    # Control

    def _branch(self, test: Expr, then: list[ast.stmt], otherwise: list[ast.stmt]) -> None:
        b, frame = self.b, self.frame
        if isinstance(test, Const):
            self.block(then if test.value else otherwise)
            return
        outcome = b.remember(test)
        before, blocks, afterwards = frame.variables, [], []
        scopes = b.under(test, True), b.under(test, False)
        for scope, body in zip(scopes, (then, otherwise), strict=True):
            frame.variables = dict(before)
            with b.collect(scope) as code:
                self.block(body)
            blocks.append(code)
            afterwards.append(frame.variables)
        b.require_shared(*scopes)
        b.branch(test, *blocks)
        frame.join(outcome, *afterwards)

    def _raise(self, node: ast.expr) -> None:
        arguments = node.args if isinstance(node, ast.Call) else []
        error = self.evaluator.value(node.func if isinstance(node, ast.Call) else node)
        kind = error.value if isinstance(error, Static) else None
        if not isinstance(kind, type) or not issubclass(kind, Exception):
            raise SourceError(f"{self.b.subject} does not raise an exception")
        if kind.__module__ != "builtins":
            raise SourceError("only Python's built-in exceptions can be raised")
        self._demand(Const(False, bool_), kind, arguments[0] if arguments else None)

    def _demand(self, test: Expr, error: type[Exception], message: ast.expr | None) -> None:
        """What is raised on account of the sizes is raised before the kernel starts."""
        if test == Const(True, bool_):
            return
        if self.b.scope.guarded or not isinstance(test, Holds | Const):
            raise SourceError(f"{self.b.subject} is not supported, because it depends on data")
        text = str(message.value) if isinstance(message, ast.Constant) else "{}"
        self.b.require(test.condition if isinstance(test, Holds) else FALSE, error, text)

    def _loop(self, node: ast.For) -> None:
        b, outer = self.b, self.frame.iterated
        with b.at(node.iter):
            value = self.evaluator.outside.as_sequence(self.evaluator.value(node.iter))
            items = value if isinstance(value, Grid) else items_of(b, value)
        if isinstance(items, Grid):
            self._nest(node, items.shape, ())
            return
        sample = settle(b, items) if isinstance(items, tuple) else items.item(items.start)
        self.frame.iterated |= arrays_in(*expressions(sample))
        b.copies.keep(self.frame.iterated, b.clock)
        if isinstance(items, tuple):
            self._unrolled(node, as_tuple(sample))
        else:
            with self._repeated(node, node.target, items) as item:
                self._iteration(node, item)
        self.frame.iterated = outer

    def _iteration(self, node: ast.For, item: Value) -> None:
        self.assign([(node.target, item)], "passed")
        self.block(node.body)

    def _nest(self, node: ast.For, shape: Shape, outer: tuple[Value, ...]) -> None:
        """The loops over the dimensions of `shape` that have no index in `outer` yet."""
        if (level := len(outer)) == len(shape):
            self._iteration(node, outer)
            return
        target = node.target
        if isinstance(target, ast.Tuple) and len(target.elts) == len(shape):
            target = target.elts[level]
        elif isinstance(target, ast.Name):
            target = ast.Name(self.b.names.loop(f"{target.id}_{level}"))
        items = Items(affine(0), shape[level], 1, integer)
        with self._repeated(node, target, items, inner=len(shape) - level - 1) as index:
            self._nest(node, shape, (*outer, index))

    @contextmanager
    def _repeated(
        self, node: ast.For, target: ast.expr, items: Items, inner: int = 0
    ) -> Iterator[Value]:
        """A loop over `items`, named after `target`."""
        b, frame = self.b, self.frame
        name, iterator = self._loop_names(target, items)
        carried, skipped = Carried(frame, node, items, iterator, inner), len(self.postponed)
        carried.before()
        with b.loop(name, iterator, items.start, items.stop, items.step, items.axis) as at:
            carried.begin()
            yield items.item(at)
            carried.end(complete=len(self.postponed) == skipped)
        carried.after()

    def _loop_names(self, target: ast.expr, items: Items) -> tuple[str, str]:
        """What schedules call the loop, and its iterator."""
        b = self.b
        name = next((part.id for part in own_nodes(target) if isinstance(part, ast.Name)), "loop")
        if self.frame.caller is not None:
            name = b.names.loop(f"{getattr(self.frame.source.tree, 'name', '')}_{name}")
            return name, name
        counts = as_tuple(items.item(var("$")))[0] == integer(var("$"))
        taken = {*b.scope.iterators, *self.evaluator.outside.parameters}
        return name, name if counts and name not in taken else b.names.loop(f"{name}_index")

    def _unrolled(self, node: ast.For, items: tuple[Value, ...]) -> None:
        path = self.frame.path
        for number, item in enumerate(items):
            self.frame.path = (*path, node, number)
            self._iteration(node, item)
        self.frame.path = path


def _deciding(cells: Tensor | Masked) -> set[str]:
    """The arrays that say which `cells` are meant."""
    if isinstance(cells, Masked):
        return arrays_in(cells.mask.element)
    return arrays_in(*(lookup for access in arms(cells.element) for lookup in access.lookups))
