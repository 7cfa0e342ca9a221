"""A packed panel is as small as the call allows, and no smaller."""

import pytest

from tests.frontend.c.programs import PRELUDE, rewritten, run, write

PROGRAM = """
void f(int n, int p, double *c, const double *a) {
[[
  for (int i = 0; i < n; i++)
    for (int j = FIRST; j < n; j++)
      for (int k = 0; k < p; k++) c[i * n + j] += a[k * n + i] * a[k * n + j];
]]
}
double a[9 * 420], c[420 * 420];
int main(void) {
  FILL(a);
  for (int n = 0; n < 420; n += n < 70 ? 1 : 31) f(n, 9, c, a);
  for (int p = 0; p < 600; p += 85) f(6, p, c, a), f(70, p / 12, c, a);
  SHOW(c);
}
"""


@pytest.mark.parametrize("first", ["0", "i"])
def test_no_access_leaves_a_trimmed_panel(tmp_path, first):
    path = write(tmp_path, PRELUDE + PROGRAM.replace("FIRST", first))
    output = rewritten(path).decode()
    allocations = output.partition("lw_allocate(8.0")[2].partition("if (lw_ok)")[0]
    assert allocations.count("lw_min(") == 2
    assert run(write(tmp_path, output, "new.c"), "-fsanitize=address").output == run(path).output
