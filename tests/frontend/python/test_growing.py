"""Numba's lists of any length. On these numbers CPython gives Numba's results."""

import numpy as np
import pytest

import loopwright as lw


class BadInput(ValueError):
    pass


def whole(function):
    return lw.njit(function, fallback=False)


def path_through(cost):
    path = [(len(cost) - 1, cost.shape[1] - 1)]
    while path[-1] != (0, 0):
        i, j = path[-1]
        if j == 0 or (i > 0 and cost[i - 1, j] < cost[i, j - 1]):
            path.append((i - 1, j))
        else:
            path += [(i, j - 1)]
    return path[::-1]


def test_a_list_of_tuples_is_returned_with_pythons_numbers():
    jitted, rng = whole(path_through), np.random.default_rng(0)
    for shape in (7, 9), (1, 1), (2, 2):
        cost = rng.random(shape)
        assert repr(jitted(cost)) == repr(path_through(cost))


def multiples(n, k):
    found = []
    for i in range(n):
        if i % k == 0:
            found.append(i)
            if i == 6:
                found.append(0.5)
    if len(found) == 1:
        raise BadInput("only one")
    return np.array(found), sum(found)


def test_a_call_is_made_again_with_more_room():
    jitted = whole(multiples)
    for n in 10, 0, 3 * 4095, 3 * 4096, 200_000, 10:
        found, wanted = jitted(n, 3), multiples(n, 3)
        assert (found[0].dtype, found[0].tolist(), found[1]) == (
            "f8",
            wanted[0].tolist(),
            wanted[1],
        )
    assert len(jitted._specialisations._specialisations) <= 2
    with pytest.raises(BadInput, match="only one"):
        jitted(2, 3)


def _last_twice(stack):
    return stack[-1] * 2 + len(stack)


def spans(heights, extra):
    stack, total = [], 0
    for h in heights:
        while stack and stack[-1] <= h:
            total += stack.pop()
        stack.append(h)
        stack[0] += 1
        total += _last_twice(stack)
    before = stack.copy()
    stack.reverse()
    stack.extend(before[1:])
    stack[-1] = 7
    for _ in range(extra):
        stack.pop()
    for k, each in enumerate(stack):
        total += k * each
    return total, stack, before


def test_a_stack():
    jitted, rng = whole(spans), np.random.default_rng(1)
    for n in 40, 2, 5:
        heights = rng.integers(0, 30, n)
        assert jitted(heights, 1) == spans(heights, 1)
    with pytest.raises(IndexError):
        jitted(heights, 99)


def _queue(n):
    queue = [n]
    for each in queue:
        if each > 0:
            queue.append(each - 1)
    return queue


def _grown_while_read(a):
    queue = []
    for each in a:
        queue.append(each)
    for k, each in enumerate(queue):
        if k < 3:
            queue.append(each)
    return len(queue)


def _kept(a):
    last, total = [0.0], 0.0
    for each in a:
        now = []
        for k in range(int(each)):
            now.append(k * each)
        total += len(last)
        last = now
    return total


def _storing(a):
    seen = []
    for i in range(len(a)):
        seen.append(a[i])
        a[i] += 1
    return len(seen)


@pytest.mark.parametrize("function", [_queue, _grown_while_read, _kept, _storing])
def test_what_one_block_of_memory_would_get_wrong_runs_in_cpython(function):
    def made():
        return 4 if function is _queue else np.arange(4.0)

    with pytest.warns(lw.FallbackWarning):
        assert lw.njit(function)(made()) == function(made())


def test_unique():
    jitted = whole(lambda a: np.unique(a))
    for a in [3.0, np.nan, 1.0, 3.0, np.nan, -1.0], [np.nan], []:
        np.testing.assert_array_equal(jitted(np.array(a)), np.unique(a))


def repeated_rows(counts):
    total = 0
    for each in counts:
        total += each
    out, at = np.zeros((total, 2)), 0
    for i in range(len(counts)):
        for k in range(counts[i]):
            out[at] = i, k
            at += 1
    return out


def test_an_array_whose_length_is_counted_first():
    jitted = whole(repeated_rows)
    for counts in [2, 0, 3], [0], [50_000, 1], [1, 1]:
        found = jitted(np.array(counts))
        np.testing.assert_array_equal(found, repeated_rows(np.array(counts)), strict=True)
    assert found.base is None
    with pytest.raises(ValueError, match="negative"):
        jitted(np.array([1, -2]))
