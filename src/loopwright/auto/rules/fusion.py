"""Array code is a row of nests that each make a pass over memory. This joins them into one."""

from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.costs import calls_library, can_take_lanes, far_cells, latency, pays_for_lanes
from loopwright.auto.nest import Nest, far_rows, stride
from loopwright.auto.planner import Planner
from loopwright.auto.rules.accumulations import contractions, varies
from loopwright.auto.threads import outer_loops
from loopwright.ir.affine import Affine, affine, var
from loopwright.ir.control import shared_controls
from loopwright.ir.expr import Access, Call, Expr, walk
from loopwright.ir.program import Program
from loopwright.ir.tree import Address, Loop, Node, body_at
from loopwright.poly.arithmetic import exists, implies
from loopwright.poly.flow import outer_name
from loopwright.poly.positions import occupied
from loopwright.schedule.storage import users

# More streams than this defeat the prefetcher.
_MOST_FUSED = 24
# In cycles. A root or a function of libm takes longer.
_SLOW_OPERATION = 15
# How many other nodes may stand between two loops that are fused.
_WIDEST_GAP = 5

# The dimensions, each with its subscript, by which an iteration has a part of an array to itself.
_Slice: TypeAlias = frozenset[tuple[int, Affine]]


class Fusion(BuiltinRule):
    """Fuses parallel loops that sweep one array, at any depth. A local that then lives for one
    iteration is contracted, to a row or to a variable."""

    prepares_inside = True

    def prepare(self, planner: Planner) -> bool:
        self._fuse_in(planner, ())
        return True

    def _fuse_in(self, planner: Planner, above: Address) -> None:
        for number, node in enumerate(body_at(planner.program.body, above)):
            address = (*above, number)
            if isinstance(node, Loop) and any(isinstance(each, Loop) for each in node.body):
                nest = planner.nest(address)
                if nest.has_control and not any(
                    each.sweeps_a_selection for each in nest.innermost()
                ):
                    continue
                self._fuse_in(planner, address)
                planner.attempt(self, None, partial(_turned_inside_out, planner, address))
        self._fuse_among(planner, above)

    def _fuse_among(self, planner: Planner, above: Address) -> None:
        number = len(body_at(planner.program.body, above))
        while (number := number - 1) > 0:
            if not planner.is_loop(address := (*above, number)):
                continue
            before, group = _group(planner.nest(address))
            fuse = partial(self._fused, planner, before, group)
            if len(group) > 1 and planner.attempt(self, None, fuse):
                planner.note(group[-1], "is fused with earlier loops that sweep the same arrays")
                number = group[0].address[-1] + len(before)

    def _fused(self, planner: Planner, before: Sequence[int], group: Sequence[Nest]) -> bool:
        *above, first = group[0].address
        numbers = [each.address[-1] for each in group]
        span = range(first, numbers[-1] + 1)
        order = dict.fromkeys((*before, *numbers, *span))
        if [*order] != [*span]:
            planner.schedule.swap(*(planner.name((*above, number)) for number in order))
        start = first + len(before)
        for number in reversed(range(start, start + len(group) - 1)):
            planner.schedule.fuse(*(planner.name((*above, at)) for at in (number, number + 1)))
        address = (*above, start)
        self._fuse_among(planner, address)
        for array in _temporaries(planner.nest(address)):
            _contract(planner, array)
        return True


def _turned_inside_out(planner: Planner, address: Address) -> bool:
    """Array code runs a recurrence along the last axis as a loop round whole columns. With the
    loop innermost it goes along rows, and the nest can join its neighbours."""
    nest, *inner = planner.nest(address).chain
    if not inner or (columns := inner[-1]).children or columns.is_short or nest.has_control:
        return False
    if nest.trips != 1 and far_rows(columns, columns) <= far_rows(columns, nest):
        return False
    for each in inner:
        slices = _slices(each, nest.depth)
        if not all(slices[name] or columns.owns(name) for name in nest.written):
            return False
    if contractions(nest) or not _is_recurrence(nest):
        return False
    planner.schedule.reorder(*(planner.name(each.address) for each in (*inner, nest)))
    return True


def _is_recurrence(nest: Nest) -> bool:
    """One step of it counts too. A mere sum is left to the rules that know its shapes."""
    return nest.trips == 1 or (
        any(stride(work.placed.target, nest) == "unit" for work in nest.works)
        and not nest.is_concurrent
    )


def _group(last: Nest) -> tuple[list[int], list[Nest]]:
    """The loops to fuse, which end with `last`, and the nodes among them that then go first."""
    *above, end = last.address
    body, group, before = body_at(last.program.body, tuple(above)), [last], list[int]()
    for number in reversed(range(0 if _is_irregular(last) else end)):
        if group[0].address[-1] - number > _WIDEST_GAP + 1:
            break
        if not isinstance(body[number], Loop):
            continue
        nest = last.at((*above, number))
        if _is_irregular(nest) or sum(len(e.works) for e in (nest, *group)) > _MOST_FUSED:
            break
        if any(_gains(nest, each) for each in group) and all(_fits(nest, each) for each in group):
            numbers = [number, *(each.address[-1] for each in group)]
            if (moved := _moved_ahead(last.program, body, numbers)) is not None:
                before, group = moved, [nest, *group]
    return before, group


def _is_irregular(nest: Nest) -> bool:
    return nest.has_control and not nest.sweeps_a_selection


def _moved_ahead(program: Program, body: Sequence[Node], group: Sequence[int]) -> list[int] | None:
    """Of the other nodes among the group, those that can run before it, if the rest can after."""

    def conflict(first: Node, second: Node) -> bool:
        ones, others = ([program.statement[e.statement] for e in n.leaves] for n in (first, second))
        pairs = ((one, other) for one in ones for other in others)
        return any(a.target.array in b.arrays or b.target.array in a.arrays for a, b in pairs)

    ahead, behind = list[int](), list[int]()
    for number in range(group[0], group[-1] + 1):
        earlier = behind if number in group else [*behind, *(n for n in group if n < number)]
        waits = any(conflict(body[each], body[number]) for each in earlier)
        if number not in group:
            (behind if waits else ahead).append(number)
        elif waits:
            return None
    return ahead


def _slices(nest: Nest, fixed: int | None = None) -> dict[str, _Slice]:
    """In one iteration of the `fixed` outermost loops, which by default are all round it."""
    own, deepest = outer_name(nest.depth), max(len(work.address) for work in nest.works)
    inner = {*map(outer_name, range(nest.depth if fixed is None else fixed, deepest))} - {own}
    found: dict[str, _Slice] = {}
    for access in nest.accesses:
        moving = (
            (dimension, at)
            for dimension, at in enumerate(() if access.lookups else access.indices)
            if at.is_linear and own in at.names and inner.isdisjoint(at.names)
        )
        part = frozenset(moving)
        found[access.array] = found.get(access.array, part) & part
    return found


def _gains(first: Nest, second: Nest) -> bool:
    """Whether they use the same parts of an array of ours, or make one pass over a large one."""
    ones, others = _slices(first), _slices(second)
    # The rows that an innermost loop only reads are still in the cache for the next.
    rereads = not (first.depth and first.is_innermost)
    for name in (name for name in ones if ones[name] & others.get(name, frozenset())):
        array, is_written = first.program.array[name], name in first.written | second.written
        is_large = len(array.shape) >= first.height == second.height
        is_ours = array.role == "local" or (array.role == "result" and is_written)
        if is_ours or (is_large and (is_written or rereads)):
            return True
    return not _blocks(first).isdisjoint(_blocks(second))


def _blocks(nest: Nest) -> set[Access]:
    """Its sweeps of a vector block by block, as a long sum makes them."""
    both = {outer_name(nest.depth), outer_name(nest.depth + 1)}
    cells = nest.accesses if any(each.trips for each in nest.children) else ()
    return {e for e in cells if len(e.indices) == 1 and e.indices[0].names == both}


def _fits(first: Nest, second: Nest) -> bool:
    """Whether they can be one loop, and lose neither threads nor lanes nor their own rules."""
    pair = first, second
    if any(contractions(each) or _feeds_a_window(each) for each in pair) or not _align(*pair):
        return False
    if first.height != second.height and any(map(_goes_down_columns, pair)):
        return False
    if first.is_innermost and second.is_innermost:
        return not (_spoils_lanes(first, second) or _spoils_lanes(second, first))
    for _ in range(max(map(outer_loops, pair)) - 1):
        one, other = first.only_child, second.only_child
        if one is None or other is None or not _align(one, other):
            return False
        first, second = one, other
    return True


def _align(first: Nest, second: Nest) -> bool:
    """Whether they are parallel over one range, and only equal iterations share written cells."""
    if first.sign != second.sign or not (first.height and second.height):
        return False
    if _controls(first) != _controls(second):
        return False
    ones, others = _slices(first), _slices(second)
    for name in (first.written | second.written) & ones.keys() & others.keys():
        if not (ones[name] & others[name] or (first.owns(name) and second.owns(name))):
            return False
    own = (outer_name(first.depth),)
    one, other = (occupied(e.program, e.loop.leaves, e.depth + 1) for e in (first, second))
    is_equal = implies(one & exists(own, other), other) and implies(other & exists(own, one), one)
    return is_equal and all(e.is_concurrent and not _is_contended(e) for e in (first, second))


def _controls(nest: Nest) -> tuple[Expr, ...]:
    if not nest.has_control:
        return ()
    return shared_controls((work.placed for work in nest.works), nest.program.array)


def _is_contended(nest: Nest) -> bool:
    """A row's sum into one cell is not: its threads are those of the loop over rows."""
    reduced = {each.array for each in nest.sharing.reductions}
    is_row = nest.depth and nest.is_innermost
    moves = any(e.array in reduced and (e.lookups or varies(e, nest)) for e in nest.accesses)
    return bool(nest.contention) and (moves or not is_row)


def _goes_down_columns(nest: Nest) -> bool:
    """Then its loops will be interchanged or tiled, which takes a perfect nest."""
    inner = (each for each in nest.innermost() if each is not nest and each.is_concurrent)
    return any(
        stride(access, each) == "far" and stride(access, nest) == "unit"
        for each in inner
        for access in each.accesses
    )


def _spoils_lanes(nest: Nest, other: Nest) -> bool:
    """Whether only the other can have SIMD lanes, and does arithmetic enough to miss them."""
    both = far_cells(nest) + far_cells(other)
    is_lost = calls_library(nest) or not pays_for_lanes(other, both)
    return (
        is_lost
        and can_take_lanes(other)
        and not can_take_lanes(nest)
        and any(
            latency(part) > _SLOW_OPERATION
            for work in other.works
            for part in walk(work.computed)
            if isinstance(part, Call)
        )
    )


def _feeds_a_window(nest: Nest) -> bool:
    """Whether another nest reads neighbouring rows of a local that this outermost one makes.
    Then Pipelines computes that in strips, which it could not do as well from a fused nest."""
    program = nest.program
    for name in (e for e in nest.written if not nest.depth and program.array[e].role == "local"):
        placed = users(program, name, program.body)
        statements = [(at[0], program.statement[leaf.statement]) for at, leaf in placed]
        makers = {number for number, each in statements if each.target.array == name}
        for reader in (each for number, each in statements if number not in makers):
            cells = (e.access.indices for e in reader.references if e.access.array == name)
            rows = (at for cell in cells for at in cell[:-1] or cell)
            if any(at != var(own) for at in rows for own in reader.iterators if own in at.names):
                return True
    return False


def _temporaries(nest: Nest) -> list[str]:
    """The locals of which each iteration uses its own part, and nothing else uses any."""
    program, slices = nest.program, _slices(nest)
    return [
        name
        for name in sorted(nest.written)
        if program.array[name].role == "local" and slices[name]
        if all(at[: nest.depth + 1] == nest.address for at, _ in users(program, name, program.body))
        if nest.owns(name)
    ]


def _contract(planner: Planner, array: str) -> None:
    planner.schedule.contract(array)
    extents = planner.program.array[array].extents
    if extents[-1] == affine(1):
        for dimension in reversed(range(len(extents))):
            if extents[dimension] == affine(1):
                planner.schedule.var_squeeze(array, dimension)
