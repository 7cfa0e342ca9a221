"""Why the iterations of a `prange` touch cells of their own, where no affine subscript shows it.

    out[i * m + j]                                      0 <= j < m
    out[i // m, i % m]                                  m > 0
    for k in range(i * m, min((i + 1) * m, n)): out[k]  m >= 0
    for k in range(first[i], first[i + 1]): out[k]      `first` never falls
    out[order[i]]                                       no index occurs twice in `order`

Each call tests the sizes with its precondition, and a table as it looks at what the function
captures. The accesses carry the claim as a further lookup, `owner(i, loop)`, which
`poly/sharing.py` relies on.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from loopwright.frontend.python.assumptions import Reach
from loopwright.frontend.python.builder import Builder
from loopwright.ir.affine import TRUE, Affine, Condition, affine, all_of, var
from loopwright.ir.code import (
    Assign,
    Block,
    Code,
    For,
    Item,
    Let,
    bodies,
    expressions,
    items,
    rewritten,
    subexpressions,
)
from loopwright.ir.errors import Unfit
from loopwright.ir.expr import (
    Access,
    Call,
    Cast,
    Const,
    Expr,
    Holds,
    Index,
    Select,
    lookup_name,
    names_in,
    rewrite,
    substitute,
    walk,
)
from loopwright.ir.intrinsics.numba import OWNER
from loopwright.ir.types import i64, u64
from loopwright.normalise.polynomial import Polynomial, polynomial, quotient

TableTest = Callable[[Any], bool]
# Up to this many cells for each index, marking them is cheaper than sorting.
_MOST_SPARSE = 64
# A product of two numbers below this does not wrap.
_MODEST = 2**31


def never_falls(offsets: Any) -> bool:
    return not len(offsets) or bool(offsets[0] >= 0 and (offsets[1:] >= offsets[:-1]).all())


def never_repeats(indices: Any) -> bool:
    if not len(indices) or indices.min() < 0:
        return not len(indices)
    if not len(indices) <= (cells := int(indices.max()) + 1) <= _MOST_SPARSE * len(indices):
        return cells >= len(indices) and len(np.unique(indices)) == len(indices)
    seen = np.zeros(cells, bool)
    seen[indices] = True
    return bool(np.count_nonzero(seen) == len(indices))


class _Reason(NamedTuple):
    """Accesses with the same `pattern` are apart, if the sizes and the table are as it needs."""

    pattern: Hashable
    sizes: Condition = TRUE
    table: tuple[TableTest, str] | None = None


def with_owners(b: Builder, loop: For, passes: Callable[[TableTest, str], bool]) -> For:
    """`passes` makes a test of an array in this call, and has all later calls make it too."""
    scope = b.scope.within(loop.iterations, loop.iterator)
    known, uses = _Iteration(b, loop), defaultdict[str, list[tuple[Access, Reach]]](list)
    for access, where in _accesses(loop.body, scope):
        uses[access.array].append((access, where))
    owned = set()
    for array in _contested(loop):
        along = list(zip(*(access.indices for access, _ in uses[array]), strict=True))
        if any(len({*each}) == 1 and known.moves(each[0]) for each in along):
            continue
        for axis in range(len(along)):
            reason, *others = {known.reason(*use, axis) for use in uses[array]}
            is_given = reason and not others and (reason.table is None or passes(*reason.table))
            if reason and is_given and _are_fit(b, reason.sizes, scope):
                owned.add(array)
                break
    claim = Call(OWNER, (Index(var(loop.iterator)), Const(b.new_group(), i64)), i64)

    def claimed(part: Expr) -> Expr:
        if isinstance(part, Access) and part.array in owned:
            return replace(part, lookups=(*part.lookups, claim))
        return part

    return replace(loop, body=rewritten(loop.body, claimed, {})) if owned else loop


def _are_fit(b: Builder, sizes: Condition, scope: Reach) -> bool:
    """`lw.jit` translates again for the other sizes, and a kernel leaves those to CPython."""
    if b.assumptions.example is not None:
        return b.assumptions.assume(sizes, scope, simply=False)
    b.require(sizes, Unfit, "the sizes do not keep {} apart", scope)
    return True


def _contested(loop: For) -> list[str]:
    """The arrays that it stores to, but for counts, which threads can share anyway."""
    stores = (each for each in items(loop.body) if isinstance(each, Assign) and each.target.indices)
    return sorted(
        {
            each.target.array
            for each in stores
            if each.target.dtype.is_inexact or each.target not in walk(each.value)
        }
    )


def _accesses(code: Code, scope: Reach) -> Iterator[tuple[Access, Reach]]:
    for item in code:
        parts = (part for expr in expressions(item) for part in walk(expr))
        yield from ((part, scope) for part in parts if isinstance(part, Access))
        inside = scope.within(item.iterations, item.iterator) if isinstance(item, For) else scope
        for body in bodies(item):
            yield from _accesses(body, inside)


class _Iteration:
    """What its integers are, in terms of its iterator."""

    def __init__(self, b: Builder, loop: For) -> None:
        self._b, self._loop, self._iterator = b, loop, loop.iterator
        stores = Counter(each.target.array for each in items(loop.body) if isinstance(each, Assign))
        self._cells: dict[str, Expr] = {}
        read: set[str] = set()
        for item in _straight(loop.body):
            parts = subexpressions((item,))
            match item:
                # It must hold this value wherever it is read.
                case Assign(Access(name, _, ())) if stores[name] == 1 and name not in read:
                    self._cells[name] = self._resolved(item.value)
            read.update(part.array for part in parts if isinstance(part, Access))
        lets = (each for each in items(loop.body) if isinstance(each, Let))
        self._bounds = {each.name: _uncut(self._resolved(each.value)) for each in lets}

    def _resolved(self, expr: Expr) -> Expr:
        plain = rewrite(expr, lambda p: self._cells.get(p.array, p) if isinstance(p, Access) else p)
        match plain:
            case Call("lw.from_end", (inner, _)):  # every reason rules out a negative one
                plain = inner
        known = self._b.sizes.known
        return rewrite(plain, lambda part: known(part) or part) if known(plain) else plain

    def _is_steady(self, value: Affine) -> bool:
        return value.names <= self._b.sizes.declared.keys()

    def moves(self, index: Affine) -> bool:
        """Whether it is another in each iteration, whatever the loops round this one do."""
        weight = index.coefficient(self._iterator)
        return weight != 0 and self._is_steady(index - var(self._iterator) * weight)

    def reason(self, access: Access, scope: Reach, axis: int) -> _Reason | None:
        lookups = {var(lookup_name(k)): self._resolved(e) for k, e in enumerate(access.lookups)}
        subscripts = [lookups.get(index) for index in access.indices]
        if (subscript := subscripts[axis]) is None:
            return self._between_bounds(access.indices[axis], scope)
        if entry := self._entry(subscript):
            return _Reason(entry, table=(never_repeats, entry.array))
        match subscript:
            case Call("floordiv", (Index(whole), Index(width)) as pair) if self.moves(whole):
                rest = Call("floormod", pair, i64)
                is_plain = self._is_steady(width) and self._b.assumptions.holds(whole >= 0, scope)
                if is_plain and rest in subscripts:
                    return _Reason((rest, subscripts.index(rest)), width > 0)
        return self._in_digits(subscript, scope)

    def _entry(self, expr: Expr) -> Access | None:
        """It as the entry of a table that nothing writes."""
        match expr:
            case Cast(inner) if expr.dtype == i64:
                return self._entry(inner)
            case Access(array, dtype, (index,), ()) if dtype.is_integer and self.moves(index):
                is_fixed = dtype != u64 and not self._b.findings.get("written", array)
                return Access(array, dtype, (index,)) if is_fixed else None
        return None

    def _polynomial(self, expr: Expr) -> Polynomial | None:
        return polynomial(expr, names_in(expr) - self._b.sizes.declared.keys(), {})

    def _in_digits(self, subscript: Expr, scope: Reach) -> _Reason | None:
        """A flat subscript, each of whose digits stays below the next one's weight."""
        if (value := self._polynomial(subscript)) is None:
            return None
        terms = sorted({(): affine(0), **dict(value.terms)}.items(), key=lambda term: len(term[0]))
        claims = [terms[-1][1] >= 0]
        for (stride, digit), (above, _) in pairwise(terms):
            if len(width := quotient(above, stride) or ()) != 1:
                return None
            claims.append((digit >= 0) & (digit < width[0]))
        own = next((term for term in terms if self.moves(term[1])), None)
        is_proved = own and self._b.assumptions.holds(all_of(claims), scope)
        return _Reason((tuple(stride for stride, _ in terms), own)) if is_proved else None

    def _between_bounds(self, index: Affine, scope: Reach) -> _Reason | None:
        """It lies from one bound up to what that is in the next iteration."""
        names = sorted((scope.domain.names | index.names) & self._bounds.keys())
        for low, high in ((low, high) for low in names for high in names if low != high):
            (start, length), (stop, its_length) = self._bounds[low], self._bounds[high]
            inside = (index >= var(low)) & (index < var(high))
            reason = self._adjoining(start, stop, scope) if length == its_length else None
            if reason and self._b.assumptions.holds(inside, scope.within(var(low) >= 0)):
                return reason if length is None else self._counted_forwards(reason, stop)
        return None

    def _counted_forwards(self, reason: _Reason, stop: Expr) -> _Reason | None:
        """A slice up to `min(next, n)` would count from the end for a negative `n`."""
        sizes = reason.sizes
        for part in walk(stop):
            if isinstance(part, Call) and part.op in ("min", "minimum"):
                fixed = [
                    e.value for e in part.args if isinstance(e, Index) and self._is_steady(e.value)
                ]
                fixed += [affine(int(e.value)) for e in part.args if isinstance(e, Const)]
                if not fixed:
                    return None
                sizes &= fixed[0] >= 0
        return reason._replace(sizes=sizes)

    def _adjoining(self, start: Expr, stop: Expr, scope: Reach) -> _Reason | None:
        """Why `start` never falls nor is negative, if `stop` is at most its next value."""
        at = var(self._iterator)
        if first := self._entry(start):
            is_next = self._entry(stop) == replace(first, indices=(first.indices[0] + 1,))
            return _Reason(first, table=(never_falls, first.array)) if is_next else None
        match stop:
            case Call("min" | "minimum", ends):
                return next(filter(None, (self._adjoining(start, e, scope) for e in ends)), None)
            case Select(Holds(test), then, otherwise):
                # The last iteration may go on as far as it likes.
                is_followed = scope.within(self._loop.running.substitute({self._iterator: at + 1}))
                for arm, taken in ((then, test), (otherwise, ~test)):
                    if self._loop.step == 1 and self._b.assumptions.holds(taken, is_followed):
                        return self._adjoining(start, arm, scope)
        rising, divisor = self._fraction(start)
        following = self._fraction(substitute(start, {self._iterator: at + 1}))[0]
        ending, its_divisor = self._fraction(stop)
        if not (rising and following and ending and divisor == its_divisor):
            return None
        factors = [factor for stride, _ in rising.terms for factor in stride]
        rises = all(
            self._is_steady(index) or (self.moves(index) and index.coefficient(self._iterator) > 0)
            for _, index in rising.terms
        )
        indices = all_of((index >= 0) & (index < _MODEST) for _, index in rising.terms)
        sizes = all_of((each >= 0) & (each < _MODEST) for each in factors) & (divisor > 0)
        is_next = len(factors) == 1 and _is_zero(following + -ending)
        return _Reason((rising, divisor), indices & sizes) if rises and is_next else None

    def _fraction(self, bound: Expr) -> tuple[Polynomial | None, Affine]:
        match bound:
            case Call("floordiv", (whole, Const(int(divisor)))):
                return self._polynomial(whole), affine(divisor)
            case Call("floordiv", (whole, Index(width))) if self._is_steady(width):
                return self._polynomial(whole), width
        return self._polynomial(bound), affine(1)


def _is_zero(value: Polynomial) -> bool:
    """Also where it is spelled as `(1) * m - m`."""
    rest = affine(0)
    for stride, index in value.terms:
        if len(stride) > 1 or (stride and not index.is_constant):
            return False
        rest += stride[0] * index.constant if stride else index
    return rest == affine(0)


def _straight(code: Code) -> Iterator[Item]:
    """Its items, each of which runs only after all those before it."""
    for number, item in enumerate(code, 1):
        is_last = number == len(code)
        yield from _straight(item.body) if isinstance(item, Block) and is_last else (item,)


def _uncut(bound: Expr) -> tuple[Expr, Expr | None]:
    """Of a slice. To cut ranges off at the end of an array keeps them apart."""
    match bound:
        case Call("min", (Call("max", (Call("lw.from_end", (given, length)), Const(0))), end)) if (
            length == end
        ):
            return given, length
    return bound, None
