"""SIMD lanes for a loop round one that the data end. Compilers vectorise no such nest.

    for c in range(n):              for each strip of c:
        x = a[c]                        x[:], on[:] = a[strip], True
        while x > 1:          ->        while many are on:
            x /= 2                          on[:] &= x[:] > 1
        b[c] = x                            x[:] = where(on[:], x[:] / 2, x[:])
                                        for each lane that is still on: the rest of its `while`
                                        b[strip] = x[:]

Each lane does its own operations in its own order, so the bits are the source's. The last few lanes
finish one by one, and so a long one does not keep a whole strip running.
"""

from collections.abc import Collection
from dataclasses import replace
from itertools import chain

from loopwright.ir.affine import Affine, affine, minimum, var
from loopwright.ir.code import (
    Alloc,
    Assign,
    Block,
    Code,
    Exit,
    For,
    If,
    Item,
    Let,
    While,
    labels_left,
    rewritten,
    subexpressions,
    substituted,
)
from loopwright.ir.complex import PARTS, from_parts, part_of
from loopwright.ir.expr import (
    Access,
    Call,
    Cast,
    Const,
    Expr,
    Holds,
    Index,
    Select,
    arrays_read,
    logical_not,
    names_in,
    operands,
    walk,
    with_operands,
)
from loopwright.ir.intrinsics.pick import can_pick, pick
from loopwright.ir.marks import Accumulator
from loopwright.ir.program import Array
from loopwright.ir.statement import Statement
from loopwright.ir.types import DType, bool_, i32, i64
from loopwright.lower.assignments import named
from loopwright.lower.bands import arrays_used, has_loops, map_all_bands, map_items, remarked
from loopwright.lower.invariants import DIVISIONS
from loopwright.lower.job import Lowering
from loopwright.lower.masks import is_harmless

# Several vectors, which hide one another's latency. A step of them all takes as long as a few lanes
# would alone.
_LANES, _FEW = 32, 4
# A step of no more operations costs less than loading and storing its lanes, so two go together.
_LIGHT_STEP = 24


class _Unsuited(Exception):
    """The nest must run lane by lane."""


def run_in_lockstep(code: Code, job: Lowering) -> Code:
    def changed(loop: For) -> Code:
        if not loop.marks.vector or not any(map(_is_ended_by_data, loop.body)):
            return (loop,)
        try:
            return (_Strip(loop, job).loop(),)
        except _Unsuited:
            return (remarked(loop, vector=False),)

    return map_all_bands(code, changed)


def suits_idle_lanes(expr: Expr) -> bool:
    """Whether it has vector instructions, and can do no harm in a lane that has finished."""
    return all(_suits(part) for part in walk(expr))


def _suits(part: Expr) -> bool:
    if not can_pick(part.dtype.real):
        return False
    match part:
        case Cast(value, dtype):
            return not (value.dtype.is_float and dtype.is_integer)
        case Call(op, (_, Const(divisor)), dtype) if op in DIVISIONS and dtype.is_integer:
            return dtype.bits < 64 or int(divisor).bit_count() == 1
        case Call(op) if op in DIVISIONS:
            return False
    return isinstance(part, Holds) or is_harmless(part)


def _is_ended_by_data(item: Item) -> bool:
    match item:
        case Block(_, [For() | While()]) | While():
            return True
    return False


class _Strip:
    def __init__(self, loop: For, job: Lowering) -> None:
        self._loop, self._job, marks = loop, job, loop.marks
        at = next(n for n, item in enumerate(loop.body) if _is_ended_by_data(item))
        self._before, self._after = loop.body[:at], loop.body[at + 1 :]
        whole = loop.body[at]
        inner = whole.body[0] if isinstance(whole, Block) else whole
        assert isinstance(inner, For | While) and isinstance(whole, Block | While)
        self._inner, self._label = inner, whole.label
        is_uniform = isinstance(inner, While) or loop.iterator not in inner.iterations.names
        if (
            loop.step != 1
            or marks.reductions
            or marks.is_grouping
            or any(each.shape for each in marks.private)
            or any(isinstance(each, Let | Alloc) for each in self._before)
            or labels_left(loop.body)
            or has_loops(inner.body)
            or not is_uniform
        ):
            raise _Unsuited
        self._first, self._lane = (job.fresh(f"{loop.iterator}_{e}") for e in ("strip", "lane"))
        outside = arrays_used(self._before + self._after) | _read_first(inner.body)
        self._kept = {e.name: self._rows(e) for e in marks.private if e.name in outside}
        self._temporaries = tuple(each for each in marks.private if each.name not in outside)
        widest = max((each.dtype.bits for each in chain(*self._kept.values())), default=0)
        self._on = self._row("is_on", i64 if widest == 64 else i32)

    def loop(self) -> For:
        loop, job, inner, on = self._loop, self._job, self._inner, self._on
        rows = [*chain(*self._kept.values()), on]
        last = minimum(loop.last - var(self._first), _LANES - 1)
        used = For.over(self._lane, affine(0), last, 1, ())
        counted, active = named("active", Cast(Index(last + 1), on.dtype), job)
        start = inner.start if isinstance(inner, For) else affine(0)
        started, reached = named(f"{inner.iterator}_reached", Index(start), job)
        resumed = job.fresh(f"{inner.iterator}_resumed")
        rest = _from(inner, resumed)
        alone = If(Cast(on, bool_), (Block(self._label, (rest,)),))
        # Most `while` loops never mention their count.
        counts = rest != inner
        body = (
            *(Alloc(Array(each.array, each.dtype, (affine(_LANES),), "local")) for each in rows),
            self._all_lanes(tuple(Assign(each, Const(0, each.dtype)) for each in rows)),
            self._each(used, (*self._before, Assign(on, Const(1, on.dtype)))),
            *counted,
            *started * counts,
            self._together(active, reached if counts else None),
            *[Let(resumed, reached)] * counts,
            self._each(used, (alone,), self._temporaries),
            self._each(used, self._after),
        )
        strips = For.over(self._first, loop.start, loop.last, _LANES, body)
        return replace(strips, marks=replace(loop.marks, vector=False, private=(), unroll=1))

    def _row(self, name: str, dtype: DType) -> Access:
        return Access(self._job.fresh(f"{name}_lanes"), dtype, (var(self._lane),))

    def _rows(self, variable: Array) -> tuple[Access, ...]:
        """A complex one has two, since vectors hold its parts apart."""
        name, dtype = variable.name, variable.dtype
        names = [f"{name}_{each}" for each in PARTS] if dtype.is_complex else [name]
        return tuple(self._row(each, dtype.real) for each in names)

    def _in_lanes(self, code: Code) -> Code:
        def parted(item: Item) -> Code:
            if not isinstance(item, Statement | Assign) or not item.target.dtype.is_complex:
                return (item,)
            if not (rows := self._rows_of(item.target)):
                return (item,)
            declared, new = named("next", item.target, self._job)
            stores = (Assign(row, part_of(new, e)) for row, e in zip(rows, PARTS, strict=True))
            return *declared, replace(item, target=new), *stores

        def cell(part: Expr) -> Expr:
            rows = self._rows_of(part)
            return from_parts(*rows) if len(rows) > 1 else (*rows, part)[0]

        at = {self._loop.iterator: var(self._first) + var(self._lane)}
        return rewritten(substituted(map_items(code, parted), at), cell, {})

    def _rows_of(self, part: Expr) -> tuple[Access, ...]:
        return self._kept.get(part.array, ()) if isinstance(part, Access) else ()

    def _each(self, lanes: For, code: Code, private: tuple[Array, ...] = ()) -> For:
        is_plain = all(isinstance(each, Statement | Assign) for each in code)
        return remarked(replace(lanes, body=self._in_lanes(code)), vector=is_plain, private=private)

    def _all_lanes(self, body: Code) -> For:
        return remarked(For.over(self._lane, affine(0), affine(_LANES - 1), 1, body), vector=True)

    def _together(self, active: Access, reached: Access | None) -> Block:
        """The inner loop, for as long as many lanes are in it."""
        inner, job, on = self._inner, self._job, self._on
        frozen = arrays_used(self._after)
        masked = _Masked(job, self._loop, frozen)
        step, still_on = masked.step(inner.body, Cast(on, bool_))
        following = var(inner.iterator) + (inner.step if isinstance(inner, For) else 1)
        # A lane that is on is sure of its first step alone, and so of no later step's loads.
        if not masked.shared and _operations(inner.body) <= _LIGHT_STEP:
            inner, first, second, following = _in_pairs(inner)
            masked = _Masked(job, self._loop, frozen)
            _, halfway = masked.step(first, Cast(on, bool_))
            step, still_on = masked.step(second, halfway)
        step += (
            Assign(on, Cast(still_on, on.dtype)),
            Assign(active, Call("add", (active, on), on.dtype)),
        )
        lanes = remarked(
            self._all_lanes(self._in_lanes(step)),
            private=self._temporaries,
            accumulators=(Accumulator(active, "add"),),
        )
        label = job.label("few_left")
        body = (
            If(Call("le", (active, Const(_FEW, on.dtype)), bool_), (Exit(label),)),
            *masked.shared,
            Assign(active, Const(0, on.dtype)),
            lanes,
            *(() if reached is None else (Assign(reached, Index(following)),)),
        )
        return Block(label, (replace(inner, body=body),))


def _operations(code: Code) -> int:
    return len({part for part in subexpressions(code) if isinstance(part, Call)})


def _in_pairs(loop: For | While) -> tuple[For | While, Code, Code, Affine]:
    """The loop over its whole pairs of iterations, a pair's two bodies, and the count after it."""
    at, step = var(loop.iterator), 1
    if isinstance(loop, For):
        step = loop.step
        loop = replace(loop.between(loop.start, loop.last - step), step=2 * step)
    else:
        at *= 2
    first, second = (substituted(loop.body, {loop.iterator: each}) for each in (at, at + step))
    return loop, first, second, at + 2 * step


def _from(loop: For | While, start: str) -> For | While:
    if isinstance(loop, For):
        return loop.between(var(start), loop.last)
    later = {loop.iterator: var(loop.iterator) + var(start)}
    return replace(loop, body=substituted(loop.body, later))


def _read_first(body: Code) -> set[str]:
    """The variables whose values an iteration may take from before it."""
    found, assigned = set[str](), set[str]()
    for item in body:
        if isinstance(item, Statement) and item.guard is None:
            found |= arrays_read(item.value) - assigned
            assigned.add(item.target.array)
        else:
            found |= arrays_used((item,)) - assigned
    return found


class _Masked:
    """Iterations without branches. `shared` gets the loads that all the lanes have in common. In a
    lane that has left, the `frozen` variables keep their values, and the others may run on."""

    def __init__(self, job: Lowering, loop: For, frozen: Collection[str]) -> None:
        self._job, self._iterator, self._frozen = job, loop.iterator, frozen
        self._private = {each.name for each in loop.marks.private}
        self._code: list[Item] = []
        self.shared: list[Item] = []
        self._loaded: dict[Expr, Expr] = {}
        # The lanes that have not left, and the same at the start of the iteration.
        self._on: Expr = Const(True, bool_)
        self._started: Expr = self._on

    def step(self, body: Code, on: Expr) -> tuple[Code, Expr]:
        """Adds one for the lanes that are `on`. Gives the code so far, and the lanes still on."""
        self._on = self._started = self._named("is_on", on)
        self._run(body, None)
        return tuple(self._code), self._on

    def _named(self, wanted: str, value: Expr) -> Access:
        declared, variable = named(wanted, value, self._job)
        self._code += declared
        return variable

    def _mask(self, taken: Expr | None) -> Expr:
        return self._on if taken is None else _both(self._on, taken)

    def _run(self, code: Code, taken: Expr | None) -> None:
        """`taken` holds in the lanes whose tests have led here."""
        for item in code:
            match item:
                case Statement(guard=guard) if guard is not None:
                    self._run((If(guard, (replace(item, guard=None),)),), taken)
                case Statement(target=cell) if cell.array in self._private:
                    value = self._value(item.value, self._mask(taken))
                    if mask := self._mask(taken) if cell.array in self._frozen else taken:
                        value = pick(mask, value, cell)
                    self._code.append(Assign(cell, value, item.place, wraps=True))
                case If(test, then, otherwise):
                    holds = self._computed("holds", self._value(test, self._mask(taken)))
                    for arm, outcome in ((then, holds), (otherwise, logical_not(holds))):
                        self._run(arm, outcome if taken is None else _both(taken, outcome))
                case Exit() if taken is not None:
                    self._on = self._named("is_on", _both(self._on, logical_not(taken)))
                case _:
                    raise _Unsuited

    def _computed(self, wanted: str, value: Expr) -> Access:
        """A variable for what may overflow in a lane that has finished."""
        variable = self._named(wanted, Const(0, value.dtype))
        self._code.append(Assign(variable, value, wraps=True))
        return variable

    def _value(self, expr: Expr, mask: Expr | None) -> Expr:
        """With no branch. The source computes it in the lanes of `mask`, if that is known."""
        if not _suits(expr):
            raise _Unsuited
        match expr:
            case Access(_, _, [_, *_]):
                return self._loaded.get(expr) or self._load(expr, mask)
            case Select(test, then, otherwise):
                test = self._value(test, mask)
                return pick(test, self._value(then, None), self._value(otherwise, None))
        return with_operands(expr, tuple(self._value(each, mask) for each in operands(expr)))

    def _load(self, cell: Access, mask: Expr | None) -> Expr:
        if mask is None:
            raise _Unsuited
        if self._iterator not in names_in(cell):
            # Some lane is on, and is sure to read it.
            if mask != self._started:
                raise _Unsuited
            declared, self._loaded[cell] = named("shared", cell, self._job)
            self.shared += declared
            return self._loaded[cell]
        *leading, last = cell.indices
        if any(self._iterator in at.names for at in (*leading, last - var(self._iterator))):
            raise _Unsuited
        loaded = self._named("loaded", Select(mask, cell, Const(0, cell.dtype)))
        if mask == self._on:
            self._loaded[cell] = loaded
        return loaded


def _both(first: Expr, second: Expr) -> Expr:
    return Call("bitand", (first, second), bool_)
