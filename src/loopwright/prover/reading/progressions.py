"""How the variables that a loop carries move: each by a fixed step, or back and forth."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import product

from loopwright.ir.affine import (
    TRUE,
    Affine,
    Condition,
    affine,
    all_of,
    var,
)
from loopwright.ir.types import bool_
from loopwright.poly.arithmetic import simplify_function
from loopwright.prover.reading.arithmetic import overflow_is_undefined
from loopwright.prover.reading.integers import ZERO, Strided
from loopwright.prover.reading.library import LibraryReader
from loopwright.prover.reading.values import (
    Cursor,
    Fork,
    Holder,
    Unknown,
    Value,
    Whole,
    cursors,
)

# A variable's value at the start of the iteration with a number.
Progression = Callable[[Affine], Value]


class NoProgression(Exception):
    def __init__(self, holder: Holder) -> None:
        self.holder = holder


class ProgressionReader(LibraryReader):
    def progression(
        self, holder: Holder, first: Value, second: Value | Unknown, alternates: bool
    ) -> Progression:
        if alternates:
            if isinstance(self.either(var("?") >= 0, first, second), Unknown):
                raise NoProgression(holder)
            return lambda count: self.either((count % 2).equals(0), first, second)  # type: ignore[return-value]
        match first, second:
            case Whole(), Whole() if holder.type != bool_:
                is_exact = overflow_is_undefined(first.dtype)
                start = self.exact(first) if is_exact else first.value
                if start is not None:
                    moves = self._moving(holder, start, second.value)
                    return lambda count: Whole(moves(count), first.dtype, is_exact)
            case Cursor(), Cursor() if (
                replace(second, indices=first.indices, is_direct=first.is_direct) == first
            ):
                parts = [
                    self._moving(holder, *pair)
                    for pair in zip(first.indices, second.indices, strict=True)
                ]
                return lambda count: replace(
                    first, indices=tuple(each(count) for each in parts), is_direct=False
                )
        raise NoProgression(holder)

    def _moving(
        self, holder: Holder, first: Strided, second: Strided
    ) -> Callable[[Affine], Strided]:
        step = self._simplified(second - first)
        if not all(map(self.is_size, step.names)):
            raise NoProgression(holder)
        return lambda count: first + self.product(Strided(count), step)

    def _simplified(self, value: Strided) -> Strided:
        if value.linear.is_linear:
            return value
        return Strided(
            simplify_function(value.linear, self.routine.facts & self.where), value.products
        )

    def follows(self, found: Value | Unknown, start: Value, this: Value, following: Value) -> bool:
        """Whether an iteration has turned `start` into what `this` turns into `following`."""
        if isinstance(found, Whole):
            assert (
                isinstance(start, Whole)
                and isinstance(this, Whole)
                and isinstance(following, Whole)
            )
            value = self.exact(found) if following.is_exact else found.value
            return value is not None and self._is_zero(
                value - start.value - (following.value - this.value), TRUE
            )
        if not isinstance(found, Cursor | Fork) or not isinstance(following, Cursor | Fork):
            return found is None and following is None
        for (one_when, one), (other_when, other) in product(cursors(found), cursors(following)):
            when = one_when & other_when
            if (one.buffer, one.target, one.lookups) == (other.buffer, other.target, other.lookups):
                gaps = (a - b for a, b in zip(one.indices, other.indices, strict=True))
                if one.is_direct >= other.is_direct and all(self._is_zero(e, when) for e in gaps):
                    continue
            if not self.holds(~when):
                return False
        return True

    def _is_zero(self, value: Strided, when: Condition) -> bool:
        parts = (value.linear, *(by for _, by in value.products))
        return value == ZERO or self.holds(~when | all_of(each.equals(0) for each in parts))


def numbering(
    ways: dict[Holder, Progression], at: Affine
) -> tuple[Affine, int, tuple[Holder, Affine] | None]:
    """The iterator's first value and its step, and a variable that is the iterator or minus that.

    It counts from zero where the variable would have gaps, unless its start is not linear.
    """
    for holder, way in ways.items():
        first, second = way(affine(0)), way(affine(1))
        is_whole = isinstance(first, Whole) and isinstance(second, Whole)
        if is_whole and isinstance(first, Whole) and isinstance(second, Whole):
            step = (second.value - first.value).constant
            is_plain = not first.value.products and way(at) == replace(
                first, value=first.value + Strided(at * (step or 0))
            )
            if step and is_plain and (abs(step) == 1 or not first.value.linear.is_linear):
                sign = 1 if step > 0 else -1
                return first.value.linear * sign, abs(step), (holder, at * sign)
            if step:
                break
    return affine(0), 1, None


def substituted(value: Value | Unknown, name: str, by: Affine) -> Value | Unknown:
    values = {name: by}
    match value:
        case Whole():
            return replace(value, value=value.value.substitute(values))
        case Fork(condition, then, otherwise):
            arms = (substituted(each, name, by) for each in (then, otherwise))
            return Fork(condition.substitute(values), *arms)  # type: ignore[arg-type]
        case Cursor():
            return replace(value, indices=tuple(each.substitute(values) for each in value.indices))
    return value
