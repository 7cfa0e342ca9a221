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


def decoded(x, codes, table):
    total = 0.0
    for i in range(len(x)):
        code = np.uint8(codes[i // 2] & 15) if i % 2 else np.uint8(codes[i // 2] >> 4)
        total += x[i] * table[code]
    return total


def test_a_sum_from_a_table_has_lanes_and_keeps_its_checks():
    fast, x, table = lw.njit(decoded, fastmath=True), np.arange(1001) % 5.0, np.arange(256.0)
    codes = (np.arange(501) % 256).astype(np.uint8)
    assert "i_lane" in emit_unit([("f", fast.schedule(x, codes, table)._program)], "fast").source
    for length in (7, 200, 1001):
        assert fast(x[:length], codes, table) == decoded(x[:length], codes, table)
    assert fast(x, codes, table[:16]) == decoded(x, codes, table)
    with pytest.raises(IndexError):
        fast(x, codes, table[:15])
