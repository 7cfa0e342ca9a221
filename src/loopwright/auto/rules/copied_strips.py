"""When a strip of a parallel loop should work on a copy of its own cells."""

from collections.abc import Iterable

from loopwright.auto.config import lanes
from loopwright.auto.costs import calls_library, divisions
from loopwright.auto.nest import Nest, stride
from loopwright.auto.planner import Planner
from loopwright.auto.rules.accumulations import varies
from loopwright.auto.rules.strips import Strip
from loopwright.ir.expr import Access
from loopwright.ir.tree import Address
from loopwright.verify.speculation import is_static

# In vectors. A strip of long columns should stay in L2, and one of a tile's in L1.
_NARROW, _WIDEST = 4, 12


def copied_strip(planner: Planner, nest: Nest, wanting: Iterable[Address]) -> Strip | None:
    """For the innermost loops at those addresses, if a copy pays for itself."""
    if calls_library(nest) or not all(is_static(work.statement) for work in nest.works):
        return None
    paths = [nest.down_to(each) for each in wanting]
    dtype = max((access.dtype for access in nest.accesses), key=lambda each: each.bits)
    vector = lanes(planner.target, dtype)
    if arrays := {each.array for path in paths for each in _revisited(path)}:
        widths = range(vector, _WIDEST * vector + 1, vector)
        even = (each for each in widths if nest.trips is not None and nest.trips % each == 0)
        return Strip("registers", max(even, default=_NARROW * vector), tuple(sorted(arrays)))
    if any(_waits_for_divisions(path[-1], nest) for path in paths):
        # Stores that are scattered over the lanes' rows may all fall into one set of the cache.
        written = _across(nest, nest) & nest.written
        return Strip("registers", _NARROW * vector, tuple(sorted(written)))
    return None


def _revisited(path: list[Nest]) -> list[Access]:
    """Its own cells that a long loop inside the strip sweeps again and again, though they lie far
    apart. Across the lanes, that takes the bounds of a tile, or else no cache would hold them."""
    nest, *between, inner = path
    is_tile = all(each.trips is not None for each in path)
    return [
        access
        for access in inner.accesses
        if access.array in nest.written and varies(access, nest) and varies(access, inner)
        if (is_tile if stride(access, nest) == "far" else stride(access, inner) == "far")
        if any(not (loop.is_short or varies(access, loop)) for loop in between)
    ]


def _waits_for_divisions(inner: Nest, nest: Nest) -> bool:
    """Whether lanes save more on a recurrence's divisions than gathering its operands costs."""
    if inner.is_concurrent or not (count := divisions(inner)):
        return False
    return count > sum(not nest.owns(array) for array in _across(inner, nest))


def _across(inner: Nest, nest: Nest) -> set[str]:
    """The arrays in `inner` of which each iteration of `nest` has another row."""
    return {each.array for each in inner.accesses if stride(each, nest) == "far"}
