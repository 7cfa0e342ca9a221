"""Loops of every accepted form, and the values that their variables are left with."""

from itertools import pairwise

import pytest

from loopwright.frontend.c.kernel import from_c, region_of
from tests.frontend.c.programs import same_results, write

SIGNED = """
for (i = n; i > -3; i -= 4) a[i + 9] += i;
for (i = 1; n >= i; i = 2 + i) a[i] += 1;
for (i = 0; i < n && i < m; ++i) a[i] *= 3;
for (i = 0; i < n / 2; i++) a[i] += a[n - 1 - i];
for (i = n; --i >= 0;) a[i] += a[i + 1];
for (i = n; i-- > 0;) a[i] ^= a[i + 1];
for (i = 0; i + 3 < n; i += 4) a[i] += a[i + 3]; for (; i < n; i++) a[i] -= 5;
for (i = 0, j = n - 1; i < n; i++, j--) a[i] += j;
for (i = 0; i < n; i++) for (j = i > 2 ? i - 2 : 0; j <= (i + 2 < m ? i + 2 : m); j++) a[j] += i;
for (i = 0; i < n; i++) { if (i % 3 == 0) continue; a[i] *= 3; }
for (i = 0; i < n; i++) { if (a[i] & 1) { if (a[i] & 2) continue; a[i]++; } a[i] *= 5; }
for (i = 0; i < n; i++) a[(i + 1) % n] += a[i];
for (i = -n; i < m; i++) if (i % 2 == -1 || i / 3 == 0) a[i + 20] += 7;
for (i = 0; i < n * m; i += 7) a[0] += i;
for (i = 0; i < n; i++) for (j = i; j < m; j += 3) { k = i + j; a[k] += k; }
for (i = 0; i < n; i++) if (a[i] & 1) for (j = 0; j < i; j++) a[j]++;
for (i = 0; i < n; i++) { for (j = 0; j < i; j++) a[j]++; a[j] += j; }
"""


def program(loops, types, calls):
    functions, runs = [], []
    for number, loop in enumerate(loops):
        functions.append(f"""
void f{number}({types} n, {types} m) {{
  {types} i = 3, j = 5, k = 7;
  [[
  {loop}
  ]]
  printf("{number}: %lld %lld %lld ", (long long)i, (long long)j, (long long)k);
  SHOW(a);
}}""")
        runs += [f"f{number}({n}, {m});" for n, m in calls]
    return f"unsigned a[60]; {''.join(functions)} int main(void) {{ FILL(a); {' '.join(runs)} }}"


def test_signed_loops_run_the_same_iterations_and_end_the_same(tmp_path):
    loops = SIGNED.strip().splitlines()
    calls = [(11, 8), (4, 13), (1, 1), (0, 5), (6, 0), (-2, -1)]
    assert "old" not in same_results(tmp_path, program(loops, "int", calls))


@pytest.mark.parametrize("types", ["unsigned", "size_t"])
def test_unsigned_loops_never_wrap_where_the_source_does_not(tmp_path, types):
    loops = [
        "for (i = 0; i + 1 < n; i++) a[i] += a[i + 1];",
        "for (i = n; i > 0; i--) a[i - 1] += a[i];",
        "for (i = n; i-- > 0;) a[i] += a[i + 1];",
        "for (i = n - 1; i < n; i--) a[i] += a[i + 1];",
        f"for (i = n - 1; i != ({types})-1; --i) a[i] += a[i + 1];",
        "for (i = 0; i != n; i++) for (j = 0; j < m; j++) a[i * m + j] += a[i * m + j] >> 1;",
        "for (i = 0; i < n; i++) if (i - 1 < m) a[i] += 9;",
        "for (i = 0; i < n; i++) a[i] += i > 0 ? a[i - 1] : i - 1;",
        "for (i = 0; i < n && i < 50; i++) for (int d = -1; d <= 1; d++) a[i + 1 + d] += d;",
    ]
    paths = same_results(tmp_path, program(loops, types, [(7, 5), (1, 1), (0, 3), (3, 0)])).split()
    assert set(paths[::4]) == {"new"}


def test_a_bound_that_wraps_for_small_sizes_takes_the_original(tmp_path):
    loops = ["for (i = 0; i < n - 2 && i < 9; i++) a[i] += 1;"]
    assert same_results(tmp_path, program(loops, "unsigned", [(7, 0), (1, 0)])) == "new old"


def test_an_int_iterator_against_an_unsigned_bound(tmp_path):
    text = """
int a[20];
void f(int start, size_t n) {
  [[
  for (int i = start; i < n; i++) a[i + 5] += i;
  ]]
}
int main(void) { f(2, 9); f(-2, 9); SHOW(a); }"""
    assert same_results(tmp_path, text) == "new old"


def test_a_narrow_iterator_that_wraps_takes_the_original(tmp_path):
    text = """
int a[256];
void f(unsigned char start, unsigned char stop) {
  [[
  for (unsigned char i = start; i != stop; i++) a[i] += i;
  ]]
}
int main(void) { f(2, 200); f(250, 4); SHOW(a); }"""
    assert same_results(tmp_path, text) == "new old"


def test_bounds_near_the_end_of_their_type(tmp_path):
    text = """
#include <limits.h>
int a[40];
void f(long low, long high, int most) {
  [[
  for (long i = low; i < high && i < low + 30; i++) a[i - low] += 1;
  for (int j = most - 9; j < most; j++) a[most - j] += 2;
  ]]
}
int main(void) { f(5, 20, INT_MAX); f(0, LONG_MAX, 0); f(LONG_MIN, 0, 0); SHOW(a); }"""
    assert same_results(tmp_path, text, 'split("i", 8)\nsplit("j", 8)') == "new old old"


def test_variables_that_later_code_may_read_keep_their_values(tmp_path):
    text = """
double a[9]; int g;
double *watched;
void f(int n) {
  double t = -1, again = 0, seen = 0;
  watched = &seen;
  for (int round = 0; round < 2; round++) {
    printf("%a\\n", again);
    [[
    double sum = 0;
    const int half = n / 2;
    n -= 1;
    for (g = 0; g < n; g++) { t = a[g]; again = t + 1; seen = t * 2; sum += t; }
    ]]
    printf("%a %a %a %d %d %d\\n", t, sum, *watched, half, n, g);
  }
}
int main(void) { FILL(a); f(9); f(0); }"""
    assert same_results(tmp_path, text) == "new new new new"


@pytest.mark.parametrize(
    "level",
    [
        "for (int {i} = 0; {i} < ({outer} + 4 < n ? {outer} + 4 : n); {i}++)",
        "for (int {i} = 0; {i} < n; {i}++) if ({i} % 3 != 1)",
    ],
)
def test_the_deepest_nest_is_read(tmp_path, level):
    names = [f"i{depth}" for depth in range(32)]
    loops = "".join(level.format(i=i, outer=outer) for outer, i in pairwise(["n", *names]))
    text = f"void f(int n, double *a, double *b) {{ {loops} a[{'+'.join(names)}] += b[i0]; }}"
    region = region_of(from_c(write(tmp_path, text), function="f"))
    (low,), (high,) = region.footprint.spans[0].corners
    assert (low.evaluate({"n": 3}), high.evaluate({"n": 3})) == (0, 64)


def test_a_long_run_of_steps_stays_a_subscript(tmp_path):
    steps = "a[k++] = b[i];" * 300
    loop = f"for (int i = 0; i < n; i++) {{ int k = 300 * i; {steps} }}"
    text = f"void f(int n, int *a, int *b) {{ {loop} }}"
    region = region_of(from_c(write(tmp_path, text), function="f"))
    assert region.program.statements[-1].target.indices[0].evaluate({"i": 1}) == 599
    assert region.footprint.spans[0].corners[1][0].evaluate({"n": 2}) == 599
