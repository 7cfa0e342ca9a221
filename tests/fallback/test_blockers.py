"""All that cannot be compiled is told at once."""

import warnings

import numpy as np
import pytest

import loopwright as lw
from loopwright import specialisations

VERBOSE = False


def _helper(a):
    print(a)
    return a.tolist()


def many(a: lw.f64[:], n: int):
    order = np.argsort(a)
    kept = []
    for i in range(n):
        if VERBOSE:
            print(i)
        b = a[order] * 2
        kept.append(np.linalg.eigvals(b))
        a[i] = a[0.5]
    c = a + np.random.random()
    with open("x") as file:
        file.write(f"{c}")
    _helper(a)
    return b[0] + len(kept)


def _listed(blockers):
    first = many.__code__.co_firstlineno
    return sorted({each.place.line - first for each in blockers})


LINES = [-4, -3, 1, 7, 8, 9, 10, 11]


@pytest.mark.parametrize("refuse", [lw.kernel, lambda f: lw.jit(f, fallback=False)(np.ones(3), 2)])
def test_an_error_lists_every_blocker_and_nothing_that_only_follows(refuse):
    with pytest.raises(lw.SourceError) as caught:
        refuse(many)
    error = caught.value
    assert _listed(error.blockers) == LINES
    assert error.message == "`np.argsort(a)` is left to NumPy, which sorts faster"
    assert str(error).splitlines() == [f"{b.place}: {b.reason}" for b in error.blockers]


def test_so_does_the_warning_before_anything_runs():
    a = np.ones(3)
    with warnings.catch_warnings(action="error"), pytest.raises(lw.FallbackWarning) as caught:
        lw.jit(many)(a, 2)
    assert _listed(caught.value.blockers) == LINES
    assert all(str(each) in str(caught.value) for each in caught.value.blockers)


def test_one_warning_for_a_function_and_calls_that_compile_still_do():
    @lw.jit
    def f(a, in_order):
        return np.argsort(a) if in_order else a + 1

    with pytest.warns(lw.FallbackWarning) as heard:
        for dtype in float, int, float:
            assert f(np.array([2, 1], dtype), True).tolist() == [1, 0]
    assert [each.filename for each in heard] == [__file__]
    assert "These parts run in CPython:" in f.explain(np.ones(2), True)
    assert "CPython" not in f.explain(np.ones(2), False)


def test_an_error_of_numpys_is_only_raised_if_it_is_reached():
    def f(image, out, flags):
        out[0] = 1
        if flags is None or flags[0]:
            out[:] = image + 300

    image, out = np.ones(2, np.uint8), np.zeros(2)
    with pytest.raises(OverflowError):
        lw.jit(f)(image, out, None)
    assert not out.any()
    with pytest.warns(lw.FallbackWarning, match="does not fit"):
        lw.jit(f)(image, out, np.zeros(1))


def test_a_warm_start_translates_nothing(monkeypatch):
    def f(a):
        for t in range(2):
            for i in range(len(a)):
                a[i] += 1
            if t:
                print(end="")

    a = np.zeros(500)
    with pytest.warns(lw.FallbackWarning):
        lw.jit(f)(a)
    for name in "tailored", "surveyed":
        monkeypatch.delattr(specialisations, name)
    with pytest.warns(lw.FallbackWarning, match="print"):
        (again := lw.jit(f))(a)
    assert a[0] == 4
    assert "machine code 2 times" in again.explain(a)


def test_a_stored_refusal_holds_only_for_what_the_function_captured(monkeypatch):
    def f(a):
        if VERBOSE:
            print(end="")
        return a + 1

    with monkeypatch.context() as patch, pytest.warns(lw.FallbackWarning):
        patch.setitem(globals(), "VERBOSE", True)
        lw.jit(f)(np.ones(2))
    assert "CPython" not in lw.jit(f).explain(np.ones(2))
