"""Removes each `Let`. Its value goes into a local, and what mentions it depends on data.

    lo, hi = first[r], first[r + 1]         p_start, p_stop = first[r], first[r + 1]
    for p in range(lo, hi):           ->    for p in range(-UNBOUNDED, UNBOUNDED):
        y[r] += a[p]                            if p_start <= p < p_stop: y[r] += a[p]

The iterator stays affine, so `a[p]` is no lookup.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import TypeAlias

from loopwright.ir.affine import (
    TRUE,
    Affine,
    Atom,
    Choice,
    Condition,
    Constraint,
    Extremum,
    Floor,
    Mod,
    affine,
    all_of,
    conjuncts,
    minimum,
    var,
)
from loopwright.ir.code import (
    Assign,
    Block,
    Code,
    Exit,
    For,
    If,
    Item,
    Let,
    items,
    map_bodies,
    map_expressions,
    substituted,
)
from loopwright.ir.control import UNBOUNDED, Bound, conjunction, finite
from loopwright.ir.expr import (
    Access,
    Call,
    Const,
    Expr,
    Holds,
    Index,
    Select,
    logical_and,
    logical_or,
    lookup_name,
)
from loopwright.ir.types import bool_, i64
from loopwright.normalise.locals import Locals

# The bounds that loops have, by their iterators and ends.
_Stops: TypeAlias = dict[tuple[str, Affine], Access]


def without_lets(code: Code, locals_: Locals) -> Code:
    names = dict.fromkeys(item.name for item in items(code) if isinstance(item, Let))
    cells = {name: locals_.declare(name, i64) for name in names}
    return _Rewriter(cells, locals_).code(code) if cells else code


class _Rewriter:
    def __init__(self, cells: Mapping[str, Expr], locals_: Locals) -> None:
        self._cells, self._locals = cells, locals_

    def code(self, code: Code) -> Code:
        # Loops in a row that end alike share their bound, so that they can be fused.
        stops: _Stops = {}
        done: list[Item] = []
        for item in code:
            stops = stops if isinstance(item, For) else {}
            done += self._item(item, stops)
        return tuple(done)

    def _is_data(self, part: Affine | Condition) -> bool:
        return not part.names.isdisjoint(self._cells)

    def _item(self, item: Item, stops: _Stops) -> Code:
        if isinstance(item, For) and (self._is_data(item.start) or self._is_data(item.running)):
            item = replace(item, running=finite(item.running))
            loop = self._aligned(item) if abs(item.step) == 1 else self._counted(item)
            return self._loop(loop, stops)
        item = map_bodies(map_expressions(item, self._expression), self.code)
        if isinstance(item, Let):
            return (Assign(Access(item.name, i64), item.value, item.place, numbered=False),)
        return (item,)

    def _aligned(self, loop: For) -> For:
        """Running over the cells that it stores to. `a[first + k]` would be a lookup."""
        inner = {item.name for item in items(loop.body) if isinstance(item, Let)}
        stores = (item.target for item in items(loop.body) if isinstance(item, Assign))
        offsets = {
            Affine(tuple(t for t in index.terms if self._is_data(Affine((t,))))) * weight
            for cell in stores
            for index in cell.indices
            if abs(weight := index.coefficient(loop.iterator)) == 1
        }
        offset = offsets.pop() if len(offsets) == 1 else affine(0)
        if not offset.names <= self._cells.keys() - inner:
            return loop
        values = {loop.iterator: var(loop.iterator) - offset}
        running, body = loop.running.substitute(values), substituted(loop.body, values)
        return replace(loop, start=loop.start + offset, running=running, body=body)

    def _counted(self, loop: For) -> For:
        """Counting its iterations. A stride from a start that only the data know is not affine."""
        counter = self._locals.fresh(f"{loop.iterator}_count")
        values = {loop.iterator: loop.start + var(counter) * loop.step}
        running, body = loop.running.substitute(values), substituted(loop.body, values)
        return replace(loop, iterator=counter, start=affine(0), step=1, running=running, body=body)

    def _loop(self, loop: For, known: _Stops) -> Code:
        at, sign, place = var(loop.iterator), loop.step, loop.place
        parts = conjuncts(loop.running)
        stops = {part: _stop(part, loop.iterator, sign) for part in parts}
        data = [part for part in parts if self._is_data(part)]
        running = all_of(part for part in parts if part not in data)
        if all(stops[part] is None for part in parts if part not in data):
            running &= at * sign < UNBOUNDED
        start, limits = loop.start, []
        if self._is_data(start):
            start = (1 - UNBOUNDED) * sign
            limits.append((loop.start, Bound(at, -sign, self._limit(loop, "start"), True)))
        if ends := [end for part in data if (end := stops[part]) is not None]:
            stop = minimum(*ends) * sign
            limit = known.get((loop.iterator, stop)) or self._limit(loop, "stop")
            limits.append((stop, Bound(at, sign, limit, False)))
        body, label = self.code(loop.body), f"{loop.iterator} ends"
        if (others := all_of(part for part in data if stops[part] is None)) != TRUE:
            body = (If(self._test(others), (), (Exit(label, place),), place), *body)
        if inside := conjunction(bound.test for _, bound in limits):
            body = (If(inside, body, (), place),)
        made = replace(loop, start=start, running=running, body=body)
        new = [(value, b.limit) for value, b in limits if b.limit not in known.values()]
        if ends and start == affine(0):
            known[loop.iterator, stop] = limit
        return (
            *(Assign(limit, self._value(value), place, numbered=False) for value, limit in new),
            made if others == TRUE else Block(label, (made,), place),
        )

    def _limit(self, loop: For, which: str) -> Access:
        return self._locals.control(f"{loop.iterator}_{which}", i64)

    def _expression(self, part: Expr) -> Expr:
        match part:
            case Index(value):
                return self._value(value)
            case Holds(condition):
                return self._test(condition)
            case Access() if any(map(self._is_data, (*part.indices, part.check))):
                return self._access(part)
        return part

    def _access(self, access: Access) -> Access:
        """Each index that depends on data becomes a lookup. So does a check, which makes the first
        of those negative where it fails."""
        values = {lookup_name(k): each for k, each in enumerate(access.lookups)}
        inner = _Rewriter({**self._cells, **values}, self._locals)
        parts = conjuncts(access.check)
        moved = [at for at, index in enumerate(access.indices) if inner._is_data(index)] or [0]
        lookups = [inner._value(access.indices[at]) for at in moved]
        indices = list(access.indices)
        for number, at in enumerate(moved):
            indices[at] = var(lookup_name(number))
        check = all_of(part for part in parts if not inner._is_data(part))
        if (passes := all_of(filter(inner._is_data, parts))) != TRUE:
            lookups[0] = Select(inner._test(passes), lookups[0], Const(-1, i64))
            check &= self._locals.arrays[access.array].contains(tuple(indices))
        return replace(access, indices=tuple(indices), lookups=tuple(lookups), check=check)

    def _value(self, value: Affine) -> Expr:
        if not self._is_data(value):
            return Const(value.constant, i64) if value.is_constant else Index(value)
        data = [term for term in value.terms if self._is_data(Affine((term,)))]
        terms = [(self._atom(atom), weight) for atom, weight in sorted(data, key=lambda t: -t[1])]
        if (rest := value - Affine(tuple(data))) != affine(0):
            terms.insert(terms[0][1] > 0, (self._value(rest), 1))
        total = _times(*terms[0])
        for term, weight in terms[1:]:
            total = Call("add" if weight > 0 else "sub", (total, _times(term, abs(weight))), i64)
        return total

    def _atom(self, atom: Atom) -> Expr:
        match atom:
            case str():
                return self._cells[atom]
            case Floor(value, divisor) | Mod(value, divisor):
                op = "floordiv" if isinstance(atom, Floor) else "floormod"
                return Call(op, (self._value(value), Const(divisor, i64)), i64)
            case Extremum(pick, values):
                return reduce(lambda *pair: Call(pick, pair, i64), map(self._value, values))
            case Choice(condition, then, otherwise):
                return Select(self._test(condition), self._value(then), self._value(otherwise))

    def _test(self, condition: Condition) -> Expr:
        if not self._is_data(condition):
            return Holds(condition)
        if isinstance(condition, Constraint):
            sides = tuple(map(self._value, _sides(condition.value)))
            return Call("ge" if condition.op == ">=" else "eq", sides, bool_)
        tests = map(self._test, sorted(condition.parts, key=self._is_data))
        return reduce(logical_and if condition.op == "and" else logical_or, tests)


def _stop(part: Condition, iterator: str, sign: int) -> Affine | None:
    """What `part` says that `sign * iterator` is less than, if it says no more."""
    if not isinstance(part, Constraint) or part.op != ">=":
        return None
    weight = part.value.coefficient(iterator)
    rest = part.value - var(iterator) * weight
    return rest // abs(weight) + 1 if weight * sign < 0 and iterator not in rest.names else None


def _sides(difference: Affine) -> tuple[Affine, Affine]:
    """Two functions that differ by so much. Comparing them needs no subtraction that might wrap."""
    subtracted = -Affine(tuple(term for term in difference.terms if term[1] < 0))
    return difference + subtracted, subtracted


def _times(value: Expr, factor: int) -> Expr:
    return value if factor == 1 else Call("mul", (Const(factor, i64), value), i64)
