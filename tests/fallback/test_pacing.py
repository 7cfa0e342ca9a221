"""What is not worth a crossing stays in CPython. The clock is the test's own."""

import sys

import numpy as np
import pytest

import loopwright as lw
from loopwright.fallback import crossing, pacing


def test_a_tiny_nest_is_not_compiled_until_it_is_large(trial, paced):
    def f(a, n):
        sums = []
        for _ in range(50):
            s = 0.0
            for k in range(n):
                s += a[k]
            sums.append(s)
        return sums

    tried = trial(f)(np.ones(999), 3)
    assert all(not each.specialisations._translations for each in tried.crossings)
    assert tried(np.ones(999), 999).compiled[4] > 3


def test_a_while_that_was_short_many_times_is_watched_again_in_the_next_call(trial, paced):
    def f(starts):
        counts = []
        for x in starts:
            count = 0
            while x > 0:
                x, count = x - 1, count + 1
            counts.append(count)
        return counts

    tried = trial(f)([2] * 500)
    assert not tried.compiled
    assert tried([10_000]).compiled == {4: 1}


def test_calls_in_which_nothing_crosses_go_to_the_function_as_it_was_written(paced):
    def f(a, n):
        for k in range(n):
            a[k] += 1
        return sys._getframe().f_code

    jitted, a = lw.jit(f), np.zeros(999)
    with pytest.warns(lw.FallbackWarning):
        assert [jitted(a, 2) is f.__code__ for _ in range(3)] == [False, False, True]
    assert not any(jitted(a, 999) is f.__code__ for _ in range(3))


def test_types_that_keep_changing_are_compiled_only_so_often(trial, monkeypatch):
    def f(arrays):
        for a in iter(arrays):
            for i in range(len(a)):
                a[i] = i % 5
        return str(len(arrays))

    monkeypatch.setattr(crossing, "_TRANSLATIONS", 1)
    tried = trial(f)([np.zeros(300, dtype) for dtype in "fdif"])
    assert tried.compiled == {2: 2}


@pytest.fixture
def run(monkeypatch):
    """Drives a pacer as a function would, and tells how many of the runs were offered."""
    now = [0.0]
    monkeypatch.setattr(pacing.time, "perf_counter", lambda: now[0])

    def run(pacer, count, size, compiled, interpreted, is_declined=False):
        offered = 0
        for _ in range(count):
            crosses = (size >= pacer.floor or next(pacer.ticks)) and pacer.allows(size)
            offered += crosses
            if crosses and not is_declined:
                pacer.succeeded(size, compiled, is_doubtful=True)
                continue
            if crosses:
                pacer.declined(size, compiled)
            now[0] += interpreted
            if pacer.is_timed:
                pacer.stop()
        return offered

    return run


@pytest.mark.parametrize(
    ("compiled", "interpreted", "is_declined", "least", "most"),
    [
        (3e-6, 1e-6, False, 1, 5),
        (2e-3, 1e-3, False, 1, 20),
        (3e-6, 1e-5, False, 9990, 9999),
        (5e-5, 1e-6, True, 1, 5),
        (5e-5, 1e-4, True, 1, 400),
        (5e-5, 1.0, True, 10000, 10000),
    ],
)
def test_the_faster_way_is_taken(run, compiled, interpreted, is_declined, least, most):
    assert least <= run(pacing.Pacer(1, 256), 10000, 4, compiled, interpreted, is_declined) <= most


def test_a_nest_that_has_lost_is_offered_again_once_it_is_larger_or_longer(run):
    pacer = pacing.Pacer(1, 256)
    run(pacer, 100, 4, 3e-6, 1e-6)
    assert run(pacer, 1, 400, 3e-6, 1e-4) == 1
    assert run(pacer, 2000, 4, 3e-6, 1e-4) > 1400


@pytest.mark.parametrize("earlier", [4, 10])
def test_a_much_larger_run_is_neither_timed_in_cpython_nor_left_to_it(run, earlier):
    pacer = pacing.Pacer(1, 256)
    run(pacer, earlier, 4, 2e-4, 1e-4)
    assert run(pacer, 1, 4000, 2e-4, 1.0) == 1
