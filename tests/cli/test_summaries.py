"""`opt` and `bench` say which calls run what."""

import re

import pytest

SCALE = """void f(int n, int m, double *b, const double *a) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++)
      b[i * m + j] = 2 * a[i * m + j];
}
"""
STEPS = 'version("n * m < 2000")\nreverse("j")\nversion("m < 3")\nparallelize("i")\n'


@pytest.fixture(autouse=True)
def little_work(monkeypatch):
    monkeypatch.setattr("loopwright.testing.bench._WORK", 40_000)
    monkeypatch.setattr("loopwright.testing.bench._LESSER_WORK", (1000,))
    monkeypatch.setattr("loopwright.testing.bench._MOST_RUNS", 2)


def test_opt_lists_versions_and_guards_apart_from_its_output(run):
    result = run("opt k.c:f --schedule steps", k_c=SCALE, steps=STEPS)
    assert result.status == 0 and "note:" not in result.out
    assert [line.partition(": note: ")[2] for line in result.err.splitlines()] == [
        "the source's order runs if n * m < 2000",
        "the light version runs if m < 3",
        "the full version runs at all other sizes",
        "the source's loops run if b overlaps a",
    ]


def test_cores_decide_whether_there_are_threads(run):
    assert "omp parallel" in run("opt k.c:f --cores 8", k_c=SCALE).out
    assert "omp parallel" not in run("opt k.c:f --cores 1").out
    assert run("opt k.c:f --cores 0").status == run("bench k.c:f --cores 0").status == 2


def test_bench_sweeps_the_emitted_file_when_it_has_no_sizes(run):
    result = run("bench k.c:f --schedule steps --cores 2", k_c=SCALE, steps=STEPS)
    assert "runs      the full version\n  timed     the whole function" in result.out
    assert re.search(r"model +[\d.]+x on 16 cores.*it ignores memory", result.out, re.DOTALL)
    swept = re.findall(r"x with n = (\d+), m = (\d+): (.*)", result.out)
    assert {ran for *_, ran in swept} == {"the source's order"} and len(swept) == 3
    result = run("bench k.c:f --schedule steps --size n=5000,m=2")
    assert "runs      the light version" in result.out and "x with" not in result.out


def test_bench_tells_when_a_guard_fails(run):
    source = """void f(int n, double *a) {
      #pragma omp parallel for num_threads(2)
      for (int i = 0; i < n; i++) a[i] += 1;
      #pragma omp parallel for num_threads(3)
      for (int i = 0; i < n; i++) a[i] *= 2;
    }"""
    result = run("bench k.c:f --schedule steps --size n=50", k_c=source, steps="")
    assert "runs      the source's loops, since a guard failed" in result.out


def test_bench_names_the_guard_that_its_sizes_break(run):
    source = """void f(int n, int m, int ld, double *a) {
      for (int i = 0; i < n; i++)
        for (int j = 0; j < m; j++) a[i * ld + j] += 1;
    }"""
    result = run("bench k.c:f --schedule steps --size n=5,m=9,ld=4", k_c=source, steps="")
    assert result.status == 2 and re.search(r"the guard .*ld.* fails, so such a call", result.err)


def test_bench_times_the_region_of_a_function_that_does_not_get_there(run):
    source = SCALE.replace("{\n", "{\n  if (n != 77) return;\n#pragma scop\n", 1)
    source = source.replace("j];\n}", "j];\n#pragma endscop\n}")
    result = run("bench k.c --schedule steps --size n=20,m=20", k_c=source, steps="")
    assert "timed     the region alone" in result.out


def test_a_nest_that_gains_nothing_stays_between_two_blocks(run):
    own = "  for (i = 1; i < n; i++) x[i] = x[i - 1] * x[i] + a[i];\n"
    text = "void f(int n, double *a, double *x) {\n  int i;\n"
    text += f"  for (i = 0; i < n; i++) a[i] = x[i] / 3;\n{own}"
    text += "  for (i = 0; i < n; i++) a[i] /= x[n - 1];\n}\n"
    result = run("opt x.c:f --prove --helpers 777777", x_c=text)
    assert (result.status, result.err.count("proved: ")) == (0, 2)
    before, after = result.out.split(own)
    assert "lw777777_ok" in before and "lw777777_ok" in after and before.endswith("\n  }\n")


def test_notes_name_the_definition_and_not_its_prototype(run):
    head = "void f(int n, double *a)"
    text = f'#include "x.h"\n{head} {{\n  for (int i = 0; i < n; i++) a[i] /= 3;\n}}\n'
    result = run("opt x.c:f", x_c=text, x_h=f"{head};\n")
    assert result.err.startswith("x.c:2:6: note:") and "lw_ok" in result.out


@pytest.mark.slow
def test_a_long_chain_of_remainder_tests_is_left_unproven_at_once(run):
    arms = " else ".join(f"if ((i + j) % {d} == 1) a[i][j] += {d};" for d in (2, 3, 5, 7, 11, 13))
    loops = "for (int i = 0; i < n; i++) for (int j = 0; j < m; j++)"
    text = f"void f(int n, int m, double a[][m]) {{\n  {loops} {{ {arms} }}\n}}\n"
    for command in "opt x.c:f --prove", "prove x.c x.c":
        result = run(command, x_c=text)
        assert result.status == 3 and "divide by more than 4" in result.out + result.err
