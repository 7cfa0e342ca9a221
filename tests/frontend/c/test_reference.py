"""A C kernel as a Python function, and the user's own text as its reference."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.testing.c_against import compare_files
from loopwright.testing.c_reference import original, spliced
from loopwright.testing.difftest import Original
from tests.frontend.c.programs import write

SCALING = """
#define ROWS 3
double scale(int m, int unused, double factor, double a[][64], const float *b) {
  double bias = 0.5, total = 0;
  [[
  for (int i = 0; i < ROWS; i++)
    for (int j = 0; j < m; j++) total += a[i][j] = a[i][j] * factor + b[i * m + j] + bias;
  ]]
  return total;
}
"""

SHAPES = {
    "structs": """
enum { AXES = 3 };
typedef struct point { double at[AXES]; float weight; } point;
static struct { int n; point *points; double total; } cloud;
static point mirrored(point p) { return p; }
void f(void) {
  [[
  for (int i = 0; i < cloud.n; i++)
    for (int k = 0; k < AXES; k++) cloud.total += cloud.points[i].at[k] *= cloud.points[i].weight;
  ]]
}""",
    "an optional array": """
void f(int n, double *a, const double *b) {
  [[
  for (int i = 0; i < n; i++) a[i] = b ? b[i] : 7;
  ]]
}""",
    "rows of structs": """
typedef struct { float f[3]; } cell;
void f(int nx, int ny, cell *d, const double (*s)[2]) {
  [[
  for (int j = 0; j < ny; j++)
    for (int i = 0; i < nx; i++) d[j * nx + i].f[2] += s[j * nx + (i + 1) % nx][1];
  ]]
}""",
    "rows and helpers": """
static double table[8][8];
static const int shift = 1;
static double look(int i, int j) { return table[i % 8][j % 8]; }
void f(unsigned n, double **a) {
  double line[5];
  [[
  for (unsigned i = 0; i < n; i++) {
    for (unsigned j = 0; j < n; j++) line[j] = a[i][j + shift] * look(i, j);
    for (unsigned j = 0; j < n; j++) a[i][j] = line[n - 1 - j];
  }
  ]]
}""",
    "sizeof and lookups": """
int data[24], at[24];
int f(int *out) {
  [[
  int last = 0;
  for (int i = 0; i < sizeof data / sizeof *data; i++) last = out[i] = data[at[i] & 7];
  ]]
  return last;
}""",
}


@pytest.mark.parametrize("text", SHAPES.values(), ids=SHAPES)
@pytest.mark.slow
def test_the_original_text_runs_on_generated_inputs_of_any_shape(tmp_path, text):
    kernel = lw.from_c(write(tmp_path, text))
    report = Original(kernel).compare(spliced(kernel, kernel._program, "strict"), "strict", 1)
    assert report.doubt is None and report.cells


def test_a_kernel_takes_the_functions_arguments_and_then_the_rest(tmp_path):
    kernel = lw.from_c(write(tmp_path, SCALING))
    assert kernel._program.parameters == (
        "m",
        "unused",
        "factor",
        "a",
        "b",
        "total",
        "ROWS",
        "bias",
    )
    b = np.arange(20, dtype=np.float32)
    for function in (lw.Schedule(kernel).compile(), original(kernel, "strict")):
        a, total = np.ones((4, 7)), np.zeros(())
        function(5, 0, 2.0, a, b, total, 4, 0.25)
        assert a[:, :5].tolist() == (b.reshape(4, 5) + 2.25).tolist() and (a[:, 5:] == 1).all()
        assert total == a[:, :5].sum()


def test_macro_sizes_and_constants_default_to_their_values_in_the_file(tmp_path):
    a = np.zeros((4, 2))
    function = lw.Schedule(lw.from_c(write(tmp_path, SCALING))).compile()
    function(2, 0, 1.0, a, np.ones(6, np.float32), np.zeros(()))
    assert a.tolist() == [[1.5, 1.5]] * 3 + [[0, 0]]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("j < m; j++", "j != m && m > 0; j += 1", None),
        ("j < m;", "j < m - m % 4;", "differs"),
        ("return total", "return total + 1", "the result"),
        ("return total", "if (m > 8) __builtin_trap(); return total", "crashes"),
    ],
)
def test_another_version_of_a_file_is_compared_with_it(tmp_path, old, new, complaint):
    kernel = lw.from_c(write(tmp_path, SCALING))
    other = write(tmp_path, SCALING.replace(old, new), "other.c")
    if complaint is None:
        assert "bit-identical" in str(compare_files(kernel, other, "strict"))
    else:
        with pytest.raises(lw.Mismatch, match=complaint):
            compare_files(kernel, other, "strict")


@pytest.mark.parametrize(
    "update",
    [
        "total += from->cells[i]",
        "to->cells[i] = from->cells[i]",
    ],
)
@pytest.mark.parametrize(
    ("test", "reached"), [("!from->valid || to->n != from->n", True), ("from->valid != -5", False)]
)
@pytest.mark.slow
def test_a_function_is_compared_only_if_it_gets_past_its_checks(tmp_path, update, test, reached):
    text = f"""
typedef struct {{ int n, valid; double *cells; }} row;
double f(row *to, const row *from) {{
  double total = 0;
  if ({test}) return -1;
  [[
  for (int i = 0; i < from->n; i++) {update};
  ]]
  return total;
}}"""
    kernel = lw.from_c(write(tmp_path, text))
    report = compare_files(kernel, write(tmp_path, text, "same.c"), "strict")
    assert ("bit-identical" if reached else "inconclusive: `f` does not seem") in str(report)
    if reached:
        with pytest.raises(lw.Mismatch):
            compare_files(kernel, write(tmp_path, text.replace("i = 0", "i = 1"), "o.c"), "strict")


def test_two_programs_are_compared_by_what_they_print(tmp_path):
    text = """#include <stdio.h>
int a[5];
int main(void) {
  [[
  for (int i = 0; i < 5; i++) a[i] = i;
  ]]
  printf("%d %d\\n", a[3], a[4]);
}"""
    kernel = lw.from_c(write(tmp_path, text))
    assert "same 1 line (2 numbers)" in str(
        compare_files(kernel, write(tmp_path, text, "same.c"), "strict")
    )
    with pytest.raises(lw.Mismatch, match="'3 0', not '3 4'"):
        compare_files(kernel, write(tmp_path, text.replace("< 5", "< 4"), "other.c"), "strict")


@pytest.mark.slow
def test_a_function_that_unpacks_its_arguments_and_allocates_is_compared(tmp_path):
    text = """#include <stdlib.h>
struct grid { int rows, columns; double *cells; };
struct model { const struct grid *grid; };
void f(const struct model *model, double *out) {
  const struct grid *g = model->grid;
  const size_t n = (size_t)g->rows, m = g->columns;
  const double *in = g->cells;
  double *sums = calloc(n + 1, sizeof *sums), *to = out;
  for (size_t i = 0; i < n; i++) {
    for (size_t j = 0; j < m; j++) sums[i] += in[i * m + j];
    to[i] = sums[i] / 3;
  }
  free(sums);
}"""
    kernel = lw.from_c(write(tmp_path, text), function="f")
    assert "bit-identical" in str(compare_files(kernel, write(tmp_path, text, "o.c"), "strict"))
    with pytest.raises(lw.Mismatch, match="differs"):
        compare_files(kernel, write(tmp_path, text.replace("j = 0", "j = 1"), "o.c"), "strict")


def test_generated_arrays_hold_what_a_test_around_an_empty_loop_reads(tmp_path):
    text = """void f(int n, int m, double *a, double *b) {
      for (int i = 0; i < n; i++) if (a[i] > 0) for (int j = 0; j < m; j++) b[j] += i;
    }"""
    sizer = Original(lw.from_c(write(tmp_path, text), function="f")).sizer
    sizing = sizer.near(dict.fromkeys(sizer.knobs, 0) | {"n": 4})
    assert (sizing.sizes["m"], sizing.shapes["a"]) == (0, (4,))
