"""Versions: each computes what the source does, and calls get the one that suits their sizes."""

import pickle
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import loopwright as lw
from loopwright.auto.cycles import cycles
from loopwright.auto.limits import LimitSearch
from loopwright.emit.region import rewrite
from loopwright.frontend.c.kernel import region_of
from loopwright.ir.affine import var

TARGET = lw.Target(cores=4)


@pytest.fixture(autouse=True)
def versions_on(monkeypatch):
    monkeypatch.delenv("LOOPWRIGHT_VERSIONS")


@lw.kernel
def product(C: lw.f64[:, :], A: lw.f64[:, :], B: lw.f64[:, :]):
    n, m = C.shape
    for i in range(n):
        for k in range(A.shape[1]):
            for j in range(m):
                C[i, j] += A[i, k] * B[k, j]


@lw.kernel
def gather(out: lw.f64[:], a: lw.f64[:], at: lw.i64[:]):
    for i in range(len(out)):
        t = 2 * a[i]
        out[i] = t + a[at[i]]
    return out[0]


@lw.kernel
def dilated(out: lw.u8[:, :], image: lw.u8[:, :], r: int):
    h, w = out.shape
    for y in range(h):
        for x in range(w):
            for j in range(max(-r, -y), min(r + 1, h - y)):
                for i in range(max(-r, -x), min(r + 1, w - x)):
                    out[y, x] = max(out[y, x], image[y + j, x + i])


def test_a_clipped_window_counts_by_its_own_size():
    schedule = lw.optimize(dilated, target=TARGET)
    assert chosen(schedule, h=20, w=20, r=1) == 0 < chosen(schedule, h=200, w=200, r=15)


def chosen(schedule, **sizes):
    """The number of the version that runs."""
    versions = schedule._program.versions
    return next((n for n, each in enumerate(versions) if each.when.holds(sizes)), len(versions))


@pytest.fixture(scope="module")
def optimised():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("LOOPWRIGHT_VERSIONS")
        return lw.optimize(product, target=TARGET)


@pytest.mark.parametrize(
    ("n", "m", "p", "versions"),
    [
        (3, 3, 3, [0]),
        (1, 2000, 2000, [0, 1]),
        (200_000, 2, 2, [1]),
        (500, 500, 500, [2]),
        (64, 64, 64, [1, 2]),
        (160, 160, 160, [2]),
    ],
)
def test_a_product_runs_the_version_that_suits_it(optimised, n, m, p, versions):
    assert chosen(optimised, n=n, m=m, A_1=p) in versions


def test_the_versions_compute_the_same_and_replay(optimised):
    replayed = lw.Schedule(product)
    replayed.apply(str(optimised.log))
    assert replayed.to_c() == optimised.to_c()
    compiled = pickle.loads(pickle.dumps(optimised.compile()))
    for n, m, p in (3, 3, 3), (30_000, 2, 2), (70, 50, 60):
        A, B = np.arange(n * p * 1.0).reshape(n, p), np.arange(p * m * 1.0).reshape(p, m)
        compiled(C := np.zeros((n, m)), A, B)
        assert np.array_equal(C, A @ B)


def test_a_small_call_allocates_nothing(optimised):
    small, _, rest = optimised.to_c().partition("_version_1(")[2].partition("return 0;")
    assert "alloc" not in small and "omp" not in small and "allocate" in rest


@pytest.mark.parametrize("length", [2, 5, 9])
def test_a_failed_check_names_its_statement_in_any_version(length):
    schedule = lw.Schedule(gather)
    schedule.apply('inline("t")\nversion("len(out) < 3")\nversion("len(out) == 5")\nreverse("i")')
    compiled, a = schedule.compile(), np.arange(10.0)
    assert compiled(np.zeros(length), a, np.full(length, 7)) == 7
    with pytest.raises(IndexError, match=r"a\[at\[i\]\]"):
        compiled(np.zeros(length), a, np.full(length, 10))


@pytest.mark.parametrize("when", ["n", "n < m", "n < 0.5", "i < 3", "not n < 3", "n / 2 < 3", ""])
def test_a_bad_test_is_refused_and_changes_nothing(when):
    schedule = lw.Schedule(product)
    with pytest.raises(lw.NotApplicable):
        schedule.apply(f'reverse("j")\nversion("n < 2")\nversion("{when}")')
    assert not schedule.log and not schedule._program.versions


def test_a_test_of_a_schedule_reaches_every_version(monkeypatch):
    from loopwright.testing import difftest

    schedule, loaded = lw.Schedule(gather), []
    schedule.apply('reverse("i")\nversion("len(out) > 1000000")')
    load = difftest.load
    monkeypatch.setattr(difftest, "load", lambda p, fp: loaded.append(p) or load(p, fp))
    schedule.difftest()
    assert [each.body[0].descending for each in loaded[:2]] == [True, False]


SCALE = """
#include <stdio.h>
void scale(int n, int m, double *b, const double *a) {
#pragma scop
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++)
      b[i * m + j] = 2 * a[i * m + j] + i;
#pragma endscop
}
int main(void) {
  static double a[400], b[400];
  for (int n = 1; n <= 20; n += 3) {
    for (int k = 0; k < 400; k++) a[k] = b[k] + k;
    scale(n, 21 - n, b, a);
    printf("%g\\n", b[n * (21 - n) - 1]);
  }
}
"""


def test_a_region_picks_among_its_versions_and_its_own_text(tmp_path):
    def printed(path):
        flags = "-Wall", "-Werror", "-Wno-unknown-pragmas", "-fopenmp"
        subprocess.run(["gcc", *flags, path, "-o", tmp_path / "run"], check=True)
        return subprocess.check_output(tmp_path / "run")

    (old := tmp_path / "old.c").write_text(SCALE)
    schedule = lw.Schedule(kernel := lw.from_c(old))
    schedule.apply(
        'version("n * m < 30")\nreverse("j")\nversion("n < 9 and m > 13")\nparallelize("i")'
    )
    text = rewrite([(region_of(kernel), schedule._program, str(schedule.log))])
    (new := tmp_path / "new.c").write_bytes(text)
    assert printed(new) == printed(old)
    assert text.count(b"for (long long i ") == 2


def test_a_region_that_gains_nothing_runs_its_own_text(tmp_path):
    (path := tmp_path / "scan.c").write_text(
        "void f(int n, double *a) { for (int i = 1; i < n; i++) a[i] *= a[i - 1]; }"
    )
    assert str(lw.optimize(lw.from_c(path, function="f")).log) == 'version("True")\n'


def optimised_c(folder, body):
    head = "void f(int n, int m, int k, float *c, const float *a, const float *b, const int *at)"
    (path := folder / "input.c").write_text(f"{head} {{ {body} }}")
    return lw.optimize(lw.from_c(path, function="f"))


def test_a_region_of_many_statements_keeps_its_own_text_for_small_calls(tmp_path):
    sums = " ".join(f"x = x * {at + 2} + b[i];" for at in range(70))
    body = f"for (int i = 0; i < n; i++) {{ float x = a[i]; {sums} c[i] = x; }}"
    source, *_ = optimised_c(tmp_path, body)._program.versions
    assert source.when.holds({"n": 1}) and not source.when.holds({"n": 10**6})


def test_a_product_of_six_columns_is_tiled_if_its_other_sizes_are_long():
    example = Path(__file__).parents[2] / "examples/gemm.c"
    target = lw.Target(cores=2, vector_bits=512, vector_registers=32)
    _, light = lw.optimize(lw.from_c(example), target=target)._program.versions
    assert not light.when.holds({"n": 20_000, "m": 6, "p": 500})
    assert light.when.holds({"n": 20_000, "m": 1, "p": 500})
    assert light.when.holds({"n": 2, "m": 6, "p": 50_000})


@pytest.mark.parametrize("value", ["sqrtf(a[i])", "a[i] > 0 ? a[i] : 0.1 * a[i]"])
def test_a_loop_that_the_users_flags_keep_scalar_has_vectors_early(tmp_path, value):
    body = f"extern float sqrtf(float); for (int i = 0; i < n; i++) c[i] = {value};"
    assert not optimised_c(tmp_path, body)._program.versions[0].when.holds({"n": 2000})


def test_a_loop_up_to_a_product_has_small_calls_too(tmp_path):
    found = optimised_c(tmp_path, "for (int i = 0; i < n * m; i++) c[i] = a[i] / b[i];")
    small = found._program.versions[0]
    assert small.is_source
    assert small.when.holds({"m_n": -4}) and not small.when.holds({"m_n": -(10**8)})


def test_many_sparse_rows_are_worth_their_test_for_overlap(tmp_path):
    body = """for (int r = 0; r < n; r++) {
      float sum = 0;
      for (int p = at[r]; p < at[r + 1]; p++) sum += a[p] * b[at[n + p]];
      c[r] = sum;
    }"""
    when = optimised_c(tmp_path, body)._program.versions[0].when
    assert when.holds({"n": 20}) and not when.holds({"n": 100_000})


def smoothed(u: lw.f32[:]):
    t = np.zeros(len(u), np.float32)
    for i in range(1, len(u) - 1):
        for d in range(-1, 2):
            t[i] += u[i + d]
    for i in range(len(u)):
        u[i] = t[len(u) - 1 - i]


def test_the_sources_locals_lie_on_the_stack_while_they_fit():
    schedule = lw.Schedule(lw.kernel(smoothed))
    schedule.version("len(u) < 5000")
    small, _, rest = schedule.to_c().partition("_version_1(")[2].partition("return 0;")
    assert "t_room[1024]" in small and "room" not in rest and "for (int64_t d" not in small
    compiled = schedule.compile()
    for length in 0, 1, 3, 1007, 1008, 1023, 1024, 1025, 4999, 5000:
        expected = np.random.default_rng(0).random(length, np.float32)
        compiled(actual := expected.copy())
        smoothed(expected)
        assert np.array_equal(actual, expected)


def test_a_chain_through_a_temporary_is_seen_to_be_slow():
    def relaxed(u: lw.f64[:, :]):
        n, m = u.shape
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                mean = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
                u[i, j] += 1.5 * (mean - u[i, j])

    sizes = {"n": np.array([1002.0]), "m": np.array([1002.0])}
    assert cycles(lw.Schedule(lw.kernel(relaxed))._program, sizes, TARGET).work > 12e6


def test_thin_points_get_a_test_of_their_own_and_spare_the_large_ones():
    n, m = (each.ravel() for each in np.meshgrid(*[np.geomspace(1, 4096, 37).round()] * 2))
    rows, columns = (((var(name),),) for name in "nm")
    area = ((var("n"), var("m")),)
    gains = np.where((n * m < 500) | (m < 4), 1.0, -0.1)
    search = partial(LimitSearch, {area: n * m, rows: n, columns: m}, ops=["<"])
    assert search(gains).cases() == [{(area, "<"): 500}, {(columns, "<"): 4}]
    # Where thin points gain only up to some amount, the others must not wait for that.
    gains = np.where((m < 15) & (n * m < 5000), 9.0, np.where(n * m < 5000, -1, -20))
    assert search(gains).cases() == [{(columns, "<"): 15, (area, "<"): 5000}]


def lagged_products(x, lags):
    out = np.empty(lags)
    for k in range(lags):
        out[k] = np.dot(x[: len(x) - k], x[k:])
    return out


def normalised(z):
    return z / np.abs(z - z.real.min()).max()


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (lagged_products, (np.ones(20_000), 50)),
        (lambda x, y: x @ y, (np.ones(30_000), np.ones(30_000))),
        (normalised, (np.ones(10_000, complex),)),
    ],
)
def test_a_sum_too_short_for_threads_still_gets_its_lanes(function, args, monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_VERSIONS", "on")
    assert "runs the full version" in lw.jit(function, fp="fast").explain(*args)


def test_a_local_whose_length_bounds_no_loop_does_not_hide_a_gain():
    @lw.kernel
    def roots(a: lw.f64[:, :], n: int):
        t = np.empty(a.shape)
        for i in range(n):
            for j in range(n):
                t[i, j] = np.exp(a[i, j])
        for i in range(n):
            for j in range(n):
                a[i, j] = t[n - 1 - i, j]

    assert chosen(lw.optimize(roots, target=TARGET), n=300, a_0=300, a_1=300) > 0


@lw.kernel
def city_blocks(out: lw.f64[:, :], points: lw.f64[:, :], centres: lw.f64[:, :]):
    for i in range(len(points)):
        for j in range(len(centres)):
            total = 0.0
            for k in range(points.shape[1]):
                total += abs(points[i, k] - centres[j, k])
            out[i, j] = total


def test_a_thin_product_sums_several_rows_at_once():
    schedule = lw.optimize(city_blocks, target=TARGET)
    light = str(schedule.log).split("version(")[1]
    assert "[4, 16]" in light and "pack" not in light
    compiled, draw = schedule.compile(), np.random.default_rng(0).random
    for n, m, p in (1003, 3, 40), (3, 2, 9000), (4000, 1, 20):
        arrays = draw((n, p)), draw((m, p))
        compiled(actual := np.empty((n, m)), *arrays)
        city_blocks(expected := np.empty((n, m)), *arrays)
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("flags", "is_source"), [("-O3", False), ("-Ofast", True)])
def test_a_sum_that_the_users_flags_vectorise_stays_theirs(tmp_path, monkeypatch, flags, is_source):
    monkeypatch.setenv("CC", f"gcc {flags}")
    (path := tmp_path / "dot.c").write_text(
        "float f(int n, float *a) { float s = 0; for (int i = 0; i < n; i++) s += a[i]; return s; }"
    )
    source, *_ = lw.optimize(lw.from_c(path, function="f"), fp="fast")._program.versions
    assert source.when.holds({"n": 500}) == is_source


@pytest.mark.parametrize(("flags", "is_source"), [("-O2", False), ("-O3", True), ("", True)])
def test_a_loop_that_the_users_flags_leave_scalar_gets_lanes(
    tmp_path, monkeypatch, flags, is_source
):
    monkeypatch.setenv("CC", f"gcc {flags}")
    body = "for (int i = 0; i < n; i++) c[i] = a[i] * b[i];"
    assert optimised_c(tmp_path, body)._program.versions[0].when.holds({"n": 2000}) == is_source


def picked_norms(out, points, picks):
    for i in range(len(picks)):
        total = 0.0
        for k in range(points.shape[1]):
            total += points[picks[i], k] ** 2
        out[i] = total


@pytest.mark.parametrize(
    ("function", "other", "shape"),
    [(city_blocks.py_func, np.ones((3, 64)), (12, 3)), (picked_norms, np.arange(12), (12,))],
)
def test_the_sums_of_a_few_rows_have_lanes(function, other, shape):
    fast, points = lw.njit(function, fastmath=True), np.arange(12 * 64.0).reshape(12, 64)
    fast(actual := np.zeros(shape), points, other)
    function(expected := np.zeros(shape), points, other)
    assert np.array_equal(actual, expected)
    assert 'SIMD lanes on "k' in fast.explain(actual, points, other)
