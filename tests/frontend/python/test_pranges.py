"""Which `prange` loops are known to be apart, though no affine subscript shows it."""

import runpy
from contextlib import nullcontext

import numpy as np
import pytest

import loopwright as lw
from loopwright.frontend.kernel import Kernel
from loopwright.frontend.python.kinds import kind_of
from loopwright.frontend.python.outside import Tailoring
from loopwright.frontend.python.owners import never_falls, never_repeats
from loopwright.frontend.python.translate import translate
from loopwright.testing.interpreter import interpret

APART = [
    "for j in range(m): out[i * m + j] = j",
    "for j in range(m): out[j * n + i] += i",
    "for j in range(m):\n for k in range(n): out[(i * m + j) * n + k] = k",
    "p, q = i // m, i % m\ngrid[p, q] = i",
    "for k in range(i * m, min((i + 1) * m, len(out))): out[k] = i",
    "for k in range(i * m // n, (i + 1) * m // n): out[k] = i",
    "lo = i * m\nhi = len(out) if i == n - 1 else lo + m\nfor k in range(lo, hi): out[k] = i",
    "out[i * m : min((i + 1) * m, n)] = i",
    "out[table[i] : table[i + 1]] = i",
    "grid[:, table[i]] = i",
    "t, c = np.empty(6), 0\nfor x in grid[i]:\n if x >= 0: t[c] = x; c += 1\nout[i] = t[c // 2]",
    "out[i] = np.median(grid[i])",
    "if grid[i, 0] > 3 and np.argmax(grid[i]) > 2: out[i] = 1",
    "out[i] = grid[i].sum() if grid[i, 0] > 3 and (i > 3 or grid[i].max() > 20) else 2.0",
]
DOUBTFUL = [
    "for j in range(m + 1): out[i * m + j] = i",
    "for j in range(m): out[i * m + j] = out[i * (m + 1) + j] + 1",
    "for j in range(m): out[(i - 1) * m + j] = i",
    "grid[i // m, i % 2] = i",
    "grid[i // m, (i + 1) % m] = i",
    "for k in range(i * m, (i + 2) * m): out[k] = i",
    "for k in range(i * m, (i + 1) * m): out[k] = out[k + 1] + 1",
    "for k in range(i * m, len(out) if i == 0 else (i + 1) * m): out[k] = i",
    "out[table[i] : table[i + 2]] = i",
    "out[table[i] : min(table[i + 1], table[0] - 1)] = i",
    "out[table[i] : min(table[i + 1], -1)] = i",
    "out[table[i] : table[i + 1] + 1] = i",
    "out[table[i // 2]] = i",
    "out[table[i]] = out[table[i + 1]] + 1",
    "out[table[i]] = out[0] + 1",
    "out[table[i]] = i\ntable[i] = 0",
    "if i: out[at] = i\nat = table[i]",
    "at = table[i]\nif grid[i, 0] > 3: at = 0\nout[at] = i",
]


@pytest.mark.parametrize("body", APART + DOUBTFUL)
def test_only_what_is_apart_may_have_threads(body, tmp_path):
    head = "def f(out, grid, table, n, m):\n at = 0\n for i in lw.prange(n):\n"
    lines = "".join(f"  {line}\n" for line in body.splitlines())
    (file := tmp_path / "loop.py").write_text(
        f"import numpy as np, loopwright as lw\n{head}{lines}"
    )
    function = runpy.run_path(str(file))["f"]

    def arguments():
        grid = np.arange(36.0).reshape(6, 6)
        return {"out": np.zeros(99), "grid": grid, "table": np.arange(8), "n": 5, "m": 2}

    given, expected = arguments(), arguments()
    kinds = {name: kind_of(value) for name, value in given.items()}
    program = translate(function, kinds, given, tailoring=Tailoring()).program
    with nullcontext() if body in APART else pytest.raises(lw.ScheduleError):
        lw.Schedule(Kernel(program)).parallelize("i")
    interpret(program, *given.values())
    function(**expected)
    assert all(np.array_equal(given[name], expected[name]) for name in given)


def test_the_tests_of_tables():
    assert [*map(never_falls, map(np.array, ([], [0, 0, 2], [-1, 2], [2, 1])))] == [1, 1, 0, 0]
    tables = [], [2, 0, 1], [10**12, 0], [1, 0, 1], [3, 3], [10**12] * 2, [-1, 5]
    assert [never_repeats(np.array(each, int)) for each in tables] == [1, 1, 1, 0, 0, 0, 0]


def test_a_kernels_conditions_add_no_statement_that_a_script_would_have_to_name():
    @lw.kernel
    def f(x: lw.f64[:, :], out: lw.f64[:]):
        for i in range(len(x)):
            out[i] = 1.0
            out[i] += x[i].sum() if out[0] > 0 else 3.0

    assert "U0" not in str(lw.Schedule(f))
