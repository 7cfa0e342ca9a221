"""Numba is the oracle: its tables for every type, and its compiled code for values."""

import inspect
import itertools
import math
import operator

import numba
import numpy as np
import pytest
from numba.core.registry import cpu_target
from numba.core.typeconv import Conversion as NumbaConversion
from numba.np.numpy_support import as_dtype, ufunc_find_matching_loop

import loopwright as lw
from loopwright.frontend.python.kinds import kind_of
from loopwright.frontend.python.numba.conversions import Conversion, conversion, unified
from loopwright.frontend.python.numba.overloads import scalar_overload, ufunc_overload
from loopwright.frontend.python.numba.signatures import NUMBER_TYPES, signature_of
from loopwright.frontend.python.translate import translate
from loopwright.ir.types import DTYPES
from loopwright.testing.interpreter import interpret

TYPES = [each for each in DTYPES if each not in (lw.f8, lw.f16)]
BINARY = {
    **{
        op: getattr(operator, op)
        for op in ["add", "sub", "mul", "floordiv", "pow", "lt", "le", "gt", "ge", "eq", "ne"]
    },
    "div": operator.truediv,
    "floormod": operator.mod,
    "divmod": divmod,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "bitand": operator.and_,
    "bitor": operator.or_,
    "bitxor": operator.xor,
    "math.binary": math.hypot,
    "math.pow": math.pow,
}
UNARY = {
    **{op: getattr(operator, op) for op in ("neg", "pos", "invert")},
    "abs": abs,
    "math.unary": math.sqrt,
    "math.floor": math.floor,
}


def theirs(dtype):
    return numba.from_dtype(dtype.numpy)


@pytest.fixture(scope="module")
def context():
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context


def test_conversions_and_unification_are_numbas(context):
    ranks = {
        NumbaConversion.exact: Conversion.EXACT,
        NumbaConversion.promote: Conversion.PROMOTION,
        NumbaConversion.safe: Conversion.SAFE,
        NumbaConversion.unsafe: Conversion.UNSAFE,
        None: Conversion.IMPOSSIBLE,
    }
    for pair in itertools.product(TYPES, TYPES):
        assert conversion(*pair) == ranks[context.can_convert(*map(theirs, pair))], pair
    for some in itertools.product(TYPES, repeat=3):
        assert theirs(unified(some)) == context.unify_types(*map(theirs, some)), some


@pytest.mark.parametrize("op", [*BINARY, *UNARY])
def test_each_operator_has_numbas_overloads(context, op):
    function = BINARY.get(op) or UNARY[op]
    templates = context.resolve_value_type(function).templates
    tables = [each(context) for each in templates if hasattr(each, "cases")]
    for dtypes in itertools.product(TYPES, repeat=1 + (op in BINARY)):
        found = (table.apply(tuple(map(theirs, dtypes)), {}) for table in tables)
        if (expected := next(filter(None, found), None)) is None:
            with pytest.raises(TypeError):
                scalar_overload(op, *dtypes)
            continue
        operands, result = scalar_overload(op, *dtypes)
        assert tuple(map(theirs, operands)) == expected.args, dtypes
        assert theirs(result) == getattr(expected.return_type, "dtype", expected.return_type)


@pytest.mark.parametrize("function", [np.add, np.divide, np.power, np.less, np.left_shift, np.sqrt])
def test_ufuncs_take_numbas_loops(function):
    for dtypes in itertools.product(TYPES, repeat=function.nin):
        if (loop := ufunc_find_matching_loop(function, [*map(theirs, dtypes)])) is None:
            with pytest.raises(TypeError):
                ufunc_overload(function, *dtypes)
        else:
            operands, result = ufunc_overload(function, *dtypes)
            assert [*map(theirs, (*operands, result))] == loop.inputs + loop.outputs, dtypes


def test_types_and_signatures_are_read_as_numba_reads_them():
    for name, dtype in NUMBER_TYPES.items():
        assert as_dtype(getattr(numba.types, name)) == dtype.numpy, name
    for text in (
        "void(f4[:, ::1], i8, b1)",
        "(uint8[:], double)",
        "f8,",
        "UniTuple(f8, 2)(Tuple((i4, c16[:])), optional(intp))",
        "int64(Array(float32, 2, 'C', readonly=True), unicode_type, ListType(i8))",
    ):
        assert signature_of(text) == signature_of(eval(text, dict(vars(numba.types)))), text


def ours(function, args, **options):
    """As `lw.njit` translates it, in the reference interpreter."""
    given = dict(zip(inspect.signature(function).parameters, args, strict=True))
    kinds = {name: kind_of(value) for name, value in given.items()}
    semantics = lw.njit(**options)(function)._semantics
    translation = translate(function, kinds, given, semantics=semantics)
    return interpret(translation.program, *translation.find(function, args), limit=10**6)


def agrees(function, *args, **options):
    copies = [np.copy(each) if isinstance(each, np.ndarray) else each for each in args]
    expected = numba.njit(**options)(function)(*copies)
    actual = ours(function, args, **options)
    for got, want in zip((*actual, *args), (*expected, *copies), strict=True):
        if isinstance(want, np.ndarray):
            np.testing.assert_array_equal(got, want, strict=True)
        else:
            assert repr(np.asarray(got).item()) == repr(np.asarray(want).item())


BYTES = np.array([200, 100, 7, 255], np.uint8)
SHORTS = np.array([-32768, 30000, -7, 3], np.int16)
SINGLES = np.array([0.1, 1 / 3, 2.7, 1e-3], np.float32)


@pytest.mark.slow
def test_zero_to_a_negative_power_raises_and_a_median_adds_singles():
    def f(x, n):
        return x[0] ** n, np.median(x)

    agrees(f, np.array([0.1, 0.7], np.float32), -1)
    agrees(f, np.zeros(1), 0)
    with pytest.raises(ZeroDivisionError):
        ours(f, (np.zeros(1), -1))


def test_operators_on_numbers():
    def f(u, s, x, n):
        big = np.uint64(2**63 + 1)
        return (
            *(u[0] + u[1], u[2] - u[0], u[0] * s[0], -u[0], ~u[0], -s[0], abs(s[0]), u[0] << 60),
            *(s[2] >> 1, s[2] // 2, s[2] % u[2], u[0] / u[2], big + n, big > n, big == 2**63 - 1),
            *(x[0] * 0.1, x[0] * x[1], x[0] * 3, x[1] ** 7, x[1] ** -3, x[2] ** n, x[2] ** 0.5),
            *(u[0] ** 9, n**-1, 2**-1, 1.1**n, (u[0] > 0) + True, (u[0] > 0) & (n > 0), 0xFF << 56),
            *(math.sqrt(x[2]), math.sqrt(u[2]), np.sqrt(u[2]), np.sqrt(n), math.pow(x[1], 3)),
            *(float(x[0]) * x[1], int(u[0]) - u[3], min(x[0], 1) * x[1], max(u[0], s[2]), sum(u)),
            *(
                divmod(s[2], 2)[1],
                round(x[2]),
                math.floor(x[2]),
                complex(x[0], x[1]) * x[2],
                sum(x),
            ),
            *((1 + 2j) / complex(x[0], n), np.maximum(x[1], 0) * x[1], numba.uint8(n + 300)),
        )

    agrees(f, BYTES, SHORTS, SINGLES, 5)


def test_an_array_expression_is_rounded_only_at_its_end():
    def f(u, x):
        kept = u + u
        y = x.copy()
        y *= 0.1
        y += 3
        return (u + u) // 2, kept // 2, x * 3, x * 0.1, (x * 3 + 1) * x, np.sqrt(u), u - 201, y

    agrees(f, BYTES, SINGLES)


def test_a_variable_has_one_type_where_paths_meet():
    def f(x, u, flag):
        total, last, first, kept = 0, 0.0, x[1], x[1]
        for i in range(3):
            total += x[i]
            last = x[i]
        if flag:
            first = 1
        before = kept * kept
        if x[0] > 1:
            kept = 0.0
        mixed = np.uint64(2**53 + 1) if u[0] else 1
        chosen = x[1] if not flag else 0.0
        return total, last * x[1], first * x[1], before, kept * x[1], mixed, chosen * x[1]

    agrees(f, SINGLES, BYTES, False)


def test_locals_convert_every_value_of_a_variable():
    def f(x, u):
        total, byte = 0.0, 0
        for i in range(len(x)):
            total += x[i] * 0.1
            byte += u[i]
        return total, byte, i - np.uint16(5)

    agrees(f, SINGLES, BYTES, locals={"total": numba.f4, "byte": numba.u1, "i": numba.u2})


def test_a_range_of_unsigned_bounds_is_unsigned():
    def f(u):
        mixed = np.uint64(2**63)
        for i in range(u[2]):
            mixed ^= i << (i * u[2])
        return (mixed,)

    agrees(f, BYTES)


def test_an_array_that_a_helper_gives_back_is_still_the_callers():
    @numba.njit
    def advance(a):
        a[0] += 1
        return a

    def f(a):
        for i in range(3):
            a = advance(a)
            a[1] += i
        return (a,)

    agrees(f, np.zeros(2))


def test_a_variable_that_only_the_data_assign_can_be_read():
    def f(x):
        for i in range(len(x)):
            if x[i] > 0:
                seen = x[i]
            x[i] = seen * 2
        return (seen,)

    agrees(f, np.array([1.0, -1, 3, -2]))


def test_lists_have_the_type_of_their_first_items():
    def f(u, n):
        counts = [0] * n
        squares = [i * 0.5 for i in range(n)]
        pair = [1, 2]
        for each in u:
            counts[each] += 1.5
            squares[each] = each
            pair.append(each * 0.25)
            pair.pop(0)
        return np.array(counts), np.array(squares), pair[0], pair[1]

    agrees(f, BYTES, 300)


def test_a_helper_that_is_always_inlined_loses_its_own_types():
    def lerp(p, q):
        gap = q - p
        return p + 0.3 * gap

    options = {"inline": "always", "locals": {"gap": numba.f4}}
    inlined, called = numba.njit("f4(f4, f4)", **options)(lerp), numba.njit("f4(f4, f4)")(lerp)

    def f(a):
        return inlined(a[0], a[1]), called(a[0], a[1])

    agrees(f, np.array([0.1, 1 / 3]))


def test_stencils_and_ufuncs_are_inlined():
    @numba.stencil
    def blur(a, w):
        return w * (a[-1, 0] + a[0, 2])

    @numba.stencil(neighborhood=((-2, 0),), cval=9.0, standard_indexing=("w",))
    def window(a, w):
        total = 0.0
        for k in range(-2, 1):
            total += a[k] * w[k + 2]
        return total

    @numba.vectorize(["f4(f4, f4)", "f8(f8, f8)"])
    def gap(p, q):
        return p - q if p > q else 0.1

    def f(a, out, x):
        blur(a, 2, out=out)
        return blur(a, 0.5), window(a[0], x), gap(x, x[1]), gap(a, a[1]), gap(x[0], 1.0)

    a = np.arange(20.0).reshape(4, 5) % 7
    agrees(f, a, np.ones_like(a), SINGLES)


def test_an_overload_takes_the_place_of_its_stub():
    def clear(a):
        pass

    @numba.extending.overload(clear)
    def for_types(a):
        def vector(a):
            a[:] = SINGLES[0] + 1

        return vector if a.ndim == 1 else None

    @numba.extending.register_jitable
    def double(p):
        return p + p

    def f(a, u):
        clear(a[1])
        return (double(u[0]),)

    agrees(f, np.ones((2, 2)), BYTES)


@pytest.mark.parametrize("zero", [0, 0.0, np.zeros(3), np.zeros(3, np.uint8)], ids=repr)
def test_the_error_model_says_what_a_division_by_zero_does(zero):
    def counted(a, d):
        for i in range(len(a)):
            a[i] /= d if np.ndim(d) == 0 else 1
            a[i] %= np.sum(d) + i

    def endless(a, d):
        x = a[0] / np.sum(d)
        while x > 1:
            x /= 2

    for function in counted, endless:
        with pytest.raises(ZeroDivisionError):
            ours(function, (np.ones(3), zero))
        ours(function, (np.ones(3), zero + 1))
    assert ours(lambda d: 1 / np.sum(d), (zero,), error_model="numpy") == np.inf
    assert ours(lambda a, d: (a / d)[0], (np.ones(3), zero)) == np.inf
