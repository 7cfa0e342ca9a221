"""Prefetches inside a copy that takes a short run from each of many rows, as a panel's does.

The processor's own prefetcher follows rows, and each run is over before it has started.
"""

from dataclasses import replace

from loopwright.ir.affine import TRUE, var
from loopwright.ir.code import Code, For, If, Item, Prefetch, map_bodies, only_if
from loopwright.ir.expr import Access, Holds, names_in
from loopwright.ir.statement import Statement
from loopwright.lower.bands import map_items
from loopwright.lower.job import CACHE_LINE, Lowering
from loopwright.lower.work import most_trips

_ROWS_AHEAD, _FEWEST_ROWS = 8, 64
_LONGEST_RUN = 512


def prefetch_rows_ahead(code: Code, job: Lowering) -> Code:
    def fetching(item: Item) -> Code:
        if not isinstance(item, For) or item.step != 1 or item.marks.concurrent:
            return (item,)
        if item.marks.is_grouping or (most_trips(item) or 0) < _FEWEST_ROWS:
            return (item,)
        return (replace(item, body=_in_runs(item.body, item, job)),)

    # They would add to each C file's length, for a gain that only thin products see.
    return map_items(code, fetching) if job.destination.hosted else code


def _in_runs(code: Code, rows: For, job: Lowering) -> Code:
    """With prefetches before the one innermost loop, if the way to it is the same in each row."""
    match code:
        case [For(body=[Statement() as copy]) as run] if _is_steady(run, rows):
            return *_fetches(copy, run, rows, job), run
        case [For() as loop] if _is_steady(loop, rows) and not loop.marks.concurrent:
            return (replace(loop, body=_in_runs(loop.body, rows, job)),)
        case [If(Holds(test)) as branch] if rows.iterator not in test.names:
            return (map_bodies(branch, lambda body: _in_runs(body, rows, job)),)
    return code


def _is_steady(loop: For, rows: For) -> bool:
    is_plain = loop.step == 1 and not loop.marks.is_grouping and most_trips(loop) is not None
    return is_plain and rows.iterator not in loop.start.names | loop.last.names


def _fetches(copy: Statement, run: For, rows: For, job: Lowering) -> Code:
    if copy.guard is not None or copy.update is not None or job.is_argument(copy.target.array):
        return ()
    length, fetches = most_trips(run) or 0, list[Item]()
    for each in copy.references[:-1]:
        cell, step = each.access, max(CACHE_LINE // each.access.dtype.bytes, 1)
        if (
            each.exact
            and (each.when, cell.check) == (TRUE, TRUE)
            and _is_short_run(cell, run, rows)
        ):
            for offset in (*range(0, length, step), length - 1):
                at = {
                    rows.iterator: var(rows.iterator) + _ROWS_AHEAD,
                    run.iterator: run.start + offset,
                }
                fetches.append(
                    Prefetch(replace(cell, indices=tuple(e.substitute(at) for e in cell.indices)))
                )
    is_read = (var(rows.iterator) + _ROWS_AHEAD <= rows.last) & (run.start + length - 1 <= run.last)
    return only_if(is_read, tuple(fetches)) if fetches else ()


def _is_short_run(cell: Access, run: For, rows: For) -> bool:
    if len(cell.indices) < 2 or run.iterator in names_in(replace(cell, indices=cell.indices[:-1])):
        return False
    *leading, last = cell.indices
    goes_down = any(rows.iterator in each.names for each in leading)
    size = (most_trips(run) or 0) * cell.dtype.bytes
    return goes_down and last.coefficient(run.iterator) == 1 and CACHE_LINE <= size <= _LONGEST_RUN
