"""A search that keeps its best cell in a variable finds the source's place, or fails as it does."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.function import emit_unit


def least(a, m, start, stop):
    for j in range(start, stop):
        if a[1, j] < a[1, m]:
            m = j
    return m


def last_greatest(a, m, start, stop):
    for j in range(start, stop):
        if abs(a[j, 0]) >= abs(a[m, 0]):
            m = j
    return m


def in_a_view(a, m, start, stop):
    row = a[1, 1:-1]
    for j in range(start, stop):
        if a[1, j + 1] < row[m]:
            m = j
    return m


def in_another_row(a, m, start, stop):
    for j in range(start, stop):
        if a[0, j] < a[1, m]:
            m = j
    return m


def runs_of_equals(a, m, start, stop):
    count = 0
    for j in range(start, stop):
        if a[2, m] != a[2, j]:
            count += 1
            m = j
        count += 10 * (a[2, m] > 0)
    return m, count


def changes_the_cells(a, m, start, stop):
    for j in range(start, stop):
        if a[2, j] < a[2, m]:
            m = j
        a[2, j] = -a[2, j]
    return m


HELD = least, last_greatest, runs_of_equals


def outcome(function, a, *args):
    try:
        return function(a.copy(), *args)
    except IndexError:
        return IndexError


@pytest.mark.parametrize("function", [*HELD, in_a_view, in_another_row, changes_the_cells])
def test_the_place_is_that_of_the_source(function):
    random, fast = np.random.default_rng(0), lw.jit(function)
    a = random.choice([0.0, -0.0, 1, -2, 3, np.nan], (8, 8))
    source = emit_unit([("f", fast.schedule(a, 0, 1, 6)._program)], "strict").source
    assert ("a_best" in source) == (function in HELD)
    for m in (-9, -3, 0, 5, 8):
        for bounds in ((0, 6), (1, 8), (-4, 3), (3, 3), (5, 9)):
            a = random.permutation(a.ravel()).reshape(a.shape)
            assert outcome(fast, a, m, *bounds) == outcome(function, a, m, *bounds)
