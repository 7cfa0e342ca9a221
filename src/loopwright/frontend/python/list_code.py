"""Operations on a growing list in plain Python, which kernels inline.

They have Numba's types. A heap's items end up where `heapq` puts them.
"""

import heapq
from typing import Any


def contains(items: Any, wanted: Any) -> Any:
    at = 0
    while at < len(items) and items[at] != wanted:
        at += 1
    return at < len(items)


def pop(items: Any, index: Any) -> Any:
    taken = items[index]
    for at in range(index + len(items) if index < 0 else index, len(items) - 1):
        items[at] = items[at + 1]
    items.pop()
    return taken


def insert(items: Any, index: Any, item: Any) -> None:
    count = len(items)
    place = max(index + count, 0) if index < 0 else min(index, count)
    items.append(item)
    for at in range(count, place, -1):
        items[at] = items[at - 1]
    items[place] = item


def _rise(heap: Any, top: Any, hole: Any, item: Any) -> None:
    while hole > top:
        parent = heap[(hole - 1) >> 1]
        if not item < parent:
            break
        heap[hole] = parent
        hole = (hole - 1) >> 1
    heap[hole] = item


def _settle(heap: Any, top: Any) -> None:
    """The hole goes down to a leaf along the lesser children, since most items belong near one."""
    item, hole, count = heap[top], top, len(heap)
    while 2 * hole + 1 < count:
        child = 2 * hole + 1
        if child + 1 < count:
            child += not heap[child] < heap[child + 1]
        heap[hole] = heap[child]
        hole = child
    _rise(heap, top, hole, item)


def _push(heap: Any, item: Any) -> None:
    heap.append(item)
    _rise(heap, 0, len(heap) - 1, heap[-1])


def _replace(heap: Any, item: Any) -> Any:
    least = heap[0]
    heap[0] = item
    _settle(heap, 0)
    return least


def _pop(heap: Any) -> Any:
    least = heap.pop()
    if len(heap) > 0:
        least = _replace(heap, least)
    return least


def _push_and_pop(heap: Any, item: Any) -> Any:
    if len(heap) > 0 and heap[0] < item:
        item = _replace(heap, item)
    return item


def _heapify(heap: Any) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _settle(heap, top)


_FOR_HEAPS = {
    heapq.heappush: _push,
    heapq.heappop: _pop,
    heapq.heapreplace: _replace,
    heapq.heappushpop: _push_and_pop,
    heapq.heapify: _heapify,
}


def for_heap(callee: object) -> Any:
    """The code for one of `heapq`'s functions, or None."""
    return next((code for each, code in _FOR_HEAPS.items() if each is callee), None)
