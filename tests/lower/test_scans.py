"""Tests of the data in a running sum take no branch, and change no bit."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.function import emit_unit


def gains_and_losses(out: lw.f64[:, :], x: lw.f64[:], y: lw.f64[:]):
    up, down, last, count = -0.0, 0.0, 1.0, 0
    for i in range(len(x)):
        change = x[i] - y[i]
        if change > 0:
            up += change
            count += 1
        else:
            down -= change
        if x[i] == x[i]:
            last = x[i]
        out[0, i], out[1, i], out[2, i], out[3, i] = up, down, last, count


def checksum(out: lw.f64[:, :], x: lw.f64[:], y: lw.f64[:]):
    state = 0xACE1
    for i in range(len(x)):
        state = (state >> 1) ^ 0xB400 if state & 1 else state >> 1
        out[0, i] = state


def tracked(out: lw.f64[:, :], x: lw.f64[:], y: lw.f64[:]):
    level = 0
    for i in range(len(x)):
        if level & 3:
            level += 5
        else:
            level -= i
        out[0, i] = level


def wrapped(out: lw.f64[:, :], x: lw.f64[:], y: lw.f64[:]):
    phase = 0.0
    for i in range(len(x)):
        phase += x[i]
        if phase > 1:
            phase -= 1
        out[0, i] = phase


def changed_test(out: lw.f64[:, :], x: lw.f64[:], y: lw.f64[:]):
    total = 0.0
    for i in range(len(x)):
        value = x[i]
        if value > 0:
            value = -value
            total += value
        out[0, i] = total + value


@pytest.mark.parametrize(
    ("function", "is_picked"), [(gains_and_losses, True), (checksum, True), (wrapped, False)]
)
def test_a_test_of_reals_is_picked_only_if_it_waits_for_nothing(function, is_picked):
    program = lw.Schedule(lw.kernel(function))._program
    assert ("_pick_" in emit_unit([("f", program)], "strict").source) == is_picked


def test_two_arms_that_add_to_one_variable_pick_its_term():
    source = emit_unit([("f", lw.Schedule(lw.kernel(tracked))._program)], "strict").source
    assert source.count("level = lw_") == source.count("lw_add_i64(level, lw_pick_i64(") == 1


@pytest.mark.parametrize("function", [gains_and_losses, checksum, tracked, changed_test])
def test_the_bits_stay(function):
    x = np.array([0.0, -0.0, -1, 2, 0.5, 3, np.nan, 4, np.inf])
    y = np.array([0.0, 0.0, 1, -2, 0.75, 1, 0, 1, 0])
    ours, theirs = np.zeros((2, 4, len(x)))
    lw.Schedule(lw.kernel(function)).compile()(ours, x, y)
    function(theirs, x, y)
    assert np.array_equal(ours, theirs, equal_nan=True)
    assert np.array_equal(np.signbit(ours[theirs == 0]), np.signbit(theirs[theirs == 0]))


def test_statements_with_checks_share_their_branch():
    @lw.kernel
    def runs(lengths: lw.i64[:], firsts: lw.i64[:], a: lw.i64[:]):
        k = 0
        for i in range(1, len(a)):
            if a[i] != a[i - 1]:
                k += 1
                firsts[k] = i
                lengths[k] = 1

    schedule = lw.Schedule(runs)
    assert emit_unit([("f", schedule._program)], "strict").source.count("a[i] != a[i - 1]") == 1
    lengths, firsts = np.zeros((2, 3), np.int64)
    with pytest.raises(IndexError):
        schedule.compile()(lengths, firsts, np.array([5, 5, 6, 7, 7, 8]))
    assert (lengths.tolist(), firsts.tolist()) == ([0, 1, 1], [0, 2, 3])
