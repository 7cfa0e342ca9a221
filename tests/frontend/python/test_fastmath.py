"""What Numba's `fastmath` allows beyond `fp="fast"`."""

import numpy as np
import pytest

import loopwright as lw


def shares(x, total):
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = x[i] / total
    return out


@pytest.mark.parametrize(
    ("options", "is_product"),
    [
        ({"fastmath": True}, True),
        ({"fastmath": {"arcp"}}, True),
        ({"fastmath": {"reassoc", "contract"}}, False),
        ({"fp": "fast"}, False),
    ],
)
def test_only_its_flag_turns_a_division_into_a_product(options, is_product):
    assert 49 * (1 / 49) != 1
    found = lw.njit(shares, fallback=False, **options)(np.full(3, 49.0), 49.0)
    assert found.tolist() == [49 * (1 / 49) if is_product else 1] * 3


def test_a_divisor_that_changes_still_divides():
    @lw.njit(fastmath=True, fallback=False)
    def ratios(x):
        out, last = np.empty_like(x), 49.0
        for i in range(len(x)):
            out[i] = x[i] / last
            last = x[i]
        return out

    assert ratios(np.full(3, 49.0)).tolist() == [1, 1, 1]


def test_zero_still_raises():
    with pytest.raises(ZeroDivisionError):
        lw.njit(shares, fastmath=True, fallback=False)(np.ones(3), 0.0)
