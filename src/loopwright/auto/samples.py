"""Affine functions and conditions, evaluated at many values of their names at once."""

from collections.abc import Mapping
from functools import reduce
from typing import TypeAlias

import numpy as np

from loopwright.ir.affine import Affine, Atom, Choice, Condition, Constraint, Extremum, Floor, Mod

Samples: TypeAlias = np.ndarray[tuple[int], np.dtype[np.float64]]
Mask: TypeAlias = np.ndarray[tuple[int], np.dtype[np.bool_]]
Values: TypeAlias = Mapping[str, Samples]


def value(function: Affine, values: Values) -> Samples:
    total = np.full(len(next(iter(values.values()))), float(function.constant))
    for atom, weight in function.terms:
        total += _atom(atom, values) * float(weight)
    return total


def holds(condition: Condition, values: Values) -> Samples:
    """Ones and zeros."""
    if isinstance(condition, Constraint):
        found = value(condition.value, values)
        return (found >= 0 if condition.op == ">=" else found == 0).astype(float)
    parts = (holds(part, values) for part in condition.parts)
    start = value(Affine((), condition.op == "and"), values)
    return reduce(np.minimum if condition.op == "and" else np.maximum, parts, start)


def _atom(atom: Atom, values: Values) -> Samples:
    match atom:
        case str():
            return values[atom]
        case Floor(inner, divisor):
            return np.floor(value(inner, values) / divisor)
        case Mod(inner, divisor):
            return value(inner, values) % float(divisor)
        case Extremum(op, parts):
            return reduce(
                np.minimum if op == "min" else np.maximum, (value(e, values) for e in parts)
            )
        case Choice(condition, then, otherwise):
            return np.where(holds(condition, values), value(then, values), value(otherwise, values))
