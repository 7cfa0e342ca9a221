"""Rules that find parallel loops in a nest whose outermost loop has none to offer."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations

from loopwright.auto import calls
from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.config import multiple
from loopwright.auto.costs import can_take_lanes
from loopwright.auto.dependence_graph import Component, DependenceGraph
from loopwright.auto.nest import MANY_STATEMENTS, Nest, far_rows
from loopwright.auto.planner import Planner, Setting
from loopwright.ir.affine import Affine, Constraint, conjuncts, var
from loopwright.ir.printer import format_affine
from loopwright.ir.tree import Address
from loopwright.poly.arithmetic import implies
from loopwright.poly.distances import end_planes, outer_positions, survives
from loopwright.poly.flow import outer_name
from loopwright.poly.positions import occupied

# isl's scheduler is too slow for more.
_MOST_STATEMENTS_TO_SEARCH, _MOST_LOOPS_TO_SEARCH = 6, 6
# Each core brings a cache of its own.
_CACHED_ROWS, _ROWS_FOR_A_CORE = 128, 64


def distributed(
    planner: Planner, graph: DependenceGraph, together: Callable[[Component, Component], bool]
) -> list[Address]:
    """Distribute, but for neighbours that go `together`. Gives the pieces, last first, or none."""
    nest, groups = graph.nest, list[Component]()
    for group in graph.components():
        if groups and together(groups[-1], group):
            group = graph.group(groups.pop().members + group.members)
        groups.append(group)
    if len(groups) == 1:
        return []
    names = [[planner.name(nest.works[n].address) for n in sorted(g.members)] for g in groups]
    with planner.successors(nest.address) as pieces:
        planner.schedule.distribute(planner.name(nest.address), names)
    return pieces


def weight(nest: Nest, members: Sequence[int]) -> int:
    return max(len(nest.works[number].long_loops) for number in members)


class Distribution(BuiltinRule):
    """Parts a sequential loop where that leaves a piece with the bulk of the work parallel."""

    takes_control = True

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        if not 1 < len(nest.works) <= MANY_STATEMENTS:
            return False
        if nest.is_innermost or nest.is_short or nest.is_independent:
            return False
        if _has_parallel_rows(nest):
            return False
        if nest.sharing.reductions and not all(map(can_take_lanes, nest.innermost())):
            # Without the reduction, the loop can give its own iterations to the lanes.
            nest = replace(nest, fp="strict")
        graph = DependenceGraph(nest, part_inner=False)
        components = graph.components()
        heavy = [each for each in components if weight(nest, each.members) == nest.height]
        # A heavy statement that is left alone in its loops can have them interchanged.
        if not (len(heavy) > 1 or not heavy[0].carries or len(heavy[0].members) == 1):
            return False

        def together(first: Component, second: Component) -> bool:
            return not graph.group(first.members + second.members).carries

        if not setting.threaded and _sweeps_twice(nest, heavy):
            cached = max(_CACHED_ROWS, _ROWS_FOR_A_CORE * planner.target.cores)
            rows = multiple(planner.scaled("rows", cached), 8)
            planner.schedule.split(planner.name(nest.address), rows)
            graph = DependenceGraph(planner.nest((*nest.address, 0)), part_inner=False)
        pieces = distributed(planner, graph, together)
        planner.note(nest, "is distributed, so that some of it can run in parallel")
        for piece in pieces:
            planner.visit(piece, setting)
        return bool(pieces)


def _has_parallel_rows(nest: Nest) -> bool:
    """Whether all that it holds is one parallel nest that runs along rows, which is as good."""
    _, *inner = nest.chain
    if not inner or (row := inner[-1]).children or row.is_short:
        return False
    if far_rows(row, row) and not can_take_lanes(row):
        return False
    return all(each.is_independent for each in inner)


def _sweeps_twice(nest: Nest, groups: Sequence[Component]) -> bool:
    """Whether two groups read one matrix. In blocks of rows, the second finds it in cache."""
    if nest.height != 2 or nest.trips is not None:
        return False
    matrices = [
        {
            access.array
            for number in group.members
            for access in nest.works[number].accesses
            if len(access.indices) > 1 and access.array not in nest.written
        }
        for group in groups
    ]
    return any(first & second for first, second in combinations(matrices, 2))


class Hoisting(BuiltinRule):
    """Moves a parallel loop outside the sequential one that holds nothing else."""

    takes_control = True

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        inner = nest.only_child
        if inner is None or inner.is_short or nest.is_independent or not inner.is_independent:
            return False
        if nest.has_exit or nest.is_dynamic or inner.is_dynamic:
            return False
        if setting.threaded and (inner.is_innermost or setting.tiled):
            return False
        names = planner.name(inner.address), planner.name(nest.address)
        after = planner.preview(calls.reorder(*names))
        if after is None or not Nest(after, nest.fp, nest.address).is_independent:
            return False
        planner.schedule.reorder(*names)
        planner.visit(nest.address, setting)
        return True


class Pivots(BuiltinRule):
    """Splits the index set where all that a loop carries is in one row, or in some of the tiles."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        if nest.is_short or len(nest.works) > MANY_STATEMENTS or not nest.sharing.races:
            return False
        name = planner.name(nest.address)
        with planner.successors(nest.address) as pieces:
            if setting.recurrent and (side := _tiles_that_carry(planner, nest)) is not None:
                test = calls.Inequality(nest.named(side.value), side.op, 0)
                planner.take(calls.specialize(name, test))
            elif (pivot := pivot_of(nest)) is not None:
                at = nest.named(pivot) * nest.sign
                _, rest = planner.cut(name, at)
                planner.cut(rest, at + 1)
                planner.note(nest, f"is cut around {format_affine(at)}, which the others depend on")
            else:
                return False
        for piece in pieces:
            planner.visit(piece, setting)
        return True


def _tiles_that_carry(planner: Planner, nest: Nest) -> Constraint | None:
    """A condition on the loops over tiles outside of which the loop carries nothing."""
    if nest.is_innermost:
        return None
    points = occupied(nest.program, nest.loop.leaves, nest.depth)
    carrying = [outer_positions(race.pairs, nest.depth) for race in nest.sharing.races]
    tiles = {
        outer_name(depth) for depth, loop in enumerate(nest.path) if loop.name in planner.over_tiles
    }
    for part in (part for each in carrying for part in conjuncts(each)):
        if isinstance(part, Constraint) and len(part.names) > 1 and part.names <= tiles:
            is_proper = part.value.is_linear and not implies(points, part)
            if is_proper and all(implies(each, part) for each in carrying):
                return part
    return None


def pivot_of(nest: Nest) -> Affine | None:
    """A position that is at one end of every conflict that the loop carries."""
    races, position = nest.sharing.races, outer_name(nest.depth)
    for plane in end_planes(races[0].pairs):
        weight = plane.coefficient(position)
        usable = plane.is_linear and abs(weight) == 1
        if usable and not any(survives(race.pairs, ~plane.equals(0)) for race in races):
            return var(position) - plane * weight
    return None


class PlutoSearch(BuiltinRule):
    """Asks the Pluto-style search for a parallel outer loop, where only inner ones are."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        if (
            setting.threaded
            or nest.depth
            or nest.height < 2
            or len(nest.works) > _MOST_STATEMENTS_TO_SEARCH
            or any(len(work.loops) > _MOST_LOOPS_TO_SEARCH for work in nest.works)
        ):
            return False
        outer = (loop for work in nest.works for loop in work.long_loops if not loop.is_innermost)
        if any(loop.is_concurrent for loop in outer):
            return False
        arrays = nest.program.arrays
        with planner.successors(nest.address) as pieces:
            _, parallel_depth = planner.schedule.pluto_permute(planner.name(nest.address))
        if not parallel_depth or len(pieces) > 1 or planner.program.arrays != arrays:
            return False
        if (
            (found := planner.nest(nest.address)).is_innermost
            or found.is_short
            or not found.is_concurrent
        ):
            return False
        planner.note(nest, "is skewed, so that its outer loop is parallel")
        planner.visit(nest.address, setting)
        return True
