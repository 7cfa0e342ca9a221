"""The range of a subscript in closed form, for as many of the loops round it as allow that.

    for i in range(n):                        for j in range(m):
        for j in range(m):              ->        low = min(0 * ld, (n - 1) * ld) + left[j]
            a[i * ld + left[j]]                   high = max(0 * ld, (n - 1) * ld) + left[j]

isl bounds the affine parts, and interval arithmetic does the rest. The range may be too wide, and
is never too narrow as long as some conditions hold, which are tested as it is computed.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from loopwright.frontend.c.operators import call, convert, limits
from loopwright.ir.affine import TRUE, Affine, Condition
from loopwright.ir.code import Assign, Code, For, If, Item, Let, expressions, items
from loopwright.ir.expr import (
    Access,
    Call,
    Cast,
    Const,
    Expr,
    Holds,
    Index,
    Select,
    logical_not,
    names_in,
    walk,
)
from loopwright.ir.region import FARTHEST
from loopwright.ir.types import bool_, i32, i64, u8
from loopwright.normalise.assumptions import Instances
from loopwright.poly.arithmetic import exists, greatest, least, simplify, simplify_function

_ZERO, _ONE = Const(0, i64), Const(1, i64)
# A larger factor or mask is a sign of a hash, of whose range arithmetic tells nothing useful.
_LARGEST_CONSTANT = 2**20
# An expression with more parts gets a variable before it is used twice.
_FEW_PARTS = 6
_OPPOSITES = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}


class Interval(NamedTuple):
    """Both are i64, and inclusive."""

    low: Expr
    high: Expr


# Makes the code that takes note of a range, which is right if all the conditions hold.
Recorder = Callable[[Interval, list[Expr]], Code]


class _Walked(Exception):
    """The loops of these iterators must stay."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = set(names)


def enclosed(probe: Code, record: Recorder, variable: Callable[[], Access]) -> Code:
    """`probe` is a chain of loops, tests and `Let`s that ends in an assignment of the subscript.
    `variable` makes an i64 local."""
    *steps, last = _chain(probe)
    assert isinstance(last, Assign)
    free = [each.iterator for each in steps if isinstance(each, For)]
    while True:
        try:
            return _Enclosure(tuple(free), last.value, record, variable).code(steps, TRUE)
        except _Walked as walked:
            assert walked.names.intersection(free)
            free = [name for name in free if name not in walked.names]


def narrows(test: Expr, value: Expr) -> bool:
    """Whether the test bounds a part of the value."""
    parts = set(walk(value))
    return any(part in parts for each in _conjuncts(test) for part, _, _ in _bounds(each))


def _chain(probe: Code) -> Iterator[Item]:
    for item in probe:
        match item:
            case For():
                yield item
                yield from _chain(item.body)
            case If(test, then):
                yield from (If(each, ()) for each in _conjuncts(test))
                yield from _chain(then)
            case _:
                yield item


def _conjuncts(test: Expr) -> list[Expr]:
    match test:
        case Select(first, second, Const(False)):
            return _conjuncts(first) + _conjuncts(second)
        case Call("not", (Select(first, Const(True), second),)):
            return _conjuncts(logical_not(first)) + _conjuncts(logical_not(second))
    return [test]


def _bounds(test: Expr) -> Iterator[tuple[Expr, str, Expr]]:
    """Each side of a comparison of signed numbers, with the operator and the other side."""
    match test:
        case Call("not", (Call(op, args),)) if op in _OPPOSITES:
            yield from _bounds(Call(_OPPOSITES[op], args, bool_))
        case Call(op, (left, right)) if op in _OPPOSITES and left.dtype.kind == "int":
            if not _reads_cells(test):
                mirrored = {"l": "g", "g": "l"}[op[0]] + op[1]
                sides = (left, op, right), (right, mirrored, left)
                yield from (each for each in sides if not isinstance(each[0], Const))


def _reads_cells(*exprs: Expr) -> bool:
    return any(isinstance(part, Access) and part.indices for e in exprs for part in walk(e))


def _value(function: Affine) -> Expr:
    return Const(function.constant, i64) if function.is_constant else Index(function)


def _hull(values: Iterable[Expr]) -> Interval:
    distinct = list(dict.fromkeys(values))
    return Interval(*(reduce(partial(call, op), distinct) for op in ("min", "max")))


class _Enclosure:
    """One attempt, in which the loops of the `free` iterators go.

    The interval of an unsigned expression holds its value modulo the range of its type. Signed
    overflow is undefined, so that of a signed one is exact wherever the region evaluates it.
    """

    def __init__(
        self, free: tuple[str, ...], value: Expr, record: Recorder, variable: Callable[[], Access]
    ) -> None:
        self._free, self._value, self._record, self._variable = free, value, record, variable
        self._domain = TRUE
        # What the tests that were dropped say about parts of the subscript.
        self._known: list[tuple[Expr, str, Expr]] = []
        self._steps: list[Assign] = []
        self._conditions: dict[Expr, None] = {}

    def code(self, steps: list[Item], given: Condition) -> Code:
        """`given` is what the code round it has tested."""
        if not steps:
            ends = self._interval(self._value)
            return (*self._steps, *self._record(ends, list(self._conditions)))
        step, *rest = steps
        match step:
            case For() if step.iterator in self._free:
                return self._under(step.iterations, rest, given)
            case For():
                self._require_fixed(Holds(step.iterations))
                self._domain &= step.iterations
                return (replace(step, body=self.code(rest, given & step.iterations)),)
            case Let(_, value):
                self._require_fixed(value)
                return (step, *self.code(rest, given))
            case If(Holds(condition)):
                return self._under(condition, rest, given)
        assert isinstance(step, If)
        if not (moving := self._moving(step.test)):
            return (If(step.test, self.code(rest, given)),)
        self._known += (each for each in _bounds(step.test) if not self._moving(each[2]))
        inside = self.code(rest, given)
        # The test may be what keeps the region from reading a cell that is not there.
        if _reads_cells(*(expr for item in items(inside) for expr in expressions(item))):
            raise _Walked(moving)
        return inside

    def _under(self, condition: Condition, rest: list[Item], given: Condition) -> Code:
        self._domain &= condition
        if not (moving := [name for name in self._free if name in self._domain.names]):
            return (If(Holds(condition), self.code(rest, given & condition)),)
        if Instances(tuple(moving), self._domain).is_intricate:
            raise _Walked(moving[:1])
        test = simplify(exists(self._free, self._domain), given)
        return (If(Holds(test), self.code(rest, given & test)),)

    def _moving(self, expr: Expr) -> frozenset[str]:
        return names_in(expr).intersection(self._free)

    def _require_fixed(self, expr: Expr) -> None:
        if moving := self._moving(expr):
            raise _Walked(moving)

    def _interval(self, expr: Expr) -> Interval:
        if not self._moving(expr):
            value = convert(expr, i64)
            if expr.dtype.bits == 64 and expr is not self._value:
                return self._within(Interval(value, value), -FARTHEST, FARTHEST)
            return Interval(value, value)
        low, high = self._computed(expr)
        for part, op, other in self._known:
            if part == expr:
                limit, gap = convert(other, i64), Const(op[1] == "t", i64)
                if op[0] == "l":
                    high = call("min", high, call("sub", limit, gap))
                else:
                    low = call("max", low, call("add", limit, gap))
        return Interval(low, high)

    def _exact(self, expr: Expr) -> Interval:
        ends = self._interval(expr)
        if expr.dtype.kind != "uint" or not (self._moving(expr) or expr.dtype.bits == 64):
            return ends
        return self._within(ends, 0, min(limits(expr.dtype)[1], FARTHEST))

    def _computed(self, expr: Expr) -> Interval:
        dtype = expr.dtype
        match expr:
            case Index(value):
                some = exists(self._free, self._domain)
                ends = [pick(value, self._free, self._domain) for pick in (least, greatest)]
                if None not in ends:
                    return Interval(*(_value(simplify_function(e, some)) for e in ends if e))
            case Cast(Index() as value) if dtype.is_integer:
                return self._converted(value, expr)
            case _ if dtype in (bool_, u8):
                return Interval(_ZERO, Const(limits(dtype)[1], i64))
            case Cast(value) if not value.dtype.is_inexact:
                return self._converted(value, expr)
            case Select(Holds(condition), then, otherwise) if not _reads_cells(expr):
                return self._either(condition, then, otherwise)
            case Call("neg", (value,)):
                low, high = self._interval(value)
                return Interval(call("neg", high), call("neg", low))
            case Call(op, (left, right)) if found := self._binary(op, left, right):
                return found
        raise _Walked(self._moving(expr))

    def _converted(self, value: Expr, whole: Expr) -> Interval:
        if value.dtype.bits < whole.dtype.bits:
            return self._exact(value)
        ends = self._interval(value)
        is_checked = whole.dtype.kind == "int" and whole.dtype.bits < 64
        return self._within(ends, *limits(whole.dtype)) if is_checked else ends

    def _either(self, condition: Condition, then: Expr, otherwise: Expr) -> Interval:
        domain, arms = self._domain, []
        for where, arm in ((condition, then), (~condition, otherwise)):
            self._domain = domain & where
            occurs = simplify(exists(self._free, self._domain), exists(self._free, domain))
            arms.append((Holds(occurs), self._named(self._interval(arm))))
        self._domain = domain
        (first, one), (second, other) = arms
        return Interval(
            *(
                call(op, Select(first, a, b), Select(second, b, a))
                for op, a, b in zip(("min", "max"), one, other, strict=True)
            )
        )

    def _binary(self, op: str, left: Expr, right: Expr) -> Interval | None:
        if op in ("mul", "bitand") and not self._moving(left):
            left, right = right, left
        is_large = isinstance(right, Const) and not 0 <= right.value <= _LARGEST_CONSTANT
        match op, right:
            case "add" | "sub", _:
                one, other = self._interval(left), self._interval(right)
                ends = zip(one, other if op == "add" else other[::-1], strict=True)
                return Interval(*(call(op, a, b) for a, b in ends))
            case "min" | "max", _:
                ends = zip(self._exact(left), self._exact(right), strict=True)
                return Interval(*(call(op, a, b) for a, b in ends))
            case "mul", _ if not (is_large and right.dtype.kind == "uint"):
                # The box round `i * n - i * (i - 1) / 2` is several times its range.
                if shared := self._moving(left) & self._moving(right):
                    raise _Walked(shared)
                return self._product(self._interval(left), self._interval(right))
            case "shl", Const(count) if 0 <= count <= 20:
                factor = Const(1 << count, i64)
                return self._product(self._interval(left), Interval(factor, factor))
            case "shr", Const(count) if 0 <= count < 64:
                return Interval(*(call(op, end, Const(count, i64)) for end in self._exact(left)))
            case "bitand", Call("invert" | "neg"):
                return None
            case "bitand", _ if not is_large:
                self._require_fixed(right)
                return Interval(_ZERO, self._within(self._interval(right), 0, FARTHEST).high)
            case "truncdiv", _:
                self._require_fixed(right)
                divisor = self._named(self._exact(right)).high
                quotients = (call(op, end, divisor) for end in self._exact(left))
                return _hull(self._named(Interval(*quotients)))
            case "truncmod", _:
                self._require_fixed(right)
                most = call("sub", call("abs", self._exact(right).high), _ONE)
                if left.dtype.kind == "uint":
                    return Interval(_ZERO, most)
                low, high = self._interval(left)
                low = call("max", call("min", low, _ZERO), call("neg", most))
                return Interval(low, call("min", call("max", high, _ZERO), most))
        return None

    def _product(self, left: Interval, right: Interval) -> Interval:
        one, other = map(self._factors, (left, right))
        products = dict.fromkeys(call("mul", a, b) for a in one for b in other)
        return self._within(_hull(map(self._variable_for, products)), -FARTHEST, FARTHEST)

    def _factors(self, ends: Interval) -> list[Expr]:
        """In 32 bits, so that no product overflows."""
        if all(isinstance(end, Cast) and end.value.dtype == i32 for end in ends):
            return list(self._named(ends))
        return [convert(convert(end, i32), i64) for end in self._within(ends, *limits(i32))]

    def _within(self, ends: Interval, least: int, most: int) -> Interval:
        ends = self._named(ends)
        for op, end, limit in (("ge", ends.low, least), ("le", ends.high, most)):
            source = end.value.dtype if isinstance(end, Cast) else i64
            low, high = limits(source if source.is_integer else i64)
            if low >= limit if op == "ge" else high <= limit:
                continue  # compilers warn of a test that its type decides
            if (test := call(op, end, Const(limit, i64))) != Const(True, bool_):
                self._conditions[test] = None
        return ends

    def _named(self, ends: Interval) -> Interval:
        low = self._variable_for(ends.low)
        return Interval(low, low if ends.high == ends.low else self._variable_for(ends.high))

    def _variable_for(self, value: Expr) -> Expr:
        if sum(1 for _ in walk(value)) <= _FEW_PARTS:
            return value
        self._steps.append(Assign(variable := self._variable(), value))
        return variable
