"""Calls that C checks by itself give what Python's checks would: the value, or the error."""

import gc
import sys
import weakref

import numpy as np
import pytest

import loopwright as lw
from loopwright import specialisations
from loopwright.auto import planner

SCALE = 2.0


@pytest.fixture
def slow_calls(monkeypatch):
    """The calls that no entry has taken."""
    seen, call = [], specialisations.Specialisations.call

    def counting(self, function, args):
        seen.append(function)
        return call(self, function, args)

    monkeypatch.setattr(specialisations.Specialisations, "call", counting)
    return seen


def blend(out, a, k, weight):
    for i in range(len(out)):
        out[i] = SCALE * a[i + k] + weight * out[i]
    return out, out.sum(), np.outer(a, out)


def agrees(jitted, make):
    ours, theirs = make(), make()
    found, wanted = jitted(*ours), jitted.py_func(*theirs)
    np.testing.assert_equal((found, ours), (wanted, theirs))
    return found


def test_one_entry_takes_all_sizes_and_numbers(slow_calls):
    jitted = lw.jit(blend)
    for n, k in (4, 1), (2, 0), (7, 3), (5, 2):
        out, total, _ = agrees(jitted, lambda n=n, k=k: (np.ones(n), np.arange(12.0), k, k / 2))
        assert isinstance(total, np.float64) and out.shape == (n,)
    assert len(slow_calls) == 1


def _read_only(array):
    array.flags.writeable = False
    return array


def _overlapping():
    whole = np.arange(8.0)
    return whole[1:5], whole[:6], 0, 0.5


@pytest.mark.parametrize(
    "make",
    [
        lambda: (np.ones(4, np.float32), np.arange(6.0), 1, 0.5),
        lambda: (np.ones(8)[::2], np.arange(6.0), 1, 0.5),
        lambda: (np.ones(4), np.arange(6.0).astype(">f8"), 1, 0.5),
        lambda: (np.ones(4), np.arange(6.0), -3, 0.5),
        lambda: (np.ones(4), np.arange(6.0), True, 3),
        lambda: (np.ones(0), np.arange(6.0), 2**62, 0.5),
        _overlapping,
    ],
)
def test_an_entry_declines_what_differs(make):
    jitted = lw.jit(blend)
    jitted(np.ones(4), np.arange(6.0), 1, 0.5)
    for _ in range(2):
        agrees(jitted, make)


@pytest.mark.parametrize(
    ("out", "k", "error"), [(np.ones(4), 3, IndexError), (_read_only(np.ones(4)), 0, ValueError)]
)
def test_a_bad_call_raises_and_writes_nothing(out, k, error):
    jitted = lw.jit(blend)
    jitted(np.ones(4), np.arange(6.0), 1, 0.5)
    with pytest.raises(error):
        jitted(out, np.arange(6.0), k, 0.5)
    assert out.tolist() == [1] * 4


def test_what_is_captured_is_read_at_each_call(monkeypatch):
    jitted = lw.jit(blend)
    for scale in 2.0, 3.0, 4:
        monkeypatch.setitem(globals(), "SCALE", scale)
        agrees(jitted, lambda: (np.ones(4), np.arange(6.0), 1, 0.5))


def test_a_failed_check_raises_from_an_entry(slow_calls):
    @lw.jit
    def pick(a, at):
        return a[at[0]]

    assert pick(np.arange(3.0), np.array([2])) == 2
    with pytest.raises(IndexError, match="test_entries"):
        pick(np.arange(3.0), np.array([3]))
    assert len(slow_calls) == 1


def test_a_result_keeps_numpys_layout():
    @lw.jit
    def mixed(a, b):
        return a + b.T

    for shape in (3, 4), (1, 4), (3, 1), (2, 5):
        a, b = np.ones(shape), np.ones(shape[::-1])
        assert mixed(a, b).strides == mixed.py_func(a, b).strides


def test_entries_keep_and_leak_nothing():
    jitted, out, a = lw.jit(blend), np.ones(4), np.arange(6.0)
    jitted(out, a, 1, 0.5)
    counts = [sys.getrefcount(each) for each in (out, a, out.dtype)]
    made = weakref.ref(jitted(out, a, 1, 0.5)[2])
    assert made() is None
    assert [sys.getrefcount(each) for each in (out, a, out.dtype)] == counts
    passed = weakref.ref(out)
    del out
    gc.collect()
    assert passed() is None


def test_a_compiled_kernel_checks_its_fixed_extents():
    @lw.kernel
    def total(a: lw.f64[:, 3], small: lw.i8):
        return a.sum() + small

    compiled = lw.Schedule(total).compile()
    assert [compiled(np.ones((n, 3)), 1) for n in (1, 2)] == [4, 7]
    for args in (np.ones((2, 4)), 1), (np.ones((2, 3)), 128):
        with pytest.raises(ValueError, match=r"length 3|does not fit"):
            compiled(*args)


def test_a_warm_start_translates_plans_and_proves_nothing(monkeypatch):
    def doubled(a):
        return 2 * np.abs(a)

    lw.jit(doubled)(np.ones(3))
    monkeypatch.setattr(planner.Planner, "run", None)
    monkeypatch.setattr(lw.Schedule, "apply", None)
    monkeypatch.setattr(specialisations, "tailored", None)
    assert lw.jit(doubled)(np.ones(4)).tolist() == [2] * 4
