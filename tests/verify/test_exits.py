"""Steps on loops that the data end: each must still end, and at the same iteration."""

from dataclasses import replace

import numpy as np
import pytest

import loopwright as lw
from loopwright.ir.affine import var
from loopwright.ir.expr import Access
from loopwright.verify.correspondence import inherited
from loopwright.verify.exits import check_exits
from loopwright.verify.span import whole
from loopwright.verify.violations import Defect, Flaw
from tests.schedule.harness import accepted, calls_of, refused, scheduled


def until_negative(a: lw.i64[:], b: lw.i64[:], n: int):
    for i in range(n):
        b[i] += 1
        if a[i] < 0:
            break
        a[i] += 1
    for k in range(n):
        b[k] *= 2


def halving(a: lw.i64[:], b: lw.i64[:], n: int):
    for i in range(n):
        while a[i] > 1:
            a[i] //= 2
            b[i] += 1


def rows(idx: lw.i64[:], a: lw.i64[:, :], b: lw.i64[:], n: int):
    for i in range(n - 1):
        for p in range(idx[i], idx[i + 1]):
            for j in range(n):
                b[i] += a[p, j]


def overlapping_rows(idx: lw.i64[:], a: lw.i64[:], n: int):
    for i in range(n - 1):
        for p in range(idx[i], idx[i + 1]):
            a[p] = 2 * a[p] + i


def triangle(idx: lw.i64[:], a: lw.i64[:], b: lw.i64[:], n: int):
    for i in range(n):
        for p in range(idx[i]):
            for j in range(p):
                b[i] += a[j]


def two_ranges(idx: lw.i64[:], a: lw.i64[:], b: lw.i64[:], n: int):
    for r in range(n):
        if a[r] > 6:
            break
        for p in range(idx[r]):
            b[p] += 1
        for q in range(3):
            b[r] += q


def before_a_search(idx: lw.i64[:], a: lw.i64[:], b: lw.i64[:], n: int):
    for r in range(n):
        if a[r] > 6:
            return
        for p in range(idx[r]):
            if a[p] > 6:
                return
            b[p] += 1


@pytest.mark.parametrize(
    ("function", "script"),
    [
        (until_negative, 'split("i", 2)'),
        (until_negative, 'unroll("i", 3)'),
        (until_negative, 'cut("i", "2")'),
        (until_negative, 'parallelize("k")'),
        (halving, 'parallelize("i")'),
        (halving, 'reverse("i")'),
        (rows, 'parallelize("i")'),
        (rows, 'reverse("p")'),
        (rows, 'reorder("j", "p")'),
        (rows, 'parallelize("p")'),
        (rows, 'split("j", 2)'),
        (overlapping_rows, 'unroll("p", 2)'),
        (triangle, 'split("j", 2)'),
        (before_a_search, 'unroll("p", 2)'),
    ],
)
def test_these_keep_each_exit_and_bound(function, script):
    accepted(function, script, calls=calls_of(function)[4:5] + calls_of(function)[6:])


@pytest.mark.parametrize(
    ("function", "script"),
    [
        (until_negative, 'reverse("i")'),
        (until_negative, 'parallelize("i")'),
        (until_negative, 'vectorize("i")'),
        (until_negative, 'fission("i", after="S0")'),
        (until_negative, 'fuse("i", "k")'),
        (overlapping_rows, 'reverse("i")'),
        (overlapping_rows, 'parallelize("i")'),
    ],
)
def test_an_instance_may_not_pass_an_exit_or_a_row_that_may_overlap(function, script):
    refused(function, script, lw.ScheduleError)


@pytest.mark.parametrize(
    ("function", "script"),
    [
        (rows, 'split("p", 4)'),
        (rows, 'merge("p", "j")'),
        (triangle, 'reorder("j", "p")'),
        (two_ranges, 'fuse("p", "q")'),
    ],
)
def test_a_loop_may_not_lose_its_end(function, script):
    refused(function, script, lw.NotApplicable)


def test_a_compiled_loop_reads_nothing_after_its_sentinel():
    call = [np.array([3, 4, -1]), np.zeros(50, np.int64), 50]
    accepted(until_negative, 'unroll("i", 4)', compiled=True, calls=[call])


def test_a_loop_may_not_test_a_copy_of_its_bound():
    old = scheduled(before_a_search)._program

    def copied(part):
        return replace(part, array="stop") if part == Access("p_stop", lw.i64) else part

    statements = (
        each.rewritten(copied) if "p" in each.iterators else each for each in old.statements
    )
    new = replace(old, statements=tuple(statements))
    with pytest.raises(Defect) as caught:
        check_exits(inherited(old, new), whole(old, new))
    assert caught.value.flaw is Flaw.LOST_CONTROL


def test_a_flag_stays_a_scalar():
    old = scheduled(halving)._program
    arrays = (replace(each, shape=(var("n"),)) if each.is_control else each for each in old.arrays)
    new = replace(old, arrays=tuple(arrays))
    with pytest.raises(Defect) as caught:
        check_exits(inherited(old, new), whole(old, new))
    assert caught.value.flaw is Flaw.EXPANDED_CONTROL


def test_a_scalar_keeps_its_value_where_an_exit_skips_the_store():
    def last_halved(a: lw.i64[:], b: lw.i64[:]):
        s = b[0]
        while a[0] > 1:
            s = a[0]
            a[0] //= 2
        b[1] = s

    calls = [[np.array([first]), np.array([7, 0])] for first in (0, 9)]
    program = accepted(last_halved, "", calls=calls)._program
    assert not any(each.discards for each in program.statements if each.target.array == "s")
