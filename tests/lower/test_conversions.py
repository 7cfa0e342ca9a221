"""Each form of a conversion between i64 and reals gives what the plain one does."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.function import emit_unit

REALS = [0.0, -0.9, 7.9, -7.9, 2.0**62, -(2.0**63), 2.0**63, -1e30, np.inf, np.nan]


def scattered(out, at, x):
    for i in range(len(x)):
        out[at[i]] = np.int64(x[i])


def in_order(out, at, x):
    for i in range(len(x)):
        out[i] = np.int64(x[i])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", [scattered, in_order])
def test_what_does_not_fit_is_the_least_integer(function, dtype):
    jitted = lw.jit(function, fallback=False)
    args = np.ones(len(REALS), np.int64), np.arange(len(REALS)), np.array(REALS, dtype)
    jitted(*args)
    assert args[0].tolist() == [0, 0, 7, -7, 2**62, *[-(2**63)] * 5]
    source = emit_unit([("f", jitted.schedule(*args)._program)], "strict").source
    assert ("lw_truncated" in source) == (function is scattered)


def as_reals(out, a):
    for i in range(len(a)):
        out[i] = a[i]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
def test_integers_in_lanes_are_rounded_once(dtype):
    ties = [2**62 + 2**38 + 1, 2**62 + 2**38, 2**54 + 2**30 + 1, 2**53 + 1, 2**32, 2**63 - 1, 0]
    random = np.random.default_rng(0).integers(-(2**63), 2**63, 200) >> np.arange(200) % 64
    a = np.array([*ties, *(-each for each in ties), -(2**63), *random])
    jitted = lw.jit(as_reals, fallback=False)
    jitted(out := np.empty(len(a), dtype), a)
    assert out.tobytes() == a.astype(dtype).tobytes()
    assert "lw_as_" in emit_unit([("f", jitted.schedule(out, a)._program)], "strict").source


def test_a_function_of_the_counter_starts_where_it_should():
    def wave(out, h):
        for i in range(3, len(out)):
            out[i] = np.sin(i * h)

    lw.jit(wave, fp="fast", fallback=False)(actual := np.zeros(37), 0.3)
    wave(expected := np.zeros(37), 0.3)
    np.testing.assert_allclose(actual, expected, 1e-14)
