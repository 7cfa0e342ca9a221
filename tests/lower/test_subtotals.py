"""Sums of small integers in narrow subtotals are those of the wide loop."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.function import emit_unit

# More than two of the longest strips, and some over.
LENGTH = 40_003


def moments(a: lw.u8[:], b: lw.i8[:]):
    total = signed = squares = differing = 0
    for i in range(len(a)):
        x = lw.i64(a[i])
        total += x
        signed += lw.i64(b[i])
        squares += x * x
        if a[i] != b[i]:
            differing += 1
    return total, signed, squares, differing


def running(a: lw.u8[:], b: lw.i8[:]):
    total = area = 0
    for i in range(len(a)):
        total += lw.i64(a[i])
        area += total
    return total, area


def source_of(function):
    return emit_unit([("f", lw.Schedule(lw.kernel(function))._program)], "strict").source


@pytest.mark.parametrize("script", ["", 'vectorize("i")', 'vectorize("i")\nparallelize("i")'])
def test_the_extremes_of_each_type_do_not_overflow(script):
    schedule = lw.Schedule(lw.kernel(moments))
    schedule.apply(script)
    fast = schedule.compile()
    for top, low, length in ((255, -128, LENGTH), (255, 127, 257), (0, 0, LENGTH), (1, 1, 0)):
        a, b = np.full(length, top, np.uint8), np.full(length, low, np.int8)
        assert fast(a, b) == (top * length, low * length, top**2 * length, (top != low) * length)


def test_only_a_total_that_nothing_reads_has_subtotals():
    assert "uint16_t total_strip" in source_of(moments)
    assert "int32_t squares_strip" in source_of(moments)
    assert "total_strip" not in source_of(running)


def extremes(a: lw.i32[:], b: lw.i32[:], start: int):
    low, high, rare = start, -start, start
    for i in range(len(a)):
        low = min(low, lw.i64(a[i]))
        high = max(high, lw.i64(b[i]))
        if a[i] == 7:
            rare = min(rare, lw.i64(b[i]))
    return low, high, rare


@pytest.mark.parametrize("script", ["", 'vectorize("i")\nparallelize("i")'])
def test_extremes_are_found_in_the_type_of_the_cells(script):
    assert "int32_t low_strip" in source_of(extremes)
    schedule = lw.Schedule(lw.kernel(extremes))
    schedule.apply(script)
    fast, top = schedule.compile(), 2**31 - 1
    a, b = np.full(LENGTH, top, np.int32), np.full(LENGTH, -top - 1, np.int32)
    assert fast(a, b, 2**40) == (top, -top - 1, 2**40)
    assert fast(a[:0], b[:0], 2**40) == (2**40, -(2**40), 2**40)
    a[-1], b[20_000] = -5, 9
    assert fast(a, b, 2**40) == (-5, 9, 2**40)


def agreements(x: lw.f32[:], y: lw.f32[:]):
    both = differing = 0.0
    for i in range(len(x)):
        both += x[i] != 0 and y[i] != 0
        if x[i] != y[i]:
            differing += 2.0
    return both, differing


def halves(x: lw.f32[:], y: lw.f32[:]):
    both = differing = 0.0
    for i in range(len(x)):
        both += x[i] != 0 and y[i] != 0
        if x[i] != y[i]:
            differing += 0.5
    return both, differing


@pytest.mark.parametrize("function", [agreements, halves])
@pytest.mark.parametrize("script", ['vectorize("i")', 'vectorize("i")\nparallelize("i")'])
def test_reals_that_only_count_do_so_in_integers(function, script):
    schedule = lw.Schedule(lw.kernel(function), fp="fast")
    schedule.apply(script)
    source = emit_unit([("f", schedule._program)], "fast").source
    assert ("int32_t both_part_strip" in source) == (function is agreements)
    x, y = np.random.default_rng(0).choice(np.float32([0, 1, np.nan]), (2, LENGTH))
    for length in (0, 5, LENGTH):
        assert schedule.compile()(x[:length], y[:length]) == function(x[:length], y[:length])
