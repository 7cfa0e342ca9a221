"""Every intrinsic and cast on edge values: the C, the reference and NumPy must agree."""

import itertools
import math
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from loopwright.ir.affine import affine, var
from loopwright.ir.code import Assign, For
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.expr import Access, Call, Cast, Const
from loopwright.ir.intrinsics import INTRINSICS, Library, for_c_name, for_callable, intrinsic
from loopwright.ir.program import Array, Extent, Program, Size
from loopwright.ir.types import DTYPES, bool_, f8, f16, f32, f64, i32, i64
from loopwright.normalise.predicate import predicated
from loopwright.runtime.loader import load, load_all
from tests.compilers import each_compiler  # noqa: F401

# Vector versions have no bits of their own: see tests/lower/test_functions.py.
BUILT_IN = [
    entry
    for entry in INTRINSICS.values()
    if entry.signature is None and not entry.name.startswith("vector.")
]
PLACE = Place("made_up.py", 1)


def edges(dtype):
    if dtype == bool_:
        return np.array([False, True])
    if dtype.is_integer:
        top, bits = np.iinfo(dtype.numpy).max, dtype.bits
        values = [0, 1, 2, 3, 7, -1, -2, -7, bits - 1, bits, top, top - 1, top + 1, top + 2]
        return np.array([value % 2**bits for value in values], np.uint64).astype(dtype.numpy)
    if dtype.is_complex:
        huge, tiny = np.finfo(dtype.numpy).max * 0.9, np.finfo(dtype.numpy).tiny / 9
        parts = [0.0, -0.0, tiny, 0.7, -3.0, huge, -math.inf, math.nan]
        whole = [1, 2, 3, -1, 5, 99, 100, 0.5, math.inf, 0.6 - 0.8j, 2.1 + 1.3j]
        return dtype(np.array([complex(x, y) for x in parts for y in parts] + whole))
    sizes = [0.0, 1e-320, 1e-42, 0.1, 0.5, 1.0, 2.0, 2.5, 7.3, 1e30, 1.7e308, math.inf]
    return dtype(np.array([*sizes, *(-size for size in sizes), math.nan]))


def tabulated(operand, arity, formulas):
    """A kernel that returns an array for each formula of its arguments' elements."""
    n, at = var("n"), (var("i"),)
    names = ("a", "b", "c", "d")[:arity]
    values = [formula(*(Access(name, operand, at) for name in names)) for formula in formulas]
    results = [Array(f"r{k}", value.dtype, (n,), "result") for k, value in enumerate(values)]
    arrays = (*(Array(name, operand, (n,), "argument") for name in names), *results)
    sizes, returns = (Size("n", Extent("a", 0)),), tuple(each.name for each in results)
    frame = Program("table", "python", PLACE, names, sizes, arrays, (), (), returns)
    body = tuple(
        Assign(Access(result.name, result.dtype, at), value, PLACE)
        for result, value in zip(results, values, strict=True)
    )
    return predicated(frame, (For("i", "i", affine(0), 1, at[0] < n, body, PLACE),))


def operands_for(dtype, arity):
    values = edges(dtype)[:: 3 if arity >= 3 else 1]
    return [grid.ravel().copy() for grid in np.meshgrid(*[values] * arity)]


def by_reference(entry, operands):
    values = [entry(*each) for each in zip(*operands, strict=True)]
    assert {type(value) for value in values} == {type(values[0])}, entry.name
    return np.array(values)


def assert_same_bits(actual, expected, operands, what):
    assert actual.dtype == expected.dtype, what
    if actual.dtype.kind == "c":
        assert_same_bits(actual.real, expected.real, operands, what)
        actual, expected = actual.imag, expected.imag
    bits = f"u{actual.itemsize}"
    wrong = actual.view(bits) != expected.view(bits)
    wrong &= (actual == actual) | (expected == expected)
    cases = [([each[k] for each in operands], actual[k], expected[k]) for k in wrong.nonzero()[0]]
    assert not cases, (what, cases[:5])


@pytest.mark.usefixtures("each_compiler")
def test_c_matches_the_reference():
    tables = []
    for dtype, arity in itertools.product(DTYPES, (1, 2, 3, 4)):
        if entries := [e for e in BUILT_IN if e.arity == arity and e.accepts(dtype)]:
            calls = [
                lambda *args, e=e: Call(e.name, args, e.result_type(args[0].dtype)) for e in entries
            ]
            tables.append((dtype, arity, entries, tabulated(dtype, arity, calls)))
    kernels = load_all([table[-1] for table in tables], "strict")
    for (dtype, arity, entries, _), kernel in zip(tables, kernels, strict=True):
        operands = operands_for(dtype, arity)
        for entry, actual in zip(entries, kernel(*operands), strict=True):
            assert_same_bits(actual, by_reference(entry, operands), operands, (entry.name, dtype))
    assert {entry for table in tables for entry in table[2]} == set(BUILT_IN)


@pytest.mark.parametrize(
    "entry",
    [e for e in BUILT_IN if any(type(f) is np.ufunc for f in e.python)],
    ids=lambda e: e.name,
)
def test_the_reference_matches_numpy(entry):
    ufunc = next(each for each in entry.python if type(each) is np.ufunc)
    for dtype in filter(entry.accepts, DTYPES):
        if dtype.is_complex and entry.name == "mul":
            continue  # NumPy's arrays may have `numpy.fused_mul`
        operands = operands_for(dtype, entry.arity)
        if entry.name == "pow" and dtype.kind == "int":
            operands = [each[operands[1] >= 0] for each in operands]
        with np.errstate(all="ignore"):
            expected = ufunc(*operands)
        actual, form = by_reference(entry, operands), entry.c[dtype.kind]
        if isinstance(form, Library) and not form.exact:
            np.testing.assert_allclose(
                actual, expected, rtol=8 * np.finfo(dtype.numpy).eps, atol=1e-44
            )
        elif entry.name in ("fmin", "fmax"):
            # Which of 0.0 and -0.0 they pick is not specified.
            np.testing.assert_array_equal(actual, expected)
        else:
            assert_same_bits(actual, expected, operands, dtype)


def test_values_for_which_numpy_has_no_function():
    truncdiv, power = INTRINSICS["truncdiv"], INTRINSICS["pow"]
    pairs = [(-7, 2), (7, -2), (7, 0), (-(2**31), -1)]
    assert [truncdiv(i32(x), i32(y)) for x, y in pairs] == [-3, -3, 0, -(2**31)]
    assert [power(i32(x), i32(-3)) for x in (-2, -1, 0, 1, 2)] == [0, -1, 0, 1, 0]


def cast_operands(dtype):
    if dtype == f8:
        return np.arange(256, dtype=np.uint8).view(f8.numpy)
    if dtype.is_complex:
        return edges(dtype)
    if not dtype.is_float:
        return np.concatenate([edges(dtype), dtype(np.array([17, 19, 464, 465, 2049, 65520]))])
    codes = cast_operands(f8).astype(np.float64)
    ties = (codes[1:] + codes[:-1]) / 2
    limits = np.array(
        [2.0**bits * sign for bits in (7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1)]
    )
    hard = dtype(np.concatenate([ties, limits, limits - 0.5, [464, 1 + 2**-11, 3e9, 1e19]]))
    with np.errstate(all="ignore"):
        beside = [np.nextafter(hard, dtype(end)) for end in (-math.inf, math.inf)]
    return np.concatenate([edges(dtype), hard, *beside])


@pytest.mark.usefixtures("each_compiler")
def test_casts_match_numpy():
    casts = [lambda value, to=to: Cast(value, to) for to in DTYPES]
    kernels = load_all([tabulated(dtype, 1, casts) for dtype in DTYPES], "strict")
    for source, kernel in zip(DTYPES, kernels, strict=True):
        values = cast_operands(source)
        for target, actual in zip(DTYPES, kernel(values), strict=True):
            expected = np.array([target(value) for value in values])
            assert_same_bits(actual, expected, [values], (source, target))


@pytest.mark.usefixtures("each_compiler")
def test_literals_are_exact():
    literals = [Const(value.item(), dtype) for dtype in DTYPES for value in edges(dtype)[::-2]]
    literals += [Const(-(2**63), i64), Const(-(2**31), i32), Const(0.1, f32), Const(-0.0, f16)]
    program = tabulated(f64, 1, [lambda _, each=each: each for each in literals])
    for literal, actual in zip(literals, load(program, "strict")(np.zeros(1)), strict=True):
        assert_same_bits(actual, np.array([literal.value]).astype(literal.dtype.numpy), [], literal)


def test_the_compiler_does_not_fold_what_libm_rounds_its_own_way():
    values = [f32(k / 7) for k in range(1, 40)]
    calls = [lambda _, x=x: Call("tanh", (Const(float(x), f32),), f32) for x in values]
    actual = load(tabulated(f64, 1, calls), "strict")(np.zeros(1))
    assert [each[0] for each in actual] == [INTRINSICS["tanh"](x) for x in values]


def test_lookup_by_python_callable_and_by_c_name():
    assert for_callable(math.sqrt) is for_callable(np.sqrt) is INTRINSICS["sqrt"]
    assert for_callable(np.arctan2) is INTRINSICS["atan2"]
    assert for_callable([]) is None
    assert for_c_name("fabsf") == (INTRINSICS["abs"], f32)
    assert for_c_name("printf") is None


def test_a_users_intrinsic_runs_as_python_and_as_c():
    @intrinsic(c="double > 0 ? double : slope * double // leaky")
    def leaky_test(double: f32, slope: float) -> f32:
        return double if double > 0 else slope * double

    assert type(leaky_test(-3, slope=0.1)) is np.float32
    assert for_callable(leaky_test) is INTRINSICS["leaky_test"]
    program = tabulated(f32, 1, [lambda x: Call("leaky_test", (x, Const(0.1, f64)), f32)])
    values = edges(f32)
    (actual,) = load(program, "strict")(values)
    assert_same_bits(actual, np.array([leaky_test(x, 0.1) for x in values]), [values], "leaky")


RELEASED = """
abs acos acosh add asin asinh atan atan2 atanh bitand bitor bitxor cbrt ceil copysign cos cosh
degrees div eq erf erfc exp exp2 expm1 fabs fdim float_power floor floordiv floormod fma fmax fmin
fmod ge gt heaviside hypot invert isfinite isinf isnan le lgamma log log10 log1p log2 logical_and
logical_or logical_xor lt max maximum min minimum mul ne nearbyint neg nextafter not pow radians
reciprocal remainder rint round shl shr sign signbit sin sinh sqrt square sub tan tanh tgamma
trunc truncdiv truncmod
"""


def test_no_later_entry_takes_a_name_that_users_were_free_to_register():
    assert {entry.name for entry in BUILT_IN if entry.name.isidentifier()} == set(RELEASED.split())


def test_a_name_is_registered_once():
    with pytest.raises(SourceError, match="already an intrinsic named `sqrt`"):

        @intrinsic(c="x")
        def sqrt(x: float) -> float:
            return x

    assert INTRINSICS["sqrt"](f64(9)) == 3


@pytest.mark.parametrize(
    ("function", "complaint"),
    [(lambda x: x, "annotate `x`"), (lambda *x: x, "positional"), (lambda: 1, "the result")],
)
def test_a_users_intrinsic_needs_a_plain_typed_signature(function, complaint):
    with pytest.raises(SourceError, match=complaint):
        intrinsic(c="1", name="untyped")(function)
    assert "untyped" not in INTRINSICS


def test_the_manuals_example_runs(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/intrinsics.md").read_text()
    example = tmp_path / "example.py"
    example.write_text("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)))
    assert runpy.run_path(str(example))["y"].tolist() == [-0.5, 0.0, 3.0]


def test_the_manual_lists_every_intrinsic():
    manual = (Path(__file__).parents[2] / "docs/intrinsics.md").read_text()
    assert {entry.name for entry in BUILT_IN} <= set(re.findall(r"`([\w.]+)`", manual))
