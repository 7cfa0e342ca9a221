import numpy as np
import pytest

import loopwright as lw


@lw.jit(fallback=False)
def divided(x, y):
    return x // y, x % y


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_reals_have_the_bits_of_numpy(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    special = [0, 1, 0.1, 3, info.max, info.tiny, info.smallest_subnormal, np.inf, np.nan]
    special = np.array(special + [-each for each in special], dtype)
    with np.errstate(all="ignore"):
        y = (rng.normal(size=90_000) * 2.0 ** rng.integers(-110, 20, 90_000)).astype(dtype)
        # Where rounding the quotient may reach the next whole number.
        near = y * np.floor(2 ** rng.uniform(-1, info.nmant + 3, len(y))).astype(dtype)
        below, above = (np.nextafter(near, dtype(end)) for end in (-np.inf, np.inf))
        x = np.concatenate([near, below, above, -below, special.repeat(len(special))])
        y = np.concatenate([y, y, y, y, np.tile(special, len(special))])
        for ours, theirs in zip(divided(x, y), (x // y, x % y), strict=True):
            assert np.array_equal(ours, theirs, equal_nan=True)
            assert np.array_equal(*(np.signbit(e[theirs == 0]) for e in (ours, theirs)))


@lw.jit(fallback=False)
def powers(x, y):
    return x**y, (-1) ** y, x // 8, x % 8, x // 1, x % 1, x // -2, x % -2


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_integers(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    x, y = (e.ravel() for e in np.meshgrid(*[np.array([least, -7, -2, -1, 1, 6, most], dtype)] * 2))
    with np.errstate(all="ignore"):
        assert np.array_equal(divided(x, y), (x // y, x % y))
        assert np.array_equal(powers(x, y & most), powers.py_func(x, y & most))
