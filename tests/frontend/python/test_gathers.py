"""A subscript is checked where Python checks it, whether or not its value is used."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.testing.interpreter import interpret
from tests.schedule.harness import kernel_of, scheduled
from tests.schedule.kernels import Integers, Vector


def in_part(b: Vector, a: Vector, idx: Integers):
    t = a[idx]
    b[:2] = t[:2]


def never(b: Vector, a: Vector, idx: Integers):
    b[0] = len(a[idx] * 2)


def in_one_arm(b: Vector, a: Vector, idx: Integers):
    b[:] = np.where(idx < 3, a[idx], 0.5)


def second(x, y):
    return y


def as_an_argument(b: Vector, a: Vector, idx: Integers):
    for i in range(len(idx)):
        b[i] = second(a[idx[i]], 2.0)


def in_an_empty_test(b: Vector, a: Vector, idx: Integers):
    for i in range(len(idx)):
        if a[idx[i]] > 0:
            pass
        b[i] = 2.0


def in_a_test_around_what_does_not_run(b: Vector, a: Vector, idx: Integers):
    for i in range(len(idx)):
        if a[idx[i]] > 0:
            if i == 0:
                b[i] = 2.0
            for j in range(i + 1, len(b)):
                b[j] += 1.0


def as_a_row(b: Vector, a: Vector, idx: Integers):
    for i in range(len(idx)):
        b[i] = len(a[:, None][idx[i]])


@pytest.mark.parametrize(
    "function",
    [
        in_part,
        never,
        in_one_arm,
        as_an_argument,
        in_an_empty_test,
        in_a_test_around_what_does_not_run,
        as_a_row,
    ],
)
def test_a_bad_subscript_raises_though_its_value_is_unused(function):
    program, a = scheduled(function)._program, np.arange(3.0)
    got, want = np.zeros(3), np.zeros(3)
    interpret(program, got, a, np.array([2, 1, 0]))
    function(want, a, np.array([2, 1, 0]))
    np.testing.assert_array_equal(got, want)
    with pytest.raises(IndexError):
        interpret(program, got, a, np.array([2, 1, 99]))


def last_in_a_loop_with_an_exit(b, a, flags):
    for k in range(len(flags)):
        if flags[k] > 1:
            break
        b[0] += 1
        if a[k] == 0:
            continue


def alone_under_a_test(b, a, flags):
    for k in range(len(flags)):
        if flags[k] == 1:
            a[k]


def used_only_under_another_test(b, a, flags):
    for k in range(len(flags)):
        if flags[k] == 1:
            b[0] = second(a[k], 2.0)
        if flags[k] == 7:
            b[1] = a[k]


def as_a_row_that_an_exit_leaves_unread(b, a, flags):
    for k in range(len(flags)):
        if flags[k] > 1:
            return
        row = a[:, None][k]
        if k == len(a) and flags[k] == 1:
            break
        b[0] += row[0]


def in_a_test_of_equal_arms(b, a, flags):
    for k in range(len(flags)):
        b[0] += flags[k] == 1 and (True if a[k] > 0 else True)  # noqa: RUF034


def after_a_while(b, a, flags):
    k = 0
    while k < len(flags) and flags[k] < 2:
        k += 1
    b[0] = len(a[:, None][k - 1])


@pytest.mark.parametrize(
    "function",
    [
        last_in_a_loop_with_an_exit,
        alone_under_a_test,
        used_only_under_another_test,
        as_a_row_that_an_exit_leaves_unread,
        in_a_test_of_equal_arms,
        after_a_while,
    ],
)
def test_so_does_an_affine_one_that_the_data_may_skip(agrees, raises_alike, function):
    agrees(function, (np.zeros(2), np.ones(2), np.array([1, 1, 2])))
    raises_alike(function, (np.zeros(2), np.ones(2), np.array([1, 1, 1])))


def test_such_a_check_shifts_no_name(translation):
    def twice(x):
        y = 2 * x
        return y + y

    def f(b, a, flags):
        for k in range(len(b)):
            b[k] = twice((a[k], b[k])[1] if flags[k] else 1.0)
            b[k] = twice(b[k])

    def without(b, a, flags):
        for k in range(len(b)):
            b[k] = twice(b[k] if flags[k] else 1.0)
            b[k] = twice(b[k])

    names, others = ({*translation(g, *np.ones((3, 2))).program.statement} for g in (f, without))
    assert names ^ others == {"U0"}


def test_the_optimiser_keeps_that_check():
    with pytest.raises(IndexError):
        lw.optimize(kernel_of(in_part)).compile()(np.zeros(3), np.ones(3), np.array([2, 1, 99]))


def test_a_read_that_its_uses_make_in_full_is_made_only_there():
    def whole(b: Vector, a: Vector, idx: Integers):
        b[:] = a[idx][::-1] + np.where(a[idx] > 0, a[idx], 0.0)
        for i in range(len(idx)):
            b[i] += a[idx[i]] if idx[i] < len(a) else a[idx[idx[i] - len(a)]]

    assert len(scheduled(whole)._program.statements) == 2


def odd_rows(b, a, idx):
    for i in range(len(idx)):
        row = a[idx[i]]
        if i % 2:
            b[i] = row.sum()


def differences(b, a, idx):
    b[1 : len(idx)] = np.diff(a[idx, 0])


@pytest.mark.parametrize(("function", "bad"), [(odd_rows, [9, 0, 1]), (differences, [9])])
def test_jit_checks_a_subscript_where_none_of_its_uses_runs(function, bad):
    jitted, a = lw.jit(function), np.arange(9.0).reshape(3, 3)
    got, want = np.zeros((2, 3))
    jitted(got, a, np.array([2, 0, 1])), function(want, a, np.array([2, 0, 1]))
    np.testing.assert_array_equal(got, want)
    with pytest.raises(IndexError):
        jitted(got, a, np.array(bad))
