"""Bounds, slices and steps that come from data, against CPython."""

import itertools

import numpy as np
import pytest

import loopwright as lw
from loopwright.ir.errors import SourceError

A = np.array
FIRST, COLUMNS = A([0, 3, 3, 4, 9], np.int32), A([0, 1, -1, 3, 2, 4, 0, 1, 1], np.int32)


def test_sparse_rows_as_loops_and_as_slices(agrees, reals):
    def loops(first, column, entry, x):
        y = np.zeros(len(first) - 1)
        for r in range(len(y)):
            for p in range(first[r], first[r + 1]):
                y[r] += entry[p] * x[column[p]]
        return y

    def slices(first, column, entry, x):
        y = np.empty(len(first) - 1)
        for r in range(len(y)):
            lo, hi = first[r], first[r + 1]
            y[r] = entry[lo:hi] @ x[column[lo:hi]]
        return y

    agrees(
        loops, (FIRST, COLUMNS, reals(9), reals(5)), (A([-2, 2, 1]), COLUMNS, reals(9), reals(5))
    )
    agrees(slices, (FIRST, COLUMNS, reals(9), reals(5)), rounding=1e-14)


def test_rows_that_run_past_the_end_raise(raises_alike, reals):
    def f(first, entry):
        for r in range(len(first) - 1):
            for p in reversed(range(first[r], first[r + 1])):
                entry[p] += 1

    raises_alike(f, (A([0, 2, 5]), reals(4)), (A([-5, 0]), reals(4)))


@pytest.mark.parametrize("step", [1, -2])
def test_slices_are_cut_off_and_counted_from_the_end(agrees, step):
    def f(a, ends):
        out = np.zeros((len(ends), 3), np.int64)
        for r in range(len(ends)):
            part = a[ends[r, 0] : ends[r, 1] : step]
            out[r, 0], out[r, 1], out[r, 2] = len(part), part.sum(), part[1:].sum()
        return out

    ends = [-(2**63), -6, -5, -1, 0, 2, 4, 5, 2**63 - 1]
    agrees(f, (3 ** np.arange(5), A([*itertools.product(ends, ends)])))


def test_steps_from_data(agrees, raises_alike):
    def ranges(given):
        out = np.zeros((len(given), 2), np.int64)
        for r, (start, stop, step) in enumerate(given):
            i = 99
            for i in range(start, stop, step):
                out[r, 0] = 3 * out[r, 0] + i
                stop += 1
            out[r, 1] = i
        return out

    def slices(a, given):
        for start, stop, step in given:
            a[start:stop:step] += a[::step].sum() % 7

    given = A([*itertools.product((-7, 0, 3, 9), (-9, -1, 3, 6), (-3, 1, 2))])
    agrees(ranges, (given,))
    agrees(slices, (np.arange(6), given))
    raises_alike(ranges, (A([[1, 5, 0]]),))
    raises_alike(slices, (np.arange(6), A([[1, 5, 0]])))


def test_sieve(agrees):
    def f(n):
        prime, divisors = np.ones(n, np.bool_), np.zeros(n, np.int64)
        for d in range(2, n):
            if prime[d]:
                prime[d * d :: d] = False
            for multiple in range(d, n, d):
                divisors[multiple] += 1
        return prime, divisors

    agrees(f, (30,), (0,))


def test_blocks_of_a_given_size(agrees, raises_alike, reals):
    def f(a, block):
        for first in range(0, len(a), block):
            for i in range(first, min(first + block, len(a))):
                a[i] += first

    agrees(f, (reals(7), 3), (reals(7), -1))
    raises_alike(f, (reals(7), 0))


def test_empty_and_mismatched_slices_raise(agrees, raises_alike, reals):
    def best(padded, used):
        out = np.empty(len(used))
        for r in range(len(used)):
            out[r] = padded[r, : used[r]].max() + padded[r, : used[r]].argmin()
        return out

    def dot(a, ends):
        total = 0.0
        for i, j in ends:
            total += a[:i] @ a[j:]
        return total

    agrees(best, (reals(3, 4), A([1, 9, -1])))
    raises_alike(best, (reals(3, 4), A([1, 0, 2])))
    agrees(dot, (A([1.0, 2, 3]), A([[1, 2], [0, 7], [5, 0]])))
    raises_alike(dot, (reals(3), A([[1, 1]])))


def test_a_slice_of_one_element_is_broadcast(agrees, raises_alike, ints):
    def f(a, b, ends):
        total = 0
        for i, j in ends:
            total += (a[:i] * b[:j]).sum()
            a[:3] += b[: 1 + 2 * (j > 1)]
        return total

    agrees(f, (ints(4), ints(5), A([[1, 3], [3, 1], [2, 2], [0, 1], [1, 0], [9, 4]])))
    raises_alike(f, (ints(4), ints(5), A([[2, 3]])))


def test_overlapping_slices_are_read_before_they_are_written(agrees, ints):
    def f(a, moves):
        for to, source, count in moves:
            a[to : to + count] = a[source : source + count]

    agrees(f, (ints(8), A([[1, 0, 4], [0, 2, 5]])))


def test_results_whose_length_the_data_decide(agrees, ints):
    def kept(a):
        out, count = np.empty_like(a), 0
        for x in a:
            if x > 0:
                out[count] = x
                count += 1
        return out[:count], a[count:] * 2, a[:: count + 1]

    agrees(kept, (ints(7),), (-abs(ints(3)),))


def test_an_array_that_nothing_bounds_is_refused(translation):
    def f(a):
        for i in range(len(a)):
            for k in range(a[i]):
                a[i] += np.ones(k).cumsum().sum()

    with pytest.raises(SourceError, match="nothing bounds it"):
        translation(f, A([1, 2]))


def test_a_loop_may_shorten_a_vector_by_the_data(agrees):
    def f(a, used):
        for count in used:
            a = a[:count] + 1
        return a.sum()

    agrees(f, (A([1, 2, 3]), A([2, 1])), (A([1, 2, 3]), A([1, 3])))


def test_a_bound_that_an_exit_skipped_is_computed_again(agrees):
    def f(a, used):
        total = 0
        while total < 9:
            k = used[total % 2]
            for weight in (1, 2):
                if a[0] * weight > total:
                    break
                total += a[:k].sum()
            total += a[:k].sum() + np.arange(k).sum()
        return total

    agrees(f, (A([1, 2, 4]), A([1, 3])))


def test_long_rows_are_summed_in_blocks_and_rows_get_threads():
    @lw.jit
    def f(first, entry):
        out = np.empty(len(first) - 1)
        for r in range(len(out)):
            out[r] = entry[first[r] : first[r + 1]].mean()
        return out

    first, entry = A([0, 2, 10**6]), np.full(10**6, 0.1)
    np.testing.assert_allclose(f(first, entry), 0.1, rtol=1e-14)
    assert 'parallelize("r"' in str(f.schedule(first, entry).log)


def test_machine_code_checks_rows_only_where_they_may_leave_the_array():
    def f(first: lw.i64[:], entry: lw.i64[:]):
        for r in range(len(first) - 1):
            for p in range(first[r], first[r + 1]):
                entry[p] = 2 * entry[p] + r
            entry[first[r] : first[r + 1]] += 1

    schedule = lw.Schedule(lw.kernel(f))
    schedule.vectorize("entry_i")
    fast = schedule.compile()
    for first in ([0, 2, 5], [-5, -1, 3], [9, 0, 5]):
        ours, theirs = np.arange(5), np.arange(5)
        fast(A(first), ours), f(first, theirs)
        assert ours.tolist() == theirs.tolist()
    for first in ([0, 6], [-6, 0]):
        with pytest.raises(IndexError):
            fast(A(first), np.arange(5))
