"""Where gcc is kept from using vectors."""

import numpy as np
import pytest

import loopwright as lw
from tests.frontend.c.programs import rewritten, write


@lw.kernel
def bubble(a: lw.f64[:]):
    for end in range(len(a), 1, -1):
        for i in range(end - 1):
            if a[i] > a[i + 1]:
                a[i], a[i + 1] = a[i + 1], a[i]


@lw.kernel
def pairs(a: lw.f64[:]):
    for i in range(0, len(a) - 1, 2):
        a[i], a[i + 1] = a[i + 1], a[i]


def test_swaps_stay_scalar_only_where_their_pairs_overlap():
    assert "__asm__" in lw.Schedule(bubble).to_c()
    assert "__asm__" not in lw.Schedule(pairs).to_c()
    a = np.random.default_rng(0).random(50)
    expected = np.sort(a)
    lw.Schedule(bubble).compile()(a)
    assert a.tolist() == expected.tolist()


@lw.kernel
def orbit(path: lw.f64[:, 2]):
    x, y = 1.0, 0.0
    for t in range(len(path)):
        x -= y / 8
        y += x / 8
        path[t, 0] = x
        path[t, 1] = y


def test_the_state_of_a_recurrence_is_not_stored_as_one_vector():
    assert "shuffles" in lw.Schedule(orbit).to_c()
    assert lw.Schedule(orbit).difftest()


COLUMNS = """
#define N 256
float a[N][N], b[N][N];
void f(int n) {
[[
  for (int i = 0; i < LENGTH; i++)
    for (int j = 1; j < N; j++) a[j][i] = a[j - 1][i] + b[j][i];
]]
}
"""


@pytest.mark.parametrize("length", ["256", "N", "n"])
def test_rows_are_kept_apart_where_gcc_knows_their_length(tmp_path, length):
    output = rewritten(write(tmp_path, COLUMNS.replace("LENGTH", length))).decode()
    assert ("two rows by turns" in output) == (length != "n")
