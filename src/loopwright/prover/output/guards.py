"""The named conditions of a block, and the spans of memory that they compare."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from pycparser import c_ast

from loopwright.frontend.c.syntax import Node
from loopwright.ir.affine import FALSE, TRUE, Affine, Condition, var
from loopwright.ir.expr import Expr, arrays_read
from loopwright.ir.types import i32, i64
from loopwright.poly.arithmetic import satisfiable
from loopwright.prover.output.loops import LoopReader
from loopwright.prover.reading.arithmetic import whole
from loopwright.prover.reading.integers import ONE, ZERO, Strided, magnitude
from loopwright.prover.reading.trees import parts_of
from loopwright.prover.reading.values import Cursor, Holder, RowType, Value, Whole
from loopwright.prover.routine import GLOBAL


@dataclass(frozen=True)
class AddressRange:
    """Where `when` holds, a span has the cells of `array` whose leading indices are within the two
    `corners`; or all of a variable if there are none. Elsewhere it is empty."""

    array: str
    when: Condition = TRUE
    corners: tuple[tuple[Affine, ...], tuple[Affine, ...]] | None = None
    # The types of the sizes keep its addresses from wrapping.
    is_short: bool = True


@dataclass
class _Chain:
    """What is known if all the tests in a row of `&&` hold."""

    facts: Condition = TRUE
    apart: list[tuple[AddressRange, AddressRange]] = field(default_factory=list)
    is_open: bool = False


class GuardReader(LoopReader):
    # The spans that are known to have no byte in common.
    apart: list[tuple[AddressRange, AddressRange]]
    # The user's variables, and those of them that are arrays of the function's own.
    inputs: Collection[Holder] = ()
    own_arrays: Collection[str] = ()

    def _statement(self, node: Node) -> None:
        match node:
            case c_ast.Decl(init=init) if self.is_at_top and self._is_span(init):
                self.names[node.name] = self._addresses(init)  # type: ignore[assignment]
            case c_ast.Decl(init=c_ast.BinaryOp() | c_ast.UnaryOp() | c_ast.FuncCall()) if (
                self.is_at_top and self.type_of(node.type) == i32 and self._is_test(node.init)
            ):
                outcome = whole(self.decided(node.init))
                self.names[node.name] = holder = self.variable(node.name, i32, node)
                self.assign(holder, outcome)
            case c_ast.If(cond=c_ast.BinaryOp() | c_ast.UnaryOp() as test) if (
                self.is_at_top and self._is_inexact(test)
            ):
                self.run_all(filter(None, [node.iftrue if self.decided(test) else node.iffalse]))
            case _:
                super()._statement(node)

    def _is_test(self, node: Node) -> bool:
        is_logical = getattr(node, "op", "") in ("&&", "||", "!", "<", "<=", ">", ">=", "==", "!=")
        return self.helper(node) in ("apart", "within") or (
            is_logical and not self._reads_data(node)
        )

    def _trial(self, node: Node) -> Condition | Expr | None:
        """None if that would make a choice."""
        asks = (
            isinstance(e, c_ast.StructRef) or self.helper(e) in ("apart", "within")
            for e in parts_of(node)
        )
        if any(asks):
            return None
        mark, state = self.mark(), self.here()
        try:
            return self.test(self.value(node))
        finally:
            self.forget_since(mark)
            self.resume(state)

    def _reads_data(self, node: Node) -> bool:
        return isinstance(test := self._trial(node), Expr) and bool(arrays_read(test))

    def _is_inexact(self, node: Node) -> bool:
        return isinstance(test := self._trial(node), Expr) and not arrays_read(test)

    def decided(self, node: Node) -> int:
        """1 with all that follows from it, or 0. A failure has many ways, so little follows."""
        chain, magnitudes, first = _Chain(), dict(self.magnitudes), self.mark()[0]
        for part in _conjuncts(node):
            if self.where != FALSE:
                self._conjunct(part, chain)
                self.where = chain.facts
        self.where = TRUE
        if self.mark()[0] != first:
            raise self.refusal("a guard that has an effect")
        is_certain = chain.facts == TRUE and not chain.is_open
        if not satisfiable(self.routine.facts & chain.facts) or not (is_certain or self.choice()):
            self.magnitudes = magnitudes
            if not chain.is_open and len(chain.facts.names) == 1:
                # The code may compute with it, as with whether a pointer is null.
                self.routine.facts &= ~chain.facts
            return 0
        self.routine.facts &= chain.facts
        self.apart += chain.apart
        return 1

    def _conjunct(self, node: Node, chain: _Chain) -> None:
        match self.helper(node), getattr(getattr(node, "args", None), "exprs", None):
            case "apart", [one, other]:
                chain.apart.append((self._extent_of(one), self._extent_of(other)))
                chain.is_open = True
            case "within", [size, most]:
                value, limit = (
                    self.affine_value(self.to_number(self.value(size), i64)),
                    self.constant(most),
                )
                chain.is_open = True
                if value is not None:
                    chain.facts &= (value >= -limit) & (value <= limit)
                for name in value.names if value is not None else ():
                    if value == var(name):
                        self.magnitudes[name] = min(limit, self.magnitudes[name])
            case _:
                test = self.test(self.value(node))
                if isinstance(test, Expr) and arrays_read(test):
                    raise self.refusal("a guard that depends on data")
                chain.is_open |= isinstance(test, Expr)
                chain.facts &= TRUE if isinstance(test, Expr) else test

    def call(self, node: Node) -> Value:
        if self.helper(node) != "LENGTH":
            return super().call(node)
        kind = self.type_of_operand(*node.args.exprs)
        if not isinstance(kind, RowType) or kind.length is None:
            raise self.refusal("the length of what is no array")
        return Whole(kind.length, i64)

    def _is_span(self, node: Node) -> bool:
        if isinstance(node, c_ast.TernaryOp):
            return self._is_span(node.iftrue)
        return self.helper(node) == "SPAN"

    def _addresses(self, node: Node) -> AddressRange:
        if isinstance(node, c_ast.TernaryOp):
            test, where = self.test(self.value(node.cond)), self.where
            if isinstance(test, Expr):
                raise self.refusal("a span that depends on data")
            if test == FALSE:
                return AddressRange("", FALSE)
            self.where &= test
            found, self.where = self._addresses(node.iftrue), where
            # Whatever the other arm is, nothing is taken to be in it.
            return replace(found, when=found.when & test)
        start, first, end = node.args.exprs
        match start:
            case c_ast.UnaryOp(op="&", expr=c_ast.ID(name=name)):
                if (self.constant(first), self.constant(end)) != (0, 1):
                    raise self.refusal("a span that is not all of its variable")
                return AddressRange(self._whole_variable(name))
        pointer, low, high = self.value(start), *map(self.offset, self.values((first, end)))
        is_start = isinstance(pointer, Cursor) and all(at == ZERO for at in pointer.indices)
        if not (is_start and isinstance(low, Strided) and isinstance(high, Strided)):
            raise self.refusal("a span that depends on data")
        assert isinstance(pointer, Cursor)
        corners = self._corner(pointer, low), self._corner(pointer, high - ONE)
        unit = self.size_of(pointer.target)
        is_short = unit.constant is not None and all(
            not each.products and magnitude(each.linear, self.magnitudes) * unit.constant < 2**62
            for each in (low, high)
        )
        return AddressRange(pointer.buffer.name, TRUE, corners, is_short)

    def _whole_variable(self, name: str) -> str:
        """A pointer or a number is not among the routine's arrays under its own name."""
        declared = self.names.get(name)
        if declared is None:
            return GLOBAL + name
        if not (isinstance(declared, Holder) and declared in self.inputs):
            raise self.refusal("the span of a variable that is the block's own")
        return name if name in self.own_arrays else f"&{name}"

    def _corner(self, start: Cursor, offset: Strided) -> tuple[Affine, ...]:
        if isinstance(start.target, RowType):
            if (row := self.as_affine(offset)) is None:
                raise self.refusal("a span that is not affine")
            return (row,)
        place = self.moved(start, offset)
        assert isinstance(place, Cursor)
        # `n * m - 1` is the last cell of row `n - 1`.
        corner, rows = list(self.cell(place).indices), start.buffer.rows
        for at in range(len(rows), 0, -1):
            if corner[at].is_constant and corner[at].constant < 0:
                corner[at - 1 : at + 1] = corner[at - 1] - 1, corner[at] + rows[at - 1]
        return tuple(corner)

    def _extent_of(self, node: Node) -> AddressRange:
        found = self.names.get(node.name) if isinstance(node, c_ast.ID) else None
        if not isinstance(found, AddressRange):
            raise self.refusal("this is no span")
        return found


def _conjuncts(node: Node) -> Iterator[Node]:
    if isinstance(node, c_ast.BinaryOp) and node.op == "&&":
        yield from (*_conjuncts(node.left), *_conjuncts(node.right))
    else:
        yield node
