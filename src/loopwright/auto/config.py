"""The sizes that the built-in rules use. They follow from the target, and the tuner varies them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

from loopwright.ir.target import Target
from loopwright.ir.types import DType

_FEW_CORES = 4


@dataclass(frozen=True)
class Config:
    """Each field is a percentage of what the target suggests."""

    # Rows of a cache tile, a contraction's columns, and the length of its sums.
    rows: int = 100
    columns: int = 100
    depth: int = 100
    # The side of a tile whose operands are the results of other tiles.
    block: int = 100
    # Time steps of a stencil's tile, and the memory that it sweeps in each.
    steps: int = 100
    sweep: int = 100
    # The length of the rows that a strip of columns runs along.
    strip: int = 100

    def __post_init__(self) -> None:
        for each in fields(self):
            if type(value := getattr(self, each.name)) is not int or not 1 <= value <= 10_000:
                raise ValueError(f"`{each.name}` is a percentage from 1 to 10000, not {value!r}")

    def neighbours(self, names: set[str]) -> Iterator[Config]:
        """The configurations that differ in one of the named fields, the nearest first."""
        for percent in (200, 50, 400, 25):
            for name in sorted(names):
                yield replace(self, **{name: percent})


def makes_versions() -> bool:
    """Without them, even the smallest call runs the full schedule, as a test of it may want."""
    return os.environ.get("LOOPWRIGHT_VERSIONS") != "off"


def lanes(target: Target, dtype: DType) -> int:
    return max(target.vector_bits // max(dtype.bits, 8), 1)


def crowding(target: Target) -> int:
    """How many times more pieces of work it needs than a machine with a few cores does."""
    return max(target.cores // _FEW_CORES, 1)


def multiple(wanted: float, unit: int) -> int:
    """The positive multiple of `unit` that is nearest to `wanted`."""
    return max(round(wanted / unit), 1) * unit
