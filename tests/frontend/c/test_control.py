"""Loops that the data end, jumps, and pointers that move."""

from itertools import groupby

import pytest

import loopwright as lw
from loopwright.frontend.c.kernel import read_kernels, region_of
from tests.frontend.c.programs import same_results, write

HELPERS = """
static inline int find(const unsigned *v, int n, unsigned key) {
  for (int q = 0; q < n; q++) if (v[q] % 5 == key) return q;
  return -1;
}
unsigned gcd(x, y) unsigned x, y;
{ while (y) { unsigned t = x % y; x = y; y = t; } return x; }
static inline void add(unsigned *to, const unsigned *from, int n)
{ while (n-- > 0) *to++ += *from++; }
"""
# Each is a counted loop, however it is written.
COUNTED = """
i = 0; while (i < n) { a[i] += i; i++; }
i = 0; while (i < n) a[i++] += 2;
i = n; while (i-- > 0) a[i] += a[i + 1];
i = 0; k = 3; while (i < n) { i += 2; a[k] += i; k++; }
i = 0; do { a[i] *= 3; } while (++i < n);
for (i = 0;; i++) { if (i >= n) break; a[i] += 5; }
for (i = 0; i < n; i++) { a[i] += 1; i++; }
for (i = 0; i < n; i++) switch (i % 4) { case 0: a[i]++; case 1: a[i] *= 2; break; default: a[i] = 0; }
for (i = 0; i < n; i++) { if (a[i] & 1) goto odd; a[i] /= 2; goto next; odd: a[i] *= 3; next:; }
for (i = 0; i < n; i++) do { if (a[i] & 1) break; if (a[i] & 2) continue; a[i] += 7; } while (0);
for (unsigned *p = a; p < a + n; p++) *p += p - a;
unsigned *p = a, *q = b + 40; for (i = 0; i < n; i++) { *p++ += *q; q -= 2; }
unsigned *p = a; for (i = 0; i < n && i < 4; i++) for (j = 0; j < m; j++) *p++ += i * j;
unsigned *p = a, *e = a + n; while (p < e) { *p = *p * 3 + 1; p += 2; } k = p - a;
add(a + 2, b, n);
unsigned *p = a; for (j = n < 0 ? 0 : n; j--; p += 2) *p += j;
unsigned *p = a, *q = b; for (j = 0; j < m; j++) { for (i = 1; i < n; i++) q[i] = p[i - 1] + p[i + 1]; unsigned *t = p; p = q; q = t; } k = p[2];
for (j = 0; j < m; j++) { unsigned *p = j % 2 ? a : b; for (i = 0; i < n; i++) p[i] += a[i + 1]; }
"""  # noqa: E501
FROM_DATA = """
for (i = 0; i < n; i++) { if (a[i] % 7 == 0) break; a[i]++; }
for (i = 0; i < n && a[i] % 7; i++) b[i] += a[i];
i = 0; while (a[i] % 7) i++;
for (i = 0; i < n; i++) { j = 0; while (a[i] > 1) { a[i] = a[i] & 1 ? 3 * a[i] + 1 : a[i] / 2; j++; } b[i] = j; }
j = 0; do { a[j] += 3; j += a[j] & 3; k++; } while (j < n && k < 30);
for (i = 0; i < n; i++) for (j = 0; j < m; j++) { if (a[i] + j == 9) goto out; b[j]++; } k = 0; out:;
for (i = 0; i < n; i++) { for (j = 0; j < m; j++) if ((a[j] + i) % 6 == 0) goto next; b[i] = 0; next:; }
for (i = 0; i < n; i++) switch (a[i] % 5) { default: b[i]++; case 3: if (b[i] & 1) break; b[i] *= 2; case 0: case 1: continue; case 4: while (1) if (++b[i] % 4 == 0) break; }
for (i = 0; i < n; i++) for (j = ends[i]; j < ends[i + 1]; j++) b[i] += a[j];
for (i = 0; i < n; i++) for (j = ends[i + 1]; j >= ends[i] && j > 2; j -= 3) a[j] += i;
for (i = 0; i < n; i++) for (size_t p = ends[i]; p < (size_t)ends[i + 1]; p++) b[i] += a[p];
for (i = 0; i < n; i++) for (size_t p = ends[i] - 1; p < (size_t)m; p++) b[i] += p;
for (i = 0; i < n; i++) for (unsigned u = i - 1; u < (unsigned)ends[i + 1]; u++) b[i] += u;
for (i = 0; i < n; i++) for (j = 0; j < a[i]; j++) a[i] -= 2 * (a[i] > 2);
for (i = ends[n & 7]; a[i] % 7; i += 2) b[i]++;
for (i = 1; i < n; i *= 2) a[i] += i;
for (i = 0; i * i < n; i++) a[i] += i;
for (i = 1; i < n; i++) for (j = i; j < n; j += i) a[j]++;
for (i = n; i >= 0; i -= m * m + 1) { a[i] += k; k++; }
for (i = 0; i < n; i += m) { if (i < 0 || ++k > 12) break; a[i]++; }
for (i = 0; i < n; i += m * m + 1) for (j = i; j < i + m && j < n; j++) a[j] += i;
for (i = 1; i < n; i++) { unsigned t = a[i]; for (j = i - 1; j >= 0 && a[j] > t; j--) a[j + 1] = a[j]; a[j + 1] = t; }
for (i = 0; i < n; i++) b[i] = find(a + i, m, 2) + gcd(a[i], 12);
for (unsigned char c = 250; c != 4 && a[c % 8]; c++) a[c % 8] += c;
unsigned *p = a, *q = b; while ((*q++ = *p++) % 7); k = q - b;
unsigned *p = a; for (i = 0; i < n; i++) if (b[i] & 1) *p++ = i; k = p - a;
unsigned *p = a, *q = b, *t; for (j = 0; j < m; j++) { for (i = 0; i < n; i++) q[i] = p[i] + j; t = p; p = q; q = t; if (p[1] % 4 == 0) break; } p[0] = 99;
for (i = 0; i < n; i++) { if (a[i] % 7 == 0) return i + 100; b[i]++; }
for (int r = 0; r < n; r++) if (a[r] % 7 == 0) { printf("at %d ", r); return -r; }
"""  # noqa: E501
CALLS = [(11, 8), (4, 3), (1, 1), (0, 5), (6, 0), (-2, -1)]


def program(loops):
    functions, runs = [], []
    for number, loop in enumerate(loops):
        functions.append(f"""
int f{number}(int n, int m) {{
  int i = 3, j = 5, k = 7;
  [[
  {loop}
  ]]
  return printf("%d %d %d ", i, j, k);
}}""")
        show = "SHOW(a); SHOW(b);"
        runs += [
            f'FILL(a); FILL(b); printf("{number}: %d ", f{number}{call}); {show}' for call in CALLS
        ]
    data = "unsigned a[60], b[60]; int ends[] = {0, 3, 3, 9, 7, 12, 20, 21, 30, 30, 41, 50};"
    return f"{data} {HELPERS} {''.join(functions)} int main(void) {{ {' '.join(runs)} }}"


def kernels(folder, loops):
    return read_kernels(write(folder, f"#include <stdio.h>\n#define FILL(a)\n{program(loops)}"))


def test_counted_loops_are_affine_however_they_are_written(tmp_path):
    loops = COUNTED.strip().splitlines()
    for loop, kernel in zip(loops, kernels(tmp_path, loops), strict=True):
        statements = region_of(kernel).program.statements
        assert not region_of(kernel).program.has_controls, loop
        assert not any(each.access.lookups for s in statements for each in s.references), loop


@pytest.mark.parametrize("loops", [COUNTED, FROM_DATA], ids=["counted", "from data"])
def test_the_new_loops_do_what_the_old_ones_do(tmp_path, loops):
    paths = same_results(tmp_path, program(loops.strip().splitlines())).split()
    assert set(paths[:: len(CALLS)]) == {"new"}


def test_pointers_from_outside_end_where_the_source_leaves_them(tmp_path):
    text = """
double a[40], b[40], *cursor = a;
static double next(void) { return *cursor++; }
double *steps(int count, int m, double (*now)[m], double (*then)[m], double limit) {
  [[
  while (count-- > 0) {
    for (int r = 1; r < 4; r++) for (int c = 0; c < m; c++) then[r][c] = now[r - 1][c] + now[r][c];
    double (*held)[m] = now; now = then; then = held;
    if (now[2][1] > limit) break;
  }
  ]]
  return now[1] + count + 1;
}
double *mirror(double *low, double *high) {
  [[
  while (low < high) { double t = *low; *low++ = *--high; *high = t; }
  ]]
  return low;
}
void take(int n) {
  [[
  for (int i = 0; i < n; i++) b[i] += next();
  ]]
}
int main(void) {
  FILL(a); FILL(b);
  for (int count = 0; count < 4; count++)
    printf("%a\\n", *steps(count, 7, (void *)a, (void *)b, 1e9));
  printf("%a\\n", *steps(9, 7, (void *)a, (void *)b, 999));
  printf("%td %td\\n", mirror(a + 2, a + 31) - a, mirror(b + 5, b + 1) - b);
  take(7); take(0); printf("%td\\n", cursor - a);
  SHOW(a); SHOW(b);
}"""
    assert same_results(tmp_path, text).split() == ["new"] * 9


def test_a_jump_out_of_the_region_is_taken_after_the_new_loops(tmp_path):
    text = """
int a[30];
const int *scan(int n) {
  int i, round;
  for (round = 0; round < 9; round++) {
    [[
    for (i = 0; i < n; i++) {
      int old = a[i]++;
      if (old == 25) return &a[i];
      if (old == 34) goto done;
      if (old > 40) { printf("%d at %d\\n", old, i); SHOW(a); exit(0); }
    }
    if (a[0] % 3 == 0) continue;
    if (a[0] > 7) break;
    ]]
    printf("round %d\\n", round);
  }
done:
  printf("%d %d\\n", i, round);
  return a;
}
int main(void) { FILL(a); for (int n = 1;; n++) printf("%td\\n", scan(n % 30) - a); }"""
    assert set(same_results(tmp_path, text).split()) == {"new"}


SPARSE = """
int first[] = {0, 2, 2, 5, 9}, fallen[] = {4, 9, 0, 2, 3}, col[] = {3, 0, 1, 2, 3, 0, 0, 2, 1};
double val[9], x[12], y[12];
void rows(int n, const int *first, const int *col, const double *val, double *x, double *y) {
  [[
  double change = 1;
  for (int t = 0; t < 3 && change > 0.5; t++) {
    for (int r = 0; r < n; r++) for (int p = first[r]; p < first[r + 1]; p++) y[r] += val[p] * x[col[p]];
    change = y[0];
  }
  ]]
}
void columns(int n, const int *first, const int *col, const double *x, double *y) {
  [[
  for (int r = 0; r < n; r++) for (size_t p = first[r]; p < first[r + 1]; p++) y[col[p]] += x[r];
  ]]
}
int main(void) {
  FILL(val); FILL(x); FILL(y);
  rows(4, first, col, val, x, y); rows(4, first, col, val, x, x + 4); rows(0, 0, 0, 0, 0, y);
  rows(4, first, col, val, x, x + 3); rows(4, first, col, val, x, val + 5);
  rows(4, fallen, col, val, x, y);
  columns(4, first, col, x, x + 4); columns(4, first, col, x + 3, x);
  SHOW(val); SHOW(x); SHOW(y);
}"""  # noqa: E501


def test_sparse_rows_over_plain_pointers_are_tested_for_overlap(tmp_path):
    assert same_results(tmp_path, SPARSE, None) == "new new new old old old new old"


def test_no_test_reads_on_where_the_source_stops(tmp_path):
    text = """
#include <sys/mman.h>
void count(int limit, int *restrict total, const char *restrict text) {
  [[
  for (int i = 0; i < limit && text[i]; i++) total[0] += text[i];
  ]]
}
int main(void) {
  char *page = mmap(0, 1 << 17, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(page + (1 << 16), 1 << 16, PROT_NONE);
  char *text = page + (1 << 16) - 3;
  int total = 0;
  text[0] = text[1] = 7;
  count(1 << 30, &total, text);
  printf("%d\\n", total);
}"""
    assert same_results(tmp_path, text, None) == "new"


@pytest.mark.parametrize(
    ("loop", "reason"),
    [
        ("for (int i = 0; at[i]; i++) to[i] = 1;", "the data that end a loop decide which part"),
        ("for (int i = 0; i < n && at[i] >= 0; i++) to[at[i]] = 1;", "the data that end a loop"),
        (
            "for (int i = 0; i < n; i++) for (int p = at[i]; p < n; p++) to[col[p]]++;",
            "`at` decides",
        ),
    ],
)
def test_a_range_that_cannot_be_known_safely_is_explained(tmp_path, loop, reason):
    path = write(tmp_path, f"void f(int n, const int *at, const int *col, int *to) {{ {loop} }}")
    obstacle = region_of(lw.from_c(path, function="f")).obstacle
    assert reason in obstacle
    assert "`restrict` would rule it out" in obstacle


def test_members_and_helpers_swap_pointers_too(tmp_path):
    text = """
#include <assert.h>
struct grid { int n; float *now, *then; } g, h;
float a[20], b[20], c[20];
static void swap(float **x, float **y) { float *held = NULL; held = *x; *x = *y; *y = held; }
void steps(int count, struct grid *own, const struct grid *other) {
  [[
  for (int t = 0; t < count; t++) {
    for (int i = 1; i < own->n; i++) own->then[i] = own->now[i - 1] + other->now[i];
    swap(&own->now, &own->then);
    assert(own->now[0] > 0);
  }
  ]]
  printf("%d %d\\n", own->now == a, own->then == a);
}
int main(void) {
  FILL(a); FILL(b); FILL(c);
  g = (struct grid){20, a, b}; h = (struct grid){20, c, c};
  steps(3, &g, &h); steps(2, &g, &h); steps(3, &g, &g);
  SHOW(a); SHOW(b);
}"""
    assert same_results(tmp_path, text) == "new new old"


@pytest.mark.slow
def test_difftest_follows_moving_pointers_and_ways_out(tmp_path):
    text = """
struct point { double x, y; };
int scale(struct point *p, struct point *end) {
  for (int k = 0; p != end; ++p, k++) { if (p->y > 1.9) return k; p->x *= p->y; }
  return -1;
}"""
    assert "bit-identical" in str(
        lw.Schedule(lw.from_c(write(tmp_path, text), function="scale")).difftest()
    )


def test_a_pointer_lasts_into_the_next_run_and_keeps_its_array_alive(tmp_path):
    text = """
double a[9], b[9];
void f(int n, double *now, double *then) {
  double own[9], *last;
  for (int t = 0; t < 3; t++) {
    [[
    for (int i = 1; i < n; i++) then[i] = now[i - 1] + now[i];
    double *held = now; now = then; then = held;
    ]]
  }
  [[
  last = own;
  for (int i = 0; i < n; i++) *last++ = a[i];
  ]]
  printf("%a\\n", last[-2]);
}
int main(void) { FILL(a); f(9, a, b); SHOW(a); SHOW(b); }"""
    assert same_results(tmp_path, text) == "new new new new"


def test_old_style_definitions(tmp_path):
    text = """
#pragma GCC diagnostic ignored "-Wimplicit-int"
float a[9];
static twice(k) { return 2 * k; }
float third(x, by) float x; { return x / by; }
scale(n, v, factor) register n; float v[], factor;
{
  register int i;
  [[
  for (i = 0; i < n; i++) v[i] = third(v[i] * 1.1, 3) * factor + twice(i);
  ]]
  return 0;
}
int main(void) { FILL(a); scale(9, a, 0.3); SHOW(a); }"""
    assert same_results(tmp_path, text) == "new"
    assert "bit-identical" in str(lw.Schedule(lw.from_c(tmp_path / "input.c")).difftest())


SURVEYED = """
for (int i = 0; i < n; i++) for (int p = at[i]; p < at[i + 1]; p++) y[i] += x[p];
for (int i = 0; i < n; i++) for (int p = at[i + 1]; p > at[i]; p -= 2) y[i] += x[2 * p - 3];
for (int i = 0; i < n; i++) for (int p = at[i] - 1; p <= at[i + 1]; p++) y[i] += x[col[p + 1]];
for (int i = 1; i < n; i++) for (int j = i; j < 9; j += i) y[j] += x[j + 1] + x[0];
for (int i = 0; i < n; i++) if (col[i] > 2) y[i] += x[col[col[i]]];
for (int i = 0; i < n; i++) y[col[i]] += x[col[i]] > 9 ? x[col[i] + 1] : 1;
for (int t = 0; t < 3; t++) { for (int i = 0; i < n; i++) y[i] += x[at[i]]; if (y[0] > 30) break; }
for (int i = 0; i < n; i++) { const double *p = x + at[i]; while (p < x + at[i + 1]) y[i] += *p++; }
"""


def test_a_range_from_data_is_found_to_the_cell(tmp_path):
    """`y` slides over `x`. The new loops run at both ends, and never give another result."""
    loops = SURVEYED.strip().splitlines()
    head = "(int n, const int *at, const int *col, const double *x, double *y)"
    functions = (f"void f{k}{head} {{\n[[\n{loop}\n]]\n}}\n" for k, loop in enumerate(loops))
    slide = "for (int by = -30; by <= 30; by++) {{ FILL(a); f{}(4, at, col, a + 40, a + 40 + by);"
    calls = (slide.format(k) + " SHOW(a); }" for k in range(len(loops)))
    text = f"""
int at[] = {{1, 3, 3, 6, 9}}, col[] = {{4, 0, 3, 7, 1, 5, 2, 8, 6, 0, 9}};
double a[90];
{"".join(functions)}
int main(void) {{ {" ".join(calls)} }}"""
    paths = same_results(tmp_path, text).split()
    runs = [[key for key, _ in groupby(paths[at : at + 61])] for at in range(0, len(paths), 61)]
    assert runs == [["new", "old", "new"]] * len(loops)
    # `x[1]` to `x[8]` and four cells of `y` meet at eleven distances.
    assert paths[:61].count("old") == 11
