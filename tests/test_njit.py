"""Numba's spelling, through the decorators and in machine code."""

import collections
import pickle
import runpy
import subprocess
import sys

import numba
import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.function import emit_unit
from loopwright.frontend.python.translate import translate

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PIXELS = np.full(1000, 200, np.uint8)
Found = collections.namedtuple("Found", "where value note", defaults=["none"])


def total(pixels):
    s = 0
    for p in pixels:
        s += p
    return s


@lw.njit("f4(f4[::1], i4)", cache=True, nogil=True, boundscheck=False, inline="always")
def scaled(x, n):
    return x[0] * 0.1 * n


def test_only_numbas_spelling_widens_and_the_plain_one_warns():
    assert lw.njit(total)(PIXELS) == lw.jit(nopython=True)(total)(PIXELS) == 200_000
    for _ in range(2):  # the second comes from the disk
        plain = lw.jit(total)
        with pytest.warns(lw.WrapWarning, match="`s` is kept as uint8") as caught:
            assert plain(PIXELS) == plain(PIXELS[:8]) == 64
        assert [(each.filename, each.lineno) for each in caught] == [
            (__file__, total.__code__.co_firstlineno + 3)
        ]


@pytest.mark.parametrize(
    ("body", "warns"),
    [
        ("for p in a: s = 3 * s - p", True),
        ("s = sum(a)", True),
        ("s = a.sum()", False),
        ("for p in a: s += int(p)", False),
        ("for p in a: s = np.uint8(s + p)", False),
        ("for p in a: p += 1", False),
    ],
)
def test_which_totals_may_wrap(body, warns, tmp_path):
    (file := tmp_path / "f.py").write_text(f"import numpy as np\ndef f(a):\n s = 0\n {body}\n")
    translation = translate(runpy.run_path(str(file))["f"], {"a": lw.u8[:]})
    assert bool(translation.narrow_totals) == warns


def test_a_signature_converts_numbers_and_refuses_other_arrays():
    x = np.ones(2, np.float32)
    for _ in range(2):  # the second call is checked in C
        assert (result := scaled(x, 2.9)) == float(np.float32(0.2)) and type(result) is float
    with pytest.raises(TypeError, match="no signature of scaled"):
        scaled(np.ones(2), 1)
    assert pickle.loads(pickle.dumps(scaled)) is scaled
    assert scaled.py_func(x, 2.5) == np.float32(0.25)


def test_each_helper_has_its_own_decorators_types():
    @numba.njit
    def wide(p):
        return p + p

    @lw.jit
    def narrow(p):
        return p + p

    @numba.njit(["i2(i8)", "f4(f8)"])
    def declared(x):
        return x * 1000

    def f(u, x):
        return wide(u[0]), narrow(u[0]), declared(100), declared(0.0001), scaled(x, 1) * x[0]

    x = np.full(1, 3, np.float32)
    expected = 400, 144, -31072, float(np.float32(0.1))
    assert lw.njit(f)(PIXELS, x)[:4] == expected
    with np.errstate(over="ignore"):
        assert lw.jit(f)(PIXELS, x) == (*expected, f(PIXELS, x)[4])


def test_a_function_that_stays_under_numba_can_call_ours():
    assert numba.njit(lambda x: scaled(x, 10))(np.ones(1, np.float32)) == 1


def test_results_are_packed_as_the_source_packs_them():
    @lw.njit
    def f(a, u):
        at = np.argmax(a)
        best = Found(value=a[at], where=at if a[at] > 0 else -1)
        return best, (best.value > 0, [u + u, u], None), 1j * best[1]

    @lw.jit
    def first_negative(a):
        for i in range(len(a)):
            if a[i] < 0:
                return i
        return None

    for _ in range(2):
        got = f(np.array([1, 3], np.float32), np.uint64(2**62))
        assert repr(got) == repr((Found(1, 3.0), (True, [2**63, 2**62], None), 3j))
        assert first_negative(np.ones(3)) is None
        assert first_negative(np.array([1.0, -1])) == 1


def test_a_prange_may_reorder_its_own_sums_and_no_others():
    def f(a):
        s = 0.0
        for i in lw.prange(len(a)):
            row = 0.0
            for j in range(a.shape[1]):
                row += a[i, j]
            s += row
        return s

    a = np.ones((300, 1000))
    reasons = lw.jit(parallel=True)(f).schedule(a).log
    assert "parallelize" in str(reasons)
    assert lw.jit(parallel=True)(f)(a) == a.size
    for parallel in False, True:
        source = lw.Schedule(lw.jit(parallel=parallel)(f).schedule(a).kernel).parallelism()
        assert (source["i"] is None, source["j"] is None) == (parallel, False)


def test_a_prange_spends_no_time_on_the_room_of_its_lists():
    def f(a):
        out = np.empty(len(a))
        for i in lw.prange(len(a)):
            kept = []
            for x in a[i]:
                if x > 0:
                    kept.append(x)
            out[i] = kept[len(kept) // 2]
        return out

    a = np.arange(1.0, 13).reshape(3, 4)
    for parallel in False, True:
        jitted = lw.njit(parallel=parallel)(f)
        assert "_u++" not in emit_unit([("f", jitted.schedule(a)._program)], "strict").source
        assert np.array_equal(jitted(a), f(a))


def test_a_prange_that_races_keeps_its_order_and_shows_why():
    def f(a):
        for i in numba.prange(1, len(a)):
            a[i] += a[i - 1]

    for _ in range(2):
        a = np.ones(100_000, np.int64)
        with pytest.warns(lw.ParallelWarning, match=r"(?s)would race.*a\[1\]"):
            lw.njit(parallel=True)(f)(a)
        assert a[-1] == len(a)
    lw.njit(f)(a)


def test_a_division_by_zero_raises_from_threads_and_lanes():
    @lw.njit
    def f(a, b):
        for i in range(len(a)):
            a[i] /= b[i]

    a, b = np.ones((2, 500_000))
    f(a, b)
    b[333_333] = 0
    with pytest.raises(ZeroDivisionError):
        f(a, b)


@pytest.mark.parametrize(
    ("fastmath", "fp"),
    [(True, "fast"), (False, "strict"), ({"contract"}, "fma"), ({"reassoc", "nsz"}, "fast")],
)
def test_fastmath_is_fp(fastmath, fp):
    assert lw.njit(fastmath=fastmath)(total).fp == fp


@pytest.mark.parametrize(
    ("args", "options", "error"),
    [
        ((), {"paralel": True}, TypeError),
        ((), {"error_model": "c"}, lw.NotApplicable),
        ((), {"nopython": True, "forceobj": True}, lw.NotApplicable),
        ((), {"locals": {"s": float}}, lw.NotApplicable),
        (("f8(f9)",), {}, lw.NotApplicable),
        (("f8(f8",), {}, lw.NotApplicable),
        (([3],), {}, lw.NotApplicable),
    ],
)
def test_bad_options_are_refused_at_once(args, options, error):
    with pytest.raises(error):
        lw.jit(*args, **options)


def test_numba_is_not_needed(tmp_path):
    (script := tmp_path / "alone.py").write_text(
        "import sys\n"
        "sys.modules['numba'] = None\n"
        "import numpy as np, loopwright as lw\n"
        "def twice(p): return p + p\n"
        "@lw.njit('i8(u1[:])', parallel=True, locals={'s': 'int32'})\n"
        "def f(a):\n"
        "    s = 0\n"
        "    for i in lw.prange(len(a)): s += twice(a[i])\n"
        "    return s\n"
        "assert f(np.full(9, 200, np.uint8)) == 3600\n"
    )
    subprocess.run([sys.executable, "-W", "error", script], check=True)


def test_statements_in_cpython_have_numbas_operators():
    @numba.extending.intrinsic
    def unchanged(context, x):
        return x(x), lambda context, builder, signature, args: args[0]

    def f(u, x, n):
        seen = []
        total, state, byte = 0, 88172645463325252, 0
        out = np.zeros(len(u), numba.uint8)
        for i in range(len(u)):
            total += u[i] + u[i]
            state = state * 6364136223846793005 + 1
            byte += unchanged(u[i]) * 3
            out[i] += u[i] * 3
            if x[0] > 0.1:
                seen.append(x[0] * 0.1 + -u[i] + x[0] ** 3 + u[i] // n + 2**-1)
        x *= 0.1
        return seen, total, state, byte, out, (u + u) // 2, x * 3, (u[0] << 9) / n

    def outcome(decorator, n):
        jitted = decorator("u1[:], f4[:], i2", locals={"byte": numba.uint8})(f)
        return repr(jitted(PIXELS[:3], np.full(2, 0.1, np.float32), n))

    with pytest.warns(lw.FallbackWarning, match="operators follow Numba's rules"):
        assert outcome(lw.njit, 65543) == outcome(numba.njit, 65543)
        with pytest.raises(ZeroDivisionError):
            outcome(lw.njit, 0)


def test_cpython_calls_an_overload_and_not_its_stub():
    def double(x):
        raise NotImplementedError

    numba.extending.overload(double)(lambda x: lambda x: 2 * x)
    wide = numba.extending.register_jitable(lambda p: p + p)

    @lw.njit
    def f(n):
        found, n = {}, len(np.ones(n))
        for i in range(n):
            found[i] = double(i) + wide(PIXELS[0])
        return found

    with pytest.warns(lw.FallbackWarning):
        assert f(3) == {0: 400, 1: 402, 2: 404}


def test_a_call_that_is_left_to_cpython_keeps_numbas_types():
    @lw.njit
    def f(out, a):
        out[0] = a[0] + a[1]

    memory = np.full(8, 200, np.uint8)
    f(memory.view(np.int64), memory)
    assert memory.view(np.int64)[0] == 400


def scattered(out, order, a):
    for i in lw.prange(len(order)):
        at = order[i]
        for j in range(a.shape[1]):
            out[at, j] = out[at, j] / 2 + a[i, j]


def by_rows(out, first, a):
    for r in lw.prange(len(first) - 1):
        lo, hi = first[r], first[r + 1]
        for k in range(lo, hi):
            out[k, 0] = out[k, 0] / 2 + a[r].sum()
        out[lo:hi, 1] += r


@pytest.mark.parametrize(
    ("function", "apart", "spoilt"),
    [
        (scattered, np.arange(900)[::-1].copy(), [5, -5]),
        (by_rows, np.arange(901, dtype=np.int32) // 2 * 2, [5]),
    ],
)
def test_each_call_tests_whether_the_data_keep_a_prange_apart(function, apart, spoilt):
    jitted, a = lw.jit(parallel=True)(function), np.arange(270_000.0).reshape(900, 300)

    def check(table):
        got, expected = a.copy(), a.copy()
        jitted(got, table, a), function(expected, table, a)
        assert np.array_equal(got, expected)
        return "threads on" in jitted.explain(got, table, a).partition("optimiser")[0]

    assert check(apart) == (lw.Target.host().cores > 1)
    table = apart.copy()
    with pytest.warns(lw.ParallelWarning, match="not proved"):
        for table[450] in spoilt:
            check(table)
            assert 'threads on "i"' not in (text := jitted.explain(a.copy(), table, a))
            assert 'threads on "r"' not in text
    # A schedule can be compiled and given any data, so it relies on no such test.
    source = lw.Schedule(jitted.schedule(a.copy(), apart, a).kernel)
    assert next(iter(source.parallelism().values())) is not None


def test_a_fastmath_helper_may_reorder_its_sums_in_a_strict_caller():
    @numba.njit(fastmath=True)
    def squares(row):
        s = 0.0
        for x in row:
            s += x * x
        return s

    @lw.njit
    def f(a):
        s = 0.0
        for i in range(numba.get_num_threads()):
            s += squares(a[i])
        return s

    reasons = lw.Schedule(f.schedule(np.ones((999, 3))).kernel).parallelism()
    assert reasons["squares_x"] is None and reasons["i"] is not None


def test_what_numbas_users_ask_of_a_function(capsys):
    jitted = lw.njit(total)
    assert jitted.signatures == [] and jitted(PIXELS) == jitted.py_func(PIXELS.tolist())
    assert jitted.signatures == [(lw.u8[:],)]
    jitted.parallel_diagnostics(level=4)
    assert "line" in capsys.readouterr().out
    jitted.inspect_types()
    assert "for p" in capsys.readouterr().out
    jitted.recompile()
    assert jitted.signatures == []


def test_a_call_like_an_earlier_one_runs_no_python():
    @lw.njit
    def f(a, scale=2, shift=0.5):
        return a[0] * scale + shift

    a, entered = np.ones(2, np.float32), []
    assert f(a) == 2.5
    unpickled = pickle.loads(pickle.dumps(a))
    f.py_func.__defaults__ = 3, 0.25
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code.co_name))
    try:
        results = f(unpickled), f(a, 4), f(a, 5, 1.0)
    finally:
        sys.setprofile(None)
    assert results == (3.25, 4.25, 6) and not entered
    assert f(a, shift=1.0) == 4
    for wrong in (), (a, 1, 1.0, 1):
        with pytest.raises(TypeError, match="argument"):
            f(*wrong)


def test_a_small_exponent_is_compiled_in_only_for_the_calls_that_have_it():
    jitted, a = lw.njit(lambda a, p: a**p), np.array([1.5, -2.0])
    for p in 2, 5, -1, 2:
        assert jitted(a, p).tolist() == (a ** float(p)).tolist()


def test_a_power_of_two_wraps_and_truncates_as_any_other():
    def f(exponents, base):
        out = np.empty((2, len(exponents)), np.int64)
        for i in range(len(exponents)):
            out[0, i], out[1, i] = 2 ** exponents[i], base[0] ** exponents[i]
        return out

    constant, general = lw.njit(f, fallback=False)(np.array([-1, 0, 5, 63, 64, 99]), np.array([2]))
    assert constant.tolist() == general.tolist() == [0, 1, 32, -(2**63), 0, 0]
