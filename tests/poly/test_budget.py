import contextlib

import islpy as isl
import pytest

import loopwright as lw
from loopwright.poly.budget import CONTEXT, OPERATIONS, query
from loopwright.poly.convert import value
from tests.schedule.harness import scheduled
from tests.schedule.kernels import Matrix


def wide(a: Matrix):
    n, m = a.shape
    for i in range(7, n):
        for j in range(m - 11):
            a[i, j] += a[i - 7, j + 11]


@pytest.mark.parametrize("operations", [1, 30, 200])
@pytest.mark.parametrize("step", ['tile(["i", "j"], [{}, 5])', 'wrap("i", [["S0", "j // {}"]])'])
def test_a_spent_budget_is_never_an_accept_and_leaves_isl_usable(operations, step):
    s = scheduled(wide)
    CONTEXT.set_max_operations(operations)
    try:
        with pytest.raises(lw.UnprovenSchedule, match="ran out of budget"):
            s.apply(step.format(operations + 20))
    finally:
        CONTEXT.set_max_operations(OPERATIONS)
    assert len(s.log) == 0
    s.parallelize("j")


@pytest.mark.parametrize("use", [int, bool], ids=["crashes", "answers"])
def test_what_isl_gives_after_the_budget_is_spent_is_never_used(use):
    number = value(7)

    @query
    def spell():
        with contextlib.suppress(isl.Error):
            for _ in range(100):
                value(1)
        return use(number.to_str())

    CONTEXT.set_max_operations(50)
    try:
        with pytest.raises(lw.UnprovenSchedule, match="ran out of budget"):
            spell()
    finally:
        CONTEXT.set_max_operations(OPERATIONS)
