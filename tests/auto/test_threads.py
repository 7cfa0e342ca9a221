"""Threads only where they can pay."""

import re

import numpy as np

import loopwright as lw

TARGET = lw.Target(cores=4)


def test_cells_that_would_need_a_lock_get_no_threads(tmp_path):
    path = tmp_path / "count.c"
    path.write_text("""
void flat(int n, const int *x, int *h) { for (int i = 0; i < n; i++) h[x[i]]++; }
void rows(int n, int m, const int *x, int *h) {
  for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) h[x[i * m + j]]++;
}
""")
    for name in "flat", "rows":
        assert "atomic" not in lw.optimize(lw.from_c(path, function=name), target=TARGET).to_c()


def test_threads_do_not_copy_a_table_that_is_longer_than_the_work():
    @lw.jit
    def count(table, keys):
        for key in keys:
            table[key] += 1

    keys = np.arange(10**6) % 7
    if lw.Target.host().cores > 1:
        assert "threads on" in (text := count.explain(np.zeros(100, int), keys))
        assert "idle" not in text and "idle" in count.explain(np.zeros(10**6, int), keys)
    for length in 100, 10**6:
        count(table := np.zeros(length, int), keys)
        assert np.array_equal(table, np.bincount(keys, minlength=length))


def test_a_small_team_in_a_while_loop_has_a_twin_too():
    @lw.kernel
    def halve(d: lw.f64[:, :]):
        while 1 < d[0, 0] < 1000:
            for i in range(len(d)):
                for j in range(d.shape[1]):
                    d[i, j] -= 0.75

    schedule = lw.Schedule(halve)
    schedule.parallelize("i", min_work=30)
    assert schedule.to_c().count("-= 0.75") == 2
    assert schedule.difftest()


def test_a_small_team_in_a_sequential_loop_has_a_twin_without_threads():
    @lw.kernel
    def relax(d: lw.f64[:, :]):
        for k in range(len(d)):
            for i in range(k + 1, len(d)):
                for j in range(len(d)):
                    d[i, j] -= d[k, j]

    schedule = lw.Schedule(relax)
    schedule.parallelize("i", min_work=30)
    assert schedule.to_c().count("-= d[") == 2
    assert schedule.difftest()


def test_the_rows_of_a_sweep_that_tracks_its_change_get_equal_shares():
    @lw.kernel
    def red_black(u: lw.f64[:, :]):
        change = 0.0
        for colour in range(2):
            for i in range(1, u.shape[0] - 1):
                for j in range(1 + (i + colour) % 2, u.shape[1] - 1, 2):
                    new = 0.5 * (u[i - 1, j] + u[i, j + 1])
                    change = max(change, abs(new - u[i, j]))
                    u[i, j] = new
        return change

    schedule = lw.optimize(red_black, target=TARGET)
    assert 'parallelize("i", min_work' in str(schedule.log)
    assert schedule.difftest()


def test_a_lone_strided_loop_is_unrolled_where_it_has_no_threads():
    @lw.kernel
    def add_to_column(a: lw.f32[:, :], x: lw.f32[:]):
        for i in range(len(x)):
            a[i, 0] += x[i]

    schedule = lw.optimize(add_to_column, target=TARGET)
    assert "#pragma GCC unroll 4" in schedule.to_c()
    assert schedule.difftest()


def least_work(function):
    (found,) = re.findall(
        r"min_work=(\d+)", str(lw.optimize(lw.kernel(function), target=TARGET).log)
    )
    return int(found)


def test_the_least_work_leaves_out_borders_and_what_compilers_hoist():
    def plain(a: lw.f64[:, :], h: float):
        for i in range(len(a)):
            for j in range(a.shape[1]):
                a[i, j] *= h

    def with_extras(a: lw.f64[:, :], h: float):
        for i in range(len(a)):
            for j in range(a.shape[1]):
                a[i, j] *= h * h / (2 * (h + 1 / h))
            a[i, 0] = 1 / a[i, 1] / a[i, 2]

    assert least_work(with_extras) == least_work(plain)


def test_the_least_work_counts_the_copies_of_a_short_loop():
    def one(a: lw.f64[:, :, :]):
        for i in range(len(a)):
            for j in range(a.shape[1]):
                a[i, j, 0] = 1 / a[i, j, 0]

    def six(a: lw.f64[:, :, :]):
        for i in range(len(a)):
            for j in range(a.shape[1]):
                for k in range(6):
                    a[i, j, k] = 1 / a[i, j, k]

    assert least_work(six) < least_work(one) / 4
