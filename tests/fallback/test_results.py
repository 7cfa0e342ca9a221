"""A function that falls back gives CPython's very result, and its nests are compiled."""

import math
import pickle
import traceback

import cloudpickle
import numpy as np
import pytest

import loopwright as lw

pytestmark = pytest.mark.filterwarnings("ignore::loopwright.FallbackWarning")

N = 500
REALS = np.random.default_rng(0).random(N)
CALLS = 0


def test_numbers_keep_their_types_and_names_may_stay_unbound(trial):
    def f(a, limit):
        log = {}
        total, count, best = 0, 0, None
        for i in range(len(a)):
            if a[i] > limit:
                total += a[i]
                count += 1
                best = i
                last = a[i] * 2
            pair = (i, float(a[i]))
        log["i"] = i
        try:
            return total, count, best, log, pair, last
        except UnboundLocalError:
            return total, count, best, log

    floats = REALS.astype(np.float32)
    assert trial(f)(floats, 0.5)(floats, 2.0)(floats[:0], 0.5).compiled == {3: 2}


def test_nests_at_any_depth_of_what_stays_in_cpython(trial):
    def f(a, steps):
        rng, history = np.random.default_rng(1), []
        for _ in range(steps):
            try:
                with np.errstate(all="ignore"):
                    for i in rng.permutation(len(a)):
                        a[i] = 0.5 * a[i] + a[i - 1]
            finally:
                history.append(a[0])
        return history

    assert trial(f)(REALS, 3).compiled == {5: 3}


def test_what_ends_a_loop_runs_in_cpython(trial, capsys):
    class Found(Exception):
        pass

    def f(a, mode):
        for i, x in enumerate(a):
            if x > 0.99 and mode == 0:
                print("found", i)
                break
            if x > 0.99 and mode == 1:
                return f"at {i}"
            if x > 0.99 and mode == 2:
                raise Found(i, x)
        else:
            return sorted((i, 3))
        return i

    assert trial(f)(REALS, 0)(REALS, 1)(REALS, 2)(REALS, 3).compiled == {1: 4}
    assert capsys.readouterr().out == f"found {np.argmax(REALS > 0.99)}\n" * 2


def test_a_while_crosses_once_it_has_turned_out_long(trial, paced):
    def f(n):
        steps = 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        return str(steps), n, steps

    assert not (tried := trial(f)(6)).compiled
    assert tried(837799).compiled == {2: 1}


def test_arrays_stay_the_objects_and_views_that_they_are(trial):
    def f(a, b, steps):
        first = [a]
        for _ in range(steps):
            for i in range(1, len(a)):
                b[i] = a[i] + a[i - 1]
            a, b = b, a
            tail = a[2:]
        tail[0] = -1
        return a is first[0], b is first[0], a[2], first.pop()

    assert trial(f)(REALS, REALS * 0, 3)(REALS, REALS * 0, 2).compiled == {2: 2}


def test_a_copy_never_stands_in_for_an_array_that_cpython_may_store_to(trial):
    def f(rows):
        best = np.zeros(rows.shape[1])
        for k in range(len(rows)):
            if rows[k, 0] > best[0]:
                best = rows[k]
        best.sort()
        return best

    trial(f)(REALS.reshape(-1, 2) * [1, -1])


def _bump(counts):
    counts[0] += 1


def test_a_short_list_can_be_read_and_changes_to_it_are_cpythons(trial):
    def f(a):
        weights, counts = sorted([0.5, 0.25]), [0]
        for i in range(len(a)):
            a[i] *= weights[i % 2]
        for _ in range(3):
            counts[0] += 1
        for _ in range(3):
            _bump(counts)
        for _ in range(3):
            same = weights
        return counts, same is weights

    assert trial(f)(REALS).compiled == {2: 1}


def test_an_error_is_cpythons_own_with_what_was_written_before_it(trial):
    def f(counts, at):
        for k in range(len(at)):
            counts[at[k]] += 1
        return repr(counts)

    good, bad = np.arange(N) % 7, np.arange(N) // 50
    tried = trial(f)(np.zeros(7), bad)(np.zeros(7), good)(np.zeros(7), bad)
    assert tried.compiled == {1: 1}
    with pytest.raises(IndexError, match="index 7 is out of bounds") as caught:
        tried.jitted(np.zeros(7), bad)
    assert traceback.extract_tb(caught.tb)[-1].line == "counts[at[k]] += 1"
    assert caught.value.__context__ is None


def test_pythons_numbers_still_raise_and_grow(trial):
    def f(a, out, factor):
        h = 1
        try:
            for i in range(len(a)):
                out[i] = 1.0 / float(a[i]) + math.sqrt(a[i])
                h = h * factor + 1
        except (ZeroDivisionError, ValueError) as error:
            return i, h, str(error)
        return h

    tried = trial(f)
    for value, factor in (1, 1), (0, 1), (-1, 1), (1, 3):
        tried(np.where(np.arange(N) == 77, value, REALS), np.zeros(N), factor)
    assert tried.compiled == {3: 1}


def test_pythons_integers_are_exact_at_the_ends_of_64_bits(trial):
    def f(a, way):
        out = {}
        for i in range(len(a)):
            k = int(a[i])
            if way == 0:
                last = k + 1
            elif way == 1:
                last = -k
            elif way == 2:
                last = abs(k)
            elif way == 3:
                last = divmod(k, int(a[0]))[0]
            elif way == 4:
                last = int(k / 3 > 1537228672809129300.0)
            elif way == 5:
                last = int(k > float(k))
            else:
                last = True << (k & 127)
        return last, out

    tried = trial(f)
    ends = (1, 2**63 - 1), (1, -(2**63)), (1, -(2**63)), (-1, -(2**63))
    for way, pair in enumerate((*ends, (1, 2**62 + 511), (1, 2**62 + 1), (1, 70))):
        tried(np.array([1, 2]), way)(np.array(pair), way)
    tried(np.array([0, 5]), 3)
    assert tried.compiled == {2: 7}


def test_floats_that_are_to_raise_do(trial):
    def f(a):
        with np.errstate(divide="raise"):
            for i in range(len(a)):
                a[i] = 1 / a[i]

    trial(f)(np.arange(N, -1.0, -1))


def test_globals_nonlocals_and_closures():
    seen = 0

    def peek():
        return seen

    @lw.jit
    def f(a):
        global CALLS
        nonlocal seen
        late = lambda: i  # noqa: E731
        for i in range(len(a)):
            CALLS += 1
            seen += i
        for k in range(len(a)):
            seen += 1
            a[k] = peek()
        return late(), late.__qualname__

    before, a = CALLS, np.zeros(N)
    assert f(a) == (N - 1, f"{f.__qualname__}.<locals>.<lambda>")
    assert (CALLS - before, seen, a[-1]) == (N, N * (N + 1) // 2, N * (N + 1) // 2)
    assert type(CALLS) is int
    assert "machine code once" in f.explain(a)


def _total(a, start=0):
    for x in a:
        start += x
    return start


class _Base:
    def scale(self):
        return 2


class _Model(_Base):
    def __init__(self):
        self.__rows = REALS.reshape(2, -1)

    def total(self, row):
        return _total(np.sort(row))

    @lw.jit
    def totals(self, *, start=0):
        for row in self.__rows:
            yield super().scale() * self.total(row) + _total(row, start=start)


def test_generators_methods_and_the_nests_of_helpers():
    totals, model = _Model.totals, _Model()
    assert [*model.totals(start=1.0)] == [*totals.py_func(model, start=1.0)]
    assert "of _total: it has run as machine code 4 times" in totals.explain(model)


def test_formulas_on_large_arrays_are_compiled_and_small_ones_are_not(trial, paced):
    def f(u, log):
        for t in range(2):
            u[1:-1] = 0.25 * (u[:-2] + u[2:]) + 0.5 * u[1:-1]
            change = np.abs(u).max()
            log.append((t, change))

    assert not trial(f)(REALS, []).compiled
    assert trial(f)(np.tile(REALS, 100), []).compiled == {2: 2}


@pytest.mark.parametrize(
    "argument",
    [[1.0, 2.0], {1, 2}, np.ones(2, object), np.ma.ones(2), np.array(3.0), np.array(["a"]), 2**70],
)
def test_any_argument_will_do(trial, argument):
    def f(x, *rest, **named):
        return x, [rest], named

    trial(f)(argument, 1)


def test_a_negative_power_of_an_integer_is_left_to_cpython(trial):
    def f(out, n):
        for i in range(len(out)):
            out[i] = 2 ** (n - i) if out[i] else 0

    trial(f)(np.ones(4), 2)
    trial(lambda out, n: out * 2**n)(np.ones(4), -2)


def test_a_function_with_no_source_runs():
    with pytest.warns(lw.FallbackWarning, match="source of `<lambda>` is not available"):
        assert lw.jit(eval("lambda a: a + 1"))(1) == 2


def test_a_function_that_looks_at_its_variables_sees_its_own(trial):
    def f(a):
        for i in range(len(a)):
            last = a[i]
        return sorted(locals())

    trial(f)(REALS)


def test_recursion_goes_as_deep_as_in_cpython():
    @lw.jit
    def depth(n):
        return depth(n - 1) + 1 if n else 0

    assert depth(800) == 800


def test_new_defaults_count(trial):
    def f(a, n=1):
        for i in range(n):
            a[i] = i
        return str(n)

    tried = trial(f)(REALS)
    f.__defaults__ = (2,)
    tried(REALS)


def test_it_pickles_by_value():
    offset = 3.0

    @lw.jit
    def f(a):
        for i in range(len(a)):
            a[i] += offset
        return a.tolist()[0]

    assert f(np.zeros(N)) == pickle.loads(cloudpickle.dumps(f))(np.zeros(N)) == 3
