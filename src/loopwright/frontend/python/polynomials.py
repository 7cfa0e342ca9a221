"""Polynomials with integer coefficients, and their division by the width of a row."""

from collections import Counter
from collections.abc import Mapping
from itertools import product
from typing import TypeAlias

from loopwright.ir.affine import Affine, Atom, affine
from loopwright.ir.expr import Call, Const, Expr, Index
from loopwright.ir.types import i64

# The coefficient of each product of atoms.
Polynomial: TypeAlias = Counter[tuple[Atom, ...]]


def polynomial(expr: Expr, formulas: Mapping[str, Expr]) -> Polynomial | None:
    """`expr` multiplied out, with those sizes that `formulas` give as polynomials."""
    match expr:
        case Const(value) if expr.dtype == i64:
            return _of(affine(int(value)))
        case Index(value):
            total = _of(affine(value.constant))
            for atom, weight in value.terms:
                formula = formulas.get(atom) if isinstance(atom, str) else None
                term = (formula and polynomial(formula, formulas)) or Counter({(atom,): 1})
                total.update(_times(term, _of(affine(weight))))
            return total
        case Call("add" | "sub" | "mul" as op, (first, second)) if expr.dtype == i64:
            left, right = polynomial(first, formulas), polynomial(second, formulas)
            if left is None or right is None:
                return None
            if op == "mul":
                return _times(left, right)
            (left.update if op == "add" else left.subtract)(right)
            return left
    return None


def _of(value: Affine) -> Polynomial:
    total: Polynomial = Counter({(atom,): weight for atom, weight in value.terms})
    total[()] = value.constant
    return total


def as_affine(value: Polynomial) -> Affine | None:
    if any(weight for atoms, weight in value.items() if len(atoms) > 1):
        return None
    terms = (Affine(((atoms[0], 1),)) * weight for atoms, weight in value.items() if atoms)
    return sum(terms, affine(value[()]))


def divide(value: Polynomial, width: Affine) -> tuple[Polynomial, Polynomial]:
    """`(quotient, rest)` such that `value` is `quotient * width + rest`."""
    leading, weight = width.terms[0]
    quotient: Polynomial = Counter()
    rest = value.copy()
    for power in range(max((atoms.count(leading) for atoms in value), default=0), 0, -1):
        for atoms in [atoms for atoms in rest if atoms.count(leading) == power]:
            at = atoms.index(leading)
            step = Counter({atoms[:at] + atoms[at + 1 :]: rest[atoms] // weight})
            quotient.update(step)
            rest.subtract(_times(step, _of(width)))
    return quotient, rest


def _times(left: Polynomial, right: Polynomial) -> Polynomial:
    total: Polynomial = Counter()
    for (first, one), (second, other) in product(left.items(), right.items()):
        total[tuple(sorted(first + second, key=repr))] += one * other
    return total
