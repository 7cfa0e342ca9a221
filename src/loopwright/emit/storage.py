"""Declarations of locals. All heap memory is allocated up front, before anything is written."""

from typing import NamedTuple

from loopwright.emit.context import Context
from loopwright.emit.text import Text, braced, called, infix
from loopwright.ir.code import Alloc
from loopwright.ir.intrinsics import Formula
from loopwright.ir.program import Array
from loopwright.ir.types import i64
from loopwright.lower.job import CACHE_LINE

_ALIGNED = f"__attribute__((__aligned__({CACHE_LINE})))"
# Sizes in bytes saturate at one that no allocation can have.
_TOO_MUCH = "(1LL << 62)"
_TIMES = Formula(f"y <= 0 ? 0 : x > {_TOO_MUCH} / y ? {_TOO_MUCH} : x * y")
# Whole cache lines, so that threads share none; and never 0, for which NULL is no failure.
_PADDED = Formula(f"(x / {CACHE_LINE} + 1) * {CACHE_LINE}")
# glibc's `aligned_alloc` does not reuse the block that the call before has freed.
_ALIGN = (
    f"#define $aligned(p) ((void *)((char *)(p) + (-(__UINTPTR_TYPE__)(p) & {CACHE_LINE - 1})))"
)


class _Reserved(NamedTuple):
    """The variables that hold an allocation's address, and the bytes of one copy. Up to `room`
    bytes lie on the stack."""

    memory: str
    size: str
    room: int


class Allocator:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._reserved: dict[tuple[Array, bool], _Reserved] = {}
        # The lines that allocate.
        self.allocations: list[str] = []

    @property
    def allocated(self) -> list[str]:
        return [self._context.names.of(each.memory) for each in self._reserved.values()]

    def declare(self, local: Alloc, initial: Text | None, *, constant: bool) -> list[str]:
        """The declaration of a local, after which `Context.cell` knows it."""
        context, array = self._context, local.array
        name, c_type = context.names.of(array.name), context.dialect.type(array.dtype)
        context.spellings[array.name] = context.nested(array.name)
        if not array.shape:
            return [f"{'const ' * constant}{c_type} {name} = {initial or 0};"]
        if local.on_stack is not None:
            extents = "".join(f"[{n}]" for n in local.on_stack)
            return [f"{_ALIGNED} {c_type} {name}{extents}{' = {0}' * array.zeroed};"]
        context.spellings[array.name] = context.row_major(array.name, array.extents[1:])
        if (key := (array, local.per_thread)) not in self._reserved:
            self._reserved[key] = self._reserve(local)
        memory, size, _ = self._reserved[key]
        address = self._aligned(context.variable(memory).code)
        if local.per_thread:
            thread = context.dialect.openmp_query("thread", "omp_get_thread_num", 0)
            cells = infix(context.variable(size), "/", Text(str(array.dtype.bytes)))
            address = infix(Text(f"({c_type} *){address}"), "+", infix(thread, "*", cells))
        lines = [f"{c_type} *restrict {name} = {address};"]
        if not array.zeroed:
            return lines
        # Each thread clears its copy once, and records that in the last byte of padding.
        flag = f"((char *){name})[{context.variable(size)} - 1]"
        clear = f"{called('__builtin_memset', name, '0', context.variable(size))};"
        return lines + braced(f"if (!{flag})", [clear, f"{flag} = 1;"])

    def as_parameter(self, local: Alloc) -> str:
        """How a function would take a local that has been declared."""
        context, array = self._context, local.array
        name, c_type = context.names.of(array.name), context.dialect.type(array.dtype)
        if not array.shape:
            return f"{c_type} {name}"
        rows = "".join(f"[{n}]" for n in (local.on_stack or ())[1:])
        return f"{c_type} (*restrict {name}){rows}" if rows else f"{c_type} *restrict {name}"

    def releases(self) -> list[str]:
        free = self._context.dialect.standard("free")
        return [
            f"if ({size} > {room}) " * bool(room) + f"{free}({memory});"
            for memory, (_, size, room) in zip(self.allocated, self._reserved.values(), strict=True)
        ]

    def _aligned(self, memory: str) -> Text:
        return called(self._context.dialect.macro("aligned", [_ALIGN]), memory)

    def _reserve(self, local: Alloc) -> _Reserved:
        context, dialect, array = self._context, self._context.dialect, local.array
        c_type, integer = dialect.type(array.dtype), context.index_type
        size, memory = (context.names.define(f"{array.name}_{n}") for n in ("bytes", "memory"))
        times = dialect.helper("times", _TIMES, [i64, i64], i64)
        product = Text(str(array.dtype.bytes))
        for extent in array.extents:
            product = called(times, product, context.indices.affine(extent))
        padded = called(dialect.helper("padded", _PADDED, [i64], i64), product)
        total, copies = Text(size), Text("1")
        if local.per_thread:
            copies = dialect.openmp_query("threads", "omp_get_max_threads", 1)
            total = called(times, size, copies)
        call = called(dialect.allocator(), infix(total, "+", Text(str(CACHE_LINE))))
        address = f"{total} < {_TOO_MUCH} ? {call} : 0"
        self.allocations.append(f"const {integer} {size} = {padded};")
        if local.reserved:
            room, cells = (
                context.names.fresh(f"{array.name}_room"),
                local.reserved // array.dtype.bytes,
            )
            self.allocations.append(f"{_ALIGNED} {c_type} {room}[{cells}];")
            address = f"{size} <= {local.reserved} ? {room} : {address}"
        self.allocations.append(f"void *const {memory} = {address};")
        if array.zeroed:
            copy = context.names.fresh("copy")
            head = f"for ({integer} {copy} = 1; {memory} && {copy} <= {copies}; {copy}++)"
            flag = f"((char *){self._aligned(memory)})[{copy} * {size} - 1]"
            self.allocations += braced(head, [f"{flag} = 0;"])
        context.as_parameter[size] = f"{integer} {size}"
        context.as_parameter[memory] = f"void *{memory}"
        return _Reserved(memory, size, local.reserved)
