import contextlib

import islpy as isl
import pytest

import loopwright as lw
from loopwright.poly.budget import CONTEXT, allowance, job, per_question, query, spent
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
    with per_question(operations), pytest.raises(lw.UnprovenSchedule, match="ran out of budget"):
        s.apply(step.format(operations + 20))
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

    with per_question(50), pytest.raises(lw.UnprovenSchedule, match="ran out of budget"):
        spell()


def burn(operations):
    """Each value is one allocation, and so one operation."""
    for _ in range(operations):
        isl.Val.zero(CONTEXT)


@query
def burning(operations, _tag=None):
    burn(operations)
    return operations


def test_a_nested_question_does_not_refill_the_budget_of_the_one_that_asks():
    @query
    def outer():
        for tag in range(20):
            burn(3000)
            burning(1, tag)

    with per_question(20_000), pytest.raises(lw.UnprovenSchedule, match="ran out of budget"):
        outer()


def test_a_nested_question_does_not_hide_that_the_budget_was_spent():
    @query
    def outer():
        with contextlib.suppress(isl.Error):
            burn(30_000)
        with contextlib.suppress(lw.UnprovenSchedule):
            burning(2)
        return "a wrong answer"

    with per_question(20_000), pytest.raises(lw.UnprovenSchedule, match="ran out of budget"):
        outer()


def test_nested_questions_have_limits_of_their_own_and_one_allowance():
    @query
    def outer(round):
        return sum(burning(8000, (round, tag)) for tag in range(10))

    with per_question(20_000):
        assert outer(0) == 80_000
        with pytest.raises(lw.UnprovenSchedule, match="ran out of budget"), allowance(50_000):
            outer(1)
        # That failure was the allowance's, and is not remembered.
        assert outer(1) == 80_000


def test_what_is_remembered_decides_no_verdict():
    assert burning(30_000) == 30_000
    with per_question(20_000), pytest.raises(lw.UnprovenSchedule):
        burning(30_000)

    @query
    def makeshift():
        with contextlib.suppress(lw.UnprovenSchedule):
            return burning(31_000)

    with per_question(20_000):
        assert makeshift() is None
    assert makeshift() == 31_000


def test_a_job_pays_for_what_earlier_ones_asked():
    costs = []
    for _ in range(2):
        with job():
            start = spent()
            burning(50_000)
            costs.append(spent() - start)
    assert costs[0] == costs[1] == pytest.approx(50_000, abs=2000)


def test_a_job_inside_another_keeps_its_answers():
    asked = []
    question = query(asked.append)
    for _ in range(2):
        with job():
            question(1)
            with job():
                question(1)
    assert asked == [1, 1]
