"""Advice for a rewrite whose statements each do one affine piece of the original's work.

That is so of all that our own steps make. Each claim is then one convex set, however many tiles
and copies lie between a store and its reads.
"""

from __future__ import annotations

from collections.abc import Mapping

from loopwright.ir.expr import Call
from loopwright.poly.spaces import Relation
from loopwright.prover.check.flows import Flows, Term
from loopwright.prover.check.values import Claim
from loopwright.prover.guess.advice import Lookahead


class Hulls(Lookahead):
    def __init__(self, old: Flows, new: Flows, sums: Mapping[str, str]) -> None:
        super().__init__(old, new, sums)
        self._found: dict[Claim, Relation] = {}

    def generalised(self, claim: Claim, pairs: Relation, needed_by: tuple[Claim, ...]) -> Relation:
        known = self._found.get(claim)
        hull = (pairs if known is None else known.union(pairs)).affine_hull().remove_divs().to_map()
        within = hull.intersect_domain(self._domain(claim[0])).intersect_range(
            self._domain(claim[1])
        )
        if not (hull.is_single_valued() or within.is_single_valued()):
            return pairs
        self._found[claim] = hull
        return within

    def swaps(self, new: Term, old: Term, pairs: Relation) -> bool:
        """Only a front end turns operands round, in making `a < b ? a : b` a minimum."""
        assert isinstance(new.expr, Call)
        ones, others = ([_looks(each) for each in term.operands] for term in (new, old))
        return new.expr.op in ("min", "max") and ones != others and ones == others[::-1]

    def _reads(self, new: Term, old: Term, pairs: Relation, depth: int) -> Relation:
        """Our steps leave an argument's cells where they are."""
        is_same = new.is_read and old.is_read and new.array == old.array
        return super()._reads(
            new, old, pairs, -1 if is_same and self._old.routine.outlives(old.array) else depth
        )


def _looks(term: Term) -> tuple[bool, str | None]:
    """Whether it is the cell that is updated, and its operator."""
    is_own = term.action is not None and term.expr == term.action.statement.target
    return is_own, term.expr.op if isinstance(term.expr, Call) else None
