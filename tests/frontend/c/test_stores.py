"""A cell that others can see is written only if the source writes it."""

import re

import pytest

import loopwright as lw
from tests.frontend.c.programs import rewritten, same_results, write

# Each call first runs on writable memory with data that store, then on a page that faults at a
# store, with data that make none.
GUARDED = """
#include <sys/mman.h>
struct state { int flag, top, cells[40]; double most; };
__attribute__((aligned(4096))) struct { struct state s; char rest[4096]; } page;
void f(int n, int m, struct state *restrict w, int *restrict p, const int *restrict x) {
  [[
  %s
  ]]
}
int x[40];
int main(void) {
  FILL(x);
  f(40, 40, &page.s, page.s.cells, x); SHOW(page.s);
  page.s.top = page.s.most = 99;
  for (int i = 0; i < 40; i++) page.s.cells[i] = 99, x[i] = 1;
  mprotect(&page, 4096, PROT_READ);
  f(40, 0, &page.s, page.s.cells, x); SHOW(page.s);
}"""
EACH = "for (int i = 0; i < n; i++)"


@pytest.mark.parametrize(
    ("region", "script"),
    [
        (f"{EACH} if (x[i] > p[i]) p[i] = x[i];", None),
        (f"{EACH} if (x[i] > *p) *p = x[i];", ""),
        (f"{EACH} if (x[i] > *p) *p = x[i];", 'parallelize("i")'),
        (f"{EACH} for (int j = 0; j < n; j++) if (x[i] > p[j]) p[j] = x[i];", 'parallelize("i")'),
        (f"{EACH} if (x[i] > w->most) w->most = x[i];", None),
        (f"{EACH} if (x[i] > w->top) w->top = x[i];", 'vectorize("i")'),
        (f"{EACH} if (x[i] > 9) page.s.flag = 1;", None),
        (f"{EACH} if (x[i] > 9) page.s.top++;", 'parallelize("i")'),
        ("for (int i = 0; i < m; i++) page.s.most = x[i];", ""),
    ],
)
def test_memory_that_the_source_only_reads_may_be_read_only(tmp_path, region, script):
    assert same_results(tmp_path, GUARDED % region, script) == "new new"


@pytest.mark.parametrize(
    "region",
    [
        "for (; g < n; g++) a[g] = 1;",
        "if (n > g) g = n; for (int i = 0; i < g; i++) a[i] = 1;",
        "for (int i = 0; i < n; i++) if (a[i] > 0) g = 1;",
    ],
)
def test_a_global_that_the_source_only_reads_may_be_read_only(tmp_path, region):
    text = f"""
#include <sys/mman.h>
__attribute__((aligned(4096))) int page[1024] = {{4}};
__asm__("g = page"); extern int g;
void f(int n, int *restrict a) {{ {region} }}
int a[9];
int main(void) {{ mprotect(page, 4096, PROT_READ); f(3, a); SHOW(a); }}"""
    assert same_results(tmp_path, text, function="f") == "new"


def test_cells_are_held_in_variables_only_where_no_store_can_reach_them(tmp_path):
    text = """
int p[9][9], top[9];
void f(int n, int m, int *restrict none) {
  for (int k = 0; k < n; k++) for (int i = 0; i < n; i++) for (int j = k + 1; j < n; j++)
    if (p[i][k] + p[k][j] < p[i][j]) p[i][j] = p[i][k] + p[k][j];
  for (int a = 0; a < n; a++) if (p[a][a] > top[2]) top[2] = p[a][a];
  for (int b = 0; b < n; b++) if (top[b] + 1 > top[3]) top[3] = top[b] + 1;
  for (int c = 0; c < m; c++) if (p[0][c] > *none) *none = p[0][c];
}
int main(void) {
  for (int i = 0; i < 9; i++) FILL(p[i]);
  p[0][0] = -3;
  f(9, 0, NULL); SHOW(p); SHOW(top);
}"""
    assert same_results(tmp_path, text, 'vectorize("j")', function="f") == "new"
    held = re.findall(r"int \w+_held\w* = (.*);", (tmp_path / "output.c").read_text())
    assert held == ["p[i][k]", "top[2]", "none[0]"]


def test_a_zero_that_changes_its_sign_is_stored(tmp_path):
    text = """
double g, x[3] = {-0.0, 1, 1};
void f(int n) { for (int i = 0; i < n; i++) if (x[i] < 1) g = x[i]; }
int main(void) { f(3); SHOW(g); }"""
    assert same_results(tmp_path, text, function="f") == "new"


@pytest.mark.parametrize(
    ("around", "is_shared"), [("", False), ("keep(&m);", True), ("#pragma omp parallel", True)]
)
def test_a_local_maximum_is_stored_freely_unless_others_can_see_it(tmp_path, around, is_shared):
    text = f"""void keep(double *);
double f(int n, const double *x) {{
  double m = 0;
  {around}
  {{
    [[
    for (int i = 0; i < n; i++) if (x[i] > m) m = x[i];
    ]]
  }}
  return m;
}}"""
    path = write(tmp_path, text)
    assert "m = max(m, x[i])" in str(lw.Schedule(lw.from_c(path)))
    assert (b"if (m_held > m)" in rewritten(path, "")) == is_shared


def test_what_one_thread_of_a_team_leaves_is_kept_for_the_next(tmp_path):
    text = """
int main(void) {
  int turn = 0, a[8] = {0}, t[2];
#pragma omp parallel num_threads(3)
#pragma omp critical
  {
    [[
    for (int i = 0; i < 2; i++) { if (turn) a[turn] += t[i]; t[i] = i + turn + 5; }
    turn++;
    ]]
  }
  SHOW(a);
}"""
    assert same_results(tmp_path, text) == "new new new"
