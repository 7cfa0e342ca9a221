"""The two programs that the dataflow check compares, each seen only within the span."""

from typing import TypeAlias

from loopwright.ir.affine import Condition, any_of
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Body, Leaf, leaves_of
from loopwright.ir.types import FpMode
from loopwright.poly.flow import (
    FlowProblem,
    Initial,
    Reader,
    Sources,
    flow_problem,
    in_iteration,
    sources_of,
)
from loopwright.poly.usage import reorderable_op
from loopwright.verify.correspondence import Correspondence
from loopwright.verify.span import Span, whole

# An operator whose updates have no order, as far as the mode allows.
Group: TypeAlias = tuple[str, FpMode] | None


class Fragment:
    """One run of `body`, which lies in `depth` loops."""

    def __init__(self, program: Program, body: Body, depth: int, group: Group) -> None:
        self.program, self.body, self.depth, self.group = program, body, depth, group
        self._leaves: dict[str, list[Leaf]] = {}
        for leaf in leaves_of(body):
            self._leaves.setdefault(leaf.statement, []).append(leaf)
        self.statements = {name: program.statement[name] for name in self._leaves}
        self.arrays = frozenset().union(*(s.arrays for s in self.statements.values()))
        self.written = {statement.target.array for statement in self.statements.values()}
        self._problems: dict[str, FlowProblem | None] = {}

    def instances(self, statement: Statement) -> Condition:
        leaves = self._leaves[statement.name]
        return statement.domain & any_of(e.filter & in_iteration(e, self.depth) for e in leaves)

    def flow_problem(self, array: str) -> FlowProblem | None:
        if array not in self._problems and array in self.program.array:
            self._problems[array] = flow_problem(
                self.program, self.body, self.depth, array, self.group
            )
        return self._problems.get(array)

    def sources(self, array: str, reader: Reader) -> Sources:
        problem = self.flow_problem(array)
        assert problem is not None
        return sources_of(problem, reader)

    def grouped(self, statement: Statement) -> bool:
        return self.group is not None and reorderable_op(statement, self.group[1]) == self.group[0]


class Fragments:
    """`changed` names the arrays, among those `wanted`, whose dataflow may differ."""

    def __init__(
        self, correspondence: Correspondence, span: Span, group: Group, wanted: set[str] | None
    ) -> None:
        before, after = correspondence.old, correspondence.new
        self.correspondence, self.group = correspondence, group
        self.old = Fragment(before, span.old, span.depth, group)
        self.new = Fragment(after, span.new, span.depth, group)
        self.changed = {
            array
            for array in (self.old.arrays | self.new.arrays if wanted is None else wanted)
            if self.old.flow_problem(array) != self.new.flow_problem(array)
            or before.array.get(array) != after.array.get(array)
        }
        self._is_whole = span == whole(before, after)

    def is_undefined(self, source: str | Initial) -> bool:
        """A read of storage that nothing has written may get anything."""
        if not (self._is_whole and isinstance(source, Initial)):
            return False
        return self.old.program.array[source.array].role != "argument"
