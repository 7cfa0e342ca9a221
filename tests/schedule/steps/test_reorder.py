import pytest

import loopwright as lw
from tests.schedule import kernels as k
from tests.schedule.harness import accepted, refused, scheduled
from tests.schedule.kernels import Grid, Integers, Matrix, Vector


def first_of_row(b: Matrix, a: Matrix):
    n, m = a.shape
    t = 0.0
    for i in range(n):
        for j in range(m):
            if j == 0:
                t = a[i, j]
            b[i, j] = a[i, j] - t


def lanes(y: lw.f64[3, :], x: Vector):
    for r in range(2, -1, -1):
        t = x[0] * r
        for c in range(1, y.shape[1]):
            y[r, c] = y[r, c - 1] * t


def chained_lanes(y: lw.f64[4, :]):
    for r in range(1, 4):
        for c in range(y.shape[1] - 1):
            y[r, c] += y[r - 1, c + 1]


def siblings(a: Integers, b: Integers, c: Integers):
    for i in range(1, len(a)):
        a[i] += 1
        b[i] = a[i - 1]
        c[i] = a[i]
    for j in range(len(a)):
        a[j] += 2


def narrowing(y: Integers, a: Matrix):
    n, m = a.shape
    for i in range(n):
        for j in range(m):
            y[0] += a[i, j]


def largest(y: Integers, a: Grid):
    n, m = a.shape
    for i in range(n):
        for j in range(m):
            y[0] = max(y[0], a[i, j])
            y[1] ^= a[i, j]


@pytest.mark.parametrize(
    ("kernel", "script"),
    [
        (k.matmul, 'reorder("k", "j", "i")'),
        (k.matmul, 'reorder("k", "i")'),
        (k.matmul, 'reorder("i", "j")'),
        (k.diagonal, 'reorder("j", "i")'),
        (k.stepped, 'reorder("j", "i"); parallelize("j")'),
        (k.triangle, 'reorder("j", "i"); tile(["j", "i"], [2, 2]); parallelize("j_tile")'),
        (k.matvec, 'reorder("j", "i"); vectorize("i")'),
        (k.row_buffer, 'reorder("j", "i")'),
        (k.temporary, 'reorder("j", "i")'),
        (k.last_value, 'reorder("j", "i")'),
        (k.clipped, 'reorder("j", "i")'),
        (k.gather, 'reorder("j", "i")'),
        (k.never, 'reorder("j", "i")'),
        (first_of_row, 'reorder("j", "i")'),
        (largest, 'reorder("j", "i")'),
        (k.seidel, 'w, j = permute(["i", "j"], "2 * i + j, j"); parallelize(j)'),
        (k.seidel, 'w, j = permute(["i", "j"], "i, i + j"); tile([w, j], [2, 2])'),
        (k.antidiagonal, 'permute(["i", "j"], "lambda p, q: (-q, p)")'),
        (k.scale, 'permute(["i"], "i % 3, i // 3")'),
        (k.scale, 'permute(["i"], "-2 * i")'),
        (k.suffix, 'permute(["i"], "len(a) - i")'),
        (k.stepped, 'permute(["i", "j"], "j, -i")'),
        (k.matvec, 'permute(["i", "j"], "j, i")'),
        (k.matmul, 'permute(["j", "k"], "k, j + k"); parallelize("i")'),
        (siblings, 'swap("S1", "S0")'),
        (siblings, 'swap("S2", "S1"); o, _ = split("j", 2); parallelize(o)'),
        (lanes, 'blend("r")'),
        (k.matmul, 'o, i = split("i", 2); blend(i); parallelize(o)'),
        (k.matvec, 'o, i = split("i", 4); blend(i); parallelize(o)'),
    ],
)
def test_accepted(kernel, script):
    accepted(kernel, script)


@pytest.mark.parametrize(
    ("kernel", "script", "array"),
    [
        (k.antidiagonal, 'reorder("j", "i")', "a"),
        (k.solve, 'reorder("j", "i")', "x"),
        (k.float_sum, 'reorder("j", "i")', "y"),
        (narrowing, 'reorder("j", "i")', "y"),
        (k.jacobi, 'reorder("i", "t")', "a"),
        (k.suffix, 'permute(["i"], "i")', "a"),
        (k.seidel, 'permute(["i", "j"], "j, i")', "a"),
        (k.diagonal, 'parallelize("j"); permute(["i", "j"], "j, i")', "a"),
        (k.last_value, 'permute(["i", "j"], "-i, j")', "t"),
        (siblings, 'swap("S2", "S0")', "a"),
        (siblings, 'swap("j", "i")', "a"),
        (k.temporary, 'swap("S1", "S0")', "t"),
        (chained_lanes, 'blend("r")', "y"),
    ],
)
def test_illegal(kernel, script, array):
    assert refused(kernel, script).witness.array == array


@pytest.mark.parametrize(
    ("kernel", "script", "reason"),
    [
        (k.pipeline, 'reorder("j", "i")', "not nested"),
        (k.matmul, 'reorder("j", "j")', "each loop once"),
        (k.seidel, 'permute(["i", "j"], "i + j")', "not one-to-one"),
        (k.seidel, 'permute(["i", "j"], "i // 2, j")', "not one-to-one"),
        (k.seidel, 'permute(["i", "j"], "i * j, j")', "not affine"),
        (k.seidel, 'permute(["i", "j"], "i, q")', "not an iterator"),
        (siblings, 'swap("S3", "S0")', "not siblings"),
        (k.scale, 'blend("i")', "no constant length"),
    ],
)
def test_not_applicable(kernel, script, reason):
    refused(kernel, script, lw.NotApplicable, reason)


def test_a_float_sum_may_be_reordered_only_under_fast():
    refused(k.float_sum, 'reorder("j", "i")', fp="fma")
    accepted(k.float_sum, 'reorder("j", "i")', "fast")
    refused(narrowing, 'reorder("j", "i")', fp="fast")


def test_permute_takes_a_function_and_logs_it_as_text():
    s = scheduled(k.seidel)
    s.permute(["i", "j"], lambda i, j: (2 * i + j, j))
    assert accepted(k.seidel, str(s.log)).to_c() == s.to_c()
    with pytest.raises(lw.NotApplicable, match="affine"):
        scheduled(k.seidel).permute(["i", "j"], lambda i, j: (i * j, j))


def test_the_halves_of_a_split_into_parts_move_together():
    split = 'o, p = split("j", nparts=3)'
    accepted(k.matmul, f'{split}; reorder(o, p, "i"); parallelize(o)', compiled=True)
    for order in ("p, o", 'o, "i"', '"k", p', 'o, "i", p'):
        refused(k.matmul, f"{split}; reorder({order})", lw.NotApplicable, "must stay right inside")
