"""Sums in the arms of a SIMD loop, which gcc 12 would load from the wrong lanes."""

import numpy as np

import loopwright as lw
from loopwright.emit.region import rewrite
from loopwright.frontend.c.kernel import region_of
from tests.frontend.c.programs import PRELUDE, run, write


def tallied(kind, x, y, seen):
    total = 0
    for i in range(len(kind)):
        if kind[i]:
            seen[i] = 1
            if kind[i] % 3 == 1 or x[i] % 7 == 3:
                total += x[i]
            else:
                total += y[i]
    return total


def test_a_sum_in_two_arms_counts_each_term():
    draw = np.random.default_rng(0).integers
    arrays = draw(0, 3, 700, np.uint8), draw(0, 999, 700), draw(0, 999, 700)
    jitted, seen = lw.jit(tallied), np.zeros(700, np.int32)
    assert jitted(*arrays, seen) == tallied(*arrays, seen)
    assert "total_part_lane" in jitted.schedule(*arrays, seen).to_c()


_IN_C = """long f(int n, const unsigned char *kind, const long *x, const long *y, int *seen) {
  long total = 0;
  [[
  for (int i = 0; i < n; i++)
    if (kind[i]) { seen[i] = 1; if (kind[i] > 1) total += x[i]; else total += y[i]; }
  ]]
  return total;
}
int main(void) {
  static unsigned char kind[700];
  static long x[700], y[700];
  static int seen[700];
  for (int i = 0; i < 700; i++) kind[i] = i * i % 7 % 3, x[i] = i * 131 % 997, y[i] = i;
  printf("%ld\\n", f(700, kind, x, y, seen));
}"""


def test_so_it_does_in_c(tmp_path):
    source = write(tmp_path, PRELUDE + _IN_C)
    schedule = lw.Schedule(kernel := lw.from_c(source))
    schedule.vectorize("i")
    text = rewrite([(region_of(kernel), schedule._program, "")])
    (output := tmp_path / "output.c").write_bytes(text)
    assert run(output, "-O3", "-march=native").output == run(source, "-O0").output
    assert b"total_part = total_part_lane;" in text
