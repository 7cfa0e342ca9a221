"""A signed sum wraps just where a schedule may have changed the order of its terms."""

import pytest

from tests.frontend.c.programs import same_results

# Column by column, the sum would overflow.
TEXT = """int main(void) {
  int a[2][2] = {{2000000000, -2000000000}, {2000000000, -2000000000}}, n = 2, out[3];
  [[
  for (int k = 0; k < 3; k++) {
    int s = k;
    for (int i = 0; i < n; i++)
      for (int j = 0; j < n; j++)
        s += a[i][j];
    out[k] = s;
  }
  ]]
  SHOW(out);
}"""


@pytest.mark.parametrize(
    ("script", "is_plain"),
    [
        ('parallelize("k")\nvectorize("j")', True),
        ('reorder("j", "i")', False),
        ('parallelize("i")', False),
    ],
)
def test_a_sum_in_order_is_the_users_own(script, is_plain, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "gcc -fsanitize=undefined -fsanitize-undefined-trap-on-error")
    assert same_results(tmp_path, TEXT, script) == "new"
    assert ("lw_add_i32" not in (tmp_path / "output.c").read_text()) == is_plain
