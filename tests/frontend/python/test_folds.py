"""Long sums are about as accurate as NumPy's, and leave the names in schedules alone."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.auto import records
from loopwright.frontend.python.library import folds, reductions


def mean(a):
    return a.mean()


def row_means(a):
    return a.mean(axis=-1)


def column_variances(a):
    return a.var(axis=0)


def outer_axes(a):
    return a.mean(axis=(0, 2), keepdims=True)


def norm(a):
    return np.linalg.norm(a)


def dot(a):
    return a @ a


def gram(a):
    return a.T @ a


def total(a):
    return a.sum()


def error_in_ulps(compiled, function, a):
    got, exact = compiled(a), function(a.astype(np.longdouble, order="F"))
    assert got.dtype == a.dtype
    return np.max(abs(got - exact) / exact) / np.finfo(a.dtype).eps


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("function", "shape", "ulps"),
    [
        (mean, (300, 400, 3), 16),
        (row_means, (2, 100_001), 16),
        (column_variances, (100_001, 2), 16),
        (norm, (100_001,), 16),
        (dot, (100_001,), 32),
        (gram, (100_001, 2), 128),
    ],
)
def test_long_sums_do_not_drift(function, shape, ulps, dtype):
    a = np.full(shape, 0.1, dtype)
    a[::2] += 0.2 * (function is column_variances)
    assert error_in_ulps(lw.jit(function), function, a) < ulps


def test_long_mean_of_halves():
    assert lw.jit(mean)(np.ones(2**24 + 2**22, np.float16)) == 1


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (mean, (257,)),
        (mean, (2, 3, 130)),
        (mean, (150, 2, 3)),
        (row_means, (2, 384)),
        (outer_axes, (3, 2, 129)),
        (outer_axes, (130, 2, 3)),
        (gram, (4100, 1)),
    ],
)
def test_blocks_take_each_term_once(function, shape, agrees, ints):
    agrees(function, (ints(*shape, dtype=np.float64),))


def test_blocks_keep_infinities_and_nans(agrees):
    for special in (np.inf,), (np.inf, -np.inf), (np.nan,), (1e308, 1e308):
        a = np.ones(400)
        a[[0, 200][: len(special)]] = special
        agrees(mean, (a,))


def test_bits_do_not_depend_on_earlier_calls(reals):
    short, long = reals(250), reals(5000)
    one, other = lw.jit(mean), lw.jit(mean)
    assert (one(short), one(long)) == (other(long), other(short))[::-1]


def test_wider_totals_can_be_stored_into(agrees, ints):
    def f(a):
        sums = a.sum(axis=1)
        for _ in range(2):
            sums = sums + 1
        return sums, a.sum(axis=1, keepdims=True).T

    def g(a):
        sums = a.sum(axis=1)
        alias = sums[1:]
        alias *= 2
        return sums

    for function in f, g:
        agrees(function, (ints(3, 260, dtype=np.float32),))


def test_a_kernel_keeps_the_names_of_its_plain_loops():
    @lw.kernel
    def f(a: lw.f32[:, :], x: lw.f64[:]):
        rows = (a.T @ a).sum(axis=1)
        rows /= 2
        return rows, x.mean()

    schedule = lw.Schedule(f)
    schedule.apply('reorder("product_k", "product_j_2")\nvectorize("rows_i")')
    listing = str(schedule)
    assert "rows[rows_i] /= 2.0  # S0" in listing.replace("2.0f", "2.0")
    assert "+= x[sum_i_3]  # T5" in listing
    a, x = np.full((100_000, 2), 0.1, np.float32), np.full(100_000, 0.1)
    rows, average = schedule.compile()(a, x)
    np.testing.assert_allclose(rows, 1000, rtol=2e-5)
    np.testing.assert_allclose(average, 0.1, rtol=4e-15)


def test_a_record_for_the_plain_sum_is_found(monkeypatch):
    def rows(a: lw.f32[:, :]):
        return a.sum(axis=1)

    with monkeypatch.context() as plain_sums:
        plain_sums.setattr(reductions, "accurate_sum", lambda b, *rest: folds.fold(b, "add", *rest))
        path = records.path_for(lw.Schedule(lw.kernel(rows)), {}, records.machine(), builtin=True)
    record = records.Record('parallelize("sum_i_2")', 2.0, 1.0, complete=True)
    records.store(path, record, "rows", {})
    assert records.find(lw.optimize(lw.kernel(rows)), {}, builtin=True)[0] == record
