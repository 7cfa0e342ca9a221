"""Lanes that leave an inner loop at different times give the bits of the plain loops."""

import numpy as np
import pytest

import loopwright as lw
from loopwright import f64, i64
from tests.frontend.c.programs import same_results


def escape(out: f64[:], a: f64[:], limit: int):
    for c in range(len(a)):
        x, count = 0.0, 0
        while count < limit and x * x < 4.0:
            x = x * x + a[c]
            count += 1
        out[c] = count + x


def counted_down(out: f64[:], a: f64[:], limit: int):
    for c in range(len(a)):
        z, at = a[c], -1
        for n in range(limit, 0, -2):
            z = z * z + a[c] + a[0] / 64
            if abs(z) > 2:
                at = n
                break
        out[c] = at + z


def newton(out: f64[:], a: f64[:], limit: int):
    for c in range(len(a)):
        x, steps = 1.0, 0
        while True:
            change = (x * x - abs(a[c])) / (2 * x)
            x -= change
            steps += 1
            if abs(change) < 1e-9:
                break
            if steps > limit:
                x = -x
                break
        out[c] = x + steps


def collatz(out: f64[:], a: f64[:], limit: int):
    for c in range(len(a)):
        n, steps = i64(c + limit + 1), 0
        while n != 1:
            if n % 2 == 0:
                n = n // 2
            else:
                n = 3 * n + 1
                steps += 1
            steps += 1
        out[c] = steps


def halvings(out: f64[:], a: f64[:], limit: int):
    """Only the count is used afterwards, so `x` runs on in a lane that has left."""
    for c in range(len(a)):
        x, at = a[c] * c, -1
        for n in range(limit, -3, -3):
            x = x / 2 + n / 64
            if x > -1:
                at = n
                break
        out[c] = at


def in_the_plane(out: f64[:], a: f64[:], limit: int):
    for c in range(len(a)):
        z, start = 0j, complex(a[c], a[c] / 7)
        for _ in range(limit):
            z = z * z + start
            if z.real * z.real + z.imag * z.imag > 4:
                break
        out[c] = z.real - z.imag


def same_bits(function, schedule):
    compiled = schedule.compile()
    for length, limit in (0, 5), (3, 5), (32, 0), (33, 1), (101, 4), (101, 41):
        a = np.random.default_rng(length).uniform(-2.2, 0.6, length)
        compiled(actual := np.zeros(length), a, limit)
        function(expected := np.zeros(length), a, limit)
        assert np.array_equal(actual, expected)


@pytest.mark.parametrize(
    "function", [escape, counted_down, newton, collatz, halvings, in_the_plane]
)
def test_the_optimiser_gives_lanes(function):
    schedule = lw.optimize(lw.kernel(function))
    assert "is_on_lanes" in schedule.to_c()
    same_bits(function, schedule)


def read_after_an_exit(out: f64[:], a: f64[:], limit: int):
    for c in range(len(a)):
        x = a[c]
        for n in range(limit):
            if x > 0:
                break
            x += abs(a[n % 2])
        out[c] = x


def test_a_cell_that_no_lane_may_read_is_not_read():
    schedule = lw.Schedule(lw.kernel(read_after_an_exit))
    schedule.vectorize("c")
    assert "is_on_lanes" not in schedule.to_c()
    same_bits(read_after_an_exit, schedule)


def test_in_c_a_lane_that_has_finished_does_not_overflow(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "gcc -fsanitize=undefined -fsanitize-undefined-trap-on-error")
    text = """int main(void) {
      int a[70], steps[70];
      for (int c = 0; c < 70; c++) a[c] = 1 + c * c * c;
      [[
      for (int c = 0; c < 70; c++) {
        int x = a[c], n = 0;
        while (x < 500000000) { x = 4 * x + 1; n++; }
        steps[c] = n + x % 1000;
      }
      ]]
      SHOW(steps);
    }"""
    assert same_results(tmp_path, text, 'vectorize("c")') == "new"
    assert "is_on_lanes" in (tmp_path / "output.c").read_text()
