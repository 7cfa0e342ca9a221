"""Users' rules, targets, and what the optimiser does when it cannot go on."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import loopwright as lw
from loopwright import f64
from loopwright.auto.rules import contraction
from loopwright.auto.rules.contraction import Contractions


@lw.kernel
def scan_rows(a: f64[:, :]):
    n, m = a.shape
    for i in range(n):
        for j in range(1, m):
            a[i, j] += a[i, j - 1]


@lw.kernel
def product(C: f64[:, :], A: f64[:, :]):
    n = len(C)
    for i in range(n):
        for j in range(n):
            for k in range(n):
                C[i, j] += A[i, k] * A[k, j]


def scripted(name, script, fp="strict"):
    @lw.ScheduleRule.from_callable(name)
    def rule(kernel, target, tunable):
        schedule = lw.Schedule(kernel, fp=fp, target=target)
        schedule.apply(script)
        return schedule

    return rule


never = lw.ScheduleRule.from_callable("never")(lambda kernel, target, tunable: None)


def test_the_first_rule_that_fits_is_used():
    rules = [never, scripted("rows", 'parallelize("i")'), scripted("late", 'split("i", 2)')]
    schedule = lw.optimize(scan_rows, rules=rules, fp="fma")
    assert str(schedule.log) == 'parallelize("i")\n'
    assert (schedule.fp, schedule.notes) == ("fma", ("rule rows fits",))


def test_the_built_in_rules_follow_where_none_fits():
    assert lw.optimize(scan_rows, rules=[never]).log == lw.optimize(scan_rows).log
    assert lw.optimize(scan_rows).log


def test_a_rule_for_another_machine_is_not_asked():
    class Wide(lw.ScheduleRule):
        def is_target_available(self, target):
            return target.vector_bits >= 512

        def apply(self, kernel, target, tunable):
            return scripted("", 'split("i", 3)').apply(kernel, target, tunable)

    logs = [
        str(lw.optimize(scan_rows, rules=[Wide()], target=lw.Target(vector_bits=bits)).log)
        for bits in (512, 128)
    ]
    assert ['split("i", 3)' in log for log in logs] == [True, False]


def test_a_rule_cannot_loosen_the_callers_fp():
    schedule = lw.optimize(scan_rows, rules=[scripted("bold", 'parallelize("j")')])
    assert "rule bold was given up" in schedule.notes[0]
    loose = scripted("loose", 'reverse("k")', fp="fast")
    assert 'reverse("k")' not in str(lw.optimize(product, rules=[loose]).log)
    assert 'reverse("k")' in str(lw.optimize(product, rules=[loose], fp="fast").log)


@pytest.mark.parametrize("outcome", [[], "a schedule"])
def test_a_rule_that_gives_something_else_is_named(outcome):
    odd = lw.ScheduleRule.from_callable("odd")(lambda kernel, target, tunable: outcome)
    with pytest.raises(TypeError, match="rule odd"):
        lw.optimize(scan_rows, rules=[odd])


def test_a_built_in_rule_keeps_the_rule_interface():
    rule, target = Contractions(), lw.Target.host()
    assert rule.apply(scan_rows, target, tunable=True) is None
    assert rule.apply_config(product, {"rows": 50}).log != rule.apply(product, target, False).log
    with pytest.raises(ValueError, match="percentage"):
        rule.apply_config(product, {"rows": 0})


def test_a_spent_budget_gives_a_simpler_schedule_and_a_note(monkeypatch):
    def spent(*args):
        raise lw.UnprovenSchedule("the analysis ran out of budget")

    monkeypatch.setattr(contraction, "_tile", spent)
    schedule = lw.optimize(product, target=lw.Target(cores=2))
    assert any("ran out of budget" in note for note in schedule.notes)
    assert "parallelize" in str(schedule.log)
    C, A = np.zeros((9, 9)), np.arange(81.0).reshape(9, 9)
    schedule.compile()(C, A)
    np.testing.assert_array_equal(C, A @ A)


def test_targets():
    host = lw.Target.host()
    assert host.vector_bits in (128, 256, 512)
    assert host.l1_bytes < host.l2_bytes
    with pytest.raises(ValueError, match="cores"):
        lw.Target(cores=0)


def test_the_manuals_rule_runs(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "rules.md").read_text("utf-8")
    example = tmp_path / "example.py"
    example.write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], "utf-8")
    names = runpy.run_path(str(example))
    assert names["schedule"].notes == ("rule rows_to_threads fits",)


def with_a_dead_scop(a, n, t):
    x, y = a[0], a[:, 1]
    for i in range(n):
        x, y = a[:, 2], a[int(y[0]) % 3]
        if n > 1 and a[i, 1] > t:
            break
    return x


def with_dead_code_before_a_scop(a, n, t):
    x, y = a[2] + 1, a[:, 1]
    for i in range(3):
        if y.sum() < t:
            x, y = a[:, 2], a[0]
            if x[0] > t:  # noqa: SIM102
                if a[i, 1] > t:
                    return x
        else:
            x = a[:, 2]
            if y.sum() < t:
                return x
        if x[0] > t:
            break
    return x


@pytest.mark.parametrize("function", [with_a_dead_scop, with_dead_code_before_a_scop])
def test_dropping_dead_code_moves_no_loop_that_is_still_to_be_planned(function):
    a = np.arange(9.0).reshape(3, 3)
    np.testing.assert_array_equal(lw.jit(function)(a, 3, 2.0), function(a, 3, 2.0))
