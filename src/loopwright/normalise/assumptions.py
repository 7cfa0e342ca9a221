"""The instances of a piece of code, and what is assumed of the sizes for their sake."""

from __future__ import annotations

from collections.abc import Iterable, Reversible
from dataclasses import dataclass, replace
from itertools import islice

from loopwright.ir.affine import (
    FALSE,
    TRUE,
    Affine,
    Atom,
    Condition,
    Constraint,
    Floor,
    Mod,
    all_of,
    conjuncts,
    var,
)
from loopwright.poly.arithmetic import exists, greatest, implies, satisfiable, simplify

SHORT_LOOP = 3
# An assumption is weighed against so many others, or the time would grow with their square.
_NEAR = 12
# With more loops or remainders than these, isl's exact answers may take exponential time.
_FEW_LOOPS, _FEW_REMAINDERS = 8, 3


@dataclass(frozen=True)
class Instances:
    """The instances of a piece of code. Data decide whether it runs in those that do not meet
    `surely`."""

    iterators: tuple[str, ...] = ()
    where: Condition = TRUE
    surely: Condition = TRUE
    # For each loop: how far its iterator is from its start.
    travelled: tuple[Affine, ...] = ()
    # Whether `where` bounds every iterator. If not, the data do.
    is_bounded: bool = True

    def under(self, condition: Condition) -> Instances:
        return replace(self, where=self.where & condition)

    def maybe(self) -> Instances:
        return replace(self, surely=FALSE)

    @property
    def certain(self) -> bool:
        return self.surely == TRUE

    @property
    def surely_reached(self) -> Condition:
        """The sizes for which an instance runs, whatever the data."""
        return exists(self.iterators, self.where & self.surely)

    @property
    def reached(self) -> Condition:
        """The sizes for which there is an instance."""
        return exists(self.iterators, self.where)

    @property
    def is_surely_reached(self) -> bool:
        """Whether, if there are instances, one of them runs whatever the data."""
        return self.certain or (self.surely != FALSE and implies(self.reached, self.surely_reached))

    def bounds(self, value: Affine) -> bool:
        """Whether the sizes alone limit it on both sides."""
        return self.is_bounded or all(
            greatest(each, self.iterators, self.where) is not None for each in (value, -value)
        )

    @property
    def is_intricate(self) -> bool:
        return len(self.iterators) > _FEW_LOOPS or len(_remainders(self.where)) > _FEW_REMAINDERS

    def about(self, claim: Condition) -> Instances:
        """More instances: without the loops that no constraint ties to those in the claim."""
        parts = [(part, part.names & {*self.iterators}) for part in conjuncts(self.where)]
        tied = claim.names & {*self.iterators}
        while more := {name for _, names in parts if names & tied for name in names} - tied:
            tied |= more
        return Instances(
            tuple(name for name in self.iterators if name in tied),
            all_of(part for part, names in parts if names <= tied),
            FALSE,
            tuple(each for each in self.travelled if each.names & tied),
        )

    def boxed(self) -> Instances:
        """More instances, in which each iterator has one bound on each side, in sizes alone.

        It is the same context if some iterator has no such bounds.
        """
        constraints = [part for part in conjuncts(self.where) if _is_linear(part)]
        slacks = [p.value for p in constraints if isinstance(p, Constraint) and p.op == ">="]
        # By iterator and side: the most that `side * iterator` can be.
        ends: dict[tuple[str, int], Affine] = {}

        def most(value: Affine) -> Affine:
            for name in value.names.intersection(self.iterators):
                weight = value.coefficient(name)
                value += ends[name, 1 if weight > 0 else -1] * abs(weight) - var(name) * weight
            return value

        for number, name in enumerate(self.iterators):
            outer = [each for each in slacks if each.names.isdisjoint(self.iterators[number + 1 :])]
            for side in (1, -1):
                bounds = [e + var(name) * side for e in outer if e.coefficient(name) == -side]
                if not bounds:
                    return self
                ends[name, side] = most(min(bounds, key=lambda e: len(e.names & {*self.iterators})))
        box = all_of(var(name) * side <= end for (name, side), end in ends.items())
        return Instances(self.iterators, box, FALSE)


def _is_linear(condition: Condition) -> bool:
    return isinstance(condition, Constraint) and condition.value.is_linear


def _remainders(condition: Condition) -> set[Atom]:
    if isinstance(condition, Constraint):
        return {atom for atom, _ in condition.value.terms if isinstance(atom, Floor | Mod)}
    return set().union(*map(_remainders, condition.parts))


Claim = tuple[Condition, Instances]


class SizeAssumptions:
    """They become the precondition."""

    def __init__(self) -> None:
        # What the sizes' types guarantee.
        self.ranges: dict[str, Condition] = {}
        # That a macro has the value that it has in the file.
        self.usual: dict[str, Condition] = {}
        self.parts: tuple[Condition, ...] = ()

    def facts(self, about: Condition) -> Condition:
        return all_of(self.ranges[name] for name in sorted(about.names) if name in self.ranges)

    def proves(self, claim: Condition, context: Instances) -> bool:
        if claim == TRUE:
            return True
        premises = [context.where]
        if context.is_intricate:
            linear = all_of(filter(_is_linear, conjuncts(context.where)))
            premises = [linear, context.about(claim).where]
        return any(implies(each & self.facts(claim & each), claim) for each in premises)

    def follows(self, claim: Condition, context: Instances) -> bool:
        """Whether it is proved, or assumed already."""
        return self.proves(claim, context.under(all_of(self.parts)))

    def assume(self, claims: Iterable[Claim], room: int = SHORT_LOOP) -> bool:
        """Assume that each claim holds in all its instances, unless that leaves no real case.

        `(unsigned)(i - 1) < n` wraps on purpose, and to assume otherwise would rule out every call.
        A real case has loops that get `room` far, where they can.
        """
        parts = dict.fromkeys(self.parts)
        for claim, context in claims:
            if self.proves(claim, context):
                continue
            broken = exists(context.iterators, context.where & ~claim)
            facts = self.facts(broken & context.reached)
            # The short form is about calls that get here, and may be too strong for the others.
            for given in (context.reached & facts, facts):
                new = [part for part in conjuncts(simplify(~broken, given)) if part not in parts]
                near = _nearest(parts, context.where & all_of(new))
                if self._leaves_room(all_of(near + new), context, room):
                    parts.update(dict.fromkeys(new))
                    break
            else:
                return False
        self.parts = tuple(parts)
        return True

    def precondition(self) -> Condition:
        """Without the parts that others near them imply."""
        kept: list[Condition] = []
        for number, part in enumerate(self.parts):
            later = self.parts[number + 1 : number + 1 + _NEAR]
            others = (*_nearest(kept, part), *(each for each in later if each.names & part.names))
            if not implies(all_of(each for each in others if each != part), part):
                kept.append(part)
        return all_of(kept)

    def _leaves_room(self, assumed: Condition, context: Instances, room: int) -> bool:
        names = sorted((assumed & context.where).names)
        wishes = [self.usual[name] for name in names if name in self.usual]
        for distance in dict.fromkeys((SHORT_LOOP, room)):
            wishes += [each >= distance for each in context.travelled]
        typical = context.where
        for wish in wishes:
            if satisfiable(typical & wish):
                typical &= wish
        return satisfiable(typical & assumed & self.facts(assumed))


def _nearest(parts: Reversible[Condition], about: Condition) -> list[Condition]:
    """The latest of `parts` that have a name in common with `about`."""
    related = (part for part in reversed(parts) if not part.names.isdisjoint(about.names))
    return list(islice(related, _NEAR))[::-1]
