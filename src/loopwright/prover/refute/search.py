"""Calls that may show a difference: where the proof failed, and at the code's own constants."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from loopwright.ir.types import bool_
from loopwright.poly.spaces import Points, at_least, at_sizes, nearest, with_sizes
from loopwright.prover.refute.rig import Rig, Sighting, TestCall
from loopwright.prover.sides import Side

_EXACT_STYLES, _ROUNDED_STYLES = range(7), range(2)
_SMALL = (1, 2, 3, 0, 5, 8, 13, 37)
_MOST_CONSTANTS = 10
_MOST_SLOW_CALLS = 4
_LARGEST_CALL = 2**40


class DifferentialTest:
    """`valid` has the sizes at which the original is defined, as far as that is known."""

    def __init__(
        self, rig: Rig, old: Side, new: Side, valid: Points, is_exact: bool, may_hang: bool
    ) -> None:
        self.rig, self._valid, self._may_hang = rig, valid, may_hang
        self._styles = _EXACT_STYLES if is_exact else _ROUNDED_STYLES
        self._threads = (1, 3) if new.routine.concurrency or new.reading.obstacle else (1,)
        self._flags = {
            name
            for name, dtype in (old.routine.sizes | new.routine.sizes).items()
            if dtype == bool_
        }
        self._slow: list[Mapping[str, int]] = []
        self._tried: set[object] = set()
        # The calls in which the two agreed.
        self.agreed: list[Mapping[str, int]] = []

    def near(self, points: Points) -> tuple[TestCall, Sighting] | None:
        """A doubt may not show at its smallest sizes, where a loop may be empty."""
        names = self.rig.sizes
        points = with_sizes(points.intersect_params(self._valid), names)
        starts = []
        for least in (0, 1, 2, 4):
            larger = at_least(points, len(names), least)
            if (point := nearest(larger, len(names))) is not None:
                starts.append(dict(zip(names, point, strict=False)))
        grown = ({name: 2 * value + 3 for name, value in each.items()} for each in starts[:2])
        return self._first(chain(starts, grown), self._styles, 250 if self._may_hang else 2000)

    def around(self, constants: Sequence[int]) -> tuple[TestCall, Sighting] | None:
        names = self.rig.sizes
        # In a thin call, one NaN does not hide what the other special values do.
        thin = [dict.fromkeys(names, 24) | {name: size} for name in names for size in (1, 2)]
        even = [dict.fromkeys(names, size) for size in (1, 3, 9, 60)]
        return self._first(self._spread(constants), self._styles[:2]) or self._first(
            even + thin, self._styles
        )

    def _spread(self, constants: Sequence[int]) -> Iterator[dict[str, int]]:
        names, dice = self.rig.sizes, random.Random(0)
        yield from (dict.fromkeys(names, each) for each in _SMALL)
        yield from ({name: dice.randrange(1, 20) for name in names} for _ in range(4))
        for constant in sorted(constants[:_MOST_CONSTANTS]):
            for size in (constant, constant + 1, 2 * constant + 3):
                yield from (dict.fromkeys(names, 3) | {name: size} for name in names)
            yield dict.fromkeys(names, constant + 1)

    def _first(
        self, calls: Iterable[dict[str, int]], styles: range, milliseconds: int = 300
    ) -> tuple[TestCall, Sighting] | None:
        for sizes in calls:
            sizes = {
                name: value % 2 if name in self._flags else value for name, value in sizes.items()
            }
            for style in styles:
                for threads in self._threads if style < 2 else self._threads[-1:]:
                    call = TestCall(sizes, style, style, threads, milliseconds)
                    if (seen := self._run(call)) is not None:
                        return self._smallest(call, seen)
        return None

    def _run(self, call: TestCall) -> Sighting | None:
        sizes = call.sizes
        key = (*sizes.values(), call.style, call.threads)
        is_slow = any(all(sizes[name] >= each[name] for name in sizes) for each in self._slow)
        is_spent = len(self._slow) >= _MOST_SLOW_CALLS and max(sizes.values(), default=0) > max(
            _SMALL
        )
        if (
            key in self._tried
            or is_slow
            or is_spent
            or max(map(abs, sizes.values()), default=0) > _LARGEST_CALL
        ):
            return None
        self._tried.add(key)
        if at_sizes(self._valid, self.rig.all_sizes(sizes)).is_empty():
            return None
        seen = self.rig.run(call)
        if seen.kind == "slow" or (seen.kind == "hang" and not self._may_hang):
            self._slow.append(sizes)
            return None
        self.agreed += [sizes] * (seen.kind == "same")
        return seen if seen.is_difference else None

    def _smallest(self, call: TestCall, seen: Sighting) -> tuple[TestCall, Sighting]:
        """Each size comes down for as long as a difference shows, by one and then by halves."""
        for name in call.sizes if seen.kind != "hang" else ():
            low, size = -1, call.sizes[name] - 1
            while low < size < call.sizes[name]:
                smaller = replace(call, sizes={**call.sizes, name: size})
                if (found := self._run(smaller)) is not None:
                    call, seen = smaller, found
                else:
                    low = size
                size = (low + call.sizes[name]) // 2
        return call, seen
