"""What the iterations of a loop share, and whether they can run at once in spite of it."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import product

from loopwright.ir.affine import Affine, Condition, var
from loopwright.ir.control import entered
from loopwright.ir.expr import Call, Const, Index
from loopwright.ir.intrinsics.numba import OWNER
from loopwright.ir.marks import SELECTED, Reduction
from loopwright.ir.program import Array, Program
from loopwright.ir.selection import selections
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Address, Body, Leaf, Loop, loops_along, map_leaves, placed_leaves
from loopwright.ir.types import FpMode
from loopwright.poly.arithmetic import exists, greatest, implies
from loopwright.poly.budget import query
from loopwright.poly.flow import is_live_in, outer_name, receives_value
from loopwright.poly.footprint import bounding_shape, cell_names, footprint
from loopwright.poly.liveness import is_read_from
from loopwright.poly.order import (
    Pairs,
    Placed,
    RelativeOrder,
    carried_pairs,
    relation,
    relative_order,
)
from loopwright.poly.points import is_infeasible
from loopwright.poly.usage import AccessRelation, Usage, pooled, usages


@dataclass(frozen=True)
class Conflict:
    """Pairs of instances of two statements that touch one cell of `array`."""

    array: str
    first: str
    second: str
    pairs: Pairs


@dataclass(frozen=True)
class DataSharing:
    """How a loop's iterations are kept apart. They may run at once if there are no `races`.

    `last`, if not None, is the condition on `outer_name`s that picks the iterations whose private
    values are read later. They run after the others, on the shared storage.
    """

    races: tuple[Conflict, ...] = ()
    private: tuple[Array, ...] = ()
    reductions: tuple[Reduction, ...] = ()
    last: Condition | None = None


def sharing(program: Program, address: Address, fp: FpMode) -> DataSharing:
    loop = loops_along(program.body, address)[-1]
    targets = (program.statement[leaf.statement].target for leaf in loop.leaves)
    written = {target.array: target for target in targets}
    result = DataSharing()
    selected = cache(lambda: selections(program, loop, len(address) - 1))
    for name, target in written.items():
        if target.lookups and _is_owned(program, address, name):
            continue
        races = _candidates(program, address, name, fp)
        # Whether a valid call can have a conflict is the dearest question, so it is asked last.
        if races and (private := _privatised(program, address, name, result.last)) is not None:
            result = replace(result, private=(*result.private, private[0]), last=private[1])
        elif not all(is_impossible(race.pairs, program) for race in races):
            if selection := selected().get(name):
                stores = (
                    s for s in selection.statements if program.statement[s].target.array == name
                )
                made = Reduction(name, SELECTED, frozenset(stores), True, None, selection)
                result = replace(result, reductions=(*result.reductions, made))
            else:
                result = replace(result, races=result.races + races)
        elif conflicts := carried_conflicts(program, address, name, None):
            found = _reductions(program, address, name, conflicts)
            reductions = tuple(replace(each, selection=selected().get(name)) for each in found)
            result = replace(result, reductions=result.reductions + reductions)
    return result


def _is_owned(program: Program, address: Address, array: str) -> bool:
    """Whether all accesses claim an `OWNER`, and no two iterations have the same.

    The claim is about the source's own cells, so it says nothing of a local, which steps may fold.
    """
    if program.array[array].role == "local":
        return False
    loop, sites, users = loops_along(program.body, address)[-1], set(), []
    for placed in placed_leaves(loop.body, (0,) * len(address)):
        statement, owners = program.statement[placed[1].statement], []
        for each in (each for each in statement.references if each.access.array == array):
            match each.access.lookups[-1:]:
                case (Call(op, (Index(owner), Const(site))),) if op == OWNER:
                    sites.add(site)
                    where = statement.domain
                    owners.append(AccessRelation(statement.iterators, (), where, (owner,), True))
                case _:
                    return False
        users += [(placed, Usage(tuple(dict.fromkeys(owners))))] if owners else []
    if len(sites) > 1:
        return False
    found = _carried(tuple(users), len(address) - 1, _levels(loop))
    return all(is_impossible(pairs, program) for *_, pairs in found)


def carried_conflicts(
    program: Program, address: Address, array: str, fp: FpMode | None
) -> tuple[Conflict, ...]:
    """Conflicts between different iterations of the loop, within one run of it."""
    found = _candidates(program, address, array, fp)
    return tuple(conflict for conflict in found if not is_impossible(conflict.pairs, program))


def _candidates(
    program: Program, address: Address, array: str, fp: FpMode | None
) -> tuple[Conflict, ...]:
    """As `carried_conflicts`, with those that need sizes which break the precondition."""
    loop, depth = loops_along(program.body, address)[-1], len(address) - 1
    found = _carried(_users(program, address, fp).get(array, ()), depth, _levels(loop))
    return tuple(Conflict(array, *each) for each in found)


def is_impossible(pairs: Pairs, program: Program) -> bool:
    """Whether no call that meets the precondition has such a pair."""
    return _is_impossible(pairs, program.frame)


@query
def _is_impossible(pairs: Pairs, frame: Program) -> bool:
    found = relation(pairs)
    return found is None or is_infeasible(found.wrap().flatten(), frame)


@lru_cache(8)
def _users(
    program: Program, address: Address, fp: FpMode | None
) -> dict[str, tuple[tuple[Placed, Usage], ...]]:
    """By array, the leaves of the loop that use it."""
    loop = loops_along(program.body, address)[-1]
    statements = tuple(program.statement[leaf.statement] for leaf in loop.leaves)
    return _users_in(loop, statements, len(address), fp)


@lru_cache(64)
def _users_in(
    loop: Loop, statements: tuple[Statement, ...], depth: int, fp: FpMode | None
) -> dict[str, tuple[tuple[Placed, Usage], ...]]:
    found = defaultdict(list)
    for placed, statement in zip(placed_leaves(loop.body, (0,) * depth), statements, strict=True):
        for array, usage in usages(statement, fp).items():
            found[array].append((placed, usage))
    return {array: tuple(users) for array, users in found.items()}


@query
def _carried(
    users: tuple[tuple[Placed, Usage], ...], depth: int, levels: int
) -> tuple[tuple[str, str, Pairs], ...]:
    """Leaves that run at the same positions are first tried as one class. Of the pairs of those
    that also have one usage, just enough are listed for each statement to appear."""

    def carried(first: tuple[Placed, Usage], second: tuple[Placed, Usage]) -> list[Pairs]:
        if not (first[1].writes or second[1].writes):
            return []
        order = relative_order(first[0], second[0])
        order = RelativeOrder(order.levels[: depth + levels], order.filters, False)
        each = (carried_pairs(first[1], second[1], order, depth + at) for at in range(levels))
        return list(filter(None, each))

    classes: dict[object, dict[Usage, list[Placed]]] = defaultdict(lambda: defaultdict(list))
    for placed, usage in users:
        leaf = placed[1]
        classes[usage.iterators, leaf.positions[: depth + levels], leaf.filter][usage].append(
            placed
        )
    pools = [
        (members, (next(iter(members.values()))[0], pooled(members)))
        for members in classes.values()
    ]
    found = []
    for (firsts, one), (seconds, other) in product(pools, repeat=2):
        alike = product(firsts.items(), seconds.items()) if carried(one, other) else ()
        for (first, (head, *heads)), (second, (tail, *tails)) in alike:
            ends = [(head, tail), *product(heads, [tail]), *product([head], tails)]
            for pairs in carried((head, first), (tail, second)):
                found += [(a[1].statement, b[1].statement, pairs) for a, b in ends]
    return tuple(found)


def _levels(loop: Loop) -> int:
    """How many levels of the tree make up the loop as users see it."""
    child = loop.body[0]
    return 1 + _levels(child) if loop.is_grouping and isinstance(child, Loop) else 1


def _reductions(
    program: Program, address: Address, array: str, conflicts: tuple[Conflict, ...]
) -> tuple[Reduction, ...]:
    depth = len(address) - 1
    by_op: dict[str, set[str]] = {}
    for conflict in conflicts:
        update = program.statement[conflict.first].update
        assert update is not None
        by_op.setdefault(update.op, set()).update((conflict.first, conflict.second))
    users = _users(program, address, "fast")[array]
    found = []
    for op, names in by_op.items():
        members = [(placed, usage) for placed, usage in users if placed[1].statement in names]
        isolated = all(
            _apart(member, other, depth, as_update=other[0][1].statement in names)
            for member in members
            for other in users
        )
        touched = footprint(
            program, [leaf for (_, leaf), _ in members], array, 0, lambda r: r.writes
        )
        shape = bounding_shape(touched, len(program.array[array].shape))
        found.append(Reduction(array, op, frozenset(names), isolated, shape))
    return tuple(found)


def _apart(
    member: tuple[Placed, Usage], other: tuple[Placed, Usage], depth: int, as_update: bool
) -> bool:
    """Whether `other` stays off the cells that `member` updates, its own updates aside."""
    written = Usage(tuple(access for access in member[1].accesses if access.writes))
    accesses = other[1].accesses if as_update else (replace(t, op=None) for t in other[1].accesses)
    order = relative_order(member[0], other[0])
    pairs = Pairs(written, Usage(tuple(accesses))).tied(order.levels[:depth])
    return relation(pairs.within(order.filters)) is None


def _privatised(
    program: Program, address: Address, name: str, last: Condition | None
) -> tuple[Array, Condition | None] | None:
    """A private copy of the array and the last iteration, if each iteration can have one."""
    array = program.array[name]
    loop = inner = loops_along(program.body, address)[-1]
    for _ in range(_levels(loop) - 1):
        assert isinstance(inner.body[0], Loop)
        inner = inner.body[0]
    depth, running = len(address) + _levels(loop) - 1, entered(program, (loop,), len(address) - 1)
    if is_live_in(running, inner.body, depth, name) and receives_value(
        program, inner.body, depth, name
    ):
        return None
    if array.role != "local" or is_live_out(program, address, name):
        own_last = _last_writer(program, loop, len(address) - 1 + (loop.parts is not None), name)
        if own_last is None:
            return None
        last = own_last if last is None else last | own_last
    shape: tuple[Affine | None, ...] | None = array.shape
    if array.role != "local":
        shape = bounding_shape(footprint(program, loop.leaves, name), len(array.shape))
    return None if shape is None else (replace(array, shape=shape, role="local"), last)


def is_live_out(program: Program, address: Address, array: str) -> bool:
    """Whether code outside the loop may read what the loop left in the array."""
    for depth, number in enumerate(address):
        # What stands before the loop runs after it too, if a loop around both goes on.
        parts = [slice(number + 1, None), slice(0, number if depth else 0)]
        if any(is_read_from(program, address[:depth], part, array) for part in parts):
            return True
    return False


def may_cross(program: Program, above: Address, start: int, nodes: Body, array: str) -> bool:
    """Whether a value of the array may enter, leave or pass the siblings from `start` on."""
    if not nodes or is_live_in(program, nodes, len(above), array):
        return True
    return is_live_out(program, (*above, start + len(nodes) - 1), array)


def _last_writer(program: Program, loop: Loop, depth: int, array: str) -> Condition | None:
    """The iterations from the last one that writes the array, if that one overwrites the rest."""
    position, names = outer_name(depth), cell_names(len(program.array[array].shape))
    written = footprint(program, loop.leaves, array, depth + 1, lambda r: r.writes)
    last = greatest(var(position), (position, *names), written)
    if last is None or not implies(written, written.substitute({position: last})):
        return None
    return exists((position, *names), written) & (var(position) >= last)


def restricted(body: Body, condition: Condition) -> Body:
    """The instances whose positions, by their `outer_name`s, meet `condition`."""

    def narrow(leaf: Leaf) -> Leaf:
        positions = {outer_name(depth): at for depth, at in enumerate(leaf.positions)}
        return replace(leaf, filter=leaf.filter & condition.substitute(positions))

    return map_leaves(body, narrow)
