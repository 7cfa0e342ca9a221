"""What can be known, before an innermost loop starts, of the integers that it will compute.

Each answer comes with a condition that stays the same throughout the loop, and so is tested once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from loopwright.ir.affine import (
    FALSE,
    TRUE,
    Affine,
    Condition,
    Constraint,
    Junction,
    affine,
    all_of,
    conjuncts,
    var,
)
from loopwright.ir.code import Code, For, Let, arrays_written, expressions, items
from loopwright.ir.expr import (
    Access,
    Call,
    Cast,
    Const,
    Expr,
    Holds,
    Index,
    Select,
    cast,
    names_in,
    rewrite,
    walk,
)
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.program import Extent
from loopwright.ir.types import DType, bool_, i64
from loopwright.lower.bands import arrays_declared, integers_defined
from loopwright.lower.job import Lowering

# Within these, no sum of terms comes near to overflow.
_LARGEST_VALUE = 2**44
_LARGEST_WEIGHT = 2**14
# Few tables are as long as the range of a wider type.
_WIDEST_SUBSCRIPT = 16
# `left op right` as `(left - right) * sign - gap >= 0`.
_COMPARISONS = {"ge": (1, 0), "gt": (1, 1), "le": (-1, 0), "lt": (-1, 1)}


class Exact(NamedTuple):
    """The value of an expression, `provided` that a condition holds before the loop."""

    value: Affine
    provided: Condition


class Bound(NamedTuple):
    """Of an expression that depends on the loop's data: from above if `side` is 1."""

    expr: Expr
    side: int
    limit: Exact


# What holds where some part of the loop's body runs: bounds, and values that are not negative.
Facts = Sequence[Exact | Bound]


class LoopRanges:
    def __init__(self, loop: For, job: Lowering) -> None:
        self._loop, self._job = loop, job
        self._inner = integers_defined(loop.body)
        self._defined = {e.name: e.value for e in items(loop.body) if isinstance(e, Let)}
        self._changing = arrays_written(loop.body) | arrays_declared((loop,))
        self._extents = {size.name for size in job.program.sizes if isinstance(size.value, Extent)}
        self._invariants: dict[Expr, Let] = {}

    def definitions(self, test: Condition, body: Code) -> list[Let]:
        """The invariant data that these mention, to be named in front of them."""
        used = test.names.union(*(names_in(e) for item in items(body) for e in expressions(item)))
        return [let for let in self._invariants.values() if let.name in used]

    def throughout(self, claim: Condition, facts: Facts = ()) -> Condition:
        """A condition under which `claim` holds in each iteration that meets the `facts`."""
        if isinstance(claim, Junction):
            parts = (self.throughout(each, facts) for each in claim.parts)
            if claim.op == "and":
                return all_of(parts)
            return next((each for each in parts if each != FALSE), FALSE)
        if claim.op != ">=" or not claim.value.is_linear or any(n[0] == "?" for n in claim.names):
            return FALSE
        found: Exact | None = Exact(claim.value, TRUE)
        if claim.names & self._inner:
            found = self._affine(claim.value)
        if found is None:
            return FALSE
        # A linear claim holds throughout if it does at both ends.
        loop, slope = self._loop, found.value.coefficient(self._loop.iterator)
        end = loop.start if slope * loop.step > 0 else loop.last
        enough = self._not_negative(found.value.substitute({loop.iterator: end}))
        for fact in (each for each in facts if isinstance(each, Exact)):
            if slope and fact.value.coefficient(loop.iterator) == slope:
                follows = self._not_negative(found.value - fact.value)
                enough = fact.provided if follows == TRUE else enough | (fact.provided & follows)
        return found.provided & enough

    def _not_negative(self, value: Affine) -> Condition:
        """As a test that overflow cannot make pass. Only extents are known to be moderate."""
        free = sorted(value.names - self._extents)
        if not free or (len(free) == 1 and value.is_linear and abs(value.coefficient(*free)) == 1):
            return value >= 0
        if _weight(value) > _LARGEST_WEIGHT:
            return FALSE
        return all_of(_is_moderate(var(name)) for name in free) & (value >= 0)

    def facts(self, test: Expr, outcome: bool) -> Iterator[Exact | Bound]:
        """What follows where `test` has that outcome."""
        match test:
            case Call("not", (inner,)) if inner.dtype == bool_:
                yield from self.facts(inner, not outcome)
            case Select(left, right, Const(False)) if outcome:
                yield from (*self.facts(left, True), *self.facts(right, True))
            case Select(left, Const(True), right) if not outcome:
                yield from (*self.facts(left, False), *self.facts(right, False))
            case Holds(condition):
                parts = conjuncts(condition if outcome else ~condition)
                values = (e.value for e in parts if isinstance(e, Constraint) and e.op == ">=")
                yield from filter(None, map(self._affine, values))
            case Call(op, (left, right)) if op in _COMPARISONS:
                sign, gap = _COMPARISONS[op]
                sign, gap = (sign, gap) if outcome else (-sign, 1 - gap)
                first, second = self.exact(left), self.exact(right)
                if first and second:
                    value = (first.value - second.value) * sign - gap
                    yield Exact(value, first.provided & second.provided)
                elif known := first or second:
                    expr, side = (right, sign) if first else (left, -sign)
                    yield Bound(expr, side, Exact(known.value - gap * side, known.provided))

    def exact(self, expr: Expr, facts: Facts = ()) -> Exact | None:
        """An integer as a linear function of the iterator, sizes and invariant data."""
        if not expr.dtype.is_integer:
            return None
        if isinstance(expr, Const):
            return _moderate(Exact(affine(int(expr.dtype(expr.value))), TRUE))
        if isinstance(expr, Index) and (found := self._affine(expr.value)):
            return found
        # What is known of `w - weight[i]` is of use only if `weight[i]` has one name everywhere.
        if isinstance(expr, Cast) and _widens(expr):
            return self.exact(expr.value, facts)
        if self._is_invariant(expr):
            return self._named(expr)
        match expr:
            case Cast(value):
                found = self.exact(value, facts)
            case Call("lw.from_end", (subscript, _)) if found := self.exact(subscript, facts):
                is_plain = self.throughout(found.value >= 0, facts)
                found = Exact(found.value, found.provided & is_plain)
            case Call("add" | "sub" | "neg" | "mul" as op, args):
                parts = [part for each in args if (part := self.exact(each, facts))]
                found = _combined(op, parts) if len(parts) == len(args) else None
            case _:
                return None
        if found is None:
            return None
        fits = self.throughout(_fits(found.value, expr.dtype), facts)
        return _moderate(Exact(found.value, found.provided & fits))

    def limit(self, expr: Expr, side: int, facts: Facts = ()) -> Exact | None:
        """A bound that an integer's type, operation or guard sets: from above if `side` is 1."""
        if found := self.exact(expr):
            return found
        for fact in facts:
            if isinstance(fact, Bound) and (fact.expr, fact.side) == (expr, side):
                return _moderate(fact.limit)
        match expr:
            case Cast(value) if _widens(expr):
                return self.limit(value, side, facts)
            case Cast(value, dtype) if value.dtype.is_integer and dtype == i64:
                # An unsigned value that is small keeps its sign.
                return self.limit(value, side) if self.limit(value, 1) else None
            case Call("lw.from_end", (subscript, _)):
                low, found = (self.limit(subscript, each, facts) for each in (-1, side))
                return low and found and self._assuming(found, low, low.value >= 0)
            case Call("floormod", (_, divisor)) if top := self.exact(divisor):
                end = Exact(top.value - 1 if side > 0 else affine(0), TRUE)
                return self._assuming(end, top, top.value > 0)
            case Call("min" | "minimum" | "max" | "maximum" as op, args):
                if found := self._limit_of_extremum(op.startswith("min"), args, side):
                    return found
        if (most := _most(expr)) is not None:
            return _moderate(Exact(affine(most if side > 0 else 0), TRUE))
        return Exact(affine(0), TRUE) if expr.dtype.kind == "uint" and side < 0 else None

    def _limit_of_extremum(self, is_minimum: bool, args: Sequence[Expr], side: int) -> Exact | None:
        clamps_first = sorted(args, key=lambda each: self.exact(each) is None)
        limits = [found for each in clamps_first if (found := self.limit(each, side))]
        if is_minimum == (side > 0):
            return limits[0] if limits else None
        if len(limits) < 2:
            return None
        clamp, other = limits
        is_outer = (other.value - clamp.value) * side >= 0
        return self._assuming(other, clamp, is_outer) or self._assuming(clamp, other, ~is_outer)

    def _assuming(self, found: Exact, other: Exact, claim: Condition) -> Exact | None:
        """`found`, where it rests on a claim about `other`."""
        provided = found.provided & other.provided & self.throughout(claim)
        return _moderate(Exact(found.value, provided))

    def _affine(self, value: Affine) -> Exact | None:
        if not value.is_linear:
            return None
        total, provided = affine(value.constant), TRUE
        for name in sorted(value.names):
            if name in self._inner:
                term = self.exact(self._defined[name]) if name in self._defined else None
            else:
                term = Exact(var(name), self.throughout(_is_moderate(var(name))))
            if term is None:
                return None
            total, provided = total + term.value * value.coefficient(name), provided & term.provided
        return _moderate(Exact(total, provided))

    def _is_invariant(self, expr: Expr) -> bool:
        """Whether it stays the same, and can be computed early at no risk."""

        def is_steady(part: Expr) -> bool:
            if isinstance(part, Access):
                return part.array not in self._changing and self._inside(part) != FALSE
            return not isinstance(part, Call) or INTRINSICS[part.op].signature is None

        checks = (part.check.names for part in walk(expr) if isinstance(part, Access))
        moves = names_in(expr).union(*checks) & {self._loop.iterator, *self._inner}
        return not moves and all(map(is_steady, walk(expr)))

    def _inside(self, cell: Access) -> Condition:
        """The loop may never read the cell, so the precondition does not vouch for it."""
        if not cell.indices:
            return cell.check
        array = self._job.arrays.get(cell.array)
        if cell.lookups or array is None or array.length is not None:
            return FALSE
        return cell.check & all_of(
            FALSE if extent is None else (index >= 0) & (index < extent)
            for index, extent in zip(cell.indices, array.shape, strict=True)
        )

    def _named(self, expr: Expr) -> Exact:
        readable = all_of(self._inside(part) for part in walk(expr) if isinstance(part, Access))
        if expr not in self._invariants:
            bare = rewrite(expr, lambda e: replace(e, check=TRUE) if isinstance(e, Access) else e)
            value = cast(bare, i64)
            if readable != TRUE:
                value = Select(Holds(readable), value, Const(0, i64))
            self._invariants[expr] = Let(self._job.fresh("offset"), value)
        name = var(self._invariants[expr].name)
        is_small = _is_moderate(name) & _fits(name, expr.dtype) if expr.dtype.bits == 64 else TRUE
        return Exact(name, readable & is_small)


def _most(expr: Expr) -> int | None:
    """The greatest value of one that has only a few bits, and no sign."""
    match expr:
        case Call("bitand", (_, Const(mask)) | (Const(mask), _)) if mask >= 0:
            return int(mask)
        case Call("shr", (_, Const(count))) if 0 <= count <= expr.dtype.bits:
            bits = expr.dtype.bits - int(count)
        case _:
            bits = 1 if expr.dtype == bool_ else expr.dtype.bits
    is_narrow = expr.dtype.kind in ("bool", "uint") and bits <= _WIDEST_SUBSCRIPT
    return (1 << bits) - 1 if is_narrow else None


def _combined(op: str, parts: list[Exact]) -> Exact | None:
    first, last = parts[0].value, parts[-1].value
    if op != "mul":
        value = {"add": first + last, "sub": first - last, "neg": -first}[op]
    elif first.is_constant or last.is_constant:
        value = last * first.constant if first.is_constant else first * last.constant
    else:
        return None
    return Exact(value, all_of(each.provided for each in parts))


def _widens(conversion: Cast) -> bool:
    source, target = conversion.value.dtype, conversion.dtype
    return source.kind in ("bool", "int", "uint") and np.can_cast(source.numpy, target.numpy)


def _moderate(found: Exact) -> Exact | None:
    value = found.value
    is_small = _weight(value) <= _LARGEST_WEIGHT and abs(value.constant) <= _LARGEST_VALUE
    return found if is_small and found.provided != FALSE else None


def _weight(value: Affine) -> int:
    return sum(abs(weight) for _, weight in value.terms)


def _is_moderate(value: Affine) -> Condition:
    return (value >= -_LARGEST_VALUE) & (value <= _LARGEST_VALUE)


def _fits(value: Affine, dtype: DType) -> Condition:
    """That a moderate value does not wrap."""
    if dtype.bits == 64:
        return value >= 0 if dtype.kind == "uint" else TRUE
    limits = np.iinfo(dtype.numpy)
    return (value >= int(limits.min)) & (value <= int(limits.max))
