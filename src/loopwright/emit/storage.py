"""Declarations of locals. All heap memory is allocated up front, before anything is written."""

import math
from functools import reduce
from typing import NamedTuple

from loopwright.emit.context import Context
from loopwright.emit.text import Text, called, infix
from loopwright.ir.affine import Affine, Choice, maximum
from loopwright.ir.code import Alloc
from loopwright.ir.program import Array
from loopwright.lower.job import CACHE_LINE

_ALIGNED = f"__attribute__((__aligned__({CACHE_LINE})))"
# In cells. C has no type for what could not be allocated.
_LONGEST_ROW = 2**32


class _Request(NamedTuple):
    """A buffer, with its bytes and its number of copies as C."""

    name: str
    size: str
    copies: str


class Allocator:
    """If it `pools`, the buffers share one block. malloc keeps a block of up to 32 MiB for the next
    call, and a larger one has huge pages throughout. Many blocks would get neither."""

    def __init__(self, context: Context, *, pools: bool = False) -> None:
        self._context, self._pools = context, pools
        self._buffers: dict[tuple[Array, bool], str] = {}
        self._requests: list[_Request] = []
        # The lines that allocate, and those that free.
        self.allocations: list[str] = []
        self.releases: list[str] = []

    @property
    def allocated(self) -> list[str]:
        """Pointers that are null if there was no memory."""
        return [f"{each}.{self._context.dialect.use('cells')}" for each in self._buffers.values()]

    def finish(self) -> None:
        """Allocate what has been declared."""
        if not self._pools or len(self._requests) < 2:
            for each in self._requests:
                self._allocate(each)
            return
        names, use = self._context.names, self._context.dialect.use
        pool, rest = names.define("pool"), names.fresh("rest")
        shares = (called(use("share"), size, copies).code for _, size, copies in self._requests)
        self.releases += (f"{use('GIVE_BACK')}({each.name});" for each in self._requests)
        self._allocate(_Request(pool, " + ".join(shares), "1"))
        self.allocations.append(f"char *{rest} = {pool}.{use('cells')};")
        for name, size, copies in self._requests:
            part = called(use("take"), f"&{rest}", size, copies)
            self.allocations.append(f"const {use('buffer')} {name} = {part};")

    def declare(self, local: Alloc, initial: Text | None, *, constant: bool) -> list[str]:
        """The declaration of a local, after which `Context.cell` knows it."""
        context, array = self._context, local.array
        name, c_type = context.names.of(array.name), context.dialect.stored_type(array.dtype)
        context.spellings[array.name] = context.nested(array.name)
        if not array.shape:
            return [f"{'const ' * constant}{c_type} {name} = {initial or 0};"]
        if local.on_stack is not None:
            extents = "".join(f"[{n}]" for n in local.on_stack)
            return [f"{_ALIGNED} {c_type} {name}{extents}{' = {0}' * array.zeroed};"]
        if not _has_fixed_rows(array):
            context.spellings[array.name] = context.row_major(array.name, _rows(array))
        if (key := (array, local.per_thread)) not in self._buffers:
            self._buffers[key] = self._reserve(local)
        dialect, buffer = context.dialect, context.variable(self._buffers[key])
        number = dialect.use("THREAD") if local.per_thread else "0"
        address = called(dialect.use("cleared_copy" if array.zeroed else "copy"), buffer, number)
        return [f"{self.as_parameter(local)} = {address};"]

    def as_parameter(self, local: Alloc) -> str:
        """How a function would take a local that has been declared."""
        context, array = self._context, local.array
        name, c_type = context.names.of(array.name), context.dialect.stored_type(array.dtype)
        if not array.shape:
            return f"{c_type} {name}"
        fixed = [each.constant for each in array.extents] if _has_fixed_rows(array) else ()
        rows = "".join(f"[{n}]" for n in (local.on_stack or fixed)[1:])
        return f"{c_type} (*restrict {name}){rows}" if rows else f"{c_type} *restrict {name}"

    def _reserve(self, local: Alloc) -> str:
        context, dialect, array = self._context, self._context.dialect, local.array
        own = context.names.of(array.name).rstrip("_")
        name, c_type = context.names.define(f"{own}_memory"), dialect.use("buffer")
        # In floating point, which cannot overflow. Two negative extents must not make it large.
        is_product = sum(not each.is_constant for each in array.extents) > 1
        extents = (
            maximum(each, 0) if is_product and each.terms else each for each in array.extents
        )
        factors = map(context.indices.affine, extents)
        size = reduce(lambda a, b: infix(a, "*", b), factors, Text(f"{array.dtype.bytes}.0"))
        context.as_parameter[name] = f"{c_type} {name}"
        request = _Request(name, size.code, dialect.use("THREADS") if local.per_thread else "1")
        if local.reserved and not array.zeroed:
            room, cells = context.names.fresh(f"{own}_room"), local.reserved // array.dtype.bytes
            self.allocations.append(f"{_ALIGNED} {dialect.type(array.dtype)} {room}[{cells}];")
            self._allocate(request, room)
        else:
            self._requests.append(request)
        return name

    def _allocate(self, request: _Request, room: str | None = None) -> None:
        """In `room` on the stack, if there is one and that is enough."""
        dialect, (name, size, copies) = self._context.dialect, request
        value = called(dialect.use("allocate"), size, copies)
        block = f"{name}.{dialect.use('block')}"
        release = f"{dialect.standard('free')}({block});"
        if room is not None:
            value, release = (
                called(dialect.use("ALLOCATE_IN"), room, size),
                f"if ({block}) {release}",
            )
        self.allocations.append(f"const {dialect.use('buffer')} {name} = {value};")
        if dialect.is_standalone:
            self.allocations.append(f"{called(dialect.use('advise'), name, copies)};")
        self.releases.append(release)


def _rows(array: Array) -> list[Affine]:
    """An extent that is zero unless some cell is used need not be tested at each use."""
    rows = []
    for extent in array.extents[1:]:
        match extent:
            case Affine([(Choice(_, length, Affine((), 0)), 1)], 0):
                rows.append(length)
            case _:
                rows.append(extent)
    return rows


def _has_fixed_rows(array: Array) -> bool:
    """C can then do the arithmetic of its subscripts."""
    rows = array.extents[1:]
    is_fixed = all(each.is_constant and each.constant > 0 for each in rows)
    return is_fixed and math.prod(each.constant for each in rows) < _LONGEST_ROW
