"""A recurrence computes both cheap arms of a test, and changes no bit."""

import math
import re

import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.function import emit_unit


def common_subsequence(t: lw.i64[:, :], x: lw.f64[:]):
    for i in range(1, len(t)):
        for j in range(1, t.shape[1]):
            if x[i] > x[j]:
                t[i, j] = t[i - 1, j - 1] + 1
            elif t[i - 1, j] >= t[i, j - 1]:
                t[i, j] = t[i - 1, j]
            else:
                t[i, j] = t[i, j - 1] - 2


def strength(t: lw.f64[:, :], x: lw.f64[:]):
    up = down = 0.0
    for i in range(t.shape[1]):
        if x[i] >= 0:
            up = 0.9 * up + x[i]
            down *= 0.9
        else:
            down = 0.9 * down - x[i]
            up *= 0.9
        t[0, i], t[1, i] = up, down


def feedback(t: lw.f64[:, :], x: lw.f64[:]):
    level = 0.0
    for i in range(t.shape[1]):
        if level > x[i]:
            level -= 0.25
        else:
            level += 0.5 * x[i]
        t[0, i] = level


def stored_then_read(t: lw.f64[:, :], x: lw.f64[:]):
    level = 0.0
    for i in range(t.shape[1]):
        if i * i & 4:
            t[0, i] = level + x[i]
            level = t[0, i] * 0.5
        else:
            level = x[i] - level
            t[0, i] = level * level


def quantised(t: lw.f64[:, :], x: lw.f64[:]):
    for i in range(t.shape[1] - 1):
        t[0, i + 1] = x[i] + t[0, i] - (1.0 if t[0, i] > 0.5 else 0.0)


def two_largest(t: lw.f64[:, :], x: lw.f64[:]):
    first = second = -9.0
    for i in range(t.shape[1]):
        if x[i] > first:
            second = first
            first = x[i]
        elif x[i] > second:
            second = x[i]
        t[0, i] = second


def other_cells(t: lw.f64[:, :], x: lw.f64[:]):
    level = 0.0
    for i in range(t.shape[1]):
        if x[i] > 0:
            level = level * 0.5 + 1
            t[0, i] = level
        else:
            level *= 0.25
            t[1, i] = level


def maybe_one_cell(t: lw.f64[:, :], x: lw.f64[:]):
    level = 0.0
    for i in range(t.shape[1]):
        if x[i] > 0:
            t[0, i] = level + 1
            level = t[0, 7] * 0.5
        else:
            t[0, i] = level - 1
            level = t[0, 8] * 0.25


def in_turn(t: lw.f64[:, :], x: lw.f64[:]):
    p, q = 1.0, 2.0
    for i in range(t.shape[1]):
        if x[i] > 0:
            p = p * 0.5 + q * 0.25
            q = p - q
        else:
            q = q * 0.5 - p * 0.25
            p = q + 1
        t[0, i] = p


PICKED = common_subsequence, strength, feedback, stored_then_read, quantised
BRANCHED = two_largest, other_cells, maybe_one_cell, in_turn


def hosted(kernel):
    return emit_unit([("f", lw.Schedule(lw.kernel(kernel))._program)], "strict").source


@pytest.mark.parametrize("kernel", PICKED + BRANCHED)
def test_the_results_are_pythons(kernel):
    x = np.random.default_rng(0).normal(size=300).round(1)
    x[[5, 290, 295]] = -0.0, np.inf, np.nan
    ours, theirs = np.ones((2, 9, 300), np.int64 if kernel is common_subsequence else float)
    with np.errstate(all="ignore"):
        kernel(theirs, x)
    lw.Schedule(lw.kernel(kernel)).compile()(ours, x)
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("kernel", PICKED + BRANCHED)
def test_only_cheap_arms_that_both_work_are_joined(kernel):
    source = hosted(kernel)
    assert ("lw_blend_" in source or "lw_scalar_pick_" in source) == (kernel in PICKED)


def running_maximum(out: lw.f64[:], x: lw.f64[:]):
    most = np.nan
    for i in range(len(x)):
        if math.isnan(most) or x[i] > most:
            most = x[i]
        out[i] = most


def test_a_test_for_nan_is_expected_to_fail():
    assert re.search(r"lw_seldom_\w+\(lw_isnan_f64\(most\)\)", hosted(running_maximum))


def pinball(errors, share):
    total = 0.0
    for i in range(len(errors)):
        if errors[i] > 0:
            total += share * errors[i]
        else:
            total -= (1 - share) * errors[i]
    return total


@pytest.mark.parametrize("fp", ["strict", "fast"])
def test_both_arms_add_to_one_sum(fp):
    errors = np.arange(-500.0, 700.0)
    assert lw.jit(pinball, fp=fp)(errors, 0.25) == pinball(errors, 0.25)
