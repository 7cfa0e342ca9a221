"""Integers that do not depend on data: affine functions, and their products with sizes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from loopwright.ir.affine import (
    Affine,
    Atom,
    Choice,
    Condition,
    Constraint,
    Extremum,
    Floor,
    Junction,
    Mod,
    Substitution,
    affine,
    all_of,
    any_of,
    choose,
    divisions_in,
    maximum,
    minimum,
)
from loopwright.ir.frozen import frozen
from loopwright.poly.arithmetic import satisfiable

# Functions of sizes, none of them constant, in a fixed order.
Factors: TypeAlias = tuple[Affine, ...]


@frozen
class Strided:
    """`linear`, plus each of the `products` of some sizes and an affine function."""

    linear: Affine
    products: tuple[tuple[Factors, Affine], ...] = ()

    @property
    def constant(self) -> int | None:
        return self.linear.constant if self.linear.is_constant and not self.products else None

    @property
    def names(self) -> frozenset[str]:
        parts = (each.names for factors, by in self.products for each in (*factors, by))
        return self.linear.names.union(*parts)

    def __add__(self, other: Strided) -> Strided:
        if not other.products:
            return Strided(self.linear + other.linear, self.products)
        return _total([((), self.linear + other.linear), *self.products, *other.products])

    def __sub__(self, other: Strided) -> Strided:
        return self + other.scaled(-1)

    def scaled(self, by: int) -> Strided:
        products = tuple((factors, each * by) for factors, each in self.products if by)
        return Strided(self.linear * by, products)

    def times(self, other: Strided, is_size: Callable[[str], bool]) -> Strided | None:
        """None unless one of the two depends on sizes alone."""
        for first, second in ((self, other), (other, self)):
            if second.constant is not None:
                return first.scaled(second.constant)
        for first, second in ((self, other), (other, self)):
            if all(map(is_size, second.names)):
                terms = []
                for more, weight in (_factored(*each) for each in second._terms()):
                    for factors, by in first._terms():
                        if all(map(is_size, by.names)):
                            factors, number = _factored(factors, by)
                            by = affine(number)
                        terms.append((_sorted((*factors, *more)), by * weight))
                return _total(terms)
        return None

    def divided(self, row: Affine) -> tuple[Strided, Strided]:
        """The products that are plainly multiples of `row`, over it, and all else."""
        factors, weight = _factored((), row)
        whole, rest = [], self._terms()[:1]
        for own, by in self.products:
            if set(factors) <= set(own) and (by // weight) * weight == by:
                left = list(own)
                for each in factors:
                    left.remove(each)
                whole.append((tuple(left), by // weight))
            else:
                rest.append((own, by))
        return _total(whole), _total(rest)

    def substitute(self, values: Substitution) -> Strided:
        """Of iterators, which no factor has."""
        return _total((factors, by.substitute(values)) for factors, by in self._terms())

    def _terms(self) -> list[tuple[Factors, Affine]]:
        return [((), self.linear), *self.products]


ZERO, ONE = Strided(affine(0)), Strided(affine(1))


def number(value: int) -> Strided:
    return Strided(affine(value))


def _sorted(factors: Iterable[Affine]) -> Factors:
    return tuple(sorted(factors, key=repr))


def _factored(factors: Factors, by: Affine) -> tuple[Factors, int]:
    if by.is_constant:
        return factors, by.constant
    weight = math.gcd(by.constant, *(each for _, each in by.terms))
    weight *= 1 if by.terms[0][1] > 0 else -1
    return _sorted((*factors, by // weight)), weight


def _total(terms: Iterable[tuple[Factors, Affine]]) -> Strided:
    sums: dict[Factors, Affine] = {}
    for factors, by in terms:
        if len(factors) == 1 and by.is_constant:
            by, factors = factors[0] * by.constant, ()
        sums[factors] = sums.get(factors, affine(0)) + by
    linear = sums.pop((), affine(0))
    for factors, by in list(sums.items()):
        # So `(i + 1) * m` and `i * m + m` are one value.
        if len(factors) == 1:
            linear, sums[factors] = linear + factors[0] * by.constant, by - by.constant
    kept = ((factors, by) for factors, by in sums.items() if by != affine(0))
    return Strided(linear, tuple(sorted(kept, key=repr)))


def magnitude(value: Affine, known: Mapping[str, int]) -> int:
    """A bound on its absolute value, given those of the names."""
    return abs(value.constant) + sum(abs(by) * _magnitude(atom, known) for atom, by in value.terms)


def _magnitude(atom: Atom, known: Mapping[str, int]) -> int:
    match atom:
        case str():
            return known[atom]
        case Floor(value, divisor):
            return magnitude(value, known) // divisor + 1
        case Mod(_, divisor):
            return divisor - 1
        case Extremum(_, values):
            return max(magnitude(each, known) for each in values)
        case Choice(_, then, otherwise):
            return max(magnitude(then, known), magnitude(otherwise, known))


def picked(test: Condition, then: Affine, otherwise: Affine) -> Affine:
    """`test ? then : otherwise`, as a minimum, a maximum or a floor where it is one."""
    if test in (then < otherwise, then <= otherwise):
        return extreme("min", then, otherwise)
    if test in (then > otherwise, then >= otherwise):
        return extreme("max", then, otherwise)
    rounds = any(divisions_in(then)) and any(divisions_in(otherwise))
    if rounds and not satisfiable(~then.equals(otherwise)):
        return otherwise
    return choose(test, then, otherwise)


def extreme(op: str, *values: Affine) -> Affine:
    parts = [part for value in values for part in _alternatives(op, value)]
    return (minimum if op == "min" else maximum)(*parts)


def _alternatives(op: str, value: Affine) -> list[Affine]:
    for atom, by in value.terms:
        if isinstance(atom, Extremum) and (atom.op == op) == (by > 0):
            rest = value - Affine(((atom, by),))
            return [part for each in atom.values for part in _alternatives(op, rest + each * by)]
    return [value]


def without_floors(condition: Condition) -> Condition:
    """`i <= n // 8` as `8 * i <= n`. Floors are what makes isl slow."""
    if isinstance(condition, Junction):
        return (all_of if condition.op == "and" else any_of)(map(without_floors, condition.parts))
    for atom, by in condition.value.terms if condition.op == ">=" else ():
        if isinstance(atom, Floor) and abs(by) == 1:
            rest = (condition.value - Affine(((atom, by),))) * atom.divisor
            plain = atom.value + rest >= 0 if by > 0 else rest + atom.divisor > atom.value
            return without_floors(plain)
    return condition


def plainly_implies(given: Condition, value: Affine) -> bool:
    """Whether a part of `given` is `value >= 0`, or that with a smaller constant."""
    claim = value >= 0
    if not isinstance(claim, Constraint):
        return claim == Junction("and", ())
    parts = given.parts if isinstance(given, Junction) and given.op == "and" else (given,)
    return any(
        isinstance(part, Constraint)
        and part.value.terms == claim.value.terms
        and part.value.constant <= claim.value.constant
        for part in parts
    )
