"""Two routines leave the same values, however they store them on the way.

A *claim* says that a term of the rewrite equals one of the original, at pairs of instances. It
holds if the two apply one operator to operands that are equal in turn. Each read leads to an
earlier store, and so to a claim about earlier instances. By induction on time all the claims hold,
once each has been reduced to others. The first ones are those for the cells at the exit.

An adviser makes claims more general, so that a loop needs only a few. Any claim that it makes is
proved like the rest.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Protocol, TypeAlias

from loopwright.ir.affine import var
from loopwright.ir.errors import Place
from loopwright.ir.expr import Access, Call, Holds, Select
from loopwright.ir.types import FpMode
from loopwright.poly import relations
from loopwright.poly.convert import to_map, to_set
from loopwright.poly.spaces import Relation, everything
from loopwright.poly.usage import reorderable_op
from loopwright.prover.check.doubts import Gap, ValidCalls
from loopwright.prover.check.flows import Flows, Term, whole_array
from loopwright.prover.check.forms import commutes, integer_value
from loopwright.prover.check.sums import matched_terms

Claim: TypeAlias = tuple[Term, Term]


class Adviser(Protocol):
    def generalised(self, claim: Claim, pairs: Relation, needed_by: tuple[Claim, ...]) -> Relation:
        """More pairs at which the claim may hold."""

    def swaps(self, new: Term, old: Term, pairs: Relation) -> bool:
        """Whether the operands of an operator that commutes have traded places."""

    def matching(self, new: Term, old: Term, pairs: Relation) -> Relation:
        """Those of the pairs at which two terms may be equal."""

    def counterparts(
        self, claimed: Mapping[Claim, Relation], new: Term, old: Term, pairs: Relation
    ) -> Relation:
        """Those of the pairs at which the actions of two terms may do the same work."""


class Equalities:
    """`sums` has the original's arrays whose updates are taken in no order, with the operator."""

    def __init__(
        self,
        old: Flows,
        new: Flows,
        calls: ValidCalls,
        fp: FpMode,
        adviser: Adviser,
        sums: Mapping[str, str],
    ) -> None:
        self.old, self.new, self.calls, self.adviser, self.sums = old, new, calls, adviser, sums
        self._fp = fp
        self.claimed: dict[Claim, Relation] = {}
        self._waiting: dict[Claim, tuple[Relation, tuple[Claim, ...]]] = {}
        self._needed_by: tuple[Claim, ...] = ()

    def check_results(self) -> None:
        routines = self.old.routine, self.new.routine
        for name in sorted({n for each in routines for n in each.writers if each.outlives(n)}):
            array = next(each.arrays[name] for each in routines if name in each.arrays)
            cells = whole_array(Access(name, array.dtype, (var("_"),) * len(array.shape)))
            self.claim(
                self.new.exit(cells), self.old.exit(cells), everything(len(array.shape)).identity()
            )
        self.settle()

    def settle(self) -> None:
        while self._waiting:
            claim = next(iter(self._waiting))
            pairs, before = self._waiting.pop(claim)
            self._needed_by = (*before, claim)
            self._compare(*claim, pairs)
        self._needed_by = ()

    def claim(self, new: Term, old: Term, pairs: Relation) -> None:
        claim, known = (new, old), self.claimed.get((new, old))
        if known is not None and pairs.is_subset(known):
            return
        pairs = _joined(self.adviser.generalised(claim, pairs, self._needed_by), pairs)
        self.claimed[claim] = pairs if known is None else _joined(pairs, known)
        if claim in self._waiting:
            pairs = _joined(pairs, self._waiting[claim][0])
        self._waiting[claim] = pairs, self._needed_by

    def refute(self, gap: Gap, new: Term | None, old: Term | None, pairs: Relation) -> None:
        """Unless no valid call has any of the pairs."""
        places = self._place(new, 0), self._place(old, 1)
        array = (
            self._needed_by[0][1].array
            if self._needed_by and self._needed_by[0][1].is_read
            else None
        )
        self.calls.require_none(pairs.domain(), gap, *places, array)

    def _place(self, term: Term | None, side: int) -> Place | None:
        terms = (term, *(claim[side] for claim in reversed(self._needed_by)))
        return next((each.action.place for each in terms if each and each.action), None)

    def _compare(self, new: Term, old: Term, pairs: Relation) -> None:
        if pairs.is_empty():
            return None
        if (
            new.action
            and not new.path
            and new.action.unordered
            and not reorderable_op(new.action.statement, self._fp)
        ):
            return self.refute(Gap.UNORDERED, new, old, pairs)
        if (arms := affine_arms(new, old, pairs)) is not None:
            for each in arms:
                self._compare(*each)
        elif new.is_read or old.is_read:
            self._follow(new, old, pairs)
        elif old.action is None and self._is_garbage(old.array):
            pass  # The original computes with garbage, so any value will do.
        elif new.action is None and not any(
            e.routine.outlives(new.array) for e in (self.new, self.old)
        ):
            self.refute(Gap.UNINITIALISED, new, old, pairs)
        elif (wrong := unequal(new, old, pairs)) is not None:
            self.refute(Gap.OTHER_VALUE, new, old, wrong)
        else:
            self._compare_operands(new, old, pairs)
        return None

    def _is_garbage(self, name: str) -> bool:
        routine = self.old.routine
        return name in routine.arrays and not routine.outlives(name) and name not in routine.stale

    def _compare_operands(self, new: Term, old: Term, pairs: Relation) -> None:
        if integer_value(new.expr) is not None:
            return
        others = old.operands
        if (
            isinstance(new.expr, Call)
            and commutes(new.expr)
            and self.adviser.swaps(new, old, pairs)
        ):
            others.reverse()
        for one, other in zip(new.operands, others, strict=True):
            self._compare(one, other, pairs)
        if isinstance(new.expr, Access) and new.expr.lookups:
            # The two look up the same place, so it is enough that all places are alike.
            self._follow(new, old, relations.extended(pairs, len(new.expr.lookups)), gathers=True)

    def _follow(self, new: Term, old: Term, pairs: Relation, gathers: bool = False) -> None:
        """Go back to what was stored, on both sides at once, and claim that those are equal."""
        for source, link in stored(self.old, old, gathers, self.sums):
            reached = pairs if link is None else pairs.apply_range(link)
            if reached.is_empty():
                continue
            if source is None:
                self.refute(Gap.UNINITIALISED, None, old, reached)
            elif (source.is_read or (gathers and link is None)) and source.array in self.sums:
                self._as_sum(new, source, reached, gathers)
            else:
                for feeder, step in stored(self.new, new, gathers):
                    both = reached if step is None else reached.apply_domain(step)
                    if feeder is None:
                        self.refute(Gap.UNINITIALISED, new, old, both)
                    elif not both.is_empty():
                        self.claim(feeder, source, both)

    def _as_sum(self, new: Term, old: Term, pairs: Relation, gathers: bool) -> None:
        if gathers:
            return self.refute(Gap.OTHER_TERMS, new, old, pairs)
        matched = matched_terms(
            (self.new, new), (self.old, old), pairs, self.sums, self.adviser.matching
        )
        for one, other, both in matched:
            if one is None or other is None:
                self.refute(Gap.OTHER_TERMS, one or new, other or old, both)
            else:
                self.claim(one, other, both)
        return None


def _joined(wide: Relation, other: Relation) -> Relation:
    """Their union. Coalescing often fails to see that the first has all of it."""
    return wide if other is wide or other.is_subset(wide) else wide.union(other).coalesce()


def stored(
    flows: Flows,
    term: Term,
    gathers: bool = False,
    stops: Mapping[str, str] = {},
    seen: tuple[Term, ...] = (),
) -> Iterator[tuple[Term | None, Relation | None]]:
    """What a read gets, through any copies, each with a relation to its instances. None for the
    relation means the term itself. It stops at a read of one of the `stops`."""
    if not (term.is_read or gathers) or term.array in stops or term in seen:
        yield term, None
        return
    for source, link in flows.feeders(term)[0]:
        for found, rest in (
            stored(flows, source, False, stops, (*seen, term)) if source else [(None, None)]
        ):
            if not (whole := link if rest is None else link.apply_range(rest)).is_empty():
                yield found, whole


def affine_arms(new: Term, old: Term, pairs: Relation) -> list[tuple[Term, Term, Relation]] | None:
    """If either picks an arm by its iterators, the comparison for each arm."""
    for side in (new, old):
        match side.expr:
            case Select(Holds(condition)):
                sets = (to_set(each, side.names) for each in (condition, ~condition))
                arms = list(zip(side.operands[1:], sets, strict=True))
                if side is new:
                    return [(arm, old, pairs.intersect_domain(where)) for arm, where in arms]
                return [(new, arm, pairs.intersect_range(where)) for arm, where in arms]
    return None


def unequal(new: Term, old: Term, pairs: Relation) -> Relation | None:
    """The pairs at which two terms, neither a plain read, differ apart from their operands."""
    one, other = new.expr, old.expr
    if one.dtype != other.dtype:
        return pairs
    numbers = integer_value(one), integer_value(other)
    if numbers[0] is not None and numbers[1] is not None:
        alike = to_map((numbers[0],), new.names).apply_range(
            to_map((numbers[1],), old.names).reverse()
        )
        return relations.without(pairs, alike)
    if (
        type(one) is not type(other)
        or len(new.operands) != len(old.operands)
        or numbers != (None, None)
    ):
        return pairs
    match one, other:
        case Access(), Access() if not one.lookups:
            alike = everything(len(new.names)).identity()
            return relations.without(pairs, alike) if one.array == other.array else pairs
        case Holds(), Holds():
            first, second = to_set(one.condition, new.names), to_set(other.condition, old.names)
            only_new = pairs.intersect_domain(first).subtract_range(second)
            return relations.without(
                only_new.union(pairs.subtract_domain(first).intersect_range(second)), None
            )
        case Call(), Call():
            return None if one.op == other.op else pairs
    return None if new.operands or one == other else pairs
