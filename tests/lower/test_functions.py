"""Under "fast", constant powers and vector functions keep the special values of libm."""

import platform
import re
import shutil

import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.region import rewrite
from loopwright.frontend.c.kernel import region_of
from loopwright.ir.expr import Call, Const
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.intrinsics.powers import cheap_power
from tests.frontend.c.programs import PRELUDE, run, write


def evaluated(expr):
    if isinstance(expr, Const):
        return expr.dtype(expr.value)
    return INTRINSICS[expr.op](*map(evaluated, expr.args))


def bases(dtype):
    info = np.finfo(dtype.numpy)
    sizes = [0, info.smallest_subnormal, info.tiny / 3, info.tiny, 0.3, 1, 7.7, info.max, np.inf]
    # Their squares, cubes and so on overflow, and the reciprocals of those are subnormal.
    sizes += [float(info.max) ** (1 / n) * 1.7 for n in (1.5, 2, 3, 6, 16)]
    return dtype(np.array([*sizes, *(-each for each in sizes), np.nan]))


def assert_like_pow(actual, xs, exponent):
    expected = np.array([INTRINSICS["pow"](x, type(x)(exponent)) for x in xs])
    info, ulps = np.finfo(xs.dtype), 2 * abs(exponent) + 1
    np.testing.assert_allclose(actual, expected, ulps * info.eps, ulps * info.smallest_subnormal)
    numbers = ~np.isnan(expected)
    assert (np.signbit(actual) == np.signbit(expected))[numbers].all()


@pytest.mark.parametrize("dtype", [lw.f32, lw.f64])
def test_each_exponent_agrees_with_pow(dtype):
    for exponent in np.arange(-32, 33) / 2:
        xs = bases(dtype)
        powers = [Call("pow", (Const(x, dtype), Const(exponent, dtype)), dtype) for x in xs]
        assert cheap_power(powers[0]).op != "pow"
        assert_like_pow(np.array([evaluated(cheap_power(e)) for e in powers]), xs, exponent)


@pytest.mark.parametrize("exponent", [0.3, 16.5, -17, np.inf, np.nan])
def test_other_exponents_stay(exponent):
    power = Call("pow", (Const(2, lw.f64), Const(exponent, lw.f64)), lw.f64)
    assert cheap_power(power) == power


def powers(x: lw.f64[:], out: lw.f64[:, :]):
    for i in range(len(x)):
        out[0, i] = x[i] ** 7
        out[1, i] = x[i] ** 0.5
        out[2, i] = x[i] ** -6
        out[3, i] = x[i] ** -1.5


def test_python_has_vectors_and_no_call():
    schedule, xs = lw.optimize(lw.kernel(powers), fp="fast"), bases(lw.f64)
    assert "vectorize" in str(schedule.log) and " pow(" not in schedule.to_c()
    schedule.compile()(xs, out := np.zeros((4, len(xs))))
    for row, exponent in zip(out, (7, 0.5, -6, -1.5), strict=True):
        assert_like_pow(row, xs, exponent)
    assert " pow(" in lw.Schedule(lw.kernel(powers), fp="fma").to_c()


def test_c_exponents_may_be_integers_and_quotients(tmp_path):
    (path := tmp_path / "f.c").write_text(
        "#include <math.h>\n"
        "void f(int n, const float x[n], float a[n], float b[n]) {\n"
        "  for (int i = 0; i < n; i++) { a[i] = powf(x[i], -3); b[i] = powf(x[i], 5.f / 2); }\n"
        "}\n"
    )
    schedule, xs = lw.Schedule(lw.from_c(path, function="f"), fp="fast"), bases(lw.f32)
    assert "powf(" not in schedule.to_c()
    schedule.compile()(len(xs), xs, a := np.zeros_like(xs), b := np.zeros_like(xs))
    assert_like_pow(a, xs, -3)
    assert_like_pow(b, xs, 2.5)


def functions(x, out):
    for i in range(len(x)):
        out[0, i] = np.exp(x[i])
        out[1, i] = np.log(x[i])
        out[2, i] = np.sin(x[i])
        out[3, i] = np.tanh(x[i])
        out[4, i] = np.arctan2(x[i], x[i] - 1)
        out[5, i] = x[i] ** x[i]


@pytest.mark.parametrize("dtype", [lw.f32, lw.f64])
def test_vector_functions_are_within_four_ulp(dtype):
    xs = np.concatenate([bases(dtype), dtype(np.linspace(-120, 120, 333)), bases(dtype)])
    fast, strict = (np.zeros((6, len(xs)), dtype.numpy) for _ in range(2))
    jitted = lw.jit(functions, fp="fast")
    jitted(xs, fast)
    lw.jit(functions)(xs, strict)
    assert "vectorize" in str(jitted.schedule(xs, fast).log)
    info, numbers = np.finfo(dtype.numpy), ~np.isnan(strict)
    np.testing.assert_allclose(fast, strict, 5 * info.eps, 5 * info.smallest_subnormal)
    assert (np.signbit(fast) == np.signbit(strict))[numbers].all()


def phases(z):
    return np.exp(z)


@pytest.mark.parametrize("dtype", [lw.f32, lw.f64])
def test_complex_exponentials_have_lanes_and_numpys_special_values(dtype):
    info = np.finfo(dtype.numpy)
    parts = [0.0, -0.0, 0.3, -7.7, 1.57, 70, np.log(info.max) + 0.2, -1e4, 1e4, np.inf, -np.inf]
    z = np.empty((12, 12), np.result_type(dtype.numpy, 1j))
    z.real, z.imag = np.meshgrid(*[[*parts, np.nan]] * 2)
    jitted = lw.jit(phases, fp="fast")
    with np.errstate(all="ignore"):
        actual, expected = jitted(z := z.ravel()), phases(z)
    assert "vectorize" in str(jitted.schedule(z).log)
    for part in np.real, np.imag:
        np.testing.assert_allclose(part(actual), part(expected), 16 * info.eps)
    assert (np.signbit(actual.imag) == np.signbit(z.imag))[z.imag == 0].all()


_IN_C = """#include <errno.h>
void f(int n, float *y, double *z, const float *x) {
  [[
  for (int i = 0; i < n; i++) { y[i] = tanhf(x[i]) + sqrtf(x[i]); z[i] = sqrt(pow(z[i], x[i])); }
  ]]
}
int main(void) {
  float x[99], y[99];
  double z[99];
  FILL(x); FILL(z);
  x[0] = -1, x[1] = -0.0f, x[2] = INFINITY;
  f(99, y, z, x);
  for (int i = 0; i < 99; i++) printf("%.9g %.17g\\n", y[i], z[i]);
  volatile float negative = errno = 0;
  negative = sqrtf(negative - 1);
  return errno != EDOM;
}"""


@pytest.mark.parametrize("compiler", ["gcc", shutil.which("clang") or shutil.which("clang-19")])
def test_c_has_vector_functions_under_the_users_flags(tmp_path, monkeypatch, compiler):
    monkeypatch.setenv("CC", compiler or pytest.skip("no clang"))
    source = write(tmp_path, PRELUDE + _IN_C)
    schedule = lw.optimize(kernel := lw.from_c(source), fp="fast")
    text = rewrite([(region_of(kernel), schedule._program, "")], "fast")
    (output := tmp_path / "output.c").write_bytes(text)
    before, after = (run(each, "-O3", "-pedantic") for each in (source, output))
    assert after.warnings <= before.warnings
    numbers = (np.array(each.output.split(), float) for each in (before, after))
    np.testing.assert_allclose(*numbers, rtol=1e-6)
    if compiler == "gcc" and platform.machine() == "x86_64":
        assert re.search(rb"_ZGV.N\d+vv_pow", output.with_suffix(".out").read_bytes())
