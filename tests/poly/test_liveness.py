"""Among many siblings, liveness takes short cuts, and gives the answers that it would without."""

import random

import pytest

import loopwright as lw
from loopwright.poly.flow import is_live_in
from loopwright.poly.liveness import is_read_from
from tests.auto.test_budget import loaded

LOOP = "    for i in range(n):\n"
OWN = f"{LOOP}        t = a[0, i]\n        a[1, i] = t\n"
SUMS, READS, SETS = f"{LOOP}        t += a[0, i]\n", f"{LOOP}        a[1, i] = t\n", "    t = 1.0\n"


@pytest.mark.parametrize("seed", range(2))
def test_every_suffix_and_prefix_has_the_plain_answer(seed, tmp_path):
    nodes = random.Random(seed).choices([OWN, SUMS, READS, SETS], [4, 1, 1, 2], k=14)
    text = "".join(("def f(a: M, n: int):\n", SETS, *nodes, READS, OWN))
    program = lw.kernel(loaded(text, tmp_path))._program
    cuts = range(len(program.body) + 1)
    parts = [part for at in cuts for part in (slice(at, None), slice(1, at))]
    found = [is_read_from(program, (), part, "t") for part in parts]
    assert found == [is_live_in(program, program.body[part], 0, "t") for part in parts]
    assert any(found) and not all(found)
