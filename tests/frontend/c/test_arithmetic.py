"""C's types, conversions and side effects, against what the compiler makes of the same text."""

import pytest

import loopwright as lw
from loopwright.ir.expr import Call
from tests.frontend.c.programs import PRELUDE, same_results, write

INTEGERS = [
    "s[i] / 3 + s[i] % 3 + (i - 9) / 4 + (i - 9) % 4 + (9 - i) / -2 + i % -3",
    "u[i] - 7 > 100",
    "s[i] < u[i]",
    "(long)s[i] < u[i]",
    "(u[i] - 9) / 5 + (i - 5u) % 7",
    "c[i] + b[i] * 2 - ~b[i] + -b[i]",
    "(unsigned char)(i * 37) + (signed char)(i * 37) + (short)(i * 9000)",
    "(s[i] >> 1) + (u[i] << 29) + (b[i] << 9) + (1L << i)",
    "i * 2654435761u >> 7",
    "0xffffffff + i + 4294967295 + 017 + 'a' + '\\xe9' + '\\n'",
    "(_Bool)d[i] + (_Bool)(i & 2) + !s[i] + (s[i] && i) + (i < 3 || s[i])",
    "(int)d[i] + (long)(f[i] * 3) + abs(s[i]) + lround(d[i]) + isnan(d[i]) + isinf(-1 / (0. * i))",
    "i % 2 ? s[i] : u[i]",
    "(unsigned)(i - 2) < 5",
    "sizeof(short) * i - sizeof s / sizeof s[0]",
    "({ __typeof__(s[i]) p = s[i], q = i; p > q ? p : q; })",
]
REALS = [
    "f[i] * 0.1 + f[i] * 0.1f + 1 / 3 + 1.f / 3",
    "sqrt(f[i] * f[i] + 1) + sqrtf(d[i] * d[i]) + fabsf(f[i]) + fmax(d[i], 1)",
    "(float)d[i] / (i + 1) + u[i] * f[i]",
    "1.00000005960464477539062500001f * f[i] + 0x1.8p1f + 1e-3",
    "d[i] < 0 ? f[i] : i",
    "d[i] <= -0.0 * i ? d[i] : -0.0 * i",
    "d[i] > 1 ? INFINITY : DBL_MAX / 4 + FLT_EPSILON + M_PI",
]
EFFECTS = [
    "s[i] += d[i]",
    "b[i] *= 77",
    "c[i] >>= 1",
    "f[i] /= 0.3",
    "d[i] = s[i] = f[i] = d[i] * 1.7",
    "u[i] = b[i]++",
    "s[i] = --c[i]",
    "i % 3 && (s[i] = 5, u[i]++)",
    "d[i] = s[i] > 0 ? s[i]-- : (u[i] += 2)",
]


def test_expressions_mean_what_they_do_to_the_compiler(tmp_path):
    lines = [f"whole[{n}][i] = {text};" for n, text in enumerate(INTEGERS)]
    lines += [f"real[{n}][i] = {text};" for n, text in enumerate(REALS)]
    body = "\n".join(lines + [f"{text};" for text in EFFECTS])
    text = f"""
#include <float.h>
int s[20]; unsigned u[20]; char c[20]; unsigned char b[20]; float f[20]; double d[20];
long whole[{len(INTEGERS)}][20]; double real[{len(REALS)}][20];
int main(void) {{
  for (int i = 0; i < 20; i++)
    u[i] = i * i, s[i] = c[i] = b[i] = i * 11 - 99, f[i] = d[i] = (i - 7) / 1.3;
  [[
  for (int i = 0; i < 20; i++) {{
    {body}
  }}
  ]]
  for (int k = 0; k < COUNT(whole); k++) SHOW(whole[k]);
  for (int k = 0; k < COUNT(real); k++) SHOW(real[k]);
  SHOW(s); SHOW(u); SHOW(c); SHOW(b); SHOW(f); SHOW(d);
}}"""
    assert same_results(tmp_path, text) == "new"


@pytest.mark.parametrize(
    ("element", "statement", "op"),
    [
        ("int", "a[i] = a[i] <= b[i] ? a[i] : b[i];", "min"),
        ("int", "a[i] = a[i] >= b[i] + 1 ? a[i] : b[i] + 1;", "max"),
        ("double", "a[i] = a[i] < b[i] ? b[i] : a[i];", "max"),
        ("double", "if (b[i] < a[i]) a[i] = b[i];", "min"),
        ("double", "a[i] = a[i] <= b[i] ? a[i] : b[i];", None),
    ],
)
def test_a_choice_is_a_minimum_or_maximum_only_where_nans_and_zeros_agree(
    tmp_path, element, statement, op
):
    text = (
        f"void f(int n, {element} *a, {element} *b) {{ for (int i = 0; i < n; i++) {statement} }}"
    )
    (only,) = lw.from_c(write(tmp_path, text), function="f")._program.statements
    assert (only.value.op if isinstance(only.value, Call) else None) == op


def test_minima_keep_nans_and_signed_zeros(tmp_path):
    forms = [f"x {test} y ? {arms}" for test in ("<", ">", "<=") for arms in ("x : y", "y : x")]
    body = " ".join(f"out[{n}][i][j] = {form};" for n, form in enumerate(forms))
    text = f"""
double v[] = {{0.0, -0.0, NAN, 1}}, out[6][4][4];
int main(void) {{
  [[
  for (int i = 0; i < 4; i++)
    for (int j = 0; j < 4; j++) {{ double x = v[i], y = v[j]; {body} }}
  ]]
  SHOW(out);
}}"""
    assert same_results(tmp_path, text) == "new"


def test_plain_char_follows_the_compiler(tmp_path, monkeypatch):
    path = write(tmp_path, PRELUDE + "void f(char *a) { for (int i = 0; i < 4; i++) a[i] /= 2; }")
    for flag, dtype in (("-fsigned-char", lw.i8), ("-funsigned-char", lw.u8)):
        monkeypatch.setenv("CC", f"cc {flag}")
        assert lw.from_c(path, function="f")._program.array["a"].dtype == dtype


def test_enums_zeros_and_sizes_are_what_the_compiler_makes_them(tmp_path):
    text = """
enum up { FIRST, COUNT_, LAST = COUNT_ - 1 } up[9];
enum down { NONE = ~0 };
struct pair { double u, v; };
double x[9];
int main(void) {
  const int n = 7;
  double line[n];
  [[
  for (int i = 0; i < COUNT(line); i++) {
    enum down k = i - 4;
    struct pair p[2] = {0};
    x[i] = (up[i] - 1) + (double)k + p[1].v;
  }
  ]]
  SHOW(x);
}"""
    assert same_results(tmp_path, text) == "new"


def test_braces_may_be_left_out_and_types_may_come_from_outside(tmp_path):
    text = """
typedef double vec[3];
struct pair { double u, v; };
struct tagged { int cells[2], tag; };
static _Bool is_set(int v) { return v; }
double x[9], y[9], z[9];
int main(void) {
  [[
  for (int i = 0; i < 9; i++) {
    int t[][2] = {0, {1}, 2, i, 4};
    struct pair one = {i, 1}, p[2] = {one, 2, 3};
    struct tagged k = {.cells = 0, .tag = i};
    x[i] = sizeof t + t[0][1] + t[1][1] * t[2][0] + t[2][1] + p[0].u * p[1].v + k.cells[1] + k.tag;
    vec v, w[2];
    y[i] = sizeof v + 100 * sizeof w;
    __typeof__(is_set(i)) flag = i;
    __typeof__(!!flag) number = i;
    z[i] = flag + 10 * number + 100 * sizeof((_Bool)i);
  }
  ]]
  SHOW(x); SHOW(y); SHOW(z);
}"""
    assert same_results(tmp_path, text) == "new"


def test_operands_with_effects_run_from_the_left(tmp_path):
    text = """
int seed;
static int next(void) { return seed = (seed * 5 + 3) % 64; }
static double put(double *p, int at) { return p[at] = at; }
double x[10], y[9];
int main(void) {
  [[
  for (int i = 0; i < 9; i++) {
    y[i] = next() - next();
    y[i] += next() * seed;
    y[i] += x[i] + put(x, i + 1);
  }
  ]]
  SHOW(x); SHOW(y);
}"""
    assert same_results(tmp_path, text) == "new"
