"""Calls of C's library and of the compiler: mathematics, memory, and x86's vectors."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from pycparser import c_ast

from loopwright.frontend.c import library
from loopwright.frontend.c.operators import call
from loopwright.frontend.c.syntax import Node
from loopwright.ir.affine import FALSE, Affine, affine, choose, var
from loopwright.ir.expr import Const, Expr, Holds, Select
from loopwright.ir.types import DType, f32, f64, i64
from loopwright.prover.reading.arithmetic import whole
from loopwright.prover.reading.declaring import gathered
from loopwright.prover.reading.expressions import ValueReader
from loopwright.prover.reading.integers import ZERO, Strided
from loopwright.prover.reading.values import (
    LANE,
    Cursor,
    Fork,
    Fresh,
    Holder,
    Value,
    Vector,
    VectorType,
    Whole,
    cursors,
)
from loopwright.prover.routine import Need

_X86 = re.compile(r"_mm(256|512)?_(\w+)_([ps][sd])")
_LANEWISE: dict[str, Callable[..., Expr]] = {
    **{op: partial(call, op) for op in ("add", "sub", "mul", "div", "sqrt")},
    # The second operand wins a tie, and where either is a NaN.
    "min": lambda x, y: call("min", y, x),
    "max": lambda x, y: call("max", y, x),
    "fmadd": partial(call, "fma"),
    "fmsub": lambda x, y, z: call("fma", x, y, call("neg", z)),
    "fnmadd": lambda x, y, z: call("fma", call("neg", x), y, z),
}
_MALLOC_ALIGNMENT = 16
_ABORTING = "abort", "__builtin_trap", "__builtin_unreachable", "__assert_fail"


class LibraryReader(ValueReader):
    def known_call(self, name: str, node: Node) -> Value:
        nodes = node.args.exprs if node.args else []
        plain = name.removeprefix("__builtin_")
        if name in library.CONSTANTS:
            return library.CONSTANTS[name]
        if name in _ABORTING:
            self.demand(Need.NO_ABORT, FALSE)
            return None
        if plain == "posix_memalign":
            return self._memalign(node, *nodes)
        args = self.values(nodes)
        match plain, args:
            case ("prefetch" | "_mm_prefetch", _):
                for each in args:
                    self.discard(each)
                return None
            case "expect", [value, other]:
                self.discard(other)
                return self.to_number(value, i64)
            case "malloc", [size]:
                return self._fresh(node, size)
            case ("aligned_alloc", [alignment, size]) | ("_mm_malloc", [size, alignment]):
                return self._fresh(node, size, alignment)
            case "calloc", [count, size]:
                cells = self.product(self._bytes(count), self._bytes(size))
                return self._fresh(node, Whole(cells, i64), is_zeroed=True)
            case ("free" | "_mm_free", [pointer]):
                self._free(pointer)
                return None
            case "memset", [target, filler, size] if filler == whole(0):
                return self._copy(nodes, target, None, size)
            case "memcpy", [target, source, size]:
                return self._copy(nodes, target, source, size)
            case ("abs" | "labs" | "llabs", [value]) if self.as_whole(value):
                dtype = self.integer_type("int" if plain == "abs" else "long", False)
                if (known := self.affine_value(self.to_number(value, dtype))) is not None:
                    return Whole(Strided(choose(known >= 0, known, -known)), dtype)
        if (vector := self._x86(name, nodes, args)) is not NotImplemented:
            return vector
        if function := library.function(name, len(args), self.integer_type):
            return function(*map(self.data, args))
        raise self.refusal(f"a call of `{name}`")

    def _bytes(self, size: Value) -> Strided:
        found = self.offset(size)
        if not isinstance(found, Strided):
            raise self.refusal("a length that depends on data")
        self.measures |= found.names
        return found

    def _fresh(
        self, node: Node, size: Value, alignment: Value = None, is_zeroed: bool = False
    ) -> Fresh:
        aligned = self._bytes(alignment).constant if alignment else None
        key, mark = (node, self.calls), self.mark()[0]
        return Fresh(self._bytes(size), is_zeroed, aligned or _MALLOC_ALIGNMENT, key, mark)

    def _memalign(self, node: Node, target: Node, alignment: Node, size: Node) -> Value:
        match target:
            case c_ast.Cast(expr=c_ast.UnaryOp(op="&", expr=c_ast.ID() as variable)):
                holder = self.location(variable)
                assert isinstance(holder, Holder)
                self.assign(holder, self._fresh(node, *self.values((size, alignment))), variable)  # type: ignore[arg-type]
                return whole(0)
        raise self.refusal("memory that gets its type later than it is allocated")

    def _free(self, pointer: Value) -> None:
        if pointer is None:
            return
        for when, each in cursors(self.pointer(pointer)):
            held = each.buffer.held
            is_start = all(at == ZERO for at in each.indices) and not any(each.lookups)
            is_own = held and (held.depth, held.level) == (len(self.levels), self.concurrent_level)
            if not (held and is_start and is_own):
                raise self.refusal("a `free` of what was not allocated at this level")
            flag = self.current(held)
            if not isinstance(flag, Whole):
                raise self.refusal("a `free` of what may have been freed")
            self.demand(Need.VALID_CALL, ~when | flag.value.linear.equals(1))
            self.known[held] = Whole(Strided(choose(when, affine(0), flag.value.linear)), i64)

    def _copy(self, nodes: list[Node], target: Value, source: Value, size: Value) -> Value:
        """`memcpy`, or without a source a `memset` to zero."""
        ends = [self.pointer(each) for each in (target, source) if each is not None]
        dtypes = {each.buffer.dtype for end in ends for _, each in cursors(end)}
        if len(dtypes) > 1:
            raise self.refusal("a copy between two types")
        dtype = dtypes.pop()
        ends = [self.settled(self.retyped(each, dtype)) for each in ends]
        first = next(cursors(ends[0]))[1].buffer
        lengths = self._lengths(self._bytes(size), dtype, first.rows)
        if source is not None:
            self._require_apart(ends[0], ends[1], lengths)
        with ExitStack() as loops:
            offset = ZERO
            for length in lengths:
                self.demand(Need.LENGTH, length >= 0, is_undefined=len(lengths) == 1)
            for length in lengths:
                at = loops.enter_context(self.loop_over(length))
                offset = self.product(offset, Strided(length)) + Strided(at)
            cells = [self.moved(each, offset) for each in ends]
            value = self.load(cells[1], nodes[1], True) if source is not None else Const(0, dtype)
            self.store(cells[0], self.data(value), nodes[0], True)
        return target

    def _lengths(self, size: Strided, dtype: DType, rows: tuple[Affine, ...]) -> list[Affine]:
        """The extents of the loops that pass over so many bytes: whole rows, and their number."""
        unit = dtype.bytes
        if any(
            (each // unit) * unit != each for each in (size.linear, *dict(size.products).values())
        ):
            raise self.refusal("a length that is not plainly a number of elements")
        size = Strided(size.linear // unit, tuple((f, by // unit) for f, by in size.products))
        lengths: list[Affine] = []
        for row in reversed(rows):
            if row.is_constant and row.constant > 0 and not size.products:
                count, rest = (
                    Strided(size.linear // row.constant),
                    Strided(size.linear % row.constant),
                )
            else:
                count, rest = size.divided(row)
                if rest.linear == row:
                    count, rest = count + Strided(affine(1)), rest - Strided(row)
            if rest != ZERO:
                break
            size, lengths = count, [row, *lengths]
        if len(size.products) == 1 and size.linear == affine(0) and not rows:
            factors, by = size.products[0]
            return [factors[0] * by.constant, *factors[1:]] if by.is_constant else [by, *factors]
        if (outer := self.as_affine(size)) is None:
            raise self.refusal("a length that is not affine")
        return lengths if lengths and outer == affine(1) else [outer, *lengths]

    def _require_apart(
        self, one: Cursor | Fork, other: Cursor | Fork, lengths: list[Affine]
    ) -> None:
        for first_when, first in cursors(one):
            for second_when, second in cursors(other):
                if first.buffer is second.buffer and not self.holds(~(first_when & second_when)):
                    gaps = [a - b for a, b in zip(first.indices, second.indices, strict=True)]
                    if (
                        len(lengths) > 1
                        or any(e.products for e in gaps)
                        or any(first.lookups + second.lookups)
                    ):
                        raise self.refusal("a `memcpy` within one array")
                    apart = (gaps[-1].linear >= lengths[0]) | (-gaps[-1].linear >= lengths[0])
                    for gap in gaps[:-1]:
                        apart |= ~gap.linear.equals(0)
                    self.demand(Need.VALID_CALL, apart, is_undefined=False)

    def _x86(self, name: str, nodes: list[Node], args: list[Value]) -> Value:
        vectors = [each for each in args if isinstance(each, Vector)]
        if re.fullmatch(r"_mm\d*_cvt(sd_f64|ss_f32)", name):
            return self._part(vectors[0], 0, 1).lane(affine(0))
        if re.fullmatch(r"_mm256_castp.256_p.128", name) and name[12] == name[-4]:
            return self._part(vectors[0], 0, vectors[0].lanes // 2)
        if re.fullmatch(r"_mm256_extractf128_p.|__builtin_ia32_vextractf128_p.256", name):
            half = vectors[0].lanes // 2
            return self._part(vectors[0], half * (self.constant(nodes[1]) & 1), half)
        if not (found := _X86.fullmatch(name)):
            return NotImplemented  # type: ignore[no-any-return]
        op, dtype = found[2], f64 if found[3][1] == "d" else f32
        lanes, is_packed = int(found[1] or 128) // dtype.bits, found[3][0] == "p"
        kind = VectorType(dtype, lanes, 1 if op.endswith("u") else lanes * dtype.bytes)
        lane, block = var(LANE), 128 // dtype.bits
        match op, is_packed:
            case _, True if op in _LANEWISE:
                return Vector(_LANEWISE[op](*(each.value for each in vectors)), lanes)
            case _, False if op in _LANEWISE and len(vectors) > 1:
                self.discard(vectors[1])
                first = _LANEWISE[op](*(each.lane(affine(0)) for each in vectors))
                return Vector(Select(Holds(lane <= 0), first, vectors[0].value), lanes)
            case (("load" | "loadu"), True):
                return self.load(self.retyped(self.pointer(args[0]), kind), nodes[0], True)
            case (("store" | "storeu"), True):
                place = self.retyped(self.pointer(args[0]), kind)
                self.store(place, vectors[0], nodes[0], True)
                return None
            case "broadcast", False:
                cell = self.load(self.retyped(self.pointer(args[0]), dtype), nodes[0], True)
                return Vector(self.data(cell), lanes)
            case "setzero", True:
                return Vector(Const(0, dtype), lanes)
            case (("set1" | "set" | "setr"), True):
                parts = [self.data(self.to_number(each, dtype)) for each in args]
                return gathered(
                    parts * lanes if op == "set1" else parts[:: -1 if op == "set" else 1]
                )
            case "hadd", True:
                start, half = lane // block * block, block // 2
                pairs = [start + (lane - start - shift) * 2 for shift in (0, half)]
                sums = (
                    call("add", v.lane(at), v.lane(at + 1))
                    for v, at in zip(vectors, pairs, strict=True)
                )
                return Vector(Select(Holds(lane % block < half), *sums), lanes)
            case (("unpackhi" | "unpacklo"), True) if dtype == f64:
                at = lane // 2 * 2 + (op == "unpackhi")
                picks = (self._part(each, 0, lanes).lane(at) for each in vectors)
                return Vector(Select(Holds(lane % 2 <= 0), *picks), lanes)
            case "movehl", True:
                low, high = self._part(vectors[1], 2, 4), self._part(vectors[0], 0, 4)
                return Vector(Select(Holds(lane < 2), low.value, high.value), lanes)
        return NotImplemented  # type: ignore[no-any-return]

    def _part(self, vector: Vector, first: int, lanes: int) -> Vector:
        """The other lanes are computed too."""
        self.discard(vector)
        return vector.shifted(first, lanes)
