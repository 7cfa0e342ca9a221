import numpy as np
import pytest

import loopwright as lw
from tests.schedule import kernels as k
from tests.schedule.harness import (
    accepted,
    refused,
    shape_of,
)
from tests.schedule.kernels import Integers, Matrix, Vector


def staged(b: Matrix, a: Matrix):
    n, m = a.shape
    t = np.ones((n, m))
    for i in range(n):
        for j in range(1, m):
            t[i, j] = t[i, j - 1] * a[i, j]
    for p in range(n):
        for q in range(m):
            b[p, q] = t[n - 1 - p, q]


def binned(b: Integers, idx: Integers):
    t = np.zeros(len(b), np.int64)
    for i in range(len(idx)):
        t[idx[i]] += 1
    for j in range(len(b)):
        b[j] = t[j]


def returned(a: Vector):
    t = np.zeros((1, len(a)))
    for i in range(len(a)):
        t[0, i] = a[i]
    return t


def huge(b: Vector):
    t = np.zeros(1_000_000)
    for i in range(min(len(b), 9)):
        b[i] = t[i] + 1.0


@pytest.mark.parametrize(
    ("kernel", "script", "shape"),
    [
        (staged, 'var_split("t", 1, 4); var_reorder("t", [2, 0, 1])', (4, None, None)),
        (staged, 'var_split("t", 0, 4); var_split("t", 1, 3); var_merge("t", 1)', (None, 6, None)),
        (
            staged,
            'var_merge("t", 0); var_split("t", 0, 4); var_reorder("t", [1, 0])',
            (4, None, None),
        ),
        (
            staged,
            'var_merge("t", 0); var_unsqueeze("t", 1); var_reorder("t", [1, 0])',
            (1, None, None),
        ),
        (staged, 'var_unsqueeze("t", 1); var_squeeze("t", 1)', (None, None)),
        (staged, 'var_split("t", 0, 1); var_squeeze("t", 1)', (None, None)),
        (staged, 'var_skew("t", 1, 0, 2); var_reorder("t", [1, 0])', (None, None)),
        (staged, 'var_skew("t", 0, 1, -3)', (None, None)),
        (binned, 'var_split("t", 0, 2); var_reorder("t", [1, 0])', (2, None)),
        (k.temporary, 'var_unsqueeze("t", 0); parallelize("i")', (1,)),
    ],
)
def test_accepted(kernel, script, shape):
    assert shape_of(accepted(kernel, script), "t") == shape


def test_a_layout_composes_with_tiles_and_threads():
    script = """
        var_split("t", 1, 2)
        var_reorder("t", [1, 0, 2])
        set_mem_type("t", "heap")
        (rows, _), (p, _) = tile(["p", "q"], [2, 3])
        copy = cache(p, "t")
        var_merge(copy, 1)
        var_unsqueeze(copy, 0)
        set_mem_type(copy, "stack")
        parallelize(rows)
    """
    accepted(staged, script, compiled=True)


@pytest.mark.parametrize(
    ("kernel", "script", "reason"),
    [
        (staged, 'var_split("a", 0, 2)', "cache it first"),
        (returned, 'var_squeeze("t", 0)', "is returned"),
        (staged, 'var_split("t", 2, 2)', "out of range"),
        (staged, 'var_split("t", 0, 0)', "at least 1"),
        (staged, 'var_merge("t", 1)', "out of range"),
        (staged, 'var_reorder("t", [0, 0])', "once"),
        (staged, 'var_skew("t", 1, 1)', "different dimensions"),
        (staged, 'var_skew("t", 0, 2)', "out of range"),
        (staged, 'var_unsqueeze("t", 3)', "out of range"),
        (staged, 'var_squeeze("t", 0)', "extent one"),
        (staged, 'set_mem_type("t", "stack")', "no constant size"),
        (staged, 'set_mem_type("t", "shared")', '"stack" or "heap"'),
        (huge, 'set_mem_type("t", "stack")', "8000000 bytes"),
    ],
)
def test_not_applicable(kernel, script, reason):
    refused(kernel, script, lw.NotApplicable, reason)
