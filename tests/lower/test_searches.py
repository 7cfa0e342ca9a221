"""A search that passes over whole blocks ends where the plain loop does."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.function import emit_unit


def first_unlike(a, b):
    for i in range(1, len(a)):
        if a[i] > b[i] or a[i] < b[i - 1]:
            return i
    return -1


def common_prefix(a, b):
    i = 0
    while i < len(a) and a[i] == b[i]:
        i += 1
    return i


def are_equal(a, b):
    equal = True
    for i in range(len(a)):
        if a[i] != b[i]:
            equal = False
            break
    return equal


def counts_on_the_way(a, b):
    total = 0
    for i in range(len(a)):
        total += i
        if a[i] != b[i]:
            break
    return total


@pytest.mark.parametrize(
    ("function", "dtype"),
    [(first_unlike, "f4"), (common_prefix, "u1"), (are_equal, "f8"), (counts_on_the_way, "i8")],
)
def test_each_place_of_the_exit(function, dtype):
    jitted = lw.jit(function, fallback=False)
    for length in 2, 16, 17, 48, 49, 80, 131:
        for place in range(length + 1):
            a, b = np.ones(length, dtype), np.ones(length, dtype)
            a[place::37] = 2
            assert jitted(a, b) == function(a, b)
    source = emit_unit([("f", jitted.schedule(a, b)._program)], "strict").source
    assert ("reached" in source) == (function is not counts_on_the_way)


def test_no_block_reads_past_a_shorter_array():
    jitted, a = lw.jit(are_equal, fallback=False), np.ones(1000)
    assert not jitted(a, np.r_[np.ones(49), 2])
    with pytest.raises(IndexError):
        jitted(a, np.ones(50))
