"""Calls of Python functions, which are inlined."""

import ast
import contextlib
import inspect
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from loopwright.frontend.python import list_code
from loopwright.frontend.python.arrays import settle
from loopwright.frontend.python.expressions import ExpressionTranslator
from loopwright.frontend.python.fragments import encoded
from loopwright.frontend.python.frame import Frame, Unassigned
from loopwright.frontend.python.lists import unshared_lists
from loopwright.frontend.python.numba.declared import (
    as_declared,
    chosen_signature,
    for_python,
    require_one_type,
)
from loopwright.frontend.python.numba.kernels import stencil, vectorized
from loopwright.frontend.python.numba.objects import (
    numba_class,
    numba_name,
    numba_type,
    overloads_of,
)
from loopwright.frontend.python.numba.options import Semantics
from loopwright.frontend.python.numba.reciprocals import with_reciprocals
from loopwright.frontend.python.numba.scalars import typed
from loopwright.frontend.python.outside import Environment
from loopwright.frontend.python.source import Source, read
from loopwright.frontend.python.statements import StatementTranslator
from loopwright.frontend.python.survey import BlockerSurvey
from loopwright.frontend.python.syntax import (
    assigned_names,
    function_body,
    own_nodes,
    parameter_names,
    unsupported,
)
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
from loopwright.ir.code import arrays_written
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import walk

DEEPEST_CALL = 24
_LARGEST_SUBSTITUTION = 64


class Inliner:
    def __init__(self, outside: Environment, survey: BlockerSurvey | None = None) -> None:
        self._outside, self._survey = outside, survey
        self.postponed: list[Unassigned] = []
        self._frames: list[Frame] = []

    def run(self, frame: Frame, arguments: Mapping[str, Value]) -> Value:
        """Translate one call of the frame's function, and return its result."""
        self._frames.append(frame)
        frame.b.inlined = self._call_library
        try:
            return self._run(frame, arguments)
        finally:
            self._frames.pop()

    def _run(self, frame: Frame, arguments: Mapping[str, Value]) -> Value:
        b, tree = frame.b, frame.source.tree
        body, result = function_body(tree)
        frame.own_names = frozenset((*arguments, *assigned_names(*body)))
        frame.lists = {n: e for n, e in unshared_lists(body, result).items() if n not in arguments}
        semantics, declared = frame.source.semantics, None
        with b.at(tree, frame.source):
            if semantics.signatures:
                given = tuple(arguments[name] for name in parameter_names(tree))
                declared = chosen_signature(
                    semantics.signatures, given, frame.source.function.__name__
                )
                pairs = zip(parameter_names(tree), declared.parameters, strict=True)
                converted = {name: as_declared(b, arguments[name], each) for name, each in pairs}
                arguments = {**arguments, **converted}
            for node in own_nodes(*body, result):
                if isinstance(node, ast.Yield | ast.YieldFrom | ast.Global | ast.Nonlocal):
                    with b.at(node):
                        raise unsupported(node)
            if b.findings.get("returns a function", frame.path):
                # That function may read them after the caller has gone on.
                arguments = {name: settle(b, value) for name, value in arguments.items()}
            substituted = self._substitutable(frame, arguments)
            frame.clear_doubtful()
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
                    value = evaluator.value_or_none(result)
                value = as_declared(b, value, declared.result) if declared else value
            with b.reordered(semantics.reorders):
                b.code += with_reciprocals(tuple(code)) if semantics.takes_reciprocals else code
        if arrays_written(code) & arrays_in(*expressions(tuple(arguments[n] for n in substituted))):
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
            return self._outer(*self._outside.captures.decorated(function))
        if numba_class(function) is not None:
            return self._under_numba(caller, function)
        if numba_name(function) == "get_num_threads":
            captures = self._outside.captures
            count = captures.read("{}()", captures.origin(function))
            return Function(lambda: self._outside.lift(count, "threads"))
        if not isinstance(function, FunctionType) or numba_name(function):
            return None
        if (function.__module__ or "").partition(".")[0] == "numpy":
            return None
        inherited = caller.source.semantics.inherited
        if inherited.numba_types and (overloads := [*overloads_of(function)]):
            return Function(partial(self._call_overloaded, function, overloads, inherited))
        return self._outer(function, inherited)

    def _outer(self, function: FunctionType, semantics: Semantics) -> Function:
        self._outside.captures.definition(function)
        signature = inspect.signature(function, follow_wrapped=False)
        return Function(partial(self._call_outside, function, semantics, signature))

    def _under_numba(self, caller: Frame, helper: Any) -> Function | None:
        """One that has a decorator of Numba's."""
        b, captures, member = caller.b, self._outside.captures, self._outside.member
        match numba_class(helper):
            case "CPUDispatcher":
                return self._outer(*captures.decorated(helper, "dispatcher_semantics({})"))
            case "DUFunc":
                function, semantics = captures.decorated(helper, "ufunc_semantics({})")
                each = self._outer(function, semantics)
                return Function(partial(vectorized, b, each.call, semantics.signatures))
            case "StencilFunc":
                function = member(member(member(helper, "kernel_ir"), "func_id"), "func")
                captures.read("repr({}.options)", captures.origin(helper))
                each = self._outer(function, Semantics(numba_types=True))
                parts = b, each.call, inspect.signature(function), helper.options
                return Function(partial(stencil, *parts, lambda: (caller.path, b.node)))
        return None

    def _call_overloaded(
        self,
        stub: FunctionType,
        overloads: list[FunctionType],
        semantics: Semantics,
        /,
        *args: Value,
        **named: Value,
    ) -> Value:
        """Its own code may be a stub. Each overload gives the code for some types, or None."""
        types = {name: numba_type(typed(value)) for name, value in named.items()}
        for overload in overloads:
            self._outside.captures.definition(overload)
            with contextlib.suppress(Exception):
                found = overload(*(numba_type(typed(each)) for each in args), **types)
                if isinstance(found, FunctionType):
                    break
        else:
            raise SourceError(f"no overload takes the arguments of {self._frames[-1].b.subject}")
        # With a path, later calls follow what it captures.
        captures = self._outside.captures
        captures.read("({}, {})[1]", captures.origin(stub), captures.constant(found))
        return self._outer(found, semantics).call(*args, **named)

    def _call_library(self, function: FunctionType, *args: Value) -> Value:
        source = read(function)
        if function.__module__ == list_code.__name__:
            # A list's items are compared by its owner's rules.
            source = replace(source, semantics=self._frames[-1].source.semantics.inherited)
        return self._call(source, inspect.signature(function), None, *args)

    def _nested(self, enclosing: Frame, tree: ast.FunctionDef | ast.Lambda) -> Function:
        given = tree.args
        if given.defaults or given.kwonlyargs or given.vararg or given.kwarg:
            raise SourceError("a function inside a kernel can only have plain parameters")
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        listed = [inspect.Parameter(each.arg, kind) for each in given.posonlyargs + given.args]
        source = replace(
            enclosing.source, tree=tree, semantics=enclosing.source.semantics.inherited
        )
        return Function(partial(self._call, source, inspect.Signature(listed), enclosing))

    def _call_outside(
        self,
        function: FunctionType,
        semantics: Semantics,
        signature: inspect.Signature,
        /,
        *args: Value,
        **named: Value,
    ) -> Value:
        b = self._frames[-1].b
        is_from_python = semantics.numba_types and not b.source.semantics.numba_types
        if is_from_python:
            require_one_type(b, (*args, *named.values()))
        try:
            source = replace(read(function), semantics=semantics.called_by(b.source.semantics))
            result = self._call(source, signature, None, *args, **named)
            return for_python(result) if is_from_python else result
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
