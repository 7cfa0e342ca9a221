"""Compiled kernels, called like the functions that they came from."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from loopwright.emit.function import OUT_OF_MEMORY
from loopwright.emit.signature import parameters
from loopwright.frontend.python.finders import CaptureFinder
from loopwright.ir.affine import FALSE, affine
from loopwright.ir.errors import Unfit
from loopwright.ir.printer import format_statement
from loopwright.ir.program import Program
from loopwright.ir.returned import Packing
from loopwright.ir.types import DType, FpMode, i64
from loopwright.poly.arithmetic import implies
from loopwright.runtime.arguments import (
    NDArray,
    as_array,
    as_scalar,
    in_order,
    overlap,
    overlaps_itself,
    passed_rank,
    subject,
)
from loopwright.runtime.bridge import DECLINED, KernelRecord, bridge
from loopwright.runtime.code import BuildOptions, MachineCode, build
from loopwright.runtime.contract import Contract, Sizes
from loopwright.runtime.entries import Entries, Entry, EntryMaker, with_entry
from loopwright.runtime.placement import Placed, Placement
from loopwright.runtime.results import Order
from loopwright.runtime.strides import ContiguousCopy, dense_copy, new_array, store_changes
from loopwright.runtime.views import returning

_REMEMBERED_SHAPES = 256
# How calls.c is told to fill a slot.
_FORMS = {"address": b"a", "real": b"f", "integer": b"i"}
_UNPACKED = Packing()


def load(program: Program, fp: FpMode, comment: str = "", *, flags: Sequence[str] = ()) -> Compiled:
    """Compile the program, or find it in the cache. `flags` go to the compiler too."""
    return load_all([program], fp, comment, flags=flags)[0]


def load_all(
    programs: Sequence[Program], fp: FpMode, comment: str = "", *, flags: Sequence[str] = ()
) -> list[Compiled]:
    """Several programs from one run of the compiler."""
    contracts, options = (
        [Contract(each) for each in programs],
        BuildOptions(fp, comment, tuple(flags)),
    )
    entries = build([contract.program for contract in contracts], options)
    return [
        Compiled(program, contract, MachineCode(options, entry))
        for program, contract, entry in zip(programs, contracts, entries, strict=True)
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
    """What calls with the same sizes and strides have in common."""

    sizes: Sizes
    slots: list[Any]
    forms: bytes
    kernel: KernelRecord
    placed: dict[str, Placed]
    results: Sequence[tuple[int, Callable[[], Any]]]


class Prepared(NamedTuple):
    """For calls that are like an example. Its `entry` takes more, but may decline any."""

    call: Callable[[Sequence[Any]], Any]
    entry: Entry | None = None


class Compiled:
    """A kernel in machine code. It checks its arguments, and runs with the GIL released.

    `program` has the arrays as callers see them. `orders` names those whose axes the contract's
    program has in another order. `find` is for its entries.
    """

    def __init__(
        self,
        program: Program,
        contract: Contract,
        code: MachineCode,
        orders: Mapping[str, Order] = {},
        find: CaptureFinder | None = None,
        packing: Packing = _UNPACKED,
    ) -> None:
        self.__name__ = program.name
        # For parameters that a call may leave out.
        self.defaults: Mapping[str, Any] = {}
        # Runs the source, for arguments that machine code cannot take.
        self.original: Callable[[Sequence[Any]], Any] | None = None
        self._program, self._contract, self._code = program, contract, code
        self._placement = Placement(program, contract, orders, strides=code.options is not None)
        self._parameters = parameters(contract.program)
        self._slots = {parameter.name: slot for slot, parameter in enumerate(self._parameters)}
        self._plans: dict[object, _Plan] = {}
        failure = functools.partial(_failure, program, contract.program)
        self._failure, self._entries = failure, Entries()
        self._packing = packing
        self._returning = returning(program, packing)
        self._entry_maker = EntryMaker(
            program, contract.program, failure, find, packing, self._returning
        )
        arguments = [self._argument(*each) for each in enumerate(program.parameters)]
        self._arrays = [each for each in arguments if each.rank is not None]
        self._numbers = [each for each in arguments if each.rank is None]
        self._scalars = [each for each in self._numbers if each.name in program.array]
        # The data may show that only CPython can make the call, when some cells have been written.
        gives_up = any(a.raises and issubclass(a.raises.error, Unfit) for a in program.arrays)
        self._to_restore = [each.position for each in self._arrays if each.written and gives_up]
        self._rivals = [(a, b) for a, b in combinations(self._arrays, 2) if a.written or b.written]
        # The sizes follow from the shapes and these integers, unless they depend on other data.
        read = set(contract.read_by_sizes)
        self._integers = [
            each
            for each in self._numbers
            if each.name not in program.array or (each.name in read and not each.dtype.is_inexact)
        ]
        self._sizes_read_data = not read <= {each.name for each in self._integers}
        self._results = [array for array in program.arrays if array.role == "result"]
        # Where the values to return, or to make views of, are among the arguments and the results.
        outputs = [*program.parameters, *(array.name for array in self._results)]
        sizes = {size.name for size in program.sizes}
        self._returned = [n if n in sizes else outputs.index(n) for n in self._returning.inputs]

    def _argument(self, position: int, name: str) -> _Argument:
        program, slot = self._program, self._slots[name]
        array, written = program.array.get(name), name in program.written
        dtype = i64 if array is None else array.dtype
        rank = passed_rank(array) if array is not None and (array.shape or written) else None
        by_value = self._parameters[slot].passed == "value"
        who = subject(program, name)
        return _Argument(position, slot, name, dtype, who, rank, written, by_value)

    def __repr__(self) -> str:
        return f"<compiled kernel {self._program.name} at {self._program.place}>"

    def __reduce__(self) -> tuple[object, ...]:
        state = {"defaults": self.defaults, "original": self.original}
        return Compiled, (self._program, self._contract, self._code, self._placement.orders), state

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given: Sequence[Any] = args
        if kwargs or len(args) != len(self._program.parameters):
            given = in_order(self._program, args, kwargs, self.defaults)
        try:
            if (
                self._entries
                and (result := bridge().enter(self._entries, None, tuple(given))) is not DECLINED
            ):
                return result
            values = self._converted(given)
            plan = self._plan_for(values)
            self._entries = with_entry(self._entries, self._entry(plan, values, given))
            return self._run(plan, values, given)
        except Unfit:
            if self.original is None:
                raise
        return self.original(given)

    def _call(self, given: Sequence[Any]) -> Any:
        values = self._converted(given)
        return self._run(self._plan_for(values), values, given)

    def _entry(self, plan: _Plan, values: Sequence[Any], given: Sequence[Any]) -> Entry | None:
        if self._to_restore or any(
            values[e.position] is not given[e.position] for e in self._arrays
        ):
            return None
        return self._entry_maker.entry(plan.kernel, given, plan.placed)

    def prepared(self, example: Sequence[Any]) -> Prepared:
        """A faster `_call` for arguments with the types, shapes, strides and integers of `example`.

        Both this and what it gives raise `Unfit`, before anything is written.
        """
        values = self._converted(example)
        plan, passed = self._plan_for(values), (*self._arrays, *self._scalars)
        entry = self._entry(plan, values, example)
        if self._sizes_read_data or any(
            values[each.position] is not example[each.position] for each in passed
        ):
            return Prepared(self._call, entry)
        return Prepared(functools.partial(self._repeat, plan), entry)

    def foreseen(self, given: Sequence[Any]) -> tuple[Sizes, list[str]]:
        """The sizes of a call, and the arguments that it would copy. It raises as that would."""
        plan = self._plan_for(self._converted(given))
        copied = [each.name for each in self._arrays if plan.placed[each.name].new is not None]
        return plan.sizes, copied

    def _repeat(self, plan: _Plan, values: Sequence[Any]) -> Any:
        owners = set()
        for each in self._arrays:
            value = values[each.position]
            flags = value.flags
            if not (flags.behaved or (flags.aligned and not each.written)):
                return self._call(values)
            if flags.owndata:
                owners.add(id(value))
        # Arrays that each own their memory share none.
        if len(owners) < len(self._arrays):
            self._require_apart(values)
        return self._run(plan, values, values)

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

    def _require_writable(self, argument: _Argument, value: NDArray, sizes: Sizes) -> None:
        if not value.flags.writeable:
            # The source may get by without a store: the data decide, or its loop is empty.
            known = {name: affine(size) for name, size in sizes.items()}
            stores = (s for s in self._program.statements if s.target.array == argument.name)
            certain = (each.domain.substitute(known) for each in stores if each.stores_when is None)
            error = Unfit if all(implies(where, FALSE) for where in certain) else ValueError
            raise error(f"{argument.who} is written, but it is read-only")
        if overlaps_itself(value):
            raise Unfit(f"{argument.who} is written, but its elements overlap each other in memory")

    def _require_apart(self, values: Sequence[Any]) -> None:
        for one, other in self._rivals:
            if overlap(values[one.position], values[other.position]):
                raise Unfit(
                    f"{one.who} overlaps `{other.name}` in memory, and one of them is written; "
                    "pass a copy"
                )

    def _plan_for(self, values: list[Any]) -> _Plan:
        """The plan for a call that may run."""
        key, owners = [values[each.position] for each in self._integers], set()
        for each in self._arrays:
            value = values[each.position]
            flags = value.flags
            key += value.shape, value.strides, flags.num, value.dtype.isnative
            if flags.owndata:
                owners.add(id(value))
        if len(owners) < len(self._arrays):
            self._require_apart(values)
        if self._sizes_read_data:
            return self._planned(values)
        if (plan := self._plans.get(like := tuple(key))) is None:
            if len(self._plans) >= _REMEMBERED_SHAPES:
                self._plans.clear()
            plan = self._plans[like] = self._planned(values)
        return plan

    def _planned(self, values: Sequence[Any]) -> _Plan:
        given = {each.name: values[each.position] for each in self._arrays}
        known = dict(zip(self._program.parameters, values, strict=True))
        sizes = self._contract.sizes(
            {name: value.shape for name, value in given.items()},
            {name: value for name, value in known.items() if name not in self._program.array},
            known,
        )
        for each in self._arrays:
            if each.written and not given[each.name].flags.carray:
                self._require_writable(each, given[each.name], sizes)
        shapes = {}
        for array in self._results:
            shape = shapes[array.name] = tuple(max(n.evaluate(sizes), 0) for n in array.extents)
            if math.prod(filter(None, shape)) * array.dtype.bytes >= 2**63:
                raise MemoryError(f"{self._program.place}: no array can have the shape {shape}")
        placed = self._placement.place(given, shapes, sizes)
        strides = {(name, k): n for name, each in placed.items() for k, n in each.strides.items()}
        kernel = self._code.kernel(self._contract.program, tuple(strides))
        results = []
        for array in self._results:
            order, shape = placed[array.name].new, shapes[array.name]
            make = functools.partial(np.empty if shape else np.zeros, shape, array.dtype.numpy)
            if order is not None and list(order) != sorted(order):
                make = functools.partial(new_array, shape, array.dtype.numpy, order)
            results.append((self._slots[array.name], make))
        return _Plan(
            sizes,
            [*(sizes.get(parameter.name) for parameter in self._parameters), *strides.values()],
            b"".join(_FORMS[each.slot] for each in self._parameters) + b"i" * len(strides),
            kernel,
            placed,
            results,
        )

    def _run(self, plan: _Plan, values: Sequence[Any], given: Sequence[Any]) -> Any:
        """A returned argument is one of those `given`."""
        slots, stand_ins = plan.slots.copy(), []
        for position, slot, name, _, _, _, written, _ in self._arrays:
            value = slots[slot] = values[position]
            if (new := plan.placed[name].new) is not None:
                slots[slot] = dense_copy(value, new)
                stand_ins += [ContiguousCopy(value, slots[slot])] if written else []
        for position, slot, _, dtype, _, _, _, by_value in self._scalars:
            value = values[position]
            slots[slot] = value if by_value else np.array(dtype(value))
        outputs = list(given)
        for slot, make in plan.results:
            slots[slot] = make()
            outputs.append(slots[slot])

        saved = [(values[each], values[each].copy("K")) for each in self._to_restore]
        try:
            status = bridge().run(ctypes.addressof(plan.kernel), plan.forms, slots)
        finally:
            for each in stand_ins:
                each.write_back()
        if status:
            failure = self._failure(status)
            for array, before in saved if isinstance(failure, Unfit) else ():
                store_changes(array, before, array)
            raise failure
        if self._program.returns is None:
            return None
        returned = []
        for at in self._returned:
            if isinstance(at, str):
                returned.append(plan.sizes[at])
                continue
            value = outputs[at]
            if at >= len(values) and not value.ndim:
                value = value.item() if self._packing.python_numbers else value[()]
            returned.append(value)
        if self._returning.finish is not None:
            return self._returning.finish(returned)
        return returned[0] if isinstance(self._program.returns, str) else tuple(returned)


def _failure(program: Program, compiled: Program, status: int) -> Exception:
    if status == OUT_OF_MEMORY:
        return MemoryError(f"{program.place}: no memory for the locals of {program.name}()")
    variant, statement = [(each, s) for each in compiled.variants for s in each.statements][
        status - 1
    ]
    if raises := variant.array[statement.target.array].raises:
        return raises.error(f"{statement.place}: {raises.message}")
    # The message shows the user's own subscripts.
    statement = program.statement.get(statement.name, statement)
    text = format_statement(statement)
    return IndexError(f"{statement.place}: an index is out of bounds in `{text}`")
