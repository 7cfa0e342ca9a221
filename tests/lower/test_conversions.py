"""`int(x)` by one instruction gives what the guarded conversion does."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.function import emit_unit

REALS = [0.0, -0.9, 7.9, -7.9, 2.0**62, -(2.0**63), 2.0**63, -1e30, np.inf, np.nan]


def scattered(out, at, x):
    for i in range(len(x)):
        out[at[i]] = np.int64(x[i])


def in_order(out, at, x):
    for i in range(len(x)):
        out[i] = np.int64(x[i])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", [scattered, in_order])
def test_what_does_not_fit_is_the_least_integer(function, dtype):
    jitted = lw.jit(function, fallback=False)
    args = np.ones(len(REALS), np.int64), np.arange(len(REALS)), np.array(REALS, dtype)
    jitted(*args)
    assert args[0].tolist() == [0, 0, 7, -7, 2**62, *[-(2**63)] * 5]
    source = emit_unit([("f", jitted.schedule(*args)._program)], "strict").source
    assert ("lw_truncated" in source) == (function is scattered)
