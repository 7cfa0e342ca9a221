import numpy as np

import loopwright as lw


@lw.kernel
def luma(out: lw.i32[:], red: lw.u8[:], green: lw.i16[:]):
    for x in range(len(out)):
        total = 77 * lw.i32(red[x])
        total -= 65_000 * lw.i32(green[x])
        out[x] = total


@lw.kernel
def grown(out: lw.i32[:], green: lw.i16[:]):
    total = lw.i32(0)
    for x in range(len(out)):
        total += lw.i32(green[x])
        square = lw.i32(green[x]) * lw.i32(green[x])
        square *= 2
        out[x] = lw.i32(square > 0) ^ total


@lw.jit(fallback=False)
def magnitudes(values):
    return np.abs(values)


@lw.kernel
def distances(out: lw.i32[:, :], a: lw.u8[:, :], b: lw.i8[:, :]):
    for i in range(len(a)):
        for j in range(len(b)):
            for k in range(a.shape[1]):
                out[i, j] += lw.i32(a[i, k]) * lw.i32(b[j, k])
                out[i, j] += abs(lw.i32(a[i, k]) - lw.i32(b[j, k]))


def test_a_sum_of_bytes_is_left_as_compilers_know_it():
    schedule = lw.optimize(distances)
    text = schedule.to_c()
    assert not any(each in text for each in ("mul_i32(", "sub_i32(", "simd reduction", "_pack"))
    a, b = np.full((5, 70), 255, np.uint8), np.full((3, 70), -128, np.int8)
    schedule.compile()(out := np.full((5, 3), -(2**31), np.int32), a, b)
    assert (out == 2**31 + 70 * (255 * -128 + 383)).all()


def test_the_least_integer_is_its_own_absolute_value():
    for dtype in np.int8, np.int16, np.int32, np.int64:
        values = np.array([np.iinfo(dtype).min, np.iinfo(dtype).min + 1, -1, 0, 7], dtype)
        assert np.array_equal(magnitudes(values), np.abs(values))


def test_what_cannot_overflow_is_plain_c():
    schedule = lw.Schedule(luma)
    assert "_i32(" not in schedule.to_c()
    red, green = np.uint8([0, 255, 255]), np.int16([32767, -32768, 5])
    schedule.compile()(out := np.zeros(3, np.int32), red, green)
    assert list(out) == list(77 * red.astype(int) - 65_000 * green.astype(int))


def test_what_may_overflow_still_wraps():
    schedule = lw.Schedule(grown)
    body = schedule.to_c().partition("int grown(")[2]
    assert body.count("add_i32(") == body.count("mul_i32(") == 1
    schedule.compile()(out := np.zeros(2, np.int32), np.int16([-32768, 32767]))
    assert list(out) == [-32768, -2]
