"""Copies that stand in for shared memory, which is right as long as neither side is written."""

from collections.abc import Iterable
from dataclasses import dataclass

from loopwright.ir.errors import Place, SourceError

RESHAPED = "a reshaped array that is still in use may or may not share this memory"


@dataclass(frozen=True)
class _Ban:
    since: int
    reason: str


class Copies:
    def __init__(self) -> None:
        self._stores: dict[str, tuple[int, Place]] = {}
        self._bans: dict[str, _Ban] = {}
        self._moves: list[tuple[str, str]] = []
        # For each array that holds a rearranged copy, the arrays that NumPy might show instead.
        self._originals: dict[str, set[str]] = {}

    def stored(self, array: str, moment: int, place: Place) -> None:
        """Record a store that the user wrote."""
        self._stores[array] = moment, place

    def freeze(self, arrays: Iterable[str], since: int, reason: str) -> None:
        for array in arrays:
            if array not in self._bans or since < self._bans[array].since:
                self._bans[array] = _Ban(since, reason)

    def stand_in(self, copy: str, originals: set[str], moment: int, subject: str) -> None:
        """Record that NumPy may give a view of `originals` where this has `copy`."""
        self._originals[copy] = originals | self.originals(originals)
        self.freeze((copy,), moment, f"{subject} may or may not be a view")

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

    def check(self) -> None:
        for _ in self._moves:
            for source, target in self._moves:
                if ban := self._bans.get(source):
                    self.freeze((target,), ban.since, ban.reason)
        for array, (moment, place) in self._stores.items():
            if (ban := self._bans.get(array)) and moment > ban.since:
                raise SourceError(f"this store is not supported, because {ban.reason}", place)
