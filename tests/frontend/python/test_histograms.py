"""`np.histogram` and `np.linalg.cholesky`, against NumPy."""

import numpy as np
import pytest

import loopwright as lw


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8])
def test_values_on_the_edges_fall_where_numpy_puts_them(agrees, dtype):
    def f(a, bins):
        return *np.histogram(a, bins), *np.histogram(a, range=(-0.7, 2.3), weights=a)

    on_edges = np.concatenate([np.linspace(-0.7, 2.3, n) for n in (8, 11)]).astype(dtype)
    agrees(f, (on_edges, 7), (np.full(3, 2, dtype), 1))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_values_beside_the_edges_of_many_bins(dtype):
    @lw.jit(fallback=False)
    def f(a, bins):
        return np.histogram(a, bins)[0]

    for low, high in ((-0.7, 2.3), (1000.1, 1003), (0, 2000 * np.finfo(dtype).tiny)):
        edges = np.linspace(dtype(low), dtype(high), 778)
        a = np.concatenate([edges, *(np.nextafter(edges, end) for end in edges[[0, -1]])])
        a = np.concatenate([a, (edges[1:] + edges[:-1]) / 2])
        np.testing.assert_array_equal(f(a, 777), np.histogram(a, 777)[0])


def test_density_of_a_matrix_with_nans(agrees):
    def f(a):
        return np.histogram(a, 4, (0, 3), density=True)

    agrees(f, (np.array([[0, 1, np.nan], [3, 3.1, 1.2]]),), general=False)


def test_bad_ranges_and_bins_raise(raises_alike):
    def f(a, bins):
        return np.histogram(a, bins)

    narrow = np.array([1, np.nextafter(1, 2)])
    raises_alike(
        f, (np.array([1, np.nan]), 3), (np.array([1, np.inf]), 3), (narrow, 0), (narrow, 3)
    )


def test_many_weights_have_numpys_bits(reals):
    def f(a, weights):
        return np.histogram(a, 5, weights=weights)[0]

    args = reals(140_000), reals(140_000, dtype=np.float32)
    assert lw.jit(f)(*args).tobytes() == f(*args).tobytes()


def test_cholesky_reads_the_lower_triangle(agrees, raises_alike, reals):
    def f(a):
        return np.linalg.cholesky(a)

    m = reals(5, 5)
    a = np.tril(m @ m.T + np.eye(5)) + np.triu(m, 1)
    agrees(f, (a,), (np.array([[4, 9], [2, 5]]),), (np.zeros((0, 0)),), rounding=1e-13)
    agrees(f, (a.astype(np.float32),), rounding=1e-6)
    raises_alike(f, (-a,), (np.ones((2, 2)),), (a[1:],))
