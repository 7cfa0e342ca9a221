import numpy as np
import pytest

import loopwright as lw
from tests.schedule import kernels as k
from tests.schedule.harness import (
    accepted,
    loop_names,
    refused,
    shape_of,
)
from tests.schedule.kernels import Integers, Matrix, Vector


def box(out: Matrix, a: Matrix):
    n, m = a.shape
    t = np.empty((n, m))
    for i in range(n):
        for j in range(m - 2):
            total = 0.0
            for d in range(3):
                term = a[i, j + d] * 0.25
                total += term
            t[i, j] = total
    for y in range(n - 2):
        for x in range(m - 2):
            total = 0.0
            for e in range(3):
                total += t[y + e, x]
            out[y, x] = total


def row_sums(b: Vector, a: Matrix):
    n, m = a.shape
    t = np.zeros(n)
    for i in range(n):
        for p in range(m):
            t[i] += a[i, p]
    for j in range(n - 1, 0, -2):
        b[j] = t[j] - t[j - 1]


def two_readers(b: Vector, c: Vector, a: Vector):
    t = np.empty(len(a))
    for i in range(len(a)):
        half = a[i] * 0.5
        t[i] = half + 1.0
        c[i] = half
    for j in range(1, len(a)):
        b[j] = t[j - 1]
    for r in range(len(a)):
        c[r] += t[r]


def three_stages(b: Vector, a: Vector):
    u, t = np.empty(len(a)), np.empty(len(a))
    for h in range(len(a)):
        u[h] = a[h] * 3.0
    for i in range(1, len(a)):
        t[i] = u[i] - u[i - 1]
    for j in range(2, len(a)):
        b[j] = t[j] * t[j - 1]


def scan(b: Vector, a: Vector):
    t = np.zeros(len(a))
    for i in range(1, len(a)):
        t[i] = t[i - 1] + a[i]
    for j in range(len(a)):
        b[j] = t[j]


def in_place(a: Vector):
    t = np.empty(len(a))
    for i in range(len(a)):
        t[i] = a[i] * 0.5
    for j in range(1, len(a)):
        a[j] = t[j - 1] + t[j]


def looked_up(b: Vector, a: Vector, idx: Integers):
    t = np.empty(len(a))
    for i in range(len(a)):
        t[i] = a[i] * 0.5
    for j in range(len(b)):
        b[j] = t[idx[j]]


@pytest.mark.parametrize(
    ("kernel", "script", "shape"),
    [
        (k.pipeline, 'compute_at("t", "j")', (3,)),
        (k.blur, 'compute_at("t", "y"); parallelize("y")', (3, None)),
        (k.blur, 'tile(["y", "x"], [2, 4]); compute_at("t", "x_tile"); vectorize("j")', (4, 4)),
        (k.blur, 'split("j", 2); compute_at("t", "x")', (3, 1)),
        (k.pipeline, 'o, _ = split("j", 4); separate_tail(); compute_at("t", o)', (6,)),
        (k.row_buffer, 'compute_at("row", "k")', None),
        (box, 'o, _ = split("y", 2); compute_at("t", o); parallelize(o)', (4, None)),
        (row_sums, 'compute_at("t", "j"); parallelize("j")', (2,)),
        (two_readers, 'compute_at("t", "j"); compute_at("t", "r")', (1,)),
        (three_stages, 'o, _ = split("j", 3); compute_at("t", o); compute_at("u", o)', (4,)),
        (in_place, 'reverse("j"); compute_at("t", "j")', (2,)),
        (looked_up, 'compute_at("t", "j")', (None,)),
    ],
)
def test_accepted(kernel, script, shape):
    s = accepted(kernel, script)
    assert shape is None or shape_of(s, "t") == shape


def test_each_thread_computes_its_own_tile():
    script = 'tile(["y", "x"], [2, 4]); compute_at("t", "x_tile"); parallelize("y_tile")'
    s = accepted(box, script, compiled=True)
    assert loop_names(s)[0] == "y_tile" and loop_names(s).count("d") == 1


@pytest.mark.parametrize(("kernel", "array"), [(in_place, "a"), (scan, "t")])
def test_illegal(kernel, array):
    assert refused(kernel, 'compute_at("t", "j")').witness.array == array


@pytest.mark.parametrize(
    ("script", "reason"),
    [('compute_at("t", "i")', "before"), ('compute_at("a", "j")', "an argument")],
)
def test_not_applicable(script, reason):
    refused(k.pipeline, script, lw.NotApplicable, reason)


def test_sizes_that_no_call_can_have_do_not_keep_a_local_shared():
    def first_three(a: Vector, n: int):
        t = np.ones(n)
        for i in range(3):
            a[i] += t[i]

    accepted(first_three, 'compute_at("t", "i"); parallelize("i")')
