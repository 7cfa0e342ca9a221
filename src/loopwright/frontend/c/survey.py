"""Code that finds, before a region runs, the range of each subscript that depends on data.

It is a slice of the region. For each such subscript there is a *probe*: the loops and tests that
lead to it, without those that make no difference. A probe may visit more values than the region
does, but it reads memory only where the region is sure to. `intervals` then takes out the loops
whose share of the range has a closed form.

    for t in range(steps):                          for p in range(first[0], first[n]):
        for r in range(n):                   ->         low, high = min(low, col[p]), ...
            for p in range(first[r], first[r + 1]):
                y[r] += x[col[p]]
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import reduce
from itertools import takewhile
from typing import NamedTuple

from loopwright.frontend.c.intervals import Interval, enclosed, narrows
from loopwright.frontend.c.model import is_lookup
from loopwright.ir.affine import TRUE, Constraint, conjuncts, var
from loopwright.ir.code import (
    Assign,
    Block,
    Code,
    Exit,
    For,
    If,
    Item,
    Let,
    arrays_written,
    expressions,
    items,
    labels_left,
    rewritten,
)
from loopwright.ir.control import INFINITY
from loopwright.ir.expr import (
    Access,
    Call,
    Const,
    Expr,
    Holds,
    Index,
    Select,
    arrays_read,
    logical_and,
    logical_not,
    names_in,
    operands,
    substitute,
    walk,
)
from loopwright.ir.region import FARTHEST
from loopwright.ir.statement import reads_in
from loopwright.ir.types import bool_, i64

# With this value, the original runs.
_TOO_FAR = Const(2 * FARTHEST, i64)
_NO_DOUBT: Expr = Const(0, i64)


class Obstacle(Exception):
    """No test before the region can tell what it will touch."""


class SubscriptRange(NamedTuple):
    """The scalars that get the ends of one dimension's subscripts."""

    # What the user calls the array.
    title: str
    dimension: int
    low: Access
    high: Access


class _Probe(NamedTuple):
    """`code` ends in one assignment, of a subscript to `range.low`."""

    range: SubscriptRange
    code: Code

    def under(self, test: Expr) -> "_Probe":
        return self._replace(code=(If(test, self.code),))

    def fails(self, how: str = "data that it computes") -> Obstacle:
        return Obstacle(f"{how} decide which part of `{self.range.title}` it touches")


class Survey:
    """`wanted` has the ranges that each access belongs to. `doubt` gets `_TOO_FAR` if the offsets
    of some rows fall, or a closed form does not hold. `variable` makes an i64 local."""

    def __init__(
        self,
        code: Code,
        wanted: Mapping[Access, list[SubscriptRange]],
        doubt: Access,
        locals_: Collection[str],
        variable: Callable[[], Access],
    ) -> None:
        self._variable = variable
        self._varying = {each.iterator for each in items(code) if isinstance(each, For)}
        self._varying |= {each.name for each in items(code) if isinstance(each, Let)}
        self._wanted, self._doubt, self._written = wanted, doubt, arrays_written(code)
        # The arrays whose values decide where it reads.
        self.steering: set[str] = set()
        parts: dict[Code, Code] = {}
        for probe in dict.fromkeys(self._sequence(code)):
            if not _reads(probe.code).isdisjoint(locals_):
                raise probe.fails()
            for part in self._shortened(probe.code):
                if part not in parts:
                    parts[part] = self._recorded(part, probe.range)
                    self.steering |= _steering(parts[part])
        self.code = tuple(item for part in parts.values() for item in part)

    def _sequence(self, code: Code) -> list[_Probe]:
        probes: list[_Probe] = []
        for item in reversed(code):
            if probes:
                changed, may_exit = arrays_written((item,)), bool(labels_left((item,)))
                probes = [_after(item, each, changed, may_exit) for each in probes]
            probes = self._inside(item) + probes
        return probes

    def _inside(self, item: Item) -> list[_Probe]:
        own = expressions(item)
        sure = {
            each.access
            for expr in own
            for each in reads_in(expr)
            if each.certain and each.when == TRUE
        }
        probes = [probe for expr in own for probe in self._in_expression(expr, sure)]
        match item:
            case If(test, then, otherwise):
                for case, arm in ((test, then), (logical_not(test), otherwise)):
                    probes += (self._if(case, each, sure) for each in self._sequence(arm))
            case For():
                probes += self._loop(item)
            case Block(_, body):
                probes += self._sequence(body)
        return probes

    def _in_expression(self, expr: Expr, sure: Collection[Access]) -> Iterator[_Probe]:
        if isinstance(expr, Select):
            test = expr.condition
            yield from self._in_expression(test, sure)
            for case, arm in ((test, expr.then), (logical_not(test), expr.otherwise)):
                yield from (self._if(case, each, sure) for each in self._in_expression(arm, sure))
            return
        for part in operands(expr):
            yield from self._in_expression(part, sure)
        for each in self._wanted.get(expr, ()) if isinstance(expr, Access) else ():
            assert isinstance(expr, Access)
            index = expr.indices[each.dimension]
            lookups = dict(zip(filter(is_lookup, expr.indices), expr.lookups, strict=True))
            yield _Probe(each, (Assign(each.low, lookups.get(index, Index(index))),))

    def _if(self, test: Expr, probe: _Probe, sure: Collection[Access]) -> _Probe:
        risks = _risks(probe.code)
        is_fixed = self._written.isdisjoint(arrays_read(test))
        if isinstance(test, Holds) or (risks and (is_fixed or not risks.issubset(sure))):
            return probe.under(test)
        if isinstance(test, Select) and test.otherwise == Const(False, bool_):
            return self._if(test.condition, self._if(test.then, probe, sure), sure)
        # One that costs nothing to keep may tighten the range, as at the border of an image.
        is_free = not (arrays_read(test) or _risks((If(test, ()),)))
        is_free &= names_in(test) & self._varying <= _names(probe.code)
        return probe.under(test) if is_free and narrows(test, _last(probe.code).value) else probe

    def _loop(self, loop: For) -> Iterator[_Probe]:
        changed, first = arrays_written(loop.body), {loop.iterator: loop.start}
        exits = [item for item in takewhile(_only_exits, loop.body) if isinstance(item, If)]
        parts = [*((each,) for each in exits), loop.body[len(exits) :]]
        found = ((at, probe) for at, part in enumerate(parts) for probe in self._sequence(part))
        for passed, probe in found:
            if not changed.isdisjoint(_reads(probe.code)):
                raise probe.fails()
            if loop.iterator not in _names(probe.code):
                # The first iteration stands for all.
                for each in reversed(exits[:passed]) if _risks(probe.code) else ():
                    probe = probe.under(substitute(each.test, first))
                is_endless = INFINITY in loop.running.names
                yield probe if is_endless else probe.under(Holds(loop.running.substitute(first)))
            elif INFINITY in loop.running.names or (
                labels_left(loop.body) and not _may_run_on(loop, probe.code)
            ):
                raise probe.fails("the data that end a loop")
            else:
                yield probe._replace(code=(replace(loop, body=probe.code),))

    def _shortened(self, code: Code) -> list[Code]:
        """Probes that come to the same, with fewer iterations."""
        *lets, last = code
        match last:
            case For() if joined := self._rows_joined(last):
                parts = [part for each in joined for part in self._shortened(each)]
            case For():
                parts = [(replace(last, body=each),) for each in self._shortened(last.body)]
            case If(test, then):
                parts = [(If(test, each),) for each in self._shortened(then)]
            case _:
                parts = [(last,)]
        return [(*lets, *part) for part in parts]

    def _rows_joined(self, rows: For) -> list[Code]:
        """If each row starts where the one before it stops: one loop, and a test that none of them
        runs backwards."""
        match rows.body:
            case (Let() as start, Let() as stop, For(step=1) as row) if rows.step == 1:
                pass
            case _:
                return []
        at, position = rows.iterator, var(row.iterator)
        if (
            (row.start, row.running) != (var(start.name), position < var(stop.name))
            or substitute(start.value, {at: var(at) + 1}) != stop.value
            or not _names(row.body).isdisjoint((at, start.name, stop.name))
            or not _has_last(rows)
        ):
            return []
        falls = Select(Call("lt", (stop.value, start.value), bool_), _TOO_FAR, _NO_DOUBT)
        whole = (
            replace(start, value=substitute(start.value, {at: rows.start})),
            replace(stop, value=substitute(stop.value, {at: rows.last})),
            row,
        )
        runs = Holds(rows.running.substitute({at: rows.start}))
        return [(replace(rows, body=(Assign(self._doubt, falls),)),), (If(runs, whole),)]

    def _recorded(self, probe: Code, ends: SubscriptRange) -> Code:
        def update(op: str, end: Access, value: Expr) -> Assign:
            return Assign(end, Call(op, (end, value), i64))

        def record(found: Interval, conditions: list[Expr]) -> Code:
            if _last(probe).target == self._doubt:
                return (update("max", self._doubt, found.high),)
            code: Code = update("min", ends.low, found.low), update("max", ends.high, found.high)
            if conditions:
                doubt = Select(reduce(logical_and, conditions), _NO_DOUBT, _TOO_FAR)
                code += (update("max", self._doubt, doubt),)
            return code

        return enclosed(probe, record, self._variable)


def _last(probe: Code) -> Assign:
    return next(item for item in items(probe) if isinstance(item, Assign))


def _after(item: Item, probe: _Probe, changed: set[str], may_exit: bool) -> _Probe:
    """A probe for just before `item`, from one for just after it."""
    if may_exit and _risks(probe.code):
        raise probe.fails("the data that end a loop")
    if isinstance(item, Let) and item.name in _names(probe.code):
        return probe._replace(code=(item, *probe.code))
    if changed.isdisjoint(_reads(probe.code)):
        return probe
    if not isinstance(item, Assign) or item.target.indices:
        raise probe.fails()
    return probe._replace(code=_with_value(probe.code, item))


def _with_value(code: Code, scalar: Assign) -> Code:
    def change(part: Expr) -> Expr:
        return scalar.value if part == scalar.target else part

    return rewritten(code, change, {})


def _only_exits(item: Item) -> bool:
    """Whether all it does is leave where its test fails."""
    match item:
        case If(_, (), (*stores, Exit())):
            return all(isinstance(each, Assign) for each in stores)
    return False


def _evaluated(code: Code) -> list[Expr]:
    return [expressions(item)[-1] for item in items(code) if expressions(item)]


def _reads(code: Code) -> frozenset[str]:
    return arrays_read(*_evaluated(code))


def _names(code: Code) -> set[str]:
    loops = (item for item in items(code) if isinstance(item, For))
    found = {name for loop in loops for name in loop.start.names | loop.running.names}
    return found.union(*map(names_in, _evaluated(code)))


def _risks(code: Code) -> set[Expr]:
    """What in it may trap, unless the region evaluates it too."""

    def may_trap(part: Expr) -> bool:
        if isinstance(part, Call) and part.op in ("truncdiv", "truncmod"):
            return not isinstance(part.args[1], Const)
        return isinstance(part, Access) and bool(part.indices)

    return {part for expr in _evaluated(code) for part in walk(expr) if may_trap(part)}


def _steering(code: Code) -> set[str]:
    parts = (part for expr in _evaluated(code) for part in walk(expr))
    found = {name for p in parts if isinstance(p, Access) for name in arrays_read(*p.lookups)}
    listed = list(items(code))
    for at, item in enumerate(listed):
        if isinstance(item, Let):
            steered = tuple(each for each in listed[at + 1 :] if item.name in _names((each,)))
            found |= arrays_read(item.value) if _risks(steered) else set()
    return found


def _may_run_on(loop: For, probe: Code) -> bool:
    """Whether it is safe, and costs nothing, to probe the iterations that an exit skips."""
    if _risks(probe):
        return False
    code = enclosed((replace(loop, body=probe),), lambda *_: (), lambda: _last(probe).target)
    return not any(isinstance(item, For) for item in items(code))


def _has_last(loop: For) -> bool:
    sign, at = 1 if loop.step > 0 else -1, var(loop.iterator)
    return all(
        isinstance(part, Constraint)
        and part.op == ">="
        and loop.iterator not in (part.value + at * sign).names
        for part in conjuncts(loop.running)
    )
