"""Arguments that overlap, as windows on one array.

A translation that is given the windows sees every store through each name, as NumPy does.
"""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from loopwright.frontend.python.captures import Path

_Array: TypeAlias = np.ndarray[Any, Any]

# Steps are compiled in, so a long one, such as the width of a row, would mean a version for each.
_LONGEST_STEP = 16


class Window(NamedTuple):
    """Part of the array that is passed as `memory`, or with no `steps` all of it.

    For each of its axes, `steps` says how far that moves along each axis of the memory.
    """

    memory: Hashable
    rank: int
    steps: tuple[tuple[int, ...], ...] | None = None


class Overlaps(NamedTuple):
    windows: dict[Path, Window]
    # What a call passes: each memory, and `(path, "first", k)` and `(path, "length", k)`.
    values: dict[Hashable, Any]


def as_windows(groups: Sequence[Mapping[Path, _Array]]) -> Overlaps | None:
    """None if the arrays of some group are not simple views of one array."""
    sharing = Overlaps({}, {})
    for number, group in enumerate(groups):
        if not _add(sharing, ("memory", number), group):
            return None
    return sharing


def _add(sharing: Overlaps, name: Hashable, group: Mapping[Path, _Array]) -> bool:
    first, *others = arrays = [*group.values()]
    if not all(each.flags.writeable and each.dtype == first.dtype for each in arrays):
        return False
    if all(each is first or _geometry(each) == _geometry(first) for each in others):
        sharing.windows.update(dict.fromkeys(group, Window(name, first.ndim)))
        sharing.values[name] = first
        return True
    # NumPy does not always read a vector before it stores to one that has another step.
    if len({abs(each.strides[0]) for each in arrays if each.ndim == 1}) > 1:
        return False
    for memory in _memories(arrays):
        located = {path: _located(each, memory) for path, each in group.items()}
        if None in located.values():
            continue
        sharing.values[name] = memory
        for path, (start, steps) in ((path, at) for path, at in located.items() if at):
            sharing.windows[path] = Window(name, memory.ndim, steps)
            for part, numbers in (("first", start), ("length", group[path].shape)):
                sharing.values.update(((path, part, k), n) for k, n in enumerate(numbers))
        return True
    return False


def _address(array: _Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def _geometry(array: _Array) -> object:
    return _address(array), array.shape, array.strides


def _memories(arrays: Sequence[_Array]) -> Iterator[_Array]:
    """The cells of the array that the first is a view of, in rows as each of them suggests."""
    owner = arrays[0]
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if owner.dtype != arrays[0].dtype or not (owner.flags.forc and owner.flags.writeable):
        return
    cells = np.asarray(owner).ravel("K")
    for model in sorted((owner, *arrays), key=lambda each: -each.ndim):
        leaps = sorted({abs(each) for each in model.strides} - {0}, reverse=True)
        for strides in ([*leaps[:-1], owner.itemsize], [*leaps, owner.itemsize]):
            if not any(outer % inner for outer, inner in pairwise(strides)):
                widths = [outer // inner for outer, inner in pairwise(strides)]
                rows = len(cells) // math.prod(widths)
                yield cells[: rows * math.prod(widths)].reshape(rows, *widths)


def _located(
    array: _Array, memory: _Array
) -> tuple[tuple[int, ...], tuple[tuple[int, ...], ...]] | None:
    """The first cell of `array` in `memory`, and its steps, if it stays within those rows."""
    leaps = (_address(array) - _address(memory), *array.strides)
    if any(leap % memory.itemsize for leap in leaps) or not memory.size:
        return None
    start, *steps = (_digits(leap, memory.strides) for leap in leaps)
    if any(not 0 < sum(map(abs, each)) <= _LONGEST_STEP for each in steps):
        return None
    for k, extent in enumerate(memory.shape):
        moves = [each[k] * (length - 1) for each, length in zip(steps, array.shape, strict=True)]
        least, most = (start[k] + sum(end(move, 0) for move in moves) for end in (min, max))
        if least < 0 or most >= extent or sum(each[k] != 0 for each in steps) > 1:
            return None
    return start, tuple(steps)


def _digits(leap: int, strides: Sequence[int]) -> tuple[int, ...]:
    rest, digits = abs(leap), []
    for stride in strides:
        digit, rest = divmod(rest, stride)
        digits.append(digit if leap > 0 else -digit)
    return tuple(digits)
