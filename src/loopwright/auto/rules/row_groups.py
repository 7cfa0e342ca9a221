"""Products of a matrix and a vector, whose speed is that of memory."""

from dataclasses import replace
from itertools import groupby

from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.costs import calls_library
from loopwright.auto.nest import Nest, Work, far_rows, stride
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.threads import is_uneven, share_out
from loopwright.ir.tree import Address, Loop
from loopwright.verify.speculation import is_static

# A second pass over so many long rows still finds them in the cache.
_ROWS = 4
_MOST_STATEMENTS = 4
# A loop over no more rows than this is a group as it stands.
_LARGEST_GROUP = 8


class RowGroups(BuiltinRule):
    """Runs the SIMD loops along a few rows as one. A core reads several streams from memory much
    faster than one, and loads each part of the vector once for all of them."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        if nest.height != 2 or nest.is_short or not _is_matrix_vector(nest):
            return False
        # In a tile, a triangle's diagonal has been cut off.
        if not nest.is_concurrent or nest.contention or (is_uneven(nest) and not setting.tiled):
            return False
        if nest.sharing.reductions and setting.threaded:
            return False
        address, rows = nest.address, nest.trips
        if rows is None or rows > _LARGEST_GROUP:
            planner.schedule.split(planner.name(address), rows := _ROWS)
            address = (*address, 0)
        name = planner.name(address)
        with planner.successors(address) as copies:
            planner.schedule.isolate(name, [name])
        *rest, whole = copies
        for each in rest:
            planner.visit_inside(each, replace(setting, threaded=True))
        _jam(planner, whole)
        planner.note(nest, f"takes {rows} rows at a time through its SIMD loops")
        if not setting.threaded and address != nest.address:
            planner.note(nest, "has threads")
            share_out(planner, nest.address)
        return True


def _is_matrix_vector(nest: Nest) -> bool:
    """Whether its loops all go along rows, and sum them against a vector."""
    heavy = [work for work in nest.works if len(work.loops) > 1]
    if len(heavy) > _MOST_STATEMENTS or not any(_sums_with_vector(work, nest) for work in heavy):
        return False
    # A lone sum of rows is better cut into strips of columns, which need no copy for each thread.
    if len(nest.works) == 1 and stride(heavy[0].placed.target, nest) == "none":
        return False
    if not all(is_static(work.statement) for work in heavy):
        return False
    return all(map(_is_simd_row, nest.children)) and not any(e.shape for e in nest.sharing.private)


def _is_simd_row(row: Nest) -> bool:
    is_plain = not (row.children or row.trips or far_rows(row, row) or calls_library(row))
    return is_plain and row.is_concurrent


def _sums_with_vector(work: Work, nest: Nest) -> bool:
    row = work.loops[-1]
    is_shared = (stride(e, row) == "unit" and stride(e, nest) == "none" for e in work.accesses)
    is_sum = any(stride(work.placed.target, loop) == "none" for loop in (nest, row))
    return is_sum and work.statement.update is not None and any(is_shared)


def _jam(planner: Planner, address: Address) -> None:
    """Move the loop over a group's rows inside each of its loops, and write it out there."""
    schedule, body = planner.schedule, planner.nest(address).loop.body
    runs = groupby(range(len(body)), lambda n: n if isinstance(body[n], Loop) else None)
    groups = [[planner.name((*address, number)) for number in run] for _, run in runs]
    with planner.successors(address) as pieces:
        if len(groups) > 1:
            schedule.distribute(planner.name(address), groups)
    for piece in filter(planner.is_loop, pieces):
        if (row := planner.nest(piece).only_child) is not None:
            schedule.reorder(planner.name(row.address), planner.name(piece))
            schedule.vectorize(planner.name(piece))
            schedule.unroll(planner.name((*piece, 0)))
