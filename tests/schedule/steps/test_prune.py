import numpy as np

import loopwright as lw
from tests.schedule.harness import accepted, refused
from tests.schedule.kernels import Integers, Matrix, Vector


def with_scratch(y: Vector, scratch: Vector, a: Matrix):
    n, m = a.shape
    for i in range(n):
        for j in range(m):
            scratch[j] = 2.0 * a[i, j]
        for k in range(m):
            y[i] += scratch[k]


def overwritten(b: Vector, a: Vector, idx: Integers):
    for i in range(len(b)):
        b[i] = a[idx[i]]
    for j in range(len(b)):
        b[j] = 1.0


def sometimes_overwritten(b: Vector, a: Vector):
    for i in range(len(b)):
        b[i] = 2.0
    for j in range(len(b)):
        if a[j] > 0.5:
            b[j] = 1.0


def test_a_cache_of_scratch_is_not_filled_and_is_written_back_once():
    script = 'split("i", 4); cache("i_inner", "scratch")'
    pruned = accepted(
        with_scratch, f'{script}; prune("scratch_cache_in"); prune("scratch_cache_out")'
    )
    assert "scratch_cache_in" not in str(pruned)
    (flush,) = (line for line in str(pruned).splitlines() if line.endswith("# scratch_cache_out"))
    assert "i_outer" in flush.partition(":")[0]


def test_what_is_read_or_may_be_last_stays():
    for kernel in (with_scratch, sometimes_overwritten):
        assert str(accepted(kernel, 'prune("S0")')) == str(accepted(kernel, ""))


def test_only_the_named_copy_of_a_statement_loses_instances():
    def filled(b: Vector):
        for t in range(3):
            for i in range(len(b)):
                b[i] = t

    schedule = accepted(filled, 'cut("t", 1); prune("t_below")')
    assert "for t_below in range(0)" in str(schedule)
    assert "range(1, 3)" in str(schedule)
    schedule.compile()(b := np.zeros(2))
    assert b.tolist() == [2, 2]


def test_no_check_is_lost():
    refused(overwritten, 'prune("S0")', lw.UnprovenSchedule, "would no longer raise")
