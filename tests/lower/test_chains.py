import pytest

import loopwright as lw


@lw.kernel
def along_rows(out: lw.f64[:], a: lw.f64[:, :]):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            out[0] += a[i, j]


@lw.kernel
def across_rows(out: lw.f64[:], a: lw.f64[:, :]):
    for i in range(a.shape[1]):
        for j in range(a.shape[0]):
            out[0] += a[j, i]


@pytest.mark.parametrize(("kernel", "loops"), [(along_rows, 1), (across_rows, 2)])
def test_only_a_sum_across_rows_has_its_barrier_innermost(kernel, loops):
    before, _ = lw.Schedule(kernel).to_c().split('__asm__("")')
    assert before.count("for (") == loops
