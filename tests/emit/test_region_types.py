"""A rebuild that changes the type of a region's own variable must not compile."""

import subprocess

import pytest

from tests.frontend.c.programs import rewritten

SOURCE = """
#ifndef REAL
#define REAL double
#endif
typedef REAL pair[2];
typedef struct { REAL x; } boxed;
struct point { REAL x; };

void halve(int n, double *restrict a)
{
#pragma scop
    for (int i = 0; i < n; i++) {
        DECLARATION;
        CELL = a[i] / 3;
        a[i] = CELL;
    }
#pragma endscop
}
"""


@pytest.mark.parametrize(
    ("declaration", "cell"),
    [("pair t[3]", "t[2][1]"), ("boxed t", "t.x"), ("struct point t[2]", "t[1].x")],
)
def test_an_outer_type_is_asserted(declaration, cell, tmp_path):
    source, output = tmp_path / "in.c", tmp_path / "out.c"
    source.write_text(SOURCE.replace("DECLARATION", declaration).replace("CELL", cell))
    output.write_bytes(rewritten(source, ""))

    def build(*flags):
        command = ["gcc", "-fopenmp", "-fsyntax-only", *flags, output]
        return subprocess.run(command, capture_output=True, text=True).stderr

    assert build() == ""
    assert "run loopwright again" in build("-DREAL=float")


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_restrict_is_asserted_without_the_pointers_address(compiler, tmp_path):
    """gcc would keep the pointer in memory. `register` makes an error of that."""
    source, output = tmp_path / "in.c", tmp_path / "out.c"
    source.write_text("""
void f(int n, register double *restrict a, register const double *restrict b) {
#pragma scop
  for (int i = 0; i < n; i++) a[i] += b[i];
#pragma endscop
}""")
    output.write_bytes(rewritten(source, 'parallelize("i")'))
    command = [compiler, "-fopenmp", "-fsyntax-only", output]
    assert subprocess.run(command, capture_output=True, text=True).stderr == ""
    output.write_text(output.read_text().replace("*restrict a", "*a"))
    changed = subprocess.run(command, capture_output=True, text=True)
    assert "run loopwright again" in changed.stderr
