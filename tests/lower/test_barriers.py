"""Where gcc is kept from using vectors."""

import numpy as np

import loopwright as lw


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
