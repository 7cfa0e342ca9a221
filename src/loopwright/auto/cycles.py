"""About how many cycles generated loops take, at many sizes at once.

Each size is an array of samples. A loop costs its trips times one of its iterations, which differs
from sample to sample; so tiles, triangles and tests are right on average. What counts is how two
schedules of one kernel compare at small and thin sizes, so caches are all but left out.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from loopwright.auto.chains import chains_in
from loopwright.auto.config import lanes
from loopwright.auto.costs import issue_cycles, latency
from loopwright.auto.samples import Mask, Samples, Values, holds, value
from loopwright.ir.affine import (
    Affine,
    Atom,
    Choice,
    Condition,
    Constraint,
    Extremum,
    Floor,
    Mod,
    divisions_in,
    var,
)
from loopwright.ir.code import Code, For, Gemm, If, arrays_written, items, statements_in
from loopwright.ir.compiler import Unasked
from loopwright.ir.control import INFINITY
from loopwright.ir.expr import (
    Access,
    Call,
    Cast,
    Expr,
    Holds,
    Select,
    arrays_read,
    names_in,
    operands,
    walk,
)
from loopwright.ir.program import Array, Program
from loopwright.ir.statement import Statement
from loopwright.ir.target import Target
from loopwright.lower.bands import band, has_loops
from loopwright.lower.concurrency import (
    CHUNKS_FOR_A_THREAD,
    column_stores,
    has_serial_twin,
    work_and_least,
)
from loopwright.lower.fills import drop_undefined, whole_fill
from loopwright.lower.unrolling import short_loops_unrolled, unrolled
from loopwright.poly.loopgen import generate

# In cycles. `python -m benchmarks costs` holds the model against a machine. A team costs more than
# it shows there, since its data move between the cores.
TEAM = 14000
IDLE_TEAM = 2800
ALLOCATION = 350
BLAS_CALL = 1500
# A block that is too large for the allocator's lists of free ones.
_LARGE_ALLOCATION, _LARGE_BYTES = 9000, 2**15
# One that glibc maps afresh at each call, and of which the system clears what is touched.
_FRESH_BYTES, _FRESH_BYTE = 2**25, 0.1
_FILLED_BYTE = 1 / 16
CHUNK = 80
# Of a subscript, by a constant.
_DIVISION = 2
# The rest were fitted to the times of the benchmark's kernels, in three versions, at 2,000 shapes.
_STATEMENT = 0.6
_ITERATION = 1.3
_OUTER_ITERATION = 0.5
# Loops that are shared out as one work out their addresses anew in each iteration.
_MERGED_ITERATION = 5
_LOOP = 5.5
# For each minimum, floor or comparison in a bound or a test.
_BOUND = 2
_VECTOR_LOOP = 11
_UNASKED_VECTOR_LOOP = 8
_LANES_SUMMED, _LANES_FOLDED = 12, 7
# gcc's loops that gather start and end slowly.
_LOOKED_UP = 100
# For the address of each access, before a vector loop.
_ADDRESS = 1.3
# What a vector's statements take, in those of one iteration; and with its sums in registers.
_VECTOR = 2.7
_TILE_VECTOR = 1.4
_GATHER = 0.65
# For each vector that a tile's operands and sums are copied by.
_COPIED_VECTOR = 13
# A load or store that leaves its cache line at each iteration of a long loop.
_FAR = 1.4
_LONG = 256
# And what it adds in a loop so long that its lines come from memory.
_FROM_MEMORY, _VERY_LONG = 4, 2**17
# The processor runs ahead into the next short chain.
_OVERLAPPED_TRIPS = 12
# Each thread of a team takes so much longer than it would alone.
_SHARING = 1.2
# A store to a cache line that another thread writes too.
_SHARED_LINE = 12
_BYTES_ON_THE_STACK = 2048
# What `INFINITY` stands for.
FROM_DATA = 12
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


def cycles(
    program: Program, sizes: Values, target: Target, unasked: Unasked = Unasked.EXACT_VECTORS
) -> Cycles:
    count = len(next(iter(sizes.values())))
    code = costed_code(program)
    values = {**sizes, INFINITY: np.full(count, FROM_DATA, float)}
    from_c = program.language != "python"
    fillable = {} if from_c else program.array
    model = CostModel(target, count, from_c=from_c, fillable=fillable, unasked=unasked)
    loops = (item for item in items(code) if isinstance(item, For))
    used = {name for statement in statements_in(code) for name in statement.arrays}
    own = [each for each in program.arrays if each.role == "local" and each.name in used]
    private = {array: target.cores for loop in loops for array in loop.marks.private}
    zeros, spent = np.zeros(count), model.code(code, values, threaded=False)
    copies = dict.fromkeys(own, 1) | private
    allocations = (_allocation(e, values, n, spent.instances) for e, n in copies.items())
    return spent + Cycles(zeros, sum(allocations, zeros), zeros)


def costed_code(program: Program) -> Code:
    return short_loops_unrolled(unrolled(drop_undefined(generate(program)), {}))


def start_and_trips(loop: For, values: Values) -> tuple[Samples, Samples]:
    start = value(loop.start, values)
    return start, np.floor((value(loop.last, values) - start) / loop.step + 1).clip(0)


def _allocation(array: Array, values: Values, copies: int, instances: Samples) -> Samples:
    known = (each for each in array.extents if each.names <= values.keys())
    size = math.prod((value(each, values) for each in known), start=array.dtype.bytes)
    is_fixed = all(each.is_constant for each in array.extents)
    if is_fixed and array.memory != "heap" and np.all(size <= _BYTES_ON_THE_STACK):
        return value(Affine(), values)
    # A length that bounds no loop is sampled far larger than what the call can touch.
    size = np.where(is_fixed, size, np.minimum(size, instances * array.dtype.bytes))
    fresh = size * _FRESH_BYTE * (size * copies >= _FRESH_BYTES)
    return np.where(size < _LARGE_BYTES, ALLOCATION, _LARGE_ALLOCATION + fresh)


class CostModel:
    def __init__(
        self,
        target: Target,
        count: int,
        period: int | None = None,
        *,
        from_c: bool = False,
        fillable: Mapping[str, Array] | None = None,
        unasked: Unasked = Unasked.EXACT_VECTORS,
    ) -> None:
        """Samples that are `period` apart stand for the same places in their loops. A nest that
        fills one of the `fillable` arrays does so in a single loop."""
        self._fillable, self._unasked = fillable or {}, unasked
        self._target, self._zeros, self._from_c = target, np.zeros(count), from_c
        self._draws = np.arange(count) % (period or count)
        self._depth, self._contended = 0, list[Statement]()
        # What the loop in hand changes. The user's build of C may not move a call out of it.
        self._changing: set[str] | None = None

    def code(self, code: Code, values: Values, *, threaded: bool) -> Cycles:
        zeros = self._zeros
        total = Cycles(zeros, zeros, zeros)
        for item in code:
            match item:
                case Statement():
                    waits = zeros + _SHARED_LINE * (threaded and item in self._contended)
                    issued = issue_cycles(item, self._changing) * _STATEMENT
                    total += Cycles(zeros + issued, waits, zeros + 1)
                case If(Holds(condition), then, otherwise):
                    taken = zeros + holds(condition, values)
                    total += Cycles(zeros + _BOUND * _operations(condition), zeros, zeros)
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

    def _loop(self, loop: For, values: Values, threaded: bool) -> Cycles:
        how = None if threaded else loop.marks.threads
        loops, trips, depth = band(loop) if how else [loop], self._zeros + 1, self._depth
        outer = values
        if how is not None:
            self._contended = column_stores(loop) if how.schedule == "dynamic" else []
        for each in loops:
            start, own = start_and_trips(each, values)
            self._depth += 1
            fraction = (self._draws * _GOLDEN * (2 * self._depth - 1) ** 0.5 + 0.5) % 1
            values = {**values, each.iterator: start + np.floor(own * fraction) * each.step}
            trips = trips * own
        changing = self._changing
        if not self._from_c:
            self._changing = {loops[-1].iterator, *arrays_written(loop.body)}
        body = self.code(loops[-1].body, values, threaded=threaded or how is not None)
        self._depth, self._changing = depth, changing
        serial = body.times(trips)
        if has_loops(loops[-1].body):
            # However few trips the loops inside have, an iteration waits for the one before.
            chain = max(chains_in(statements_in(loop.body), loops[-1]).values(), default=0)
            waiting = (trips - _OVERLAPPED_TRIPS).clip(0) * chain * (body.instances > 0)
            work = np.maximum(serial.work + trips * _OUTER_ITERATION, waiting) + _LOOP
        else:
            work = self._innermost(loops[-1], body.work, trips)
        work = work + trips * _MERGED_ITERATION * (len(loops) > 1)
        if filled := whole_fill(loop, self._fillable):
            work = serial.instances * filled[0].target.dtype.bytes * _FILLED_BYTE + _VECTOR_LOOP
        work = work + _BOUND * (_operations(loop.start) + _operations(loop.last))
        if how is None:
            return Cycles(work, serial.overhead, serial.instances)
        cores, is_started = self._target.cores, starts_threads(loop, outer)
        share = np.where(is_started, np.ceil(trips / cores) / trips.clip(1) * _SHARING, 1)
        inner = (each for each in items(loop.body) if isinstance(each, For))
        is_irregular = any(INFINITY in each.last.names for each in inner)
        taken = np.minimum(trips * share, CHUNKS_FOR_A_THREAD if is_irregular else np.inf)
        chunks = taken * CHUNK * (how.schedule == "dynamic" and has_loops(loop.body))
        idle = idle_cycles(loop, repeated=depth > 0, from_c=self._from_c)
        overhead = serial.overhead * share + np.where(is_started, TEAM + chunks, idle)
        return Cycles(work * share, overhead, serial.instances)

    def _innermost(self, loop: For, each: Samples, trips: Samples) -> Samples:
        statements = statements_in(loop.body)
        accesses = {reference.access for s in statements for reference in s.references}
        far = sum(_is_far(access, loop) for access in accesses)
        divisions = set(divisions_in(*(at for access in accesses for at in access.indices)))
        each = each + _DIVISION * sum(loop.iterator in e.value.names for e in divisions)
        misses = far * (_FAR * (trips >= _LONG) + _FROM_MEMORY * (trips >= _VERY_LONG))
        scalar = each + _ITERATION / loop.marks.unroll + misses
        chains = chains_in(statements, loop)
        chain = max(chains.values(), default=0)
        is_unasked = self._finds_vectors(loop, chains)
        if not statements or not (loop.marks.vector or is_unasked):
            waiting = (trips - _OVERLAPPED_TRIPS).clip(0) * chain
            return np.asarray(np.maximum(trips * scalar, waiting) + _LOOP / loop.marks.unroll)
        divided = (
            e for s in statements for e in walk(s.value) if isinstance(e, Call) and e.op == "div"
        )
        types = (*(s.target.dtype for s in statements), *(each.dtype for each in divided))
        width = min(lanes(self._target, each.real) for each in types)
        if loop.last.terms == loop.start.terms:
            is_sum = all(statement.update for statement in statements)
            vector = each * _TILE_VECTOR if is_sum else each * _VECTOR + _COPIED_VECTOR
            return np.asarray(np.ceil(trips / width) * (vector + far * width * _GATHER))
        # A round takes a whole vector of the narrowest cells, and one more takes half of that.
        moving = (each.dtype for each in accesses if loop.iterator in names_in(each))
        half = max([width, *(lanes(self._target, each) for each in moving)]) / 2
        halves, rest = np.divmod(trips, half)
        # One instruction may widen and add up narrow integers.
        is_sum = all(each.update and each.target.dtype.is_integer for each in statements)
        vectors, rest = halves // 2 if is_sum else halves * half // width, rest + halves % 2
        stores = any(loop.iterator in names_in(each.target) for each in statements)
        # Narrow vectors wait less for memory, and seldom straddle two lines.
        dearer = ((_VECTOR if stores else _TILE_VECTOR) - 1) * self._target.vector_bits / 512
        vector = (1 + dearer) * scalar + far * width * _GATHER
        vector = np.maximum(vector, chain)
        start = _VECTOR_LOOP if loop.marks.vector else _UNASKED_VECTOR_LOOP
        summed = _LANES_SUMMED * (max(half / 4, 1) if self._from_c and loop.marks.vector else 1)
        ends = rest * scalar + start + _ADDRESS * len(accesses) + summed * bool(chains)
        if loop.marks.vector and not self._from_c and any(e.dtype.is_float for e in chains):
            # As `lower/accumulators.py` shapes it.
            vectors, rest = np.divmod(trips, width)
            ends = rest * scalar + _LOOP + _LANES_FOLDED * (vectors > 0)
        gathers = any(_is_gathered(each, loop) for each in accesses)
        ends = ends + _LOOKED_UP * (loop.marks.vector and gathers)
        return np.asarray(vectors * vector + ends)

    def _finds_vectors(self, loop: For, chains: Iterable[Access]) -> bool:
        """Whether the compiler is likely to, unasked."""
        if self._unasked is Unasked.NO_VECTORS or not _is_plainly_parallel(loop, chains):
            return False
        if self._unasked is Unasked.ANY_VECTORS:
            return True
        statements = statements_in(loop.body)
        calls = (part for s in statements for part in walk(s.value) if isinstance(part, Call))
        return not (
            any(latency(each) > 30 for each in calls)
            or any(cell.dtype.is_inexact for cell in chains)
            or any(s.guard is not None for s in statements)
            or (self._from_c and any(_needs_flags(s.value, self._target) for s in statements))
        )


def idle_cycles(loop: For, *, repeated: bool, from_c: bool) -> int:
    """What a team costs that starts no threads. A Python kernel is taken to run from Python."""
    has_twin = has_serial_twin(loop, repeated=repeated, from_c=from_c, hosted=not from_c)
    return 0 if has_twin else IDLE_TEAM


def starts_threads(loop: For, values: Values) -> Mask:
    work, least = work_and_least(loop, lambda each: value(each, values))
    return np.asarray(work >= least)


def _operations(formula: Affine | Condition | Atom) -> int:
    match formula:
        case str():
            return 0
        case Affine():
            return sum(_operations(atom) for atom, _ in formula.terms)
        case Floor() | Mod() | Constraint():
            return 1 + _operations(formula.value)
        case Extremum(_, parts):
            return len(parts) - 1 + sum(map(_operations, parts))
        case Choice(condition, then, otherwise):
            return sum(map(_operations, (condition, then, otherwise)))
        case _:
            return sum(map(_operations, formula.parts))


def _is_far(access: Access, loop: For) -> bool:
    if not access.indices or loop.iterator not in names_in(access):
        return False
    *leading, last = access.indices
    rest = last - var(loop.iterator) * last.coefficient(loop.iterator)
    moved = any(loop.iterator in each.names for each in (*leading, rest))
    is_wide = abs(last.coefficient(loop.iterator) * loop.step) > 2
    return moved or is_wide or _is_gathered(access, loop)


def _is_gathered(access: Access, loop: For) -> bool:
    """A row that is looked up once is like any other."""
    changing = {loop.iterator, *arrays_written(loop.body)}
    return any(changing & (names_in(each) | arrays_read(each)) for each in access.lookups)


def _is_plainly_parallel(loop: For, chains: Iterable[Access]) -> bool:
    """Whether a compiler that took any liberty with reals would vectorise it unasked."""
    statements = statements_in(loop.body)
    parts = [part for s in statements for part in (*walk(s.value), s.target)]
    reduced = {each.target for each in statements if each.update}
    return not (
        any(isinstance(part, Access) and _is_far(part, loop) for part in parts)
        or any(loop.iterator in names_in(cell) for cell in chains)
        or any(cell.dtype.is_inexact and cell not in reduced for cell in chains)
        or any(_reads_own_row(each, loop) for each in statements)
    )


def _needs_flags(value: Expr, target: Target) -> bool:
    """Whether `errno` or the exception flags keep the user's build from using vectors. With the
    masks of AVX-512, an arm of a choice may do arithmetic, but no conversion."""
    parts = list(walk(value))
    choices = (e for e in parts if isinstance(e, Select) and not isinstance(e.condition, Holds))
    in_arms = (part for each in choices for arm in operands(each)[1:] for part in walk(arm))
    barred = Cast if target.vector_bits >= 512 else Cast | Call
    return any(isinstance(part, barred) and part.dtype.is_float for part in in_arms) or any(
        isinstance(part, Call) and part.op == "sqrt" for part in parts
    )


def _reads_own_row(statement: Statement, loop: For) -> bool:
    """Whether it reads a fixed cell of the row that it moves along, and so may overwrite."""
    target = statement.target
    own = (each.access for each in statement.references if each.access.array == target.array)
    return loop.iterator in names_in(target) and any(
        cell.indices[:-1] == target.indices[:-1] and loop.iterator not in names_in(cell)
        for cell in own
    )
