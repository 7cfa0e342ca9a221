"""Statements, and calls of the user's functions."""

from __future__ import annotations

from abc import abstractmethod
from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from pycparser import c_ast

from loopwright.frontend.c.declarations import Declaration
from loopwright.frontend.c.syntax import Node
from loopwright.ir.affine import (
    FALSE,
    Condition,
    all_of,
)
from loopwright.ir.expr import Const, Expr
from loopwright.ir.types import bool_
from loopwright.prover.reading.loops import JumpTarget, LoopingReader
from loopwright.prover.reading.restricted import promises
from loopwright.prover.reading.trees import parts_of
from loopwright.prover.reading.values import (
    Holder,
    PointerType,
    RowType,
    Type,
    Value,
    Whole,
)


class FlowReader(LoopingReader):
    @abstractmethod
    def directed(self, pragma: Node, rest: Iterator[Node]) -> None: ...

    def run(self, node: Node) -> None:
        self.run_all((node,))

    def run_all(self, nodes: Iterable[Node]) -> None:
        rest = iter(nodes)
        for node in rest:
            if self.where == FALSE:
                return
            self.place = node.coord
            if isinstance(node, c_ast.Pragma):
                self.directed(node, rest)
            else:
                self._statement(node)

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = self.names
        self.names = inner = outer.new_child()
        try:
            yield
        finally:
            self.names = outer
            for each in inner.maps[0].values():
                if isinstance(each, Holder):
                    self._end_life(each)

    def _end_life(self, holder: Holder) -> None:
        self.known.pop(holder, None)
        if holder.home is not None and holder.home.buffer.name not in self.static_arrays:
            holder.home.buffer.is_out_of_scope = True
        if (start := self.restricted.pop(holder, None)) is not None:
            self.routine.demands += promises(holder, self.visits[start:])

    def _statement(self, node: Node) -> None:
        match node:
            case c_ast.Compound():
                with self.scope():
                    self.run_all(node.block_items or ())
            case c_ast.Decl() | c_ast.Typedef():
                self.declare(node)
            case c_ast.DeclList():
                self.run_all(node.decls)
            case c_ast.If():
                test = self.test(self.value(node.cond))
                before = self.mark()[0]
                other = [node.iffalse] if node.iffalse else []
                self.branch(test, lambda: self.run(node.iftrue), lambda: self.run_all(other))
                if isinstance(test, Expr) and self.mark()[0] == before:
                    self.discard(test)
            case c_ast.For():
                with self.scope():
                    self.run_all(filter(None, [node.init]))
                    self.loop(self.text_of(node))
            case c_ast.While():
                self.loop(self.text_of(node))
            case c_ast.DoWhile():
                self._at_least_once(node)
            case c_ast.Break() if self.breaks and self.breaks.flag:
                self.emit(self.breaks.flag, Const(False, bool_))
                self._jump(self.continues)
            case c_ast.Break():
                self._jump(self.breaks)
            case c_ast.Switch():
                self._switch(node)
            case c_ast.Continue():
                self._jump(self.continues)
            case c_ast.Return():
                value = node.expr and self.value(node.expr)
                if node.expr and self.returns.result is not None:
                    self.assign(self.returns.result, value)
                else:
                    self.discard(value)
                self._jump(self.returns)
            case c_ast.EmptyStatement() | c_ast.StaticAssert():
                pass
            case c_ast.Goto() | c_ast.Label():
                raise self.refusal("`goto` or a label")
            case _:
                self.perform(node)

    def _switch(self, node: Node) -> None:
        value = self.promoted(self.value(node.cond))
        labels = getattr(node.stmt, "block_items", None) or []
        every = [e for e in parts_of(node.stmt) if isinstance(e, c_ast.Case | c_ast.Default)]
        declares = any(isinstance(e, c_ast.Decl) for each in every for e in each.stmts)
        if not isinstance(value, Whole) or declares or {*map(id, every)} != {*map(id, labels)}:
            raise self.refusal("a `switch` on data, or one that is not a plain row of cases")
        tests: dict[Node, Condition] = {}
        for each in (each for each in labels if isinstance(each, c_ast.Case)):
            label = self.to_number(self.value(each.expr), value.dtype)
            if isinstance(test := self.test(self.binary("==", value, label)), Expr):
                raise self.refusal("a `switch` on data, or one that is not a plain row of cases")
            tests[each] = test
        start, outer, other = self.here(), self.breaks, all_of(~each for each in tests.values())
        self.breaks = target = JumpTarget(len(self.levels))
        self.where = FALSE
        try:
            for each in labels:
                entry = replace(start, where=start.where & tests.get(each, other))
                self.resume(self.merged(entry, self.here()))
                self.run_all(each.stmts)
        finally:
            self.breaks = outer
        if len(tests) == len(labels):
            target.arrivals.append(replace(start, where=start.where & other))
        for each in target.arrivals:
            self.resume(self.merged(each, self.here()))

    def _at_least_once(self, node: Node) -> None:
        start, outer = self.here(), (self.breaks, self.continues)
        self.breaks, self.continues = JumpTarget(len(self.levels)), JumpTarget(len(self.levels))
        inner = self.breaks, self.continues
        try:
            self.run(node.stmt)
        finally:
            self.breaks, self.continues = outer
        is_once = isinstance(node.cond, c_ast.Constant) and node.cond.value == "0"
        if inner[0].arrivals or inner[1].arrivals or (self.where != start.where and not is_once):
            raise self.refusal("a jump out of `do`")
        if not is_once:
            self.loop(self.text_of(node))

    def call(self, node: Node) -> Value:
        if not isinstance(node.name, c_ast.ID) or node.name.name in self.names:
            raise self.refusal("a call through a pointer")
        found = self.source.find(node.name.name)
        if found is None or not self.source.is_users(found):
            return self.known_call(node.name.name, node)
        if found.body is None:
            if found.kind != "function":
                raise self.refusal("a call through a pointer")
            return self.known_call(node.name.name, node)
        if node in self.calls:
            raise self.refusal("recursion")
        args = self.values(node.args.exprs if node.args else ())
        outer = self.names, self.calls, self.place
        self.names, self.calls = ChainMap(), (*self.calls, node)
        try:
            parameters = self.source.parameters(found)
            if len(args) != len(parameters):
                raise self.refusal("a call with other arguments than the function has parameters")
            with self.scope():
                for parameter, value in zip(parameters, args, strict=True):
                    holder = self.variable(
                        parameter.name, self.parameter_type(parameter), parameter
                    )
                    self.assign(holder, value)
                    self.names[parameter.name] = holder
                kind = self.result_type(found)
                result = self.variable("$result", kind, found) if kind else None
                self.run_function(found, result)
            return self.fetched(result) if result else None
        finally:
            self.names, self.calls, self.place = outer

    def parameter_type(self, parameter: Node) -> Type:
        kind = self.type_of(parameter.type)
        if isinstance(kind, RowType):
            return PointerType(kind.target, "restrict" in getattr(parameter.type, "dim_quals", ()))
        return kind

    def result_type(self, function: Declaration) -> Type:
        return self.type_of(self.source.tree(function).type.type)

    def run_function(self, function: Declaration, result: Holder | None) -> None:
        start, outer = self.here(), (self.breaks, self.continues, getattr(self, "returns", None))
        self.breaks = self.continues = None
        self.returns = target = JumpTarget(len(self.levels), result)
        try:
            self.run(self.source.body(function))
        finally:
            self.breaks, self.continues, self.returns = outer  # type: ignore[assignment]
        self._arrive(target, start)
