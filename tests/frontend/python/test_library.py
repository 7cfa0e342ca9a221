"""NaNs, searches, counts, borders, selections by masks, medians and sorts."""

import math

import numpy as np
import pytest

import loopwright as lw
from loopwright.frontend.python.library.sorts import quicksort

NAN, INF = math.nan, math.inf
HOLES = np.array([[1.0, NAN, -3.0, 0.5], [NAN, NAN, NAN, NAN], [2.0, 8.0, NAN, -INF]])
KNOTS = np.array([-1.0, 0.0, 0.0, 1.5, 4.0])
KEYS = np.array([-INF, -2.0, -1.0, 0.0, 0.7, 1.5, 4.0, 9.0, NAN])
LABELS = np.array([3, 0, 3, 1, 0, 3])

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("a", [HOLES, HOLES.astype(np.float32), LABELS.reshape(3, 2)])
def test_nans_are_left_out(agrees, a):
    def sums(a):
        return np.nansum(a, axis=1), np.nanprod(a[0]), np.nancumsum(a, 1), np.nanmean(a, 1)

    def extremes(a):
        return np.nanmin(a, 1), np.nanmax(a), np.nanargmax(a), np.nanargmin(a, axis=0)

    agrees(sums, (a,), general=False)
    agrees(extremes, (a,), general=False)
    agrees(lambda a: (np.nanvar(a, 0, ddof=1), np.nanstd(a[0])), (a,), rounding=1e-6, general=False)


def test_there_is_no_position_among_nans(raises_alike):
    raises_alike(lambda a: np.nanargmax(a, 1), (HOLES,))


def test_searches(agrees):
    def f(knots, keys):
        sides = np.searchsorted(knots, keys), knots.searchsorted(keys, side="right")
        return *sides, np.searchsorted(knots[1:], 0.7), np.searchsorted(knots[:0], keys[0])

    agrees(f, (KNOTS, KEYS), (np.append(KNOTS, NAN).astype(np.float32), KEYS), (LABELS[1:3], KEYS))


def test_a_search_in_rows_that_the_data_bound(agrees):
    def f(first, table, keys, out):
        for r in range(len(out)):
            out[r] = np.searchsorted(table[first[r] : first[r + 1]], keys[r + 3])

    agrees(f, (np.array([0, 2, 2, 5]), KNOTS, KEYS, np.zeros(3, int)))


def test_one_of_several_tables_is_searched_where_it_lies(agrees):
    def f(first, second, keys, out):
        for r in range(len(out)):
            out[r] = np.searchsorted(first if r % 3 else second[1:], keys[r])
            out[r] += 10 * np.searchsorted(
                first[1:] if keys[r] > 1 else first[:-1], keys[r], "right"
            )

    out = np.zeros(len(KEYS), int)
    agrees(f, (KNOTS, KNOTS[:3] + 1, KEYS, out), (KNOTS[:1], KNOTS, KEYS, out))


def test_digitize_and_interp(agrees, raises_alike):
    def bins(x, edges):
        return np.digitize(x, edges), np.digitize(x, edges, right=True)

    def lines(x, knots, values):
        return np.interp(x, knots, values), np.interp(x[4], knots, values, -5, 5)

    agrees(bins, (KEYS, KNOTS), (KEYS, KNOTS[::-1]), general=False)
    raises_alike(bins, (KEYS, LABELS))
    agrees(lines, (KEYS, KNOTS, KEYS[:5]), (KEYS, KNOTS[:1], KNOTS[:1]), general=False)


def test_counts(agrees, raises_alike):
    def f(x, w):
        return np.bincount(x), np.bincount(x, w, minlength=5), np.bincount(x).argmax()

    agrees(f, (LABELS, KEYS[1:7]), (LABELS.astype(np.uint8), KEYS[1:7]), general=False)
    raises_alike(lambda x: np.bincount(x), (-LABELS,))


def test_more_bins_than_were_set_aside_leave_the_call_to_cpython():
    @lw.jit(fallback=False)
    def f(calls, x):
        calls[0] += 1
        return np.bincount(x, minlength=4)

    calls = np.zeros(1)
    assert [len(f(calls, x)) for x in (LABELS, LABELS + 5, LABELS)] == [4, 9, 4]
    assert calls[0] == 3


def test_bins_of_any_width(agrees):
    def f(x, edges):
        return *np.histogram(x, edges), np.histogram(x[1:7], (-1, 1, 4), weights=np.arange(6.0))[0]

    agrees(f, (KEYS, KNOTS), general=False)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_borders(agrees, ints, mode):
    agrees(lambda a, r: (np.pad(a, r, mode), np.pad(a, ((0, 1), (2, 0)), mode)), (ints(3, 4), 2))


def test_borders_of_constants_and_wide_ones(agrees, ints):
    agrees(lambda a: np.pad(a, (1, 2), constant_values=((7, 8), (9, 1.5))), (ints(2, 2),))
    wide = lw.jit(lambda a: np.pad(a, 5, "reflect"), fallback=False)
    assert wide(LABELS[:2]).tolist() == wide.py_func(LABELS[:2]).tolist()


def test_blocks_and_joins(agrees, ints):
    def f(a, v):
        joined = np.column_stack((v, a)), np.append(v, 3), np.atleast_2d(v), np.take(a, v % 2, 1)
        return np.kron(a, a.T), np.kron(v, a), np.tile(v, 2), np.tile(a, (2, 1)), np.ptp(a), *joined

    agrees(f, (ints(2, 3), ints(2)), general=False)


def test_ranges_of_floats(agrees):
    def f(stop, step):
        return np.arange(0.1, stop, step), np.mgrid[0.1:stop:step, 0:2], np.arange(1.5)

    agrees(
        lambda n: np.mgrid[-1 : 1 : n * 1j, 0 : 2 : complex(0, n + 2)], (1,), (4,), general=False
    )
    agrees(f, (1.0, 0.1), (-1.0, -0.3), general=False)


def test_closeness(agrees):
    def f(x, y):
        near = np.isclose(x, y), np.isclose(x, 0, atol=1), np.isclose(x, y, 0.5, equal_nan=True)
        whole = np.allclose(x[:3], y[:3]), np.array_equal(x[:4], y[:4]), np.array_equal(x, y[1:])
        return *near, *whole, math.isclose(x[4], y[4], rel_tol=1e-5), np.isneginf(x)

    agrees(f, (KEYS, KEYS), (KEYS, KEYS * (1 + 1e-6)), (LABELS, LABELS.astype(np.float32) + 1))


def test_isinstance_and_gcd(agrees):
    def f(a, n):
        kinds = isinstance(n, int), isinstance(a[0], (float, int)), isinstance(a, np.ndarray)
        return *kinds, math.gcd(n, a[0], -12), np.gcd(a, n)

    agrees(f, (LABELS * 4, 18), (-LABELS, np.int64(0)))


def test_selections_become_arrays(agrees, ints):
    def kept(x):
        y = x[x > 0]
        y[0] = 7
        y += 1
        total = 0
        for value in y:
            total = 2 * total + value
        return y, total, x[x < 0].max(), x[x > 0] * np.arange(len(y)), x[x != 5]

    def rows(a, labels):
        return a[labels == 3].sum(axis=0), a[:, a[0] > 0], a[np.where(labels)[0], 0]

    def places(a):
        return *np.nonzero(a > 0), np.flatnonzero(a), np.argwhere(a < 0)

    agrees(kept, (LABELS - 1,))
    agrees(rows, (ints(6, 3), LABELS), general=False)
    agrees(places, (ints(3, 4) // 50,), general=False)


def test_medians(agrees, ints):
    agrees(lambda a: (np.median(a, 1), np.nanmedian(a, axis=0)), (HOLES,), general=False)
    agrees(lambda a: (np.median(a), np.median(a[a > 0])), (ints(3, 7),), general=False)
    agrees(lambda a: np.median(a), (-np.zeros(1),), (-np.zeros(2, np.float32),), general=False)


@pytest.mark.slow
def test_sorts_are_numbas_under_its_spelling(ints):
    numba = pytest.importorskip("numba")

    def f(a):
        return np.argsort(a)

    keys = np.append(ints(200) // 20, NAN)[::-1].copy()
    assert lw.njit(f)(keys).tolist() == numba.njit(f)(keys).tolist()


def test_stable_sorts(ints):
    keys = ints(300) // 30
    expected, order = keys.argsort(kind="stable"), np.arange(300)
    quicksort(keys, order, True)
    assert order.tolist() == expected.tolist()


def test_sorts_of_rows(ints):
    a = ints(2, 40) // 30
    assert np.array_equal(lw.njit(lambda a: np.sort(a))(a), np.sort(a))
    with pytest.raises(lw.SourceError, match="left to NumPy"):
        lw.jit(lambda a: a.sort(), fallback=False)(a)


def test_a_lone_search_halves_and_then_counts():
    def f(table, key):
        return np.searchsorted(table, key), np.searchsorted(table, key, side="right")

    jitted = lw.jit(f, fallback=False)
    for length in 0, 1, 64, 65, 131:
        table = np.append(np.arange(length) // 2, [np.nan] * (length % 2))
        for key in -1.0, np.nan, *np.arange(0, 67, 0.5):
            assert jitted(table, key) == f(table, key)


def test_a_roll_by_data_or_by_a_product_of_an_iterator():
    def f(a, shifts, factor):
        out = np.empty_like(a)
        for i in range(a.shape[1]):
            out[:, i] = np.roll(a[:, i], factor * i) + np.roll(a[:, 0], shifts[i]) * 100
            out[:, i] += np.roll(a[:, i], -3 * i) * 10_000
        return out

    jitted, shifts = lw.jit(f, fallback=False), np.array([0, -1, 17, 5])
    for rows, factor in (5, 2), (1, 3), (0, 1), (3, -7):
        a = np.arange(rows * 4).reshape(rows, 4)
        assert np.array_equal(jitted(a, shifts, factor), f(a, shifts, factor))


def test_a_large_uint64_is_no_negative_bound():
    def limited(a, most):
        total = 0.0
        for i in range(min(most[0], len(a))):
            total += a[i]
        return total

    def sliced(a, most):
        return a[: most[0]].sum() + np.roll(a, most[0])[0]

    a = np.arange(7.0)
    for f in limited, sliced:
        jitted = lw.jit(f, fallback=False)
        for most in np.array([[3], [2**64 - 3]], np.uint64):
            assert jitted(a, most) == f(a, most)


def test_averages(agrees, raises_alike, ints):
    def f(a, w):
        along = np.average(a, 1, w[0], keepdims=True), np.average(a, axis=0, weights=w[:, 0])
        return (
            np.average(a),
            np.average(a, 0),
            np.average(a, weights=w),
            np.average(a, 1, w),
            *along,
        )

    a, w = ints(3, 4), abs(ints(3, 4)) + 1
    agrees(f, (a, w), (a.astype(np.float32), w.astype(np.int8)), rounding=1e-6, general=False)
    raises_alike(lambda a, w: np.average(a, 1, w), (a, w * [[1], [0], [1]]), (a, w[:, :1]))
    raises_alike(lambda a: np.average(a, 1), (a[:0],))
