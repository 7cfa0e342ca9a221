"""Regions that nobody has marked."""

import pytest

import loopwright as lw
from loopwright.frontend.c.declarations import Scanner
from loopwright.frontend.c.parts import Finder
from loopwright.frontend.c.preprocess import preprocess
from loopwright.ir.compiler import compiler_command
from tests.frontend.c.programs import write


def found(folder, text, *flags):
    unit = preprocess(str(write(folder, text)), (), (), [*compiler_command(), *flags])
    scanner = Scanner(unit.tokens)
    finder = Finder(unit, scanner, is_asked=False)
    return {each.name: finder.search(each) for each in scanner.functions}


def lines(function):
    """The first ones of its regions, and those of what was left."""
    places = [each.program.place for each in function.parts], [each.place for each in function.left]
    return tuple([place.line for place in each] for each in places)


def test_any_blocker_cuts_a_function_into_parts(tmp_path):
    text = """int none(int x) { return x; }
void f(int n, double *a, volatile int *v) {
  for (int t = 0; t < n; t++) {
    for (int i = 0; i < n; i++) a[i] += 1;
    *v = t;
    for (int i = 0; i < n; i++) a[i] *= 2;
  }
}
void g(char *to, const char *from) { while (*from) *to++ = *from++; }"""
    parts = found(tmp_path, text)
    assert lines(parts["none"]) == ([], [])
    assert lines(parts["f"]) == ([4, 6], [5])
    assert lines(parts["g"]) == ([], [9])


def test_directives_count_only_if_the_flags_wake_them(tmp_path):
    (tmp_path / "forced.h").write_text("extern double a[99];\n#define N 99\n")
    text = """void f(void) {
#pragma omp parallel for num_threads(2)
  for (int i = 0; i < N; i++) a[i] = 1;
}"""
    forced = "-include", str(tmp_path / "forced.h")
    for flags, teams in ([], 0), (["-fopenmp"], 1), (["-fopenmp", "-fno-openmp"], 0):
        (region,) = found(tmp_path, text, *forced, *flags)["f"].parts
        assert len(region.teams) == teams


def test_a_missing_private_is_told_beside_its_region(tmp_path):
    text = """void f(int n, double a[][9]) {
  int j;
#pragma omp parallel for
  for (int i = 0; i < n; i++) for (j = 0; j < 9; j++) a[i][j] = 1;
}"""
    unit = preprocess(str(write(tmp_path, text)), (), (), [*compiler_command(), "-fopenmp"])
    finder = Finder(unit, scanner := Scanner(unit.tokens), is_asked=False)
    assert len(finder.search(scanner.functions[0]).parts) == 1
    assert "writes j at i = 1" in finder.races[0].reason


def test_a_refusal_lists_every_blocker(tmp_path):
    text = """int next(void);
void f(int n, double *a, volatile int *v) {
  [[
  static int calls;
  for (int i = 0; i < *v; i++) {
    calls++;
    if (next())
      a[i] = (long double)n;
    else
      __asm__ volatile("");
  }
  ]]
  [[
  do { again: n--;
    goto again; } while (*v);
  ]]
}"""
    with pytest.raises(lw.SourceError) as caught:
        lw.from_c(write(tmp_path, text))
    assert [each.place.line for each in caught.value.blockers] == [4, 5, 7, 8, 10, 15, 15]


def test_a_size_may_come_from_a_helper_that_moves_a_pointer(tmp_path):
    text = """static int second(int *p) { p++; return *p; }
void f(int *sizes, double *a) {
  int n = second(sizes);
  for (int i = 0; i < n; i++) a[i] = 1;
}"""
    assert lines(found(tmp_path, text)["f"]) == ([4], [])
