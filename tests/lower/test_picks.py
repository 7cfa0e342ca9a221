"""Branches and divisions that leave an innermost loop change no result."""

import numpy as np
import pytest

import loopwright as lw
from tests.frontend.c.programs import same_results


def emitted(folder, body, script='vectorize("i")'):
    text = f"""void f(int n, int k, float *y, const float *x, const float *z, int *at) {{
      [[
      {body}
      ]]
    }}
    int main(void) {{
      float x[41], y[41], z[41];
      int at[41] = {{0}};
      FILL(x); FILL(y); FILL(z);
      x[3] = -0.0f, x[5] = -2, x[7] = INFINITY, x[9] = 0;
      for (int k = 0; k < 6; k++) {{ f(41, k, y, x, z, at); SHOW(y); SHOW(at); }}
    }}"""
    assert set(same_results(folder, text, script).split()) == {"new"}
    return (folder / "output.c").read_text()


@pytest.mark.parametrize(
    ("body", "is_picked"),
    [
        ("y[i] = x[i] > 9 ? x[i] : .1 * x[i];", True),
        ("if (x[i] > 9) y[i] = x[i] / 3; else if (x[i] > 2) y[i] = 1; else y[i] = x[i] * 2;", True),
        ("float v = x[i]; if (v < 9) v = v * v + 1; y[i] = v;", True),
        # The source may not read that cell, store to it, or convert that number.
        ("y[i] = x[i] > 9 ? z[i] * 2 : 0;", False),
        ("if (x[i] > 9) y[i] = x[i] * 2;", False),
        ("at[i] = x[i] < 9 ? (int)(x[i] * 2) : 0;", False),
    ],
)
def test_both_arms_are_computed_where_that_is_safe(tmp_path, body, is_picked):
    assert ("pick_" in emitted(tmp_path, f"for (int i = 0; i < n; i++) {{ {body} }}")) == is_picked


def test_a_test_is_made_again_after_a_store_to_what_it_reads(tmp_path):
    body = """for (int i = 0; i < n; i++) {
      if (y[i] > 9) { at[i]++; y[i] -= z[i]; }
      if (y[i] > 9) at[i] += 2; else at[i] *= 3;
    }"""
    assert emitted(tmp_path, body).count("y_[i] > 9.0f") == 2


def test_each_case_of_a_switch_on_a_size_has_its_own_loop(tmp_path):
    value = "k == 0 ? x[i] : k == 1 ? x[i] * 2 : k == 2 ? z[i] : k == 4 ? 1 : -x[i]"
    output = emitted(tmp_path, f"for (int i = 0; i < n; i++) y[i] = {value};")
    assert output.count("#pragma omp simd") == 5


def test_the_place_of_a_maximum_takes_no_branch(tmp_path):
    body = """for (int i = 0; i < n - k; i++) {
      float best = -1;
      int place = -1;
      for (int j = 0; j < k; j++) {
        place = x[i + j] > best ? 2 * i + j : place;
        best = x[i + j] > best ? x[i + j] : best;
      }
      at[i] = place;
    }"""
    assert "pick_i32" in emitted(tmp_path, body, "")


def test_a_division_that_moves_out_of_its_loop_may_be_by_zero(tmp_path):
    body = """for (int r = 0; r < 4; r++) for (int i = 0; i < n; i++)
      if (x[i] * k > 1) at[i] += (r / k) % k + i / k;"""
    assert "fixed = " in emitted(tmp_path, body, "")


def test_a_comparison_of_reals_moves_out_of_its_loop(tmp_path):
    body = "for (int i = 0; i < n; i++) if (x[i] > 9) { if (k > 2.5f) y[i] = z[i]; else at[i]++; }"
    assert "fixed = " in emitted(tmp_path, body)


def test_a_power_that_a_loop_does_not_change_is_taken_once():
    def hashed(codes, k):
        mask, state = 4**k - 1, 0
        for i in range(len(codes)):
            state = (state << 2 | codes[i]) & mask
        return state

    fast, codes = lw.jit(hashed), np.arange(50) % 4
    assert fast(codes, 5) == hashed(codes, 5)
    assert "fixed = lw_pow_i64(" in fast.schedule(codes, 5).to_c()
