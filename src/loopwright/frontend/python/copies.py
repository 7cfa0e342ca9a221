"""Copies that stand in for shared memory, which is right as long as neither side is written."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from loopwright.frontend.python.findings import Findings
from loopwright.frontend.python.values import Tensor, arms
from loopwright.ir.affine import TRUE, Condition
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.expr import Expr
from loopwright.ir.returned import Rearrangement

RESHAPED = "a reshaped array that is still in use may or may not share this memory"


@dataclass(frozen=True)
class _Ban:
    since: int
    reason: str
    # A finding with which the next pass may need no such copy.
    remedy: tuple[Hashable, ...] = ()


@dataclass(frozen=True)
class ReshapedCopy:
    """A copy, made by the `moment`, where NumPy's `function` may give a view of `original`."""

    function: Rearrangement
    original: Tensor
    moment: int


class CopyTracker:
    def __init__(self) -> None:
        self.stand_ins: dict[str, ReshapedCopy] = {}
        # For an array that loops replace, the view that it still is if none of them runs.
        self.unreplaced: dict[Expr, tuple[Tensor, Condition]] = {}
        self._stores: dict[str, tuple[int, Place]] = {}
        self._bans: dict[str, _Ban] = {}
        self._moves: list[tuple[str, str]] = []
        # For each array that holds a rearranged copy, the arrays that NumPy might show instead.
        self._originals: dict[str, set[str]] = {}

    def stored(self, array: str, moment: int, place: Place) -> None:
        """Record a store that the user wrote."""
        self._stores[array] = moment, place

    def freeze(self, arrays: Iterable[str], since: int, reason: str, *remedy: Hashable) -> None:
        for array in arrays:
            if array not in self._bans or since < self._bans[array].since:
                self._bans[array] = _Ban(since, reason, remedy)

    def stand_in(self, copy: str, made: ReshapedCopy, subject: str) -> None:
        originals = {access.array for access in arms(made.original.element)}
        self.stand_ins[copy], self._originals[copy] = made, originals | self.originals(originals)
        self.freeze((copy,), made.moment, f"{subject} may or may not be a view")

    def housed(self, home: Tensor, first: Tensor, idle: Condition) -> None:
        """Record that a loop keeps in `home` what was `first`, and leaves it alone if `idle`."""
        original, before = self.unreplaced.get(first.element, (first, TRUE))
        if original.view and original != home:
            self.unreplaced[home.element] = original, before & idle

    def originals(self, arrays: Iterable[str]) -> set[str]:
        """The arrays of which NumPy might show a view where this has `arrays`."""
        return {original for array in arrays for original in self._originals.get(array, ())}

    def keep(self, arrays: Iterable[str], moment: int) -> None:
        """Record that `arrays` stay in use beyond the expression that made them."""
        self.freeze(self.originals(arrays), moment, RESHAPED)

    def moved(self, source: str, target: str) -> None:
        """Record that `target` takes over from `source`, and so from what that stands in for."""
        self._moves.append((source, target))
        self._originals[target] = self.originals((source, target))

    def moved_to(self, arrays: set[str]) -> set[str]:
        """The other arrays that these take over from, at one or more removes."""
        found = set(arrays)
        for _ in self._moves:
            found.update(source for source, target in self._moves if target in found)
        return found - arrays

    def check(self, findings: Findings) -> None:
        for _ in self._moves:
            for source, target in self._moves:
                if ban := self._bans.get(source):
                    self.freeze((target,), ban.since, ban.reason, *ban.remedy)
        for array, (moment, place) in self._stores.items():
            if (ban := self._bans.get(array)) and moment > ban.since:
                if ban.remedy:
                    findings.note(*ban.remedy)
                raise SourceError(f"this store is not supported, because {ban.reason}", place)
