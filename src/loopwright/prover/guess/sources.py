"""For a rewrite that keeps the statements: which old instance each new one is.

Equal subscripts mostly tell. Where they do not, as of a stencil's time, the k-th store to a cell
stands for the original's k-th. That is counted at a few small points, and extended linearly.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from loopwright.ir.affine import Affine, affine, conjuncts, var
from loopwright.ir.expr import Access, Call, Expr, operands
from loopwright.ir.types import FpMode
from loopwright.poly import spaces
from loopwright.poly.convert import to_map
from loopwright.poly.spaces import Points, Relation
from loopwright.prover.check.doubts import ValidCalls, instances
from loopwright.prover.check.forms import canonical, commutes, integer_value
from loopwright.prover.check.order import Source, Sources, has_same_storage, useful
from loopwright.prover.routine import Action, Routine

_MOST_ALIGNMENTS = 16
_MOST_MODELS = 2
# Stores are counted at sizes below the first of these that there are instances for.
_SIZE_LIMITS = (12, 80, 600, 5000)
_Indices = tuple[tuple[Affine, Affine], ...]


def guess_sources(old: Routine, new: Routine, calls: ValidCalls, fp: FpMode) -> Sources | None:
    if not has_same_storage(old, new) or len(useful(new)) != len(new.actions):
        return None
    forms = {each: canonical(each.statement, fp) for each in (*useful(old), *new.actions)}
    parts = {a: tuple(filter(None, (s.target, s.value, s.guard))) for a, s in forms.items()}
    candidates: dict[Action, list[Source]] = {}
    for action in new.actions:
        rivals = (each for each in old.writers.get(action.array, ()) if each in parts)
        found = (_by_subscripts(action, each, parts[action], parts[each]) for each in rivals)
        candidates[action] = [each for each in found if each is not None]
        if not candidates[action]:
            return None
    counter, sources = _StoreCounter(old, new, calls), {}
    skews: dict[Action, list[tuple[Action, Relation]]] = {}
    for action in sorted(candidates, key=_generality):
        listed = candidates[action]
        if len(listed) > 1:
            domain = instances(action)
            fitting = [
                e
                for e in listed
                if domain.is_subset(e.pairs.intersect_range(instances(e.action)).domain())
            ]
            listed = fitting or listed
        if len(listed) == 1 and listed[0].pairs.is_single_valued():
            sources[action] = listed[0]
        elif len(listed) == 1 and (named := _by_names(action, listed[0])) is not None:
            sources[action] = named
        elif (alike := _skewed_alike(action, listed, skews, counter)) is not None:
            sources[action] = alike
        elif (counted := counter.fitted(action, listed)) is not None:
            sources[action] = counted
            skews.setdefault(counted.action, []).append((action, counted.pairs))
        else:
            return None
    return sources


def _generality(action: Action) -> tuple[int, int]:
    parts = conjuncts(action.statement.domain)
    return -len(action.counters), sum(getattr(each, "op", "") == "==" for each in parts)


def _skewed_alike(
    action: Action,
    candidates: list[Source],
    skews: dict[Action, list[tuple[Action, Relation]]],
    counter: _StoreCounter,
) -> Source | None:
    """Generated code gives a counter one meaning in all the copies of a statement. That spares
    counting at more than one point."""
    own = dict(action.counters)
    for old, pairs in candidates:
        for model, known in skews.get(old, ())[:_MOST_MODELS]:
            theirs = dict(model.counters)
            shared = [name for name in own if name in theirs]
            ours, others = (
                to_map(tuple(values[name] for name in shared), each.statement.iterators)
                for values, each in ((own, action), (theirs, model))
            )
            both = pairs.intersect(ours.apply_range(others.reverse()).apply_range(known))
            if both.is_single_valued() and counter.bears_out(action, Source(old, both)):
                return Source(old, both)
    return None


def _by_subscripts(
    new: Action, old: Action, ones: tuple[Expr, ...], others: tuple[Expr, ...]
) -> Source | None:
    """The old instances with the same subscripts, if each new one has some."""
    names, domain = (new.statement.iterators, old.statement.iterators), instances(new)
    for _, indices in zip(range(_MOST_ALIGNMENTS), _aligned(ones, others), strict=False):
        sides = tuple(zip(*indices, strict=True)) or ((), ())
        pairs = to_map(sides[0], names[0]).apply_range(to_map(sides[1], names[1]).reverse())
        if domain.is_subset(pairs.domain()):
            return Source(old, pairs)
    return None


def _by_names(new: Action, found: Source) -> Source | None:
    """A counter that the subscripts leave open may have kept its name, as a stencil's time does."""
    old, pairs = found
    counters = {name.rstrip("_"): value for name, value in new.counters}
    for name, value in old.counters:
        if name in counters and not pairs.is_single_valued():
            one, other = (
                to_map((counters[name],), new.statement.iterators),
                to_map((value,), old.statement.iterators),
            )
            narrower = pairs.intersect(one.apply_range(other.reverse()))
            pairs = narrower if pairs.domain().is_subset(narrower.domain()) else pairs
    fits = pairs.is_single_valued() and instances(new).is_subset(
        pairs.intersect_range(instances(old)).domain()
    )
    return Source(old, pairs) if fits else None


def _aligned(ones: tuple[Expr, ...], others: tuple[Expr, ...]) -> Iterator[_Indices]:
    """For each way in which the expressions have one shape, the indices that must be equal."""
    if len(ones) != len(others):
        return
    if not ones:
        yield ()
        return
    for first in _aligned_one(ones[0], others[0]):
        for rest in _aligned(ones[1:], others[1:]):
            yield tuple(dict.fromkeys((*first, *rest)))


def _aligned_one(new: Expr, old: Expr) -> Iterator[_Indices]:
    one, other = integer_value(new), integer_value(old)
    if one is not None and other is not None:
        yield ((one, other),)
    elif type(new) is type(old) and new.dtype == old.dtype:
        own: _Indices = ()
        if isinstance(new, Access) and isinstance(old, Access):
            if new.array != old.array:
                return
            pairs = zip(new.indices, old.indices, strict=True)
            own = tuple(
                each for each in pairs if not any(n[0] == "?" for e in each for n in e.names)
            )
        if isinstance(new, Call) and isinstance(old, Call) and new.op != old.op:
            return
        orders = [operands(old), operands(old)[::-1]][
            : 1 + (isinstance(new, Call) and commutes(new))
        ]
        yield from ((*own, *rest) for each in orders for rest in _aligned(operands(new), each))


class _Store(NamedTuple):
    action: Action
    instance: tuple[int, ...]


class _StoreCounter:
    def __init__(self, old: Routine, new: Routine, calls: ValidCalls) -> None:
        self._old, self._new, self._calls = old, new, calls
        self._sizes = sorted(new.sizes.keys() | old.sizes.keys())
        self._timelines = cache(self._timeline)
        # By new action: sizes with an instance, and the old store that it is.
        self._seen: dict[Action, list[tuple[tuple[int, ...], _Store]]] = {}

    def fitted(self, action: Action, candidates: list[Source]) -> Source | None:
        statement, count = action.statement, len(self._sizes)
        if statement.target.lookups:
            return None
        rest = domain = spaces.with_sizes(
            instances(action).intersect_params(self._calls.sizes), self._sizes
        )
        rank, hull, old = count + len(statement.iterators), None, None
        seen = self._seen.setdefault(action, [])
        for _ in range(rank + 2):
            if not seen:
                point = self._small(rest)
                if point is None:
                    break
                self._count(action, point)
                seen.sort(key=lambda each: each[0] != point)
                if not seen:
                    return None
            for point, store in (
                seen if len(seen) < 4 else (seen[0], seen[len(seen) // 2], seen[-1])
            ):
                if old not in (None, store.action):
                    return None
                one, old = spaces.single(point + store.instance), store.action
                hull = one if hull is None else hull.union(one).affine_hull().remove_divs().to_set()
            seen.clear()
            assert hull is not None
            rest = domain.subtract(spaces.as_relation(hull, rank).domain().remove_divs())
        if hull is None or old is None:
            return candidates[0] if rest.is_empty() else None
        pairs = spaces.as_relation(
            spaces.without_sizes(hull, self._sizes), len(statement.iterators)
        )
        return Source(old, pairs) if pairs.is_single_valued() else None

    def bears_out(self, action: Action, source: Source) -> bool:
        domain = instances(action).intersect_params(self._calls.sizes)
        if not domain.is_subset(source.pairs.intersect_range(instances(source.action)).domain()):
            return False
        seen = self._seen.setdefault(action, [])
        if not seen and (point := self._small(spaces.with_sizes(domain, self._sizes))) is not None:
            self._count(action, point)
        pairs = spaces.with_sizes(spaces.graph(source.pairs), self._sizes)
        return all(
            store.action is source.action and spaces.single(point + store.instance).is_subset(pairs)
            for point, store in seen[:1] + seen[-1:]
        )

    def _small(self, points: Points) -> tuple[int, ...] | None:
        found = (spaces.sample(points, len(self._sizes), limit) for limit in _SIZE_LIMITS)
        return next((each for each in found if each is not None), None)

    def _count(self, action: Action, point: tuple[int, ...]) -> None:
        """Pair up all the stores to the cell of one instance."""
        sizes, statement = point[: len(self._sizes)], action.statement
        values = dict(zip((*self._sizes, *statement.iterators), point, strict=True))
        cell = spaces.single(sizes + tuple(e.evaluate(values) for e in statement.target.indices))
        new, old = (self._stores(each, action.array, cell) for each in (self._new, self._old))
        for one, other in zip(new, old, strict=False):
            self._seen.setdefault(one.action, []).append((sizes + one.instance, other))

    def _stores(self, routine: Routine, array: str, cell: Points) -> list[_Store]:
        writers = {each.address: each for each in routine.writers[array]}
        found = []
        for time in sorted(spaces.listed(cell.apply(self._timelines(routine, array)))):
            length = next(k for k in range(1, len(time) + 1, 2) if time[:k:2] in writers)
            found.append(_Store(writers[time[:length:2]], time[1:length:2]))
        return found

    def _timeline(self, routine: Routine, array: str) -> Relation:
        """From the sizes and a cell to the times of its stores, which sort as they run."""
        writers, parts = routine.writers[array], []
        length = max(2 * len(each.address) - 1 for each in writers)
        for action in writers:
            statement = action.statement
            time = [affine(0)] * length
            time[: 2 * len(action.address) : 2] = map(affine, action.address)
            time[1 : 2 * len(statement.iterators) : 2] = map(var, statement.iterators)
            placed = instances(action).apply(
                to_map((*statement.target.indices, *time), statement.iterators)
            )
            rank = len(self._sizes) + len(statement.target.indices)
            parts.append(spaces.as_relation(spaces.with_sizes(placed, self._sizes), rank))
        return spaces.union(parts)
