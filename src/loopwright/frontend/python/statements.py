"""Statements become structured code."""

from __future__ import annotations

import ast
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from loopwright.frontend.python import growing
from loopwright.frontend.python.arrays import as_tensor, as_value, settle, type_of
from loopwright.frontend.python.expressions import ExpressionTranslator
from loopwright.frontend.python.frame import Manner, Unassigned
from loopwright.frontend.python.indexing import subscript
from loopwright.frontend.python.joins import join, joined
from loopwright.frontend.python.library.creation import full
from loopwright.frontend.python.library.results import check_in_place
from loopwright.frontend.python.library.sequences import element_of, unpack
from loopwright.frontend.python.lists import ListVariable, repeated
from loopwright.frontend.python.loops import LoopTranslator
from loopwright.frontend.python.maybes import narrow
from loopwright.frontend.python.stores import store
from loopwright.frontend.python.survey import BlockerSurvey
from loopwright.frontend.python.syntax import RESULT, own_nodes, unsupported
from loopwright.frontend.python.values import (
    NONE,
    Either,
    List,
    Masked,
    Scalar,
    Static,
    Tensor,
    Unrolled,
    Value,
    arms,
    arrays_in,
    as_number,
    as_tuple,
    describe,
    has_array,
    integer,
    leaves,
)
from loopwright.frontend.python.wrapping import note_total
from loopwright.ir.affine import FALSE, TRUE
from loopwright.ir.code import arrays_written
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Const, Expr, Holds, logical_not
from loopwright.ir.statement import outcomes
from loopwright.ir.types import bool_

_JUMPS = ast.Break, ast.Continue, ast.Return, ast.Raise, ast.Assert


@dataclass
class StatementTranslator:
    evaluator: ExpressionTranslator
    # Reads in loops of variables that a later statement of the loop may turn out to assign.
    postponed: list[Unassigned] = field(default_factory=list)
    survey: BlockerSurvey | None = None

    def __post_init__(self) -> None:
        self.frame, self.b = self.evaluator.frame, self.evaluator.b
        self._loops = LoopTranslator(self.evaluator, self)

    def function(self, body: Sequence[ast.stmt]) -> None:
        self.frame.counters = self._loops.counters(body)
        with self._loops.target_of(ast.Return):
            self.block(body)
        self.frame.reachable = True

    def block(self, body: Sequence[ast.stmt]) -> None:
        for statement in body:
            if not self.frame.reachable:
                return
            try:
                if self.survey is None:
                    self._placed(statement)
                else:
                    self.survey.attempt(self.frame, statement, partial(self._placed, statement))
            except Unassigned as error:
                if not self.b.scope.iterators:
                    raise
                self.postponed.append(error)
                self.frame.reachable = True

    def _placed(self, node: ast.stmt) -> None:
        with self.b.at(node):
            self._statement(node)

    def _statement(self, node: ast.stmt) -> None:
        evaluator = self.evaluator
        match node:
            case ast.Pass() | ast.AnnAssign(value=None):
                pass
            case ast.Expr(value):
                evaluator.value_or_none(value)
            case ast.Assign(targets, value):
                self._assignment(targets, value)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assignment([target], value)
            case ast.AugAssign():
                self._update(node)
            case ast.If(test, then, otherwise):
                if isinstance(outcome := evaluator.test(test), Const):
                    self._decided(
                        test, *((then, otherwise) if outcome.value else (otherwise, then))
                    )
                else:
                    self._branch(outcome, node)
            case ast.For() | ast.While():
                self._loops.loop(node)
            case ast.Break() | ast.Continue():
                self._loops.leave(type(node))
            case ast.Assert(test, message):
                self._demand(evaluator.test(test), AssertionError, message)
            case ast.Raise(ast.expr() as error):
                self._raise(error)
            case ast.FunctionDef(name, decorator_list=[]) if f := evaluator.inlined(
                evaluator, node
            ):
                self.frame.bind(name, f, "statement")
            case ast.Return(result):
                returned = evaluator.value_or_none(result) if result else NONE
                self.frame.bind(RESULT, returned, "statement")
                self._loops.leave(ast.Return)
            case _:
                raise unsupported(node)

    # Assignment

    def _assignment(self, targets: list[ast.expr], node: ast.expr) -> None:
        match targets:
            case [ast.Name(name)]:
                value = self._long_list(name, node) or self.evaluator.value_or_none(node)
                note_total(self.b, name, value)
            case _:
                value = self.evaluator.value(node)
        literal = not any(isinstance(part, ast.Name) for part in own_nodes(node))
        named = not all(isinstance(target, ast.Subscript) for target in targets)
        if len(targets) > 1 and named and has_array(value):
            value = settle(self.b, value)  # the names share one array
        self.assign([(target, value) for target in targets], "statement" if literal else "size")

    def _long_list(self, name: str, node: ast.expr) -> Value | None:
        """Numba's lists have one type, so one of which only the items are used is an array."""
        if not (self.evaluator.numba and self.frame.lists.get(name)):
            return None
        match node:
            case ast.ListComp(ast.ListComp() | ast.List() | ast.Tuple()):
                return None
            case ast.ListComp():
                with self.b.collect() as code:
                    items = self.evaluator.as_array(node)
                if self.b.place_if(isinstance(items, Tensor) and items.ndim == 1, code):
                    return items
            case ast.BinOp(ast.List([item]), ast.Mult(), count) | ast.BinOp(
                count, ast.Mult(), ast.List([item])
            ):
                first, length = self.evaluator.values((item, count))
                if isinstance(first, Scalar):
                    whole = self.b.length(self.b.size(length, "the count"))
                    return full(self.b, integer(whole), first)
                return repeated(self.b, List((first,)), length)
        return None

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
                for each in self.frame.lists if _holds_iterator(value) else ():
                    self.frame.share(each)  # it would see what becomes of them
                if isinstance(value, tuple) and name in self.frame.variables:
                    value = settle(self.b, value)  # it may be made of its own parts
                if isinstance(value, List) and self.evaluator.numba:
                    value = self._list(name, value)
                self.frame.bind(name, value, manner)
            case ast.Subscript(ast.Name(name), index) if self.frame.holds_list(name):
                value, position = self.evaluator.values((index,), after=[value])
                ListVariable(self.frame, name).store(position, value)
            case ast.Subscript(ast.Name(name), index) if held := self.frame.growing_list(name):
                value, position = self.evaluator.values((index,), after=[value])
                growing.store_item(self.b, held, position, value)
            case ast.Subscript() | ast.Attribute(attr="real" | "imag"):
                with self.b.collect() as code:
                    cells = self._cells(target)
                (value,) = self.evaluator.outlast((value,), code)
                store(self.b, cells, value)
            case ast.Starred():
                raise unsupported(target)
            case _:
                raise SourceError(f"assignment to {self.b.subject} is not supported")

    def _list(self, name: str, items: List) -> Value:
        site = self.frame.site_of(name)
        growing.note_items(self.b, site, items)
        if not (self.b.findings.get("grows", site) and self.frame.owns_list(name)):
            return items
        return growing.new_list(self.frame, name, items)

    def _cells(self, target: ast.Subscript | ast.Attribute) -> Tensor | Masked:
        if isinstance(target, ast.Attribute):
            part = self.evaluator.value(target)
            if target.attr not in ("real", "imag") or not isinstance(part, Tensor):
                raise SourceError(f"assignment to {self.b.subject} is not supported")
            return part
        owner, index = self.evaluator.values((target.value, target.slice))
        owner = as_tensor(self.b, owner) if isinstance(owner, Masked) else owner
        if not isinstance(owner, Tensor):
            raise SourceError(f"assignment to an item of {describe(owner)} is not supported")
        if owner.origin is None and not owner.view:
            raise SourceError(f"{self.b.subject} stores into an array that is not in memory")
        return subscript(self.b, owner, index, storing=True)

    def _update(self, node: ast.AugAssign) -> None:
        b, target = self.b, node.target
        match target:
            case ast.Subscript(ast.Name(name), index) if self.frame.holds_list(name):
                position = settle(b, self.evaluator.value(index))
                item = element_of(b, as_tuple(self.frame.read(name)), position)
                if not isinstance(item, Scalar | Either):
                    raise SourceError(f"{b.subject} is not supported for {describe(item)}")
                pair = self.evaluator.values((node.value,), after=[item])
                ListVariable(self.frame, name).store(
                    position, self.evaluator.operators.binary(node.op, *pair)
                )
                return
            case ast.Subscript(ast.Name(name), index) if held := self.frame.growing_list(name):
                position = settle(b, as_number(self.evaluator.value(index)))
                item = growing.item_of(b, held, position)
                pair = self.evaluator.values((node.value,), after=[item])
                growing.store_item(
                    b, held, position, self.evaluator.operators.binary(node.op, *pair)
                )
                return
            case ast.Name(name) if isinstance(node.op, ast.Add) and (
                extend := self.evaluator.list_method(name, "extend")
            ):
                extend.call(self.evaluator.value(node.value))
                return
        cells: Value
        with b.at(target):
            if isinstance(target, ast.Subscript | ast.Attribute):
                cells = self._cells(target)
            elif isinstance(target, ast.Name):
                cells = self.evaluator.value(target)
                cells = as_tensor(b, cells) if isinstance(cells, Masked) else cells
            else:
                raise SourceError(f"assignment to {b.subject} is not supported")
        old = as_value(cells) if isinstance(cells, Tensor) else cells
        with b.collect() as code:
            operand = self.evaluator.value(node.value)
        if isinstance(cells, Tensor | Masked) and arrays_written(code) & _deciding(cells):
            raise SourceError(f"the right side of {b.subject} changes which elements it updates")
        new = self.evaluator.operators.updated(
            node.op, self.evaluator.outlast((old,), code)[0], operand
        )
        if isinstance(target, ast.Name) and not isinstance(cells, Tensor):
            if isinstance(cells, tuple):
                raise SourceError(f"{b.subject} is not supported for {describe(cells)}")
            note_total(b, target.id, new)
            if any(case.boxed for case in leaves(as_number(cells))):
                raise SourceError(f"{b.subject} may update an array with no dimensions; use `=`")
            self.frame.bind(target.id, new, "size")
            return
        assert isinstance(cells, Tensor | Masked)
        is_array = isinstance(old, Tensor | Masked) and isinstance(new, Tensor | Masked)
        if is_array and not self.evaluator.numba:
            have, want = (type_of(each) or bool_ for each in (new, old))
            check_in_place(b, have, want)
        store(b, cells, new)

    # Control

    def _decided(self, test: ast.expr, taken: list[ast.stmt], other: list[ast.stmt]) -> None:
        """A branch that goes one way in every call. Numba's variables have the types of both."""
        frame, before, untaken = self.frame, self.frame.variables, {}
        jumps = any(isinstance(node, _JUMPS) for node in own_nodes(*other))
        if not jumps and self.evaluator.types_both(test):
            frame.variables = dict(before)
            with self.evaluator.never():
                StatementTranslator(self.evaluator).block(other)
                untaken = frame.variables
            frame.variables, frame.reachable = before, True
        self.block(taken)
        for name, binding in untaken.items() if frame.reachable else ():
            if name in frame.variables:
                frame.variables[name] = joined(
                    frame, name, Holds(TRUE), frame.variables[name], binding
                )

    def _branch(self, test: Expr, node: ast.If) -> None:
        b, frame = self.b, self.frame
        outcome = b.remember(test)
        before, blocks, afterwards = frame.variables, [], []
        scopes = b.under(test, True), b.under(test, False)
        for scope, body, holds in zip(scopes, (node.body, node.orelse), (True, False), strict=True):
            frame.variables, frame.reachable = dict(before), True
            narrow(frame, node.test, holds)
            with b.collect(scope) as code:
                self.block(body)
            blocks.append(code)
            afterwards += [frame.variables] * frame.reachable
        b.require_shared(*scopes)
        b.branch(test, *blocks)
        frame.reachable = bool(afterwards)
        if len(afterwards) == len(scopes):
            join(frame, outcome, *afterwards)
        elif afterwards:
            frame.variables = afterwards[0]

    def _raise(self, node: ast.expr) -> None:
        arguments = node.args if isinstance(node, ast.Call) else []
        error = self.evaluator.value(node.func if isinstance(node, ast.Call) else node)
        kind = error.value if isinstance(error, Static) else None
        if not isinstance(kind, type) or not issubclass(kind, Exception):
            raise SourceError(f"{self.b.subject} does not raise an exception")
        if not _is_plain_exception(kind):
            raise SourceError(
                "an exception can only be raised if it is built in, or its class is at the top "
                "of a module and has no constructor of its own"
            )
        self._demand(Const(False, bool_), kind, arguments[0] if arguments else None)

    def _demand(self, test: Expr, error: type[Exception], message: ast.expr | None) -> None:
        """What is raised on account of the sizes is raised before the kernel starts."""
        b, text = self.b, str(message.value) if isinstance(message, ast.Constant) else "{}"
        passes = outcomes(test)[0] if isinstance(test, Holds | Const) else None
        if passes is not None and b.scope.certain and not b.is_dynamic(passes):
            b.require(passes, error, text)
        elif passes is None or not b.assumptions.assume(passes, b.scope, simply=False):
            # Nothing after it may be written, so it is an exit too.
            with b.only_if(logical_not(test) if passes is None else Holds(~passes)):
                b.fail(error, text)
                b.exit(b.whole)
        if passes == FALSE and not b.scope.certain:
            self.frame.reachable = False


def _is_plain_exception(kind: type) -> bool:
    """Whether it takes a message, and another process can find it."""
    own = (vars(each) for each in kind.__mro__ if each.__module__ != "builtins")
    is_named = getattr(sys.modules.get(kind.__module__), kind.__qualname__, None) is kind
    return is_named and not any("__init__" in each or "__new__" in each for each in own)


def _deciding(cells: Tensor | Masked) -> set[str]:
    """The arrays that say which `cells` are meant."""
    if isinstance(cells, Masked):
        return arrays_in(cells.mask.element)
    return arrays_in(*(lookup for access in arms(cells.element) for lookup in access.lookups))


def _holds_iterator(value: Value) -> bool:
    return isinstance(value, Unrolled) or (
        isinstance(value, tuple) and any(map(_holds_iterator, value))
    )
