"""Where values lie in a sorted vector, and where a mask holds."""

from dataclasses import replace
from functools import partial

import numpy as np

from loopwright.frontend.python.arrays import (
    as_tensor,
    as_value,
    axes_in,
    elementwise,
    equate,
    in_memory,
    materialise,
    stacked,
)
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.faults import SourceValueError
from loopwright.frontend.python.library.registry import NO, array_of, flag_of, lowers, numpy_call
from loopwright.frontend.python.nests import (
    FIRST,
    NEXT,
    by_element,
    cell_at,
    counted_loop,
    variable,
    while_loop,
)
from loopwright.frontend.python.packing import packed, positions
from loopwright.frontend.python.scalars import call, common_type, convert, recast, select, truth
from loopwright.frontend.python.values import NONE, Scalar, Static, Tensor, Value, as_number, axis
from loopwright.ir.affine import Affine, affine
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import (
    Access,
    Const,
    Expr,
    Holds,
    Index,
    Select,
    logical_and,
    logical_not,
    logical_or,
)
from loopwright.ir.types import f64, i64

_LEFT = Static("left")
_MOST_COUNTED = Const(64, i64)


def table_of(b: Builder, value: Value) -> Tensor:
    """A real vector in memory, to look things up in."""
    vector = array_of(b, value)
    if vector.ndim != 1 or vector.dtype.is_complex:
        raise SourceError(f"{b.subject} needs a vector of real numbers")
    vector = in_memory(b, vector)
    return vector if isinstance(vector.element, Access) else materialise(b, vector)


def _searched(b: Builder, value: Value) -> Tensor:
    """As `table_of`, but one of several vectors is searched where it lies."""
    vector = array_of(b, value)
    is_table = vector.ndim == 1 and not vector.dtype.is_complex
    is_stored = vector.view and vector.origin is None and _is_in_memory(vector.element)
    return vector if is_table and is_stored else table_of(b, vector)


def _is_in_memory(element: Expr) -> bool:
    if isinstance(element, Select) and not axes_in(element.condition):
        return _is_in_memory(element.then) and _is_in_memory(element.otherwise)
    return isinstance(element, Access)


def _entry_at(table: Tensor, position: Affine | Expr) -> Expr:
    if isinstance(choice := table.element, Select):
        arms = (replace(table, element=arm) for arm in (choice.then, choice.otherwise))
        return Select(choice.condition, *(_entry_at(arm, position) for arm in arms))
    return cell_at(table, position)


def _precedes(first: Expr, second: Expr) -> Expr:
    """In the order of a sort, which has NaNs last."""
    if not first.dtype.is_float:
        return call("lt", first, second)
    return call("bitand", logical_not(call("ge", first, second)), call("eq", first, first))


def search(b: Builder, table: Tensor, key: Expr, *, right: bool, alone: bool = False) -> Expr:
    """How many entries precede `key`, or for the `right` side do not follow it.

    The data decide no branch, and all searches of one table take equally many steps. Each step
    waits for the one before, so a search that is `alone` counts the last few entries in vectors.
    """
    if key.dtype.is_complex:
        raise SourceError(f"{b.subject} is not supported for complex numbers")
    dtype = common_type([Scalar(table.element), Scalar(key)])
    low, left = variable(b, "low", FIRST), variable(b, "left", Index(b.length(table.shape[0])))

    def is_before(position: Affine | Expr) -> Expr:
        entry, wanted = b.remember(recast(_entry_at(table, position), dtype)), recast(key, dtype)
        test = logical_not(_precedes(wanted, entry)) if right else _precedes(entry, wanted)
        return recast(test, low.dtype)

    with while_loop(b, "halving", call("gt", left, _MOST_COUNTED if alone else FIRST)):
        half = call("shr", left, NEXT)
        step = call("mul", is_before(call("add", low, half)), call("sub", left, half))
        b.assign(low, call("add", low, step))
        b.assign(left, half)
    if alone:
        first, count = b.let("first", low), b.let("count", left)
        with counted_loop(b, "entry", affine(0), count) as at:
            b.assign(low, call("add", low, is_before(first + at)))
    return low


@lowers(np.searchsorted, method="searchsorted")
def _searchsorted(b: Builder, a: Value, v: Value, side: Value = _LEFT) -> Value:
    if not isinstance(side, Static) or side.value not in ("left", "right"):
        raise SourceValueError(f'`side` in {b.subject} must be "left" or "right"')
    table, keys = _searched(b, a), as_tensor(b, v)
    found = partial(search, b, table, right=side.value == "right", alone=not keys.ndim)
    return as_value(by_element(b, "position", found, keys))


def is_monotonic(b: Builder, vector: Tensor, wrong: str = "gt") -> Expr:
    """Whether it never falls, or with "lt" never rises."""
    steps = Tensor((vector.shape[0] - 1,), call(wrong, vector.element, vector.at([axis(0) + 1])))
    return logical_not(as_tensor(b, numpy_call(b, np.any, steps)).element)


@lowers(np.digitize)
def _digitize(b: Builder, x: Value, bins: Value, right: Value = NO) -> Value:
    table, is_right = table_of(b, bins), not flag_of(b, right, "`right`")
    length, rises = b.length(table.shape[0]), is_monotonic(b, table)
    with b.only_if(logical_not(rises)), b.only_if(logical_not(is_monotonic(b, table, "lt"))):
        b.fail(ValueError, "the bins in {} neither rise nor fall")
    backwards = table.at([length - 1 - axis(0)])
    rising = materialise(b, Tensor(table.shape, select(rises, table.element, backwards)), "bins")

    def bin_of(key: Expr) -> Expr:
        found = search(b, rising, key, right=is_right)
        return select(rises, found, call("sub", Index(length), found))

    return as_value(by_element(b, "bin", bin_of, as_tensor(b, x)))


@lowers(np.interp)
def _interp(
    b: Builder, x: Value, xp: Value, fp: Value, left: Value = NONE, right: Value = NONE
) -> Value:
    knots, values = table_of(b, xp), table_of(b, fp)
    count = equate(b, knots.shape[0], values.shape[0])
    b.require(count > 0, ValueError, "{} has no points")
    before, after = (
        b.remember(recast(values.at([at]), f64) if end == NONE else convert(as_number(end), f64))
        for end, at in ((left, affine(0)), (right, count - 1))
    )

    def interpolated(key: Expr) -> Expr:
        above, last = search(b, knots, key, right=True), Index(count - 1)
        ends = call("max", call("sub", above, NEXT), FIRST), call("min", above, last)
        x0, x1, y0, y1 = (
            b.remember(recast(cell_at(table, at), f64)) for table in (knots, values) for at in ends
        )
        slope = b.remember(call("div", call("sub", y1, y0), call("sub", x1, x0)))
        line = variable(b, "line", call("add", call("mul", slope, call("sub", key, x0)), y0))
        # An infinity at one end may leave a number when it is approached from the other.
        with b.only_if(call("isnan", line)):
            b.assign(line, call("add", call("mul", slope, call("sub", key, x1)), y1))
            b.assign(line, select(logical_and(call("isnan", line), call("eq", y0, y1)), y0, line))
        inside = select(logical_or(call("eq", key, x0), call("eq", *ends)), y0, line)
        value = select(call("lt", key, x0), before, select(call("gt", key, x1), after, inside))
        return select(logical_and(Holds(count > 1), call("isnan", key)), key, value)

    if (keys := as_tensor(b, x)).dtype.is_complex:
        raise SourceError(f"{b.subject} is not supported for complex numbers")
    return as_value(by_element(b, "interpolated", interpolated, as_tensor(b, keys, f64)))


def _truths(b: Builder, a: Value) -> Tensor:
    return array_of(b, elementwise(b, lambda number: Scalar(truth(number)), array_of(b, a)))


@lowers(np.nonzero, method="nonzero")
def nonzero(b: Builder, a: Value) -> Value:
    return tuple(positions(b, _truths(b, a)))


@lowers(np.argwhere)
def _argwhere(b: Builder, a: Value) -> Value:
    whole = stacked(b, positions(b, _truths(b, a)), 0)
    return whole.mapped(whole.shape[::-1], (axis(1), axis(0)))


@lowers(np.flatnonzero)
def _flatnonzero(b: Builder, a: Value) -> Value:
    mask = _truths(b, a)
    flat: Expr = Index(axis(0))
    for k in range(1, mask.ndim):
        flat = call("add", call("mul", flat, Index(mask.shape[k])), Index(axis(k)))
    return packed(b, [Tensor(mask.shape, flat)], mask, "position")[0]
