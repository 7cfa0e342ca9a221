"""Recurrences that are written in an order which hides their rows."""

from loopwright.auto import calls
from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.dependence_graph import DependenceGraph
from loopwright.auto.nest import MANY_STATEMENTS, Nest, far_rows
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.parallelism import distributed
from loopwright.ir.affine import Affine, var
from loopwright.ir.errors import NotApplicable
from loopwright.poly.flow import outer_name


class Diagonals(BuiltinRule):
    """Fills a table row by row where the source goes diagonal by diagonal, as over intervals."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        inner = nest.only_child
        if inner is None or setting.tiled or nest.height != 3 or nest.is_short or inner.is_short:
            return False
        own = {
            outer_name(each.depth): var(each.loop.variable) * each.sign for each in (nest, inner)
        }
        cells = (work.placed.target.indices[-2:] for work in nest.works)
        cell = next((at for at in cells if _is_diagonal(at, set(own))), None)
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
        if nest.is_short or len(nest.works) > MANY_STATEMENTS or _gathering(nest) is None:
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


def _gathering(nest: Nest) -> Nest | None:
    """The one loop inside that holds the bulk of the work, if that runs down columns."""
    heavy = [child for child in nest.children if child.height == nest.height - 1]
    if len(heavy) != 1 or (child := heavy[0]).is_short or child.sign != nest.sign:
        return None
    inside = list(child.innermost())
    crosses = all(far_rows(each, each) and not far_rows(each, nest) for each in inside)
    return child if crosses else None


def _turned(planner: Planner, nest: Nest, setting: Setting) -> bool:
    if (child := _gathering(nest)) is None or nest.is_concurrent:
        return False
    turns = {
        work.statement.label: work.leaf.positions[(child if child in work.loops else nest).depth]
        for work in nest.works
    }
    turning = calls.wrap(planner.name(nest.address), {label: [at] for label, at in turns.items()})
    if planner.preview(turning) is None:
        return False
    planner.take(turning)
    later = planner.nest((*nest.address, 0))
    gathers = [child in work.loops for work in nest.works]
    pieces = distributed(
        planner,
        DependenceGraph(later, part_inner=False),
        lambda *groups: len({gathers[n] for group in groups for n in group.members}) == 1,
    )
    loops = map(planner.nest, filter(planner.is_loop, pieces or [later.address]))
    if not all(loop.is_independent for loop in loops):
        raise NotApplicable("the later columns depend on one another")
    planner.note(nest, "lets each column update the later ones")
    planner.visit_inside(nest.address, setting)
    return True
