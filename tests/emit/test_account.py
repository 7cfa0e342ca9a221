"""A team that loses time rests. The clock here is the test's own."""

import ctypes

import numpy as np
import pytest

import loopwright as lw
from loopwright.runtime import cache

CLOCK = """
int readings;
double tick;
double own_clock(void) { return 1 + tick * readings++; }
#define omp_get_wtime own_clock
"""
STEPS = 200


@lw.kernel
def sweeps(a: lw.f64[:], steps: int):
    for _ in range(steps):
        for i in range(len(a)):
            a[i] += 1


@pytest.mark.usefixtures("each_compiler")
@pytest.mark.parametrize(("tick", "least", "most"), [(0, STEPS, STEPS), (0.005, 2, 5)])
def test_a_team_rests_while_it_loses(tick, least, most):
    schedule = lw.Schedule(sweeps)
    schedule.parallelize("i", min_work=2)
    library = ctypes.CDLL(cache.build(f"{CLOCK}{schedule.to_c()}/* {tick} */", "strict"))
    ctypes.c_double.in_dll(library, "tick").value = tick
    a = np.zeros(8)
    library.sweeps(ctypes.c_void_p(a.ctypes.data), ctypes.c_int64(8), ctypes.c_int64(STEPS))
    # A team that starts reads the clock once more, at its end.
    started = ctypes.c_int.in_dll(library, "readings").value - STEPS
    assert least <= started <= most
    assert a.tolist() == [STEPS] * 8


def test_threads_that_were_asked_for_outright_never_rest():
    schedule = lw.Schedule(sweeps)
    schedule.parallelize("i")
    assert "omp_get_wtime" not in schedule.to_c()
