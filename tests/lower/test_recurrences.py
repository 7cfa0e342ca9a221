"""A recurrence computes its late product first, wherever that may be fused."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.function import emit_unit


def smoothed(x: lw.f64[:], y: lw.f64[:], a: float):
    level = 0.0
    for i in range(1, len(x)):
        new = x[i]
        level = a * new + (1 - a) * level
        x[i] = level
        y[i] = a * new - 0.5 * y[i - 1] + 1


@pytest.mark.parametrize(("fp", "count"), [("strict", 0), ("fma", 2)])
def test_the_late_product_comes_first(fp, count):
    schedule = lw.Schedule(lw.kernel(smoothed), fp=fp)
    assert emit_unit([("f", schedule._program)], fp).source.count("double late") == count
    expected = np.random.default_rng(0).random((2, 50))
    schedule.compile()(*(actual := expected.copy()), 0.3)
    smoothed(*expected, 0.3)
    assert np.allclose(actual, expected, rtol=1e-13, atol=0)


def test_a_light_recurrence_along_a_table_is_unrolled():
    @lw.kernel
    def paths(d: lw.i64[:, :]):
        for i in range(1, d.shape[0]):
            for j in range(1, d.shape[1]):
                d[i, j] = d[i - 1, j] + d[i, j - 1]

    schedule, d = lw.Schedule(paths), np.ones((4, 6), np.int64)
    assert "#pragma GCC unroll 2" in schedule.to_c()
    schedule.compile()(d)
    assert d[-1].tolist() == [1, 4, 10, 20, 35, 56]


def cheapest(d: lw.i32[:, :]):
    for i in range(1, d.shape[0]):
        for j in range(1, d.shape[1]):
            d[i, j] = min(d[i - 1, j] + 1, d[i, j - 1] + 1, max(d[i - 1, j - 1], 3), d[i, j])


@pytest.mark.parametrize("columns", [1, 2, 3, 9])
def test_the_late_operand_of_a_minimum_comes_last(columns):
    schedule = lw.Schedule(lw.kernel(cheapest))
    schedule.version("d_0 < 99")
    source = emit_unit([("f", schedule._program)], "strict").source
    # The first version has a loop of its own for one column.
    assert source.count("= lw_min_i32(lw_opaque_i32(") == 3
    expected = np.random.default_rng(0).integers(-9, 30, (7, columns), np.int32)
    schedule.compile()(actual := expected.copy())
    cheapest(expected)
    assert actual.tolist() == expected.tolist()
