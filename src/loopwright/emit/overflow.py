"""Which sizes keep the 64-bit arithmetic of bounds and subscripts exact."""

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
        for each in code:
            ranges.code(each)
    except OverflowError:
        return False
    return True


def size_limit(
    program: Program, code: Sequence[Code] | None = None, others: Sequence[Expr] = ()
) -> int:
    """A magnitude up to which any sizes are exact, or -1 if even the smallest are not."""
    code = loopgen.generate_all(program) if code is None else code
    for limit in (2**56, 2**48, 2**40, 2**31, 2**24, 2**16, 2**8, 0):
        sizes = {size.name: (-limit, limit) for size in program.sizes}
        if is_exact(program, code, sizes, others):
            return limit
    return -1


class _Ranges:
    """Interval arithmetic over what the emitter spells. It raises OverflowError."""

    def __init__(self, program: Program, known: dict[str, Interval], grouped: bool = False) -> None:
        self._program = program
        self._grouped = grouped
        self._known = known

    def code(self, code: Code) -> None:
        for item in code:
            for expr in expressions(item):
                self.expr(expr)
            if isinstance(item, For):
                self._loop(item)
            else:
                for body in bodies(item):
                    self.code(body)

    def _loop(self, loop: For) -> None:
        first = self.affine(loop.start)
        stop = self.affine(shifted(loop.last, 1) if loop.step > 0 else loop.last)
        low, high = (first[0], stop[1] - 1) if loop.step > 0 else (stop[0], first[1])
        _fitting(min(low, low + loop.step), max(high, high + loop.step))
        shared = loop.marks.concurrent or self._grouped
        if shared and max(map(abs, first + stop)) > _SHARED_LIMIT:
            raise OverflowError
        if low <= high:
            known = {**self._known, loop.iterator: (low, high)}
            _Ranges(self._program, known, loop.marks.is_grouping).code(loop.body)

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
