"""Compiled kernels, called like the functions that they came from."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from loopwright.codegen import blas, cache
from loopwright.codegen.arguments import (
    as_array,
    as_scalar,
    in_order,
    overlap,
    passed_rank,
    require_writable,
    subject,
)
from loopwright.codegen.contract import Contract
from loopwright.codegen.function import OUT_OF_MEMORY, emit_unit, parameters
from loopwright.codegen.library import Library
from loopwright.ir.printer import format_statement
from loopwright.ir.program import Program
from loopwright.ir.types import DType, FpMode, i64

_REMEMBERED_SHAPES = 256


def load(program: Program, fp: FpMode, comment: str = "", *, flags: Sequence[str] = ()) -> Compiled:
    """Compile the program, or find it in the cache. `flags` go to the compiler too."""
    return load_all([program], fp, comment, flags=flags)[0]


def load_all(
    programs: Sequence[Program], fp: FpMode, comment: str = "", *, flags: Sequence[str] = ()
) -> list[Compiled]:
    """Several programs from one run of the compiler."""
    contracts = [Contract(program) for program in programs]
    kernels = [(f"loopwright_kernel_{n}", each.program) for n, each in enumerate(contracts)]
    unit = emit_unit(kernels, fp, comment)
    libraries = blas.wheel_flags() if unit.uses_blas else ()
    path = cache.build(unit.source, fp, (*unit.flags, *flags, *libraries))
    library = Library(str(path), kernels, threaded="omp parallel" in unit.source)
    return [
        Compiled(program, contract, library, name)
        for program, contract, (name, _) in zip(programs, contracts, kernels, strict=True)
    ]


class _Argument(NamedTuple):
    """One of the kernel's arguments, and where it goes among the C function's."""

    position: int
    slot: int
    name: str
    dtype: DType
    who: str
    # None for a number that the kernel does not write.
    rank: int | None
    written: bool
    by_value: bool


class _Plan(NamedTuple):
    """What calls with the same sizes have in common."""

    slots: list[Any]
    results: list[tuple[int, tuple[int, ...], np.dtype[Any]]]


class Compiled:
    """A kernel in machine code. It checks its arguments, and runs with the GIL released."""

    def __init__(self, program: Program, contract: Contract, library: Library, name: str) -> None:
        self.__name__ = program.name
        # For parameters that a call may leave out.
        self.defaults: Mapping[str, Any] = {}
        self._program, self._contract, self._library = program, contract, library
        self._function = getattr(library.symbols, name)
        self._address: Callable[[Any], Any] = library.ffi.from_buffer
        self._parameters = parameters(contract.program)
        self._plan = functools.lru_cache(_REMEMBERED_SHAPES)(self._planned)
        arguments = [self._argument(*each) for each in enumerate(program.parameters)]
        self._arrays = [each for each in arguments if each.rank is not None]
        self._numbers = [each for each in arguments if each.rank is None]
        self._scalars = [each for each in self._numbers if each.name in program.array]
        self._rivals = [(a, b) for a, b in combinations(self._arrays, 2) if a.written or b.written]
        # The sizes follow from the shapes and these integers, unless they depend on other data.
        read = set(contract.read_by_sizes)
        self._integers = [
            each
            for each in self._numbers
            if each.name not in program.array or (each.name in read and not each.dtype.is_float)
        ]
        self._sizes_read_data = not read <= {each.name for each in self._integers}
        self._results = [array for array in program.arrays if array.role == "result"]
        # Where the returned values are among the arguments and the results.
        names = [*program.parameters, *(array.name for array in self._results)]
        returns = (program.returns,) if isinstance(program.returns, str) else program.returns
        self._returned = [names.index(each) for each in returns or ()]

    def _argument(self, position: int, name: str) -> _Argument:
        program = self._program
        slot = [parameter.name for parameter in self._parameters].index(name)
        array, written = program.array.get(name), name in program.written
        dtype = i64 if array is None else array.dtype
        rank = passed_rank(array) if array is not None and (array.shape or written) else None
        by_value = self._parameters[slot].passed == "value"
        who = subject(program, name)
        return _Argument(position, slot, name, dtype, who, rank, written, by_value)

    def __repr__(self) -> str:
        return f"<compiled kernel {self._program.name} at {self._program.place}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(self._program.parameters):
            return self._call(in_order(self._program, args, kwargs, self.defaults))
        return self._call(args)

    def _call(self, given: Sequence[Any]) -> Any:
        values = self._converted(given)
        return self._run(self._plan_for(values), values, given)

    def prepared(self, example: Sequence[Any]) -> Callable[[Sequence[Any]], Any]:
        """A faster `_call` for arguments with the types, shapes and integers of `example`."""
        values = self._converted(example)
        passed = (*self._arrays, *self._scalars)
        if self._sizes_read_data or any(
            values[each.position] is not example[each.position] for each in passed
        ):
            return self._call
        return functools.partial(self._run, self._plan_for(values))

    def _converted(self, given: Sequence[Any]) -> list[Any]:
        """Plain arrays and Python numbers of the right types. Most are that already."""
        values = list(given)
        for position, _, name, dtype, _, rank, _, _ in self._arrays:
            value = values[position]
            if type(value) is not np.ndarray or value.dtype != dtype.numpy or value.ndim != rank:
                values[position] = as_array(value, self._program.array[name], self._program)
        for each in self._numbers:
            values[each.position] = as_scalar(values[each.position], each.dtype, each.who)
        return values

    def _plan_for(self, values: list[Any]) -> _Plan:
        shapes = tuple([values[each.position].shape for each in self._arrays])
        integers = tuple([values[each.position] for each in self._integers])
        if self._sizes_read_data:
            return self._planned(shapes, integers, values)
        return self._plan(shapes, integers)

    def _planned(
        self,
        shapes: tuple[tuple[int, ...], ...],
        integers: tuple[int, ...],
        values: Sequence[Any] = (),
    ) -> _Plan:
        known = {each.name: value for each, value in zip(self._integers, integers, strict=True)}
        sizes = self._contract.sizes(
            {each.name: shape for each, shape in zip(self._arrays, shapes, strict=True)},
            {name: value for name, value in known.items() if name not in self._program.array},
            dict(zip(self._program.parameters, values, strict=True)) if values else known,
        )
        results = []
        for slot, array in enumerate(self._results, len(self._parameters) - len(self._results)):
            shape = tuple(max(extent.evaluate(sizes), 0) for extent in array.extents)
            if math.prod(filter(None, shape)) * array.dtype.bytes >= 2**63:
                raise MemoryError(f"{self._program.place}: no array can have the shape {shape}")
            results.append((slot, shape, array.dtype.numpy))
        return _Plan([sizes.get(parameter.name) for parameter in self._parameters], results)

    def _run(self, plan: _Plan, values: Sequence[Any], given: Sequence[Any] = ()) -> Any:
        """Check where the arrays lie, and run. A returned argument is one of those `given`."""
        slots, address = plan.slots.copy(), self._address
        copied, owners = [], set()
        for position, slot, _, dtype, who, _, written, _ in self._arrays:
            value = values[position]
            flags = value.flags
            if flags.owndata:
                owners.add(id(value))
            usable = flags.carray or (not written and flags.c_contiguous and flags.aligned)
            if not usable or not value.dtype.isnative:
                if written:
                    require_writable(value, who)
                value = np.array(value, dtype.numpy, order="C")
                copied += [(values[position], value)] * written
            slots[slot] = address(value)
        # Arrays that each own their memory share none.
        if len(owners) < len(self._arrays):
            self._require_apart(values)
        for position, slot, _, dtype, _, _, _, by_value in self._scalars:
            value = values[position]
            slots[slot] = value if by_value else address(np.array(dtype(value)))
        outputs = list(given or values)
        for slot, shape, element in plan.results:
            outputs.append(np.zeros(shape, element))
            slots[slot] = address(outputs[-1])

        status = self._library.run(self._function, slots)
        for original, copy in copied:
            original[...] = copy
        if status:
            raise self._failure(status)
        if self._program.returns is None:
            return None
        returned = []
        for at in self._returned:
            value = outputs[at]
            returned.append(value if at < len(values) or value.ndim else value[()])
        return returned[0] if isinstance(self._program.returns, str) else tuple(returned)

    def _require_apart(self, values: Sequence[Any]) -> None:
        for one, other in self._rivals:
            if overlap(values[one.position], values[other.position]):
                raise ValueError(
                    f"{one.who} overlaps `{other.name}` in memory, and one of them is written; "
                    "pass a copy"
                )

    def _failure(self, status: int) -> Exception:
        program = self._program
        if status == OUT_OF_MEMORY:
            return MemoryError(f"{program.place}: no memory for the locals of {program.name}()")
        statement = program.statements[status - 1]
        text = format_statement(statement)
        return IndexError(f"{statement.place}: an index is out of bounds in `{text}`")
