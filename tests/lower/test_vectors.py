"""Copies and register tiles of whole vectors keep constant bounds, and so stay inline."""

import numpy as np

import loopwright as lw


@lw.kernel
def product(c: lw.f64[:, :], a: lw.f64[:, :], b: lw.f64[:, :]):
    for i in range(c.shape[0]):
        for j in range(c.shape[1]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]


@lw.kernel
def column_sums(y: lw.f64[:], a: lw.f64[:, :, :]):
    for k in range(len(a)):
        row = np.zeros(8)
        for i in range(a.shape[1]):
            for j in range(8):
                row[j] += a[k, i, j]
        for j in range(8):
            y[j] += row[j]


def test_the_whole_runs_of_a_panel_are_copied_as_vectors():
    schedule = lw.optimize(product, target=lw.Target(cores=2, vector_bits=256))
    assert "LW_DOUBLES(b_pack[(x0 * lw_min(256, a_1) + x1) * 8 + x2]) =" in schedule.to_c()
    a, b, c = np.ones((70, 60)), np.arange(60.0 * 77).reshape(60, 77), np.zeros((70, 77))
    schedule.compile()(c, a, b)
    np.testing.assert_array_equal(c, a @ b)


def test_a_reduction_round_a_tile_keeps_only_its_own_updates_from_vector_types():
    schedule = lw.Schedule(column_sums, fp="fast")
    schedule.vectorize("j#0")
    schedule.vectorize("j#1")
    schedule.parallelize("k")
    assert schedule.to_c().count("LW_DOUBLES(row") == 1
    a, y = np.arange(50.0 * 3 * 8).reshape(50, 3, 8), np.zeros(8)
    schedule.compile()(y, a)
    np.testing.assert_array_equal(y, a.sum(axis=(0, 1)))
