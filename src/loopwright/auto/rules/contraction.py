"""Matrix products and their relatives: cache tiles, then a register tile."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from loopwright.auto import calls
from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.config import crowding, multiple
from loopwright.auto.nest import MANY_STATEMENTS, Nest
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.accumulations import Contraction, contraction, contractions
from loopwright.auto.rules.register_tile import RegisterTile, block_side, feeds_itself
from loopwright.auto.rules.tiling import (
    Cell,
    Owner,
    cells_of,
    cells_with_sums,
    cut_bulk,
    is_recurrent,
    positions,
    separated,
)
from loopwright.auto.threads import share_out
from loopwright.ir.affine import var
from loopwright.ir.tree import Address

# Each tile packs its columns anew, and needs rows enough to pay for that.
_ROWS, _FEWEST_ROWS = 384, 96
_FEWEST_ROWS_AND_COLUMNS = 14

# Ways to order the tiles (a, b), each with its inverse: by rows, by columns, and by wavefronts.
_Order = tuple[Callable[..., Cell], Callable[..., Cell]]
_BY_ROWS: _Order = (lambda a, b: (a, b), lambda x, y: (x, y))
_BY_COLUMNS: _Order = (lambda a, b: (b, a), lambda x, y: (y, x))
_BY_WAVES: _Order = (lambda a, b: (a + b, b), lambda x, y: (x - y, y))
# With the blocks of their sums. A last block takes longest, so the late ones are handed out first.
_BY_DEEP_WAVES: _Order = (lambda a, b, c: (a + b + c, -c, b), lambda x, y, z: (x + y - z, z, -y))


@dataclass(frozen=True)
class _Tiling:
    cells: dict[str, Cell]
    sizes: tuple[int, ...]
    signs: tuple[int, ...]
    order: _Order = _BY_ROWS

    @property
    def positions(self) -> calls.Positions:
        def place(cell: Cell) -> Cell:
            axes = zip(cell, self.sizes, self.signs, strict=True)
            return self.order[0](*(at // size * sign for at, size, sign in axes))

        return positions(self.cells, place)

    def starts(self, loops: Sequence[str]) -> Cell:
        """The first cell of the tile that the loops of these names are at."""
        axes = zip(self.order[1](*map(var, loops)), self.sizes, self.signs, strict=True)
        return tuple(at * sign * size for at, size, sign in axes)[:2]

    def previewed(self, planner: Planner, nest: Nest) -> list[Nest]:
        """The loops over tiles, or none if they would break a dependence."""
        after = planner.preview(calls.wrap(planner.name(nest.address), self.positions))
        return [] if after is None else Nest(after, nest.fp, nest.address).chain[: len(self.sizes)]


class Contractions(BuiltinRule):
    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        if len(nest.works) > MANY_STATEMENTS:
            return False
        found = [each for each in contractions(nest) if nest not in each.batch]
        if not found or nest.trips == 1:
            return False
        if setting.tiled and len(nest.works) == 1:
            if feeds_itself(nest):
                return False
            RegisterTile.of(planner, found[0], narrow=setting.recurrent).build(nest, setting)
            return True
        if len(found) == 1 and found[0].batch and _batch_outwards(planner, nest, found[0], setting):
            return True
        if not setting.tiled and _tile(planner, nest, found, setting):
            return True
        return _distribute(planner, nest, setting)


class SmallProducts(BuiltinRule):
    """Keeps the plain loops for a batch of products that would not fill one register tile."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        if setting.threaded or setting.sized or len(nest.works) > MANY_STATEMENTS:
            return False
        found = [each for each in contractions(nest) if nest in each.batch]
        if not found or not nest.is_independent:
            return False
        work, axes = found[0].work, (found[0].rows, found[0].columns)
        rows, columns = (work.span(axis.value(work.leaf)) for axis in axes)
        if rows is None or columns is None or rows.is_constant or columns.is_constant:
            return False
        with planner.successors(nest.address) as copies:
            small = calls.Inequality(rows + columns, "<", _FEWEST_ROWS_AND_COLUMNS)
            planner.take(calls.specialize(planner.name(nest.address), small))
        if len(copies) == 1:
            return False
        planner.visit(copies[0], replace(setting, sized=True))
        share_out(planner, nest.address)
        return True


def _tile_rows(planner: Planner) -> float:
    return planner.scaled("rows", max(_ROWS / math.sqrt(crowding(planner.target)), _FEWEST_ROWS))


def _batch_outwards(planner: Planner, nest: Nest, found: Contraction, setting: Setting) -> bool:
    loops = sorted(
        found.work.loops[: found.batch[-1].depth - nest.depth + 1],
        key=lambda n: n not in found.batch,
    )
    names = [planner.name(loop.address) for loop in loops]
    if planner.preview(calls.reorder(*names)) is None:
        return False
    with planner.successors(nest.address) as pieces:
        planner.schedule.reorder(*names)
    for piece in pieces:
        planner.visit(piece, setting)
    return True


def _distribute(planner: Planner, nest: Nest, setting: Setting) -> bool:
    address = nest.address
    # Temporaries get a copy for each iteration, so a long loop is first cut into strips.
    stripped = nest.trips is None and nest.is_independent and bool(nest.sharing.private)
    if stripped:
        planner.schedule.split(planner.name(address), multiple(_tile_rows(planner) / 2, 48))
    inner = (*address, 0) if stripped else address
    pieces = separated(planner, inner, lambda work: contraction(work) is not None)
    if not (setting.tiled or any(_is_freed(planner, piece) for piece in pieces)):
        return False
    for piece in pieces:
        planner.visit(piece, replace(setting, threaded=setting.threaded or stripped))
    if pieces and stripped and not setting.threaded:
        share_out(planner, address, uneven=True)
    return bool(pieces)


def _is_freed(planner: Planner, piece: Address) -> bool:
    """Whether it is a product and nothing else. Without one, distributing only costs memory."""
    if not planner.is_loop(piece):
        return False
    nest = planner.nest(piece)
    return len(nest.works) == 1 and bool(contractions(nest))


def _is_parallel(tiles: Nest, nest: Nest) -> bool:
    """Whether a previewed loop will be, once the step has expanded the nest's own scalars."""
    races = (race.array for race in tiles.sharing.races)
    own = all(not nest.program.array[array].shape and nest.owns(array) for array in races)
    return own and not tiles.sharing.reductions


def _tile(planner: Planner, nest: Nest, found: Sequence[Contraction], setting: Setting) -> bool:
    owners = [Owner(each.of, (each.rows, each.columns)) for each in found]
    if (cells := cells_of(nest, owners)) is None:
        return False
    recurrent = is_recurrent(nest, owners)
    # A temporary that one product makes for the next is no recurrence: the two are distributed.
    if any(
        nest.owns(access.array)
        for owner in owners
        for access in owner.of.operands
        if access.indices
    ):
        return False
    tile = RegisterTile.of(planner, found[0], narrow=recurrent)
    if recurrent:
        wanted = planner.scaled("block", block_side(planner.target))
        side = multiple(wanted, math.lcm(tile.rows, tile.columns))
        sizes = side, side
    else:
        sizes = multiple(_tile_rows(planner), tile.rows), tile.panel_columns
    forwards = found[0].rows.direction, found[0].columns.direction
    with_sums = (found[0].of.sums[0].sign,) * 2
    tilings = (_Tiling(cells, sizes, signs) for signs in dict.fromkeys((forwards, with_sums)))
    if (tiling := next((each for each in tilings if each.previewed(planner, nest)), None)) is None:
        return False
    first, count = 0, 0
    for order in () if setting.threaded else (_BY_ROWS, _BY_COLUMNS, _BY_WAVES):
        if not (loops := replace(tiling, order=order).previewed(planner, nest)):
            continue
        outer, inner = (_is_parallel(loop, nest) for loop in loops)
        if outer or (inner and order is _BY_WAVES):
            tiling, first, count = replace(tiling, order=order), int(not outer), outer + inner
            break
    if first and (deep := _deepened(planner, nest, tiling, multiple(tile.depth, sizes[0]))):
        tiling, count = deep, 2
    blocks = planner.wrap(nest.address, tiling.positions)
    if recurrent:
        cut_bulk(planner, owners, nest, len(blocks), tiling.starts(blocks), sizes[0])
    shape = " x ".join(map(str, tiling.sizes))
    planner.note(nest, f"has {shape} cache tiles{', run in waves' * first}")
    inside = Setting(threaded=True, tiled=True, recurrent=recurrent)
    planner.visit_inside(nest.address + (0,) * (len(blocks) - 1), inside)
    if count:
        share_out(planner, nest.address + (0,) * first, count, uneven=True)
    return True


def _deepened(planner: Planner, nest: Nest, waves: _Tiling, depth: int) -> _Tiling | None:
    """For many cores: each block of a tile's sums runs as soon as its operands are ready."""
    if crowding(planner.target) == 1 or (cells := cells_with_sums(nest, waves.cells)) is None:
        return None
    deep = _Tiling(cells, (*waves.sizes, depth), (*waves.signs, 1), _BY_DEEP_WAVES)
    if not planner.has_simple_bounds(nest.address, deep.positions):
        return None
    return deep if all(each.is_independent for each in deep.previewed(planner, nest)[1:]) else None
