"""The distances between the instances of a nest that depend on one another."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from loopwright.auto.dependence_graph import shared_uses
from loopwright.auto.nest import Nest, Work
from loopwright.auto.rules.tiling import Cell
from loopwright.ir.tree import Address
from loopwright.poly.distances import distances
from loopwright.verify.speculation import is_static


@dataclass(frozen=True)
class Edge:
    """Between two leaves, by number: the least distance in each coordinate, and the greatest in
    the first coordinate of space."""

    source: int
    sink: int
    least: tuple[int, ...]
    most: int

    @property
    def mirrored(self) -> "Edge":
        """As it would be if the first coordinate of space ran the other way."""
        time, least, *others = self.least
        return Edge(self.source, self.sink, (time, -self.most, *others), -least)


def coordinates(nest: Nest) -> list[Cell] | None:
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


def edges_of(nest: Nest, places: Sequence[Cell]) -> list[Edge] | None:
    """None unless every distance in space is bounded on both sides."""
    edges = []
    for use in shared_uses(nest, expanding=False):
        ends, start = (use.source, use.sink), nest.depth
        homes = [_home(nest.works[end], use.array) for end in ends]
        if temporary := None not in homes:
            if homes[0] != homes[1]:
                continue
            start = len(homes[0] or ())
        measured = tuple(zip(places[ends[0]], places[ends[1]], strict=True))
        for _, gaps in distances(*use.usages, use.order, start, measured):
            lows = tuple(low for low, _ in gaps if low is not None)
            highs = [high for _, high in gaps[1:] if high is not None]
            if len(lows) < len(gaps) or len(highs) < len(gaps) - 1:
                return None
            edges.append(Edge(*ends, lows, highs[0]))
            if temporary:
                # Its uses must share a tile, since it is not going to be expanded.
                edges.append(Edge(ends[1], ends[0], (0,) * len(gaps), 0))
    return edges


def lag_for(gaps: Iterable[Sequence[int]], *, strictly: bool = True) -> int:
    """How many columns a row must run behind the one before, given the distances in both. If
    `strictly`, the cells of one step are independent."""
    needs = (-((columns - strictly) // rows) for rows, columns in gaps if rows > 0)
    return max([int(strictly), *needs])


def is_plain(nest: Nest) -> bool:
    return all(is_static(work.statement) for work in nest.works)


def tables(nest: Nest) -> int:
    return len({access.array for access in nest.accesses if len(access.indices) > 1})
