"""Temporaries share memory only once nothing needs the earlier one."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.function import emit_unit


def in_turn(x):
    a = np.cumsum(x)
    x[:] = a[::-1]
    b = np.cumsum(x)
    x[:] = b[::-1]
    c = np.cumsum(x)
    x[:] = c[::-1]


def one_is_kept(x):
    a = np.cumsum(x)
    x[:] = a[::-1]
    b = np.cumsum(x)
    x[:] = b[::-1]
    c = np.cumsum(x)
    x[:] = c[::-1] - a


def carried_by_a_loop(x):
    a, b = np.zeros(len(x)), np.ones(len(x))
    for _ in range(3):
        x += a[::-1]
        a[:] = np.cumsum(x)
        x += b[::-1]
        b[:] = x


@pytest.mark.parametrize(
    ("function", "arrays"), [(in_turn, 1), (one_is_kept, 2), (carried_by_a_loop, 3)]
)
def test_a_local_takes_the_memory_of_one_that_is_done(function, arrays):
    jitted, ours, theirs = lw.jit(function, fallback=False), np.arange(9.0), np.arange(9.0)
    source = emit_unit([("f", jitted.schedule(ours)._program)], "strict").source
    assert source.count("= lw_copy(") == arrays
    jitted(ours)
    function(theirs)
    np.testing.assert_array_equal(ours, theirs)
