"""Calls under a test keep their SIMD lanes, and the lanes that are off leave no trace."""

import math

import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.function import emit_unit
from loopwright.emit.region import rewrite
from loopwright.frontend.c.kernel import region_of
from tests.frontend.c.programs import PRELUDE, run, write


def lone_store(x, out):
    for i in range(len(x)):
        if x[i] > 0:
            out[i] = math.log(x[i])


def both_arms(x, out):
    for i in range(len(x)):
        if x[i] >= 0:
            out[i] = 1 / (1 + math.exp(-x[i]))
        else:
            e = math.exp(x[i])
            out[i] = e / (1 + e)


def arm_reads_the_cell(x, out):
    for i in range(len(x)):
        if x[i] > 0:
            out[i] = math.log(x[i])
        else:
            out[i] += 1


def three_arms(x, out):
    for i in range(len(x)):
        v = x[i]
        if v > 0.5:
            out[i] = v
        elif v < 0:
            out[i] = math.exp(v)
        else:
            out[i] = math.log(v + 1)


def changed_between(x, out):
    """The two tests are opposites only in their text."""
    for i in range(len(x)):
        v = x[i]
        if v > 0.3:
            out[i] = math.log(v)
        v = v * 2
        if not v > 0.3:
            out[i] = v


def sums(x, out):
    total = 0.0
    for i in range(len(x)):
        if x[i] > 0.5:
            total -= math.log(x[i])
        elif x[i] > 0:
            total += math.sin(x[i]) if x[i] > 0.25 else 1.0
        total += out[i]
    out[0] = total


def in_a_test(x, out):
    for i in range(len(x)):
        out[i] = 2.0 if x[i] > 0 and math.log(x[i]) < -1 else out[i]


def chosen(x, out):
    out[:] = np.where(x > 0, np.tanh(x), x)


@pytest.mark.parametrize(
    "function",
    [
        lone_store,
        both_arms,
        arm_reads_the_cell,
        three_arms,
        changed_between,
        sums,
        in_a_test,
        chosen,
    ],
)
def test_dense_and_sparse_calls_agree_with_cpython(function):
    jitted, rng = lw.jit(function, fp="fast", fallback=False), np.random.default_rng(0)
    for length, shift in (3, 0.1), (9, 0.1), (1100, 0.99), (1100, 0.1), (70_001, 0.75):
        x, actual = rng.random(length) - shift, rng.random(length)
        function(x, expected := actual.copy())
        jitted(x, actual)
        np.testing.assert_allclose(actual, expected, 1e-12)
    source = emit_unit([("f", jitted.schedule(x, actual)._program)], "fast").source
    assert "lw_pick_f64" in source and ("calls" in source) == (function is not both_arms)


def test_a_subscript_that_the_test_keeps_in_bounds_stays_under_it():
    def gathered(x, y, out):
        for i in range(len(x)):
            if x[i] > 0:
                out[i] = math.log(y[i])

    x, y, out = np.arange(50.0, -950, -1), np.full(50, math.e), np.zeros(1000)
    lw.jit(gathered, fp="fast", fallback=False)(x, y, out)
    assert out.tolist() == [1] * 50 + [0] * 950


def signs(x, y):
    count, most, at, least = 0, 0, -1, np.inf
    for i in range(len(x)):
        if x[i] > 0 and y[i] > 3:
            count += 2
            most = max(most, y[i])
        elif x[i] < -0.2 or y[i] == 1:
            count -= y[i]
    for i in range(len(x)):
        if y[i] > 2 and x[i] < least:
            least, at = x[i], i
    return count, most, at


def test_chains_of_tests_and_updates_of_integers_keep_their_values():
    jitted, rng = lw.jit(signs, fallback=False), np.random.default_rng(0)
    for length in 2, 19, 1003:
        x, y = rng.random(length).round(1) - 0.5, rng.integers(-9, 9, length)
        assert jitted(x, y) == signs(x, y)
    source = emit_unit([("f", jitted.schedule(x, y)._program)], "strict").source
    assert "lw_pick_i64" in source


_IN_C = """void f(size_t n, double *y, const double *x, const double *w) {
  double s = 0;
  int c = 0;
  [[
  for (size_t i = 0; i < n; i++) { %s }
  ]]
  y[0] += s + c;
}
int main(void) {
  static double x[1200], y[1200], w[20];
  for (int i = 0; i < 1200; i++) x[i] = i < 600 ? 0.1 * (i %% 9) - 0.15 : i %% 50 == 0;
  f(1200, y, x, w);
  for (int i = 0; i < 1200; i++) printf("%%.17g\\n", y[i]);
}"""


@pytest.mark.parametrize(
    ("body", "is_masked"),
    [
        ("if (x[i] > 0) s -= x[i] * log(x[i]) * sin(0.1 * i); else y[i] = 2;", True),
        ("if (x[i] > 0.5) c++; else if (x[i] < 0) c -= 3;", True),
        ("if (x[i] > 5) y[i] = log(w[i]);", False),
    ],
)
def test_in_c_only_what_each_iteration_reads_is_read(body, is_masked, tmp_path):
    source = write(tmp_path, PRELUDE + _IN_C % body)
    schedule = lw.optimize(kernel := lw.from_c(source), fp="fast")
    text = rewrite([(region_of(kernel), schedule._program, "")], "fast")
    (output := tmp_path / "output.c").write_bytes(text)
    before, after = (run(each, "-O2") for each in (source, output))
    assert after.warnings <= before.warnings and (b"lw_pick" in text) == is_masked
    numbers = (np.array(each.output.split(), float) for each in (before, after))
    np.testing.assert_allclose(*numbers, rtol=1e-12)


def graded(x, rate, out):
    for i in range(len(x)):
        weight, grade = 1.0, 0
        if abs(x[i]) > 2:
            weight = 0.25
        elif abs(x[i]) > 1:
            weight = 0.5
        if x[i] > 0 and weight < 1:
            grade = 3
        elif x[i] < 0:
            grade = -1
        out[i] = grade * weight


def damped(x, rate, out):
    for i in range(1, len(x)):
        if x[i] > out[i - 1]:
            out[i] = x[i] * math.exp(-rate)


@pytest.mark.parametrize(("function", "text"), [(graded, "lw_pick_f64"), (damped, "= exp(-rate);")])
def test_what_gcc_would_leave_behind_a_test_comes_out(function, text):
    x, fast = np.array([-3, -1.5, -0.0, np.nan, 0.5, 1.5, 3] * 99), lw.jit(function)
    fast(x, 0.5, actual := np.zeros(len(x)))
    function(x, 0.5, expected := np.zeros(len(x)))
    assert actual.tobytes() == expected.tobytes()
    assert text in emit_unit([("f", fast.schedule(x, 0.5, actual)._program)], "strict").source


def profile(x, marked, is_marked, out):
    for i in range(len(x)):
        if is_marked and marked[i]:
            d = 0.0
        elif is_marked or marked[i]:
            d = 2.0
        else:
            ratio = 1 / x[i]
            ratio = min(ratio, 3.0)
            d = 1 - ratio
        out[i] = d


def test_a_flag_that_is_passed_keeps_no_loop_scalar():
    jitted, x = lw.njit(profile), np.arange(200.0) / 9
    marked = x % 2 == 0
    for is_marked in np.False_, np.True_:
        jitted(x, marked, is_marked, actual := np.empty(200))
        profile(x, marked, is_marked, expected := np.empty(200))
        np.testing.assert_array_equal(actual, expected)
    with pytest.raises(ZeroDivisionError):
        jitted(x, ~marked, np.False_, actual)
    program = jitted.schedule(x, marked, np.True_, actual)._program
    source = emit_unit([("f", program)], "strict").source
    assert "uint8_t is_marked" in source and "pick_f64(1.0 /" not in source


def minmod(x, out):
    for i in range(len(x) - 1):
        if x[i] * x[i + 1] <= 0:
            out[i] = 0.0
        elif abs(x[i]) < abs(x[i + 1]):
            out[i] = x[i]
        else:
            out[i] = x[i + 1]


def clipped_where_far(x, out):
    for i in range(len(x)):
        if x[i] > 1:
            out[i] = 1.0
        elif x[i] < -1:
            out[i] = -1.0


@pytest.mark.parametrize("function", [minmod, clipped_where_far])
def test_the_arms_of_a_chain_make_one_store(function):
    jitted, x = lw.jit(function), np.random.default_rng(0).standard_normal(1003)
    jitted(x, actual := np.full(1003, 7.0))
    function(x, expected := np.full(1003, 7.0))
    np.testing.assert_array_equal(actual, expected)
    source = emit_unit([("f", jitted.schedule(x, actual)._program)], "strict").source
    assert "out[i] = lw_pick" in source and "out[i] = 0.0" not in source
