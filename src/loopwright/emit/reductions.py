"""How the iterations of a concurrent loop meet in a cell.

An update that takes part in a reduction is taken apart into its terms, and each term is deposited
in a *sink*: an accumulator, a buffer of the thread's own, or the cell itself under a lock. When
the loop is over, what its sinks hold is deposited in the sinks of the loop around it, or in the
cell. A sink still at the identity deposits nothing, since its cell may not exist.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from loopwright.emit.context import Context, row_major
from loopwright.emit.dialect import unsigned
from loopwright.emit.names import IDENTIFIER
from loopwright.emit.storage import Storage
from loopwright.emit.text import Text, braced, infix
from loopwright.ir.affine import Affine, affine, choose
from loopwright.ir.expr import Access, Call, Const, Expr, walk
from loopwright.ir.intrinsics import INTRINSICS, Formula, Operator
from loopwright.ir.nest import For, Reduction, items
from loopwright.ir.statement import Statement, identity
from loopwright.ir.types import DType, bool_, u8

LOCK = "loopwright_reduction"
_LEAST = ("min", "minimum", "fmin")


@dataclass(frozen=True)
class Monoid:
    """An operator on cells of one type."""

    op: str
    dtype: DType

    @staticmethod
    def of(op: str, dtype: DType) -> Monoid:
        if dtype == bool_ and op != "bitxor":
            op = "bitand" if op in ("mul", "bitand", *_LEAST) else "bitor"
        return Monoid(op, dtype)

    @property
    def partial(self) -> DType:
        """The type of a partial result. Reordered, a sum may overflow where it did not before."""
        if self.dtype.is_integer and self.op in ("add", "mul"):
            return unsigned(self.dtype)
        return u8 if self.dtype == bool_ else self.dtype

    @property
    def identity(self) -> Const:
        return Const(identity(self.op, self.dtype).value, self.partial)


@dataclass(frozen=True)
class Accumulator:
    variable: str


@dataclass(frozen=True)
class Buffer:
    """A thread's own copy of the `dimensions` along which the cell varies."""

    pointer: str
    dimensions: tuple[int, ...]
    extents: tuple[Affine, ...]


@dataclass(frozen=True)
class Locked:
    pass


Sink: TypeAlias = Accumulator | Buffer | Locked
# By the name of a statement and the subscripts of its target, since unrolling makes copies.
Sinks: TypeAlias = Mapping[tuple[str, tuple[Affine, ...]], Sink]


@dataclass
class Plan:
    """What a concurrent loop needs for its reductions."""

    sinks: dict[tuple[str, tuple[Affine, ...]], Sink] = field(default_factory=dict)
    clauses: list[str] = field(default_factory=list)
    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    # What each thread does before and after its share of the iterations.
    thread_before: list[str] = field(default_factory=list)
    thread_after: list[str] = field(default_factory=list)


def terms(statement: Statement) -> list[tuple[bool, Expr]]:
    """What an update combines with the old value, and whether each is subtracted."""
    assert statement.update is not None
    found, expr = [], statement.value
    for number in statement.update.old[1:]:
        assert isinstance(expr, Call)
        assert isinstance(number, int)
        found.append((expr.op == "sub", expr.args[1 - number]))
        expr = expr.args[number]
    (subtracted, total), *rest = found = found[::-1]
    reads = (part for _, term in rest for part in walk(term) if isinstance(part, Access))
    if all(read.array != statement.target.array for read in reads):
        return found
    # A later term may read the very cell, and must not see the earlier ones in it.
    for minus, term in rest:
        total = Call(
            statement.update.op if minus == subtracted else "sub", (total, term), term.dtype
        )
    return [(subtracted, total)]


def improved(cell: Text, op: str, candidate: Text) -> str:
    """`cell = min(cell, candidate)`, or `max`, with no store unless that changes the cell."""
    return f"if ({infix(candidate, '<' if op == 'min' else '>', cell)}) {cell} = {candidate};"


def fits_accumulators(loop: For, reduction: Reduction) -> bool:
    """Whether each of its updates stays on one cell, which nothing else in the loop touches."""
    inner = _variables(loop)
    indices = (index for each in _updates(loop, reduction) for index in each.target.indices)
    return reduction.isolated and not any(_varies(index, inner) for index in indices)


def _updates(loop: For, reduction: Reduction) -> list[Statement]:
    statements = (item for item in items(loop.body) if isinstance(item, Statement))
    return [each for each in statements if each.name in reduction.statements]


def _variables(loop: For) -> set[str]:
    return {item.variable for item in items((loop,)) if isinstance(item, For)}


def _varies(index: Affine, variables: set[str]) -> bool:
    return any(name in variables or name.startswith("?") for name in index.names)


class Reductions:
    def __init__(self, context: Context, storage: Storage) -> None:
        self._context = context
        self._storage = storage

    def plan(self, loop: For, outer: Sinks) -> Plan:
        plan = Plan()
        for reduction in loop.reductions:
            if not (updates := _updates(loop, reduction)):
                continue
            monoid = Monoid.of(reduction.op, updates[0].target.dtype)
            if fits_accumulators(loop, reduction):
                self._accumulate(plan, monoid, updates, outer)
                continue
            sink: Sink = Locked()
            if reduction.isolated and reduction.shape is not None:
                sink = self._buffer(plan, monoid, updates, reduction.shape, _variables(loop))
            plan.sinks.update(((each.name, each.target.indices), sink) for each in updates)
        return plan

    def deposit(
        self,
        sink: Sink | None,
        monoid: Monoid,
        array: str,
        subscripts: Sequence[Text],
        term: Text,
        *,
        subtracted: bool = False,
    ) -> list[str]:
        """Combine `term`, of the cell's type, with the cell or with what stands in for it."""
        context = self._context
        op = "sub" if subtracted else monoid.op
        partial = context.values.cast(term, monoid.dtype, monoid.partial)
        match sink:
            case None:
                return [self._stored(context.cell(array, subscripts), op, monoid.dtype, term)]
            case Accumulator(variable):
                return [self._combined(Text(variable), op, monoid.partial, partial)]
            case Buffer():
                place = self._buffered(sink, [subscripts[each] for each in sink.dimensions])
                return [self._combined(place, op, monoid.partial, partial)]
        cell, form = context.cell(array, subscripts), INTRINSICS[op].c[monoid.dtype.kind]
        if isinstance(form, Operator) and monoid.dtype != bool_:
            return ["#pragma omp atomic", f"{cell} {form.symbol}= {partial};"]
        name = context.names.fresh("term")
        update = self._stored(cell, op, monoid.dtype, Text(name))
        return [
            f"const {context.dialect.type(monoid.dtype)} {name} = {term};",
            self._lock(),
            update,
        ]

    def _lock(self) -> str:
        # Named, since the caller may be inside a critical section of its own.
        return f"#pragma omp critical({LOCK})"

    def _stored(self, cell: Text, op: str, dtype: DType, term: Text) -> str:
        # Only C makes conditional stores of these, and it compares nothing narrower.
        is_choice = op in ("min", "max") and dtype.bits >= 32
        return improved(cell, op, term) if is_choice else self._combined(cell, op, dtype, term)

    def _combined(self, place: Text, op: str, dtype: DType, term: Text) -> str:
        values, form = self._context.values, INTRINSICS[op].c[dtype.kind]
        if isinstance(form, Operator) and values.is_plain(op, dtype, wraps=True):
            return f"{place} {form.symbol}= {term};"
        return f"{place} = {values.call(op, [place, term], dtype, wraps=True)};"

    def _accumulate(
        self, plan: Plan, monoid: Monoid, updates: list[Statement], outer: Sinks
    ) -> None:
        context = self._context
        made: dict[tuple[tuple[Affine, ...], Sink | None], Accumulator] = {}
        for update in updates:
            target = update.target
            onward = outer.get((update.name, target.indices))
            if (target.indices, onward) not in made:
                name = context.names.fresh(f"{target.array}_part")
                made[target.indices, onward] = Accumulator(name)
                start = context.values.literal(monoid.identity)
                plan.before.append(f"{context.dialect.type(monoid.partial)} {name} = {start};")
                plan.clauses.append(f"reduction({self._clause_operator(plan, monoid)}: {name})")
                subscripts = [context.indices.affine(index) for index in target.indices]
                plan.after += self._handed_on(Text(name), onward, monoid, target, subscripts)
            plan.sinks[update.name, target.indices] = made[target.indices, onward]

    def _clause_operator(self, plan: Plan, monoid: Monoid) -> str:
        context, form = self._context, INTRINSICS[monoid.op].c[monoid.partial.kind]
        if isinstance(form, Operator):
            return form.symbol
        if not monoid.dtype.is_float:
            return "min" if monoid.op in _LEAST else "max"
        # OpenMP's own min and max drop NaNs, and clang's start from the largest finite number.
        assert isinstance(form, Formula)
        name = f"{context.names.prefix}{monoid.op}_of_{monoid.dtype}"
        operands = {"x": "omp_out", "y": "omp_in"}
        combiner = IDENTIFIER.sub(lambda found: operands[found[0]], form.value)
        start = context.values.literal(monoid.identity)
        declaration = (
            f"#pragma omp declare reduction({name}: {context.dialect.type(monoid.dtype)}: "
            f"omp_out = {combiner}) initializer(omp_priv = {start})"
        )
        if declaration not in plan.before:
            plan.before.append(declaration)
        return name

    def _buffer(
        self,
        plan: Plan,
        monoid: Monoid,
        updates: list[Statement],
        shape: tuple[Affine, ...],
        variables: set[str],
    ) -> Buffer:
        context, target = self._context, updates[0].target
        dimensions = tuple(
            number
            for number, index in enumerate(target.indices)
            if _varies(index, variables) or any(u.target.indices[number] != index for u in updates)
        )
        name = context.names.fresh(f"{target.array}_part")
        extents = [shape[number] for number in dimensions]
        if 0 not in dimensions:
            # Where no update runs, the first extent is 0 and the others may be anything.
            extents[0] = choose(shape[0] > 0, extents[0], affine(0))
        buffer = Buffer(name, dimensions, tuple(extents))
        address, _ = self._storage.reserve(name, monoid.partial, buffer.extents, per_thread=True)
        counters = {number: Text(context.names.fresh("cell")) for number in dimensions}
        held = self._buffered(buffer, list(counters.values()))
        subscripts = [
            counters.get(number) or context.indices.affine(index)
            for number, index in enumerate(target.indices)
        ]
        clear = [f"{held} = {context.values.literal(monoid.identity)};"]
        gather = self._handed_on(held, None, monoid, target, subscripts)
        for at, extent in reversed(list(zip(counters.values(), extents, strict=True))):
            head = context.counting(at, context.indices.affine(extent))
            clear, gather = braced(head, clear), braced(head, gather)
        c_type = context.dialect.type(monoid.partial)
        plan.thread_before += [f"{c_type} *restrict {name} = {address};", *clear]
        plan.thread_after += [self._lock(), *gather]
        return buffer

    def _buffered(self, buffer: Buffer, subscripts: Sequence[Text]) -> Text:
        return row_major(buffer.pointer, self._storage.strides(buffer.extents))(subscripts)

    def _handed_on(
        self, held: Text, sink: Sink | None, monoid: Monoid, target: Access, at: Sequence[Text]
    ) -> list[str]:
        values = self._context.values
        if monoid.dtype.is_float and math.isnan(monoid.identity.value):
            changed = infix(held, "==", held)
        else:
            changed = infix(held, "!=", values.literal(monoid.identity))
        term = values.cast(held, monoid.partial, monoid.dtype)
        return braced(f"if ({changed})", self.deposit(sink, monoid, target.array, at, term))
