"""Skewed tiles for nests whose dependences are short: stencils and dynamic programs."""

import math
from collections.abc import Sequence
from itertools import product

from loopwright.auto import calls
from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.config import crowding, multiple
from loopwright.auto.nest import Nest, stride
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.neighbours import Edge, coordinates, edges_of, is_plain, lag_for, tables
from loopwright.auto.rules.skewed_copies import has_diagonals, run_along_diagonals
from loopwright.auto.rules.tiling import Cell
from loopwright.auto.threads import share_out
from loopwright.ir.affine import Affine

_LARGEST_SKEW = 12
# By the number of space dimensions: time steps in a tile, and its sides in all but the innermost.
_STEPS = {1: 64, 2: 16, 3: 4}
_SIDES = {1: (), 2: (32,), 3: (8, 32)}
_SHORTEST_ROW = 512
# The rows of a skewed copy. Their diagonals have vectors enough to hide the latency of one.
_BAND = 64
# Pairs of statements are analysed, and isl generates the tiles' bounds for each statement.
_MOST_STATEMENTS = 24


def _skewed(
    edges: Sequence[Edge], count: int, axis: int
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
        places = coordinates(nest)
        if places is None or (edges := edges_of(nest, places)) is None:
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
            run_along_diagonals(planner, address + (0,) * len(sizes), lag_for(within))
        else:
            planner.visit(address + (0,) * len(sizes), inside)
        share_out(planner, (*address, 0), shared, uneven=True)
        if narrow and axis:
            planner.visit(nest.address, inside)
        elif narrow:
            planner.visit_inside(nest.address, setting)
        return True


def _skewed_axis(edges: Sequence[Edge], places: Sequence[Cell], axis: int) -> list[Affine] | None:
    """For each leaf, a coordinate along `axis` in which no dependence points backwards."""
    if (found := _skewed(edges, len(places), axis)) is None:
        return None
    factors, shifts = found
    return [
        sum((at * factor for at, factor in zip(place, factors, strict=False)), place[axis] + shift)
        for place, shift in zip(places, shifts, strict=True)
    ]


def _widest_waves(
    planner: Planner, nest: Nest, places: Sequence[Cell], edges: Sequence[Edge], whole_rows: bool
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
    nest: Nest, places: Sequence[Cell], edges: Sequence[Edge], sizes: Sequence[int], shared: int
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
        is_light = tables(nest) == 1 and is_plain(nest)
        row = _SHORTEST_ROW if is_light else 2 * _SHORTEST_ROW
    return [steps, *_SIDES[rank], multiple(planner.scaled("sweep", row), 64)]
