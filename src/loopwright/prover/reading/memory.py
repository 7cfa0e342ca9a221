"""Pointers, and the cells that they lead to."""

from __future__ import annotations

import math
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from loopwright.frontend.c.operators import call
from loopwright.frontend.c.syntax import Node
from loopwright.ir.affine import FALSE, Affine, affine, choose, var
from loopwright.ir.expr import Access, Call, Expr, Holds, Index, Select, lookup_name, walk
from loopwright.ir.printer import format_affine
from loopwright.ir.statement import unwidened
from loopwright.ir.types import DType, i64
from loopwright.poly.arithmetic import constant_bound
from loopwright.prover.reading.integers import ONE, ZERO, Strided, magnitude, number
from loopwright.prover.reading.restricted import Visit
from loopwright.prover.reading.state import Mention, Restart, SymbolicState
from loopwright.prover.reading.values import (
    LANE,
    Buffer,
    Cursor,
    Fork,
    PointerType,
    Pointing,
    RowType,
    Type,
    Value,
    Vector,
    VectorType,
    Whole,
    each_cursor,
    element_of,
)
from loopwright.prover.routine import Need, shown

_MOST_INFERRED_ROWS = 5
_MOST_CHUNKS = 16


class MemoryReader(SymbolicState):
    def product(self, one: Strided, other: Strided) -> Strided:
        found = one.times(other, self.is_size)
        if found is None:
            raise self.refusal("a product of two loop counters in an address")
        return found

    def as_affine(self, value: Strided | None) -> Affine | None:
        """A product of sizes becomes a size of its own, of which nothing is known."""
        if value is None:
            return None
        total = value.linear
        for factors, by in value.products:
            if not by.is_constant:
                if len(factors) > 1 or (few := self._few_multiples(factors[0], by)) is None:
                    return None
                total += few
                continue
            name = " * ".join(f"({format_affine(each)})" for each in factors)
            self.routine.sizes[name], self.routine.products[name] = i64, factors
            self.magnitudes[name] = max(magnitude(each, self.magnitudes) for each in factors)
            total += var(name) * by.constant
        return total

    def _few_multiples(self, size: Affine, by: Affine) -> Affine | None:
        """A size times the number of one of a few chunks."""
        most = constant_bound(by, self.where) if self.is_natural(by) else None
        if most is None or most > _MOST_CHUNKS:
            return None
        found = size * most
        for count in reversed(range(most)):
            found = choose(by <= count, size * count, found)
        return found

    def as_data(self, value: Strided) -> Expr:
        """As an i64."""
        total: Expr = Index(value.linear)
        for factors, by in value.products:
            term: Expr = Index(by)
            for each in factors:
                term = Call("mul", (term, Index(each)), i64)
            total = Call("add", (term, total), i64)
        return total

    def size_of(self, kind: Type, unit: int = 1) -> Strided:
        """In units of so many bytes."""
        match kind:
            case RowType(target, length) if length is not None:
                return self.product(self.size_of(target, unit), length)
            case DType() if not kind.bytes % unit:
                return number(kind.bytes // unit)
            case VectorType(dtype, lanes) if not dtype.bytes * lanes % unit:
                return number(dtype.bytes * lanes // unit)
            case PointerType() if unit == 1:
                return number(int(self.source.macros["__SIZEOF_POINTER__"]))
        raise self.refusal("the size of a type that is not the memory's own")

    def start_of(self, buffer: Buffer, target: Type) -> Cursor:
        return Cursor(buffer, target, (ZERO,) * buffer.rank, (None,) * buffer.rank)

    def moved(self, pointer: Pointing, by: Strided | Expr, is_subscript: bool = False) -> Pointing:
        return each_cursor(pointer, lambda each: self._moved(each, by, is_subscript))

    def _moved(self, cursor: Cursor, by: Strided | Expr, is_subscript: bool) -> Cursor:
        buffer = cursor.buffer
        step = self.size_of(cursor.target, buffer.dtype.bytes)
        if not buffer.rank:
            if by != ZERO:
                raise self.refusal(f"an address beyond the variable `{shown(buffer.name)}`")
            return cursor
        at, stride, depth = buffer.rank - 1, ONE, _depth(cursor.target)
        while at and (stride != step or buffer.rank - 1 - at < depth):
            at -= 1
            stride = self.product(stride, Strided(buffer.rows[at]))
        is_direct = cursor.is_direct and is_subscript and stride == step
        if stride != step:
            at = buffer.rank - 1
            if isinstance(by, Strided):
                by = self.product(by, step)
            else:
                by = call("mul", by, self.as_data(step))
        indices, lookups = list(cursor.indices), list(cursor.lookups)
        if isinstance(by, Strided):
            indices[at] += by
        else:
            lookups[at] = by if (old := lookups[at]) is None else call("add", old, by)
        return Cursor(
            buffer, cursor.target, tuple(indices), tuple(lookups), is_direct, cursor.bases
        )

    def retyped(self, pointer: Pointing, target: Type) -> Pointing:
        return each_cursor(pointer, lambda each: replace(each, target=target, is_direct=False))

    def settled(self, pointer: Pointing) -> Pointing:
        """The same address, whatever is stored later."""

        def settle(each: Cursor) -> Cursor:
            return replace(each, lookups=tuple(at and self.temporary(at) for at in each.lookups))

        return each_cursor(pointer, settle)

    def cell(self, cursor: Cursor, lane: Affine | None = None) -> Access:
        buffer, kind = cursor.buffer, element_of(cursor.target)
        if (kind.dtype if isinstance(kind, VectorType) else kind) != buffer.dtype:
            raise self.refusal(f"`{shown(buffer.name)}` is used as another type")
        if buffer.held and self.current(buffer.held) != Whole(ONE, i64):
            raise self.refusal(f"`{shown(buffer.name)}` may have been freed")
        if buffer.is_out_of_scope or self.iterators[: len(buffer.prefix)] != buffer.prefix:
            raise self.refusal(f"`{shown(buffer.name)}` is used outside the block that made it")
        if buffer in self.reduced and self.reduced[buffer] not in cursor.bases:
            raise self.refusal(f"`{shown(buffer.name)}` is reached past its `reduction` clause")
        values = list(cursor.indices)
        if buffer.rank > 1 and not (cursor.is_direct and not buffer.inferred):
            self.routine.flat.add(buffer.name)
            values = self._in_rows(values, buffer.rows)
        if buffer.inferred and values[0].products:
            self._learn_row(buffer, values[0])
        self.measures.update(*(each.names for each in buffer.rows))
        indices, lookups = list(map(var, buffer.prefix)), list[Expr]()
        for value, lookup in zip(values, cursor.lookups, strict=True):
            self.measures |= value.names
            if (index := self.as_affine(value)) is None:
                whole = self.as_data(value)
                index, lookup = affine(0), whole if lookup is None else call("add", lookup, whole)
            if lookup is not None:
                index += var(lookup_name(len(lookups)))
                lookups.append(lookup)
            indices.append(index)
        if lane is not None:
            indices[-1] += lane
        return Access(buffer.name, buffer.dtype, tuple(indices), tuple(lookups))

    def _in_rows(self, values: list[Strided], rows: tuple[Affine, ...]) -> list[Strided]:
        """The same address, with whole rows carried from each index into the one before it.

        Whether each is then within its row is for the check to say.
        """
        for at in range(len(rows), 0, -1):
            row = rows[at - 1]
            whole, rest = values[at].divided(row)
            carried = self._carry(rest.linear, row) if not rest.products else affine(0)
            values[at] = rest - self.product(Strided(carried), Strided(row))
            values[at - 1] += whole + Strided(carried)
        return values

    def _carry(self, index: Affine, row: Affine) -> Affine:
        if row.is_constant:
            length = max(row.constant, 1)
            whole = Affine(
                tuple((atom, by // length) for atom, by in index.terms if not by % length)
            )
            near = index.constant // length
            guesses = [whole + near, whole + near + 1, affine(0)]
        else:
            atom, by = row.terms[0]
            near = dict(index.terms).get(atom, 0) // by
            guesses = [affine(each) for each in (near, near - 1, 0)]
        if guesses[0] != affine(0):
            for guess in guesses:
                rest = index - (guess * row.constant if row.is_constant else row * guess.constant)
                if self.holds((rest >= 0) & (rest < row)):
                    return guess
        return guesses[0]

    def _learn_row(self, buffer: Buffer, index: Strided) -> None:
        """A size by which all of the counters in a flat subscript are multiplied is a row."""
        varying = [(factors, by) for factors, by in index.products if not by.is_constant]
        if not varying or len(buffer.rows) >= _MOST_INFERRED_ROWS or buffer.key is None:
            return
        for row in varying[0][0]:
            if all(row in factors for factors, _ in varying):
                weight = math.gcd(*(each for _, by in varying for _, each in by.terms))
                rest = self._in_rows([ZERO, index], (row,))[1].linear
                is_short = weight > 1 and not self.holds(rest < row)
                self.lessons.rows[buffer.key] = (row * weight if is_short else row, *buffer.rows)
                raise Restart

    def load(self, pointer: Pointing, node: Node | None = None, is_address: bool = False) -> Value:
        if isinstance(pointer, Fork):
            one, other = (self.load(e, node, is_address) for e in (pointer.then, pointer.otherwise))
            test = Holds(pointer.condition)
            match one, other:
                case Cursor() | Fork(), Cursor() | Fork():
                    return Fork(pointer.condition, one, other)
                case Vector(), Vector():
                    return Vector(Select(test, one.value, other.value), one.lanes)
            assert isinstance(one, Expr) and isinstance(other, Expr)
            return Select(test, one, other)
        kind = pointer.target
        if isinstance(kind, RowType):
            return replace(pointer, target=kind.target)
        self._mention(pointer, node, False, is_address)
        if isinstance(kind, VectorType):
            return Vector(self._lanes(pointer, kind, var(LANE)), kind.lanes)
        return self.cell(pointer)

    def store(
        self,
        pointer: Pointing,
        value: Expr | Vector,
        node: Node | None = None,
        is_address: bool = False,
    ) -> None:
        if isinstance(pointer, Fork):
            arms = pointer.then, pointer.otherwise
            stores = (partial(self.store, each, value, node, is_address) for each in arms)
            self.branch(pointer.condition, *stores)
            return
        self._mention(pointer, node, True, is_address)
        if not isinstance(value, Vector):
            target = self.cell(pointer)
            self.emit(target, unwidened(target, value))
            return
        assert isinstance(pointer.target, VectorType)
        if any(pointer.lookups):
            settled = self.settled(pointer)
            assert isinstance(settled, Cursor)
            pointer = settled
        assert isinstance(pointer.target, VectorType)
        cells = Vector(self._lanes(pointer, pointer.target, var(LANE)), value.lanes)
        reads = (part for part in walk(value.value) if isinstance(part, Access))
        # All lanes are read before any is written.
        if any(part.array == pointer.buffer.name and part != cells.value for part in reads):
            value = self.vector_temporary(value)
        self._store_lanes(cells, value)

    def vector_temporary(self, value: Vector, name: str = "$value") -> Vector:
        dtype = value.value.dtype
        array = self.new_array(name, dtype, (affine(value.lanes),))
        cells = Vector(Access(array, dtype, tuple(map(var, (*self.iterators, LANE)))), value.lanes)
        self._store_lanes(cells, value)
        return cells

    def _store_lanes(self, cells: Vector, value: Vector) -> None:
        with self.loop_over(affine(value.lanes)) as at:
            target = cells.lane(at)
            assert isinstance(target, Access)
            self.emit(target, value.lane(at))

    def _lanes(self, cursor: Cursor, kind: VectorType, lane: Affine) -> Access:
        buffer = cursor.buffer
        if not buffer.rank:
            raise self.refusal(f"`{shown(buffer.name)}` is used as another type")
        cell = self.cell(cursor, lane)
        if (cells := kind.alignment // buffer.dtype.bytes) > 1:
            first = cell.indices[-1].substitute({LANE: affine(0)})
            is_aligned = (first % cells).equals(0)
            for row in buffer.rows[-1:]:
                is_aligned &= (row % cells).equals(0)
            is_known = buffer.alignment >= kind.alignment and not cell.lookups
            self.demand(Need.ALIGNED, is_aligned if is_known else FALSE, is_undefined=False)
        return cell

    def _mention(self, cursor: Cursor, node: Node | None, writes: bool, is_address: bool) -> None:
        lanes = cursor.target.lanes if isinstance(cursor.target, VectorType) else 1
        if self.restricted:
            with ExitStack() as loop:
                lane = loop.enter_context(self.loop_over(affine(lanes))) if lanes > 1 else None
                cell = self.cell(cursor, lane)
                self.visits.append(
                    Visit(cell, writes, cursor.bases, self.iterators, self.where, self.place)
                )
        if node is not None:
            mention = Mention(node, self.place, writes, lanes if is_address else None)
            self.mentions[cursor.buffer.name].append(mention)


def _depth(kind: Type) -> int:
    return 1 + _depth(kind.target) if isinstance(kind, RowType) else 0
