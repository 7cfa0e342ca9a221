"""Products of a matrix and a vector, whose speed is that of memory."""

from dataclasses import replace
from itertools import groupby

from loopwright.auto import calls
from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.costs import calls_library
from loopwright.auto.nest import Nest, Work, far_rows, stride
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.accumulations import accumulation, varies
from loopwright.auto.rules.strips import add_rows_together
from loopwright.auto.threads import is_uneven, share_out
from loopwright.ir.tree import Address, Loop
from loopwright.verify.speculation import is_static

# A second pass over so many long rows still finds them in the cache.
_ROWS = 4
_MOST_STATEMENTS = 4
# A loop over no more rows than this is a group as it stands.
_LARGEST_GROUP = 8
# From here on, clearing and adding up each thread's sum is a small part of the work.
_TALL = 128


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
        jam(planner, whole, has_lanes=True)
        planner.note(nest, f"takes {rows} rows at a time through its SIMD loops")
        if not setting.threaded and address != nest.address:
            planner.note(nest, "has threads")
            share_out(planner, nest.address)
        return True


class SumsOfRows(BuiltinRule):
    """Gives each thread its own sum of whole rows, where there are many. Strips of columns would
    read the matrix in short runs, and a narrow one is a single strip."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        # `opt --prove` cannot follow a sum that is split into buffers.
        if setting.threaded or setting.sized or nest.program.language != "python":
            return False
        if (rows := _summed_rows(nest)) is None:
            return False
        (work,) = nest.works
        if (span := work.span(rows.value(work.leaf))) is None:
            return False
        with planner.successors(nest.address) as copies:
            is_tall = calls.Inequality(span, ">=", _TALL)
            planner.take(calls.specialize(planner.name(nest.address), is_tall))
        if len(copies) == 1:
            return False
        planner.visit(copies[0], replace(setting, sized=True))
        if rows is not nest:
            planner.schedule.reorder(planner.name(rows.address), planner.name(nest.address))
        if not add_rows_together(planner, planner.nest(nest.address)):
            return False
        planner.note(nest, f"has a sum of whole rows for each thread, from {_TALL} rows up")
        share_out(planner, nest.address)
        return True


def _summed_rows(nest: Nest) -> Nest | None:
    """The loop over the rows, if the nest only adds those up, in an order that may change."""
    if len(nest.works) > 1 or len(nest.chain) != 2 or nest.chain[1].children or is_uneven(nest):
        return None
    found = accumulation(nest.works[0])
    if found is None or any(each.trips is not None for each in nest.chain):
        return None
    (rows,), (columns,) = found.sums, found.space
    is_plain = not (far_rows(nest, columns) or calls_library(nest))
    is_free = all(each.isolated and each.shape for each in rows.sharing.reductions)
    has_matrix = any(all(varies(each, loop) for loop in nest.chain) for each in found.operands)
    return rows if is_plain and has_matrix and rows.is_concurrent and is_free else None


def _is_matrix_vector(nest: Nest) -> bool:
    """Whether its loops all go along rows, and sum them against a vector."""
    heavy = [work for work in nest.works if len(work.loops) > 1]
    if len(heavy) > _MOST_STATEMENTS or not any(_sums_with_vector(work, nest) for work in heavy):
        return False
    # A lone sum of few rows is better cut into strips of columns, which need no copies.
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


def jam(planner: Planner, address: Address, *, has_lanes: bool) -> None:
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
            if has_lanes:
                schedule.vectorize(planner.name(piece))
            schedule.unroll(planner.name((*piece, 0)))
