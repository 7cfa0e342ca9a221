"""Entries: what a checked call leaves behind, so that calls like it can be checked in C.

An entry takes the same types as its example. Where an array of the example has no gaps, it takes
any shape; else the same shape and strides. The kernel's own `admit` tests the sizes.
"""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from loopwright.emit.signature import parameters
from loopwright.frontend.python.finders import CaptureFinder
from loopwright.ir.program import Extent, Program
from loopwright.ir.returned import Packing
from loopwright.ir.sizes import LARGEST_SIZE
from loopwright.ir.types import bool_
from loopwright.runtime.arguments import NDArray, passed_rank
from loopwright.runtime.bridge import (
    ArgumentRecord,
    AxisRecord,
    EntryRecord,
    KernelRecord,
    ResultRecord,
    table,
)
from loopwright.runtime.finders import finder_record
from loopwright.runtime.placement import Placed
from loopwright.runtime.views import Returning

# NumPy's flags.
_C_CONTIGUOUS, _F_CONTIGUOUS, _ALIGNED, _WRITEABLE = 0x1, 0x2, 0x100, 0x400
# Each that does not suit a call costs it a few nanoseconds, or a `find`.
_MOST_ENTRIES = 12


class Entry(NamedTuple):
    address: int
    record: EntryRecord


Entries: TypeAlias = tuple[Entry, ...]


def with_entry(entries: Entries, entry: Entry | None) -> Entries:
    if entry is None or entry in entries:
        return entries
    return entry, *entries[: _MOST_ENTRIES - 1]


class _Wanted(NamedTuple):
    """The fields of an `ArgumentRecord`."""

    type: type
    dtype_class: object
    form: int
    slot: int
    least: int
    most: int = 0
    rank: int = 0
    flags: int = 0
    width: int = 0
    written: bool = False
    axes: tuple[tuple[int, ...], ...] = ()


class EntryMaker:
    """For one compiled program. Examples that are alike get the same entry."""

    def __init__(
        self,
        program: Program,
        compiled: Program,
        failure: Callable[[int], Exception],
        find: CaptureFinder | None,
        packing: Packing,
        returning: Returning,
    ) -> None:
        """`find` gives the program's arguments, from a function and its own."""
        self._program, self._parameters = program, parameters(compiled)
        self._failure, self._finder = failure, find and ctypes.pointer(finder_record(find))
        self._packing, self._returning = packing, returning
        self._sizes = [size.name for size in compiled.sizes]
        self._slots = {parameter.name: slot for slot, parameter in enumerate(self._parameters)}
        self._results = [array for array in program.arrays if array.role == "result"]
        self._made: dict[object, Entry] = {}

    def entry(
        self, kernel: KernelRecord, example: Sequence[Any], placed: Mapping[str, Placed]
    ) -> Entry | None:
        """None if such calls need Python's help: with a copy or a layout."""
        program = self._program
        results = [placed[array.name] for array in self._results]
        orders = [each.new or () for each in results]
        if any(each.strides for each in results):
            return None
        if not kernel.admit or any(o != tuple(sorted(o)) for o in orders):
            return None
        wanted = []
        for name, value in zip(program.parameters, example, strict=True):
            each = (
                self._array(name, value, placed[name])
                if name in placed
                else self._number(name, value)
            )
            if each is None:
                return None
            wanted.append(each)
        strides = [stride for each in placed.values() for stride in each.strides.values()]
        if (key := (ctypes.addressof(kernel), *wanted)) not in self._made:
            if len(self._made) >= _MOST_ENTRIES:
                self._made.clear()
            self._made[key] = self._entry(kernel, wanted, strides)
        return self._made.get(key)

    def _number(self, name: str, value: Any) -> _Wanted | None:
        slot = self._slots[name]
        dtype = self._parameters[slot].dtype
        is_plain = type(value) in (int, float, bool) or isinstance(value, np.number | np.bool_)
        if self._parameters[slot].passed != "value" or not is_plain:
            return None
        if dtype.is_float or isinstance(value, bool | np.bool_):
            return _Wanted(type(value), None, ord("f" if dtype.is_float else "b"), slot, 0, 1)
        least, most = (0, 1) if dtype == bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if name not in self._program.array:
            least, most = -LARGEST_SIZE, LARGEST_SIZE
        return _Wanted(type(value), None, ord("i"), slot, least, min(most, 2**63 - 1))

    def _array(self, name: str, value: NDArray, placed: Placed) -> _Wanted | None:
        program = self._program
        if type(value) is not np.ndarray or placed.new is not None:
            return None
        # An axis with one cell has no say in the layout of a result.
        least = (
            2 if program.returned.layouts and any(len(a.shape) > 1 for a in self._results) else 0
        )
        dense = (
            _C_CONTIGUOUS
            if placed.order is None
            else _F_CONTIGUOUS * (placed.order == tuple(reversed(range(value.ndim))))
        )
        is_free = (
            not placed.strides and value.flags.num & dense and min(value.shape, default=2) >= least
        )
        measures = {size.value: self._slots.get(size.name, -1) for size in program.sizes}
        merged = passed_rank(program.array[name]) - value.ndim
        axes = tuple(
            (measures.get(Extent(name, k + merged), -1), *((-1, 0) if is_free else fixed))
            for k, fixed in enumerate(zip(value.shape, value.strides, strict=True))
        )
        written = name in program.written
        flags = _ALIGNED | _WRITEABLE * written | (dense if is_free else 0)
        return _Wanted(
            np.ndarray,
            type(value.dtype),
            ord("a"),
            self._slots[name],
            least if is_free else 0,
            0,
            value.ndim,
            flags,
            value.itemsize,
            written,
            axes,
        )

    def _entry(self, kernel: KernelRecord, wanted: list[_Wanted], strides: list[int]) -> Entry:
        program, results = self._program, self._results
        outputs = [*program.parameters, *(array.name for array in results), *self._sizes]
        # An argument that is a size is taken as that, since it may be one of NumPy's integers.
        places = {name: place for place, name in enumerate(outputs)}
        returns, finish = self._returning
        slots = [*[0] * len(self._parameters), *strides]
        arguments = (ArgumentRecord(*e[:-1], table(AxisRecord, e.axes)) for e in wanted)
        is_plain = self._packing.python_numbers
        made = (
            (a.dtype.numpy, self._slots[a.name], len(a.shape), ord(a.dtype.numpy.kind) * is_plain)
            for a in results
        )
        failure = self._failure

        def fail(status: int) -> None:
            raise failure(status)

        record = EntryRecord(
            kernel=ctypes.pointer(kernel),
            finder=self._finder,
            fail=fail,
            slot_count=len(slots),
            argument_count=len(wanted),
            result_count=len(results),
            extent_count=sum(len(array.shape) for array in results),
            size_count=len(self._sizes),
            return_count=len(returns),
            returns_tuple=isinstance(program.returns, tuple) or finish is not None,
            slots=table(ctypes.c_int64, slots),
            arguments=table(ArgumentRecord, arguments),
            results=table(ResultRecord, made),
            returns=table(ctypes.c_int64, (places[name] for name in returns)),
        )
        if finish is not None:
            record.finish = finish
        return Entry(ctypes.addressof(record), record)
