"""Complex numbers have the types and the bits that CPython and NumPy each give them."""

import cmath
import math

import numpy as np
import pytest

import loopwright as lw

PARTS = [0.0, -0.0, 1e-310, -0.7, 3.1, 1e308, -math.inf, math.nan]
SPECIAL = np.array([complex(x, y) for x in PARTS for y in PARTS])
TURN = 0.6 + 0.8j


@pytest.fixture
def complexes(reals):
    return lambda *shape, dtype=complex: (reals(*shape) + 1j * reals(*shape)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_arrays_round_as_numpys_loops_do(agrees, complexes, dtype):
    def f(z, w):
        return z + w, z - w, z * w, z / w, -z, z == w, z != 0, abs(z), z**2, z**-1, z**0.5, z**3

    with np.errstate(over="ignore"):
        special = SPECIAL.astype(dtype)
    agrees(
        f,
        (complexes(40, dtype=dtype), complexes(40, dtype=dtype)),
        *((special, np.roll(special, k)) for k in (0, 3, 21, 44)),
        general=False,
    )


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_numpys_scalars_have_code_of_their_own(agrees, complexes, dtype):
    def f(out, z, w):
        for i in range(len(z)):
            x, y = z[i], w[i]
            out[i] = x * y, x / y, abs(x), np.abs(x), np.multiply(x, y), x**2, x**-7, x**y, 2.5 * x

    out = np.zeros((30, 9), dtype)
    agrees(f, (out, complexes(30, dtype=dtype), complexes(30, dtype=dtype)), general=False)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from 3.14, for `complex(x, y)`
def test_pythons_numbers_round_as_in_cpython(agrees, complexes):
    def f(out, z, w):
        for i in range(len(z)):
            x, y = complex(z[i]), complex(w[i].real, w[i].imag)
            out[i, :8] = x * y, x / y, abs(x), 1 / x, x - 2, 0.5 - x, x * True, x.conjugate()
            out[i, 8:] = x**2, x**-7, x**0, x**y, x**0.3, 2**x, x**i, complex(x, y)

    agrees(f, (np.zeros((30, 16), complex), complexes(30), complexes(30)), general=False)


def test_a_real_operand_meets_infinities_and_zeros_as_in_cpython(agrees):
    def f(out, z):
        for i in range(len(z)):
            x = complex(z[i])
            out[i, :6] = x * 2.0, x + 1.0, 1.0 - x, x / 2.0, x * x, -x
            if x:
                out[i, 6:] = TURN / x, x / TURN, 0.0 / x, -2 / x, x / x

    agrees(f, (np.zeros((len(SPECIAL), 11), complex), SPECIAL), general=False)


def test_a_complex_on_the_left_takes_a_float64_for_a_float(agrees, reals):
    def f(a, narrow):
        out = np.zeros((len(a), 3), complex)
        for i in range(len(a)):
            out[i] = TURN / a[i], a[i] / TURN, TURN * a[i] * narrow[i]
        return out

    agrees(f, (reals(30), reals(30, dtype=np.float32)))


@pytest.mark.parametrize("other", [bool, np.int8, np.int64, np.float16, np.float32, np.float64])
def test_promotion(agrees, complexes, reals, other):
    def f(z, a, s, t):
        return z + a, a * 1j, a - s, z * s, z * t, z * 2, np.where(a > 0, z, a), np.where(a, 1j, 0)

    agrees(f, (complexes(5, dtype=np.complex64), reals(5, dtype=other), 2 - 1j, np.complex128(3j)))


def test_an_exponent_that_is_an_argument_takes_numpys_short_cuts(agrees, complexes):
    agrees(
        lambda z, k: z**k, *((complexes(20), k) for k in (2, -1, 5, 0.5, 2.0, 1j)), general=False
    )


def test_functions_of_arrays(agrees, complexes):
    def f(z):
        roots = np.sqrt(z), np.exp(z), np.log(z), np.sin(z), np.cos(z), np.tanh(z), np.arccos(z)
        own = np.square(z), np.reciprocal(z), np.rint(z), np.conj(z), z.conj(), np.nan_to_num(z)
        tests = np.isnan(z), np.isinf(z), np.isfinite(z), np.iscomplex(z), np.logical_not(z)
        return (
            *roots,
            *own,
            *tests,
            np.sign(z),
            np.log10(z),
            np.log1p(z),
            np.expm1(z),
            np.round(z * 0 + 1.26j, 1),
        )

    agrees(f, (SPECIAL,), (complexes(9, dtype=np.complex64),), general=False)


def test_angles(agrees, complexes, reals):
    def f(z):
        return np.angle(z), np.angle(z, deg=True)

    agrees(f, (SPECIAL,), (complexes(9),), (reals(9),), rounding=1e-15)


def test_the_sign_of_a_zero_picks_the_side_of_a_cut(agrees):
    def f(z):
        out = np.zeros((len(z), 5), complex)
        for i in range(len(z)):
            out[i] = (
                cmath.sqrt(z[i]),
                cmath.log(z[i]),
                cmath.phase(z[i]),
                np.sqrt(z[i]),
                z[i] ** 0.5,
            )
        return out

    sizes = (1e-320, 0.9, 9, 1e308)
    agrees(f, (np.array([complex(-x, y) for x in sizes for y in (0.0, -0.0, x)]),))


def test_cmath(agrees, complexes):
    def f(z):
        out = np.zeros((len(z), 10), complex)
        for i, x in enumerate(z):
            out[i, :5] = cmath.exp(x), cmath.sin(x), cmath.cosh(x), cmath.log10(x), cmath.log(x, 2)
            out[i, 5:8] = cmath.rect(*cmath.polar(x)), cmath.sqrt(x.real), cmath.isnan(x)
            out[i, 8:] = cmath.exp(2j * cmath.pi * i / len(z)), complex("1-2j")
        return out

    agrees(f, (complexes(20),))
    agrees(lambda z: cmath.atan(z) + cmath.tanh(z) + cmath.acosh(z), (TURN,), rounding=1e-15)


def test_a_table_of_several_types(agrees, ints):
    def f(z, turns):
        for i in range(len(z)):
            z[i] *= (1, 1j, -1.0, -1j)[turns[i]]

    agrees(f, (SPECIAL[:20].copy(), ints(20) % 8 - 4))


def test_a_total_that_starts_as_a_real(agrees, complexes):
    def f(z):
        total, product = 0, 1.0
        for x in z:
            total += x
            product *= x
        return total, product, sum((1.0, 0.5, TURN, 2))

    agrees(f, (complexes(7),), (complexes(7, dtype=np.complex64),), (complexes(0),))


@pytest.mark.parametrize(("dtype", "rounding"), [(np.complex64, 1e-5), (np.complex128, 1e-13)])
def test_reductions_and_products(agrees, complexes, dtype, rounding):
    def f(m, v):
        sums = m.sum(), m.sum(0), m.mean(1), v.prod(), np.cumsum(v), v.var(), m.std(0), m.any()
        products = m @ v, m @ m.conj().T, np.dot(v, v), np.vdot(v, m[0]), np.outer(v, v), np.cov(m)
        return (
            *sums,
            *products,
            np.linalg.norm(v),
            np.einsum("ij,j", m, v.real),
            v[v.real > 0].sum(),
        )

    agrees(f, (complexes(3, 4, dtype=dtype), complexes(4, dtype=dtype)), rounding=rounding)


def test_long_sums_are_as_accurate_as_numpys(agrees):
    def f(z):
        return z.mean()

    tenths = np.full(3000, 0.1 - 0.3j)
    agrees(f, (tenths,), rounding=3e-16, general=False)
    agrees(f, (tenths.astype(np.complex64),), rounding=1e-7, general=False)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_creation_and_conversion(agrees, complexes, reals):
    def f(z, a):
        new = np.zeros(3, complex), np.ones_like(z), np.full(2, 1j), np.eye(2, dtype=np.complex64)
        listed = np.array([1, 2j]), np.arange(3, dtype=lw.c64), np.linspace(1j, 2 - TURN, 7)
        cast = a.astype(complex), z.astype(np.complex64), z.astype(float), z.astype(bool)
        return *new, *listed, *cast, np.complex64(a[0], a[1]) + z[0].item(), a.imag, np.conj(a > 0)

    agrees(f, (complexes(4), reals(4)))


def test_parts_are_views(agrees, complexes, reals):
    def f(z, a, at):
        re, im = z.real, np.imag(z[::-1])
        z[0] = 5 + 7j
        first = re[0] + im[-1]
        for i in range(len(a)):
            im[i] += a[i] * re[i]
        re[at] = 1
        z.imag[z.real > 0] = -0.0
        z[1:].real = z[:-1].real
        z.imag *= 2
        w = z * 2
        w.real[1] = first
        for _ in range(3):
            re, im = im, re
            re[0] += 1
        return w

    agrees(f, (complexes(5), reals(5), np.array([4, 2])))


def test_a_returned_part_is_a_view(complexes):
    z = complexes(3, 4)
    part = lw.jit(lambda z: z.T.imag[1:])(z)
    assert np.shares_memory(part, z)
    np.testing.assert_array_equal(part, z.T.imag[1:])


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda z: z < 1, "complex numbers have no order"),
        (lambda z: complex(z[0]) >= 0, "complex numbers have no order"),
        (lambda z: z.max(), "complex numbers have no order"),
        (lambda z: z.argmin(), "complex numbers have no order"),
        (lambda z: max(z[0], z[1]), "complex numbers have no order"),
        (lambda z: np.clip(z, 0, 1), "complex numbers have no order"),
        (lambda z: np.floor(z), "`np.floor` does not take c128"),
        (lambda z: z % 2, "`np.remainder` does not take c128"),
        (lambda z: TURN // 2, "`floordiv` is not supported for complex numbers"),
        (lambda z: math.floor(z[0]), "`floor` is not supported for complex numbers"),
        (lambda z: math.sqrt(z[0]), "`sqrt` is not supported for complex numbers"),
        (lambda z: float(z[0]), "`float` is not supported for complex numbers"),
        (lambda z: int(TURN), "`int` is not supported for complex numbers"),
        (lambda z: round(z[0]), "not supported for complex numbers"),
        (lambda z: np.empty(2).fill(1j), "a complex number does not fit in f64"),
        (lambda z: np.add(z, 1, out=np.zeros(2)), "does not store the c128 result"),
        (lambda z: lw.max_value(lw.c64), "c64 has no least or greatest value"),
        (lambda z: z[z[0]], "a subscript must be an integer"),
        (lambda z: np.zeros(TURN), "must be an integer"),
    ],
)
def test_what_has_no_meaning_is_refused(translation, complexes, function, reason):
    with pytest.raises(lw.SourceError, match=reason):
        translation(function, complexes(2))
