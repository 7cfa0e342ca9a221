"""A nest between a loop's exits is taken out, scheduled as an affine program, and put back."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.ir.tree import loops
from loopwright.verify.scops import embedded, isolated, scop_at
from tests.schedule.harness import accepted, calls_of, refused, scheduled


def relax(a: lw.f64[:, :], b: lw.f64[:, :], n: int):
    for _r in range(4):
        if a[0, 0] > 3:
            break
        t = np.empty((n, n))
        for i in range(n):
            for j in range(n):
                t[i, j] = a[i, j] + 1
        for k in range(n):
            for m in range(n):
                a[k, m] = t[k, m] * 1.5


def shifting(a: lw.f64[:], n: int):
    while a[0] < 9:
        a[0] += 2
        for i in range(1, n):
            a[i] = a[i - 1] / 2


def carried(a: lw.f64[:], b: lw.f64[:], n: int):
    t = np.zeros(n)
    s = 0.0
    for _r in range(3):
        if a[0] > 4:
            break
        for i in range(n):
            a[i] += t[i] + 1
        for j in range(n):
            s = b[j] + a[j]
            t[j] = s
    return s


def growing(a: lw.f64[:], b: lw.f64[:], n: int):
    for r in range(n):
        if a[r] > 1.5:
            break
        for i in range(r):
            b[i] += a[i]


def scop_of(program, name):
    return scop_at(program, next(at for at, loop in loops(program.body) if loop.name == name))


def test_a_scop_is_affine_and_the_iterators_round_it_are_its_sizes():
    program = scheduled(growing)._program
    alone = isolated(program, scop_of(program, "i"))
    assert [each.guard for each in alone.statements] == [None]
    assert "r" in {size.name for size in alone.sizes}


def test_a_scop_that_is_put_back_as_it_was_changes_nothing():
    program = scheduled(shifting)._program
    alone = isolated(program, scop := scop_of(program, "i"))
    assert embedded(program, scop, alone, alone).body == program.body


@pytest.mark.parametrize(
    ("function", "own", "shared"), [(relax, {"t"}, set()), (carried, set(), {"t", "s"})]
)
def test_only_a_local_that_no_other_run_sees_is_its_own(function, own, shared):
    program = scheduled(function)._program
    alone = isolated(program, scop_of(program, "i"))
    assert {each.name for each in alone.arrays if each.role == "local"} & (own | shared) == own


@pytest.mark.parametrize(
    ("function", "script"),
    [
        (relax, 'tile(["i", "j"], [2, 3]); parallelize("k")'),
        (relax, 'inline("t")'),
        (relax, 'compute_at("t", "k")'),
        (relax, 'fuse("i", "k")'),
        (relax, 'cache("k", "a"); split("_r", 2); reverse("i")'),
        (shifting, 'split("i", 2); unroll("i_inner")'),
        (carried, 'fuse("i", "j")'),
        (carried, 'parallelize("j")'),
        (growing, 'reverse("i")'),
    ],
)
def test_steps_within_a_scop_hold_for_each_run(function, script):
    accepted(function, script, compiled="cache" in script, calls=calls_of(function)[4::2])


@pytest.mark.parametrize(
    ("function", "script"),
    [(shifting, 'reverse("i")'), (shifting, 'parallelize("i")'), (carried, 'reverse("j")')],
)
def test_what_a_scop_carries_or_hands_on_is_kept(function, script):
    assert refused(function, script).witness


def test_storage_may_not_take_its_shape_from_an_iterator_round_the_scop():
    refused(growing, 'cache("i", "b")', lw.NotApplicable, "would depend on r")


def test_a_local_that_a_later_run_reads_stays():
    refused(carried, 'inline("t")', lw.ScheduleError)
