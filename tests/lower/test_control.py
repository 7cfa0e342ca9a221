"""Flags and bounds from data come back as the loops that the user wrote."""

import re

import numpy as np
import pytest

import loopwright as lw
from loopwright.ir.code import Exit, Gemm, Parallel, While, items
from loopwright.ir.statement import Statement
from loopwright.lower.job import Destination
from loopwright.lower.passes import lower
from loopwright.runtime.library import threads


@lw.kernel
def halve(a: lw.f64[:]):
    for i in range(len(a)):
        while a[i] > 1:
            a[i] /= 2


@lw.kernel
def rows(y: lw.f64[:], first: lw.i64[:], a: lw.f64[:]):
    for r in range(len(y)):
        for p in range(first[r + 1] - 1, first[r] - 1, -1):
            y[r] = y[r] / 2 + a[p]


@lw.kernel
def chase(out: lw.i64[:], link: lw.i64[:]):
    for i in range(len(out)):
        at = out[i]
        while link[at] != at:
            at = link[at]
        out[i] = at


@lw.kernel
def powers(x: lw.f64[:, :], y: lw.f64[:, :], a: lw.f64[:, :]):
    n = len(a)
    while y[0, 0] < 100:
        for i in range(n):
            for j in range(n):
                for k in range(n):
                    y[i, j] += a[i, k] * x[k, j]


def lowered(kernel, script="", fp="strict"):
    schedule = lw.Schedule(kernel, fp=fp)
    schedule.apply(script)
    return schedule, list(items(lower(schedule._program, Destination(), fp).code))


def test_a_while_is_a_while_again_with_no_flag():
    schedule, found = lowered(halve, 'parallelize("i")')
    kinds = [type(item) for item in found]
    assert [kinds.count(kind) for kind in (Parallel, While, Exit, Statement)] == [1, 1, 1, 0]
    assert re.search(r"while \(a\[i\] > 1.0\) {\s+a\[i\] /= 2.0;\s+}", schedule.to_c())
    assert "going" not in schedule.to_c()


@pytest.mark.usefixtures("each_compiler")
def test_bounds_from_data_bound_a_descending_loop():
    schedule, found = lowered(rows, 'parallelize("r", schedule="dynamic")')
    assert not any(isinstance(item, While) for item in found)
    assert "omp_get_num_threads" in schedule.to_c()
    first, a = np.array([0, 3, 3, 1, 7]), np.arange(7.0)
    ours, theirs = np.ones(4), np.ones(4)
    schedule.compile()(ours, first, a)
    rows.py_func(theirs, first, a)
    assert ours.tolist() == theirs.tolist()


@pytest.mark.usefixtures("each_compiler")
@pytest.mark.parametrize("script", ["", 'parallelize("i")'])
def test_a_failed_check_ends_the_while_that_waits_for_it(script):
    compiled, out = lowered(chase, script)[0].compile(), np.arange(4)
    with threads(2):
        compiled(out, np.array([0, 0, 1, 3]))
        assert out.tolist() == [0, 0, 0, 3]
        with pytest.raises(IndexError):
            compiled(np.arange(4), np.array([0, 9, 1, 3]))


def test_a_blas_call_runs_only_while_its_loop_goes_on():
    pytest.importorskip("scipy_openblas32")
    schedule, found = lowered(powers, 'as_matmul("i")', "fast")
    assert sum(isinstance(item, Gemm) for item in found) == 1
    ones, y = np.ones((3, 3)), np.zeros((3, 3))
    schedule.compile()(ones, y, ones)
    assert (y == 102).all()
