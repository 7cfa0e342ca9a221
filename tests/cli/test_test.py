"""`loopwright test` on code that crashes, is undefined, hides its bugs or computes little."""

import re

import pytest

AXPY = "void f(int n, double *a, double *b) { for (int i = 0; i < n; i++) a[i] += 2 * b[i]; }"
ROWS = """void f(int n, int m, double a[n][m]) {
  for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) a[i][j] += 1;
}"""
QUOTIENT = "void f(int n, int s, float *a) { for (int i = 0; i < n / s; i++) a[i] = 1; }"
MAIN = """#include <stdio.h>
int a[5];
int main(void) {
#pragma scop
  for (int i = 0; i < 5; i++) a[i] = i;
#pragma endscop
  printf("%d\\n", a[4]);
}"""


def after(source, statement):
    """With a statement at the start of the function."""
    return source.replace("{", "{" + statement, 1)


def values(result):
    return int(re.search(r"([\d,]+) values?", result.out)[1].replace(",", ""))


def test_a_zero_divisor_is_skipped_and_counted(run):
    result = run("test k.c:f", k_c=QUOTIENT)
    assert result.status == 0 and values(result) > 1000
    assert re.search(r"skipped [1-9]\d* inputs? on which the original is undefined", result.out)
    assert run("test k.c:f --size s=0").status == 3
    assert run("bench k.c:f --size n=9,s=0").status == 2
    assert "n = 900, s = 3" in run("bench k.c:f --size n=900").out


@pytest.mark.slow
def test_a_zero_divisor_is_no_failure_for_the_fuzzer(run):
    assert run("fuzz k.c:f --schedule steps --toolchain cc", k_c=QUOTIENT, steps="").status == 0


@pytest.mark.parametrize("declaration", ["double t[N];", "double t[m];"])
def test_a_private_array_is_private_in_the_reference(run, declaration):
    width = declaration[-3]
    source = f"""#define N 8
void f(int n, int m, double a[n][{width}]) {{
  {declaration}
#pragma omp parallel for private(t)
  for (int i = 0; i < n; i++) {{
    for (int j = 0; j < {width}; j++) t[j] = a[i][j];
    for (int j = 0; j < {width}; j++) a[i][j] = t[{width} - 1 - j];
  }}
}}"""
    result = run("test k.c:f --schedule steps --size n=30", k_c=source, steps="")
    assert result.status == 0 and "skipped" not in result.out


def test_a_size_stays_within_its_type(run):
    result = run("test k.c:f", k_c=AXPY.replace("int n", "unsigned char n"))
    assert result.status == 0 and "up to n = 255," in result.out


def test_a_difference_where_the_original_overflows_is_no_mismatch(run):
    source = "void f(int n, int *a) { for (int i = 0; i < n; i++) a[i] = a[i] * 500000000 / 7; }"
    other = source.replace("500000000", "500000000L")
    result = run("test k.c:f --against o.c --size n=50", k_c=source, o_c=other)
    assert result.status == 0 and "skipped" in result.out


@pytest.mark.parametrize(
    ("source", "bug", "seen"),
    [
        (AXPY, "if (n > 700) n--;", "n = 701 "),
        (AXPY, "if (n == 3 << 10) n--;", "n = 3072 "),
        (AXPY, "n = (unsigned short)n;", "differs"),
        (ROWS, "if (n > 400 && m > 400) return;", "n = 401, m = 403 "),
        (ROWS, "if (n == 1 && m >> 15) return;", "n = 1, m = 70001 "),
        (AXPY, "if (n == 0) __builtin_trap();", "n = 0 and 1 thread, it crashes"),
        (AXPY, "if (n == 1) __builtin_exit(0);", "it exits"),
    ],
)
@pytest.mark.slow
def test_a_bug_that_few_sizes_show_is_found(run, source, bug, seen):
    result = run("test k.c:f --against o.c", k_c=source, o_c=after(source, bug))
    assert result.status == 1 and seen in result.err


@pytest.mark.slow
def test_a_size_that_is_given_is_the_only_one(run):
    line = "test k.c:f --against o.c --size n="
    result = run(f"{line}700", k_c=AXPY, o_c=after(AXPY, "if (n > 700) n--;"))
    assert (result.status, values(result)) == (0, 1400)
    assert run(f"{line}701").status == 1
    result = run(f"{line}1")
    assert result.status == 3 and "no loop ran more than once" in result.out
    assert run("test k.c:f --size q=1").status == 2


@pytest.mark.parametrize("bug", ["for (;;);", "raise(9);"])
def test_code_that_hangs_or_is_killed_gets_no_verdict(run, monkeypatch, bug):
    # Only the new code is given so little time.
    monkeypatch.setattr(
        "loopwright.testing.difftest._patience", lambda sizing, spent=None: 0.1 if spent else 0
    )
    other = "int raise(int);" + after(AXPY, bug)
    result = run("test k.c:f --against o.c", k_c=AXPY, o_c=other)
    assert result.status == 3 and "inconclusive: the new code" in result.out


def test_a_file_that_crashes_as_it_is_loaded_is_a_mismatch(run):
    other = "__attribute__((constructor)) static void g(void) { __builtin_trap(); }" + AXPY
    assert run("test k.c:f --against o.c", k_c=AXPY, o_c=other).status == 1


@pytest.mark.slow
def test_a_result_that_never_varies_is_one_value(run):
    source = """int f(int *a) {
  int found = 0;
#pragma scop
  for (int i = 0; i < 50; i++) found += a[i] LIMIT;
#pragma endscop
  return found;
}"""
    result = run("test k.c --against k.c -DLIMIT=>999", k_c=source)
    assert (result.status, values(result)) == (3, 1)
    result = run("test k.c --against k.c -DLIMIT=>5")
    assert result.status == 0 and values(result) >= 16


def test_programs_that_print_one_number_or_crash_alike_prove_nothing(run):
    result = run("test k.c --against k.c", k_c=MAIN)
    assert result.status == 3 and "1 line (1 number)" in result.out
    dying = MAIN.replace("a[4]);", 'a[4]); puts("5"); fflush(0); __builtin_trap();')
    assert run("test o.c --against o.c", o_c=dying).status == 3
    assert run("test k.c --against o.c").status == 1
