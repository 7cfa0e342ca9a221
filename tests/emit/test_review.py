"""The output is C that a maintainer would merge."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from loopwright.emit.layout import wrapped
from loopwright.frontend.c.tokens import TOKEN
from loopwright.ir.region import HELPERS
from tests.frontend.c.programs import PRELUDE, rewritten, run, write

GEMM = Path(__file__).parents[2] / "examples" / "gemm.c"
TWO = """
#pragma GCC diagnostic error "-Wunused-function"
int it;
double sum(int n, const double *a) {
  double s = 0;
  for (int i = 0; i < n; i++) s += a[i];
  return s;
}
void scale(int n, double *to, const double *from) {
  int i;
  for (i = 0; i < n; i++) to[i] = from[i] / 3;
}
double x[40], y[40];
int main(void) { FILL(x); scale(40, y, x); printf("%a\\n", sum(40, y)); }
"""


@pytest.fixture(scope="module")
def gemm(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOOPWRIGHT_VERSIONS", "on")
        return write(tmp_path_factory.mktemp("gemm"), rewritten(GEMM).decode())


def test_lines_are_short_and_each_helper_is_used(gemm):
    text = gemm.read_text()
    # A step of the log stays on one line, so that it replays.
    assert max(len(line) for line in text.splitlines() if "* version(" not in line) <= 100
    defined = re.findall(
        r"(?m)^(?:#define|static inline[^(\n]*) \*?(\w+)\(", HELPERS.search(text)[1]
    )
    assert "lw_min" in defined
    assert all(len(re.findall(rf"\b{name}\b", text)) > 1 for name in defined)
    assert "C_[i][j] *= beta;" in text and "* The full version: " in text


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_no_warning(gemm, compiler):
    if not shutil.which(compiler):
        pytest.skip(f"no {compiler}")
    flags = ["-O2", "-fopenmp", "-Wall", "-Wextra", "-Wshadow", "-Werror", "-S", "-o", "/dev/null"]
    subprocess.run([compiler, *flags, gemm], check=True)


def test_functions_that_are_optimised_in_turn_share_their_helpers(tmp_path):
    source = write(tmp_path, PRELUDE + TWO)
    once = write(tmp_path, rewritten(source, 'split("i", 4)', function="sum").decode(), "once.c")
    text = rewritten(once, 'tile(["i"], [8])\nparallelize("i_tile")', function="scale").decode()
    assert text.count("long long lw_min(") == 1 and "lw1_" not in text
    before, after = run(source), run(write(tmp_path, text, "twice.c"))
    assert (after.output, after.warnings) == (before.output, 0)


def test_a_helper_of_another_release_keeps_its_name(tmp_path):
    source = write(tmp_path, PRELUDE + TWO)
    older = rewritten(source, 'split("i", 4)', function="sum").decode().replace("x < y", "y > x")
    text = rewritten(write(tmp_path, older, "older.c"), 'split("i", 8)', function="scale").decode()
    assert "y > x" in text and "lw1_min(" in text
    assert run(write(tmp_path, text, "both.c")).output == run(source).output


def test_a_region_that_gains_nothing_is_left_as_written(tmp_path):
    source = write(tmp_path, PRELUDE + TWO)
    assert rewritten(source, 'version("True")', function="scale") == source.read_bytes()
    once = write(tmp_path, rewritten(source, 'split("i", 4)', function="sum").decode(), "once.c")
    undone = rewritten(once, 'version("True")', function="sum").decode()
    assert TOKEN.findall(undone) == TOKEN.findall(source.read_text())


def test_two_headers_can_be_included_side_by_side(tmp_path):
    loop = "static void {}(int n, double *a) {{ for (int i = 0; i < n; i++) a[i] += i; }}\n"
    for name in "one", "two":
        header = write(tmp_path, loop.format(name), f"{name}.h")
        header.write_bytes(
            rewritten(header, 'tile(["i"], [8])\nparallelize("i_tile")', function=name)
        )
    main = 'double x[20];\nint main(void) { one(20, x); two(20, x); printf("%g", x[19]); }'
    done = run(write(tmp_path, f'{PRELUDE}#include "one.h"\n#include "two.h"\n{main}'))
    assert (done.output, done.warnings) == ("38", 0)


@pytest.mark.parametrize(
    ("later", "is_read"),
    [
        ("for (i = 0; i < n; i++) s += a[i];", False),
        ("for (i = i - 1; i > 0; i--) s += a[i];", True),
        ("if (n > 9) for (i = 0; i < n; i++) s += 1; s += i;", True),
        ("switch (n) { default: for (i = 0; i < 9; i++) { case 5: s += 1; } }", True),
    ],
)
def test_an_iterator_is_set_afterwards_unless_later_loops_start_it_again(tmp_path, later, is_read):
    region = "#pragma scop\nfor (i = 0; i < n; i++) a[i] = 1;\n#pragma endscop"
    function = (
        f"double f(int n, double *a) {{ int i = 1; double s = 0;\n{region}\n{later} return s; }}"
    )
    main = 'double x[5];\nint main(void) { printf("%g", f(5, x)); }'
    source = write(tmp_path, f"{PRELUDE}{function}\n{main}")
    text = rewritten(source, 'split("i", 2)').decode()
    assert ("i = lw_max(0, n_);" in text) == is_read
    assert run(write(tmp_path, text, "new.c")).output == run(source).output


@pytest.mark.parametrize("width", [24, 40, 60])
def test_breaking_a_line_changes_no_token(width):
    line = '  a[i + 1][2 * j] += f(x, "one, two + three", b[k][l] - c) * (p < q ? -p : q) >> 2;'
    rows = wrapped([line], width)
    assert len(rows) > 1
    assert TOKEN.findall("\n".join(rows)) == TOKEN.findall(line)
    directive = wrapped(["#pragma omp for collapse(2) schedule(dynamic, n + 1) nowait"], width - 10)
    assert [row.endswith(" \\") for row in directive] == [True] * (len(directive) - 1) + [False]
