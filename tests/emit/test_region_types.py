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
