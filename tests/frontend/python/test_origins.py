"""A variable that a loop gives other arrays is returned as the view that NumPy would return."""

import warnings

import numpy as np
import pytest

import loopwright as lw


def best_row(a, limit):
    best = a[0]
    for i in range(len(a)):
        if best.sum() < a[i].sum() < limit:
            best = a[i]
    return best


def best_or_zeros(a, limit):
    best = np.zeros(a.shape[0])
    for j in range(a.shape[1]):
        if a[0, j] < limit:
            best = a[::-1, j]
    return best[1:], best.sum()


def halved_until(a, limit):
    x = a
    while x.sum() > limit:
        x = x / 2
    return x


def left_early(a, limit):
    x = a[1]
    for _ in range(5):
        if x.sum() < limit:
            break
        x = x / 2
    return x


def nested(a, limit):
    best = a[0, :2]
    for i in range(len(a)):
        for j in range(a.shape[1] - 1):
            if a[i, j] < limit:
                best = a[i, j : j + 2]
            elif a[i, j] < 2 * limit:
                best = best + 1
    return best


def looked_up(a, limit):
    row = a[0] + 1
    for i in range(3):
        if a[i, 0] < limit:
            row = a[int(a[i, 1]) % 3 - 3]
    return row


def previous(a, limit):
    old, x = a[2], a[1]
    while x.sum() > limit:
        old, x = x, x / 4
    return old, x


def runner_up(a, limit):
    best, second = a[0], a[0] + 1
    for i in range(len(a)):
        if a[i, 0] < limit:
            best, second = a[i], best
    return second


def in_two_loops(a, limit):
    x = a[3]
    for i in range(2):
        if a[i, 0] > limit:
            x = x - 1
    for i in range(2, 4):
        if a[i, 0] < limit / 9:
            x = a[i]
    return x


def sliced_after_none(a, limit):
    x = a[1]
    for _ in range(int(limit) % 2):
        x = x + 1
    return x[1:]


def _seen(function, limit):
    """The results, and what they show once the argument has changed."""
    a = np.arange(12.0).reshape(4, 3)
    results = function(a, limit)
    results = results if isinstance(results, tuple) else (results,)
    before = [np.array(each) for each in results]
    a += 100
    return before, results, [each is a for each in results]


FUNCTIONS = (
    *(best_row, best_or_zeros, halved_until, left_early, nested),
    *(looked_up, previous, runner_up, in_two_loops, sliced_after_none),
)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_result_shows_what_numpys_does(function):
    jitted = lw.jit(function, fallback=False)
    for limit in 0.5, 1.5, 4.0, 7.0, 13.0, 25.0, 99.0:
        np.testing.assert_equal(_seen(jitted, limit), _seen(function, limit))


@pytest.mark.parametrize("function", [best_row, left_early, nested, previous])
def test_cpython_is_not_needed_for_that(function, monkeypatch):
    jitted = lw.njit(function)
    monkeypatch.delattr(type(jitted), "_in_cpython")
    for limit in 1.5, 13.0, 99.0:
        np.testing.assert_equal(_seen(jitted, limit), _seen(function, limit))


def test_a_nest_between_statements_of_cpythons_leaves_the_view_too():
    def noisy(a, limit):
        print(end="")
        x = a[1]
        for i in range(4):
            if a[i, 0] > limit:
                x = x / 2
        return x

    with warnings.catch_warnings(action="ignore"):
        for limit in 1.0, 99.0:
            np.testing.assert_equal(_seen(lw.jit(noisy), limit), _seen(noisy, limit))
