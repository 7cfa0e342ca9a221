"""Flat arrays, pointers, structs and helper functions."""

import re

import numpy as np
import pytest

import loopwright as lw
from tests.frontend.c.programs import same_results, write


def kernel(folder, parameters, body):
    return lw.from_c(write(folder, f"void f({parameters}) {{ {body} }}"), function="f")


GRID = "for ({t} i = 1; i + 1 < n; i++) for ({t} j = 1; j + 1 < m; j++)"


@pytest.mark.parametrize(
    ("t", "body"),
    [
        ("int", "a[i * m + j] += b[j * n + i];"),
        ("int", "a[j + (m + 2) * i] += 1;"),
        ("int", "{ int at = i * m + j; a[at] = b[at - m] + b[at + m] + b[at - 1]; }"),
        ("unsigned", "{ unsigned at = i * m + j; a[at] = b[at - m] + b[at + m] + b[at - 1]; }"),
        ("size_t", "a[(n - 1 - i) * m + m - 1 - j] += b[(i - 1) * m + j];"),
        ("int", "for (int c = 0; c < 3; c++) a[(i * m + j) * 3 + c] += c;"),
        ("int", "for (int k = 0; k < n; k++) a[(i * m + j) * n + k] = b[k + n * j + n * m * i];"),
        ("long", "{ double *row = a + i * m; row[j] += *(b + i * m + j); }"),
    ],
)
def test_a_flat_subscript_has_independent_rows(tmp_path, t, body):
    parameters = f"{t} n, {t} m, double *a, double *b"
    text = f"""
void f({parameters}) {{ {GRID.format(t=t)} {body} }}
double x[400], y[400];
int main(void) {{ FILL(x); FILL(y); f(7, 6, x, y); f(3, 9, x, y); SHOW(x); }}"""
    script = 'reorder("j", "i")\nparallelize("i")'
    assert same_results(tmp_path, text, script, function="f") == "new new"


def test_rows_that_may_run_into_each_other_are_tested(tmp_path):
    text = """
void f(int n, int m, int ld, double *a) {
  for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) a[i * ld + j] = a[i * ld + j] / 3 + i;
}
double x[99];
int main(void) {
  FILL(x); f(5, 4, 9, x); f(5, 4, 3, x); f(5, 4, 0, x); f(5, 4, -4, x + 50); SHOW(x);
}"""
    assert same_results(tmp_path, text, 'reverse("i")', function="f") == "new old old old"


@pytest.mark.parametrize("t", ["int", "size_t"])
def test_a_row_that_is_divided_into_equal_parts_is_two_dimensions(tmp_path, t):
    text = f"""
void f({t} n, {t} width, {t} heads, double *a, const double *b) {{
  const {t} part = width / heads;
  for ({t} r = 0; r < n; r++) for ({t} h = 0; h < heads; h++) for ({t} i = 0; i < part; i++)
    a[r * 2 * width + h * part + i] += a[r * 2 * width + width + h * part + i] * b[r * width + i];
}}
double x[99], y[99];
int main(void) {{
  FILL(x); FILL(y); f(3, 12, 4, x, y); f(3, 13, 4, x, y); f(4, 5, 1, x, y); SHOW(x);
}}"""
    script = 'reorder("h", "r")\nparallelize("h")'
    assert same_results(tmp_path, text, script, function="f") == "new old new"


@pytest.mark.parametrize("t", ["int", "size_t"])
def test_rows_are_counted_from_a_common_offset(tmp_path, t):
    text = f"""
void f({t} n, {t} m, double *a, {t} p, const double *b, {t} q, const int *at) {{
  for ({t} i = 0; i < n; i++)
    for ({t} j = 0; j < m; j++) a[p + i * m + j] += b[at[q + i * m + j]] + b[0] + p;
}}
double x[99]; int at[50];
int main(void) {{
  FILL(x);
  for (int k = 0; k < 50; k++) at[k] = k;
  f(5, 4, x, 7, x + 60, 3, at);
  f(5, 4, x, 23, x, 3, at);
  f(5, 4, x, 22, x, 3, at);
  f(5, 4, x, 7, x + 27, 0, at);
  f(5, 4, x, 7, x + 26, 0, at);
  SHOW(x);
}}"""
    script = 'reorder("j", "i")\nparallelize("i")'
    assert same_results(tmp_path, text, script, function="f") == "new new old new old"


@pytest.mark.parametrize("subscript", ["i * m + j + 1", "i * m + j - 1", "i * (i + 1) / 2 + j"])
def test_a_subscript_that_leaves_its_row_is_not_taken_for_independent(tmp_path, subscript):
    body = f"for (int i = 1; i < n; i++) for (int j = 0; j < m; j++) a[i * m + j] = a[{subscript}];"
    with pytest.raises(lw.ScheduleError):
        lw.Schedule(kernel(tmp_path, "int n, int m, double *a", body)).parallelize("i")


def test_a_flat_walk_over_a_whole_matrix_is_not_a_row(tmp_path):
    text = """
void f(int n, int m, double *a) {
  for (int k = 0; k < n * m; k++) a[k] *= 3;
  for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) a[i * m + j] += j;
}
double x[99];
int main(void) { FILL(x); f(5, 4, x); SHOW(x); }"""
    assert same_results(tmp_path, text, None, function="f") == "new"


def test_a_subscript_beyond_its_row_takes_the_original(tmp_path):
    text = """
void f(int n, int m, double a[][m], int k) {
  for (int i = 0; i < n; i++) for (int j = 0; j < k; j++) (&a[i][0])[j] = a[i][0] / 3 + i;
}
double x[99];
int main(void) { FILL(x); f(5, 4, (void *)x, 4); f(5, 4, (void *)x, 6); SHOW(x); }"""
    assert same_results(tmp_path, text, 'reverse("i")', function="f") == "new old"


def test_structs_and_their_members(tmp_path):
    text = """
typedef struct { float at[3]; struct { double mass; }; char tag; } body;
struct matrix { size_t rows, columns; double *data; };
struct world { struct matrix *m; body *bodies; int n; double total; } w;
void f(const struct matrix *in) {
  [[
  for (size_t i = 0; i < w.m->rows; i++)
    for (size_t j = 0; j < w.m->columns; j++)
      w.m->data[i * w.m->columns + j] += in->data[j * in->columns + i];
  for (int i = 0; i < w.n; i++) {
    body *b = &w.bodies[i];
    for (int k = 0; k < 3; k++) b->at[k] += b->mass * k;
    w.total += (*b).mass;
  }
  ]]
}
double x[20], y[20]; body all[5];
int main(void) {
  struct matrix a = {4, 5, x}, b = {5, 4, y}, none = {0, 0, 0};
  FILL(x); FILL(y);
  for (int i = 0; i < 5; i++) all[i].mass = x[i];
  w = (struct world){&a, all, 5, 0};
  f(&b);
  b.data = x; f(&b);
  w.m = &none; f(NULL);
  SHOW(x); SHOW(all); SHOW(w.total);
}"""
    assert same_results(tmp_path, text, 'reorder("j", "i#0")') == "new old old"


def test_helper_functions_are_inlined(tmp_path):
    text = """
static const double weights[] = {0.25, 0.5, 0.25};
static inline int at(int i, int j, int m) { return i * m + j; }
static inline int least(int a, int b) { return a < b ? a : b; }
static float clamp(float x) {
  if (x < 3) return 3;
  if (x > 20) { x /= 2; if (x > 12) return 12; }
  return x;
}
static void swap(double *p, double *q) { double t = *p; *p = *q; *q = t; }
static double blur(const double *row) {
  double sum = 0;
  for (int k = 0; k < 3; k++) sum += weights[k] * row[k];
  return sum;
}
static double later(double x);
void f(int n, int m, double *a, const double *b) {
  [[
  for (int i = 0; i < least(n, 6); i++)
    for (int j = 0; j < m - 2; j++) {
      a[at(i, j, m)] = clamp(b[at(i, j, m)]) + (j % 2 ? blur(&b[at(i, j, m)]) : later(i));
      swap(&a[at(i, j, m)], a + at(i, j + 1, m));
    }
  ]]
}
static double later(double x) { return x * x; }
double x[99], y[99];
int main(void) { FILL(y); f(9, 8, x, y); SHOW(x); }"""
    assert same_results(tmp_path, text, 'parallelize("i")') == "new"


def test_arrays_and_pointers_declared_in_and_around_the_region(tmp_path):
    text = """
void f(int n, int m, double a[n][m]) {
  double line[m], *row;
  int i, j;
  [[
  static const int taps[2][3] = {{1, 2}, {4, 5, 6}};
  for (i = 0; i < n; i++) {
    double sums[4] = {0}, copy[m];
    row = a[i];
    for (j = 0; j < m; j++) {
      line[j] = row[j] * taps[i % 2][j % 3];
      sums[j % 4] += copy[j] = line[j];
    }
    for (j = 0; j < m; j++) row[j] = line[m - 1 - j] + sums[1] - copy[j];
  }
  ]]
}
double x[42];
int main(void) { FILL(x); f(6, 7, (void *)x); SHOW(x); }"""
    assert same_results(tmp_path, text, 'parallelize("i")') == "new"


def test_sizes_in_memory_are_read_only_where_the_original_reads_them(tmp_path):
    text = """
void f(int n, const int *dims, int k, double *a) {
  for (int i = 0; i < n; i++) for (int j = 0; j < dims[1] / k; j++) a[j] += i;
}
double x[9];
int main(void) { int dims[] = {0, 18}; f(3, dims, 2, x); f(0, NULL, 0, x); SHOW(x); }"""
    assert same_results(tmp_path, text, 'reverse("j")', function="f") == "new new"


def test_a_condition_of_very_many_cases_is_evaluated_as_written(tmp_path):
    edges = " || ".join(f"(i == {k} && j > {k} && j != m - {k})" for k in range(9))
    text = f"""
void f(int n, int m, _Bool on, double a[n][m]) {{
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++) if ({edges}) a[i][j] /= 3; else if (on) a[i][j] += i;
}}
double x[144];
int main(void) {{ FILL(x); f(12, 12, 1, (void *)x); f(5, 9, 0, (void *)x); SHOW(x); }}"""
    assert same_results(tmp_path, text, 'reorder("j", "i")', function="f") == "new new"


def test_scratch_variables_are_local_and_others_are_not(tmp_path):
    text = """
double g;
double f(int n, double *a) {
  double dead, carried = 1, result, scratch[99], filled[99] = {1};
  [[
  for (int i = 0; i < n; i++) {
    dead = a[i]; scratch[i] = dead; filled[i] += dead;
    carried *= scratch[i]; result = g = carried;
  }
  ]]
  return result;
}"""
    program = lw.from_c(write(tmp_path, text))._program
    assert {each.name for each in program.arrays if each.role == "local"} == {"dead", "scratch"}


def test_a_helper_takes_one_plane_of_an_array(tmp_path):
    text = """
static double trace(const double p[4][4]) { return p[0][0] + p[1][1] + p[3][3]; }
double a[3][4][4], x[3];
int main(void) {
  for (int k = 0; k < 48; k++) a[k / 16][k / 4 % 4][k % 4] = k * k;
  [[
  for (int k = 0; k < 3; k++) x[k] = trace((const double (*)[4])a[k]);
  ]]
  SHOW(x);
}"""
    assert same_results(tmp_path, text, 'reverse("k")') == "new"


@pytest.mark.parametrize("value", ["b != NULL ? b[i] : 1", "!b || i < 2 ? 1 : b[i]"])
def test_an_optional_array_may_be_missing(tmp_path, value):
    text = f"""
void f(int n, double *a, const double *b) {{ for (int i = 0; i < n; i++) a[i] += {value}; }}
double x[9], y[9];
int main(void) {{ FILL(y); f(9, x, y); f(9, x, NULL); SHOW(x); }}"""
    assert same_results(tmp_path, text, 'reverse("i")', function="f") == "new new"


def test_what_is_behind_a_missing_pointer_is_not_touched(tmp_path):
    text = """
struct options { int n; double scale; };
void f(int n, double *a, double *kept, const double *b, const int *shift, struct options *o) {
  for (int i = 0; i < n; i++) {
    double sum;
    if (b) sum = b[i]; else sum = 2;
    for (int j = 0; j < n; j++) sum += a[n + j + (shift ? *shift : 0)] * (b ? *b : 1);
    if (kept != 0) kept[i] = sum;
    if (o) for (int j = 0; j < o->n; j++) sum *= o->scale;
    a[i] = sum;
  }
}
double x[30], y[9], z[9];
int main(void) {
  int shift = 3;
  struct options o = {2, 0.7};
  FILL(x); FILL(y);
  for (int k = 0; k < 8; k++) f(9, x, k & 1 ? z : 0, k & 2 ? y : 0, k & 4 ? &shift : 0, &o);
  f(9, x, x, 0, 0, &o); f(9, x, 0, 0, 0, 0);
  SHOW(x); SHOW(z);
}"""
    paths = same_results(tmp_path, text, None, function="f").split()
    assert paths[:9] == ["new"] * 8 + ["old"]


@pytest.mark.parametrize(
    ("body", "paths"),
    [
        ("if (!b) a[i] = 2; else a[i] = b[i];", "new new"),
        ("if (b) a[i] = b[i]; else a[0] += i;", "new old"),
        ("a[i] = b ? b[i] : a[0] + 1;", "new old"),
    ],
)
def test_the_case_of_a_missing_array_breaks_no_script(tmp_path, body, paths):
    text = f"""
void f(int n, double *a, const double *b) {{ for (int i = 0; i < n; i++) {body} }}
double x[9], y[9];
int main(void) {{ FILL(y); f(9, x, y); SHOW(x); f(9, x, NULL); SHOW(x); }}"""
    assert same_results(tmp_path, text, 'parallelize("i")', function="f") == paths
    assert [*lw.from_c(tmp_path / "input.c", function="f")._program.statement] == ["S0"]


def test_from_python_an_optional_array_is_there_unless_the_call_says_otherwise(tmp_path):
    body = "for (int i = 0; i < n; i++) a[i] = b ? b[i] : 7;"
    compiled = lw.Schedule(kernel(tmp_path, "int n, double *a, const double *b", body)).compile()
    a = np.zeros(2)
    compiled(2, a, np.ones(2))
    assert list(a) == [1, 1]
    compiled(2, a, np.ones(0), b_given=0)
    assert list(a) == [7, 7]


@pytest.mark.parametrize(
    "column", ["(j + 2) % m", "(j + 5) % m", "((j - 1) % m + m) % m", "(j + 2 + m) % m"]
)
def test_a_periodic_neighbour_is_affine(tmp_path, column):
    text = f"""
void f(int n, int m, double *a, const double *b) {{
  for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) a[i * m + j] += b[i * m + {column}];
}}
double x[40], y[40];
int main(void) {{ FILL(y); f(4, 9, x, y); f(4, 2, x, y); f(4, 1, x, y); SHOW(x); }}"""
    assert same_results(tmp_path, text, 'reverse("j")', function="f") == "new new new"
    (only,) = lw.from_c(tmp_path / "input.c", function="f")._program.statements
    assert not any(each.access.lookups for each in only.references)


@pytest.mark.parametrize("own", ["", "double t[2][3] = {{1, 2, 3}, {4, 5, i}};"])
def test_a_cast_may_name_the_length_of_rows_otherwise(tmp_path, own):
    text = f"""
double t[2][3] = {{{{1, 2, 3}}, {{4, 5, 6}}}}, x[4];
void f(int m) {{ for (int i = 0; i < 4; i++) {{ {own} x[i] += ((double (*)[m])t)[1][1]; }} }}
int main(void) {{ f(3); f(2); SHOW(x); }}"""
    assert same_results(tmp_path, text, function="f") == "new old"


def test_memset_and_memcpy_are_loops(tmp_path):
    text = """
#include <string.h>
void f(int n, int m, double *a, const double *b) {
  for (int i = 0; i < n; i++) {
    memset(a + i * m, 0, m * sizeof *a);
    memcpy(&a[i * m + 1], b + i, sizeof(double) * (m - 2));
  }
}
double x[40], y[40];
int main(void) { FILL(x); FILL(y); f(4, 5, x, y); f(2, 5, y, y + 6); SHOW(x); SHOW(y); }"""
    assert same_results(tmp_path, text, 'reverse("i")', function="f") == "new old"
    lw.Schedule(lw.from_c(tmp_path / "input.c", function="f")).difftest()


def test_a_memset_that_runs_into_the_next_row_takes_the_original(tmp_path):
    text = """
#include <string.h>
double t[3][4], x[3];
void f(int m) {
  for (int i = 0; i < 2; i++) { t[i + 1][0] = 1; if (x[i] == 0) memset(t[i], 0, m * sizeof **t); }
}
int main(void) { f(4); f(5); printf("%g\\n", t[1][0] + t[2][0]); }"""
    assert same_results(tmp_path, text, function="f") == "new old"


def test_a_memset_before_a_functions_loops_stays_outside_its_region(tmp_path):
    text = """
#include <string.h>
void f(int n, double *a) { memset(a, 0, n * sizeof *a); for (int i = 0; i < n; i++) a[i] += i; }"""
    (only,) = lw.from_c(write(tmp_path, text), function="f")._program.statements
    assert only.iterators == ("i",)


CELLS = """
typedef struct { float f[3]; double rest; } cell;
struct grid { cell *cells; };
void f(int nx, int ny, int ld, struct grid *g, const cell *s) {
  for (int j = 0; j < ny; j++)
    for (int i = 0; i < nx; i++)
      for (int k = 0; k < 2; k++)
        g->cells[j * ld + i].f[k] += s[(j + 1) % ny * nx + (i + 1) % nx].f[k + 1];
}"""


def test_a_flat_array_of_structs_has_independent_rows(tmp_path):
    text = f"""{CELLS}
cell x[40];
int main(void) {{
  struct grid g = {{x}};
  for (int i = 0; i < 120; i++) x[i / 3].f[i % 3] = i / 7.0f;
  f(4, 3, 5, &g, x + 14); f(4, 3, 5, &g, x + 13); f(4, 3, 3, &g, x + 20); f(1, 1, 1, &g, x + 1);
  SHOW(x);
}}"""
    script = 'reverse("i")\nparallelize("j")'
    assert same_results(tmp_path, text, script, function="f") == "new old old new"


@pytest.mark.parametrize("shape", [(12, 3), (3, 4, 3)])
@pytest.mark.parametrize("step", [1, 2])
def test_rows_of_structs_may_be_passed_flat(tmp_path, shape, step):
    compiled = lw.Schedule(lw.from_c(write(tmp_path, CELLS), function="f")).compile()
    source = np.arange(36 * step, dtype="f4")[::step].reshape(shape)
    for _ in range(2):
        cells = np.zeros(shape, "f4")
        compiled(4, 3, 4, cells, source)
        wanted = np.roll(source.reshape(3, 4, 3), (-1, -1), (0, 1))[..., 1:]
        assert (cells.reshape(3, 4, 3)[..., :2] == wanted).all()


def test_each_pointer_in_a_flat_array_is_tested(tmp_path):
    text = """
struct box { double v; };
struct link { struct box *to; };
void f(int n, int m, struct link *a) {
  for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) a[i * m + j].to->v = i + 2 * j;
}
struct box x[6];
int main(void) {
  struct link a[] = {{x}, {x + 1}, {x + 2}, {x + 3}, {x + 4}, {x + 5}};
  f(2, 3, a); a[5].to = x + 4; f(2, 3, a); SHOW(x);
}"""
    assert same_results(tmp_path, text, 'reverse("j")', function="f") == "new old"


@pytest.mark.parametrize("subscript", ["i * inc", "i * inc + at[0]", "i * inc + at[i / 9]"])
def test_a_stride_of_one_has_loops_of_its_own(tmp_path, subscript):
    text = f"""
void f(int n, int inc, double *y, const double *x, const int *at) {{
  for (int i = 0; i < n; i++) y[i] += x[{subscript}];
}}
double a[9], b[60];
int main(void) {{ int at = 2; FILL(b); f(9, 1, a, b, &at); f(9, 3, a, b, &at); SHOW(a); }}"""
    assert same_results(tmp_path, text, 'reverse("i")', function="f") == "new new"
    assert re.search("inc_? == 1", (tmp_path / "output.c").read_text())
