"""A SIMD reduction has each term once, whatever shape it is given."""

import re

import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.function import emit_unit
from loopwright.emit.region import rewrite
from loopwright.frontend.c.kernel import region_of
from tests.frontend.c.programs import PRELUDE, run, write


def moments(x: lw.f32[:], y: lw.f64[:], start: int):
    total, squares = lw.f32(0), 0.0
    for i in range(start, len(x)):
        gap = x[i] - 1
        total += gap
        squares += y[i] * y[i]
        y[i] = i
    return total, squares


def roots(x: lw.f32[:], y: lw.f64[:], start: int):
    total = 0.0
    for i in range(start, len(x)):
        total += np.sqrt(y[i] * y[i])
    return total


def extremes(x: lw.f32[:], y: lw.f64[:], start: int):
    top, least, sign, count = lw.f32(-9), 9.0, 1.0, 0
    for i in range(start, len(x)):
        top = max(top, x[i] + lw.f32(i))
        least = min(least, y[i] - i)
        sign *= 1 - 2 * (y[i] == 3)
        count += x[i] > 2
    return top, least, sign, count


def at_most_eleven(x: lw.f32[:], y: lw.f64[:], start: int):
    total = 0.0
    for i in range(start, min(len(x), start + 11)):
        total += x[i]
    return total


@pytest.mark.parametrize(
    ("function", "widths"),
    [(moments, ["16", "16"]), (roots, ["8"]), (extremes, ["16"]), (at_most_eleven, ["8"])],
)
def test_every_length_gives_the_plain_sum(function, widths):
    schedule = lw.Schedule(lw.kernel(function), fp="fast")
    schedule.vectorize("i")
    source = emit_unit([("f", schedule._program)], "fast").source
    assert re.findall(r"_rest\w*; \w+ \+= (\d+)\)", source) == widths
    assert "reduction(" not in source
    compiled = schedule.compile()
    for length in (*range(40), *range(95, 135), 1000):
        # Small whole numbers add up exactly in any order.
        x, y = np.arange(length, dtype=np.float32) % 7, np.arange(length) % 5.0
        assert compiled(x, actual := y.copy(), 3) == function(x, y, 3)
        assert np.array_equal(actual, y)


def decoded(x, codes, table):
    total = 0.0
    for i in range(len(x)):
        code = np.uint8(codes[i // 2] & 15) if i % 2 else np.uint8(codes[i // 2] >> 4)
        total += x[i] * table[code]
    return total


def test_a_sum_from_a_table_has_lanes_and_keeps_its_checks():
    fast, x, table = lw.njit(decoded, fastmath=True), np.arange(1001) % 5.0, np.arange(256.0)
    codes = (np.arange(501) % 256).astype(np.uint8)
    assert "i_lane" in emit_unit([("f", fast.schedule(x, codes, table)._program)], "fast").source
    for length in (7, 200, 1001):
        assert fast(x[:length], codes, table) == decoded(x[:length], codes, table)
    assert fast(x, codes, table[:16]) == decoded(x, codes, table)
    with pytest.raises(IndexError):
        fast(x, codes, table[:15])


_ROWS = """float f(int n, const float *x, float *y) {
  float total = 0;
  (void)y;
  [[
  for (int i = 0; i < n; i++) { total += x[i]; STORE }
  ]]
  return total;
}
int main(void) {
  static float x[70], y[70];
  for (int i = 0; i < 70; i++) x[i] = i * i % 11;
  for (int n = 0; n < 70; n++) printf("%g %g\\n", f(n, x, y), y[n / 2]);
}"""


@pytest.mark.parametrize(
    ("flags", "store", "has_pragma"),
    [
        ("-O3", "", True),
        ("-O2 -ffast-math", "", True),
        ("-Ofast -fno-fast-math", "", True),
        ("-Ofast", "y[i] = 2 * x[i];", True),
        ("-Ofast", "", False),
        ("-ffast-math -O3", "", False),
    ],
)
def test_in_c_the_last_iterations_run_apart_or_the_compiler_finds_the_vectors(
    flags, store, has_pragma, tmp_path, monkeypatch
):
    source = write(tmp_path, PRELUDE + _ROWS.replace("STORE", store))
    with monkeypatch.context() as patched:
        patched.setenv("CC", f"gcc {flags}")
        schedule = lw.Schedule(kernel := lw.from_c(source), fp="fast")
    schedule.vectorize("i")
    text = rewrite([(region_of(kernel), schedule._program, "")], "fast")
    assert (b"omp simd reduction" in text, b"i = i_rest" in text) == (has_pragma, has_pragma)
    (output := tmp_path / "output.c").write_bytes(text)
    assert run(output, *flags.split()).output == run(source, "-O0").output
