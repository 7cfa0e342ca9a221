"""The user's OpenMP keeps its meaning, in new loops or by staying as it is."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.frontend.c.kernel import region_of
from tests.frontend.c.programs import PRELUDE, rewritten, run, same_results, traced, write

PROGRAM = """
#include <omp.h>
double a[12], b[12][12], g = 5, line[12] = {1, 2, 3};
struct { double x; int k; } pair = {3, 4};
int mine = 1, h[4], at[12] = {3, 1, 2};
#pragma omp threadprivate(mine)
static __thread int local = 1;
double scaled(double x) { return x * g; }
void f(int n) {
  double t = 100, *row = a;
  int i = 7, j = 8, k = 9, s = 6;
  [[
  %s
  ]]
  printf("%%a %%a %%a %%d %%d %%d %%d %%d %%d\\n", t, g, *row, i, j, k, s, mine, local);
}
int main(void) { FILL(a); f(12); SHOW(a); SHOW(b); SHOW(line); SHOW(h); SHOW(pair.x); }"""
FOR = "#pragma omp parallel for"
EACH = "for (i = 0; i < n; i++)"
BOTH = f"{EACH} for (j = 0; j < n; j++)"


@pytest.mark.parametrize(
    "region",
    [
        f"{FOR} private(t)\n{EACH} {{ t = a[i]; b[i][0] = t * t; }}\na[0] = t + i;",
        f"{FOR} collapse(2)\n{BOTH} b[i][j] = a[j];",
        f"{FOR} private(j), lastprivate(i, t)\n{BOTH} b[i][j] = t = a[j] + i;",
        f"{FOR} simd collapse(2) private(t)\n{BOTH} b[i][j] = t = a[j] + i;",
        f"{FOR} private(g, pair)\n{EACH} {{ pair.x = g = a[i]; b[0][i] = scaled(g + pair.x); }}",
        f"{FOR} private(line, row, j)\n{EACH} {{ row = b[i];\n"
        "for (j = 0; j < n; j++) line[j] = a[j] * i;\n"
        "for (j = 0; j < n; j++) row[j] = line[at[j]]; }",
        f"for (k = 0; k < 3; k++) {{ a[k] = t;\n#pragma omp simd private(t)\n"
        f"{EACH} b[k][i] = t = i; }}",
        f"{FOR} firstprivate(t, n, row, k)\n{EACH} {{ k = i + 1; row[i] = t * k; }}",
        f"{FOR} default(private) shared(a, n)\n{EACH} {{ t = a[i]; a[i] = t * t; }}",
        f"{FOR} linear(k : 2) num_threads(2)\nfor (i = 5; i > 0; i--) {{ a[k - 9] = i; k += 2; }}",
        f"{FOR} reduction(+ : s, h[:4]) reduction(max : t)\n"
        f"{EACH} {{ s -= i; h[at[i]]++; if (a[i] * 9 >= t) t = a[i] * 9; }}",
        f"{EACH} a[i] += mine + local;\n{FOR} if(n > 3) schedule(static, 2)\n{EACH} b[1][i] = i;",
    ],
    ids=range(12),
)
def test_new_loops_keep_what_the_clauses_mean(tmp_path, region):
    assert same_results(tmp_path, PROGRAM % region) == "new"


@pytest.mark.parametrize(
    ("region", "reason"),
    [
        (f"{FOR} firstprivate(t)\n{EACH} a[i] = t += 1;", "how the threads share"),
        (f"{FOR} firstprivate(line)\n{EACH} a[i] = line[1]++;", "how the threads share"),
        (f"{FOR} firstprivate(t) lastprivate(t)\n{EACH} if (i == 1) t = 3;", "how the threads"),
        (f"{FOR} reduction(+ : s)\n{EACH} a[i] = s += i;", "not a plain reduction"),
        (f"{FOR} reduction(max : s)\n{EACH} if (a[i] > 0) s = 1;", "not a plain reduction"),
        (f"{FOR} reduction(* : s)\n{EACH} s += 2;", "not a plain reduction"),
        (f"{FOR} linear(k)\n{EACH} a[i] = k;", "does not move"),
        (f"{FOR}\n{EACH} a[i] = ++mine;", "its own `mine`"),
        (f"{FOR}\n{EACH} a[i] = local;", "its own `local`"),
        (f"{FOR} num_threads(k++)\n{EACH} a[i] = 0;", "`num_threads` clause"),
        (f"{FOR} num_threads(k)\n{EACH} {{ a[i]++; if (i == 20) k = 2; }}", "number of threads"),
        (f"#pragma omp for nowait\n{EACH} a[i]++;", "`#pragma omp for`"),
        (f"{FOR}\n{EACH}\n#pragma omp atomic\nh[at[i]]++;", "`#pragma omp atomic`"),
        ("#pragma omp parallel\n{\n#pragma omp critical(x)\ns++;\n#pragma omp barrier\n}", "every"),
    ],
    ids=range(14),
)
def test_what_depends_on_the_team_stays_as_it_is(tmp_path, region, reason):
    path = write(tmp_path, PRELUDE + PROGRAM % region)
    assert reason in region_of(lw.from_c(path)).obstacle
    assert rewritten(path, "") == path.read_bytes()


@pytest.mark.parametrize(
    ("around", "is_left"),
    [
        ("simd", True),
        ("parallel for collapse(2)", True),
        ("parallel for firstprivate(g)", True),
        ("parallel for default(none) shared(b)", True),
        ("parallel for shared(g)", False),
    ],
)
def test_constructs_around_the_region_may_rule_out_new_loops(tmp_path, around, is_left):
    text = f"""double g, b[9][9]; double scaled(double x) {{ return x * g; }}
void f(void) {{
#pragma omp {around}
  for (int i = 0; i < 9; i++) {{
    [[
    for (int j = 0; j < 9; j++) b[i][j] = scaled(j);
    ]]
  }}
}}"""
    assert (region_of(lw.from_c(write(tmp_path, text))).obstacle is not None) == is_left


@pytest.mark.parametrize(("clause", "role"), [("private", "local"), ("shared", "argument")])
def test_scratch_storage_is_local_unless_the_team_around_the_region_shares_it(
    tmp_path, clause, role
):
    text = f"""void f(double *a) {{
  double t[2];
#pragma omp parallel {clause}(t)
  {{
    [[
    for (int i = 0; i < 9; i++) {{ t[0] = a[i]; a[i] = t[0] * t[0]; }}
    ]]
  }}
}}"""
    assert lw.from_c(write(tmp_path, text))._program.array["t"].role == role


def test_our_threads_use_the_callers_thread_local_variables(tmp_path):
    region = f"mine = 5; local = 7;\n{EACH} a[i] += mine * local;"
    assert same_results(tmp_path, PROGRAM % region, 'parallelize("i")') == "new"


def test_a_later_clause_reads_what_the_region_leaves(tmp_path):
    text = """
int main(void) {
  int count = 1, seen = 0;
  [[
  for (int i = 0; i < 2; i++) count = i + 1;
  ]]
#pragma omp parallel num_threads(count) reduction(+ : seen)
  seen++;
  SHOW(seen);
}"""
    assert same_results(tmp_path, text) == "new"


def test_new_loops_get_the_threads_that_the_clauses_ask_for(tmp_path):
    text = """
#include <omp.h>
double a[64];
void f(int n, int p, int q) {
  [[
#pragma omp parallel for if(n > 9) num_threads(p)
  for (int i = 0; i < n; i++) a[i] += 1;
#pragma omp parallel for if(parallel : n > 9) num_threads(q)
  for (int j = 0; j < n; j++) a[j] *= 3;
  ]]
}
int main(void) { f(9, 2, 2); f(64, 2, 2); f(64, 2, 4); printf("%d\\n", omp_get_max_threads()); }"""
    output = rewritten(write(tmp_path, PRELUDE + text), 'parallelize("i")')
    report = b'a[i] += !i && !printf("%d ", omp_get_num_threads()), a[i] +='
    done = run(traced(tmp_path, output.replace(b"a[i] +=", report, 1)))
    assert (done.output, done.paths) == ("1 2 3\n", ["new", "new", "old"])


def test_a_build_without_openmp_has_no_private_variables(tmp_path):
    source = write(tmp_path, PRELUDE + PROGRAM % f"{FOR} private(t)\n{EACH} t = a[i];")
    output = traced(tmp_path, rewritten(source, ""))
    assert run(output, "-fno-openmp").output == run(source, "-fno-openmp").output


def test_a_private_variable_keeps_its_name_in_scripts(tmp_path):
    text = f"""void f(int n, double *a, double *b) {{
  double t; int i;
{FOR} private(t)
  {EACH} {{ t = a[i]; a[i] = t * t; }}
  {EACH} {{ t = b[i]; b[i] = t * t; }}
}}"""
    with_clause = lw.from_c(write(tmp_path, text), function="f")
    without = lw.from_c(write(tmp_path, text.replace(f"{FOR} private(t)", "")), function="f")
    assert str(lw.Schedule(with_clause)) == str(lw.Schedule(without))


def test_a_compiled_kernel_does_what_a_team_of_one_would(tmp_path):
    text = f"""void f(int n, int *a, int *out) {{
  int i, t = 10, s = 100, k = 0, row[2] = {{1, 2}};
{FOR} firstprivate(t, row) reduction(+ : s) linear(k : 3)
  {EACH} {{ a[i] = (t += row[0]++) + s + k; s = 1; }}
  out[0] = t, out[1] = s, out[2] = row[0];
}}"""
    a, out = np.zeros((2, 3), np.int32)
    lw.Schedule(lw.from_c(write(tmp_path, text), function="f")).compile()(3, a, out)
    assert (a.tolist(), out.tolist()) == ([11, 17, 23], [10, 101, 1])
