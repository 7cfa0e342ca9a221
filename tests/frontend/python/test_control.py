"""Loops, branches, jumps, and the variables that pass through them."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.ir.affine import TRUE


def test_ranges_of_any_constant_step(agrees, ints):
    def f(a, lo):
        n = len(a)
        for i in range(n - 1, lo, -3):
            a[i] += a[i - 1]
        for i in reversed(range(lo, n, 2)):
            a[i] -= a[n - 1 - i] * i
        for i in range(max(lo, 2), min(n // 2, 5)):
            a[(3 * i) % 4] *= 2

    agrees(f, *((ints(n), lo) for n in (0, 1, 10, 11, 12) for lo in (0, 3)))


def test_loops_over_arrays_and_tuples(agrees, reals):
    def f(out, grid, w):
        for i, row in enumerate(grid):
            for j, (x, weight) in enumerate(zip(row, reversed(w), strict=False), 1):
                out[i] += x * weight / j
            for shift, factor in ((0, 1.5), (1, -2)):
                row[shift] *= factor
        for k, i in enumerate(range(len(out) - 1, 0, -2)):
            out[i] += k + (0.5, 0.25, 0.125)[k % 3]

    agrees(f, (reals(7), reals(7, 4), reals(3)), (reals(1), reals(1, 2), reals(5)))


def test_continue(agrees, ints):
    def f(out, a):
        for i in range(len(a)):
            if i % 4 == 3:
                continue
            if a[i] > 0:
                out[i] += 1
                if a[i] % 2:
                    a[i] = 0
                    continue
                out[i] += 10
            elif i < 2:
                continue
            for j in range(3):
                if j != 1:
                    out[i] += j
                else:
                    continue
                out[i] *= 2

    agrees(f, (ints(20), ints(20)))


def test_a_branch_that_changes_its_own_test(agrees, ints):
    def f(a, b):
        for i in range(len(a)):
            if a[i] > 0:
                a[i] = -1
                b[i] = 1
            else:
                a[i] = 1
                b[i] = 2

    agrees(f, (ints(8), ints(8)))


def test_early_returns(agrees, reals):
    def f(a):
        if len(a) == 0:
            return 0, -1.0
        if a[0] > 0:
            a[0] = 0.0
            if len(a) > 2:
                return 1, a[2]
        a[-1] += 1
        return 2, a[0]

    agrees(f, (reals(0),), (np.ones(3) * 3,), (np.ones(2),), (-np.ones(3),))


def test_tuple_assignment_reads_before_it_writes(agrees, ints):
    def f(a):
        x, y = 0, 1
        pair = (a[0], 5)
        for i in range(len(a) // 2):
            a[i], a[-1 - i + len(a)] = a[len(a) - 1 - i], a[i]
            x, y = y, x + y
            pair = (pair[1], pair[0] + x)
        k = 0
        k, a[k] = 1, 99
        a[0] = a[1] = a[0] + a[1]
        return x, y, pair[0], pair[1]

    agrees(f, (ints(7),), (ints(2),))


def test_loop_variables_after_their_loop(agrees, ints):
    def f(a):
        i = -1
        for i in range(1, len(a), 3):
            a[i] = 0
        for j in range(4):
            last = a[0] + j
        for k in range(len(a)):
            if a[k] > 0:
                for i in range(k):
                    a[k] += i
            k = 7
        return i, j, k, last

    agrees(f, (ints(1),), (ints(8),), (ints(9),))


def test_a_variable_that_an_earlier_iteration_assigns(agrees, reals):
    def f(d, a):
        for i in range(len(a)):
            if i == 0:
                first = a[0]
            else:
                d[i] = a[i] - before + first  # noqa: F821
            before = a[i]  # noqa: F841

    agrees(f, (reals(5), reals(5)))


def test_a_variable_that_was_never_assigned_refuses_the_call(translation, reals):
    def f(a):
        for i in range(len(a)):
            last = a[i]
        return last

    with pytest.raises(UnboundLocalError, match="`last` has not been assigned"):
        translation(f, reals(1))(reals(0))


def test_affine_variables_reach_subscripts_bounds_and_tests(agrees, translation, ints):
    def f(out, a):
        for i in range(len(a)):
            slot = i
            slot += 2
            low = i - 2
            if low < 0:
                low = 0
            for j in range(low, i):
                if slot % 2 == 0:
                    out[slot] += a[j]

    agrees(f, (ints(9), ints(7)))
    program = translation(f, ints(1), ints(1)).program
    assert list(program.statement) == ["S0", "S1", "S2", "S3", "S4"]
    assert all(reference.exact for reference in program.statement["S4"].references)


def test_any_invariant_integer_is_a_size(agrees, ints):
    def f(out, bounds, k, p, fraction):
        for i in range(bounds[0], bounds[1]):
            out[i + p * p] += 1
        for i in range(int(len(out) * fraction) // p):
            for j in range(i, i + k):
                out[j] += 2

    agrees(f, (ints(12), np.array([1, 5], np.int32), np.int32(3), 2, 0.6))


def test_a_counter_is_a_checked_subscript(agrees, translation, reals):
    def f(kept, a):
        count = 0
        for x in a:
            if x > 0:
                kept[count] = x
                count += 1
        return count

    agrees(f, (reals(9), reals(9)))
    with pytest.raises(IndexError):
        translation(f, reals(1), reals(1))(reals(1), np.ones(2))


def test_a_guard_may_protect_an_access(agrees, translation):
    def f(a, flags):
        for i in range(len(flags)):
            if flags[i]:
                a[i] += 1

    agrees(f, (np.zeros(2), np.array([True, True, False])))
    run = translation(f, np.zeros(1), np.ones(1, bool))
    assert run.program.statement["S0"].update is not None
    with pytest.raises(IndexError):
        run(np.zeros(2), np.ones(3, bool))


@pytest.mark.parametrize("specialised", [False, True])
def test_assertions_about_sizes_refuse_the_call_untouched(translation, specialised):
    def f(a, b):
        a[0] = 1.0
        assert a.shape == b.shape, "shapes differ"
        if len(a) % 2:
            raise ValueError("odd length")

    run = translation(f, np.zeros(2), np.zeros(2), specialised=specialised)
    a = np.zeros(3)
    with pytest.raises(AssertionError, match=r"test_control\.py:\d+:9: shapes differ"):
        run(a, np.zeros(2))
    with pytest.raises(ValueError, match="odd length"):
        run(a, np.zeros(3))
    assert not a.any()


def test_statements_loops_and_sizes_have_the_users_names():
    @lw.kernel
    def f(out: lw.f64[:], a: lw.f64[:, :]):
        n, width = a.shape
        m = width - 1
        prev = 0
        scratch = np.empty(m)
        for i in range(n):
            part = np.zeros(2)
            for j in range(m):
                scratch[j] = a[i, j]
            for j in range(m):
                part[j % 2] += scratch[j]
            out[i] = part[0] - prev
            prev = part[1]

    program = f._program
    targets = [(s.name, s.target.array) for s in program.statements]
    assert targets == [
        (f"S{k}", name) for k, name in enumerate(["prev", "part", "scratch", "part", "out", "prev"])
    ]
    assert {size.name for size in program.sizes} == {"out_0", "n", "width"}
    lw.Schedule(f).cut("j#1", "m // 2")


def test_one_name_for_a_size_an_iterator_and_a_variable(agrees, ints):
    def f(a, k):
        n = len(a)
        for n in range(n):  # noqa: B020
            for k in range(2):
                for k in range(2):  # noqa: B007
                    a[n] += n
        a_0 = a[0]
        return a_0, k

    agrees(f, (ints(4), 5))


def test_a_periodic_subscript_is_affine(agrees, translation, reals):
    def ring(a, out, k):
        n = len(a)
        for i in range(n):
            out[i] = a[(i + 1) % n] - a[(i - 1) % n] + (i - k) % n + (3 * i) % k

    agrees(ring, *((reals(n), reals(n), k) for n in (0, 1, 2, 5) for k in (-7, -1, 1, 2, 9)))
    (statement,) = translation(ring, reals(5), reals(5), 1).program.statements
    assert all(reference.exact for reference in statement.references)


def test_what_every_arm_touches_is_checked_before_the_call(agrees, translation):
    def f(out, a, rare):
        for i in range(len(a)):
            if a[i] > 1:
                out[i] = rare[i]
            elif a[i] > 0:
                out[i] = 2
            else:
                if a[i] < -1:
                    rare[i] = 0
                out[i] = 3

    a = np.array([2.0, 1.0, 0.0])
    agrees(f, (np.zeros(3), a, np.ones(1)))
    run, out = translation(f, a, a, a), np.zeros(2)
    with pytest.raises(IndexError):
        run(out, a, np.ones(3))
    assert not out.any()
    checked = (r.access for s in run.program.statements for r in s.references)
    assert {access.array for access in checked if access.check != TRUE} == {"rare"}


def weighted(pairs):
    total = 0
    for x, weight in pairs:
        total = 10 * total + x * weight
    return total


def test_an_iterator_over_tuples_can_be_kept_for_one_use(agrees, ints):
    def f(a, n):
        pairs, order = zip((a[0], a[1]), (2, 3), strict=True), ((1, 2), (3, 4))
        a[0] = 0
        if a[1] > 0:
            total, order = weighted(pairs), reversed(order)
        else:
            total = -weighted(pairs)
        renewed = enumerate((4, 5))
        for i in range(n):
            total += weighted(renewed)
            renewed = enumerate((i, a[2]))
        return total, weighted(order), weighted(renewed)

    agrees(f, (abs(ints(3)), 3), (-abs(ints(3)), 0))


def test_a_second_use_of_an_iterator_is_refused(translation):
    def twice(n):
        pairs = enumerate((4, 5))
        same = pairs
        return weighted(same) + weighted(pairs)

    def in_a_loop(n):
        pairs = enumerate((4, 5))
        for _ in range(n):
            n += weighted(pairs)

    def not_always_renewed(n):
        pairs, total = ((0, 1), (2, 3)), 0
        for i in range(n):
            total += weighted(pairs)
            if i == 0:
                pairs = enumerate((4, 5))

    for function in (twice, in_a_loop, not_always_renewed):
        with pytest.raises(lw.SourceError, match="`pairs` cannot be used"):
            translation(function, 3)


def test_a_variable_may_be_a_list_or_a_tuple_where_that_is_the_same(agrees, translation, reals):
    def f(g):
        best = [0, 0]
        for i in range(len(g)):
            if g[i, 1] > g[tuple(best)]:
                best = i, 1
        ends = [0, 1] if g[0, 0] > 0 else (2, 1)
        return best[0], best[1], g[ends, 0]

    def subscript(g):
        at = 0, 1
        for _ in range(2):
            g[at] += 1
            at = [1, 2]

    def comparison(g):
        return ([0, 1] if g[0, 0] > 0 else (0, 1)) == (0, 1)

    agrees(f, (reals(4, 3),), (-abs(reals(4, 3)),))
    for function in (subscript, comparison):
        with pytest.raises(lw.SourceError, match="a list on one path and a tuple on another"):
            translation(function, reals(3, 3))


def test_the_original_of_a_reshaped_array_may_change_after_its_last_use(agrees, reals):
    def f(g):
        flat, total = np.zeros(6), 0.0
        for _ in range(3):
            total += flat[1]
            g += 1
            flat = g.ravel()
        return total, flat * 2

    agrees(f, (reals(2, 3),), general=False)


def test_ndindex_is_a_nest_of_loops(agrees, ints):
    def f(g, n):
        total, last = 0, -1
        for at in np.ndindex(g.shape):
            total = 3 * total + g[at] * at[0]
        for last, j in np.ndindex(len(g), n):
            if g[last, j] < 0:
                continue
            g[last, j] = j
        return total, last

    def exchanging(a, n):
        old, new = a * 1, a * 2
        for i, _ in np.ndindex(n, 2):
            new[1:] = old[:-1] + i
            old, new = new, old
        return old, new

    agrees(f, (ints(3, 4), 3), (ints(2, 2), 0))
    agrees(exchanging, (ints(4), 3))
