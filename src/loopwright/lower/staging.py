"""Accumulators that gcc must not load under a test.

In a SIMD loop it keeps each as an array of lanes. If two arms load one, it may join the loads into
one under a mask, and gcc 12 then reads the wrong lanes, or past them. An arm can also be its copy
of the code between two tests. So such a loop touches an accumulator only at its two ends:

    if a: s += x            t = s
    elif b: s += y    ->    if a: t += x
                            elif b: t += y
                            s = t
"""

from functools import partial

from loopwright.ir.code import Assign, Code, For, If, expressions, items, rewritten
from loopwright.ir.expr import Access, Call, Expr, Select, walk
from loopwright.ir.intrinsics import INTRINSICS, Formula
from loopwright.lower.assignments import named
from loopwright.lower.bands import band, map_all_bands, map_iteration
from loopwright.lower.job import Lowering


def stage_accumulators(code: Code, job: Lowering) -> Code:
    def staged(cells: list[Access], body: Code) -> Code:
        made = {cell: named(f"{cell.array}_lane", cell, job) for cell in cells}
        copies: dict[Expr, Access] = {cell: copy for cell, (_, copy) in made.items()}
        return (
            *(item for declared, _ in made.values() for item in declared),
            *rewritten(body, lambda part: copies.get(part, part), {}),
            *(Assign(cell, copies[cell]) for cell in reversed(cells)),
        )

    def changed(loop: For) -> Code:
        own = loop.marks.accumulators if loop.marks.vector else ()
        cells = [each.cell for each in own if _may_be_masked(each.cell, band(loop)[-1].body)]
        return (map_iteration(loop, partial(staged, cells)) if cells else loop,)

    return map_all_bands(code, changed)


def _may_be_masked(cell: Access, body: Code) -> bool:
    """Whether two updates, or one and a later test, could lie in different arms."""
    loads, tests = list[int](), list[int]()
    for at, item in enumerate(items(body)):
        roots = [item.value] if isinstance(item, Assign) else expressions(item)
        parts = [part for root in roots for part in walk(root)]
        loads += [at] * (cell in parts)
        tests += [at] * (isinstance(item, If) or any(map(_branches, parts)))
    return bool(loads and tests) and (len(loads) > 1 or tests[-1] > loads[0])


def _branches(part: Expr) -> bool:
    if isinstance(part, Call) and part.args:
        form = INTRINSICS[part.op].c.get(part.args[0].dtype.kind)
        return isinstance(form, Formula) and "?" in form.value
    return isinstance(part, Select)
