"""Complex numbers in machine code: vectors, threads, and the ways to pass them."""

import numpy as np
import pytest

import loopwright as lw
from tests.compilers import each_compiler  # noqa: F401

RNG = np.random.default_rng(3)
GAIN = 0.5 - 2j


def complexes(*shape):
    return RNG.normal(size=shape) + 1j * RNG.normal(size=shape)


@lw.kernel
def mixing(out: lw.c128[:, :], z: lw.c128[:], w: lw.c128[:], scale: complex, narrow: lw.c64):
    for i in range(len(z)):
        out[0, i] = z[i] * w[i] + scale
    for j in range(len(z)):
        out[1, j] = z[j] / w[j] + z[j].conjugate()
    for k in range(len(z)):
        out[2, k] = lw.c64(z[k] ** 3) * narrow + complex(z[k]) / complex(w[k])


@pytest.mark.usefixtures("each_compiler")
def test_vectors_keep_the_bits():
    s = lw.Schedule(mixing)
    for loop in "ijk":
        s.vectorize(loop)
    args = complexes(99), complexes(99), 1 - 1j, np.complex64(0.3j + 2)
    expected, actual = np.zeros((2, 3, 99), complex)
    mixing(expected, *args)
    s.compile()(actual, *args)
    assert actual.tobytes() == expected.tobytes()


def test_products_of_reals_in_neighbouring_lanes_are_not_fused():
    @lw.kernel
    def turn(c: lw.f64[:, 2], a: lw.f64[:, 2]):
        for i in range(len(c)):
            first = a[i, 0] * a[i, 0]
            c[i, 0] = first - c[i, 0]
            c[i, 1] = a[i, 1] * a[i, 1] + c[i, 1]

    a, expected = RNG.normal(size=(2, 200, 2))
    actual = expected.copy()
    turn(expected, a)
    lw.Schedule(turn).compile()(actual, a)
    assert actual.tobytes() == expected.tobytes()


@lw.kernel
def gathering(bins: lw.c64[:], columns: lw.c64[:], z: lw.c64[:, :], at: lw.i64[:]):
    total, product = lw.c64(0), lw.c64(1)
    for i in range(len(z)):
        bins[at[i]] += z[i, 0]
        total -= z[i, 0] * z[i, 1]
        product *= z[i, 1] / abs(z[i, 1])
        for j in range(z.shape[1]):
            columns[j] += z[i, j]
    return total, product


def test_only_fast_reorders_a_complex_sum():
    with pytest.raises(lw.ScheduleError) as refusal:
        lw.Schedule(gathering, fp="fma").parallelize("i")
    assert 'fp="fast"' in str(refusal.value)


@pytest.mark.usefixtures("each_compiler")
def test_reductions_on_threads():
    s = lw.Schedule(gathering, fp="fast")
    s.parallelize("i")
    z, at = complexes(200, 3).astype(np.complex64), RNG.integers(0, 3, 200)
    expected, actual = np.ones((2, 2, 3), np.complex64)
    np.testing.assert_allclose(s.compile()(*actual, z, at), gathering(*expected, z, at), 1e-4)
    np.testing.assert_allclose(actual, expected, 1e-4)


def test_difftest_draws_complex_numbers():
    report = lw.Schedule(mixing).difftest()
    assert report.exact
    assert report.doubt is None


@lw.jit
def scaled(z, by):
    z[1:] *= by
    return z[0] * GAIN


def test_any_layout_and_any_kind_of_number():
    halves = np.zeros(31).view(np.float64)[1:].view(complex)
    spaced = np.zeros(15, [("z", complex), ("x", float)])["z"]
    for z in (complexes(30)[::-2], halves, spaced, complexes(15).astype(">c16")):
        z[:] = complexes(15)
        for by in (2j, -0.5j):
            expected = np.concatenate([z[:1], np.array(z[1:], complex) * by])
            assert scaled(z, by) == expected[0] * GAIN
            np.testing.assert_array_equal(z, expected)


def test_a_captured_number_is_read_at_each_call(monkeypatch):
    z = np.ones(2, complex)
    assert scaled(z, 1j) == GAIN
    monkeypatch.setitem(globals(), "GAIN", 3j)
    assert scaled(z, 1j) == 3j


def test_a_complex_parameter_takes_any_number_and_nothing_else():
    compiled, out, z = lw.Schedule(mixing).compile(), np.zeros((3, 1), complex), np.ones(1, complex)
    compiled(out, z, z, 2, np.float32(1))
    assert out[0, 0] == 3
    with pytest.raises(TypeError, match=r"`scale` of mixing\(\) must be a number, not str"):
        compiled(out, z, z, "2", 1)
