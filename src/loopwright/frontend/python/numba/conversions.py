"""How Numba ranks the conversions between its numbers, and picks among a function's overloads."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import reduce
from typing import TypeVar

import numpy as np

from loopwright.frontend.python.scalars import element_type
from loopwright.ir.types import DType, bool_, c64, f32

_T = TypeVar("_T")


class Conversion(IntEnum):
    EXACT = 0
    PROMOTION = 1
    SAFE = 2
    UNSAFE = 3
    IMPOSSIBLE = 4


def conversion(source: DType, target: DType) -> Conversion:
    if source == target:
        return Conversion.EXACT
    if source.kind == target.kind:
        return Conversion.PROMOTION if source.bits < target.bits else Conversion.UNSAFE
    if source.is_complex:
        return Conversion.IMPOSSIBLE
    if source == bool_:
        is_safe = True
    elif source.is_float:
        is_safe = target.is_complex and source.bits <= target.real.bits
    elif target in (f32, c64):
        # It goes by way of int16, which a uint16 does not fit.
        is_safe = np.can_cast(source.numpy, np.int16)
    else:
        is_safe = target.is_inexact or np.can_cast(source.numpy, target.numpy)
    return Conversion.SAFE if is_safe else Conversion.UNSAFE


def best_overload(
    overloads: Iterable[tuple[_T, Sequence[Conversion]]], worst: Conversion = Conversion.UNSAFE
) -> _T | None:
    """The first with the fewest unsafe conversions, then safe ones, then promotions."""
    ranks = Conversion.UNSAFE, Conversion.SAFE, Conversion.PROMOTION
    viable = [each for each in overloads if all(needed <= worst for needed in each[1])]
    return min(viable, key=lambda each: [*map(each[1].count, ranks)])[0] if viable else None


def unified(dtypes: Iterable[DType]) -> DType:
    """The one type of a variable that is given values of all these."""
    return reduce(_promoted, sorted(dtypes, key=lambda dtype: dtype.bits))


def _promoted(first: DType, second: DType) -> DType:
    return first if first == second else element_type(np.promote_types(first.numpy, second.numpy))
