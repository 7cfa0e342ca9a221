"""Nests whose dependences have short, constant distances: stencils and dynamic programs."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product, takewhile

from loopwright.auto import calls
from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.config import crowding, multiple
from loopwright.auto.costs import least_latency, operations, recurrence_latency
from loopwright.auto.dependence_graph import shared_uses
from loopwright.auto.nest import Nest, Work, stride
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.skewed_copies import has_diagonals, run_along_diagonals
from loopwright.auto.rules.strips import full_range
from loopwright.auto.rules.tiling import Cell
from loopwright.auto.threads import share_out
from loopwright.ir.affine import Affine, maximum, minimum, var
from loopwright.ir.tree import Address
from loopwright.poly.distances import distances
from loopwright.verify.speculation import is_static

_LARGEST_SKEW = 12
# By the number of space dimensions: time steps in a tile, and its sides in all but the innermost.
_STEPS = {1: 64, 2: 16, 3: 4}
_SIDES = {1: (), 2: (32,), 3: (8, 32)}
_SHORTEST_ROW = 512
# The rows of a skewed copy. Their diagonals have vectors enough to hide the latency of one.
_BAND = 64
# Pairs of statements are analysed, and isl generates the tiles' bounds for each statement.
_MOST_STATEMENTS = 24
_FEW_ROWS, _MOST_ROWS = 4, 16
# Below this many cycles from one cell to the next, interleaving costs more than it hides.
# The first is for rows that are written out, and the second for a loop over them.
_SHORT_LATENCY, _LONG_LATENCY = 3, 8
# And so does that loop if there are fewer cycles than this for each operation.
_SPARE_SLOTS = 1.2


@dataclass(frozen=True)
class _Edge:
    """Between two leaves, by number: the least distance in each coordinate, and the greatest in
    the first coordinate of space."""

    source: int
    sink: int
    least: tuple[int, ...]
    most: int

    @property
    def mirrored(self) -> "_Edge":
        """As it would be if the first coordinate of space ran the other way."""
        time, least, *others = self.least
        return _Edge(self.source, self.sink, (time, -self.most, *others), -least)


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
            edges.append(_Edge(*ends, lows, highs[0]))
            if temporary:
                # Its uses must share a tile, since it is not going to be expanded.
                edges.append(_Edge(ends[1], ends[0], (0,) * len(gaps), 0))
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
        is_skewed = has_diagonals(nest)
        if (found := _widest_waves(planner, nest, places, edges, is_skewed)) is None:
            return False
        positions, sizes, shared = found
        # With hardly more than one tile across, no wave has two. In one dimension that is a matter
        # of the row's length, and in more, of the number of steps.
        steps = sizes[0] * max(crowding(planner.target), 3) // 2
        axis, fewest = (1, 2 * sizes[1]) if nest.height == 2 else (0, steps)
        if nest.trips is not None and not axis and nest.trips <= fewest:
            return False
        with planner.successors(nest.address) as copies:
            if narrow := _narrower_than(nest, places, axis, fewest):
                planner.take(calls.specialize(planner.name(nest.address), narrow))
        if narrow and len(copies) == 1:
            return False
        address, inside = copies[0], Setting(threaded=True, tiled=True)
        planner.wrap(address, positions)
        planner.note(nest, f"has skewed {' x '.join(map(str, sizes))} tiles, run in waves")
        if is_skewed:
            within = (edge.least[1:] for edge in edges if edge.least[0] == 0)
            run_along_diagonals(planner, address + (0,) * len(sizes), _lag(within))
        else:
            planner.visit(address + (0,) * len(sizes), inside)
        share_out(planner, (*address, 0), shared, uneven=True)
        if narrow and axis:
            planner.visit(nest.address, inside)
        elif narrow:
            planner.visit_inside(nest.address, setting)
        return True


def _skewed_axis(edges: Sequence[_Edge], places: Sequence[Cell], axis: int) -> list[Affine] | None:
    """For each leaf, a coordinate along `axis` in which no dependence points backwards."""
    if (found := _skewed(edges, len(places), axis)) is None:
        return None
    factors, shifts = found
    return [
        sum((at * factor for at, factor in zip(place, factors, strict=False)), place[axis] + shift)
        for place, shift in zip(places, shifts, strict=True)
    ]


def _widest_waves(
    planner: Planner, nest: Nest, places: Sequence[Cell], edges: Sequence[_Edge], whole_rows: bool
) -> tuple[calls.Positions, list[int], int] | None:
    """With the tiles' sizes, and how many loops a wave has. Many cores need two."""
    is_wide = nest.height > 2 and crowding(planner.target) > 1 and not whole_rows
    for shared in (2, 1) if is_wide else (1,):
        sizes = _tile_sizes(planner, nest, shared)
        if whole_rows:
            sizes = [sizes[0], _BAND]
        positions = _waves(nest, places, edges, sizes, shared)
        if positions and (shared == 1 or planner.has_simple_bounds(nest.address, positions)):
            return positions, sizes, shared
    return None


def _waves(
    nest: Nest, places: Sequence[Cell], edges: Sequence[_Edge], sizes: Sequence[int], shared: int
) -> calls.Positions | None:
    """Each statement's wave, the `shared` coordinates of its place in that, and its other tiles."""
    found = (_skewed_axis(edges, places, axis) for axis in range(1, len(sizes)))
    axes = [each for each in found if each is not None]
    if len(axes) < len(sizes) - 1:
        return None
    first = [place[0] for place in places]
    # Diamonds run for many more steps than parallelograms, and all start at once. With more axes
    # they gain nothing, and their bounds are dear.
    if nest.height == 2 and _rewrites_cells(nest):
        mirrored = [(time, -at) for time, at in places]
        back = _skewed_axis([edge.mirrored for edge in edges], mirrored, 1)
        if back is not None and (back[0] + axes[0][0]).terms:
            first, sizes = back, [sizes[1]] * 2
    by_label: dict[str, Cell] = {}
    for work, *tile in zip(nest.works, first, *axes, strict=True):
        blocks = [at // size for at, size in zip(tile, sizes, strict=True)]
        others = (at for axis, at in enumerate(blocks) if axis != 1)
        position = (sum(blocks[: shared + 1], Affine()), *others)
        if by_label.setdefault(work.statement.label, position) != position:
            return None
    return by_label


def _narrower_than(
    nest: Nest, places: Sequence[Cell], axis: int, width: int
) -> calls.Inequality | None:
    """The condition on sizes under which a coordinate spans less than `width`."""
    work, place = max(zip(nest.works, places, strict=True), key=lambda p: len(p[0].long_loops))
    span = work.span(place[axis])
    return None if span is None or span.is_constant else calls.Inequality(span, "<", width)


def _rewrites_cells(nest: Nest) -> bool:
    targets = (work.placed.target for work in nest.works)
    return any(stride(target, nest) == "none" for target in targets if target.indices)


def _is_plain(nest: Nest) -> bool:
    return all(is_static(work.statement) for work in nest.works)


def _tables(nest: Nest) -> int:
    return len({access.array for access in nest.accesses if len(access.indices) > 1})


def _tile_sizes(planner: Planner, nest: Nest, shared: int) -> list[int]:
    """Rows as long as lets one time step of a tile stay in the cache. Where the waves cross
    them, many cores need shorter ones."""
    rank, target = nest.height - 1, planner.target
    steps = multiple(planner.scaled("steps", _STEPS[rank]), 1)
    names = {name for work in nest.works for name in work.statement.arrays}
    arrays = [nest.program.array[name] for name in names]
    cell = sum(array.dtype.bytes for array in arrays if len(array.shape) >= rank) or 8
    room = target.l1_bytes if rank == 1 else target.l2_bytes * 0.75
    if shared == rank:
        room /= math.sqrt(crowding(target))
    row = max(room / cell / math.prod(_SIDES[rank]), _SHORTEST_ROW)
    if not _rewrites_cells(nest):
        # There is nothing to keep in the cache, and waves want short rows. Prefetchers and branch
        # predictors want long ones.
        is_light = _tables(nest) == 1 and _is_plain(nest)
        row = _SHORTEST_ROW if is_light else 2 * _SHORTEST_ROW
    return [steps, *_SIDES[rank], multiple(planner.scaled("sweep", row), 64)]


class Interleaving(BuiltinRule):
    """Runs a few rows of a recurrence side by side, each level with the one before or behind it."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        inner = nest.only_child
        if inner is None or nest.is_short or inner.is_short or not inner.is_innermost:
            return False
        if nest.is_concurrent or inner.is_concurrent:
            return False
        if (rows := _rows_to_interleave(inner)) == 1:
            return False
        places = _coordinates(nest)
        if places is None or (edges := _edges(nest, places)) is None:
            return False
        # The processor staggers a few rows itself, and level ones share what they read of a column.
        lag = _lag((edge.least for edge in edges), strictly=rows > _FEW_ROWS)
        row, column = (var(each.loop.variable) * each.sign for each in (nest, inner))
        order = row // rows, column + row % rows * lag, row % rows
        names = [planner.name(each.address) for each in (nest, inner)]
        planner.take(calls.permute(names, (nest.loop.variable, inner.loop.variable), order))
        if rows < _MOST_ROWS:
            _write_out_rows(planner, planner.nest(inner.address))
        planner.note(nest, f"has {rows} {'skewed ' * bool(lag)}rows interleaved, to hide latency")
        return True


def _lag(gaps: Iterable[Sequence[int]], *, strictly: bool = True) -> int:
    """How many columns a row must run behind the one before, given the distances in both. If
    `strictly`, the cells of one step are independent."""
    needs = (-((columns - strictly) // rows) for rows, columns in gaps if rows > 0)
    return max([int(strictly), *needs])


def _write_out_rows(planner: Planner, along: Nest) -> None:
    """Between the ends of the loop, where the rows start and finish one by one."""
    starts, ends = full_range(along)
    name = planner.name(along.address)
    if starts:
        _, name = planner.cut(name, maximum(*starts))
    if ends:
        name, _ = planner.cut(name, minimum(*ends))
    rows = (*planner.find(name), 0)
    planner.unroll_last(planner.nest(rows).loop.name)
    planner.schedule.isolate(name, [planner.name(rows)])


def _rows_to_interleave(loop: Nest) -> int:
    """A few are written out, and pass their cells on in registers. Many stay a loop."""
    # The channels of a pixel are chains of their own already.
    if any(each.trips != 1 and each.is_independent for each in loop.children):
        return 1
    cycles = recurrence_latency(loop)
    if _is_plain(loop) and _SHORT_LATENCY <= cycles < _MOST_ROWS:
        is_slow = recurrence_latency(loop, least_latency) >= _LONG_LATENCY
        # More than eight rows may all fall into one set of the cache.
        return 8 if is_slow and _tables(loop) == 1 else _FEW_ROWS
    return _MOST_ROWS if cycles >= max(_LONG_LATENCY, _SPARE_SLOTS * operations(loop)) else 1
