"""A loop that packs the elements which pass a test takes a block at once if all do, or none.

for i in range(n):              for each block of 64:
    out[count] = x[i]     ->        kept = sum(x[block] > 0)
    count += x[i] > 0               if kept == 64: out[count:count + 64] = x[block]; ...
                                    elif kept: the loop; else its last iteration
"""

from loopwright.ir.affine import affine, choose, var
from loopwright.ir.code import Assign, Code, For, If, Let, substituted
from loopwright.ir.expr import (
    Access,
    Call,
    Cast,
    Const,
    Expr,
    Holds,
    Index,
    arrays_read,
    lookup_name,
    substitute,
    walk,
)
from loopwright.ir.marks import Marks
from loopwright.ir.statement import Statement
from loopwright.ir.types import bool_, i64
from loopwright.lower.assignments import named
from loopwright.lower.bands import map_all_bands, straight_line
from loopwright.lower.job import Lowering
from loopwright.lower.masks import eagerly, is_harmless

_BLOCK = 64


def pack_by_blocks(code: Code, job: Lowering) -> Code:
    def changed(loop: For) -> Code:
        body = straight_line(loop.body)
        test = _test(body) if body and loop.step == 1 and loop.marks == Marks() else None
        return (loop,) if test is None else _in_blocks(loop, body, test, job)

    return map_all_bands(code, changed) if job.runs_for_python else code


def _test(body: list[Statement]) -> Expr | None:
    """The one by which its last statement counts, if the others only store at that count."""
    *stores, counter = body
    count, written = counter.target, {each.target.array for each in body}
    match counter.value:
        case Call("add", (old, Cast(test))) if old == count and test.dtype == bool_:
            read = [test, *(each.value for each in stores)]
        case _:
            return None
    at = (var(lookup_name(0)),), (count,)
    is_filter = (
        count == Access(count.array, i64)
        and len(written) == len(body) > 1
        and all(each.guard is None for each in body)
        and all(e.target == Access(e.target.array, e.target.dtype, *at) for e in stores)
        and written.isdisjoint(arrays_read(*read))
    )
    return test if is_filter and all(is_harmless(p) for e in read for p in walk(e)) else None


def _in_blocks(loop: For, body: list[Statement], test: Expr, job: Lowering) -> Code:
    *stores, counter = body
    first, lane, at, kept = (
        job.fresh(f"{loop.iterator}_{e}") for e in ("block", "lane", "at", "kept")
    )
    within, last = {loop.iterator: var(first) + var(lane)}, var(first) + _BLOCK - 1

    def each_lane(code: Code) -> For:
        return For.over(lane, affine(0), affine(_BLOCK - 1), 1, code)

    cleared, total = named("passed", Const(0, i64), job)
    summed = Assign(total, Call("add", (total, Cast(substitute(eagerly(test), within), i64)), i64))
    place = (var(at) + var(lane),)
    copies = tuple(
        Assign(Access(each.target.array, each.target.dtype, place), each.value, each.place)
        for each in stores
    )
    whole = (
        Let(at, counter.target),
        each_lane(substituted(copies, within)),
        Assign(counter.target, Index(var(at) + _BLOCK)),
    )
    some = loop.between(choose(var(kept) > 0, var(first), last), last)
    either = If(Holds(var(kept) >= _BLOCK), whole, (some,))
    block = (*cleared, each_lane((summed,)), Let(kept, total), either)
    trips = loop.last - loop.start + 1
    rest = loop.between(choose(trips > 0, loop.last + 1 - trips % _BLOCK, loop.start), loop.last)
    return For.over(first, loop.start, loop.last - _BLOCK + 1, _BLOCK, block), rest
