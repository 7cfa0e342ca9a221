"""A panel's copy fetches rows ahead, and none past the last that it reads."""

import numpy as np

import loopwright as lw
from loopwright.emit.function import emit_unit


@lw.kernel
def column_sums(y: lw.f64[:], a: lw.f64[:, :]):
    for k in range(len(a)):
        for j in range(len(y)):
            y[j] += a[k, j]


def test_short_runs_of_many_rows_are_fetched_ahead():
    schedule = lw.Schedule(column_sums)
    _, (rows, _) = schedule.tile(["k", "j"], [64, 16])
    schedule.cache(rows, "a")
    source = emit_unit([("f", schedule._program)], "strict").source
    # Two cache lines, and a third if the run does not start on one.
    assert source.count("__builtin_prefetch") == 3
    assert "__builtin_prefetch" not in schedule.to_c()
    a, y = np.arange(150.0 * 37).reshape(150, 37), np.zeros(37)
    schedule.compile()(y, a)
    np.testing.assert_array_equal(y, a.sum(axis=0))
