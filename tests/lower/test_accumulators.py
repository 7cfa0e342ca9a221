"""A sum that runs in several vectors has each term once."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.function import emit_unit


def moments(x: lw.f32[:], y: lw.f64[:], start: int):
    total, squares = lw.f32(0), 0.0
    for i in range(start, len(x)):
        gap = x[i] - 1
        total += gap
        squares += y[i] * y[i]
        y[i] = i
    return total, squares


def roots(x: lw.f32[:], y: lw.f64[:], start: int):
    total = 0.0
    for i in range(start, len(x)):
        total += np.sqrt(y[i] * y[i])
    return total


@pytest.mark.parametrize("function", [moments, roots])
def test_every_length_gives_the_plain_sum(function):
    schedule = lw.Schedule(lw.kernel(function), fp="fast")
    schedule.vectorize("i")
    source = emit_unit([("f", schedule._program)], "fast").source
    assert ("i_lane" in source) == (function is moments)
    compiled = schedule.compile()
    for length in (0, 2, *range(95, 135), 1000):
        # Small whole numbers add up exactly in any order.
        x, y = np.arange(length, dtype=np.float32) % 7, np.arange(length) % 5.0
        assert compiled(x, actual := y.copy(), 3) == function(x, y, 3)
        assert np.array_equal(actual, y)
