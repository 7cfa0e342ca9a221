"""About how many cycles generated loops take, at many sizes at once.

Each size is an array of samples. A loop costs its trips times one of its iterations, which differs
from sample to sample; so tiles, triangles and tests are right on average. What counts is how two
schedules of one kernel compare at small and thin sizes, so caches are all but left out.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

import numpy as np

from loopwright.auto.config import lanes
from loopwright.auto.costs import issue_cycles, latency
from loopwright.ir.affine import (
    Affine,
    Atom,
    Choice,
    Condition,
    Constraint,
    Extremum,
    Floor,
    Mod,
    var,
)
from loopwright.ir.code import Code, For, Gemm, If, items, statements_in
from loopwright.ir.control import INFINITY
from loopwright.ir.expr import Access, Call, Expr, Holds, names_in, operands, walk
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.ir.target import Target
from loopwright.lower.bands import band, has_loops
from loopwright.lower.unrolling import unrolled
from loopwright.poly.loopgen import generate

Samples: TypeAlias = np.ndarray[tuple[int], np.dtype[np.float64]]
_Values: TypeAlias = Mapping[str, Samples]

# In cycles.
TEAM = 6000
IDLE_TEAM = 700
ALLOCATION = 300
BLAS_CALL = 1500
_ITERATION = 0.5
_LOOP = 3
_VECTOR_LOOP = 6
_LANES_SUMMED = 12
_CHUNK = 80
# A load or store that leaves its cache line at each iteration of a long loop.
_FAR = 2.5
_LONG = 256
# The processor runs ahead into the next short chain.
_OVERLAPPED_TRIPS = 12
_BYTES_ON_THE_STACK = 2048
# What `INFINITY` stands for.
_FROM_DATA = 12
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Cycles:
    """`work` is the statements' and their loops', and `overhead` that of threads and memory."""

    work: Samples
    overhead: Samples
    instances: Samples

    def __add__(self, other: "Cycles") -> "Cycles":
        return Cycles(
            self.work + other.work, self.overhead + other.overhead, self.instances + other.instances
        )

    def times(self, factor: Samples) -> "Cycles":
        return Cycles(self.work * factor, self.overhead * factor, self.instances * factor)


def cycles(program: Program, sizes: _Values, target: Target) -> Cycles:
    count = len(next(iter(sizes.values())))
    code, values = (
        unrolled(generate(program), {}),
        {**sizes, INFINITY: np.full(count, _FROM_DATA, float)},
    )
    model = _Model(target, count)
    loops = (item for item in items(code) if isinstance(item, For))
    used = {name for statement in statements_in(code) for name in statement.arrays}
    own = [each for each in program.arrays if each.role == "local" and each.name in used]
    own += dict.fromkeys(array for loop in loops for array in loop.marks.private)
    on_heap = sum(
        not all(n.is_constant for n in each.extents)
        or np.prod([n.constant for n in each.extents], dtype=float) * each.dtype.bytes
        > _BYTES_ON_THE_STACK
        for each in own
    )
    zeros = np.zeros(count)
    return model.code(code, values, threaded=False) + Cycles(
        zeros, zeros + ALLOCATION * on_heap, zeros
    )


class _Model:
    def __init__(self, target: Target, count: int) -> None:
        self._target, self._zeros = target, np.zeros(count)
        self._depth = 0

    def code(self, code: Code, values: _Values, *, threaded: bool) -> Cycles:
        zeros = self._zeros
        total = Cycles(zeros, zeros, zeros)
        for item in code:
            match item:
                case Statement():
                    total += Cycles(zeros + issue_cycles(item), zeros, zeros + 1)
                case If(Holds(condition), then, otherwise):
                    taken = zeros + holds(condition, values)
                    total += self.code(then, values, threaded=threaded).times(taken)
                    total += self.code(otherwise, values, threaded=threaded).times(1 - taken)
                case For():
                    total += self._loop(item, values, threaded)
                case Gemm():
                    size = reduce(
                        np.multiply, (value(n, values).clip(0) for _, n in item.axes), zeros + 1
                    )
                    width = 2 * lanes(self._target, item.target.dtype)
                    total += Cycles(size / width / self._target.cores, zeros + BLAS_CALL, size)
        return total

    def _loop(self, loop: For, values: _Values, threaded: bool) -> Cycles:
        how = None if threaded else loop.marks.threads
        loops, trips, depth = band(loop) if how else [loop], self._zeros + 1, self._depth
        for each in loops:
            start = value(each.start, values)
            own = np.floor((value(each.last, values) - start) / each.step + 1).clip(0)
            self._depth += 1
            fraction = (np.arange(len(own)) * _GOLDEN * (2 * self._depth - 1) ** 0.5 + 0.5) % 1
            values = {**values, each.iterator: start + np.floor(own * fraction) * each.step}
            trips = trips * own
        body = self.code(loops[-1].body, values, threaded=threaded or how is not None)
        self._depth = depth
        serial = body.times(trips)
        if has_loops(loops[-1].body):
            work = serial.work + trips * _ITERATION + _LOOP
        else:
            work = self._innermost(loops[-1], body.work, trips)
        if how is None:
            return Cycles(work, serial.overhead, serial.instances)
        cores, is_started = self._target.cores, serial.instances >= (how.min_work or 0)
        share = np.where(is_started, np.ceil(trips / cores) / trips.clip(1), 1)
        chunks = trips * share * _CHUNK * (how.schedule == "dynamic" and has_loops(loop.body))
        idle = IDLE_TEAM * has_loops(loop.body)
        overhead = serial.overhead * share + np.where(is_started, TEAM + chunks, idle)
        return Cycles(work * share, overhead, serial.instances)

    def _innermost(self, loop: For, each: Samples, trips: Samples) -> Samples:
        statements = statements_in(loop.body)
        accesses = {reference.access for s in statements for reference in s.references}
        far = sum(_is_far(access, loop) for access in accesses)
        scalar = each + _ITERATION + far * _FAR * (trips >= _LONG)
        chain = max((_chain(s, loop) for s in statements), default=0)
        if not statements or not (loop.marks.vector or _is_plainly_parallel(loop, statements)):
            waiting = (trips - _OVERLAPPED_TRIPS).clip(0) * chain
            return np.asarray(np.maximum(trips * scalar, waiting) + _LOOP)
        width = min(lanes(self._target, s.target.dtype) for s in statements)
        if loop.last.terms == loop.start.terms:
            # Written out, with its sums in registers.
            return np.asarray(np.ceil(trips / width) * each / 3)
        vectors, rest = np.divmod(trips, width)
        rest = np.where(rest >= width / 2, rest - width / 2 + 1, rest)
        vector = np.maximum(1.5 * scalar + far * width / 2, chain)
        ends = rest * scalar + _VECTOR_LOOP + _LANES_SUMMED * bool(chain)
        return np.asarray(vectors * vector + ends)


def _is_far(access: Access, loop: For) -> bool:
    if not access.indices or loop.iterator not in names_in(access):
        return False
    *leading, last = access.indices
    rest = last - var(loop.iterator) * last.coefficient(loop.iterator)
    moved = any(loop.iterator in each.names for each in (*leading, rest))
    return moved or bool(access.lookups) or abs(last.coefficient(loop.iterator) * loop.step) > 2


def _chain(statement: Statement, loop: For) -> int:
    """The cycles from what the iteration before stored to what this one does."""
    target = statement.target

    def is_carried(read: Access) -> bool:
        if read.array != target.array or read.lookups:
            return False
        gaps = [a - b for a, b in zip(read.indices, target.indices, strict=False)]
        moves = [loop.iterator in each.names for each in target.indices]
        near = all(
            gap.is_constant and (moved or not gap.constant)
            for gap, moved in zip(gaps, moves, strict=False)
        )
        return near and (not any(moves) or any(gap.constant for gap in gaps))

    def after(expr: Expr) -> int | None:
        if isinstance(expr, Access):
            return 0 if is_carried(expr) else None
        slowest = max(
            (n for part in operands(expr) if (n := after(part)) is not None), default=None
        )
        return (
            slowest + latency(expr) if slowest is not None and isinstance(expr, Call) else slowest
        )

    return after(statement.value) or 0


def _is_plainly_parallel(loop: For, statements: list[Statement]) -> bool:
    """Whether a compiler is likely to vectorise it unasked."""
    parts = [part for s in statements for part in (*walk(s.value), s.target)]
    return not (
        any(isinstance(part, Access) and _is_far(part, loop) for part in parts)
        or any(isinstance(part, Call) and latency(part) > 30 for part in parts)
        or any(
            _chain(s, loop) and (s.target.dtype.is_inexact or s.target.indices) for s in statements
        )
        or any(s.guard is not None for s in statements)
    )


def value(function: Affine, values: _Values) -> Samples:
    total = np.full(len(next(iter(values.values()))), float(function.constant))
    for atom, weight in function.terms:
        total += _atom(atom, values) * float(weight)
    return total


def holds(condition: Condition, values: _Values) -> Samples:
    """Ones and zeros."""
    if isinstance(condition, Constraint):
        found = value(condition.value, values)
        return (found >= 0 if condition.op == ">=" else found == 0).astype(float)
    parts = (holds(part, values) for part in condition.parts)
    start = value(Affine((), condition.op == "and"), values)
    return reduce(np.minimum if condition.op == "and" else np.maximum, parts, start)


def _atom(atom: Atom, values: _Values) -> Samples:
    match atom:
        case str():
            return values[atom]
        case Floor(inner, divisor):
            return np.floor(value(inner, values) / divisor)
        case Mod(inner, divisor):
            return value(inner, values) % float(divisor)
        case Extremum(op, parts):
            return reduce(
                np.minimum if op == "min" else np.maximum, (value(e, values) for e in parts)
            )
        case Choice(condition, then, otherwise):
            return np.where(holds(condition, values), value(then, values), value(otherwise, values))
