"""Calls of Python functions, which are inlined."""

import ast
import inspect
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from types import FunctionType, MethodType

from loopwright.frontend.python.arrays import settle
from loopwright.frontend.python.expressions import ExpressionTranslator, written_by
from loopwright.frontend.python.fragments import encoded
from loopwright.frontend.python.frame import Frame, Unassigned
from loopwright.frontend.python.outside import Environment
from loopwright.frontend.python.source import Source, read
from loopwright.frontend.python.statements import StatementTranslator
from loopwright.frontend.python.survey import Survey
from loopwright.frontend.python.syntax import assigned_names, function_body, own_nodes, unsupported
from loopwright.frontend.python.values import (
    Function,
    Static,
    Unbound,
    Value,
    arrays_in,
    expressions,
    has_array,
    members,
)
from loopwright.frontend.python.wrapper import Wrapper
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import walk

DEEPEST_CALL = 24
_LARGEST_SUBSTITUTION = 64


class Inliner:
    def __init__(self, outside: Environment, survey: Survey | None = None) -> None:
        self._outside, self._survey = outside, survey
        self.postponed: list[Unassigned] = []
        self._frames: list[Frame] = []

    def run(self, frame: Frame, arguments: Mapping[str, Value]) -> Value:
        """Translate one call of the frame's function, and return its result."""
        self._frames.append(frame)
        try:
            return self._run(frame, arguments)
        finally:
            self._frames.pop()

    def _run(self, frame: Frame, arguments: Mapping[str, Value]) -> Value:
        b, tree = frame.b, frame.source.tree
        body, result = function_body(tree)
        frame.own_names = frozenset((*arguments, *assigned_names(*body)))
        with b.at(tree, frame.source):
            for node in own_nodes(*body, result):
                if isinstance(node, ast.Yield | ast.YieldFrom | ast.Global | ast.Nonlocal):
                    with b.at(node):
                        raise unsupported(node)
            if b.findings.get("returns a function", frame.path):
                # That function may read them after the caller has gone on.
                arguments = {name: settle(b, value) for name, value in arguments.items()}
            substituted = self._substitutable(frame, arguments)
            for name, value in arguments.items():
                if not (isinstance(value, Static) and isinstance(value.value, Unbound)):
                    frame.bind(name, value, "substituted" if name in substituted else "passed")
            evaluator = ExpressionTranslator(frame, self._outside, self.callable)
            with b.collect() as code:
                survey = None if frame.caller else self._survey
                StatementTranslator(evaluator, self.postponed, survey).function(body)
                if frame.caller is None and frame.source.outputs:
                    value = encoded(frame, frame.source.outputs, arguments)
                else:
                    value = evaluator.value(result)
            b.code += code
        if written_by(code) & arrays_in(*expressions(tuple(arguments[n] for n in substituted))):
            b.findings.note("changes its arguments", frame.path)
        if any(isinstance(part, Function) for part in members(value)):
            b.findings.note("returns a function", frame.path)
        return value

    def _substitutable(self, frame: Frame, arguments: Mapping[str, Value]) -> list[str]:
        """The numbers that can take the place of their parameters in a function of one formula."""
        body, result = function_body(frame.source.tree)
        formula = all(isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant) for s in body)
        if not formula or frame.b.findings.get("changes its arguments", frame.path):
            return []
        uses = Counter(node.id for node in ast.walk(result) if isinstance(node, ast.Name))
        return [
            name
            for name, value in arguments.items()
            if not has_array(value)
            and (uses[name] - 1) * sum(1 for expr in expressions(value) for _ in walk(expr))
            <= _LARGEST_SUBSTITUTION
        ]

    def callable(self, evaluator: ExpressionTranslator, function: object) -> Function | None:
        caller = evaluator.frame
        if isinstance(function, ast.FunctionDef | ast.Lambda):
            return self._nested(caller, function)
        if isinstance(function, MethodType):
            method = self.callable(evaluator, self._outside.member(function, "__func__"))
            return method and Function(
                method.call, (self._outside.attribute(function, "__self__"),)
            )
        if isinstance(function, Wrapper):
            function = self._outside.member(function, "py_func")
        if not isinstance(function, FunctionType):
            return None
        if (function.__module__ or "").partition(".")[0] == "numpy":
            return None
        self._outside.captures.definition(function)
        signature = inspect.signature(function, follow_wrapped=False)
        return Function(partial(self._call_outside, function, signature))

    def _nested(self, enclosing: Frame, tree: ast.FunctionDef | ast.Lambda) -> Function:
        given = tree.args
        if given.defaults or given.kwonlyargs or given.vararg or given.kwarg:
            raise SourceError("a function inside a kernel can only have plain parameters")
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        listed = [inspect.Parameter(each.arg, kind) for each in given.posonlyargs + given.args]
        source = replace(enclosing.source, tree=tree)
        return Function(partial(self._call, source, inspect.Signature(listed), enclosing))

    def _call_outside(
        self, function: FunctionType, signature: inspect.Signature, /, *args: Value, **named: Value
    ) -> Value:
        b = self._frames[-1].b
        try:
            return self._call(read(function), signature, None, *args, **named)
        except SourceError as error:
            if error.place is None or error.place.file == b.source.file:
                raise
            raise type(error)(f"{b.subject} cannot be inlined: {error}") from None

    def _call(
        self,
        source: Source,
        signature: inspect.Signature,
        enclosing: Frame | None,
        /,
        *args: Value,
        **named: Value,
    ) -> Value:
        caller = self._frames[-1]
        stack = [frame.source.tree for frame in caller.stack()]
        if len(stack) > DEEPEST_CALL:
            problem = "recursion" if source.tree in stack else f"a call {DEEPEST_CALL} deep"
            raise SourceError(f"{problem} is not supported")
        try:
            given = signature.bind(*args, **named).arguments
        except TypeError as error:
            raise SourceError(f"{caller.b.subject}: {error}") from None
        arguments: dict[str, Value] = {}
        for name, parameter in signature.parameters.items():
            if parameter.kind == parameter.VAR_KEYWORD:
                raise SourceError(f"the parameter `**{name}` is not supported")
            if name in given or parameter.kind == parameter.VAR_POSITIONAL:
                arguments[name] = given.get(name, ())
            else:
                arguments[name] = self._outside.default(source.function, name)
        path = (*caller.path, caller.b.node)
        return self.run(Frame(caller.b, source, path, caller, enclosing=enclosing), arguments)
