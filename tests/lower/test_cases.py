"""Tests that leave an innermost loop change no result."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.lower import cases, passes


def eliminated(pair, weights, which, skipped):
    a = pair[which[0]]
    for i in range(len(a)):
        if i == skipped[0]:
            continue
        factor = a[i, 0]
        if factor == 0:
            continue
        for j in range(a.shape[1]):
            a[i, j] -= weights[j] * factor


def until_it_changes(pair, weights, which, skipped):
    factor = weights[which[0]]
    for j in range(len(weights)):
        if factor > 0:
            pair[0][0, j] = factor
            factor = weights[j] - 2


@pytest.mark.parametrize(("source", "moves"), [(eliminated, True), (until_it_changes, False)])
def test_only_a_test_that_stays_the_same_leaves_its_loop(monkeypatch, source, moves):
    changed = []

    def watched(code, job):
        changed.append((new := cases.unswitch_tests(code, job)) != code)
        return new

    watching = [watched if each is cases.unswitch_tests else each for each in passes.PASSES]
    monkeypatch.setattr(passes, "PASSES", watching)
    jitted = lw.jit(source, fallback=False)
    for which, skipped in (0, 1), (1, 0), (-1, 9), (-2, 2):
        pairs = [(np.arange(20.0).reshape(4, 5) % 3, np.arange(15.0).reshape(3, 5)) for _ in "ab"]
        for function, pair in zip((jitted, source), pairs, strict=True):
            function(pair, np.arange(5.0)[::-1].copy(), np.array([which]), np.array([skipped]))
        np.testing.assert_equal(*pairs)
    assert any(changed) == moves


def test_a_test_that_may_fail_stays_in_its_loop():
    @lw.jit(fallback=False)
    def filled(out, flags, at):
        k = at[0]
        for j in range(len(out)):
            if flags[k]:
                out[j] = 1

    filled(np.zeros(2), np.ones(1, bool), np.array([0]))
    filled(np.zeros(0), np.ones(1, bool), np.array([5]))
    with pytest.raises(IndexError):
        filled(np.zeros(2), np.ones(1, bool), np.array([5]))


def test_a_choice_of_arrays_by_the_data_gives_two_loops():
    def scaled(a, b, keys):
        for key in keys:
            row = a if key > 0 else b
            for j in range(len(a)):
                row[j] = row[j] * 2 + key

    jitted, keys = lw.jit(scaled, fallback=False), np.array([1.0, -2, np.nan, 0, 3])
    ours, theirs = ((np.arange(9.0), np.ones(9)) for _ in "ab")
    jitted(*ours, keys), scaled(*theirs, keys)
    np.testing.assert_equal(ours, theirs)
