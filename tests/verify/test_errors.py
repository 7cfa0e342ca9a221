"""No step loses an IndexError of the source, or adds one."""

from itertools import product

import numpy as np
import pytest

import loopwright as lw
from loopwright.ir.affine import var
from tests.schedule.harness import accepted, assert_same_values, kernel_of, loop_names
from tests.schedule.kernels import Integers, Vector
from tests.verify.proposals import assert_refused, narrowed, proposed, without


def gather(b: Vector, a: Vector, idx: Integers):
    t = np.empty(len(idx))
    for i in range(len(idx)):
        t[i] = a[idx[i]]
    for j in range(len(idx) - 2):
        b[j] = t[j] + t[j + 1]


def through_a_temporary(b: Vector, a: Vector, idx: Integers):
    t = np.empty(len(idx))
    for i in range(len(idx)):
        s = 0.0
        for k in range(i + 1):
            at = idx[k]
            s += a[at]
        t[i] = s
    for j in range(len(idx) - 2):
        b[j] = t[j]


def sometimes_read(b: Vector, a: Vector, idx: Integers):
    for i in range(len(idx)):
        t = a[idx[i]]
        if b[i] > 0:
            b[i] = t


def in_one_arm(b: Vector, a: Vector, idx: Integers):
    for i in range(len(idx)):
        t = a[idx[i]]
        b[i] = t if b[i] > 0 else 2.0


def overwritten(b: Vector, a: Vector, idx: Integers):
    for i in range(len(idx)):
        t = a[idx[i]]
        a[0] += 1.0
        t = b[i]
        b[i] = t * t + 1.0


def in_a_guard(b: Vector, a: Vector, idx: Integers):
    for i in range(len(idx)):
        if a[idx[i]] > 0:
            t = 1.0  # noqa: F841
        b[i] = 2.0


def never_read(b: Vector, a: Vector, idx: Integers):
    t = np.zeros(len(a))
    for i in range(len(idx)):
        t[idx[i]] += 1.0
        b[i] = 2.0


def beyond_the_target(b: Vector, a: Vector, idx: Integers):
    for i in range(len(idx)):
        if idx[i] > 5:
            a[i] = 1.0
        b[i] = 2.0


def two_stages(b: Vector, a: Vector, idx: Integers):
    t, u = np.empty(len(idx)), np.empty(len(idx))
    for p in range(len(idx)):
        u[p] = idx[p] * 2.0
    for i in range(len(idx)):
        t[i] = a[idx[i]] + u[i]
    for j in range(len(idx) - 2):
        b[j] = t[j] + t[j + 1]


def calls():
    """Each subscript in turn is bad, and none."""
    for length, bad in product((1, 2, 5), range(-1, 5)):
        idx = np.array([99 if at == bad else at % 3 for at in range(length)])
        yield [np.array([1.0, -1.0, 1.0, -1.0, -1.0]), np.arange(3.0), idx]


@pytest.mark.parametrize(
    ("kernel", "script"),
    [
        (gather, 'compute_at("t", "j")'),
        (gather, 'parallelize("i"); split("j", 2); compute_at("t", "j_outer")'),
        (gather, 'inline("t"); parallelize("j")'),
        (gather, 'auto_inline("injective")'),
        (through_a_temporary, 'compute_at("t", "j")'),
        (sometimes_read, 'parallelize("i"); inline("t")'),
        (sometimes_read, 'inline("t"); pack("i", "idx[i]", ["i"]); wrap("i", [["S1", "i // 2"]])'),
        (sometimes_read, 'inline("t"); distribute("i", [["S1"]])'),
        (gather, 'inline("t"); reschedule("{ S1[j] -> [-j] }")'),
        (two_stages, 'compute_at("t", "j"); compute_at("u", "j"); specialize("S1", "i == j")'),
        (in_one_arm, 'inline("t")'),
        (overwritten, 'inline("t")'),
        (in_a_guard, 'inline("t")'),
        (never_read, 'inline("t")'),
        (beyond_the_target, 'cache("i", "a"); compute_at("a_cache", "a_cache_out0")'),
    ],
)
def test_what_a_step_drops_still_raises(kernel, script):
    accepted(kernel, script, calls=list(calls()))


@pytest.mark.parametrize("kernel", [gather, sometimes_read, overwritten, never_read])
def test_the_optimiser_keeps_each_error(kernel):
    assert_same_values(kernel, lw.optimize(kernel_of(kernel)).compile(), list(calls()))


def test_nothing_is_left_behind_where_every_check_still_runs():
    def chain(b: Vector, a: Vector, idx: Integers):
        for i in range(len(idx)):
            t = a[idx[i]]
            t = t * 2.0
            b[i] = t

    def guarded(b: Vector, a: Vector, idx: Integers):
        for i in range(len(idx)):
            if b[i] > 0:
                t = a[idx[i]]
                b[i] = t * 2.0

    for kernel in (chain, guarded):
        assert len(accepted(kernel, 'inline("t")', calls=list(calls()))._program.statements) == 1


def test_what_is_left_behind_takes_no_name_and_parts_no_loops():
    def between(b: Vector, a: Vector, idx: Integers):
        t = np.empty(len(idx))
        for p in range(len(idx)):
            b[p] = 1.0
        for i in range(len(idx)):
            t[i] = a[idx[i]]
        for j in range(len(idx) - 1):
            b[j] += t[j]

    schedule = accepted(between, 'inline("t"); fuse("p", "j")', calls=list(calls()))
    assert loop_names(schedule) == ["p_fused", "i_checks"]


@pytest.mark.parametrize("step", [("inline", "t"), ("compute_at", "t", "j")])
def test_the_checker_misses_no_dropped_check(step):
    before, good = proposed(gather, "", *step)
    assert_refused(before, without(good, "S0.check"), match="S0 would no longer raise")
    assert_refused(before, narrowed(good, "S0.check", var("i") > 0), match="no longer raise")
