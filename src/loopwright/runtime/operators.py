"""Short cuts in C for Numba's operators, without which CPython would take ten times as long."""

from collections.abc import Callable
from functools import cache
from types import NoneType
from typing import Any

import numpy as np

from loopwright.runtime.bridge import bridge

# As in operators.c.
_OPERATIONS = "add", "sub", "mul", "div", "floordiv", "floormod", "bitand", "bitor", "bitxor"
_DTYPES = tuple(map(np.dtype, ("f8", "i8", "f4", "i4", "i2", "i1", "u4", "u2", "u1")))


def quick_operator(op: str, general: Callable[..., Any]) -> Callable[..., Any]:
    if op not in _OPERATIONS:
        return general
    types = tuple(each.type for each in _DTYPES)
    return bridge().builtin("binary", (general, bytes([_OPERATIONS.index(op)]), types, _DTYPES))


@cache
def unless_plain(
    function: Callable[[Any], Any], *types: type, itemwise: bool = False
) -> Callable[..., Any]:
    """`function`, which leaves Python's numbers and values of these types as they are.

    It may be applied `itemwise`, to what is in tuples and lists."""
    state = function, int, float, *types, bool, str, NoneType
    return bridge().builtin("itemwise" if itemwise else "unless_plain", state)
