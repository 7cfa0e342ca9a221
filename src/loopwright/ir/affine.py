"""Quasi-affine integer functions of iterators and sizes, and conditions on them.

These are mathematical integers: nothing wraps, and division floors.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, TypeAlias

from loopwright.ir.frozen import cached_property, frozen


@frozen
class Floor:
    value: Affine
    divisor: int


@frozen
class Mod:
    value: Affine
    divisor: int


@frozen
class Extremum:
    op: Literal["min", "max"]
    values: tuple[Affine, ...]


@frozen
class Choice:
    condition: Condition
    then: Affine
    otherwise: Affine


Atom: TypeAlias = str | Floor | Mod | Extremum | Choice
Substitution: TypeAlias = Mapping[str, "Affine"]


@frozen
class Affine:
    """A constant plus multiples of atoms, in canonical order. Build it with the operators."""

    terms: tuple[tuple[Atom, int], ...] = ()
    constant: int = 0

    @property
    def is_constant(self) -> bool:
        return not self.terms

    @property
    def is_linear(self) -> bool:
        return all(isinstance(atom, str) for atom, _ in self.terms)

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset().union(*(_atom_names(atom) for atom, _ in self.terms))

    def coefficient(self, name: str) -> int:
        return dict(self.terms).get(name, 0)

    def __add__(self, other: Affine | int) -> Affine:
        other = affine(other)
        return _sum((*self.terms, *other.terms), self.constant + other.constant)

    __radd__ = __add__

    def __mul__(self, factor: int) -> Affine:
        terms = tuple((atom, weight * factor) for atom, weight in self.terms if factor)
        return Affine(terms, self.constant * factor)

    __rmul__ = __mul__

    def __neg__(self) -> Affine:
        return self * -1

    def __sub__(self, other: Affine | int) -> Affine:
        return self + -other

    def __rsub__(self, other: int) -> Affine:
        return -self + other

    def __floordiv__(self, divisor: int) -> Affine:
        if divisor < 0:
            return -self // -divisor
        if divisor == 1:
            return self
        whole, rest = self._apart(divisor)
        match rest:
            case Affine((), constant):
                return whole + constant // divisor
            case Affine(((Floor(value, inner), 1),), 0):
                return whole + value // (inner * divisor)
        return whole + _of(Floor(rest, divisor))

    def __mod__(self, divisor: int) -> Affine:
        if divisor < 0:
            return -(-self % -divisor)
        _, rest = self._apart(divisor)
        match rest:
            case Affine((), constant):
                return affine(constant % divisor)
            case Affine(((Mod(value, inner), 1),), 0) if inner % divisor == 0:
                return value % divisor
        return _of(Mod(rest, divisor))

    def _apart(self, divisor: int) -> tuple[Affine, Affine]:
        """`(whole, rest)` such that `self == divisor * whole + rest`."""
        whole = tuple((atom, w // divisor) for atom, w in self.terms if w % divisor == 0)
        rest = tuple((atom, w) for atom, w in self.terms if w % divisor)
        return Affine(whole), Affine(rest, self.constant)

    def __ge__(self, other: Affine | int) -> Condition:
        return _compare(self - other, ">=")

    def __le__(self, other: Affine | int) -> Condition:
        return _compare(other - self, ">=")

    def __gt__(self, other: Affine | int) -> Condition:
        return self >= other + 1

    def __lt__(self, other: Affine | int) -> Condition:
        return self <= other - 1

    def equals(self, other: Affine | int) -> Condition:
        return _compare(self - other, "==")

    def substitute(self, values: Substitution) -> Affine:
        if self.names.isdisjoint(values):
            return self
        parts = (_atom_substitute(atom, values) * weight for atom, weight in self.terms)
        return sum(parts, affine(self.constant))

    def evaluate(self, values: Mapping[str, int]) -> int:
        return self.constant + sum(_atom_value(atom, values) * w for atom, w in self.terms)


class _Connectives:
    """`&`, `|` and `~` on conditions. Python's `and`, `or` and chained `<` are errors."""

    def __and__(self, other: Condition) -> Condition:
        return all_of((self, other))  # type: ignore[arg-type]

    def __or__(self, other: Condition) -> Condition:
        return any_of((self, other))  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        raise TypeError("a condition has no truth value; compare it with TRUE, or evaluate it")


@frozen
class Constraint(_Connectives):
    """`value >= 0` or `value == 0`."""

    value: Affine
    op: Literal[">=", "=="]

    @property
    def names(self) -> frozenset[str]:
        return self.value.names

    def __invert__(self) -> Condition:
        return self.value < 0 if self.op == ">=" else (self.value < 0) | (self.value > 0)

    def substitute(self, values: Substitution) -> Condition:
        return _compare(self.value.substitute(values), self.op)

    def evaluate(self, values: Mapping[str, int]) -> bool:
        value = self.value.evaluate(values)
        return value >= 0 if self.op == ">=" else value == 0


@frozen
class Junction(_Connectives):
    op: Literal["and", "or"]
    parts: tuple[Condition, ...]

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset().union(*(part.names for part in self.parts))

    def __invert__(self) -> Condition:
        return _join("or" if self.op == "and" else "and", (~part for part in self.parts))

    def substitute(self, values: Substitution) -> Condition:
        return _join(self.op, (part.substitute(values) for part in self.parts))

    def evaluate(self, values: Mapping[str, int]) -> bool:
        return (all if self.op == "and" else any)(part.evaluate(values) for part in self.parts)


Condition: TypeAlias = Constraint | Junction
TRUE: Condition = Junction("and", ())
FALSE: Condition = Junction("or", ())


def var(name: str) -> Affine:
    return _of(name)


def affine(value: Affine | int) -> Affine:
    return value if isinstance(value, Affine) else Affine((), value)


def minimum(*values: Affine | int) -> Affine:
    return _extremum("min", map(affine, values))


def maximum(*values: Affine | int) -> Affine:
    return _extremum("max", map(affine, values))


def choose(condition: Condition, then: Affine, otherwise: Affine) -> Affine:
    if condition == TRUE or then == otherwise:
        return then
    return otherwise if condition == FALSE else _of(Choice(condition, then, otherwise))


def all_of(parts: Iterable[Condition]) -> Condition:
    return _join("and", parts)


def any_of(parts: Iterable[Condition]) -> Condition:
    return _join("or", parts)


def conjuncts(condition: Condition) -> tuple[Condition, ...]:
    is_conjunction = isinstance(condition, Junction) and condition.op == "and"
    return condition.parts if isinstance(condition, Junction) and is_conjunction else (condition,)


def divisions_in(*parts: Affine | Condition) -> Iterator[Floor | Mod]:
    for part in parts:
        if isinstance(part, Affine):
            for atom, _ in part.terms:
                match atom:
                    case Floor(value) | Mod(value):
                        yield from (atom, *divisions_in(value))
                    case Extremum(_, values):
                        yield from divisions_in(*values)
                    case Choice(condition, then, otherwise):
                        yield from divisions_in(condition, then, otherwise)
        else:
            yield from divisions_in(*part.parts if isinstance(part, Junction) else [part.value])


def _of(atom: Atom) -> Affine:
    return Affine(((atom, 1),))


def _sum(terms: Iterable[tuple[Atom, int]], constant: int) -> Affine:
    weights: dict[Atom, int] = {}
    for atom, weight in terms:
        weights[atom] = weights.get(atom, 0) + weight
    kept = [term for term in weights.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: term[0] if isinstance(term[0], str) else f"~{term[0]!r}")
    return Affine(tuple(kept), constant)


def _extremum(op: Literal["min", "max"], values: Iterable[Affine]) -> Affine:
    pick = min if op == "min" else max
    best: dict[tuple[tuple[Atom, int], ...], int] = {}
    for value in values:
        best[value.terms] = pick(value.constant, best.get(value.terms, value.constant))
    kept = tuple(Affine(terms, constant) for terms, constant in best.items())
    return kept[0] if len(kept) == 1 else _of(Extremum(op, kept))


def _compare(value: Affine, op: Literal[">=", "=="]) -> Condition:
    if value.is_constant:
        return TRUE if Constraint(value, op).evaluate({}) else FALSE
    for atom, weight in value.terms:
        # `i < min(a, b)` is a plain conjunction, which keeps isl's sets convex.
        if op == ">=" and isinstance(atom, Extremum) and (atom.op == "min") == (weight > 0):
            rest = value - _of(atom) * weight
            return all_of(rest + each * weight >= 0 for each in atom.values)
    match value.terms:
        # So `i % 3 != 0` is one constraint, and a chain of such tests stays convex.
        case ((Mod(_, modulus), weight),) if op == ">=":
            ends = {value.constant >= 0, value.constant + weight * (modulus - 1) >= 0}
            if len(ends) == 1:
                return TRUE if ends.pop() else FALSE
    divisor = math.gcd(*(weight for _, weight in value.terms))
    if op == "==" and value.constant % divisor:
        return FALSE
    return Constraint(value // divisor, op)


def _join(op: Literal["and", "or"], parts: Iterable[Condition]) -> Condition:
    flat: dict[Condition, None] = {}
    for part in parts:
        if isinstance(part, Junction) and part.op == op:
            flat.update(dict.fromkeys(part.parts))
        elif isinstance(part, Junction) and not part.parts:
            return part
        else:
            flat[part] = None
    return next(iter(flat)) if len(flat) == 1 else Junction(op, tuple(flat))


def _atom_names(atom: Atom) -> frozenset[str]:
    match atom:
        case str():
            return frozenset((atom,))
        case Floor(value) | Mod(value):
            return value.names
        case Extremum(_, values):
            return frozenset().union(*(value.names for value in values))
        case Choice(condition, then, otherwise):
            return condition.names | then.names | otherwise.names


def _atom_substitute(atom: Atom, values: Substitution) -> Affine:
    match atom:
        case str():
            return values.get(atom, _of(atom))
        case Floor(value, divisor):
            return value.substitute(values) // divisor
        case Mod(value, divisor):
            return value.substitute(values) % divisor
        case Extremum(op, parts):
            return _extremum(op, (part.substitute(values) for part in parts))
        case Choice(condition, then, otherwise):
            return choose(
                condition.substitute(values), then.substitute(values), otherwise.substitute(values)
            )


def _atom_value(atom: Atom, values: Mapping[str, int]) -> int:
    match atom:
        case str():
            return values[atom]
        case Floor(value, divisor):
            return value.evaluate(values) // divisor
        case Mod(value, divisor):
            return value.evaluate(values) % divisor
        case Extremum(op, parts):
            return (min if op == "min" else max)(part.evaluate(values) for part in parts)
        case Choice(condition, then, otherwise):
            return (then if condition.evaluate(values) else otherwise).evaluate(values)
