"""Numbers have the types and the values that CPython and NumPy 2 give them."""

import enum
import itertools
import math

import numpy as np
import pytest

import loopwright as lw

SAMPLES = {
    np.bool_: [False, True],
    np.int8: [-128, -3, 0, 127],
    np.uint8: [0, 3, 255],
    np.int32: [-(2**31), -7, 2],
    np.int64: [-(2**63), -1, 5],
    np.uint64: [0, 6, 2**64 - 1],
    np.float16: [-0.0, 0.1, 60000],
    np.float32: [-2.5, 0.1, np.nan],
    np.float64: [-np.inf, 0.0, 0.3],
}


@pytest.mark.parametrize(
    ("left", "right"), list(itertools.combinations_with_replacement(SAMPLES, 2))
)
def test_two_element_types_promote_as_in_numpy(agrees, left, right):
    def f(a, b):
        x = a[:, None]
        return x + b, x * b, x / b, x // b, x % b, x < b, b >= x, x == b, np.maximum(x, b)

    agrees(f, (np.array(SAMPLES[left], left), np.array(SAMPLES[right], right)), general=False)


@pytest.mark.parametrize("dtype", SAMPLES)
def test_python_numbers_take_the_type_that_they_meet(agrees, dtype):
    def f(a, k, x):
        return a + 3, a * 0.1, a / 300, k - a, a * x, a > 1000, a != -1, a < k - 5, a + True

    agrees(f, (np.array(SAMPLES[dtype], dtype), 2, 0.7))


def test_eight_bit_floats_round_at_every_operation(agrees, reals):
    def f(out, a):
        for i in range(len(a)):
            out[i] = a[i] * a[i] + 0.3
        return a.max(), a.min()

    agrees(f, (reals(9, dtype=lw.f8.numpy), reals(9, dtype=lw.f8.numpy)))


def test_bits_and_shifts(agrees, ints):
    def f(out, a, b):
        for i in range(len(a)):
            out[i] = (a[i] << 3) ^ (~b[i] >> 2) | (i & 6) + (1 << i) - (a[i] & b[i])

    agrees(f, (ints(9), ints(9, dtype=np.int16), ints(9, dtype=np.uint8)))


def test_a_hash_with_constants_beyond_63_bits(agrees, ints):
    def f(data):
        prime, top = 1099511628211, 2**64 - 1
        h = np.uint64(14695981039346656037)
        for byte in data:
            h = ((h ^ byte) * prime) & top
        return h

    agrees(f, (ints(7, dtype=np.uint8),), (ints(0, dtype=np.uint8),))


def test_pythons_integers_wrap_even_where_they_look_affine(translation):
    def f(out):
        for i in range(len(out)):
            if i * 4611686018427387904 < 0:
                out[i] = (i * 6364136223846793005) % 7

    out = np.zeros(5, np.int64)
    translation(f, out)(out)
    wrapped = np.arange(5) * 6364136223846793005 % 7
    assert out.tolist() == [0, 0, wrapped[2], wrapped[3], 0]


def test_stores_convert(agrees, reals, ints):
    def f(whole, single, flag, x):
        for i in range(len(x)):
            whole[i] = x[i] * 10
            whole[i] += 0.75
            single[i] += x[i]
            flag[i] = whole[i] % 2

    agrees(f, (ints(8), reals(8, dtype=np.float32), ints(8, dtype=bool), reals(8)))


def test_math_gives_python_floats_and_numpy_keeps_the_type(agrees, reals):
    def f(out, x, y):
        for i in range(len(x)):
            out[i, 0] = math.sqrt(abs(x[i])) * y[i]
            out[i, 1] = np.sqrt(abs(x[i])) * 0.1
            out[i, 2] = np.sqrt(2.0) * y[i]
            out[i, 3] = math.floor(x[i] * 3) + math.ceil(y[i]) + round(x[i]) + int(y[i] * 5)
            out[i, 4] = float(x[i]) * 0.1 + math.exp(y[i]) + math.log(i + 2, 3) + math.pi
            out[i, 5] = divmod(i - 3, 4)[1] + 2**i + 2**-2 + (i + 1) / 3 + x[i].item() / 3

    agrees(f, (reals(6, 6), reals(6, dtype=np.float32), reals(6, dtype=np.float32)))


def test_powers_of_arrays_take_numpys_short_cuts(agrees):
    def f(a):
        return a**2, a**0.5, a**-1

    agrees(f, (np.array([-np.inf, -0.0, 0.3, 7.0]),))


def test_min_and_max_keep_their_first_operand_beside_nan(agrees):
    def f(out, a):
        for i in range(len(a)):
            for j in range(len(a)):
                out[i, j, 0] = max(a[i], a[j])
                out[i, j, 1] = min(a[i], a[j], 0.5)
                out[i, j, 2] = max(0, a[j]) * 0.1

    a = np.array([np.nan, -0.0, 0.0, 1.1], np.float32)
    agrees(f, (np.zeros((4, 4, 3)), a))


def test_and_or_and_chains_short_circuit_and_give_an_operand(agrees, ints):
    def f(out, a, at):
        n = len(a)
        for i in range(n):
            out[i, 0] = i + 1 < n and a[i + 1] > 0
            out[i, 1] = 0 <= at[i] < n and a[at[i]]
            out[i, 2] = a[i] % 3 or 0.5
            out[i, 3] = a[i - 1] if i > 0 and not a[i] < 0 else -1
            out[i, 4] = i in (1, 3) or at[i] not in (0, 9)

    agrees(f, (np.zeros((5, 5)), ints(5), np.array([0, 9, -7, 4, 2])))


@pytest.mark.parametrize("start", [0, 0.0, 0.1])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_an_accumulator_takes_the_type_of_its_terms(agrees, reals, start, dtype):
    def f(out, a):
        everything = start
        for i in range(a.shape[0]):
            row = start
            for j in range(a.shape[1]):
                out[i, j] = row * 0.3
                row += a[i, j]
                everything += a[i, j]
            out[i, -1] = row / 7
        return everything

    agrees(
        f,
        *((np.zeros((n, 4)), (9 * reals(n, m)).astype(dtype)) for n, m in ((2, 3), (2, 0), (0, 3))),
    )


def test_a_type_that_the_data_decide(agrees, reals):
    def f(out, a):
        best, scaled = 0.3, 1
        for i in range(len(a)):
            best = max(best, a[i])
            scaled = scaled * 0.7 if a[i] < 1 else a[i] + scaled
            out[i] = best * 0.1 + scaled * 0.1
        return best, scaled

    rising = np.array([-1, 0.2, 0.9, 0.1, 1.7, 0.4], np.float32)
    agrees(f, (np.zeros(6), rising), (np.zeros(2), rising[:2]))


def test_one_assignment_may_give_either_of_two_types(agrees):
    def f(a):
        larger = max(a[0], 0.3)
        return larger * 0.1

    agrees(f, (np.array([0.1], np.float32),), (np.array([0.7], np.float32),))


def test_a_float32_sum_is_one_float32_reduction(translation):
    def f(a):
        total = 0.0
        for i in range(len(a)):
            total += a[i]
        return total

    program = translation(f, np.zeros(1, np.float32)).program
    assert {array.dtype for array in program.arrays} == {lw.f32}
    assert program.statement["S1"].update.op == "add"
    assert program.statement["S1"].target.array == "total"


def test_a_term_of_either_type_leaves_a_sum_a_reduction(agrees, translation, reals):
    def f(a):
        total = 0.0
        for i in range(len(a)):
            total += max(0.0, a[i]) + (1 if a[i] < 0 else a[i])
        return total

    agrees(f, (reals(7),))
    assert translation(f, reals(1)).program.statement["S1"].update.op == "add"


def test_a_long_chain_of_mixed_types(agrees, reals):
    def f(a):
        return max(0, a[0], 0.1, a[1], 0.2, a[2], 1, a[3], 0.3, a[4], 1.1, a[5], 0.4, a[6]) * 0.1

    agrees(f, *((reals(7, dtype=np.float32) * 0.7,) for _ in range(4)))


def test_a_running_maximum_from_minus_infinity_is_a_reduction(translation):
    def f(a):
        peak = -math.inf
        for x in a:
            peak = max(peak, x)
        return peak

    for dtype in (np.float32, np.float64):
        assert translation(f, np.zeros(1, dtype)).program.statement["S1"].update.op == "max"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 3


class Ratio(float):
    pass


def test_subclasses_are_weak_only_among_pythons_numbers(agrees, reals):
    tenth = Ratio(0.1)

    def f(small, single, level):
        kept = level
        strong = small * Level.HIGH, single * kept, single * tenth, np.where(small > 0, small, kept)
        weak = small * (level + 1), small * +kept, single * (2 * tenth), small + level.real
        return *strong, *weak, small[1] * (Level.HIGH, 100)[int(small[0] > 0)]

    for first in (-1, 1):
        small = np.array([first, 100, -128], np.int8)
        agrees(f, (small, reals(3, dtype=np.float32), Level.HIGH))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_signed_zeros_and_infinities_in_roots_and_clips(agrees, dtype):
    def f(a):
        roots = np.power(a, 0.5), a**0.5, a ** np.float64(0.5)
        return *roots, np.clip(a, 0, 1), np.clip(a, -1, 0), np.clip(a, 0, None)

    agrees(f, (np.array([-np.inf, -0.0, 0.0, 4, np.nan], dtype),))
