"""No kernel costs more than its budget, and one that runs out still gives the right values."""

import copy
import importlib.util
import runpy
import subprocess

import numpy as np
import pytest

import loopwright as lw
from loopwright.auto import budget
from loopwright.cli import main
from loopwright.poly.budget import spent

BUDGET = budget._FULL + budget._SIMPLE
TARGET = lw.Target(cores=2)
HEAD = "import loopwright as lw\nM = lw.f64[:, :]\n"
PRIMES = (2, 3, 5, 7, 11, 13)

COUPLED = "def f(T: int, a: M, b: M, c: M):\n    for t in range(T):\n" + "".join(
    f"        {u}[1:-1, 1:-1] += {v}[2:, 1:-1] - {v}[:-2, 1:-1] + {v}[1:-1, 2:] - {v}[1:-1, :-2]\n"
    f"        {u}[0, :] = {u}[1, :]\n        {u}[:, -1] = {u}[:, -2]\n"
    for u, v in ("ab", "bc", "ca")
)
NEST = "    for i in range(len(a)):\n        for j in range(len(a)):\n"
REMAINDERS = f"def f(T: int, a: M, b: M, c: M):\n{NEST}" + "".join(
    f"            {'el' * (p > 2)}if (i + j) % {p} == 0:\n                a[i, j] += {p}\n"
    for p in PRIMES
)
SCATTER = NEST + "".join(
    f"            a[(3 * i + j) % {p}, (i + {k} * j) % 7] += b[i // {k + 2}, j // {k + 3}]\n"
    for k, p in enumerate(PRIMES[:4])
)
SPARSE = f"def f(T: int, a: M, b: M, c: M):\n{SCATTER}"


def loaded(text, folder):
    (path := folder / "kernel.py").write_text(HEAD + text)
    spec = importlib.util.spec_from_file_location("kernel", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.f


def optimised_and_right(function):
    schedule = lw.optimize(lw.kernel(function), target=TARGET)
    # The job began by setting the count to zero.
    assert spent() < BUDGET
    got = [3, *np.random.default_rng(0).random((3, 17, 17))]
    want = copy.deepcopy(got)
    schedule.compile()(*got), function(*want)
    np.testing.assert_array_equal(got[1:], want[1:])
    return schedule


@pytest.mark.slow
def test_tiles_whose_loops_are_too_dear_give_way_to_threads(tmp_path):
    schedule = optimised_and_right(loaded(COUPLED, tmp_path))
    assert "has a simpler schedule, since the analysis ran out of budget" in schedule.notes[0]
    assert "parallelize" in str(schedule.log) and "wrap" not in str(schedule.log)


def test_a_deep_nest_is_not_given_to_isls_scheduler(tmp_path, monkeypatch):
    """Its operations there take far longer than the budget reckons."""
    asked = []
    monkeypatch.setattr(lw.Schedule, "pluto_permute", lambda _, loop: asked.append(loop) or (0, 0))
    for depth, is_asked in (11, False), (4, True):
        loops = "".join(f"{' ' * (k + 1)}for i{k} in range(n):\n" for k in range(depth))
        path = tmp_path / f"deep{depth}.py"
        head = "import loopwright as lw\n@lw.kernel\ndef f(a: lw.f32[:], n: int):\n"
        path.write_text(f"{head}{loops}{' ' * (depth + 1)}a[i1] += a[i3 + 1]\n")
        lw.optimize(runpy.run_path(str(path))["f"], target=TARGET)
        assert bool(asked) == is_asked


def test_a_chain_of_remainder_tests_gets_threads(tmp_path):
    schedule = optimised_and_right(loaded(REMAINDERS, tmp_path))
    assert 'parallelize("i"' in str(schedule.log)


def test_a_hard_nest_costs_its_neighbours_nothing(tmp_path):
    text = SPARSE.replace(NEST, "    c += b\n" + NEST) + "    c[1:] += b[1:]\n"
    notes = optimised_and_right(loaded(text, tmp_path)).notes
    assert notes[0].endswith("has threads") and notes[-1].endswith("has threads")
    assert "ran out of budget" in notes[1]


def test_with_no_budget_the_source_runs_in_its_own_order(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "_FULL", 0)
    monkeypatch.setattr(budget, "_SIMPLE", 0)
    schedule = optimised_and_right(loaded(COUPLED, tmp_path))
    assert not schedule.log and "is left as it is" in schedule.notes[-1]


@pytest.mark.slow
def test_what_was_asked_before_does_not_change_what_is_affordable(tmp_path, monkeypatch):
    text = "def f(a: M, b: M):\n    return (a @ b) @ b\n"
    kernel = lw.kernel(loaded(text, tmp_path))
    full = lw.optimize(kernel, target=TARGET).log
    monkeypatch.setattr(budget, "_FULL", spent() * 3 // 4)
    first, second = (lw.optimize(kernel, target=TARGET) for _ in range(2))
    assert first.log == second.log != full
    assert any("out of budget" in note for note in first.notes)


C_ARMS = "for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) " + " else ".join(
    f"if ((i + j) % {p} == 0) a[i][j] += {p};" for p in PRIMES
)
C_DEEP = "".join(
    f"for (int i{k} = 0; i{k} < {1 if k % 8 else 'n / 4'}; i{k}++) " for k in range(32)
)
C_DEEP += f"a[0][{' + '.join(f'i{k}' for k in range(32))}] += i8;"
C_MAIN = """
int printf(const char *, ...);
int main(void) {
  static double a[9][9];
  f(9, a);
  for (int k = 0; k < 81; k++) printf("%g ", a[k / 9][k % 9]);
}
"""


@pytest.mark.parametrize("body", [C_ARMS, C_DEEP], ids=["remainders", "deep"])
def test_hard_c_is_taken(body, tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "_FULL", 1_000_000)
    source, output = tmp_path / "in.c", tmp_path / "out.c"
    source.write_text(
        f"void f(int n, double a[n][n]) {{\n#pragma scop\n{body}\n#pragma endscop\n}}{C_MAIN}"
    )
    with pytest.raises(SystemExit, match="0"):
        main(["opt", str(source), "-o", str(output)])

    def printed(path):
        subprocess.run(["gcc", "-fopenmp", path, "-o", tmp_path / "run"], check=True)
        return subprocess.run([tmp_path / "run"], check=True, capture_output=True).stdout

    assert printed(output) == printed(source) != b"0 " * 81


def test_reading_slices_that_each_ask_something_else_of_the_sizes_takes_linear_work(tmp_path):
    def work(count):
        lines = "".join(f"    a[{k}:-1, :] += b[{k + 1}:, :]\n" for k in range(count))
        (path := tmp_path / f"slices_{count}.py").write_text(f"{HEAD}def f(a: M, b: M):\n{lines}")
        function, start = runpy.run_path(str(path))["f"], spent()
        lw.kernel(function)
        return spent() - start

    assert work(160) < 8 * work(40)
