"""A loop over bytes ends with an overlapping vector only where its iterations may run twice."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.function import emit_unit


def differences(out: lw.u8[:], a: lw.u8[:]):
    for j in range(1, len(a) - 1):
        step = a[j + 1] ^ a[j - 1]
        out[j] = step


def widened(out: lw.u8[:], a: lw.i16[:]):
    for j in range(2, len(a)):
        out[j] = a[j] >> 1


def in_place(out: lw.u8[:], a: lw.u8[:]):
    for j in range(len(a)):
        out[j] ^= a[j]


@pytest.mark.parametrize(
    ("function", "dtype", "lanes"),
    [(differences, np.uint8, 32), (widened, np.int16, 16), (in_place, np.uint8, None)],
)
def test_each_length_gives_the_sources_cells(function, dtype, lanes):
    schedule = lw.Schedule(lw.kernel(function))
    schedule.vectorize("j")
    source = emit_unit([("f", schedule._program)], "strict").source
    assert [n for n in (16, 32) if f"j < {n};" in source] == [lanes] * bool(lanes)
    fast, rng = schedule.compile(), np.random.default_rng(0)
    for length in range(100):
        a = rng.integers(0, 200, length).astype(dtype)
        ours, theirs = np.full((2, length + 1), 5, np.uint8)
        fast(ours, a), function(theirs, a)
        assert ours.tolist() == theirs.tolist()
