"""Sums of affine functions, each multiplied by a product of sizes: `i * (m + 2) + j`."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from loopwright.ir.affine import Affine, affine, var
from loopwright.ir.expr import Call, Const, Expr, Index
from loopwright.ir.types import i64

# Functions of sizes, each without a common divisor, in canonical order.
Stride: TypeAlias = tuple[Affine, ...]


@dataclass(frozen=True)
class Polynomial:
    """Strides are not multiplied out, so that a row length stays in one piece."""

    terms: tuple[tuple[Stride, Affine], ...]

    @staticmethod
    def of(value: Affine | int) -> Polynomial:
        return Polynomial.total([((), affine(value))])

    @staticmethod
    def total(terms: Iterable[tuple[Stride, Affine]]) -> Polynomial:
        sums: dict[Stride, Affine] = {}
        for stride, index in terms:
            sums[stride] = sums.get(stride, affine(0)) + index
        return Polynomial(tuple(term for term in sums.items() if term[1] != affine(0)))

    @property
    def affine(self) -> Affine | None:
        if any(stride for stride, _ in self.terms):
            return None
        return self.terms[0][1] if self.terms else affine(0)

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial.total(self.terms + other.terms)

    def __neg__(self) -> Polynomial:
        return Polynomial(tuple((stride, -index) for stride, index in self.terms))

    def over(self, width: Affine) -> Polynomial:
        """With `i * m` as `i * (m + 1) - i`, if the width is `m + 1`."""
        terms = []
        for stride, index in self.terms:
            if len(stride) == 1 and (excess := stride[0] - width).is_constant:
                terms += [((width,), index), ((), index * excess.constant)]
            else:
                terms.append((stride, index))
        return Polynomial.total(terms)

    def factored(self, size: str, part: Affine, count: Affine) -> Polynomial:
        """With `size` as `count * part`."""
        terms = []
        for stride, index in self.terms:
            pieces = ((part, count) if each == var(size) else (each,) for each in stride)
            factors = [factor for each in pieces for factor in each]
            weight = index.coefficient(size)
            terms.append((stride_of(*factors), index - var(size) * weight))
            terms.append((stride_of(*factors, part), count * weight))
        return Polynomial.total(terms)

    def times(self, other: Polynomial, iterators: Collection[str]) -> Polynomial | None:
        """The product, unless it multiplies iterators."""
        terms = []
        for first_stride, first in self.terms:
            for second_stride, second in other.terms:
                factor, index = sorted(
                    (second, first),
                    key=lambda each: (not each.names.isdisjoint(iterators), not each.is_constant),
                )
                if not factor.names.isdisjoint(iterators):
                    return None
                scale, rest = primitive(factor)
                terms.append((stride_of(*first_stride, *second_stride, *rest), index * scale))
        return Polynomial.total(terms)


def polynomial(
    expr: Expr, iterators: Collection[str], formulas: Mapping[str, Expr]
) -> Polynomial | None:
    """An i64 expression as one. A size that `formulas` gives as a product is taken apart."""
    match expr:
        case Const(value) if expr.dtype == i64:
            return Polynomial.of(int(value))
        case Index(value):
            total = Polynomial.of(value.constant)
            for atom, weight in value.terms:
                formula = formulas.get(atom) if isinstance(atom, str) else None
                parts = polynomial(formula, iterators, formulas) if formula else None
                if parts is None:
                    parts = Polynomial.of(Affine(((atom, 1),)))
                total += Polynomial.total((stride, at * weight) for stride, at in parts.terms)
            return total
        case Call("add" | "sub" | "mul" as op, args) if expr.dtype == i64:
            left, right = (polynomial(each, iterators, formulas) for each in args)
            if left is None or right is None:
                return None
            if op == "mul":
                return left.times(right, iterators)
            return left + (right if op == "add" else -right)
    return None


def stride_of(*factors: Affine) -> Stride:
    return tuple(sorted(factors, key=repr))


def primitive(value: Affine) -> tuple[int, Stride]:
    """`value` as a number times a stride of at most one factor."""
    if value.is_constant:
        return value.constant, ()
    scale = math.gcd(value.constant, *(weight for _, weight in value.terms))
    scale *= 1 if value.terms[0][1] > 0 else -1
    terms = tuple((atom, weight // scale) for atom, weight in value.terms)
    return scale, (Affine(terms, value.constant // scale),)


def quotient(stride: Stride, divisor: Stride) -> Stride | None:
    """The other factors, if `stride` has all of `divisor`'s."""
    rest = list(stride)
    for factor in divisor:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)
