"""What C is written like by hand: register tiles, and calls that a loop does not change."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.auto.builtin import planned
from loopwright.auto.rules import BUILTIN_RULES
from loopwright.ir.code import If
from loopwright.ir.expr import names_in
from loopwright.poly.loopgen import generate
from tests.auto.test_rules import SMALL, TINY


def scheduled(folder, body):
    head = "void f(int n, int m, int k, float s, float *c, const float *a, const float *b)"
    (path := folder / "f.c").write_text(f"#include <math.h>\n{head} {{\n{body}\n}}\n")
    start = lw.Schedule(lw.from_c(path, function="f"), target=TINY)
    schedule = next(planned(start, BUILTIN_RULES, SMALL))
    assert "given up" not in "\n".join(schedule.notes)
    assert "bit-identical" in str(schedule.difftest())
    return schedule


ROWS = """for (int i = 0; i < n; i += 4) for (int j = 0; j < m; j++) {
  float sums[4];
  for (int r = 0; r < 4; r++) sums[r] = s;
  for (int p = 0; p < k; p++) {
    float w = b[j * k + p];
    for (int r = 0; r < 4 && i + r < n; r++) sums[r] += a[(i + r) * k + p] * w;
  }
  for (int r = 0; r < 4 && i + r < n; r++) c[(i + r) * m + j] = sums[r];
}"""
COLUMNS = """for (int i = 0; i < n; i++) for (int j = 0; j < m / 2; j++) {
  float sums[2] = {1};
  for (int p = 0; p < k; p++)
    for (int q = 0; q < 2; q++) sums[q] += a[i * k + p] * b[p * m + 2 * j + q];
  for (int q = 0; q < 2; q++) c[i * m + 2 * j + q] += sums[q];
}"""


@pytest.mark.parametrize("body", [ROWS, COLUMNS], ids=["rows", "columns"])
@pytest.mark.slow
def test_a_tile_made_by_hand_is_rolled_up(tmp_path, body):
    said = "\n".join(scheduled(tmp_path, body).notes)
    assert "rolled up" in said and "register tile, with packed operands" in said


def test_a_tile_whose_cells_meet_gets_only_threads(tmp_path):
    body = ROWS.replace("= sums[r];", "= sums[r] - sums[0];")
    schedule = scheduled(tmp_path, body)
    assert {call.step for call in schedule.log} <= {"inline", "merge", "parallelize"}
    assert "keeps the register tile" in "\n".join(schedule.notes)


def test_calls_move_out_of_the_loops_that_do_not_change_them(tmp_path):
    body = """for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) {
      c[2 * (i * m + j)] = a[i * m + j] * powf(s, k) / sqrtf(b[i]);
      c[2 * (i * m + j) + 1] = a[i * m + j] - powf(s, k);
    }"""
    log = str(scheduled(tmp_path, body).log)
    assert log.count('pack("i", "pow(s, f32(k))", [])') == 2
    assert 'pack("j", "sqrt(b[i])", [])' in log


@pytest.mark.parametrize(
    "statement",
    [
        "c[j] = a[j] > s ? expf(b[k]) : 0;",
        "if (a[j] > s) c[j] = expf(b[k]);",
        "c[j] = expf(c[k]) / 4;",
    ],
)
def test_a_call_stays_if_it_may_be_skipped_or_changed(tmp_path, statement):
    schedule = scheduled(tmp_path, f"for (int j = 0; j < m; j++) {statement}")
    assert 'pack("j",' not in str(schedule.log)


def test_tiles_under_a_test_of_a_remainder_do_not_run_where_it_fails():
    @lw.kernel
    def uneven(c: lw.f64[:, :], a: lw.f64[:, :], count: int):
        if count % 8 != 0:
            for i in range(len(c)):
                for j in range(c.shape[1]):
                    c[i, j] = 1.0
                    for k in range(a.shape[1]):
                        c[i, j] += a[i, k] * a[j, k]

    schedule = lw.optimize(uneven)
    (test,) = generate(schedule._program)
    assert isinstance(test, If) and "count" in names_in(test.test)
    for count, expected in (3, 6.0), (8, 0.0), (-1, 6.0):
        schedule.compile()(c := np.zeros((20, 20)), np.ones((20, 5)), count)
        assert (c == expected).all()
