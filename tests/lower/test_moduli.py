"""A modulus that is only compared is not computed, and the outcome is still NumPy's."""

import numpy as np
import pytest

import loopwright as lw


def compared(z, r, out):
    for i in range(len(z)):
        out[0, i], out[1, i] = abs(z[i]) < r[i], abs(z[i]) <= r[i]
        out[2, i], out[3, i] = r[i] < abs(z[i]), abs(z[i]) >= r[i]


@pytest.mark.parametrize(
    ("dtype", "fp"), [(np.float64, "strict"), (np.float64, "fast"), (np.float32, "fast")]
)
def test_special_values_and_exact_ties(dtype, fp):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 1e-25, 0.1, 2, 3, 4, 5, 1e25, info.max / 4]
    sizes = np.array([*sizes, -3, -np.inf, np.inf, np.nan], dtype)
    a, b, r = (each.ravel() for each in np.meshgrid(sizes, sizes, sizes))
    z = np.empty(len(a), np.result_type(dtype, 1j))
    z.real, z.imag = a, b
    jitted = lw.jit(compared, fp=fp, fallback=False)
    jitted(z, r, actual := np.zeros((4, len(z)), bool))
    compared(z, r, expected := np.zeros_like(actual))
    # A subnormal modulus has too few bits to tell it from the larger part.
    is_sharp = (fp == "strict") | ~((a != 0) & (b != 0) & (abs(z) < info.tiny))
    np.testing.assert_array_equal(actual[:, is_sharp], expected[:, is_sharp])
    assert ("rough_abs" if fp == "strict" else "scaled_norm") in jitted.schedule(
        z, r, actual
    ).to_c()


def test_strict_decides_the_last_bit_as_hypot_does():
    z = 2 * np.exp(1j * np.linspace(0, 7, 3000))
    r, actual = np.full(len(z), 2.0), np.zeros((4, len(z)), bool)
    lw.jit(compared, fallback=False)(z, r, actual)
    compared(z, r, expected := np.zeros_like(actual))
    assert expected[0].any() and not expected[0].all() and np.array_equal(actual, expected)
