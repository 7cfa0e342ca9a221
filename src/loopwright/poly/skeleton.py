"""What isl's AST generator is given: part of the loop tree, as sets of positions.

The schedule that isl sees is the identity. It sees a large loop body as one statement, whose own
loops are generated later. That keeps its problems small, and an iteration in one piece: isl would
move the end of a last iteration out of the loop, and so away from its private storage.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import islpy as isl

from loopwright.ir.affine import TRUE, Condition, var
from loopwright.ir.control import is_dynamic
from loopwright.ir.errors import UnprovenSchedule
from loopwright.ir.program import Program
from loopwright.ir.tree import Address, Body, Leaf, Loop, leaves_of, loops_along
from loopwright.poly import trees
from loopwright.poly.budget import CONTEXT, be_patient, per_question, query
from loopwright.poly.convert import PARAM, SET, from_set, identifier, to_function, to_set
from loopwright.poly.coverage import runs_exactly
from loopwright.poly.flow import outer_name
from loopwright.poly.matmul import Product, product_of
from loopwright.poly.positions import occupied_set, position_names
from loopwright.poly.sharing import DataSharing, restricted, sharing

# Splitting a loop by which statements run is exponential in their number.
_MOST_LEAVES_TO_SEPARATE = 6


@dataclass(frozen=True)
class Part:
    """Siblings from number `start` on in the loop at `above`, at the positions that meet `only`.

    `given` is what the loops around make sure of.
    """

    body: Body
    above: Address
    start: int
    only: Condition
    given: Condition


@dataclass(frozen=True)
class BlasNest:
    """A nest that is one BLAS call."""

    product: Product


class Skeleton:
    """The tuple `L3` stands for `units[3]`, and the mark `M3` for `marks[3]`.

    The positions in the loops around the part are parameters. If it is `loose`, isl sees no
    strides: its loops run over more points, and `guards[3]` picks those of `units[3]`.
    """

    def __init__(self, program: Program, part: Part, loose: bool, patient: bool) -> None:
        self._program, self.base, self._loose = program, len(part.above), loose
        self.units: list[Leaf | BlasNest | Part] = []
        self.guards: list[Condition] = []
        self.marks: list[tuple[Loop, DataSharing]] = []
        self._ranks: list[int] = []
        self._given_points: dict[str, isl.Set] = {}
        self.ast: isl.AstNode | None = None
        if (schedule := self._sequence(part.body, part.above, part.only, part.start)) is None:
            return
        problem = _Problem(str(schedule), part.given, self.base, schedule, self._given_points)
        self.ast = _proven_ast(problem, patient)

    def _sequence(
        self, body: Body, above: Address, only: Condition, start: int = 0
    ) -> isl.Schedule | None:
        parts, depth = [], len(above)
        for number, node in enumerate(body, start):
            address = (*above, number)
            if isinstance(node, Leaf):
                (leaf,) = leaves_of(restricted((node,), only))
                parts.append(self._unit(leaf, self._points((leaf,), depth)))
            elif is_dynamic(self._program, node, depth):
                points = self._points(restricted((node,), only), depth)
                given = self._program.facts & from_set(points, position_names(depth))
                parts.append(self._unit(Part((node,), above, number, only, given), points))
            elif node.blas:
                call = BlasNest(product_of(self._program, node, depth))
                parts.append(self._unit(call, self._points(restricted((node,), only), depth)))
            else:
                for loop, where, shared in runs(self._program, node, address, only):
                    parts.append(self._loop(loop, address, where, shared))
        kept = [part for part in parts if part is not None]
        return trees.sequence(kept) if kept else None

    def _points(self, body: Body, depth: int) -> isl.Set:
        """The positions in the `depth` outermost loops at which something in `body` runs."""
        return occupied_set(self._program, leaves_of(body), depth)

    def _unit(self, unit: Leaf | BlasNest | Part, points: isl.Set) -> isl.Schedule | None:
        if points.is_empty():
            return None
        guard = TRUE
        if self._loose:
            exact, points = points, points.remove_divs().coalesce()
            guard = from_set(exact.gist(points), position_names(points.dim(SET)))
        first = points.dim(PARAM)
        points = points.move_dims(PARAM, first, SET, 0, self.base)
        for level in range(self.base):
            points = points.set_dim_id(PARAM, first + level, identifier(outer_name(level)))
        self.units.append(unit)
        self.guards.append(guard)
        self._ranks.append(points.dim(SET))
        self._given_points[name := f"L{len(self.units) - 1}"] = points
        return trees.single(name, points)

    def _loop(
        self, loop: Loop, address: Address, only: Condition, shared: DataSharing
    ) -> isl.Schedule | None:
        first, depth = len(self.units), len(address)
        deep = any(len(leaf.positions) > depth + 1 for leaf in loop.leaves)
        has_private = len(loop.leaves) > 1 and self._has_private_storage(address, shared)
        if not loop.is_grouping and (has_private or (deep and len(loop.body) > 1)):
            points = _simple(self._points(restricted(loop.body, only), depth), self._program.facts)
            given = self._program.facts & from_set(points, position_names(depth))
            inside = self._unit(Part(loop.body, address, 0, only, given), points)
        else:
            inside = self._sequence(loop.body, address, only)
        if inside is None:
            return None
        position = var(outer_name(depth - 1 - self.base))
        numbers = range(first, len(self.units))
        positions = (
            (f"L{n}", to_function(position, position_names(self._ranks[n]))) for n in numbers
        )
        band = trees.band(inside, positions).get_root().child(0)
        innermost = all(isinstance(node, Leaf) for node in loop.body)
        if innermost and len(numbers) <= _MOST_LEAVES_TO_SEPARATE:
            band = band.band_member_set_ast_loop_type(0, isl.ast_loop_type.separate)
        elif deep or loop.threads is not None or loop.hidden:
            # Else isl peels special cases, and repeats all that is inside for each.
            band = band.band_member_set_ast_loop_type(0, isl.ast_loop_type.atomic)
        self.marks.append((loop, shared))
        return band.insert_mark(identifier(f"M{len(self.marks) - 1}")).get_schedule()

    def _has_private_storage(self, address: Address, shared: DataSharing) -> bool:
        """Whether the loop has any, or the merged or parted loop that it completes."""
        around = loops_along(self._program.body, address[:-1])
        if shared.private or not (around and around[-1].is_grouping):
            return bool(shared.private)
        return self._has_private_storage(
            address[:-1], _sharing(self._program, around[-1], address[:-1])
        )


def _simple(points: isl.Set, facts: Condition) -> isl.Set:
    """A convex set around a union, if a bounded one is to be had."""
    if points.n_basic_set() <= 1:
        return points
    hull = (pieces := points.remove_divs()).simple_hull()
    if points.dim(SET) > 1 and not hull.is_bounded():
        hull = _hull_of_unlike(pieces.intersect_params(to_set(facts, ()).params()))
    # Without its divisions, `6 * floor(n / 6) < n` allows one more: a tile with nothing in it.
    for side in (each.get_aff() for each in hull.get_constraints() if not each.is_equality()):
        if points.is_disjoint(side.zero_basic_set()):
            hull = hull.intersect(side.neg().neg_basic_set())
    return hull.to_set() if hull.is_bounded() else points


def _hull_of_unlike(pieces: isl.Set) -> isl.BasicSet:
    """For pieces that end at different sizes, round which isl can take seconds to find loops. One
    piece's end may do for all, since no size is negative. If not, a sum of their ends does."""
    hull = pieces.simple_hull()
    # In more dimensions, that sum is as dear to find.
    if hull.is_bounded() or pieces.dim(SET) > 2:
        return hull
    return hull.intersect(pieces.eliminate(SET, 1, 1).remove_divs().coalesce().polyhedral_hull())


def runs(
    program: Program, loop: Loop, address: Address, only: Condition
) -> list[tuple[Loop, Condition, DataSharing]]:
    """The loop at the positions that meet `only`, and its last iterations if they run alone."""
    if (shared := _sharing(program, loop, address)).last is None:
        return [(loop, only, shared)]
    alone = replace(loop, threads=None, vector=False)
    return [(loop, only & ~shared.last, shared), (alone, only & shared.last, DataSharing())]


def _sharing(program: Program, loop: Loop, address: Address) -> DataSharing:
    if not loop.concurrent:
        return DataSharing()
    # The checker has decided which reductions may be reordered; here they are only found.
    with per_question():
        shared = sharing(program, address, "fast")
    assert not shared.races
    return shared


@dataclass(frozen=True)
class _Problem:
    """The schedule's `text` tells it from others. Steps on other nests leave that as it is."""

    text: str
    given: Condition
    base: int
    schedule: isl.Schedule = field(compare=False)
    points: dict[str, isl.Set] = field(compare=False)


@query
def _proven_ast(problem: _Problem, patient: bool) -> isl.AstNode:
    if patient:
        be_patient()
    rank = max(points.dim(SET) for points in problem.points.values())
    iterators = isl.IdList.alloc(CONTEXT, rank)
    for level in range(rank):
        iterators = iterators.add(identifier(outer_name(problem.base + level)))
    build = isl.AstBuild.from_context(to_set(problem.given, ()).params()).set_iterators(iterators)
    ast = build.node_from_schedule(problem.schedule)
    if not runs_exactly(ast, problem.points, problem.given):
        raise UnprovenSchedule("isl generates wrong loops for this schedule")
    return ast


def skeleton(program: Program, part: Part) -> Skeleton:
    """Where isl's tight loops cannot be proved right, slower ones with guards are tried."""
    try:
        return _skeleton(program, part, loose=False, patient=True)
    except UnprovenSchedule:
        return _skeleton(program, part, loose=True, patient=True)


def tight_skeleton(program: Program, part: Part) -> Skeleton:
    """For a caller who has other loops to fall back on."""
    return _skeleton(program, part, loose=False, patient=False)


@query
def _skeleton(program: Program, part: Part, loose: bool, patient: bool) -> Skeleton:
    return Skeleton(program, part, loose, patient)
