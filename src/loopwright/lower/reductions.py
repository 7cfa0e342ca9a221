"""How the iterations of a concurrent loop meet in a cell.

An update that takes part in a reduction is taken apart into its terms. Those go to an accumulator,
to a buffer of the thread's own, or to the cell itself under a lock. After the loop, a partial
result is one more update of the cell, which the loop around may treat in the same way. One that is
still the identity is left out, since its cell may not exist.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from loopwright.ir.affine import Affine, affine, choose, var
from loopwright.ir.code import (
    Alloc,
    Assign,
    Atomic,
    Code,
    Critical,
    For,
    Gemm,
    If,
    Item,
    Parallel,
    Remark,
    items,
    statements_in,
)
from loopwright.ir.compiler import Unasked
from loopwright.ir.complex import PARTS, from_parts, part_of
from loopwright.ir.expr import Access, Call, Const, Expr, cast, walk
from loopwright.ir.intrinsics import INTRINSICS, Operator
from loopwright.ir.marks import SELECTED, Accumulator, Reduction
from loopwright.ir.program import Array
from loopwright.ir.statement import Statement, identity
from loopwright.ir.types import DType, bool_, u8, unsigned
from loopwright.lower.assignments import named
from loopwright.lower.bands import integers_defined, map_items, remarked
from loopwright.lower.job import Lowering
from loopwright.poly.usage import reorderable_op

LEAST = ("min", "minimum", "fmin")


@dataclass(frozen=True)
class Monoid:
    """An operator on cells of one type."""

    op: str
    dtype: DType

    @staticmethod
    def of(op: str, dtype: DType) -> Monoid:
        if dtype == bool_ and op != "bitxor":
            op = "bitand" if op in ("mul", "bitand", *LEAST) else "bitor"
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


def fits_accumulators(loop: For, reduction: Reduction) -> bool:
    """Whether each of its updates stays on one cell, which nothing else in the loop touches."""
    inner = integers_defined((loop,))
    indices = (index for each in _updates(loop, reduction) for index in each.target.indices)
    return reduction.isolated and not any(_varies(index, inner) for index in indices)


def must_keep_order(reduction: Reduction, job: Lowering) -> bool:
    if reduction.selection is None or reduction.op == SELECTED:
        return reduction.selection is not None
    return reorderable_op(job.program.statement[reduction.selection.leader], job.fp) is None


def is_locked(loop: For, reduction: Reduction) -> bool:
    fits_buffer = reduction.isolated and reduction.shape is not None
    return not (fits_buffer or fits_accumulators(loop, reduction))


def _updates(loop: For, reduction: Reduction) -> list[Statement]:
    return [each for each in statements_in(loop.body) if each.name in reduction.statements]


def _varies(index: Affine, variables: set[str]) -> bool:
    return any(name in variables or name.startswith("?") for name in index.names)


def lower_reductions(code: Code, job: Lowering) -> Code:
    def lowered(item: Item) -> Code:
        match item:
            case Parallel([For() as loop]) if loop.marks.reductions:
                made = _Partials(loop, job)
                team = replace(item, body=(*made.cleared, made.loop, *made.gathered))
                return (*made.before, team, *made.after)
            case For() if item.marks.reductions and item.marks.threads is None:
                is_found = _gets_vectors_unasked(item, job.destination.unasked)
                if is_found and not _stores_cells(item):
                    return (without_lanes(item),)
                made = _Partials(item, job)
                is_plain = is_found and not _stores_cells(made.loop)
                return (
                    *made.before,
                    without_lanes(made.loop) if is_plain else made.loop,
                    *made.after,
                )
        return (item,)

    return map_items(code, lowered)


def _gets_vectors_unasked(loop: For, unasked: Unasked) -> bool:
    if unasked is not Unasked.EXACT_VECTORS:
        return unasked is Unasked.ANY_VECTORS
    updates = (each for reduction in loop.marks.reductions for each in _updates(loop, reduction))
    return not any(each.target.dtype.is_inexact for each in updates)


def _stores_cells(loop: For) -> bool:
    stores = (each for each in items(loop.body) if isinstance(each, Assign | Statement))
    return any(each.target.indices for each in stores)


def without_lanes(loop: For) -> For:
    """Compilers vectorise a loop that only reduces integers unasked, and with `-Ofast` reals too.
    Under `omp simd`, gcc keeps an array of partial results, which can cost hundreds of cycles."""
    return remarked(loop, vector=False, merged=False, reductions=(), accumulators=())


class _Partials:
    """A loop with its reductions lowered, and what must run `before` and `after` it. Each thread
    has its buffers `cleared` before its share of the iterations, and `gathered` after."""

    def __init__(self, loop: For, job: Lowering) -> None:
        self.loop, self._job = loop, job
        self.before: list[Item] = []
        self.after: list[Item] = []
        self.cleared: list[Item] = []
        self.gathered: list[Item] = []
        for reduction in loop.marks.reductions:
            if not (updates := _updates(loop, reduction)):
                continue
            job.in_order -= reduction.statements
            monoid = Monoid.of(reduction.op, updates[0].target.dtype)
            if (
                fits_accumulators(loop, reduction)
                and monoid.dtype.is_complex
                and monoid.op == "add"
            ):
                self._accumulate_parts(reduction, monoid, updates)
            elif fits_accumulators(loop, reduction):
                self._accumulate(reduction, monoid, updates)
            elif is_locked(loop, reduction):
                self._redirect(reduction, partial(self._under_lock, monoid))
            else:
                self._buffer(reduction, monoid, updates)

    def _redirect(self, reduction: Reduction, change: Callable[[Statement], Code]) -> None:
        def changed(item: Item) -> Code:
            match item:
                case Statement() if item.name in reduction.statements:
                    return change(item)
                case Gemm() if not statements_in(item.body):
                    why = "No BLAS call: other threads or lanes update the same cells."
                    return Remark(why), *item.body
            return (item,)

        self.loop = replace(self.loop, body=map_items(self.loop.body, changed))

    def _accumulate(self, reduction: Reduction, monoid: Monoid, updates: list[Statement]) -> None:
        # By the cell, since unrolling makes copies of a statement.
        held: dict[Access, Access] = {}
        for update in updates:
            if update.target not in held:
                declared, part = named(f"{reduction.array}_part", monoid.identity, self._job)
                held[update.target] = part
                self.before += declared
                self.after.append(_handed_on(part, monoid, update, update.target))
        own = tuple(Accumulator(part, monoid.op) for part in held.values())
        self.loop = remarked(self.loop, accumulators=self.loop.marks.accumulators + own)
        self._redirect(reduction, lambda update: _deposited(update, monoid, held[update.target]))

    def _accumulate_parts(
        self, reduction: Reduction, monoid: Monoid, updates: list[Statement]
    ) -> None:
        """A complex sum as two real ones, since compilers keep only those in vectors."""
        start, held = identity("add", monoid.dtype.real), {}
        for cell, update in {each.target: each for each in updates}.items():
            made = (named(f"{reduction.array}_{part}", start, self._job) for part in PARTS)
            declared, held[cell] = zip(*made, strict=True)
            self.before += chain(*declared)
            self.after.append(_handed_on(from_parts(*held[cell]), monoid, update, cell))
        own = tuple(Accumulator(part, "add") for parts in held.values() for part in parts)
        self.loop = remarked(self.loop, accumulators=self.loop.marks.accumulators + own)

        def deposited(update: Statement) -> Code:
            code: list[Item] = []
            for minus, term in terms(update):
                declared, value = named("term", term, self._job)
                code += declared
                for part, place in zip(PARTS, held[update.target], strict=True):
                    total = Call(
                        "sub" if minus else "add", (place, part_of(value, part)), place.dtype
                    )
                    code.append(Assign(place, total, update.place))
            return tuple(code)

        self._redirect(reduction, deposited)

    def _buffer(self, reduction: Reduction, monoid: Monoid, updates: list[Statement]) -> None:
        """A thread's own copy of the dimensions along which the cell varies."""
        assert reduction.shape is not None
        target, inner = updates[0].target, integers_defined((self.loop,))
        dimensions = [
            number
            for number, index in enumerate(target.indices)
            if _varies(index, inner) or any(u.target.indices[number] != index for u in updates)
        ]
        extents = [reduction.shape[number] for number in dimensions]
        if 0 not in dimensions:
            # Where no update runs, the first extent is 0 and the others may be anything.
            extents[0] = choose(reduction.shape[0] > 0, extents[0], affine(0))
        name = self._job.fresh(f"{reduction.array}_part")

        def held(cell: Access) -> Access:
            indices = tuple(cell.indices[number] for number in dimensions)
            return Access(name, monoid.partial, indices, cell.lookups)

        counters = {number: self._job.fresh("cell") for number in dimensions}
        at = (var(counters[n]) if n in counters else each for n, each in enumerate(target.indices))
        cell = Access(target.array, target.dtype, tuple(at))
        clear: Item = Assign(held(cell), monoid.identity)
        gather: Item = _handed_on(held(cell), monoid, updates[0], cell)
        for counter, extent in reversed(list(zip(counters.values(), extents, strict=True))):
            clear, gather = (
                For.over(counter, affine(0), extent - 1, 1, (e,)) for e in (clear, gather)
            )
        self.cleared += Alloc(Array(name, monoid.partial, tuple(extents), "local", "heap")), clear
        self.gathered.append(Critical((gather,)))
        self._redirect(reduction, lambda update: _deposited(update, monoid, held(update.target)))

    def _under_lock(self, monoid: Monoid, update: Statement) -> Code:
        code: list[Item] = []
        for subtracted, term in terms(update):
            op = "sub" if subtracted else monoid.op
            is_operator = isinstance(INTRINSICS[op].c[monoid.dtype.kind], Operator)
            if is_operator and monoid.dtype.kind not in ("bool", "complex"):
                code.append(Atomic(update.target, op, cast(term, monoid.partial)))
                continue
            declared, value = named("term", term, self._job)
            code += (*declared, Critical((_combined(update, update.target, op, value),)))
        return tuple(code)


def _deposited(update: Statement, monoid: Monoid, place: Access) -> Code:
    """The update's terms, combined with what stands in for its cell."""
    steps = (
        (("sub" if minus else monoid.op), cast(term, place.dtype)) for minus, term in terms(update)
    )
    return tuple(
        Assign(place, Call(op, (place, term), place.dtype), update.place, wraps=True)
        for op, term in steps
    )


def _combined(update: Statement, cell: Access, op: str, term: Expr) -> Statement:
    # Only C makes conditional stores of these, and it compares nothing narrower.
    is_choice = op in ("min", "max") and cell.dtype.bits >= 32
    return replace(
        update, target=cell, value=Call(op, (cell, term), cell.dtype), if_changed=is_choice
    )


def _handed_on(part: Expr, monoid: Monoid, update: Statement, cell: Access) -> If:
    is_nan = monoid.dtype.is_float and math.isnan(monoid.identity.value)
    changed = (
        Call("eq", (part, part), bool_) if is_nan else Call("ne", (part, monoid.identity), bool_)
    )
    return If(changed, (_combined(update, cell, monoid.op, cast(part, cell.dtype)),))
