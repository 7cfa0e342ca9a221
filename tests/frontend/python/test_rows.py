"""Flat subscripts of one-dimensional arguments."""

import copy
import itertools

import numpy as np
import pytest

import loopwright as lw

Flat = lw.f64[:]


def scale(out: Flat, a: Flat, n: int, m: int):
    for i in range(n):
        for j in range(m):
            out[i * m + j] = 2 * a[j * n + i]


def stencil(out: Flat, a: Flat, n: int, m: int):
    for i in range(1, n - 1):
        for j in range(1, m - 1):
            k = i * m + j
            out[k] = a[k - m] + a[k + 1] + a[(i + 1) * m + j]


def triangle(out: Flat, a: Flat, n: int, m: int):
    for i in range(n):
        for j in range(m - i):
            out[m * i + j] += a[j] + a[(n - 1) * m + j]


def guarded(out: Flat, a: Flat, n: int, m: int):
    for i in range(n):
        for j in range(m):
            if a[i * m + j] > 0:
                out[i * m + j] += a[i * m + j]


def boxes(out: Flat, a: Flat, n: int, m: int):
    plane = 2 * (m + 1)
    for i in range(n):
        for j in range(m):
            for k in range(n):
                at = (i * m + j) * n + k
                if a[i * plane + k % 2 * (m + 1) + m - j] > 0:
                    out[at] += out[i * m * n + j * n + n - 1 - k]


def channels(out: Flat, a: Flat, n: int, m: int):
    for i in range(n):
        row = i * m
        for j in range(m):
            out[(row + j) * 2 + 1] = a[2 * i * m + 2 * j]


def spilling(out: Flat, a: Flat, n: int, m: int):
    for i in range(n):
        for j in range(m + 1):
            out[i * m + j] = a[i]


def two_widths(out: Flat, a: Flat, n: int, m: int):
    for i in range(n):
        for j in range(m):
            out[i * m + j] = out[j * n + i] + a[0]


def sliced(out: Flat, a: Flat, n: int, m: int):
    head = out[:5]
    for i in range(n):
        for j in range(m):
            head[i * m + j] = a[0]


def product(c: Flat, a: Flat, b: Flat, n: int, m: int, p: int):
    for i in range(n):
        for j in range(m):
            c[i * m + j] = 0.0
            for k in range(p):
                c[i * m + j] += a[i * p + k] * b[k * m + j]


def after(function, *args):
    """The first argument after a call, or None for IndexError."""
    args = copy.deepcopy(args)
    try:
        function(*args)
    except IndexError:
        return None
    return args[0].tolist()


@pytest.mark.parametrize("function", [scale, stencil, triangle, guarded, boxes, channels])
def test_a_parallel_schedule_agrees_with_cpython_at_every_length(function, reals, translation):
    schedule = lw.Schedule(lw.kernel(function))
    schedule.reorder("j", "i")
    schedule.parallelize("j")
    runs = schedule.compile(), translation(function, reals(1), reals(1), 1, 1)
    for n, m, length in itertools.product((-1, 0, 1, 3, 4), (-2, 0, 1, 3), range(15)):
        for args in ((reals(length), reals(20), n, m), (reals(20), reals(length), n, m)):
            assert [after(run, *args) for run in runs] == [after(function, *args)] * 2


@pytest.mark.parametrize("function", [spilling, two_widths, sliced])
def test_what_has_no_rows_stays_a_lookup(function, reals, translation):
    with pytest.raises(lw.UnprovenSchedule):
        lw.Schedule(lw.kernel(function)).parallelize("i")
    for n, m in ((2, 2), (2, 3), (4, 3)):
        args = reals(12), reals(12), n, m
        assert after(translation(function, *args), *args) == after(function, *args)


def test_a_dependence_between_rows_has_a_witness():
    @lw.kernel
    def sums(a: Flat, n: int, m: int):
        for i in range(1, n):
            for j in range(m):
                a[i * m + j] += a[(i - 1) * m + j]

    with pytest.raises(lw.IllegalSchedule):
        lw.Schedule(sums).parallelize("i")


def test_a_bad_call_writes_nothing(reals):
    run, out = lw.Schedule(lw.kernel(scale)).compile(), np.zeros(11)
    # The last two products wrap to 0 in 64 bits.
    for n, m in ((3, 4), (2**32, 2**32), (2**62, 4)):
        with pytest.raises(IndexError):
            run(out, reals(12), n, m)
    with pytest.raises(TypeError):
        run(np.zeros((3, 4)), reals(12), 3, 4)
    assert not out.any()


@pytest.mark.slow
def test_a_flat_product_is_optimised(reals):
    jitted = lw.jit(product)
    for n, m, p in ((37, 41, 29), (5, 3, 0), (1, 9, 2)):
        whole, a, b = reals(2 * n * m + 6), reals(n * p)[::-1], reals(3 * p * m)[::3]
        expected = whole.copy()
        product(expected[::2], a, b, n, m, p)
        jitted(whole[::2], a, b, n, m, p)
        assert whole.tolist() == expected.tolist()
    schedule = jitted.schedule(whole, a, b, n, m, p)
    assert "parallelize" in str(schedule.log)


def test_sizes_are_found_to_test_at():
    schedule = lw.Schedule(lw.kernel(scale))
    schedule.parallelize("i")
    report = schedule.difftest()
    assert report.doubt is None and report.cells > 1000


def test_jit_slices_rows_for_each_width(reals):
    def rows(a, n, m):
        for i in range(n):
            start = i * m
            a[start : (i + 1) * m] *= i + len(a[start : start + m])

    jitted = lw.jit(rows)
    for n, m in ((3, 4), (5, 3)):
        expected = reals(11)
        actual = expected.copy()
        rows(expected, n, m)
        jitted(actual, n, m)
        np.testing.assert_array_equal(actual, expected)


def test_rows_inside_a_while_get_threads_and_keep_their_checks(reals):
    def f(out: Flat, a: Flat, n: int, m: int, left: float):
        while left > 1:
            left /= 2
            for i in range(n):
                for j in range(m):
                    out[i * m + j] += abs(a[i * m + j]) + 1

    schedule = lw.Schedule(lw.kernel(f))
    schedule.parallelize("i")
    fast = schedule.compile()
    for length, left in ((12, 3.0), (14, 3.0), (11, 3.0), (11, 0.0)):
        args = reals(length), reals(12), 3, 4, left
        assert after(fast, *args) == after(f, *args)
