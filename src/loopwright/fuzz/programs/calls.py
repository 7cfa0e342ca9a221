"""Random calls of a whole program: its sizes, its data, and where in memory the arrays lie."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from loopwright.fuzz.dialects import DrawnVariable
from loopwright.fuzz.dice import Dice
from loopwright.fuzz.irregular import OFFSETS
from loopwright.fuzz.pages import PAGE, MemoryLayout
from loopwright.fuzz.programs.dialects import arrays_of, is_paged
from loopwright.fuzz.programs.idioms import SPECIAL
from loopwright.fuzz.programs.numpy_calls import SAMPLES
from loopwright.fuzz.programs.pranges import FLAT, ORDER
from loopwright.fuzz.specimen import Specimen
from loopwright.ir.types import c64

# dense: in C's order. rows, cells: a page for each, so that stores to them are told apart.
# strided: axes in any order, with gaps, reversed, or of the other byte order.
# overlapping: two arrays share memory.
Layout = Literal["dense", "rows", "cells", "strided", "overlapping"]
# quiet: from 0 to 1, where few tests hold. rare: the same, but for a few cells.
Data = Literal["signed", "quiet", "rare"]

_INSTANCES = {"python": 2_000, "c": 200_000}
# Without a matrix, a loop can be long enough for several unrolled vectors of bytes.
_LARGEST, _LARGEST_FLAT, _LARGEST_PAGED = 130, 1500, 4
_SAMPLE_COUNT = 2**20
_SPECIAL_REALS = 0.0, -0.0, 1.0, math.inf, -math.inf, math.nan
# The elements in a row of C, where each row is to have a page of its own.
_PITCH = PAGE // 4


@dataclass(frozen=True)
class Invocation:
    """`pitch` is the length of C's rows."""

    layout: Layout
    data: Data
    sizes: tuple[int | np.integer[Any], ...]
    pitch: int
    placements: dict[str, MemoryLayout]
    values: dict[str, NDArray[Any]]

    def __str__(self) -> str:
        arrays = (
            f"  {name}: {each.dtype}{list(each.shape)} at {each.offset}, strides {each.strides}"
            for name, each in self.placements.items()
        )
        n, m = self.sizes
        return "\n".join((f"n={n!r}, m={m!r}, {self.data} data, {self.layout} layout", *arrays))


def random_calls(dice: Dice, specimen: Specimen) -> Iterator[Invocation]:
    """Each layout is used with several kinds of data, since only the layout may cost a compile."""
    arrays = arrays_of(specimen)
    is_flat = all(each.rank < 2 and each.name != FLAT for each in arrays)
    for layout in _layouts(dice, specimen):
        limits = 4, 17, _LARGEST, *[_LARGEST_FLAT] * 3 * is_flat
        most = _LARGEST_PAGED if layout == "cells" else dice.pick(limits)
        most = min(most, _affordable(specimen))
        n, m = (dice.between((most + 1) // 2, most) for _ in "nm")
        # Room for the subscripts of every generated loop.
        width = 2 * max(n, m) + 6
        height = width + 3 * (specimen.language == "python" and dice.chance(25))
        pitch = _PITCH if layout == "rows" else width
        shapes = {each: _shape(each, height, width) for each in arrays}
        strided = {
            each.name: _strided(dice, each, shape, layout, pitch) for each, shape in shapes.items()
        }
        overlap = _random_overlap(dice, strided) if layout == "overlapping" else None
        sizes = (np.int32(n), np.int32(m)) if layout == "strided" and dice.chance(50) else (n, m)
        for data in ("signed", "quiet", "rare"):
            rng = np.random.default_rng(dice.between(0, 2**32))
            values = {
                each.name: _values(rng, each, shape, data, specimen.language == "python")
                for each, shape in shapes.items()
            }
            if OFFSETS in values:
                lowest = -(specimen.language == "python" and data == "rare")
                offsets = rng.integers(lowest, min(n, m) + 1, values[OFFSETS].shape)
                if data == "quiet":
                    # Rows that do not overlap.
                    offsets[: n + 1].sort()
                values[OFFSETS] = offsets
            yield Invocation(layout, data, sizes, pitch, _placed(dice, strided, overlap), values)


def _layouts(dice: Dice, specimen: Specimen) -> list[Layout]:
    if specimen.language == "python":
        # The samples are too many to spread out, and `np.dot` takes only a contiguous `out`.
        if SAMPLES in specimen.source or "out=" in specimen.source:
            return ["dense"]
        if "prange" in specimen.source:
            return ["dense"] * 3
        others: tuple[Layout, ...] = ("cells", "strided", "overlapping")
        return ["dense", *dice.shuffled(others)[:2]]
    if is_paged(specimen):
        return ["cells"] * 2
    # One pitch serves all the inner dimensions in C, so only a matrix can have rows a page long.
    rows: Layout = "dense" if "[w][w]" in specimen.source else "rows"
    # Overlap would bring races into the user's own parallel loops.
    return ["dense", rows, "dense" if "#pragma omp" in specimen.source else "overlapping"]


def _affordable(specimen: Specimen) -> int:
    """The greatest size at which the source, which is slow, ends soon."""
    depth = 0
    around: list[int] = []
    for indent in map(len, re.findall(r"^( *)(?:for|while|do)\b", specimen.source, re.M)):
        around = [*(outer for outer in around if outer < indent), indent]
        depth = max(depth, len(around))
    return int(_INSTANCES[specimen.language] ** (1 / (depth or 1)))


def _shape(array: DrawnVariable, height: int, width: int) -> tuple[int, ...]:
    if array.name == SAMPLES:
        return (_SAMPLE_COUNT,)
    if array.name == FLAT:
        return (height * width,)
    return (height,) * (array.rank - 1) + (width,) * bool(array.rank)


def _strided(
    dice: Dice, array: DrawnVariable, shape: tuple[int, ...], layout: Layout, pitch: int
) -> MemoryLayout:
    step = PAGE if layout == "cells" else array.dtype.bytes
    axes = list(reversed(range(array.rank)))
    strides = [0] * array.rank
    for axis in dice.shuffled(axes) if layout == "strided" else axes:
        factor, extent = 1, pitch if layout == "rows" and axis == axes[0] else shape[axis]
        if layout == "strided":
            factor, extent = dice.pick((1, 1, 2, -1, -3)), extent + dice.pick((0, 0, 2))
        # Backwards, NumPy multiplies complex64 by another formula.
        strides[axis] = step * (abs(factor) if array.dtype == c64 else factor)
        step *= abs(factor) * extent
    dtype, is_swapped = array.dtype.numpy, layout == "strided" and dice.chance(10)
    return MemoryLayout(dtype.newbyteorder() if is_swapped else dtype, shape, tuple(strides))


@dataclass(frozen=True)
class _Overlap:
    """`guest` starts `shift` elements after `host` does."""

    host: str
    guest: str
    shift: int


def _random_overlap(dice: Dice, arrays: dict[str, MemoryLayout]) -> _Overlap | None:
    names = [name for name in arrays if name not in ("index", OFFSETS)]
    pairs = [(a, b) for a in names for b in names if a != b and arrays[a].dtype == arrays[b].dtype]
    return _Overlap(*dice.pick(pairs), dice.pick((0, 0, 1, 2, 5))) if pairs else None


def _placed(
    dice: Dice, arrays: dict[str, MemoryLayout], overlap: _Overlap | None
) -> dict[str, MemoryLayout]:
    """One after another. A page ends within each array, to tell stores on either side apart."""
    placed: dict[str, MemoryLayout] = {}
    end = 0
    for name in sorted(arrays, key=lambda name: overlap is not None and name == overlap.host):
        last = math.prod(arrays[name].shape) - 1
        cell = dice.between(0, dice.pick((min(last, 3), last // 2, last)))
        placed[name] = arrays[name].after(end, cell)
        end = placed[name].end
    if overlap:
        guest, start = placed[overlap.guest], placed[overlap.host].offset
        placed[overlap.guest] = replace(guest, offset=start + overlap.shift * guest.dtype.itemsize)
    return {name: placed[name] for name in arrays}


def _values(
    rng: np.random.Generator, array: DrawnVariable, shape: tuple[int, ...], data: Data, wraps: bool
) -> NDArray[Any]:
    """Subscripts are negative too if the language `wraps` them, and in rare data one is too big."""
    if array.name == SAMPLES:
        # Terms of few values are rounded the same way again and again.
        return rng.choice((0.1, 0.7), shape).astype(array.dtype.numpy)
    if array.name == "index":
        index = rng.integers(1 - shape[0] if wraps and data == "signed" else 0, shape[0], shape)
        if wraps and data == "rare":
            index[rng.choice((0, -1, -1))] = 1000
        return index
    if array.name == ORDER:
        order = rng.permutation(shape[0])
        # The same cell twice: by one subscript, or once from the end.
        order[1] = {"quiet": order[1], "rare": order[0], "signed": order[0] - shape[0]}[data]
        return order
    quiet: NDArray[Any]
    signed: NDArray[Any]
    if array.dtype.is_complex:
        quiet, signed = (rng.uniform(*ends, (*shape, 2)) @ (1, 1j) for ends in ((0, 1), (-2, 2)))
    elif array.dtype.is_float:
        quiet, signed = rng.random(shape), rng.uniform(-2, 2, shape)
    else:
        quiet, signed = rng.integers(0, 2, shape), rng.integers(-20, 20, shape)
    if array.dtype.is_integer and array.dtype.bits <= 16:
        ends = np.iinfo(array.dtype.numpy)
        # Many are at an end of the type.
        wide = rng.integers(ends.min - ends.max // 3, ends.max * 4 // 3, shape)
        signed = np.where(rng.random(shape) < 0.3, signed, wide.clip(ends.min, ends.max))
    if array.name == SPECIAL and array.dtype.is_float:
        signed = np.where(rng.random(shape) < 0.3, rng.choice(_SPECIAL_REALS, shape), signed)
    share = {"signed": 1, "quiet": 0, "rare": 0.1}[data]
    return np.where(rng.random(shape) < share, signed, quiet).astype(array.dtype.numpy)
