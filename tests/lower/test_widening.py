"""Subscripts in `int` arithmetic are computed in 64 bits only where that is the same."""

import pytest

from tests.frontend.c.programs import PRELUDE, rewritten, run, traced, write

PROGRAM = """
double in[400], out[20];
void f(int n, int s, TYPE base, int gap) {
[[
  for (int i = 0; i < n; i++)
    for (int k = 0; k < s && k < base; k++)
      out[i] += in[i * s + k * gap + (int)base * i];
]]
}
int main(void) { FILL(in); f(20, 3, (TYPE)0x100000002LL, 5); SHOW(out); }
"""


@pytest.mark.parametrize(("c_type", "is_widened"), [("int", True), ("long long", False)])
def test_a_cast_that_may_cut_off_bits_stays(tmp_path, c_type, is_widened):
    path = write(tmp_path, PRELUDE + PROGRAM.replace("TYPE", c_type))
    output = rewritten(path, 'parallelize("i")')
    assert (b"(int)" not in output.partition(b"+= in[")[2].partition(b";")[0]) == is_widened
    ours = run(traced(tmp_path, output))
    assert ours.output == run(path).output and ("new" in ours.paths or not is_widened)
