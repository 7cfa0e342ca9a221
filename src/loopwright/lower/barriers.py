"""Loops that gcc makes slower by vectorising or jamming them unasked. An empty `asm` stops it."""

from collections.abc import Mapping
from dataclasses import replace

from loopwright.ir.affine import Condition
from loopwright.ir.code import Assign, Code, For, Item, Remark, items, map_bodies, only_if
from loopwright.ir.expr import names_in, walk
from loopwright.ir.marks import Marks
from loopwright.ir.statement import Statement
from loopwright.lower.bands import (
    has_loops,
    integers_defined,
    map_all_bands,
    map_bands,
    straight_line,
)
from loopwright.lower.job import Lowering

_SHORT = Remark("Too short to pay for vectors across rows.", barrier=True)
_UNJAMMED = Remark("gcc would store two rows by turns.", barrier=True)
_UNPAIRED = Remark("The next iteration would wait for a store of both cells.", barrier=True)
_UNSHUFFLED = Remark("In one vector, these variables would wait for shuffles.", barrier=True)
_LONG_ROW = 128
_MANY_STATEMENTS, _FEW_TRIPS = 16, 16


def keep_short_loops_scalar(code: Code, job: Lowering) -> Code:
    """A long body that goes across rows has no contiguous vectors, and setting up their lanes'
    addresses costs more than a few iterations do. gcc hoists that, so the test is outermost."""

    def chosen(nest: For) -> Code:
        varying = integers_defined((nest,))
        across = (each for each in items((nest,)) if isinstance(each, For) and _crosses_rows(each))
        test = next((e for e in map(_is_short, across) if varying.isdisjoint(e.names)), None)

        def barred(loop: For) -> Code:
            is_meant = _crosses_rows(loop) and _is_short(loop) == test
            return (_with_barrier(loop, _SHORT) if is_meant else loop,)

        return (nest,) if test is None else only_if(test, map_all_bands((nest,), barred), (nest,))

    return map_bands(code, chosen) if job.destination.small_calls else code


def keep_rows_apart(code: Code, job: Lowering) -> Code:
    """gcc jams two rounds of a SIMD loop of fixed length. If each stores its own row, that saves no
    store and takes the stores out of order."""
    # The first strip of a row is the longest.
    first = {loop.iterator: 0 for loop in items(code) if isinstance(loop, For)}
    known = {**first, **job.destination.constants}

    def barred(loop: For) -> Code:
        return (_with_barrier(loop, _UNJAMMED) if _sweeps_fixed_rows(loop, known) else loop,)

    return map_all_bands(code, barred)


def keep_pairs_scalar(code: Code, _job: Lowering) -> Code:
    """gcc stores two neighbouring cells as one vector. If the next iteration's pair overlaps this
    one, as in a swap, its load is not forwarded from the store. If they record the state of a
    recurrence, all its steps move into that vector."""

    def parted(body: Code, loop: For) -> Code:
        made: list[Item] = []
        for item in body:
            if made and (reason := _against_pairing(made[-1], item, loop)):
                made.append(reason)
            made.append(map_bodies(item, lambda inside: parted(inside, loop)))
        return tuple(made)

    def changed(loop: For) -> Code:
        is_meant = abs(loop.step) == 1 and not (loop.marks.independent or has_loops(loop.body))
        return (replace(loop, body=parted(loop.body, loop)) if is_meant else loop,)

    return map_all_bands(code, changed)


def _against_pairing(first: Item, second: Item, loop: For) -> Remark | None:
    if not (isinstance(first, Assign) and isinstance(second, Assign) and first.target.indices):
        return None
    *row, at = first.target.indices
    if second.target not in (replace(first.target, indices=(*row, at + e)) for e in (-1, 1)):
        return None
    if abs(at.coefficient(loop.iterator)) == 1:
        return _UNPAIRED
    stores = (each for each in items(loop.body) if isinstance(each, Assign))
    state = {e.target for e in stores if not e.target.indices and e.target in walk(e.value)}
    return _UNSHUFFLED if {first.value, second.value} <= state else None


def _with_barrier(loop: For, barrier: Remark) -> For:
    return replace(loop, body=(barrier, *loop.body))


def _is_short(loop: For) -> Condition:
    return (loop.last - loop.start) * loop.step < _FEW_TRIPS


def _crosses_rows(loop: For) -> bool:
    body = straight_line(loop.body)
    is_long = len(body) >= _MANY_STATEMENTS and not loop.marks.concurrent
    return is_long and all(
        any(loop.iterator in at.names for at in each.target.indices[:-1]) for each in body
    )


def _sweeps_fixed_rows(loop: For, known: Mapping[str, int]) -> bool:
    match loop.body:
        case [For(body=[Statement(target=target)]) as row] if row.marks.vector:
            span, is_plain = row.last - row.start, loop.marks == Marks()
            is_fixed = span.names <= known.keys() - {loop.iterator}
            is_long = is_fixed and span.evaluate(known) >= _LONG_ROW
            return is_plain and is_long and loop.iterator in names_in(target)
    return False
