import math
import multiprocessing
import os
import signal
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import loopwright as lw
from loopwright.frontend.kernel import program_of
from loopwright.ir.affine import var
from loopwright.ir.tree import map_leaves
from loopwright.testing.bench import Bench
from loopwright.testing.difftest import Original, difftest
from loopwright.testing.sizes import largest_tile


@lw.kernel
def scale(a: lw.f64[:], b: lw.f64[:]):
    for i in range(len(a)):
        a[i] = 3 * b[i]


@lw.kernel
def prefix(a: lw.f64[:]):
    for i in range(1, len(a)):
        a[i] += a[i - 1]


@lw.kernel
def cholesky(A: lw.f64[:, :]):
    for i in range(A.shape[0]):
        for j in range(i):
            for k in range(j):
                A[i, j] -= A[i, k] * A[j, k]
            A[i, j] /= A[j, j]
        for k in range(i):
            A[i, i] -= A[i, k] * A[i, k]
        A[i, i] = math.sqrt(A[i, i])


@lw.kernel
def histogram(counts: lw.i64[:], keys: lw.i32[:], margin: int):
    for i in range(margin, len(keys) - margin):
        counts[keys[i]] += 1


@lw.kernel
def total(a: lw.f32[:, :]):
    s = lw.f32(0)
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            s += a[i, j]
    return s


def with_leaves(program, change):
    """An unchecked change, such as a faulty step might make."""
    return replace(program, body=map_leaves(program.body, change))


def mismatch(candidate, tile=1):
    with pytest.raises(lw.Mismatch) as caught:
        Original(scale).compare(candidate, "strict", tile)
    return caught.value


def test_a_wrong_order_is_found_and_the_inputs_show_it():
    backwards = with_leaves(program_of(prefix), lambda leaf: replace(leaf, positions=(-var("i"),)))
    with pytest.raises(lw.Mismatch, match=r"a\[2\] is .*, not ") as caught:
        difftest(prefix, backwards, "strict")
    assert len(caught.value.inputs["a"]) >= 3
    assert caught.value.place.file == __file__


def test_a_fault_in_the_third_tile_is_found():
    schedule = lw.Schedule(scale)
    schedule.split("i", 500)
    assert largest_tile(schedule._program) == 500
    holed = with_leaves(schedule._program, lambda leaf: replace(leaf, filter=var("i") < 1001))
    with pytest.raises(lw.Mismatch, match=r"a\[1001\]"):
        difftest(scale, holed, "strict")


def test_one_bit_is_a_difference():
    def nearly(a, b):
        a[:] = np.nextafter(3 * b[: len(a)], np.inf)

    assert "a[0]" in str(mismatch(nearly))


@pytest.mark.parametrize("offset", [-1, 0])
def test_a_write_beside_an_array_is_noticed(offset):
    def overrunning(a, b):
        scale(a, b)
        if len(a):
            start = (a.ctypes.data - a.base.ctypes.data) // a.itemsize
            a.base[start + (offset or len(a))] += 1

    assert "writes outside a" in str(mismatch(overrunning))


def test_a_fault_at_empty_sizes_is_found():
    def needy(a, b):
        b[0]
        scale(a, b)

    assert mismatch(needy).inputs["a"].size == 0


def test_a_solver_gets_inputs_that_keep_it_finite():
    report = lw.Schedule(cholesky).difftest()
    side = max(report.largest.values())
    assert report.doubt is None
    assert report.cells >= 40 * 41 // 2 and side >= 40


def test_lookups_stay_in_range_and_a_margin_leaves_work():
    report = lw.Schedule(histogram).difftest()
    assert report.doubt is None and report.cells > 20


def test_nothing_but_nan_proves_nothing():
    @lw.kernel
    def imaginary(a: lw.f64[:]):
        for i in range(len(a)):
            a[i] = np.sqrt(-1 - a[i] * a[i])

    with pytest.warns(UserWarning, match="only NaN or infinity came out in a"):
        assert lw.Schedule(imaginary).difftest().cells == 0


def test_a_reordered_sum_passes_only_within_rounding():
    schedule = lw.Schedule(total, fp="fast")
    schedule.reorder("j", "i")
    schedule.parallelize("j")
    assert not schedule.difftest().exact
    with pytest.raises(lw.Mismatch, match="the result"):
        difftest(total, schedule._program, "strict")


def test_a_lost_term_is_beyond_rounding():
    holed = with_leaves(
        program_of(total),
        lambda leaf: replace(leaf, filter=var("j") >= 1) if leaf.positions else leaf,
    )
    with pytest.raises(lw.Mismatch):
        difftest(total, holed, "fast")


def test_bench_keeps_the_sizes_it_is_given_and_checks_the_result():
    program = program_of(histogram)
    timing = Bench(histogram, program, "strict").at({"margin": 7, "keys_0": 100})
    assert (timing.sizes["margin"], timing.sizes["keys_0"]) == (7, 100)
    holed = with_leaves(program, lambda leaf: replace(leaf, filter=var("i") > 7))
    with pytest.raises(lw.Mismatch):
        Bench(histogram, holed, "strict").at({"margin": 7, "keys_0": 100})


def test_a_crash_is_a_mismatch_that_the_caller_outlives():
    def crashing(a, b):
        if len(a) == 2:
            os.kill(os.getpid(), signal.SIGSEGV)
        scale(a, b)

    found = mismatch(crashing)
    assert "crashes (Segmentation fault)" in str(found) and len(found.inputs["a"]) == 2


def test_an_error_in_the_tester_is_no_mismatch():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        Original(scale).compare(lambda a, b: 1 / 0, "strict", 1)


def test_a_threshold_of_the_source_is_crossed():
    @lw.kernel
    def late(a: lw.f64[:]):
        for i in range(len(a)):
            if i >= 50_000:
                a[i] += 1

    assert lw.Schedule(late).difftest().largest["a_0"] > 100_000


def test_rounding_that_the_original_magnifies_is_no_mismatch():
    @lw.kernel
    def orbit(x: lw.f64[:], steps: int):
        for _ in range(steps):
            for i in range(len(x)):
                x[i] = 1 - 1.9 * x[i] * x[i]

    def reassociated(x, steps):
        for _ in range(steps):
            x[:] = 1 - 1.9 * (x * x)

    compare = partial(Original(orbit).compare, fp="fast", tile=1, sizes={"x_0": 9, "steps": 300})
    report = compare(reassociated)
    assert report.skipped and report.doubt
    with pytest.raises(lw.Mismatch, match="crashes"):
        compare(lambda x, steps: os.abort())


def test_sizes_can_be_given_and_a_worker_of_a_pool_can_test():
    def work():
        os._exit(lw.Schedule(scale).difftest(sizes={"a_0": 77}).largest["a_0"])

    worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    worker.start()
    worker.join()
    assert worker.exitcode == 77
