"""A loop that only looks for its exit passes over whole blocks in which none is, by vectors.

    for i in range(n):              for i in range(16): ...
        if x[i] > c: break    ->    while i + 32 <= n and not any(x[i:i + 32] > c): i += 32
                                    for i in range(i, n): ...

The first iterations run as they are, since many searches end at once.
"""

from loopwright.ir.affine import affine, minimum, var
from loopwright.ir.code import Assign, Block, Code, Exit, For, If, Item, Let, only_if
from loopwright.ir.expr import (
    Access,
    Call,
    Cast,
    Const,
    Expr,
    Index,
    logical_not,
    names_in,
    substitute,
    walk,
)
from loopwright.ir.marks import Marks
from loopwright.ir.statement import Statement
from loopwright.ir.types import bool_, u8, u16, u32, u64
from loopwright.lower.assignments import named
from loopwright.lower.bands import has_loops, map_all_bands
from loopwright.lower.job import Lowering
from loopwright.lower.masks import eagerly, is_harmless
from loopwright.lower.work import most_trips

_FIRST, _BLOCK = 16, 32
_WORDS = {each.bytes: each for each in (u8, u16, u32, u64)}


def skip_in_searches(code: Code, job: Lowering) -> Code:
    def changed(loop: For) -> Code:
        test = _exit_test(loop)
        return (loop,) if test is None else _skipping(loop, test, job)

    return map_all_bands(code, changed) if job.runs_for_python else code


def _exit_test(loop: For) -> Expr | None:
    """The test without which an iteration does nothing, and with which it is the last."""
    match loop.body:
        case [*stores, If(test, [*arm, Exit()], [])] if not has_loops(tuple(arm)):
            if not all(_waits_for(test, each) for each in stores):
                return None
        case _:
            return None
    is_long = (most_trips(loop) or 2**62) >= _FIRST + 2 * _BLOCK
    if (
        loop.step != 1
        or loop.marks != Marks()
        or not is_long
        or not all(map(is_harmless, walk(test)))
    ):
        return None
    cells = [e for e in walk(test) if isinstance(e, Access) and loop.iterator in names_in(e)]
    along = (each.indices[-1] - var(loop.iterator) for each in cells)
    others = (at for each in cells for at in each.indices[:-1])
    is_contiguous = all(loop.iterator not in each.names for each in (*along, *others))
    return test if cells and is_contiguous else None


def _waits_for(test: Expr, item: Item) -> bool:
    """Whether it changes nothing unless the test holds."""
    if not isinstance(item, Statement):
        return False
    flags = (("bitor", test), ("bitand", logical_not(test)))
    is_flag = any(item.value == Call(op, (item.target, term), bool_) for op, term in flags)
    return item.guard == test or (is_flag and item.guard is None and not item.target.indices)


def _skipping(loop: For, test: Expr, job: Lowering) -> Code:
    block, lane, rest = (job.fresh(f"{loop.iterator}_{e}") for e in ("block", "lane", "rest"))
    label, after = job.label("in_block"), loop.start + _FIRST
    cells = (each for each in walk(test) if isinstance(each, Access) and each.indices)
    word = _WORDS[max(each.dtype.real.bytes for each in cells)]
    declared, reached = named("reached", Index(after), job)
    cleared, found = named("found", Const(0, word), job)
    holds = Cast(substitute(eagerly(test), {loop.iterator: var(block) + var(lane)}), word)
    noted = Assign(found, Call("bitor", (found, holds), word))
    body = (
        *cleared,
        For.over(lane, affine(0), affine(_BLOCK - 1), 1, (noted,)),
        If(Cast(found, bool_), (Exit(label),)),
        Assign(reached, Index(var(block) + _BLOCK)),
    )
    blocks = For.over(block, after, loop.last - _BLOCK + 1, _BLOCK, body)
    later = (
        *declared,
        Block(label, (blocks,)),
        Let(rest, reached),
        loop.between(var(rest), loop.last),
    )
    return loop.between(loop.start, minimum(loop.last, after - 1)), *only_if(
        after <= loop.last, later
    )
