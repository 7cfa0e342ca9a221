"""Cells that a loop can keep in variables, where gcc would not.

After a store that may not happen, gcc loads the array's other cells again. That keeps a running
maximum in memory, and a SIMD loop scalar. It also keeps a sum in memory if the loop reads other
cells of that array, or if it cannot see `restrict`, as inside the user's function. Then each term
waits for a store and a load. And a SIMD loop loads its pivot again after each store to that array.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations, product

from loopwright.ir.code import Code, For, Item, only_if
from loopwright.ir.expr import Access, Call, Expr, names_in
from loopwright.ir.statement import Statement
from loopwright.lower.assignments import improved, named
from loopwright.lower.bands import band, map_bands, map_iteration, runs, straight_line
from loopwright.lower.checks import has_checks
from loopwright.lower.job import Lowering


def hold_cells(code: Code, job: Lowering) -> Code:
    def held(loop: For) -> Code:
        # A statement that takes part in a reduction has no cell of its own.
        if any(each.marks.reductions or each.marks.parts is not None for each in band(loop)):
            return (loop,)
        loop = map_iteration(loop, lambda body: map_bands(body, held))
        if loop.marks.merged:
            return (loop,)
        return _with_sums_held(loop, job) or _with_cells_held(loop, job)

    return map_bands(code, held)


def _with_sums_held(loop: For, job: Lowering) -> Code | None:
    """One that other reads may meet is still stored in every iteration."""
    body = straight_line(loop.body)
    if loop.marks.concurrent or loop.marks.private or not all(map(_is_plain, body)):
        return None
    reads = {each.access for s in body for each in s.references if not each.writes}
    sure = {each.access for s in body for each in s.references if each.is_sure_read}
    variables, before, watched = dict[Expr, Access](), list[Item](), set[str]()
    for array in dict.fromkeys(each.target.array for each in body):
        cells = list(dict.fromkeys(s.target for s in body if s.target.array == array))
        others = [each for each in reads if each.array == array and each not in cells]
        if not all(_are_apart(*pair) for pair in product(others, cells)):
            watched.add(array)
        if (
            (others or (job.destination.embedded and cells[0].indices))
            and all(cell in sure and _is_fixed(cell, loop) for cell in cells)
            and all(_are_apart(*pair) for pair in combinations(cells, 2))
        ):
            for cell in cells:
                declared, variables[cell] = named(f"{array}_held", cell, job)
                before += declared
    if not variables:
        return None
    changed, after = list[Item](), dict[Access, Item]()
    for each in body:
        changed.append(each.rewritten(lambda part: variables.get(part, part)))
        if each.target in variables and each.target.array in watched:
            changed.append(replace(each, value=variables[each.target]))
        elif each.target in variables:
            after[each.target] = replace(each, value=variables[each.target])
    return only_if(runs(loop), (*before, replace(loop, body=tuple(changed)), *after.values()))


def _is_sure(statement: Statement) -> bool:
    return statement.guard is None and not has_checks(statement.target, statement.value)


def _is_plain(statement: Statement) -> bool:
    return _is_sure(statement) and not statement.if_changed


def _with_cells_held(loop: For, job: Lowering) -> Code:
    body = straight_line(loop.body)
    if not body or loop.marks.private or not all(map(_is_sure, body)):
        return (loop,)
    if not (held := _only_read(loop, body) if loop.marks.concurrent else _running(loop, body, job)):
        return (loop,)
    before, after, variables = list[Item](), list[Item](), dict[Expr, Access]()
    for cell, op in held.items():
        declared, variables[cell] = named(f"{cell.array}_held", cell, job)
        before += declared
        after += [improved(cell, op, variables[cell])] if op else []
    changed = tuple(each.rewritten(lambda part: variables.get(part, part)) for each in body)
    return only_if(runs(loop), (*before, replace(loop, body=changed), *after))


def _only_read(loop: For, body: list[Statement]) -> Mapping[Access, None]:
    """No iteration of a concurrent loop writes a cell that another one reads."""
    if len(body) != 1 or _is_fixed(target := body[0].target, loop):
        return {}
    sure = (each.access for each in body[0].references if each.is_sure_read)
    return {cell: None for cell in sure if cell.array == target.array and _is_fixed(cell, loop)}


def _running(loop: For, body: list[Statement], job: Lowering) -> Mapping[Access, str]:
    """Each target with its operator, if all the stores are conditional, and the loop reaches their
    arrays in no other way."""
    if not all(each.if_changed and job.is_argument(each.target.array) for each in body):
        return {}
    updates = {(s.target, s.value.op): None for s in body if isinstance(s.value, Call)}
    cells = dict(updates.keys())
    arrays = {cell.array for cell in cells}
    uses = (each.access for s in body for each in s.references if each.access.array in arrays)
    is_alone = len(cells) == len(updates) and all(each in cells for each in uses)
    if not is_alone or not all(_is_fixed(cell, loop) for cell in cells):
        return {}
    return cells if all(_are_apart(*pair) for pair in combinations(cells, 2)) else {}


def _is_fixed(cell: Access, loop: For) -> bool:
    return not cell.lookups and loop.iterator not in names_in(cell)


def _are_apart(first: Access, second: Access) -> bool:
    gaps = (a - b for a, b in zip(first.indices, second.indices, strict=False))
    return first.array != second.array or any(gap.is_constant and gap.constant for gap in gaps)
