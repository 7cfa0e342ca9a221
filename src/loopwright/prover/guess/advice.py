"""Advice for the comparison of values, from a short look at where each term comes from."""

from __future__ import annotations

from collections.abc import Mapping

from loopwright.ir.expr import Access, Call
from loopwright.ir.tree import Address
from loopwright.poly.convert import to_map, to_set
from loopwright.poly.spaces import Points, Relation, everything, leading, union
from loopwright.prover.check.flows import Flows, Term
from loopwright.prover.check.forms import commutes, integer_value
from loopwright.prover.check.values import Claim, affine_arms, stored, unequal

_LOOKAHEAD = 2
_MOST_HULLS = 6


class Lookahead:
    def __init__(self, old: Flows, new: Flows, sums: Mapping[str, str]) -> None:
        self._old, self._new, self._sums = old, new, sums
        self._hulls: dict[Claim, list[Relation]] = {}
        self._recurring: set[Claim] = set()
        self._swaps: dict[Claim, bool] = {}

    def generalised(self, claim: Claim, pairs: Relation, needed_by: tuple[Claim, ...]) -> Relation:
        """A claim that needs itself is extended to the affine hull of its pairs so far."""
        if claim in needed_by:
            self._recurring.update(needed_by[needed_by.index(claim) :])
        hulls = self._hulls.setdefault(claim, [])
        if claim not in self._recurring:
            hulls.append(pairs)
            return pairs
        domains = [self._domain(each) for each in claim]
        for at, known in enumerate([*hulls, pairs]):
            hull = known.union(pairs).affine_hull().to_map()
            within = hull.intersect_domain(domains[0]).intersect_range(domains[1])
            if within.is_single_valued() or within.is_injective():
                hulls[at : at + 1] = [hull]
                del hulls[_MOST_HULLS:]
                return within
        return pairs

    def _domain(self, term: Term) -> Points:
        if term.action is None:
            return everything(len(term.names))
        return to_set(term.action.statement.domain, term.names)

    def swaps(self, new: Term, old: Term, pairs: Relation) -> bool:
        if (new, old) not in self._swaps:
            ones, others = new.operands, old.operands
            for depth in range(-1, _LOOKAHEAD + 1):
                fits = [
                    pairs.is_subset(self._all(ones, each, pairs, depth))
                    for each in (others, others[::-1])
                ]
                if fits[0] != fits[1] or (depth >= 0 and not any(fits)):
                    break
            if fits[0] == fits[1]:
                return False
            self._swaps[new, old] = fits[1]
        return self._swaps[new, old]

    def matching(self, new: Term, old: Term, pairs: Relation) -> Relation:
        return self._narrowed(new, old, pairs, _LOOKAHEAD).coalesce()

    def counterparts(
        self, claimed: Mapping[Claim, Relation], new: Term, old: Term, pairs: Relation
    ) -> Relation:
        """As the claims about the two have it, or else those about others in the same loops."""
        own, found = list[Relation](), list[Relation]()
        for (one, other), both in claimed.items():
            if (_loops(one), _loops(other)) == (_loops(new), _loops(old)):
                found.append(
                    leading(leading(both, len(new.names)).reverse(), len(old.names)).reverse()
                )
                own += found[-1:] * ((one.action, other.action) == (new.action, old.action))
        known = union(own or found).intersect(pairs) if found else None
        return pairs if known is None else known.union(pairs.subtract_domain(known.domain()))

    def _all(self, ones: list[Term], others: list[Term], pairs: Relation, depth: int) -> Relation:
        for one, other in zip(ones, others, strict=True):
            pairs = self._narrowed(one, other, pairs, depth)
        return pairs

    def _narrowed(self, new: Term, old: Term, pairs: Relation, depth: int) -> Relation:
        """The pairs at which nothing tells the two apart within `depth` stores. Below zero, that
        is by the text alone: reads are alike if they are of one cell."""
        if pairs.is_empty():
            return pairs
        if (arms := affine_arms(new, old, pairs)) is not None:
            return union(self._narrowed(*each, depth) for each in arms)
        if new.is_read or old.is_read:
            return self._reads(new, old, pairs, depth)
        wrong = unequal(new, old, pairs)
        if wrong is not None:
            return pairs.subtract(wrong)
        if integer_value(new.expr) is not None:
            return pairs
        if isinstance(new.expr, Access) and isinstance(old.expr, Access) and new.expr.lookups:
            are_arguments = self._new.routine.outlives(new.array) and self._old.routine.outlives(
                old.array
            )
            if are_arguments and new.array != old.array:
                return pairs.subtract(pairs)
        found = self._all(new.operands, old.operands, pairs, depth)
        if isinstance(new.expr, Call) and commutes(new.expr) and not pairs.is_subset(found):
            crossed = self._all(
                new.operands, old.operands[::-1], pairs.subtract_domain(found.domain()), depth
            )
            found = found.union(crossed)
        return found

    def _reads(self, new: Term, old: Term, pairs: Relation, depth: int) -> Relation:
        nothing = pairs.subtract(pairs)
        is_same_array = new.is_read and old.is_read and new.array == old.array
        is_same_array = is_same_array and self._old.routine.outlives(old.array)
        if depth < 0 or (is_same_array and old.array in self._sums):
            return _same_cell(new, old, pairs) if is_same_array else nothing
        found = [nothing]
        for source, link in stored(self._old, old, False, self._sums):
            for feeder, step in stored(self._new, new):
                both = pairs if link is None else pairs.apply_range(link)
                both = both if step is None else both.apply_domain(step)
                if source is None or feeder is None or both.is_empty():
                    continue
                both = self._stores(feeder, source, both, depth)
                both = both if link is None else both.apply_range(link.reverse())
                found.append(
                    pairs.intersect(both if step is None else both.apply_domain(step.reverse()))
                )
        return union(found)

    def _stores(self, new: Term, old: Term, pairs: Relation, depth: int) -> Relation:
        if new.action and old.action and not new.path and not old.path:
            targets = [
                Term(term.action, (), flows.statement(term.action).target, term.names)
                for flows, term in ((self._new, new), (self._old, old))
                if term.action
            ]
            if new.action.array == old.action.array and self._old.routine.outlives(
                old.action.array
            ):
                pairs, depth = _same_cell(targets[0], targets[1], pairs), 0
        if new.is_read or old.is_read:
            return pairs
        if depth > 0 or not (new.operands and old.operands):
            return self._narrowed(new, old, pairs, max(depth - 1, 0))
        if affine_arms(new, old, pairs) is not None:
            return pairs
        wrong = unequal(new, old, pairs)
        return pairs if wrong is None else pairs.subtract(wrong)


def _loops(term: Term) -> Address | None:
    """None for what is there on entry or at the exit."""
    return term.action.address[:-1] if term.action and term.action.statement.name else None


def _same_cell(new: Term, old: Term, pairs: Relation) -> Relation:
    assert isinstance(new.expr, Access) and isinstance(old.expr, Access)
    cells = to_map(new.expr.indices, new.names), to_map(old.expr.indices, old.names)
    return pairs.intersect(cells[0].apply_range(cells[1].reverse()))
