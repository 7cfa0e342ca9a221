"""Under Python, Booleans lie in bytes, so each must be exactly 0 or 1."""

import numpy as np

import loopwright as lw
from loopwright.emit.function import emit_unit


@lw.kernel
def flags(out: lw.bool_[:, :], x: lw.f64[:], n: lw.i64[:], mask: lw.bool_[:]):
    for i in range(len(x)):
        out[0, i] = np.isinf(x[i])
        out[1, i] = np.signbit(x[i])
        out[2, i] = x[i]
        out[3, i] = n[i]
        out[4, i] = mask[i] + (n[i] > 0)
        out[5, i] = mask[i] and not np.isnan(x[i])


def test_each_is_zero_or_one():
    x, n = np.array([-np.inf, -0.0, 0.5, np.nan]), np.array([256, 0, -1, 2**32])
    mask, out = np.array([True, False, True, True]), np.zeros((6, 4), bool)
    schedule = lw.Schedule(flags)
    schedule.compile()(out, x, n, mask)
    wanted = [np.isinf(x), np.signbit(x), x != 0, n != 0, mask | (n > 0), mask & ~np.isnan(x)]
    assert out.view(np.uint8).tolist() == np.uint8(wanted).tolist()
    assert "uint8_t *restrict out" in emit_unit([("f", schedule._program)], "strict").source
    assert "bool *restrict out" in schedule.to_c()
