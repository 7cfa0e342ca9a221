"""Memory that tells which of its pages were stored to, even with the values that they held.

A private mapping of a file follows the file until a page is stored to, and then has its own copy.
That needs no signal and no help from the code, so it sees NumPy, C and BLAS alike, on any thread.
"""

import mmap
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

PAGE = mmap.PAGESIZE


@dataclass(frozen=True)
class MemoryLayout:
    """Where an array lies in a block of memory. `offset` and `strides` count bytes."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    def view(self, memory: Any) -> NDArray[Any]:
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)

    @property
    def addresses(self) -> NDArray[np.int64]:
        steps = zip(np.indices(self.shape, sparse=True), self.strides, strict=True)
        return np.asarray(self.offset + sum(at * stride for at, stride in steps))

    @property
    def end(self) -> int:
        return int(self.addresses.max(initial=self.offset)) + self.dtype.itemsize

    def after(self, start: int, cell: int) -> "MemoryLayout":
        """Moved to pages of its own past `start`, with its `cell`-th element first on a page."""
        addresses = self.addresses.ravel() - self.offset
        least = start + 2 * PAGE - int(addresses.min(initial=0))
        chosen = int(addresses[cell]) if addresses.size else 0
        return MemoryLayout(self.dtype, self.shape, self.strides, least + -(least + chosen) % PAGE)


class WatchedArrays:
    """Copies of `values`, placed in one block of memory."""

    def __init__(
        self, placements: Mapping[str, MemoryLayout], values: Mapping[str, NDArray[Any]]
    ) -> None:
        self._placements = placements
        size = max((each.end for each in placements.values()), default=0) + 2 * PAGE
        with tempfile.TemporaryFile() as file:
            file.truncate(size)
            self._file, self.memory = (
                np.frombuffer(mmap.mmap(file.fileno(), size, access=access), np.uint8)
                for access in (mmap.ACCESS_WRITE, mmap.ACCESS_COPY)
            )
        for name, placement in placements.items():
            placement.view(self._file)[...] = values[name]
        self.arrays = {name: each.view(self.memory) for name, each in placements.items()}

    def written(self) -> frozenset[int]:
        """The numbers of the pages that were stored to."""
        before = self.memory[::PAGE].copy()
        self._file[::PAGE] ^= 1
        pages = np.flatnonzero(self.memory[::PAGE] == before)
        self._file[::PAGE] ^= 1
        return frozenset(pages.tolist())

    def changed_between(self) -> bool:
        """Whether a byte has changed that belongs to no array."""
        changed = (self.memory != self._file).view(np.uint8)
        for placement in self._placements.values():
            placement.view(changed)[...] = 0
        return bool(changed.any())


def extra_store(
    placements: Mapping[str, MemoryLayout], allowed: frozenset[int], written: frozenset[int]
) -> str | None:
    """Names the cells on a page that was `written`, and is not among those `allowed`."""
    if not (pages := written - allowed):
        return None
    for name, placement in placements.items():
        if cells := np.argwhere(placement.addresses // PAGE == min(pages)).tolist():
            first, last = (f"{name}{cell or ''}" for cell in (cells[0], cells[-1]))
            where = first if first == last else f"a cell from {first} to {last}"
            return f"it stores to {where}, which the source leaves alone"
    return "it stores outside its arguments"
