"""Steps that recompute a local where it is read."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Protocol

from loopwright.ir.affine import Condition, any_of, var
from loopwright.ir.errors import NotApplicable, ScheduleError
from loopwright.ir.expr import (
    Access,
    Const,
    Expr,
    Holds,
    Select,
    operands,
    substitute,
    with_operands,
)
from loopwright.ir.program import Program
from loopwright.ir.statement import Path, Statement
from loopwright.ir.tree import loops_along, placed_leaves
from loopwright.poly.arithmetic import implies, simplify
from loopwright.poly.flow import Reader
from loopwright.poly.lifetime import feeds
from loopwright.schedule.dead_code import dropping
from loopwright.schedule.draft import Draft
from loopwright.schedule.registry import Proposal, search, step
from loopwright.verify.checker import Proven
from loopwright.verify.speculation import may_trap

_CLASSES = ("elementwise", "broadcast", "injective")
# In one statement. Each `t = t * t` doubles the expression.
_MOST_OPERATIONS = 5000
_LONGEST_CHAIN = 40


@step
def inline(draft: Draft, array: str) -> Proposal:
    """Recompute a local array or scalar wherever it is read, and drop it.

    for i in range(n):
        t[i] = a[i] + 1                 for j in range(n - 1):
    for j in range(n - 1):        ->        b[j] = (a[j] + 1) * (a[j + 1] + 1)
        b[j] = t[j] * t[j + 1]
    """
    program, local = draft.program, draft.local(array)
    writers = {each.name for each in program.statements if each.target.array == array}
    statements = tuple(
        each if each.name in writers else _Inliner(program, array).statement(each)
        for each in program.statements
    )
    proposal = dropping(draft, replace(program, statements=statements), writers, local, {array})
    # Its mask goes the same way, or the producer's loops would stay just to set that.
    masks = program.masks_of(array)
    return replace(proposal, afterwards=tuple(partial(inline, array=mask) for mask in masks))


class _Inliner:
    def __init__(self, program: Program, array: str) -> None:
        self.program, self.array = program, array
        self.unfolding: list[str] = []
        self.room = _MOST_OPERATIONS

    def statement(self, statement: Statement) -> Statement:
        if self.array not in statement.arrays:
            return statement
        target = self._expr(statement, statement.target, ("target",))
        assert isinstance(target, Access)
        value = self._expr(statement, statement.value, ("value",))
        guard = statement.guard and self._expr(statement, statement.guard, ("guard",))
        return replace(statement, target=target, value=value, guard=guard)

    def _expr(self, reader: Statement, expr: Expr, path: Path) -> Expr:
        self.room -= 1
        if self.room < 0 or len(self.unfolding) > _LONGEST_CHAIN:
            raise NotApplicable(f"{self.array} is too long a computation to repeat", reader.place)
        if isinstance(expr, Access) and expr.array == self.array:
            return self._read(reader, expr, path)
        parts = (self._expr(reader, part, (*path, at)) for at, part in enumerate(operands(expr)))
        return with_operands(expr, tuple(parts))

    def _read(self, reader: Statement, access: Access, path: Path) -> Expr:
        if not access.is_static:
            message = f"only the data can tell which cell of {self.array} {reader.label} reads"
            raise NotApplicable(message, reader.place)
        arms = []
        for feed in feeds(self.program, self.array, Reader(reader.name, path)):
            producer = self.program.statement[feed.writer]
            instance = dict(zip(producer.iterators, feed.instance, strict=False))
            arms.append((feed.where, substitute(self._definition(producer), instance)))
        # What nothing has written may be anything, so the first arm needs no test unless it traps.
        result: Expr = Const(0, access.dtype)
        if arms and not (may_trap(arms[0][1], self.program) and _has_gaps(reader, path, arms)):
            _, result = arms.pop(0)
        for where, value in arms:
            result = Select(Holds(simplify(where, reader.domain)), value, result)
        return result

    def _definition(self, producer: Statement) -> Expr:
        if producer.name in self.unfolding:
            raise NotApplicable(f"{self.array} is defined in terms of itself", producer.place)
        if not producer.target.is_static:
            message = f"only the data can tell what {producer.label} writes to {self.array}"
            raise NotApplicable(message, producer.place)
        self.unfolding.append(producer.name)
        value = self._expr(producer, producer.value, ("value",))
        if producer.guard is not None and not producer.discards:
            guard = self._expr(producer, producer.guard, ("guard",))
            value = Select(guard, value, self._expr(producer, producer.target, ("kept",)))
        self.unfolding.pop()
        return value


def _has_gaps(reader: Statement, path: Path, arms: list[tuple[Condition, Expr]]) -> bool:
    """Whether some instances of the read at `path` get a value from none of the arms."""
    when = next(reference.when for reference in reader.references if reference.path == path)
    return not implies(reader.domain & reader.needed & when, any_of(where for where, _ in arms))


class _Inlining(Protocol):
    """As much of a schedule as `auto_inline` needs."""

    @property
    def _proven(self) -> Proven: ...

    def inline(self, array: str) -> None: ...


@search
def auto_inline(schedule: _Inlining, kind: str) -> tuple[str, ...]:
    """Inline each local of one class that has no reduction, is unscheduled, and legally can be.

    The class goes by what the local's producer reads. It is "elementwise" if every read has exactly
    the producer's own indices, "broadcast" if some of them in order, and otherwise "injective".
    """
    if kind not in _CLASSES:
        raise NotApplicable(f"auto_inline: the class is one of {', '.join(_CLASSES)}")
    program, source, done = schedule._proven.program, schedule._proven.source, []
    for name in (
        array.name for array in program.arrays if array.role == "local" and not array.is_control
    ):
        if _class_of(program, name) == kind and _is_unscheduled(program, source, name):
            with suppress(ScheduleError):
                schedule.inline(name)
                done.append(name)
    return tuple(done)


def _is_unscheduled(program: Program, source: Program, array: str) -> bool:
    def stage(of: Program) -> list[object]:
        return [
            (leaf, [replace(loop, body=()) for loop in loops_along(of.body, address)])
            for address, leaf in placed_leaves(of.body)
            if of.statement[leaf.statement].target.array == array
        ]

    return program.array[array] == source.array.get(array) and stage(program) == stage(source)


def _class_of(program: Program, array: str) -> str | None:
    """None for a local that feeds itself, as a reduction does, or that nothing reads."""
    producers = [each for each in program.statements if each.target.array == array]
    if not any(array in each.arrays for each in program.statements if each not in producers):
        return None
    ranks = [0]
    for producer in producers:
        axes = producer.target.indices or tuple(map(var, producer.iterators))
        for read in (each.access for each in producer.references if not each.writes):
            if read.array == array:
                return None
            in_order = tuple(axis for axis in axes if axis in read.indices) == read.indices
            ranks.append(0 if read.indices in (axes, ()) else 1 if in_order else 2)
    return _CLASSES[max(ranks)]
