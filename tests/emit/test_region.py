"""The rewritten file: its bytes, its guard, and what other flags do to it."""

import codecs

import pytest

from loopwright.emit.region import rewrite
from loopwright.frontend.c.kernel import from_c, region_of
from loopwright.ir.region import HELPERS
from loopwright.schedule.schedule import Schedule
from tests.frontend.c.programs import PRELUDE, rewritten, run, same_results, traced, write


def test_overlapping_pointers_take_the_original_and_adjacent_ones_do_not(tmp_path):
    text = """
void f(int n, double *to, const double *from) {
  for (int i = 0; i < n; i++) to[i] = from[i + 1] / 3;
}
double x[40];
int main(void) {
  FILL(x);
  f(9, x, x + 8); f(9, x, x + 7); f(9, x + 10, x); f(9, x + 9, x); f(0, NULL, NULL);
  SHOW(x);
}"""
    assert same_results(tmp_path, text, 'reverse("i")', function="f") == "new old new old new"


def test_a_write_may_reach_a_scalar_a_size_or_an_iterator(tmp_path):
    text = """
int size = 4, factor = 3, g, x[9];
void f(int *a, int step) {
  [[
  for (g = 0; g < size; g++) a[0] += factor - step;
  ]]
  printf("%d %d %d %d\\n", size, factor, g, x[0]);
}
int main(void) { f(x, 1); f(&factor, 1); f(&size, factor + 1); size = 9; f(&g, factor - 1); }"""
    assert same_results(tmp_path, text) == "new old old old"


def test_a_pointer_made_from_a_restrict_one_is_still_tested(tmp_path):
    text = """
void f(int n, double *restrict a, double *b) {
  b = a + 1;
  [[
  for (int i = 0; i < n; i++) b[i] = a[i] / 3;
  ]]
}
double x[20];
int main(void) { FILL(x); f(9, x, NULL); SHOW(x); }"""
    assert same_results(tmp_path, text, 'reverse("i")') == "old"


def test_an_array_of_unknown_length_is_tested_where_it_is_touched(tmp_path):
    text = """
extern double g[];
void f(double *a) { for (int i = 0; i < 4; i++) g[i] = a[i] / 3; }
double g[9] = {1, 2, 3, 4, 5, 6, 7, 8};
int main(void) { f(g + 4); f(g + 1); SHOW(g); }"""
    assert same_results(tmp_path, text, 'reverse("i")', function="f") == "new old"


def test_restrict_and_distinct_arrays_need_no_test(tmp_path):
    text = """double g[9], h[9];
    void f(double *restrict a, double *b) {
      for (int i = 0; i < 9; i++) a[i] = b[i] + g[i] + h[i];
    }"""
    assert not region_of(from_c(write(tmp_path, text), function="f")).footprint.conflicts


def test_rows_behind_pointers_are_tested_one_by_one(tmp_path):
    text = """
void f(int n, double ***a, double *v) {
  for (int p = 0; p < 2; p++)
    for (int i = 0; i < n; i++) for (int j = 0; j <= i; j++) a[p][i][j] = a[p][i][j] / 3 + v[j] + i;
}
double x[200], v[9];
int main(void) {
  double *rows[2][9], **planes[] = {rows[0], rows[1]}, *next = x;
  FILL(x); FILL(v);
  for (int i = 8; i >= 0; i--) for (int p = 0; p < 2; p++) rows[p][i] = next, next += i + 1;
  f(9, planes, v);
  f(0, NULL, NULL);
  f(9, planes, x + 85);
  rows[1][2] = rows[0][7] + 7;
  f(9, planes, v);
  f(7, planes, v);
  SHOW(x);
}"""
    script = 'reverse("i")\nparallelize("p")'
    assert same_results(tmp_path, text, script, function="f") == "new new old old new"


def test_the_range_of_an_indirect_subscript_is_found_first(tmp_path):
    text = """
void f(int n, double *to, const double *from, const int *at) {
  for (int i = 0; i < n; i++) if (at[i] != 99) to[i] = from[at[i]] / 3;
}
double x[40];
int main(void) {
  int near[] = {3, -2, 0, 1}, far[] = {3, -9, 0, 1};
  FILL(x); f(4, x, x + 10, near); f(4, x, x + 10, far); f(0, x, x, NULL); SHOW(x);
}"""
    assert same_results(tmp_path, text, 'reverse("i")', function="f") == "new old new"


def test_a_sentinel_that_is_never_used_as_a_subscript_hides_no_overlap(tmp_path):
    text = """
void f(int n, double *to, const double *from, const long *at, long none) {
  for (int i = 0; i < n; i++) if (at[i] != none) to[i] = from[at[i]] / 3;
}
double x[9];
int main(void) {
  for (int bits = 39; bits < 63; bits += 5) {
    long at[] = {2, 0, -(1L << bits), 1};
    FILL(x); f(4, x, x, at, at[2]); SHOW(x);
    at[2] = -2 * (at[2] + 1) + 1;
    f(4, x, x, at, at[2]); SHOW(x);
  }
}"""
    assert "new" not in same_results(tmp_path, text, 'reverse("i")', function="f")


def test_a_region_whose_reach_cannot_be_told_is_left_alone(tmp_path):
    text = """void f(int n, double *to, const double *from) {
      int k = 0;
      for (int i = 0; i < n; i++) if (from[i] > 0) to[k++] = from[i];
    }"""
    path = write(tmp_path, text)
    assert "`to`" in region_of(from_c(path, function="f")).obstacle
    assert rewritten(path, "", function="f") == path.read_bytes()


CONFIGURABLE = """
#ifndef N
#define N 12
#endif
#ifndef STEP
#define STEP 2
#endif
#ifndef REAL
#define REAL double
#endif
#ifndef SCALE
#define SCALE 0.3
#endif
#ifndef ROOT
#define ROOT(x) sqrt(x)
#endif
#ifndef WIDTH
#define WIDTH 40
#endif
#ifndef NARROW
typedef double wide;
#else
typedef float wide;
#endif
#ifndef QUIET
static double helper(double x) { return x + 1; }
#else
static double helper(double x) { return x; }
#endif
REAL a[40][WIDTH];
int main(void) {
  int i, j;
  double last;
  [[
  for (i = 0; i < 2 * N; i += STEP)
    for (j = 0; j < N; j++) {
      last = a[i][j] = (wide)(ROOT(i + 2) * SCALE) + helper(j) / N;
#ifdef TWICE
      a[i][j] *= 2;
#endif
    }
  ]]
#ifdef TRACE
  printf("%d %d %a\\n", i, j, last);
#endif
  SHOW(a);
}"""


@pytest.fixture(scope="module")
def configurable(tmp_path_factory):
    folder = tmp_path_factory.mktemp("configurable")
    source = write(folder, PRELUDE + CONFIGURABLE)
    return source, traced(folder, rewritten(source, ""))


@pytest.mark.parametrize("flag", ["-DN=17", "-DN=(3+4)", "-DWIDTH=13", "-DTRACE"])
def test_other_sizes_still_run_the_new_loops(configurable, flag):
    before, after = (run(path, flag) for path in configurable)
    assert (after.output, after.paths) == (before.output, ["new"])


@pytest.mark.parametrize(
    "flag",
    ["N=3+4", "N=7u", "STEP=3", "REAL=float", "SCALE=0.4", "ROOT=cbrt", "NARROW", "QUIET", "TWICE"],
)
def test_other_flags_that_change_the_region_stop_the_build(configurable, flag, capsys):
    assert run(configurable[1], f"-D{flag}") is None
    assert "run loopwright again" in capsys.readouterr().out


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_bytes_outside_the_region_are_kept(tmp_path, newline):
    head = codecs.BOM_UTF8 + b"// caf\xe9 \xe2\x82\xac\n#line 500\nvoid f(int n, int *a) {\n"
    loop = b"\tfor (int i = 0; i < n; i++) /* \xff */\n\t\ta[i] \\\n+= 1;"
    tail = b"}\t/* #pragma scop */\nint main(void) { return 0; }"
    head, loop, tail = (part.replace(b"\n", newline) for part in (head, loop, tail))
    pragmas = [b" #  pragma scop // here" + newline, newline + b"#pragma endscop" + newline]
    path = tmp_path / "a folder" / "caf\u00e9 1.c"
    path.parent.mkdir()
    path.write_bytes(head + loop.join(pragmas) + tail)
    output = rewritten(path, 'parallelize("i")')
    rest = (
        HELPERS.sub("", output.decode("latin-1")).encode("latin-1").replace(newline * 2, newline, 1)
    )
    assert rest.startswith(head) and rest.endswith(tail) and loop in rest
    assert set(output.replace(newline, b"")).isdisjoint(b"\r\n")
    path.write_bytes(output)
    assert run(path).warnings == 0


def test_generated_names_capture_none_of_the_users(tmp_path):
    text = """
#define j_ 3
#define LW_ASSERT 4
int lw_ok = 5, n_ = 2, a_[9], \u03b1 = 7;
int main(void) {
  int n = 9, a[9] = {0};
  if (n)
  [[
    for (int j = 0; j < n; j++) a[j] = a_[j] = lw_ok + n_ * j + j_ + LW_ASSERT + \u03b1;
  ]]
  else
    puts("never");
  SHOW(a); SHOW(a_);
}"""
    assert same_results(tmp_path, text) == "new"


INDIRECT = """
#include "settings.h"
#define AREA (SIDE * SIDE)
#define LENGTH(axis) N##axis
#ifdef SINGLE
#define sqrt sqrtf
#endif
#ifdef OTHER
#include "two.h"
#else
#include "one.h"
#endif
double x[99], table[ENTRIES];
MEASURED measured[2];
COPIED copied;
int main(void) {
  [[
  for (int i = 0; i < AREA; i++) x[i] = sqrt(i) + helper(i) + sizeof table + sizeof measured[0];
  for (int i = 0; i < LENGTH(X); i++) { __typeof__(copied) t = x[i] / 3; x[i] = t; }
  double own[OWN];
  for (int i = 0; i < OWN; i++) x[i] += own[i] = sizeof own;
  ]]
  SHOW(x);
}"""
SETTINGS = {"SIDE": 4, "NX": 5, "ENTRIES": 1, "OWN": 8, "MEASURED": "double", "COPIED": "double"}


@pytest.fixture(scope="module")
def indirect(tmp_path_factory):
    folder = tmp_path_factory.mktemp("indirect")
    defaults = (f"#ifndef {n}\n#define {n} {value}\n#endif\n" for n, value in SETTINGS.items())
    write(folder, "".join(defaults), "settings.h")
    write(folder, "static double helper(double x) { return x + 1; }", "one.h")
    write(folder, "static double helper(double x) { return x + 2; }", "two.h")
    source = write(folder, PRELUDE + INDIRECT)
    return source, traced(folder, rewritten(source, ""))


@pytest.mark.parametrize(
    ("flag", "path"), [("SIDE=6", "new"), ("NX=9", "new"), ("ENTRIES=3", "old")]
)
def test_a_size_that_a_flag_changes_indirectly_is_followed(indirect, flag, path):
    before, after = (run(each, f"-D{flag}") for each in indirect)
    assert (after.output, after.paths) == (before.output, [path])


@pytest.mark.parametrize("flag", ["SINGLE", "OTHER", "OWN=5", "MEASURED=float", "COPIED=float"])
def test_a_flag_that_changes_the_region_indirectly_stops_the_build(indirect, flag, capsys):
    assert run(indirect[1], f"-D{flag}") is None
    assert "run loopwright again" in capsys.readouterr().out


@pytest.mark.parametrize("test", ["w", "k - 1 < 5u"])
def test_a_size_is_not_read_through_a_pointer_that_the_original_avoids(tmp_path, test):
    text = f"""
struct row {{ int n; }};
void f(unsigned k, const struct row *w, double *a) {{
  for (int i = 0; i < 4; i++) if ({test}) for (int j = 0; j < w->n; j++) a[j] += i;
}}
double x[9];
struct row *volatile none;
int main(void) {{ f(1, &(struct row){{5}}, x); f(0, none, x); SHOW(x); }}"""
    assert same_results(tmp_path, text, 'reverse("j")', function="f") == "new old"


_LATE_SIZE = """void f(int n, int t, double *a) {
  [[
  for (int i = 0; i < n; i++) a[i] = (long)fmin(t, 3) != t ? 3 : a[i] / 7;
  ]]
}
int main(void) {
  double a[2] = {7, 14};
  f(1, 5, a), f(2, 2, a);
  printf("%g %g\\n", a[0], a[1]);
}"""


def test_a_size_is_declared_before_a_formula_that_reads_it(tmp_path):
    source = write(tmp_path, PRELUDE + _LATE_SIZE)
    schedule = Schedule(kernel := from_c(source))
    schedule.parallelize("i")
    (output := tmp_path / "output.c").write_bytes(
        rewrite([(region_of(kernel), schedule._program, "")])
    )
    assert run(output).output == run(source).output
