"""C's complex numbers, against what the compiler makes of the same text."""

import shutil

import pytest

import loopwright as lw
from loopwright.cli import main
from tests.frontend.c.programs import PRELUDE, same_results, write

# A NaN's sign is not kept, so all are printed alike.
HEAD = r"""
#include <complex.h>
#ifndef CMPLX
#define CMPLX(x, y) __builtin_complex((double)(x), (double)(y))
#endif
static double plain(double x) { return x == x ? x : NAN; }
#define PRINT(z) printf("%a %a\n", plain(creal(z)), plain(cimag(z)))
"""
VALUES = [
    "z[i] * w[i] + z[i] / w[i]",
    "z[i] * w[i]",
    "z[i] / w[i]",
    "f[i] * g[i] - f[i] / g[i]",
    "z[i] * d[i] + 0",
    "d[i] * f[i]",
    "z[i] / d[i]",
    "d[i] / z[i]",
    "d[i] + z[i]",
    "d[i] - z[i]",
    "z[i] - d[i]",
    "f[i] * 3 + i - 0.1f * I",
    "d[i] + d[63 - i] * I",
    "(1.1 + 2.3 * I) * (0.7 - 1.3 * I) * z[i] + 2.5e-1j + 1.fi",
    "CMPLX(d[i], cimag(w[i])) + -conj(z[i]) * ~f[i]",
    "cabs(z[i]) + carg(w[i]) + cabsf(f[i]) + crealf(z[i]) + __imag__ g[i] + __imag__ d[i]",
    "csqrt(z[i])",
    "cexp(w[i]) + clog(z[i]) + csinf(g[i]) + cpow(z[i], 2.5) + catanh(w[i]) + cproj(z[i])",
    "(z[i] == w[i]) + (f[i] != 0) * 2 + !z[i] * 4 + (_Bool)w[i] * 8 + (z[i] && i) * 16",
    "w[i] ? (float complex)z[i] : (double)w[i]",
    "sizeof z[i] + sizeof __real__ f[i] + sizeof(float _Complex) + sizeof(f[i] * d[i])",
]


@pytest.mark.parametrize("compiler", ["gcc", shutil.which("clang") or "clang-19"])
def test_values_have_the_compilers_bits(tmp_path, monkeypatch, compiler):
    if not shutil.which(compiler):
        pytest.skip(f"no {compiler}")
    monkeypatch.setenv("CC", compiler)
    stores = "\n".join(f"out[{k}][i] = {value};" for k, value in enumerate(VALUES))
    text = f"""{HEAD}
    double complex z[64], w[64], out[{len(VALUES)}][64];
    float complex f[64], g[64];
    double d[64], parts[] = {{0.0, -0.0, 1e-310, -0.7, 3.1, 1e308, -INFINITY, NAN}};
    int main(void) {{
      for (int shift = 0; shift < 64; shift += 9) {{
        for (int i = 0, j = shift; i < 64; i++, j = (j + 3) % 64) {{
          f[i] = z[i] = CMPLX(parts[i / 8], parts[i % 8]);
          g[i] = w[i] = CMPLX(parts[j % 8], parts[j / 8]);
          d[i] = parts[(i / 3 + shift) % 8];
        }}
        [[
        for (int i = 0; i < 64; i++) {{ {stores} }}
        ]]
        for (int k = 0; k < COUNT(out); k++) for (int i = 0; i < 64; i++) PRINT(out[k][i]);
      }}
    }}"""
    assert set(same_results(tmp_path, text).split()) <= {"new"}


def test_parts_members_helpers_and_scalars(tmp_path):
    text = f"""{HEAD}
    typedef float _Complex sample;
    struct wave {{ double complex gain; sample cells[9]; }};
    static double complex turned(double complex x, double by) {{ return x * cexp(by * I); }}
    double complex mix(int n, struct wave *s, double complex *out, const double *a) {{
      double complex total = 0, last;
      [[
      for (int i = 0; i < n; i++) {{
        double complex t;
        __real__ t = a[i];
        __imag__ t = __real__ t * 2;
        out[i] = last = turned(t, i) * s->gain;
        __imag__ out[i] += __real__ s->cells[i]++;
        s->cells[i] /= --__imag__ t;
        total += out[i] * 0.5;
      }}
      ]]
      return total - last;
    }}
    int main(void) {{
      struct wave s = {{1 - 2 * I}};
      double complex out[9];
      double a[9];
      FILL(a);
      FILL(s.cells);
      double complex apart = mix(9, &s, out, a), together = mix(9, &s, out, (double *)out);
      SHOW(apart); SHOW(together); SHOW(out); SHOW(s.cells);
    }}"""
    assert same_results(tmp_path, text) == "new old"


def test_a_pointer_to_a_part_exposes_the_variable(tmp_path):
    text = f"""{HEAD}
    int main(void) {{
      double complex z = 0;
      double *seen = &__imag__ z;
      [[
      for (int i = 0; i < 5; i++) z += i * I;
      ]]
      SHOW(*seen);
    }}"""
    same_results(tmp_path, text)


SUM = f"""{PRELUDE}{HEAD}
void f(int n, double complex *restrict r, const double complex *restrict z) {{
  [[
  for (int i = 0; i < n; i++) {{ %s }}
  ]]
}}"""


@pytest.mark.parametrize("update", ["r[0] += z[i];", "r[0] *= z[i];", "r[0] -= creal(z[i]);"])
def test_only_fast_reorders_a_reduction(tmp_path, update):
    kernel = lw.from_c(write(tmp_path, SUM.replace("{ %s }", update)))
    with pytest.raises(lw.IllegalSchedule, match='fp="fast"'):
        lw.Schedule(kernel).parallelize("i")
    s = lw.Schedule(kernel, fp="fast")
    s.parallelize("i")
    assert "reduction(" in s.to_c()


def test_a_temporary_that_is_made_part_by_part_blocks_no_step(tmp_path):
    body = "{ double complex t; __real__ t = i; __imag__ t = creal(z[i]); r[i] = t * z[i]; }"
    s = lw.Schedule(lw.from_c(write(tmp_path, SUM.replace("{ %s }", body))))
    s.parallelize("i")
    assert s.difftest().exact


def test_the_original_is_called_with_complex_scalars(tmp_path, capsys):
    text = """#include <complex.h>
    double complex gain;
    void f(int n, float complex alpha, double complex *y, double complex *total) {
      [[
      for (int i = 0; i < n; i++) *total += y[i] = gain * y[i] + alpha;
      ]]
    }"""
    with pytest.raises(SystemExit):
        main(["test", str(write(tmp_path, text))])
    assert "bit-identical" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("r[i] = z[i] < 1;", "`<` does not take complex numbers, which have no order"),
        ("r[i] = z[i] % 2;", "`%` does not take complex numbers"),
        ("r[i] = z[z[i]];", "a subscript must be an integer"),
        ("r[i] = 2i;", "2i is a complex integer"),
        ("r[i] = (long double complex)z[i];", "`long double _Complex` is not supported"),
        ("r[i] = (_Complex int)z[i];", "`_Complex int` is not supported"),
        ("__real__ n = 1;", "`__real__` can only be assigned in a complex number"),
    ],
)
def test_refusals(tmp_path, body, reason):
    with pytest.raises(lw.SourceError, match=reason):
        lw.from_c(write(tmp_path, SUM.replace("{ %s }", body)))
