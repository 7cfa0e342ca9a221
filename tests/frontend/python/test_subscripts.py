"""A negative subscript counts from the end, wherever it comes from."""

import numpy as np
import pytest

import loopwright as lw


def gather(a, index):
    return a[index], a[:, index], a[1:][index // 2, index]


def scatter(a, index):
    a[index] = a[0, 0]
    a[index, 1] += 1.0


def in_a_loop(a, index):
    for i in range(len(index)):
        row = a[index[i]]
        row[index[i] % -3] += (1.0, 2.0, 4.0, 8.0)[index[i]]


def from_a_real(a, index):
    return a[int(-a[0, 0] * a[0, 0] / 2) - 1, index[0]]


@pytest.mark.parametrize("function", [gather, scatter, in_a_loop, from_a_real])
@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_from_data(function, dtype, agrees, reals):
    agrees(function, (reals(4, 4), np.array([-1, 3, -4, 0, -2], dtype)))


@pytest.mark.parametrize("bad", [-5, 4, -(2**63), 2**63 - 1])
def test_beyond_either_end(bad, reals):
    with pytest.raises(IndexError):
        pick(reals(4), np.array([0, bad]))


@lw.jit
def pick(a, index):
    return a[index]


def test_from_a_size_that_no_example_has(agrees, reals):
    def f(a, x):
        return a[int(x)]

    agrees(f, (reals(4), -2.5), (reals(4), 2.5), general=False)


def test_into_a_tuple(agrees, reals):
    def f(a, b):
        for i in range(2):
            (a, b)[i - 1][i] = 7.0

    agrees(f, (reals(4), reals(4)), general=False)


def test_flat_subscripts(reals):
    @lw.jit
    def f(out, a, first, m):
        for i in range(first, 2):
            for j in range(m):
                if out[j] > -9:
                    out[j] += a[i * m + j]

    a = reals(12)
    assert "a[i, j]" in str(lw.Schedule(f.schedule(np.zeros(3), a, 0, 3).kernel))
    for first in 0, -2:
        got, want = np.zeros((2, 3))
        f(got, a, first, 3), f.py_func(want, a, first, 3)
        assert np.array_equal(got, want)
