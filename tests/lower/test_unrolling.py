import numpy as np

import loopwright as lw
from loopwright.emit.function import emit_unit


@lw.kernel
def by_columns(a: lw.f64[:, :], out: lw.f64[:, :]):
    for i in range(len(a)):
        for j in range(a.shape[1]):
            out[j, i] = a[i, j]


def test_only_a_store_down_a_column_is_unrolled():
    schedule, a = lw.Schedule(by_columns), np.arange(35.0).reshape(5, 7)
    assert "unroll 4" in emit_unit([("f", schedule._program)], "strict").source
    schedule.compile()(a, out := np.zeros((7, 5)))
    assert np.array_equal(out, a.T)
    schedule.reorder("j", "i")
    assert "unroll" not in emit_unit([("f", schedule._program)], "strict").source
