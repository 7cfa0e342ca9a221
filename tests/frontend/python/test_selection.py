"""Medians, percentiles and sorts, which part their keys without branches."""

import itertools

import numpy as np
import pytest

import loopwright as lw

RNG = np.random.default_rng(0)
ORDERS = {
    "random": lambda n: RNG.normal(size=n),
    "rising": lambda n: np.arange(float(n)),
    "falling": lambda n: -np.arange(float(n)),
    "equal": np.ones,
    "few": lambda n: RNG.integers(0, 3, n).astype(float),
}


@lw.njit(fallback=False)
def ranks(x, q):
    return np.median(x), np.nanquantile(x, q)


@pytest.mark.parametrize("order", ORDERS)
def test_each_order_and_length_gives_numpys_values(order):
    for n in (*range(1, 12), 100, 1001):
        x = ORDERS[order](n)
        kept = x.copy()
        for q in (0.0, 0.05, 0.5, 0.77, 1.0):
            assert ranks(x, q) == (np.median(x), pytest.approx(np.quantile(x, q), abs=1e-12))
        assert np.array_equal(x, kept)


def test_nans_are_skipped_or_spread():
    np.testing.assert_array_equal(ranks(np.array([3, np.nan, 1]), 0.25), (np.nan, 1.5))
    np.testing.assert_array_equal(ranks(np.full(2, np.nan), 0.25), (np.nan, np.nan))


@pytest.mark.parametrize("q", [-0.1, 1.5, np.nan])
def test_a_share_outside_the_range_raises(q):
    with pytest.raises(ValueError, match="not between 0 and 1"):
        ranks(np.ones(3), q)


def test_a_percentile_of_integers_counts_in_hundredths():
    quartiles = lw.njit(lambda x: np.percentile(x, [75, 25]), fallback=False)
    assert quartiles(np.arange(6).reshape(2, 3)).tolist() == [3.75, 1.25]


def test_a_sort_takes_each_order_and_puts_nans_last():
    compiled = lw.njit(lambda x: np.sort(x), fallback=False)
    for make, n in itertools.product(ORDERS.values(), (0, 1, 15, 16, 17, 3000)):
        x = make(n)
        np.testing.assert_array_equal(compiled(x), np.sort(x))
        x[::5], x[1::7] = np.nan, -np.inf
        np.testing.assert_array_equal(compiled(x), np.sort(x))


def partitions(x, k):
    return np.partition(x, k), np.argpartition(x, k)


def test_a_partition_puts_one_key_in_its_place():
    compiled, x = lw.njit(partitions, fallback=False), RNG.integers(0, 9, (2, 21))
    for k in 0, 7, 20, -3:
        keys, places = compiled(x, k)
        assert np.array_equal(keys, np.take_along_axis(x, places, 1))
        assert np.array_equal(keys[:, k], np.sort(x)[:, k])
        assert (keys[:, :k] <= keys[:, [k]]).all() and (keys[:, k:] >= keys[:, [k]]).all()
    assert compiled(x[:, :0].copy(), 3)[0].shape == (2, 0)
    with pytest.raises(ValueError, match="out of bounds"):
        compiled(x, 21)


@pytest.mark.slow
def test_partitions_are_numbas():
    ours, theirs = lw.njit(partitions), pytest.importorskip("numba").njit(partitions)
    for n in 1, 2, 5, 200:
        x = np.where(RNG.random(n) < 0.1, np.nan, RNG.integers(0, 30, n))
        for k in {0, n // 3, n - 1}:
            np.testing.assert_array_equal(ours(x, k), theirs(x, k))
