"""Calls that C checks by itself give what Python's checks would: the value, or the error."""

import gc
import itertools
import math
import sys
import types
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


def sliced(a, k, part):
    rows = a.shape[0] * part
    return (
        a[k],
        a[:, k],
        a[k : int(rows), 1:][::-1],
        a[None, ::-2, k::3].T,
        a[k : k + 1, None],
        a[int(a[0, 0]) % 2, : int(a[0, 1])],
        np.diagonal(a[1:]),
        a.reshape(-1)[k:],
        a[0, :6].reshape(2, 3).T,
        a[1, :6].reshape(3, 2)[::-1, :1],
        (a if k > 0 else a[::-1])[1:],
        k + 1,
    )


def _seen(view, whole):
    if not isinstance(view, np.ndarray):
        return view
    where = view.size and (view.ctypes.data, view.strides, view.flags.num)
    return view.shape, where, view.base is whole


def test_an_entry_returns_numpys_views(slow_calls):
    jitted, rng = lw.jit(sliced), np.random.default_rng(0)
    for rows, columns in (5, 8), (3, 7), (9, 6):
        a = rng.integers(9, size=(rows, columns))
        for k, part in itertools.product((1, 0, 2, -1, -3), (0.7, 0.0, -0.4, 3.0)):
            found, wanted = jitted(a, k, part), sliced(a, k, part)
            assert [_seen(each, a) for each in found] == [_seen(each, a) for each in wanted]
    assert len(slow_calls) <= 9


def test_a_view_keeps_only_its_array_alive(slow_calls):
    @lw.njit
    def positive(a, at):
        return a[a > 0], a[:, None][at[1]]

    for a in np.array([1.0, -1, 2]), np.array([-1.0, -2]), _read_only(np.ones(5)):
        count = sys.getrefcount(a)
        kept, row = positive(a, np.array([0, 1]))
        assert kept.tolist() == a[a > 0].tolist()
        assert row.base is a and row.flags.writeable == a.flags.writeable
        del row
        gc.collect()
        assert sys.getrefcount(a) == count
    with pytest.raises(IndexError):
        positive(a, np.array([0, 5]))
    assert len(slow_calls) == 1


def named(a, /, b, c=2.0, *, d, e=5.0):
    return a + 10 * b + 100 * c + 1000 * d + 10000 * e


def test_keywords_are_bound_without_python(monkeypatch):
    jitted = lw.jit(named)
    jitted(1.0, 1.0, d=1.0)
    for args, given in [
        ((), {"a": 1.0, "b": 1.0, "d": 1.0}),
        ((1.0, 2.0), {"b": 1.0, "d": 1.0}),
        ((1.0, 2.0), {"d": 1.0, "z": 1.0}),
        ((1.0, 2.0), {}),
        ((1.0,), {"d": 1.0}),
        ((1.0, 2.0, 3.0, 4.0, 5.0), {}),
    ]:
        with pytest.raises(TypeError, match="named"):
            jitted(*args, **given)
    monkeypatch.setattr(jitted, "_in_order", None)
    monkeypatch.setattr(named, "__kwdefaults__", {"d": 7.0, "e": 8.0})
    for args, given in [
        ((1.0, 2.0), {}),
        ((1.0,), {"e": 3.0, "c": 4.0, "b": 6.0}),
        ((1.0, 2.0, 3.0), {"d": 4.0}),
    ]:
        assert jitted(*args, **given) == named(*args, **given)


def test_keywords_follow_code_that_is_replaced():
    def first(x, y):
        return x - y

    def second(y, x):
        return x - 2 * y

    jitted = lw.jit(first)
    for code in (first.__code__, second.__code__) * 2:
        first.__code__ = code
        assert [jitted(x=1.0, y=8.0) for _ in range(2)] == [first(x=1.0, y=8.0)] * 2


def counted(a, bounds, k):
    out = np.zeros(bounds[k, 1])
    for i in range(bounds[0, 0], len(out)):
        out[i] = a[i]
    return out


@pytest.mark.parametrize(
    "laid", [np.array, np.asfortranarray, lambda rows: np.repeat(rows, 2, axis=1)[:, ::2]]
)
def test_an_entry_reads_sizes_from_arrays(slow_calls, laid):
    jitted, a = lw.jit(counted), np.arange(1.0, 10)
    for first, last, k in (1, 5, 1), (0, 9, 2), (2, 3, 1), (4, 8, 0):
        bounds = laid([[first, 6], [7, last], [3, last - 1]])
        assert jitted(a, bounds, k).tolist() == counted(a, bounds, k).tolist()
    assert len(slow_calls) == 1
    for rows, k, error in [
        ([[0, 6], [0, 10], [0, 1]], 1, IndexError),
        ([[0, 6], [0, -1], [0, 1]], 1, ValueError),
        ([[0, 6], [0, 1], [0, 1]], 2**40, IndexError),
        ([[0], [1], [2]], 2, IndexError),
    ]:
        with pytest.raises(error):
            jitted(a, laid(rows), k)


def _python_frames(call):
    seen = []
    sys.setprofile(lambda frame, event, _: event == "call" and seen.append(frame.f_code.co_name))
    try:
        call()
    finally:
        sys.setprofile(None)
    return seen[1:]


@lw.njit
def _weighted(x, weight=0.5):
    return weight * math.sqrt(abs(x))


def _capturing(table):
    def f(pair, settings, kind="sum", *, more=True):
        total = _weighted(pair[0][0]) + pair[1][1] * settings.rate + table["shift"] + SCALE
        return total + np.pi + (kind == "sum") * more

    return f


def test_a_warm_call_runs_no_python_and_sees_each_change(monkeypatch):
    table, settings = {"shift": 1.0}, types.SimpleNamespace(rate=2.0)
    jitted, pair = lw.jit(_capturing(table)), [np.array([4.0]), np.arange(2.0)]

    def check():
        for _ in range(3):
            assert jitted(tuple(pair), settings) == jitted.py_func(tuple(pair), settings)

    check()
    assert not _python_frames(lambda: jitted(tuple(pair), settings, more=True))
    table["shift"], settings.rate = 3.0, 5.0
    check()
    # These move within their dicts.
    table |= {"other": table.pop("shift"), "shift": 7.0}
    monkeypatch.delitem(globals(), "SCALE")
    monkeypatch.setitem(globals(), "SCALE", 9.0)
    check()
    monkeypatch.setitem(globals(), "abs", np.square)
    check()
    monkeypatch.setattr(math, "sqrt", math.ceil)
    pair[1] = np.arange(2, dtype=">i4")
    check()
    del settings.rate
    with pytest.raises(AttributeError), pytest.warns(lw.FallbackWarning):
        jitted(tuple(pair), settings)


def test_a_finder_with_many_values_leaks_none():
    weights = tuple(float(k) + 0.5 for k in range(120))
    jitted = lw.jit(lambda x: x * weights[0] + weights[-1])
    assert jitted(2.0) == 120.5
    count = sys.getrefcount(weights), sys.getrefcount(weights[7])
    assert [jitted(x) for x in (2.0, 4.0)] == [120.5, 121.5]
    assert count == (sys.getrefcount(weights), sys.getrefcount(weights[7]))


@pytest.mark.parametrize("cut", [lambda whole: whole[:4, :6], lambda whole: whole[:6, :4].T])
def test_a_reshape_is_a_view_wherever_numpys_is(cut):
    def f(a):
        return (
            a.reshape(2, 2, 2, 3),
            a.T.reshape(3, 2, 2, 2)[1:],
            a.reshape(2, 2, 3, 2).reshape(2, 6, 2),
        )

    a = cut(whole := np.arange(64.0).reshape(8, 8).copy())
    for found, wanted in zip(lw.jit(f)(a), f(a), strict=True):
        assert (found.base is whole, found.tolist()) == (wanted.base is whole, wanted.tolist())


def choose(n, k):
    if n == np.iinfo(np.int64).max:
        return 0
    total = 1
    for j in range(1, min(k, n - k) + 1):
        total = total * (n + 1 - j) // j
    return total


def test_sizes_that_machine_code_cannot_take_are_no_error():
    jitted = lw.njit("int64(int64, int64)")(choose)
    assert [jitted(n, 2) for n in (5, 2**63 - 1, 6)] == [10, 0, 15]
