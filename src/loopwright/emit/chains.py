"""Loops that gcc must not vectorise by itself.

Where an iteration adds several reals to one sum, gcc 12 may take the terms in the order of memory
and count some twice (its bug 110381). Such a loop waits for its sum anyway, and loses little.
"""

from collections.abc import Iterator

from loopwright.ir.expr import Access, Call, Expr, Select, names_in
from loopwright.ir.nest import Block, For, If
from loopwright.ir.statement import Statement

BARRIER = '__asm__(""); /* gcc 12 would vectorise this sum wrongly. */'

_LINKS = ("add", "sub", "mul")


def has_chain(loop: For) -> bool:
    """Whether a real that the loop carries goes through several operations in an iteration, or
    would if the loops inside were written out."""
    # For each cell, the most operations since the start of the iteration, if it follows from that.
    lengths: dict[Access, int | None] = {}
    carried: set[Access] = set()
    found = [each for each in _statements(loop.body, ()) if each[0].target.dtype.is_float]
    cells = {s.target for s, _ in found if loop.variable not in names_in(s.target)}

    def length(expr: Expr) -> int | None:
        match expr:
            case Access() if expr in cells:
                if expr not in lengths:
                    carried.add(expr)
                return lengths.setdefault(expr, 0)
            case Call(op, parts) if op in _LINKS:
                links = 1
            case Select(_, then, otherwise):
                parts, links = (then, otherwise), 0
            case _:
                return None
        return max((n + links for n in map(length, parts) if n is not None), default=None)

    for statement, inner in found:
        if statement.target in cells:
            links = length(statement.value)
            if links is not None and not names_in(statement.target).issuperset(inner):
                links *= 2
            if links is not None or statement.guard is None:
                lengths[statement.target] = links
    return any((lengths[cell] or 0) > 1 for cell in carried)


def _statements(
    block: Block, inner: tuple[str, ...]
) -> Iterator[tuple[Statement, tuple[str, ...]]]:
    """Those outside SIMD loops over separate cells, each with the variables of its loops."""
    for item in block:
        match item:
            case Statement():
                yield item, inner
            case If(_, then, otherwise):
                yield from _statements(then + otherwise, inner)
            case For() if not item.loop.vector or item.reductions:
                yield from _statements(item.body, (*inner, item.variable))
