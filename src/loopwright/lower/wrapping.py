"""Arithmetic on narrow integers that cannot overflow, and so needs no wrapping.

C wraps only unsigned numbers, and the detour through those hides from gcc that a sum of five bytes
fits in 16 bits, or that one instruction sums their products. Its vectors then have fewer lanes.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from loopwright.ir.code import Assign, Code, Item, map_bodies
from loopwright.ir.expr import Access, Call, Cast, Const, Expr, Select, walk
from loopwright.ir.intrinsics import INTRINSICS, Operator
from loopwright.ir.types import bool_
from loopwright.lower.job import Lowering

_ARITHMETIC = {"add": int.__add__, "sub": int.__sub__, "mul": int.__mul__}


def spare_wrapping(code: Code, job: Lowering) -> Code:
    """It follows the values of locals from one assignment to the next, and no further."""
    known: dict[Expr, range] = {}
    marked: list[Item] = []
    for item in code:
        if not isinstance(item, Assign):
            known.clear()
            marked.append(map_bodies(item, lambda body: spare_wrapping(body, job)))
            continue
        risky = (e for root in (item.target, item.value) for e in walk(root) if _may_overflow(e))
        marked.append(replace(item, fitting=frozenset(e for e in risky if _result(e, known))))
        target = item.target
        if target.dtype.is_integer and not target.indices and not job.is_argument(target.array):
            known[target] = values_of(item.value, known)
    return tuple(marked)


def _may_overflow(expr: Expr) -> bool:
    if not isinstance(expr, Call) or not expr.dtype.is_integer or not expr.args:
        return False
    form = INTRINSICS[expr.op].c[expr.args[0].dtype.kind]
    return isinstance(form, Operator) and form.overflows


def values_of(expr: Expr, known: dict[Expr, range]) -> range:
    """All that an integer may be."""
    return _result(expr, known) or _of_type(expr)


def _result(expr: Expr, known: dict[Expr, range]) -> range | None:
    """None if it may wrap, or nothing is known of it."""
    match expr:
        case Const(value):
            ends = [int(value)]
        case Access():
            return known.get(expr)
        case Cast(value) if value.dtype == bool_:
            ends = [0, 1]
        case Cast(value) if value.dtype.is_integer:
            ends = _ends(values_of(value, known))
        case Call(op, (left, right)) if op in _ARITHMETIC:
            pairs = product(_ends(values_of(left, known)), _ends(values_of(right, known)))
            ends = [_ARITHMETIC[op](*pair) for pair in pairs]
        case Call("neg", (value,)):
            ends = [-each for each in _ends(values_of(value, known))]
        case Call("abs", (value,)):
            ends = [0, *map(abs, _ends(values_of(value, known)))]
        case Select(_, then, otherwise):
            ends = _ends(values_of(then, known)) + _ends(values_of(otherwise, known))
        case _:
            return None
    fits = all(each in _of_type(expr) for each in ends)
    return range(min(ends), max(ends) + 1) if fits else None


def _ends(values: range) -> list[int]:
    return [values.start, values.stop - 1]


def _of_type(expr: Expr) -> range:
    limits = np.iinfo(expr.dtype.numpy)
    return range(limits.min, limits.max + 1)
