"""A flag that an innermost loop only raises, as for a division by zero, does not narrow its lanes.

A vector holds 64 flags, so gcc would leave a row of fewer doubles to its scalar loop. A flag that
each iteration raises alike leaves the loop, and any other becomes as wide as the loop's cells.
"""

from collections import Counter
from dataclasses import replace

from loopwright.ir.code import (
    Alloc,
    Assign,
    Code,
    For,
    Item,
    arrays_written,
    only_if,
    subexpressions,
)
from loopwright.ir.expr import Access, Call, Cast, Const, Expr, arrays_read, names_in
from loopwright.ir.marks import Accumulator
from loopwright.ir.types import bool_, u8, u16, u32, u64
from loopwright.lower.assignments import named, updating
from loopwright.lower.bands import arrays_declared, map_all_bands, remarked, runs
from loopwright.lower.job import Lowering

_WORDS = {each.bits: each for each in (u16, u32, u64)}


def widen_flags(code: Code, job: Lowering) -> Code:
    return map_all_bands(code, lambda loop: _loop(loop, job)) if job.runs_for_python else code


def _loop(loop: For, job: Lowering) -> Code:
    if loop.marks.threads or not all(isinstance(each, Assign | Alloc) for each in loop.body):
        return (loop,)
    accesses = [each for each in subexpressions(loop.body) if isinstance(each, Access)]
    widths = (each.dtype.real.bits for each in accesses if loop.iterator in names_in(each))
    flags = _only_raised(loop, Counter(each.array for each in accesses))
    if not flags or (word := _WORDS.get(min(widths, default=0))) is None:
        return (loop,)
    changing = {loop.iterator, *arrays_written(loop.body), *arrays_declared((loop,))}
    before, body, after = list[Item](), list[Item](), list[Item]()
    words: dict[Access, Access] = {}
    for item in loop.body:
        if not (isinstance(item, Assign) and item.target in flags and (test := _test(item))):
            body.append(item)
        elif changing.isdisjoint(names_in(test) | arrays_read(test)):
            before.append(item)
        else:
            if (flag := item.target) not in words:
                declared, words[flag] = named(f"{flag.array}_wide", Const(0, word), job)
                before += declared
                is_raised = Call("ne", (words[flag], Const(0, word)), bool_)
                after.append(updating(item, "bitor", flag, is_raised))
            body.append(updating(item, "bitor", words[flag], test))
    sums = [each for each in loop.marks.accumulators if each.cell not in flags]
    sums += (Accumulator(each, "bitor") for each in words.values() if loop.marks.vector)
    changed = remarked(replace(loop, body=tuple(body)), accumulators=tuple(sums))
    return only_if(runs(loop), (*before, changed, *after))


def _only_raised(loop: For, uses: Counter[str]) -> set[Access]:
    """Those that outlive an iteration, and that nothing else in the loop uses."""
    raised = Counter(each.target for each in loop.body if isinstance(each, Assign) and _test(each))
    own = arrays_declared((loop,))
    return {e for e, count in raised.items() if uses[e.array] == 2 * count and e.array not in own}


def _test(store: Assign) -> Expr | None:
    """That of `flag |= test`."""
    match store.value:
        case Call("bitor", (Access(indices=()) as flag, Cast(test) | test)) if flag == store.target:
            is_flag = flag.dtype in (bool_, u8) and test.dtype == bool_
            return test if is_flag else None
    return None
