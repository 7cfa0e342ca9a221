"""Signals during a compiled call."""

import os
import signal
import sys
import threading
import time

import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.function import emit_unit
from loopwright.ir import process
from loopwright.lower import polls
from loopwright.runtime.library import threads
from tests.runtime.children import in_a_child

FOR_EVER = 10**14


@lw.kernel
def orbit(x: lw.f64[:], steps: int):
    for _ in range(steps):
        for i in range(len(x)):
            x[i] = 3.9 * x[i] * (1.0 - x[i])


@lw.kernel
def orbits(x: lw.f64[:], steps: int):
    for i in range(len(x)):
        for _ in range(steps, 0, -1):
            x[i] = 3.9 * x[i] * (1.0 - x[i])


@lw.kernel
def last_orbit(x: lw.f64[:], steps: int):
    for i in range(len(x)):
        if i == len(x) - 1:
            for _ in range(steps):
                x[i] = 3.9 * x[i] * (1.0 - x[i])
        x[i] += 0.001


@lw.kernel
def count(x: lw.f64[:], steps: int):
    total = 0
    for i in range(steps):
        total += i * i % 7
    x[0] = total


@lw.kernel
def count_rows(x: lw.f64[:], steps: int):
    total = 0
    for i in range(steps):
        for j in range(len(x)):
            total += i * j % 7
    x[0] = total


def compiled(kernel, script=""):
    schedule = lw.Schedule(kernel)
    schedule.apply(script)
    return schedule.compile()


def soon(number=signal.SIGINT):
    """Send a signal once the main thread has been in a kernel for a while."""

    def send():
        main = threading.main_thread().ident
        while sys._current_frames()[main].f_code.co_name not in ("_run", "__call__"):
            time.sleep(0.005)
        start = time.process_time()
        while time.process_time() < start + 0.05:
            time.sleep(0.005)
        os.kill(os.getpid(), number)

    threading.Thread(target=send, daemon=True).start()


def agrees(function, kernel, steps):
    ours, theirs = np.full(8, 0.3), np.full(8, 0.3)
    function(ours, steps)
    kernel(theirs, steps)
    return ours.tolist() == theirs.tolist()


ENDLESS = [
    (orbit, ""),
    (orbit, 'parallelize("i")'),
    (orbits, 'parallelize("i", schedule="dynamic")'),
    (orbits, 'outer, _ = split("i", nparts=3)\nparallelize(outer)'),
    (orbit, 'vectorize("i")'),
    (last_orbit, 'parallelize("i")'),
    (count, ""),
    (count, 'parallelize("i")\nvectorize("i")'),
    (count_rows, 'parallelize("i")'),
    (count_rows, 'both = merge("i", "j")\nparallelize(both)'),
]


@pytest.mark.parametrize(("kernel", "script"), ENDLESS)
def test_ctrl_c_ends_a_call_and_the_next_one_works(kernel, script):
    function = compiled(kernel, script)

    def run():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with threads(2):
            soon()
            with pytest.raises(KeyboardInterrupt) as caught:
                function(np.full(8, 0.3), FOR_EVER)
            assert caught.value.__context__ is None
            assert agrees(function, kernel, 10)

    in_a_child(run)


@pytest.mark.parametrize(("kernel", "script"), [ENDLESS[n] for n in (2, 7, 8)])
def test_strips_leave_out_no_iteration(kernel, script, monkeypatch, each_compiler):
    for name in ("_BRIEF", "_BRIEF_FOR_A_TEAM", "_SHORTEST_STRIP"):
        monkeypatch.setattr(polls, name, 3)
    function = compiled(kernel, script)
    assert all(agrees(function, kernel, steps) for steps in range(-1, 20))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGALRM])
def test_a_call_goes_on_until_a_handler_raises(number):
    function = compiled(orbits, 'parallelize("i")')

    def first(*_):
        assert agrees(function, orbits, 10)
        signal.signal(number, second)
        soon(number)

    def second(*_):
        raise TimeoutError

    def run():
        signal.signal(number, first)
        soon(number)
        with pytest.raises(TimeoutError), threads(2):
            function(np.full(8, 0.3), FOR_EVER)
        assert signal.getsignal(number) is second

    in_a_child(run)


def test_ctrl_c_spares_the_calls_of_other_threads():
    function = compiled(orbit)

    def run():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x = np.full(8, 0.3)
        other = threading.Thread(target=function, args=(x, FOR_EVER), daemon=True)
        other.start()
        soon()
        with pytest.raises(KeyboardInterrupt):
            function(np.full(8, 0.3), FOR_EVER)
        other.join(0.1)
        assert other.is_alive()
        os._exit(0)

    in_a_child(run)


def test_an_ignored_ctrl_c_changes_nothing():
    function = compiled(orbit)

    def run():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        x, y = np.full(1, 0.3), np.full(1, 0.3)
        function(x, 5 * 10**7)
        soon()
        function(y, 5 * 10**7)
        assert x == y

    in_a_child(run)


def test_ctrl_c_reaches_work_on_a_borrowed_stack(monkeypatch):
    undone = []

    @process.deep
    def analyse():
        try:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            while True:
                time.sleep(0.001)
        finally:
            undone.append(threading.current_thread() is not threading.main_thread())

    def run():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            analyse()
        assert undone == [True]

    monkeypatch.setattr(process, "_ENOUGH_STACK", 2**62)
    in_a_child(run)


def test_one_pass_over_memory_and_emitted_c_have_no_polls():
    @lw.kernel
    def scale(a: lw.f64[:, :]):
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                a[i, j] *= 2

    def polled(schedule):
        return "must_stop" in emit_unit([("f", schedule._program)], "strict").source

    tiled = lw.Schedule(scale)
    tiled.tile(["i", "j"], [32, 32])
    assert not polled(lw.Schedule(scale)) and not polled(tiled)
    assert polled(lw.Schedule(orbit)) and "must_stop" not in lw.Schedule(orbit).to_c()


def stuck_in_a_while(x: lw.f64[:], steps: int):
    for i in range(len(x)):
        left = steps if i == len(x) - 1 else 3
        while left > 0 and x[i] > 0:
            x[i] = 3.9 * x[i] * (1.0 - x[i])
            left -= 1


def stuck_in_a_range(x: lw.f64[:], steps: int):
    for i in range(len(x)):
        for _ in range(steps if x[i] > 0 else 3):
            x[i] = 3.9 * x[i] * (1.0 - x[i])


@pytest.mark.parametrize("script", ["", 'parallelize("i")'])
@pytest.mark.parametrize("kernel", [stuck_in_a_while, stuck_in_a_range])
def test_a_call_that_only_its_data_make_long_hears_ctrl_c(kernel, script):
    function = compiled(lw.kernel(kernel), script)

    def run():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with threads(2):
            assert agrees(function, kernel, 10)
            soon()
            with pytest.raises(KeyboardInterrupt):
                function(np.full(200, 0.3), FOR_EVER)

    in_a_child(run)


def test_a_while_that_turns_out_long_lets_go_of_the_gil_and_hears_ctrl_c():
    @lw.kernel
    def settle(x: float, least: float):
        while x > least:
            x = 3.9 * x * (1.0 - x)
        return x

    function = compiled(settle)

    def run():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for _ in range(2):
            assert function(0.3, 0.2) == settle(0.3, 0.2)
            soon()
            with pytest.raises(KeyboardInterrupt):
                function(0.3, 0.0)

    in_a_child(run)
