"""Which sizes keep the 64-bit arithmetic of bounds and subscripts exact."""

import bisect
import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from loopwright.emit.indices import compared, shifted
from loopwright.ir.affine import (
    Affine,
    Atom,
    Choice,
    Condition,
    Constraint,
    Extremum,
    Floor,
    Mod,
)
from loopwright.ir.code import Code, For, bodies, expressions
from loopwright.ir.control import INFINITY
from loopwright.ir.expr import Access, Expr, Holds, Index, walk
from loopwright.ir.program import Extent, Program
from loopwright.lower.work import most_trips
from loopwright.poly import loopgen

Interval: TypeAlias = tuple[int, int]

_LEAST, _GREATEST = -(2**63), 2**63 - 1
# Sharing a loop out takes differences of its bounds and adds to them.
_SHARED_LIMIT = 2**61
# How far an iterator is taken to get when only the data bound it.
_FARTHEST_FROM_DATA = 2**32


def may_wrap(value: Affine, program: Program) -> bool:
    """Whether `value`, used as data, is a sum like `seed * 1103515245 + i` that has to wrap."""
    if len(value.terms) == 1 and value.terms[0][1] == 1 and not value.constant:
        return False
    free = {size.name for size in program.sizes if not isinstance(size.value, Extent)}
    largest = max(abs(value.constant), *(abs(weight) for _, weight in value.terms), 0)
    return largest >= 2**12 or (program.language == "python" and not free.isdisjoint(value.names))


def is_exact(
    program: Program,
    code: Sequence[Code],
    sizes: Mapping[str, Interval],
    others: Sequence[Expr] = (),
) -> bool:
    """Whether nothing in the C for the `code` of its variants and the `others` overflows while the
    sizes are within these intervals."""
    return _work(program, code, sizes, others) < math.inf


def size_limit(
    program: Program, code: Sequence[Code] | None = None, others: Sequence[Expr] = ()
) -> int:
    """A magnitude up to which any sizes are exact, or -1 if even the smallest are not."""
    code = loopgen.generate_all(program) if code is None else code
    for limit in (2**56, 2**48, 2**40, 2**31, 2**24, 2**16, 2**8, 0):
        if is_exact(program, code, _up_to(program, limit), others):
            return limit
    return -1


def brief_limit(
    program: Program, code: Sequence[Code], instances: int, trips: int = _FARTHEST_FROM_DATA
) -> int:
    """A magnitude of sizes up to which a call runs no more `instances` of statements, or -1.

    The loops that the data end count with so many `trips`."""
    limits = (2**40, 2**20, 2**12, 2**10, 2**8, 2**6, 2**4, 2**3, 2**2, -1)
    # The bounds on loops over tiles are loose, and every version does the source's work.
    code = code[:1] if program.versions and program.versions[0].is_source else code

    def is_brief(limit: int) -> bool:
        return (
            _work(program, code, _up_to(program, limit) | {INFINITY: (trips, trips)}) <= instances
        )

    return limits[bisect.bisect(limits, False, hi=len(limits) - 1, key=is_brief)]


def _up_to(program: Program, limit: int) -> dict[str, Interval]:
    return {size.name: (-limit, limit) for size in program.sizes}


def _work(
    program: Program,
    code: Sequence[Code],
    sizes: Mapping[str, Interval],
    others: Sequence[Expr] = (),
) -> float:
    """A bound on the instances that run. It is infinite if anything overflows."""
    ranges = _Ranges(program, {INFINITY: (_FARTHEST_FROM_DATA, _FARTHEST_FROM_DATA), **sizes})
    try:
        for size in program.sizes:
            if size.value is not None and not isinstance(size.value, Extent):
                ranges.expr(size.value)
        for array in (array for each in program.variants for array in each.arrays):
            for extent in filter(None, array.shape):
                ranges.affine(extent)
        for factor in (factor for each in program.versions for factor in each.when.factors):
            ranges.affine(factor)
        for other in others:
            ranges.expr(other)
        return max(map(ranges.work, code))
    except OverflowError:
        return math.inf


class _Ranges:
    """Interval arithmetic over what the emitter spells. It raises OverflowError."""

    def __init__(self, program: Program, known: dict[str, Interval], grouped: bool = False) -> None:
        self._program = program
        self._grouped = grouped
        self._known = known

    def work(self, code: Code) -> int:
        total = 0
        for item in code:
            for expr in expressions(item):
                self.expr(expr)
            inside = map(self.work, bodies(item))
            total += self._loop(item) if isinstance(item, For) else max(inside, default=1)
        return total

    def _loop(self, loop: For) -> int:
        first = self.affine(loop.start)
        stop = self.affine(shifted(loop.last, 1) if loop.step > 0 else loop.last)
        low, high = (first[0], stop[1] - 1) if loop.step > 0 else (stop[0], first[1])
        _fitting(min(low, low + loop.step), max(high, high + loop.step))
        shared = loop.marks.concurrent or self._grouped
        if shared and max(map(abs, first + stop)) > _SHARED_LIMIT:
            raise OverflowError
        if low > high:
            return 0
        known = {**self._known, loop.iterator: (low, high)}
        trips = min(
            (high - low) // abs(loop.step) + 1,
            (loop.step > 0 and most_trips(loop)) or high - low + 1,
        )
        return trips * _Ranges(self._program, known, loop.marks.is_grouping).work(loop.body)

    def expr(self, expr: Expr) -> None:
        for part in walk(expr):
            match part:
                case Index(value) if value.is_constant or may_wrap(value, self._program):
                    for atom, _ in value.terms:
                        self._atom(atom)
                case Index(value):
                    self.affine(value)
                case Holds(condition):
                    self.condition(condition)
                case Access():
                    self.condition(part.check)
                    for index in part.indices:
                        self.affine(index)

    def condition(self, condition: Condition) -> None:
        if isinstance(condition, Constraint):
            left, _, right = compared(condition)
            self.affine(left)
            self.affine(right)
        else:
            for part in condition.parts:
                self.condition(part)

    def affine(self, value: Affine) -> Interval:
        parts = [(value.constant, value.constant)]
        for atom, weight in value.terms:
            _fitting(-abs(weight), abs(weight))
            low, high = sorted(end * weight for end in self._atom(atom))
            # A negative term is spelled as the subtraction of its opposite.
            parts.append(_fitting(low, high))
            if weight < 0:
                _fitting(-high, -low)
        # Whatever the order of the additions, no partial sum is beyond these.
        _fitting(sum(min(low, 0) for low, _ in parts), sum(max(high, 0) for _, high in parts))
        return sum(low for low, _ in parts), sum(high for _, high in parts)

    def _atom(self, atom: Atom) -> Interval:
        match atom:
            case str():
                # A lookup is compared before anything is added to it.
                return (0, 0) if atom.startswith("?") else self._known[atom]
            case Floor(value, divisor) | Mod(value, divisor):
                _fitting(0, divisor)
                low, high = self.affine(value)
                return (
                    (low // divisor, high // divisor) if type(atom) is Floor else (0, divisor - 1)
                )
            case Extremum(op, values):
                lows, highs = zip(*map(self.affine, values), strict=True)
                return (min(lows), min(highs)) if op == "min" else (max(lows), max(highs))
            case Choice(condition, then, otherwise):
                self.condition(condition)
                ends = self.affine(then) + self.affine(otherwise)
                return min(ends), max(ends)


def _fitting(low: int, high: int) -> Interval:
    if low < _LEAST or high > _GREATEST:
        raise OverflowError
    return low, high
