"""Products whose author has made a register tile: sums in a small local array."""

from dataclasses import dataclass
from functools import partial

from loopwright.auto import calls
from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.nest import MANY_STATEMENTS, Nest, Work
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.accumulations import accumulation
from loopwright.auto.threads import outer_loops, share_out
from loopwright.ir.affine import Affine, var
from loopwright.ir.tree import Address
from loopwright.poly.flow import outer_name

_WIDEST_TILE = 64


@dataclass(frozen=True)
class _Side:
    """One dimension of a tile. Its cells lie at `weight * tiles` and on in the operands."""

    tiles: Nest
    weight: int


class HandTiled(BuiltinRule):
    """Rolls the tile up, so that the plain product gets packed operands and a tile to suit the
    machine. One that cannot be rolled up gets threads and nothing else, since tiles of ours would
    cut across it, and take its sums out of registers."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        if len(nest.works) > MANY_STATEMENTS or nest.height < 3 or not (array := _tile_in(nest)):
            return False
        if not nest.is_independent:
            return False
        if planner.attempt(self, None, partial(_retiled, planner, nest, array, setting)):
            return True
        planner.note(nest, "keeps the register tile that it has")
        if not setting.threaded:
            share_out(planner, nest.address, outer_loops(nest))
        return True


def _tile_in(nest: Nest) -> str | None:
    """A local that holds sums, each dimension of which an outer loop steps through too."""
    local = (w for w in nest.works if nest.program.array[w.statement.target.array].role == "local")
    for found in filter(None, (accumulation(w) for w in local if w.statement.target.indices)):
        array = found.work.statement.target.array
        inner = [each for each in found.space if each.depth > found.sums[-1].depth]
        if inner and all(each.trips and each.trips <= _WIDEST_TILE for each in inner):
            sides = (_side(nest, array, n) for n in range(len(found.work.placed.target.indices)))
            if all(sides):
                return array
    return None


def _lane(work: Work, array: str, dimension: int) -> Nest | None:
    """The loop that runs along a dimension of the tile."""
    indices = (each.indices[dimension] for each in work.accesses if each.array == array)
    names = {name for index in indices for name in index.names}
    return next((each for each in reversed(work.loops) if outer_name(each.depth) in names), None)


def _side(nest: Nest, array: str, dimension: int) -> _Side | None:
    for work in nest.works:
        if (lane := _lane(work, array, dimension)) is None:
            continue
        indices = (at for access in work.accesses for at in access.indices)
        for at in (at for at in indices if at.coefficient(outer_name(lane.depth)) == 1):
            for tiles in work.loops[: lane.depth - nest.depth]:
                if (weight := at.coefficient(outer_name(tiles.depth))) > 0 and tiles.owns(array):
                    return _Side(tiles, weight)
    return None


def _retiled(planner: Planner, nest: Nest, array: str, setting: Setting) -> bool:
    if not _rolled_up(planner, nest.address, array):
        return False
    planner.note(nest, f"has the tile in {array} rolled up")
    earlier = len(planner.schedule.log)
    planner.visit(nest.address, setting)
    # Without a register tile of ours, theirs was better.
    return any(call.step == "cache" for call in list(planner.schedule.log)[earlier:])


def _rolled_up(planner: Planner, address: Address, array: str) -> bool:
    """Undo an unroll-and-jam: each cell of the tile gets an iteration of the loops round it."""
    schedule, nest = planner.schedule, planner.nest(address)
    rank = len(planner.program.array[array].shape)
    sides = [side for number in range(rank) if (side := _side(nest, array, number))]
    around = [each for each in nest.chain if each.owns(array)]
    if any(side.tiles not in around for side in sides):
        return False
    for name in sorted(nest.written - {array}):
        if planner.program.array[name].role == "local":
            schedule.inline(name)
    nest, positions = planner.nest(address), dict[str, list[Affine]]()
    for work in nest.works:
        cells = {each.access for each in work.statement.references if each.access.array == array}
        if len(cells) != 1:
            return False
        place = [work.leaf.positions[each.depth] for each in around]
        for side, index in zip(sides, cells.pop().indices, strict=True):
            at = side.tiles.depth - nest.depth
            place[at] = place[at] * side.weight + index
        positions[work.statement.label] = place
    planner.take(calls.wrap(planner.name(address), positions))
    _drop_single_trips(planner, planner.nest(address))
    schedule.contract(array)
    for _ in range(rank):
        schedule.var_squeeze(array, 0)
    return True


def _drop_single_trips(planner: Planner, nest: Nest) -> None:
    """Of each run of directly nested loops, only those with more than one iteration stay."""
    chain = nest.chain
    for child in reversed(chain[-1].children):
        _drop_single_trips(planner, child)
    iterators = [f"at{each.depth}" for each in chain]
    kept = [
        var(at) * each.sign for at, each in zip(iterators, chain, strict=True) if each.trips != 1
    ]
    if 0 < len(kept) < len(chain):
        names = [planner.name(each.address) for each in chain]
        planner.take(calls.permute(names, iterators, kept))
