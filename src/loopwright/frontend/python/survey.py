"""A translation that goes on after a statement that it cannot translate, to find all such."""

from __future__ import annotations

import ast
from collections.abc import Callable
from types import FunctionType

from loopwright.frontend.python.builder import NotAffine
from loopwright.frontend.python.finders import MISSING
from loopwright.frontend.python.frame import Frame, Unassigned, Unavailable
from loopwright.frontend.python.obstacles import obstacles, resolved
from loopwright.frontend.python.outside import Environment
from loopwright.frontend.python.source import Source
from loopwright.frontend.python.states import Binding, CompoundState, Unusable
from loopwright.frontend.python.syntax import assigned_names, own_nodes
from loopwright.ir.errors import Blocker, Place, SourceError


class BlockerSurvey:
    """What depends on a skipped statement has no known type, so only its syntax is judged."""

    def __init__(self, source: Source) -> None:
        self._source = source
        # The variables that skipped statements may have changed, in any pass.
        self._unknown: set[str] = set()
        self._found: dict[Place | None, Blocker] = {}
        self._outside: Environment | None = None
        self.has_begun = False

    def begin_pass(self, outside: Environment) -> None:
        self._outside, self._found = outside, {}

    @property
    def blockers(self) -> list[Blocker]:
        return [*self._found.values()]

    def attempt(self, frame: Frame, statement: ast.stmt, translate: Callable[[], None]) -> None:
        self.has_begun, before = True, dict(frame.variables)
        try:
            translate()
        except SourceError as error:
            # The loops round it may yet be unrolled.
            if isinstance(error, NotAffine) and frame.b.scope.iterators:
                raise
            self.note(error, statement)
            changed = {*assigned_names(statement), *_containers(frame, statement)}
            self._unknown |= changed
            lost = Binding(Unusable("a statement that assigns it is not supported"))
            frame.variables, frame.reachable = before | dict.fromkeys(changed, lost), True

    def note(self, error: SourceError | None, code: ast.AST) -> None:
        """Record `error`, unless it only follows from another, and what else is in `code`."""
        follows = isinstance(error, Unassigned) or (
            isinstance(error, Unavailable) and error.name.partition("[")[0] in self._unknown
        )
        own = () if error is None or follows else error.blockers
        for each in (*own, *obstacles(self._source, code, meet=self._depend_on)):
            self._found.setdefault(each.place, each)

    def _depend_on(self, callee: ast.expr) -> None:
        """Read it as a translation would, so that the survey is known to be out of date later."""
        outside, function = self._outside, self._source.function
        if outside and isinstance(callee, ast.Name) and resolved(function, callee) is not MISSING:
            found = outside.captures.name(function, callee.id)
            if isinstance(found.value, FunctionType):
                outside.captures.definition(found.value)


def _containers(frame: Frame, statement: ast.stmt) -> set[str]:
    """The lists and tuples that it mentions."""
    names = {node.id for node in own_nodes(statement) if isinstance(node, ast.Name)}
    held = {name: frame.variables[name].state for name in names & frame.variables.keys()}
    return {name for name, state in held.items() if isinstance(state, CompoundState)}
