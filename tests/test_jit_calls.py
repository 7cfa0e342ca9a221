"""lw.jit in a real process: layouts, overlap, changing settings, lifetimes, pickles and forks."""

import ctypes
import gc
import multiprocessing
import pickle
import platform
import subprocess
import sys
import threading
import weakref
from collections import namedtuple
from dataclasses import dataclass

import cloudpickle
import numpy as np
import pytest

import loopwright as lw
from loopwright import jitted, specialisations
from loopwright.ir.intrinsics import INTRINSICS

Settings = namedtuple("Settings", "dt damping")
GAIN = 2.0


@pytest.fixture
def translated(monkeypatch):
    """One entry for each translation that a call has needed."""
    seen, translate = [], specialisations.tailored

    def counting(*args):
        seen.append(None)
        return translate(*args)

    monkeypatch.setattr(specialisations, "tailored", counting)
    return seen


def grid(*shape):
    return np.random.default_rng(0).random(shape)


def test_arguments_in_any_order():
    @lw.jit
    def smooth(out, a, count):
        t = a * a
        out[1 : count[0, 1]] += t[1 : count[0, 1]] - t[: count[0, 1] - 1]
        return t.sum(axis=1)

    count = np.asfortranarray([[0, 3], [2, 0]])
    for view in (np.transpose, lambda a: a.transpose(1, 2, 0)[::-1, 1:, ::2]):
        got, want, a = grid(4, 5, 6), grid(4, 5, 6), view(grid(4, 5, 6) + 1)
        # NumPy hands small blocks out again, so a cell that the kernel fails to clear shows.
        for length in range(1, 40):
            np.full(length, 777.0)
        np.testing.assert_allclose(
            smooth(view(got), a, count), smooth.py_func(view(want), a, count)
        )
        np.testing.assert_array_equal(got, want)


def by_loop(out, x):
    for i in range(len(x)):
        out[i] = 2 * x[i] + 1
    return out


def by_expression(out, x):
    t = x + 1
    out[:] = x[::-1]
    out += t
    return x


@pytest.mark.parametrize("source", [by_loop, by_expression])
def test_arguments_that_overlap_are_compiled(source, translated):
    function, called = lw.jit(source), []
    pairs = [
        lambda a: (a, a),
        lambda a: (a[:], a[:]),
        lambda a: (a, a.T),
        lambda a: (a[1:, :-1], a[:-1, 1:]),
        lambda a: (a[:-2], a[2:]),
        lambda a: (a[0, :3], a[0, 3:0:-1]),
    ]
    for pair in pairs:
        got, want = grid(25).reshape(5, 5), grid(25).reshape(5, 5)
        args = pair(got)
        sys.setprofile(lambda frame, *_: called.append(frame.f_code is source.__code__))
        try:
            result = function(*args)
        finally:
            sys.setprofile(None)
        source(*pair(want))
        np.testing.assert_array_equal(got, want)
        assert result is args[source is by_expression]
    assert not any(called)


@pytest.mark.parametrize(
    "pair",
    [
        lambda a: (a[::2], a[:3]),
        lambda a: (a, a.view(np.int64)),
        lambda a: (np.lib.stride_tricks.as_strided(a, (3,), (0,)), np.ones(3)),
    ],
)
def test_other_overlaps_give_what_cpython_does(pair):
    got, want = grid(6), grid(6)
    lw.jit(by_loop)(*pair(got))
    by_loop(*pair(want))
    np.testing.assert_array_equal(got, want)


def test_a_captured_array_that_is_also_an_argument():
    table = np.arange(4.0)
    function = lw.jit(lambda out: np.add(table[::-1], 1, out=out))
    assert function(np.zeros(4)).tolist() == function(table).tolist() == [4, 3, 2, 1]


@pytest.mark.parametrize("integer", [np.int8, np.int32, np.uint16, np.uint64])
@pytest.mark.slow
def test_narrow_integers_work_where_an_int_does(integer):
    @lw.jit
    def pick(a, step, axis, at):
        total = 0.0
        for i in range(0, len(a), step):
            total += a[i, at]
        return a[::step, at:].max(axis=axis) + np.roll(a, step, 0)[0, 0] + total

    last = -1 if np.issubdtype(integer, np.signedinteger) else 2
    for numbers in ((2, 0, 1), (3, 1, last)):
        args = grid(7, 3), *map(integer, numbers)
        np.testing.assert_array_equal(pick(*args), pick.py_func(*args))


def test_floats_are_not_compiled_in(translated, monkeypatch):
    @dataclass
    class Model:
        rate: float
        table: dict

    def helper(x, extra=0.0):
        return x + extra

    @lw.jit
    def advance(x, settings, pair, model):
        scale = settings.dt * settings[1] * pair[0] * model.rate * model.table["k"]
        return helper(x * scale * GAIN + offset) * pair[1]

    for k in range(4):
        offset, helper.__defaults__ = k / 7, (k / 3,)
        monkeypatch.setitem(globals(), "GAIN", k + 0.1)
        x = grid(5).astype(np.float32)
        args = x, Settings(k + 0.5, 0.3), (np.float32(k), x + k), Model(k / 9, {"k": k - 0.5})
        np.testing.assert_array_equal(advance(*args), advance.py_func(*args), strict=True)
    assert len(translated) == 1


def test_a_float_is_compiled_in_only_if_its_value_is_needed(translated):
    @lw.jit(fallback=False)
    def advance(x, settings, mask=None):
        if settings.damping > 0:
            x = x * mask
        return x * settings.dt

    assert [advance(np.ones(1), Settings(dt, 0.0))[0] for dt in (1.0, 2.0)] == [1, 2]
    assert len(translated) == 1
    with pytest.raises(lw.SourceError):
        advance(np.ones(1), Settings(1.0, 0.5))


def test_a_size_that_comes_of_a_captured_float_is_followed(translated):
    @lw.jit
    def padded(x, settings):
        return x + np.ones(int(1 / settings.dt))

    for dt in (0.25, 0.24, 1.0, 0.25):
        assert padded(np.ones(4), Settings(dt, 0.0)).tolist() == [2] * 4
    assert len(translated) == 2


def test_the_schedule_of_a_call_has_the_functions_signature():
    function, a = lw.jit(lambda a: a * GAIN), grid(2, 3).T
    np.testing.assert_array_equal(function.schedule(a).compile()(a), function(a))


def test_objects_that_are_alike_share_a_version_and_others_do_not(translated):
    @dataclass
    class Mode:
        name: str

    wanted = Mode("up")
    function = lw.jit(lambda a, mode, f: f(a) + (mode == wanted) + 2 * (mode is wanted))
    for k, mode in enumerate((Mode("up"), Mode("up"), Mode("down"), wanted)):
        args = np.ones(1), mode, (lambda c: lambda a: a * c)(k / 2)
        assert function(*args) == function.py_func(*args)
    assert len(translated) == 3


class Model:
    def __init__(self, cells):
        self.u, self.dt = np.ones(cells), 0.5

    def rate(self):
        return self.u * self.dt

    @lw.jit
    def step(self, forcing=None, *, then=lambda u: u):
        return then(self.rate() + forcing[0])


def test_nothing_is_kept_alive(translated):
    def closure(table):
        return lambda u: u + table

    gc.disable()
    try:
        for cells in (3, 3, 4):
            model, forcing, table = Model(cells), np.ones(cells), np.ones(cells)
            then, own = closure(table), lw.jit(closure(table))
            model.u = own(u=model.step((forcing,), then=then))
            assert model.u.tolist() == [3.5] * cells
            seen = [*map(weakref.ref, (model, model.u, forcing, table, then, own))]
            del model, forcing, table, then, own
            gc.collect()
            assert [each() for each in seen] == [None] * len(seen)
    finally:
        gc.enable()
    # The three functions `own` have the same code, so the last two find its translation on disk.
    assert len(translated) == 1 + 1


NOTEBOOK = """
import linecache, pickle, sys
import cloudpickle, numpy as np, loopwright as lw

def run(name, text):
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    exec(compile(text, name, "exec"), globals())

run("<cell-1>", "@lw.kernel\\ndef triple(a: lw.f64[:]):\\n    return 3 * a\\n")
run("<cell-2>", "@lw.intrinsic(c='-x')\\ndef negated(x: float) -> float:\\n    return -x\\n")
run("<cell-3>", "GAIN = 2.0\\n@lw.jit\\ndef f(a):\\n    return triple(a) * negated(-GAIN)\\n")
assert pickle.loads(pickle.dumps(f)) is f
sent = [cloudpickle.dumps(each) for each in (f, triple, lw.Schedule(triple).compile())]
GAIN = 5.0
pickle.dump([*sent, cloudpickle.dumps(f)], sys.stdout.buffer)
"""


def test_a_worker_compiles_once_for_all_its_tasks(translated):
    def scaling(factor):
        return cloudpickle.dumps(lw.jit(lambda a: a * factor))

    assert [pickle.loads(scaling(each))(np.ones(1))[0] for each in (2.0, 3.0)] == [2, 3]
    assert len(translated) == 1


def test_functions_of_a_notebook_go_to_a_worker(monkeypatch):
    monkeypatch.setitem(INTRINSICS, "negated", None)
    del INTRINSICS["negated"]
    sent = pickle.loads(subprocess.check_output([sys.executable, "-c", NOTEBOOK]))
    assert [pickle.loads(each)(np.ones(1))[0] for each in sent] == [6, 3, 3, 15]
    assert lw.Schedule(pickle.loads(sent[1])).compile()(np.ones(1))[0] == 3


def test_a_kernel_whose_function_cannot_travel_still_schedules():
    holder = namedtuple("Holder", "gain lock")(2.0, threading.Lock())

    @lw.kernel
    def scale(a: lw.f64[:]):
        return a * holder.gain

    assert lw.Schedule(cloudpickle.loads(pickle.dumps(scale))).compile()(np.ones(1))[0] == 2


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_can_compile_what_another_thread_was_compiling(monkeypatch):
    function, begun, forked = lw.jit(lambda a: a + 4), threading.Event(), threading.Event()
    scheduled = jitted._scheduled

    def held_up(*args):
        if not begun.is_set():
            begun.set()
            forked.wait(60)
        return scheduled(*args)

    monkeypatch.setattr(jitted, "_scheduled", held_up)
    thread = threading.Thread(target=function, args=(np.ones(2),))
    thread.start()
    begun.wait(60)
    child = multiprocessing.get_context("fork").Process(target=function, args=(np.ones(2),))
    child.start()
    child.join(60)
    child.kill()
    forked.set()
    thread.join()
    assert child.exitcode == 0


def test_a_captured_integer_that_keeps_changing_becomes_a_parameter(translated):
    def window(a, span):
        return a[span[0] : span[1]] + 2 * span[0]

    jitted, a = lw.jit(window), grid(40)
    for k in range(30):
        assert np.array_equal(jitted(a, (k, np.int32(k + 5))), window(a, (k, k + 5)))
    assert len(translated) == 4
    assert np.array_equal(jitted(a, (-3, np.int32(-1))), window(a, (-3, -1)))


def test_arithmetic_on_a_captured_integer_stays_exact():
    scale = lw.jit(lambda a, settings: a * settings.dt**20)
    for k in range(6, 12):
        assert scale(np.ones(1), Settings(k, 0))[0] == float(k**20)


def test_a_named_tuple_unpacks(translated):
    @lw.jit
    def damp(a, settings):
        dt, damping = settings
        for each in settings:
            a += each
        return a * dt + damping + max(*settings)

    for dt in 0.5, 0.25:
        assert damp(np.ones(2), Settings(dt, 2.0))[0] == (3 + dt) * dt + 4
    assert len(translated) == 1


def test_a_loop_that_does_not_run_writes_no_read_only_array():
    @lw.jit
    def clear(a, n):
        for i in range(n):
            a[i] = 0
        return a.max()

    a = np.ones(3)
    a.flags.writeable = False
    assert clear(a, 0) == 1
    with pytest.raises(ValueError, match="read-only"):
        clear(a, 1)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="FE_DOWNWARD has another number")
def test_the_rounding_mode_of_the_first_call_does_not_stay_in_constants():
    tenth, a = lw.jit(lambda a: a * 0.1), np.ones(2, np.float32)
    libc, downward = ctypes.CDLL(None), 0x400
    libc.fesetround(downward)
    try:
        tenth(a)
        assert libc.fegetround() == downward
    finally:
        libc.fesetround(0)
    assert np.array_equal(tenth(a), a * 0.1)
