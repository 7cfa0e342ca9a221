import numpy as np
import pytest

import loopwright as lw
from loopwright.poly import skeleton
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
