"""Nests whose dependences have short, constant distances: stencils and dynamic programs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product, takewhile

from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.config import multiple
from loopwright.auto.costs import recurrence_latency
from loopwright.auto.graph import contacts
from loopwright.auto.nest import Nest, Work, stride
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.blocks import Cell
from loopwright.auto.threads import share_out
from loopwright.ir.printer import format_affine
from loopwright.ir.tree import Address
from loopwright.poly.arithmetic import greatest, least
from loopwright.poly.distances import distances

_LARGEST_SKEW = 12
# By the number of space dimensions: time steps in a tile, and its sides in all but the innermost.
_STEPS = {1: 64, 2: 16, 3: 4}
_SIDES = {1: (), 2: (32,), 3: (8, 32)}
_SHORTEST_ROW = 512
# Pairs of statements are analysed, and isl generates the tiles' bounds for each statement.
_MOST_STATEMENTS = 24
_INTERLEAVED_ROWS = 16
# Below this many cycles from one cell to the next, interleaving costs more than it hides.
_LONG_LATENCY = 8


@dataclass(frozen=True)
class _Edge:
    """Between two leaves, by number: the least distance in each coordinate."""

    source: int
    sink: int
    least: tuple[int, ...]


def _coordinates(nest: Nest) -> list[Cell] | None:
    """Each leaf's place in the nest's loops. One on a boundary is placed by what it writes."""
    found = []
    for work in nest.works:
        place = tuple(work.leaf.positions[loop.depth] for loop in work.long_loops)
        # Short loops right inside the first, such as one over colours, are steps in time too.
        for loop in takewhile(lambda each: each.is_short and each.height, work.loops[1:]):
            place = (place[0] * (loop.trips or 1) + work.leaf.positions[loop.depth], *place[1:])
        if len(place) < nest.height:
            indices, missing = work.statement.target.indices, nest.height - 1
            if len(indices) < missing or work.statement.target.lookups:
                return None
            place = (place[0], *indices[-missing:])
        found.append(place)
    return found


def _home(work: Work, array: str) -> Address | None:
    """The innermost loop around the leaf to whose iterations a scalar is private."""
    if work.nest.program.array[array].shape:
        return None
    return next((loop.address for loop in reversed(work.long_loops) if loop.owns(array)), None)


def _edges(nest: Nest, places: Sequence[Cell]) -> list[_Edge] | None:
    """None unless every distance in space is bounded on both sides."""
    edges = []
    for contact in contacts(nest, expanding=False):
        ends, start = (contact.source, contact.sink), nest.depth
        homes = [_home(nest.works[end], contact.array) for end in ends]
        if temporary := None not in homes:
            if homes[0] != homes[1]:
                continue
            start = len(homes[0] or ())
        measured = tuple(zip(places[ends[0]], places[ends[1]], strict=True))
        for _, gaps in distances(*contact.usages, contact.order, start, measured):
            lows = tuple(low for low, _ in gaps if low is not None)
            if len(lows) < len(gaps) or any(high is None for _, high in gaps[1:]):
                return None
            edges.append(_Edge(*ends, lows))
            if temporary:
                # Its uses must share a tile, since it is not going to be expanded.
                edges.append(_Edge(ends[1], ends[0], (0,) * len(gaps)))
    return edges


def _skewed(
    edges: Sequence[_Edge], count: int, axis: int
) -> tuple[tuple[int, ...], list[int]] | None:
    """The least multiples of earlier coordinates, and a shift for each leaf, that when added to
    coordinate `axis` leave no dependence pointing backwards."""
    choices = product(range(_LARGEST_SKEW + 1), *[range(3)] * (axis - 1))
    for factors in sorted(choices, key=sum):
        shifts = [0] * count
        for _ in range(count + 1):
            before = list(shifts)
            for edge in edges:
                gap = edge.least[axis] + sum(
                    f * d for f, d in zip(factors, edge.least, strict=False)
                )
                shifts[edge.sink] = max(shifts[edge.sink], shifts[edge.source] - gap)
            if shifts == before:
                return factors, shifts
    return None


class TimeTiles(BuiltinRule):
    """Skews space by time, tiles both, and runs the tiles in waves."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        if setting.tiled or setting.threaded or nest.height - 1 not in _STEPS or nest.is_short:
            return False
        if len(nest.works) > _MOST_STATEMENTS or nest.is_concurrent:
            return False
        places = _coordinates(nest)
        if places is None or (edges := _edges(nest, places)) is None:
            return False
        sizes = _tile_sizes(planner, nest)
        if (positions := _waves(nest, places, edges, sizes)) is None:
            return False
        address, inside = nest.address, Setting(threaded=True, tiled=True)
        narrow = _narrower_than(nest, places, 2 * sizes[-1]) if nest.height == 2 else None
        if narrow is not None:
            # With less than two tiles across, tiles gain nothing.
            with planner.successors(address) as copies:
                planner.schedule.specialize(planner.name(address), narrow)
            if len(copies) == 1:
                return False
            address = copies[0]
        planner.wrap(address, positions)
        planner.note(nest, f"has skewed {' x '.join(map(str, sizes))} tiles, run in waves")
        planner.visit(address + (0,) * nest.height, inside)
        share_out(planner, (*address, 0), uneven=True)
        if narrow is not None:
            planner.visit(nest.address, inside)
        return True


def _waves(
    nest: Nest, places: Sequence[Cell], edges: Sequence[_Edge], sizes: Sequence[int]
) -> list[tuple[str, str]] | None:
    """The argument of `wrap`: each statement's wave, its place in the wave, and its other tiles."""
    tiles = [[place[0]] for place in places]
    for axis in range(1, nest.height):
        if (found := _skewed(edges, len(places), axis)) is None:
            return None
        for tile, place, shift in zip(tiles, places, found[1], strict=True):
            skew = (at * factor for at, factor in zip(place, found[0], strict=False))
            tile.append(sum(skew, place[axis] + shift))
    by_label: dict[str, str] = {}
    for work, tile in zip(nest.works, tiles, strict=True):
        first, second, *rest = (at // size for at, size in zip(tile, sizes, strict=True))
        text = ", ".join(map(format_affine, (first + second, first, *rest)))
        if by_label.setdefault(work.statement.label, text) != text:
            return None
    return list(by_label.items())


def _narrower_than(nest: Nest, places: Sequence[Cell], width: int) -> str | None:
    """The condition on sizes under which the innermost coordinate spans less than `width`."""
    work, place = max(zip(nest.works, places, strict=True), key=lambda p: len(p[0].long_loops))
    where = work.statement.iterators, nest.program.instances(work.leaf)
    low, high = least(place[-1], *where), greatest(place[-1], *where)
    if low is None or high is None or not (high - low).is_linear or (high - low).is_constant:
        return None
    return f"{format_affine(high - low)} < {width}"


def _tile_sizes(planner: Planner, nest: Nest) -> list[int]:
    """Rows as long as lets one time step of a tile stay in the cache."""
    rank, target = nest.height - 1, planner.target
    steps = multiple(planner.scaled("steps", _STEPS[rank]), 1)
    names = {name for work in nest.works for name in work.statement.arrays}
    arrays = [nest.program.array[name] for name in names]
    cell = sum(array.dtype.bytes for array in arrays if len(array.shape) >= rank) or 8
    room = target.l1_bytes if rank == 1 else target.l2_bytes * 0.75
    row = max(room / cell / math.prod(_SIDES[rank]), _SHORTEST_ROW)
    if all(stride(w.placed.target, nest) != "none" for w in nest.works if w.placed.target.indices):
        # No cell is written again, so there is nothing to keep in the cache, and only waves count.
        row = 2 * _SHORTEST_ROW
    return [steps, *_SIDES[rank], multiple(planner.scaled("sweep", row), 64)]


class Interleaving(BuiltinRule):
    """Runs a few rows of a recurrence side by side, each a little behind the one before."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        inner = nest.only_child
        if inner is None or nest.is_short or inner.is_short or not inner.is_innermost:
            return False
        if nest.is_concurrent or inner.is_concurrent or recurrence_latency(inner) < _LONG_LATENCY:
            return False
        places = _coordinates(nest)
        if places is None or (edges := _edges(nest, places)) is None:
            return False
        lags = (-((edge.least[1] - 1) // edge.least[0]) for edge in edges if edge.least[0] > 0)
        along = planner.name(inner.address)
        _, row = planner.schedule.split(planner.name(nest.address), _INTERLEAVED_ROWS)
        planner.schedule.skew(along, row, max(1, *lags) * inner.sign if edges else 1)
        planner.schedule.reorder(along, row)
        planner.note(nest, f"has {_INTERLEAVED_ROWS} skewed rows interleaved, to hide latency")
        return True
