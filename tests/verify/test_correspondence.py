"""The checker proves a correspondence that was guessed, with names and iterators of its own."""

from dataclasses import replace

import pytest

import loopwright as lw
from loopwright.explain.defects import WORDING
from loopwright.explain.refusals import explained
from loopwright.ir.affine import var
from loopwright.ir.tree import Leaf, Loop
from loopwright.verify.checker import check
from loopwright.verify.correspondence import Origin
from loopwright.verify.violations import ChangedValue, Defect, Flaw
from tests.schedule.harness import scheduled
from tests.schedule.kernels import Integers, Vector

t, p, n = var("t"), var("p"), var("n")
TILES = (t >= 0) & (p >= 0) & (p < 4)


def running(a: Vector):
    n = len(a)
    for i in range(1, n):
        a[i] += a[i - 1]


def summed(total: Integers, a: Integers):
    n = len(a)
    for i in range(1, n):
        total[0] += a[i]


def tiled(kernel, at, domain, positions=(t, p)):
    """The kernel as someone might rewrite it, with `i = at` in loops over t and p."""
    proven = scheduled(kernel)._proven
    old = proven.program.statement["S0"]
    new = replace(old.substituted({"i": at}), name="R", iterators=("t", "p"), domain=domain)
    body = (Loop("t", (Loop("p", (Leaf("R", positions),)),)),)
    return proven, replace(proven.program, statements=(new,), body=body)


AT = 4 * t + p + 1
RIGHT = TILES & (n > AT)


@pytest.mark.parametrize("kernel", [running, summed])
def test_a_right_guess_is_proved(kernel):
    proven, program = tiled(kernel, AT, RIGHT)
    assert check(proven, program, {"R": Origin("S0", (AT,))}).program == program


def test_a_sum_of_integers_may_run_in_any_order():
    proven, program = tiled(summed, AT, RIGHT, (-t, p))
    assert check(proven, program, {"R": Origin("S0", (AT,))}).program == program


@pytest.mark.parametrize("kernel", [running, summed])
@pytest.mark.parametrize(
    "domain",
    [RIGHT & (t < 128), TILES & (n >= AT), (t >= 0) & (p >= 0) & (p < 5) & (n > AT)],
    ids=["lost beyond 512", "one too many", "some twice"],
)
def test_wrong_instances_are_refused(kernel, domain):
    with pytest.raises((ChangedValue, Defect)):
        check(*tiled(kernel, AT, domain), {"R": Origin("S0", (AT,))})


def test_a_wrong_order_is_a_fact_that_can_be_put_into_words():
    proven, program = tiled(running, AT, RIGHT, (t, -p))
    with pytest.raises(lw.IllegalSchedule) as caught, explained(proven.source, proven.fp):
        check(proven, program, {"R": Origin("S0", (AT,))})
    assert caught.value.witness.cell == "a[1]"


@pytest.mark.parametrize(
    "origin", [Origin("S0", (AT, t)), Origin("S0", (var("i"),)), Origin("S9", (AT,))]
)
def test_a_guess_must_name_an_old_instance(origin):
    with pytest.raises(Defect) as caught:
        check(*tiled(running, AT, RIGHT), {"R": origin})
    assert caught.value.flaw is Flaw.BAD_ORIGIN


@pytest.mark.parametrize("origins", [{}, {"R": Origin("S0", (AT - 1,))}, {"R": Origin("S0", (p,))}])
def test_a_wrong_guess_proves_nothing(origins):
    with pytest.raises((ChangedValue, Defect)):
        check(*tiled(running, AT, RIGHT), origins)


def test_every_flaw_has_its_words():
    assert WORDING.keys() == set(Flaw)
