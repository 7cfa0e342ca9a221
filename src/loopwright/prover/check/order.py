"""The rewrite runs just the original's statements, and keeps the order of those that conflict.

This needs no dataflow, so it stays cheap under many tiles and peeled copies. Whole subtrees are
compared by their hulls first, and are split only where that does not settle the matter.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby, product
from typing import NamedTuple, TypeAlias

from loopwright.ir.expr import Access, Call, Expr, Holds, operands
from loopwright.ir.statement import Statement
from loopwright.ir.tree import shared_depth
from loopwright.ir.types import FpMode
from loopwright.poly import relations
from loopwright.poly.convert import to_map
from loopwright.poly.spaces import (
    Points,
    Relation,
    enclosing,
    falling,
    leading,
    rising,
    tied,
    union,
)
from loopwright.poly.usage import reorderable_op
from loopwright.prover.check.doubts import Doubt, Gap, ValidCalls, accesses, instances, touched
from loopwright.prover.check.forms import canonical, commutes, integer_value
from loopwright.prover.routine import UNUSED, Action, Concurrency, Routine


class Source(NamedTuple):
    """The old action that a new one stands for, and a relation from its instances to that one's."""

    action: Action
    pairs: Relation


Sources: TypeAlias = Mapping[Action, Source]


def useful(routine: Routine) -> list[Action]:
    return [
        e
        for e in routine.actions
        if not e.array.startswith(UNUSED) and e.array not in routine.ghosts
    ]


def has_same_storage(old: Routine, new: Routine) -> bool:
    names = {name for each in useful(new) for name in each.statement.arrays}
    for name in names:
        if not new.outlives(name):
            extents = {n for each in new.arrays[name].shape if each for n in each.names}
            if (
                name in old.flat | new.flat | old.stale | new.stale
                or not extents <= new.sizes.keys()
            ):
                return False
    return all(old.arrays.get(name) == new.arrays[name] for name in names)


def check_order(
    old: Routine, new: Routine, sources: Sources, calls: ValidCalls, fp: FpMode
) -> set[Concurrency]:
    """It gives the concurrent loops that carry no conflict."""
    assert has_same_storage(old, new) and sources.keys() == set(useful(new))
    exact = {each: _checked(each, sources[each], calls, fp) for each in useful(new)}
    order = _Order(exact, calls, fp)
    order.check(_Subtree(useful(new), 0, exact), 0)
    for action in useful(old):
        missing = _not_run(action, [each for each in exact if exact[each].action is action], exact)
        calls.require_none(missing, Gap.MISSING_INSTANCES, old=action.place, array=action.array)
    return {each for each in new.concurrency if order.carries_nothing(new, each)}


def _not_run(old: Action, copies: list[Action], sources: Sources) -> Points:
    """Most instances are struck off within an iteration of the loops that the copies share. That
    needs no floors, which eliminating those loops would bring."""
    missing = instances(old)
    nests = [list(nest) for _, nest in groupby(copies, lambda each: each.address[0])]
    if 1 < len(nests) < len(copies):
        for nest in nests:
            missing = missing.intersect(_not_run(old, nest, sources)).coalesce()
        return missing
    main = _main_nest(copies)
    if len(main) > 1 and (depth := shared_depth(main[0].address, main[-1].address)):
        placed = _Subtree(main, 0, sources).hull(depth)[old].intersect_range(missing)
        if placed.is_injective():
            missing = missing.subtract(placed.range())
            for each in sorted(main, key=lambda each: -len(each.address)):
                placed = placed.subtract(leading(sources[each].pairs, depth)).coalesce()
            missing = missing.union(placed.range())
    for each in sorted(copies, key=lambda each: each in main):
        missing = missing.subtract(sources[each].pairs.range())
    return missing


def _main_nest(actions: Sequence[Action]) -> Sequence[Action]:
    """All of them; or all but a few, if those lie in one more loop."""
    depth = shared_depth(actions[0].address, actions[-1].address) if actions else 0
    runs = [list(run) for _, run in groupby(actions, lambda each: each.address[depth])]
    return next((run for run in runs if 4 * len(run) > 3 * len(actions)), actions)


def _checked(action: Action, source: Source, calls: ValidCalls, fp: FpMode) -> Source:
    """Each instance stands for one of the original's, and does the same to the same cells."""
    old, domain = source.action, instances(action)
    pairs = source.pairs.intersect_domain(domain)
    details = action.place, old.place, action.array
    statements = canonical(action.statement, fp), canonical(old.statement, fp)
    if not (pairs.is_single_valued() and _Alike(*statements, pairs).in_all()):
        raise Doubt(Gap.OTHER_STATEMENT, domain, *details)
    if action.unordered and not reorderable_op(old.statement, fp):
        raise Doubt(Gap.UNORDERED, domain, *details)
    stray = domain.subtract(pairs.intersect_range(instances(old)).domain())
    calls.require_none(stray, Gap.ADDED_INSTANCES, *details)
    return Source(old, pairs)


class _Alike(NamedTuple):
    new: Statement
    old: Statement
    pairs: Relation

    def in_all(self) -> bool:
        parts = ((each.target, each.value, each.guard) for each in (self.new, self.old))
        return all(map(self.same, *parts))

    def same(self, new: Expr | None, old: Expr | None) -> bool:
        if new is None or old is None or new.dtype != old.dtype:
            return new is old
        names, numbers = (
            (self.old.iterators, self.new.iterators),
            (integer_value(old), integer_value(new)),
        )
        if numbers[0] is not None and numbers[1] is not None:
            return relations.agree(self.pairs, (names[0], numbers[0]), (names[1], numbers[1]), 0)
        if type(new) is not type(old) or len(operands(new)) != len(operands(old)):
            return False
        match new, old:
            case Holds(), Holds():
                return relations.agree(
                    self.pairs, (names[0], old.condition), (names[1], new.condition), 0
                )
            case Access(), Access():
                extra = relations.lookup_names(len(new.lookups))
                cells = relations.extended(self.pairs, len(extra))
                if new.array != old.array or not cells.apply_range(
                    to_map(old.indices, names[0] + extra)
                ).is_subset(to_map(new.indices, names[1] + extra)):
                    return False
            case Call(), Call():
                if new.op != old.op:
                    return False
                if commutes(new) and not self.same(new.args[0], old.args[0]):
                    return all(map(self.same, new.args, old.args[::-1]))
                if commutes(new):
                    return self.same(new.args[1], old.args[1])
            case _ if not operands(new):
                return new == old
        return all(map(self.same, operands(new), operands(old)))


class _Subtree:
    """Some actions in a row, that share at least `depth` loops."""

    def __init__(self, actions: Sequence[Action], depth: int, sources: Sources) -> None:
        self.actions, self.depth, self._sources = actions, depth, sources
        self._hulls: dict[int, dict[Action, Relation]] = {}
        self._parts: list[_Subtree] | None = None

    @property
    def is_loop(self) -> bool:
        first, last = self.actions[0].address, self.actions[-1].address
        return len(first) > self.depth + 1 and first[self.depth] == last[self.depth]

    @property
    def parts(self) -> list[_Subtree]:
        """The body of a loop, or the two halves of a sequence, or nothing for one statement."""
        if self._parts is None:
            runs = [
                list(e) for _, e in groupby(self.actions, lambda each: each.address[self.depth])
            ]
            halves = [runs[: len(runs) // 2], runs[len(runs) // 2 :]] if len(runs) > 1 else []
            self._parts = [
                _Subtree([each for run in half for each in run], self.depth, self._sources)
                for half in halves
            ]
            if self.actions and self.is_loop:
                self._parts = [_Subtree(self.actions, self.depth + 1, self._sources)]
        return self._parts

    def hull(self, count: int) -> dict[Action, Relation]:
        """By old action, from the first `count` iterators to instances that run there, or more.
        It is exact for one action."""
        if count not in self._hulls:
            shared = shared_depth(self.actions[0].address, self.actions[-1].address)
            found: dict[Action, list[Relation]] = {}
            if count < shared and len(self.actions) > 1:
                found = {old: [leading(each, count)] for old, each in self.hull(shared).items()}
            for action in () if found else self.actions:
                old, pairs = self._sources[action]
                found.setdefault(old, []).append(leading(pairs, count))
            self._hulls[count] = {old: enclosing(each) for old, each in found.items()}
        return self._hulls[count]


class _Order:
    def __init__(self, sources: Sources, calls: ValidCalls, fp: FpMode) -> None:
        self._sources, self._calls, self._fp = sources, calls, fp
        self._conflicts = cache(self._find_conflicts)
        self._bodies: dict[tuple[int, ...], _Subtree] = {}

    def check(self, tree: _Subtree, depth: int) -> None:
        if len(parts := tree.parts) == 1:
            self._bodies[tree.actions[0].address[: depth + 1]] = parts[0]
            self._require_none(self._crossing(parts[0], parts[0], depth, -1))
            self.check(parts[0], depth + 1)
        elif parts:
            self._require_none(self._crossing(parts[1], parts[0], depth, 0))
            for part in parts:
                self.check(part, depth)

    def carries_nothing(self, new: Routine, loop: Concurrency) -> bool:
        """No conflict is known to be reversed, so only those that run forwards are left."""
        actions = list(filter(loop.holds, new.actions))
        if loop.kind == "team" or not all(each in self._sources for each in actions):
            return False
        if any(reorderable_op(self._sources[e].action.statement, self._fp) for e in actions):
            return False
        for level in loop.levels if actions else ():
            body = self._bodies[actions[0].address[: level + 1]]
            if next(self._crossing(body, body, level, 1), None):
                return False
        return True

    def _require_none(self, found: Iterator[tuple[Action, Action, Relation]]) -> None:
        for first, second, pairs in found:
            raise Doubt(Gap.REVERSED, pairs.domain(), second.place, first.place, second.array)

    def _crossing(
        self, first: _Subtree, second: _Subtree, depth: int, direction: int
    ) -> Iterator[tuple[Action, Action, Relation]]:
        """Conflicts whose earlier instance in the original is in `first`, and the later one in
        `second`. The `depth` outer loops tie, and the next one moves in the `direction`, if any."""
        count, placed = depth + abs(direction), (falling, tied, rising)[direction + 1]

        def search(first: _Subtree, second: _Subtree) -> Iterator[tuple[Action, Action, Relation]]:
            one, other = first.hull(count).get(earlier), second.hull(count).get(later)
            if one is None or other is None or conflicts is None:
                return
            if not direction and one.domain().is_disjoint(other.domain()):
                return
            pairs = placed(one.apply_range(conflicts).apply_range(other.reverse()), depth)
            if pairs.is_empty():
                return
            if len(first.actions) == len(second.actions) == 1:
                if self._calls.among(pairs.domain()) is not None:
                    yield first.actions[0], second.actions[0], pairs
            elif len(first.actions) >= len(second.actions):
                yield from (found for part in first.parts for found in search(part, second))
            else:
                yield from (found for part in second.parts for found in search(first, part))

        for earlier, later in product(first.hull(count), second.hull(count)):
            conflicts = self._conflicts(earlier, later)
            yield from search(first, second)

    def _find_conflicts(self, first: Action, second: Action) -> Relation | None:
        """An instance conflicts with itself too, so that none can run twice."""
        ops = [reorderable_op(each.statement, self._fp) for each in (first, second)]
        found = [instances(first).identity()] if first is second else []
        for one, other in product(accesses(first), accesses(second)):
            if one.access.array != other.access.array or not (one.writes or other.writes):
                continue
            are_updates = first.statement.accumulates(one) and second.statement.accumulates(other)
            if ops[0] and ops[0] == ops[1] and are_updates:
                continue
            pairs = touched(first, one).apply_range(touched(second, other).reverse())
            depth = shared_depth(first.address, second.address)
            found += [rising(pairs, level) for level in range(depth)]
            found += [tied(pairs, depth)] * (first.address < second.address)
        found = [each for each in found if not each.is_empty()]
        return union(found).coalesce() if found else None
