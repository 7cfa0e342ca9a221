"""Threads, SIMD, unrolling, groupings and reductions: each must leave the values alone."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.runtime.library import threads

pytestmark = pytest.mark.usefixtures("each_compiler")

rng = np.random.default_rng(0)


def whole(*shape, dtype=np.float64):
    """Small whole numbers, whose sums are exact in any order."""
    return rng.integers(-9, 10, shape).astype(dtype)


def check(kernel, script, inputs, fp="strict"):
    """Compare with CPython at several thread counts, and give the C."""
    schedule = lw.Schedule(kernel, fp=fp)
    schedule.apply(script)
    compiled = schedule.compile()
    for args in inputs:
        expected = [np.copy(each) if isinstance(each, np.ndarray) else each for each in args]
        with np.errstate(all="ignore"):
            result = kernel.py_func(*expected)
        for count in (1, 3):
            actual = [np.copy(each) if isinstance(each, np.ndarray) else each for each in args]
            with threads(count):
                np.testing.assert_equal(compiled(*actual), result)
            np.testing.assert_equal(actual, expected)
    return schedule.to_c()


@lw.kernel
def scale(a: lw.f64[:, :], low: int):
    for i in range(a.shape[0]):
        for j in range(a.shape[1] - 1, low, -3):
            a[i, j] = 2 * a[i, j] + i - j


GRIDS = [(whole(n, m), low) for n, m, low in [(0, 0, 0), (1, 1, -1), (3, 4, 9), (7, 23, 1)]]


@pytest.mark.parametrize(
    ("script", "text"),
    [
        ('parallelize("i", schedule="dynamic", chunk=2)\nvectorize("j")', "schedule(dynamic, 2)"),
        ('parallelize("j")\nvectorize("j")', "omp for simd"),
        ('vectorize("i")\nparallelize("j")', "No SIMD lanes"),
        ('parallelize("i")\nparallelize("j")', "already at work"),
        ('both = merge("i", "j")\nparallelize(both)', "collapse(2)"),
        ('outer, inner = split("j", nparts=5)\nparallelize(outer)\nvectorize(inner)', "_share"),
        ('outer, inner = split("i", nparts=4)', "_share"),
        ('o, i = split("i", nparts=4)\nparallelize(o)\nparallelize(i)', "already at work"),
        ('o, j = split("j", nparts=3)\nparallelize(j, min_work=4)', "_share_2"),
        ('outer, inner = split("i", 5)\nunroll(inner, 2)', "GCC unroll 2"),
    ],
)
def test_marks(script, text):
    assert text in check(scale, script, GRIDS)


def test_a_merged_triangle_is_shared_by_rows():
    @lw.kernel
    def triangle(a: lw.f64[:, :]):
        for i in range(a.shape[0]):
            for j in range(i):
                a[i, j] += j

    c = check(triangle, 'both = merge("i", "j")\nparallelize(both)', [(whole(6, 6),)])
    assert "omp parallel" in c
    assert "collapse" not in c


def test_pieces_keep_the_order():
    @lw.kernel
    def prefix(a: lw.f64[:]):
        for i in range(1, len(a)):
            a[i] += a[i - 1]

    check(prefix, 'split("i", nparts=4)', [(whole(n),) for n in (0, 2, 5, 6, 30)])


def test_a_short_loop_is_written_out():
    @lw.kernel
    def rows(a: lw.f64[:, 3]):
        for i in range(a.shape[0]):
            for j in range(2, -1, -1):
                if i > 1:
                    a[i, j] += a[i, 0] + j

    assert check(rows, 'unroll("j")', [(whole(5, 3),)]).count("int64_t j") == 0


@lw.kernel
def through_a_row(out: lw.f64[:, :], a: lw.f64[:, :]):
    n, m = a.shape
    row = np.empty(m)
    pair = np.empty(2)
    for i in range(n):
        for j in range(m):
            pair[0] = a[i, j]
            pair[1] = pair[0] * 2
            row[j] = pair[0] + pair[1]
        for k in range(m):
            out[i, k] = row[m - 1 - k]


@pytest.mark.parametrize(
    "script",
    ['parallelize("i")', 'vectorize("i")', 'parallelize("i")\nparallelize("j")', 'vectorize("j")'],
)
def test_private_arrays(script):
    check(through_a_row, script, [(whole(n, m), whole(n, m)) for n, m in [(0, 0), (40, 33)]])


@lw.kernel
def integer_folds(out: lw.i16[:], a: lw.i16[:, :]):
    every = True
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            out[0] = out[0] + a[i, j] * a[i, j] - a[i, j]
            out[1] *= a[i, j] | 1
            out[2] = min(out[2], a[i, j])
            out[3] = max(a[i, j], out[3])
            out[4] &= a[i, j] | 85
            out[5] ^= a[i, j]
            every &= a[i, j] != 7
    return every


@pytest.mark.parametrize("script", ['parallelize("i")\nvectorize("j")', 'parallelize("j")'])
def test_integer_reductions_wrap(script):
    large = rng.integers(-(2**15), 2**15, (9, 37)).astype(np.int16)
    out = np.array([1, 3, 5, -5, -1, 9], np.int16)
    # Where no update runs, the cells need not exist.
    nothing = (np.zeros(0, np.int16), np.zeros((3, 0), np.int16))
    inputs = [(out, large), (out, whole(9, 37, dtype=np.int16)), nothing]
    assert "reduction(" in check(integer_folds, script, inputs)


def test_float_extrema_treat_nan_and_infinity_as_their_functions_do():
    @lw.kernel
    def extrema(out: lw.f64[:], a: lw.f64[:]):
        for i in range(len(a)):
            out[0] = max(out[0], a[i])
            out[1] = np.minimum(out[1], a[i])
            out[2] = np.fmax(out[2], a[i])

    holed = whole(50)
    holed[17] = np.nan
    starts = np.array([-np.inf, np.inf, np.nan])
    inputs = [(starts, a) for a in (holed, holed[18:], np.full(9, -np.inf), holed[:0])]
    check(extrema, 'parallelize("i")\nvectorize("i")', inputs, "fast")


@lw.kernel
def histogram(counts: lw.i32[:, :], most: lw.f64[:], keys: lw.i64[:, :]):
    for r in range(keys.shape[0]):
        for i in range(keys.shape[1]):
            counts[r, keys[r, i]] += 1
            most[keys[r, i]] = max(most[keys[r, i]], i)


@pytest.mark.parametrize("script", ['parallelize("i")\nvectorize("i")', 'parallelize("r")'])
def test_reductions_into_cells_that_vary(script):
    keys = rng.integers(0, 5, (3, 400))
    assert "simd" not in check(
        histogram, script, [(whole(3, 5, dtype="i4"), whole(5), keys)], "fast"
    )


def test_a_reduction_that_shares_its_array_is_locked():
    @lw.kernel
    def crowded(out: lw.i64[:], top: lw.i64[:], a: lw.i64[:]):
        for i in range(len(a)):
            if i == 0:
                out[1] = 5
                top[1] = 5
            out[min(i + 1, 2)] += a[i]
            top[min(i + 1, 2)] = max(top[min(i + 1, 2)], a[i])

    a = rng.integers(-(2**62), 2**62, 3000)
    c = check(crowded, 'parallelize("i")', [(np.zeros(3, int), np.zeros(3, int), a)])
    assert "omp atomic" in c
    assert "omp critical" in c


def test_a_term_that_reads_the_updated_cell_sees_its_old_value():
    @lw.kernel
    def doubling(out: lw.i64[:], a: lw.i64[:]):
        for i in range(len(a)):
            out[min(i, 1)] = out[min(i, 1)] - a[i] + (out[0] if i == 0 else 1) - i

    assert "omp atomic" in check(
        doubling, 'parallelize("i")', [(np.array([5, 7]), np.arange(1, 9))]
    )


def test_a_reduction_that_never_runs_needs_no_buffer():
    @lw.kernel
    def first_row(out: lw.i64[:, :], n: int, m: int):
        for i in range(n):
            for j in range(m):
                out[0, j] += i

    out = np.ones((1, 3), int)
    check(first_row, 'parallelize("i")', [(out, 0, 2**40), (out, 5, 3)])


def test_an_inner_sum_goes_on_to_the_outer_loops_buffer():
    @lw.kernel
    def columns(out: lw.f64[:], a: lw.f64[:, :, :]):
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                for k in range(a.shape[2]):
                    out[j] -= a[i, j, k]

    inputs = [(whole(4), whole(20, 4, 19)), (whole(0), whole(2, 3, 0))]
    assert "omp simd" in check(columns, 'parallelize("i")\nvectorize("k")', inputs, "fast")


@pytest.mark.parametrize("script", ["", 'parallelize("i")\nvectorize("i")'])
def test_a_failed_check_touches_nothing(script):
    @lw.kernel
    def gather(out: lw.f64[:], a: lw.f64[:], at: lw.i64[:]):
        for i in range(len(at)):
            out[i] = a[at[i]] if at[i] != 99 else -1.0

    schedule = lw.Schedule(gather)
    schedule.apply(script)
    compiled, a = schedule.compile(), np.arange(4.0)
    for wild in (4, -5, 2**63 - 1, -(2**63)):
        out, at = np.full(40, 7.0), np.arange(40) % 4
        at[21] = wild
        with threads(3), pytest.raises(IndexError, match=r"test_marks.py:\d+:\d+: .*out\[i\]"):
            compiled(out, a, at)
        assert out[21] == 7
    out = np.zeros(2)
    compiled(out, a, np.array([99, 3]))
    assert out.tolist() == [-1, 3]


@pytest.mark.parametrize("script", ['parallelize("i")', 'split("t", nparts=2)\nparallelize("i")'])
def test_a_threaded_nest_sees_everything_around_it(script):
    @lw.kernel
    def surrounded(out: lw.f64[:, :], first: lw.f64[:]):
        table = np.ones((2, 3))
        long = np.ones(out.shape[1])
        shift = first[0]
        for t in range(3):
            for i in range(out.shape[0]):
                for j in range(out.shape[1]):
                    out[i, j] += table[1, t] * long[j] + shift + t * len(first)

    assert "lw_each_i(" in check(surrounded, script, [(whole(5, 9), whole(2))])


def test_a_scalar_that_one_iteration_writes_survives_the_threads():
    @lw.kernel
    def corner(a: lw.f64[:, :]):
        found = -1.0
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                a[i, j] += 1
                if i == 2 and j == 1:
                    found = a[i, j]
        return found

    check(corner, 'parallelize("i")', [(whole(5, 4),), (whole(2, 2),)])


@lw.kernel
def smooth(a: lw.f64[:], b: lw.f64[:]):
    for _ in range(2):
        for i in range(1, len(a) - 1):
            b[i] += a[i - 1] - a[i + 1]


@pytest.mark.parametrize("length", [0, 3, 97, 98, 99, 131])
def test_a_repeated_sweep_is_peeled_to_align_its_stores(length):
    schedule = lw.Schedule(smooth)
    schedule.vectorize("i")
    assert "peeled" in schedule.to_c()
    for start in range(8):
        a, memory = whole(length), whole(length + 8)
        expected = memory.copy()
        smooth.py_func(a, expected[start : start + length])
        schedule.compile()(a, memory[start : start + length])
        np.testing.assert_equal(memory, expected)


@lw.kernel
def shifted_by_data(best: lw.i32[:, :], weight: lw.i32[:]):
    for i in range(len(weight)):
        for c in range(best.shape[1]):
            if weight[i] <= c:
                best[i + 1, c] = best[i, c - weight[i]] + 1


@pytest.mark.parametrize("script", ["", 'parallelize("c")', 'unroll("c", 2)'])
def test_an_iterator_that_meets_32_bit_data_is_counted_in_32_bits(script):
    inputs = [(whole(4, m, dtype=np.int32), np.int32([0, 3, 40])) for m in (0, 1, 37)]
    assert "for (int c_32 " in check(shifted_by_data, script, inputs)


def pairs_in_one_statement(total: lw.f64[:], a: lw.f64[:], n: int):
    for i in range(n):
        total[0] = total[0] + a[2 * i + 1] + a[2 * i]


def pairs_through_a_temporary(total: lw.f64[:], a: lw.f64[:], n: int):
    for i in range(n):
        part = total[0] + a[2 * i + 1]
        total[0] = part + a[2 * i]


def triples_in_a_loop(total: lw.f64[:], a: lw.f64[:], n: int):
    for i in range(n):
        for j in range(3):
            total[0] += a[4 * i + 2 - j]


@pytest.mark.parametrize("fp", ["strict", "fast"])
@pytest.mark.parametrize(
    "function", [pairs_in_one_statement, pairs_through_a_temporary, triples_in_a_loop]
)
def test_a_sum_of_terms_against_the_order_of_memory_counts_each_once(function, fp):
    inputs = [(np.zeros(1), np.arange(200.0) ** 2, n) for n in (4, 7, 50)]
    is_update = function is not pairs_through_a_temporary
    for script in ("", 'parallelize("i")', 'vectorize("i")')[
        : 3 if fp == "fast" and is_update else 1
    ]:
        check(lw.kernel(function), script, inputs, fp)


def test_a_plain_sum_is_left_to_the_compiler():
    @lw.kernel
    def dot(total: lw.f64[:], a: lw.f64[:]):
        for i in range(len(a)):
            square = a[i] * a[i] + 1.0
            total[0] += square * 2.0

    assert "__asm__" not in lw.Schedule(dot).to_c()


def test_a_selection_in_pieces_is_cut_once():
    @lw.kernel
    def last_best(scores: lw.i64[:]):
        best, where = 0, -1
        for i in range(len(scores)):
            if scores[i] >= best:
                where = i
                best = scores[i]
        return best, where

    script = 'outer, _ = split("i", nparts=5)\nparallelize(outer)'
    check(last_best, script, [(whole(n, dtype=np.int64),) for n in (0, 1, 6, 77, 300)])
