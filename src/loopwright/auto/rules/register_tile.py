"""The inside of a contraction's cache tile: packed operands, and sums held in vector registers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from loopwright.auto import calls
from loopwright.auto.config import crowding, lanes, multiple
from loopwright.auto.nest import Nest, stride
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.accumulations import Contraction, parts, varies
from loopwright.ir.errors import ScheduleError
from loopwright.ir.expr import Access, Expr, walk
from loopwright.ir.target import Target
from loopwright.ir.tree import Address, Body, loops, loops_along, names_of, placed_leaves
from loopwright.poly.distances import overlap
from loopwright.poly.order import relative_order
from loopwright.poly.usage import Usage, access_relation
from loopwright.verify.speculation import is_speculatable

# Long enough that loading and storing the sums is a small part of the work.
_DEPTH_BYTES = 2048
# Each panel packs the rows anew, so a narrower one loses more than a crowded L2 does.
_PANEL_BYTES = 400 * 1024
# Where sums nest, only the outermost is cut, and the inner ones make up its length.
_NESTED_DEPTH = 16
_NARROW_COLUMNS = 32
# In a smaller tile, packing costs as much as the product.
_BLOCK, _SMALLEST_BLOCK = 96, 64


def block_side(target: Target) -> int:
    """Of a cache tile whose operands are the results of others. Small ones make wider waves."""
    return _BLOCK if crowding(target) == 1 else _SMALLEST_BLOCK


@dataclass(frozen=True)
class _Operand:
    """A part of the statement as the source has it, and in terms of positions."""

    source: Expr
    placed: Expr


@dataclass(frozen=True)
class RegisterTile:
    planner: Planner
    found: Contraction
    rows: int
    columns: int
    depth: int
    panel_columns: int

    @staticmethod
    def of(planner: Planner, found: Contraction, *, narrow: bool) -> RegisterTile:
        """The largest tile whose sums fit in the registers, beside a vector of each operand."""
        target, dtype = planner.target, found.work.statement.target.dtype
        width = lanes(target, dtype)
        vectors = max(target.vector_registers // 8, 1)
        if narrow:
            vectors = max(min(vectors, _NARROW_COLUMNS // width), 1)
        panels = sum(varies(each.placed, found.columns) for each in _operands(found))
        free = (target.vector_registers - 2 - panels * vectors) // vectors
        # A cache tile that is narrow is square, and holds whole register tiles.
        side = max(block_side(target), vectors * width) if narrow else math.inf
        fits = (n for n in (2, 3, 4, 6, 8) if n <= free and math.lcm(n, vectors * width) <= side)
        rows = max(fits, default=1)
        depth = multiple(planner.scaled("depth", _DEPTH_BYTES / dtype.bytes), 8)
        # The packed columns stay in L2, while the rows stream past them.
        room = min(max(target.l2_bytes * 0.4, _PANEL_BYTES), target.l2_bytes * 0.8)
        fitting = room / (depth * dtype.bytes * max(panels, 1))
        panel_columns = multiple(planner.scaled("columns", fitting), vectors * width)
        if len(found.of.sums) > 1:
            depth = max(depth // _NESTED_DEPTH, 1)
        return RegisterTile(planner, found, rows, vectors * width, depth, panel_columns)

    def build(self, nest: Nest, setting: Setting) -> None:
        planner, schedule, found = self.planner, self.planner.schedule, self.found
        first, *other_sums = (planner.name(loop.address) for loop in found.of.sums)
        names = first, planner.name(found.rows.address), planner.name(found.columns.address)
        (_, by_rows, by_columns), (along, row, column) = schedule.tile(
            names, (self.depth, self.rows, self.columns)
        )
        schedule.reorder(along, *other_sums, row, column)
        sums = list(zip(found.of.sums, (along, *other_sums), strict=True))
        for operand in _operands(found):
            used = [name for loop, name in sums if varies(operand.placed, loop)]
            if varies(operand.placed, found.columns):
                node, axes = by_rows, [by_columns, *used, column]
            elif varies(operand.placed, found.rows):
                node, axes = by_columns, [row, *used]
            else:
                node, axes = by_rows, used
            planner.take(calls.pack(node, operand.source, axes))
        uncached = names_of(planner.program.body)
        schedule.cache(along, found.work.statement.target.array)
        transfers = _new_nests(planner.program.body, uncached)
        try:
            schedule.pad(along, [row, column])
        except ScheduleError:
            schedule.isolate(along, [row, column])
        schedule.vectorize(column)
        self._finish_copies(nest.address, transfers, column)
        planner.unroll_last(row)
        planner.note(
            nest, f"has a {self.rows} x {self.columns} register tile, with packed operands"
        )

    def _finish_copies(self, address: Address, transfers: list[list[str]], column: str) -> None:
        """Vectorise the loops that pack and cache, and give whole tiles constant bounds."""
        planner = self.planner
        inside = [at for at, _ in loops(planner.nest(address).loop.body, address)]
        for nest in map(planner.nest, reversed(inside)):
            if nest.children or nest.loop.name == column:
                continue
            name, outer = planner.name(nest.address), nest.at(nest.address[:-1])
            if is_contiguous(nest):
                planner.schedule.vectorize(name)
            elif _fills_rows_of_panel(outer, nest):
                planner.schedule.reorder(name, planner.name(outer.address))
        for names in transfers:
            planner.schedule.isolate(names[0], names)


def _new_nests(body: Body, known: frozenset[str]) -> list[list[str]]:
    """For each statement that is not `known`, the names of the new loops around it."""
    new = (at for at, leaf in placed_leaves(body) if leaf.statement not in known)
    around = (tuple(e.name for e in loops_along(body, at) if e.name not in known) for at in new)
    return [list(names) for names in dict.fromkeys(around) if names]


def _fills_rows_of_panel(outer: Nest, inner: Nest) -> bool:
    """Whether a copy that transposes has its short side outside. With that side innermost, the
    lines that it has begun to read and to write all stay in L1."""
    is_shorter = (outer.trips or math.inf) < (inner.trips or math.inf)
    along = all(stride(work.placed.target, outer) == "unit" for work in inner.works)
    return outer.only_child is not None and is_shorter and along


def is_contiguous(nest: Nest) -> bool:
    return all(stride(access, nest) != "far" for work in nest.works for access in work.accesses)


def _operands(found: Contraction) -> list[_Operand]:
    """The largest parts of the statement that stay the same along the rows or the columns."""
    work = found.work
    statement, program = work.statement, work.nest.program

    def search(source: Expr, placed: Expr) -> Iterator[_Operand]:
        reads = [part for part in walk(placed) if isinstance(part, Access) and part.indices]
        if not reads or source == statement.target:
            return
        one_sided = not (varies(placed, found.rows) and varies(placed, found.columns))
        alone = replace(statement, value=source)
        if one_sided and statement.target not in walk(source) and is_speculatable(alone, program):
            yield _Operand(source, placed)
        else:
            for part in parts(source, placed):
                yield from search(*part)

    return list(dict.fromkeys(search(statement.value, work.placed.value)))


def feeds_itself(nest: Nest) -> bool:
    """Whether the nest's one statement reads, as an operand, a cell that it writes."""
    (work,) = nest.works
    statement = work.statement
    *reads, write = statement.references
    operands = tuple(
        access_relation(statement, read)
        for read in reads
        if read.access.array == write.access.array and read.access != write.access
    )
    placed = work.address, work.leaf
    written = Usage((access_relation(statement, write),))
    return bool(operands) and overlap(
        written, Usage(operands), relative_order(placed, placed), nest.depth
    )
