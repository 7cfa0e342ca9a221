import pytest

import loopwright as lw
from tests.schedule.harness import (
    accepted,
    refused,
    scheduled,
)
from tests.schedule.kernels import Integers, Matrix, Vector


def honest(y: Vector, a: Matrix):
    n, m = a.shape
    for i in lw.spatial_axis(0, n):
        total = 0.0
        for j in lw.reduce_axis(0, m):
            total += a[i, j]
        y[i] = total
    for p in lw.scan_axis(1, n):
        y[p] += y[p - 1]


def not_spatial(a: Vector):
    for i in lw.spatial_axis(1, len(a)):
        a[i] = a[i - 1]


def sum_called_spatial(y: Integers, a: Integers):
    for i in lw.spatial_axis(0, len(a)):
        y[0] += a[i]


def not_a_reduction(y: Vector, a: Vector):
    for i in lw.reduce_axis(0, len(a)):
        y[0] = 2.0 * y[0] + a[i]


def scatter(b: Vector, idx: Integers):
    for i in lw.spatial_axis(0, len(idx)):
        b[idx[i]] = i


def opaque(b: Matrix, a: Matrix):
    n, m = a.shape
    for i in lw.opaque_axis(0, n):
        for j in range(m):
            t = a[i, j] * 2.0
            b[i, j] = t


def test_true_claims_are_proved_and_license_nothing():
    accepted(honest, 'parallelize("i")')
    refused(honest, 'parallelize("j")')
    refused(honest, 'reverse("p")')


@pytest.mark.parametrize(
    ("kernel", "array"), [(not_spatial, "a"), (sum_called_spatial, "y"), (not_a_reduction, "y")]
)
def test_a_false_claim_is_refused_with_a_witness(kernel, array):
    with pytest.raises(lw.IllegalSchedule, match=r"is not a \w+ axis") as caught:
        scheduled(kernel)
    assert caught.value.witness.array == array
    assert caught.value.place.line == kernel.__code__.co_firstlineno + 1


def test_a_claim_that_rests_on_the_data_is_unproven():
    with pytest.raises(lw.UnprovenSchedule, match="spatial"):
        scheduled(scatter)


@pytest.mark.parametrize(
    "script",
    ['split("i", 2); parallelize("j")', 'reverse("j"); cache("j", "a")', 'fission("j", "S0")'],
)
def test_an_opaque_axis_allows_what_keeps_its_order(script):
    accepted(opaque, script)


@pytest.mark.parametrize(
    "script",
    [
        'reverse("i")',
        'reorder("j", "i")',
        'parallelize("i")',
        'tile(["i", "j"], [2, 2])',
        'fission("i", "S0")',
        'both = merge("i", "j"); vectorize(both)',
        'o, _ = split("i", nparts=2); parallelize(o)',
    ],
)
def test_an_opaque_axis_is_never_reordered(script):
    refused(opaque, script, lw.NotApplicable, "opaque")


def test_an_opaque_axis_takes_no_threads_through_two_merges():
    def deep(y: Integers, b: Matrix, n: int):
        for i in range(b.shape[0]):
            for j in range(b.shape[1]):
                for p in lw.opaque_axis(0, n):
                    y[0] += i + j + p

    script = 'two = merge("i", "j"); three = merge(two, "p"); parallelize(three)'
    refused(deep, script, lw.NotApplicable, "opaque")
