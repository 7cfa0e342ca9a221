"""Sums that gcc must not vectorise by itself.

Where an iteration adds several reals to one sum, gcc 12 may take the terms in the order of memory
and count some twice (its bug 110381). Such a loop waits for its sum anyway, and loses little.
"""

from collections.abc import Iterator
from dataclasses import replace

from loopwright.ir.code import Alloc, Block, Code, For, If, Remark, items
from loopwright.ir.expr import Access, Call, Expr, Select, names_in
from loopwright.ir.statement import Statement
from loopwright.lower.bands import band, map_all_bands, map_iteration
from loopwright.lower.job import Lowering

_BARRIER = Remark("gcc 12 would vectorise this sum wrongly.", barrier=True)
_LINKS = ("add", "sub", "mul", "c.mul")


def keep_chains_scalar(code: Code, _job: Lowering) -> Code:
    def kept(loop: For) -> Code:
        if not loop.marks.vector and _has_chain(band(loop)[-1]):
            return (map_iteration(loop, _barred),)
        return (loop,)

    return map_all_bands(code, kept)


def _barred(body: Code) -> Code:
    """A sum across rows takes the barrier inside, where gcc would gather vectors only to add up
    their lanes one by one."""
    match body:
        case [For(body=[Statement() as only]) as inner] if not inner.marks.concurrent:
            rows = (at for each in only.references for at in each.access.indices[:-1])
            if inner.iterator not in names_in(only.target) and any(
                inner.iterator in at.names for at in rows
            ):
                return (replace(inner, body=(_BARRIER, only)),)
    return _BARRIER, *body


def _has_chain(loop: For) -> bool:
    """Whether a real that the loop carries goes through several operations in an iteration, or
    would if the loops inside were written out."""
    # For each cell, the most operations since the start of the iteration, if it follows from that.
    lengths: dict[Access, int | None] = {}
    carried: set[Access] = set()
    found = [each for each in _statements(loop.body, ()) if each[0].target.dtype.is_inexact]
    cells = {s.target for s, _ in found if loop.iterator not in names_in(s.target)}
    # A variable that holds a cell for an inner loop carries only what that cell does.
    cells -= {
        Access(each.array.name, each.array.dtype)
        for each in items(loop.body)
        if isinstance(each, Alloc) and isinstance(each.initial, Access)
        if loop.iterator in names_in(each.initial)
    }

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


def _statements(code: Code, inner: tuple[str, ...]) -> Iterator[tuple[Statement, tuple[str, ...]]]:
    """Those outside SIMD loops over separate cells, each with the variables of its loops."""
    for item in code:
        match item:
            case Statement():
                yield item, inner
            case For(marks=marks) if not marks.vector or marks.reductions:
                yield from _statements(item.body, (*inner, item.iterator))
            case If(_, then, otherwise):
                yield from _statements(then + otherwise, inner)
            case Block():
                yield from _statements(item.body, inner)
