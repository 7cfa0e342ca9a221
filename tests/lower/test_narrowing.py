"""Loops over bytes and shorts compute in few bits, and still give the values of 64."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.function import emit_unit


def overlay(a, b, t, out):
    for i in range(len(a)):
        p, q = np.int64(a[i]), np.int64(b[i])
        if p < 128:
            out[i] = 2 * p * q // 255 & 127
        else:
            out[i] = 255 - 2 * (255 - p) * (255 - q) // 255 & 127


def pattern(a, b, t, out):
    for i in range(1, len(a) - 1):
        bits = 0
        if a[i - 1] >= a[i]:
            bits |= 1
        if a[i + 1] >= a[i]:
            bits |= 2
        if np.int64(b[i]) > t:
            bits |= 64
        out[i] = bits


def floored(a, b, t, out):
    for i in range(len(a)):
        gap = np.int64(a[i]) - np.int64(b[i])
        out[i] = (gap // 7 + gap % 5 + (gap >> 2) + (t <= gap) + (gap == t)) % 100


def too_large(a, b, t, out):
    for i in range(len(a)):
        cube = np.int64(a[i]) * np.int64(a[i]) * np.int64(b[i]) * 4099
        out[i] = cube // 1000 % 100


def _source(jitted, *args):
    return emit_unit([("f", jitted.schedule(*args)._program)], "strict").source


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.uint16])
@pytest.mark.parametrize("function", [overlay, pattern, floored, too_large])
def test_the_values_are_pythons(function, dtype):
    limits, draw = np.iinfo(dtype), np.random.default_rng(0)
    a, b = draw.integers(limits.min, limits.max + 1, (2, 333), dtype)
    a[:4], b[:4] = [limits.min, limits.max] * 2, np.repeat([limits.min, limits.max], 2)
    jitted = lw.njit(function)
    for t in -(2**40), limits.min - 1, limits.min, 5, limits.max, limits.max + 1, 2**32:
        jitted(a, b, t, actual := np.zeros_like(a))
        function(a, b, t, expected := np.zeros_like(a))
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("function", "text", "holds"),
    [(overlay, "floordiv_i64", False), (pattern, "pick_i64", False), (too_large, "div_i64", True)],
)
def test_64_bits_are_used_only_where_they_are_needed(function, text, holds):
    a = np.zeros(999, np.uint8)
    assert (text in _source(lw.njit(function), a, a + 1, 5, a + 2)) == holds


def leap_years(years):
    count = 0
    for year in years:
        if year % 4 == 0 and (year % 100 != 0 or year % 400 == 0):
            count += 1
    return count


def test_a_test_still_skips_divisions_that_have_no_vectors():
    jitted, years = lw.jit(leap_years), np.arange(-2001, 2001)
    assert jitted(years) == leap_years(years)
    assert "% 100LL != 0LL ||" in _source(jitted, years)
