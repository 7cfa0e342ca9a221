"""Cells that a recurrence passes on in variables."""

import numpy as np
import pytest

import loopwright as lw


def down_columns(total: lw.f64[:, :], cost: lw.f64[:, :]):
    for j in range(1, total.shape[1]):
        for i in range(1, len(total)):
            total[i, j] = cost[i, j] + min(total[i - 1, j - 1], total[i - 1, j], total[i, j - 1])


@pytest.mark.parametrize("shape", [(1, 4), (4, 1), (2, 2), (9, 7)])
def test_a_recurrence_down_a_column_loads_no_cell_that_it_has_just_stored(shape):
    ours, cost = np.random.default_rng(0).random((2, *shape))
    schedule, theirs = lw.Schedule(lw.kernel(down_columns)), ours.copy()
    schedule.compile()(ours, cost)
    down_columns(theirs, cost)
    assert np.array_equal(ours, theirs) and "total_passed" in schedule.to_c()
