"""Which positions a slice selects, with Python's rules for negative bounds and for cutting off."""

from loopwright.frontend.python.builder import Builder, as_integer
from loopwright.frontend.python.faults import SourceValueError
from loopwright.frontend.python.scalars import call, select
from loopwright.frontend.python.values import NONE, Scalar, Slice, Value, integer
from loopwright.ir.affine import Affine, affine, choose, maximum, minimum
from loopwright.ir.expr import Call, Const, Expr, Holds, Index, rewrite
from loopwright.ir.types import i64


def sliced(b: Builder, part: Slice, length: Affine, at: Affine) -> tuple[Affine | Expr, Affine]:
    """The position of the element numbered `at`, and the number of elements."""
    step = 1 if part.step == NONE else step_of(b, part.step, "the step of a slice")
    if isinstance(step, int):
        start, stop = _ends(b, part, length, forwards=step > 0)
        first, count = map(b.sizes.shortened, (start, -((start - stop) // step)))
        return first + at * step, count
    ends = _ends(b, part, length, forwards=True, both_sides=True)
    if not b.assume(step >= 0):
        backwards = _ends(b, part, length, forwards=False, both_sides=True)
        ends = choose(step >= 0, ends[0], backwards[0]), choose(step >= 0, ends[1], backwards[1])
    count = b.let("count", steps_between(*ends, step), affine(0), length)
    return stepped(ends[0], step, at), count


def step_of(b: Builder, value: Value, role: str) -> int | Affine:
    """A step, as a constant if it can be one."""
    step = b.bound(value, role, "step")
    if (fixed := b.assumptions.pin(step)) == 0 and b.scope.certain:
        raise SourceValueError(f"{role} in {b.subject} is zero")
    b.require(~step.equals(0), ValueError, f"{role} in {{}} is zero")
    return step if fixed is None else fixed or 1


def steps_between(start: Affine, stop: Affine, step: Affine) -> Expr:
    """How many items `range(start, stop, step)` has."""

    def count(low: Affine, high: Affine, stride: Affine) -> Expr:
        whole = call("floordiv", _number(high - low - 1), _number(stride))
        return select(Holds(low < high), call("add", whole, Const(1, i64)), Const(0, i64))

    return select(Holds(step > 0), count(start, stop, step), count(stop, start, -step))


def stepped(start: Affine, step: Affine, count: Affine) -> Expr:
    travelled = call("mul", _number(count), _number(step))
    return travelled if start == affine(0) else call("add", _number(start), travelled)


def _number(value: Affine) -> Expr:
    return integer(value).expr


def _ends(
    b: Builder, part: Slice, length: Affine, *, forwards: bool, both_sides: bool = False
) -> tuple[Affine, Affine]:
    """The start and the stop.

    Unless `both_sides`, an affine bound is cut off only at the end where that matters: past the
    other one, the number of elements comes out below zero, which counts as none.
    """
    lowest = affine(0 if forwards else -1)
    highest = length + lowest

    def bound(value: Value, stem: str, low: bool) -> Affine:
        if value == NONE:
            return lowest if low else highest
        at = b.position(_with_fixed_widths(b, value))
        if at is None or both_sides or b.sizes.is_data(at):
            if at is not None and b.assume((at >= 0) & (at <= highest)):
                return at
            given = as_integer(value, "a bound of a slice") if at is None else _number(at)
            return _cut_off(b, stem, given, lowest, length)
        negative = at.is_constant and at.constant < 0
        if not negative and b.assume(at >= 0):
            return at if low or b.assume(at <= highest) else minimum(at, highest)
        wrapped = at + length
        if low and not b.assume(wrapped >= lowest):
            wrapped = maximum(wrapped, lowest)
        if negative or b.assume(at < 0):
            return wrapped
        return choose(
            at < 0, wrapped, at if low or b.assume(at <= highest) else minimum(at, highest)
        )

    return bound(part.start, "start", forwards), bound(part.stop, "stop", not forwards)


def _cut_off(b: Builder, stem: str, bound: Expr, lowest: Affine, length: Affine) -> Affine:
    """Arrays of one length that are sliced alike get the same names, so their shapes agree."""
    if b.sizes.is_invariant(Index(length)):
        first = b.sliced.setdefault(bound, length)
        length = first if b.assume(length.equals(first)) else length
    length = b.length(length)
    counted = call("max", call("lw.from_end", bound, _number(length)), _number(lowest))
    return b.let(stem, call("min", counted, _number(length + lowest)), lowest, length + lowest)


def _with_fixed_widths(b: Builder, bound: Value) -> Value:
    """`i * m` is affine in a program that serves only the example's `m`."""
    if not isinstance(bound, Scalar) or b.affine(bound, from_data=True) is not None:
        return bound

    def fixed(factor: Expr) -> Expr:
        width = b.assumptions.pin(factor.value) if isinstance(factor, Index) else None
        return factor if width is None else Const(width, i64)

    def linear(part: Expr) -> Expr:
        if not isinstance(part, Call) or part.op != "mul" or b.sizes.is_invariant(part):
            return part
        return call("mul", *(fixed(b.sizes.known(each) or each) for each in part.args))

    known = b.sizes.known(bound.expr)
    return bound if known is None else Scalar(rewrite(known, linear), bound.weak)
