"""Recurrences that are written in an order which hides their rows."""

from loopwright.auto import calls
from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.dependence_graph import DependenceGraph
from loopwright.auto.nest import MANY_STATEMENTS, Nest, far_rows
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.parallelism import distributed
from loopwright.ir.affine import Affine, var
from loopwright.ir.errors import NotApplicable
from loopwright.poly.arithmetic import satisfiable
from loopwright.poly.flow import outer_name
from loopwright.poly.footprint import interval
from loopwright.poly.positions import occupied, position_names


class Diagonals(BuiltinRule):
    """Fills a table row by row where the source goes diagonal by diagonal, as over intervals."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        inner = nest.only_child
        if inner is None or setting.tiled or nest.height != 3 or nest.is_short or inner.is_short:
            return False
        own = {
            outer_name(each.depth): var(each.loop.variable) * each.sign for each in (nest, inner)
        }
        targets = (work.placed.target for work in nest.works)
        diagonal = (each for each in targets if _is_diagonal(each.indices[-2:], set(own)))
        # An expanded temporary may be numbered so too, but is no table.
        tables = (e for e in diagonal if any(race.array == e.array for race in nest.sharing.races))
        cell = next((each.indices[-2:] for each in tables), None)
        if cell is None or nest.is_concurrent:
            return False
        row, column = (_linear_part(index, set(own)).substitute(own) for index in cell)
        names = [planner.name(each.address) for each in (nest, inner)]
        for rows in (-row, row):
            by_rows = calls.permute(
                names, (nest.loop.variable, inner.loop.variable), (rows, column)
            )
            if planner.preview(by_rows) is not None:
                planner.take(by_rows)
                planner.note(nest, "goes by rows, and not by diagonals")
                planner.visit(nest.address, setting)
                return True
        return False


def _linear_part(index: Affine, names: set[str]) -> Affine:
    return sum((var(name) * index.coefficient(name) for name in sorted(names)), Affine())


def _is_diagonal(cell: tuple[Affine, ...], names: set[str]) -> bool:
    """Whether two loops run through the cells of a matrix, but not by its rows and columns."""
    if len(cell) < 2 or not all(index.is_linear for index in cell):
        return False
    (a, b), (c, d) = ([index.coefficient(name) for name in sorted(names)] for index in cell)
    return abs(a * d - b * c) == 1 and [a, b, c, d].count(0) < 2


class RightLooking(BuiltinRule):
    """Where each column gathers from all the earlier ones, lets each finished column update all the
    later ones instead. Every cell sees the same updates in the same order, but along rows."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        if nest.is_short or len(nest.works) > MANY_STATEMENTS or not _gathering(nest):
            return False
        if nest.is_concurrent:
            return False
        graph = DependenceGraph(nest, part_inner=False)
        pieces = distributed(planner, graph, lambda *_: False) or [nest.address]
        turned = False
        for piece in pieces:
            if planner.is_loop(piece) and _turned(planner, planner.nest(piece), setting):
                turned = True
            elif len(pieces) > 1:
                planner.visit(piece, setting)
        return turned


def _gathering(nest: Nest) -> list[Nest]:
    """The loops inside that hold the bulk of the work, if they all run down columns."""
    heavy = [child for child in nest.children if child.height == nest.height - 1]
    if any(child.is_short or child.sign != nest.sign for child in heavy):
        return []
    inside = (each for child in heavy for each in child.innermost())
    crosses = all(far_rows(each, each) and not far_rows(each, nest) for each in inside)
    return heavy if crosses else []


def _turned(planner: Planner, nest: Nest, setting: Setting) -> bool:
    if not (heavy := _gathering(nest)) or nest.is_concurrent:
        return False
    gathers = [any(child in work.loops for child in heavy) for work in nest.works]
    turns = {
        work.statement.label: work.leaf.positions[nest.depth + is_inside]
        for work, is_inside in zip(nest.works, gathers, strict=True)
    }
    turning = calls.wrap(planner.name(nest.address), {label: [at] for label, at in turns.items()})
    if planner.preview(turning) is None:
        return False
    planner.take(turning)
    later = planner.nest((*nest.address, 0))
    pieces = distributed(
        planner,
        DependenceGraph(later, part_inner=False),
        lambda *groups: len({gathers[n] for group in groups for n in group.members}) == 1,
    )
    loops = map(planner.nest, filter(planner.is_loop, pieces or [later.address]))
    if not all(loop.is_independent for loop in loops):
        raise NotApplicable("the later columns depend on one another")
    planner.note(nest, "lets each column update the later ones")
    with planner.successors(nest.address) as pieces:
        if (first := _first_column(nest, heavy)) is not None:
            planner.cut(planner.name(nest.address), first)
    for piece in pieces:
        planner.visit(piece, setting)
    return True


def _first_column(nest: Nest, heavy: list[Nest]) -> Affine | None:
    """Where the loop starts, if it gathers from columns before that, as one in a tile does."""
    own, step = outer_name(nest.depth), outer_name(nest.depth + 1)
    points = occupied(nest.program, nest.loop.leaves, nest.depth + 1)
    if (columns := interval(points, own, (), position_names(nest.depth))) is None:
        return None
    gathered = (occupied(nest.program, each.loop.leaves, nest.depth + 2) for each in heavy)
    is_earlier = any(satisfiable(each & (var(step) < columns.low)) for each in gathered)
    return nest.named(columns.low) if is_earlier else None
