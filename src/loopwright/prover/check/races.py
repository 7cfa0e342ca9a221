"""No two accesses to a cell, one of them a store, can overlap in time.

Then any team computes what a team of one does, but for the order of `unordered` updates and for
the private arrays of a parallel region, of which `flows.py` takes care.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from itertools import combinations_with_replacement, product
from typing import TypeAlias

from loopwright.ir.affine import divisions_in, var
from loopwright.ir.expr import Access, Call, Const
from loopwright.ir.statement import Reference, identity
from loopwright.poly.convert import to_map, to_set
from loopwright.poly.latest import TimedAccess, latest
from loopwright.poly.spaces import (
    Relation,
    all_pairs,
    as_relation,
    falling,
    graph,
    rising,
    tied,
    union,
)
from loopwright.prover.check.doubts import (
    Clash,
    Doubt,
    Gap,
    ValidCalls,
    accesses,
    instances,
    touched,
)
from loopwright.prover.routine import Action, Concurrency, Routine

_Use: TypeAlias = tuple[Action, Reference]


def check_races(routine: Routine, calls: ValidCalls, cleared: Collection[Concurrency] = ()) -> None:
    """The `cleared` loops are known to carry no conflict."""
    for construct in routine.concurrency:
        if construct not in cleared:
            find = _in_team if construct.kind == "team" else _in_loop
            for first, second, pairs in find(routine, construct):
                _require_none(calls, construct, first, second, pairs)
    for name in sorted(routine.ghosts):
        for action in routine.writers.get(name, ()):
            calls.require_none(instances(action), Gap.SHARED_COUNTER, action.place, array=name)


def _require_none(
    calls: ValidCalls, construct: Concurrency, first: _Use, second: _Use, pairs: Relation
) -> None:
    points = (
        graph(pairs).intersect_params(to_set(construct.when, ()).params())
        if _is_on_sizes(construct)
        else graph(pairs)
    )
    if (found := calls.among(points)) is not None:
        is_locked = first[0].lock is not None and first[0].lock == second[0].lock
        places, array = (second[0].place, first[0].place), first[1].access.array
        clash = Clash(construct, first, second)
        raise Doubt(Gap.LOCKED if is_locked else Gap.RACE, found, *places, array, clash=clash)


def _is_on_sizes(construct: Concurrency) -> bool:
    return not any(name.startswith("'") for name in construct.when.names)


def _conflicts(routine: Routine, construct: Concurrency) -> Iterator[tuple[_Use, _Use]]:
    uses: dict[str, list[_Use]] = defaultdict(list)
    for action in filter(construct.holds, routine.actions):
        for each in accesses(action):
            uses[each.access.array].append((action, each))
    for name, listed in uses.items():
        shape = routine.arrays[name].shape
        made_in = 0 if routine.outlives(name) else shape.count(None)
        is_own = name in construct.private or (
            construct.levels and made_in >= construct.levels.stop
        )
        # A compiler sees for itself what a loop does to its variables.
        if is_own or (construct.kind == "ivdep" and len(shape) == made_in):
            continue
        if construct.kind == "threads" and any(
            name in e.private for e in _teams_of(routine, construct, listed)
        ):
            continue
        for one, other in combinations_with_replacement(listed, 2):
            if (one[1].writes or other[1].writes) and not _commute(construct, one, other):
                yield one, other


def _teams_of(routine: Routine, loop: Concurrency, uses: list[_Use]) -> list[Concurrency]:
    """The team that shares the loop out, unless the loop has threads of its own."""
    action = uses[0][0]
    is_shared_out = action.share is not None and action.share.depth == loop.levels.stop
    is_shared_out = (
        is_shared_out and action.share is not None and action.share.outer == loop.levels.start
    )
    return [each for each in routine.concurrency if is_shared_out and each.holds(action)]


def _commute(construct: Concurrency, one: _Use, other: _Use) -> bool:
    """Whether they are updates by one operator, which a clause or a lock keeps apart."""
    (first, a), (second, b) = one, other
    updates = first.statement.update, second.statement.update
    if not (first.unordered and second.unordered and updates[0] and updates[1]):
        return False
    is_locked = first.lock is not None and first.lock == second.lock
    is_locked &= construct.kind in ("threads", "team") or first.lock == "atomic"
    return (
        (is_locked or a.access.array in construct.reduced)
        and updates[0].op == updates[1].op
        and first.statement.accumulates(a)
        and second.statement.accumulates(b)
    )


def _same_cell(one: _Use, other: _Use) -> Relation:
    return touched(*one).apply_range(touched(*other).reverse())


def _in_loop(routine: Routine, loop: Concurrency) -> Iterator[tuple[_Use, _Use, Relation]]:
    found = [(one, other, _same_cell(one, other)) for one, other in _conflicts(routine, loop)]
    # Those that run against the order of the text come first, since lanes surely break them.
    for apart, (one, other, pairs), level in product((falling, rising), found, loop.levels):
        part = apart(pairs, level)
        if loop.reach is not None and not part.is_empty():
            part = part.intersect(_within_reach(one[0], other[0], level, loop.reach))
        yield one, other, part


def _within_reach(first: Action, second: Action, level: int, reach: int) -> Relation:
    """Iterators that have gaps are only farther apart than their iterations."""
    if any(_has_gaps(each, level) for each in (first, second)):
        return all_pairs(instances(first), instances(second))
    ends = [
        to_map((var(e.statement.iterators[level]),), e.statement.iterators) for e in (first, second)
    ]
    near = to_set((var("a") - var("b") < reach) & (var("b") - var("a") < reach), ("a", "b"))
    return ends[0].apply_range(as_relation(near, 1)).apply_range(ends[1].reverse())


def _has_gaps(action: Action, level: int) -> bool:
    name = action.statement.iterators[level]
    return any(name in each.value.names for each in divisions_in(action.statement.domain))


def _in_team(routine: Routine, team: Concurrency) -> Iterator[tuple[_Use, _Use, Relation]]:
    """Pairs with no barrier between them, other than those of one run of one shared construct."""
    depth = team.levels.start
    barriers = [TimedAccess(each.address, _outer(each, depth)) for each in team.barriers]

    @cache
    def phases(action: Action) -> dict[object, Relation]:
        """From each instance to the last barrier before it, or else to the region's start."""
        links, unfed = latest(TimedAccess(action.address, _outer(action, depth)), barriers)
        found: dict[object, Relation] = {None: _outer(action, depth).intersect_domain(unfed)}
        for barrier, link in links:
            found[barrier] = found[barrier].union(link) if barrier in found else link
        return {key: each for key, each in found.items() if not each.is_empty()}

    merges = partial_results(routine, team).values()
    for action in filter(team.holds, routine.actions):
        is_shared = action.array not in team.private
        if (
            is_shared
            and action.share is None
            and action.lock
            and not any(action in e for e in merges)
        ):
            use = action, accesses(action)[-1]
            yield use, use, instances(action).identity()
    for one, other in _conflicts(routine, team):
        first, second = phases(one[0]), phases(other[0])
        together = [first[key].apply_range(second[key].reverse()) for key in first if key in second]
        if together:
            pairs = _same_cell(one, other).intersect(union(together))
            share = one[0].share
            if share is not None and share is other[0].share:
                pairs = pairs.subtract(tied(pairs, share.outer))
            yield one, other, pairs


def _outer(action: Action, depth: int) -> Relation:
    names = action.statement.iterators
    return to_map(tuple(map(var, names[:depth])), names).intersect_domain(instances(action))


def partial_results(routine: Routine, team: Concurrency) -> dict[str, list[Action]]:
    """The private arrays in which each thread gathers its part of a reduction, each with the
    actions in which all threads add that to what they share.

    Such an array starts as the operator's identity, and only shared-out work updates it. So at any
    time, the threads' copies together make what a team of one has.
    """
    found: dict[str, list[Action]] = {}
    for name in team.private:
        users = [each for each in routine.actions if name in each.statement.arrays]
        merges = [each for each in users if each.array != name]
        ops = {update.op for each in merges if (update := each.statement.update)}
        if len(ops) == 1 and all(_gathers(each, name, min(ops), team) for each in users):
            found[name] = merges
    return found


def _gathers(action: Action, name: str, op: str, team: Concurrency) -> bool:
    statement = action.statement
    own = [each for each in statement.references if each.access.array == name]
    if action.array == name and action.share is not None:
        is_update = statement.update is not None and statement.update.op == op
        return is_update and all(map(statement.accumulates, own))
    if action.share is not None or statement.guard is not None or statement.target.lookups:
        return False
    match statement.value:
        case Const(value) if action.array == name:
            # The sign of a zero is lost with the order of the terms.
            return bool(value == identity(op, statement.target.dtype).value)
        case Call(used, args) if used == op and action.unordered and len(own) == 1:
            is_plain = all(isinstance(each, Access) and not each.lookups for each in args)
            return is_plain and action.array not in team.private
    return False
