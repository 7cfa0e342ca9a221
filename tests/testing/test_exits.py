"""The interpreter on programs whose loops the data end."""

import re

import numpy as np
import pytest

import loopwright as lw
from loopwright.frontend.kernel import Kernel
from loopwright.ir.affine import affine, var
from loopwright.ir.code import Assign, Block, Exit, For, If, Let, While
from loopwright.ir.errors import Place
from loopwright.ir.expr import Access, Call, Const, Index
from loopwright.ir.program import Array, Extent, Program, Size
from loopwright.ir.types import bool_, i64
from loopwright.normalise.predicate import predicated
from loopwright.testing import difftest
from loopwright.testing.exits import Endless
from loopwright.testing.interpreter import interpret

HERE = Place("test")
i, j, n, p = map(var, "ijnp")


def at(array, *indices):
    return Access(array, i64, tuple(map(affine, indices)))


def op(name, *args):
    args = tuple(Const(each, i64) if isinstance(each, int) else each for each in args)
    return Call(name, args, bool_ if name in ("gt", "lt") else i64)


def loop(name, first, stop, *body, step=1):
    running = var(name) < stop if step > 0 else var(name) > stop
    return For(name, name, affine(first), step, running, body, HERE)


def add(cell, value):
    return Assign(cell, op("add", cell, value), HERE)


def program(*code):
    arrays = (Array("a", i64, (n,), "argument"), Array("b", i64, (None,), "argument"))
    frame = Program("f", "c", HERE, ("a", "b"), (Size("n", Extent("a", 0)),), arrays, (), ())
    return predicated(frame, code)


def run(program, a, b, **options):
    a, b = np.array(a), np.array(b)
    interpret(program, a, b, **options)
    return a.tolist(), b.tolist()


def test_a_while_loop_runs_until_its_test_fails():
    halve = Assign(at("a", i), op("floordiv", at("a", i), 2), HERE)
    body = While("w", "w", "w", op("gt", at("a", i), 1), (halve, add(at("b", i), 1)), HERE)
    assert run(program(loop("i", 0, n, body)), [1, 8, 1000], [0] * 3) == ([1] * 3, [0, 3, 9])


def test_nothing_is_visited_after_a_break():
    leave = If(op("lt", at("b", i), 0), (Exit("out", HERE),), (), HERE)
    search = Block("out", (loop("i", 0, 10**15, leave, add(at("a", 0), at("b", i))),), HERE)
    assert run(program(search), [0], [3, 4, -1], limit=100)[0] == [7]


@pytest.mark.parametrize("step", [1, -1, 3, -2])
@pytest.mark.parametrize("ends", [(2, 9), (9, 2), (-4, 3), (2**50, 2**50 + 5), (2**50, 2**50 - 5)])
def test_bounds_come_from_data(ends, step):
    lets = (Let("lo", at("b", 0), HERE), Let("hi", at("b", 1), HERE))
    mix = Assign(at("a", 0), op("add", op("mul", at("a", 0), 2), Index(p)), HERE)
    expected = 0
    for each in range(*ends, step):
        expected = 2 * expected + each
    rows = program(*lets, loop("p", var("lo"), var("hi"), mix, step=step))
    assert run(rows, [0], ends, limit=100)[0] == [expected]


@pytest.mark.parametrize("script", ["", 'split("j", 2)', 'reverse("j")', 'split("i", 2)'])
def test_a_scheduled_nest_in_a_while_loop(script):
    sweep = loop("j", 1, n, add(at("a", j), Index(j + var("w"))))
    until = While(
        "w", "w", "w", op("lt", at("a", 0), at("b", i)), (add(at("a", 0), 1), sweep), HERE
    )
    schedule = lw.Schedule(Kernel(program(loop("i", 0, 3, until))))
    schedule.apply(script)
    assert run(schedule._program, [0] * 4, [2, 1, 5])[0] == [5, 9, 14, 19]


def test_a_limit_stops_a_loop_that_never_ends():
    spin = While("w", "w", "w", op("gt", at("a", 0), 0), (add(at("b", 0), 1),), HERE)
    with pytest.raises(Endless):
        run(program(spin), [1], [0], limit=200)


@lw.kernel
def converging(a: lw.f64[:], b: lw.f64[:]):
    for i in range(len(a)):
        while a[i] < 40:
            a[i] *= 2
            b[i] += 1


@lw.kernel
def sparse(first: lw.i32[:], column: lw.i32[:], entry: lw.f64[:], x: lw.f64[:], y: lw.f64[:]):
    for r in range(len(first) - 1):
        for p in range(first[r], first[r + 1]):
            y[r] += entry[p] * x[column[p]]
            if y[r] > 1e300:
                return


@lw.kernel
def unreached(a: lw.f64[:], b: lw.f64[:]):
    for i in range(len(a)):
        b[i] += 1
        while a[i] > 1e9:
            a[i] /= 2


def test_a_difftest_skips_and_counts_the_data_on_which_a_loop_never_ends(monkeypatch):
    monkeypatch.setattr(difftest, "_WHILE_SECONDS", 0.1)
    monkeypatch.setattr(difftest, "_INTERPRETED_WORK", 1000)
    schedule = lw.Schedule(converging)
    schedule.parallelize("i")
    report = schedule.difftest(sizes={"a_0": 9})
    assert report.endless and report.cells > 8 and not report.doubt
    assert "on which the original does not end soon" in str(report)


def test_a_difftest_makes_offsets_that_fit_and_names_the_exits_that_it_never_took():
    report = lw.Schedule(sparse).difftest(sizes={"first_0": 12})
    line = sparse._program.place.line
    assert not report.doubt and report.cells > 50
    assert re.search(rf"ran up to \d+ times, and no exit was taken in line {line + 5}", str(report))


def test_a_difftest_that_never_enters_a_while_loop_proves_nothing():
    with pytest.warns(UserWarning, match="no loop that the data end ran more than once"):
        lw.Schedule(unreached).difftest(sizes={"a_0": 9})


def test_a_piece_that_is_empty_needs_no_bounds_from_data():
    @lw.kernel
    def rows(sums: lw.i64[:], first: lw.i64[:], a: lw.i64[:]):
        for i in range(len(sums)):
            for j in range(first[i], first[i + 1]):
                sums[i] += a[j]

    schedule = lw.Schedule(rows)
    schedule.apply('split("i", 1)\ncut("i_inner", "1")\nfission("i_outer", after="T3")')
    interpret(schedule._program, sums := np.zeros(2, int), np.array([0, 1, 3]), np.arange(1, 4))
    assert sums.tolist() == [1, 5]
