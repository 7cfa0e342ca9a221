"""A running sum that stays in a variable leaves the values of the plain loop."""

import re

import numpy as np
import pytest

import loopwright as lw
from tests.frontend.c.programs import same_results


def sums(x: lw.f64[:, :], at: int, stop: int):
    for j in range(stop):
        x[0, at] += x[0, j] / 2
        x[1, at] = x[1, at] * x[1, j] + x[0, at]


def crossed(x: lw.f64[:, :], at: int, stop: int):
    for j in range(stop - 1, -1, -1):
        x[0, at] += x[1, j]
        x[0, stop - 1] += x[0, j]


def overwritten(x: lw.f64[:, :], at: int, stop: int):
    for j in range(stop):
        x[0, at] += x[1, j]
        x[0, j] *= 3


@pytest.mark.parametrize(
    ("function", "held"), [(sums, True), (crossed, False), (overwritten, False)]
)
def test_other_accesses_may_meet_the_sum(function, held):
    schedule = lw.Schedule(lw.kernel(function))
    assert ("x_held" in schedule.to_c()) == held
    compiled = schedule.compile()
    # An empty loop must not load the cell, wherever that is.
    for at, stop in (0, 5), (2, 5), (4, 5), (4, 2), (0, 0), (10**9, -1):
        expected = np.random.default_rng(0).random((2, 5))
        compiled(actual := expected.copy(), at, stop)
        function(expected, at, stop)
        assert np.array_equal(actual, expected)


def test_a_sum_in_the_users_function_is_stored_once_and_only_if_its_loop_runs(tmp_path):
    text = """
void sums(int n, int m, double *y, const double *a) {
[[
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++)
      y[i] += a[i * m + j];
]]
}
int main(void) {
  double a[6] = {1, 2, 3, 4, 5, 6}, y[2] = {10, 20};
  sums(2, 3, y, a);
  sums(2, 0, NULL, a);
  sums(2, 2, a + 1, a);
  printf("%g %g %g %g\\n", y[0], y[1], a[1], a[2]);
}"""
    same_results(tmp_path, text, 'parallelize("i")')
    assert "y_held +=" in (tmp_path / "output.c").read_text()


def eliminated(x: lw.f64[:, :], at: int, stop: int):
    for j in range(at + 1, stop):
        x[0, j] -= x[1, j] * x[0, at]


def test_a_simd_loop_loads_its_pivot_once():
    schedule = lw.Schedule(lw.kernel(eliminated))
    schedule.vectorize("j")
    assert "* x_held" in schedule.to_c()
    compiled = schedule.compile()
    for at, stop in (0, 40), (38, 40), (10**9, 40):
        expected = np.random.default_rng(0).random((2, 40))
        compiled(actual := expected.copy(), at, stop)
        eliminated(expected, at, stop)
        assert np.array_equal(actual, expected)


def row_maxima(best: lw.f64[:], a: lw.f64[:, :]):
    for i in range(len(best)):
        for j in range(i):
            if a[i, j] > best[i]:
                best[i] = a[i, j]


def test_a_running_maximum_alone_in_its_loop():
    a, best = np.random.default_rng(0).random((5, 5)), np.zeros(5)
    lw.Schedule(lw.kernel(row_maxima)).compile()(best, a)
    assert np.array_equal(best, np.tril(a, -1).max(1))


def next_column(x: lw.f64[:, :], t: int):
    for i in range(len(x)):
        for j in range(len(x)):
            x[i, t + 1] += x[j, t] / 2


def test_a_sum_that_no_read_can_meet_is_stored_once():
    schedule = lw.Schedule(lw.kernel(next_column))
    assert re.search(r"for \(int64_t j[^{\n]*\n *x_held \+=", schedule.to_c())
    assert schedule.difftest()


def batched(x: lw.f64[:, :, :]):
    for b in range(x.shape[0]):
        for i in range(x.shape[1]):
            for j in range(1, x.shape[2]):
                x[b, i, 0] += x[b, i, j]


def test_a_sum_is_held_under_merged_loops_and_bars_no_vectors_there():
    schedule = lw.Schedule(lw.kernel(batched))
    schedule.parallelize(schedule.merge("b", "i"))
    assert "x_held" in (text := schedule.to_c()) and "wrongly" not in text
    expected = np.random.default_rng(0).random((3, 4, 5))
    schedule.compile()(actual := expected.copy())
    batched(expected)
    np.testing.assert_array_equal(actual, expected)
