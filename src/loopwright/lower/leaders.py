"""A search that remembers only the place of its best cell keeps that cell in a variable too.

    for j in range(i + 1, n):         least = a[m]
        if a[j] < a[m]:         ->    for j in range(i + 1, n):
            m = j                         if a[j] < least: m, least = j, a[j]

Otherwise each iteration checks `m`, and its load waits for the comparison before.
"""

from collections import Counter
from dataclasses import replace

from loopwright.ir.affine import Affine, choose, var
from loopwright.ir.code import Code, For, only_if
from loopwright.ir.expr import Access, Call, Const, Index, lookup_name, names_in
from loopwright.ir.statement import Statement
from loopwright.ir.types import bool_
from loopwright.lower.assignments import named
from loopwright.lower.bands import map_all_bands, runs, straight_line
from loopwright.lower.job import Lowering
from loopwright.lower.masks import all_reduced


def hold_leaders(code: Code, job: Lowering) -> Code:
    reducing = all_reduced(code)

    def changed(loop: For) -> Code:
        body = [] if loop.marks.concurrent else straight_line(loop.body)
        stores = Counter(each.target.array for each in body)
        for move in (each for each in body if each.guard and each.name not in reducing):
            is_only = stores[move.target.array] == 1 and not move.target.indices
            if is_only and (cells := _rivals(body[0], move, loop, job)):
                return (loop,) if stores[cells[0].array] else _held(loop, move, *cells, job)
        return (loop,)

    return map_all_bands(code, changed) if job.runs_for_python else code


def _rivals(
    first: Statement, move: Statement, loop: For, job: Lowering
) -> tuple[Access, Access] | None:
    """The cells at the remembered place and at the new one, if an iteration begins with both."""
    sure = [each.access for each in first.references if each.is_sure_read]
    fixed = (each for each in sure if loop.iterator not in names_in(each) | each.check.names)
    for leader in fixed:
        moved = _once_moved(leader, move, job)
        for rival in sure:
            if rival.array == leader.array and rival.indices in moved and not rival.lookups:
                return leader, rival
    return None


def _once_moved(cell: Access, move: Statement, job: Lowering) -> list[tuple[Affine, ...]]:
    """The ways to write its subscripts after the move. Its axis is a whole one of the array, so
    they pass its check if they are in bounds."""
    match cell.lookups, move.value:
        case [Call("lw.from_end", (subscript, Index(length)))], Index(place):
            name, extents = lookup_name(0), job.arrays[cell.array].shape
            axes = [
                each for each in zip(cell.indices, extents, strict=True) if name in each[0].names
            ]
            if subscript == move.target and axes == [(var(name), length)]:
                positions = place, choose(place >= 0, place, place + length)
                return [tuple(e.substitute({name: at}) for e in cell.indices) for at in positions]
    return []


def _held(loop: For, move: Statement, leader: Access, rival: Access, job: Lowering) -> Code:
    declared, best = named(f"{leader.array}_best", Const(0, leader.dtype), job)
    flag, wins = named("wins", Const(False, bool_), job)
    plain, body = replace(move, guard=None, discards=False), [*flag]
    for statement in straight_line(loop.body):
        changed = statement.rewritten(lambda part: best if part == leader else part)
        if statement is move and changed.guard:
            body.append(replace(plain, target=wins, value=changed.guard))
            body += replace(plain, guard=wins), replace(plain, guard=wins, target=best, value=rival)
        else:
            body.append(changed)
    first = replace(plain, target=best, value=leader)
    return only_if(runs(loop), (*declared, first, replace(loop, body=tuple(body))))
