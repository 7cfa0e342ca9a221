"""Our helpers for arithmetic, teams and memory."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import cast

from pycparser import c_ast

from loopwright.frontend.c.operators import limits
from loopwright.frontend.c.syntax import Node
from loopwright.frontend.c.tokens import TOKEN, texts
from loopwright.ir.affine import FALSE, TRUE, Affine, Choice, Extremum, choose
from loopwright.ir.expr import Call, Expr, Select
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.types import DType, i32, i64
from loopwright.prover.output.paths import Choices
from loopwright.prover.reading.arithmetic import whole
from loopwright.prover.reading.integers import Strided, extreme, magnitude
from loopwright.prover.reading.interface import FunctionReader
from loopwright.prover.reading.pragmas import OpenMpPragma
from loopwright.prover.reading.trees import changed_names
from loopwright.prover.reading.values import (
    Cursor,
    Holder,
    PointerType,
    Pointing,
    RowType,
    Truth,
    Type,
    Value,
    Whole,
    element_of,
)

_CACHE_LINE = 64
_CHUNK = re.compile(r"schedule\(dynamic(, ([^/]*) / \([1-9]\d? \* (\w+)\) \+ 1)\)")
_TEAMWORK = ("join", "leave", "finish")


@dataclass(eq=False)
class _Allocation:
    """The value of a variable of the type `lw_buffer`."""

    # The bytes of a cell, and the extents.
    unit: int
    shape: tuple[Affine, ...]
    is_per_thread: bool
    # None until the code has asked.
    exists: bool | None = None
    is_freed: bool = False
    # The variables that point to a copy.
    users: list[Holder] = field(default_factory=list)


class BufferReader(FunctionReader):
    """A thread's copy of a buffer is read as an array that is made where the pointer to it is
    declared, with whatever was in it before."""

    # The names in helpers.c of the file's own, and the intrinsics that its formulas compute.
    helpers: Mapping[str, str]
    intrinsics: Mapping[str, tuple[str, DType]]
    choices: Choices
    is_starved = False
    _subscripts = 0
    # The OpenMP constructs round the reader.
    _constructs: tuple[str, ...] = ()

    def is_small(self, value: Strided, dtype: DType) -> bool:
        """A product may overflow. One in a subscript wraps as addresses do, and then the check of
        bounds shows that it has not. An original's signed one is undefined if it does."""
        if not value.products:
            return super().is_small(value, dtype)
        if (self._subscripts and dtype.bits == 64) or (self.is_original and dtype.kind == "int"):
            return True
        terms = ((*factors, by) for factors, by in (((), value.linear), *value.products))
        most = sum(math.prod(magnitude(each, self.magnitudes) for each in term) for term in terms)
        return most <= limits(dtype)[1]

    @contextmanager
    def _in_subscript(self, node: Node) -> Iterator[None]:
        self._subscripts += isinstance(node, c_ast.ArrayRef)
        try:
            yield
        finally:
            self._subscripts -= isinstance(node, c_ast.ArrayRef)

    def location(self, node: Node) -> Holder | Pointing:
        with self._in_subscript(node):
            return super().location(node)

    def helper(self, node: Node) -> str | None:
        """Which of ours a name or a call is."""
        match node:
            case c_ast.ID(name=name) | c_ast.FuncCall(name=c_ast.ID(name=name)):
                is_hidden = name in self.names or self.source.find(name) is not None
                return None if is_hidden else self.helpers.get(name)
        return None

    @property
    def is_at_top(self) -> bool:
        """Whether it is in generated code, outside all loops and branches."""
        return self.where == TRUE and self.guard is None and not (self.levels or self.is_original)

    def choice(self) -> bool:
        if not self.is_at_top:
            raise self.refusal("a test of a helper's that is inside a loop or a branch")
        return self.choices.next()

    def call(self, node: Node) -> Value:
        args = node.args.exprs if node.args else []
        match self.helper(node), args:
            case (("min" | "max" | "floordiv" | "floormod") as op, [left, right]):
                return self._on_indices(op, left, right)
            case (("sqrt" | "sqrtf") as function, [_]):
                return self.known_call(function, node)
            case "start", [worth, c_ast.Constant()]:
                self.discard(self.value(worth))
                return whole(0)
            case op, [c_ast.UnaryOp(op="&", expr=c_ast.ID()), *rest] if op in _TEAMWORK:
                self.values(rest)
                return whole(0)
            case "advise", [c_ast.ID() as buffer, _]:
                self._allocation(buffer)
                return None
            case None, _:
                return self._other_call(node, args)
        raise self.refusal(f"this use of `{node.name.name}`")

    def _other_call(self, node: Node, args: list[Node]) -> Value:
        name = getattr(node.name, "name", "")
        match args:
            case [each] if name in ("free", "__builtin_free") and self._member(each) == "block":
                self._release(self._allocation(each.name))
                return None
        if name in self.intrinsics and name not in self.names:
            op, dtype = self.intrinsics[name]
            mark, state = self.mark(), self.here()
            values = self.values(args)
            if any(isinstance(each, Expr) and not self.as_whole(each) for each in values):
                return self._intrinsic(op, dtype, values)
            self.forget_since(mark)
            self.resume(state)
        return super().call(node)

    def _intrinsic(self, op: str, dtype: DType, values: list[Value]) -> Expr:
        entry = INTRINSICS[op]
        typed = zip(values, entry.operand_types(dtype), strict=True)
        operands = tuple(self.data(self.to_number(*each)) for each in typed)
        if op != "lw.pick":
            return Call(op, operands, entry.result_type(dtype))
        then, otherwise, test = operands
        # Unlike `?:`, it evaluates both.
        self.discard(then)
        self.discard(otherwise)
        return Select(test, then, otherwise)

    def _on_indices(self, op: str, *nodes: Node) -> Whole:
        left, right = (self.affine_value(self.to_number(e, i64)) for e in self.values(nodes))
        if left is None or right is None:
            raise self.refusal("a bound that depends on data, or is not affine")
        if op in ("min", "max"):
            return Whole(Strided(extreme(op, left, right)), i64)
        if not right.is_constant or right.constant < 1:
            raise self.refusal("a division by what may not be positive")
        return Whole(
            Strided(left // right.constant if op == "floordiv" else left % right.constant), i64
        )

    def _member(self, node: Node) -> str | None:
        is_member = isinstance(node, c_ast.StructRef) and isinstance(node.name, c_ast.ID)
        return self.helpers.get(node.field.name) if is_member and node.type == "." else None

    def value(self, node: Node) -> Value:
        if self._member(node) != "cells":
            with self._in_subscript(node):
                return super().value(node)
        allocation = self._allocation(node.name)
        if self.where == FALSE:
            return Truth(FALSE)
        if allocation.exists is None:
            allocation.exists = self.choice()
            self.is_starved |= not allocation.exists
        return Truth(TRUE if allocation.exists else FALSE)

    def _statement(self, node: Node) -> None:
        match node:
            case c_ast.If(
                cond=test, iftrue=c_ast.FuncCall(args=c_ast.ExprList(exprs=[freed])), iffalse=None
            ) if self._member(test) == self._member(freed) == "block":
                # It does nothing to a null pointer anyway.
                self.perform(node.iftrue)
            case c_ast.Decl(init=init) if self.helper(init) in ("allocate", "ALLOCATE_IN"):
                holder = self.variable(node.name, i32, node)
                self.assign(holder, self._allocated(init))
                self.names[node.name] = holder
            case c_ast.Decl(init=init) if self.helper(init) in ("copy", "cleared_copy"):
                self._declare_copy(node, *init.args.exprs)
            case _:
                super()._statement(node)

    def directed(self, pragma: Node, rest: Iterator[Node]) -> None:
        found, outer = OpenMpPragma.of(pragma.string), self._constructs
        if found is not None and found.having("num_threads"):
            raise self.refusal("a team that may have more threads than buffers have copies")
        self._constructs += (found.name,) if found else ()
        if found is not None and (chunk := _CHUNK.search(pragma.string)):
            self._require_chunk(chunk[2], chunk[3])
            pragma = c_ast.Pragma(pragma.string.replace(chunk[1], ""), pragma.coord)
        try:
            super().directed(pragma, rest)
        finally:
            self._constructs = outer

    def _require_chunk(self, trips: str, threads: str) -> None:
        """Any positive size of chunks will do."""
        mark = self.mark()[0]
        node = self.source.expression(TOKEN.findall(trips), self.place)
        count = self.length(node)
        parts = (count.linear, *(each for factors, by in count.products for each in (*factors, by)))
        is_pure = mark == self.mark()[0] and not any(changed_names(node))
        if not (
            is_pure
            and self.helpers.get(threads) == "TEAM_SIZE"
            and all(map(self.is_natural, parts))
        ):
            raise self.refusal("a size of chunks that may not be positive")

    def _allocation(self, node: Node) -> _Allocation:
        found = self.value(node)
        if not isinstance(found, _Allocation):
            raise self.refusal(f"`{node.name}` is no buffer")
        return found

    def _allocated(self, call: Node) -> _Allocation:
        if not self.is_at_top or self._constructs:
            raise self.refusal("a buffer that is allocated inside a loop or a branch")
        if self.helper(call) == "ALLOCATE_IN":
            room, size = call.args.exprs
            self._require_spare(room)
            return _Allocation(*self._measures(size), False)
        size, copies = call.args.exprs
        is_per_thread = self.helper(copies) == "THREADS"
        if not is_per_thread and self.constant(copies) != 1:
            raise self.refusal("this number of copies")
        return _Allocation(*self._measures(size), is_per_thread)

    def _require_spare(self, room: Node) -> None:
        """An array that nothing else names."""
        found = self.lookup(room.name) if isinstance(room, c_ast.ID) else None
        is_array = isinstance(found, Holder) and found.home and found.home.buffer.rank
        if not is_array or texts(self.source.tokens).count(room.name) != 2:
            raise self.refusal("a buffer that may lie in other data")

    def _measures(self, node: Node) -> tuple[int, tuple[Affine, ...]]:
        """Of `8.0 * n * m`, which is exact in floating point wherever `lw_allocate` succeeds."""
        extents, exists = list[Affine](), TRUE
        while isinstance(node, c_ast.BinaryOp) and node.op == "*":
            if (extent := self.as_affine(self.length(node.right))) is None:
                raise self.refusal("an extent that is not affine")
            # Where an extent is not positive, no subscript is in bounds whatever is allocated.
            match extent:
                case Affine([(Extremum("max", (value, Affine((), 0))), 1)], 0):
                    extent = value
                case Affine([(Choice(condition, value, Affine((), 0)), 1)], 0):
                    extent, exists = value, exists & condition
            extents.insert(0, extent)
            node = node.left
        if not (
            extents and isinstance(node, c_ast.Constant) and re.fullmatch(r"\d+\.0", node.value)
        ):
            raise self.refusal("this size of a buffer")
        return int(float(node.value)), (choose(exists, extents[0], Affine()), *extents[1:])

    def _declare_copy(self, node: Node, buffer: Node, which: Node) -> None:
        allocation = self._allocation(buffer)
        if self.helper(which) == "THREAD":
            is_own = allocation.is_per_thread and self._constructs in (
                ("parallel",),
                ("parallel", "for"),
            )
        else:
            is_own = self.constant(which) == 0 and not self._constructs
        is_free = not any(each in self.known for each in allocation.users)
        if not (is_own and is_free and allocation.exists) or allocation.is_freed:
            raise self.refusal(f"`{node.name}` may not have its memory to itself")
        pointer = self.type_of(node.type)
        cell = element_of(pointer.target) if isinstance(pointer, PointerType) else None
        if (
            not isinstance(pointer, PointerType)
            or not isinstance(cell, DType)
            or cell.bytes != allocation.unit
        ):
            raise self.refusal(f"`{node.name}` has another type than its buffer")
        rows = reduce(
            lambda inner, n: RowType(inner, Strided(n)), allocation.shape[:0:-1], cast(Type, cell)
        )
        start = self.allocated(
            node.name, RowType(rows, Strided(allocation.shape[0])), None, _CACHE_LINE
        )
        start.buffer.inferred = False
        start.buffer.held = Holder("held", i64, None, self.concurrent_level, len(self.levels))
        self.known[start.buffer.held] = whole(1, i64)
        holder = self.variable(node.name, pointer, node)
        super().assign(holder, replace(start, target=rows))
        self.routine.stale.add(start.buffer.name)
        self.names[node.name] = holder
        allocation.users.append(holder)

    def assign(self, holder: Holder, value: Value | _Allocation, node: Node | None = None) -> None:
        if isinstance(value, _Allocation):
            if node is not None or holder.home is not None:
                raise self.refusal("an assignment of a buffer")
            self.known[holder] = cast(Value, value)
            return
        if node is not None and isinstance(value, Cursor):
            # It could outlive a thread's turn with a buffer.
            raise self.refusal("an assignment of a pointer")
        super().assign(holder, value, node)

    def _release(self, allocation: _Allocation) -> None:
        if allocation.is_freed or not self.is_at_top or self._constructs:
            raise self.refusal("a buffer may be freed twice")
        allocation.is_freed = True
        for each in allocation.users:
            if isinstance(start := self.known.get(each), Cursor) and start.buffer.held:
                self.known[start.buffer.held] = whole(0, i64)
