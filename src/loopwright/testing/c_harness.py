"""A C function around the user's own code, which takes the arguments of the code's program.

Arrays are used where they lie if the user's variable can point at them. Structs and tables of
pointers are built with the user's types, filled, and read back afterwards.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopwright.emit.entries import SLOT, call_entry
from loopwright.emit.signature import parameters
from loopwright.emit.text import braced
from loopwright.ir.affine import Affine, choose, maximum, var
from loopwright.ir.program import Array, Size
from loopwright.ir.region import Operand, Region, Subscript
from loopwright.ir.types import DType, FpMode
from loopwright.poly.arithmetic import exists, greatest
from loopwright.runtime import cache
from loopwright.runtime.code import MachineCode
from loopwright.runtime.contract import Contract
from loopwright.runtime.library import SharedLibrary
from loopwright.runtime.loader import Compiled
from loopwright.testing.interpreter import Machine

_ENTRY = "loopwright_harness"
_EXPORTED = '__attribute__((visibility("default")))'
_FENCE = '__asm__ __volatile__("" : : : "memory");'
_ARENA = """\
static void *lwh_new(void **arena, unsigned long long bytes) {
  void **block = __builtin_calloc(bytes + 256, 1);
  if (!block) __builtin_abort();
  *block = *arena;
  *arena = block;
  return (void *)(((__UINTPTR_TYPE__)block + 128) & -(__UINTPTR_TYPE__)64);
}"""
_RELEASE = [
    "lwh_done:",
    "for (void *next; lwh_arena; lwh_arena = next) {",
    "  next = *(void **)lwh_arena;",
    "  __builtin_free(lwh_arena);",
    "}",
    "return lwh_status;",
]

# A number that the harness needs, from a call's arguments by name and its sizes.
_Measure = Callable[[dict[str, Any], Callable[[], dict[str, int]]], int]


class Probe:
    """What a harness notes of its last call: the seconds in the user's code, without the copies
    round it, and whether a block of `opt` fell back on the original loops."""

    def __init__(self) -> None:
        self.cells = np.zeros(2)

    @property
    def seconds(self) -> float:
        return float(self.cells[0])

    @property
    def fell_back(self) -> bool:
        return bool(self.cells[1])


class Harness:
    def __init__(self, region: Region) -> None:
        self._region, self._program = region, region.program
        self._measures: dict[str, _Measure] = {}
        self._slots = {each.name: f"lwh_{n}" for n, each in enumerate(parameters(self._program))}

    def given(self, name: str) -> str:
        """An argument or a size in the harness: its address, or the value of a read-only scalar."""
        array = self._program.array.get(name)
        if array and array.dtype.is_complex and not (array.shape or name in self._program.written):
            return f"(*({_c_type(array.dtype)} *){self._slots[name]})"
        return self._slots[name]

    def address_of(self, array: NDArray[Any]) -> str:
        """An integer that is the address of an array, which the harness keeps alive."""
        return self._measure(lambda *_: array.ctypes.data)

    def timed(self, probe: Probe | None, lines: list[str]) -> list[str]:
        if probe is None:
            return lines
        cells = f"((volatile double *){self.address_of(probe.cells)})"
        # The clock is declared under a name of our own, since the user's file may declare it too.
        clock = 'extern double lwh_clock(void) __asm__("omp_get_wtime");'
        start = [clock, f"{cells}[1] = 0;", f"{cells}[0] = -lwh_clock();", _FENCE]
        return [*start, *lines, _FENCE, f"{cells}[0] += lwh_clock();"]

    def falling_back(self, probe: Probe | None) -> str:
        return "" if probe is None else f"((double *){self.address_of(probe.cells)})[1] = 1;"

    def operands_of(self, variable: str) -> dict[str, Operand]:
        named = (*self._program.parameters, *self._program.array)
        operands = self._region.operands
        return {n: operands[n] for n in named if n in operands and operands[n].variable == variable}

    def pointer(self, name: str) -> tuple[str, str]:
        """A declaration and a value with which the user's variable points at a plain array."""
        operand, array = self._region.operands[name], self._program.array[name]
        inner = array.shape[operand.flat_rank :]
        rows = "".join(f"[{self._size(extent)}]" for extent in filter(None, inner))
        declaration = f"{operand.c_type} (*{operand.variable}){rows}"
        if array.role != "local":
            return declaration, self.given(name)
        cells = " * ".join(self._size(maximum(extent, 0)) for extent in array.extents)
        return declaration, f"lwh_new(&lwh_arena, sizeof({operand.c_type}) * {cells})"

    def array(self, name: str) -> str:
        """A declaration of the user's variable as an array, of the size that each call needs."""
        operand, array = self._region.operands[name], self._program.array[name]
        if array.role != "local":
            lengths = [f"{length} ?: 1" for length in self._lengths(name)]
        else:
            lengths = [self._size(maximum(extent, 1)) for extent in array.extents]
            lengths = [" * ".join(lengths)] if max(operand.ranks) > 1 else lengths
        left = iter(lengths)
        extents = "".join(f"[{next(left) if rank else 1}]" for rank in operand.ranks)
        return f"{operand.c_type} {operand.variable}{extents}"

    def fill(self, name: str) -> list[str]:
        """Copy an argument into the user's variable. The call ends if it does not fit."""
        return self._copy(name, inward=True)

    def assign(self, operand: Operand, value: str) -> list[str]:
        """Set one number, making any struct on the way to it that is not there yet."""
        steps = (n for n, step in enumerate(operand.route) if step is Subscript.POINTER)
        lines = [_allocation(operand.spelled([], step), "1") for step in steps]
        return [*lines, f"*({operand.c_type} *)&{operand.spelled([])} = {value};"]

    def read_back(self, name: str) -> list[str]:
        is_result = name in self._program.written and name in self._slots
        return self._copy(name, inward=False) if is_result else []

    def load(
        self, before: Sequence[str], body: Sequence[str], fp: FpMode, flags: Sequence[str] = ()
    ) -> Callable[..., Any]:
        """The harness with this body, called like the compiled program."""
        source, measures = self._program, dict(self._measures)
        sizes = (*source.sizes, *map(Size, measures))
        program = replace(source, parameters=(*source.parameters, *measures), sizes=sizes)
        contract = Contract(program)
        declared = [
            f"{'void *' if each.passed == 'address' else _c_type(each.dtype)} "
            + (each.name if each.name in measures else self._slots.get(each.name, f"lwh_unused{n}"))
            for n, each in enumerate(parameters(contract.program))
        ]
        start = ["void *lwh_arena = 0;", "int lwh_status = 0;"]
        head = f"{_EXPORTED} int {_ENTRY}({', '.join(declared) or 'void'})"
        text = "\n".join([*before, _ARENA, *braced(head, [*start, *braced("", body), *_RELEASE])])
        entry = "\n".join([SLOT, *call_entry(_ENTRY, parameters(contract.program))])
        path = cache.build(f"{text}\n{entry}\n", fp, ("-w", *flags))
        kernel = SharedLibrary(str(path), threaded=True).kernel(_ENTRY)
        compiled = Compiled(program, contract, MachineCode(None, kernel))

        def call(*args: Any) -> Any:
            named = dict(zip(source.parameters, args, strict=True))
            found = functools.cache(lambda: Machine(source, args).sizes)
            return compiled(*args, *(measure(named, found) for measure in measures.values()))

        return call if measures else compiled

    def _measure(self, measure: _Measure) -> str:
        name = f"lwh_measure{len(self._measures)}"
        self._measures[name] = measure
        return name

    def _size(self, value: Affine) -> str:
        if len(value.names) == 1 and value == var(name := min(value.names)) and name in self._slots:
            return self._slots[name]
        return self._measure(lambda _, sizes: value.evaluate(sizes()))

    def _lengths(self, name: str) -> list[str]:
        """Of each subscript that is not always zero."""
        count = sum(map(bool, self._region.operands[name].ranks))
        return [self._measure(_length(name, number, count)) for number in range(count)]

    def _needed(self, array: Array, dimension: int, length: str) -> str:
        """How much of a dimension the program touches, or all of it if that is not known."""
        tops = [Affine()]
        for statement in self._program.statements:
            for reference in statement.references:
                if reference.access.array == array.name:
                    where = statement.domain & reference.when
                    top = greatest(reference.access.indices[dimension], statement.iterators, where)
                    if reference.access.lookups or top is None:
                        return length
                    tops.append(choose(exists(statement.iterators, where), top + 1, Affine()))
        return self._size(maximum(*tops))

    def _copy(self, name: str, *, inward: bool) -> list[str]:
        operand, array = self._region.operands[name], self._program.array.get(name)
        lengths = self._lengths(name)
        subscripts = [f"lwh_i{number}" for number in range(len(lengths))]
        flat = "0"
        for subscript, length in zip(subscripts, lengths, strict=True):
            flat = f"({flat}) * {length} + {subscript}"
        in_memory = array is not None and (bool(lengths) or name in self._program.written)
        outer = (
            f"(({operand.c_type} *){self.given(name)})[{flat}]" if in_memory else self.given(name)
        )
        inner = operand.spelled(subscripts)
        if operand.route or not operand.is_automatic:
            inner = f"*({operand.c_type} *)&{inner}"
        lines = [f"{inner} = {outer};" if inward else f"{outer} = {inner};"]
        steps = [n for n, step in enumerate(operand.route) if isinstance(step, Subscript)]
        for number, (step, rank) in reversed(
            list(enumerate(zip(steps, operand.ranks, strict=True)))
        ):
            dimension = sum(map(bool, operand.ranks[:number]))
            whole, length = operand.spelled(subscripts, step), lengths[dimension] if rank else "1"
            is_array = operand.route[step] is Subscript.ARRAY
            setup = []
            if inward and not is_array:
                setup = [_allocation(whole, self._shared_length(operand, step))]
            if rank:
                at = subscripts[dimension]
                test = f"{at} < {length}"
                if is_array and array is not None:
                    room = f"(long long)(sizeof {whole} / sizeof {whole}[0])"
                    test += f" && {at} < {room}"
                    own = sum(operand.ranks[:number])
                    needed = length if rank > 1 else self._needed(array, own, length)
                    setup = [
                        f"if ({needed} > {room}) {{ lwh_status = 1; goto lwh_done; }}"
                    ] * inward
                lines = braced(f"for (long long {at} = 0; {test}; {at}++)", lines)
            lines = setup + lines
        return lines

    def _shared_length(self, operand: Operand, step: int) -> str:
        """Enough elements for all the members that are reached through one pointer."""
        number = sum(isinstance(each, Subscript) for each in operand.route[:step])
        lengths = ["1"]
        for name, other in self.operands_of(operand.variable).items():
            if other.route[: step + 1] == operand.route[: step + 1] and other.ranks[number]:
                lengths.append(self._lengths(name)[sum(map(bool, other.ranks[:number]))])
        return " + ".join(lengths)


def is_plain(operand: Operand) -> bool:
    """Whether it is an array of numbers in one piece."""
    return bool(operand.route) and all(
        step is Subscript.ARRAY or (step is Subscript.POINTER and not number)
        for number, step in enumerate(operand.route)
    )


def _allocation(pointer: str, length: str) -> str:
    size = f"({length}) * sizeof {pointer}[0]"
    return f"if (!{pointer}) *(void **)&{pointer} = lwh_new(&lwh_arena, {size});"


def _length(name: str, number: int, count: int) -> _Measure:
    """Of one of `count` subscripts. The first may stand for several dimensions."""

    def measure(args: dict[str, Any], _: object) -> int:
        shape = np.shape(args[name])
        return int(shape[number - count] if number else np.prod(shape[: len(shape) - count + 1]))

    return measure


def _c_type(dtype: DType) -> str:
    if dtype.is_integer:
        return f"__{'U' * (dtype.kind == 'uint')}INT{dtype.bits}_TYPE__"
    return {8: "_Bool", 32: "float", 64: "double"}[dtype.real.bits] + " _Complex" * dtype.is_complex
