"""`parallel` blocks and work-sharing: read whole where the team makes no difference, and else kept
as text round the regions in them."""

import re

import pytest

import loopwright as lw
from loopwright.frontend.c.kernel import read_file, region_of
from tests.frontend.c.programs import PRELUDE, rewritten, run, same_results, write

PROGRAM = """
#include <omp.h>
double a[12], c[12], b[12][12], d[12][12];
int count, mine = 1, at[12] = {3, 1, 2};
#pragma omp threadprivate(mine)
static void doubled(int n) {
  int i, j;
#pragma omp for
  for (i = 0; i < n; i++) for (j = 0; j < n; j++) b[i][j] = 2 * a[j] + i;
}
void f(int n) {
  double t = 100, line[12], *now = a, *then = c;
  int i = 7, j = 8, k = 9, s = 6, h[4] = {0};
  [[
%s
  ]]
  printf("%%a %%a %%d %%d %%d %%d %%d %%d\\n", t, *now, i, j, k, s, h[1], count);
}
int main(void) { FILL(a); f(12); SHOW(a); SHOW(b); SHOW(c); SHOW(d); }"""
EACH = "for (i = 0; i < n; i++)"
ROW = "for (j = 0; j < n; j++)"


def spelled(region):
    """`@for nowait@` is a directive."""
    return re.sub(r"@(.*?)@", r"\n#pragma omp \1\n", region)


def path_of(folder, region):
    return write(folder, PRELUDE + PROGRAM % spelled(region))


WHOLE = {
    "scratch-row": f"@parallel private(j, line)@ {{ @for@ {EACH} {{ {ROW} line[j] = a[j] * i;"
    f" {ROW} b[i][j] = line[n - 1 - j]; }} @for@ {EACH} {{ line[0] = a[i]; c[i] = line[0]; }} }}",
    "same-in-every-thread": f"@parallel firstprivate(t) private(k)@ {{ double w[2] = {{1, t}};"
    f" for (k = 0; k < 3; k++) {{ t += k; @for@ {EACH} a[i] += t * w[1]; }} }}",
    "once": f"@parallel@ {{ @single@ s = 1; @master@ count++; @barrier@ @for nowait@ {EACH}"
    " c[i] = s + count; }",
    "copyprivate": f"@parallel private(t)@ {{ @single copyprivate(t)@ t = a[2]; @for@ {EACH}"
    " c[i] = t; }",
    "results": f"@parallel reduction(+ : s)@ {{ @for lastprivate(t, i) reduction(max : k)@ {EACH}"
    " { t = a[i]; s += i; if (i > k) k = i; } }",
    "sections": f"@parallel sections private(i)@ {{ {EACH} c[i] = i; @section@ {{ s++; }} }}",
    "locks": f"@parallel for@ {EACH} {{ @atomic@ h[at[i]]++; @critical(x)@ s += i; }}",
    "ordered": f"@parallel for ordered@ {EACH} {{ @ordered@ t = t / 2 + a[i]; }}",
    "helper": "@parallel@ doubled(n);",
    "swap": "@parallel private(k)@ for (k = 0; k < 3; k++) { @for@ for (i = 1; i < n; i++)"
    " then[i] = now[i - 1] + 1; @single@ { double *held = now; now = then; then = held; } }",
    "same-thread": f"@parallel@ {{ @for schedule(static) nowait@ {EACH} c[i] = i;"
    " @for schedule(static)@ for (i = 1; i <= n; i++) a[i - 1] = c[i - 1]; }",
    "same-chunk": f"@parallel for schedule(static, 4)@ {EACH} c[i / 4] += a[i];",
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_block_that_no_team_changes_is_one_region(tmp_path, name):
    assert region_of(lw.from_c(path_of(tmp_path, WHOLE[name]))).obstacle is None
    assert same_results(tmp_path, PROGRAM % spelled(WHOLE[name])) == "new"


@pytest.mark.parametrize(
    ("region", "reason"),
    [
        ("@parallel@ { @critical@ s++; }", "every thread writes `s`"),
        ("@parallel reduction(+ : s)@ s++;", "every thread writes `s`"),
        ("@parallel@ { @critical@ now++; }", "every thread writes `now"),
        (f"@parallel firstprivate(t)@ {{ @for@ {EACH} c[i] = t++; }}", "`t` depends on how"),
        (f"@parallel firstprivate(t)@ {{ @single@ t = 1; @for@ {EACH} c[i] = t; }}", "`t` depends"),
        (f"@parallel@ {{ int m = 0; @master@ m = 1; @for@ {EACH} c[i] = m; }}", "`m` depends"),
        (f"@parallel@ {{ int m[1] = {{0}}; @for@ {EACH} c[i] = m[0]++; }}", "`m` depends"),
        (
            f"@parallel@ {{ int m[1] = {{0}}; @for@ {EACH} m[0] = i; @single@ s = m[0]; }}",
            "`m` dep",
        ),
        (f"@parallel@ {{ double *p = a; @for@ {EACH} c[i] = *p++; }}", "depends on how"),
        ("@parallel sections firstprivate(t)@ { t = 1; @section@ c[0] = t; }", "`t` depends"),
        (f"@parallel for private(k)@ {EACH} {{ @atomic capture@ k = s++; c[k] = i; }}", "tells"),
        (f"@parallel for@ {EACH} {{ @atomic@ count++; }}", "may guard `count`"),
        (f"@parallel for@ {EACH} {{ @critical@ s += count; }}", "may guard `count`"),
        (f"@parallel copyin(mine)@ {{ @for@ {EACH} c[i] = 1; }}", "`copyin`"),
        (f"@parallel@ {{ @for@ {EACH} c[i] = mine; }}", "its own `mine`"),
        (f"@parallel@ {{ @flush@ @for@ {EACH} c[i] = 1; }}", "flush"),
        ("@single@ s = 1;", "from outside"),
        ("doubled(n);", "from outside"),
    ],
    ids=range(18),
)
def test_what_a_team_could_change_is_told(tmp_path, region, reason):
    assert reason in region_of(lw.from_c(path_of(tmp_path, region))).obstacle


@pytest.mark.parametrize(
    ("region", "witness"),
    [
        (
            "@parallel for@ for (i = 1; i < n; i++) a[i] = a[i - 1];",
            "with n = 3: line 25 reads a[1] at i = 2, and line 25 writes a[1] at i = 1",
        ),
        (f"@parallel for@ {EACH} {{ c[i] = t;\nt = a[i]; }}", "line 26 writes t at i = 1"),
        (f"@parallel for@ {EACH} {ROW} c[j] += b[i][j];", "c[0] at i = 1, j = 0"),
        (f"@parallel for@ {EACH} s += i;", "s at i = 1"),
        (f"@parallel for schedule(static, 4)@ {EACH} c[i / 8] = 1;", "c[0] at i = 4"),
        ("@parallel@ count++;", "writes count in every thread"),
        (f"@parallel@ {{ @master@ s = 1; @for@ {EACH} c[i] = s; }}", "s in `#pragma omp master`"),
        (
            f"@parallel@ {{ @for nowait@ {EACH} c[i] = 1; @for@ {EACH} a[i] = c[n - 1 - i]; }}",
            "with n = 2: line 27 writes c[0] at i = 0, and line 29 reads c[0] at i = 1",
        ),
        (f"@for@ {EACH} {ROW} c[j] += b[i][j];", "c[0] at i = 1, j = 0"),
    ],
    ids=range(9),
)
def test_a_race_is_shown_and_left_as_written(tmp_path, region, witness):
    path = path_of(tmp_path, region)
    obstacle = region_of(lw.from_c(path)).obstacle
    assert "threads race" in obstacle and witness in obstacle
    if "nowait" not in region:
        assert rewritten(path, "") == path.read_bytes()


@pytest.mark.parametrize(
    ("loop", "witness"),
    [
        ("int q; @parallel for@ %s for (q = 0; q < n; q++) b[i][q] = i + q;", "writes q at i = 0"),
        ("double u; @parallel for@ %s { u = a[i];\nc[i] = u * u; }", "writes u at i = 0"),
    ],
    ids=("an iterator", "a temporary"),
)
def test_a_missing_private_is_shown_and_optimised(tmp_path, loop, witness):
    path = path_of(tmp_path, loop % EACH)
    region = region_of(kernel := lw.from_c(path))
    assert region.obstacle is None and witness in region.race
    assert "parallelize" in str(lw.optimize(kernel, target=lw.Target(cores=2)).log)
    assert rewritten(path, "") != path.read_bytes()


@pytest.mark.parametrize(
    "loop", [f"{ROW} c[j] += b[i][j];", "for (count = 0; count < n; count++) b[i][count] = 1;"]
)
def test_a_race_is_found_in_a_loop_among_unknown_calls(tmp_path, loop):
    found = read_file(path_of(tmp_path, f'puts(""); @for@ {EACH} {loop}'))
    assert not found.kernels and "threads race" in found.left[-1].message


@pytest.mark.parametrize(
    "code",
    [
        f"@for@ {EACH} p[0] += i;",
        f"@parallel for@ {EACH} {{ while (!p[i]) {{ @flush@ }} p[i + 1] = 1; }}",
    ],
    ids=("each thread may have its own", "a pipeline"),
)
def test_no_race_is_claimed_that_is_not_certain(tmp_path, code):
    text = f"void f(int n, double *p) {{ int i; {spelled(code)} }}"
    assert "race" not in region_of(lw.from_c(write(tmp_path, text), function="f")).obstacle


# Each prints what only the very same team, with the same shares, could.
KEPT = {
    "threads-own-numbers": f"@parallel private(j)@ {{ int me = omp_get_thread_num();"
    f" @for nowait@ {EACH} {ROW} b[i][j] = me + a[j]; @single@ {EACH} c[i] = i; }}",
    "partial-sums": f"@parallel private(j)@ {{ int part = 0; @for@ for (i = n - 1; i >= 0; i -= 2)"
    f" {ROW} b[i][j] = ++part; @critical@ {ROW} c[j] += part; }}",
    "clauses": f"@parallel@ {{ @for private(j) firstprivate(k) lastprivate(i, t) reduction(+ : s)@"
    f" {EACH} {{ if (i == 1) continue; {ROW} t = b[i][j] = k++; s += k; }} }}",
    "fewer-iterations-than-threads": f"@parallel private(j)@ {{ mine += omp_get_thread_num();"
    f" @for@ for (unsigned u = 0; u < 2; ++u) {ROW} b[u][j] = mine++; }}",
    "chunks": f"@parallel private(j)@ {{ int me = omp_get_thread_num();"
    f" @for schedule(static, 2)@ {EACH} {ROW} b[i][j] = me; }}",
    "tasks": f"@parallel@ @single@ {{ @task private(i)@ {EACH} c[i] = i; @taskwait@"
    f" {EACH} a[i] += c[i]; }}",
    "default-none": "@parallel default(none) shared(a, b, n, stderr) private(j)@ { int me ="
    f" omp_get_thread_num(); @for@ {EACH} {ROW} b[i][j] = me + a[j]; }}",
    "not-proved-parallel": f"@parallel for private(j)@ for (i = 0; i < 3; i++) {ROW}"
    " b[at[i]][j] += a[j];",
    "collapse": f"@parallel for collapse(2) private(k)@ {EACH} {ROW} {{"
    " for (k = 0; k < n; k++) b[i][j] += a[k]; d[i][j] = omp_get_thread_num(); }",
}


@pytest.mark.parametrize("name", KEPT)
def test_directives_that_stay_have_regions_under_them(tmp_path, name):
    paths = same_results(tmp_path, PROGRAM % spelled(KEPT[name])).split()
    assert set(paths) == {"new"}
    assert all(region_of(each).is_in_team for each in read_file(tmp_path / "input.c").kernels)


PRODUCT = """
#define N 60
double x[N][N], y[N][N], z[N][N];
void product(int n) {
  int i, j, k;
  #pragma omp for
  for (i = 0; i < n; i++)
    for (j = 0; j < n; j++)
      for (k = 0; k < n; k++)
        z[i][j] += x[i][k] * y[k][j];
}
int main(void) {
  for (int i = 0; i < N; i++) { FILL(x[i]); FILL(y[i]); }
  #pragma omp parallel
  product(N);
  product(N - 1);
  SHOW(z);
}"""


def test_a_share_is_tiled_as_a_whole_with_a_team_or_without(tmp_path):
    source = write(tmp_path, PRELUDE + PRODUCT)
    (kernel,) = read_file(source, "product").kernels
    log = str(lw.optimize(kernel).log)
    assert '"i"' in log and "parallelize" not in log
    output = tmp_path / "output.c"
    output.write_bytes(rewritten(source, function="product"))
    expected = run(source).output
    assert run(output).output == run(output, "-fno-openmp").output == expected
    assert rewritten(output, function="product") == output.read_bytes()


def test_a_function_that_only_teams_call_starts_no_threads(tmp_path):
    text = """void row(int n, double *a) { for (int j = 0; j < n; j++) a[j] = j; }
void both(int n, double *a) { for (int j = 0; j < n; j++) a[j] = j; }
void f(int n, double *a) {
  both(n, a);
#pragma omp parallel for
  for (int i = 0; i < n; i++) { row(n, a + i * n); both(n, a + i * n); }
}"""
    path = write(tmp_path, text)
    logs = (str(lw.optimize(lw.from_c(path, function=name)).log) for name in ("row", "both"))
    assert ["parallelize" in each for each in logs] == [False, True]


@pytest.mark.parametrize(
    ("body", "stays"),
    [
        ("a[at[i]] += b[i];", True),
        ("for (int j = 0; j < n; j++) a[at[i] + j] += b[j];", True),
        ("for (int j = 0; j < 5; j++) a[5 * i + j] = a[5 * i + j / 2] + b[j];", True),
        ("for (int j = 0; j < n; j++) s += b[i] * b[j];", False),
    ],
)
def test_the_users_threads_stay_where_ours_do_no_better(tmp_path, monkeypatch, body, stays):
    monkeypatch.setenv("LOOPWRIGHT_VERSIONS", "on")
    text = f"""double f(int n, double *restrict a, double *restrict b, int *restrict at) {{
  double s = 0;
#pragma omp parallel for reduction(+ : s)
  for (int i = 0; i < n; i++) {body}
  return s;
}}"""
    log = str(lw.optimize(lw.from_c(write(tmp_path, text), function="f")).log)
    assert log.startswith('version("True")') == stays
    assert stays or "parallelize" in log
