"""Steps in a window see it as a kernel of its own, and the rest still gets its values."""

import numpy as np
import pytest

import loopwright as lw
from tests.schedule.harness import accepted, refused, scheduled


def stages(a: lw.f64[:], b: lw.f64[:], n: int):
    t = np.empty(n)
    s = 0.0
    for _r in range(2):
        for i in range(n):
            s = a[i] + 1
            t[i] = s * s
        for j in range(n):
            s = t[j] * 2
            b[j] += s
        for k in range(n):
            s = b[k] - 1
            a[k] = s * s


def test_a_local_that_stays_in_the_window_is_its_own():
    schedule = accepted(stages, 'focus("i", "j"); inline("s"); inline("t"); unfocus()')
    assert "t" not in schedule._program.array


@pytest.mark.parametrize(
    ("window", "array"),
    [('"i", "i"', "t"), ('"j", "k"', "t"), ('"S1", "S1"', "s"), ('"S2", "S2"', "s")],
)
def test_a_local_whose_values_enter_or_leave_the_window_stays(window, array):
    refused(stages, f'focus({window}); inline("{array}")', lw.NotApplicable, "storage is fixed")


def test_a_scalar_that_other_code_reuses_is_expanded_under_another_name():
    schedule = accepted(stages, 'focus("i", "i"); fission("i", after="S1"); unfocus()')
    assert not schedule._program.array["s"].shape and schedule._program.array["s_each"].shape


def test_a_window_cannot_change_the_storage_of_other_code():
    script = 'focus("i", "i"); set_mem_type("s", "heap"); unfocus()'
    refused(stages, script, lw.ScheduleError, "also used outside")


def test_the_schedule_is_whole_while_windows_are_open():
    script = 'focus("_r", "_r"); focus("j", "k"); parallelize("j")'
    assert str(accepted(stages, script)) == str(scheduled(stages, 'parallelize("j")'))


def test_new_names_differ_from_those_outside():
    schedule = scheduled(stages, 'expand("s", "i"); focus("j", "j")')
    assert schedule.expand("s", "j") == "s_each_2"


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ('focus("i", "j"); parallelize("k")', 'no loop or statement "k"'),
        ('focus("j", "i")', "come after it"),
        ('focus("_r", "i")', "in the same loop"),
        ('first, rest = cut("i", 3); focus("i_below", "i_below")', "copied or moved"),
        ("unfocus()", "no `focus` to end"),
    ],
)
def test_refusals(script, reason):
    refused(stages, script, lw.NotApplicable, reason)
