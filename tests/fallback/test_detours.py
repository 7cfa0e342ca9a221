"""Short calls that keep being refused go from C straight to CPython's code."""

import itertools
import sys

import numpy as np
import pytest

import loopwright as lw
from loopwright import jitted as jitting
from loopwright.frontend.python.numba.interpreted import interpreted_operator
from loopwright.runtime import dispatch
from loopwright.runtime.operators import quick_operator

pytestmark = pytest.mark.filterwarnings("ignore::loopwright.FallbackWarning")


@pytest.fixture(autouse=True)
def endless_detours(monkeypatch, paced):
    monkeypatch.setattr(dispatch, "_DETOUR_MILLISECONDS", 10**9)
    monkeypatch.setattr(jitting, "_BRIEF", 10**9)


def test_the_function_is_called_as_it_is_until_an_argument_grows(trial):
    def f(a, n, step=1.0):
        for k in range(n):
            a[k] += step
        return sys._getframe().f_code, sys._getframe(1).f_code.co_name

    tried, a = trial(f), np.zeros(9999)
    for _ in range(12):
        tried.jitted(a, 3)
    assert tried.jitted(a, n=2, step=0.5) == (f.__code__, sys._getframe().f_code.co_name)
    assert not tried.compiled
    for count in 1, 2, 3:
        tried.jitted(a, 9999)
        assert tried.compiled == {1: count}
    f.__defaults__ = (10.0,)
    tried.jitted(a, 3)
    assert a[:4].tolist() == [25.5, 25.5, 25, 3]


def test_a_detour_follows_code_that_is_replaced_and_leaves_entries_their_calls():
    def f(x):
        return x * 2

    jitted = lw.jit(f)
    assert type(jitted(1.0)) is np.float64
    assert [jitted([1]) for _ in range(12)] == [[1, 1]] * 12
    assert type(jitted(1.0)) is np.float64
    f.__code__ = (lambda x: x * 3).__code__
    assert jitted([1]) == [1, 1, 1]


def test_a_recursion_sees_what_its_name_stands_for():
    @lw.jit
    def depth(n):
        return 0 if n == 0 else 1 + depth(n - 1)

    first = depth
    assert [first(5) for _ in range(12)] == [5] * 12
    depth = abs
    assert first(-5) == 7

    @lw.jit
    def fickle(n):
        nonlocal fickle
        fickle = abs if n == 3 else fickle
        return 10 + fickle(n - 1)

    assert fickle(5) == 32


_NUMBERS = [
    *(0, -1, 7, -7, 2**63 - 1, -(2**63), 2**63, 0.0, -2.5, 1e308, True),
    *(np.int8(-3), np.int16(300), np.int32(2**31 - 1), np.int64(-(2**62) - 1), np.uint8(200)),
    *(np.uint16(9), np.uint32(2**32 - 1), np.uint64(5), np.float32(0.1), np.float32(7)),
    np.float64(0.3),
]


@pytest.mark.parametrize("op", ["add", "sub", "mul", "div", "floordiv", "floormod", "bitxor"])
@pytest.mark.parametrize("checks", [True, False])
def test_operators_in_c_are_those_in_python(op, checks):
    def outcome(function, x, y):
        try:
            with np.errstate(all="ignore"):
                value = function(x, y)
        except Exception as error:
            return type(error)
        return np.asarray(value).dtype, repr(np.asarray(value).item())

    general = interpreted_operator(op, checks, inner=False, in_place=False)
    quick = quick_operator(op, general)
    for x, y in itertools.product(_NUMBERS, repeat=2):
        assert outcome(quick, x, y) == outcome(general, x, y), (x, y)
