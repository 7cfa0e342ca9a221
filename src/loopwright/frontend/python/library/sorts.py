"""Sorting and selection in plain Python, which kernels inline.

All their integers are NumPy's, so that they mean the same under any decorator.
"""

from typing import Any

import numpy as np

_SHORT = 15
# Fewer keys are parted as fast with branches.
_LONG = 128


def _precedes(x: Any, y: Any) -> Any:
    """NaNs come last."""
    return (not x >= y) & (x == x)


def get(vector: Any, i: Any) -> Any:
    """In a kernel, this and `put` check no subscript."""
    return vector[i]


def put(vector: Any, i: Any, value: Any) -> None:
    vector[i] = value


def _item(keys: Any, order: Any, i: Any) -> Any:
    return get(keys, i), None if order is None else get(order, i)


def _place(keys: Any, order: Any, i: Any, item: Any) -> None:
    put(keys, i, item[0])
    if order is not None:
        put(order, i, item[1])


def _exchange(keys: Any, order: Any, i: Any, j: Any) -> None:
    first = _item(keys, order, i)
    _place(keys, order, i, _item(keys, order, j))
    _place(keys, order, j, first)


def _is_before(x: Any, y: Any, stable: bool) -> Any:
    if stable:
        return _precedes(x[0], y[0]) or (not _precedes(y[0], x[0]) and x[1] < y[1])
    return _precedes(x[0], y[0])


def _partition(keys: Any, order: Any, low: Any, high: Any, stable: bool) -> Any:
    """Round the median of three, which waits at `high`. It gives where that ends up."""
    middle = (low + high) >> 1
    for i, j in ((middle, low), (high, middle), (middle, low)):
        if _is_before(_item(keys, order, i), _item(keys, order, j), stable):
            _exchange(keys, order, i, j)
    _exchange(keys, order, middle, high)
    pivot, up, down = _item(keys, order, high), low, high - 1
    while True:
        while up < high and _is_before(_item(keys, order, up), pivot, stable):
            up += 1
        while down >= low and _is_before(pivot, _item(keys, order, down), stable):
            down -= 1
        if up >= down:
            break
        _exchange(keys, order, up, down)
        up, down = up + 1, down - 1
    _exchange(keys, order, up, high)
    return up


def _seems_sorted(keys: Any, low: Any, high: Any) -> Any:
    """Either way round. A processor then guesses the branches of `_partition`."""
    step, rises = (high - low) >> 2, np.int64(0)
    for k in range(4):
        rises += np.int64(get(keys, low + k * step) < get(keys, low + (k + 1) * step))
    return rises == 4 or (rises == 0 and get(keys, low) > get(keys, high))


def quicksort(keys: Any, order: Any, stable: bool) -> None:
    """`order`, unless it is None, moves with the keys, and equal ones go where Numba puts them."""
    waiting = np.empty((64, 2), np.int64)
    waiting[0, 0], waiting[0, 1] = 0, len(keys) - 1
    count = np.int64(1)
    while count > 0:
        count -= 1
        low, high = waiting[count, 0], waiting[count, 1]
        while high - low >= _SHORT:
            if order is None and high - low >= _LONG and not _seems_sorted(keys, low, high):
                less, more = _split(keys, low, high + 1)
            else:
                less = _partition(keys, order, low, high, stable)
                more = less + 1
            # The longer part waits, so few ever do.
            if high - more >= less - low:
                waiting[count, 0], waiting[count, 1], high = more, high, less - 1
            else:
                waiting[count, 0], waiting[count, 1], low = low, less - 1, more
            count += 1
        for new in range(low + 1, high + 1):
            at, item = np.int64(new), _item(keys, order, new)
            while at > low and _is_before(item, _item(keys, order, at - 1), stable):
                _place(keys, order, at, _item(keys, order, at - 1))
                at -= 1
            _place(keys, order, at, item)


def select(keys: Any, order: Any, rank: Any) -> None:
    """The key of that rank goes to its place, and the others where Numba puts them."""
    low, high = np.int64(0), np.int64(len(keys)) - 1
    while low <= high:
        at = _partition(keys, order, low, high, False)
        if at == rank:
            break
        if at < rank:
            low = at + 1
        else:
            high = at - 1


def _gather(keys: Any, low: Any, high: Any, pivot: Any, ties: bool) -> Any:
    """The lesser keys go first, by exchanges that need no branch. It gives where they end."""
    end = low
    for i in range(low, high):
        key = get(keys, i)
        put(keys, i, get(keys, end))
        put(keys, end, key)
        end += np.int64(not _precedes(pivot, key) if ties else _precedes(key, pivot))
    return end


def _split(keys: Any, low: Any, high: Any) -> Any:
    """Where the lesser keys end, and where the greater begin. Those between are in their places."""
    quarter = (high - low) >> 2
    x, y = get(keys, low + quarter), get(keys, high - 1 - quarter)
    pivot = max(min(x, y), min(max(x, y), get(keys, (low + high) >> 1)))
    less = more = _gather(keys, low, high, pivot, False)
    if less == low:
        more = _gather(keys, low, high, pivot, True)
    return less, more


def _ranked(keys: Any, rank: Any, with_next: Any) -> Any:
    """The key of that rank, and either the next or that one again. There is no NaN."""
    low, high = np.int64(0), np.int64(len(keys))
    while high - low > 1:
        if high - low > _LONG and _seems_sorted(keys, low, high - 1):
            less = _partition(keys, None, low, high - 1, False)
            more = less + 1
        else:
            less, more = _split(keys, low, high)
        if rank < less:
            high = less
        elif rank < more:
            break
        else:
            low = more
    key = following = get(keys, rank)
    if with_next:
        following = get(keys, rank + 1)
        for i in range(rank + 2, len(keys)):
            following = min(following, get(keys, i))
    return key, following


def middle_pair(keys: Any) -> Any:
    """The two middle keys, which are one if their number is odd. There is one."""
    count = np.int64(len(keys))
    return _ranked(keys, (count - 1) >> 1, count & 1 == 0)


def percentile(keys: Any, percent: Any) -> Any:
    """With Numba's roundings."""
    count = np.int64(len(keys))
    place = 1 + (count - 1) * (percent / 100.0)
    rank = np.int64(place)
    below, above = _ranked(keys, rank - 1, rank < count)
    share = place - rank
    return below * (1 - share) + above * share
