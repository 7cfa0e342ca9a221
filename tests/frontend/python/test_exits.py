"""`while`, `break`, `continue`, `else`, early `return` and `raise`, against CPython."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.ir.affine import TRUE
from loopwright.ir.errors import SourceError, Unfit
from loopwright.ir.tree import loops

A = np.array


def checks(program):
    return [r for s in program.statements for r in s.references if r.access.check != TRUE]


def test_while_counts_bits_in_a_helper(agrees, ints):
    def ones(word):
        count = 0
        while word:
            word &= word - 1
            count += 1
        return count

    def f(a):
        out = np.empty(len(a), np.int64)
        for i in range(len(a)):
            out[i] = ones(a[i])
        return out

    agrees(f, (abs(ints(6)),), (A([0]),), (ints(0),))


def test_while_with_else_break_and_continue(agrees):
    def f(n, limit):
        steps = 0
        while n != 1:
            steps += 1
            if steps > limit:
                break
            if n % 2:
                n = 3 * n + 1
                continue
            n //= 2
        else:
            steps = -steps
        return n, steps

    agrees(f, (7, 100), (7, 3), (1, 0))


def test_loops_that_never_run_or_never_repeat(agrees):
    def f(a):
        x = 1
        while False:
            x = 2
        else:
            x += 10
        while a[0] > 0:
            x += 100
            break
        for i in range(len(a) - 1):
            x += i + 1000
            break
        return x

    agrees(f, (A([1, 2]),), (A([0]),))


def test_binary_search_and_merge_and_probe(agrees):
    def search(a, x):
        lo, hi = 0, len(a)
        while lo < hi:
            mid = (lo + hi) // 2
            if a[mid] == x:
                return mid
            if a[mid] < x:
                lo = mid + 1
            else:
                hi = mid
        return -lo - 1

    def merge(a, b):
        out = np.empty(len(a) + len(b), a.dtype)
        i = j = 0
        while i < len(a) and j < len(b):
            if a[i] <= b[j]:
                out[i + j] = a[i]
                i += 1
            else:
                out[i + j] = b[j]
                j += 1
        out[i + j : len(a) + j] = a[i:]
        out[len(a) + j :] = b[j:]
        return out

    def insert(table, keys):
        for key in keys:
            slot = key % len(table)
            while table[slot] not in (0, key):
                slot = (slot + 1) % len(table)
            table[slot] = key

    agrees(search, *((A([1, 3, 5, 9]), x) for x in (5, 4, 10)))
    agrees(merge, (A([1, 4, 6, 7]), A([2, 3])), (A([1]), A([2, 3, 4])))
    agrees(insert, (np.zeros(5, int), A([4, 9, 14, 9])))


def test_insertion_sort(agrees, ints):
    def f(a):
        for i in range(1, len(a)):
            x, j = a[i], i - 1
            while j >= 0 and a[j] > x:
                a[j + 1] = a[j]
                j -= 1
            a[j + 1] = x

    agrees(f, (ints(7),), (ints(0),))


def test_an_iterator_after_its_loop_was_left(agrees):
    def f(a, x):
        i = j = -5
        for i in range(len(a)):
            for j in range(a.shape[1] - 1, -1, -2):
                if a[i, j] == x:
                    break
            else:
                continue
            break
        return i, j, a[i, j]

    a = np.arange(15).reshape(3, 5)
    agrees(f, (a, 7), (a, 6), (a, 4))


def test_break_leaves_every_loop_of_ndindex_and_an_unrolled_one(agrees):
    def f(a):
        total = 0
        for i, j in np.ndindex(a.shape):
            if a[i, j] < 0:
                break
            total += a[i, j]
        for weight in (1, 2.5, 3):
            if total * weight > 10:
                break
        else:
            weight = 0
        return total, weight

    agrees(f, (A([[1, 4], [-1, 9]]),), (A([[1, 1]]),), (A([[20]]),))


def test_return_of_tuples_views_and_new_arrays(agrees, reals):
    def where(a, x):
        for i in range(len(a)):
            for j in range(a.shape[1]):
                if a[i, j] > x:
                    return i, j, a[i]
        return -1, -1, a[0]

    def prefix(a):
        for i, x in enumerate(a):
            if x < 0:
                return 2 * a[:i]
        return a + 1

    def caller(a, x):
        i, j, row = where(a, x)
        row[j] = i
        return prefix(row).sum()

    a = A([[0.1, 0.2, 0.3], [0.4, 1.5, -1]])
    agrees(where, (a, 1.0), (a, 2.0))
    agrees(prefix, (a[0],), (a[1],), (-a[0],))
    agrees(caller, (a, 1.0), (a, 2.0))


def test_a_bare_return_skips_later_stores(agrees):
    def f(a):
        for i in range(len(a)):
            if a[i] < 0:
                return
            a[i] += 1
        a[:] *= 2

    agrees(f, (A([1, -1, 2]),), (A([1, 2]),))


def test_a_kernel_cannot_return_a_number_or_none(translation):
    def f(a):
        for x in a:
            if x:
                return x
        return None

    with pytest.raises(SourceError, match="a number or None"):
        translation(f, A([1]))


def test_arrays_exchanged_and_replaced(agrees, reals):
    def swapped(a, b, tol):
        while abs(a[1] - b[1]) > tol:
            b[1:-1] = (a[:-2] + a[2:]) / 2
            a, b = b, a
            if a[2] > 1.5:
                break
        return a

    def replaced(x, tol):
        x, error = x.copy(), np.inf
        while error > tol:
            new = (x + 2 / x) / 2
            error = np.abs(new - x).max()
            x = new
        return new, x + 1

    def left(x, limit):
        for count in range(limit):  # noqa: B007
            new = x / 2
            if new.max() < 0.1:
                break
            x = new
        return new, count

    agrees(swapped, *((reals(5), reals(5) / 9, tol) for tol in (0.3, 0.5, 0.6, 9.0)))
    agrees(replaced, (abs(reals(3)), 1e-3))
    agrees(left, (abs(reals(3)), 2), (abs(reals(3)), 20))


def test_a_variable_changes_its_type_in_a_while(agrees):
    def f(a):
        x = 1
        while x < a[0]:
            x = x * a[1]
        return x / 3

    agrees(f, (A([9, 1.7], np.float32),), (A([0, 2], np.float32),))


def test_a_variable_that_the_data_leave_unassigned(agrees, raises_alike):
    def f(a):
        for i in range(len(a)):
            if a[i] > 0:
                found = a[i]
                break
        return found

    agrees(f, (A([0, 3, 4]),))
    raises_alike(f, (A([0, 0]),))


def test_a_bound_behind_a_break_says_nothing_of_the_length(agrees, raises_alike):
    def f(text, limit):
        total = 0
        for i in range(limit):
            if text[i] == 0:
                break
            total += text[i]
        else:
            total = -1
        return total

    agrees(f, (A([3, 4, 0]), 1000), (A([3, 4, 5]), 3))
    raises_alike(f, (A([3, 4, 5]), 4))


def test_a_nest_in_a_convergence_loop_has_no_checks(translation, agrees, reals):
    def f(a, b, n):
        while a[0] < 4:
            for i in range(n):
                b[i] = abs(a[i]) + 1
            a[:] = b

    for specialised in (False, True):
        assert not checks(translation(f, reals(3), reals(3), 3, specialised=specialised).program)
    # Here the loop does not run, so nothing is wrong.
    idle = A([5.0]), reals(2), 9
    agrees(f, idle, general=False)
    with pytest.raises(Unfit):
        translation(f, *idle)(*idle)


def test_counted_whiles_are_for_loops(translation, agrees, reals):
    def f(a):
        i = 0
        while i < len(a):
            j = a.shape[1] - 1
            while j - 1 >= 0:
                a[i, j] += a[i, j - 1]
                j -= 2
            i = i + 1
        return i

    program = translation(f, reals(3, 4)).program
    assert [loop.name for _, loop in loops(program.body)] == ["i", "j"]
    assert not program.has_controls and [s.name for s in program.statements] == ["S0", "T0"]
    agrees(f, (reals(3, 4),), (reals(0, 4),), (reals(2, 0),))


def test_whiles_that_only_look_counted(agrees):
    def skips(a):
        i = total = 0
        while i < len(a):
            total += a[i]
            if a[i] > 2:
                i += 1
            i += 1
        return i, total

    def moves_its_limit(a):
        i = 0
        while i < a[0]:
            a[0] -= 1
            i += 1
        return i

    def real_limit(n):
        i = 0
        while i < n / 2:
            i += 1
        return i

    def stops_early(a, at):
        p = at[0]
        while p <= at[1] and a[p] > 0:
            p += 1
        else:
            p += 10
        return p

    agrees(skips, (A([1, 3, 9, 4]),))
    agrees(moves_its_limit, (A([7]),))
    agrees(real_limit, (5,))
    agrees(stops_early, *((A([1, 1, 0, 1]), A(at)) for at in ((0, 9), (0, 0), (3, 1), (-1, 9))))


def test_raise_and_assert_on_data_leave_what_cpython_leaves(agrees, raises_alike):
    def root(x):
        if x < 0:
            raise ValueError("negative")
        return x**0.5

    def f(a, limit):
        for i in range(len(a)):
            a[i] = root(a[i])
            assert a[i] < 100, "too large"
        for _ in range(limit):
            a /= 2
            if a[0] < 1:
                break
        else:
            raise RuntimeError("no convergence")
        a += 1

    agrees(f, (A([4.0, 9]), 5))
    raises_alike(f, (A([4.0, -1, 9]), 5), (A([1e6, 4]), 5), (A([64.0]), 2), same_memory=True)


def test_the_last_array_of_a_counted_while_with_another_test(agrees, reals):
    def f(x, limit):
        count, error = 0, 1.0
        while count < limit and error > 0.1:
            new = x / 2
            error = abs(new).max()
            x = new
            count += 1
        return new, count

    agrees(f, (reals(3), 2), (reals(3), 50))


def test_what_a_loop_with_a_break_leaves_does_not_keep_threads_from_the_loop_round_it():
    def escape(start: lw.f64[:], out: lw.i64[:], limit: int):
        for i in range(len(start)):
            x = start[i]
            for k in range(limit):  # noqa: B007
                x = x * x + 0.3
                size = abs(x)
                if size > 2:
                    break
            out[i] = k + int(size)

    schedule = lw.Schedule(lw.kernel(escape))
    schedule.parallelize("i")
    fast, start = schedule.compile(), np.linspace(-2, 2, 9)
    ours, theirs = np.zeros((2, 9), np.int64)
    fast(start, ours, 6), escape(start, theirs, 6)
    assert ours.tolist() == theirs.tolist()
    with pytest.raises(UnboundLocalError):
        fast(start, ours, 0)


def test_machine_code_raises_and_returns_views_that_the_data_cut():
    @lw.jit
    def f(a, used):
        for r in range(len(a)):
            if a[r, : used[r]].max() > 5:
                return a[r, : used[r]]
        raise LookupError("no such row")

    a = np.arange(9).reshape(3, 3)
    assert (row := f(a, A([3, 2, -1]))).tolist() == [6, 7]
    assert np.shares_memory(row, a)
    with pytest.raises(LookupError, match=r"test_exits.py:\d+:\d+: no such row"):
        f(a - 9, A([1, 1, 1]))
    with pytest.raises(ValueError, match="no elements"):
        f(a, A([1, 0, 1]))
