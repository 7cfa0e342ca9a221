"""What a translation takes for granted about the sizes, which becomes its precondition."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeVar

from loopwright.frontend.python.sizes import Sizes
from loopwright.ir.affine import (
    FALSE,
    TRUE,
    Affine,
    Condition,
    Constraint,
    all_of,
    conjuncts,
    var,
)
from loopwright.ir.errors import Place
from loopwright.ir.program import Extent, Requirement
from loopwright.poly.arithmetic import exists, greatest, implies, simplify

_T = TypeVar("_T", Affine, Condition)

# With each of the others, finding the clauses that add nothing would take quadratic time.
_NEIGHBOURS = 12


@dataclass(frozen=True)
class Reach:
    """Where code runs: in the iterations that meet `domain`, or unless `certain`, in some."""

    iterators: tuple[str, ...] = ()
    domain: Condition = TRUE
    # The tests of the data that it is under, each with its outcome.
    guards: tuple[tuple[Place, bool], ...] = ()
    # Behind an exit, or a bound from data.
    skippable: bool = False
    # The iterators of which only the data can tell how far they go.
    open_ended: frozenset[str] = frozenset()

    @property
    def guarded(self) -> bool:
        return bool(self.guards)

    @property
    def certain(self) -> bool:
        return not (self.guarded or self.skippable)

    def within(self, condition: Condition, *iterators: str) -> Reach:
        return replace(self, iterators=self.iterators + iterators, domain=self.domain & condition)

    def under(self, test: Place, outcome: bool) -> Reach:
        return replace(self, guards=(*self.guards, (test, outcome)))

    def opened(self, *iterators: str) -> Reach:
        return replace(self, skippable=True, open_ended=self.open_ended.union(iterators))


class Assumptions:
    """Requirements are what any call must meet.

    Given the sizes of an `example` call, what is convenient and true of that call may be assumed
    as well: that a slice needs no clamping, or that an array is broadcast. The program then serves
    only calls of the same kind.
    """

    def __init__(self, sizes: Sizes, example: dict[str, int] | None) -> None:
        self.requirements: list[Requirement] = []
        # Sizes that must equal a function of others, and give way to it.
        self.equal: dict[str, Affine] = {}
        self.example = example
        self._sizes = sizes
        self._equations: list[Condition] = []
        self._clauses: dict[Condition, None] = {}
        self._bounds: dict[Affine, Constraint] = {}

    def normal(self, value: _T) -> _T:
        return value if value.names.isdisjoint(self.equal) else value.substitute(self.equal)

    def holds(self, claim: Condition, scope: Reach) -> bool:
        if (claim := self.normal(claim)) == TRUE:
            return True
        domain = self.normal(scope.domain)
        return implies(self._known(claim.names | domain.names) & domain, claim)

    def greatest(self, value: Affine, scope: Reach) -> Affine | None:
        """The most that `value` can be, as a function of the sizes, if it has a bound."""
        if value.names <= self._sizes.declared.keys():
            return value
        value, domain = self.normal(value), self.normal(scope.domain)
        where = domain & self._known(domain.names | value.names)
        return greatest(value, self._varying(scope, where.names | value.names), where)

    def foresee(self, claim: Condition, scope: Reach) -> bool | None:
        """Whether `claim` holds throughout `scope` in the example, if that can be told."""
        return None if self.example is None else self._evaluate(self._always(claim, scope))

    def assume(self, claim: Condition, scope: Reach, *, simply: bool = True) -> bool:
        """Whether `claim` may be relied on from now on.

        Where it could hold for several reasons, `simply` assumes only the example's.
        """
        if self.holds(claim, scope):
            return True
        if simply and self._evaluate(claim):
            needed = claim
        elif self.foresee(claim, scope):
            needed = self._always(claim, scope)
        else:
            return False
        self._add(self._reason(needed) if simply else needed)
        return True

    def is_affordable(self, claim: Condition, scope: Reach) -> bool:
        """Whether some sizes make `claim` hold throughout `scope`, and do not leave that empty."""
        return not self.holds(~self._always(claim, scope), scope)

    def decide(self, claim: Condition, scope: Reach) -> bool | None:
        """Whether `claim` holds throughout `scope`, in every call that the program serves."""
        if self.assume(claim, scope):
            return True
        if self.holds(~claim, scope):
            return False
        if self.foresee(claim, scope) is None:
            return None
        self._add(self._reason(~self._always(claim, scope)))
        return False

    def typical(self, value: Affine) -> int | None:
        """`value`, if it is a constant or the example has it. Nothing is assumed."""
        value, example = self.normal(value), self.example or {}
        return value.evaluate(example) if value.names <= example.keys() else None

    def require(
        self, claim: Condition, scope: Reach, error: type[Exception], message: str, place: Place
    ) -> None:
        if (needed := self._always(claim, scope)) != TRUE:
            self.requirements.append(Requirement(needed, error, message, place))
            self._add(needed)

    def grant(self, claim: Condition) -> None:
        """Rely on what the caller sees to."""
        self._add(claim)

    def broken(self) -> Requirement | None:
        """The first requirement that the example does not meet."""
        return next((r for r in self.requirements if self._evaluate(r.condition) is False), None)

    def pin(self, value: Affine) -> int | None:
        """`value` as a constant, if need be by serving only the example's."""
        if (value := self.normal(value)).is_constant:
            return value.constant
        if self.example is None or not value.names <= self.example.keys():
            return None
        self._add(all_of(var(name).equals(self.example[name]) for name in sorted(value.names)))
        return value.evaluate(self.example)

    def given(self, names: frozenset[str]) -> Condition:
        """The plain constraints that are known among `names`."""
        known = (c for c in self._clauses if isinstance(c, Constraint) and c.names <= names)
        return all_of((*self._facts(names), *known))

    def _known(self, names: frozenset[str]) -> Condition:
        """What is `given`, and the ranges of those that come from data."""
        lets = self._sizes.lets
        ranges = self.normal(all_of(lets[name] for name in sorted(names) if name in lets))
        return self.given(names | ranges.names) & ranges

    def _varying(self, scope: Reach, names: frozenset[str]) -> tuple[str, ...]:
        return *scope.iterators, *sorted(names & self._sizes.lets.keys())

    def _facts(self, names: frozenset[str]) -> list[Condition]:
        return [Constraint(var(name), ">=") for name in sorted(names) if self._is_extent(name)]

    def _is_extent(self, name: str) -> bool:
        size = self._sizes.declared.get(name)
        return size is not None and isinstance(size.value, Extent)

    def precondition(self) -> Condition:
        kept = dict(self._clauses)
        for clause in self._clauses:
            del kept[clause]
            others = [other for other in kept if other.names <= clause.names]
            # Those that came just after it, and just before.
            others[_NEIGHBOURS:-_NEIGHBOURS] = ()
            facts = all_of(self._facts(clause.names))
            plain = facts & all_of(other for other in others if isinstance(other, Constraint))
            if not any(implies(plain & other, clause) for other in (TRUE, *others)):
                kept[clause] = None
        return all_of((*self._equations, *kept))

    def _evaluate(self, condition: Condition) -> bool | None:
        if self.example is None or not condition.names <= self.example.keys():
            return None
        return condition.evaluate(self.example)

    def _reason(self, condition: Condition) -> Condition:
        """A conjunction that implies `condition`, and like it is true of the example."""
        if isinstance(condition, Constraint):
            return condition
        if condition.op == "and":
            return all_of(map(self._reason, condition.parts))
        return self._reason(next(part for part in condition.parts if self._evaluate(part)))

    def _always(self, claim: Condition, scope: Reach) -> Condition:
        """The condition on sizes under which `claim` holds throughout `scope`."""
        clauses = []
        domain = self.normal(scope.domain)
        for part in conjuncts(self.normal(claim)):
            if not self.holds(part, scope):
                names = part.names | domain.names
                given, varying = self.given(names), self._varying(scope, names)
                failing = exists(varying, self._known(names) & domain & ~part)
                clauses += [_tidy(clause, given) for clause in conjuncts(~failing)]
        return all_of(clauses)

    def _add(self, condition: Condition) -> None:
        for clause in conjuncts(condition):
            clause = self.normal(clause)
            if solved := self._solved(clause):
                self._eliminate(*solved, clause)
            elif clause != TRUE and self._tightens(clause):
                self._clauses[clause] = None

    def _tightens(self, clause: Condition) -> bool:
        """Of `n >= 2`, `n >= 4`, ... only the strongest is kept: each question cites them."""
        if not isinstance(clause, Constraint) or clause.op != ">=":
            return True
        old = self._bounds.get(bounded := clause.value - clause.value.constant)
        if old is not None:
            if old.value.constant <= clause.value.constant:
                return False
            del self._clauses[old]
        self._bounds[bounded] = clause
        return True

    def _solved(self, clause: Condition) -> tuple[str, Affine] | None:
        """The latest size that an equation determines, and its value."""
        if not isinstance(clause, Constraint) or clause.op != "==" or not clause.value.is_linear:
            return None
        # What the example decides must stay in terms that the example has.
        candidates = clause.names.difference(self.example or ()) or clause.names
        for name in reversed(self._sizes.declared):
            if name in candidates and abs(weight := clause.value.coefficient(name)) == 1:
                return name, var(name) - clause.value * weight
        return None

    def _eliminate(self, name: str, value: Affine, equation: Condition) -> None:
        self._equations.append(equation)
        self.equal = {key: old.substitute({name: value}) for key, old in self.equal.items()}
        self.equal[name] = value
        clauses, self._clauses, self._bounds = self._clauses, {}, {}
        self._add(all_of(clauses) & (value >= 0 if self._is_extent(name) else TRUE))


def _tidy(clause: Condition, given: Condition) -> Condition:
    short = simplify(clause, given)
    if short == FALSE or isinstance(short, Constraint):
        return short
    if short.op == "and":
        # isl spells out what a floor division means, which says nothing.
        return all_of(part for part in short.parts if not implies(TRUE, part))
    plain = all(isinstance(part, Constraint) for part in short.parts)
    return short if plain else clause
