"""CPython is the oracle. Programs run in the reference interpreter, so no compiler is needed."""

import copy
import inspect

import numpy as np
import pytest

from loopwright.frontend.python.kinds import kind_of
from loopwright.frontend.python.translate import translate
from loopwright.testing.interpreter import interpret


def translated(function, args, specialised):
    """`function` as a callable, for any sizes or for calls like this one."""
    given = dict(zip(inspect.signature(function).parameters, args, strict=True))
    kinds = {name: kind_of(value) for name, value in given.items()}
    translation = translate(function, kinds, given if specialised else None)

    def run(*values):
        return interpret(translation.program, *translation.find(function, values), limit=10**6)

    run.program = translation.program
    return run


def outcome(function, args):
    args = copy.deepcopy(args)
    with np.errstate(all="ignore"):
        result = function(*args)
    results = () if result is None else result if isinstance(result, tuple) else (result,)
    return [*results, *(arg for arg in args if isinstance(arg, np.ndarray))]


def assert_same(actual, expected, rounding):
    if isinstance(expected, np.ndarray):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if rounding:
        np.testing.assert_allclose(actual, expected, rtol=rounding, atol=rounding)
        return
    if np.iscomplexobj(expected):
        assert_same(np.imag(actual), np.imag(expected), rounding)
        actual, expected = np.real(actual), np.real(expected)
    pairs = zip(np.ravel(actual).tolist(), np.ravel(expected).tolist(), strict=True)
    for got, want in pairs:
        assert got == want or (got != got and want != want), (actual, expected)
        assert not (isinstance(want, float) and want == 0) or np.signbit(got) == np.signbit(want)


@pytest.fixture
def agrees():
    """Assert that each call gives CPython's results, bit for bit unless `rounding` is given.

    That is tried as `lw.jit` translates the function, and if `general` as `lw.kernel` does.
    """

    def check(function, *calls, rounding=0, general=True):
        for args in calls:
            expected = outcome(function, args)
            for specialised in (True, False) if general else (True,):
                actual = outcome(translated(function, args, specialised), args)
                for got, want in zip(actual, expected, strict=True):
                    assert_same(got, want, rounding)

    return check


@pytest.fixture
def raises_alike():
    """Assert that each call raises what it does in CPython, and if asked, writes the same."""

    def check(function, *calls, same_memory=False):
        for args in calls:
            expected = copy.deepcopy(args)
            with pytest.raises(Exception, match=r".") as raised:
                function(*expected)
            for specialised in (True, False):
                actual = copy.deepcopy(args)
                with pytest.raises(raised.type):
                    translated(function, args, specialised)(*actual)
                for got, want in zip(actual, expected, strict=True) if same_memory else ():
                    assert_same(got, want, 0)

    return check


@pytest.fixture
def translation():
    return lambda function, *args, specialised=False: translated(function, args, specialised)


@pytest.fixture
def reals():
    rng = np.random.default_rng(1)
    return lambda *shape, dtype=np.float64: rng.uniform(-2, 2, shape).astype(dtype)


@pytest.fixture
def ints():
    rng = np.random.default_rng(2)
    return lambda *shape, dtype=np.int64: rng.integers(-100, 100, shape).astype(dtype)
