"""`split(nparts=)`: runs of a loop's iterations, all as long, until there are no more."""

from dataclasses import replace

from loopwright.ir.affine import maximum, minimum, var
from loopwright.ir.code import Code, For, Let
from loopwright.ir.expr import Call, Index
from loopwright.ir.types import i64
from loopwright.lower.bands import map_bands, map_items, remarked
from loopwright.lower.job import Lowering


def cut_into_pieces(code: Code, job: Lowering) -> Code:
    return map_items(code, lambda item: (_cut(item, job) if isinstance(item, For) else item,))


def _cut(loop: For, job: Lowering) -> For:
    if (parts := loop.marks.parts) is None:
        return loop
    # Earlier passes may have put a remark before the child, or made versions of it.
    body = map_bands(loop.body, lambda child: _piece(child, loop.iterator, parts, job))
    return remarked(replace(loop.between(loop.start, loop.last + parts - 1), body=body), parts=None)


def _piece(child: For, number: str, parts: int, job: Lowering) -> Code:
    sign, stride = (1 if child.step > 0 else -1), abs(child.step)
    trips = (child.last - child.start) * sign // stride + 1
    length = maximum((trips + parts - 1) // parts, 0) * stride
    share, start = (job.fresh(f"{child.iterator}_{word}") for word in ("share", "start"))
    travelled = Call("mul", (Index(var(number)), Index(var(share))), i64)
    offset = Call("add" if sign > 0 else "sub", (Index(child.start), travelled), i64)
    last = (minimum if sign > 0 else maximum)(child.last, var(start) + (var(share) - 1) * sign)
    return Let(share, Index(length)), Let(start, offset), child.between(var(start), last)
