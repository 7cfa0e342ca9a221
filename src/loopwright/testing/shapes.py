"""Large sizes that reach the code which small ones never run, for a bounded amount of work."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, islice

from loopwright.testing.sizes import Sizer, Sizing

# Making, copying and comparing a cell takes about as long as this many statement instances.
_CELL = 10
# The sizes that are not being stretched: room for whole register tiles if that can be afforded.
_WIDTHS = (37, 11, 3)
_MOST_PAIRS = 6


@dataclass(frozen=True)
class Effort:
    """`length` is that of a thin shape, and `bulk` what one shape may cost, in instances.

    Sizes around thresholds may cost up to `crossing` each. There are at most `crossings` of them.
    """

    length: int
    bulk: int
    crossing: int
    crossings: int


# We know every threshold of a schedule. In someone else's C, one may be computed.
FOR_A_SCHEDULE = Effort(length=4_099, bulk=3_000_000, crossing=40_000_000, crossings=16)
FOR_ANY_C = Effort(length=70_001, bulk=60_000_000, crossing=300_000_000, crossings=72)


def cost(sizing: Sizing) -> int:
    return sizing.work + _CELL * sizing.cells


class Shapes:
    """Sizings in which some of the sizes in `names` are large. The `fixed` ones never change."""

    def __init__(
        self, sizer: Sizer, names: Sequence[str], fixed: Mapping[str, int], effort: Effort
    ) -> None:
        self._sizer, self._fixed, self._effort = sizer, fixed, effort
        self._names = tuple(name for name in names if name not in fixed)

    def all(self, thresholds: Sequence[int]) -> Iterator[Sizing]:
        """Earlier `thresholds` have the first claim on the effort."""
        seen: list[dict[str, int]] = []
        for sizing in (*self._crossings(thresholds), *self._bulky(), *self._thin()):
            if sizing.knobs not in seen:
                seen.append(sizing.knobs)
                yield sizing

    def _bulky(self) -> Iterator[Sizing]:
        """All sizes as large as can be: odd ones, and a power of two, for the fast paths."""
        length = self._effort.length
        odd = (size | 1 for size in _falling(4 * length, 0.8))
        yield from self._first(self._names, odd, _WIDTHS[:1])
        yield from self._first(self._names, _falling(1 << length.bit_length(), 0.5), _WIDTHS[:1])

    def _thin(self) -> Iterator[Sizing]:
        for name in self._names if len(self._names) > 1 else ():
            for widths in (_WIDTHS[1:], (1,)):
                yield from self._first((name,), _falling(self._effort.length, 0.5), widths)

    def _crossings(self, thresholds: Sequence[int]) -> Iterator[Sizing]:
        """Just past each threshold, then right on it, and then well into a third tile."""
        wanted = [(each + 1, 2) for each in thresholds] + [(each, 0) for each in thresholds]
        wanted += [(2 * each + each // 3, 2) for each in thresholds]
        left, found = 3 * self._effort.crossing, list[Sizing]()
        for size, spread in wanted:
            for sizing in self._reaching(size, spread, min(left, self._effort.crossing)):
                if cost(sizing) <= left and sizing not in found:
                    left -= cost(sizing)
                    found.append(sizing)
            if len(found) >= self._effort.crossings:
                break
        return iter(found)

    def _reaching(self, size: int, spread: int, limit: int) -> Iterator[Sizing]:
        """Each size is this large in one: all at once if that fits, or else in pairs, or alone."""
        waiting = set(self._names)
        pairs = islice(combinations(self._names, 2), _MOST_PAIRS)
        for groups in ([self._names], pairs, combinations(self._names, 1)):
            for group in [each for each in groups if waiting.intersection(each)]:
                if found := self._shape(group, size, spread, _WIDTHS, limit):
                    waiting -= set(group)
                    yield found

    def _first(
        self, group: Sequence[str], sizes: Iterable[int], widths: Sequence[int]
    ) -> Iterator[Sizing]:
        found = (self._shape(group, size, 0, widths, self._effort.bulk) for size in sizes)
        return islice(filter(None, found), bool(group))

    def _shape(
        self, group: Sequence[str], size: int, spread: int, widths: Sequence[int], limit: int
    ) -> Sizing | None:
        """Sizes of the group differ by `spread`, so that one is not mistaken for another."""
        best = None
        for width in widths:
            wanted = {name: width + n % 3 * (width > 1) for n, name in enumerate(self._sizer.knobs)}
            wanted |= {name: size + spread * n for n, name in enumerate(group)}
            found = self._sizer.near(wanted, self._fixed)
            fits = found and found.work and found.within(limit) and cost(found) <= limit
            if found and fits and (best is None or found.busy > best.busy):
                best = found
            if best and best.busy == self._sizer.statements:
                break
        return best


def _falling(size: int, ratio: float) -> Iterator[int]:
    while size > _WIDTHS[1]:
        yield size
        size = int(size * ratio)
