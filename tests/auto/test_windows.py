"""A long kernel is planned a window at a time, with work in proportion to its length."""

import textwrap

import numpy as np
import pytest

import loopwright as lw
from loopwright.auto import windows
from loopwright.ir.tree import loops
from loopwright.poly.budget import spent
from loopwright.testing.interpreter import interpret
from tests.auto.test_budget import TARGET, loaded
from tests.schedule.harness import assert_same_values

SWEEP = "for i in range(1, n):\n    {0}[0, i] = {1}[0, i - 1] / {2}\n"
REUSED = "for i in range(1, n):\n    t = {1}[0, i - 1] / {2}\n    {0}[0, i] = t * t\n"
REUSED += "    t += 1\n    {0}[1, i] = t\n"
SAME = "for i in range(1, n):\n    a[0, i] += {2}\n"
AROUND = {
    "alone": "",
    "timed": "for _ in range(2):\n",
    "while": "while a[1, 0] < 1:\n    a[1, 0] += 1\n",
}


def nests(nest, count, folder, around="alone"):
    body = "".join(nest.format(*("ab", "ba")[k % 2], k + 1) for k in range(count))
    body = AROUND[around] + textwrap.indent(body, "    " * bool(AROUND[around]))
    return loaded("def f(a: M, b: M, n: int):\n" + textwrap.indent(body, "    "), folder)


def threaded(schedule):
    return sum(loop.threads is not None for _, loop in loops(schedule._program.body))


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    sizes = {"MANY_STATEMENTS": 6, "_SHORTEST": 2, "_LONGEST": 4, "_VERY_LONG": 20, "_STRETCH": 4}
    for name, size in sizes.items():
        monkeypatch.setattr(windows, name, size)


@pytest.mark.parametrize(
    ("nest", "count", "around"),
    [(SWEEP, 4, "alone"), (SWEEP, 4, "while"), (REUSED, 2, "alone")],
    ids=["alone", "while", "reused"],
)
def test_ten_times_the_nests_are_about_ten_times_the_work(nest, count, around, tmp_path):
    work = []
    for each in (count, 10 * count):
        schedule = lw.optimize(lw.kernel(nests(nest, each, tmp_path, around)), target=TARGET)
        work.append(spent())
        assert threaded(schedule) == each
    assert work[1] < 11 * work[0]


@pytest.mark.parametrize("around", AROUND)
def test_a_plan_in_windows_is_right_and_replays(around, tmp_path):
    function = nests(REUSED + SWEEP, 5, tmp_path, around)
    schedule = lw.optimize(lw.kernel(function), target=TARGET)
    assert "focus" in str(schedule.log)
    calls = [[*np.random.default_rng(0).random((2, 2, 5)), 5]]
    assert_same_values(function, lambda *args: interpret(schedule._program, *args), calls)
    replayed = lw.Schedule(schedule.kernel, target=TARGET)
    replayed.apply(str(schedule.log))
    assert replayed._program == schedule._program


def test_nests_are_fused_across_the_end_of_a_window(monkeypatch, tmp_path):
    monkeypatch.setattr(windows, "MANY_STATEMENTS", 8)
    monkeypatch.setattr(windows, "is_long", lambda _, body: len(body) > 5)
    assert threaded(lw.optimize(lw.kernel(nests(SAME, 8, tmp_path)), target=TARGET)) == 1


def test_a_window_that_is_refused_is_planned_in_place(monkeypatch, tmp_path):
    def refuse(_):
        raise lw.NotApplicable("refused")

    monkeypatch.setattr(lw.Schedule, "unfocus", refuse)
    schedule = lw.optimize(lw.kernel(nests(SWEEP, 9, tmp_path)), target=TARGET)
    assert threaded(schedule) == 9 and "focus" not in str(schedule.log)
