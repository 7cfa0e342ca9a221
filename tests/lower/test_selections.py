"""Running extrema keep the bits of the plain loop among threads and lanes."""

import numpy as np
import pytest

import loopwright as lw

MARKS = ['vectorize("i")', 'parallelize("i")', 'vectorize("i")\nparallelize("i")']


def extremes(a: lw.f64[:], start: lw.f64):
    top = low = last = widest = start
    first_at = last_at = -1
    improved = False
    for i in range(len(a)):
        if a[i] > top:
            top, first_at, improved = a[i], i, True
        if a[i] <= last:
            last_at = 2 * i + 1
            last = a[i]
        if a[i] < low:
            low = a[i]
        widest = np.maximum(widest, a[i])
    return top, first_at, improved, last, last_at, low, widest


def samples():
    """Mostly zeros of both signs, so that there are ties everywhere."""
    rng = np.random.default_rng(0)
    pools = [0.0, -0.0], [0.0, -0.0, -1, -1, -1], [0.0, -0.0, 1, 1, 1], [-np.inf], [np.nan, 1, 2]
    for length in (0, 5, 300, 64 * 300 + 7):
        for pool in pools:
            yield rng.choice(pool, length)
        yield rng.normal(size=length).round()


def bits(values):
    return [repr(each.item() if isinstance(each, np.generic) else each) for each in values]


def compiled(function, script):
    schedule = lw.Schedule(lw.kernel(function))
    schedule.apply(script)
    return schedule.compile()


@pytest.mark.parametrize("script", MARKS)
def test_zeros_ties_and_nans_come_out_as_in_order(script):
    fast, plain = compiled(extremes, script), compiled(extremes, "")
    for a in samples():
        for start in map(np.float64, (-np.inf, -0.0, np.inf, np.nan)):
            reference = extremes if len(a) < 1000 else plain
            assert bits(fast(a, start)) == bits(reference(a, start))


@pytest.mark.parametrize(("kind", "lanes"), [(lw.bool_, 64), (lw.i16, 32), (lw.f64, 16)])
def test_the_narrowest_cells_set_the_number_of_lanes(kind, lanes):
    def nearest(a: lw.f64[:], is_open: kind[:]):
        best, at = np.inf, -1
        for i in range(len(a)):
            if is_open[i] and a[i] < best:
                best, at = a[i], i
        return at

    schedule = lw.Schedule(lw.kernel(nearest))
    schedule.vectorize("i")
    assert f"best_lanes[{lanes}];" in schedule.to_c()
    fast, rng = schedule.compile(), np.random.default_rng(0)
    for length in (255, 1023, 1024, 1087, 5000):
        a, is_open = rng.integers(99, size=length) / 2, rng.integers(2, size=length)
        assert fast(a, is_open.astype(kind.numpy)) == nearest(a, is_open)


def test_rows_take_threads_and_columns_lanes_backwards():
    def f(a: lw.f32[:, :], best: lw.f32[1], at: lw.i64[1]):
        row = 0
        for i in range(len(a)):
            for j in range(a.shape[1] - 1, -1, -2):
                if a[i, j] != 3 and a[i, j] > best[0]:
                    best[0] = a[i, j]
                    row, at[0] = i, j
        return row

    fast = compiled(f, 'parallelize("i")\nvectorize("j")')
    a = np.random.default_rng(1).normal(size=(5, 701)).round().astype(np.float32)
    for start in (-9, 9):
        ours, theirs = ((np.float32([start]), np.array([-1])) for _ in range(2))
        assert (fast(a, *ours), ours) == (f(a, *theirs), theirs)


def test_numpys_argmax_finds_the_first_nan():
    def f(a: lw.f64[:]):
        return a.argmax(), a.min()

    schedule = lw.optimize(lw.kernel(f))
    assert "parallelize" in str(schedule.log)
    fast = schedule.compile()
    for a in filter(len, samples()):
        assert fast(a)[0] == a.argmax()


def second_best(a: lw.f64[:]):
    best = second = -np.inf
    for i in range(len(a)):
        if a[i] > best:
            second = best
            best = a[i]
    return second


def counts_records(a: lw.f64[:]):
    best, count = -np.inf, 0
    for i in range(len(a)):
        if a[i] > best:
            best = a[i]
            count += 1
    return count


def running(a: lw.f64[:]):
    best = -np.inf
    for i in range(len(a)):
        if a[i] > best:
            best = a[i]
        a[i] = best


def stores_another(a: lw.f64[:]):
    best = -np.inf
    for i in range(len(a)):
        if a[i] > best:
            best = a[i] + 1
    return best


def looks_up(a: lw.f64[:], table: lw.f64[:]):
    best = found = -np.inf
    for i in range(len(a)):
        if a[i] > best:
            best, found = a[i], table[int(a[i])]
    return found


def forgets_after_a_nan(a: lw.f64[:]):
    best = -np.inf
    for i in range(len(a)):
        best = max(a[i], best)
    return best


@pytest.mark.parametrize(
    "function",
    [second_best, counts_records, running, stores_another, looks_up, forgets_after_a_nan],
)
def test_what_sees_more_than_the_final_best_keeps_its_order(function):
    with pytest.raises(lw.ScheduleError):
        lw.Schedule(lw.kernel(function)).parallelize("i")


def test_only_extrema_without_ties_may_trade_places():
    def signed(a: lw.f64[:, :]):
        best = -1.0
        for i in range(len(a)):
            for j in range(a.shape[1]):
                if a[i, j] > best:
                    best = a[i, j]
        return best

    def others(a: lw.f64[:, :], k: lw.i64[:, :]):
        error, most, total, some, every, seen = 0.0, 0, 0, False, True, False
        for i in range(len(a)):
            for j in range(a.shape[1]):
                if abs(a[i, j]) > error:
                    error = abs(a[i, j])
                if most <= i - j:
                    most = i - j
                total = total + j if a[i, j] > 0 else total
                some = some or a[i, j] > 1
                every = a[i, j] < 1 and every
                if k[i, j] == 7:
                    seen = True
        return error, most, total, some, every, seen

    with pytest.raises(lw.IllegalSchedule):
        lw.Schedule(lw.kernel(signed)).reorder("j", "i")
    fast = compiled(others, 'reorder("j", "i")\nparallelize("j")\nvectorize("i")')
    a, k = np.random.default_rng(2).normal(size=(9, 7)), np.arange(63).reshape(9, 7)
    a[0, 1] = np.nan
    assert fast(a, k) == others(a, k)


def test_what_or_skips_may_be_out_of_bounds():
    def f(a: lw.f64[:], count: int):
        some = False
        for i in range(count):
            some = some or a[i] > 0
        return some

    assert compiled(f, "")(np.array([0.0, 1]), 9)


def test_a_clamp_is_no_reduction_and_keeps_the_text_that_scripts_quote():
    def f(a: lw.f64[:]):
        for i in range(len(a)):
            x = a[i]
            if x > 0.5:
                x = 0.5
            if x > a[i]:
                a[i] = x

    assert not any(each.update for each in lw.kernel(f)._program.statements)


def test_outcomes_that_are_kept_come_from_the_whole_loop():
    def records(a: lw.f64[:], is_record: lw.bool_[:]):
        best = -np.inf
        for i in range(len(a)):
            is_record[i] = a[i] > best
            if is_record[i]:
                best = a[i]

    for script in MARKS:
        with pytest.raises(lw.ScheduleError):
            compiled(records, script)
    a = np.random.default_rng(0).random(300_000)
    lw.jit(records)(a, found := np.zeros(len(a), bool))
    assert np.array_equal(found, a == np.maximum.accumulate(a))


def test_a_lane_takes_a_merged_loop_in_order():
    def least_row(a: lw.i32[:, :]):
        best, row = lw.i32(1), -1
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                if a[i, j] < best:
                    best, row = a[i, j], i
        return row

    schedule = lw.Schedule(lw.kernel(least_row))
    schedule.apply('vectorize("i")\nmerge("i", "j")')
    assert "collapse" not in schedule.to_c()
    a = np.random.default_rng(0).integers(-999, 999, (290, 2), np.int32)
    assert schedule.compile()(a) == least_row(a)
