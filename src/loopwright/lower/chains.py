"""Loops that gcc must not vectorise or jam by itself.

Where an iteration adds several reals to one sum, gcc 12 may take the terms in the order of memory
and count some twice (its bug 110381). Such a loop waits for its sum anyway, and loses little.

A long body that goes across rows has no contiguous vectors. Setting up all their lanes' addresses
costs more than a few of its iterations do.

gcc jams two rounds of a SIMD loop of fixed length. If each stores its own row, that saves no store
and takes the stores out of order.
"""

from collections.abc import Iterator
from dataclasses import replace

from loopwright.ir.code import Block, Code, For, If, Remark, only_if
from loopwright.ir.expr import Access, Call, Expr, Select, names_in
from loopwright.ir.marks import Marks
from loopwright.ir.statement import Statement
from loopwright.lower.bands import band, map_all_bands, map_iteration, straight_line
from loopwright.lower.job import Lowering

_BARRIER = Remark("gcc 12 would vectorise this sum wrongly.", barrier=True)
_SHORT = Remark("Too short to pay for vectors across rows.", barrier=True)
_UNJAMMED = Remark("gcc would store two rows by turns.", barrier=True)
_LONG_ROW = 128
_MANY_STATEMENTS, _FEW_TRIPS = 16, 16
_LINKS = ("add", "sub", "mul", "c.mul")


def keep_chains_scalar(code: Code, job: Lowering) -> Code:
    def kept(loop: For) -> Code:
        if not loop.marks.vector and _has_chain(band(loop)[-1]):
            return (map_iteration(loop, lambda body: (_BARRIER, *body)),)
        if job.destination.small_calls and _goes_across_rows(loop):
            is_short = (loop.last - loop.start) * loop.step < _FEW_TRIPS
            return only_if(is_short, (replace(loop, body=(_SHORT, *loop.body)),), (loop,))
        if _sweeps_fixed_rows(loop):
            return (replace(loop, body=(_UNJAMMED, *loop.body)),)
        return (loop,)

    return map_all_bands(code, kept)


def _sweeps_fixed_rows(loop: For) -> bool:
    match loop.body:
        case [For(body=[Statement(target=target)]) as row] if row.marks.vector:
            span, is_plain = row.last - row.start, loop.marks == Marks()
            is_long = span.is_constant and span.constant >= _LONG_ROW
            return is_plain and is_long and loop.iterator in names_in(target)
    return False


def _goes_across_rows(loop: For) -> bool:
    body = straight_line(loop.body)
    is_long = len(body) >= _MANY_STATEMENTS and not loop.marks.concurrent
    return is_long and all(
        any(loop.iterator in at.names for at in each.target.indices[:-1]) for each in body
    )


def _has_chain(loop: For) -> bool:
    """Whether a real that the loop carries goes through several operations in an iteration, or
    would if the loops inside were written out."""
    # For each cell, the most operations since the start of the iteration, if it follows from that.
    lengths: dict[Access, int | None] = {}
    carried: set[Access] = set()
    found = [each for each in _statements(loop.body, ()) if each[0].target.dtype.is_inexact]
    cells = {s.target for s, _ in found if loop.iterator not in names_in(s.target)}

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
