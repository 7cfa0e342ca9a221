import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.function import emit_unit


def sums_of_corners(a: lw.f64[:, :]):
    n, m = a.shape
    table = np.zeros((n + 1, m + 1))
    last = 0.0
    for i in range(n):
        for j in range(m):
            above = table[i, j + 1]
            table[i + 1, j + 1] = a[i, j] + above + table[i + 1, j] - table[i, j]
    for i in range(n):
        for j in range(m):
            last = table[i + 1, j + 1]
            a[i, j] = last
    return last


@pytest.mark.usefixtures("each_compiler")
def test_a_nest_takes_its_own_scalars_along_and_leaves_those_that_outlive_it(monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_VERSIONS", "on")
    schedule = lw.optimize(lw.kernel(sums_of_corners))
    source = emit_unit([("f", schedule._program)], "strict", hosted=True).source
    assert source.count("void lw_nest_") == 1
    a = np.arange(12.0).reshape(4, 3)
    expected = a.cumsum(0).cumsum(1)
    assert schedule.compile()(a) == expected[-1, -1]
    assert np.array_equal(a, expected)


def doubled_rows(a: lw.f64[:, :]):
    for i in range(len(a)):
        for j in range(a.shape[1]):
            a[i, j] *= 2


def doubled_corner(a: lw.f64[:, :]):
    for i in range(9):
        for j in range(9):
            a[i, j] *= 2


@pytest.mark.parametrize(("function", "teams"), [(doubled_rows, 1), (doubled_corner, 0)])
def test_a_small_call_of_the_only_version_meets_no_team(function, teams):
    schedule = lw.Schedule(lw.kernel(function))
    schedule.parallelize("i", min_work=100)
    source = emit_unit([("f", schedule._program)], "strict").source
    assert source.count("omp for") == source.count("} else {") == teams
    for side in (9, 30):
        schedule.compile()(actual := np.ones((side, side)))
        function(expected := np.ones((side, side)))
        assert np.array_equal(actual, expected)
