"""Loops whose shape depends on the machine, read as the one plain loop that each stands for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from copy import copy

from pycparser import c_ast

from loopwright.frontend.c.syntax import ASSEMBLY, Node
from loopwright.frontend.c.tokens import texts
from loopwright.ir.affine import Affine, var
from loopwright.ir.expr import Access, Cast, names_in, walk
from loopwright.ir.types import DType, f32, f64, i64
from loopwright.prover.output.reductions import ReductionReader
from loopwright.prover.reading.arithmetic import whole
from loopwright.prover.reading.integers import Strided
from loopwright.prover.reading.trees import changed_names, parts_of
from loopwright.prover.reading.values import Cursor, Holder, Pointing, Value, Whole

_VECTORS = {"DOUBLES": f64, "FLOATS": f32}
_WIDEST = 64
_GAP = "?gap"


class LoopReader(ReductionReader):
    # In a loop over vectors: the type of their lanes, and the counter.
    _lanes_of: tuple[DType, str] | None = None

    def run_all(self, nodes: Iterable[Node]) -> None:
        super().run_all(self._without_peels(list(nodes)))

    def _without_peels(self, nodes: list[Node]) -> Iterator[Node]:
        """Lazily, so that the reader is there when one is checked."""
        while nodes:
            match nodes:
                case [
                    c_ast.Decl(init=gap),
                    c_ast.For(),
                    c_ast.Pragma(string="omp simd"),
                    c_ast.For(),
                    *_,
                ] if gap and any(self.helper(part) == "CELLS_TO_LINE" for part in parts_of(gap)):
                    self._require_one_loop(nodes[0], nodes[1], nodes[3])
                    self.names[nodes[0].name] = whole(0, i64)
                    del nodes[:2]
            yield nodes.pop(0)

    def _require_one_loop(self, gap: Node, first: Node, second: Node) -> None:
        """However many iterations are peeled, two loops run what the second does if none is."""
        self.place, heads = gap.coord, (first.init, first.cond, second.init, second.cond)
        named = {
            part.name for each in heads for part in parts_of(each) if isinstance(part, c_ast.ID)
        }
        is_steady = named.isdisjoint(changed_names(second.stmt)) and not _count(
            second.stmt, gap.name
        )
        self.magnitudes[_GAP], where = _WIDEST, self.where
        self.where &= (var(_GAP) >= 0) & (var(_GAP) < _WIDEST)
        with self.scope():
            self.declare(gap)
            peeled = self.affine_value(self.fetched(self._holder(gap.name)))
            (name, start, middle), (other, resumed, end) = map(self._range, (first, second))
        is_whole = peeled is not None and middle == resumed == start + peeled
        is_whole &= _GAP not in start.names | end.names
        is_within = is_whole and self.holds(
            (middle >= start) & (middle.equals(start) | (middle <= end))
        )
        self.where = where
        is_alike = name == other and _is_same(first.stmt, second.stmt)
        if not (is_steady and is_within and is_alike and self.type_of(gap.type) == i64):
            raise self.refusal("the peeled iterations and the rest may not make up one loop")

    def _range(self, loop: Node) -> tuple[str, Affine, Affine]:
        """The counter of a loop that counts up in 64 bits, its start, and its exclusive end."""
        match loop.init, loop.cond:
            case c_ast.DeclList(decls=[counter]), c_ast.BinaryOp(
                op="<" | "<=", left=c_ast.ID(name=name)
            ):
                mark = self.mark()[0]
                start, end = map(self.affine_value, self.values((counter.init, loop.cond.right)))
                is_plain = counter.name == name and not _count(loop.cond.right, name)
                is_plain &= self.type_of(counter.type) == i64 and mark == self.mark()[0]
                is_plain &= not any(changed_names(loop.init)) and not any(changed_names(loop.cond))
                if (
                    is_plain
                    and start is not None
                    and end is not None
                    and _counts_up(loop.next, name)
                ):
                    return name, start, end + (loop.cond.op == "<=")
        raise self.refusal("the head of this loop")

    def _statement(self, node: Node) -> None:
        match node:
            case c_ast.For(
                next=c_ast.Assignment(
                    op="+=", rvalue=c_ast.BinaryOp(op="/", left=width, right=size)
                )
            ) if self.helper(width) == "VECTOR_BYTES":
                self._by_vectors(node, self.constant(size))
            case c_ast.ID(name=name) if name == ASSEMBLY:
                at = self.source.parser.position(node)
                if texts(self.source.span(range(at + 1, at + 4))) != ["(", '""', ")"]:
                    raise self.refusal("inline assembly")
            case c_ast.Label():
                # A `goto` that can be reached is refused.
                self.run(node.stmt)
            case _:
                super()._statement(node)

    def _by_vectors(self, node: Node, size: int) -> None:
        """At any width it runs the lanes of a SIMD loop, so that is how it is read."""
        loop = copy(node)
        loop.next = c_ast.UnaryOp("p++", node.next.lvalue, node.coord)
        name, start, end = self._range(loop)
        dtype = next((each for each in _VECTORS.values() if each.bytes == size), None)
        vectors = [part for part in parts_of(loop.stmt) if self.helper(part) in _VECTORS]
        is_lanewise = isinstance(loop.stmt, c_ast.Assignment) and loop.stmt.lvalue in vectors
        is_lanewise &= _count(loop.stmt, name) == sum(_count(each, name) for each in vectors)
        if not (dtype and is_lanewise and (end - start) % (_WIDEST // size) == Affine()):
            raise self.refusal("a loop that may not be whole vectors")
        first, self._lanes_of = self.mark()[0], (dtype, name)
        try:
            self.directed(c_ast.Pragma("omp simd", node.coord), iter([loop]))
        finally:
            self._lanes_of = None
        for action in self.routine.actions[first:]:
            lane, parts = action.statement.iterators[-1], walk(action.statement.value)
            if any(
                lane in names_in(e) and (e.dtype != dtype or isinstance(e, Cast)) for e in parts
            ):
                raise self.refusal("arithmetic on vectors of two types")

    def location(self, node: Node) -> Holder | Pointing:
        if (kind := self.helper(node)) not in _VECTORS:
            return super().location(node)
        place = self.location(*node.args.exprs)
        if not (
            self._lanes_of
            and isinstance(place, Cursor)
            and place.target == _VECTORS[kind] == self._lanes_of[0]
        ):
            raise self.refusal("a vector outside a loop over vectors")
        lane, cell = self.iterators[-1], self.cell(place)
        counter = self.affine_value(self.fetched(self._holder(self._lanes_of[1])))
        if counter is None or counter.coefficient(lane) != 1 or not _runs_along(cell, lane):
            raise self.refusal("a vector whose lanes are not those of its loop")
        return place

    def call(self, node: Node) -> Value:
        if self.helper(node) in _VECTORS:
            return self.fetched(self.location(node), node)
        if self.helper(node) == "CELLS_TO_LINE" and _GAP in self.where.names:
            place = self.address(*node.args.exprs)
            if not (isinstance(place, Cursor) and isinstance(place.target, DType)):
                raise self.refusal("this is no cell")
            return Whole(Strided(var(_GAP) % (_WIDEST // place.target.bytes)), i64)
        return super().call(node)


def _runs_along(cell: Access, lane: str) -> bool:
    *rows, last = cell.indices or (Affine(),)
    return not cell.lookups and all(lane not in at.names for at in (*rows, last - var(lane)))


def _count(node: Node, name: str) -> int:
    return sum(isinstance(part, c_ast.ID) and part.name == name for part in parts_of(node))


def _counts_up(step: Node, name: str) -> bool:
    return (
        isinstance(step, c_ast.UnaryOp)
        and step.op == "p++"
        and getattr(step.expr, "name", "") == name
    )


def _is_same(one: Node, other: Node) -> bool:
    attributes = (getattr(one, each) == getattr(other, each, None) for each in one.attr_names)
    parts = [dict(each.children()) for each in (one, other)]
    is_alike = type(one) is type(other) and all(attributes) and parts[0].keys() == parts[1].keys()
    return is_alike and all(map(_is_same, parts[0].values(), parts[1].values()))
