"""Finding regions among any other code, and refusing what is not supported, with its place."""

import pytest

import loopwright as lw
from loopwright.frontend.c.kernel import read_kernels
from tests.frontend.c.programs import same_results, write

HEAD = """struct bits { int low : 3; }; union both { int i; float f; };
extern double elsewhere(double), (*hook)(double); extern double expect(double, double);
static int again(int n) { return n ? again(n - 1) : 0; }
int drawn; int next(void) { return ++drawn; } double take(double *p) { return p[0]--; }
void f(int n, double *a, double *b, volatile int *port, long double *wide, int *ends,
       struct bits *s, union both *u) {
#pragma scop
  for (int i = 0; i < n; i++) {
"""
REFUSED = [
    ("back: if (a[i] > 1) goto back;", "goto", "leads backwards or into a block"),
    ("goto in; if (n) { in: a[i] = 0; }", "goto", "leads backwards or into a block"),
    ("switch (n) { case 0: if (i) { case 1:; } }", "case 1", "not directly inside a `switch`"),
    ("for (;;) a[i] = 0;", "for", "never ends"),
    ("a[i] = a == b;", "a ==", "different arrays"),
    ("a[i] = 1 + elsewhere(a[i]);", "elsewhere", "`elsewhere` may have side effects"),
    ("a[i] = expect(a[i], 1);", "expect", "`expect` may have side effects"),
    ("a[i] = hook(a[i]);", "hook", "pointer `hook`"),
    ("a[i] = port[0];", "port", "`volatile`"),
    ("wide[i] = 0;", "wide", "`long double`"),
    ("a[i] = u[i].f;", "u[i]", "a union"),
    ("a[i] = ((int *)b)[i];", "b)", "another type"),
    ("a[i] = b ? 1 : 2;", "b ?", "testing the pointer `b`"),
    ("static int calls; calls++;", "calls", "`static`"),
    ("a[i] = missing;", "missing", "not declared"),
    ("a[i] = = 2;", "= 2", "syntax error"),
    ('__asm__("nop");', "__asm__", "assembly"),
    ("double t[4][4]; ((double (*)[2])t)[i][0] = 0;", "t)", "rows of another length"),
    ("a[i] = pow(next(), next());", "next", "changes `drawn` and another uses it"),
    ("a[i] = -next() + next();", "next", "changes `drawn` and another uses it"),
    ("a[i] = -(next() - next());", "next", "changes `drawn` and another uses it"),
    ("memset(a, 0, n);", "memset", "a size such as"),
    ("memset(ends, 1, n * sizeof *ends);", "memset", "the value 0"),
    ("memcpy(a, ends, n * sizeof *a);", "memcpy", "two types"),
    ("a[drawn] = next();", "a[", "order that C leaves open"),
    ("a[i] = pow(drawn, next());", "drawn", "order that C leaves open"),
    ("a[i] = b[0] * take(b);", "b[0]", "changes `b`"),
]


@pytest.mark.parametrize(("line", "culprit", "message"), REFUSED)
def test_a_construct_is_refused_by_name_and_place(tmp_path, line, culprit, message):
    path = write(tmp_path, f"{HEAD}    {line}\n  }}\n#pragma endscop\n}}\n")
    with pytest.raises(lw.SourceError, match=message) as caught:
        lw.from_c(path)
    assert str(caught.value.place) == f"{path}:9:{line.index(culprit) + 5}"


LOOP = "for (int i = 0; i < n; i++) a[i] = 0;"


@pytest.mark.parametrize(
    ("body", "line", "message"),
    [
        (LOOP, 1, "no region"),
        (f"[[\n{LOOP}", 3, "has no `#pragma endscop`"),
        (f"{LOOP}\n]]", 4, "has no `#pragma scop`"),
        (f"[[\n[[\n{LOOP}\n]]", 4, "inside another"),
        (f"if (n)\n[[\n{LOOP} n++;\n]]", 4, "whole statements"),
        (f"{{\n[[\n{LOOP} }}\n]]", 4, "whole statements"),
        (f"[[\nif (n) {LOOP}\n]]\nelse n++;", 3, "whole statements"),
        (f"[[\n{LOOP}\n#if 1\n]]\n#endif", 3, "ends outside"),
        (f"#pragma omp parallel for\n[[\n{LOOP}\n]]", 4, "would apply"),
        (f"[[\nint t[4];\n{LOOP}\n]]\nt[0] = 1;", 3, "`t` is used after"),
        (f"[[\n#pragma omp task\n{LOOP}\n]]", 4, "`#pragma omp task`"),
        (f"[[\n#pragma omp simd\n]]\n{LOOP}", 4, "outside the region"),
        ('#include "absent.h"', 3, "-I"),
        (f"[[\na[0] = {'(' * 300}1{')' * 300};\n]]", 4, "limit of 200"),
        (f"[[\na[0] = {'n + ' * 5000}1;\n]]", 3, "too long"),
        (f"[[\n{'for (int i = 0; i < n; i++) ' * 40} a[0]++;\n]]", 4, "limit of 32"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_malformed_region_is_refused_with_its_line(tmp_path, body, line, message):
    path = write(tmp_path, f"void f(int n, int *a)\n{{\n{body}\n}}\n")
    with pytest.raises(lw.SourceError, match=message) as caught:
        lw.from_c(path)
    assert caught.value.place.line == line


def test_files_that_cannot_be_read(tmp_path):
    with pytest.raises(lw.SourceError, match="cannot read"):
        lw.from_c(tmp_path / "absent.c")
    (tmp_path / "wide.c").write_text("int x;", encoding="utf-16")
    with pytest.raises(lw.SourceError, match="save it as UTF-8"):
        lw.from_c(tmp_path / "wide.c")


def test_regions_are_picked_by_function(tmp_path):
    marked = f"(int n, int *a) {{\n[[\n{LOOP}\n]]\n}}\n"
    path = write(tmp_path, f"void one{marked}void two{marked}void plain(int n, int *a) {{{LOOP}}}")
    assert [each._program.name for each in read_kernels(path)] == ["one", "two"]
    assert lw.from_c(path, function="two")._program.place.line == 7
    assert lw.from_c(path, function="plain")._program.parameters == ("n", "a")
    with pytest.raises(lw.SourceError, match="several regions"):
        lw.from_c(path)
    with pytest.raises(lw.SourceError, match="did you mean `plain`"):
        lw.from_c(path, function="plane")


def test_headers_and_definitions_are_passed_to_the_preprocessor(tmp_path):
    (tmp_path / "my headers").mkdir()
    write(tmp_path, "typedef ELEMENT real;", "my headers/real.h")
    write(tmp_path, "#define LENGTH 4", "near.h")
    text = '#include <real.h>\n#include "near.h"\nvoid f(real *a) { a[LENGTH] = 1; }'
    options = {"include": [tmp_path / "my headers"], "define": ["ELEMENT=short"]}
    assert (
        lw.from_c(write(tmp_path, text), function="f", **options)._program.array["a"].dtype
        == lw.i16
    )


def test_a_function_with_no_pragma_keeps_what_is_around_its_loops(tmp_path):
    text = """
#define VERBOSE 0
static double mean(int n, const double *a) {
  if (n <= 0) { puts("empty"); return 0; }
  double sum = 0;
#pragma GCC unroll 2
  for (int i = 0; i < n; i++) { sum += a[i]; if (VERBOSE) printf("%d", i); }
  printf("%a\\n", sum);
  return sum / n;
}
double x[9];
int main(void) { FILL(x); printf("%a\\n", mean(9, x)); printf("%a\\n", mean(0, x)); }"""
    assert same_results(tmp_path, text, function="mean") == "new"


def test_extensions_and_odd_declarations_around_a_region_do_no_harm(tmp_path):
    text = """
#include <complex.h>
#include <stdatomic.h>
typedef float lanes __attribute__((vector_size(16)));
typedef int count; typedef double real, (*table)[4];
struct odd { lanes v; _Atomic int on; double _Complex z; int (*call)(int); real data[4]; int : 2; };
static __thread double scale __attribute__((aligned(16))) = 3;
struct pair { double x, y; };
static struct pair turned(struct pair p) { struct pair q = {.y = p.x, .x = -p.y}; return q; }
struct pair pairs[4] = {{1, 2}, {3, 4}};
int old(n, a) int n; real *a; { return n + (int)*a; }
static void (*pick(int n))(void) { return n ? abort : 0; }
void f(struct odd *s, table rows, long n) {
  __label__ done;
  __typeof__(n) count = ({ long t = n; t; });
  __asm__ volatile("" : "+r"(n));
  { float n = 2; (void)n; }
  switch (n) {
  case 1 ... 9:
#pragma GCC unroll 2
    for (register int real = 0; real < 2; real++) {
      if (n < 0) goto done;
      else {
        [[
        for (int i = 0; i < count; i++) rows[real][i] = s->data[i] += scale * n / 3;
        for (int i = 0; i < 3; i++) pairs[i + 1] = turned(pairs[i]);
        ]]
      }
    }
  }
done:;
}
int main(void) {
  static struct odd s; double rows[2][4];
  f(&s, rows, 4); SHOW(rows); SHOW(pairs);
  return !!pick(0);
}"""
    assert same_results(tmp_path, text) == "new new"
