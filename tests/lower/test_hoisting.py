"""A running sum that stays in a variable leaves the values of the plain loop."""

import numpy as np
import pytest

import loopwright as lw


def sums(x: lw.f64[:, :], at: int, stop: int):
    for j in range(stop):
        x[0, at] += x[0, j] / 2
        x[1, at] = x[1, at] * x[1, j] + x[0, at]


def crossed(x: lw.f64[:, :], at: int, stop: int):
    for j in range(stop - 1, -1, -1):
        x[0, at] += x[1, j]
        x[0, stop - 1] += x[0, j]


def overwritten(x: lw.f64[:, :], at: int, stop: int):
    for j in range(stop):
        x[0, at] += x[1, j]
        x[0, j] *= 3


@pytest.mark.parametrize(
    ("function", "held"), [(sums, True), (crossed, False), (overwritten, False)]
)
def test_other_accesses_may_meet_the_sum(function, held):
    schedule = lw.Schedule(lw.kernel(function))
    assert ("x_held" in schedule.to_c()) == held
    compiled = schedule.compile()
    # An empty loop must not load the cell, wherever that is.
    for at, stop in (0, 5), (2, 5), (4, 5), (4, 2), (0, 0), (10**9, -1):
        expected = np.random.default_rng(0).random((2, 5))
        compiled(actual := expected.copy(), at, stop)
        function(expected, at, stop)
        assert np.array_equal(actual, expected)
