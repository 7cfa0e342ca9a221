"""Whether a compiled kernel stores to cells of its arguments that the source leaves alone."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopwright.fuzz.pages import PAGE, MemoryLayout, WatchedArrays, extra_store
from loopwright.testing.inputs import Inputs


class Stores:
    """The cells that `source` stores to when it is called with `inputs`."""

    def __init__(self, source: Callable[..., Any], inputs: Inputs) -> None:
        self._inputs = inputs
        self._arrays = {name: inputs.arguments[name] for name in inputs.buffers}
        spread = self._placed(dict.fromkeys(self._arrays, 0), PAGE)
        pages = list(self._written_pages(source, spread, {}))
        self._cells = {name: np.isin(at.addresses // PAGE, pages) for name, at in spread.items()}

    def exceeded_by(self, function: Callable[..., Any], leads: Mapping[str, int]) -> str | None:
        """Sees a store before an array's first written cell, or after its last.

        A page for each cell would show more, but of other code than that for contiguous arrays.
        """
        for cuts in self._cuts():
            placements = self._placed(cuts)
            allowed = frozenset(
                page
                for name, placement in placements.items()
                for page in (placement.addresses[self._cells[name]] // PAGE).tolist()
            )
            written = self._written_pages(function, placements, leads)
            if flaw := extra_store(placements, allowed, written):
                return flaw
        return None

    def _cuts(self) -> Iterator[dict[str, int]]:
        written = {name: np.flatnonzero(cells).tolist() for name, cells in self._cells.items()}
        yield {name: min(cells, default=0) for name, cells in written.items()}
        yield {name: max(cells, default=-1) + 1 for name, cells in written.items()}

    def _placed(self, cuts: Mapping[str, int], step: int | None = None) -> dict[str, MemoryLayout]:
        """In C's order, `step` bytes apart, and with a new page at each array's cut."""
        placed, end = {}, 0
        for name, array in self._arrays.items():
            strides = _strides(array, step or array.itemsize)
            placement = MemoryLayout(array.dtype, array.shape, strides)
            placed[name] = placement.after(end, cuts[name] % max(array.size, 1))
            end = placed[name].end
        return placed

    def _written_pages(
        self,
        function: Callable[..., Any],
        placements: Mapping[str, MemoryLayout],
        leads: Mapping[str, int],
    ) -> frozenset[int]:
        watched = WatchedArrays(placements, self._arrays)
        arguments = self._inputs.arguments | watched.arrays
        replace(self._inputs, arguments=arguments).call(function, leads)
        return watched.written()


def _strides(array: NDArray[Any], step: int) -> tuple[int, ...]:
    return tuple(step * math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim))
