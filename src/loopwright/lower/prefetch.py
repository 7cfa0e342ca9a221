"""Prefetches for the copies that feed a loop.

A loop that works only on local copies leaves the memory idle, and then the next copy waits for it.
So such a loop asks, a cache line at a time, for what the copies around it will read next. That
changes no value, and each address is one that a copy goes on to read.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations

from loopwright.ir.affine import (
    TRUE,
    Affine,
    Condition,
    Constraint,
    Mod,
    all_of,
    conjuncts,
    maximum,
    minimum,
    var,
)
from loopwright.ir.code import (
    Code,
    For,
    If,
    Item,
    Let,
    Prefetch,
    While,
    map_bodies,
    only_if,
    statements_in,
    substituted,
)
from loopwright.ir.errors import UnprovenSchedule
from loopwright.ir.expr import Access, Holds, Index
from loopwright.ir.statement import Statement
from loopwright.lower.job import CACHE_LINE, Lowering
from loopwright.lower.work import most_trips
from loopwright.poly.arithmetic import implies

# In iterations from one prefetch to the next. More often, they would crowd out the arithmetic.
_PERIODS = (32, 16, 8)
# More would be gone from the nearest cache before the copy came to them.
_MOST_LINES = 32 * 1024 // CACHE_LINE


@dataclass(frozen=True)
class _Copy:
    """A nest of `loops` that fills a local, in the body of the loop `around[depth]`."""

    depth: int
    loops: tuple[For, ...]
    runs: Condition
    statement: Statement


@dataclass(frozen=True)
class _Stream:
    """The cache lines that a copy reads through one access: in each loop, how many and how far
    apart. The last loop runs along them."""

    copy: _Copy
    access: Access
    axes: tuple[tuple[For, int, int], ...]

    @property
    def lines(self) -> int:
        return math.prod(count for _, count, _ in self.axes)


def insert_prefetches(code: Code, job: Lowering, around: tuple[For, ...] = ()) -> Code:
    def one(item: Item) -> Item:
        if not isinstance(item, For):
            outer = () if isinstance(item, While) else around
            return map_bodies(item, partial(insert_prefetches, job=job, around=outer))
        inside = replace(item, body=insert_prefetches(item.body, job, (*around, item)))
        period, fetches = _prefetches(job, (*around, item))
        return _in_strips(inside, period, fetches, job) if fetches else inside

    return tuple(map(one, code))


def _in_strips(loop: For, period: int, fetches: Code, job: Lowering) -> For:
    """Even a test that skips the `fetches` would slow the loop, on a core that has a sibling."""
    name = job.fresh(f"{loop.iterator}_strip")
    first, start = var(name) * period, loop.start
    fetches = substituted(fetches, {loop.iterator: first})
    if start % period == Affine():
        start = first
    else:
        fetches, start = only_if(first >= start, fetches), maximum(start, first)
    strip = loop.between(start, minimum(loop.last, first + period - 1))
    return For.over(name, loop.start // period, loop.last // period, 1, (*fetches, strip))


def _feeding_copies(job: Lowering, around: Sequence[For]) -> list[_Copy]:
    """Those round the last of the loops, if it is the outermost that works on their cells alone."""
    *outer, hot = around
    if not outer or not _is_plain(hot) or hot.marks.concurrent or not _accumulates_only(hot):
        return []
    own = {name for each in statements_in(hot.body) for name in each.arrays}
    if not _works_within(hot, {name for name in own if _is_tile(name, job)}):
        return []
    found = (copy for depth, loop in enumerate(outer) for copy in _copies(loop.body, depth))
    copies = [copy for copy in found if _is_tile(copy.statement.target.array, job)]
    filled = {copy.statement.target.array for copy in copies}
    return copies if _works_within(hot, filled) and not _works_within(outer[-1], filled) else []


def _prefetches(job: Lowering, around: Sequence[For]) -> tuple[int, Code]:
    """Before every so many iterations of the last of the loops, what to fetch."""
    streams: dict[tuple[str, str], tuple[_Stream, int]] = {}
    for copy in _feeding_copies(job, around):
        if (turns := _turns(around, copy.depth)) >= _PERIODS[-1]:
            for stream in _streams(copy, around):
                # Of the variants of a copy, the first is the one for whole tiles.
                key = copy.statement.target.array, stream.access.array
                streams.setdefault(key, (stream, turns))
    spare = min((turns // stream.lines for stream, turns in streams.values()), default=0)
    period = next((each for each in _PERIODS if each <= spare), _PERIODS[-1])
    fetches = (item for each, _ in streams.values() for item in _fetch(job, each, around, period))
    return period, tuple(fetches)


def _is_tile(name: str, job: Lowering) -> bool:
    """Any other local may be as large as an argument, as the result of a product is."""
    if (array := job.program.array.get(name)) is None:
        return True
    return array.role == "local" and all(n is not None and n.is_constant for n in array.shape)


def _accumulates_only(loop: For) -> bool:
    return all(s.target in (r.access for r in s.references[:-1]) for s in statements_in(loop.body))


def _works_within(loop: For, arrays: set[str]) -> bool:
    accesses = (r.access for s in statements_in(loop.body) for r in s.references)
    return all(access.array in arrays for access in accesses if access.indices)


def _copies(
    code: Code, depth: int, loops: tuple[For, ...] = (), runs: Condition = TRUE
) -> Iterator[_Copy]:
    for item in code:
        match item:
            case Statement() if loops and item.guard is None and item.update is None:
                yield _Copy(depth, loops, runs, item)
            case If(Holds(condition), then, otherwise):
                yield from _copies(then, depth, loops, runs & condition)
                yield from _copies(otherwise, depth, loops, runs & ~condition)
            case For() if _is_plain(item) and len(statements_in(item.body)) == 1:
                yield from _copies(item.body, depth, (*loops, item), runs & _spans(item))


def _is_plain(loop: For) -> bool:
    return loop.step == 1 and not loop.marks.is_grouping


def _spans(loop: For) -> Condition:
    return (var(loop.iterator) >= loop.start) & (var(loop.iterator) <= loop.last)


def _turns(around: Sequence[For], depth: int) -> int:
    """How often the last loop's body runs in one iteration of `around[depth]`, or 0 if that is
    not known or another thread may have the next iteration."""
    if not all(_is_plain(loop) and not loop.marks.concurrent for loop in around[depth:]):
        return 0
    return math.prod(most_trips(loop) or 0 for loop in around[depth + 1 :])


def _streams(copy: _Copy, around: Sequence[For]) -> Iterator[_Stream]:
    private = {array.name for loop in around for array in loop.marks.private}
    for reference in copy.statement.references[:-1]:
        access = reference.access
        names = {name for index in access.indices for name in index.names}
        if not reference.exact or (reference.when, access.check) != (TRUE, TRUE):
            continue
        if access.array in private or around[copy.depth].iterator not in names:
            continue
        rows = [loop for loop in copy.loops if access.indices[-1].coefficient(loop.iterator) != 1]
        along = [loop for loop in copy.loops if loop not in rows][-1:]
        steps = [(loop, 1) for loop in copy.loops if loop not in along]
        steps += [(loop, CACHE_LINE // access.dtype.bytes) for loop in along]
        axes = tuple((loop, -(-(most_trips(loop) or 0) // step), step) for loop, step in steps)
        if along and 0 < (stream := _Stream(copy, access, axes)).lines <= _MOST_LINES:
            yield stream


def _fetch(job: Lowering, stream: _Stream, around: Sequence[For], period: int) -> Code:
    """Numbers the turns of the loops inside the copy's own, and deals the next copy's lines out."""
    own, *inside = around[stream.copy.depth :]
    turn = Affine()
    for loop in inside:
        turn = turn * (most_trips(loop) or 0) + var(loop.iterator) - loop.start
    line = job.fresh(f"{stream.access.array}_line")
    offsets: dict[str, Affine] = {}
    below = stream.lines
    for loop, count, step in stream.axes:
        below //= count
        offsets[loop.iterator] = (
            var(line) // below % count if offsets else var(line) // below
        ) * step
    # Cells that straddle two lines share the first with those before them, so it names the last.
    along, _, step = stream.axes[-1]
    offsets[along.iterator] += min(step, most_trips(along) or 1) - 1
    values = {own.iterator: var(own.iterator) + 1}
    for loop in stream.copy.loops:
        values[loop.iterator] = loop.start.substitute(values) + offsets[loop.iterator]
    is_read = all_of((var(own.iterator) <= own.last, stream.copy.runs)).substitute(values)
    is_due = var(line) < stream.lines
    known = all_of(map(_spans, around)) & (var(line) >= 0) & is_due
    at = (_simpler(index.substitute(values)) for index in stream.access.indices)
    fetch = Prefetch(replace(stream.access, indices=tuple(at)))
    return Let(line, Index(turn // period)), *only_if(is_due & _briefly(is_read, known), (fetch,))


def _briefly(condition: Condition, known: Condition) -> Condition:
    """Without the parts that follow from the others."""
    parts = [
        Constraint(_simpler(each.value), each.op) if isinstance(each, Constraint) else each
        for each in conjuncts(condition)
    ]
    for part in parts[:]:
        with suppress(UnprovenSchedule):
            others = [each for each in parts if each is not part]
            parts = others if implies(known & all_of(others), part) else parts
    return all_of(parts)


def _simpler(value: Affine) -> Affine:
    """With two digits of one number, as in `x % 4 + 4 * (x // 4 % 6)`, made one: `x % 24`."""
    remainders = {atom: weight for atom, weight in value.terms if isinstance(atom, Mod)}
    for (low, weight), (high, scale) in permutations(remainders.items(), 2):
        if high.value == low.value // low.divisor and scale == weight * low.divisor:
            both = low.value % (low.divisor * high.divisor) * weight
            return _simpler(value - Affine(((low, weight),)) - Affine(((high, scale),)) + both)
    return value
