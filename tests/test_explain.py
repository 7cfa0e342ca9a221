"""`f.explain` tells what a call would do, and does none of it."""

import numpy as np
import pytest

import loopwright as lw


@pytest.fixture(autouse=True)
def versions_on(monkeypatch):
    monkeypatch.delenv("LOOPWRIGHT_VERSIONS")


def two_nests(a, b, scale=2.0):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            a[i, j] = scale * b[i, j]
    for k in range(1, len(a)):
        a[k, 0] *= a[k - 1, 0]


FIRST, SECOND = (two_nests.__code__.co_firstlineno + n for n in (1, 4))
JITTED = lw.jit(two_nests)


def test_it_names_the_version_and_the_test_that_picks_it():
    a = np.ones((3, 3))
    text = JITTED.explain(a, b=np.ones((3, 3)))
    assert "This call runs the source's order, since `a_0 * a_1 < " in text
    assert "holds with a_0 = 3, a_1 = 3." in text
    assert f'line {FIRST}, "i": no threads or lanes' in text
    assert (a == 1).all()


def test_it_says_what_was_done_and_what_stopped_more_also_from_a_stored_log():
    a, b = np.empty((2, 4000, 4000))
    text = JITTED.explain(a, b)
    assert "This call runs the full version" in text and 'SIMD lanes on "j"' in text
    assert f'line {SECOND}, "k": runs in order, since its iterations depend on one another' in text
    assert lw.jit(two_nests).explain(a, b) == text


def test_it_tells_of_layouts_copies_and_overlaps():
    a, b = np.ones((2, 6, 6))
    assert "the axes of `a` lie, (1, 0)" in JITTED.explain(a.T, b.T)
    swapped = b.astype(b.dtype.newbyteorder())
    assert "a contiguous copy of `b`" in JITTED.explain(a, swapped)
    assert "Its arguments overlap, so it has code of its own" in JITTED.explain(a, a)
    assert "runs in CPython: its arguments overlap" in JITTED.explain(a, a.view(np.int64))


def test_it_raises_where_the_call_would_before_it_runs():
    with pytest.raises(IndexError):
        JITTED.explain(np.ones((3, 3)), np.ones((2, 2)))
