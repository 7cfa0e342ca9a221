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
