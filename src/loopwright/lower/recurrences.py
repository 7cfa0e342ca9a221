"""What waits for the iteration before is the last to join an expression.

    y[i] = a * x[i] + b * y[i - 1]    ->    late = b * y[i - 1]
                                            y[i] = a * x[i] + late

    d[i] = min(d[i - 1] + 1, p, q)    ->    d[i] = min(opaque(min(p, q)), d[i - 1] + 1)

gcc fuses the product that it meets first, and orders minima of integers as it likes. A recurrence
should not have to wait for the steps of the other operands.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce

from loopwright.ir.affine import var
from loopwright.ir.code import Alloc, Assign, Code, For, Item, arrays_written
from loopwright.ir.expr import Access, Call, Expr, names_in, substitute, walk
from loopwright.ir.intrinsics.halves import opaque
from loopwright.lower.assignments import named
from loopwright.lower.bands import has_loops, map_all_bands
from loopwright.lower.job import Lowering


def join_late_operands_last(code: Code, job: Lowering) -> Code:
    def changed(loop: For) -> Code:
        if loop.marks.independent or has_loops(loop.body):
            return (loop,)
        loop = _with_late_extrema(loop)
        return (loop if job.fp == "strict" else _with_late_products(loop, job),)

    return code if job.destination.stays_provable else map_all_bands(code, changed)


def _with_late_extrema(loop: For) -> For:
    """Only for one chain of cells. Several hide each other's waits, and an accumulator may get
    vectors from the compiler."""
    stores = [each.target for each in loop.body if isinstance(each, Assign)]
    if len(cells := [each for each in stores if each.indices]) != 1:
        return loop
    before = substitute(cells[0], {loop.iterator: var(loop.iterator) - loop.step})
    late = {before, *stores} - {cells[0]}

    def is_late(expr: Expr) -> bool:
        return not late.isdisjoint(walk(expr))

    def ordered(item: Item) -> Item:
        match item:
            case Assign(target, value) if target.indices or target not in walk(value):
                item = replace(item, value=_extrema_ordered(value, is_late))
            case Alloc(array, value) if value is not None:
                target = Access(array.name, array.dtype)
            case _:
                return item
        (late.add if is_late(value) and not target.indices else late.discard)(target)
        return item

    # A first iteration tells which variables only hand on what was loaded.
    for item in loop.body:
        ordered(item)
    return replace(loop, body=tuple(map(ordered, loop.body)))


def _extrema_ordered(expr: Expr, is_late: Callable[[Expr], bool]) -> Expr:
    if not (isinstance(expr, Call) and expr.op in ("min", "max") and expr.dtype.is_integer):
        return expr
    operands = list(_operands(expr, expr.op))
    early = [each for each in operands if not is_late(each)]
    if not 1 < len(early) < len(operands):
        return expr

    def join(left: Expr, right: Expr) -> Expr:
        return replace(expr, args=(left, right))

    return reduce(join, filter(is_late, operands), opaque(reduce(join, early)))


def _operands(expr: Expr, op: str) -> Iterator[Expr]:
    if isinstance(expr, Call) and expr.op == op:
        for each in expr.args:
            yield from _operands(each, op)
    else:
        yield expr


def _with_late_products(loop: For, job: Lowering) -> For:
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
