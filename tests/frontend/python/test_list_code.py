"""Heaps, queues and searches in lists that grow give CPython's results."""

import heapq
from heapq import heappop, heappush

import numpy as np
import pytest

import loopwright as lw


def shortest_paths(x):
    n = len(x)
    best = np.full(n, np.inf)
    best[0] = 0
    waiting = [(0.0, 0)]
    while waiting:
        far, node = heappop(waiting)
        if far > best[node]:
            continue
        for step in (1, 3, 7):
            other = (node * 2 + step) % n
            if far + abs(x[other]) < best[other]:
                best[other] = far + abs(x[other])
                heappush(waiting, (best[other], other))
    return best


def layout_of_a_heap(x):
    heap: list = [(x[0], 0) for _ in range(0)]
    heapq.heapify(heap)
    for i in range(len(x)):
        heapq.heappush(heap, (x[i], i % 2))
        if i % 3 == 2:
            heapq.heappop(heap)
    return heap


def largest(x):
    heap = [-np.inf]
    for i in range(len(x) // 2):
        heap.append(x[i])
    heapq.heapify(heap)
    total = 0.0
    for value in x[len(x) // 2 :]:
        total = total / 2 + heapq.heappushpop(heap, value) - heapq.heapreplace(heap, value / 2)
    return total, heap


def pops_too_many(x):
    heap = [x[0]]
    heapq.heappush(heap, x[-1])
    total = 0.0
    for _ in range(len(x)):
        total += heapq.heappop(heap)
    return total


def queue(x):
    waiting, seen, order = [0], [0], np.zeros(len(x))
    while len(waiting) > 0:
        node = waiting.pop(0)
        order[node] = len(seen)
        for other in (node * 2 + 1, int(abs(x[node]))):
            if other < min(len(x), 300) and other not in seen:
                seen.append(other)
                waiting.append(other)
    return order


def inserted(x):
    items = [(0, 0.0)]
    for i in range(len(x)):
        items.insert(int(x[i]) * 2, (i, x[i]))
    return items


def taken_out(x):
    items = [(0, 0.0)]
    for i in range(len(x)):
        items.append((i % 3, x[i]))
        if i % 4 == 3 and (1, abs(x[i])) in items:
            moved = items.pop(int(x[i - 1]) * 2)
            items.append(moved)
    return items


def in_order(x):
    count = 0
    for i in range(2, len(x)):
        pair, other = (x[i], x[i - 1]), (x[i - 1], x[i - 2], i)
        count += (pair < other) + 2 * (pair >= other[:2]) + 4 * (other <= pair)
    return count


def outcome(function, x):
    try:
        return function(x)
    except IndexError:
        return IndexError


@pytest.mark.parametrize(
    "function",
    [
        *(shortest_paths, layout_of_a_heap, largest, pops_too_many),
        queue,
        inserted,
        taken_out,
        in_order,
    ],
)
def test_the_items_end_up_as_in_cpython(function):
    fast, random = lw.njit(function, fallback=False), np.random.default_rng(0)
    for length in (2, 3, 9, 9, 60, 4200):
        x = random.integers(-4, 5, length).astype(float)
        np.testing.assert_equal(outcome(fast, x), outcome(function, x))


def test_without_numbas_types_a_heap_is_left_to_cpython():
    with pytest.warns(lw.FallbackWarning, match="heappop"):
        assert np.array_equal(lw.jit(shortest_paths)(np.ones(9)), shortest_paths(np.ones(9)))
