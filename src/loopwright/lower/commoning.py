"""Rows of a recurrence that run side by side pass their cells on in variables.

    for j in range(1, m):                         left = d[i, 0]
        d[i, j] = f(d[i, j - 1])            ->    for j in range(1, m):
        d[i + 1, j - 1] = g(d[i, j - 1])              d[i, j] = new = f(left)
                                                      d[i + 1, j - 1] = g(left)
                                                      left = new

A compiler does so along one row. It cannot tell that two rows of unknown length never meet, so with
several, or down a column, each cell would wait for a store and a load. What level rows read of
other arrays is loaded once.
"""

from dataclasses import replace

from loopwright.ir.affine import TRUE, var
from loopwright.ir.code import Assign, Code, For, Item, only_if
from loopwright.ir.expr import Access, Const, Expr, arrays_read, names_in, rewrite, substitute, walk
from loopwright.ir.statement import Statement
from loopwright.lower.assignments import named
from loopwright.lower.bands import map_bands, map_iteration, runs, straight_line
from loopwright.lower.job import Lowering

# More chains than this hide the wait for memory themselves, and would crowd the registers.
_FEW_ROWS = 4


def pass_cells_on(code: Code, job: Lowering) -> Code:
    def changed(loop: For) -> Code:
        # A statement that takes part in a reduction has no cell of its own.
        if loop.marks.reductions:
            return (loop,)
        body = straight_line(loop.body)
        if not body or loop.marks.concurrent or not all(map(_is_plain, body)):
            return (map_iteration(loop, lambda inside: map_bands(inside, changed)),)
        stored = dict.fromkeys(each.target.array for each in body)
        tables = {name for name in stored if _is_table(name, body, loop)}
        return _passed_on(loop, body, tables, job) if tables else (loop,)

    return map_bands(code, changed)


def _is_plain(statement: Statement) -> bool:
    accesses = (each.access for each in statement.references)
    return statement.guard is None and all(each.check == TRUE for each in accesses)


def _is_table(array: str, body: list[Statement], loop: For) -> bool:
    """Whether its rows are a few, feed one another or are crossed by the loop, and all its cells
    lie at fixed distances."""
    stores = [each for each in body if each.target.array == array]
    rows = {each.target.indices[:-1] for each in stores}
    feeds = any(
        each.access.array == array and each.access.indices[:-1] in rows - {s.target.indices[:-1]}
        for s in stores
        for each in s.references
    )
    uses = [each for s in body for each in s.references if each.access.array == array]
    first = uses[0].access.indices
    is_crossed = any(loop.iterator in index.names for row in rows for index in row)
    return (feeds or is_crossed or 1 < len(rows) <= _FEW_ROWS) and all(
        each.exact
        and each.when == TRUE
        and all((a - b).is_constant for a, b in zip(each.access.indices, first, strict=True))
        for each in uses
    )


def _are_level(body: list[Statement], tables: set[str]) -> bool:
    """Skewed rows share no column, and are too many to keep anything more in registers."""
    return len({each.target.indices[-1:] for each in body if each.target.array in tables}) == 1


def _steady(body: list[Statement]) -> set[Access]:
    """The cells that each iteration reads, and none writes."""
    written = {each.target.array for each in body}
    reads = (each for s in body for each in s.references if each.is_sure_read)
    cells = (each.access for each in reads if each.access.indices)
    return {each for each in cells if written.isdisjoint(arrays_read(each))}


def _passed_on(loop: For, body: list[Statement], tables: set[str], job: Lowering) -> Code:
    def later(cell: Expr) -> Expr:
        return substitute(cell, {loop.iterator: var(loop.iterator) + loop.step})

    touched = {part for each in body for part in (each.target, *walk(each.value))}
    steady = _steady(body) if _are_level(body, tables) else set()
    before, inside = list[Item](), list[Item]()
    # What each cell holds so far, and the variables that come from the iteration before.
    held, carried = dict[Expr, Access](), dict[Expr, Access]()

    def read(part: Expr) -> Expr:
        if not isinstance(part, Access) or (part.array not in tables and part not in steady):
            return part
        if part not in held and part in steady:
            declared, held[part] = named(f"{part.array}_cell", part, job)
            (inside if loop.iterator in names_in(part) else before).extend(declared)
        elif part not in held:
            value: Expr = part
            if later(part) in touched:
                first = substitute(part, {loop.iterator: loop.start})
                declared, value = named(f"{part.array}_passed", first, job)
                carried[part] = value
                before.extend(declared)
            declared, held[part] = named(f"{part.array}_cell", value, job)
            inside.extend(declared)
        return held[part]

    for each in body:
        value = rewrite(each.value, read)
        if each.target.array in tables:
            declared, new = named(f"{each.target.array}_cell", Const(0, value.dtype), job)
            inside += *declared, Assign(new, value, each.place, wraps=each.update is not None)
            value = held[each.target] = new
        inside.append(replace(each, value=value))
    if not carried:
        return (loop,)
    inside += (Assign(variable, held[later(cell)]) for cell, variable in carried.items())
    return only_if(runs(loop), (*before, replace(loop, body=tuple(inside))))
