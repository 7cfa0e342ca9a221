"""Where locals live. All heap memory is allocated up front, before anything is written."""

import contextlib
import math
from collections.abc import Iterator, Sequence

from loopwright.emit.context import Context, nested, row_major
from loopwright.emit.text import Text, braced, called, infix
from loopwright.ir.affine import TRUE, Affine
from loopwright.ir.intrinsics import Formula
from loopwright.ir.program import Array
from loopwright.ir.types import DType, i64
from loopwright.poly.arithmetic import constant_bound

CACHE_LINE = 64
_ALIGNED = f"__attribute__((__aligned__({CACHE_LINE})))"
# A thread may have only 16 KiB of stack. Unasked, it holds locals that might fit in registers, up
# to a total for the kernel's own and one for those of the loops that are running.
_TINY_BYTES = 256
_SMALL_BYTES = 2 * 1024
_KERNELS_BYTES = 4 * 1024
_LOOPS_BYTES = 6 * 1024
# The total of those that a step puts there.
_CHOSEN_BYTES = 1024 * 1024

# Sizes in bytes saturate at one that no allocation can have.
_TOO_MUCH = "(1LL << 62)"
_TIMES = Formula(f"y <= 0 ? 0 : x > {_TOO_MUCH} / y ? {_TOO_MUCH} : x * y")
# Whole cache lines, so that threads share none; and never 0, for which NULL is no failure.
_PADDED = Formula(f"(x / {CACHE_LINE} + 1) * {CACHE_LINE}")


class Storage:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._stack_left, self._chosen_left, self._depth = _KERNELS_BYTES, _CHOSEN_BYTES, 0
        self._stack_shapes: dict[Array, list[int] | None] = {}
        self._pointers: dict[tuple[Array, bool], tuple[Text, str]] = {}
        # Locals that are plain C variables.
        self.scalars: set[str] = set()
        # The lines that allocate, and the pointers that they set.
        self.allocations: list[str] = []
        self.allocated: list[str] = []

    @contextlib.contextmanager
    def iteration(self) -> Iterator[None]:
        """What is declared in here takes the stack only until the end of a loop's body."""
        before = self._stack_left
        self._stack_left = before if self._depth else _LOOPS_BYTES
        self._depth += 1
        yield
        self._stack_left, self._depth = before, self._depth - 1

    def declare(self, array: Array, *, per_thread: bool = False, read: bool = True) -> list[str]:
        """The declaration of a local, after which `Context.cell` knows it."""
        context = self._context
        name, c_type = context.names.of(array.name), context.dialect.type(array.dtype)
        unused = [] if read else [f"(void){name};"]
        if not array.shape:
            self.scalars.add(array.name)
            context.spellings[array.name] = nested(name)
            return [f"{c_type} {name} = 0;", *unused]
        context.contiguous.add(array.name)
        if (shape := self._stack_shape(array)) is not None:
            context.spellings[array.name] = nested(name)
            extents = "".join(f"[{n}]" for n in shape)
            return [f"{_ALIGNED} {c_type} {name}{extents}{' = {0}' * array.zeroed};", *unused]
        context.spellings[array.name] = row_major(name, self.strides(array.extents))
        if (array, per_thread) not in self._pointers:
            memory = self.reserve(name, array.dtype, array.extents, per_thread=per_thread)
            self._pointers[array, per_thread] = memory
            if array.zeroed:
                self._mark_uncleared(memory[1], per_thread=per_thread)
        address, size = self._pointers[array, per_thread]
        flag = f"((char *){name})[{size} - 1]"
        clear = [f"{called('__builtin_memset', name, '0', size)};", f"{flag} = 1;"]
        return [
            f"{c_type} *restrict {name} = {address};",
            *(braced(f"if (!{flag})", clear) if array.zeroed else []),
        ]

    def _mark_uncleared(self, size: str, *, per_thread: bool) -> None:
        """Each thread clears its copy once, and records that in the last byte of padding."""
        context, memory = self._context, self.allocated[-1]
        copy = context.names.fresh("copy")
        count = self._threads() if per_thread else "1"
        head = f"for ({context.index_type} {copy} = 1; {memory} && {copy} <= {count}; {copy}++)"
        self.allocations += braced(head, [f"((char *){memory})[{copy} * {size} - 1] = 0;"])

    def _threads(self) -> Text:
        return self._context.dialect.openmp_query("threads", "omp_get_max_threads", 1)

    def as_parameter(self, array: Array) -> str:
        """How a function would take a local that has been declared."""
        name, c_type = self._context.names.of(array.name), self._context.dialect.type(array.dtype)
        if not array.shape:
            return f"{c_type} {name}"
        rows = "".join(f"[{n}]" for n in (self._stack_shape(array) or [])[1:])
        return f"{c_type} (*restrict {name}){rows}" if rows else f"{c_type} *restrict {name}"

    def strides(self, extents: Sequence[Affine]) -> list[Text]:
        return [self._context.indices.affine(each) for each in extents[1:]]

    def reserve(
        self, title: str, dtype: DType, extents: Sequence[Affine], *, per_thread: bool
    ) -> tuple[Text, str]:
        """Allocate up front, for every thread if need be. Gives our address, and its bytes."""
        context, dialect = self._context, self._context.dialect
        c_type = dialect.type(dtype)
        size, memory = (context.names.fresh(f"{title}_{part}") for part in ("bytes", "memory"))
        times = dialect.helper("times", _TIMES, [i64, i64], i64)
        product = Text(str(dtype.bytes))
        for extent in extents:
            product = called(times, product, context.indices.affine(extent))
        padded = called(dialect.helper("padded", _PADDED, [i64], i64), product)
        total, address = Text(size), Text(memory)
        if per_thread:
            thread = dialect.openmp_query("thread", "omp_get_thread_num", 0)
            total = called(times, size, self._threads())
            cells = infix(Text(size), "/", Text(str(dtype.bytes)))
            address = infix(address, "+", infix(thread, "*", cells))
        call = called(dialect.standard("aligned_alloc"), str(CACHE_LINE), total)
        self.allocations += [
            f"const {context.index_type} {size} = {padded};",
            f"{c_type} *const {memory} = {total} < {_TOO_MUCH} ? {call} : 0;",
        ]
        self.allocated.append(memory)
        context.as_parameter[size] = f"{context.index_type} {size}"
        context.as_parameter[memory] = f"{c_type} *restrict {memory}"
        return address, size

    def releases(self) -> list[str]:
        free = self._context.dialect.standard("free")
        return [f"{free}({memory});" for memory in self.allocated]

    def _stack_shape(self, array: Array) -> list[int] | None:
        if array not in self._stack_shapes:
            bounds = [
                e.constant if e.is_constant else constant_bound(e, TRUE) for e in array.extents
            ]
            shape = [max(bound, 1) for bound in bounds if bound is not None]
            size = math.prod(shape) * array.dtype.bytes
            fits = len(shape) == len(bounds) and self._takes_stack(array, size)
            self._stack_shapes[array] = shape if fits else None
        return self._stack_shapes[array]

    def _takes_stack(self, array: Array, size: int) -> bool:
        if array.memory == "heap":
            return False
        # Who builds the C can see to its threads' stacks. A Python caller only gets a crash.
        chosen = array.memory == "stack" and not self._context.dialect.hosted
        if chosen and size <= self._chosen_left:
            self._chosen_left -= size
        elif _TINY_BYTES < size <= min(_SMALL_BYTES, self._stack_left):
            self._stack_left -= size
        else:
            return size <= _TINY_BYTES
        return True
