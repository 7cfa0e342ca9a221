"""Recognising statements that accumulate, whatever their operators and their element type."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

from loopwright.auto.nest import Nest, Work, stride
from loopwright.ir.expr import Access, Expr, names_in, operands, walk
from loopwright.poly.flow import outer_name
from loopwright.verify.speculation import is_static

# A loop with fewer iterations does not fill a register tile.
_FEWEST_COLUMNS = 12


@dataclass(frozen=True)
class Accumulation:
    """A statement that updates one cell along its `sums`, for each point of `space`."""

    work: Work
    space: tuple[Nest, ...]
    sums: tuple[Nest, ...]

    @property
    def operands(self) -> list[Access]:
        return [access for access in self.work.accesses if access != self.work.placed.target]


def accumulation(work: Work) -> Accumulation | None:
    statement, target = work.statement, work.placed.target
    if not is_static(statement) or statement.target not in walk(statement.value):
        return None
    loops = [loop for loop in work.loops if loop.trips != 1]
    # A temporary is another cell in each iteration that starts it afresh.
    reused = [loop for loop in loops if stride(target, loop) == "none"]
    afresh = max((loop.depth for loop in reused if loop.owns(target.array)), default=-1)
    sums = tuple(loop for loop in reused if loop.depth > afresh)
    space = tuple(loop for loop in loops if loop not in sums)
    if all(loop.is_short for loop in sums) or not space:
        return None
    return Accumulation(work, space, sums)


@dataclass(frozen=True)
class Contraction:
    """An accumulation in which each operand stays the same along `rows` or along `columns`."""

    of: Accumulation
    rows: Nest
    columns: Nest

    @property
    def work(self) -> Work:
        return self.of.work

    @property
    def batch(self) -> list[Nest]:
        return [loop for loop in self.of.space if loop not in (self.rows, self.columns)]


def contraction(work: Work) -> Contraction | None:
    if len(work.long_loops) < 3 or (found := accumulation(work)) is None:
        return None
    if _is_along_bytes(found):
        return None
    # A scalar's sums are laid out as the array that they end up in.
    stores = (w.placed.target for w in work.nest.works if found.space[-1] in w.loops)
    target = max((work.placed.target, *stores), key=lambda access: bool(access.indices))
    wide = [
        loop for loop in reversed(found.space) if (loop.trips or _FEWEST_COLUMNS) >= _FEWEST_COLUMNS
    ]
    pairs = sorted(permutations(wide, 2), key=lambda pair: stride(target, pair[0]) != "unit")
    for columns, rows in pairs:
        sides = {
            (varies(access, rows), varies(access, columns))
            for access in found.operands
            if any(varies(access, loop) for loop in found.sums)
        }
        mixed = any(varies(access, rows) and varies(access, columns) for access in found.operands)
        if sides & {(True, False), (False, True)} and not mixed:
            return Contraction(found, rows, columns)
    return None


def _is_along_bytes(found: Accumulation) -> bool:
    """One instruction adds up several products or differences of neighbouring bytes, where a
    register tile takes one in each lane."""
    along = [each for each in found.operands if varies(each, found.sums[-1])]
    are_bytes = all(e.dtype.bytes == 1 and stride(e, found.sums[-1]) == "unit" for e in along)
    return len(along) > 1 and are_bytes and found.work.placed.target.dtype.is_integer


def contractions(nest: Nest) -> list[Contraction]:
    return [] if nest.height < 3 else [each for w in nest.works if (each := contraction(w))]


def varies(expr: Expr, loop: Nest) -> bool:
    return outer_name(loop.depth) in names_in(expr)


def parts(source: Expr, placed: Expr) -> Iterator[tuple[Expr, Expr]]:
    """The operands of an expression, each as the source has it and in terms of positions."""
    return zip(operands(source), operands(placed), strict=True)
