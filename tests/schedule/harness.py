"""Running a script on a kernel, and comparing the outcome with what CPython computes."""

import copy
import functools
import itertools

import numpy as np
import pytest

import loopwright as lw
from loopwright.fuzz.judge import Counts, Judge
from loopwright.ir.tree import loops
from loopwright.ir.types import ArrayType
from loopwright.testing.interpreter import interpret

# The extents of the first, second and later dimensions: empty, tiny, square and uneven.
_SHAPES = ((0, 0, 0), (1, 1, 1), (2, 2, 2), (3, 0, 3), (7, 7, 7), (9, 5, 5), (4, 6, 6))


@functools.cache
def kernel_of(function):
    return lw.kernel(function)


def scheduled(function, script="", fp="strict"):
    schedule = lw.Schedule(kernel_of(function), fp=fp)
    schedule.apply(script)
    return schedule


def _argument(name, annotation, extents, rng):
    if not isinstance(annotation, ArrayType):
        return extents[0] if annotation is int else 1.5
    shape = [fixed or extents[min(at, 2)] for at, fixed in enumerate(annotation.extents)]
    if annotation.dtype.is_float:
        return rng.uniform(-2, 2, shape).astype(annotation.dtype.numpy)
    # An array named `idx` holds subscripts.
    low, high = (0, max(min(extents), 1)) if name == "idx" else (-9, 10)
    return rng.integers(low, high, shape).astype(annotation.dtype.numpy)


def calls_of(function):
    rng = np.random.default_rng(0)
    annotations = function.__annotations__.items()
    return [[_argument(*each, extents, rng) for each in annotations] for extents in _SHAPES]


def _outcome(function, call):
    args = copy.deepcopy(call)
    with np.errstate(all="ignore"):
        result = function(*args)
    return [*args, *(() if result is None else result if isinstance(result, tuple) else [result])]


def assert_same_values(function, candidate, calls=None, fp="strict"):
    changed = False
    for call in calls or calls_of(function):
        try:
            expected = _outcome(function, call)
        except IndexError:
            with pytest.raises(IndexError):
                _outcome(candidate, call)
            continue
        for want, got in zip(expected, _outcome(candidate, call), strict=True):
            if fp == "strict":
                np.testing.assert_array_equal(got, want)
            else:
                tolerance = 1e-4 if np.asarray(want).dtype == np.float32 else 1e-10
                np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
        pairs = itertools.zip_longest(call, expected)
        changed |= any(not np.array_equal(before, after) for before, after in pairs)
    assert changed, "no call computed anything"


@functools.cache
def _judge(function, fp):
    judge = Judge(kernel_of(function), fp, 0, Counts())
    assert judge.samples, "the oracle found no sizes for the kernel"
    return judge


def assert_marks_hold(function, program, fp="strict"):
    """The interpreter runs every loop in order, so the oracle looks for races in marked ones, and
    runs their generated form backwards, with its private arrays."""
    if any(loop.concurrent for _, loop in loops(program.body)):
        _judge(function, fp).require_same_result(program)
        _judge(function, fp).require_faithful_loops(program)


def accepted(function, script, fp="strict", *, compiled=False, calls=None):
    """The schedule, once it has given the right values and its log has replayed to the same C."""
    schedule = scheduled(function, script, fp)
    run = schedule.compile() if compiled else functools.partial(interpret, schedule._program)
    assert_same_values(function, run, calls, fp)
    assert_marks_hold(function, schedule._program, fp)
    assert scheduled(function, str(schedule.log), fp).to_c() == schedule.to_c()
    return schedule


def refused(function, script, error=lw.IllegalSchedule, match=None, fp="strict"):
    """The error of the script's last step, which must change nothing."""
    *earlier, _ = script.replace("); ", ")\n").splitlines()
    scheduled(function, "\n".join(earlier), fp)
    schedule = scheduled(function, fp=fp)
    before = schedule._program, schedule.log
    with pytest.raises(error, match=match) as caught:
        schedule.apply(script)
    assert (schedule._program, schedule.log) == before
    return caught.value


def loop_names(schedule):
    """The names in the listing, in its order."""
    lines = (line for line in str(schedule).splitlines() if line.lstrip().startswith("for "))
    return [line.split('"')[1] for line in lines]


def shape_of(schedule, array):
    """A local's extents, with None for one that is not constant."""
    extents = schedule._program.array[array].extents
    return tuple(extent.constant if extent.is_constant else None for extent in extents)
