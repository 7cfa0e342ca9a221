"""What cannot be compiled whole with Numba's types is left to Numba, if that is loaded."""

import pickle
import sys
import warnings

import numpy as np
import pytest

import loopwright as lw

numba = pytest.importorskip("numba")
structref = pytest.importorskip("numba.experimental.structref")
pytestmark = pytest.mark.filterwarnings("ignore::loopwright.FallbackWarning")


@pytest.fixture(autouse=True)
def handing_over(monkeypatch):
    monkeypatch.delenv("LOOPWRIGHT_NUMBA")


def _lines_run(function, call):
    """How many lines CPython runs in code of that name."""
    seen = []

    def trace(frame, event, _):
        seen.extend([event] * (frame.f_code.co_name == function.__name__))
        return trace

    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(None)
    return len(seen)


def distinct(a, step=1):
    seen = {}
    for i in lw.prange(0, len(a), step):
        seen[a[i]] = i
    return len(seen)


def test_a_loop_over_a_dictionary_stays_compiled():
    jitted, a = lw.njit(distinct), np.arange(100) % 7
    with pytest.warns(lw.FallbackWarning, match=r"(?s)a dictionary is not.*left to Numba"):
        assert jitted(a) == 7
    assert not _lines_run(distinct, lambda: (jitted(a), jitted(a / 2, step=2)))
    assert jitted(a, step=50) == 2 and "left to Numba" in jitted.explain(a)
    assert pickle.loads(pickle.dumps(jitted))(a) == 7


def test_the_warning_comes_before_anything_runs():
    def noisy(a):
        a[0] = np.random.random() + 1

    with warnings.catch_warnings(action="error"), pytest.raises(lw.FallbackWarning):
        lw.njit(noisy)(a := np.zeros(1))
    assert not a.any()


def seed(n):
    np.random.seed(n)


def draws(n):
    out = np.random.random(n)
    for i in range(1, n):
        out[i] += out[i - 1]
    return out


def test_all_functions_draw_from_numbas_generator():
    numba.njit(seed)(3)
    expected, untouched = numba.njit(draws)(5), np.random.get_state()[2]
    lw.njit(seed)(3)
    np.testing.assert_array_equal(lw.njit(draws)(5), expected)
    assert np.random.get_state()[2] == untouched


@lw.njit("int64(int64)")
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def test_a_recursion_keeps_its_signature():
    assert repr(fibonacci(20.5)) == "6765" and not _lines_run(fibonacci, lambda: fibonacci(9))


def test_what_only_numba_can_run_gives_its_result():
    def bits(x):
        return np.float64(x).view(np.uint64) & (np.uint64(-1) >> np.uint64(12)), {x: 1}[x]

    assert lw.njit(bits)(1.5) == (2**51, 1)


def measured(a, text):
    a[0] += 1
    return {1: len(text)}[1]


def test_cpython_takes_the_types_that_numba_refuses_and_nothing_runs_twice():
    jitted, a = lw.njit(measured), np.zeros(1)
    assert [jitted(a, each) for each in ("ab", "abc", {1: [], "a": 2}, "a")] == [2, 3, 2, 1]
    assert a[0] == 4


def test_an_exception_is_raised_once():
    jitted, a = lw.njit(lambda a, key: (a.fill(a[0] + 1), {1: 2}[key])), np.zeros(1)
    for _ in range(2):
        with pytest.raises(KeyError):
            jitted(a, 5)
    assert a[0] == 2


@lw.jit
def doubled(x):
    return x + x


def test_a_helper_with_cpythons_types_keeps_them():
    jitted = lw.njit(lambda a: {1: doubled(a[0])}[1])
    assert jitted(np.full(1, 200, np.uint8)) == 144


def smoothed(a):
    for _ in range(2):
        for i in range(1, len(a)):
            a[i] += a[i - 1]
        print(f"{len(a)} cells")


def test_nests_between_plain_calls_are_still_ours_unless_the_calls_are_short(capsys):
    jitted = lw.njit(smoothed)
    jitted(a := np.ones(4))
    assert a.tolist() == [1, 3, 6, 10] and "has run as machine code" in jitted.explain(a)
    for _ in range(200):
        jitted(a)
    assert capsys.readouterr().out and "left to Numba" in jitted.explain(a)
    jitted(a := np.ones(3))
    assert a.tolist() == [1, 3, 6] and capsys.readouterr().out == "3 cells\n" * 2


def test_it_is_not_done_for_cpythons_types_or_when_switched_off(monkeypatch):
    a = np.arange(3)
    assert _lines_run(distinct, lambda: lw.jit(distinct)(a))
    monkeypatch.setenv("LOOPWRIGHT_NUMBA", "off")
    assert _lines_run(distinct, lambda: lw.njit(distinct)(a))


@structref.register
class BasketType(numba.types.StructRef):
    pass


class Basket(structref.StructRefProxy):
    @property
    def count(self):
        return count_of(self)


@lw.njit
def count_of(basket):
    return basket.count


def test_a_property_may_call_the_function_that_reads_it():
    structref.define_proxy(Basket, BasketType, ["count"])
    assert Basket(5).count == 5


def test_compile_gives_the_function_with_a_signature():
    halved = lw.njit(nogil=True)(lambda x: x / 2)
    assert halved.compile("(int64,)").targetoptions["nogil"]
    assert (halved.compile("float64(int64)")(5.5), halved(5.5)) == (2.5, 2.75)
