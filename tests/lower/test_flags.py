"""A flag that leaves its loop, or gets wider, is raised just when the source's is."""

import re

import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.function import emit_unit


def scaled(a, by, out):
    for i in range(a.shape[0]):
        for j in range(by.shape[1] - 1):
            out[i, j] = a[i, j] / by[i, 0]


def divided(a, by, out):
    for i in range(a.shape[0]):
        for j in range(by.shape[1] - 1):
            out[i, j] = a[i, j] / by[i, j]


@pytest.mark.parametrize("function", [scaled, divided])
@pytest.mark.parametrize("shape", [(3, 21), (2000, 300)])
def test_only_a_zero_that_divides_raises(function, shape):
    fast = lw.njit(function, fallback=False)
    a, by, out = np.ones(shape, np.float32), np.full(shape, 4, np.float32), np.zeros(shape, "f")
    by[:, -1] = 0
    fast(a, by, out)
    assert (out[:, :-1] == 0.25).all()
    source = emit_unit([("f", fast.schedule(a, by, out)._program)], "strict").source
    widths = set(re.findall(r"(\w+) \w+_wide = 0", source))
    assert widths == ({"uint32_t"} if function is divided else set())
    by[-1, 0 if function is scaled else -2] = 0
    with pytest.raises(ZeroDivisionError):
        fast(a, by, out)
    fast(a, by[:, -1:].copy(), out)


def watched(x: lw.f64[:], seen: lw.f64[:]):
    found = False
    for i in range(len(x)):
        found |= x[i] < 0
        seen[i] = found
    return found


def test_a_flag_that_the_loop_reads_stays():
    seen = np.zeros(4)
    assert lw.Schedule(lw.kernel(watched)).compile()(np.array([1.0, 1, -1, 1]), seen)
    assert seen.tolist() == [0, 0, 1, 1]
