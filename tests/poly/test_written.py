"""The loops that are read off the domains run what CPython runs, with no work by isl."""

import pytest

from loopwright.ir.code import For, If, items
from loopwright.poly import loopgen
from loopwright.poly.budget import job, per_question
from tests.schedule import kernels as k
from tests.schedule.harness import assert_same_values, scheduled


def strided(a: k.Matrix):
    n, m = a.shape
    for i in range(n - 1, 0, -2):
        for j in range(i % 3, m, 3):
            if j >= 2:
                a[i, j] += a[i - 1, j] + j


def branching(a: k.Matrix):
    n, m = a.shape
    if n != 2:
        for i in range(n):
            for j in range(max(i - 2, 0), min(i + 3, m)):
                if i == j:
                    a[i, j] *= 2
                elif (i + j) % 3 or j < 1:
                    a[i, j] += a[n - 1 - i, j]


def last_value(a: k.Vector):
    t = 0.0
    for i in range(len(a)):
        t = a[i] * 2
        a[i] = t + 1
    return t


@pytest.mark.parametrize(
    ("function", "script"),
    [
        (strided, ""),
        (strided, 'parallelize("i")'),
        (branching, ""),
        (branching, 'cut("i", 3)'),
        (last_value, 'parallelize("i")'),
    ],
)
def test_they_compute_what_the_source_does(function, script, monkeypatch):
    schedule = scheduled(function, script)
    monkeypatch.setattr(loopgen, "_LIGHT_WORK", -1)
    with job():
        assert_same_values(function, schedule.compile())


@pytest.mark.parametrize("function", [strided, branching])
def test_the_source_needs_no_question_to_isl(function):
    program = scheduled(function)._program
    with per_question(-1):
        block = loopgen.generate_as_written(program)
    assert sum(isinstance(item, For) for item in items(block)) == 2


def test_bounds_and_strides_need_no_tests():
    found = list(items(loopgen.generate_as_written(scheduled(strided)._program)))
    assert [item.step for item in found if isinstance(item, For)] == [-2, 3]
    assert not any(isinstance(item, If) for item in found)
