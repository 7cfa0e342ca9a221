"""Vectors that a loop makes shorter, and selections that share a mask, against CPython."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.ir.errors import SourceError


def escape_times(x):
    z, c, at, out = np.zeros(len(x)), x.copy(), np.arange(len(x)), np.zeros(len(x), np.int64)
    for step in range(9):
        z = z * z + c
        gone = np.abs(z) > 2
        out[at[gone]] = step + 1
        keep = ~gone
        z, c, at = z[keep], c[keep], at[keep]
    return out, z


def until_empty(x):
    rounds = 0
    while len(x):
        x = x * 0.5
        x = x[np.abs(x) > 0.01]
        rounds += 1
    return rounds


def sieve(x):
    left, total = np.arange(2, 3 * len(x)), 0
    while left.size:
        prime = left[0]
        left = left[left % prime != 0]
        total += prime
    return total


def left_early(x):
    for step in range(9):
        keep = x > 0.3 * step - 2
        if keep.sum() < 5:
            break
        x = x[keep]
    return x * 2, len(x)


def differences(x):
    for _ in range(4):
        x = x[1:] - x[:-1]
    return x


def apart(x):
    a, b = x + 1, x - 1
    for step in range(3):
        a, b = a[a > 0.4 * step], b[b < -0.5 * step]
    return a, b


def masked_at_first(x):
    x = x[x > -1]
    for step in range(3):
        x = x[x > 0.3 * step]
    return x


def old_one_is_read(x):
    x, total = x.copy(), 0.0
    for step in range(3):
        old = x
        x = x[x > 0.3 * step]
        total += (old * np.arange(len(old))).sum()
    return x, total


def formula_is_read(x):
    x, total = x.copy(), 0.0
    for step in range(3):
        doubled = x * 2
        x = x[x[::-1] > 0.3 * step - 1]
        total += (doubled * np.arange(len(doubled))).sum()
    return x, total


def exchanged(x):
    a, b = x + 1, x * 2
    for step in range(3):
        keep = a > 0.2 * step
        a, b = b[keep], a[keep]
    return a, b


def argument_is_written(x):
    for step in range(4):
        x *= 1.5
        x = x[x > 0.3 * step]
    return x


def mask_is_changed(x):
    keep, y = x > 0, x * 2
    a, b = x[keep] + np.zeros(1), y[keep] + np.zeros(1)
    keep[::2] = False
    return a, b, x[keep] + np.zeros(1), y[keep] + np.zeros(1)


def matrices(x):
    a = np.outer(x, x[:3])
    b, keep = a.T.copy().T + 1, a > 0
    return np.cumsum(a[keep]), np.cumsum(b[keep]), np.cumsum(np.sqrt(np.abs(a[keep])))


def in_an_outer_loop(x):
    total = 0.0
    for shift in range(3):
        y = x + shift
        for step in range(shift + 1):
            y = y[y > 0.5 * step]
        total += y.sum() + len(y)
    return total


FUNCTIONS = [escape_times, until_empty, sieve, left_early, differences, apart, masked_at_first]
FUNCTIONS += [old_one_is_read, formula_is_read, exchanged, argument_is_written]
FUNCTIONS += [mask_is_changed, matrices, in_an_outer_loop]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_it_agrees(function, agrees, reals):
    agrees(function, *((reals(n),) for n in (3, 23)), rounding=1e-12, general=False)


def test_in_machine_code_the_passes_over_a_selection_are_fused(reals):
    jitted = lw.jit(escape_times, fallback=False)
    for length in 0, 1, 400_000:
        x = reals(length)
        for got, want in zip(jitted(x), escape_times(x), strict=True):
            np.testing.assert_array_equal(got, want)
    schedule = jitted.schedule(x)
    assert "is fused" in "\n".join(schedule.notes)
    assert str(schedule).count(" = count_i") == 1, "three selections share their positions"


def test_vectors_that_part_raise_as_numpy_does(translation, reals):
    def f(x):
        a, b = x + 1, x - 1
        for step in range(3):
            a, b = a[a > step], b[b + a > 0]
        return a, b

    with pytest.raises(ValueError):
        f(x := reals(20))
    with pytest.raises(ValueError, match="do not match"):
        translation(f, x, specialised=True)(x)


def grows(x):
    for _ in range(len(x)):
        x = np.concatenate((x, x[:1]))
    return x


def slides(x):
    """A copy in each iteration would take quadratic time."""
    while len(x) > 2:
        x = x[2:]
    return x


def is_cut(x):
    """NumPy returns a view."""
    while len(x) > 2:
        x = x[:-1]
    return x


@pytest.mark.parametrize("function", [grows, slides, is_cut])
def test_a_longer_vector_and_a_view_are_refused(function, translation, reals):
    with pytest.raises(SourceError, match="changes the shape of `x`"):
        translation(function, reals(40), specialised=True)
