"""A team that loses time rests. The clock here is the test's own."""

import ctypes

import numpy as np
import pytest

import loopwright as lw
from loopwright.runtime import cache

CLOCK = """
int readings;
double tick;
int own_clock(int clock, long *now) {
  const double seconds = clock == 1 ? 1 + tick * readings++ : 0;
  now[0] = (long)seconds;
  now[1] = (long)(1e9 * (seconds - (double)now[0]));
  return 0;
}
"""
STEPS = 200


@lw.kernel
def sweeps(a: lw.f64[:], steps: int):
    for _ in range(steps):
        for i in range(len(a)):
            a[i] += 1


@pytest.mark.usefixtures("each_compiler")
@pytest.mark.parametrize(
    ("min_work", "cells", "tick", "least", "most"),
    [
        (2, 8, 0, STEPS, STEPS),
        (2, 8, 0.005, 5, 8),
        (2, 8000, 0.005, -STEPS, -STEPS),
        (None, 8, 0.005, -STEPS, -STEPS),
    ],
    ids=["gaining", "losing", "long, so that no clock is read", "asked for outright"],
)
def test_a_team_rests_while_it_loses(min_work, cells, tick, least, most):
    schedule = lw.Schedule(sweeps)
    schedule.parallelize("i", min_work=min_work)
    text = schedule.to_c().replace('"clock_gettime"', '"own_clock"')
    library = ctypes.CDLL(cache.build(f"{CLOCK}{text}/* {tick} {cells} */", "strict"))
    ctypes.c_double.in_dll(library, "tick").value = tick
    a = np.zeros(cells)
    library.sweeps(ctypes.c_void_p(a.ctypes.data), ctypes.c_int64(cells), ctypes.c_int64(STEPS))
    # A team that starts reads the clock once more, at its end.
    started = ctypes.c_int.in_dll(library, "readings").value - STEPS
    assert least <= started <= most
    assert a.tolist() == [STEPS] * cells
