"""The storage steps on C, where nothing is known of how far an argument reaches."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.testing.interpreter import interpret

SOURCE = """
void product(int n, int m, double c[n][m], double a[n][n], double b[n][m], double beta) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++) {
      c[i][j] *= beta;
      for (int k = 0; k < n; k++)
        c[i][j] += a[i][k] * b[k][j];
    }
}

void blur(int n, int m, double out[n][m], double a[n][n], double b[n][m], double beta) {
  double t[n][m];
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++) {
      double s = b[i][j] * beta;
      t[i][j] = s * s;
    }
  for (int y = n - 1; y > 0; y--)
    for (int x = 0; x < m; x++)
      out[y][x] = t[y][x] - t[y - 1][x];
}

void flat(int n, float *c, float *a, float *b) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++)
      for (int k = 0; k < n; k++)
        c[i * n + j] += a[k * n + i] * b[k * n + j];
}

void rows(int n, double **c, double **a, double **b) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++)
      for (int k = 0; k < n; k++)
        c[i][j] += a[i][k] * b[k][j];
}

void guarded(int n, double *y, double *x, int *wanted) {
  for (int i = 0; i < n; i++)
    if (wanted[i])
      y[i] = x[i];
}

void unset(int n, int m, double *y, double a[n][m]) {
  double t;
  for (int i = 0; i < n; i++) {
    for (int j = 0; j < m; j++)
      t = a[i][j];
    y[i] = t;
  }
}

void carried(int n, int m, double *y, double a[n][m]) {
  double t;
  for (int i = 0; i < n; i++) {
    for (int j = i; j < m; j++)
      t = a[i][j];
    y[i] = t;
  }
}
"""


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    (path := tmp_path_factory.mktemp("c") / "kernels.c").write_text(SOURCE)
    names = ("product", "blur", "flat", "rows", "guarded", "unset", "carried")
    return {name: lw.from_c(path, function=name) for name in names}


def scheduled(kernel, script, fp="strict"):
    schedule = lw.Schedule(kernel, fp=fp)
    schedule.apply(script)
    return schedule


def result(schedule):
    rng = np.random.default_rng(0)
    first, a, b = (rng.uniform(-1, 1, shape) for shape in ((5, 7), (5, 5), (5, 7)))
    given = {"n": 5, "m": 7, "c": first, "out": first, "a": a, "b": b, "beta": 0.3}
    interpret(schedule._program, *(given[name] for name in schedule._program.parameters))
    return first


@pytest.mark.parametrize(
    ("name", "script", "fp"),
    [
        (
            "product",
            'copy = cache("j", "b"); var_reorder(copy, [1, 0]); parallelize("i")',
            "strict",
        ),
        (
            "product",
            '_, (i, _) = tile(["i", "j"], [2, 4]); t = cache(i, "c"); var_merge(t, 0)',
            "strict",
        ),
        ("product", 'cache_reduction("k", "c"); parallelize("j")', "fast"),
        ("blur", 'inline("s"); inline("t")', "strict"),
        ("blur", 'auto_inline("elementwise")', "strict"),
        ("blur", 'o, _ = split("y", 2); compute_at("t", o); parallelize(o)', "strict"),
        ("blur", 'var_split("t", 1, 4); var_unsqueeze("t", 0); var_squeeze("t", 0)', "strict"),
        ("blur", 'expand("s", "j"); fission("j", "S0"); expand("s", "i")', "strict"),
        ("blur", 'reverse("y"); fuse("i", "y"); contract("t")', "strict"),
        ("blur", 'parallelize("i"); parallelize_as("y", "i", "t")', "strict"),
    ],
)
def test_storage_steps(kernels, name, script, fp):
    schedule, tolerance = scheduled(kernels[name], script, fp), 1e-12 * (fp == "fast")
    assert len(schedule.log)
    np.testing.assert_allclose(result(schedule), result(lw.Schedule(kernels[name])), tolerance)


def test_a_cache_agrees_with_the_original_text(kernels):
    script = 'tile(["i", "j"], [2, 4]); cache("i_point", "c"); parallelize("i_tile")'
    assert not scheduled(kernels["product"], script).difftest().doubt


@pytest.mark.parametrize("name", ["product", "flat", "rows"])
@pytest.mark.slow
def test_as_matmul_agrees_with_the_original_text(kernels, name):
    schedule = scheduled(kernels[name], 'as_matmul("i")', "fast")
    assert "gemm(" in schedule.to_c() and not schedule.difftest().doubt


def test_a_fill_may_not_read_what_a_guard_was_protecting(kernels):
    with pytest.raises(lw.UnprovenSchedule, match="out of bounds"):
        scheduled(kernels["guarded"], 'cache("i", "x")')


def test_a_local_is_private_though_it_may_be_read_before_anything_sets_it(kernels):
    y, a = np.zeros(5), np.arange(15.0).reshape(5, 3)
    scheduled(kernels["unset"], 'parallelize("i")').compile()(5, 3, y, a)
    np.testing.assert_array_equal(y, a[:, -1])
    with pytest.raises(lw.IllegalSchedule):
        scheduled(kernels["carried"], 'parallelize("i")')


NARROW = """
void fold(int n, short *sum, unsigned char *bits, int *a) {
  for (int i = 0; i < n; i++) {
    sum[0] = a[i] * 3 + sum[0] - i;
    bits[0] ^= a[i];
  }
}

void peak(int n, short *most, int *a) {
  for (int i = 0; i < n; i++)
    most[0] = a[i] > most[0] ? a[i] : most[0];
}
"""


def test_a_sum_into_a_narrow_integer_is_a_reduction_but_a_maximum_is_not(tmp_path):
    (path := tmp_path / "narrow.c").write_text(NARROW)
    schedule = lw.Schedule(lw.from_c(path, function="fold"))
    schedule.apply('reverse("i")\nparallelize("i")')
    a = np.random.default_rng(0).integers(-(10**6), 10**6, 100, np.int32)
    total, bits = np.array([7], np.int16), np.array([9], np.uint8)
    schedule.compile()(100, total, bits, a)
    assert total[0] == (7 + 3 * a.sum() - sum(range(100))).astype(np.int16)
    assert bits[0] == (9 ^ np.bitwise_xor.reduce(a)) % 256
    with pytest.raises(lw.IllegalSchedule):
        lw.Schedule(lw.from_c(path, function="peak")).reverse("i")
