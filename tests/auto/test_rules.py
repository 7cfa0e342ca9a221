"""Each built-in rule fits the shapes that it is for, and keeps every bit of the result."""

import math

import numpy as np
import pytest

import loopwright as lw
from loopwright import f32, f64, i32
from loopwright.auto.builtin import planned
from loopwright.auto.config import Config
from loopwright.auto.rules import BUILTIN_RULES
from loopwright.testing.difftest import difftest

# Tiles of a few cells, so that small inputs cross many of their edges.
TINY = lw.Target(cores=2, vector_bits=128, vector_registers=8, l1_bytes=64, l2_bytes=256)
SMALL = Config(rows=4, columns=800, depth=3, block=12, steps=20, sweep=1, strip=5)


def transposed_product(C: f32[:, :], A: f32[:, :], B: f32[:, :], alpha: f32):
    n, m = C.shape
    for i in range(n):
        for j in range(m):
            total = f32(0)
            for k in range(A.shape[0]):
                total += alpha * A[k, i] * B[j, k]
            C[i, j] = max(total, f32(0))


def min_plus_triangle(D: i32[:, :], A: i32[:, :]):
    n = len(D)
    for i in range(n):
        for j in range(i + 1):
            for k in range(j, i):
                D[i, j] = min(D[i, j], A[i, k] + A[k, j])


def factorisation(L: f64[:, :], A: f64[:, :]):
    n = len(L)
    for i in range(n):
        for j in range(i + 1):
            total = 0.0
            for k in range(j):
                total += L[i, k] * L[j, k]
            if i == j:
                L[i, j] = math.sqrt(abs(A[i, i] - total)) + n
            else:
                L[i, j] = (A[i, j] - total) / L[j, j]


def elimination(A: f64[:, :]):
    n = len(A)
    for k in range(n):
        for i in range(k + 1, n):
            factor = A[i, k] / (abs(A[k, k]) + n)
            for j in range(k + 1, n):
                A[i, j] -= factor * A[k, j]


def substitution(x: f64[:], L: f64[:, :]):
    for i in range(len(x)):
        for j in range(i):
            x[i] -= L[i, j] * x[j]
        x[i] /= len(x)


def two_sweeps(y: f64[:], A: f64[:, :], x: f64[:]):
    n, m = A.shape
    for i in range(n):
        dot = 0.0
        for j in range(m):
            dot += A[i, j] * x[j]
        for j in range(m):
            y[j] += A[i, j] * dot


def diffusion(a: f64[:, :], b: f64[:, :], steps: int):
    n, m = a.shape
    for _ in range(steps):
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                around = a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1]
                b[i, j] = 0.25 * around
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                a[i, j] = b[i, j]


def two_colours(u: f64[:, :], steps: int):
    n, m = u.shape
    for _ in range(steps):
        for colour in range(2):
            for i in range(1, n - 1):
                for j in range(1, m - 1):
                    if (i + j) % 2 == colour:
                        u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


def in_place_recurrence(a: f64[:, :]):
    n, m = a.shape
    for i in range(1, n):
        for j in range(1, m - 1):
            a[i, j] = (a[i - 1, j + 1] + a[i, j - 1] + a[i, j]) / 3.0


def closure(d: i32[:, :]):
    n = len(d)
    for k in range(n):
        for i in range(n):
            for j in range(n):
                d[i, j] = min(d[i, j], d[i, k] + d[k, j])


def closure_by_arrays(d: i32[:, :]):
    for k in range(len(d)):
        d[:] = np.minimum(d, d[:, k, None] + d[k])


def elimination_by_arrays(A: f64[:, :]):
    for k in range(len(A) - 1):
        A[k + 1 :, k] /= abs(A[k, k]) + len(A)
        A[k + 1 :, k + 1 :] -= np.outer(A[k + 1 :, k], A[k, k + 1 :])


def elimination_of_all_rows(A: f64[:, :]):
    for k in range(len(A)):
        A[k] /= abs(A[k, k]) + len(A)
        for i in range(len(A)):
            if i != k:
                A[i] -= A[i, k] * A[k]


def relaxation_by_rows(u: f64[:, :], sweeps: int):
    n, m = u.shape
    for _ in range(sweeps):
        for i in range(1, n - 1):
            u[i, 1:-1] = u[i - 1, 1:-1] + u[i + 1, 1:-1] + u[i, 2:]
            for j in range(1, m - 1):
                u[i, j] = (u[i, j] + u[i, j - 1]) / 4.5


def down_the_columns(out: f64[:], x: f64[:, :]):
    n, m = x.shape
    for j in range(m):
        level = 0.0
        for i in range(n):
            level = 0.5 * level + x[i, j]
        out[j] = level


def convolution(c: f64[:], a: f64[:], b: f64[:]):
    for i in range(len(a)):
        for j in range(len(b)):
            c[i + j] += a[i] * b[j]


def transposition(b: f64[:, :], a: f64[:, :]):
    n, m = a.shape
    for i in range(n):
        for j in range(m):
            b[j, i] = a[i, j]


def two_stages(out: f64[:], x: f64[:]):
    n = len(out)
    t = np.empty(n + 2)
    for i in range(n + 2):
        t[i] = x[i] * x[i]
    for i in range(n):
        out[i] = t[i] + t[i + 2]


def two_passes(a: f64[:, :], b: f64[:, :]):
    n, m = a.shape
    for i in range(n):
        for j in range(m):
            a[i, j] *= 2.0
    for i in range(n):
        for j in range(m):
            b[i, j] += a[i, j]


def clamped_window(out: f32[:, :], x: f32[:, :], reach: int):
    n, m = x.shape
    for i in range(n):
        for j in range(m):
            for d in range(-reach, reach + 1):
                out[i, j] += x[i, min(max(j + d, 0), m - 1)]


def padded_window(out: f32[:, :], x: f32[:, :]):
    n, m = x.shape
    for i in range(n):
        for j in range(m):
            for p in range(-1, 2):
                for q in range(-1, 2):
                    if 0 <= i + p < n and 0 <= j + q < m:
                        out[i, j] += x[i + p, j + q]


def ring(b: f64[:], a: f64[:]):
    n = len(a)
    for i in range(n):
        b[i] = a[(i - 1) % n] - a[(i + 1) % n]


def all_other_points(force: f64[:, :], at: f64[:, :]):
    for i in range(len(at)):
        for j in range(len(at)):
            if i != j:
                for d in range(2):
                    force[i, d] += at[i, d] * at[j, 1 - d]


def by_columns(L: f64[:, :], A: f64[:, :]):
    n = len(L)
    for j in range(n):
        total = 0.0
        for k in range(j):
            total += L[j, k]
        L[j, j] = abs(total) + n
        for i in range(j + 1, n):
            total = A[i, j]
            for k in range(j):
                total -= L[i, k] * L[j, k]
            L[i, j] = total / L[j, j]


def intervals(cost: i32[:, :]):
    n = len(cost)
    for length in range(1, n):
        for i in range(n - length):
            for k in range(i, i + length):
                cost[i, i + length] = min(cost[i, i + length], cost[i, k] + cost[k + 1, i + length])


def left_looking(Q: f64[:, :]):
    m, n = Q.shape
    for j in range(n):
        for p in range(j):
            dot = 0.0
            for i in range(m):
                dot += Q[i, p] * Q[i, j]
            for i in range(m):
                Q[i, j] -= dot * Q[i, p]
        for i in range(m):
            Q[i, j] /= m + abs(Q[0, j])


def smoothing(a: f64[:], b: f64[:], steps: int):
    for _ in range(steps):
        for i in range(1, len(a) - 1):
            b[i] = 0.5 * (a[i - 1] + a[i + 1])
        for i in range(1, len(a) - 1):
            a[i] = b[i]


def axes_swapped(b: f64[:, :, :], a: f64[:, :, :]):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            for k in range(a.shape[2]):
                b[k, j, i] = a[i, j, k]


def alignment(d: i32[:, :], a: i32[:], b: i32[:]):
    for i in range(1, len(a)):
        for j in range(1, len(b)):
            d[i, j] = min(min(d[i - 1, j], d[i, j - 1]) + 1, d[i - 1, j - 1] + (a[i] != b[j]))


def warping_backwards(d: f64[:, :], a: f64[:]):
    n, m = d.shape
    for i in range(n - 2, -1, -1):
        for j in range(m - 2, 0, -1):
            d[i, j] = a[i] + min(d[i + 1, j - 1], d[i, j + 1], d[i + 1, j + 1])


def relaxation(u: f64[:, :], f: f64[:, :], steps: int):
    n, m = u.shape
    for _ in range(steps):
        for i in range(1, n - 1):
            for j in range(m - 2, 0, -1):
                around = u[i - 1, j - 1] + u[i, j + 1] + u[i + 1, j]
                u[i, j] = (around - f[i, j]) / 3.0


def eliminations_along_rows(u: f64[:, :], p: f64[:, :], steps: int):
    n, m = u.shape
    for _ in range(steps):
        for i in range(n):
            p[i, 0] = 1.0
            for j in range(1, m):
                p[i, j] = 1.0 / (2.0 + abs(p[i, j - 1])) + u[i, j] / (3.0 + abs(p[i, j - 1]))
            for j in range(m - 2, -1, -1):
                u[i, j] = p[i, j] - 0.5 * u[i, j + 1]


def smoothed_channels(image: f64[:, :, 3]):
    for y in range(1, image.shape[0]):
        for x in range(1, image.shape[1]):
            for c in range(3):
                image[y, x, c] = (image[y - 1, x, c] + image[y, x - 1, c]) / 3.0


def rolling_rank(out: f64[:], x: f64[:], w: int):
    for i in range(w, len(out)):
        rank = 0.0
        for j in range(i - w, i):
            if x[j] < x[i]:
                rank += 1.0
        out[i] = rank


def test_a_sliding_window_counts_from_its_own_start():
    schedule = lw.optimize(lw.kernel(rolling_rank), target=TINY)
    assert 'skew("j", "i", -1)' in str(schedule.log).replace("factor=", "")
    assert "bit-identical" in str(schedule.difftest())
    assert "pick_f64(" in schedule.to_c()


def crossings(out: f64[:], corners: f64[:, :], heights: f64[:]):
    for p in range(len(out)):
        before = len(corners) - 1
        for i in range(len(corners)):
            if corners[before, 1] > heights[p]:
                out[p] += corners[i, 0]
            before = i


def best_scores(d: i32[:, :], s: i32[:, :], gap: i32):
    """One subtraction and one comparison wait for the cell before."""
    for i in range(1, d.shape[0]):
        for j in range(1, d.shape[1]):
            d[i, j] = max(d[i - 1, j - 1] + s[i, j], max(d[i, j - 1] - gap, d[i - 1, j] - gap))


@pytest.mark.parametrize(
    ("function", "note"),
    [(smoothed_channels, "interleaved"), (best_scores, "interleaved"), (crossings, "strips")],
)
def test_a_rule_stays_out_where_it_would_lose(function, note):
    assert note not in "\n".join(lw.optimize(lw.kernel(function), target=TINY).notes)


@pytest.mark.parametrize(
    ("function", "notes"),
    [
        (transposed_product, ["cache tiles", "register tile"]),
        (min_plus_triangle, ["cache tiles", "register tile"]),
        (factorisation, ["run in waves", "register tile"]),
        pytest.param(elimination, ["run in waves", "register tile"], marks=pytest.mark.slow),
        (substitution, ["rows at a time", "for chains"]),
        (two_sweeps, ["is distributed", "for chains", "for rows", "has threads"]),
        (diffusion, ["skewed"]),
        (two_colours, ["skewed"]),
        (in_place_recurrence, ["run in waves", "interleaved"]),
        (alignment, ["run in waves", "4 rows interleaved"]),
        (warping_backwards, ["4 skewed rows"]),
        (relaxation, ["run in waves", "diagonals of a skewed copy"]),
        (eliminations_along_rows, ["for registers", "has threads"]),
        (closure, ["pivots ahead", "cut around k", "has threads"]),
        (closure_by_arrays, ["steps ahead", "has threads"]),
        (elimination_of_all_rows, ["steps ahead", "has threads"]),
        pytest.param(
            elimination_by_arrays, ["run in waves", "register tile"], marks=pytest.mark.slow
        ),
        (relaxation_by_rows, ["4 sweeps staggered"]),
        (down_the_columns, ["for rows", "has threads"]),
        (convolution, ["its outer loop is parallel", "for registers"]),
        (transposition, ["across rows"]),
        (two_stages, ["computes t a strip at a time"]),
        (two_passes, ["is fused"]),
        (clamped_window, ["borders set apart", "for registers"]),
        (padded_window, ['"i": has its borders', '"j": has its borders']),
        (ring, ["borders set apart"]),
        (all_other_points, ["for registers"]),
        pytest.param(by_columns, ["run in waves", "register tile"], marks=pytest.mark.slow),
        (intervals, ["goes by rows", "register tile", "update the later ones"]),
        (left_looking, ["update the later ones", "steps ahead", "for registers"]),
        (smoothing, ["skewed"]),
        (axes_swapped, ["across rows"]),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_a_rule_fits_and_keeps_every_bit(function, notes):
    kernel = lw.kernel(function)
    schedule = next(planned(lw.Schedule(kernel, target=TINY), BUILTIN_RULES, SMALL))
    said = "\n".join(schedule.notes)
    assert [note for note in notes if note not in said] == []
    assert "given up" not in said
    # These tiles are tiny, so large sizes would add nothing.
    assert "bit-identical" in str(difftest(kernel, schedule._program, "strict", brief=True))
    replay = lw.Schedule(kernel, target=TINY)
    replay.apply(str(schedule.log))
    assert replay.to_c() == schedule.to_c()


def plain_product(C: f64[:, :], A: f64[:, :], B: f64[:, :]):
    n, m = C.shape
    for i in range(n):
        for j in range(m):
            for k in range(A.shape[1]):
                C[i, j] += A[i, k] * B[k, j]


def _in_order(C, A, B):
    for k in range(A.shape[1]):
        C += A[:, k : k + 1] * B[k]


@pytest.mark.parametrize(("bits", "registers", "tile"), [(512, 32, "6 x 32"), (256, 16, "6 x 8")])
def test_the_register_tile_follows_the_target(bits, registers, tile):
    target = lw.Target(cores=2, vector_bits=bits, vector_registers=registers)
    schedule = lw.optimize(lw.kernel(plain_product), target=target)
    assert f"a {tile} register tile" in "\n".join(schedule.notes)
    rng = np.random.default_rng(0)
    for n, m, p in [(397, 211, 263), (5, 3, 2), (0, 4, 4), (4, 4, 0)]:
        A, B, C = rng.random((n, p)), rng.random((p, m)), rng.random((n, m))
        expected = C.copy()
        _in_order(expected, A, B)
        schedule.compile()(C, A, B)
        np.testing.assert_array_equal(C, expected)


def test_a_batch_of_small_products_keeps_its_plain_loops():
    @lw.kernel
    def batch(C: f64[:, :, :], A: f64[:, :, :], B: f64[:, :, :]):
        for b in range(len(C)):
            for i in range(C.shape[1]):
                for j in range(C.shape[2]):
                    for k in range(A.shape[2]):
                        C[b, i, j] += A[b, i, k] * B[b, k, j]

    schedule = lw.optimize(batch)
    assert str(schedule.log).startswith("specialize(")
    for n in (3, 8, 9, 40):
        C, A, B = np.random.default_rng(n).random((3, 5, n, n))
        expected = C.copy()
        for each in zip(expected, A, B, strict=True):
            _in_order(*each)
        schedule.compile()(C, A, B)
        np.testing.assert_array_equal(C, expected)


@pytest.mark.parametrize(
    ("function", "shapes", "numbers"),
    [
        (relaxation, [(150, 41)] * 2, [37]),
        (eliminations_along_rows, [(71, 9)] * 2, [3]),
        (left_looking, [(19, 101)], []),
        (closure, [(141, 141)], []),
        (closure_by_arrays, [(141, 150)], []),
        (elimination_of_all_rows, [(141, 150)], []),
        (relaxation_by_rows, [(71, 60)], [14]),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
@pytest.mark.slow
def test_copies_keep_every_bit_across_the_edges_of_real_tiles(function, shapes, numbers):
    kernel, rng = lw.kernel(function), np.random.default_rng(0)
    # Cycles of negative length make a pivot's own step change its row and its column.
    has_paths = function in (closure, closure_by_arrays)
    draw = (lambda e: rng.integers(-9, 999, e, np.int32)) if has_paths else rng.random
    arrays = [draw(shape) for shape in shapes]
    expected = [each.copy() for each in arrays]
    lw.Schedule(kernel).compile()(*expected, *numbers)
    lw.optimize(kernel, target=lw.Target(cores=2)).compile()(*arrays, *numbers)
    np.testing.assert_array_equal(arrays, expected)


def test_blas_is_called_only_under_fast():
    kernel = lw.kernel(plain_product)
    assert "as_matmul" in str(lw.optimize(kernel, fp="fast").log)
    assert "as_matmul" not in str(lw.optimize(kernel, fp="fma").log)


def test_a_chain_of_products_goes_to_blas_unless_other_work_wants_threads():
    def chain(A: f64[:, :]):
        return A @ A @ A

    def mixed(A: f64[:, :]):
        return np.sqrt(A @ A) @ A

    schedule, A = lw.optimize(lw.kernel(chain), fp="fast"), np.arange(25.0).reshape(5, 5)
    assert str(schedule.log).count("as_matmul") == 2 and "parallelize" not in str(schedule.log)
    assert np.array_equal(schedule.compile()(A), chain(A))
    few, many = (
        lw.optimize(lw.kernel(mixed), fp="fast", target=lw.Target(cores=n)) for n in (2, 16)
    )
    assert [str(few.log).count("as_matmul"), str(many.log).count("as_matmul")] == [2, 0]
    assert "parallelize" not in str(few.log)
    np.testing.assert_allclose(few.compile()(A), mixed(A))


def test_blas_takes_products_that_steps_repeat_or_whose_sums_go_in_blocks(monkeypatch):
    def layers(h, W, x, V, steps):
        for _ in range(steps):
            h = np.tanh(h @ W)
        return h, np.maximum(x, 0.5) @ V

    monkeypatch.setattr(lw.Target, "host", lambda: lw.Target(cores=2))
    rng, jitted = np.random.default_rng(0), lw.jit(layers, fp="fast", fallback=False)
    arguments = *map(rng.random, [(9, 20), (20, 20), (9, 5000), (5000, 7)]), 3
    assert str(jitted.schedule(*arguments).log).count("as_matmul") == 2
    for ours, theirs in zip(jitted(*arguments), layers(*arguments), strict=True):
        np.testing.assert_allclose(ours, theirs)


def test_a_sum_gets_threads_and_lanes_only_under_fast():
    @lw.kernel
    def total(a: f64[:]):
        s = 0.0
        for i in range(len(a)):
            s += a[i]
        return s

    strict, fast = lw.optimize(total), lw.optimize(total, fp="fast")
    assert not strict.log
    assert "depend on one another through s" in strict.notes[0]
    assert "omp for simd" in fast.to_c()
    assert fast.compile()(np.arange(1e6)) == 499999500000.0


def test_one_core_gets_no_threads():
    schedule = lw.optimize(lw.kernel(two_passes), target=lw.Target(cores=1))
    assert "omp parallel" not in schedule.to_c()
    assert "omp simd" in schedule.to_c()


def test_a_statement_of_the_last_iteration_sees_its_private_temporary():
    @lw.kernel
    def last_too(a: f64[:], b: f64[:]):
        n = len(a)
        for i in range(n):
            t = a[i] + 1
            a[i] = t * t
            if i == n - 1:
                b[0] = t

    a, b = np.arange(5.0), np.zeros(1)
    schedule = lw.Schedule(last_too)
    schedule.parallelize("i")
    schedule.compile()(a, b)
    assert (a.tolist(), b.tolist()) == ([1, 4, 9, 16, 25], [5])
