"""A loop, or a run of array formulas, is cut out as a function of the variables that it reads.

    for i in range(n):                      def f(n, a):
        if a[i] < 0:                            $exit = 0
            print("at", i)          ->          for i in range(n):
            return                                  if a[i] < 0: $exit = 1; return

What ends the function or the loop stays in CPython, which runs it if `$exit` says so.
"""

import ast
import hashlib
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from types import CodeType, FunctionType
from typing import Any, TypeVar

from loopwright.fallback.liveness import Liveness, Names, effect_of, stored_names
from loopwright.frontend.python.fragments import flag_of
from loopwright.frontend.python.obstacles import body_of, obstacles
from loopwright.frontend.python.source import Source
from loopwright.frontend.python.syntax import own_nodes

EXIT = "$exit"

_Node = TypeVar("_Node", bound=ast.AST)


@dataclass(frozen=True)
class Outlined:
    """Its `code` only has the right parameters. The translator goes by the `source`."""

    source: Source
    code: CodeType
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # For each value of `$exit`, what CPython then has to run.
    continuations: tuple[list[ast.stmt], ...]

    @property
    def loop(self) -> ast.stmt:
        """Or the last of its formulas."""
        return body_of(self.source.tree)[-1]

    def function(self, namespace: dict[str, Any]) -> FunctionType:
        made = FunctionType(self.code, namespace)
        made.__source__ = self.source  # type: ignore[attr-defined]
        return made


def placed(node: _Node, original: ast.AST) -> _Node:
    return ast.fix_missing_locations(ast.copy_location(node, original))


def outlined(
    source: Source, body: Sequence[ast.stmt], live: Names, liveness: Liveness, variables: Names
) -> Outlined:
    """`live` has what is read after `body`. What is not among the `variables` is a global."""
    cutter = _Cutter(lambda each: any(obstacles(source, each)))
    body = [cutter.loop(s) if isinstance(s, ast.For | ast.While) else s for s in body]
    live = live.union(*(liveness.before[each[0]] for each in cutter.continuations if each))
    effect = effect_of(body)
    outputs = sorted(stored_names(*body) & live)
    unsure = frozenset(outputs) - effect.assigned
    setup = [_assignment(flag_of(name), False, body[0]) for name in sorted(unsure)]
    if any(cutter.continuations):
        outputs.append(EXIT)
        setup.append(_assignment(EXIT, 0, body[0]))
    inputs = tuple(sorted(effect.exposed & variables))
    tree = ast.parse(f"def stub({', '.join(inputs)}): pass").body[0]
    assert isinstance(tree, ast.FunctionDef)
    code = _code(source, tree, body, outputs)
    for node in ast.walk(tree):
        ast.copy_location(node, body[0])
    tree.name, tree.body = code.co_name, [*setup, *_flagged(body, unsure)]
    own = replace(source, tree=tree, outputs=tuple(outputs), function=FunctionType(code, {}))
    return Outlined(own, code, inputs, tuple(outputs), tuple(cutter.continuations))


def _code(source: Source, stub: ast.FunctionDef, body: list[ast.stmt], outputs: object) -> CodeType:
    """It differs for different fragments, since a stored translation is known by its code."""
    whole, first = source.function.__code__, body[0]
    text = ascii(([ast.dump(each, include_attributes=True) for each in body], outputs))
    code: CodeType = compile(ast.Module([stub], []), whole.co_filename, "exec").co_consts[0]
    return code.replace(
        co_name=whole.co_name,
        co_qualname=f"{whole.co_qualname}:{first.lineno}:{first.col_offset}",
        co_firstlineno=first.lineno,
        co_consts=(*code.co_consts, hashlib.sha256(text.encode()).hexdigest()),
    )


def _assignment(name: str, value: int, original: ast.AST) -> ast.stmt:
    return placed(ast.Assign([ast.Name(name, ast.Store())], ast.Constant(value)), original)


class _Cutter:
    def __init__(self, is_blocked: Callable[[ast.stmt], bool]) -> None:
        self._is_blocked = is_blocked
        self.continuations: list[list[ast.stmt]] = [[]]

    def loop(self, loop: ast.For | ast.While) -> ast.stmt:
        self.continuations[0] = loop.orelse
        cut = copy(loop)
        cut.body, cut.orelse = self._block(loop.body, is_outermost=True), []
        return cut

    def _block(self, body: list[ast.stmt], *, is_outermost: bool) -> list[ast.stmt]:
        """A `break` in it leaves the fragment if it `is_outermost`."""
        made: list[ast.stmt] = []
        for statement in body:
            if isinstance(statement, ast.Return | ast.Raise):
                return [*made, *self._exit([statement], statement)]
            if isinstance(statement, ast.Break) and is_outermost and self.continuations[0]:
                return [*made, *self._exit([], statement)]
            if isinstance(statement, ast.If):
                statement = copy(statement)
                statement.body = self._arm(statement.body, is_outermost=is_outermost)
                statement.orelse = self._arm(statement.orelse, is_outermost=is_outermost)
            elif isinstance(statement, ast.For | ast.While):
                statement = copy(statement)
                statement.body = self._block(statement.body, is_outermost=False)
                statement.orelse = self._block(statement.orelse, is_outermost=is_outermost)
            made.append(statement)
        return made

    def _arm(self, body: list[ast.stmt], *, is_outermost: bool) -> list[ast.stmt]:
        """One that can only run once need not be compiled, as when it prints and then breaks."""
        *before, last = body or [ast.Pass()]
        breaks = isinstance(last, ast.Break) and is_outermost
        jumps = any(isinstance(each, ast.Break | ast.Continue) for each in own_nodes(*before))
        is_final = (breaks or isinstance(last, ast.Return | ast.Raise)) and not jumps
        if is_final and any(map(self._is_blocked, before)):
            return self._exit(before if breaks else body, body[0])
        return self._block(body, is_outermost=is_outermost)

    def _exit(self, rest: list[ast.stmt], original: ast.stmt) -> list[ast.stmt]:
        self.continuations.append(rest)
        number = _assignment(EXIT, len(self.continuations) - 1, original)
        return [number, placed(ast.Return(None), original)]


def _flagged(body: list[ast.stmt], names: Names) -> list[ast.stmt]:
    """`body`, noting where it assigns one of these."""

    def flags(node: ast.AST) -> list[ast.stmt]:
        return [
            _assignment(flag_of(each), True, node) for each in sorted(stored_names(node) & names)
        ]

    made: list[ast.stmt] = []
    for statement in body:
        if isinstance(statement, ast.If | ast.For | ast.While):
            first = flags(statement.target) if isinstance(statement, ast.For) else []
            statement = copy(statement)
            statement.body = [*first, *_flagged(statement.body, names)]
            statement.orelse = _flagged(statement.orelse, names)
        else:
            made += flags(statement)
        made.append(statement)
    return made
