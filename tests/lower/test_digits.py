"""Loops that use up an integer's digits need no polls, and one that counts bits is no loop."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.function import emit_unit


def bits(a, out):
    for i in range(len(a)):
        x, count = a[i], 0
        while x:
            count += 1
            x &= x - 1
        out[i] = count + x


def bits_of_positives(a, out):
    for i in range(len(a)):
        x, count = a[i], 0
        while x > 0:
            x = (x - 1) & x
            count += 1
        out[i] = count + x


def bits_above_three(a, out):
    for i in range(len(a)):
        x, count = a[i], 0
        while x > 3:
            x &= x - 1
            count += 1
        out[i] = count


def digit_sums(a, out):
    for i in range(len(a)):
        x, total = a[i], 0
        while x > 0:
            total += x % 10
            x //= 10
        out[i] = total


def endless_if_negative(a, out):
    for i in range(len(a)):
        x = a[i]
        while x:
            x >>= 1
        out[i] = x


def refilled(a, out):
    for i in range(len(a)):
        x = a[i]
        while x > 0:
            x //= 2
            if x == out[i]:
                x = a[i]


@pytest.mark.parametrize("dtype", [np.int64, np.int8, np.uint32])
@pytest.mark.parametrize("function", [bits, bits_of_positives, bits_above_three, digit_sums])
def test_the_results_are_numpys(function, dtype):
    limits = np.iinfo(dtype)
    a = np.array([0, 1, 3, 7, 90, limits.max, limits.min, limits.min + 5], dtype)
    ours, theirs = np.zeros((2, len(a)), np.int64)
    lw.jit(function)(a, ours)
    with np.errstate(over="ignore"):
        function(a, theirs)
    assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize(
    ("function", "is_counted", "polls"),
    [
        (bits, True, False),
        (bits_of_positives, True, False),
        (bits_above_three, False, False),
        (digit_sums, False, False),
        (endless_if_negative, False, True),
        (refilled, False, True),
    ],
)
def test_only_a_loop_that_must_end_goes_without_polls(function, is_counted, polls):
    a = np.ones(3, np.int64)
    plain = lw.Schedule(lw.jit(function).schedule(a, a.copy()).kernel)
    source = emit_unit([("f", plain._program)], "strict").source
    assert ("popcount" in source, "== 255" in source) == (is_counted, polls)
