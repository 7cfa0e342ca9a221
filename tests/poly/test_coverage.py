import islpy as isl
import numpy as np
import pytest

import loopwright as lw
from loopwright.ir.affine import TRUE
from loopwright.poly import skeleton
from loopwright.poly.budget import CONTEXT
from loopwright.poly.coverage import runs_exactly
from tests.schedule import kernels as k
from tests.schedule.harness import accepted, scheduled


def test_a_stride_inside_two_levels_of_tiles_is_run_in_full():
    def alternate(a: k.Vector, m: int):
        for i in range(m - 1, -1, -2):
            a[i] += 1

    script = 'wrap("i", [["S0", "i // 2"]])\ntile(["i"], [5])'
    accepted(alternate, script, compiled=True, calls=[[np.zeros(m), m] for m in range(24)])


def test_loops_that_cannot_be_checked_are_never_emitted(monkeypatch):
    def spent(*_):
        raise lw.UnprovenSchedule("the analysis ran out of budget")

    monkeypatch.setattr(skeleton, "runs_exactly", spent)
    with pytest.raises(lw.UnprovenSchedule, match="out of budget"):
        scheduled(k.matmul, 'tile(["i", "k"], [23, 29])').to_c()


@pytest.mark.parametrize(("runs", "verdict"), [(1, True), (2, False)])
def test_loops_that_run_a_point_twice_are_caught(runs, verdict):
    points = isl.Set("{ [i] : 0 <= i < 9 }", CONTEXT)
    times = isl.UnionMap(f"{{ L0[i] -> [j, i] : 0 <= i < 9 and 0 <= j < {runs} }}", CONTEXT)
    ast = isl.AstBuild.from_context(isl.Set("{ : }", CONTEXT)).node_from_schedule_map(times)
    assert runs_exactly(ast, {"L0": points}, TRUE) is verdict
