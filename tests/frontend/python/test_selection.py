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
    assert (
        lw.njit(lambda x: np.percentile(x, 25), fallback=False)(np.arange(6).reshape(2, 3)) == 1.25
    )


def test_a_sort_takes_each_order_and_puts_nans_last():
    compiled = lw.njit(lambda x: np.sort(x), fallback=False)
    for make, n in itertools.product(ORDERS.values(), (0, 1, 15, 16, 17, 3000)):
        x = make(n)
        np.testing.assert_array_equal(compiled(x), np.sort(x))
        x[::5], x[1::7] = np.nan, -np.inf
        np.testing.assert_array_equal(compiled(x), np.sort(x))
