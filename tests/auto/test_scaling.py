"""The model of many cores, on schedules whose speed-up can be worked out by hand, and the rules'
plans for many cores."""

from dataclasses import replace

import numpy as np
import pytest

import loopwright as lw
from benchmarks.kernels import CASES
from benchmarks.shapes import Shaper
from loopwright.auto.cycles import TEAM
from loopwright.auto.scaling import scaling

TARGET = lw.Target(cores=16, vector_bits=512, vector_registers=32, l2_bytes=2**20)
# Beside so long a row, a team costs nothing.
LONG = 10**9


@lw.kernel
def rows(a: lw.f64[:, :], steps: int, n: int, m: int):
    for _t in range(steps):
        for i in range(n):
            for j in range(m):
                a[i, j] *= 2.0


@lw.kernel
def triangle(a: lw.f64[:, :, :], n: int, m: int):
    for i in range(n):
        for j in range(i + 1):
            for k in range(m):
                a[i, j, k] *= 2.0


@lw.kernel
def waves(a: lw.f64[:, :, :], n: int, m: int):
    for w in range(2 * n - 1):
        for i in range(max(w - n + 1, 0), min(w + 1, n)):
            for k in range(m):
                a[i + 1, w - i + 1, k] = a[i, w - i + 1, k] + a[i + 1, w - i, k]


@lw.kernel
def two_passes(a: lw.f64[:, :], n: int, m: int):
    for first in range(n):
        for j in range(m):
            a[first, j] *= 2.0
    for i in range(9 * n):
        for k in range(m):
            a[i, k] *= 2.0


def modelled(kernel, sizes, steps='parallelize("i")'):
    schedule = lw.Schedule(kernel)
    schedule.apply(steps)
    program = schedule._program
    return scaling(program, {each.name: LONG for each in program.sizes} | sizes, TARGET)


def about(expected):
    return pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(("n", "on_16", "on_64"), [(3, 3, 3), (20, 10, 20), (64_000, 16, 64)])
def test_a_team_ends_with_its_last_thread(n, on_16, on_64):
    found = modelled(rows, {"steps": 5, "n": n})
    assert (found.speed_up(16), found.speed_up(64), found.parallelism) == about((on_16, on_64, n))
    assert (found.limit(16) is None) == (on_16 == 16)


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        # Of the 12,880 rows, the last thread has 151 + ... + 160, or 16 + 32 + ... + 160.
        ("", 12880 / 1555),
        (", chunk=1", 12880 / 880),
        (', schedule="dynamic"', 12880 / 880),
        (', schedule="dynamic", chunk=80', 12880 / 9640),
    ],
)
def test_a_triangle_is_dealt_as_openmp_deals_it(how, expected):
    assert modelled(triangle, {"n": 160}, f'parallelize("i"{how})').speed_up(16) == about(expected)


def test_guided_chunks_shrink_and_parts_are_whole():
    sizes = {"steps": 1, "n": 160}
    # The first chunk is a whole share, and those after it fill the other threads up evenly.
    assert modelled(rows, sizes, 'parallelize("i", schedule="guided")').speed_up(16) == about(16)
    assert modelled(rows, sizes, 'split("i", nparts=5)\nparallelize("i_outer")').speed_up(
        16
    ) == about(5)


def test_each_wave_is_as_wide_as_it_is():
    found = modelled(waves, {"n": 20})
    # Of the 39 waves, the 7 that are wider than 16 take two turns.
    assert (found.speed_up(16), found.speed_up(64)) == about((400 / 46, 400 / 39))
    assert "too few or uneven iterations" in found.limit(16)


def test_a_serial_part_obeys_amdahl():
    found = modelled(two_passes, {"n": 16})
    assert found.speed_up(16) == about(1 / (0.1 + 0.9 / 16))
    assert found.limit(16).startswith('60% of the time is lost where "first" of line')


def test_each_team_is_paid_for():
    found = modelled(rows, {"steps": 1000, "n": 16, "m": 1000})
    assert found.time(16) == about(found.work / 16 + 1000 * TEAM)
    assert found.speed_up(16) < 2 and "starts and ends its teams" in found.limit(16)


def test_copies_of_a_long_table_keep_threads_from_starting():
    @lw.kernel
    def count(table: lw.i64[:], keys: lw.i64[:]):
        for i in range(len(keys)):
            table[keys[i]] += 1

    steps = 'parallelize("i", min_work=1000)'
    short, long = (modelled(count, {"table_0": n}, steps).speed_up(16) for n in (100, LONG))
    assert short == about(16) and long == about(1)


def test_merged_loops_are_shared_out_as_one():
    @lw.kernel
    def planes(a: lw.f64[:, :, :], n: int, m: int):
        for i in range(n):
            for j in range(n):
                for k in range(m):
                    a[i, j, k] *= 2.0

    assert modelled(planes, {"n": 4}).speed_up(16) == about(4)
    assert modelled(planes, {"n": 4}, 'merge("i", "j")\nparallelize("i_j")').speed_up(16) == about(
        16
    )


def test_min_work_and_versions_decide_as_in_the_code():
    steps = f'version("n < 20")\nparallelize("i", min_work={64 * 10**7})'
    calls = (16, LONG), (64, 10**7 - 1), (64, 10**7)
    gains = [modelled(rows, {"steps": 1, "n": n, "m": m}, steps).speed_up(16) for n, m in calls]
    assert gains == about([1, 1, 16])
    assert modelled(rows, {"steps": 0, "n": 64}, steps).speed_up(16) == 1


@pytest.mark.parametrize("name", ["orthogonalize", "smooth_3d"])
@pytest.mark.slow
def test_plans_for_many_cores_have_work_for_them(name):
    case = CASES[name]
    few, many = (lw.optimize(case.kernel, target=replace(TARGET, cores=n)) for n in (2, 16))
    sizes = Shaper(case).sizes_for(10**9)
    before, after = (scaling(each._program, sizes, TARGET) for each in (few, many))
    assert after.time(16) < 0.9 * before.time(16)
    assert many.difftest()


def planned_for_16(kernel, **sizes):
    schedule = lw.optimize(kernel, target=TARGET)
    assert schedule.difftest()
    program = schedule._program
    return scaling(program, {each.name: LONG for each in program.sizes} | sizes, TARGET)


def test_a_few_long_rows_are_shared_out_in_pieces():
    @lw.kernel
    def scale(a: lw.f64[:, :], n: int, m: int):
        for i in range(n):
            for j in range(m):
                a[i, j] *= 2.0

    assert planned_for_16(scale, n=3, m=10**8).speed_up(16) > 15
    assert 'vectorize("j' in str(lw.optimize(scale, target=TARGET).log)
    assert "simd" in lw.optimize(scale, target=TARGET).to_c()


@pytest.mark.slow
def test_a_skewed_loop_is_dealt_as_threads_finish():
    assert (
        planned_for_16(CASES["polynomial_product"].kernel, a_0=10**5, b_0=10**5).speed_up(16) > 15
    )


@pytest.mark.slow
def test_a_factorisation_in_place_has_wide_waves():
    @lw.kernel
    def cholesky(a: lw.f64[:, :], n: int):
        for i in range(n):
            for j in range(i):
                for k in range(j):
                    a[i, j] -= a[i, k] * a[j, k]
                a[i, j] /= a[j, j]

    assert planned_for_16(cholesky, n=4000).speed_up(64) > 30


def test_waves_whose_bounds_are_dear_keep_to_two_axes():
    @lw.kernel
    def fields(
        ex: lw.f64[:, :], ey: lw.f64[:, :], hz: lw.f64[:, :], edge: lw.f64[:], n: int, m: int
    ):
        for t in range(len(edge)):
            for j in range(m):
                ey[0, j] = edge[t]
            for i in range(1, n):
                for j in range(m):
                    ey[i, j] -= hz[i, j] - hz[i - 1, j]
            for i in range(n):
                for j in range(1, m):
                    ex[i, j] -= hz[i, j] - hz[i, j - 1]
            for i in range(n - 1):
                for j in range(m - 1):
                    hz[i, j] -= ex[i, j + 1] - ex[i, j] + ey[i + 1, j] - ey[i, j]

    notes = " ".join(lw.optimize(fields, target=TARGET).notes)
    assert "run in waves" in notes and "budget" not in notes


def test_the_finer_waves_of_a_factorisation_stay_within_the_budget():
    @lw.kernel
    def doolittle(a: lw.f64[:, :], n: int):
        for row in range(n):
            for column in range(row):
                for k in range(column):
                    a[row, column] -= a[row, k] * a[k, column]
                a[row, column] /= a[column, column]
            for column in range(row, n):
                for k in range(row):
                    a[row, column] -= a[row, k] * a[k, column]

    assert planned_for_16(doolittle, n=4000).speed_up(16) > 12


@pytest.mark.slow
def test_a_substitution_has_threads():
    @lw.kernel
    def backwards(u: lw.f64[:, :], x: lw.f64[:], n: int):
        for i in range(n - 1, -1, -1):
            for j in range(i + 1, n):
                x[i] -= u[i, j] * x[j]

    @lw.kernel
    def forwards(low: lw.f64[:, :], x: lw.f64[:], n: int):
        for i in range(n):
            for j in range(i):
                x[i] -= low[i, j] * x[j]

    assert planned_for_16(forwards, n=20_000).speed_up(16) > 12
    # Each row's first term is the row before, so there is nothing to share.
    assert planned_for_16(backwards, n=20_000).speed_up(16) == about(1)


def test_explain_says_that_it_is_a_model(monkeypatch):
    @lw.jit
    def smooth(a, b):
        for i in range(len(a)):
            for j in range(1, a.shape[1]):
                a[i, j] = np.sin(a[i, j - 1]) + b[j]

    monkeypatch.setattr(lw.Target, "host", lambda: replace(TARGET, cores=2))
    text = smooth.explain(np.ones((4, 10**6)), np.ones(10**6))
    assert "By a model of its work and span:\n  4.0x on 16 cores, 4.0x on 64 cores" in text
    assert "it ignores memory bandwidth, and keeps the schedule made for 2 cores" in text
