"""Runs events on symbolic values, and records every access."""

from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from loopwright.fuzz.algebra import (
    code,
    commutes,
    comparison,
    constant,
    operation,
    scramble,
    wrapping,
)
from loopwright.fuzz.timeline import Event
from loopwright.ir.affine import TRUE
from loopwright.ir.expr import Access, Call, Cast, Const, Expr, Holds, Index, Select, lookup_name
from loopwright.ir.program import Array, Program
from loopwright.ir.statement import Statement
from loopwright.ir.types import FpMode
from loopwright.testing.order import evaluator

Values: TypeAlias = Mapping[str, int]

# In the place of an operator, for a read whose value is never used.
DISCARDED = "discarded"


class MemoryCell(NamedTuple):
    """`owner` tells apart the copies of a private array."""

    array: str
    at: tuple[int, ...]
    owner: Hashable = None

    def __str__(self) -> str:
        return f"{self.array}{list(self.at)}" if self.at else self.array


class Touch(NamedTuple):
    """`op` is set on the running value of an update whose order is free."""

    event: Event
    cell: MemoryCell
    writes: bool
    op: str | None


class Run:
    """A finished run. A subscript that depends on data takes some value below `spread`, and
    the cells of the arrays in `bounds` start with values up to it.

    `trapped` says that a check failed, which ends a real call. `stray` is the first access outside
    its array, and `undefined` the first read of a cell that had no value.
    """

    def __init__(
        self,
        program: Program,
        events: Iterable[Event],
        sizes: Values,
        fp: FpMode,
        spread: int = 3,
        seed: int = 0,
        bounds: Container[str] = (),
    ) -> None:
        self._bounds = bounds
        self.program, self._sizes, self._spread, self._seed = program, sizes, spread, seed
        self.memory: dict[MemoryCell, int] = {}
        self.trace: list[Touch] = []
        self.computed: list[tuple[Event, int]] = []
        # The locals' cells whose last store did not happen, and was said not to matter.
        self._discarded: set[MemoryCell] = set()
        self.trapped = False
        self.stray: MemoryCell | None = None
        self.undefined: MemoryCell | None = None
        self._arrays = {array.name: self._declared(array) for array in program.arrays}
        for self._event in events:
            self._owners: dict[str, Hashable] = {}
            for lane in self._event.lanes:
                for array in lane.declared.marks.private if lane.declared else ():
                    self._arrays[array.name] = self._declared(array)
                    self._owners[array.name] = lane.run, lane.iteration
            _compiled(self._event.statement, fp)(self, self._event.values)

    def _declared(self, array: Array) -> tuple[Array, list[int | None]]:
        return array, [None if e is None else e.evaluate(self._sizes) for e in array.shape]

    def value_of(self, cell: MemoryCell) -> int:
        if (value := self.memory.get(cell)) is not None:
            return value
        array = self._arrays[cell.array][0]
        if array.role != "argument":
            self.undefined = self.undefined or cell
        value = scramble(self._seed, code(cell.array), *cell.at)
        if cell.array in self._bounds:
            return value % (self._spread + 1)
        return wrapping(array.dtype)(value)

    def touch(
        self, access: Access, values: Values, lookups: list[int], writes: bool, op: str | None
    ) -> MemoryCell | None:
        if lookups:
            picked = (scramble(number) % self._spread for number in lookups)
            values = {**values, **{lookup_name(k): at for k, at in enumerate(picked)}}
        if access.check is not TRUE and not access.check.evaluate(values):
            self.trapped = True
            return None
        at = evaluator(access.indices)(values)
        cell = MemoryCell(access.array, at, self._owners.get(access.array))
        for index, extent in zip(at, self._arrays[access.array][1], strict=True):
            if extent is not None and not 0 <= index < extent:
                self.stray = self.stray or cell
        if writes:
            self._discarded.discard(cell)
        op = DISCARDED if cell in self._discarded else op
        self.trace.append(Touch(self._event, cell, writes, op))
        return cell

    def discard(self, target: Access, values: Values) -> None:
        if self._arrays[target.array][0].role == "local":
            at = evaluator(target.indices)(values)
            self._discarded.add(MemoryCell(target.array, at, self._owners.get(target.array)))

    def store(self, cell: MemoryCell, value: int) -> None:
        if not (self._event.statement.if_changed and value == self.value_of(cell)):
            self.memory[cell] = value
        self.computed.append((self._event, value))


_Code: TypeAlias = Callable[[Run, Values], int]


@lru_cache(maxsize=1024)
def _compiled(statement: Statement, fp: FpMode) -> Callable[[Run, Values], None]:
    target, update = statement.target, statement.update
    op = update.op if update and (commutes(target.dtype, fp) or statement.has_no_ties) else None
    value = _expression(statement.value, fp, (update.old[1:], update.op) if update and op else None)
    guard = None if statement.guard is None else _expression(statement.guard, fp)
    lookups = [_expression(lookup, fp) for lookup in target.lookups]

    def execute(run: Run, values: Values) -> None:
        if guard is None or guard(run, values):
            result = value(run, values)
            if cell := run.touch(target, values, [f(run, values) for f in lookups], True, op):
                run.store(cell, result)
        elif statement.discards and not lookups:
            run.discard(target, values)

    return execute


def _expression(
    expr: Expr, fp: FpMode, running: tuple[tuple[str | int, ...], str] | None = None
) -> _Code:
    """`running` is the way from `expr` to the running value of an update, and its operator."""
    match expr:
        case Const():
            number = constant(expr)
            return lambda run, values: number
        case Index(function):
            return lambda run, values: function.evaluate(values)
        case Holds(condition):
            return lambda run, values: int(condition.evaluate(values))
        case Access():
            lookups = [_expression(lookup, fp) for lookup in expr.lookups]
            op = running[1] if running else None

            def read(run: Run, values: Values) -> int:
                cell = run.touch(expr, values, [f(run, values) for f in lookups], False, op)
                return 0 if cell is None else run.value_of(cell)

            return read
        case Cast(operand, dtype):
            inner = _expression(operand, fp)
            exact = dtype.is_integer and operand.dtype.is_integer
            convert = wrapping(dtype) if exact else operation("cast", dtype, fp)
            return lambda run, values: convert(inner(run, values))
        case Call(name, args, dtype):
            is_order = name in ("lt", "gt") or (name in ("le", "ge") and args[0].dtype.is_integer)
            apply = comparison(name, args[0].dtype, fp) if is_order else operation(name, dtype, fp)
            parts = [
                _expression(arg, fp, (running[0][1:], running[1]))
                if running and running[0][0] == number
                else _expression(arg, fp)
                for number, arg in enumerate(args)
            ]
            return lambda run, values: apply(*[part(run, values) for part in parts])
        case Select():
            test, then, otherwise = (
                _expression(part, fp) for part in (expr.condition, expr.then, expr.otherwise)
            )
            return lambda run, values: (then if test(run, values) else otherwise)(run, values)
