"""`opt --header`: files share their helpers."""

import subprocess
from pathlib import Path

import pytest

from loopwright.ir.compiler import compiler_command

DIVIDE = """void {name}(int n, double *a, double *x) {{
  for (int i = 0; i < n; i++) a[i] = x[i] / 3;
}}
"""
MAIN = """#include <stdio.h>
void f(int, double *, double *), g(int, double *, double *);
double a[99999], x[99999];
int main(void) {
  x[99998] = 18;
  f(99999, a, x), g(99999, x, a);
  printf("%g", x[99998]);
}
"""
F, G = DIVIDE.format(name="f"), DIVIDE.format(name="g")
STEPS = 'parallelize("i")\n'


def _printed(*files):
    Path("main.c").write_text(MAIN)
    strict = "-Wall", "-Wextra", "-Wshadow", "-Werror"
    subprocess.run([*compiler_command(), *strict, "-fopenmp", "main.c", *files, "-lm"], check=True)
    return subprocess.run("./a.out", capture_output=True, text=True, check=True).stdout


def test_files_in_two_folders_share_one(run):
    Path("out").mkdir()
    first = run("opt f.c:f --schedule s -o out/f.c --header lw.h --prove", f_c=F, s=STEPS)
    written = Path("lw.h").stat().st_mtime_ns
    second = run("opt g.c:g --schedule s -o g.c --header lw.h", g_c=G)
    assert (first.status, second.status) == (0, 0) and "proved: " in first.err
    assert '#include "../lw.h"' in (text := Path("out/f.c").read_text()) and "typedef" not in text
    assert Path("lw.h").stat().st_mtime_ns == written
    assert _printed("out/f.c", "g.c") == "2"


@pytest.mark.parametrize(("first", "other"), [("--header lw.h", ""), ("", "--header lw.h")])
def test_the_blocks_of_a_file_have_their_helpers_in_one_place(run, first, other):
    assert not run(f"opt x.c:f --schedule s -o x.c {first}", x_c=F + G, s=STEPS).status
    before = Path("x.c").read_text()
    refused = run(f"opt x.c:g --schedule s -o x.c {other}")
    assert refused.status == 2 and "x.c: its other blocks" in refused.err
    assert Path("x.c").read_text() == before
    assert not run(f"opt x.c:g --schedule s -o x.c --prove {first}").status
    assert _printed("x.c") == "2"


def test_a_file_may_take_its_helpers_back(run):
    alone = run("opt x.c:f --schedule s", x_c=F, s=STEPS).out
    run("opt x.c:f --schedule s -o x.c --header lw.h")
    assert run("opt x.c:f --schedule s").out == alone != Path("x.c").read_text()


@pytest.mark.parametrize("header", ["own.h", "x.c", "y.c", 'a"b.h', "."])
def test_no_other_file_is_replaced(run, header):
    result = run(f"opt x.c:f --schedule s -o y.c --header {header}", x_c=F, s=STEPS, own_h="int n;")
    assert result.status == 2 and not Path("y.c").exists()
    assert (Path("own.h").read_text(), Path("x.c").read_text()) == ("int n;", F)


def test_a_file_with_no_new_loops_needs_none(run, monkeypatch):
    monkeypatch.delenv("LOOPWRIGHT_VERSIONS")
    text = "void f(double *a) {\n  for (int i = 0; i < 2; i++) a[i] += 1;\n}\n"
    assert run("opt x.c:f --header lw.h", x_c=text).out == text and not Path("lw.h").exists()
