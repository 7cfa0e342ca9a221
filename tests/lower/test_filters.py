"""Packing by blocks gives NumPy's selection."""

import numpy as np

import loopwright as lw
from loopwright.emit.function import emit_unit


def selected(x):
    return x[x > 0] * 2, np.nonzero(x > 0)[0]


def test_blocks_that_keep_all_or_some_or_none():
    jitted = lw.jit(selected, fallback=False)
    for length in 0, 63, 64, 128, 333:
        at = np.arange(1.0, length + 1)
        for x in at, -at, at - 100, 150 - at, np.sin(at), np.where(at % 64 == 0, -at, at):
            for got, want in zip(jitted(x), selected(x), strict=True):
                np.testing.assert_array_equal(got, want)
    assert "passed" in emit_unit([("f", jitted.schedule(x)._program)], "strict").source
