"""Ranges that paths choose between, and `in` with an array."""

import numpy as np
import pytest

import loopwright as lw


def diagonal_sums(a, offsets):
    out = np.zeros(len(offsets))
    for k in range(len(offsets)):
        g = offsets[k]
        if g >= 0:
            rows = range(min(len(a), a.shape[1] - g))
            out[k] = 0.5
        else:
            rows = range(-g, min(len(a), a.shape[1] - g))
        for i in rows:
            out[k] += a[i, i + g]
    return out


@pytest.mark.parametrize("decorator", [lw.jit, lw.njit])
def test_a_range_may_come_from_either_arm(decorator):
    args = np.arange(20.0).reshape(4, 5), np.array([0, -1, 3, 7, -3, -9])
    assert np.array_equal(decorator(diagonal_sums, fallback=False)(*args), diagonal_sums(*args))


def test_ranges_of_other_steps_are_refused():
    def total(x):
        if x[0] > 0:
            places, s = range(len(x)), 0.0
        else:
            places, s = range(0, len(x), 2), 1.0
        for i in places:
            s += x[i]
        return s

    with pytest.raises(lw.SourceError, match="a range on one path and a range on another"):
        lw.jit(total, fallback=False)(np.ones(4))


def test_a_number_is_in_an_array_if_it_equals_an_element():
    def count(x, table):
        found = 0
        for each in x:
            found += (each in table) + 10 * (each not in table[0, :0])
        return found

    args = np.array([1, 2.5, np.nan, -0.0]), np.array([[0, 1], [np.nan, 3]])
    assert lw.jit(count, fallback=False)(*args) == count(*args) == 42
