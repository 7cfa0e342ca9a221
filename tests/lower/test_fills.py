import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.function import emit_unit


@lw.kernel
def framed(n: int, m: int, depth: int):
    block = np.full((n, m, depth), 7.0)
    for i in range(1, n):
        for j in range(m):
            for k in range(depth - 1):
                block[i, j, k] = 1.0
    return block


def test_only_whole_rows_are_filled_by_one_loop():
    source = emit_unit([("f", lw.Schedule(framed)._program)], "strict").source
    assert source.count("for (") == 1 + 3


@pytest.mark.parametrize("script", ["", 'parallelize("block_i", min_work=20)'])
def test_the_fill_reaches_each_cell_at_any_shape(script):
    schedule = lw.Schedule(framed)
    schedule.apply(script)
    compiled = schedule.compile()
    for shape in (3, 4, 2), (5, 1, 1), (0, 3, 3), (2, 0, 3), (1, 1, 9):
        expected = np.full(shape, 7.0)
        expected[1:, :, :-1] = 1
        assert np.array_equal(compiled(*shape), expected)


def row_ranks(first, values):
    out = np.zeros(len(first) - 1)
    for row in lw.prange(len(first) - 1):
        own = values[first[row] : first[row + 1]]
        out[row] = own[np.argsort(own)][0] + np.sort(own)[-1] * 10
    return out


def test_the_arrays_of_a_parallel_iteration_are_private_without_being_filled():
    fast = lw.njit(row_ranks, parallel=True, fallback=False)
    first, values = np.arange(0, 30_001, 3), np.random.default_rng(0).random(30_000)
    assert np.array_equal(fast(first, values), row_ranks(first, values))
    schedule = fast.schedule(first, values)
    assert 'parallelize("row"' in str(schedule.log)
    assert "lw.undefined" in str(schedule)
    assert "_u++" not in emit_unit([("f", schedule._program)], "strict").source
