"""Helpers, constants and closures, and Loopwright's own functions."""

import math
import pickle
from collections import namedtuple

import numpy as np
import pytest

import loopwright as lw
from loopwright.ir.tree import loops

GAIN = np.float32(1.1)
WEIGHTS = [0.25, 0.5, 0.25]
SETTINGS = {"order": 2, "edge": "keep"}
Grid = namedtuple("Grid", "dx cells")
GRID = Grid(0.1, 3)


def limited(x, low=-1.0, *, high=1.0):
    if x < low:
        return low
    if x > high:
        return high
    return x


def bump(a, by):
    a[0] += by
    by = 0
    return a[0]


def test_helpers_are_inlined_with_their_defaults(agrees, reals):
    halve, double = (lambda x: x / 2), (lambda x: x * 2)

    def f(out, a):
        def shifted(k):
            return a[k] + offset

        for i in range(len(a)):
            offset = i * 0.5
            out[i] = limited(a[i]) * 0.1 + limited(high=0.2, x=shifted(i)) + double(halve(i) + 1)

    agrees(f, (reals(9), reals(9, dtype=np.float32)))


def test_operands_are_read_before_a_later_helper_writes(agrees, reals):
    def second(x, a):
        return bump(a, 1.0) + x

    def f(a):
        total = a[0] + bump(a, a[0])
        a[0] += bump(a, 2.0)
        both = a * 2 + bump(a, 1.0)
        chosen = bump(a, 3.0) if a[0] < 50 else 0.0
        return total, both, chosen, second(a[0], a), a[1] > 9 and bump(a, 1.0)

    agrees(f, (reals(3),))


def test_helpers_return_arrays_and_take_options(agrees, reals):
    def normalised(x, out=None, mode="sum"):
        if out is None:
            out = np.empty_like(x)
        out[:] = x / (x.sum() if mode == "sum" else x.max())
        return out, len(x)

    def f(a, b, mode):
        first, n = normalised(a * a)
        normalised(first + n, b, mode)
        return first

    agrees(f, (reals(5), reals(5), "max"), (reals(5), reals(5), "sum"))


def test_a_kernel_may_call_another_without_renaming_its_own_loops(agrees, reals):
    @lw.kernel
    def clear(row: lw.f64[:]):
        for i in range(len(row)):
            row[i] = 0.0

    @lw.kernel
    def f(g: lw.f64[:, :]):
        for i in range(len(g)):
            clear(g[i, 1:])
            g[i, 0] = i

    agrees(f.py_func, (reals(2, 3),))
    assert [loop.name for _, loop in loops(f._program.body)] == ["i", "clear_i"]
    assert f._program.statement["S0"].iterators == ("i",)


def test_constants_from_modules_and_closures(agrees, reals):
    radius = 1

    def f(out, a):
        for i in range(radius, len(a) - radius):
            for k in range(GRID.cells):
                out[i] += WEIGHTS[k] * a[i + k - radius] * GAIN ** SETTINGS["order"] / GRID.dx
        if SETTINGS["edge"] == "keep":
            out[0] = np.finfo(a.dtype).eps + a.dtype.type(math.e) + float("-inf") * 0

    agrees(f, (reals(6), reals(6, dtype=np.float32)), rounding=1e-6)


def test_a_kernel_follows_what_it_captures():
    factor = 2.0

    @lw.kernel
    def f(a: lw.f64[:]):
        a *= factor

    factor = 3.0
    assert "3.0" in str(lw.Schedule(f))


def test_a_schedule_of_a_nested_kernel_pickles_and_keeps_its_defaults():
    @lw.kernel
    def f(a: lw.f64[:], factor: float = 2.0):
        a *= factor * GAIN

    schedule = pickle.loads(pickle.dumps(lw.Schedule(f)))
    schedule.compile()(a := np.ones(2))
    assert a.tolist() == [2.0 * GAIN] * 2


def test_a_kernel_that_only_fits_empty_arrays_raises_index_error():
    @lw.kernel
    def f(a: lw.f64[:]):
        for i in range(len(a)):
            a[i] = a[i + 1]

    with pytest.raises(IndexError, match=r"`a\[i \+ 1\]` is out of bounds"):
        lw.Schedule(f).compile()(np.ones(3))


def test_annotations_may_be_strings_that_name_local_variables():
    element = lw.f32

    def f(a: "element[:, 2]", k: "np.int16", x: float = 2.0):
        a[0, 0] = k * x

    program = lw.kernel(f)._program
    assert [program.array[name].dtype for name in program.parameters] == [lw.f32, lw.i16, lw.f64]


def test_casts_and_limits(agrees, reals):
    def f(out, x):
        for i in range(len(x)):
            out[i, 0] = lw.u8(lw.i32(x[i] * 300)) + lw.cast(x[i], lw.f16) + lw.cast("float32", x[i])
            out[i, 1] = lw.f8(x[i])
            out[i, 2] = lw.max(x[i], lw.min_value(lw.i8)) + lw.min(lw.f32(x[i]), 0.1) * 0.3
            out[i, 3] = lw.floordiv(i - 3, 2) + lw.floormod(lw.i8(i - 3), -2) + lw.floordiv(i, 0)
            out[i, 4] = lw.max_value("f16") / 3 + lw.max_value(lw.f8) + lw.rsqrt(lw.abs(x[i]))
            lw.evaluate(x[i] + 1)

    agrees(f, (reals(6, 5), reals(6)))


def test_math_functions(agrees, reals):
    def f(x):
        return lw.exp(x), lw.sigmoid(x), lw.erf(x), lw.atan2(x, 2), lw.round(x), lw.pow(2, x)

    agrees(f, (reals(4),), (reals(4, dtype=np.float32),), rounding=1e-6)


def test_predicated_loads_and_stores_touch_nothing_where_they_are_off(agrees, reals):
    def f(out, a, g):
        for i in range(len(a) + 2):
            x = lw.load(a, i, i < len(a)) + lw.load(lw.f32, g, (i, 0), predicate=i < len(g))
            lw.store(out, i, x, x > 0)

    agrees(f, (reals(5), reals(5), reals(3, 2)))


def test_explicit_vectors_become_affine_lane_loops(agrees, translation, reals):
    def f(y, x, alpha):
        n = len(y)
        for i in range(0, n, 4):
            lanes = lw.ramp(i, 1, 4)
            on = lanes < n
            scaled = lw.load(x, lanes, on) * lw.broadcast(alpha, 4)
            lw.store(y, lanes, scaled + lw.load(y, lanes, on), on)
        y[lw.ramp(0, 2, 2)] = x[lw.ramp(3, -1, 2)]

    agrees(f, (reals(10), reals(10), 0.3), (reals(4), reals(4), 2.0))
    program = translation(f, reals(4), reals(4), 0.3).program
    assert all(reference.exact for s in program.statements for reference in s.references)


def test_axes_are_ranges_with_a_claim(agrees, reals):
    @lw.kernel
    def f(y: lw.f64[:], a: lw.f64[:, :]):
        for i in lw.spatial_axis(0, len(y)):
            for k in lw.reduce_axis(0, a.shape[1]):
                y[i] += a[i, k]
        for s in lw.scan_axis(1, len(y)):
            y[s] += y[s - 1]
        for o in lw.opaque_axis(len(y)):
            for v in lw.iter_var(0, 2, "reduce"):
                y[o] *= v + 1

    agrees(f.py_func, (reals(3), reals(3, 2)))
    axes = [loop.axis for _, loop in loops(f._program.body)]
    assert axes == ["spatial", "reduce", "scan", "opaque", "reduce"]


def test_a_false_claim_is_refused():
    @lw.kernel
    def f(a: lw.f64[:]):
        for i in lw.spatial_axis(1, len(a)):
            a[i] += a[i - 1]

    with pytest.raises(lw.IllegalSchedule):
        lw.Schedule(f)


@lw.intrinsic(c="x > 0 ? x : slope * x")
def front_end_leaky(x: lw.f32, slope: lw.f32) -> lw.f32:
    return x if x > 0 else slope * x


def test_a_registered_intrinsic_converts_its_operands(agrees, translation, reals):
    def f(a):
        for i in range(len(a)):
            a[i] = front_end_leaky(a[i], slope=0.1) * 0.3

    agrees(f, (reals(6),))
    assert "front_end_leaky" in repr(translation(f, reals(1)).program)


def test_a_returned_function_keeps_the_values_that_it_was_made_with(agrees, reals):
    def times(k):
        return lambda x: x * k

    def f(a):
        s = a[0]
        first, second = times(s), times(a[1])
        s = a[1] = a[2]
        return first(s), second(s)

    agrees(f, (reals(3),))


def test_the_owner_of_a_method_is_evaluated_before_its_arguments(agrees, ints):
    def bump(a):
        a += 1
        return 50

    def f(a):
        s = a[0]
        total, item = (a * 2).sum, s.item
        s = a[1]
        return (a * 2).clip(0, bump(a)), a.clip(0, bump(a)), total(), item() + s

    agrees(f, (ints(6),))


def test_methods_of_objects_are_inlined(agrees, reals):
    class Spring:
        stiffness = 2.5

        def force(self, x):
            return -self.stiffness * x

    agrees(lambda spring, x: spring.force(x), (Spring(), reals(4)))
