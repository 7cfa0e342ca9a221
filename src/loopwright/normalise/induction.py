"""Induction variables: what an iteration adds to one, and how often a test of one holds."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from loopwright.ir.code import Assign, Code, Exit, If, Item, While, arrays_written
from loopwright.ir.control import tests_in
from loopwright.ir.errors import Place
from loopwright.ir.expr import (
    Access,
    Call,
    Cast,
    Const,
    Expr,
    Select,
    arrays_read,
    logical_not,
)
from loopwright.ir.types import DType, bool_, i64, u64

# No loop runs this often, and no array is this long.
ENDLESS = 2**62
_ONE, _ZERO, _ALWAYS = Const(1, i64), Const(0, i64), Const(True, bool_)
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "ne": "ne"}


@dataclass(frozen=True)
class Induction:
    """The iterator of a loop starts at `start`, and each iteration adds `step`, an i64.

    The iterator, and what the properties give, are *symbols*: no storage has their names.
    """

    label: str
    # What the user calls the loop, and the name that suits its iterator.
    title: str
    iterator: Access
    start: Expr
    step: Expr

    @property
    def wanted_name(self) -> str:
        return self.iterator.array.partition("#")[0]

    @property
    def end(self) -> Access:
        """The value that fails the loop's test."""
        return replace(self.iterator, array=f"{self.iterator.array}#end")

    @property
    def count(self) -> Access:
        """How many iterations came before this one."""
        return Access(f"{self.iterator.array}#count", i64)

    @property
    def trips(self) -> Access:
        """How many there were when the test failed."""
        return Access(f"{self.iterator.array}#trips", i64)


def is_symbol(name: str) -> bool:
    return "#" in name


def wraps(dtype: DType) -> bool:
    """Whether an iterator of this type may run past its end. In a wider signed one that is a
    fault of the program."""
    return dtype.kind == "uint" or dtype.bits < 32


def converted(value: Expr, dtype: DType) -> Expr:
    """An integer as another."""
    if isinstance(value, Const):
        return Const(dtype(value.dtype.numpy.type(value.value)), dtype)
    return value if value.dtype == dtype else Cast(value, dtype)


def step_of(item: Item) -> Expr | None:
    """What the item adds to an integer variable, as an i64."""
    if not isinstance(item, Assign) or item.target.lookups or not item.target.dtype.is_integer:
        return None
    value = _uncast(item.value)
    if not isinstance(value, Call) or value.op not in ("add", "sub"):
        return None
    if not value.dtype.is_integer or value.dtype.bits < item.target.dtype.bits:
        return None
    for own, other in (value.args, value.args[::-1])[: 1 + (value.op == "add")]:
        if _uncast(own) == item.target and item.target.array not in arrays_read(other):
            step = converted(other, i64)
            return step if value.op == "add" else _negated(step)
    return None


def _uncast(value: Expr) -> Expr:
    """Without the one conversion that a language adds around `i + 1`."""
    return value.value if isinstance(value, Cast) else value


def _negated(value: Expr) -> Expr:
    match value:
        case Const(number):
            return Const(_nearest(-int(number), 64), i64)
        case Call("neg", (inner,)):
            return inner
    return Call("neg", (value,), i64)


def closing_step(body: Code) -> tuple[Access, Expr] | None:
    """The variable that only the last item of a loop's body changes, and its fixed step."""
    if not body or (step := step_of(last := body[-1])) is None:
        return None
    assert isinstance(last, Assign)
    is_fixed = arrays_written(body[:-1]).isdisjoint(arrays_read(last.value))
    return (last.target, step) if is_fixed else None


def leading_tests(loop: While) -> tuple[dict[Expr, Place], Code]:
    """What must hold for an iteration to do anything, in order, and the rest of the body.

    So `while True: if t: break; ...` is as good as `while not t: ...`.
    """
    tests = dict.fromkeys(tests_in(None if loop.test == _ALWAYS else loop.test), loop.place)
    body = loop.body
    while body and (found := staying_test(body[0], loop.label)):
        tests = dict.fromkeys((*tests, *tests_in(found.test)), found.otherwise[0].place) | tests
        body = found.then + body[1:]
    return tests, body


def staying_test(item: Item, label: str) -> If | None:
    """The item with its arms in such an order that the second only exits to `label`."""
    match item:
        case If(_, _, (Exit(target),)) if target == label:
            return item
        case If(test, (Exit(target),), otherwise) if target == label:
            return replace(item, test=_opposite(test), then=otherwise, otherwise=item.then)
    return None


def _opposite(test: Expr) -> Expr:
    opposites = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
    if isinstance(test, Call) and test.op in opposites and test.args[0].dtype.is_integer:
        return replace(test, op=opposites[test.op])
    return logical_not(test)


def difference(first: Expr, second: Expr, bits: int) -> Expr:
    """An i64 that equals `first - second` in its low `bits`, without the terms that cancel."""
    terms = _terms(first, bits)
    terms.subtract(_terms(second, bits))
    constant = _nearest(terms.pop(_ONE, 0), bits)
    parts = [_product(converted(term, i64), Const(n, i64)) for term, n in terms.items() if n]
    total: Expr = Const(constant, i64)
    for part in parts:
        total = _sum(part, total)
    return total


def _terms(value: Expr, bits: int) -> Counter[Expr]:
    if not value.dtype.is_integer:
        return Counter({value: 1})
    match value:
        case Const(number):
            return Counter({_ONE: int(number)})
        case _ if value.dtype.bits < bits:
            pass
        case Cast(inner) if inner.dtype.is_integer:
            return _terms(inner, bits)
        case Call("add" | "sub" as op, (left, right)):
            terms = _terms(left, bits)
            (terms.update if op == "add" else terms.subtract)(_terms(right, bits))
            return terms
        case Call("mul", (inner, Const(factor)) | (Const(factor), inner)) if abs(factor) < 2**20:
            return Counter({term: n * int(factor) for term, n in _terms(inner, bits).items()})
    return Counter({value: 1})


def _nearest(value: int, bits: int) -> int:
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half


def _sum(first: Expr, second: Expr) -> Expr:
    if any(isinstance(each, Const) and not each.value for each in (first, second)):
        return first if isinstance(second, Const) and not second.value else second
    return Call("add", (first, second), first.dtype)


def _product(first: Expr, second: Expr) -> Expr:
    is_one = isinstance(second, Const) and second.value == 1
    return first if is_one else Call("mul", (first, second), first.dtype)


def advanced(start: Expr, count: Expr, step: Expr) -> Expr:
    """`start` after `count` steps. Only the result may wrap, unless it is a u64."""
    wide = u64 if start.dtype == u64 else i64
    travelled = _product(converted(count, wide), converted(step, wide))
    return converted(_sum(converted(start, wide), travelled), start.dtype)


def rotated(values: list[Expr], count: Expr) -> Expr:
    """The one of `values` that `count` picks, going round."""
    *others, result = values
    phase = Call("truncmod", (count, Const(len(values), i64)), i64)
    for number, value in reversed([*enumerate(others)]):
        if value != result:
            result = Select(Call("eq", (phase, Const(number, i64)), bool_), value, result)
    return result


class Limit(NamedTuple):
    """A loop goes on while its iterator has not passed `value`, moving in `direction`."""

    value: Expr
    direction: int
    inclusive: bool


def limit_of(test: Expr, iterator: Access, step: Expr, *, must_end: bool) -> Limit | None:
    """What `test` compares the iterator with, if that cannot wrap before it gets there.

    Unless a loop `must_end` by its test, `i != n` may hold for ever.
    """
    if not isinstance(test, Call) or test.op not in _MIRRORED:
        return None
    (own, value), op = test.args, test.op
    if iterator.array in arrays_read(value):
        own, value, op = value, own, _MIRRORED[op]
    is_widened = not wraps(iterator.dtype) and own.dtype.bits >= iterator.dtype.bits
    if own != iterator and not (_uncast(own) == iterator and is_widened):
        return None
    if not own.dtype.is_integer or iterator.array in arrays_read(value):
        return None
    unit = int(step.value) if isinstance(step, Const) and abs(step.value) == 1 else 0
    if op == "ne":
        return Limit(value, unit, False) if unit and must_end and not wraps(own.dtype) else None
    limit = Limit(value, 1 if op in ("lt", "le") else -1, op in ("le", "ge"))
    if wraps(own.dtype):
        return limit if unit == limit.direction and not limit.inclusive else None
    return None if isinstance(step, Const) and step.value * limit.direction <= 0 else limit


def trip_count(start: Expr, step: Expr, limit: Limit) -> Expr:
    """An i64, in which nothing overflows. It is `ENDLESS` if the step leads the wrong way."""
    start, dtype = converted(start, limit.value.dtype), limit.value.dtype
    low, high = (start, limit.value)[:: limit.direction]
    forward = step if limit.direction > 0 else _negated(step)
    span = difference(converted(high, i64), converted(low, i64), 64)
    parts = [term for term in _terms(span, 64) if term != _ONE]
    is_small = dtype.kind == "int" and (
        all(term.dtype.bits <= 32 for term in parts) or parts == [span]
    )
    runs = Call("le" if limit.inclusive else "lt", (low, high), bool_)
    if is_small:
        runs = Call(runs.op, (_ZERO, span), bool_)
    else:
        exact = Call("sub", (converted(high, u64), converted(low, u64)), u64)
        huge = Call("gt", (exact, Const(ENDLESS, u64)), bool_)
        span = Select(huge, Const(ENDLESS, i64), Cast(exact, i64))
    trips = _sum(span, Const(limit.inclusive, i64))
    if forward != _ONE:
        stride = forward if isinstance(forward, Const) else Call("max", (forward, _ONE), i64)
        trips = _sum(Call("truncdiv", (Call("sub", (trips, _ONE), i64), stride), i64), _ONE)
    if not isinstance(forward, Const):
        trips = Select(Call("gt", (forward, _ZERO), bool_), trips, Const(ENDLESS, i64))
    return Select(runs, trips, _ZERO)
