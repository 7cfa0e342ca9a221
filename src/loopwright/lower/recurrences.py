"""Of two products in a sum, the one that waits for the iteration before is fused with it.

    y[i] = a * x[i] + b * y[i - 1]    ->    late = b * y[i - 1]
                                            y[i] = a * x[i] + late

gcc fuses the product that it meets first. The other takes a step of its own, which a recurrence
should not have to wait for.
"""

from dataclasses import replace

from loopwright.ir.code import Assign, Code, For, Item, arrays_written
from loopwright.ir.expr import Access, Call, Expr, names_in, walk
from loopwright.lower.assignments import named
from loopwright.lower.bands import has_loops, map_all_bands
from loopwright.lower.job import Lowering


def fuse_late_products(code: Code, job: Lowering) -> Code:
    if job.fp == "strict" or job.destination.stays_provable:
        return code
    return map_all_bands(code, lambda loop: (_loop(loop, job),))


def _loop(loop: For, job: Lowering) -> For:
    if loop.marks.independent or has_loops(loop.body):
        return loop
    late, body = arrays_written(loop.body), list[Item]()
    targets = (each.target for each in loop.body if isinstance(each, Assign))
    # No earlier iteration has stored to these.
    own = {each for each in targets if loop.iterator in names_in(each)}

    def is_late(expr: Expr) -> bool:
        return any(isinstance(e, Access) and e.array in late and e not in own for e in walk(expr))

    def ordered(expr: Expr) -> Expr:
        match expr:
            case Call("add" | "sub", (Call("mul") as first, Call("mul") as second), dtype):
                if dtype.is_float and is_late(second) and not is_late(first):
                    declared, variable = named("late", second, job)
                    body.extend(declared)
                    return replace(expr, args=(first, variable))
            case Call("add" | "sub", terms):
                return replace(expr, args=tuple(map(ordered, terms)))
        return expr

    for item in loop.body:
        if isinstance(item, Assign):
            waits, item = is_late(item.value), replace(item, value=ordered(item.value))
            if not item.target.indices:
                (late.add if waits else late.discard)(item.target.array)
        body.append(item)
    return replace(loop, body=tuple(body))
