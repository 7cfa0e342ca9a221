"""Sorting and selection in plain Python, which kernels inline.

All their integers are NumPy's, so that they mean the same under any decorator.
"""

from typing import Any

import numpy as np

_SHORT = 15


def _precedes(x: Any, y: Any) -> Any:
    """NaNs come last."""
    return x < y or (y != y and x == x)


def _exchange(keys: Any, order: Any, i: Any, j: Any) -> None:
    keys[i], keys[j] = keys[j], keys[i]
    if order is not None:
        order[i], order[j] = order[j], order[i]


def _is_before(keys: Any, order: Any, i: Any, j: Any, stable: bool) -> Any:
    if stable:
        return _precedes(keys[i], keys[j]) or (
            not _precedes(keys[j], keys[i]) and order[i] < order[j]
        )
    return _precedes(keys[i], keys[j])


def _partition(keys: Any, order: Any, low: Any, high: Any, stable: bool) -> Any:
    """Round the median of three, which waits at `high`. It gives where that ends up."""
    middle = (low + high) >> 1
    for i, j in ((middle, low), (high, middle), (middle, low)):
        if _is_before(keys, order, i, j, stable):
            _exchange(keys, order, i, j)
    _exchange(keys, order, middle, high)
    up, down = low, high - 1
    while True:
        while up < high and _is_before(keys, order, up, high, stable):
            up += 1
        while down >= low and _is_before(keys, order, high, down, stable):
            down -= 1
        if up >= down:
            break
        _exchange(keys, order, up, down)
        up, down = up + 1, down - 1
    _exchange(keys, order, up, high)
    return up


def quicksort(keys: Any, order: Any, stable: bool) -> None:
    """`order`, unless it is None, moves with the keys. Equal keys end up where Numba puts them."""
    waiting = np.empty((64, 2), np.int64)
    waiting[0, 0], waiting[0, 1] = 0, len(keys) - 1
    count = np.int64(1)
    while count > 0:
        count -= 1
        low, high = waiting[count, 0], waiting[count, 1]
        while high - low >= _SHORT:
            at = _partition(keys, order, low, high, stable)
            # The longer part waits, so few ever do.
            if high - at > at - low:
                waiting[count, 0], waiting[count, 1], high = at + 1, high, at - 1
            else:
                waiting[count, 0], waiting[count, 1], low = low, at - 1, at + 1
            count += 1
        for new in range(low + 1, high + 1):
            at = np.int64(new)
            while at > low and _is_before(keys, order, at, at - 1, stable):
                _exchange(keys, order, at, at - 1)
                at -= 1


def middle_pair(keys: Any) -> Any:
    """The two middle elements, which are one if their number is odd. There is one, and no NaN."""
    k = np.int64(len(keys)) >> 1
    low, high = np.int64(0), np.int64(len(keys)) - 1
    while low < high:
        pivot, up, down = keys[k], low, high
        while up <= down:
            while keys[up] < pivot:
                up += 1
            while pivot < keys[down]:
                down -= 1
            if up <= down:
                keys[up], keys[down] = keys[down], keys[up]
                up, down = up + 1, down - 1
        if down < k:
            low = up
        if k < up:
            high = down
    below = keys[k - 1 + (len(keys) & 1)]
    if len(keys) & 1 == 0:
        for i in range(k):
            below = max(below, keys[i])
    return below, keys[k]
