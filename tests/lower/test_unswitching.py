"""A loop without its checks computes, and raises, just what CPython does."""

import re

import numpy as np
import pytest

import loopwright as lw
from loopwright.ir.code import For, expressions, items
from loopwright.lower import passes
from loopwright.lower.bands import has_loops
from loopwright.lower.checks import has_checks
from loopwright.lower.job import Lowering
from loopwright.poly.loopgen import generate

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def outcome(function, *args):
    args = [each.copy() if isinstance(each, np.ndarray) else each for each in args]
    try:
        function(*args)
    except IndexError:
        return "IndexError"
    return args[0].tolist()


def has_unchecked_loop(jitted, *args):
    program = jitted.schedule(*args)._proven.program
    job = Lowering(program, code := generate(program), passes.Destination(hosted=True))
    for each in passes.PASSES[: passes.PASSES.index(passes.unswitch_checks) + 1]:
        code = each(code, job)
    loops = (e for e in items(code) if isinstance(e, For) and not has_loops(e.body))
    return any(not any(has_checks(*expressions(e)) for e in items(loop.body)) for loop in loops)


def knapsack(best, weight):
    for i in range(len(weight)):
        for w in range(best.shape[1]):
            if weight[i] <= w:
                best[i + 1, w] = max(best[i, w], best[i, w - weight[i]] + 1)
            else:
                best[i + 1, w] = best[i, w]


def shifted(out, shift):
    for i in range(len(shift)):
        for j in range(out.shape[1] - 9, -1, -1):
            out[i + 1, j] = out[0, shift[i] + 2 * j]


def wrongly_guarded(out, shift):
    for i in range(len(shift)):
        for j in range(out.shape[1]):
            out[i + 1, j] = out[0, j - shift[i] - 2] if j > shift[i] else -1


def named(out, shift):
    for i in range(len(shift)):
        for j in range(out.shape[1] - 4):
            at = j + shift[i]
            if at >= 0:
                out[i + 1, at] += out[0, at]


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (knapsack, np.int64),
        (knapsack, np.uint8),
        (shifted, np.int64),
        (shifted, np.int8),
        (shifted, np.uint64),
        (wrongly_guarded, np.int32),
        (named, np.int64),
    ],
)
def test_offsets_from_invariant_data(function, dtype):
    jitted, table, limits = lw.jit(function), np.arange(36.0).reshape(3, 12), np.iinfo(dtype)
    assert has_unchecked_loop(jitted, table, np.ones(2, dtype))
    for offset in (*range(-14, 15), limits.min, limits.max, limits.max - 3):
        offsets = np.array([1, offset % 2**64], np.uint64).astype(dtype)
        if offsets[1] < 2**63 - 9 or dtype != np.uint64:
            assert outcome(jitted, table, offsets) == outcome(function, table, offsets), offset


def test_a_narrow_subscript_wraps():
    def wrapping(out, table, shift):
        for j in range(len(out)):
            out[j] = table[shift[0] + j]

    jitted = lw.jit(wrapping)
    for shift in (0, 100, 120):
        args = np.zeros(20), np.arange(300.0), np.array([shift], np.int8)
        assert outcome(jitted, *args) == outcome(wrapping, *args)


def test_an_offset_that_the_loop_changes_is_read_again():
    def chase(a):
        for j in range(len(a) - 4):
            a[0] = a[a[0] + j] % 4

    a = np.arange(40) * 7 % 5
    assert outcome(lw.jit(chase), a) == outcome(chase, a)


def test_an_offset_that_is_never_read_may_be_missing():
    def sometimes(out, table, shift, at):
        for j in range(len(out)):
            if out[j] > 0:
                out[j] = table[shift[at] + j]

    jitted = lw.jit(sometimes)
    for fill, at in ((0.0, 2**40), (1.0, 2**40), (1.0, 1)):
        args = np.full(9, fill), np.arange(20.0), np.arange(2), at
        assert outcome(jitted, *args) == outcome(sometimes, *args)


def test_bounds_near_the_limit_cannot_overflow_the_test():
    def strided(out, a, ends):
        for p in range(ends[0], ends[1]):
            out[0] += a[4 * p]

    jitted = lw.jit(strided)
    for stop in (2, 3, 2**62 + 1, 2**62 + 2, 2**63 - 1):
        args = np.zeros(1), np.arange(8.0), np.array([0, stop])
        assert outcome(jitted, *args) == outcome(strided, *args)


def by_type(counts, x):
    for i in range(len(x)):
        counts[x[i]] += 1


def by_mask(counts, x):
    for i in range(len(x)):
        counts[x[i] & 255] += 1


def by_shift(counts, x):
    for i in range(len(x)):
        counts[x[i] >> 56] += 1


def by_remainder(counts, x):
    for i in range(len(x)):
        counts[x[i] % 256] += 1


def by_clamp(counts, x):
    for i in range(len(x)):
        counts[min(max(x[i], 0), len(counts) - 1)] += 1


def by_guard(counts, x):
    for i in range(len(x)):
        if 0 <= x[i] < 256:
            counts[x[i]] += 1


def by_skipping(counts, x):
    for i in range(len(x)):
        at = x[i] + 1
        if at <= 0 or len(counts) - 1 < at:
            continue
        counts[at] += 1


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (by_guard, np.int16),
        (by_skipping, np.int64),
        (by_type, np.uint8),
        (by_mask, np.int32),
        (by_shift, np.uint64),
        (by_remainder, np.int64),
        (by_clamp, np.int64),
    ],
)
def test_subscripts_that_stay_in_range(function, dtype):
    jitted, x = lw.jit(function), np.array([0, 7, -1, 300, -(2**63)]).astype(dtype)
    assert has_unchecked_loop(jitted, np.zeros(256), x)
    for cells in (0, 8, 255, 256, 300):
        for some in (x[:0], x[:2], x):
            counts = np.zeros(cells)
            assert outcome(jitted, counts, some) == outcome(function, counts, some)


def one_too_high(counts, x):
    for i in range(len(x)):
        if 0 <= x[i] <= len(counts):
            counts[x[i]] += 1


def one_too_low(counts, x):
    for i in range(len(x)):
        if not (x[i] < -1 or x[i] >= len(counts)):
            counts[x[i]] += 1


def changed_after_its_guard(counts, x):
    for i in range(len(x)):
        at = x[i]
        if 0 <= at < len(counts):
            at += 1
            counts[at] += 1


@pytest.mark.parametrize("function", [one_too_high, one_too_low, changed_after_its_guard])
def test_a_guard_that_is_not_enough_leaves_the_check(function):
    jitted = lw.jit(function)
    for at in range(-2, 6):
        args = np.zeros(4), np.array([at, at])
        assert outcome(jitted, *args) == outcome(function, *args)


def test_a_gather_tests_sign_and_range_at_once():
    jitted = lw.jit(by_type)
    assert re.search(r"\(uint64_t\)at >=", jitted.schedule(np.zeros(4), np.arange(4)).to_c())
    for cells in (0, 4):
        for at in (-(2**63), -5, -4, -1, 0, 3, 4, 2**63 - 4, 2**63 - 1):
            args = np.zeros(cells), np.array([at, at])
            assert outcome(jitted, *args) == outcome(by_type, *args)
