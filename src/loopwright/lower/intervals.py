"""The values that an integer may have, as far as types and constants tell."""

from itertools import product
from typing import TypeAlias

import numpy as np

from loopwright.ir.expr import Access, Call, Cast, Const, Expr, Select
from loopwright.ir.types import DType, bool_

# Those of some variables.
Known: TypeAlias = dict[Expr, range]

# Each has its extremes at the ends of its operands.
_MONOTONIC = {"add": int.__add__, "sub": int.__sub__, "mul": int.__mul__, "min": min, "max": max}
_WIDEST_SHIFT = 31


def values_of(expr: Expr, known: Known) -> range:
    return exact_values(expr, known) or _of_type(expr.dtype)


def exact_values(expr: Expr, known: Known) -> range | None:
    """None if it may wrap, or nothing is known of it."""

    def ends(part: Expr) -> list[int]:
        return [(values := values_of(part, known))[0], values[-1]]

    match expr:
        case Const(value):
            found = [int(value)]
        case Access():
            return known.get(expr)
        case Cast(value) if value.dtype == bool_:
            found = [0, 1]
        case Cast(value) if value.dtype.is_integer:
            found = ends(value)
        case Call(op, (left, right)) if op in _MONOTONIC:
            found = [_MONOTONIC[op](*pair) for pair in product(ends(left), ends(right))]  # type: ignore[operator]
        case Call("neg", (value,)):
            found = [-each for each in ends(value)]
        case Call("abs", (value,)):
            found = [0, *map(abs, ends(value))]
        case Call("floordiv", (value, Const(divisor))) if divisor > 0:
            found = [each // int(divisor) for each in ends(value)]
        case Call("floormod", (_, Const(divisor))) if divisor > 0:
            found = [0, int(divisor) - 1]
        case Call("shl" | "shr" as op, (value, Const(count))) if 0 <= count <= _WIDEST_SHIFT:
            found = [e << int(count) if op == "shl" else e >> int(count) for e in ends(value)]
        case Call("bitand" | "bitor" | "bitxor" as op, (left, right)):
            (low, high), (other_low, other_high) = ends(left), ends(right)
            if min(low, other_low) < 0:
                return None
            ones = (1 << max(high, other_high).bit_length()) - 1
            found = [0, min(high, other_high) if op == "bitand" else ones]
        case Select(_, then, otherwise) | Call("lw.pick", (then, otherwise, _)):
            found = ends(then) + ends(otherwise)
        case _:
            return None
    values = range(min(found), max(found) + 1)
    return values if fits(values, expr.dtype) else None


def fits(values: range, dtype: DType) -> bool:
    return values[0] in _of_type(dtype) and values[-1] in _of_type(dtype)


def union(first: range, second: range) -> range:
    return range(min(first.start, second.start), max(first.stop, second.stop))


def _of_type(dtype: DType) -> range:
    limits = np.iinfo(dtype.numpy)
    return range(limits.min, limits.max + 1)
