"""NumPy's rules for converting, and the errors that it raises for what it will not convert."""

import copy

import numpy as np
import pytest

import loopwright as lw
from loopwright.frontend.python.library import reductions
from loopwright.ir.errors import Unfit

BYTES = np.arange(6, dtype=np.uint8)
INTS = np.arange(6)
REALS = np.arange(6.0)
SQUARE = np.ones((2, 2))


def store(a, value):
    a[a > 1] = value


def number_them(a):
    for i in range(len(a)):
        a[i] = i


@pytest.mark.parametrize(
    ("function", "args", "error"),
    [
        (lambda a: a + 300, (BYTES,), OverflowError),
        (lambda a, k: a + k, (BYTES, 300), OverflowError),
        (lambda a, k: k * a[0], (BYTES, -1), OverflowError),
        (lambda a, k: np.maximum(a, k), (BYTES, 2**60), OverflowError),
        (lambda a, k: a.clip(min=k), (BYTES, 256), OverflowError),
        (lambda a, k: np.full_like(a, k + 1), (BYTES, 255), OverflowError),
        (lambda k: np.int8(k), (128,), OverflowError),
        (lambda a, k: lw.floormod(a, k), (BYTES, 256), OverflowError),
        (store, (BYTES, 256), OverflowError),
        (store, (BYTES, 256.0), OverflowError),
        (store, (INTS, np.nan), ValueError),
        (number_them, (np.zeros(257, np.uint8),), OverflowError),
        (lambda a, k: a**k, (INTS, -1), ValueError),
        (lambda a, b: np.copyto(a, b), (INTS, REALS), TypeError),
        (lambda a: np.copyto(a, 0.5), (INTS,), TypeError),
        (lambda a, b: np.copyto(a, b, "safe"), (BYTES, INTS), TypeError),
        (lambda a: np.clip(a, 1), (INTS,), TypeError),
        (lambda a: np.clip(a, 1, 2, min=1), (INTS,), ValueError),
        (lambda a, out: np.dot(a, a, out=out), (SQUARE, SQUARE.astype("f4")), ValueError),
        (lambda a, out: np.dot(a, a[0], out=out), (SQUARE, SQUARE.copy()), ValueError),
    ],
)
def test_raises_what_numpy_raises(function, args, error, translation):
    with pytest.raises(error):
        function(*copy.deepcopy(args))
    with pytest.raises(error):
        translation(function, *args, specialised=True)(*copy.deepcopy(args))


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (lambda a, k: (a + k, a < k + 9, a / (k + 9), a.clip(-k, k + 9)), (BYTES, 255)),
        (store, (BYTES, 255.9)),
        (lambda k: np.uint32(k * k >> 32), (2**31 - 1,)),
        (number_them, (np.zeros(256, np.uint8),)),
        (lambda a, b: np.copyto(a, b, "unsafe", where=b > 2), (BYTES, REALS * 1.5)),
        (lambda a: np.copyto(a, 7), (BYTES,)),
        (lambda a: (np.clip(a, min=2), a.clip(max=3), np.clip(a, None, None)), (REALS,)),
        (lambda a, out: np.dot(a, a, out=out), (SQUARE, SQUARE.copy())),
        (lambda a, out: np.add(a, 1, out=(out,), where=a > 2), (BYTES, REALS)),
        (lambda a: a.astype(np.float64, copy=False).fill(2), (REALS,)),
        (lambda a: (a.var(dtype=np.float32), a.argmax(keepdims=True), sum(a, 0.5)), (BYTES,)),
    ],
)
def test_converts_what_numpy_converts(function, args, agrees):
    agrees(function, args)


def test_a_later_call_that_overflows_writes_nothing():
    brighten = lw.jit(lambda a, k: np.add(a, k, out=a))
    image = BYTES.copy()
    brighten(image, 1)
    with pytest.raises(OverflowError, match="does not fit in u8"):
        brighten(image, 300)
    assert np.array_equal(image, BYTES + 1)


def test_an_iterator_that_a_test_keeps_in_range(agrees):
    def f(a):
        for i in range(len(a)):
            if a[i]:
                a[i] = i

    agrees(f, ((np.arange(300) < 9).astype(np.uint8),))


@pytest.mark.parametrize("exponent", [0.5, 2.0, -1.0, np.float32(0.5)])
def test_short_cuts_of_a_power(exponent, agrees):
    a = np.array([-0.0, -np.inf, 0.1, 3.0])
    agrees(lambda a, e: (a**e, np.power(a, e)), (a, exponent), general=False)


@pytest.mark.parametrize("name", ["float16", "float8_e4m3fn"])
def test_nextafter_of_every_narrow_real(name):
    dtype = np.dtype(getattr(np, name, None) or getattr(pytest.importorskip("ml_dtypes"), name))
    every = np.arange(2 ** (8 * dtype.itemsize), dtype=f"u{dtype.itemsize}").view(dtype)
    step = lw.jit(lambda a, b: np.nextafter(a, b))
    for toward in every[::-1].copy(), np.roll(every, 1), np.roll(every, -1):
        with np.errstate(all="ignore"):
            got, want = step(every, toward).astype("f4"), np.nextafter(every, toward).astype("f4")
        assert np.array_equal(got, want, equal_nan=True)
        moved = (want == want) & (every.astype("f4") != toward.astype("f4"))
        assert np.array_equal(np.signbit(got[moved]), np.signbit(want[moved]))


def add_up(a, b, c, d):
    return sum((a, b, c, d))


@pytest.mark.parametrize(
    ("args", "in_3_12"),
    [
        ((1e100, 1.0, -1e100, 0.5), 1.5),
        ((3, 1e100, 1.0, -1e100), 1.0),
        ((1e100, 1, -1e100, 0.5), 0.5),
        ((1e100, 1.0, np.float64(1.0), -1e100), 0.0),
        ((1e100, 1.0, -1e100, np.float64(1.0)), 2.0),
        ((1.0, np.inf, 1.0, 1.0), np.inf),
    ],
)
def test_sum_follows_the_interpreter(args, in_3_12, agrees, translation, monkeypatch):
    agrees(add_up, args)
    monkeypatch.setattr(reductions, "_COMPENSATED", {lw.f64})
    assert translation(add_up, *args)(*args) == in_3_12


def mark_bright(a, k):
    for i in range(len(a)):
        if a[i] > 250:
            a[i] = k


@pytest.mark.parametrize("general", [False, True])
def test_an_integer_that_does_not_fit_raises_only_if_it_is_used(general):
    def typed(a: lw.u8[:], k: int):
        mark_bright(a, k)

    mark = lw.Schedule(lw.kernel(typed)).compile() if general else lw.jit(mark_bright)
    image = np.array([1, 2], np.uint8)
    mark(image, -1)
    assert image.tolist() == [1, 2]
    with pytest.raises(OverflowError):
        mark(np.array([1, 255], np.uint8), -1)


@pytest.mark.parametrize("function", [lambda a, k: a + k * k, lambda a, k: a + int(k * 15.5)])
def test_a_formula_of_the_arguments_must_fit_too(function):
    jitted = lw.jit(function)
    assert np.array_equal(jitted(BYTES, 3), function(BYTES, 3))
    with pytest.raises(OverflowError):
        jitted(BYTES, 20)


def test_a_compensated_sum_keeps_a_negative_zero(translation, monkeypatch):
    monkeypatch.setattr(reductions, "_COMPENSATED", {lw.f64})
    assert np.signbit(translation(lambda x: sum((x, x), x), -0.0)(-0.0))


def test_a_sum_is_compensated_by_the_types_that_its_terms_have_then(translation, monkeypatch):
    def f(a, x):
        return sum((1e100, a[0] if a[0] > 0 else x, x, -1e100))

    monkeypatch.setattr(reductions, "_COMPENSATED", {lw.f64})
    run = translation(f, np.ones(1), 0.25)
    assert (run(np.ones(1), 0.25), run(np.zeros(1), 0.25)) == (0.0, 0.5)


def test_a_product_that_may_have_wrapped_is_left_to_cpython(translation):
    with pytest.raises(Unfit):
        translation(lambda k: np.uint32(k * k >> 32), 1)(2**32 - 1)
